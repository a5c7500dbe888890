"""Two runs of the JIT, side by side."""

from collections.abc import Iterator, Sequence

from ilfate.base.text import plural
from ilfate.queries.jit_diff import MethodRun, MethodRunChange, ShareChange, TraceDiff
from ilfate.render.document import Block, Cell, Column, Heading, Kind, Paragraph, Table, View, rows_left_out

_CHANGE = Column("change ms", Kind.MILLISECONDS)
_RUN_FIELDS = MethodRun.__struct_fields__


def trace_diff_view(diff: TraceDiff) -> View:
    return View(diff, lambda rows: _blocks(diff, rows), lambda: _csv(diff))


def _blocks(diff: TraceDiff, rows: int | None) -> Iterator[Block]:
    old, new = diff.old, diff.new
    is_timed = old.time_ms is not None and new.time_ms is not None
    text = f"The JIT compiled {plural(new.methods, 'method')} in {new.trace}"
    text += f" and {old.methods:,} in {old.trace} ({new.methods - old.methods:+,})."
    if is_timed:
        text += f" It took {_times(old.time_ms, new.time_ms)}"
        text += f"; the program waited for {_times(old.foreground.time_ms, new.foreground.time_ms)}."
    yield Paragraph(text, "bold")
    yield from _shares("assembly", diff.assemblies, rows, is_timed=is_timed)
    yield from _shares("tier", diff.tiers, None, is_timed=is_timed)
    titles = {
        "added": "Compiled only in the new run",
        "removed": "Compiled only in the old run",
        "tier": "Ended at another tier",
        "il": "Their IL changed",
    }
    for kind, title in titles.items():
        if changes := [change for change in diff.methods if change.change == kind]:
            yield Heading(f"{title}: {plural(len(changes), 'method')}")
            columns = [_CHANGE, Column("IL bytes" if kind == "il" else "tier"), Column("method", Kind.NAME)]
            cells = [(f"{each.delta_ms:+,.2f}", _detail(each), each.method.label) for each in changes[:rows]]
            yield Table(columns[not is_timed :], [row[not is_timed :] for row in cells])
            yield from rows_left_out(len(changes), rows)
    if not diff.methods:
        yield Paragraph("Both runs compiled the same methods, to the same tiers.")
    yield from _inlining(diff, rows)


def _times(old: float | None, new: float | None) -> str:
    return f"{new or 0:,.1f} ms ({(new or 0) - (old or 0):+,.1f})"


def _shares(
    title: str, changes: Sequence[ShareChange], rows: int | None, *, is_timed: bool
) -> Iterator[Block]:
    columns = [_CHANGE, Column("old ms", Kind.MILLISECONDS), Column("new ms", Kind.MILLISECONDS)]
    columns += [Column("compilations"), Column(title, Kind.NAME)]
    cells = [
        (
            f"{(each.new.time_ms or 0) - (each.old.time_ms or 0):+,.2f}",
            each.old.time_ms,
            each.new.time_ms,
            f"{each.old.compilations:,} -> {each.new.compilations:,}",
            each.name or "[unknown]",
        )
        for each in changes[:rows]
    ]
    first = 0 if is_timed else 3
    if cells:
        yield Table(columns[first:], [row[first:] for row in cells])
    yield from rows_left_out(len(changes), rows)


def _detail(change: MethodRunChange) -> str:
    runs = [run for run in (change.old, change.new) if run]
    return " -> ".join(str(run.il_size if change.change == "il" else run.tier or "unknown") for run in runs)


def _inlining(diff: TraceDiff, rows: int | None) -> Iterator[Block]:
    if diff.inlining is None:
        yield Paragraph(
            "To compare inlining too, record both runs with 'ilfate inlining --save FILE'.", "dim"
        )
        return
    if not diff.inlining:
        yield Paragraph(
            "No inlining decision changed in the methods that both runs optimised at the same tier."
        )
    for inlined, title, why in (
        (False, "No longer inlined", "why"),
        (True, "Now inlined", "refused before for"),
    ):
        if calls := [each for each in diff.inlining if each.inlined is inlined]:
            yield Heading(f"{title}: {len(calls):,}")
            columns = [Column("method", Kind.NAME), Column("into", Kind.NAME), Column(why, Kind.PROSE)]
            yield Table(columns, [(str(each.callee), each.root.label, each.reason) for each in calls[:rows]])
            yield from rows_left_out(len(calls), rows)


def _csv(diff: TraceDiff) -> Table:
    def row(change: MethodRunChange) -> list[Cell]:
        runs = [getattr(run, field, None) for run in (change.old, change.new) for field in _RUN_FIELDS]
        return [change.change, change.assembly, str(change.method), *runs]

    titles = [
        "change",
        "assembly",
        "method",
        *(f"{side}_{name}" for side in ("old", "new") for name in _RUN_FIELDS),
    ]
    return Table([*map(Column, titles)], map(row, diff.methods))
