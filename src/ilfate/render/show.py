"""One method in detail."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from ilfate.backends.trimmed.folding import FoldedCondition, TrimmedIl
from ilfate.base.text import plural
from ilfate.build import Build
from ilfate.index.model import Fate, MethodCorrelation
from ilfate.managed.display import method_name
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.il_listing import IlListing, il_label
from ilfate.managed.source_lines import SourcePosition
from ilfate.queries.show.results import CompiledCaller, DecidedCall, MethodDetails, NativeBody, ShownMethods
from ilfate.render.build import build_title
from ilfate.render.document import (
    Block,
    Cell,
    Column,
    Heading,
    Kind,
    Listing,
    Paragraph,
    Styled,
    Table,
    View,
    address_text,
    position_text,
    rows_left_out,
    token_text,
)
from ilfate.render.methods import FATE_MEANINGS, FATE_STYLES, methods_table
from ilfate.render.show_code import code_lines, il_lines

_LIST_ROWS = 8
"""A list may be this many times as long as the limit on bodies."""
_ELSEWHERE = (
    " The framework's code (--all searches it), or code that the compiler made, may have absorbed it."
)


def show_view(build: Build, shown: ShownMethods, *, encodings: bool = False) -> View:
    return View(shown, lambda limit: _blocks(build, shown, limit, encodings), lambda: _table(shown))


def _blocks(build: Build, shown: ShownMethods, limit: int | None, encodings: bool) -> Iterator[Block]:
    rows = limit and limit * _LIST_ROWS
    if len(shown.matches) > 1:
        yield Heading(f"{build_title(build)}: {len(shown.matches):,} methods match")
        yield methods_table(shown.selection[:rows], build.name)
        yield from rows_left_out(len(shown.matches), rows)
        if shown.brief:
            yield Paragraph("Give one of these names to see it, or -n 0 to see them all.", "dim")
    for method in () if shown.brief else shown.methods:
        yield Heading(method_name(method.identity, assembly=True))
        yield Table([Column(""), Column("", Kind.PROSE)], _facts(build, method, shown.address), header=False)
        yield from _bodies(method, rows)
        yield from _inliners(build, method, rows)
        if method.il is not None and method.trimmed is not None:
            yield from _trimmed(method.il, method.trimmed, dict(method.source_text))
        elif method.il is not None:
            yield Heading(f"IL: {plural(method.il.size, 'byte')}")
            yield Listing(il_lines(method.il, dict(method.source_text)))
        if method.call_sites:
            yield Heading(f"Call sites: {len(method.call_sites):,}")
            columns = [Column(""), Column(""), Column("", Kind.NAME), Column("", Kind.PROSE)]
            yield Table(
                columns, (row for site in method.call_sites for row in _site(site, rows)), header=False
            )
        yield from _machine_code(method, shown.address, limit, encodings)
        yield from _inlined_code(method, limit, encodings) if not method.bodies or limit is None else ()


def _trimmed(before: IlListing, trimmed: TrimmedIl, texts: dict[SourcePosition, str]) -> Iterator[Block]:
    if trimmed.conditions:
        yield Heading("What the trimmer knew")
        rows = (
            (Styled(il_label(each.il_offset), "dim"), each.condition, _cause(each))
            for each in trimmed.conditions
        )
        yield Table([Column(""), Column("", Kind.NAME), Column("", Kind.PROSE)], rows, header=False)
    yield Heading(f"IL before trimming: {plural(before.size, 'byte')}; '-' marks what went")
    yield Listing(il_lines(before, texts, set(trimmed.removed)))
    yield Heading(f"IL after trimming: {plural(trimmed.il.size, 'byte')}")
    yield Listing(il_lines(trimmed.il, {}))


def _cause(folded: FoldedCondition) -> str:
    if folded.switch is None:
        return "is constant in this build" * ("::" in folded.condition)
    switch = f"the switch {folded.switch}={folded.value}"
    return f"by {folded.property}={folded.value}, which sets {switch}" if folded.property else f"by {switch}"


def _facts(build: Build, method: MethodDetails, address: int | None) -> Iterator[Sequence[Cell]]:
    labelled: list[tuple[str, Cell]] = [
        ("Fate", Styled(f"{method.fate}: {FATE_MEANINGS[method.fate]}", FATE_STYLES[method.fate])),
        ("Probably", method.probably),
        ("Trimming", method.trimming if method.trimming is not method.fate else None),
        *(("" if n else "Evidence", each.detail) for n, each in enumerate(method.evidence)),
        ("Folded into", _name(build, method.folded_into) if method.folded_into else None),
        ("Source", f"{method.file}:{method.line}" if method.position else None),
        ("Continues in", method_name(method.state_machine) if method.state_machine else None),
        ("Token", token_text(method.token)),
        ("Reflection", {True: "can invoke it", False: "cannot invoke it", None: None}[method.reflectable]),
        ("Build", build_title(build)),
    ]
    for body in method.bodies:
        if (offset := body.offset_of(address)) is not None and not body.folded_into:
            labelled.append(("Address", f"{address:#x} is {offset:#x} bytes into {body.name}"))
    yield from ([Styled(label, "dim"), value] for label, value in labelled if value)


def _name(build: Build, method: MethodIdentity) -> str:
    return method_name(method, assembly=method.assembly != build.name)


def _bodies(method: MethodDetails, limit: int | None) -> Iterator[Block]:
    bodies = method.bodies
    if not bodies:
        return
    is_pool = method.fate is Fate.AMBIGUOUS
    title = (
        "Bodies that could be its own"
        if is_pool
        else "Body"
        if len(bodies) == 1
        else "Bodies"
        if any(body.role for body in bodies)
        else "Instantiations"
    )
    yield Heading(f"{title}: {len(bodies):,}" if len(bodies) > 1 else title)
    columns = [Column("Address"), Column("Bytes", Kind.BYTES), Column("Name", Kind.NAME)]
    yield Table(columns, (row for body in bodies[:limit] for row in _body_rows(body, limit)))
    yield from rows_left_out(len(bodies), limit)


def _body_rows(body: NativeBody, limit: int | None) -> Iterator[Sequence[Cell]]:
    yield [address_text(body.address), body.size, body.name]
    notes = [f"folded into {body.folded_into}"] if body.folded_into else []
    notes += [body.role.replace("_", " ")] if body.role else []
    notes += [body.symbol] if body.symbol and body.symbol != body.name and not body.folded_into else []
    notes += [f"could be {name}" for name in body.candidates[:limit]]
    notes += [f"shared with {method_name(other)}" for other in body.shared_with[:limit]]
    if hidden := 0 if limit is None else len(body.candidates[limit:]) + len(body.shared_with[limit:]):
        notes.append(f"and {hidden:,} more")
    yield from ([None, None, Styled(f"  {note}", "dim")] for note in notes)


def _inliners(build: Build, method: MethodDetails, limit: int | None) -> Iterator[Block]:
    callers = method.compiled_callers
    if method.inlined_into:
        yield Heading(f"Inlined into {plural(len(method.inlined_into), 'method')}, as the compiler recorded")
        names = ([_name(build, inliner)] for inliner in method.inlined_into[:limit])
        yield Table([Column("", Kind.NAME)], names, header=False)
        yield from rows_left_out(len(method.inlined_into), limit)
    elif callers:
        yield Heading(f"Compiled methods that call it in the IL: {len(callers):,}")
        columns = [Column("Address"), Column("Caller", Kind.NAME), Column("At")]
        yield Table(columns, (row for caller in callers[:limit] for row in _caller_rows(build, caller)))
        yield from rows_left_out(len(callers), limit)
    elif callers is not None:
        hint = _ELSEWHERE * (Fate.INLINED in (method.fate, method.probably))
        yield Paragraph(f"No compiled method that was searched calls it in the IL.{hint}")


def _caller_rows(build: Build, caller: CompiledCaller) -> Iterator[Sequence[Cell]]:
    place = caller.fate.value
    if caller.addresses and caller.fate is Fate.COMPILED:
        place = f"{len(caller.addresses)} bodies" if len(caller.addresses) > 1 else hex(caller.addresses[0])
    yield [place, _name(build, caller.identity), position_text(caller.position) or il_label(caller.il_offset)]
    notes = [f"through {_name(build, step)}" for step in caller.through]
    notes += ["by a virtual call, which may be meant for another method"] * caller.virtual
    yield from ([None, Styled(f"  {note}", "dim"), None] for note in notes)


def _site(site: DecidedCall, limit: int | None) -> Iterator[Sequence[Cell]]:
    callee = "a function pointer" if site.callee is None else method_name(site.callee)
    label = Styled(il_label(site.il_offset), "dim")
    verdict = "inlined" if site.inlined else site.reason and f"refused: {site.reason}"
    if not site.open and site.targets == (site.callee,):
        yield [
            label,
            Styled(site.kind, "dim"),
            callee,
            verdict and Styled(verdict, "cyan" if site.inlined else "dim"),
        ]
        return
    known = plural(len(site.targets), "target")
    remark = known if not site.open else f"{known} or more" if site.targets else "targets unknown"
    yield [
        label,
        Styled(site.kind, "yellow"),
        callee,
        Styled("; ".join(filter(None, (remark, verdict))), "dim"),
    ]
    yield from ([None, None, f"  -> {method_name(target)}", None] for target in site.targets[:limit])
    if limit is not None and len(site.targets) > limit:
        yield [None, None, Styled(f"  and {len(site.targets) - limit:,} more", "dim"), None]


def _machine_code(
    method: MethodDetails, address: int | None, limit: int | None, encodings: bool
) -> Iterator[Block]:
    # A body that several instantiations share is printed once.
    distinct = {body.address: body for body in reversed(method.bodies) if body.instructions is not None}
    bodies = [body for body in method.bodies if distinct.get(body.address) is body]
    bodies = [body for body in bodies if body.offset_of(address) is not None] or bodies
    for body in bodies[:limit]:
        size, role = plural(body.size or 0, "byte"), f", {body.role.replace('_', ' ')}" if body.role else ""
        yield Heading(f"Machine code of {body.folded_into or body.name}{role}: {size}")
        yield Listing(code_lines(body, dict(method.source_text), address, encodings=encodings))
    yield from rows_left_out(len(bodies), limit)


def _inlined_code(method: MethodDetails, limit: int | None, encodings: bool) -> Iterator[Block]:
    for each in (method.inlined_code or ())[:limit]:
        yield Heading(
            f"Inside {each.body.name}" + f", at {position_text(each.position)}" * bool(each.position)
        )
        if not each.body.instructions:
            yield Paragraph("No instruction is known to come from it.", "dim")
            continue
        if each.is_merged:
            yield Paragraph("Its code has merged with that of this statement.", "dim")
        yield Listing(code_lines(each.body, dict(method.source_text), None, encodings=encodings))
    yield from rows_left_out(len(method.inlined_code or ()), limit)


class _Part(NamedTuple):
    """The columns of CSV that follow a method's own."""

    part: str
    name: str | None = None
    address: str | None = None
    il_offset: int | None = None
    size: int | None = None
    operation: str | None = None
    operands: str | None = None
    target: str | None = None


