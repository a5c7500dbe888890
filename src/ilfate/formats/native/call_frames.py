"""How to find a function's caller on x64: the call frame information of `.eh_frame` (DWARF 5, 6.4)."""

from functools import cache
from typing import NamedTuple

import numpy as np

from ilfate.base.buffer import Buffer
from ilfate.formats.native.dwarf import pointer_encodings, unsigned_leb
from ilfate.formats.native.instructions import sign_extend

FP, SP, PC = 6, 7, 16
CFA = -1
"""The stack pointer before the call, from which saved registers are found."""

_WHAT = "the unwind table"
# Version 1, and the encodings that every linker uses: 32 bits, relative to the field or to the index.
_INDEX_HEADER, _RELATIVE_32 = b"\x01\x1b\x03\x3b", 0x1B
_BREG0, _DEREF = 0x70, 0x06

_ADVANCE, _OFFSET, _RESTORE = 0x40, 0x80, 0xC0
_ADVANCE_WIDTHS = {0x02: 1, 0x03: 2, 0x04: 4}
_OFFSET_EXTENDED, _RESTORE_EXTENDED, _UNDEFINED, _SAME_VALUE, _REGISTER = range(0x05, 0x0A)
_REMEMBER, _RECALL, _DEF_CFA, _DEF_CFA_REGISTER, _DEF_CFA_OFFSET = range(0x0A, 0x0F)
_DEF_CFA_EXPRESSION, _EXPRESSION, _OFFSET_EXTENDED_SF = range(0x0F, 0x12)
_NOP, _GNU_ARGS_SIZE = 0x00, 0x2E


class Value(NamedTuple):
    """A register or the CFA plus an offset; or, if `is_saved`, the word at that address."""

    register: int
    offset: int
    is_saved: bool


_UNKNOWN = Value(-2, 0, False)
Rules = dict[int, Value | None]
"""By register. One without a rule keeps its value, and one with None has none: the stack ends."""


class FrameRule(NamedTuple):
    function: range
    rules: Rules
    is_signal: bool
    """Whether the caller was interrupted, so that its address is not a return address."""


class _Cursor:
    def __init__(self, data: bytes, position: int = 0) -> None:
        self.data, self.position = data, position

    def take(self, size: int) -> bytes:
        self.position += size
        return self.data[self.position - size : self.position]

    def unsigned(self) -> int:
        value, self.position = unsigned_leb(self.data, self.position)
        return value

    def signed(self) -> int:
        start = self.position
        return sign_extend(self.unsigned(), 7 * (self.position - start))

    def expression(self) -> Value:
        """Only a register plus an offset, and the word there, are understood. Signal frames need no more."""
        block = _Cursor(self.take(self.unsigned()), 1)
        if not 0 <= (register := block.data[0] - _BREG0) <= PC:
            return _UNKNOWN
        offset, rest = block.signed(), block.take(2)
        return Value(register, offset, bool(rest)) if rest in (b"", bytes([_DEREF])) else _UNKNOWN


class CallFrames:
    """Looks addresses up in the sorted index, `.eh_frame_hdr`. Both sections come with their addresses."""

    def __init__(self, index: Buffer, index_address: int, table: Buffer, table_address: int) -> None:
        self._table, self._address = table, table_address
        count = index.uint(8, 4, _WHAT) if index.startswith(_INDEX_HEADER) else 0
        pairs = index.array("<i4", 12 if count else 0, 2 * count, _WHAT).astype(np.int64) + index_address
        self._starts, self._entries = pairs[::2].copy(), pairs[1::2]
        self.at = cache(self._at)

    def _at(self, address: int) -> FrameRule | None:
        """Return the rules at an instruction; None if it has none, or some that compilers do not write."""
        row = int(self._starts.searchsorted(address, "right")) - 1 if 0 <= address < 1 << 62 else -1
        if row < 0:
            return None
        table, start, offset = self._table, self._starts.item(row), self._entries.item(row) - self._address
        length, back, size = table.unpack("<II4xI", offset, _WHAT)
        parent = offset + 4 - back
        if address >= start + size or pointer_encodings(table, parent).get("R") != _RELATIVE_32:
            return None
        common = table.read(parent + 8, table.uint(parent, 4, _WHAT) - 4, _WHAT)
        with table.reading(_WHAT):
            letters = common[1:].partition(b"\0")[0]
            first, own = (
                _Cursor(common, len(letters) + 2),
                _Cursor(table.read(offset + 16, length - 12, _WHAT)),
            )
            step, scale, _ = first.unsigned(), first.signed(), first.unsigned()
            first.take(first.unsigned())
            own.take(own.unsigned())
            initial = _run(first, {}, 0, scale)
            rules = initial and _run(own, initial, (address - start) // (step or 1), scale)
        return FrameRule(range(start, start + size), rules, b"S" in letters) if rules else None


def _run(program: _Cursor, initial: Rules, distance: int, scale: int) -> Rules | None:
    rules, remembered = dict(initial), []
    while distance >= 0 and (byte := program.take(1)):
        code, operand = byte[0] & 0xC0 or byte[0], byte[0] & 0x3F
        if code == _ADVANCE:
            distance -= operand
        elif code in _ADVANCE_WIDTHS:
            distance -= int.from_bytes(program.take(_ADVANCE_WIDTHS[code]), "little")
        elif code == _OFFSET:
            rules[operand] = Value(CFA, program.unsigned() * scale, True)
        elif code in (_RESTORE, _RESTORE_EXTENDED):
            register = operand if code == _RESTORE else program.unsigned()
            rules[register] = initial.get(register, Value(register, 0, False))
        elif code == _REMEMBER:
            remembered.append(dict(rules))
        elif code == _RECALL:
            rules = remembered.pop()
        elif code == _GNU_ARGS_SIZE:
            program.unsigned()
        elif code != _NOP and not _define(code, program, rules, scale):
            return None
    return rules


def _define(code: int, program: _Cursor, rules: Rules, scale: int) -> bool:
    """Apply an instruction that gives a rule, and return whether it was one."""
    cfa = rules.get(CFA) or _UNKNOWN
    if code == _DEF_CFA:
        rules[CFA] = Value(program.unsigned(), program.unsigned(), False)
    elif code == _DEF_CFA_REGISTER:
        rules[CFA] = cfa._replace(register=program.unsigned())
    elif code == _DEF_CFA_OFFSET:
        rules[CFA] = cfa._replace(offset=program.unsigned())
    elif code == _DEF_CFA_EXPRESSION:
        rules[CFA] = program.expression()
    else:
        register = program.unsigned()
        if code in (_OFFSET_EXTENDED, _OFFSET_EXTENDED_SF):
            offset = program.unsigned() if code == _OFFSET_EXTENDED else program.signed()
            rules[register] = Value(CFA, offset * scale, True)
        elif code == _EXPRESSION:
            place = program.expression()
            rules[register] = _UNKNOWN if place.is_saved else place._replace(is_saved=True)
        elif code in (_SAME_VALUE, _REGISTER):
            rules[register] = Value(program.unsigned() if code == _REGISTER else register, 0, False)
        elif code == _UNDEFINED:
            rules[register] = None
        else:
            return False
    return True
