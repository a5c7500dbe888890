"""`ilfate calls`: the summary, the dead methods, and the paths from a root."""

from collections.abc import Iterator, Mapping, Sequence

from ilfate.base.text import plural
from ilfate.calls.results import CallPath, CallSite, CallStep, PlacedMethod
from ilfate.formats.signatures import NamedType
from ilfate.managed.display import full_type_name
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.source_lines import SourcePosition
from ilfate.queries.calls import BuildComparison, CallAnalysis, TraceComparison
from ilfate.render.document import (
    Block,
    Cell,
    Column,
    Heading,
    Kind,
    Paragraph,
    Styled,
    Table,
    View,
    position_text,
    rows_left_out,
)

_REFLECTION_CAVEAT = (
    "Reflection, serializers, dependency injection and other assemblies can still call these. "
    "Add what they reach with --root before you delete anything."
)
_TARGETS_SHOWN = 4
_EXACT_ROWS = 8
_YES_NO: dict[bool | None, str] = {True: "yes", False: "no"}


def calls_view(answer: CallAnalysis) -> View:
    return View(answer, lambda limit: _blocks(answer, limit), lambda: _table(answer))


def _blocks(answer: CallAnalysis, limit: int | None) -> Iterator[Block]:
    paths = answer.paths or ()
    if answer.dead is None and not paths:
        yield from _summary(answer)
        yield from _histogram(answer)
        if answer.comparison is None:
            yield from _polymorphic(answer, limit)
            yield from _sealable(answer, limit)
    if answer.trace is not None:
        yield from _traced(answer.trace, limit)
    if answer.comparison is not None:
        yield from _compiled(answer.comparison, limit)
    if answer.dead is not None:
        yield Heading(f"{plural(len(answer.dead), 'dead method')}, which no root reaches")
        yield from _methods(answer.dead, limit)
        if answer.dead:
            yield Paragraph(_REFLECTION_CAVEAT, "dim")
    for path in paths[:limit]:
        yield from _path(path)
    yield from rows_left_out(len(paths), limit)


def _summary(answer: CallAnalysis) -> Iterator[Block]:
    stats, trace, total = answer.inline_stats, answer.trace, answer.total_methods
    analysed = plural(len(answer.assemblies), "assembly", "assemblies")
    share = stats.live_methods / (total or 1)
    rows: list[Sequence[Cell]] = [
        ("Live classes", stats.live_classes, "created by live code"),
        ("Live methods", stats.live_methods, f"{share:.1%} of {total:,} in {analysed}"),
        ("Call sites", sum(stats.morphicity.values()), "virtual and interface calls in the histogram"),
    ]
    if answer.preexistence:
        rows.append(("Not preexistent", stats.no_preexist, "the receiver is neither an argument nor new"))
    rows.append(("Indirect calls", answer.indirect_calls, "through delegates and function pointers"))
    rows.append(("Inlined", stats.inlined, "an estimate by BLOAT's rules, not the JIT's"))
    if trace is not None and trace.inlined is not None:
        own = f"{trace.inlined_in_analysed:,} in the analysed assemblies"
        rows.append(("Inlined by the JIT", trace.inlined, own))
    yield Heading(f"{stats.config_name}: from its {'public surface' if answer.is_library else 'entry point'}")
    yield Table([Column(""), Column("", Kind.COUNT), Column("", Kind.PROSE)], rows, header=False)


def histogram_rows(morphicity: Mapping[int, int]) -> dict[str, int]:
    """Return the sites by number of targets, the long tail gathered by powers of two."""
    rows: dict[str, int] = {}
    for targets, sites in sorted(morphicity.items()):
        top = 1 << (targets - 1).bit_length()
        label = str(targets) if targets <= _EXACT_ROWS else f"{top // 2 + 1}-{top}"
        rows[label] = rows.get(label, 0) + sites
    return rows


def _histogram(answer: CallAnalysis) -> Iterator[Block]:
    rows = histogram_rows(answer.inline_stats.morphicity)
    yield Heading("Call-site morphicity")
    if rows:
        total, tallest = sum(rows.values()), max(rows.values())
        columns = [Column("Targets", Kind.COUNT), Column("Sites", Kind.COUNT), Column("Share", Kind.SHARE)]
        cells = [(label, sites, sites / total, sites / tallest) for label, sites in rows.items()]
        yield Table([*columns, Column("", Kind.BAR)], cells)
    notes = [] if rows else ["No site to count."]
    if answer.preexistence:
        notes.append(
            "The histogram leaves out receivers that do not preexist; --no-preexistence counts all sites."
        )
    if count := answer.open_sites:
        notes.append(f"For {plural(count, 'site')} the count is a lower bound: outside code can add targets.")
    if notes:
        yield Paragraph(" ".join(notes), "dim")


def _place(position: SourcePosition | None, il_offset: int) -> str:
    return position_text(position) or f"IL_{il_offset:04x}"


def _polymorphic(answer: CallAnalysis, limit: int | None) -> Iterator[Block]:
    rows: list[Sequence[Cell]] = []
    shown = None if limit is None else _TARGETS_SHOWN
    for first, count in answer.polymorphic[:limit]:
        also = f", and {plural(count - 1, 'more site')}" if count > 1 else ""
        where = f"  in {first.caller} at {_place(first.position, first.il_offset)}{also}"
        rows.append((f"{len(first.targets):,}{'+' * first.open}", Styled(str(first.callee), "bold")))
        rows.append((None, Styled(where, "dim")))
        rows += [(None, f"  -> {target}") for target in first.targets[:shown]]
        if shown is not None and len(first.targets) > shown:
            rows.append((None, Styled(f"  -> {len(first.targets) - shown:,} more", "dim")))
    if rows:
        yield Heading("Most polymorphic sites")
        yield Table([Column("Targets", Kind.COUNT), Column("Call", Kind.NAME)], rows)


