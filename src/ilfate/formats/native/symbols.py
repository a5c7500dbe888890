"""A symbol file, whatever its format: names of code and data, and source lines."""

import re
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice

import numpy as np
from msgspec import Struct

from ilfate.base.arrays import NONE, Bools, Ints, Ranges
from ilfate.base.stages import stored
from ilfate.base.texts import Texts
from ilfate.formats.native.sections import MAX_ADDRESS, Binary, within

# Funclet labels, the bounds of sections, and arm64's marks for code and data.
_LABEL = r"_?fram[0-9]+_|__(?:start|stop)___|section\$|__(?:managedcode|unbox)_[az]$|\$[dx]\b"
_LABEL_INITIALS = list(b"f_s$")


class SourceLine(Struct, frozen=True):
    """A row of a line table: the code from `address` to the next row came from this line."""

    address: int
    file: str
    line: int


class LineTable(Struct, frozen=True, eq=False):
    """Columns. Line 0 marks code that has no source, and `files` index `paths`."""

    addresses: Ints
    files: Ints
    lines: Ints
    paths: list[str]

    @classmethod
    def merged(cls, units: Iterable["LineTable"]) -> "LineTable":
        """Return the rows of all in address order."""
        columns, paths = [np.zeros((3, 0), np.int64)], list[str]()
        for unit in units:
            columns.append(np.stack((unit.addresses, unit.files + len(paths), unit.lines)))
            paths += unit.paths
        rows = np.concatenate(columns, axis=1)
        # Where one function ends and another starts, the start must come last.
        addresses, files, lines = rows[:, np.lexsort((rows[2] != 0, rows[0]))]
        return cls(addresses, files.astype(np.int32), lines.astype(np.int32), paths)

    def take(self, rows: Ints | Bools) -> "LineTable":
        return LineTable(self.addresses[rows], self.files[rows], self.lines[rows], self.paths)

    def between(self, start: int, end: int) -> range:
        return range(bisect_left(self.addresses.data, start), bisect_left(self.addresses.data, end))

    def row(self, row: int) -> SourceLine | None:
        line = self.lines.item(row)
        return SourceLine(self.addresses.item(row), self.paths[self.files.item(row)], line) if line else None


class Symbols(Struct, frozen=True, eq=False, dict=True):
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


class SymbolFile(Binary, ABC):
    """A PDB does not hold the image's base: there `base` is what `open_symbols` was given."""

    @abstractmethod
    def _symbols(self, executable: bool) -> tuple[Texts, Ints, Ints]:
        """Return the names, addresses and sizes (0 for none) of the symbols of code, or of data."""

    @abstractmethod
    def _line_units(self) -> Iterator[LineTable]:
        """Yield each object file's rows. Of functions that the linker folded, only the first has any."""

    @cached_property
    def code_symbols(self) -> Symbols:
        return self._symbol_table(executable=True)

    @cached_property
    def data_symbols(self) -> Symbols:
        return self._symbol_table(executable=False)

    def lines(self, start: int, size: int) -> list[SourceLine]:
        """Return the rows of the function at `start`, by address, as far as `size` bytes into it."""
        table = self._line_table(start in self.managed_code)
        return list(filter(None, map(table.row, table.between(start, start + size))))

    def first_line(self, start: int, size: int) -> SourceLine | None:
        table = self._line_table(start in self.managed_code)
        return next(filter(None, map(table.row, table.between(start, start + size))), None)

    def line_at(self, address: int, function_start: int) -> SourceLine | None:
        """Return the row that covers `address`, but never one of the function before."""
        table = self._line_table(function_start in self.managed_code)
        rows = table.between(function_start, address + 1)
        return table.row(rows[-1]) if rows else None

    @stored
    def _line_table(self, managed: bool) -> LineTable:
        units = (
            unit.take(within(unit.addresses, self.managed_code) == managed) for unit in self._line_units()
        )
        # One unit describes all managed code, and the hundreds of the native runtime are seldom needed.
        return LineTable.merged(islice((unit for unit in units if unit.lines.any()), 1 if managed else None))

    @stored
    def _symbol_table(self, *, executable: bool) -> Symbols:
        names, addresses, sizes = self._symbols(executable)
        sections = np.array([(s.address, s.size) for s in self.sections if s.size], np.int64).reshape(-1, 2)
        owners = Ranges(*sections.T).find_all(addresses)
        keep = owners != NONE
        likely = np.flatnonzero(np.isin(names.initials, _LABEL_INITIALS))
        keep[likely[np.fromiter(map(re.compile(_LABEL).match, names[likely]), np.bool_)]] = False
        rows = np.flatnonzero(keep)
        rows = rows[np.argsort(addresses[rows], kind="stable")]
        addresses = addresses[rows]
        managed = within(addresses, self.managed_code)
        if np.any(managed):
            _put_methods_first(names, addresses, rows, managed)

        ends = sections.sum(axis=1)[owners[rows]]
        following = np.append(addresses, [MAX_ADDRESS])[np.searchsorted(addresses, addresses, "right")]
        ends[managed] = np.minimum(ends[managed], self.managed_code.stop)
        sizes = np.where((sizes[rows] > 0) & (sizes[rows] <= ends - addresses), sizes[rows], NONE)
        spans = np.where(sizes == NONE, np.minimum(following, ends) - addresses, sizes)
        # A string table holds far more than these names.
        return Symbols(names[rows].compact(), addresses, sizes, managed, spans)


def _put_methods_first(names: Texts, addresses: Ints, rows: Ints, managed: Bools) -> None:
    """Reorder the `rows` that share an address, and take `managed` from those that are only aliases."""
    _, firsts, counts = np.unique(addresses, return_index=True, return_counts=True)
    for first, count in zip(firsts[counts > 1].tolist(), counts[counts > 1].tolist(), strict=True):
        group = sorted(rows[first : first + count].tolist(), key=lambda row: not _is_mangled(names[row]))
        rows[first : first + count] = group
        managed[first + 1 : first + count] &= [_is_mangled(names[row]) for row in group[1:]]


def _is_mangled(name: str) -> bool:
    return "__" in name.lstrip("_") and not name.startswith("__managed__")
