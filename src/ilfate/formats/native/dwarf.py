"""DWARF line programs, versions 2 to 5 (DWARF 5, section 6.2). A unit is run when an address needs it."""

import re
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import numpy as np

from ilfate.base.arrays import Ints
from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.formats.native.leb128 import signed_leb, unsigned_leb
from ilfate.formats.native.sections import MAX_ADDRESS, within
from ilfate.formats.native.symbols import SourceLine

SectionReader: TypeAlias = Callable[[str], Buffer | None]

_WHAT = "the line table"
_ABSOLUTE = re.compile(r"(?:[A-Za-z]:)?[/\\]")
_COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _CONST_ADD_PC, _FIXED_ADVANCE_PC = 1, 2, 3, 4, 8, 9
_END_SEQUENCE, _SET_ADDRESS = 1, 2
_PATH, _DIRECTORY_INDEX = 1, 2
_FORM_STRING, _FORM_UDATA = 0x08, 0x0F
_STRING_SECTIONS = {0x0E: "debug_str", 0x1F: "debug_line_str"}
_FIXED_FORMS = {0x05: 2, 0x06: 4, 0x07: 8, 0x0B: 1, 0x1E: 16}


@dataclass(frozen=True)
class _Unit:
    """One program's rows by address. The end of a sequence is a row with line 0."""

    addresses: Ints
    files: Ints
    lines: Ints
    paths: list[tuple[str, str]]
    managed: bool


class DwarfLines:
    def __init__(self, section: SectionReader, managed_code: range) -> None:
        """`section` returns the contents for a name such as `debug_line`."""
        self._section = cache(section)
        self._managed_code = managed_code
        self._units: list[_Unit] = []
        self._offset = 0

    def rows(self, start: int, end: int) -> list[SourceLine]:
        """Return the rows of the first unit that has any in the range."""
        data = self._section("debug_line")
        index = 0
        while data is not None and (index < len(self._units) or self._read_unit(data)):
            unit = self._units[index]
            first, last = unit.addresses.searchsorted((start, end)).tolist()
            # One unit describes all managed code, so a method without rows there has none elsewhere.
            if unit.lines[first:last].any() or (unit.managed and start in self._managed_code):
                columns = (column[first:last].tolist() for column in (unit.addresses, unit.files, unit.lines))
                with data.reading(_WHAT):
                    return [
                        SourceLine(address, _join(*unit.paths[file]), line)
                        for address, file, line in zip(*columns, strict=True)
                    ]
            index += 1
        return []

    def _read_unit(self, data: Buffer) -> bool:
        if self._offset >= len(data):
            return False
        length = data.uint(self._offset, 4, _WHAT)
        with data.reading(_WHAT):
            header = _Header(data.window(self._offset + 4, length, _WHAT), self._section)
            addresses, files, lines = np.frombuffer(_run(header), np.int64).reshape(-1, 3).T
        if len(lines) and (lines.min() < 0 or files.min() < 0):
            raise data.damaged(f"{_WHAT} has a negative line")
        # Where one sequence ends and another starts, the start must come last.
        order = np.lexsort((lines != 0, addresses))
        managed = bool(within(addresses[lines != 0], self._managed_code).any())
        self._units.append(_Unit(addresses[order], files[order], lines[order], header.paths, managed))
        self._offset += 4 + length
        return True


def _join(folder: str, name: str) -> str:
    """Return a path as the compiler's host would write it."""
    if not folder or _ABSOLUTE.match(name):
        return name
    separator = "\\" if "\\" in folder else "/"
    return folder.rstrip(separator) + separator + name


class _Header:
    def __init__(self, unit: Buffer, section: SectionReader) -> None:
        self._unit = unit
        self._section = section
        version = unit.uint(0, 2, _WHAT)
        if not 2 <= version <= 5:
            raise InputError(unit.name, f"a line table of DWARF version {version}", "ilfate reads 2 to 5")
        start = 4 if version == 5 else 2
        length, self.instruction_size = unit.unpack("<IB", start, _WHAT)
        self.program = bytes(unit.window(start + 4 + length, None, _WHAT).view)
        start += 7 if version >= 4 else 6
        self.line_base, self.line_range, self.opcode_base = unit.unpack("<bBB", start, _WHAT)
        if not self.line_range:
            raise unit.damaged(f"{_WHAT} has no line range")
        self.operand_counts = unit.read(start + 3, self.opcode_base - 1, _WHAT)
        self._offset: int = start + 2 + self.opcode_base
        self.paths = self._described_paths() if version == 5 else self._listed_paths()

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

    def _listed_paths(self) -> list[tuple[str, str]]:
        """Before version 5 both lists count from 1, and only `.debug_info` knows folder 0."""
        folders = ["", *iter(self._string, "")]
        paths = [("", "")]
        for name in iter(self._string, ""):
            folder, _time, _size = self._number(), self._number(), self._number()
            paths.append((folders[folder], name))
        return paths

    def _described_paths(self) -> list[tuple[str, str]]:
        folders = [path for path, _ in self._entries()]
        folders[1:] = [_join(folders[0], folder) for folder in folders[1:]]
        return [(folders[folder], name) for name, folder in self._entries()]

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


def _run(header: _Header) -> "array[int]":
    """Return the address, file and line of each row, one after another."""
    code, size, opcode_base = header.program, header.instruction_size, header.opcode_base
    specials = [divmod(opcode - opcode_base, header.line_range) for opcode in range(256)]
    specials = [(advance * size, header.line_base + step) for advance, step in specials]
    rows = array("q")
    emit = rows.extend
    position = address = sequence = 0
    file = line = 1
    end = len(code)
    while position < end:
        opcode = code[position]
        position += 1
        if opcode >= opcode_base:
            advance, step = specials[opcode]
            address += advance
            line += step
            emit((address, file, line))
        elif opcode == _ADVANCE_LINE:
            step, position = signed_leb(code, position)
            line += step
        elif opcode == _ADVANCE_PC:
            advance, position = unsigned_leb(code, position)
            address += advance * size
        elif opcode == _COPY:
            emit((address, file, line))
        elif opcode == _CONST_ADD_PC:
            address += specials[255][0]
        elif opcode == _SET_FILE:
            file, position = unsigned_leb(code, position)
        elif opcode == _FIXED_ADVANCE_PC:
            address += code[position] | code[position + 1] << 8
            position += 2
        elif opcode:
            for _ in range(header.operand_counts[opcode - 1]):
                position = unsigned_leb(code, position)[1]
        else:
            length, position = unsigned_leb(code, position)
            if code[position] == _SET_ADDRESS:
                address = int.from_bytes(code[position + 1 : position + 9], "little") % MAX_ADDRESS
            elif code[position] == _END_SEQUENCE:
                _end_sequence(rows, sequence, address)
                address, file, line, sequence = 0, 1, 1, len(rows)
            position += length
    return rows


def _end_sequence(rows: "array[int]", first: int, address: int) -> None:
    # A row at the very end covers no code, and would pass for the first of the next function.
    while len(rows) > first and rows[-3] == address:
        del rows[-3:]
    if len(rows) > first and rows[first]:
        rows.extend((address, rows[-2], 0))
    else:
        # The linker moves the rows of a function that it dropped to address 0.
        del rows[first:]
