"""What grew between two builds: the totals, the causes, the rows and the fates."""

from collections.abc import Iterator, Sequence
from functools import partial

from ilfate.base.text import plural
from ilfate.build import Build
from ilfate.queries.size.diff import Growth, NoBaseline, SizeDiff
from ilfate.queries.size.inlining import InliningChange
from ilfate.queries.size.report import SizeReport
from ilfate.queries.size.tree import DiffRow
from ilfate.render.build import build_title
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
    size_text,
)
from ilfate.render.size import breach_blocks, budget_blocks, csv_table, file_title, outline, size_view

_FIGURES = "change", "old", "new", "delta"
_CHANGE_STYLES = {"added": "yellow", "grown": "yellow", "removed": "cyan", "shrunk": "cyan", "changed": ""}
_FEWEST_CAUSES = 5
_SECTIONS_NAMED = 4


def diff_view(old: Build, new: Build, diff: SizeDiff) -> View:
    return View(diff, partial(_blocks, old, new, diff), lambda: csv_table(diff.by, diff.rows, *_FIGURES))


def no_baseline_view(new: Build, report: SizeReport, missing: str) -> View:
    def blocks(limit: int | None) -> Iterator[Block]:
        yield Paragraph(f"There is no baseline at {missing}, so these are the new build's sizes.", "yellow")
        yield from size_view(new, report).blocks(limit)

    diff = NoBaseline.of(report)
    return View(diff, blocks, lambda: csv_table(diff.by, diff.rows, *_FIGURES))


def first_cause_text(diff: SizeDiff) -> str | None:
    if diff.growth is None or not diff.growth.causes:
        return None
    cause = diff.growth.causes[0]
    where = "" if cause.position is None else f" at {position_text(cause.position)}"
    return f"{cause.name}{where} ({size_text(cause.size, signed=True)})"


def _change_text(old: int, new: int) -> str:
    if old == new:
        return f"{size_text(new)}, as before"
    share = f", {(new - old) / old:+.1%}" if old else ""
    return f"{size_text(old)} to {size_text(new)} ({new - old:+,} bytes{share})"


def _blocks(old: Build, new: Build, diff: SizeDiff, limit: int | None) -> Iterator[Block]:
    yield from breach_blocks(diff.budgets, first_cause_text(diff))
    for warning in diff.warnings:
        yield Paragraph(f"Warning: {warning}", "bold yellow")
    yield Heading(" to ".join(dict.fromkeys((build_title(old), build_title(new)))))
    if diff.old_file_size is not None and diff.new_file_size is not None:
        yield Paragraph(f"{file_title(diff.basis)}: {_change_text(diff.old_file_size, diff.new_file_size)}.")
        if diff.old_download_size is not None and diff.new_download_size is not None:
            yield Paragraph(
                f"To download, as Brotli: {_change_text(diff.old_download_size, diff.new_download_size)}."
            )
        if diff.sections and diff.by[0] != "section":
            named = (
                f"{name} {size_text(size, signed=True)}" for name, size in diff.sections[:_SECTIONS_NAMED]
            )
            yield Paragraph(f"Sections that changed most: {', '.join(named)}.")
    else:
        yield Paragraph(f"Measured: {_change_text(diff.old_total, diff.new_total)}.")
    if diff.growth is not None and diff.growth.itemised:
        yield Heading(
            f"Causes of {size_text(diff.growth.itemised)} in new and larger methods, types and data"
        )
        yield _causes_table(diff.growth, limit and max(limit // 4, _FEWEST_CAUSES))
    if diff.settings:
        yield Heading("What else changed")
        rows = [(each.kind, each.name, each.old or "(none)", each.new or "(none)") for each in diff.settings]
        yield Table([Column("Kind"), *(Column(title, Kind.NAME) for title in ("Name", "Old", "New"))], rows)
    yield Heading(f"Changes by {' and '.join(diff.by)}")
    yield from (Paragraph(caveat, "dim") for caveat in diff.caveats)
    yield _rows_table(diff, limit) if diff.rows else Paragraph("No row changed in size.")
    if diff.fates:
        yield Heading(f"{plural(len(diff.fates), 'method')} with another fate")
        fates: list[Sequence[Cell]] = [
            (str(each.identity), each.old, each.new) for each in diff.fates[:limit]
        ]
        if hidden := len(diff.fates) - len(fates):
            fates.append((Styled(f"[{plural(hidden, 'other')}]", "dim"), None, None))
        yield Table([Column("Method", Kind.NAME), Column("Old"), Column("New")], fates)
    if diff.inlining:
        yield Heading(f"Inlining changed for {plural(len(diff.inlining), 'call')} in your code")
        columns = [Column("Now"), Column("Call", Kind.NAME), Column("At")]
        yield Table(columns, (row for change in diff.inlining[:limit] for row in _inlining_rows(change)))
        yield from rows_left_out(len(diff.inlining), limit)
    yield from budget_blocks(diff.budgets)


def _inlining_rows(change: InliningChange) -> Iterator[Sequence[Cell]]:
    verdict = Styled("inlined", "cyan") if change.inlined else Styled("refused", "yellow")
    yield verdict, f"{change.callee} in {change.caller}", position_text(change.position)
    yield None, Styled(f"  {'was refused: ' * change.inlined}{change.reason}", "dim"), None


def _causes_table(growth: Growth, limit: int | None) -> Table:
    def row(name: Cell, size: int, where: str | None = None) -> Sequence[Cell]:
        return size, size / growth.itemised, name, where

    rows: list[Sequence[Cell]] = []
    shown = growth.causes[:limit]
    for cause in shown:
        rows.append(row(cause.name, cause.size, position_text(cause.position)))
        if cause.uses:
            rows.append((None, None, Styled(f"  -> {cause.uses}", "dim"), None))
    if others := growth.causes[len(shown) :]:
        rows.append(
            row(Styled(f"[{plural(len(others), 'other')}]", "dim"), sum(each.size for each in others))
        )
    if growth.unexplained:
        rows.append(row(Styled("[no cause in your code]", "dim"), growth.unexplained))
    columns = [Column("Added", Kind.DELTA), Column("Share", Kind.SHARE)]
    return Table([*columns, Column("Your method, and what it uses", Kind.NAME), Column("At")], rows)


def _rows_table(diff: SizeDiff, limit: int | None) -> Table:
    def cells(row: DiffRow) -> Sequence[Cell]:
        old = None if row.change == "added" else row.old
        new = None if row.change == "removed" else row.new
        return old, new, row.delta, Styled(row.change, _CHANGE_STYLES[row.change])

    def rest(parent: DiffRow | None, shown: Sequence[DiffRow]) -> Sequence[Cell]:
        return None, None, (parent or diff).delta - sum(row.delta for row in shown), None

    columns = [
        Column(" / ".join(diff.by).capitalize(), Kind.NAME),
        Column("Old", Kind.SIZE),
        Column("New", Kind.SIZE),
        Column("Delta", Kind.DELTA),
        Column("Change"),
    ]
    total = (Styled("Total", "bold"), diff.old_total, diff.new_total, diff.delta, None)
    return Table(columns, [*outline(diff.rows, None, limit, cells, rest), total])
