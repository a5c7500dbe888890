"""Input files, on disk or in a zip, behind one interface."""

import mmap
import os
import stat
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path, PurePath
from typing import IO, TypeAlias

from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError, os_error
from ilfate.base.limits import MAX_TEXT_BYTES
from ilfate.base.output import protect
from ilfate.base.text import encoding_of

StrPath: TypeAlias = str | os.PathLike[str]


class InputFile(ABC):
    """A file that is opened only when someone reads it."""

    path: PurePath
    """Where it lies: on disk, or inside its archive."""

    label: str
    """What messages call it."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.label!r})"

    @property
    def name(self) -> str:
        return self.path.name

    @cached_property
    def buffer(self) -> Buffer:
        """The whole file, mapped into memory."""
        return self._load()

    @abstractmethod
    def _load(self) -> Buffer: ...

    def text(self) -> str:
        """Return the whole file as text: UTF-8, or UTF-16 with a byte order mark."""
        if len(self.buffer) > MAX_TEXT_BYTES:
            raise InputError(self.label, f"larger than {MAX_TEXT_BYTES >> 20} MB", "check the path")
        data = bytes(self.buffer.view)
        codec, skip = encoding_of(data)
        try:
            return data[skip:].decode(codec)
        except UnicodeDecodeError as error:
            cause = f"not {codec.upper()} text (byte {error.start + skip})"
            raise InputError(self.label, cause, "save it as UTF-8") from error


class DiskFile(InputFile):
    path: Path

    def __init__(self, path: StrPath, label: str | None = None) -> None:
        self.path = Path(path)
        self.label = label or str(path)
        protect(self.path)

    def _load(self) -> Buffer:
        try:
            # Opening a pipe would wait for its writer.
            if not stat.S_ISREG(self.path.stat().st_mode):
                raise InputError(self.label, "not a regular file", "give the path of a file")
            with self.path.open("rb") as stream:
                return map_stream(stream, self.label)
        except OSError as error:
            raise os_error(self.label, error, "check the path, its permissions and free memory") from error


def map_stream(stream: IO[bytes], label: str) -> Buffer:
    """Return an open file's contents, which outlive the stream."""
    if os.fstat(stream.fileno()).st_size == 0:
        return Buffer(b"", label)
    return Buffer(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ), label)
