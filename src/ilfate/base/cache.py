"""The user's cache folder: one file for each table, mapped when it is asked for again.

A file holds the table's arrays, then the rest as MessagePack, then that part's size and a checksum of all.
It gets its name only when it is whole. Whatever goes wrong here costs the time to make the table again.
"""

import hashlib
import mmap
import os
import struct
import sys
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from io import BufferedReader
from pathlib import Path
from typing import Any, get_origin, get_type_hints

import msgspec
import numpy as np

from ilfate.base.answers import Answer
from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.base.version import __version__

LIMIT = 2 << 30
_SUFFIXES = (".table", ".partial")
_TRAILER = struct.Struct("<QI")
_BLOCK = 1 << 10
# A map holds a handle, and a build can have hundreds of small tables.
_MAPPED_FROM = 1 << 18


def _folder() -> Path | None:
    """Return where tables are kept, or None if the cache is off."""
    setting = os.environ.get("ILFATE_CACHE", "").strip()
    if setting.lower() == "off":
        return None
    if setting:
        return Path(setting, "tables").expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("ilfate", appauthor=False) / "tables"


def _entries(folder: Path) -> list[tuple[Path, int]]:
    """Return each file of the cache with its size, first the one that was used longest ago."""
    found = []
    for entry in os.scandir(folder) if folder.is_dir() else ():
        # Another process may remove it meanwhile.
        with suppress(FileNotFoundError):
            if entry.name.endswith(_SUFFIXES):
                found.append((entry.stat().st_mtime_ns, entry.path, entry.stat().st_size))
    return [(Path(path), size) for _, path, size in sorted(found)]


class CacheStatus(Answer, frozen=True):
    command = "cache"
    folder: str | None
    """None if the cache is off."""
    tables: int
    """How many are stored."""
    size: int
    """The bytes that they take."""
    limit: int
    """The bytes beyond which the oldest are deleted."""
    freed: int | None
    """The bytes that clearing deleted. None unless it was cleared."""


def cache_status(*, clear: bool = False) -> CacheStatus:
    """Return what the cache holds, after removing every table if `clear` says so."""
    if (folder := _folder()) is None:
        return CacheStatus(None, 0, 0, LIMIT, None)
    freed = _evict(_entries(folder), None) if clear else None
    sizes = [size for _, size in _entries(folder)]
    warnings = []
    if folder.exists() and not (_is_private(folder) and os.access(folder, os.W_OK)):
        warnings.append("Nothing is stored there, since the folder is not yours alone to write; remove it.")
    elif clear and sizes:
        warnings.append("The rest is in use by another ilfate.")
    return CacheStatus(str(folder), len(sizes), sum(sizes), LIMIT, freed, warnings=tuple(warnings))


def _evict(entries: Iterable[tuple[Path, int]], wanted: int | None) -> int:
    """Remove files until so many bytes are free, or else all, and return how many bytes that freed."""
    freed = 0
    for path, size in entries:
        # Windows keeps a file that another process has mapped.
        with suppress(PermissionError):
            if wanted is None or freed < wanted:
                path.unlink(missing_ok=True)
                freed += size
    return freed


def _is_private(folder: Path) -> bool:
    found = folder.stat()
    return sys.platform == "win32" or (found.st_uid == os.getuid() and not found.st_mode & 0o077)