def _class_name(name: str) -> str:
    return full_type_name(NamedType(name))


def _sealable(answer: CallAnalysis, limit: int | None) -> Iterator[Block]:
    if classes := answer.sealable:
        yield Heading("Classes that could be sealed")
        rows = [(one.sites, _class_name(one.type)) for one in classes[:limit]]
        yield Table([Column("Sites gained", Kind.COUNT), Column("Class", Kind.NAME)], rows)
        yield from rows_left_out(len(classes), limit)


def _methods(methods: Sequence[PlacedMethod], limit: int | None) -> Iterator[Block]:
    rows = [(str(one.method), position_text(one.position)) for one in methods[:limit]]
    if any(place for _, place in rows):
        yield Table([Column("Method", Kind.NAME), Column("Source")], rows)
    elif rows:
        yield Table([Column("Method", Kind.NAME)], [row[:1] for row in rows])
    yield from rows_left_out(len(methods), limit)


def _traced(trace: TraceComparison, limit: int | None) -> Iterator[Block]:
    yield Heading(f"Beside {trace.trace}")
    text = f"The JIT compiled {plural(trace.compiled, 'method')} of the analysed assemblies; "
    text += f"{len(trace.not_live):,} of them not live." if trace.not_live else "all are live."
    if trace.unmatched:
        text += f" {trace.unmatched:,} more have no counterpart here, so the trace is of another build."
    if trace.inlined is None:
        text += " The trace holds no inlining decisions; 'ilfate inlining --save FILE' records them."
    yield Paragraph(text)
    yield from _methods(trace.not_live, limit)


def _compiled(build: BuildComparison, limit: int | None) -> Iterator[Block]:
    counts = [
        ("Live for both", build.both),
        ("Dead for both", build.neither),
        ("Only the compiler kept", len(build.only_compiled)),
        ("Only live here", len(build.only_live)),
    ]
    rest = [("The files cannot say", build.undecided), ("No counterpart", build.unmatched)]
    yield Heading(f"Beside the compiler's live set for {build.build}")
    yield Table([Column(""), Column("", Kind.COUNT)], counts + [row for row in rest if row[1]], header=False)
    if build.only_compiled:
        yield Heading("Kept by the compiler, not live here")
        facts = Column("Fate"), Column("Bytes", Kind.BYTES), Column("Reflectable")
        kept = [
            (one.fate.value, one.size or None, _YES_NO.get(one.reflectable), str(one.method))
            for one in build.only_compiled[:limit]
        ]
        yield Table([*facts, Column("Method", Kind.NAME)], kept)
        yield from rows_left_out(len(build.only_compiled), limit)
        yield Paragraph(
            "The compiler also keeps what reflection may need; 'ilfate why' gives its reason.", "dim"
        )
    if build.only_live:
        yield Heading("Live here, trimmed by the compiler")
        rows = [(str(one.method), one.reason) for one in build.only_live[:limit]]
        yield Table([Column("Method", Kind.NAME), Column("Live as", Kind.PROSE)], rows)
        yield from rows_left_out(len(build.only_live), limit)
        yield Paragraph(
            "The compiler sees into the framework and drops dead branches; --why gives our path.", "dim"
        )


def _reason(step: CallStep, before: CallStep | None) -> str:
    text = step.reason
    if before is not None and step.il_offset is not None:
        text += f" at {_place(step.called_at, step.il_offset)}"
    if step.receiver is not None:
        text += f", on {_class_name(step.receiver)}"
        if step.created_in is not None and (before is None or step.created_in != before.method):
            text += f" (created in {step.created_in})"
    return text


def _path(path: CallPath) -> Iterator[Block]:
    place = position_text(path.position)
    yield Heading(f"{path.method}{f' ({place})' if place else ''} is {'live' if path.steps else 'not live'}")
    if not path.steps:
        yield Paragraph("No root reaches it, or it is abstract. If reflection calls it, add it with --root.")
        return
    rows: list[Sequence[Cell]] = []
    for before, step in zip((None, *path.steps), path.steps, strict=False):
        rows.append(("->" if before else "", str(step.method)))
        rows.append(("", Styled(f"  {_reason(step, before)}", "dim")))
    yield Table([Column(""), Column("Path from a root", Kind.NAME)], rows, header=False)


def _table(answer: CallAnalysis) -> Table:
    def columns(titles: str) -> list[Column]:
        return list(map(Column, titles.split()))

    if answer.paths:
        steps = ((str(p.method), str(step.method), step.reason) for p in answer.paths for step in p.steps)
        return Table(columns("method step reason"), steps)
    if answer.dead is not None:
        dead = ((one.assembly, str(one.method), one.file, one.line) for one in answer.dead)
        return Table(columns("assembly method file line"), dead)
    if (build := answer.comparison) is not None:
        sides = {"analysis": build.only_live, "compiler": build.only_compiled}
        rows = (
            (side, one.assembly, str(one.method), one.fate.value) for side in sides for one in sides[side]
        )
        return Table(columns("live_for assembly method fate"), rows)
    names: dict[int, str] = {}

    def name(method: MethodIdentity | None) -> str:
        return names.get(id(method)) or names.setdefault(id(method), str(method))

    def row(site: CallSite) -> Sequence[Cell]:
        call = name(site.caller), site.il_offset, name(site.callee), site.kind
        flags = str(site.preexistent).lower(), str(site.open).lower()
        return *call, *flags, len(site.targets), "; ".join(map(name, site.targets)), site.file, site.line

    titles = "caller il_offset callee kind preexistent open target_count targets file line"
    return Table(columns(titles), map(row, answer.sites))
