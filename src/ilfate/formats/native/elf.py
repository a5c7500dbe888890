"""ELF images and their `.dbg` files (System V ABI, chapters 4 and 5)."""

import struct
import zlib
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct

from ilfate.base.arrays import Ints
from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.base.limits import is_bomb
from ilfate.base.stages import Stages
from ilfate.base.texts import Texts
from ilfate.formats.native.image import NativeImage
from ilfate.formats.native.sections import (
    Architecture,
    FileRange,
    Section,
    Segment,
    check_addresses,
    unsupported_machine,
)
from ilfate.formats.native.symbols import LineTable, SymbolFile

if TYPE_CHECKING:
    from ilfate.formats.native.call_frames import CallFrames

_MACHINES: dict[int, Architecture] = {62: "x64", 183: "arm64"}
_RELATIVE = {"x64": 8, "arm64": 1027}
_ET_REL = 1
_ET_CORE = 4
_PT_LOAD = 1
_SHT_SYMTAB, _SHT_RELA, _SHT_NOBITS = 2, 4, 8
_SHF_ALLOC, _SHF_EXECINSTR, _SHF_TLS, _SHF_COMPRESSED = 0x2, 0x4, 0x400, 0x800
_STT_FUNC = 2
_ELFCOMPRESS_ZLIB = 1

_SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("value", "<i8"), ("size", "<i8")]
)
_RELOCATION = np.dtype([("offset", "<i8"), ("info", "<i8"), ("addend", "<i8")])


class _SectionHeader(Struct, frozen=True):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int

    @property
    def file_size(self) -> int:
        return 0 if self.type in (0, _SHT_NOBITS) else self.size

    @property
    def executable(self) -> bool:
        return bool(self.flags & _SHF_EXECINSTR)

    @property
    def loaded(self) -> bool:
        # Thread-local zeros take no addresses: the next section has the same ones.
        return bool(self.flags & _SHF_ALLOC) and not (self.flags & _SHF_TLS and self.type == _SHT_NOBITS)


