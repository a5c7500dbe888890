"""Array types, and the few operations on columns that several layers need."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Bools: TypeAlias = NDArray[np.bool_]
Words: TypeAlias = NDArray[np.uint64]
Bytes: TypeAlias = NDArray[np.uint8]
Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Records: TypeAlias = NDArray[Any]

_T = TypeVar("_T")

_BLOCK = 1 << 18

NONE = -1
"""In an integer column: unknown, or no such row. It becomes `None` before it leaves a column."""


def optional(value: int | np.integer[Any]) -> int | None:
    """Return one cell of a column, or None where it holds `NONE`."""
    return None if value == NONE else int(value)


def spans(starts: Ints, lengths: Ints) -> Ints:
    """Return the concatenation of `range(start, start + length)` for each pair."""
    ends = np.cumsum(lengths, dtype=np.int64)
    total = int(ends[-1]) if len(ends) else 0
    shifts: Ints = np.repeat(starts - (ends - lengths), lengths)
    return np.arange(total, dtype=np.int64) + shifts


def flags(rows: Ints | Sequence[int], count: int) -> Bools:
    """Return a flag for each of `count` rows, set for the given ones."""
    marked = np.zeros(count, np.bool_)
    marked[np.asarray(rows, np.int64)] = True
    return marked


def picked(items: Sequence[_T], rows: Ints) -> list[_T]:
    """Return the item at each of many rows."""
    found: list[_T] = np.fromiter(items, object, len(items))[rows].tolist()
    return found


def distinct(values: Ints) -> Ints:
    """Return each value once, rising. `np.unique` would import masked arrays, which is slow."""
    rising = np.sort(values)
    is_first: Bools = np.append(True, rising[1:] != rising[:-1])
    return rising[is_first[: len(rising)]]


def places_of(data: Bytes, byte: int) -> Ints:
    """Return the offsets at which a byte stands, without making a flag for all the data at once."""
    starts = range(0, len(data), _BLOCK)
    found = [np.flatnonzero(data[start : start + _BLOCK] == byte) + start for start in starts]
    return np.concatenate([np.empty(0, np.int64), *found])


class Groups:
    """Row numbers grouped by a key in `range(count)`. Rows whose key is `NONE` are in no group."""

    rows: Ints
    sizes: Ints
    starts: Ints

    def __init__(self, keys: Ints, count: int, dtype: type[np.signedinteger[Any]] = np.int64) -> None:
        """Groups that are to be kept take half the memory as `np.int32`."""
        keyless = int(np.count_nonzero(keys < 0))
        # Sorting each key together with its row is several times faster than a stable `argsort`.
        packed = keys.astype(np.int64) << 32 | np.arange(len(keys))
        packed.sort()
        packed &= 0xFFFFFFFF
        self.rows = packed[keyless:].astype(dtype, copy=False)
        self.sizes = np.bincount(keys[self.rows] if keyless else keys, minlength=count).astype(
            dtype, copy=False
        )
        self.starts = np.zeros(len(self.sizes) + 1, dtype)
        np.cumsum(self.sizes, out=self.starts[1:])

    def __getitem__(self, key: int) -> Ints:
        return self.rows[self.starts.item(key) : self.starts.item(key + 1)]

    def gather(self, keys: Ints) -> Ints:
        """Return the rows of all the given groups, in that order."""
        return self.rows[spans(self.starts[keys], self.sizes[keys])]


class Ranges:
    """Address lookup: which of a set of disjoint ranges holds an address.

    A range of unknown or zero size holds only its first address. Of ranges that start together,
    the first given wins.
    """

    _starts: NDArray[np.uint64]
    _sizes: NDArray[np.uint64]
    _rows: Ints

    def __init__(self, starts: NDArray[np.integer[Any]], sizes: NDArray[np.integer[Any]]) -> None:
        self._starts, self._rows = np.unique(starts.astype(np.uint64), return_index=True)
        self._sizes = np.maximum(sizes[self._rows], 1).astype(np.uint64)

    def find(self, address: int) -> int | None:
        """Return the row of the range that holds `address`."""
        slot = bisect_right(self._starts.data, address) - 1
        inside = slot >= 0 and address - self._starts.item(slot) < self._sizes.item(slot)
        return int(self._rows[slot]) if inside else None

    def find_all(self, addresses: NDArray[np.integer[Any]]) -> Ints:
        """Return a row for each address, or `NONE` where no range holds it."""
        if not len(self._rows):
            return np.full(len(addresses), NONE)
        wanted = addresses.astype(np.uint64)
        slots = np.searchsorted(self._starts, wanted, side="right") - 1
        inside = (slots >= 0) & (wanted - self._starts[slots] < self._sizes[slots])
        return np.where(inside, self._rows[slots], NONE)
