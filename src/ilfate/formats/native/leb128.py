"""DWARF's variable-length integers (DWARF 5, section 7.6)."""


def unsigned_leb(data: bytes | memoryview, offset: int) -> tuple[int, int]:
    """Return the value and the next offset."""
    value = 0
    for shift in range(0, 70, 7):
        byte = data[offset]
        offset += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, offset
    raise OverflowError("a LEB128 number of more than ten bytes")
