"""Metadata tables and heaps (ECMA-335 II.24), as numpy columns over the file."""

import uuid
from collections.abc import Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ilfate.base.arrays import Bytes, Ints
from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.formats.columns import uint32_at
from ilfate.formats.ecma335.schema import CODED_INDEXES, COLUMNS, RID_MASK, Table, tag_bits
from ilfate.formats.pe import Directory, PeFile

MAGIC = b"BSJB"
_WIDE_HEAP_FLAGS = {"string": 0x01, "guid": 0x02, "blob": 0x04}
_EXTRA_DATA_FLAG = 0x40
_EMPTY = b"\0"

Octets: TypeAlias = bytes | memoryview


def compressed_uint(data: Octets, position: int) -> tuple[int, int]:
    """Return a compressed unsigned integer (II.23.2) and the position after it.

    Raises IndexError past the end, so call it under `Buffer.reading`.
    """
    first = data[position]
    if first < 0x80:
        return first, position + 1
    if first < 0xC0:
        return (first & 0x3F) << 8 | data[position + 1], position + 2
    high = (first & 0x1F) << 24 | data[position + 1] << 16
    return high | data[position + 2] << 8 | data[position + 3], position + 4


def compressed_int(data: Octets, position: int) -> tuple[int, int]:
    """Return a compressed signed integer, whose sign is its lowest bit, and the position after it."""
    value, end = compressed_uint(data, position)
    bits = {1: 6, 2: 13, 4: 28}[end - position]
    return (value >> 1) - ((value & 1) << bits), end


def compressed_uints_at(data: Bytes, offsets: Ints) -> tuple[Ints, Ints]:
    """Return the compressed number at each offset, and the offset after it. Nothing is checked."""
    word = uint32_at(data, offsets).astype(np.uint32).byteswap().astype(np.int64)
    forms = [word >> 31 == 0, word >> 30 == 2]
    values = np.select(forms, [word >> 24, word >> 16 & 0x3FFF], word & 0x1FFFFFFF)
    return values, offsets + np.select(forms, [1, 2], 4)


def counted_ranges(data: Bytes, offsets: Ints) -> tuple[Ints, Ints]:
    """Return the start and end of what follows the compressed length at each offset."""
    lengths, starts = compressed_uints_at(data, offsets)
    return starts, starts + lengths


def cli_header(pe: PeFile) -> Buffer:
    """Return the CLI header (II.25.3.3) of a managed PE file."""
    header = pe.directory(Directory.CLI)
    if header is None:
        raise InputError(pe.buffer.name, "a native file, with no .NET metadata", "give a managed assembly")
    return header


