"""ReadyToRun's sparse arrays, and its lists of inliners."""

from collections.abc import Iterator
from typing import NamedTuple

from ilfate.base.buffer import Buffer
from ilfate.formats.nativeformat.encoding import hashtable_values, unsigned, unsigned_run

_BLOCK = 16
_INLINERS = "the list of inliners"


class SparseArray:
    """One binary tree for each 16 indexes, whose leaves are the elements."""

    def __init__(self, table: Buffer, what: str) -> None:
        self._table, self._what = table, what
        with table.reading(what):
            header, self._base = unsigned(table.view, 0)
        self.count, self._width = header >> 2, 1 << (header & 3)
        table.check(self._base, -(-self.count // _BLOCK) * self._width, what)

    def items(self) -> Iterator[tuple[int, int]]:
        """Yield each index that has an element, with the element's offset."""
        for first in range(0, self.count, _BLOCK):
            yield from self._block(first)

    def get(self, index: int) -> int | None:
        """Return the offset of one element."""
        return dict(self._block(index - index % _BLOCK)).get(index) if index < self.count else None

    def _block(self, first: int) -> list[tuple[int, int]]:
        root = self._table.uint(self._base + first // _BLOCK * self._width, self._width, self._what)
        found, nodes = [], [(first, self._base + root, _BLOCK // 2)]
        with self._table.reading(self._what):
            for index, offset, bit in nodes:
                if not bit:
                    found.append((index, offset))
                    continue
                value, following = unsigned(self._table.view, offset)
                if value & 1:
                    nodes.append((index, following, bit >> 1))
                if value & 2:
                    nodes.append((index | bit, offset + (value >> 2), bit >> 1))
                # A subtree with one element holds it in place.
                if not value & 3 and 0 <= first + (value >> 2) - index < 2 * bit:
                    found.append((first + (value >> 2), following))
        return found


class MethodRow(NamedTuple):
    module_index: int
    rid: int


class InlinerList(NamedTuple):
    """`inlinee` is None, or `complete` False, where a method is named only by a copy of its IL."""

    inlinee: MethodRow | None
    inliners: list[MethodRow]
    complete: bool = True


def module_inliners(table: Buffer, own_module: int = 0) -> list[InlinerList]:
    """Return the lists of the table that .NET 6 and earlier write."""
    found = []
    for numbers in _lists(table):
        with table.reading(_INLINERS):
            first = numbers.pop()
            inlinee = MethodRow(numbers.pop() if first & 1 else own_module, first >> 1)
            found.append(InlinerList(inlinee, _deltas(numbers, own_module, with_modules=True)))
    return found


def cross_module_inliners(table: Buffer, *, with_modules: bool) -> list[InlinerList]:
    found = []
    for numbers in _lists(table):
        with table.reading(_INLINERS):
            first = numbers.pop()
            if first & 1:
                found.append(InlinerList(None, [], complete=False))
                continue
            inlinee = MethodRow(numbers.pop() if with_modules else 0, first >> 2)
            for _copied in range(numbers.pop() if first & 2 else 0):
                numbers.pop()
            inliners = _deltas(numbers, inlinee.module_index, with_modules=with_modules)
            found.append(InlinerList(inlinee, inliners, complete=not first & 2))
    return found


def _lists(table: Buffer) -> Iterator[list[int]]:
    """Yield each value's integers, last first."""
    budget = len(table)
    for offset in hashtable_values(table, _INLINERS):
        with table.reading(_INLINERS):
            count, offset = unsigned(table.view, offset)
            if (budget := budget - count) < 0:
                raise table.damaged("the lists of inliners overlap")
            numbers = unsigned_run(table.view, offset, count)[0]
        yield numbers[::-1]


def _deltas(numbers: list[int], usual_module: int, *, with_modules: bool) -> list[MethodRow]:
    rid, rows = 0, []
    while numbers:
        delta = numbers.pop()
        rid += delta >> with_modules
        rows.append(MethodRow(numbers.pop() if delta & with_modules else usual_module, rid))
    return rows
