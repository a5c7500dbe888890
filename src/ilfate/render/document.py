"""What a command shows, before a format is chosen. Every table in the product is one of these."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from msgspec import Struct

from ilfate.base.answers import Document

if TYPE_CHECKING:
    from ilfate.managed.source_lines import SourcePosition


class Styled(NamedTuple):
    """Text with a rich style such as `bold` or `dim`, which only a terminal shows."""

    text: str
    style: str


Cell: TypeAlias = str | int | float | Styled | None


class Kind(Enum):
    """How a column's values are written. CSV always gets the bare value."""

    TEXT = auto()
    NAME = auto()
    """A name from the input: code in Markdown, and wrapped rather than cut in a narrow terminal."""
    PROSE = auto()
    """Words, wrapped in a narrow terminal."""
    COUNT = auto()
    BYTES = auto()
    """Exact, as `12,345`."""
    SIZE = auto()
    """Rounded, as `12.1 KB`."""
    DELTA = auto()
    """A signed SIZE."""
    MILLISECONDS = auto()
    SHARE = auto()
    """A fraction, as a percentage."""
    BAR = auto()
    """A fraction, as a bar. It is the first thing to go in a narrow terminal, and only text has it."""


class Column(Struct, frozen=True):
    title: str
    kind: Kind = Kind.TEXT


class Table(Struct, frozen=True):
    """Leading spaces in a cell indent it. A cell of None is unknown or does not apply."""

    columns: Sequence[Column]
    rows: Iterable[Sequence[Cell]]
    header: bool = True


class Heading(Struct, frozen=True):
    text: str


class Paragraph(Struct, frozen=True):
    """Prose, wrapped to the terminal."""

    text: str
    style: str = ""


class Listing(Struct, frozen=True):
    """Lines that keep their layout, such as a tree or code. A line is text or a run of pieces."""

    lines: Iterable[str | Sequence[str | Styled]]


Block: TypeAlias = Heading | Paragraph | Table | Listing


class View(Struct, frozen=True):
    """An answer with its layouts. JSON comes from the answer; only the form that is asked for gets built."""

    answer: Document
    blocks: Callable[[int | None], Iterable[Block]]
    """For text and Markdown. It takes the most rows to show, or None for all."""
    table: Callable[[], Table]
    """For CSV."""
    streams: Mapping[str, Iterator[object]] = {}
    """For a very long array, a faster way to the same JSON."""


def rows_left_out(total: int, limit: int | None, hint: str = "") -> Iterator[Block]:
    """Yield the line under a list that was cut short, if it was. `hint` is another way to see the rest."""
    if limit is not None and total > limit:
        yield Paragraph(f"{total - limit:,} more; -n 0 shows all{hint and ', and '}{hint}.", "dim")


def address_text(address: int | None) -> str | None:
    return None if address is None else f"{address:#x}"


def token_text(token: int | None) -> str | None:
    return None if token is None else f"0x{token.to_bytes(4).hex()}"


def position_text(position: "SourcePosition | None") -> str | None:
    """Return `Program.cs:12`: the folders are those of the machine that built it."""
    return None if position is None else f"{_file_name(position.file)}:{position.line}"


@lru_cache(1 << 12)
def _file_name(path: str) -> str:
    return PureWindowsPath(path).name


def size_text(size: float, *, signed: bool = False) -> str:
    """Return a number of bytes rounded for reading. A KB is 1,024 bytes."""
    sign = "+" if signed and size else ""
    for unit, scale in (("GB", 1 << 30), ("MB", 1 << 20), ("KB", 1 << 10)):
        if abs(size) >= scale:
            return f"{size / scale:{sign}.1f} {unit}"
    return f"{size:{sign}.0f} B"


_NUMBERS: dict[Kind, Callable[[float], str]] = {
    Kind.COUNT: "{:,}".format,
    Kind.BYTES: "{:,}".format,
    Kind.SIZE: size_text,
    Kind.DELTA: lambda size: size_text(size, signed=True),
    Kind.MILLISECONDS: "{:,.2f}".format,
    Kind.SHARE: "{:.1%}".format,
}


def is_numeric(kind: Kind) -> bool:
    return kind in _NUMBERS


def cell_text(cell: Cell, kind: Kind) -> str:
    """Return a cell as people read it."""
    if cell is None:
        return ""
    if isinstance(cell, int | float):
        return _NUMBERS.get(kind, str)(cell)
    return cell if isinstance(cell, str) else cell.text