class Metadata:
    """The metadata of an assembly, an mstat or a portable PDB.

    Every column is indexed by row number, so it has an unused first cell. Indexes into other tables are
    checked as a column is first read, and coded ones come back as tokens (0 for none).
    """

    def __init__(self, root: Buffer) -> None:
        if not root.startswith(MAGIC):
            raise root.damaged("no metadata signature")
        self.buffer = root
        self.streams = self._read_streams()
        tables = self.streams.get("#~") or self.streams.get("#-")
        if tables is None:
            raise root.damaged("no metadata tables")
        self._tables = tables
        self._heap_flags, present = tables.unpack("<6xBxQ", 0, "the table header")
        self._counts = self._read_counts(tables, 24, present)
        if any(self.count(table) for table in (Table.FieldPtr, Table.MethodPtr, Table.ParamPtr)):
            raise InputError(root.name, "holds edit-and-continue metadata", "build it again")
        # A portable PDB indexes its assembly's tables, and so repeats their sizes.
        self._index_counts = dict(self._counts)
        if pdb := self.streams.get("#Pdb"):
            self._index_counts |= self._read_counts(pdb, 32, pdb.uint(24, 8, "the PDB header"))
        self._layouts = self._lay_out(
            24 + 4 * len(self._counts) + 4 * bool(self._heap_flags & _EXTRA_DATA_FLAG)
        )
        self._columns: dict[tuple[Table, str], Ints] = {}
        self._cells: dict[tuple[Table, str], list[int]] = {}

    @classmethod
    def of(cls, pe: PeFile) -> "Metadata":
        rva, size = cli_header(pe).unpack("<II", 8, "the CLI header")
        return cls(pe.at(rva, size, "the metadata"))

    def _read_streams(self) -> dict[str, Buffer]:
        root, what = self.buffer, "the metadata root"
        position = 16 + root.uint(12, 4, what)
        count = root.uint(position + 2, 2, what)
        position += 4
        streams = {}
        for _ in range(min(count, 16)):
            offset, size = root.unpack("<II", position, what)
            name = root.cstring(position + 8, "a stream's name")
            streams[name] = root.window(offset, size, "a metadata stream")
            position += 8 + (len(name) + 4 & ~3)
        return streams

    def _read_counts(self, stream: Buffer, offset: int, present: int) -> dict[Table, int]:
        tables = [table for table in Table if present >> table & 1]
        if len(tables) != present.bit_count():
            raise stream.damaged("an unknown metadata table")
        counts = stream.unpack(f"<{len(tables)}I", offset, "the table sizes")
        if max(counts, default=0) > RID_MASK:
            raise stream.damaged("an impossible table size")
        return dict(zip(tables, counts, strict=True))

    def _lay_out(self, position: int) -> dict[Table, tuple[int, int, dict[str, tuple[int, int]]]]:
        """Return each table's offset, its row size, and the offset and width of each column."""
        widths: dict[str, int] = {}
        layouts = {}
        for table, count in self._counts.items():
            row_size, fields = 0, {}
            for name, kind in COLUMNS[table].items():
                width = widths.get(kind) or widths.setdefault(kind, self._width(kind))
                fields[name] = row_size, width
                row_size += width
            layouts[table] = position, row_size, fields
            position += row_size * count
        self._tables.check(0, position, "a metadata table")
        return layouts

    def _width(self, kind: str) -> int:
        if kind in ("u2", "u4"):
            return int(kind[1])
        if kind in _WIDE_HEAP_FLAGS:
            return 4 if self._heap_flags & _WIDE_HEAP_FLAGS[kind] else 2
        if kind in CODED_INDEXES:
            largest = max(self._index_count(table) for table in CODED_INDEXES[kind])
            return 4 if largest >> 16 - tag_bits(kind) else 2
        return 4 if self._index_count(Table[kind.rstrip("*")]) >> 16 else 2

    def _index_count(self, table: Table | None) -> int:
        return 0 if table is None else self._index_counts.get(table, 0)

    def count(self, table: Table) -> int:
        return self._counts.get(table, 0)

    @property
    def row_sizes(self) -> dict[Table, int]:
        """Of each table that has rows."""
        return {table: layout[1] for table, layout in self._layouts.items() if self.count(table)}

    def rid(self, token: int, table: Table) -> int:
        """Return the row that a token from the file names, which must exist and be in `table`."""
        rid = token & RID_MASK
        if token >> 24 != table or not 0 < rid <= self._counts.get(table, 0):
            raise self.buffer.damaged(f"token {token:#010x} is no row of {table.name}")
        return rid

    def column(self, table: Table, name: str) -> Ints:
        values = self._columns.get((table, name))
        if values is None:
            values = self._columns[table, name] = self._read_column(table, name)
        return values

    def cells(self, table: Table, name: str) -> list[int]:
        """Return a column as a list, which is much faster to read one cell at a time."""
        values = self._cells.get((table, name))
        if values is None:
            values = self._cells[table, name] = self.column(table, name).tolist()
        return values

    def _read_column(self, table: Table, name: str) -> Ints:
        kind, count = COLUMNS[table][name], self.count(table)
        values = np.zeros(count + 1, np.int64)
        if not count:
            return values
        start, row_size, fields = self._layouts[table]
        offset, width = fields[name]
        values[1:] = np.ndarray((count,), f"<u{width}", self._tables.view, start + offset, (row_size,))
        valid = True
        if kind in CODED_INDEXES:
            bits = tag_bits(kind)
            targets = CODED_INDEXES[kind] + (None,) * ((1 << bits) - len(CODED_INDEXES[kind]))
            tags, rids = values & (1 << bits) - 1, values >> bits
            valid = bool((rids <= np.array([self._index_count(target) for target in targets])[tags]).all())
            values = np.where(rids > 0, np.array([target or 0 for target in targets])[tags] << 24 | rids, 0)
        elif kind.endswith("*"):
            last = self._index_count(Table[kind[:-1]]) + 1
            # A table of exactly 65,535 rows cannot spell the row after its last, and writes 0.
            values[1:][values[1:] == 0] = last
            valid = bool((np.diff(values) >= 0).all() and values[-1] <= last)
        elif kind in Table.__members__:
            valid = bool(values.max() <= self._index_count(Table[kind]))
        if not valid:
            raise self.buffer.damaged(f"{table.name}.{name} names a row that does not exist")
        return values

    def owners(self, table: Table, name: str) -> Ints:
        """Return, for each row of the table that a list column points into, the row that lists it."""
        children = np.arange(self.count(Table[COLUMNS[table][name][:-1]]) + 1)
        owners = np.searchsorted(self.column(table, name)[1:], children, side="right")
        if len(owners) > 1 and owners[1] == 0:
            raise self.buffer.damaged(f"{table.name}.{name} leaves a row without an owner")
        return owners

    def _heap(self, name: str) -> Buffer:
        return self.streams.get(name) or Buffer(_EMPTY, self.buffer.name)

    @cached_property
    def blob_heap(self) -> bytes:
        return bytes(self._heap("#Blob").view)

    def string(self, offset: int) -> str:
        return self._heap("#Strings").cstring(offset, "a name")

    def strings(self, offsets: Ints) -> list[str]:
        """Return the string at each offset. Equal offsets share one object."""
        return self._heap("#Strings").cstrings(offsets, "a name")

    def names(self, table: Table, column: str = "Name") -> list[str]:
        return self.strings(self.column(table, column))

    def blob(self, offset: int) -> bytes:
        return self._counted(self.blob_heap, offset)

    def user_string(self, token: int) -> str:
        """Return the operand of an `ldstr`."""
        data = self._counted(self._heap("#US").view, token & RID_MASK)
        return data[: len(data) & ~1].decode("utf-16-le", "replace")

    def _counted(self, heap: Octets, offset: int) -> bytes:
        try:
            size, start = compressed_uint(heap, offset)
        except IndexError as error:
            raise self.buffer.damaged("a blob lies outside its heap") from error
        if start + size > len(heap):
            raise self.buffer.damaged("a blob runs past its heap")
        return bytes(heap[start : start + size])

    def guid(self, index: int) -> uuid.UUID | None:
        if index == 0:
            return None
        return uuid.UUID(bytes_le=self._heap("#GUID").read(16 * (index - 1), 16, "a GUID"))

    def version(self, table: Table, rid: int) -> Sequence[int]:
        """Return the four-part version of an Assembly or AssemblyRef row."""
        parts = ("MajorVersion", "MinorVersion", "BuildNumber", "RevisionNumber")
        return tuple(self.cells(table, part)[rid] for part in parts)
