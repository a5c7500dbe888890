"""The metadata that an image embeds for reflection and stack traces. Its records are the same in 8 to 11."""

import uuid
from collections import defaultdict
from collections.abc import Collection
from enum import IntEnum
from functools import cache, cached_property
from typing import TypeAlias

from msgspec import Struct

from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.base.limits import MAX_NESTING
from ilfate.formats.nativeformat.encoding import signed, skip_run, unsigned, unsigned_run
from ilfate.formats.signatures import (
    ArrayType,
    ByRefType,
    FunctionPointer,
    GenericInstance,
    ModifiedType,
    NamedType,
    PointerType,
    Signature,
    TypeSig,
    TypeVariable,
)

Handle: TypeAlias = tuple[int, int]
"""A record's kind and its offset. Offset 0 is null."""

_MAGIC = b"\xfd\xdf\xad\xde"
_WHAT = "the embedded metadata"
_HAS_THIS, _CONVENTION_MASK, _MANAGED_CONVENTIONS = 0x20, 0x0F, (0, 5)
_MAX_RANK = 32

# Records are shared, so a few bytes could describe a type of astronomical size.
_MAX_TYPES_IN_SIGNATURE = 10_000


class Kind(IntEnum):
    ARRAY = 0x01
    BY_REF = 0x02
    FUNCTION_POINTER = 0x25
    METHOD_VARIABLE = 0x2C
    MODIFIED = 0x2D
    NAMESPACE_DEFINITION = 0x2F
    NAMESPACE_REFERENCE = 0x30
    POINTER = 0x32
    VECTOR = 0x37
    SCOPE_DEFINITION = 0x38
    SCOPE_REFERENCE = 0x39
    TYPE_DEFINITION = 0x3A
    INSTANTIATION = 0x3C
    TYPE_REFERENCE = 0x3D
    TYPE_SPECIFICATION = 0x3E
    TYPE_VARIABLE = 0x3F


class Scope(Struct, frozen=True):
    """An assembly with reflection metadata."""

    name: str
    mvid: uuid.UUID | None
    root_namespace: int
    global_type: int


class _TypeLists(Struct, frozen=True):
    nested: list[int]
    methods: int
    """The offset of their list."""
    generic_parameters: list[int]
    member_bytes: int


