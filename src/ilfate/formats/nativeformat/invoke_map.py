"""The invoke map: the methods that reflection can call, each with its declaring type and its entry point."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from ilfate.base.arrays import Ints
from ilfate.base.buffer import Buffer
from ilfate.base.stages import stored
from ilfate.formats.native.image import NativeImage
from ilfate.formats.nativeformat.dehydrated import DehydratedData
from ilfate.formats.nativeformat.encoding import hashtable_values, unsigned_at, unsigned_run
from ilfate.formats.nativeformat.header import RuntimeHeader, Table
from ilfate.formats.nativeformat.metadata import EmbeddedMetadata, Handle, Kind

_WHAT = "the invoke map"
_HAS_METADATA, _HAS_ENTRY_POINT = 0x04, 0x20

# Among the relative pointers that end a MethodTable, its generic definition has been one of the first six.
_TRAILING_POINTERS = 8


class InvokeRows(Struct, frozen=True, eq=False):
    """Each instantiation has its type's MethodTable, and the offset of a Method in the metadata."""

    method_tables: Ints
    methods: Ints
    entry_points: Ints
    """-1 where there is none."""


class InvokeMap:
    def __init__(self, image: NativeImage, header: RuntimeHeader, metadata: EmbeddedMetadata) -> None:
        self._image, self._header, self._metadata, self.stages = image, header, metadata, image.stages

    @stored
    def owners(self, assemblies: tuple[str, ...] | None) -> Ints:
        """Return the handle of the type that declares each row's method, or zeros outside `assemblies`."""
        pairs = zip(self.rows.method_tables.tolist(), self.rows.methods.tolist(), strict=True)
        found = [self._owner(method_table, method, assemblies) or (0, 0) for method_table, method in pairs]
        return np.array(found, np.int64).reshape(-1, 2)

    def _owner(self, method_table: int, method: int, assemblies: tuple[str, ...] | None) -> Handle | None:
        if method_table in self._definitions:
            candidates = [self._definitions[method_table]]
        else:
            listed = self._metadata.generic_owners.get(method, ())
            candidates = [(Kind.TYPE_DEFINITION, offset) for offset in listed]
        wanted = [each for each in candidates if self._metadata.is_in(each, assemblies)]
        if not wanted:
            return None
        owner = candidates[0] if len(candidates) == 1 else self._generic_definition(method_table)
        return owner if owner in wanted else None

    @cached_property
    def _fixups(self) -> Ints:
        """The addresses that the maps refer to by index."""
        table = self._header.table(self._image, Table.FIXUPS)
        if table is None:
            return np.zeros(0, np.int64)
        distances = table.array("<i4", 0, len(table) // 4, "the fixups").astype(np.int64)
        places = self._header.rows[Table.FIXUPS].address + 4 * np.arange(len(distances))
        addresses: Ints = places + distances
        return addresses

    @cached_property
    @stored
    def rows(self) -> InvokeRows:
        table = self._header.table(self._image, Table.INVOKE_MAP)
        if table is None:
            return InvokeRows(*np.zeros((3, 0), np.int64))
        flags, offsets = unsigned_at(table, np.array(hashtable_values(table, _WHAT), np.int64), _WHAT)
        if self._header.dotnet_version < 10:
            named = flags & _HAS_METADATA != 0
            flags, offsets = flags[named], offsets[named]
        methods, offsets = unsigned_at(table, offsets, _WHAT)
        owners, offsets = unsigned_at(table, offsets, _WHAT)
        entry_points, has_code = np.full(len(flags), -1), flags & _HAS_ENTRY_POINT != 0
        with table.reading(_WHAT):
            entry_points[has_code] = self._fixups[unsigned_at(table, offsets[has_code], _WHAT)[0]]
            return InvokeRows(self._fixups[owners], methods, entry_points)

    @cached_property
    def _definitions(self) -> dict[int, Handle]:
        """The type map: the TypeDefinition of each MethodTable that is not an instantiation."""
        what = "the type map"
        table = self._header.table(self._image, Table.TYPE_MAP)
        if table is None:
            return {}
        with table.reading(what):
            data, fixups = table.view, self._fixups.tolist()
            pairs = [unsigned_run(data, offset, 2)[0] for offset in hashtable_values(table, what)]
            return {fixups[index]: self._metadata.stored_handle(handle) for index, handle in pairs}

    def _generic_definition(self, address: int) -> Handle | None:
        slots, interfaces = self._loaded(address + 16, 4).unpack("<HH", 0, "a MethodTable")
        first = address + 24 + 8 * (slots + interfaces)
        pointers = self._loaded(first, 4 * _TRAILING_POINTERS)
        distances = pointers.array("<i4", 0, len(pointers) // 4, "a MethodTable").tolist()
        targets = (first + 4 * index + distance for index, distance in enumerate(distances))
        return next(filter(None, map(self._definitions.get, targets)), None)

    def _loaded(self, address: int, size: int) -> Buffer:
        """Return up to `size` bytes, as they are once the runtime has started."""
        if self._dehydrated is not None and address in self._dehydrated.addresses:
            return self._dehydrated.read(address, size)
        rest = self._image.read(address, None, "a MethodTable")
        return rest.window(0, min(size, len(rest)), "a MethodTable")

    @cached_property
    def _dehydrated(self) -> DehydratedData | None:
        row = self._header.rows.get(Table.DEHYDRATED_DATA)
        return None if row is None else DehydratedData(self._image, row, self._header.dotnet_version)
