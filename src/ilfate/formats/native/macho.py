"""Mach-O images, universal files and the DWARF file of a dSYM (`mach-o/loader.h`, `fat.h`, `nlist.h`)."""

import uuid
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ilfate.base.arrays import Ints
from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.base.stages import Stages, stored
from ilfate.base.texts import Texts
from ilfate.formats.native.dwarf import line_units, read_eh_frame
from ilfate.formats.native.image import NativeImage
from ilfate.formats.native.sections import (
    Architecture,
    FileRange,
    Section,
    Segment,
    check_addresses,
    unsupported_machine,
    within,
)
from ilfate.formats.native.symbols import LineTable, SymbolFile

_THIN = b"\xcf\xfa\xed\xfe"
_UNIVERSAL = {b"\xca\xfe\xba\xbe": (">I4xII4x", 20), b"\xca\xfe\xba\xbf": (">I4xQQ8x", 32)}

_CPUS: dict[int, Architecture] = {0x01000007: "x64", 0x0100000C: "arm64"}
_MH_OBJECT, _MH_DSYM = 0x1, 0xA
_LC_SYMTAB, _LC_SEGMENT_64, _LC_UUID, _LC_DYLD_CHAINED_FIXUPS = 0x2, 0x19, 0x1B, 0x80000034
_ZERO_FILLED = (0x01, 0x0C, 0x12)
_HAS_INSTRUCTIONS = 0x80000400
_N_SECT, _N_STAB_OR_TYPE = 0x0E, 0xEE
_CHAINED_PTR_64, _CHAINED_PTR_64_OFFSET = 2, 6

_SYMBOL = np.dtype([("name", "<u4"), ("type", "u1"), ("section", "u1"), ("flags", "<u2"), ("value", "<i8")])


def slices(buffer: Buffer) -> dict[Architecture, Buffer]:
    """Return the part of the file for each architecture that we read. There is at least one."""
    what = "the Mach-O header"
    if universal := _UNIVERSAL.get(buffer.read(0, 4, what)):
        layout, size = universal
        rows = [buffer.unpack(layout, 8 + size * n, what) for n in range(buffer.unpack(">I", 4, what)[0])]
    else:
        rows = [(buffer.uint(4, 4, what), 0, len(buffer))]
    found = {_CPUS[cpu]: buffer.window(at, size, "an architecture") for cpu, at, size in rows if cpu in _CPUS}
    if not found:
        raise unsupported_machine(buffer)
    return found


def _slice(buffer: Buffer, architecture: str | None) -> Buffer:
    parts = slices(buffer)
    for name, part in parts.items():
        if name == architecture or len(parts) == 1:
            return part
    choices = " or ".join(f"--rid osx-{name}" for name in parts)
    raise InputError(buffer.name, f"a universal file for {' and '.join(parts)}", f"choose with {choices}")


def _name(field: bytes) -> str:
    return field.partition(b"\0")[0].decode("utf-8", "replace")


