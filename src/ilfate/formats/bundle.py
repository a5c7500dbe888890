"""A single-file program: the .NET host, then the application's files, then a manifest of them."""

import zlib
from enum import IntEnum
from pathlib import PurePosixPath
from typing import IO, NamedTuple

from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.base.files import InputFile, Stamp, spooled
from ilfate.base.limits import RATIO_FREE_BYTES, is_bomb

# Every host holds the offset of its manifest, or 0, and then this hash.
_MARK = bytes.fromhex("8b1202b96a612038727b930214d7a03213f5b9e6efae3318ee3b2dce24b36aae")
_NEWEST, _WITH_LOCATIONS, _WITH_COMPRESSION = 6, 2, 6
_WHAT = "the bundle's manifest"


class FileType(IntEnum):
    ASSEMBLY = 1
    NATIVE = 2


class Entry(NamedTuple):
    path: str
    type: int
    offset: int
    size: int
    packed_size: int
    """0 if it is stored."""


def manifest_offset(buffer: Buffer) -> int | None:
    """Return 0 for a host without a bundle, and None for a file that is no host."""
    mark = buffer.find(_MARK, 8)
    return None if mark is None else buffer.uint(mark - 8, 8, "the bundle's offset")


def read_bundle(buffer: Buffer, offset: int) -> list[Entry]:
    major, minor, count = buffer.unpack("<III", offset, _WHAT)
    if major > _NEWEST:
        raise InputError(buffer.name, f"a single file of version {major}.{minor}", "upgrade ilfate")
    position, entries = _string(buffer, offset + 12)[1] + 40 * (major >= _WITH_LOCATIONS), []
    numbers = 3 if major >= _WITH_COMPRESSION else 2
    buffer.check(position, count * (8 * numbers + 2), _WHAT)
    for _ in range(count):
        start, size, *packed, kind = buffer.unpack(f"<{numbers}QB", position, _WHAT)
        path, position = _string(buffer, position + 8 * numbers + 1)
        entries.append(Entry(path.replace("\\", "/"), kind, start, size, sum(packed)))
    end = 0
    for entry in sorted(entries, key=lambda entry: (entry.offset, entry.size)):
        if entry.offset < end or (end := entry.offset + (entry.packed_size or entry.size)) > offset:
            raise buffer.damaged(f"{entry.path} has no place of its own in the bundle")
    sizes = [(len(buffer), sum(each.size for each in entries))]
    if any(
        is_bomb(*pair) for pair in sizes + [(each.packed_size or each.size, each.size) for each in entries]
    ):
        raise InputError(
            buffer.name, "unpacks to far more than a real build does", "check where it came from"
        )
    return entries


def _string(buffer: Buffer, offset: int) -> tuple[str, int]:
    """Its length has seven bits to a byte, and at most two bytes."""
    size, offset = buffer.uint(offset, 1, _WHAT), offset + 1
    if size & 0x80:
        size, offset = size & 0x7F | buffer.uint(offset, 1, _WHAT) << 7, offset + 1
    return buffer.read(offset, size, _WHAT).decode("utf-8", "replace"), offset + size


class BundledFile(InputFile):
    """Its name never reaches the disk."""

    def __init__(self, bundle: InputFile, entry: Entry) -> None:
        self._bundle, self.entry, self.on_disk = bundle, entry, bundle.on_disk
        self.path, self.label = PurePosixPath(entry.path), f"{bundle.label}/{entry.path}"

    @property
    def stamp(self) -> Stamp | None:
        return self._bundle.stamp and self._bundle.stamp._replace(member=self.label)

    @property
    def version(self) -> object:
        return self._bundle.version, self.entry.offset

    @property
    def size(self) -> int:
        return self.entry.size

    @property
    def stored_size(self) -> int:
        return self.entry.packed_size or self.entry.size

    def check_unchanged(self) -> None:
        self._bundle.check_unchanged()

    def _load(self) -> Buffer:
        stored = self._bundle.buffer.window(self.entry.offset, self.stored_size, self.entry.path)
        stored.name = self.label
        if not self.entry.packed_size:
            return stored
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)

        def spool(stream: IO[bytes]) -> None:
            for chunk in stored.chunks(1 << 14):
                if stream.tell() <= self.size:
                    stream.write(inflater.decompress(chunk))

        try:
            if self.size <= RATIO_FREE_BYTES:
                found = Buffer(inflater.decompress(stored.peek(0, len(stored)), self.size + 1), self.label)
            else:
                found = spooled(spool, self.label)
        except zlib.error as error:
            raise stored.damaged("it cannot be unpacked") from error
        if len(found) != self.size:
            raise stored.damaged("it unpacks to another size than the manifest gives")
        return found
