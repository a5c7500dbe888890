"""Data that the compiler packed, and that the runtime unpacks at start-up: MethodTables and literals."""

from functools import partial

import numpy as np

from ilfate.base.arrays import Bytes, Ints
from ilfate.base.buffer import Buffer
from ilfate.formats.columns import follow, uint32_at
from ilfate.formats.native.image import NativeImage
from ilfate.formats.nativeformat.header import HeaderRow

_WHAT = "the dehydrated data"
_COPY, _ZEROS, _RELATIVE, _POINTER, _INLINE_RELATIVE, _INLINE_POINTER = range(6)
_SHORT_OPERAND = 28

# By operation: the bytes that follow a command and those that it writes, for each unit of its operand;
# and those that it writes whatever its operand.
_READS = np.array([1, 0, 0, 0, 4, 4, 0, 0], np.int32)
_WRITES = np.array([1, 1, 0, 0, 4, 8, 0, 0])
_WRITES_ONCE = np.array([0, 0, 4, 8, 0, 0, 0, 0])
_BYTES = np.arange(256)
_SHORT_LENGTHS = 1 + _READS[_BYTES & 7] * (_BYTES >> 3)


def _operands(code: Bytes, commands: Ints) -> tuple[Ints, Ints]:
    """Return each command's operand, and where its payload starts. A long operand takes more bytes."""
    short = (code[commands] >> 3).astype(np.int64)
    widths = np.maximum(short - _SHORT_OPERAND, 0)
    return short - widths + (uint32_at(code, commands + 1) & (1 << 8 * widths) - 1), commands + 1 + widths


def _lengths(code: Bytes, start: int, end: int) -> Ints:
    lengths: Ints = _SHORT_LENGTHS.take(code[start:end])
    long = start + np.flatnonzero(code[start:end] >> 3 > _SHORT_OPERAND)
    operands, payloads = _operands(code, long)
    lengths[long - start] = payloads - long + _READS[code[long] & 7] * operands
    return lengths


class DehydratedData:
    """A run of commands, each a byte with an operation and an operand. Only what is read gets unpacked."""

    def __init__(self, image: NativeImage, row: HeaderRow, dotnet_version: int) -> None:
        self._image = image
        data = image.read(row.address, None, _WHAT)
        # The commands end where the table of their targets starts.
        start, end = (8, data.uint(4, 4, _WHAT)) if dotnet_version >= 11 else (4, row.size or 0)
        self._targets = row.address + end
        code = np.append(data.window(0, end, _WHAT).octets, np.zeros(4, np.uint8))
        commands = follow(partial(_lengths, code), start, end)
        self._operations = code[commands] & 7
        self._operands, payloads = _operands(code, commands)
        self._payloads = row.address + payloads
        if np.any(self._operations > _INLINE_POINTER):
            raise data.damaged(f"{_WHAT} has an unknown command")
        sizes = _WRITES[self._operations] * self._operands + _WRITES_ONCE[self._operations]
        self._places: Ints = image.relative_pointer(row.address) + np.concatenate(([0], np.cumsum(sizes)))
        self.addresses = range(int(self._places[0]), int(self._places[-1]))
        """Where the runtime unpacks it."""

    def read(self, address: int, size: int) -> Buffer:
        """Return the unpacked bytes from one of `addresses`: `size` of them, or as many as there are."""
        result, end = bytearray(), min(address + size, self.addresses.stop)
        while (place := address + len(result)) < end:
            command = int(self._places.searchsorted(place, side="right")) - 1
            result += self._output(command, place - int(self._places[command]), end - place)
        return Buffer(bytes(result[:size]), self._image.buffer.name)

    def _output(self, command: int, skip: int, wanted: int) -> bytes:
        """Return at least one of the bytes that a command writes, from its `skip`th on."""
        operation, operand = int(self._operations[command]), int(self._operands[command])
        payload = int(self._payloads[command])
        if operation in (_COPY, _ZEROS):
            size = min(operand - skip, wanted)
            return bytes(self._image.read(payload + skip, size, _WHAT).view if operation == _COPY else size)
        width = 8 if operation in (_POINTER, _INLINE_POINTER) else 4
        index, skip = divmod(skip, width)
        source = payload + 4 * index if operation >= _INLINE_RELATIVE else self._targets + 4 * operand
        value = self._image.relative_pointer(source)
        if width == 4:
            value -= int(self._places[command]) + 4 * index
        return (value % (1 << 8 * width)).to_bytes(width, "little")[skip:]
