"""Frames as CSV and Markdown. As text they are the log itself, which the library rewrites."""

from collections.abc import Iterator

from ilfate.queries.symbolicate.results import Frame, Place, Symbolication
from ilfate.render.document import (
    Block,
    Cell,
    Column,
    Kind,
    Listing,
    Paragraph,
    Table,
    View,
    address_text,
    token_text,
)

_CSV_TITLES = (
    "input",
    "address",
    "symbol",
    "assembly",
    "token",
    "method",
    "offset",
    "file",
    "line",
    "first_line",
    "lines",
    "inlined",
)


def symbolication_view(result: Symbolication) -> View:
    def blocks(_: int | None) -> Iterator[Block]:
        yield Paragraph(f"{result.build.location}: build {result.verdict}: {result.reason}")
        if result.builds:
            yield _ranking_table(result)
        if result.crash:
            yield Listing(result.output.decode().splitlines())
            return
        columns = [Column("Frame", Kind.NAME), Column("Method", Kind.NAME), Column("Source", Kind.NAME)]
        yield Table(columns, ([one.input, _names(one) or one.symbol, _source(one)] for one in result.frames))

    return View(result, blocks, lambda: Table(list(map(Column, _CSV_TITLES)), map(_csv_row, result.frames)))


def ranking_view(result: Symbolication) -> View:
    return View(result, lambda _: [_ranking_table(result)], lambda: _ranking_table(result))


def _ranking_table(result: Symbolication) -> Table:
    kinds = {"Build": Kind.NAME, "Verdict": Kind.TEXT, "Frames": Kind.COUNT, "Why": Kind.PROSE}
    rows = ((one.location, one.verdict, one.frames, one.reason) for one in result.builds)
    return Table([Column(*pair) for pair in kinds.items()], rows)


def _names(frame: Frame) -> str | None:
    return "; ".join(map(str, frame.methods)) or None


def _source(place: Place) -> str | None:
    lines = " or ".join(map(str, filter(None, (place.line, *place.lines))))
    return f"{place.file}:{lines}" if lines else place.file


def _csv_row(frame: Frame) -> list[Cell]:
    method = frame.assembly, token_text(frame.token), _names(frame)
    position = frame.offset, frame.file, frame.line, frame.first_line, " ".join(map(str, frame.lines))
    inlined = "; ".join(f"{place.method} {_source(place) or ''}".strip() for place in frame.inlined)
    return [frame.input, address_text(frame.address), frame.symbol, *method, *position, inlined]
