"""Data that the compiler packed, and that the runtime unpacks at start-up: MethodTables and literals."""

import struct

from ilfate.base.buffer import Buffer
from ilfate.base.limits import is_bomb
from ilfate.formats.native.image import NativeImage
from ilfate.formats.nativeformat.header import HeaderRow

_WHAT = "the dehydrated data"
_COPY, _ZEROS, _RELATIVE, _POINTER, _INLINE_RELATIVE, _INLINE_POINTER = range(6)
_SHORT_OPERAND = 28


def rehydrate(image: NativeImage, row: HeaderRow, dotnet_version: int) -> tuple[int, Buffer]:
    """Return the address at which the runtime unpacks the data, and the bytes that it leaves there."""
    data = image.read(row.address, None, _WHAT)
    view, relative = data.view, struct.Struct("<i")
    destination = row.address + data.unpack("<i", 0, _WHAT)[0]
    # The commands end where the table of their targets starts.
    position, end = (8, data.uint(4, 4, _WHAT)) if dotnet_version >= 11 else (4, row.size or 0)
    result = bytearray()
    with data.reading(_WHAT):
        while position < end:
            operation, count = view[position] & 7, view[position] >> 3
            position += 1
            if count > _SHORT_OPERAND:
                width = count - _SHORT_OPERAND
                count = _SHORT_OPERAND + int.from_bytes(view[position : position + width], "little")
                position += width
                if operation == _ZEROS and is_bomb(len(data), len(result) + count):
                    raise data.damaged(f"{_WHAT} unpacks to far more than real data does")
            if operation == _COPY:
                result += view[position : position + count]
                position += count
                continue
            if operation == _ZEROS:
                result += bytes(count)
                continue
            if operation > _INLINE_POINTER:
                raise data.damaged(f"{_WHAT} has an unknown command")
            if operation >= _INLINE_RELATIVE:
                sources = range(position, position + 4 * count, 4)
                position += 4 * count
            else:
                sources = range(end + 4 * count, end + 4 * count + 1)
            for source in sources:
                target = row.address + source + relative.unpack_from(view, source)[0]
                if operation in (_POINTER, _INLINE_POINTER):
                    result += target.to_bytes(8, "little")
                else:
                    result += relative.pack(target - destination - len(result))
    return destination, Buffer(bytes(result), data.name)
