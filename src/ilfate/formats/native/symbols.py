"""A symbol file, whatever its format: names of code and data, and source lines."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ilfate.base.arrays import NONE, Bools, Ints, Ranges
from ilfate.base.buffer import Buffer
from ilfate.base.texts import Texts
from ilfate.formats.native.sections import (
    Architecture,
    OperatingSystem,
    Section,
    Segment,
    section_ranges,
    within,
)

# Funclet labels, the bounds of sections, and arm64's marks for code and data.
_LABEL = re.compile(r"_?fram[0-9]+_|__(?:start|stop)___|section\$|__(?:managedcode|unbox)_[az]$|\$[dx]\b")
_LABEL_INITIALS = list(b"f_s$")


class SourceLine(NamedTuple):
    """A row of a line table: the code from `address` to the next row came from this line."""

    address: int
    file: str
    line: int


@dataclass(frozen=True, eq=False)
class Symbols:
    """Columns in address order. Of symbols that share an address, a method's mangled name comes first."""

    names: Texts
    addresses: Ints

    sizes: Ints
    """`NONE` where the file gives no exact size."""

    managed: Bools
    """True for a method's body; False for its exported alias, for stubs and for the native runtime."""

    spans: Ints
    """The size where there is one, else the distance to the next symbol or the section's end."""

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def ranges(self) -> Ranges:
        """Finds the row whose span holds an address."""
        return Ranges(self.addresses, self.spans)


class SymbolFile(ABC):
    buffer: Buffer
    architecture: Architecture
    operating_system: OperatingSystem

    base: int
    """The image's base. A PDB does not hold it: there it is what `open_symbols` was given."""

    sections: list[Section]
    """Those of the image. Only their names, addresses, sizes and `executable` mean anything here."""

    segments: Sequence[Segment] = ()
    """An ELF file's, of which again only the addresses and `executable` hold."""

    @property
    @abstractmethod
    def build_id(self) -> str | None:
        """Equals that of the image which this file describes."""

    @property
    @abstractmethod
    def managed_code(self) -> range:
        """The addresses of all method bodies."""

    @abstractmethod
    def _symbols(self, executable: bool) -> tuple[Texts, Ints, Ints]:
        """Return the names, addresses and sizes (0 for none) of the symbols of code, or of data."""

    @abstractmethod
    def _rows(self, start: int, end: int) -> list[SourceLine]:
        """Return the rows in a range by address. Line 0 marks code that has no source."""

    @cached_property
    def code_symbols(self) -> Symbols:
        return self._arrange(*self._symbols(executable=True))

    @cached_property
    def data_symbols(self) -> Symbols:
        return self._arrange(*self._symbols(executable=False))

    def lines(self, start: int, size: int) -> list[SourceLine]:
        """Return the rows of the function at `start`, by address, as far as `size` bytes into it."""
        return [row for row in self._rows(start, start + size) if row.line]

    def line_at(self, address: int, function_start: int) -> SourceLine | None:
        """Return the row that covers `address`, but never one of the function before."""
        rows = self._rows(function_start, address + 1)
        return rows[-1] if rows and rows[-1].line else None

    def _arrange(self, names: Texts, addresses: Ints, sizes: Ints) -> Symbols:
        sections = [section for section in self.sections if section.size]
        owners = section_ranges(sections).find_all(addresses)
        keep = owners != NONE
        likely = np.flatnonzero(np.isin(names.initials, _LABEL_INITIALS))
        keep[likely[np.fromiter(map(_LABEL.match, names[likely]), np.bool_)]] = False
        rows = np.flatnonzero(keep)
        rows = rows[np.argsort(addresses[rows], kind="stable")]
        addresses = addresses[rows]
        managed = within(addresses, self.managed_code)
        if np.any(managed):
            _put_methods_first(names, addresses, rows, managed)

        ends = np.array([section.address + section.size for section in sections], np.int64)[owners[rows]]
        following = np.append(addresses, np.iinfo(np.int64).max)[
            np.searchsorted(addresses, addresses, "right")
        ]
        ends[managed] = np.minimum(ends[managed], self.managed_code.stop)
        sizes = np.where((sizes[rows] > 0) & (sizes[rows] <= ends - addresses), sizes[rows], NONE)
        spans = np.where(sizes == NONE, np.minimum(following, ends) - addresses, sizes)
        return Symbols(names[rows], addresses, sizes, managed, spans)


def _put_methods_first(names: Texts, addresses: Ints, rows: Ints, managed: Bools) -> None:
    """Reorder the `rows` that share an address, and take `managed` from those that are only aliases."""
    _, firsts, counts = np.unique(addresses, return_index=True, return_counts=True)
    for first, count in zip(firsts[counts > 1].tolist(), counts[counts > 1].tolist(), strict=True):
        group = sorted(rows[first : first + count].tolist(), key=lambda row: not _is_mangled(names[row]))
        rows[first : first + count] = group
        managed[first + 1 : first + count] &= [_is_mangled(names[row]) for row in group[1:]]


def _is_mangled(name: str) -> bool:
    return "__" in name.lstrip("_") and not name.startswith("__managed__")
