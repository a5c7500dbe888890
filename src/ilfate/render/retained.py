"""The user's methods, ranked by what would leave the image with each."""

from collections.abc import Iterator

from ilfate.build import Build
from ilfate.queries.size.retained import RetainedSizes
from ilfate.render.document import Block, Column, Kind, Paragraph, Table, View, position_text, rows_left_out
from ilfate.render.size import budget_blocks, size_heading

_BASIS = (
    "'Retained' estimates what the image would lose with the method, "
    "metadata included. A caller's figure includes that of what only it calls, so the rows do not add up."
)


def retained_view(build: Build, ranking: RetainedSizes) -> View:
    def table(limit: int | None = None) -> Table:
        columns = [Column("Method", Kind.NAME), Column("Retained", Kind.SIZE), Column("Own", Kind.SIZE)]
        largest = max((row.size for row in ranking), default=0) or 1
        rows = (
            (row.name, row.size, row.own, position_text(row.position), row.size / largest)
            for row in ranking.rows[:limit]
        )
        return Table([*columns, Column("Source"), Column("", Kind.BAR)], rows)

    def blocks(limit: int | None) -> Iterator[Block]:
        yield size_heading(build, ranking)
        yield Paragraph(_BASIS, "dim")
        yield table(limit)
        yield from rows_left_out(len(ranking), limit)
        yield from budget_blocks(ranking.budgets)

    return View(ranking, blocks, table)
