"""The native side of the join: one table of bodies, whichever files supplied its rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from msgspec import Struct

from ilfate.base.answers import Rows
from ilfate.base.arrays import NONE, Groups, Ints, Ranges, optional
from ilfate.base.stages import Stages, stored
from ilfate.base.texts import Lookup, Texts
from ilfate.formats.signatures import Arguments, BodyRole
from ilfate.index.mangling import async_part
from ilfate.index.model import MstatData, MstatMethod, NativeSymbol
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.matching import Named


class BodyTable(Struct):
    """Columns, in which what a file did not say is NONE, or an empty symbol.

    A symbol and an mstat row are one row where a name ties them together, and two rows otherwise.
    """

    symbols: Texts
    addresses: Ints
    sizes: Ints
    mstat_rows: Ints
    mstat_sizes: Ints
    definitions: Ints
    """A number for the method of each body, which its instantiations share."""
    owners: Ints
    """For each body, its row in `types`."""
    types: list[tuple[str, str]]
    """The assembly and name of each declaring type."""
    provenance: Literal["symbol", "image", "ready_to_run"] = "symbol"
    """Where the addresses come from."""
    padded: bool = False
    """Whether a size may include the padding up to the next body."""


class _Names(Rows[str | None]):
    def __init__(self, symbols: Texts) -> None:
        super().__init__(lambda row: symbols[row] or None, range(len(symbols)))
        self._symbols = symbols

    def __iter__(self) -> Iterator[str | None]:
        return (symbol or None for symbol in self._symbols)


class Bodies(ABC):
    """The table, and what a backend decodes from its files for one row."""

    def __init__(self, table: BodyTable, stages: Stages) -> None:
        self.table, self.stages = table, stages
        self.addresses, self.sizes, self.padded = table.addresses, table.sizes, table.padded
        self.mstat_rows, self.mstat_sizes = table.mstat_rows, table.mstat_sizes
        self.names = _Names(table.symbols)
        self.declared = Rows(self._declared, range(len(self)))
        self._definitions: dict[int, Named | None] = {NONE: None}

    def __len__(self) -> int:
        return len(self.addresses)

    @abstractmethod
    def definitions(self, numbers: Ints) -> Sequence[Named]:
        """Takes cells of `table.definitions`."""

    def _declared(self, row: int) -> Named | None:
        if (number := self.table.definitions.item(row)) not in self._definitions:
            self._definitions[number] = self.definitions(self.table.definitions[row : row + 1])[0]
        return self._definitions[number]

    def arguments(self, row: int) -> Arguments | None:
        """Return those of the instantiation that a body is of, where they are known."""
        return None

    def async_part(self, row: int) -> BodyRole | None:
        return async_part(self.table.symbols[row])

    def mstat_method(self, mstat_row: int) -> MstatMethod:
        raise IndexError(mstat_row)

    def symbol(self, row: int) -> NativeSymbol | None:
        if (address := self.addresses.item(row)) == NONE:
            return None
        return NativeSymbol(self.table.symbols[row] or None, address, optional(self.sizes.item(row)))

    def rows_named(self, symbols: Sequence[str]) -> Ints:
        """Return the first row that bears each symbol, or NONE."""
        return self._by_symbol().find(symbols)

    @stored
    def _by_symbol(self) -> Lookup:
        return Lookup(self.table.symbols)

    def rows_in(self, assemblies: Iterable[str]) -> Ints:
        """Return, in order, the rows whose method is known to be in one of some assemblies."""
        numbers, groups = self._by_assembly
        return np.sort(groups.gather(column(numbers[name] for name in numbers.keys() & assemblies)))

    @cached_property
    def _by_assembly(self) -> tuple[dict[str, int], Groups]:
        numbers: dict[str, int] = {}
        of_type = column([*(numbers.setdefault(name, len(numbers)) for name, _ in self.table.types), None])
        return numbers, Groups(of_type[self.table.owners].astype(np.int32), len(numbers))

    @cached_property
    def by_type(self) -> dict[tuple[str, str], list[int]]:
        """The rows of each assembly and declaring type, where those are known."""
        groups = Groups(self.table.owners, len(self.table.types))
        rows, starts = groups.rows.tolist(), groups.starts.tolist()
        return {key: rows[starts[n] : starts[n + 1]] for n, key in enumerate(self.table.types)}

    def row_at(self, address: int) -> int | None:
        """Return the row whose range holds an address."""
        rows, ranges = self._ranges()
        found = ranges.find(address)
        return None if found is None else int(rows[found])

    @stored
    def _ranges(self) -> tuple[Ints, Ranges]:
        rows = np.flatnonzero(self.addresses != NONE)
        return rows, Ranges(self.addresses[rows], self.sizes[rows])


def column(values: Iterable[int | None]) -> Ints:
    return np.array([NONE if value is None else value for value in values], np.int64)


def owners_of(methods: Iterable[Named | None], types: list[tuple[str, str]]) -> Ints:
    """Return the row in `types` of each method's type, which is added if it is new."""
    rows = {key: row for row, key in enumerate(types)}
    owners = column(
        rows.setdefault((each.assembly or "", each.type), len(rows)) if each else None for each in methods
    )
    types[:] = rows
    return owners


class ListedBodies(Bodies):
    """Bodies whose methods are all at hand, one for each row."""

    def __init__(
        self,
        symbols: Sequence[NativeSymbol | None],
        methods: Sequence[MethodIdentity | None],
        mstat: Sequence[MstatMethod] = (),
        mstat_rows: Sequence[int | None] = (),
        provenance: Literal["symbol", "ready_to_run"] = "symbol",
    ) -> None:
        self._methods, self._mstat, types = methods, mstat, list[tuple[str, str]]()
        listed = mstat_rows or [None] * len(methods)
        table = BodyTable(
            Texts.of([(symbol and symbol.name) or "" for symbol in symbols]),
            column(symbol.virtual_address if symbol else None for symbol in symbols),
            column(symbol.size if symbol else None for symbol in symbols),
            column(listed),
            column(None if row is None else mstat[row].size for row in listed),
            column(row if method else None for row, method in enumerate(methods)),
            owners_of(methods, types),
            types,
            provenance,
        )
        super().__init__(table, Stages())

    def definitions(self, numbers: Ints) -> Sequence[Named]:
        return list(filter(None, map(self._methods.__getitem__, numbers.tolist())))

    def mstat_method(self, mstat_row: int) -> MstatMethod:
        return self._mstat[mstat_row]


def plain_bodies(native_symbols: Iterable[NativeSymbol], mstat: MstatData | None) -> Bodies:
    """Return the table for plain data, which is never checked."""
    symbols, methods = list(native_symbols), () if mstat is None else mstat.methods
    unpaired = {symbol.name: row for row, symbol in enumerate(symbols) if symbol.name is not None}
    mstat_rows: list[int | None] = [None] * len(symbols)
    for row, method in enumerate(methods):
        if method.symbol_name in unpaired:
            mstat_rows[unpaired.pop(method.symbol_name)] = row
        else:
            mstat_rows.append(row)
    rows = [None if row is None else methods[row] for row in mstat_rows]
    declared = [
        MethodIdentity(row.assembly_name, row.declaring_type, row.name, row.signature) if row else None
        for row in rows
    ]
    return ListedBodies([*symbols, *[None] * (len(rows) - len(symbols))], declared, methods, mstat_rows)
