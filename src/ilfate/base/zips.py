"""The members of a zip as input files."""

import errno
import io
import shutil
import zipfile
import zlib
from pathlib import PurePosixPath
from typing import Any

from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError, os_error
from ilfate.base.files import DiskFile, InputFile, Stamp, spooled
from ilfate.base.limits import RATIO_FREE_BYTES, is_bomb

_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


class _Stream(io.RawIOBase):
    """A buffer as a stream, since `ZipFile` would keep a file open."""

    def __init__(self, buffer: Buffer) -> None:
        self._buffer, self._position = buffer, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        offset += (0, self._position, len(self._buffer))[whence]
        if offset < 0:
            raise OSError(errno.EINVAL, "an offset before the start")
        self._position = offset
        return offset

    def readinto(self, target: Any) -> int:
        data = self._buffer.peek(min(self._position, len(self._buffer)), len(target))
        target[: len(data)] = data
        self._position += len(data)
        return len(data)


class ZipMember(InputFile):
    """A member is read into memory or into a nameless temporary file, so its name never reaches the disk."""

    def __init__(self, file: DiskFile, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> None:
        self._file, self._archive = file, archive
        self._info, self.on_disk = info, file.on_disk
        self.path = PurePosixPath(info.filename.replace("\\", "/"))
        self.label = f"{file.path}/{self.path}"

    @property
    def stamp(self) -> Stamp:
        return self._file.stamp._replace(member=self._info.filename)

    @property
    def version(self) -> object:
        return self._file.version, self._info.header_offset

    @property
    def size(self) -> int:
        return self._info.file_size

    @property
    def stored_size(self) -> int:
        return self._info.compress_size

    def check_unchanged(self) -> None:
        self._file.check_unchanged()

    def _load(self) -> Buffer:
        try:
            with self._archive.open(self._info) as member:
                if self._info.file_size <= RATIO_FREE_BYTES:
                    return Buffer(member.read(self._info.file_size + 1), self.label)
                return spooled(lambda copy: shutil.copyfileobj(member, copy, 1 << 20), self.label)
        except _ZIP_FAULTS as error:
            raise InputError(self.label, f"cannot be unpacked ({error})", "copy the archive again") from error
        except OSError as error:
            raise os_error(self.label, error, "check the archive and the temporary folder's space") from error


def zip_members(file: DiskFile) -> list[InputFile]:
    """Return the files of a zip, without unpacking any."""
    try:
        archive = zipfile.ZipFile(io.BufferedReader(_Stream(file.buffer)))
    except _ZIP_FAULTS as error:
        raise InputError(file.label, "not a whole zip archive", "copy or pack it again") from error
    except OSError as error:
        raise os_error(file.label, error, "check the path and the archive") from error
    members = [info for info in archive.infolist() if info.filename and not info.is_dir()]
    if is_bomb(len(file.buffer), sum(info.file_size for info in members)):
        raise InputError(file.label, "unpacks to far more than a real build does", "check where it came from")
    if any(info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for info in members):
        raise InputError(file.label, "uses a compression other than deflate", "unpack it and give the folder")
    return [ZipMember(file, archive, info) for info in members]
