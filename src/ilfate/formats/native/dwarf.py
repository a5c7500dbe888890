"""Line programs (DWARF 2 to 5, section 6.2), and `.eh_frame` (Linux Standard Base, section 10.6)."""

import re
import struct
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from ilfate.base.arrays import Bools, Bytes, Ints
from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.formats.columns import follow, gather, uint32_at
from ilfate.formats.native.sections import within
from ilfate.formats.native.symbols import LineTable

SectionReader: TypeAlias = Callable[[str], Buffer | None]
"""Returns the contents for a name such as `debug_line`."""

_WHAT, _FRAMES = "the line table", "the unwind table"
_ABSOLUTE = re.compile(r"(?:[A-Za-z]:)?[/\\]")
_PATH, _DIRECTORY_INDEX = 1, 2
_FORM_STRING, _FORM_UDATA = 0x08, 0x0F
_STRING_SECTIONS = {0x0E: "debug_str", 0x1F: "debug_line_str"}
_FIXED_FORMS = {0x05: 2, 0x06: 4, 0x07: 8, 0x0B: 1, 0x1E: 16}
_EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE = range(5)
_CONST_ADD_PC, _FIXED_ADVANCE_PC = 8, 9
_END_SEQUENCE, _SET_ADDRESS = 1, 2

# Operands are read without a check of their own, so this many zeros follow the program.
_SLACK = 32
_MAX_OPERANDS = 2

_POINTER_FORMS = {0x00: "<i8", 0x03: "<u4", 0x04: "<i8", 0x0B: "<i4", 0x0C: "<i8"}
_PC_RELATIVE = 0x10


def line_units(section: SectionReader) -> Iterator[LineTable]:
    """Yield the rows of each unit, less the sequences that start where one of an earlier unit does."""
    section = cache(section)
    data, offset, taken = section("debug_line"), 0, set[int]()
    while data is not None and offset < len(data):
        length = data.uint(offset, 4, _WHAT)
        unit, starts = _LineProgram(data.window(offset + 4, length, _WHAT), section).run()
        own = set(starts.tolist())
        yield unit.take(~np.isin(starts, list(own & taken)))
        taken |= own
        offset += 4 + length


def _join(folder: str, name: str) -> str:
    """Return a path as the compiler's host would write it."""
    if not folder or _ABSOLUTE.match(name):
        return name
    separator = "\\" if "\\" in folder else "/"
    return folder.rstrip(separator) + separator + name


class _LineProgram:
    """One unit: its header, and the state machine of section 6.2.5, run over all its code at once."""

    def __init__(self, unit: Buffer, section: SectionReader) -> None:
        self._unit = unit
        self._section = section
        version = unit.uint(0, 2, _WHAT)
        if not 2 <= version <= 5:
            raise InputError(unit.name, f"a line table of DWARF version {version}", "ilfate reads 2 to 5")
        start = 4 if version == 5 else 2
        length, self._instruction_size = unit.unpack("<IB", start, _WHAT)
        self._code = np.append(
            unit.window(start + 4 + length, None, _WHAT).octets, np.zeros(_SLACK, np.uint8)
        )
        start += 7 if version >= 4 else 6
        self._line_base, self._line_range, self._opcode_base = unit.unpack("<bBB", start, _WHAT)
        if not self._line_range:
            raise unit.damaged(f"{_WHAT} has no line range")
        self._operand_counts = unit.read(start + 3, self._opcode_base - 1, _WHAT)
        self._offset: int = start + 2 + self._opcode_base
        with unit.reading(_WHAT):
            self._paths = self._described_paths() if version == 5 else self._listed_paths()

    def run(self) -> tuple[LineTable, Ints]:
        """Return the rows, and where the sequence of each starts. Its end is a row with line 0."""
        code = self._code
        offsets = _instruction_offsets(code, self._operand_counts)
        opcodes = code[offsets].astype(np.int64)
        special = opcodes >= self._opcode_base
        standard = np.where(special, -1, opcodes)
        extended = np.where(standard == _EXTENDED, code[offsets + 2], 0)
        ends, sets = extended == _END_SEQUENCE, extended == _SET_ADDRESS

        def operands(opcode: int, signed: bool = False) -> Ints:
            values = np.zeros(len(offsets), np.int64)
            values[standard == opcode] = _numbers(code, offsets[standard == opcode] + 1, signed)
            return values

        adds = standard == _CONST_ADD_PC
        jumps, steps = np.divmod(np.where(adds, 255, opcodes) - self._opcode_base, self._line_range)
        advances = (jumps * (special | adds) + operands(_ADVANCE_PC)) * self._instruction_size
        fixed = standard == _FIXED_ADVANCE_PC
        advances[fixed] = uint32_at(code, offsets[fixed] + 1) & 0xFFFF
        advances[sets] = uint32_at(code, offsets[sets] + 3) | uint32_at(code, offsets[sets] + 7) << 32
        firsts = np.concatenate(([True], ends))[:-1]
        addresses = _running(advances, firsts | sets)
        lines = 1 + _running(
            (self._line_base + steps) * special + operands(_ADVANCE_LINE, signed=True), firsts
        )
        switches = standard == _SET_FILE
        files = _running(np.where(switches, operands(_SET_FILE), firsts), firsts | switches)

        rows = np.flatnonzero(special | (standard == _COPY) | ends)
        addresses, files, ends = addresses[rows], files[rows], ends[rows]
        # The compiler of .NET 9 leaves a few rows whose file it does not list.
        lines = np.where(ends | ~within(files, range(len(self._paths))), 0, lines[rows])

        sequences = np.cumsum(ends) - ends
        starts = addresses[np.searchsorted(sequences, sequences)]
        stops = addresses[np.searchsorted(sequences, sequences, side="right") - 1]
        # The linker moves a function that it dropped to address 0. And a row at a sequence's very end
        # covers no code, but would pass for the first row of the next function.
        live = (starts > 0) & (ends | (addresses != stops))
        return LineTable(addresses, files, lines, self._paths).take(live), starts[live]

    def _number(self) -> int:
        value, self._offset = unsigned_leb(self._unit.view, self._offset)
        return value

    def _fixed(self, size: int) -> int:
        self._offset += size
        return self._unit.uint(self._offset - size, size, _WHAT)

    def _string(self) -> str:
        text = self._unit.cstring(self._offset, _WHAT)
        self._offset = (self._unit.find(b"\0", self._offset) or 0) + 1
        return text

    def _listed_paths(self) -> list[str]:
        """Before version 5 both lists count from 1, and only `.debug_info` knows folder 0."""
        folders = ["", *iter(self._string, "")]
        paths = [""]
        for name in iter(self._string, ""):
            folder, _time, _size = self._number(), self._number(), self._number()
            paths.append(_join(folders[folder], name))
        return paths

    def _described_paths(self) -> list[str]:
        folders = [path for path, _ in self._entries()]
        folders[1:] = [_join(folders[0], folder) for folder in folders[1:]]
        return [_join(folders[folder], name) for name, folder in self._entries()]

    def _entries(self) -> list[tuple[str, int]]:
        """Return the path and folder index of each entry in a table of version 5."""
        formats = [(self._number(), self._number()) for _ in range(self._fixed(1))]
        entries = []
        for _ in range(self._number()):
            fields = {content: self._value(form) for content, form in formats}
            path, folder = fields.get(_PATH), fields.get(_DIRECTORY_INDEX, 0)
            if not isinstance(path, str) or not isinstance(folder, int):
                raise self._unit.damaged(f"{_WHAT} has a file without a name")
            entries.append((path, folder))
        return entries

    def _value(self, form: int) -> int | str:
        if form in _FIXED_FORMS:
            return self._fixed(_FIXED_FORMS[form])
        if form == _FORM_UDATA:
            return self._number()
        if form == _FORM_STRING:
            return self._string()
        if form in _STRING_SECTIONS and (strings := self._section(_STRING_SECTIONS[form])):
            return strings.cstring(self._fixed(4), _WHAT)
        raise self._unit.damaged(f"{_WHAT} has the unknown form {form:#x}")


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


