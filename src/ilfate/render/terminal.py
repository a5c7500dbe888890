"""Blocks as text: fitted and coloured for a terminal, plain and unwrapped for anything else."""

import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, repeat
from operator import add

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
    """It works by columns, since a listing can have a million cells."""
    kinds, rows = [column.kind for column in table.columns], list(table.rows)
    texts, styles = [], []
    for index, column in enumerate(table.columns):
        cells = [_bar(row[index], screen) if column.kind is Kind.BAR else row[index] for row in rows]
        cells = [Styled(column.title, "bold")] * table.header + cells
        text = [cell if type(cell) is str else cell_text(cell, column.kind) for cell in cells]
        texts.append(text if all(map(str.isprintable, text)) else list(map(printable, text)))
        styles.append([cell.style if type(cell) is Styled else "" for cell in cells])
    widths = [max(map(_measure(text), text), default=0) for text in texts]
    if screen.width is None:
        # One very long name should not push every other row's next column far to the right.
        widths = [min(width, _WIDEST_PADDING) for width in widths]
    else:
        _fit(widths, kinds, screen.width)
        _wrap_rows(texts, styles, widths, kinds)
    padded = []
    for text, style, width, kind in zip(texts, styles, widths, kinds, strict=True):
        paddings = [" " * (width - used) for used in map(_measure(text), text)]
        painted = map(screen.paint, text, style) if screen.colour else text
        padded += [map(add, paddings, painted) if is_numeric(kind) else map(add, painted, paddings)] * bool(
            width
        )
    return map(str.rstrip, map(_GAP.join, zip(*padded, strict=True)))


def _measure(texts: list[str]) -> Callable[[str], int]:
    return len if all(map(str.isascii, texts)) else _width


def _wrap_rows(texts: list[list[str]], styles: list[list[str]], widths: list[int], kinds: list[Kind]) -> None:
    """Give each row as many lines as its tallest cell needs. A column of no width is not shown."""
    columns = [
        [_wrap_cell(cell, width, kind) if width else [] for cell in text]
        for text, width, kind in zip(texts, widths, kinds, strict=True)
    ]
    heights = [max(map(len, row)) for row in zip(*columns, strict=True)]
    for text, style, cells in zip(texts, styles, columns, strict=True):
        text[:] = [
            line for cell, n in zip(cells, heights, strict=True) for line in cell + [""] * (n - len(cell))
        ]
        style[:] = chain.from_iterable(map(repeat, style, heights))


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
