"""The invoke map: the methods that reflection can call, each with its declaring type and its entry point."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ilfate.base.buffer import Buffer
from ilfate.formats.native.image import NativeImage
from ilfate.formats.nativeformat.dehydrated import rehydrate
from ilfate.formats.nativeformat.encoding import hashtable_values, unsigned, unsigned_run
from ilfate.formats.nativeformat.header import RuntimeHeader, Table
from ilfate.formats.nativeformat.metadata import EmbeddedMetadata, Handle, Kind

_WHAT = "the invoke map"
_HAS_METADATA, _HAS_ENTRY_POINT = 0x04, 0x20

# Among the relative pointers that end a MethodTable, its generic definition has been one of the first six.
_TRAILING_POINTERS = 8


class InvokeEntry(NamedTuple):
    """`method` is the offset of a Method in the metadata."""

    owner: Handle
    method: int
    entry_point: int | None


class InvokeMap:
    def __init__(self, image: NativeImage, header: RuntimeHeader, metadata: EmbeddedMetadata) -> None:
        self._image = image
        self._header = header
        self._metadata = metadata

    def entries(self, wanted: Callable[[Handle], bool]) -> Iterator[InvokeEntry]:
        """Yield an entry for each instantiation of each reflectable method of the `wanted` types."""
        for method_table, method, entry_point in self._rows:
            if method_table in self._definitions:
                candidates = [self._definitions[method_table]]
            else:
                listed = self._metadata.generic_owners.get(method, ())
                candidates = [(Kind.TYPE_DEFINITION, offset) for offset in listed]
            if any(map(wanted, candidates)):
                owner = candidates[0] if len(candidates) == 1 else self._generic_definition(method_table)
                if owner is not None and owner in candidates and wanted(owner):
                    yield InvokeEntry(owner, method, entry_point)

    @cached_property
    def entry_points(self) -> frozenset[int]:
        return frozenset(entry for _, _, entry in self._rows if entry is not None)

    @cached_property
    def _fixups(self) -> list[int]:
        """The addresses that the maps refer to by index."""
        table = self._header.table(self._image, Table.FIXUPS)
        if table is None:
            return []
        distances = table.array("<i4", 0, len(table) // 4, "the fixups").astype(np.int64)
        places = self._header.rows[Table.FIXUPS].address + 4 * np.arange(len(distances))
        return list((places + distances).tolist())

    @cached_property
    def _rows(self) -> list[tuple[int, int, int | None]]:
        """The declaring type's MethodTable, the Method and the entry point of each entry."""
        table = self._header.table(self._image, Table.INVOKE_MAP)
        if table is None:
            return []
        rows = []
        fixups, required = self._fixups, _HAS_METADATA if self._header.dotnet_version < 10 else 0
        with table.reading(_WHAT):
            for offset in hashtable_values(table, _WHAT):
                (flags, method, owner), offset = unsigned_run(table.view, offset, 3)
                entry = fixups[unsigned(table.view, offset)[0]] if flags & _HAS_ENTRY_POINT else None
                if flags & required == required:
                    rows.append((fixups[owner], method, entry))
        return rows

    @cached_property
    def _definitions(self) -> dict[int, Handle]:
        """The type map: the TypeDefinition of each MethodTable that is not an instantiation."""
        what = "the type map"
        table = self._header.table(self._image, Table.TYPE_MAP)
        if table is None:
            return {}
        with table.reading(what):
            pairs = [unsigned_run(table.view, offset, 2)[0] for offset in hashtable_values(table, what)]
            return {self._fixups[index]: self._metadata.stored_handle(handle) for index, handle in pairs}

    def _generic_definition(self, address: int) -> Handle | None:
        what = "a MethodTable"
        method_table = self._loaded(address)
        slots, interfaces = method_table.unpack("<HH", 16, what)
        first = 24 + 8 * (slots + interfaces)
        for offset in range(first, min(first + 4 * _TRAILING_POINTERS, len(method_table) - 3), 4):
            target = address + offset + method_table.unpack("<i", offset, what)[0]
            if target in self._definitions:
                return self._definitions[target]
        return None

    def _loaded(self, address: int) -> Buffer:
        """Return the bytes from `address` on, as they are once the runtime has started."""
        if Table.DEHYDRATED_DATA in self._header.rows:
            start, data = self._hydrated
            if 0 <= address - start < len(data):
                return data.window(address - start, None, "a MethodTable")
        return self._image.read(address, None, "a MethodTable")

    @cached_property
    def _hydrated(self) -> tuple[int, Buffer]:
        return rehydrate(self._image, self._header.rows[Table.DEHYDRATED_DATA], self._header.dotnet_version)
