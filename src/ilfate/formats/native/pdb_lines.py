"""The C13 line tables of one module of a Windows PDB (`cvinfo.h`)."""

import struct

import numpy as np

from ilfate.base.arrays import Ints
from ilfate.base.buffer import Buffer
from ilfate.formats.native.symbols import SourceLine

_WHAT = "the line table"
_LINES, _FILE_CHECKSUMS = 0xF2, 0xF4
_HIDDEN_LINES = (0xF00F00, 0xFEEFEE)
_TABLE_HEADER = _BLOCK_HEADER = 12


class ModuleLines:
    """There is one table for each function. It is decoded when asked for."""

    def __init__(self, data: Buffer, names: Buffer, section_addresses: Ints) -> None:
        self._data = data
        self._names = names
        self._checksums = data.window(0, 0, _WHAT)
        tables = []
        offset = 0
        with data.reading(_WHAT):
            while offset < len(data):
                kind, size = struct.unpack_from("<II", data.view, offset)
                offset += 8
                if kind == _LINES and size > _TABLE_HEADER:
                    tables.append((*struct.unpack_from("<IH2xI", data.view, offset), offset, size))
                elif kind == _FILE_CHECKSUMS:
                    self._checksums = data.window(offset, size, _WHAT)
                offset += (size + 3) & ~3
            starts, sections, lengths, self._offsets, self._sizes = (
                np.array(tables, np.int64).reshape(-1, 5).T
            )
            self._starts = starts + section_addresses[sections]
        self._ends = self._starts + lengths

    def rows(self, start: int, end: int) -> list[SourceLine]:
        # Functions that the linker folded have a table each; the first stands for them all.
        overlapping = np.flatnonzero((self._starts < end) & (self._ends > start))
        tables = overlapping[np.unique(self._starts[overlapping], return_index=True)[1]]
        rows = (row for table in tables.tolist() for row in self._table(table) if start <= row.address < end)
        return sorted(rows, key=lambda row: row.address)

    def _table(self, index: int) -> list[SourceLine]:
        table = self._data.window(int(self._offsets[index]), int(self._sizes[index]), _WHAT)
        start = int(self._starts[index])
        rows = []
        offset = _TABLE_HEADER
        while offset < len(table):
            file, count, size = table.unpack("<III", offset, _WHAT)
            path = self._names.cstring(self._checksums.uint(file, 4, _WHAT), "a source file's name")
            block = table.window(offset + _BLOCK_HEADER, size - _BLOCK_HEADER, _WHAT)
            for distance, flags in struct.iter_unpack("<II", block.read(0, 8 * count, _WHAT)):
                line = flags & 0xFFFFFF
                rows.append(SourceLine(start + distance, path, 0 if line in _HIDDEN_LINES else line))
            offset += size
        return rows
