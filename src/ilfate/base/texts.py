"""A column of names that stay in their file until someone reads them."""

import zlib
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import overload

import numpy as np

from ilfate.base.arrays import NONE, Bytes, Ints, distinct, places_of, spans
from ilfate.base.buffer import Buffer

_WHAT = "a name"


class Texts(Sequence[str]):
    """Iterating decodes many at once, and is much faster than asking for each."""

    _table: Buffer
    _starts: Ints
    _ends: Ints

    def __init__(self, table: Buffer, starts: Ints, ends: Ints) -> None:
        self._table, self._starts, self._ends = table, starts, ends

    @classmethod
    def in_table(cls, table: Buffer, offsets: Ints) -> "Texts":
        """Return the NUL-ended names at some offsets."""
        return cls(table, offsets, table.cstring_ends(offsets, _WHAT))

    @classmethod
    def of(cls, names: Sequence[str]) -> "Texts":
        table = Buffer("\0".join([*names, ""]).encode("utf-8", "replace"), _WHAT)
        ends = places_of(table.octets, 0)
        if len(ends) != len(names):
            ends = np.cumsum([len(name.encode("utf-8", "replace")) + 1 for name in names]) - 1
        return cls(table, np.append([0], ends + 1)[:-1], ends)

    def compact(self) -> "Texts":
        """Return the same names in a table of their own."""
        bounds = np.append([0], (self._ends - self._starts).cumsum())
        return Texts(Buffer(b"".join(self.encoded()), _WHAT), bounds[:-1], bounds[1:])

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[str]:
        return iter(self._table.texts(self._starts, self._ends, _WHAT))

    @overload
    def __getitem__(self, item: int) -> str: ...
    @overload
    def __getitem__(self, item: "slice | Ints") -> "Texts": ...
    def __getitem__(self, item: "int | slice | Ints") -> "str | Texts":
        if isinstance(item, slice | np.ndarray):
            return Texts(self._table, self._starts[item], self._ends[item])
        start = self._starts.item(item)
        return self._table.read(start, self._ends.item(item) - start, _WHAT).decode("utf-8", "replace")

    def encoded(self) -> list[bytes]:
        return self._table.pieces(self._starts, self._ends, _WHAT)

    def joined(self) -> bytes:
        """Return the names with a NUL between them, and decode none."""
        return b"\0".join(self.encoded())

    @property
    def initials(self) -> Bytes:
        """The first byte of each name; 0 for an empty one."""
        found, filled = np.zeros(len(self), np.uint8), self._ends > self._starts
        found[filled] = self._table.octets[self._starts[filled]]
        return found

    def without(self, initial: str) -> "Texts":
        """Return the names less their first character, where that is `initial`."""
        return Texts(self._table, self._starts + (self.initials == ord(initial)), self._ends)


class Lookup:
    """Finds names in a column. Unlike a dictionary it can be stored, and only its hits are decoded."""

    texts: Texts
    _hashes: Ints
    _rows: Ints

    def __init__(self, texts: Texts) -> None:
        hashes = _hashes(texts.encoded())
        self.texts, self._rows = texts, np.argsort(hashes, kind="stable").astype(np.int32)
        self._hashes = hashes[self._rows]

    def find(self, names: Sequence[str]) -> Ints:
        """Return the first row that has each name, or NONE."""
        wanted = [name.encode("utf-8", "replace") for name in names]
        hashes = distinct(_hashes(wanted))
        starts, ends = self._hashes.searchsorted(hashes), self._hashes.searchsorted(hashes, "right")
        # Of several writes to one key the last stays.
        rows = self._rows[spans(starts, ends - starts)][::-1]
        first = dict(zip(self.texts[rows].encoded(), rows.tolist(), strict=True))
        return np.fromiter(map(first.get, wanted, repeat(NONE)), np.int64, len(wanted))


def _hashes(names: Sequence[bytes]) -> Ints:
    return np.fromiter(map(zlib.crc32, names), np.uint32, len(names)).view(np.int32)
