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
    size_text,
)

BASES = {
    Basis.MSTAT: "the mstat, whose total is not the file's size: it omits the native runtime and unwind "
    "tables, and counts data that is unpacked at start-up. '--by section' gives the file.",
    Basis.SYMBOLS: "the symbols, which give the methods' code and no data.",
    Basis.IMAGE: "the image's unwind tables and its own maps, which give the methods' code and no data.",
    Basis.CODE: "the methods' code alone, since only one build has an mstat.",
    Basis.FILE: "the binary itself, each byte once.",
    Basis.READY_TO_RUN: "the assemblies' files, each byte once.",
    Basis.FILES: "the files that ship, each byte once.",
}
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


def size_heading(build: Build, report: BuildSize) -> Heading:
    size = report.file_size
    text = build_title(build) + ("" if size is None else f": {size_text(size)} on disk ({size:,} bytes)")
    if (size := report.download_size) is not None:
        text += f", {size_text(size)} to download ({size:,} bytes as Brotli)"
    return Heading(text)


def _blocks(build: Build, report: SizeReport, limit: int | None) -> Iterator[Block]:
    yield size_heading(build, report)
    yield Paragraph(" ".join((f"Basis: {BASES[report.basis]}", *report.caveats)), "dim")
    yield _rows_table(report, limit)
    if report.advice:
        yield Heading("Publish properties that would shrink it")
        rows: list[Sequence[Cell]] = []
        for each in report.advice:
            rows.append((each.size, Styled(each.property, "bold")))
            saving = "a part" if each.estimate is None else f"about {size_text(each.estimate)}"
            rows.append((None, f"  Saves {saving} of {each.concerns}. You give up {each.gives_up}."))
        yield Table([Column("Concerns", Kind.SIZE), Column("Property", Kind.PROSE)], rows)
    yield from budget_blocks(report.budgets)


def _rows_table(report: SizeReport, limit: int | None) -> Table:
    whole, largest = report.total or 1, max((row.size for row in report.rows[:1]), default=0) or 1

    def cells(row: SizeRow) -> Sequence[Cell]:
        return row.count, row.size, row.size / whole, row.size / largest

    def rest(parent: SizeRow | None, shown: Sequence[SizeRow]) -> Sequence[Cell]:
        size = (parent.size if parent else report.total) - sum(row.size for row in shown)
        return (parent or report).count - sum(row.count for row in shown), size, size / whole, None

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
        result = Styled("ok", "green") if verdict.passed else Styled("EXCEEDED", "bold red")
        rows.append((verdict.budget, result, verdict.detail))
        if verdict.contributors:
            rows.append((None, None, contributors_text(verdict)))
    yield Heading("Budgets")
    yield Table([Column("Budget", Kind.NAME), Column("Result"), Column("Figures", Kind.PROSE)], rows)
