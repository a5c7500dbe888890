"""The text of very many signatures. Their parameters repeat, so each distinct one is decoded only once."""

import re
from functools import cache

from ilfate.base.arrays import Ints
from ilfate.formats.ecma335.decoder import Decoder
from ilfate.formats.signatures import TypeSig, spell, type_text

_NUMBER = rb"(?:[\x00-\x7f]|[\x80-\xbf].|[\xc0-\xdf]...)"
# Pointer, reference, vector or modifier; a primitive, named type or variable; an instantiation's definition.
_WRAPPERS = rb"(?:[\x0f\x10\x1d]|[\x1f\x20]%b)*" % _NUMBER
_PLAIN = rb"[\x01-\x0e\x16\x18\x19\x1c]|[\x11-\x13\x1e]" + _NUMBER
_GENERIC = rb"\x15[\x11\x12]" + _NUMBER


@cache
def _splitter() -> re.Pattern[bytes]:
    """Return a pattern for one of the usual types, or else for all that is left."""
    one = rb"%b(?:%b)" % (_WRAPPERS, _PLAIN)
    for _depth in range(2):
        one = rb"%b(?:%b|%b(?:\x01|\x02%b)%b)" % (_WRAPPERS, _PLAIN, _GENERIC, one, one)
    return re.compile(one + b"|.+", re.DOTALL)


def encoded_types(decoder: Decoder, offset: int) -> list[bytes] | None:
    """Return the bytes of a signature's return type and of each parameter, unless it is an unusual one."""
    return _split(decoder, offset)[0]


def _split(decoder: Decoder, offset: int) -> tuple[list[bytes] | None, int, bool, bool]:
    blob = decoder.metadata.blob(offset)
    with decoder.metadata.buffer.reading("a signature"):
        count, arity, has_this, unmanaged, position = decoder.read_header(blob, 0)
    pieces = _splitter().findall(blob, position)
    return pieces if len(pieces) == count + 1 else None, arity, has_this, unmanaged


def decoded_type(decoder: Decoder, encoded: bytes) -> TypeSig | None:
    """Return None for bytes that hold more than one type."""
    with decoder.metadata.buffer.reading("a signature"):
        found, end = decoder.read_type(encoded, 0, 0)
    return found if end == len(encoded) else None


def signature_texts(decoder: Decoder, offsets: Ints) -> list[str]:
    """Return `str(decoder.signature(offset))` for each offset."""

    @cache
    def text_of(encoded: bytes) -> str:
        found = decoded_type(decoder, encoded)
        return "" if found is None else type_text(found)

    texts = []
    for offset in offsets.tolist():
        pieces, arity, has_this, unmanaged = _split(decoder, offset)
        if pieces and all(types := list(map(text_of, pieces))):
            texts.append(spell(types[0], types[1:], arity, has_this, unmanaged))
        else:
            texts.append(str(decoder.signature(offset)))
    return texts
