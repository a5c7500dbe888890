"""Input files, on disk or in a zip, behind one interface. No file stays open between two reads."""

import os
import stat
import sys
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from copy import copy
from functools import cached_property
from pathlib import Path, PurePath
from typing import IO, NamedTuple, TypeAlias

import webencodings

from ilfate.base.buffer import Buffer
from ilfate.base.errors import ChangedError, InputError, os_error
from ilfate.base.limits import MAX_TEXT_BYTES
from ilfate.base.output import protect
from ilfate.base.pages import Pages

StrPath: TypeAlias = str | os.PathLike[str]


_COARSE_NS = 10_000_000
"""FAT, HFS+ and some network shares keep only multiples of this."""
_TICK_NS = 50_000_000
"""Two changes within one tick of the system's clock get the same time."""
_REMEDY = "check the path and its permissions"


class Stamp(NamedTuple):
    """What tells one state of a file from another. A member of a zip has its archive's numbers."""

    size: int
    mtime_ns: int
    ctime_ns: int
    """When it last changed in any way. Unlike `mtime_ns`, a copy or a restore does not set this back."""
    inode: int
    member: str | None = None


if sys.platform == "win32":
    import _winapi
    import ctypes

    _file_information = ctypes.WinDLL("kernel32").GetFileInformationByHandleEx

    def _change_time_ns(path: Path, found: os.stat_result) -> int:
        """Return the ChangeTime of FILE_BASIC_INFO, since `st_ctime` is the time of creation here."""
        # A handle that only reads attributes, and shares everything, is in nobody's way.
        handle = _winapi.CreateFile(str(path), 0x80, 7, 0, _winapi.OPEN_EXISTING, 0, 0)
        try:
            info = (ctypes.c_int64 * 5)()
            known = _file_information(ctypes.c_void_p(handle), 0, info, ctypes.sizeof(info)) and info[3]
        finally:
            _winapi.CloseHandle(handle)
        # It counts 100 ns from 1601. FAT keeps none.
        return int(info[3] - 116_444_736_000_000_000) * 100 if known else found.st_mtime_ns

else:

    def _change_time_ns(_path: Path, found: os.stat_result) -> int:
        return found.st_ctime_ns


class InputFile(ABC):
    """A file that is opened only when someone reads it."""

    path: PurePath
    """Where it lies: on disk, or inside its archive."""

    label: str
    """What messages call it."""

    on_disk: Path | None = None
    """The file that holds its bytes: itself, or its archive."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.label!r})"

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def stamp(self) -> Stamp | None:
        """The file as it was first seen, which is the only state ever read. None if it is only in memory."""
        return None

    @property
    def version(self) -> object:
        """What differs once the contents do."""
        return self.buffer.digest()

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise `ChangedError` unless the file still has its `stamp`. Every read from the disk does this."""

    @cached_property
    def buffer(self) -> Buffer:
        """The whole file. Each part is read when it is first needed."""
        return self._load()

    @property
    def size(self) -> int:
        return len(self.buffer)

    @property
    def stored_size(self) -> int:
        """The bytes that it takes in what holds it."""
        return self.size

    @property
    def is_read(self) -> bool:
        return "buffer" in vars(self)

    def release(self) -> None:
        """Free what was read. It can be read again."""
        if self.is_read:
            self.buffer.release()
            del self.buffer

    @abstractmethod
    def _load(self) -> Buffer: ...

    def text(self) -> str:
        """Return the whole file as text: UTF-8, or UTF-16 with a byte order mark."""
        if len(self.buffer) > MAX_TEXT_BYTES:
            raise InputError(self.label, f"larger than {MAX_TEXT_BYTES >> 20} MB", "check the path")
        try:
            return webencodings.decode(bytes(self.buffer.view), "utf-8", "strict")[0]
        except UnicodeDecodeError as error:
            cause = f"not {error.encoding.upper()} text (byte {error.start})"
            raise InputError(self.label, cause, "save it as UTF-8") from error


class DiskFile(InputFile):
    path: Path

    def __init__(self, path: StrPath, label: str | None = None) -> None:
        self.path = path if isinstance(path, Path) else Path(path)
        self.label = label or str(path)
        self.on_disk = self._place = self.path.absolute()
        self._stamp: Stamp | None = None
        self._seen_ns = time.time_ns()
        protect(self.path)
        # Whoever reads the file hears why it cannot be read.
        with suppress(OSError, ValueError):
            self._stamp = self._look()

    def _look(self) -> Stamp | None:
        found = self._place.stat()
        if not stat.S_ISREG(found.st_mode):
            return None
        return Stamp(found.st_size, found.st_mtime_ns, _change_time_ns(self._place, found), found.st_ino)

    @property
    def stamp(self) -> Stamp:
        try:
            self._stamp = self._stamp or self._look()
        except OSError as error:
            raise os_error(self.label, error, _REMEDY) from error
        # Opening a pipe would wait for its writer.
        if self._stamp is None:
            raise InputError(self.label, "not a regular file", "give the path of a file")
        return self._stamp

    @cached_property
    def version(self) -> object:
        """The stamp, with a digest where a change might not move it."""
        changed = self.stamp.ctime_ns
        if changed % _COARSE_NS and changed < self._seen_ns - _TICK_NS:
            return self.stamp
        return self.stamp, self._load().digest()

    def check_unchanged(self) -> None:
        with suppress(OSError):
            if self.stamp == self._look():
                return
        raise ChangedError(self.label, "changed or removed while in use", "ask again once it is complete")

    def _load(self) -> Buffer:
        size = self.stamp.size
        # The buffer reads through a twin, so that no cycle keeps its memory once the file is dropped.
        return Buffer(Pages(copy(self)._read, size), self.label)

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        try:
            with self._place.open("rb") as stream:
                yield stream
        finally:
            self.check_unchanged()

    def _read(self, start: int, end: int) -> bytes:
        try:
            if (kept := _kept.get()) is not None:
                data = kept.read(self, start, end)
            else:
                with self._opened() as stream:
                    data = _read_range(stream, start, end)
        except OSError as error:
            raise os_error(self.label, error, _REMEDY) from error
        if len(data) < end - start:
            raise InputError(self.label, "shorter than its size says", "copy it, and give the copy")
        return data


def _read_range(stream: IO[bytes], start: int, end: int) -> bytes:
    stream.seek(start)
    return stream.read(end - start)


class _LastFile(ExitStack):
    """The one file that is open. It is checked for changes when another takes its place."""

    _file: DiskFile | None = None

    def read(self, file: DiskFile, start: int, end: int) -> bytes:
        if file is not self._file:
            self._file = None
            self.close()
            self._stream, self._file = self.enter_context(file._opened()), file
        return _read_range(self._stream, start, end)


_kept: ContextVar[_LastFile | None] = ContextVar("kept", default=None)


@contextmanager
def many_small_reads() -> Iterator[None]:
    """Keep the file that this thread read last open, since opening it costs far more than a short read."""
    with _LastFile() as last:
        previous = _kept.set(last)
        try:
            yield
        finally:
            _kept.reset(previous)


def spooled(write: Callable[[IO[bytes]], object], label: str) -> Buffer:
    """Return what `write` writes. It lies in a nameless temporary file, which lasts as long as the buffer."""
    import tempfile

    stream, lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115

    def read(start: int, end: int) -> bytes:
        with lock:
            return _read_range(stream, start, end)

    weakref.finalize(read, stream.close)
    write(stream)
    stream.flush()
    return Buffer(Pages(read, stream.tell()), label)
