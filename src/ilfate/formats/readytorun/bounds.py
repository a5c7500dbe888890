"""ReadyToRun's debug information: which IL offset each run of machine code came from."""

from ilfate.base.buffer import Buffer
from ilfate.formats.nativeformat.encoding import unsigned

_WHAT = "a method's debug information"
_MARKERS = 3
"""Stored offsets are raised by this, to make room for epilog, prolog and no source."""
_BIT_PACKED, _WITH_ASYNC = 16, 17
_FAT_EXTRA_SIZES = 4


class _Nibbles:
    """Integers of three bits a nibble, the highest first. The fourth bit says that more follow."""

    def __init__(self, data: memoryview, offset: int) -> None:
        self._data, self._position = data, 2 * offset

    @property
    def next_byte(self) -> int:
        return (self._position + 1) // 2

    def read(self) -> int:
        value, nibble = 0, 8
        while nibble & 8:
            nibble = self._data[self._position // 2] >> 4 * (self._position & 1)
            self._position += 1
            value = value << 3 | nibble & 7
            if value >> 32:
                raise OverflowError("an integer of more than 32 bits")
        return value


def read_bounds(table: Buffer, offset: int, version: int) -> list[tuple[int, int | None]]:
    """Return (native offset, IL offset) in order of the first. Code with no IL of its own has None."""
    with table.reading(_WHAT):
        # Methods with equal information share it.
        back, start = unsigned(table.view, offset)
        table.check(offset - back, 0, _WHAT)
        sizes = _Nibbles(table.view, offset - back if back else start)
        size, further = sizes.read(), 1
        if not size and version >= _WITH_ASYNC:
            size, further = sizes.read(), 1 + _FAT_EXTRA_SIZES
        for _ in range(further):
            sizes.read()
        data = table.window(sizes.next_byte, size, _WHAT)
        pairs = [] if not size else _packed(data, version) if version >= _BIT_PACKED else _nibbled(data)
    bounds, native = [], 0
    for delta, stored in pairs:
        native += delta
        bounds.append((native, stored - _MARKERS if stored >= _MARKERS else None))
    return bounds


def _nibbled(data: Buffer) -> list[tuple[int, int]]:
    nibbles = _Nibbles(data.view, 0)
    return [(nibbles.read(), nibbles.read(), nibbles.read())[:2] for _ in range(nibbles.read())]


def _packed(data: Buffer, version: int) -> list[tuple[int, int]]:
    nibbles = _Nibbles(data.view, 0)
    count, delta_bits, il_bits = nibbles.read(), nibbles.read() + 1, nibbles.read() + 1
    flag_bits = 3 if version >= _WITH_ASYNC else 2
    width, start = flag_bits + delta_bits + il_bits, nibbles.next_byte
    if max(delta_bits, il_bits) > 32 or count * width > 8 * (len(data) - start):
        raise data.damaged(f"{_WHAT} is malformed")
    pairs = []
    for bit in range(8 * start + flag_bits, 8 * start + count * width, width):
        word = int.from_bytes(data.view[bit // 8 : bit // 8 + 9], "little") >> bit % 8
        pairs.append((word & (1 << delta_bits) - 1, word >> delta_bits & (1 << il_bits) - 1))
    return pairs
