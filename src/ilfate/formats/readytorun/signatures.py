"""ReadyToRun's dialect of ECMA-335 signatures, in which a token may belong to another module."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from ilfate.base.limits import MAX_NESTING
from ilfate.formats.ecma335.decoder import Decoder, FieldReference
from ilfate.formats.ecma335.metadata import Metadata, Octets, compressed_uint
from ilfate.formats.ecma335.schema import RID_MASK, Table, make_token
from ilfate.formats.signatures import CANON, NamedType, TypeSig, definition_of

_CANON, _IN_MODULE = 0x3E, 0x3F
_HAS_ARGUMENTS, _IS_REFERENCE, _HAS_OWNER, _HAS_MODULE = 0x04, 0x10, 0x40, 0x80
_IS_ASYNC_VARIANT = 0x100


class Module(NamedTuple):
    """What a module index stands for. `decoder` is None for an assembly that is not at hand."""

    name: str
    decoder: Decoder | None


@dataclass(frozen=True, slots=True)
class MethodHandle:
    """A MethodDef or MemberRef token of some module, with the types that it is instantiated over."""

    module: Module
    token: int
    owner: TypeSig | None = None
    method_arguments: tuple[TypeSig, ...] = ()
    is_async_variant: bool = False

    @property
    def type_arguments(self) -> tuple[TypeSig, ...]:
        return () if self.owner is None else definition_of(self.owner)[1]


class Signatures(Decoder):
    """Call its readers inside `Buffer.reading`."""

    def __init__(self, metadata: Metadata, own: Module, modules: Callable[[int], Module]) -> None:
        super().__init__(metadata, own.name)
        self._modules = modules
        self.module = self._context = own
        """The one whose tokens are being read, and that of the signature as a whole."""

    @contextmanager
    def within(self, module: Module, *, is_context: bool = False) -> Iterator[None]:
        outer = self.module, self._context
        self.module, self._context = module, module if is_context else self._context
        try:
            yield
        finally:
            self.module, self._context = outer

    def read_module(self, data: Octets, position: int) -> tuple[Module, int]:
        index, position = compressed_uint(data, position)
        return self._modules(index), position

    def type(self, token: int) -> TypeSig:
        name, decoder = self.module
        return NamedType(f"[{name} {token:#010x}]", name) if decoder is None else decoder.type(token)

    def read_type(self, data: Octets, position: int, depth: int) -> tuple[TypeSig, int]:
        if data[position] == _CANON:
            return CANON, position + 1
        if data[position] != _IN_MODULE or depth >= MAX_NESTING:
            return super().read_type(data, position, depth)
        module, position = self.read_module(data, position + 1)
        with self.within(module):
            return self.read_type(data, position, depth + 1)

    def read_types(self, data: Octets, position: int, depth: int) -> tuple[tuple[TypeSig, ...], int]:
        """Type arguments start again from the signature's module, whichever the definition is in."""
        with self.within(self._context):
            return super().read_types(data, position, depth)

    def read_method(self, data: Octets, position: int) -> tuple[MethodHandle, int]:
        flags, position = compressed_uint(data, position)
        module, position = (
            self.read_module(data, position) if flags & _HAS_MODULE else (self.module, position)
        )
        with self.within(module, is_context=bool(flags & _HAS_MODULE)):
            return self._read_method(flags, data, position)

    def _read_method(self, flags: int, data: Octets, position: int) -> tuple[MethodHandle, int]:
        module, owner = self.module, None
        if flags & _HAS_OWNER:
            start = position
            owner, position = self.read_type(data, position, 0)
            # A definition's row is one of the module that defines its type.
            if data[start] == _IN_MODULE and not flags & (_HAS_MODULE | _IS_REFERENCE):
                module = self.read_module(data, start + 1)[0]
        rid, position = compressed_uint(data, position)
        arguments: tuple[TypeSig, ...] = ()
        if flags & _HAS_ARGUMENTS:
            arguments, position = self.read_types(data, position, 0)
        table = Table.MemberRef if flags & _IS_REFERENCE else Table.MethodDef
        token = self.token(module, table, rid)
        return MethodHandle(module, token, owner, arguments, bool(flags & _IS_ASYNC_VARIANT)), position

    def read_field(self, data: Octets, position: int) -> FieldReference | None:
        """Return None if its module is not at hand."""
        flags, position = compressed_uint(data, position)
        owner = None
        if flags & _HAS_OWNER:
            owner, position = self.read_type(data, position, 0)
        table = Table.MemberRef if flags & _IS_REFERENCE else Table.Field
        token = self.token(self.module, table, compressed_uint(data, position)[0])
        field = None if self.module.decoder is None else self.module.decoder.field(token)
        return field._replace(owner=owner) if field and owner else field

    def token(self, module: Module, table: Table, rid: int) -> int:
        """Return the token of a row, which must exist."""
        count = RID_MASK if module.decoder is None else module.decoder.metadata.count(table)
        if not 0 < rid <= count:
            raise self.metadata.buffer.damaged(
                f"precompiled code names {table.name} row {rid} of {module.name}"
            )
        return make_token(table, rid)
