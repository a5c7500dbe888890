"""DWARF line programs, versions 2 to 5 (DWARF 5, section 6.2). A unit is run when an address needs it."""

import re
from collections.abc import Callable
from functools import cache, cached_property
from typing import Protocol, TypeAlias

import numpy as np

from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.formats.native.leb128 import unsigned_leb
from ilfate.formats.native.line_program import LineProgram, run_line_program
from ilfate.formats.native.sections import Architecture, within
from ilfate.formats.native.symbols import SourceLine, SymbolFile

SectionReader: TypeAlias = Callable[[str], Buffer | None]

_WHAT = "the line table"
_ABSOLUTE = re.compile(r"(?:[A-Za-z]:)?[/\\]")
_PATH, _DIRECTORY_INDEX = 1, 2
_FORM_STRING, _FORM_UDATA = 0x08, 0x0F
_STRING_SECTIONS = {0x0E: "debug_str", 0x1F: "debug_line_str"}
_FIXED_FORMS = {0x05: 2, 0x06: 4, 0x07: 8, 0x0B: 1, 0x1E: 16}


class _Unit:
    """One program's rows by address. The end of a sequence is a row with line 0."""

    def __init__(self, header: "_Header", managed_code: range) -> None:
        self._header = header
        addresses, files, lines = run_line_program(header.program)
        # Where one sequence ends and another starts, the start must come last.
        order = np.lexsort((lines != 0, addresses))
        self._addresses, self._files, self._lines = addresses[order], files[order], lines[order]
        self.span = range(int(addresses.min()), int(addresses.max())) if len(addresses) else range(0)
        self.is_managed = bool(within(addresses[lines != 0], managed_code).any())

    def rows(self, start: int, end: int) -> list[SourceLine]:
        first, last = self._addresses.searchsorted((start, end)).tolist()
        columns = (column[first:last].tolist() for column in (self._addresses, self._files, self._lines))
        return [
            SourceLine(address, self._header.path(file), line)
            for address, file, line in zip(*columns, strict=True)
        ]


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
            rows = unit.rows(start, end) if start < unit.span.stop and end > unit.span.start else []
            # One unit describes all managed code, so a method without rows there has none elsewhere.
            if (unit.is_managed and start in self._managed_code) or (rows and any(row.line for row in rows)):
                return rows
            index += 1
        return []

    def _read_unit(self, data: Buffer) -> bool:
        if self._offset >= len(data):
            return False
        length = data.uint(self._offset, 4, _WHAT)
        header = _Header(data.window(self._offset + 4, length, _WHAT), self._section)
        self._units.append(_Unit(header, self._managed_code))
        self._offset += 4 + length
        return True


class Container(Protocol):
    """An ELF or Mach-O file."""

    buffer: Buffer
    architecture: Architecture
    base: int

    @property
    def build_id(self) -> str | None: ...
    @property
    def managed_code(self) -> range: ...
    def section_data(self, name: str) -> Buffer | None: ...


class DwarfSymbols(SymbolFile):
    """A symbol file whose lines are in sections that are named `prefix` and then `debug_line` or the like."""

    def __init__(self, file: Container, prefix: str) -> None:
        self._container = file
        self.buffer, self.architecture, self.base = file.buffer, file.architecture, file.base
        self._lines = DwarfLines(lambda name: file.section_data(prefix + name), file.managed_code)

    @property
    def build_id(self) -> str | None:
        return self._container.build_id

    @property
    def managed_code(self) -> range:
        return self._container.managed_code

    def _rows(self, start: int, end: int) -> list[SourceLine]:
        return self._lines.rows(start, end)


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
        length, instruction_size = unit.unpack("<IB", start, _WHAT)
        code = unit.window(start + 4 + length, None, _WHAT).view
        start += 7 if version >= 4 else 6
        line_base, line_range, opcode_base = unit.unpack("<bBB", start, _WHAT)
        if not line_range:
            raise unit.damaged(f"{_WHAT} has no line range")
        operand_counts = unit.read(start + 3, opcode_base - 1, _WHAT)
        self.program = LineProgram(code, instruction_size, line_base, line_range, operand_counts)
        self._version = version
        self._offset: int = start + 2 + opcode_base
        self.path = cache(self._path)

    def _path(self, file: int) -> str:
        if not 0 <= file < len(self._paths):
            raise self._unit.damaged(f"{_WHAT} names a file that it does not list")
        return _join(*self._paths[file])

    @cached_property
    def _paths(self) -> list[tuple[str, str]]:
        with self._unit.reading(_WHAT):
            return self._described_paths() if self._version == 5 else self._listed_paths()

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
