"""Windows PDBs: procedures, public symbols and lines (LLVM's "The PDB File Format", and `cvinfo.h`)."""

import struct
import uuid
from collections.abc import Collection, Iterator
from functools import cached_property

import numpy as np
from msgspec import Struct

from ilfate.base.arrays import Ints, spans
from ilfate.base.buffer import Buffer
from ilfate.base.stages import Stages
from ilfate.base.texts import Texts
from ilfate.formats.columns import gather
from ilfate.formats.native.sections import PE_EXECUTABLE, PE_MACHINES, Section, unsupported_machine, within
from ilfate.formats.native.symbols import LineTable, SymbolFile
from ilfate.formats.pe import pdb_id

_ABSENT = 0xFFFFFFFF
_INFO_STREAM, _DBI_STREAM, _NO_STREAM = 1, 3, 0xFFFF
_SECTION_HEADERS_SLOT = 5
_S_COFFGROUP = 0x1137
_PROCEDURES = frozenset((0x110F, 0x1110, 0x1146, 0x1147))
_PROCEDURE_NAME, _PUBLIC_NAME = 39, 14
_RECORD = struct.Struct("<HH")
_LINES, _FILE_CHECKSUMS = 0xF2, 0xF4
_HIDDEN_LINES = (0xF00F00, 0xFEEFEE)
_TABLE_HEADER = _BLOCK_HEADER = 12
_DIRECTORY, _DBI, _SYMBOL, _LINE = (
    "the stream directory",
    "the DBI stream",
    "a symbol record",
    "the line table",
)


