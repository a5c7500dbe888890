"""Blocks as text: fitted and coloured for a terminal, plain and unwrapped for anything else."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from msgspec import Struct

from ilfate.base.text import printable
from ilfate.render.document import (
    Block,
    Cell,
    Heading,
    Kind,
    Listing,
    Paragraph,
    Styled,
    Table,
    cell_text,
    is_numeric,
)

_GAP = "  "
_BAR_WIDTH = 16
_NARROWEST = 16
_WIDEST_PADDING = 90
_EIGHTHS = " ▏▎▍▌▋▊▉"
_BREAKS = re.compile(r"(?<=::)|(?<=[ .+(<])")


class Screen(Struct, frozen=True):
    """What the destination can do. A width of None means that lines are never wrapped."""

    width: int | None = None
    colour: bool = False
    unicode: bool = True

    def paint(self, text: str, style: str) -> str:
        if not (self.colour and style and text):
            return text
        from rich.color import ColorSystem
        from rich.style import Style

        return Style.parse(style).render(text, color_system=ColorSystem.STANDARD)


def text_lines(blocks: Iterable[Block], screen: Screen) -> Iterator[str]:
    """Yield the lines of some blocks, with a blank one between blocks except after a heading."""
    spaced = False
    for block in blocks:
        if spaced:
            yield ""
        spaced = not isinstance(block, Heading)
        match block:
            case Heading():
                yield screen.paint(printable(block.text), "bold")
            case Paragraph():
                text = printable(block.text)
                lines = [text] if screen.width is None else _wrap_words(text, screen.width)
                yield from (screen.paint(line, block.style) for line in lines)
            case Listing():
                yield from (styled_line(line, screen) for line in block.lines)
            case Table():
                yield from _table_lines(block, screen)


def styled_line(line: str | Sequence[str | Styled], screen: Screen) -> str:
    """Return one line of a listing, safe to print."""
    pieces = [line] if isinstance(line, str | Styled) else line
    return "".join(
        printable(piece) if isinstance(piece, str) else screen.paint(printable(piece.text), piece.style)
        for piece in pieces
    )


def _wrap_words(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)


def _width(text: str) -> int:
    if text.isascii() or not text.strip(_EIGHTHS + "█"):
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _bar(cell: Cell, screen: Screen) -> Styled:
    eighths = round(min(abs(cell), 1) * _BAR_WIDTH * 8) if isinstance(cell, int | float) else 0
    if not screen.unicode:
        return Styled("#" * (eighths // 8), "cyan")
    return Styled(("█" * (eighths // 8) + _EIGHTHS[eighths % 8]).rstrip(), "cyan")


def _table_lines(table: Table, screen: Screen) -> Iterator[str]:
    kinds = [column.kind for column in table.columns]
    rows = [[Styled(column.title, "bold") for column in table.columns]] if table.header else []
    for row in table.rows:
        rows.append(
            [
                _bar(cell, screen)
                if kind is Kind.BAR
                else Styled(printable(cell_text(cell, kind)), cell.style if isinstance(cell, Styled) else "")
                for cell, kind in zip(row, kinds, strict=True)
            ]
        )
    widths = [max((_width(row[index].text) for row in rows), default=0) for index in range(len(kinds))]
    if screen.width is None:
        # One very long name should not push every other row's next column far to the right.
        widths = [min(width, _WIDEST_PADDING) for width in widths]
    else:
        _fit(widths, kinds, screen.width)
    shown = [(index, width, is_numeric(kinds[index])) for index, width in enumerate(widths) if width]
    for cells in rows if shown else ():
        for line in _wrapped(cells, widths, kinds) if screen.width else [cells]:
            parts = []
            for index, width, numeric in shown:
                text, style = line[index]
                padding, painted = " " * (width - _width(text)), screen.paint(text, style)
                parts.append(padding + painted if numeric else painted + padding)
            yield _GAP.join(parts).rstrip()


def _wrapped(cells: list[Styled], widths: list[int], kinds: list[Kind]) -> Iterator[list[Styled]]:
    """Yield the lines of one row. A column of no width is not shown."""
    columns = [
        _wrap_cell(cell.text, width, kind) if width else []
        for cell, width, kind in zip(cells, widths, kinds, strict=True)
    ]
    for texts in zip_longest(*columns, fillvalue=""):
        yield [Styled(text, cell.style) for text, cell in zip(texts, cells, strict=True)]


def _fit(widths: list[int], kinds: list[Kind], available: int) -> None:
    """Narrow the columns that can give: first drop the bars, then wrap the widest names and prose."""

    def excess() -> int:
        return sum(width + len(_GAP) for width in widths if width) - len(_GAP) - available

    if excess() > 0:
        widths[:] = [0 if kind is Kind.BAR else width for width, kind in zip(widths, kinds, strict=True)]
    flexible = [index for index, kind in enumerate(kinds) if kind in (Kind.NAME, Kind.PROSE)]
    for index in flexible:
        widths[index] = min(widths[index], available)
    while flexible and excess() > 0:
        widest = max(flexible, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST:
            break
        widths[widest] -= 1


def _wrap_cell(text: str, width: int, kind: Kind) -> list[str]:
    """Break a cell after punctuation where possible. Later lines of a name hang under its start."""
    if _width(text) <= width:
        return [text]
    from rich.cells import chop_cells

    content = text.lstrip(" ")
    indent = min(len(text) - len(content), width // 2)
    hanging = " " * (indent + 2 * (kind is Kind.NAME))
    pieces = _BREAKS.split(content) if kind is Kind.NAME else re.split(r"(?<= )", content)
    lines = [" " * indent]
    for piece in pieces:
        for part in chop_cells(piece, max(width - len(hanging), 2)):
            if lines[-1].strip() and _width(lines[-1] + part.rstrip()) > width:
                lines.append(hanging)
            lines[-1] += part
    return [line.rstrip() for line in lines]