def _table(shown: ShownMethods) -> Table:
    """Return a row for each method, and after it one for each caller, call target, body and instruction."""

    def rows(method: MethodCorrelation) -> Iterator[list[Cell]]:
        head = method_name(method.identity, assembly=True), token_text(method.token), method.fate.value
        for part, at in _parts(method) if isinstance(method, MethodDetails) else [(_Part("method"), None)]:
            yield [*head, *part, *((at.file, at.line) if at else (None, None))]

    columns = list(map(Column, ("method", "token", "fate", *_Part._fields, "file", "line")))
    return Table(columns, chain.from_iterable(map(rows, shown.matches if shown.brief else shown.methods)))


def _parts(method: MethodDetails) -> Iterator[tuple[_Part, SourcePosition | None]]:
    yield _Part("method", size=method.native_size), method.position
    for inliner in method.inlined_into or ():
        yield _Part("inliner", method_name(inliner, assembly=True)), None
    for caller in method.compiled_callers or ():
        name = method_name(caller.identity, assembly=True)
        yield _Part("caller", name, il_offset=caller.il_offset), caller.position
    for step in method.il.instructions if method.il else ():
        yield _Part("il", il_offset=step.offset, operation=step.opcode, operands=step.operand), step.position
    for site in method.call_sites or ():
        callee = str(site.callee) if site.callee else None
        call = _Part("call", callee, il_offset=site.il_offset, operation=site.kind)
        yield from [(call._replace(target=str(target)), None) for target in site.targets] or [(call, None)]
    for body in method.bodies:
        yield _Part("body", body.name, address_text(body.address), size=body.size), None
        for one in body.instructions or ():
            code = _Part("code", None, hex(one.address), None, len(one.encoding), one.mnemonic, one.operands)
            yield code._replace(target=one.target.name if one.target else None), one.position
