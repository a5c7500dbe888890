"""What a stripped image says about its own methods. Every table is read when it is first needed."""

import struct
import uuid
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ilfate.base.arrays import Bools, Ints
from ilfate.base.buffer import Buffer
from ilfate.base.stages import stored
from ilfate.formats.native.image import NativeImage
from ilfate.formats.native.sections import within
from ilfate.formats.nativeformat.encoding import unsigned
from ilfate.formats.nativeformat.header import Table, read_header
from ilfate.formats.nativeformat.invoke_map import InvokeMap
from ilfate.formats.nativeformat.metadata import EmbeddedMetadata, Handle
from ilfate.formats.signatures import Signature

_TRACES = "the stack-trace map"
_OWNER, _NAME, _SIGNATURE, _GENERIC_SIGNATURE = 0x01, 0x02, 0x04, 0x08


class ImageMethod(Struct, frozen=True, eq=False, gc=False):
    """A method definition as one of the image's maps names it. Its instantiations share one object."""

    assembly: str
    type: str
    name: str
    _metadata: EmbeddedMetadata
    _owner: Handle
    _signature: int
    _record: int
    _generic_names: int

    @property
    def signature(self) -> Signature:
        """It has custom modifiers only if `has_modifiers`."""
        return self._metadata.signature(self._signature)

    @property
    def has_modifiers(self) -> bool:
        """False for a name from the stack-trace map, which drops custom modifiers."""
        return bool(self._record)

    @property
    def type_parameters(self) -> tuple[str, ...]:
        """The names of the declaring type's generic parameters, those of enclosing types first."""
        return self._metadata.type_parameter_names(self._owner)

    @property
    def method_parameters(self) -> tuple[str, ...]:
        """The names of the method's own generic parameters."""
        if self._record:
            return self._metadata.method_parameter_names(self._record)
        return self._metadata.string_list(self._generic_names) if self._generic_names else ()


class NamedBodies(Struct, frozen=True, eq=False):
    """Columns in address order. An address repeats where nothing says which of its methods was folded."""

    addresses: Ints
    methods: list[ImageMethod]

    def __len__(self) -> int:
        return len(self.methods)


class JumpStub(NamedTuple):
    """All that a folded method left of itself: a jump to the body that it shares."""

    method: ImageMethod
    address: int
    target: int


class _EntryPoints(Struct, frozen=True, eq=False):
    """Rows of the invoke map in the order of the bodies that they lead to."""

    rows: Ints
    bodies: Ints
    folded: Bools
    """Whether the body is another method's."""


