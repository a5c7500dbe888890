"""A named run of bytes whose every read is checked. This is the one place where bounds are tested."""

import mmap
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ilfate.base.arrays import Bytes, Ints, Records, picked, places_of
from ilfate.base.errors import InputError

# Names may share their tails, so they may add up to several times their table.
_MAX_NAME_REUSE = 64


class Buffer:
    """A file, or a window onto one. `what` arguments name the structure for the error message."""

    __slots__ = ("_source", "_start", "_terminators", "name", "view")

    def __init__(self, source: bytes | mmap.mmap, name: str, start: int = 0, size: int | None = None) -> None:
        self._source = source
        self._start = start
        self._terminators: Ints | None = None
        self.name = name
        self.view = memoryview(source)[start : None if size is None else start + size]

    def __len__(self) -> int:
        return len(self.view)

    def damaged(self, cause: str) -> InputError:
        """Return the error to raise for a structure that no real file has."""
        return InputError(self.name, f"damaged or truncated ({cause})", "copy or produce it again")

    def check(self, offset: int, size: int, what: str) -> None:
        """Raise unless the range lies inside this buffer."""
        if offset < 0 or size < 0 or offset + size > len(self.view):
            raise self.damaged(f"{what} lies outside the data")

    def reading(self, what: str) -> "_Reading":
        """Guard a hot loop that indexes `view`, or a column, without a check of its own."""
        return _Reading(self, what)

    def window(self, offset: int, size: int | None, what: str) -> "Buffer":
        """Return part of this buffer without copying. A size of None means all the rest."""
        size = len(self.view) - offset if size is None else size
        self.check(offset, size, what)
        return Buffer(self._source, self.name, self._start + offset, size)

    def read(self, offset: int, size: int, what: str) -> bytes:
        self.check(offset, size, what)
        return bytes(self.view[offset : offset + size])

    def unpack(self, layout: str, offset: int, what: str) -> tuple[Any, ...]:
        """Return the fields of a `struct` layout, which must state its byte order."""
        self.check(offset, struct.calcsize(layout), what)
        return struct.unpack_from(layout, self.view, offset)

    def uint(self, offset: int, size: int, what: str) -> int:
        """Return a little-endian unsigned integer of `size` bytes."""
        self.check(offset, size, what)
        return int.from_bytes(self.view[offset : offset + size], "little")

    def array(self, dtype: DTypeLike, offset: int, count: int, what: str) -> Records:
        """Return `count` records as a read-only array over the same memory."""
        self.check(offset, np.dtype(dtype).itemsize * count, what)
        return np.frombuffer(self.view, dtype, count, offset)

    @property
    def octets(self) -> Bytes:
        return np.frombuffer(self.view, np.uint8)

    def startswith(self, magic: bytes) -> bool:
        return self.view[: len(magic)] == magic

    def find(self, needle: bytes, start: int = 0, end: int | None = None) -> int | None:
        """Return the offset of the first `needle` in the range."""
        size = len(self.view)
        end = size if end is None else min(end, size)
        found = self._source.find(needle, self._start + min(max(start, 0), size), self._start + end)
        return None if found < 0 else found - self._start

    def cstring(self, offset: int, what: str) -> str:
        """Return the NUL-ended UTF-8 text at `offset`."""
        end = self.find(b"\0", offset)
        if end is None or offset < 0:
            raise self.damaged(f"{what} has no end")
        return str(self.view[offset:end], "utf-8", "replace")

    def cstrings(self, offsets: Ints, what: str) -> list[str]:
        """Return `cstring` of each offset. Equal offsets share one object."""
        starts, places = np.unique(offsets, return_inverse=True)
        return picked(self.texts(starts, self.cstring_ends(starts, what), what), places)

    def cstring_ends(self, offsets: Ints, what: str) -> Ints:
        """Return where the NUL after each offset stands."""
        if self._terminators is None:
            self._terminators = places_of(self.octets, 0)
        self.check(int(offsets.min(initial=0)), 0, what)
        with self.reading(what):
            ends = self._terminators[self._terminators.searchsorted(offsets)]
        if int((ends - offsets).sum()) > _MAX_NAME_REUSE * len(self) + (1 << 20):
            raise self.damaged(f"{what} overlaps too many others")
        return ends

    def texts(self, starts: Ints, ends: Ints, what: str) -> list[str]:
        """Return the UTF-8 text of each range."""
        source = self._source
        return [
            source[start:end].decode("utf-8", "replace") for start, end in self._bounds(starts, ends, what)
        ]

    def pieces(self, starts: Ints, ends: Ints, what: str) -> list[bytes]:
        """Return the bytes of each range."""
        source = self._source
        return [source[start:end] for start, end in self._bounds(starts, ends, what)]

    def _bounds(self, starts: Ints, ends: Ints, what: str) -> Iterator[tuple[int, int]]:
        if len(starts):
            self.check(first := int(starts.min()), int(ends.max()) - first, what)
        # Numbers that are made one at a time take no fresh memory.
        return zip((starts + self._start).data, (ends + self._start).data, strict=True)

    def release(self, offset: int = 0, size: int | None = None) -> None:
        """Give mapped pages back, since they count as resident until then. They can still be read."""
        if isinstance(self._source, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            end = self._start + (len(self.view) if size is None else min(offset + size, len(self.view)))
            start = (self._start + offset) // mmap.PAGESIZE * mmap.PAGESIZE
            if start < end:
                self._source.madvise(mmap.MADV_DONTNEED, start, end - start)


class _Reading:
    """Not a generator, since it is entered for every record and that would cost several times as much."""

    __slots__ = ("_buffer", "_what")

    def __init__(self, buffer: Buffer, what: str) -> None:
        self._buffer, self._what = buffer, what

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error is not None and isinstance(error, IndexError | OverflowError | struct.error):
            raise self._buffer.damaged(f"{self._what} is malformed") from error
