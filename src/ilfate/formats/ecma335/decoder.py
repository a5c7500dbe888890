"""Tokens and signature blobs (ECMA-335 II.23.2) to the values of `formats.signatures`."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from ilfate.base.arrays import NONE, Bools, Ints, flags, picked
from ilfate.base.limits import MAX_NESTING
from ilfate.formats.ecma335.metadata import (
    Metadata,
    Octets,
    compressed_uint,
    compressed_uints_at,
    counted_ranges,
)
from ilfate.formats.ecma335.schema import RID_MASK, Table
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
    definition_of,
)

T = TypeVar("T")

CORELIB = "System.Private.CoreLib"
MODULE_TYPE = "<Module>"

_FIRST_PRIMITIVES = "Void Boolean Char SByte Byte Int16 UInt16 Int32 UInt32 Int64 UInt64 Single Double String"
_LATER_PRIMITIVES = {0x16: "TypedReference", 0x18: "IntPtr", 0x19: "UIntPtr", 0x1C: "Object"}
PRIMITIVES = {
    code: NamedType(f"System.{name}", CORELIB)
    for code, name in (dict(enumerate(_FIRST_PRIMITIVES.split(), 1)) | _LATER_PRIMITIVES).items()
}

# II.23.1.16
_PTR, _BYREF, _VALUETYPE, _CLASS, _VAR, _ARRAY, _GENERICINST = range(0x0F, 0x16)
_FNPTR, _SZARRAY, _MVAR, _CMOD_REQD, _CMOD_OPT, _SENTINEL, _PINNED = 0x1B, 0x1D, 0x1E, 0x1F, 0x20, 0x41, 0x45
_VOID, _FIELD, _GENERIC, _HAS_THIS, _EXPLICIT_THIS = 0x01, 0x06, 0x10, 0x20, 0x40
_MANAGED_CONVENTIONS = (0, 5)
_MAX_RANK = 32
# Plain integers, which are several times quicker to compare.
_TYPE_TABLES = _TYPE_DEF, _TYPE_REF, _TYPE_SPEC = int(Table.TypeDef), int(Table.TypeRef), int(Table.TypeSpec)


class MethodReference(NamedTuple):
    """What a method token names. The signature is that of the uninstantiated definition."""

    owner: TypeSig
    name: str
    signature: Signature
    arguments: tuple[TypeSig, ...] = ()


class FieldReference(NamedTuple):
    owner: TypeSig
    name: str
    type: TypeSig


class Decoder:
    """Decodes one module's tokens and blobs, each at most once."""

    def __init__(self, metadata: Metadata, assembly_name: str) -> None:
        self.metadata = metadata
        self._assembly_name = assembly_name
        self._types: dict[int, TypeSig] = {}
        self._signatures: dict[int, Signature] = {}
        self._in_type_spec = False

    @cached_property
    def enclosing_types(self) -> list[int]:
        """For each TypeDef, the row of the type that it is nested in, or 0."""
        enclosing = np.zeros(self.metadata.count(Table.TypeDef) + 1, np.int64)
        nested = self.metadata.column(Table.NestedClass, "NestedClass")
        enclosing[nested] = self.metadata.column(Table.NestedClass, "EnclosingClass")
        rows: list[int] = enclosing.tolist()
        return rows

    @cached_property
    def type_names(self) -> list[str]:
        """The full metadata name of each TypeDef."""
        return self._full_names(Table.TypeDef, self.enclosing_types)[0]

    @cached_property
    def method_owners(self) -> list[int]:
        """The TypeDef row of each MethodDef."""
        rows: list[int] = self.metadata.owners(Table.TypeDef, "MethodList").tolist()
        return rows

    @cached_property
    def field_owners(self) -> list[int]:
        rows: list[int] = self.metadata.owners(Table.TypeDef, "FieldList").tolist()
        return rows

    @cached_property
    def type_references(self) -> list[NamedType]:
        """Each TypeRef, with the assembly that it names."""
        return self._scoped_types(Table.TypeRef, "ResolutionScope")

    @cached_property
    def exported_types(self) -> list[NamedType]:
        """Each ExportedType, with the assembly that it is forwarded to."""
        return self._scoped_types(Table.ExportedType, "Implementation")

    def _scoped_types(self, table: Table, column: str) -> list[NamedType]:
        scopes = self.metadata.cells(table, column)
        enclosing = [scope & RID_MASK if scope >> 24 == table else 0 for scope in scopes]
        names, outermost = self._full_names(table, enclosing)
        assemblies = self.metadata.names(Table.AssemblyRef)
        homes = [
            assemblies[scope & RID_MASK] if scope >> 24 == Table.AssemblyRef else self._assembly_name
            for scope in scopes
        ]
        return [NamedType(name, homes[outer]) for name, outer in zip(names, outermost, strict=True)]

    def _full_names(self, table: Table, enclosing: list[int]) -> tuple[list[str], list[int]]:
        """Return each row's name with its enclosing types, and the row of the outermost one."""
        parts = zip(self.metadata.names(table, "Namespace"), self.metadata.names(table), strict=True)
        own = [f"{namespace}.{name}" if namespace else name for namespace, name in parts]
        names, outermost = own.copy(), list(range(len(own)))
        for rid, outer in enumerate(enclosing):
            depth = 0
            while outer:
                if (depth := depth + 1) > MAX_NESTING:
                    raise self.metadata.buffer.damaged("types are nested in a cycle")
                names[rid], outermost[rid] = f"{own[outer]}+{names[rid]}", outer
                outer = enclosing[outer]
        return names, outermost

    def type(self, token: int) -> TypeSig:
        """Return the type that a TypeDef, TypeRef or TypeSpec token names."""
        found = self._types.get(token)
        if found is None:
            found = self._types[token] = self._decode_type_token(token)
        return found

    def definition(self, token: int) -> NamedType | None:
        """Return the named type behind a type token, without decoding an instantiation's arguments."""
        if token >> 24 == Table.TypeSpec and token not in self._types:
            offset = self.metadata.cells(Table.TypeSpec, "Signature")[
                self.metadata.rid(token, Table.TypeSpec)
            ]
            if self.metadata.blob(offset)[:1] == bytes([_GENERICINST]):
                return definition_of(self._decode(offset, self.read_type, 1))[0]
        return definition_of(self.type(token))[0]

    def definitions(self, tokens: Ints) -> list[NamedType | None]:
        """Return `definition` of each token. The usual instantiations are read all at once."""
        metadata, plain = self.metadata, tokens.copy()
        rids = tokens & RID_MASK
        specs = np.flatnonzero((tokens >> 24 == Table.TypeSpec) & (rids <= metadata.count(Table.TypeSpec)))
        heap = np.frombuffer(metadata.blob_heap, np.uint8)
        starts = counted_ranges(heap, metadata.column(Table.TypeSpec, "Signature")[rids[specs]])[0]
        kinds, coded = heap.take(starts, mode="clip"), compressed_uints_at(heap, starts + 2)[0]
        usual = (kinds == _GENERICINST) & (coded & 3 == _TYPE_TABLES.index(Table.TypeRef))
        usual &= coded >> 2 <= RID_MASK
        plain[specs[usual]] = Table.TypeRef << 24 | coded[usual] >> 2
        rids = plain & RID_MASK
        is_reference = (plain >> 24 == Table.TypeRef) & (rids > 0) & (rids <= metadata.count(Table.TypeRef))
        found = picked([None, *self.type_references[1:]], rids * is_reference)
        is_settled = is_reference | flags(specs[kinds == _SZARRAY], len(tokens))
        for row in np.flatnonzero(~is_settled).tolist():
            found[row] = self.definition(tokens.item(row))
        return found

    def _decode_type_token(self, token: int) -> TypeSig:
        metadata = self.metadata
        if token >> 24 == _TYPE_DEF:
            return NamedType(self.type_names[metadata.rid(token, Table.TypeDef)], self._assembly_name)
        if token >> 24 == _TYPE_REF:
            return self.type_references[metadata.rid(token, Table.TypeRef)]
        offset = metadata.cells(Table.TypeSpec, "Signature")[metadata.rid(token, Table.TypeSpec)]
        self._in_type_spec = True
        try:
            return self._decode(offset, self.read_type, 0)
        finally:
            self._in_type_spec = False

    def signature(self, offset: int) -> Signature:
        """Return the method signature at an offset of the blob heap."""
        found = self._signatures.get(offset)
        if found is None:
            found = self._signatures[offset] = self._decode(offset, self._read_signature, 0)
        return found

    def call_shapes(self, offsets: Ints) -> tuple[Ints, Bools, Bools]:
        """Return each signature's number of parameters, whether `this` precedes them, and if it returns.

        No type is decoded. The number is NONE for a signature that ends early.
        """
        heap = np.frombuffer(self.metadata.blob_heap, np.uint8)
        starts, ends = counted_ranges(heap, offsets)
        conventions = heap.take(starts, mode="clip")
        after_arity = np.where(conventions & _GENERIC, compressed_uints_at(heap, starts + 1)[1], starts + 1)
        counts, returned = compressed_uints_at(heap, after_arity)
        for _ in range(MAX_NESTING):
            modified = np.flatnonzero(np.isin(heap.take(returned, mode="clip"), (_CMOD_REQD, _CMOD_OPT)))
            if not len(modified):
                break
            returned[modified] = compressed_uints_at(heap, returned[modified] + 1)[1]
        counts[(returned >= ends) | (ends > len(heap))] = NONE
        has_this = conventions & (_HAS_THIS | _EXPLICIT_THIS) == _HAS_THIS
        return counts, has_this, heap.take(returned, mode="clip") != _VOID

    def types(self, offset: int) -> tuple[TypeSig, ...]:
        """Return the types of a local variable signature, or the arguments of a MethodSpec."""
        return self._decode(offset, self.read_types, 1)

    def is_field(self, token: int) -> bool:
        """Return whether a token is a Field, or a MemberRef to one."""
        if token >> 24 != Table.MemberRef:
            return token >> 24 == Table.Field
        offset = self.metadata.cells(Table.MemberRef, "Signature")[self.metadata.rid(token, Table.MemberRef)]
        return self.metadata.blob(offset)[:1] == bytes([_FIELD])

    def method(self, token: int) -> MethodReference:
        """Return what a MethodDef, MemberRef or MethodSpec token names."""
        metadata = self.metadata
        arguments: tuple[TypeSig, ...] = ()
        if token >> 24 == Table.MethodSpec:
            rid = metadata.rid(token, Table.MethodSpec)
            arguments = self.types(metadata.cells(Table.MethodSpec, "Instantiation")[rid])
            token = metadata.cells(Table.MethodSpec, "Method")[rid]
        owner, name, offset = self._member(token, Table.MethodDef)
        return MethodReference(owner, name, self.signature(offset), arguments)

    def field(self, token: int) -> FieldReference:
        """Return what a Field or MemberRef token names."""
        owner, name, offset = self._member(token, Table.Field)
        return FieldReference(owner, name, self._decode(offset, self.read_type, 1))

    def _member(self, token: int, definitions: Table) -> tuple[TypeSig, str, int]:
        metadata = self.metadata
        table = Table.MemberRef if token >> 24 == Table.MemberRef else definitions
        rid = metadata.rid(token, table)
        if table == Table.MemberRef:
            parent = metadata.cells(table, "Class")[rid]
            if parent >> 24 == Table.MethodDef:
                # A vararg call site, whose parent is the definition.
                return self._member(parent, definitions)
            owner = NamedType(MODULE_TYPE) if parent >> 24 == Table.ModuleRef else self.type(parent)
        else:
            owners = self.method_owners if table == Table.MethodDef else self.field_owners
            owner = self.type(Table.TypeDef << 24 | owners[rid])
        name = metadata.string(metadata.cells(table, "Name")[rid])
        return owner, name, metadata.cells(table, "Signature")[rid]

    def _decode(self, offset: int, read: Callable[[Octets, int, int], tuple[T, int]], skip: int) -> T:
        try:
            return read(self.metadata.blob(offset), skip, 0)[0]
        except IndexError as error:
            raise self.metadata.buffer.damaged("a signature ends early") from error

    def _read_signature(self, data: Octets, position: int, depth: int) -> tuple[Signature, int]:
        count, arity, has_this, unmanaged, position = self.read_header(data, position)
        types, position = self._read_run(data, position, count + 1, depth)
        return Signature(types[0], types[1:], arity, has_this, unmanaged), position

    def read_header(self, data: Octets, position: int) -> tuple[int, int, bool, bool, int]:
        """Return a signature's count of parameters, its last three fields, and where its types start."""
        convention, arity = data[position], 0
        position += 1
        if convention & _GENERIC:
            arity, position = compressed_uint(data, position)
            if arity > 0xFFFF:
                raise self.metadata.buffer.damaged("an impossible generic arity")
        count, position = compressed_uint(data, position)
        unmanaged = convention & 0x0F not in _MANAGED_CONVENTIONS
        return count, arity, convention & _HAS_THIS > 0, unmanaged, position

    def read_types(self, data: Octets, position: int, depth: int) -> tuple[tuple[TypeSig, ...], int]:
        """Return a counted list of types, and the position after it."""
        count, position = compressed_uint(data, position)
        return self._read_run(data, position, count, depth)

    def _read_run(
        self, data: Octets, position: int, count: int, depth: int
    ) -> tuple[tuple[TypeSig, ...], int]:
        types = []
        for _ in range(count):
            item, position = self.read_type(data, position, depth)
            types.append(item)
        return tuple(types), position

    def read_type(self, data: Octets, position: int, depth: int) -> tuple[TypeSig, int]:
        """Return one type and the position after it. A dialect with more element types overrides this."""
        code = data[position]
        position += 1
        if code in PRIMITIVES:
            return PRIMITIVES[code], position
        if code in (_CLASS, _VALUETYPE):
            return self._read_token(data, position)
        if code in (_VAR, _MVAR):
            index, position = compressed_uint(data, position)
            return TypeVariable(index, code == _MVAR), position
        if depth >= MAX_NESTING:
            raise self.metadata.buffer.damaged(f"a signature is nested over {MAX_NESTING} deep")
        return self._read_composite(code, data, position, depth + 1)

    def _read_composite(self, code: int, data: Octets, position: int, depth: int) -> tuple[TypeSig, int]:
        if code == _FNPTR:
            signature, position = self._read_signature(data, position, depth)
            return FunctionPointer(signature), position
        if code in (_CMOD_REQD, _CMOD_OPT):
            modifier, position = self._read_token(data, position)
            element, position = self.read_type(data, position, depth)
            return ModifiedType(element, modifier, code == _CMOD_REQD), position
        if code not in (_GENERICINST, _SZARRAY, _BYREF, _PTR, _ARRAY, _PINNED, _SENTINEL):
            raise self.metadata.buffer.damaged(f"element type {code:#x} in a signature")
        element, position = self.read_type(data, position, depth)
        if code == _GENERICINST:
            if not isinstance(element, NamedType):
                raise self.metadata.buffer.damaged("an instantiation of something that is not generic")
            arguments, position = self.read_types(data, position, depth)
            return GenericInstance(element, arguments), position
        if code == _ARRAY:
            rank, position = self._read_shape(data, position)
            return ArrayType(element, rank), position
        if code == _SZARRAY:
            return ArrayType(element), position
        if code == _BYREF:
            return ByRefType(element), position
        return (PointerType(element) if code == _PTR else element), position

    def _read_shape(self, data: Octets, position: int) -> tuple[int, int]:
        rank, position = compressed_uint(data, position)
        if not 0 < rank <= _MAX_RANK:
            raise self.metadata.buffer.damaged(f"an array of rank {rank}")
        for _sizes_then_lower_bounds in range(2):
            count, position = compressed_uint(data, position)
            for _ in range(count):
                position = compressed_uint(data, position)[1]
        return rank, position

    def _read_token(self, data: Octets, position: int) -> tuple[TypeSig, int]:
        coded, position = compressed_uint(data, position)
        table = _TYPE_TABLES[coded & 3]
        # The runtime forbids this too; it could describe a type of endless or exponential size.
        if table == _TYPE_SPEC and self._in_type_spec:
            raise self.metadata.buffer.damaged("a TypeSpec refers to a TypeSpec")
        return self.type(table << 24 | coded >> 2), position
