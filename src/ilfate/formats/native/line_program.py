"""DWARF's line-number state machine (DWARF 5, section 6.2.5), run over a whole program at once."""

from typing import NamedTuple

import numpy as np

from ilfate.base.arrays import Bools, Bytes, Ints
from ilfate.formats.columns import follow

_EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _CONST_ADD_PC, _FIXED_ADVANCE_PC = (
    0,
    1,
    2,
    3,
    4,
    8,
    9,
)
_END_SEQUENCE, _SET_ADDRESS = 1, 2

# Operands are read without a check of their own, so this many zeros follow the program.
_SLACK = 32
_MAX_OPERANDS = 2


class LineProgram(NamedTuple):
    code: memoryview
    instruction_size: int
    line_base: int
    line_range: int
    operand_counts: bytes
    """For each standard opcode from 1. The special opcodes follow them."""


def run_line_program(program: LineProgram) -> tuple[Ints, Ints, Ints]:
    """Return the address, file and line of each row. The end of a sequence is a row with line 0."""
    code = np.concatenate((np.frombuffer(program.code, np.uint8), np.zeros(_SLACK, np.uint8)))
    opcode_base = len(program.operand_counts) + 1
    offsets = _instruction_offsets(code, program.operand_counts)
    opcodes = code[offsets].astype(np.int64)
    special = opcodes >= opcode_base
    standard = np.where(special, -1, opcodes)
    extended = np.where(standard == _EXTENDED, code[offsets + 2], 0)
    ends, sets = extended == _END_SEQUENCE, extended == _SET_ADDRESS

    def operands(opcode: int, signed: bool = False) -> Ints:
        values = np.zeros(len(offsets), np.int64)
        values[standard == opcode] = _numbers(code, offsets[standard == opcode] + 1, signed)
        return values

    jumps, steps = np.divmod(
        np.where(standard == _CONST_ADD_PC, 255, opcodes) - opcode_base, program.line_range
    )
    advances = (
        jumps * (special | (standard == _CONST_ADD_PC)) + operands(_ADVANCE_PC)
    ) * program.instruction_size
    fixed = standard == _FIXED_ADVANCE_PC
    advances[fixed] = _little_endian(code, offsets[fixed] + 1, 2)
    advances[sets] = _little_endian(code, offsets[sets] + 3, 8)
    firsts = np.concatenate(([True], ends))[:-1]
    addresses = _running(advances, firsts | sets)
    lines = 1 + _running((program.line_base + steps) * special + operands(_ADVANCE_LINE, signed=True), firsts)
    switches = standard == _SET_FILE
    files = _running(np.where(switches, operands(_SET_FILE), firsts), firsts | switches)

    rows = np.flatnonzero(special | (standard == _COPY) | ends)
    rows = rows[_live(addresses[rows], ends[rows])]
    return addresses[rows], files[rows], np.where(ends[rows], 0, lines[rows])


def _instruction_offsets(code: Bytes, operand_counts: bytes) -> Ints:
    positions = np.arange(len(code))
    # For each byte, the offset after the LEB128 number that would start there.
    after = np.minimum.accumulate(np.where(code < 0x80, positions + 1, len(code))[::-1])[::-1]
    counts = np.zeros(256, np.uint8)
    counts[1 : len(operand_counts) + 1] = list(operand_counts)
    opcodes, successors = code[:-_SLACK], positions[1 : len(code) - _SLACK + 1]
    for operand in range(_MAX_OPERANDS):
        longer = counts[opcodes] > operand
        successors[longer] = after[successors[longer]]
    extended = np.flatnonzero(opcodes == _EXTENDED)
    successors[extended] = after[extended + 1] + _numbers(code, extended + 1, False).clip(0, len(code))
    if len(operand_counts) >= _FIXED_ADVANCE_PC:
        fixed = np.flatnonzero(opcodes == _FIXED_ADVANCE_PC)
        successors[fixed] = fixed + 3
    return follow(lambda start, end: successors[start:end] - np.arange(start, end), 0, len(successors))


def _numbers(code: Bytes, offsets: Ints, signed: bool) -> Ints:
    """Return the LEB128 number at each offset."""
    values, rows = np.zeros(len(offsets), np.int64), np.arange(len(offsets))
    for index in range(9):
        octets = code[offsets[rows] + index].astype(np.int64)
        last = octets < 0x80
        values[rows] += ((octets & 0x7F) - (last & signed) * 2 * (octets & 0x40)) << 7 * index
        if not len(rows := rows[~last]):
            break
    return values


def _little_endian(code: Bytes, offsets: Ints, size: int) -> Ints:
    values: Ints = (code[offsets[:, None] + np.arange(size)].astype(np.int64) << 8 * np.arange(size)).sum(
        axis=1
    )
    return values


def _running(changes: Ints, restarts: Bools) -> Ints:
    """Return the running sum of `changes`, which starts afresh at the first cell and at each restart."""
    totals = np.cumsum(changes)
    latest = np.maximum.accumulate(np.where(restarts, np.arange(len(changes)), 0))
    return totals - (totals - changes)[latest]


def _live(addresses: Ints, ends: Bools) -> Bools:
    """Return which rows describe code of the image."""
    sequences: Ints = np.cumsum(ends) - ends
    starts = addresses[np.searchsorted(sequences, sequences)]
    stops = addresses[np.searchsorted(sequences, sequences, side="right") - 1]
    # The linker moves a function that it dropped to address 0. And a row at a sequence's very end
    # covers no code, but would pass for the first row of the next function.
    live: Bools = (starts > 0) & (ends | (addresses != stops))
    return live