def _running(changes: Ints, restarts: Bools) -> Ints:
    """Return the running sum of `changes`, which starts afresh at the first cell and at each restart."""
    totals = np.cumsum(changes)
    latest = np.maximum.accumulate(np.where(restarts, np.arange(len(changes)), 0))
    return totals - (totals - changes)[latest]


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


def read_eh_frame(data: Buffer, address: int, code: range) -> Ints:
    """Return `_unwind_entries` from the table at `address`: those in `code` with language-specific data."""
    records = _records(data)
    back = gather(data, records + 4, "<u4", _FRAMES)
    descriptions, parents = records[back != 0], (records + 4 - back)[back != 0]
    order = np.argsort(parents, kind="stable")
    commons, firsts = np.unique(parents[order], return_index=True)
    columns = [np.zeros((3, 0), np.int64)]
    for common, group in zip(commons.tolist(), np.split(descriptions[order], firsts[1:]), strict=False):
        encodings = pointer_encodings(data, common)
        if "L" in encodings:
            code_form = encodings.get("R", 0)
            width = _form(data, code_form).itemsize
            starts = _pointers(data, address, group + 8, code_form)
            sizes = _pointers(data, address, group + 8 + width, code_form & 0x0F)
            # The one byte between is the length of the augmentation data.
            flags = _pointers(data, address, group + 9 + 2 * width, encodings["L"])
            columns.append(np.stack((starts, starts + sizes, flags))[:, within(starts, code)])
    return np.concatenate(columns, axis=1)


def _records(data: Buffer) -> Ints:
    offsets = []
    offset, end, view = 0, len(data) - 4, data.view
    length_at = struct.Struct("<I").unpack_from
    while offset < end and (length := length_at(view, offset)[0]):
        offsets.append(offset)
        offset += 4 + length
    data.check(0, offset, _FRAMES)
    return np.array(offsets, np.int64)


def pointer_encodings(data: Buffer, offset: int) -> dict[str, int]:
    """Return the pointer encoding for each letter of a common entry's augmentation string."""
    entry = data.window(offset + 8, min(data.uint(offset, 4, _FRAMES) - 4, 256), _FRAMES)
    letters = entry.cstring(1, _FRAMES)
    if not letters.startswith("z"):
        return {}
    encodings = {}
    with data.reading(_FRAMES):
        position = len(letters) + 2
        for _ in ("code alignment", "data alignment", "return register", "augmentation length"):
            position = unsigned_leb(entry.view, position)[1]
        for letter in letters:
            if letter in "LPR":
                encodings[letter] = entry.view[position]
                position += 1 + (_form(data, encodings[letter]).itemsize if letter == "P" else 0)
    return encodings


def _form(data: Buffer, encoding: int) -> np.dtype[Any]:
    if encoding & 0x0F not in _POINTER_FORMS:
        raise data.damaged(f"{_FRAMES} has an unknown pointer encoding")
    return np.dtype(_POINTER_FORMS[encoding & 0x0F])


def _pointers(data: Buffer, address: int, offsets: Ints, encoding: int) -> Ints:
    values = gather(data, offsets, _form(data, encoding).str, _FRAMES)
    return values + offsets + address if encoding & _PC_RELATIVE else values
