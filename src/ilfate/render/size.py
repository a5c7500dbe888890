"""Where the bytes are: the rows, the advice and the budgets."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar, cast

from ilfate.base.text import plural
from ilfate.build import Build
from ilfate.index.items import Basis
from ilfate.queries.size.budgets import GrownRow, LargeRow, SizeVerdict
from ilfate.queries.size.report import BuildSize, SizeReport
from ilfate.queries.size.tree import DiffRow, SizeRow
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
    cell_text,
    position_text,
    size_text,
)

_BREACHES = {"error": Styled("EXCEEDED", "bold red"), "warn": Styled("WARNING", "yellow")}
_FEWEST_NESTED = 3

R = TypeVar("R", bound=SizeRow | DiffRow)


def flattened(rows: Sequence[SizeRow | DiffRow]) -> Iterator[SizeRow | DiffRow]:
    """Yield each row, followed by those in it."""
    for row in rows:
        yield row
        yield from flattened(row.children)


def outline(
    rows: Sequence[R],
    parent: R | None,
    limit: int | None,
    cells: Callable[[R], Sequence[Cell]],
    rest: Callable[[R | None, Sequence[R]], Sequence[Cell]],
) -> Iterator[Sequence[Cell]]:
    """Yield the top rows at each depth, name first. `rest` sums up those that a parent has beside them."""
    # A row that stands for one other would hide it for nothing.
    shown = rows[: None if limit is None or len(rows) == limit + 1 else limit]
    indent, alike = "  " * len(parent.path if parent else ()), Counter(each.name for each in shown)
    inner = limit if limit is None or parent else max(limit // 4, _FEWEST_NESTED)
    for row in shown:
        name = f"{row.assembly}!{row.name}" if alike[row.name] > 1 and row.assembly else row.name
        yield (Styled(indent + name, "dim" if name.startswith("[") else ""), *cells(row))
        # A lone row in brackets would only repeat the figures.
        if len(row.children) > 1 or not all(child.name.startswith("[") for child in row.children):
            yield from outline(cast("Sequence[R]", row.children), row, inner, cells, rest)
    if hidden := len(rows) - len(shown):
        yield (Styled(f"{indent}[{plural(hidden, 'other')}]", "dim"), *rest(parent, shown))


def csv_table(levels: Sequence[str], rows: Sequence[SizeRow | DiffRow], *figures: str) -> Table:
    """Return the rows with a column of names for each level, and some of their attributes."""

    def cells(row: SizeRow | DiffRow) -> Sequence[Cell]:
        names: list[Cell] = [*row.path, *[None] * (len(levels) - len(row.path))]
        return row.kind, *names, row.assembly, *(getattr(row, figure) for figure in figures)

    titles = "level", *levels, "in_assembly", *figures
    return Table(list(map(Column, titles)), map(cells, flattened(rows)))


def size_view(build: Build, report: SizeReport) -> View:
    return View(
        report, partial(_blocks, build, report), lambda: csv_table(report.by, report.rows, "size", "count")
    )


def file_title(basis: str) -> str:
    """A ReadyToRun folder's host and native libraries are not counted."""
    return "In assemblies" if basis == Basis.READY_TO_RUN else "On disk"


def size_heading(build: Build, report: BuildSize) -> Heading:
    size = report.file_size
    what = file_title(report.basis if isinstance(report, SizeReport) else "").lower()
    text = build_title(build) + ("" if size is None else f": {size_text(size)} {what} ({size:,} bytes)")
    if (size := report.download_size) is not None:
        text += f", {size_text(size)} to download ({size:,} bytes as Brotli)"
    return Heading(text)


def _blocks(build: Build, report: SizeReport, limit: int | None) -> Iterator[Block]:
    yield from breach_blocks(report.budgets)
    yield size_heading(build, report)
    yield from (Paragraph(caveat, "dim") for caveat in report.caveats)
    yield _rows_table(report, limit)
    yield from _advice_blocks(report)
    yield from budget_blocks(report.budgets)


def _advice_blocks(report: SizeReport) -> Iterator[Block]:
    if not report.advice:
        return
    is_measured, rows = any(each.measured is not None for each in report.advice), list[Sequence[Cell]]()
    for each in (each for each in report.advice if each.estimate != 0 or each.measured):
        place = f"  at {position_text(each.position)}" if each.position else ""
        figures = [each.measured] * is_measured + [each.estimate]
        rows.append((*figures, Styled(each.property + place, "bold")))
        rows.append((*[None] * len(figures), f"  You give up {each.gives_up}."))
    columns = [Column("Measured", Kind.SIZE)] * is_measured + [Column("Saves about", Kind.SIZE)]
    yield Heading("What would shrink it")
    yield Table([*columns, Column("Change", Kind.PROSE)], rows)
    if report.measured_together is not None:
        yield Paragraph(
            f"Together, the measured properties save {size_text(report.measured_together)}.", "bold"
        )
    elif not is_measured:
        yield Paragraph(
            "Savings overlap. 'ilfate size --measure' publishes again to find the real ones.", "dim"
        )