class RuntimeMaps:
    """Each query takes the simple names of the `assemblies` to look at; None means all."""

    def __init__(self, image: NativeImage) -> None:
        """Raises `InputError` if the image comes from a release of .NET whose tables we do not know."""
        self._image, self.stages, self._header = image, image.stages, read_header(image)
        self._method = cache(self._decode_method)
        self.dotnet_version = self._header.dotnet_version

    @cached_property
    @stored
    def mvids(self) -> dict[str, uuid.UUID]:
        """The MVID of each assembly that has reflection metadata. A small library may have none."""
        return {scope.name: scope.mvid for scope in self._metadata.scopes if scope.mvid}

    @cached_property
    def has_stack_traces(self) -> bool:
        """False after `StackTraceSupport=false`: only reflectable methods have names then."""
        table = self._header.table(self._image, Table.STACK_TRACE_MAP)
        return table is not None and table.uint(0, 4, _TRACES) > 0

    @property
    def tables(self) -> list[tuple[str, int, int]]:
        """The name, address and size of each of the runtime's tables whose size the header gives."""
        rows = self._header.rows.items()
        return [(Table.describe(number), row.address, row.size) for number, row in rows if row.size]

    def named_bodies(self, assemblies: Collection[str] | None = None) -> NamedBodies:
        """Return a row for each compiled instantiation. Bodies that the compiler made have no name."""
        starts, owners, *_ = self._traces.tolist()
        metadata = self._metadata
        wanted = {owner for owner in set(owners) if metadata.is_in(metadata.stored_handle(owner), assemblies)}
        rows = [(starts[row], self._traced(row)) for row, owner in enumerate(owners) if owner in wanted]
        rows += {(body, method): None for method, _, body in self._named(assemblies, folded=False)}
        rows.sort(key=lambda row: row[0])
        return NamedBodies(np.array([start for start, _ in rows], np.int64), [method for _, method in rows])

    def methods_at(self, start: int) -> list[ImageMethod]:
        """Return the methods whose body starts at `start`, without decoding the names of any others."""
        return list(map(self._traced, _rows_at(self._traces[0], start))) or self._invoked_at(
            start, folded=False
        )

    def folded_into(self, start: int) -> list[ImageMethod]:
        """Return the reflectable methods that were folded into the body at `start`."""
        return self._invoked_at(start, folded=True)

    def jump_stubs(self, assemblies: Collection[str] | None = None) -> list[JumpStub]:
        """Return the reflectable methods that were folded. The target may be any unrelated method's body."""
        return list(dict.fromkeys(self._named(assemblies, folded=True)))

    def reflectable(self, assemblies: Collection[str] | None = None) -> list[ImageMethod]:
        """Return each method of the invoke map once, abstract ones too."""
        rows = range(len(self._invoke_map.rows.methods))
        return list(dict.fromkeys(filter(None, self._invoked(rows, assemblies))))

    def _invoked_at(self, start: int, folded: bool) -> list[ImageMethod]:
        found = self._entry_points
        rows = [found.rows.item(n) for n in _rows_at(found.bodies, start) if found.folded[n] == folded]
        return list(dict.fromkeys(filter(None, self._invoked(rows, None)))) if rows else []

    @cached_property
    def _metadata(self) -> EmbeddedMetadata:
        table = self._header.table(self._image, Table.METADATA)
        if table is None:
            raise self._image.buffer.damaged("the embedded metadata is missing")
        return EmbeddedMetadata(table, self.dotnet_version)

    @cached_property
    def _invoke_map(self) -> InvokeMap:
        return InvokeMap(self._image, self._header, self._metadata)

    @cached_property
    @stored
    def _traces(self) -> Ints:
        """The stack-trace map in address order. It names each body that reflection metadata does not."""
        table = self._header.table(self._image, Table.STACK_TRACE_MAP)
        cells = [] if table is None else _read_traces(table, self._header.rows[Table.STACK_TRACE_MAP].address)
        columns = np.array(cells, np.int64).reshape(-1, 5).T
        return columns.take(np.argsort(columns[0], kind="stable"), axis=1)

    def _decode_method(
        self, owner: Handle, name: int, signature: int, record: int, names: int
    ) -> ImageMethod:
        metadata = self._metadata
        named = metadata.owner(owner)
        return ImageMethod(
            named.assembly or "", named.name, metadata.string(name), metadata, owner, signature, record, names
        )

    def _traced(self, row: int) -> ImageMethod:
        _, owner, name, signature, generic_names = self._traces[:, row].tolist()
        return self._method(self._metadata.stored_handle(owner), name, signature, 0, generic_names)

    def _invoked(
        self, rows: Sequence[int], assemblies: Collection[str] | None
    ) -> Iterator[ImageMethod | None]:
        owners = self._invoke_map.owners(None if assemblies is None else tuple(sorted(assemblies)))[rows]
        records = self._invoke_map.rows.methods[rows]
        for (kind, offset), record in zip(owners.tolist(), records.tolist(), strict=True):
            yield self._method((kind, offset), *self._metadata.method(record), record, 0) if offset else None

    def _named(self, assemblies: Collection[str] | None, folded: bool) -> Iterator[JumpStub]:
        """Yield methods of the invoke map, each with its entry point and the body that this leads to."""
        found = self._entry_points
        rows, bodies = (
            found.rows[found.folded == folded].tolist(),
            found.bodies[found.folded == folded].tolist(),
        )
        for row, method, body in zip(rows, self._invoked(rows, assemblies), bodies, strict=True):
            if method is not None:
                yield JumpStub(method, self._invoke_map.rows.entry_points.item(row), body)

    @cached_property
    @stored
    def _entry_points(self) -> _EntryPoints:
        code, addresses = self._image.managed_code, self._invoke_map.rows.entry_points
        bodies, folded, direct = addresses.copy(), np.zeros(len(addresses), bool), set(addresses.tolist())
        # Most entry points are plainly bodies, and only the others need their code read.
        stubs = ~within(addresses, code) | np.isin(addresses, self._image.extents.associated_starts)
        for row in np.flatnonzero(stubs & (addresses >= 0)).tolist():
            body, folded[row] = self._behind_stub(int(addresses[row]), direct)
            bodies[row] = -1 if body is None or body not in code else body
        rows = np.flatnonzero(bodies >= 0)
        rows = rows[np.argsort(bodies[rows], kind="stable")]
        return _EntryPoints(rows, bodies[rows], folded[rows])

    def _behind_stub(self, stub: int, direct: Collection[int]) -> tuple[int | None, bool]:
        """Return the body that an entry point leads to, and whether that is another method's."""
        address = self._image.unboxing_target(stub) or stub
        if address not in self._image.managed_code:
            return self._image.jump_target(address), True
        if address == stub or self.dotnet_version < 9:
            return address, False
        # A folded method's unboxing stub goes straight to the survivor, which has its own name.
        folded = bool(_rows_at(self._traces[0], address)) or address in direct
        return address if folded or self.has_stack_traces else None, folded


def _rows_at(rising: Ints, address: int) -> range:
    return range(bisect_left(rising.data, address), bisect_left(rising.data, address + 1))


def _read_traces(table: Buffer, address: int) -> list[int]:
    """Return five cells for each entry: an address, a stored handle, and offsets into the metadata or 0.

    An entry is a command byte, the fields that differ from the entry before, and a relative pointer.
    """
    data, word = bytes(table.view), struct.Struct("<i").unpack_from
    cells: list[int] = []
    position = 4
    owner = name = signature = generic_names = 0
    with table.reading(_TRACES):
        for _ in range(table.uint(0, 4, _TRACES)):
            command = data[position]
            position += 1
            if command & _OWNER:
                owner = word(data, position)[0] & 0xFFFFFFFF
                position += 4
            if command & _NAME:
                name, position = unsigned(data, position)
            if command & _SIGNATURE:
                signature, position = unsigned(data, position)
                generic_names = 0
            if command & _GENERIC_SIGNATURE:
                signature, position = unsigned(data, position)
                generic_names, position = unsigned(data, position)
            # Hidden methods that the compiler made have no owner.
            if owner:
                start = address + position + word(data, position)[0]
                cells += start, owner, name, signature, generic_names
            position += 4
    return cells
