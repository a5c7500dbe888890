"""What a pane shows: lines that may lead somewhere, and the reader's place among them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Literal, NamedTuple

from rich.cells import cell_len, chop_cells

from ilfate.base.text import printable
from ilfate.managed.source_lines import SourcePosition
from ilfate.render.document import (
    Block,
    Heading,
    Kind,
    Listing,
    Paragraph,
    Styled,
    Table,
    cell_text,
    is_numeric,
)
from ilfate.render.explore.subjects import Subject

_LAST_BREAK = re.compile(r".*(?:::|[ (<]|[.+](?=[A-Z]))")
_LAST_SPACE = re.compile(r".* ")
_WIDEST_COLUMN = 44


class Line(NamedTuple):
    pieces: tuple[Styled, ...]
    link: Subject | None = None
    statement: SourcePosition | None = None
    hang: int = 0
    """Where it goes on after it was wrapped."""

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self.pieces)


def line(
    *pieces: str | Styled, link: Subject | None = None, statement: SourcePosition | None = None, hang: int = 0
) -> Line:
    """Every line is made here, so that no name can steer the terminal."""
    styled = (Styled(piece, "") if isinstance(piece, str) else piece for piece in pieces)
    return Line(
        tuple(Styled(printable(text), style) for text, style in styled if text), link, statement, hang
    )


BLANK = line()


def dim(text: str) -> Styled:
    return Styled(text, "dim")


class Sheet:
    """A line that is too long is wrapped, loses the middle of its name, or can be scrolled sideways."""

    def __init__(
        self, lines: Iterable[Line], title: str = "", overflow: Literal["wrap", "elide", "scroll"] = "wrap"
    ) -> None:
        self.lines, self.title, self.overflow = list(lines), title, overflow
        self.cursor = self.top = self.left = 0
        self._wrapped: tuple[int, list[tuple[int, Sequence[Styled]]], list[int]] | None = None

    @property
    def current(self) -> Line:
        return self.lines[self.cursor] if self.lines else BLANK

    @cached_property
    def widest(self) -> int:
        return max(len(self.title), 0, *(len(each.text) for each in self.lines))

    def move_to(self, index: int) -> None:
        self.cursor = max(0, min(index, len(self.lines) - 1))

    def go_to_statement(self, statement: SourcePosition) -> None:
        if self.current.statement != statement:
            found = (index for index, each in enumerate(self.lines) if each.statement == statement)
            self.cursor = next(found, self.cursor)

    def row_count(self, width: int) -> int:
        return len(self._wrap(width)[0] if self.overflow == "wrap" else self.lines)

    def rows_of(self, index: int, width: int) -> range:
        """Return the rows of the screen that a line takes."""
        if self.overflow != "wrap" or not self.lines:
            return range(index, index + 1)
        return range(*self._wrap(width)[1][index : index + 2])

    def row(self, number: int, width: int) -> tuple[int, Sequence[Styled]]:
        """Return which line a row of the screen is of, and its text."""
        if self.overflow == "wrap":
            return self._wrap(width)[0][number]
        pieces = self.lines[number].pieces
        if self.overflow == "scroll":
            return number, _sliced(pieces, self.left, None)
        room = width - sum(cell_len(piece.text) for piece in pieces[:-1])
        return number, [*pieces[:-1], *(Styled(elided(text, room), style) for text, style in pieces[-1:])]

    def _wrap(self, width: int) -> tuple[list[tuple[int, Sequence[Styled]]], list[int]]:
        if self._wrapped is None or self._wrapped[0] != width:
            parts = [list(_wrapped(each, width)) for each in self.lines]
            rows = [(index, row) for index, part in enumerate(parts) for row in part]
            self._wrapped = width, rows, list(accumulate(map(len, parts), initial=0))
        return self._wrapped[1:]


def message(text: str, style: str = "dim") -> Sheet:
    return Sheet([line(Styled(text, style))])


def elided(text: str, width: int) -> str:
    """Cut out the middle, since overloads and instantiations differ at the end."""
    if cell_len(text) <= width:
        return text
    if width < 6:
        return "…"
    head = chop_cells(text, width // 2)[0]
    return f"{head}…{chop_cells(text[::-1], width - cell_len(head) - 1)[0][::-1]}"


def _sliced(pieces: Sequence[Styled], start: int, end: int | None) -> list[Styled]:
    found, at = [], 0
    for text, style in pieces:
        found.append(Styled(text[max(start - at, 0) : None if end is None else max(end - at, 0)], style))
        at += len(text)
    return found


def _wrapped(whole: Line, width: int) -> Iterator[Sequence[Styled]]:
    text, start, indent, width = whole.text, 0, 0, max(width, 8)
    while cell_len(text[start:]) > (room := width - indent):
        fits = text[start : start + room] if text.isascii() else chop_cells(text[start:], room)[0]
        breaks = (found.end() for rule in (_LAST_SPACE, _LAST_BREAK) if (found := rule.match(fits)))
        end = start + next((at for at in breaks if at > room // 2), len(fits))
        yield [Styled(" " * indent, ""), *_sliced(whole.pieces, start, end)]
        start, indent = end + text.startswith(" ", end), min(whole.hang, width // 3)
    yield [Styled(" " * indent, ""), *_sliced(whole.pieces, start, None)]


def block_lines(blocks: Iterable[Block], links: Mapping[str, Subject]) -> Iterator[Line]:
    """Yield what a command would print. A line that has one of the names in `links` leads there."""
    spaced = False
    for block in blocks:
        yield from [BLANK] * spaced
        spaced = not isinstance(block, Heading)
        match block:
            case Heading():
                yield line(Styled(block.text, "bold"))
            case Paragraph():
                yield line(Styled(block.text, block.style))
            case Listing():
                for each in block.lines:
                    made = line(each) if isinstance(each, str | Styled) else line(*each)
                    indent = len(made.text) - len(made.text.lstrip())
                    yield made._replace(link=_named(made.pieces, links), hang=indent + 4)
            case Table():
                yield from _table_lines(block, links)


def _table_lines(table: Table, links: Mapping[str, Subject]) -> Iterator[Line]:
    kept = [(index, column.kind) for index, column in enumerate(table.columns) if column.kind is not Kind.BAR]
    rows = [[dim(table.columns[index].title) for index, _ in kept]] * table.header
    rows += [
        [
            Styled(cell_text(cell := row[index], kind), cell.style if isinstance(cell, Styled) else "")
            for index, kind in kept
        ]
        for row in table.rows
    ]
    widths = [min(max(len(cell.text) for cell in cells), _WIDEST_COLUMN) for cells in zip(*rows, strict=True)]
    first = next((n for n, (_, kind) in enumerate(kept) if kind in (Kind.NAME, Kind.PROSE)), 0)
    for row in rows:
        last = max((n for n, cell in enumerate(row) if cell.text), default=0)
        pieces: list[str | Styled] = []
        for n, cell in enumerate(row[: last + 1]):
            padding = " " * (widths[n] - len(cell.text))
            pieces += [padding, cell] if is_numeric(kept[n][1]) else [cell, padding * (n < last)]
            pieces.append("  " * (n < last))
        yield line(*pieces, link=_named(row, links), hang=sum(widths[:first]) + 2 * first + 2)


_AROUND_NAME = re.compile(
    r"\s*(?:(?:->|into|in|through|shared with|could be) )?"
    r"(.*?)(?: \[[a-z ]+\])?(?: \(\d+ calls\))?(?:: |  .*)?"
)


def _named(pieces: Iterable[Styled], links: Mapping[str, Subject]) -> Subject | None:
    names = (found[1] for piece in pieces if (found := _AROUND_NAME.fullmatch(piece.text))) if links else ()
    return next((links[name] for name in names if name in links), None)