class ElfFile(NativeImage, SymbolFile):
    format = "ELF"

    def __init__(self, buffer: Buffer, stages: Stages) -> None:
        self.buffer, self.stages = buffer, stages
        identity, kind, machine, programs, sections, program_count, section_count, names = buffer.unpack(
            "<4x2s10xHH12xQQ8xH2xHH", 0, "the ELF header"
        )
        if identity != b"\x02\x01" or machine not in _MACHINES:
            raise unsupported_machine(buffer)
        if kind == _ET_REL:
            raise InputError(buffer.name, "an object file, not a linked image", "give the published binary")
        if kind == _ET_CORE:
            raise InputError(buffer.name, "a core dump, not a build", "run 'ilfate symbolicate BUILD CORE'")
        self.architecture = _MACHINES[machine]
        tables = (0, 64), (programs, 56 * program_count), (sections, 64 * section_count)
        self._file_parts = [FileRange("[headers]", *table) for table in tables]
        self._read_sections(buffer.read(sections, 64 * section_count, "the section table"), names)

        rows = struct.iter_unpack("<IIQQ8xQQ8x", buffer.read(programs, 56 * program_count, "a segment"))
        loads = [row[1:] for row in rows if row[0] == _PT_LOAD]
        self.segments = [Segment(at, offset, size, bool(flags & 1)) for flags, offset, at, size, _ in loads]
        self.base = min((at for _, _, at, _, _ in loads), default=0)
        self.size = max((at + size for _, _, at, _, size in loads), default=0) - self.base
        check_addresses(buffer, self.base, self.size, "a segment")
        # A `.dbg` keeps the image's sections, but not their contents.
        self.holds_code = not self.sections or any(s.executable and s.file_size for s in self.sections)
        for segment in self.segments if self.holds_code else ():
            buffer.check(segment.file_offset, segment.file_size, "a segment")

        # A program names musl's loader; a library names only the C library.
        marks = (self._section(".interp"), b"/ld-musl-"), (self._section(".dynstr"), b"\0libc.musl-")
        is_musl = any(data is not None and data.find(mark) is not None for data, mark in marks)
        self.operating_system, self.build_id = "linux-musl" if is_musl else "linux", None
        if note := self._section(".note.gnu.build-id"):
            name_size, size = note.unpack("<II", 0, "the build id")
            self.build_id = note.read(12 + (name_size + 3) // 4 * 4, size, "the build id").hex() or None
        if link := self._section(".gnu_debuglink"):
            self.symbol_file_name = link.cstring(0, "the debug link").rpartition("/")[2]

    def _read_sections(self, table: bytes, name_table: int) -> None:
        self._headers = headers = [_SectionHeader(*row) for row in struct.iter_unpack("<IIQQQQI20x", table)]
        self._symtab = next((header for header in headers if header.type == _SHT_SYMTAB), None)
        self._named: dict[str, _SectionHeader] = {}
        self.sections = []
        if not headers:
            return
        with self.buffer.reading("the section table"):
            strings = self._contents(headers[name_table], "the names of the sections")
        names = strings.cstrings(np.array([header.name for header in headers]), "a section's name")
        for name, header in zip(names, headers, strict=True):
            check_addresses(self.buffer, header.address, header.size, f"section {name}")
            self._contents(header, f"section {name}")
            self._named.setdefault(name, header)
            place = header.offset, header.file_size
            self._file_parts.append(FileRange(name, *place))
            if header.loaded:
                self.sections.append(Section(name, header.address, header.size, *place, header.executable))

    def _contents(self, header: _SectionHeader, what: str) -> Buffer:
        return self.buffer.window(header.offset if header.file_size else 0, header.file_size, what)

    def _section(self, name: str) -> Buffer | None:
        """Return a section's contents, unpacked if they are compressed."""
        header = self._named.get(name)
        if header is None or not header.file_size:
            return None
        data = self._contents(header, f"section {name}")
        return _unpack(data, f"section {name}") if header.flags & _SHF_COMPRESSED else data

    @property
    def has_symbols(self) -> bool:
        return self._symtab is not None and bool(self.code_symbols.managed.any())

    def pointer(self, address: int) -> int:
        # lld leaves zero in the file, and the value in the relocation alone.
        return super().pointer(address) or self._addends.get(address, 0)

    @cached_property
    def _addends(self) -> dict[int, int]:
        header = self._named.get(".rela.dyn")
        if header is None or header.type != _SHT_RELA:
            return {}
        rows = self.buffer.array(_RELOCATION, header.offset, header.size // 24, "the relocations")
        rows = rows[rows["info"] == _RELATIVE[self.architecture]]
        return dict(zip(rows["offset"].tolist(), rows["addend"].tolist(), strict=True))

    def _unwind_entries(self) -> Ints:
        from ilfate.formats.native.dwarf import read_eh_frame

        if (header := self._named.get(".eh_frame")) is None:
            raise self.buffer.damaged("no unwind table")
        return read_eh_frame(self._contents(header, "the unwind table"), header.address, self.managed_code)

    @cached_property
    def call_frames(self) -> "CallFrames | None":
        from ilfate.formats.native.call_frames import CallFrames

        index, table = self._section(".eh_frame_hdr"), self._section(".eh_frame")
        if index is None or table is None:
            return None
        return CallFrames(
            index, self._named[".eh_frame_hdr"].address, table, self._named[".eh_frame"].address
        )

    @cached_property
    def exports(self) -> list[tuple[str, range]]:
        """The names that survive stripping, with their addresses."""
        table, strings = self._section(".dynsym"), self._section(".dynstr")
        if table is None or strings is None:
            return []
        rows = table.array(_SYMBOL, 0, len(table) // 24, "the exports")
        rows = rows[rows["section"] != 0]
        names = strings.cstrings(rows["name"].astype(np.int64), "an export's name")
        places = zip(names, rows["value"].tolist(), rows["size"].tolist(), strict=True)
        return [(name, range(start, start + size)) for name, start, size in places]

    def _line_units(self) -> Iterator[LineTable]:
        from ilfate.formats.native.dwarf import line_units

        return line_units(lambda name: self._section(f".{name}"))

    def _symbols(self, executable: bool) -> tuple[Texts, Ints, Ints]:
        table, headers = self._symtab, self._headers
        if table is None or table.link >= len(headers):
            raise self.buffer.damaged("no symbol table")
        rows = self.buffer.array(_SYMBOL, table.offset, table.size // 24, "the symbol table")
        wanted = np.zeros(1 << 16, np.bool_)
        wanted[: len(headers)] = [h.loaded and h.executable == executable for h in headers]
        rows = rows[wanted[rows["section"]] & (rows["info"] & 0x0F <= _STT_FUNC) & (rows["name"] != 0)]
        strings = self._contents(headers[table.link], "the names of the symbols")
        return Texts.in_table(strings, rows["name"].astype(np.int64)), rows["value"], rows["size"]


def _unpack(data: Buffer, what: str) -> Buffer:
    method, size = data.unpack("<I4xQ8x", 0, what)
    if method != _ELFCOMPRESS_ZLIB:
        cause = f"{what} has a compression other than zlib"
        raise InputError(data.name, cause, "run objcopy --decompress-debug-sections on it")
    if is_bomb(len(data), size):
        raise data.damaged(f"{what} unpacks to far more than a real one does")
    try:
        unpacked = zlib.decompressobj().decompress(data.view[24:], size + 1)
    except zlib.error as error:
        raise data.damaged(f"{what} cannot be unpacked") from error
    if len(unpacked) != size:
        raise data.damaged(f"{what} unpacks to the wrong size")
    return Buffer(unpacked, data.name)
