"""A gzip file as an input file.

`ilfate.targets` writes one gzip member for each block of a log, with the member's size and the block's in its
header. Any gunzip reads that, and a question unpacks only the blocks that it needs.
"""

import struct
import zlib
from bisect import bisect_right
from functools import lru_cache, partial
from typing import IO

from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError, os_error
from ilfate.base.files import InputFile, Stamp, many_small_reads, spooled
from ilfate.base.limits import is_bomb
from ilfate.base.pages import Pages

SUFFIX = ".gz"

# The magic and the flag of an extra field; a time and two hints; the field's length, name and contents.
_HEADER = struct.Struct("<4s6x6sII")
_MARKS = b"\x1f\x8b\x08\x04", b"\x0c\0IL\x08\0"
_LARGEST_BLOCK = 1 << 20
_KEPT_BLOCKS = 64
_GZIP = zlib.MAX_WBITS + 16


class Gzipped(InputFile):
    """It has the name and the bytes of what `packed` holds."""

    def __init__(self, packed: InputFile) -> None:
        self.packed, self.label, self.on_disk = packed, packed.label, packed.on_disk
        self.path = packed.path.with_suffix("")

    @property
    def stamp(self) -> Stamp | None:
        return self.packed.stamp

    @property
    def version(self) -> object:
        return self.packed.version

    def check_unchanged(self) -> None:
        self.packed.check_unchanged()

    def _load(self) -> Buffer:
        packed = self.packed.buffer
        if blocks := _Blocks.of(packed):
            return Buffer(Pages(blocks.read, blocks.size), self.label)
        try:
            return spooled(partial(_unpack_whole, packed), self.label)
        except OSError as error:
            raise os_error(self.label, error, "check the temporary folder's space") from error


def unpacked(file: InputFile) -> InputFile:
    """Return what a file holds if its name ends in `.gz`, or else the file."""
    return Gzipped(file) if file.path.suffix.lower() == SUFFIX else file


def as_stored(file: InputFile) -> InputFile:
    return file.packed if isinstance(file, Gzipped) else file


class _Blocks:
    def __init__(self, packed: Buffer, places: list[int], starts: list[int]) -> None:
        self._starts, self.size = starts, starts[-1]
        self._block = lru_cache(_KEPT_BLOCKS)(partial(_unpack_block, packed, places, starts))

    @classmethod
    def of(cls, packed: Buffer) -> "_Blocks | None":
        """Return None for a file that another program packed."""
        places, starts = [0], [0]
        with many_small_reads():
            while places[-1] < len(packed):
                header = packed.peek(places[-1], _HEADER.size).ljust(_HEADER.size)
                magic, field, stored, size = _HEADER.unpack(header)
                if (magic, field) != _MARKS or stored <= _HEADER.size or not 0 < size <= _LARGEST_BLOCK:
                    return None
                packed.check(places[-1], stored, "a block")
                places.append(places[-1] + stored)
                starts.append(starts[-1] + size)
        _refuse_bomb(packed, starts[-1])
        return cls(packed, places, starts) if starts[-1] else None

    def read(self, start: int, end: int) -> bytes:
        starts = self._starts
        numbers = range(bisect_right(starts, start) - 1, bisect_right(starts, end - 1))
        with many_small_reads():
            return b"".join(
                self._block(each)[max(start - starts[each], 0) : end - starts[each]] for each in numbers
            )


def _unpack_block(packed: Buffer, places: list[int], starts: list[int], number: int) -> bytes:
    size, inflater = starts[number + 1] - starts[number], zlib.decompressobj(_GZIP)
    try:
        data = inflater.decompress(packed.peek(places[number], places[number + 1] - places[number]), size + 1)
    except zlib.error as error:
        raise packed.damaged("a block cannot be unpacked") from error
    if len(data) != size or not inflater.eof:
        raise packed.damaged("a block is not as long as it says")
    return data


def _unpack_whole(packed: Buffer, target: IO[bytes]) -> None:
    inflater = zlib.decompressobj(_GZIP)
    try:
        # Deflate gives at most a thousand bytes for one, which bounds what a chunk unpacks to.
        for chunk in packed.chunks(1 << 15):
            while chunk:
                inflater = zlib.decompressobj(_GZIP) if inflater.eof else inflater
                target.write(inflater.decompress(chunk))
                _refuse_bomb(packed, target.tell())
                chunk = inflater.unused_data
    except zlib.error as error:
        raise packed.damaged("it cannot be unpacked as gzip") from error
    if not inflater.eof:
        raise packed.damaged("its gzip data has no end")


def _refuse_bomb(packed: Buffer, size: int) -> None:
    if is_bomb(len(packed), size):
        raise InputError(packed.name, "unpacks to far more than a real log does", "check where it came from")
