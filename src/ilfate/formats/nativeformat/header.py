"""The ReadyToRun header of a Native AOT image: the directory of the tables that the runtime reads."""

from enum import IntEnum

import numpy as np
from msgspec import Struct

from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.base.stages import stored
from ilfate.formats.native.image import NativeImage

_MAGIC = b"RTR\0"
_WHAT = "the runtime's header"
_HAS_END = 0x1
# The size and the type of a row.
_ROW_FORMS = (bytes((16, 1)), bytes((24, 1)))

_DOTNET_VERSIONS = {9: 8, 10: 9, 16: 10} | dict.fromkeys(range(26, 36), 11)
"""The release of .NET for each major version of the header."""


class UnknownVersionError(InputError):
    """The image comes from a release of .NET whose tables we do not know."""


class Table(IntEnum):
    DEHYDRATED_DATA = 207
    TYPE_MAP = 301
    INVOKE_MAP = 306
    FIXUPS = 308
    METADATA = 313
    STACK_TRACE_MAP = 327

    @classmethod
    def describe(cls, number: int) -> str:
        known = {table.value: table.name.lower().replace("_", " ") for table in cls}
        return known.get(number, f"table {number}")


class HeaderRow(Struct, frozen=True):
    """`size` is None for a table whose end the header does not give."""

    address: int
    size: int | None


class RuntimeHeader(Struct, frozen=True):
    dotnet_version: int
    rows: dict[int, HeaderRow]

    def table(self, image: NativeImage, table: Table) -> Buffer | None:
        """Return the bytes of a table; None if it is absent or empty."""
        row = self.rows.get(table)
        return image.read(row.address, row.size, f"the {Table.describe(table)}") if row and row.size else None


@stored
def find_header(image: NativeImage) -> int | None:
    """Return the header's address. The magic occurs elsewhere too, as in a ReadyToRun assembly."""
    for segment in sorted(image.segments, key=lambda segment: segment.executable):
        data = image.buffer.window(segment.file_offset if segment.file_size else 0, segment.file_size, _WHAT)
        first = min(-segment.address % 8, len(data))
        words = data.array("<u4", first, (len(data) - first) // 4, _WHAT)[::2]
        for offset in (first + 8 * np.flatnonzero(words == int.from_bytes(_MAGIC, "little"))).tolist():
            if bytes(data.view[offset + 14 : offset + 16]) in _ROW_FORMS:
                return segment.address + offset
    return None


@stored
def read_header(image: NativeImage) -> RuntimeHeader:
    if (address := find_header(image)) is None:
        raise image.buffer.damaged("the runtime's header is missing")
    data = image.read(address, None, _WHAT)
    major, minor, count, row_size = data.unpack("<4xHH4xHB", 0, _WHAT)
    if major not in _DOTNET_VERSIONS:
        cause = f"unknown Native AOT header version {major}.{minor} (ilfate knows those of .NET 8 to 11)"
        raise UnknownVersionError(image.buffer.name, cause, "give its symbol file, or upgrade ilfate")
    rows = {}
    for offset in range(16, 16 + count * row_size, row_size):
        number, second = data.unpack("<II", offset, _WHAT)
        start = image.pointer(address + offset + 8)
        if row_size == 16:
            # .NET 11 has a length where earlier releases have flags, and no end.
            size = second or None
        else:
            size = image.pointer(address + offset + 16) - start if second & _HAS_END else None
        if start not in image or (size and not 0 < size <= image.size):
            raise image.buffer.damaged(f"table {number} of {_WHAT} lies outside the image")
        rows[number] = HeaderRow(start, size)
    return RuntimeHeader(_DOTNET_VERSIONS[major], rows)