class EmbeddedMetadata:
    def __init__(self, buffer: Buffer, dotnet_version: int) -> None:
        if not buffer.startswith(_MAGIC):
            raise buffer.damaged(f"{_WHAT} has no signature")
        self._buffer = buffer
        self._data = buffer.view
        self._kind_bits = 8 if dotnet_version < 10 else 7
        self.string = cache(self._string)
        self.owner = cache(self._owner)
        self.type_parameter_names = cache(self._type_parameter_names)
        self._names: dict[Handle, NamedType] = {}
        self._types: dict[Handle, tuple[TypeSig, int]] = {}
        self._signatures: dict[int, tuple[Signature, int]] = {}

    def stored_handle(self, value: int) -> Handle:
        """Return a handle as the maps hold it, with its kind in the top bits."""
        shift = 32 - self._kind_bits
        return value >> shift, value & (1 << shift) - 1

    def is_in(self, owner: Handle, assemblies: Collection[str] | None) -> bool:
        return assemblies is None or self.owner(owner).assembly in assemblies

    @cached_property
    def scopes(self) -> list[Scope]:
        with self._buffer.reading(_WHAT):
            return [self._scope(offset) for offset in dict.fromkeys(self._list(len(_MAGIC))[0])]

    def _string(self, offset: int) -> str:
        if not offset:
            return ""
        with self._buffer.reading(_WHAT):
            size, offset = unsigned(self._data, offset)
        self._buffer.check(offset, size, _WHAT)
        return str(self._data[offset : offset + size], "utf-8", "replace")

    def method(self, offset: int) -> tuple[int, int]:
        """Return the offsets of a Method's name and signature."""
        with self._buffer.reading(_WHAT):
            _flags, _implementation, name, signature = self._fields(offset, 4)
        return name, signature

    def signature(self, offset: int) -> Signature:
        if offset not in self._signatures:
            with self._buffer.reading(_WHAT):
                self._signature(offset, 0)
        return self._signatures[offset][0]

    def _owner(self, handle: Handle) -> NamedType:
        """Return the type that declares a method; for a generic type, its definition."""
        with self._buffer.reading(_WHAT):
            if handle[0] == Kind.TYPE_SPECIFICATION:
                handle = self._instantiation(handle[1])[0]
            return self._named(handle, 0)

    def _type_parameter_names(self, owner: Handle) -> tuple[str, ...]:
        kind, offset = owner
        with self._buffer.reading(_WHAT):
            if kind == Kind.TYPE_DEFINITION:
                return self._parameter_names(self._type_lists(offset).generic_parameters)
            # Its arguments are references that have a name and nothing else.
            arguments = self._instantiation(offset)[1] if kind == Kind.TYPE_SPECIFICATION else []
            return tuple(self.string(self._fields(argument, 2)[1]) for _, argument in arguments)

    def method_parameter_names(self, method: int) -> tuple[str, ...]:
        """Return the names of a Method's generic parameters."""
        with self._buffer.reading(_WHAT):
            after_parameters = self._list(unsigned_run(self._data, method, 4)[1])[1]
            return self._parameter_names(self._list(after_parameters)[0])

    def string_list(self, offset: int) -> tuple[str, ...]:
        with self._buffer.reading(_WHAT):
            return tuple(self.string(self._handle(value)[1]) for value in self._list(offset)[0])

    @cached_property
    def generic_owners(self) -> dict[int, list[int]]:
        """The generic TypeDefinitions that list each Method. Types share the record of an equal method."""
        owners: defaultdict[int, list[int]] = defaultdict(list)
        namespaces = [scope.root_namespace for scope in self.scopes]
        types = [scope.global_type for scope in self.scopes]
        # No real walk meets more records than there are bytes; a cycle does.
        budget = len(self._data)
        with self._buffer.reading(_WHAT):
            while namespaces or types:
                if namespaces:
                    members, position = self._list(unsigned_run(self._data, namespaces.pop(), 2)[1])
                    forwarders, position = self._list(position)
                    inner = self._list(position)[0]
                    namespaces += inner
                    types += members
                    budget -= len(members) + len(forwarders) + len(inner)
                elif offset := types.pop():
                    lists = self._type_lists(offset)
                    types += lists.nested
                    budget -= len(lists.nested) + lists.member_bytes
                    for method in self._list(lists.methods)[0] if lists.generic_parameters else ():
                        owners[method].append(offset)
                if budget < 0:
                    raise self._malformed()
        return dict(owners)

    def _malformed(self) -> InputError:
        return self._buffer.damaged(f"{_WHAT} is malformed")

    def _fields(self, offset: int, count: int) -> list[int]:
        return unsigned_run(self._data, offset, count)[0]

    def _list(self, offset: int) -> tuple[list[int], int]:
        count, offset = unsigned(self._data, offset)
        return unsigned_run(self._data, offset, count)

    def _bytes(self, offset: int) -> tuple[bytes, int]:
        size, offset = unsigned(self._data, offset)
        return self._buffer.read(offset, size, _WHAT), offset + size

    def _handle(self, value: int) -> Handle:
        return value & (1 << self._kind_bits) - 1, value >> self._kind_bits

    def _scope(self, offset: int) -> Scope:
        (_flags, name, *_), offset = unsigned_run(self._data, offset, 7)
        after_key = self._bytes(offset)[1]
        (_culture, root, _entry, global_type), offset = unsigned_run(self._data, after_key, 4)
        after_module_name = unsigned(self._data, self._list(offset)[1])[1]
        mvid = self._bytes(after_module_name)[0]
        return Scope(
            self.string(name), uuid.UUID(bytes_le=mvid) if len(mvid) == 16 else None, root, global_type
        )

    def _type_lists(self, offset: int) -> _TypeLists:
        nested, methods = self._list(skip_run(self._data, offset, 7))
        offset = methods
        for _ in ("methods", "fields", "properties", "events"):
            count, offset = unsigned(self._data, offset)
            offset = skip_run(self._data, offset, count)
        return _TypeLists(nested, methods, self._list(offset)[0], offset - methods)

    def _parameter_names(self, parameters: list[int]) -> tuple[str, ...]:
        """A GenericParameter is a number, flags, a raw byte for its kind, and its name."""
        names = (unsigned(self._data, unsigned_run(self._data, offset, 2)[1] + 1)[0] for offset in parameters)
        return tuple(map(self.string, names))

    def _instantiation(self, specification: int) -> tuple[Handle, list[Handle]]:
        kind, offset = self._handle(self._fields(specification, 1)[0])
        if kind != Kind.INSTANTIATION:
            raise self._malformed()
        definition, offset = unsigned(self._data, offset)
        return self._handle(definition), [self._handle(value) for value in self._list(offset)[0]]

    def _named(self, handle: Handle, depth: int) -> NamedType:
        """Return a type; or a namespace or scope in the same form, as the dotted name so far."""
        if known := self._names.get(handle):
            return known
        kind, offset = handle
        if depth > MAX_NESTING or not offset:
            raise self._malformed()
        if kind in (Kind.SCOPE_DEFINITION, Kind.SCOPE_REFERENCE):
            return NamedType("", self.string(self._fields(offset, 2)[1]))
        if kind == Kind.TYPE_DEFINITION:
            _flags, _base, namespace, name, _size, _packing, outer = self._fields(offset, 7)
            parent = (Kind.TYPE_DEFINITION, outer) if outer else (Kind.NAMESPACE_DEFINITION, namespace)
            return self._join(handle, parent, name, depth)
        if kind in (Kind.TYPE_REFERENCE, Kind.NAMESPACE_DEFINITION, Kind.NAMESPACE_REFERENCE):
            value, name = self._fields(offset, 2)
            return self._join(handle, self._handle(value), name, depth)
        raise self._malformed()

    def _join(self, handle: Handle, parent: Handle, name: int, depth: int) -> NamedType:
        outer = self._named(parent, depth + 1)
        separator = (
            "+" if parent[0] in (Kind.TYPE_DEFINITION, Kind.TYPE_REFERENCE) else "." * bool(outer.name)
        )
        self._names[handle] = named = NamedType(outer.name + separator + self.string(name), outer.assembly)
        return named

    def _signature(self, offset: int, depth: int) -> tuple[Signature, int]:
        """Return a MethodSignature, and how many types it is made of."""
        if offset not in self._signatures:
            convention, position = unsigned(self._data, offset)
            arity, position = signed(self._data, position)
            result, position = unsigned(self._data, position)
            types, weight = self._each_type([result, *self._list(position)[0]], depth)
            if not 0 <= arity <= _MAX_TYPES_IN_SIGNATURE:
                raise self._malformed()
            unmanaged = convention & _CONVENTION_MASK not in _MANAGED_CONVENTIONS
            signature = Signature(types[0], types[1:], arity, bool(convention & _HAS_THIS), unmanaged)
            self._signatures[offset] = signature, weight
        return self._signatures[offset]

    def _each_type(self, values: list[int], depth: int) -> tuple[tuple[TypeSig, ...], int]:
        types, total = [], 1
        for handle in map(self._handle, values):
            if handle not in self._types:
                self._types[handle] = self._type(handle, depth + 1)
            decoded, weight = self._types[handle]
            types.append(decoded)
            total += weight
        if total > _MAX_TYPES_IN_SIGNATURE:
            raise self._malformed()
        return tuple(types), total

    def _type(self, handle: Handle, depth: int) -> tuple[TypeSig, int]:
        kind, offset = handle
        if depth > MAX_NESTING:
            raise self._malformed()
        if kind in (Kind.TYPE_DEFINITION, Kind.TYPE_REFERENCE):
            return self._named(handle, 0), 1
        if kind in (Kind.TYPE_VARIABLE, Kind.METHOD_VARIABLE):
            return TypeVariable(abs(signed(self._data, offset)[0]), kind == Kind.METHOD_VARIABLE), 1
        if kind == Kind.MODIFIED:
            (modifier, element), weight = self._each_type(self._fields(offset + 1, 2), depth)
            return ModifiedType(element, modifier, required=not self._data[offset]), weight
        first, offset = unsigned(self._data, offset)
        if kind == Kind.FUNCTION_POINTER:
            signature, weight = self._signature(first, depth)
            return FunctionPointer(signature), weight
        more = self._list(offset)[0] if kind == Kind.INSTANTIATION else []
        (element, *arguments), weight = self._each_type([first, *more], depth)
        if kind == Kind.INSTANTIATION and isinstance(element, NamedType):
            return GenericInstance(element, tuple(arguments)), weight
        if kind == Kind.ARRAY and 0 < (rank := signed(self._data, offset)[0]) <= _MAX_RANK:
            return ArrayType(element, rank), weight
        if kind == Kind.TYPE_SPECIFICATION:
            return element, weight
        if kind == Kind.VECTOR:
            return ArrayType(element), weight
        if kind in (Kind.BY_REF, Kind.POINTER):
            return (ByRefType(element) if kind == Kind.BY_REF else PointerType(element)), weight
        raise self._malformed()
