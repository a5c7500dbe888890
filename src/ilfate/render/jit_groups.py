"""The JIT's time by caller and by generic."""

from collections.abc import Iterator, Sequence
from pathlib import PureWindowsPath

from ilfate.base.text import plural
from ilfate.queries.jit_callers import CallerShare
from ilfate.queries.jit_generics import GenericShares
from ilfate.render.document import Block, Cell, Column, Heading, Kind, Paragraph, Styled, Table

_TIME, _COUNT = Column("JIT ms", Kind.MILLISECONDS), Column("compilations", Kind.COUNT)
_FEW = 3
_NOBODY = {
    "elsewhere": "started by the framework or a package, with no code of yours on the stack",
    "background": "hot methods, optimised in the background while the program ran on",
    "tracing": "compiled only to start the trace",
    "unknown": "the trace has too little of the stack to say",
}


def caller_blocks(
    shares: Sequence[CallerShare], total_ms: float | None, limit: int | None
) -> Iterator[Block]:
    """The rows add up to the total."""
    own = [share for share in shares if share.method]
    shown = own[:limit]

    def sums(parts: Sequence[CallerShare]) -> list[Cell]:
        time_ms = sum(part.time_ms for part in parts)
        return [time_ms, time_ms / (total_ms or 1), sum(part.compilations for part in parts)]

    columns = [_TIME, Column("share", Kind.SHARE), _COUNT]
    if own:
        rows = [[*sums([share]), _line(share), _caller(share), share.compiled[0].assembly] for share in shown]
        if rest := own[len(shown) :]:
            rows.append([*sums(rest), None, Styled(f"[{len(rest):,} more; -n 0 shows all]", "dim"), None])
        titles = Column("line"), Column("your method", Kind.NAME), Column("most time in", Kind.NAME)
        yield Heading("Caused by your code")
        yield Table([*columns, *titles], rows)
        if not any(share.line for share in own):
            yield Paragraph(
                "Lines need the traced assemblies and their PDBs; name their folder with --reference.",
                "dim",
            )
    if others := [share for share in shares if not share.method]:
        yield Heading("The rest" if own else "None of it was traced to your code")
        rows = [[*sums([share]), _NOBODY[share.kind]] for share in others]
        yield Table([*columns, Column("what", Kind.PROSE)], rows)


def _line(share: CallerShare) -> str | None:
    lines = "-".join(map(str, dict.fromkeys((share.line, share.last_line))))
    return share.file and f"{PureWindowsPath(share.file).name}:{lines}"


def _caller(share: CallerShare) -> str:
    return f"{share.method}{'  [itself]' * (share.kind == 'entry')}"


def caller_table(shares: Sequence[CallerShare]) -> Table:
    fields = ["kind", "assembly", "type", "name", "file", "line", "last_line", "compilations", "time_ms"]
    return Table([*map(Column, fields)], ([getattr(share, field) for field in fields] for share in shares))


def generic_blocks(shares: GenericShares, limit: int | None, hint: str = "-n 0 shows all") -> Iterator[Block]:
    yield Heading("Generic code that was not precompiled")
    if not shares.compilations:
        yield Paragraph("There was none.")
        return
    took = "" if shares.time_ms is None else f", {shares.time_ms:,.2f} ms"
    yield Paragraph(f"{plural(shares.compilations, 'compilation')}{took}.")
    rows: list[list[Cell]] = []
    for share in shares.definitions[:limit]:
        rows.append([share.time_ms, share.compilations, share.definition])
        shown = share.instantiations[: limit and _FEW]
        for each in shown:
            text = "[arguments not recorded]" if each.arguments is None else f"<{', '.join(each.arguments)}>"
            rows.append([each.time_ms, each.compilations, Styled(f"  {text}", "dim")])
        if more := len(share.instantiations) - len(shown):
            rows.append([None, None, Styled(f"  [{more:,} more]", "dim")])
    yield Table([_TIME, _COUNT, Column("definition, and its arguments", Kind.NAME)], rows)
    yield from _more(len(shares.definitions), limit, hint)
    if shares.arguments:
        columns = [_TIME, _COUNT, Column("definitions", Kind.COUNT), Column("struct argument", Kind.NAME)]
        listed = shares.arguments[:limit]
        yield Table(columns, [(x.time_ms, x.compilations, len(x.definitions), x.argument) for x in listed])
        yield from _more(len(shares.arguments), limit, hint)


def _more(total: int, limit: int | None, hint: str) -> Iterator[Block]:
    if limit is not None and total > limit:
        yield Paragraph(f"{total - limit:,} more; {hint}.", "dim")


def generic_table(shares: GenericShares) -> Table:
    rows = (
        (share.assembly, share.definition, ", ".join(each.arguments or ()), each.compilations, each.time_ms)
        for share in shares.definitions
        for each in share.instantiations
    )
    return Table([*map(Column, ("assembly", "definition", "arguments", "compilations", "time_ms"))], rows)
