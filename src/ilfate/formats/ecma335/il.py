"""Method bodies (ECMA-335 II.25.4): one decoded in full, or many scanned at once for their tokens."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ilfate.base.arrays import NONE, Bools, Bytes, Ints, flags
from ilfate.base.buffer import Buffer
from ilfate.formats.columns import uint32_at
from ilfate.formats.ecma335.opcodes import BY_CODE, BY_NAME, TOKEN_TABLES, TWO_BYTE_PREFIX, Opcode, Operand

_TINY, _FAT, _MORE_SECTIONS = 2, 3, 8
_EH_TABLE, _FAT_SECTION, _ANOTHER_SECTION = 0x01, 0x40, 0x80
_SWITCH = 0x45

_LAYOUTS = {
    Operand.INT8: "b",
    Operand.SHORT_BRANCH: "b",
    Operand.INT32: "i",
    Operand.BRANCH: "i",
    Operand.INT64: "q",
    Operand.SHORT_INDEX: "B",
    Operand.INDEX: "H",
}
_FLOATS = {Operand.FLOAT32: "<f", Operand.FLOAT64: "<d"}
BRANCHES = (Operand.BRANCH, Operand.SHORT_BRANCH)

# By code: the opcode, its operand's size and reader, and whether the operand is a branch.
_DECODING = {
    code: (
        opcode,
        opcode.operand.size,
        struct.Struct(
            "<" + _LAYOUTS.get(opcode.operand, "Q" if opcode.operand.size == 8 else "I")
        ).unpack_from,
        opcode.operand in BRANCHES,
    )
    for code, opcode in BY_CODE.items()
}
_LENGTHS = np.zeros(0x200, np.int64)
_LENGTHS[list(BY_CODE)] = [1 + (code >> 8) + opcode.operand.size for code, opcode in BY_CODE.items()]
# By first byte; 0 where that byte alone does not tell.
_PLAIN_LENGTHS = np.where(np.arange(0x100) == _SWITCH, 0, _LENGTHS[:0x100])
_LOWER_HALF = (1 << 32) - 1
TAKES_TOKEN = flags([code for code, opcode in BY_CODE.items() if opcode.operand in TOKEN_TABLES], 0x200)
TAKES_TOKEN_OR_STRING = TAKES_TOKEN | flags([BY_NAME["ldstr"].code], 0x200)


class Instruction(NamedTuple):
    """`operand` is a token, a constant or a branch's target offset; a float's is its bits."""

    offset: int
    opcode: Opcode
    operand: int
    switch_targets: tuple[int, ...] = ()

    @property
    def float_operand(self) -> float:
        bits = self.operand.to_bytes(self.opcode.operand.size, "little")
        return float(struct.unpack(_FLOATS[self.opcode.operand], bits)[0])


class ExceptionClause(NamedTuple):
    """`kind` is 0 for catch, 1 for filter, 2 for finally and 4 for fault."""

    kind: int
    try_offset: int
    try_size: int
    handler_offset: int
    handler_size: int
    class_token_or_filter_offset: int


class MethodBody(Struct, frozen=True):
    code: Buffer
    locals_token: int | None
    clauses: tuple[ExceptionClause, ...]

    def instructions(self) -> list[Instruction]:
        return list(_decode(self.code))


def read_body(file: Buffer, offset: int) -> MethodBody:
    """Return the body whose header is at `offset`."""
    what = "a method body"
    first = file.uint(offset, 1, what)
    if first & 3 == _TINY:
        return MethodBody(file.window(offset + 1, first >> 2, what), None, ())
    if first & 3 != _FAT:
        raise file.damaged("a method body has no header")
    header, size, locals_token = file.unpack("<H2xII", offset, what)
    start = offset + 4 * (header >> 12)
    clauses = tuple(_read_clauses(file, start + size + 3 & ~3)) if header & _MORE_SECTIONS else ()
    return MethodBody(file.window(start, size, what), locals_token or None, clauses)


def _read_clauses(file: Buffer, offset: int) -> Iterator[ExceptionClause]:
    what = "an exception table"
    kind = _ANOTHER_SECTION
    while kind & _ANOTHER_SECTION:
        kind = file.uint(offset, 1, what)
        size = file.uint(offset + 1, 3 if kind & _FAT_SECTION else 1, what)
        layout, stride = ("<6I", 24) if kind & _FAT_SECTION else ("<HHBHBI", 12)
        for row in range(size // stride if kind & _EH_TABLE else 0):
            yield ExceptionClause(*file.unpack(layout, offset + 4 + row * stride, what))
        offset += max(size, 4) + 3 & ~3


def _decode(code: Buffer) -> Iterator[Instruction]:
    data, position = bytes(code.view), 0
    with code.reading("an IL instruction"):
        while position < len(data):
            start, number = position, data[position]
            position += 1
            if number == TWO_BYTE_PREFIX:
                number = 0x100 | data[position]
                position += 1
            if number not in _DECODING:
                raise code.damaged(f"invalid IL at offset {start:#x}")
            opcode, size, unpack, is_branch = _DECODING[number]
            operand = unpack(data, position)[0] if size else 0
            position += size
            if number == _SWITCH:
                jumps = struct.unpack_from(f"<{operand}i", data, position)
                position += 4 * operand
                yield Instruction(start, opcode, operand, tuple([position + jump for jump in jumps]))
            else:
                yield Instruction(start, opcode, operand + position if is_branch else operand)


class Instructions(Struct, frozen=True):
    """Columns with one row per instruction, ordered by method and offset."""

    methods: Ints
    offsets: Ints
    opcodes: Ints
    operands: Ints
    """The four bytes after the opcode, however long its operand is."""
    invalid: Ints
    """The methods whose IL could not be decoded to its end."""

    def constraints(self, rows: Ints) -> Ints:
        """Return for each of some rows the token of the `constrained.` prefix just before it, or 0."""
        prefix = BY_NAME["constrained."].code
        is_prefixed = (self.opcodes[rows - 1] == prefix) & (self.methods[rows - 1] == self.methods[rows])
        is_prefixed &= self.offsets[rows - 1] + _LENGTHS[prefix] == self.offsets[rows]
        return np.where(is_prefixed, self.operands[rows - 1], 0)


def code_ranges(file: Buffer, headers: Ints) -> tuple[Ints, Ints]:
    """Return where the code of each body starts, and its size. A bad header gives a size of -1."""
    data = file.octets
    first = data.take(headers, mode="clip").astype(np.int64)
    tiny = first & 3 == _TINY
    starts = headers + np.where(tiny, 1, 4 * (data.take(headers + 1, mode="clip").astype(np.int64) >> 4))
    sizes = np.where(tiny, first >> 2, uint32_at(data, headers + 4))
    return starts, np.where((first & 2 > 0) & (starts + sizes <= len(data)), sizes, -1)


def body_sizes(file: Buffer, headers: Ints) -> Ints:
    """Return the bytes of each body, with its header and its exception table."""
    data, (starts, sizes) = file.octets, code_ranges(file, headers)
    ends, mask = starts + sizes, _FAT | _MORE_SECTIONS
    aligned = headers + (ends - headers + 3 & ~3)
    word = uint32_at(data, aligned)
    table = np.where(word & _FAT_SECTION, word >> 8, word >> 8 & 0xFF)
    ends = np.where(data.take(headers, mode="clip") & mask == mask, aligned + table, ends)
    return np.where((headers != NONE) & (sizes >= 0), ends - headers, 0)


def locals_tokens(file: Buffer, headers: Ints) -> Ints:
    """Return 0 for a body without locals."""
    is_fat = (file.octets.take(headers, mode="clip") & 3 == _FAT) & (headers != NONE)
    return np.where(is_fat, uint32_at(file.octets, headers + 8), 0)


def scan_instructions(file: Buffer, headers: Ints, wanted: Bools | None = None) -> Instructions:
    """Return the instructions of the bodies at `headers` (NONE for none): all, or those `wanted` by code.

    One cursor per body advances in lock step, so the loop runs once per instruction of the longest.
    """
    data = file.octets
    starts, sizes = code_ranges(file, headers)
    bodies = np.flatnonzero((headers != NONE) & (sizes > 0))
    # A cursor holds its body in the upper half, so that one sort puts all the instructions in order.
    cursors = bodies << 32 | starts[bodies]
    ends = cursors + sizes[bodies]
    found, invalid = [cursors[:0]], [np.flatnonzero((headers != NONE) & (sizes < 0))]
    while len(cursors):
        lengths = _PLAIN_LENGTHS.take(data.take(cursors & _LOWER_HALF))
        if np.count_nonzero(lengths) < len(lengths):
            rare = np.flatnonzero(lengths == 0)
            lengths[rare] = _lengths(data, cursors[rare] & _LOWER_HALF)
        following = cursors + lengths
        going = following < ends
        if np.count_nonzero(going) < len(going):
            valid = following <= ends
            invalid.append(cursors[~valid] >> 32)
            cursors, following, ends = cursors[valid], following[going], ends[going]
        found.append(cursors)
        cursors = following
    cursors = np.concatenate(found)
    if wanted is not None:
        cursors = cursors[wanted[_codes(data, cursors & _LOWER_HALF)]]
    cursors.sort()
    owners, positions = cursors >> 32, cursors & _LOWER_HALF
    codes = _codes(data, positions)
    operands = uint32_at(data, positions + (1 + (codes >> 8)))
    positions -= starts[owners]
    return Instructions(owners, positions, codes, operands, np.sort(np.concatenate(invalid)))


def _codes(data: Bytes, positions: Ints) -> Ints:
    codes = data.take(positions).astype(np.int16)
    wide = np.flatnonzero(codes == TWO_BYTE_PREFIX)
    codes[wide] = 0x100 + data.take(positions[wide] + 1, mode="clip").astype(np.int16)
    return codes


def _lengths(data: Bytes, positions: Ints) -> Ints:
    """Return the length of each instruction. An invalid one runs past the end of its body."""
    codes = _codes(data, positions)
    lengths = _LENGTHS[codes] + 4 * uint32_at(data, positions + 1) * (codes == _SWITCH)
    return np.where(lengths > 0, lengths, _LOWER_HALF)