class _MultiStreamFile:
    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer
        block_size, block_count, size, map_block = buffer.unpack("<I4xII4xI", 32, "the PDB header")
        if block_size < 512:
            raise buffer.damaged("an impossible block size")
        buffer.check(0, block_size * block_count, "the last block")
        self._block_size: int = block_size
        blocks = buffer.array("<u4", map_block * block_size, -(-size // block_size), _DIRECTORY)
        directory = self._join(blocks.astype(np.int64), size)

        count = directory.uint(0, 4, _DIRECTORY)
        self._sizes = directory.array("<u4", 4, count, _DIRECTORY).astype(np.int64)
        self._sizes[self._sizes == _ABSENT] = 0
        self._firsts = np.concatenate(([0], np.cumsum(-(-self._sizes // block_size))))
        if self._firsts[-1] > block_count:
            raise buffer.damaged("the streams are larger than the file")
        self._blocks = directory.array("<u4", 4 + 4 * count, int(self._firsts[-1]), _DIRECTORY).astype(
            np.int64
        )

    def stream(self, number: int, offset: int = 0, size: int | None = None) -> Buffer:
        """Return a stream, or part of one. It is copied only if its blocks are scattered."""
        if number >= len(self._sizes):
            raise self._buffer.damaged(f"stream {number} is missing")
        end = int(self._sizes[number]) if size is None else offset + size
        if not offset <= end <= self._sizes[number]:
            raise self._buffer.damaged(f"stream {number} is too short")
        skipped, lead = divmod(offset, self._block_size)
        first = int(self._firsts[number])
        blocks = self._blocks[first + skipped : first + -(-end // self._block_size)]
        return self._join(blocks, lead + end - offset).window(lead, None, "a stream")

    def _join(self, blocks: Ints, size: int) -> Buffer:
        self._buffer.check(0, size, "a stream")
        firsts = np.flatnonzero(np.diff(blocks, prepend=-2) != 1)
        lengths = np.diff(firsts, append=len(blocks))
        runs = [
            self._buffer.window(block * self._block_size, length * self._block_size, "a stream")
            for block, length in zip(blocks[firsts].tolist(), lengths.tolist(), strict=True)
        ]
        whole = runs[0] if len(runs) == 1 else Buffer(b"".join(run.view for run in runs), self._buffer.name)
        return whole.window(0, size, "a stream")


class _Module(Struct, frozen=True):
    """An object file. Its stream holds symbols, lines in an older form, and then C13 lines."""

    name: str
    stream: int
    symbols_size: int
    lines_offset: int
    lines_size: int


class PdbFile(SymbolFile):
    operating_system = "win"

    def __init__(self, buffer: Buffer, stages: Stages, base: int) -> None:
        self.buffer, self.stages, self.base = buffer, stages, base
        self._file = _MultiStreamFile(buffer)
        dbi = self._file.stream(_DBI_STREAM)
        age, self._publics_stream, self._records_stream, *sizes, machine = dbi.unpack(
            "<8xI4xH2xH2x5I8xI2xH4x", 0, _DBI
        )
        if machine not in PE_MACHINES:
            raise unsupported_machine(buffer)
        self.architecture = PE_MACHINES[machine]
        self._module_table = dbi.window(64, sizes[0], _DBI)
        headers = self._file.stream(dbi.uint(64 + sum(sizes) + 2 * _SECTION_HEADERS_SLOT, 2, _DBI))
        self.sections = [self._section(headers, offset) for offset in range(0, len(headers), 40)]
        # Sections are numbered from 1. What lies in none gets an address that no lookup reaches.
        self._section_addresses = np.full(max(1 << 16, len(self.sections) + 1), -(1 << 40))
        self._section_addresses[1 : len(self.sections) + 1] = [section.address for section in self.sections]
        # Tools that add a stream later raise the info stream's age; the image matches the DBI stream's.
        guid = self._file.stream(_INFO_STREAM).read(12, 16, "the PDB's GUID")
        self.build_id = pdb_id(uuid.UUID(bytes_le=guid), age)

    def _section(self, headers: Buffer, offset: int) -> Section:
        name, size, rva, flags = headers.unpack("<8sII20xI", offset, "a section header")
        name = name.rstrip(b"\0").decode("utf-8", "replace")
        return Section(name, self.base + rva, size, 0, 0, bool(flags & PE_EXECUTABLE))

    @cached_property
    def _modules(self) -> list[_Module]:
        table, modules, offset = self._module_table, [], 0
        while offset < len(table):
            stream, symbols, old_lines, lines = table.unpack("<34xHIII", offset, _DBI)
            name = table.cstring(offset + 64, "a module's name")
            modules.append(_Module(name, stream, symbols, symbols + old_lines, lines))
            offset += 64
            for _ in ("module name", "object file name"):
                offset = (table.find(b"\0", offset) or len(table)) + 1
            offset = (offset + 3) & ~3
        if sum(module.symbols_size + module.lines_size for module in modules) > len(self.buffer):
            raise table.damaged("the modules are larger than the file")
        return modules

    def _module_symbols(self, module: _Module) -> Buffer:
        if module.stream == _NO_STREAM:
            return Buffer(b"", self.buffer.name)
        return self._file.stream(module.stream, 0, module.symbols_size)

    @cached_property
    def managed_code(self) -> range:
        """The linker lists the groups that it merged into each section."""
        for module in self._modules:
            if module.name == "* Linker *":
                data = self._module_symbols(module)
                for offset in _records(data, (_S_COFFGROUP,)):
                    size, distance, section = data.unpack("<I4xIH", offset + 4, _SYMBOL)
                    if data.cstring(offset + 18, _SYMBOL) == ".managedcode$I":
                        start = int(self._section_addresses[section]) + distance
                        return range(start, start + size)
        return range(0)

    def _symbols(self, executable: bool) -> tuple[Texts, Ints, Ints]:
        """Procedures have sizes. Public symbols add data, stubs, and the exported names of methods."""
        wanted = [n for n, section in enumerate(self.sections, 1) if section.executable == executable]
        names: list[str] = []
        columns = [np.zeros((2, 0), np.int64)]
        for module in self._modules:
            data = self._module_symbols(module)
            records = np.fromiter(_records(data, _PROCEDURES), np.int64)
            records, addresses = self._located(data, records, 32, wanted)
            names += _names(data, records, _PROCEDURE_NAME)
            columns.append(np.stack((addresses, gather(data, records + 16, "<u4", _SYMBOL))))
        addresses, sizes = np.concatenate(columns, axis=1)

        data = self._file.stream(self._records_stream)
        records, places = self._located(data, self._public_records(), 8, wanted)
        _, group, counts = np.unique(places, return_inverse=True, return_counts=True)
        new = ~np.isin(places, addresses) | ((counts[group] > 1) & within(places, self.managed_code))
        known = set(names)
        publics = _names(data, records[new], _PUBLIC_NAME)
        places = places[new][[name not in known for name in publics]]
        names += [name for name in publics if name not in known]
        return Texts.of(names), np.append(addresses, places), np.append(sizes, np.zeros_like(places))

    def _located(self, data: Buffer, records: Ints, field: int, sections: list[int]) -> tuple[Ints, Ints]:
        """Return the records in `sections`, and their addresses. At `field` lie an offset and a section."""
        numbers = gather(data, records + field + 4, "<u2", _SYMBOL)
        kept = np.isin(numbers, sections)
        distances = gather(data, records[kept] + field, "<u4", _SYMBOL)
        return records[kept], self._section_addresses[numbers[kept]] + distances

    def _public_records(self) -> Ints:
        what = "the public symbols"
        hash_size, map_size = self._file.stream(self._publics_stream, 0, 8).unpack("<II", 0, what)
        address_map = self._file.stream(self._publics_stream, 28 + hash_size, map_size)
        return address_map.array("<u4", 0, map_size // 4, what).astype(np.int64)

    @cached_property
    def _file_names(self) -> Buffer:
        """The stream called `/names`, which the info stream's table of named streams points to."""
        what = "the named streams"
        info = self._file.stream(_INFO_STREAM)
        names = info.window(32, info.uint(28, 4, what), what)
        count = info.uint(32 + len(names), 4, what)
        offset = 40 + len(names)
        for _ in ("present", "deleted"):
            offset += 4 + 4 * info.uint(offset, 4, what)
        for name, stream in struct.iter_unpack("<II", info.read(offset, 8 * count, what)):
            if names.cstring(name, what) == "/names":
                return self._file.stream(stream, 12)
        raise info.damaged("no table of file names")

    def _line_units(self) -> Iterator[LineTable]:
        taken: set[int] = set()
        for module in self._modules:
            if module.stream != _NO_STREAM and module.lines_size:
                data = self._file.stream(module.stream, module.lines_offset, module.lines_size)
                with data.reading(_LINE):
                    yield self._c13_lines(data, taken)

    def _c13_lines(self, data: Buffer, taken: set[int]) -> LineTable:
        """Each function has a table, with a block of rows for each file."""
        view, blocks, checksums, end = data.view, [], data.window(0, 0, _LINE), 0
        while end < len(data):
            kind, size = struct.unpack_from("<II", view, end)
            offset, stop, end = end + 8, end + 8 + size, end + 8 + (size + 3 & ~3)
            if kind == _FILE_CHECKSUMS:
                checksums = data.window(offset, size, _LINE)
            elif kind == _LINES and size > _TABLE_HEADER:
                distance, section = struct.unpack_from("<IH", view, offset)
                start = self._section_addresses.item(section) + distance
                offset = stop if start in taken else offset + _TABLE_HEADER
                taken.add(start)
                while offset < stop:
                    file, count, size = struct.unpack_from("<III", view, offset)
                    if not _BLOCK_HEADER + 8 * count <= size <= min(stop, len(data)) - offset:
                        raise data.damaged(f"{_LINE} is malformed")
                    blocks.append((start, file, offset + _BLOCK_HEADER, count))
                    offset += size
        starts, files, offsets, counts = np.array(blocks, np.int64).reshape(-1, 4).T
        files, numbers = np.unique(files, return_inverse=True)
        names = gather(checksums, files, "<u4", _LINE).tolist()
        paths = [self._file_names.cstring(name, "a source file's name") for name in names]
        rows = np.repeat(offsets, counts) + 8 * spans(np.zeros_like(counts), counts)
        addresses = np.repeat(starts, counts) + gather(data, rows, "<u4", _LINE)
        lines = gather(data, rows + 4, "<u4", _LINE) & 0xFFFFFF
        return LineTable(addresses, np.repeat(numbers, counts), lines * ~np.isin(lines, _HIDDEN_LINES), paths)


def _records(data: Buffer, kinds: Collection[int]) -> Iterator[int]:
    """Yield the offset of each top-level symbol record of these kinds."""
    view, offset, end = data.view, 4, len(data)
    with data.reading(_SYMBOL):
        while offset < end:
            length, kind = _RECORD.unpack_from(view, offset)
            if kind in kinds:
                yield offset
            following = offset + 2 + length
            if kind in _PROCEDURES:
                # Skip its locals: it holds the offset of the record that closes it.
                following = max(following, struct.unpack_from("<I", view, offset + 8)[0])
            offset = following


def _names(data: Buffer, records: Ints, field: int) -> list[str]:
    """Return the name that starts `field` bytes into each record."""
    ends = records + 2 + gather(data, records, "<u2", _SYMBOL)
    if (ends - records).sum() > len(data):
        raise data.damaged("symbol records overlap")
    view, bounds = data.view, zip((records + field).tolist(), ends.tolist(), strict=True)
    return [str(view[start:end], "utf-8", "replace").partition("\0")[0] for start, end in bounds]
