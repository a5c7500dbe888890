"""DWARF's variable-length integers (DWARF 5, section 7.6). A reader gives the value and the next offset."""

from ilfate.formats.native.instructions import sign_extend


def unsigned_leb(data: bytes | memoryview, offset: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[offset]
        offset += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, offset
    raise OverflowError("a LEB128 number of more than ten bytes")


def signed_leb(data: bytes | memoryview, offset: int) -> tuple[int, int]:
    value, end = unsigned_leb(data, offset)
    return sign_extend(value, 7 * (end - offset)), end
