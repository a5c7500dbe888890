"""What a call does to the stack, read from the first bytes of its signature without decoding the types."""

from ilfate.formats.ecma335.metadata import Metadata, compressed_uint

_GENERIC, _HAS_THIS, _EXPLICIT_THIS = 0x10, 0x20, 0x40
_VOID, _MODIFIERS = 0x01, (0x1F, 0x20)


def call_shape(metadata: Metadata, offset: int) -> tuple[int, bool, bool]:
    """Return a signature's number of parameters, whether `this` comes before them, and whether it returns."""
    data = metadata.blob(offset)
    try:
        count, position = compressed_uint(data, 1)
        if data[0] & _GENERIC:
            count, position = compressed_uint(data, position)
        while data[position] in _MODIFIERS:
            position = compressed_uint(data, position + 1)[1]
    except IndexError as error:
        raise metadata.buffer.damaged("a signature ends early") from error
    return count, data[0] & (_HAS_THIS | _EXPLICIT_THIS) == _HAS_THIS, data[position] != _VOID