@cache
def _code_stamps() -> bytes:
    """A checkout changes without a new version."""
    stats, folders = [], [str(Path(__file__).parents[1])]
    for folder in folders:
        for entry in os.scandir(folder):
            if entry.name.endswith(".py"):
                stats.append(entry.stat())
            elif entry.name != "__pycache__" and entry.is_dir():
                folders.append(entry.path)
    stamps = sorted((each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in stats)
    return hashlib.sha256(ascii((__version__, stamps)).encode()).digest()


_rooms: dict[Path, int] = {}
"""How much may be written to each folder before it is listed again."""


class Cache:
    """The tables that were made from one set of inputs, which `key` stands for."""

    def __init__(self, folder: Path, key: object) -> None:
        self._folder = folder
        self._key = hashlib.sha256(ascii((_code_stamps(), key)).encode()).digest()

    @classmethod
    def open(cls, key: Callable[[], object]) -> "Cache | None":
        """Return the cache, unless it is off, cannot be made, or is not this user's alone."""
        # Whoever needs a file that cannot be read hears of that.
        with suppress(OSError, RuntimeError, InputError):
            if (folder := _folder()) is not None:
                folder.parent.mkdir(0o700, parents=True, exist_ok=True)
                folder.mkdir(0o700, exist_ok=True)
                return cls(folder, key()) if _is_private(folder) else None
        return None

    def _path(self, name: str) -> Path:
        return self._folder / (hashlib.sha256(self._key + name.encode()).hexdigest()[:32] + _SUFFIXES[0])

    def load(self, name: str, kind: Any) -> Any:
        """Return the table of this name and type, or None."""
        path = self._path(name)
        try:
            with path.open("rb") as file:
                data = _verified(file, path.name)
        except OSError:
            return None
        if data is None:
            return None
        with suppress(OSError):
            os.utime(path)

        def decode(wanted: Any, parts: Any) -> object:
            wanted = get_origin(wanted) or wanted
            if wanted is np.ndarray:
                dtype, shape, offset, count = parts
                return np.frombuffer(data, dtype, count, offset).reshape(shape)
            if wanted is Buffer:
                return Buffer(data, *parts)
            if issubclass(wanted, int):
                return wanted(parts)
            value, fields = object.__new__(wanted), _fields(wanted)
            for (field, hint), part in zip(fields.items(), parts, strict=True):
                setattr(value, field, msgspec.convert(part, hint, dec_hook=decode))
            return value

        size = _TRAILER.unpack(data[-_TRAILER.size :])[0]
        start = len(data) - _TRAILER.size - size - -size % _BLOCK
        return msgspec.msgpack.decode(data[start : start + size], type=kind, dec_hook=decode)

    def store(self, name: str, table: object) -> None:
        """Keep a table: arrays, buffers, what msgspec knows, and any object by its annotated attributes."""
        pieces: list[memoryview | bytes] = []
        size = 0

        def place(data: memoryview | bytes) -> int:
            nonlocal size
            pieces.extend(_in_blocks(data))
            start, size = size, size + len(pieces[-2]) + len(pieces[-1])
            return start

        def encode(value: Any) -> object:
            if isinstance(value, np.ndarray):
                return value.dtype.str, value.shape, place(value.ravel().view(np.uint8).data), value.size
            if isinstance(value, Buffer):
                return value.name, place(value.view), len(value)
            if isinstance(value, int):
                return int(value)
            return [getattr(value, field) for field in _fields(value.__class__)]

        # A path that is not Unicode has no place in MessagePack.
        with suppress(OSError, UnicodeEncodeError):
            rest = msgspec.msgpack.encode(table, enc_hook=encode)
            place(rest)
            if self._make_room(size + _TRAILER.size):
                self._write(self._path(name), pieces, len(rest))

    def _make_room(self, size: int) -> bool:
        room = _rooms.get(self._folder, 0)
        if room < size <= LIMIT // 2:
            entries = _entries(self._folder)
            free = LIMIT - sum(used for _, used in entries)
            # Others fill the folder too, so look again soon; but not at each table, as it is full for good.
            wanted = size + LIMIT // 200
            room = min(free + _evict(entries, wanted - free), wanted)
        _rooms[self._folder] = room - size * (size <= room)
        return size <= room

    def _write(self, path: Path, pieces: Iterable[memoryview | bytes], rest: int) -> None:
        partial = path.with_name(os.urandom(16).hex() + _SUFFIXES[1])
        try:
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                checksum = _Checksum(path.name)
                for piece in pieces:
                    checksum.add(piece)
                    file.write(piece)
                file.write(_TRAILER.pack(rest, checksum.sealed(rest)))
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


class _Checksum:
    """The CRC of the sum of the words in each block, which is several times as fast as that of the bytes."""

    def __init__(self, name: str) -> None:
        self._value = zlib.crc32(name.encode())

    def add(self, blocks: memoryview | bytes) -> None:
        words = np.frombuffer(blocks, "<u8").reshape(-1, _BLOCK // 8)
        self._value = zlib.crc32(words.sum(axis=1).data, self._value)

    def sealed(self, number: int) -> int:
        return zlib.crc32(number.to_bytes(8), self._value)


def _in_blocks(data: memoryview | bytes) -> tuple[memoryview, bytes]:
    view = memoryview(data)
    whole = len(view) - len(view) % _BLOCK
    return view[:whole], bytes(view[whole:]) + bytes(-len(view) % _BLOCK)


def _verified(file: BufferedReader, name: str) -> bytes | mmap.mmap | None:
    """Plain reads check the file, so that only the pages that a question needs count as its memory."""
    size, checksum = os.fstat(file.fileno()).st_size - _TRAILER.size, _Checksum(name)
    if size <= 0 or size % _BLOCK:
        return None
    chunk = memoryview(bytearray(min(size, _MAPPED_FROM)))
    for start in range(0, size, _MAPPED_FROM):
        file.readinto(chunk[: size - start])
        checksum.add(chunk[: size - start])
    trailer = file.read()
    if len(trailer) != _TRAILER.size or (ends := _TRAILER.unpack(trailer))[1] != checksum.sealed(ends[0]):
        return None
    if size <= _MAPPED_FROM:
        return bytes(chunk) + trailer
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


_fields = cache(get_type_hints)