class MachFile(NativeImage, SymbolFile):
    """The load commands of one architecture."""

    format = "Mach-O"
    operating_system = "osx"

    def __init__(self, buffer: Buffer, stages: Stages, architecture: str | None) -> None:
        buffer = _slice(buffer, architecture)
        self.buffer, self.stages = buffer, stages
        magic, cpu, kind, count, size = buffer.unpack("<4sI4xIII8x", 0, "the Mach-O header")
        if magic != _THIN or cpu not in _CPUS:
            raise unsupported_machine(buffer)
        if kind == _MH_OBJECT:
            raise InputError(buffer.name, "an object file, not a linked image", "give the published binary")
        self.architecture = _CPUS[cpu]
        self.holds_code = kind != _MH_DSYM
        self.base = self._end = 0
        self._sections: list[Section] = []
        self.segments: list[Segment] = []
        self._file_parts = [FileRange("[headers]", 0, 32 + size)]
        self._commands: dict[int, Buffer] = {}

        commands = buffer.window(32, size, "the load commands")
        for _ in range(count):
            code, size = commands.unpack("<II", 0, "a load command")
            self._commands[code] = commands.window(8, size - 8, "a load command")
            if code == _LC_SEGMENT_64:
                self._add_segment(self._commands[code])
            commands = commands.window(size, None, "a load command")
        self.size = self._end - self.base
        self.sections = [
            each for each in self._sections if not each.name.startswith(("__debug_", "__apple_"))
        ]
        command = self._commands.get(_LC_UUID)
        self.build_id = (
            None if command is None else str(uuid.UUID(bytes=command.read(0, 16, "the UUID"))).upper()
        )

    def _add_segment(self, command: Buffer) -> None:
        name, address, size, offset, file_size, access, count = command.unpack("<16sQQQQ4xII", 0, "a segment")
        segment = _name(name)
        check_addresses(self.buffer, address, max(size, file_size), f"segment {segment}")
        self.buffer.check(offset, file_size, f"segment {segment}")
        self.segments.append(Segment(address, offset, file_size, bool(access & 4)))
        self._end = max(self._end, address + size)
        if segment == "__TEXT":
            self.base = address
        if not count:
            self._file_parts.append(FileRange(segment, offset, file_size))
        for n in range(count):
            name, address, size, offset, flags = command.unpack("<16s16xQQI12xI", 64 + 80 * n, "a section")
            check_addresses(self.buffer, address, size, "a section")
            kept = 0 if flags & 0xFF in _ZERO_FILLED or not offset else size
            section = Section(_name(name), address, size, offset, kept, bool(flags & _HAS_INSTRUCTIONS))
            self._sections.append(section)
            self._file_parts.append(FileRange(f"{segment},{section.name}", offset, kept))

    def _section(self, name: str) -> Buffer | None:
        found = next((section for section in self._sections if section.name == name), None)
        return (
            None
            if found is None
            else self.buffer.window(found.file_offset, found.file_size, f"section {name}")
        )

    @cached_property
    @stored
    def has_symbols(self) -> bool:
        # A stripped image keeps its exports, and those are managed code too.
        return any("S_P_CoreLib_" in name for name in self.code_symbols.names)

    def pointer(self, address: int) -> int:
        fixup = super().pointer(address)
        if self._pointer_format is None or not fixup:
            return fixup
        target = fixup & (1 << 36) - 1
        return target if self._pointer_format == _CHAINED_PTR_64 else self.base + target

    @cached_property
    def _pointer_format(self) -> int | None:
        """The format of chained fixups (`mach-o/fixup-chains.h`); None where pointers are stored plain."""
        what = "the chained fixups"
        command = self._commands.get(_LC_DYLD_CHAINED_FIXUPS)
        if command is None:
            return None
        offset, size = command.unpack("<II", 0, what)
        fixups = self.buffer.window(offset, size, what)
        starts = fixups.window(fixups.uint(4, 4, what), None, what)
        offsets = starts.array("<u4", 4, starts.uint(0, 4, what), what)
        found = next((starts.uint(int(offset) + 6, 2, what) for offset in offsets if offset), None)
        if found not in (None, _CHAINED_PTR_64, _CHAINED_PTR_64_OFFSET):
            raise InputError(self.buffer.name, f"pointers of the unknown format {found}", "give its dSYM too")
        return found

    def _unwind_entries(self) -> Ints:
        """Compact entries have no end, so each entry is taken to reach the next."""
        starts, flags = self._compact_entries()
        for section in (section for section in self.sections if section.name == "__eh_frame"):
            table = self.read(section.address, section.size, "the unwind table")
            full = read_eh_frame(table, section.address, self.managed_code)
            starts, flags = np.append(starts, full[0]), np.append(flags, full[2])
        starts, rows = np.unique(starts, return_index=True)
        return np.stack((starts, np.append(starts, [self.managed_code.stop])[1:], flags[rows]))

    def _compact_entries(self) -> tuple[Ints, Ints]:
        """Return managed code's part of the LSDA index (`mach-o/compact_unwind_encoding.h`)."""
        what = "the compact unwind table"
        table = self._section("__unwind_info")
        if table is None:
            raise self.buffer.damaged("no unwind table")
        index, count = table.unpack("<II", 20, what)
        first, last = (table.uint(index + 12 * n + 8, 4, what) for n in (0, count - 1))
        pairs = table.array("<u4", first, (last - first) // 8 * 2, what).astype(np.int64) + self.base
        managed = within(pairs[0::2], self.managed_code)
        return pairs[0::2][managed], pairs[1::2][managed]

    def _line_units(self) -> Iterator[LineTable]:
        return line_units(lambda name: self._section(f"__{name}"))

    def _symbols(self, executable: bool) -> tuple[Texts, Ints, Ints]:
        what = "the symbol table"
        command = self._commands.get(_LC_SYMTAB)
        offset, count, strings, size = (0, 0, 0, 0) if command is None else command.unpack("<4I", 0, what)
        rows = self.buffer.array(_SYMBOL, offset, count, what)
        # Sections are numbered from 1.
        wanted = [n for n, section in enumerate(self._sections, 1) if section.executable == executable]
        rows = rows[(rows["type"] & _N_STAB_OR_TYPE == _N_SECT) & np.isin(rows["section"], wanted)]
        names = Texts.in_table(self.buffer.window(strings, size, what), rows["name"].astype(np.int64))
        return names.without("_"), rows["value"], np.zeros(len(rows), np.int64)