def _rows_table(report: SizeReport, limit: int | None) -> Table:
    # What compression saves is a negative row, and the shares are then of the bytes before it.
    saved = -sum(row.size for row in report.rows if row.size < 0) if report.files else 0
    whole, largest = report.total + saved or 1, max((row.size for row in report.rows[:1]), default=0) or 1

    def cells(row: SizeRow) -> Sequence[Cell]:
        if row.size < 0:
            return row.count, row.size, None, None
        return row.count, row.size, row.size / whole, row.size / largest

    def rest(parent: SizeRow | None, shown: Sequence[SizeRow]) -> Sequence[Cell]:
        size = (parent.size if parent else report.total) - sum(row.size for row in shown)
        is_net = saved and not parent and all(row.size >= 0 for row in shown)
        return (
            (parent or report).count - sum(row.count for row in shown),
            size,
            None if is_net else size / whole,
            None,
        )

    columns = [
        Column(" / ".join(report.by).capitalize(), Kind.NAME),
        Column("Count", Kind.COUNT),
        Column("Size", Kind.SIZE),
        Column("Share", Kind.SHARE),
        Column("", Kind.BAR),
    ]
    total = (Styled(f"Total ({report.total:,} bytes)", "bold"), report.count, report.total, 1.0, None)
    rows = [*outline(report.rows, None, limit, cells, rest), total]
    if report.download_size is None or report.by[0] != "assembly" or report.total != report.file_size:
        return Table(columns, rows)
    downloads = {file.assembly or f"[{file.name}]": file.download for file in report.files}
    downloads[cell_text(total[0], Kind.NAME)] = report.download_size
    columns.insert(3, Column("Download", Kind.SIZE))
    return Table(columns, [(*row[:3], downloads.get(cell_text(row[0], Kind.NAME)), *row[3:]) for row in rows])


def breach_text(verdict: SizeVerdict, cause: str | None = None) -> str:
    """Return one sentence. `cause` is the user's method that brought in most."""
    growth, parts = verdict.size - (verdict.baseline or 0), []
    if verdict.max_size is not None and verdict.size > verdict.max_size:
        excess = size_text(verdict.size - verdict.max_size)
        parts.append(
            f"is {size_text(verdict.size)}, {excess} over its limit of {size_text(verdict.max_size)}"
        )
    if verdict.max_growth is not None and growth > verdict.max_growth:
        parts.append(f"grew by {size_text(growth)}, where {size_text(verdict.max_growth)} is allowed")
    largest = next((row.name for row in verdict.contributors if not row.name.startswith("[")), None)
    most = cause if cause and not verdict.scope[:1].isupper() else largest
    title = (
        f"{'Warning: the' if verdict.level == 'warn' else 'The'} budget '{verdict.name or verdict.budget}'"
    )
    among = " of the managed code" if most and most == largest != verdict.contributors[0].name else ""
    ending = f", and the largest part{among} is {most}" if most else ""
    return f"{title} is exceeded: {verdict.scope} {' and '.join(parts)}{ending}."


def breach_blocks(verdicts: Sequence[SizeVerdict], cause: str | None = None) -> Iterator[Block]:
    for verdict in (each for each in verdicts if not each.passed):
        yield Paragraph(breach_text(verdict, cause), "bold red" if verdict.level == "error" else "yellow")


def contributors_text(verdict: SizeVerdict) -> str:
    rows = verdict.contributors
    grown = [f"{row.name} {size_text(row.delta, signed=True)}" for row in rows if isinstance(row, GrownRow)]
    large = [f"{row.name} {size_text(row.size)}" for row in rows if isinstance(row, LargeRow)]
    return f"{'grew most' if grown else 'largest'}: {', '.join(grown or large)}"


def budget_blocks(verdicts: Sequence[SizeVerdict]) -> Iterator[Block]:
    if not verdicts:
        return
    rows: list[Sequence[Cell]] = []
    for verdict in verdicts:
        result = Styled("ok", "green") if verdict.passed else _BREACHES[verdict.level]
        rows.append((verdict.name or verdict.budget, result, verdict.detail))
        if verdict.contributors:
            rows.append((None, None, contributors_text(verdict)))
    yield Heading("Budgets")
    yield Table([Column("Budget", Kind.NAME), Column("Result"), Column("Figures", Kind.PROSE)], rows)
