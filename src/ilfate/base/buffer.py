"""A named run of bytes whose every read is checked. This is the one place where bounds are tested."""

import struct
from collections.abc import Iterator
from mmap import mmap
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ilfate.base.arrays import Bytes, Ints, Records, picked, places_of
from ilfate.base.errors import InputError
from ilfate.base.pages import Pages

# Names may share their tails, so they may add up to several times their table.
_MAX_NAME_REUSE = 64


class Buffer:
    """A file, or a window onto one. `what` arguments name the structure for the error message.

    A method reads only the part of the file that it needs; `view` and `octets` read the whole window.
    """

    __slots__ = ("_size", "_source", "_start", "_terminators", "name")

    def __init__(
        self, source: bytes | mmap | Pages, name: str, start: int = 0, size: int | None = None
    ) -> None:
        self._source = source
        self._start = start
        self._size = len(source) - start if size is None else size
        self._terminators: Ints | None = None
        self.name = name

    def __len__(self) -> int:
        return self._size

    @property
    def view(self) -> memoryview:
        return memoryview(self._memory(0, self._size))[self._start : self._start + self._size].toreadonly()

    def _memory(self, start: int, end: int) -> bytes | mmap:
        source = self._source
        return source.load(self._start + start, self._start + end) if isinstance(source, Pages) else source

    def damaged(self, cause: str) -> InputError:
        """Return the error to raise for a structure that no real file has."""
        return InputError(self.name, f"damaged or truncated ({cause})", "copy or produce it again")

    def check(self, offset: int, size: int, what: str) -> None:
        """Raise unless the range lies inside this buffer."""
        if offset < 0 or size < 0 or offset + size > self._size:
            raise self.damaged(f"{what} lies outside the data")

    def reading(self, what: str) -> "_Reading":
        """Guard a hot loop that indexes `view`, or a column, without a check of its own."""
        return _Reading(self, what)

    def window(self, offset: int, size: int | None, what: str) -> "Buffer":
        """Return part of this buffer without copying. A size of None means all the rest."""
        size = self._size - offset if size is None else size
        self.check(offset, size, what)
        return Buffer(self._source, self.name, self._start + offset, size)

    def read(self, offset: int, size: int, what: str) -> bytes:
        self.check(offset, size, what)
        start = self._start + offset
        return self._source[start : start + size]

    def peek(self, offset: int, size: int) -> bytes:
        """Return at most `size` bytes, and keep none of them in memory."""
        self.check(offset, 0, "a part")
        source, start, end = self._source, self._start + offset, self._start + min(offset + size, self._size)
        return source.read(start, end) if isinstance(source, Pages) else source[start:end]

    def chunks(self, size: int = 1 << 20) -> Iterator[bytes]:
        """Yield all the bytes, in the memory of one chunk."""
        return (self.peek(offset, size) for offset in range(0, self._size, size))

    def digest(self) -> str:
        """Return the SHA-256 of all the bytes, in hexadecimal."""
        import hashlib

        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.hexdigest()

    def unpack(self, layout: str, offset: int, what: str) -> tuple[Any, ...]:
        """Return the fields of a `struct` layout, which must state its byte order."""
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout), what))

    def uint(self, offset: int, size: int, what: str) -> int:
        """Return a little-endian unsigned integer of `size` bytes."""
        return int.from_bytes(self.read(offset, size, what), "little")

    def array(self, dtype: DTypeLike, offset: int, count: int, what: str) -> Records:
        """Return `count` records as a read-only array over the same memory."""
        return np.frombuffer(self.window(offset, np.dtype(dtype).itemsize * count, what).view, dtype, count)

    @property
    def octets(self) -> Bytes:
        return np.frombuffer(self.view, np.uint8)

    def startswith(self, magic: bytes) -> bool:
        return len(magic) <= self._size and self.read(0, len(magic), "the start") == magic

    def find(self, needle: bytes, start: int = 0, end: int | None = None) -> int | None:
        """Return the offset of the first `needle` in the range."""
        size = self._size
        end = size if end is None else min(end, size)
        found = self._source.find(needle, self._start + min(max(start, 0), size), self._start + end)
        return None if found < 0 else found - self._start

    def cstring(self, offset: int, what: str) -> str:
        """Return the NUL-ended UTF-8 text at `offset`."""
        start = self._start + offset
        if (
            not 0 <= offset < self._size
            or (end := self._source.find(b"\0", start, self._start + self._size)) < 0
        ):
            raise self.damaged(f"{what} has no end")
        return self._source[start:end].decode("utf-8", "replace")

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
        memory, bounds = self._ranges(starts, ends, what)
        return [memory[start:end].decode("utf-8", "replace") for start, end in bounds]

    def pieces(self, starts: Ints, ends: Ints, what: str) -> list[bytes]:
        """Return the bytes of each range."""
        memory, bounds = self._ranges(starts, ends, what)
        return [memory[start:end] for start, end in bounds]

    def _ranges(self, starts: Ints, ends: Ints, what: str) -> tuple[bytes | mmap, Iterator[tuple[int, int]]]:
        first, last = (int(starts.min()), int(ends.max())) if len(starts) else (0, 0)
        self.check(first, last - first, what)
        # Numbers that are made one at a time take no fresh memory.
        bounds = zip((starts + self._start).data, (ends + self._start).data, strict=True)
        return self._memory(first, last), bounds

    def release(self) -> None:
        """Free what was read of the file. It can be read again."""
        if isinstance(self._source, Pages):
            self._source.release()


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
