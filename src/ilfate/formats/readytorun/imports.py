"""What the runtime will put into each of the cells through which precompiled code reaches all else."""

from dataclasses import dataclass, replace

from ilfate.formats.ecma335.decoder import FieldReference
from ilfate.formats.ecma335.metadata import Octets, compressed_uint
from ilfate.formats.ecma335.schema import Table
from ilfate.formats.readytorun.signatures import MethodHandle, Signatures
from ilfate.formats.signatures import TypeSig

_IN_MODULE, _LONGEST_PREFIX = 0x80, 5
_LOOKUP_IN_THIS, _LOOKUPS = 0x07, (0x07, 0x08, 0x09)
_HELPER, _STRING = 0x1A, 0x1B
_USER_STRING = 0x70 << 24

_METHODS = {
    0x11: "handle of",
    0x13: "",
    0x16: "virtual",
    0x29: "dictionary of",
    0x2C: "new delegate to",
    0x2E: "native target of",
    0x2F: "native target of",
}
_METHOD_ROWS = {
    0x14: ("", Table.MethodDef),
    0x15: ("", Table.MemberRef),
    0x17: ("virtual", Table.MethodDef),
    0x18: ("virtual", Table.MemberRef),
}
_TYPES = {
    0x10: "type",
    0x1C: "new",
    0x1D: "new",
    0x1E: "is",
    0x1F: "cast to",
    0x21: "static constructor of",
    0x22: "statics of",
    0x23: "GC statics of",
    0x24: "thread statics of",
    0x25: "GC thread statics of",
    0x26: "field base of",
    0x28: "dictionary of",
    0x2D: "type",
}
_FIELDS = {0x12: "handle of", 0x20: "address of", 0x27: "offset of"}
_HELPER_RUNS = {
    0x01: "Module GSCookie IndirectTrapThreads",
    0x20: "Throw Rethrow Overflow RngChkFail FailFast ThrowNullRef ThrowDivZero",
    0x30: "WriteBarrier CheckedWriteBarrier ByRefWriteBarrier BulkWriteBarrier",
    0x38: "Stelem_Ref Ldelema_Ref",
    0x3E: "MemZero MemSet NativeMemSet MemCpy PInvokeBegin PInvokeEnd GCPoll ReversePInvokeEnter "
    "ReversePInvokeExit",
    0x50: "GetString",
    0x54: "GetRuntimeTypeHandle GetRuntimeMethodHandle GetRuntimeFieldHandle",
    0x58: "Box Box_Nullable Unbox Unbox_Nullable NewMultiDimArr Unbox_TypeTest",
    0x60: "NewObject NewArray CheckCastAny CheckInstanceAny GenericGcStaticBase GenericNonGcStaticBase "
    "GenericGcTlsBase GenericNonGcTlsBase VirtualFuncPtr IsInstanceOfException NewMaybeFrozenArray "
    "NewMaybeFrozenObject",
    0xD0: "Dbl2Int Dbl2IntOvf Dbl2Lng Dbl2LngOvf Dbl2UInt Dbl2UIntOvf Dbl2ULng Dbl2ULngOvf",
    0xE0: "DblRem FltRem",
    0xF8: "MonitorEnter MonitorExit",
    0x111: "StackProbe GetCurrentManagedThreadId",
}
_HELPERS = {
    number: name for first, names in _HELPER_RUNS.items() for number, name in enumerate(names.split(), first)
}


@dataclass(frozen=True, slots=True)
class Import:
    """`role` is a few words that go before the subject. It is empty for a method's own entry point."""

    role: str
    method: MethodHandle | None = None
    type: TypeSig | None = None
    string: str | None = None
    field: FieldReference | None = None


def read_import(signatures: Signatures, data: Octets, position: int = 0) -> Import:
    """Return what a fixup signature asks for. Call it inside `Buffer.reading`."""
    kind, module = data[position], signatures.module
    position += 1
    if kind & _IN_MODULE:
        module, position = signatures.read_module(data, position)
    with signatures.within(module, is_context=bool(kind & _IN_MODULE)):
        return _subject(signatures, kind & ~_IN_MODULE, data, position)


def _subject(signatures: Signatures, kind: int, data: Octets, position: int) -> Import:
    module = signatures.module
    if kind in _LOOKUPS and position <= _LONGEST_PREFIX:  # A lookup never holds another.
        if kind == _LOOKUP_IN_THIS:
            position = signatures.read_type(data, position, 0)[1]
        wanted = read_import(signatures, data, position)
        return replace(wanted, role=f"generic lookup of {wanted.role}".rstrip())
    if kind in _METHODS:
        return Import(_METHODS[kind], signatures.read_method(data, position)[0])
    if kind in _TYPES:
        return Import(_TYPES[kind], type=signatures.read_type(data, position, 0)[0])
    if kind in _FIELDS:
        return Import(_FIELDS[kind], field=signatures.read_field(data, position))
    number = compressed_uint(data, position)[0]
    if kind in _METHOD_ROWS:
        role, table = _METHOD_ROWS[kind]
        return Import(role, MethodHandle(module, signatures.token(module, table, number)))
    if kind == _HELPER:
        return Import(f"helper {_HELPERS.get(number, hex(number))}")
    if kind == _STRING and module.decoder is not None:
        return Import("", string=module.decoder.metadata.user_string(_USER_STRING | number))
    return Import(f"fixup {kind:#x}")
