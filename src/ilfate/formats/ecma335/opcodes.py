"""The IL instruction set (ECMA-335 partition III)."""

from enum import Enum

from msgspec import Struct

from ilfate.formats.ecma335.schema import Table

TWO_BYTE_PREFIX = 0xFE


class Operand(Enum):
    """What follows an opcode. The value is a label and the size in bytes."""

    NONE = ("", 0)
    INT8 = ("i1", 1)
    INT32 = ("i4", 4)
    INT64 = ("i8", 8)
    FLOAT32 = ("r4", 4)
    FLOAT64 = ("r8", 8)
    SHORT_INDEX = ("u1", 1)
    INDEX = ("u2", 2)
    SHORT_BRANCH = ("br1", 1)
    BRANCH = ("br4", 4)
    SWITCH = ("switch", 4)
    METHOD = ("method", 4)
    FIELD = ("field", 4)
    TYPE = ("type", 4)
    TOKEN = ("token", 4)
    STRING = ("string", 4)
    SIGNATURE = ("sig", 4)

    @property
    def size(self) -> int:
        return self.value[1]


_TYPES = (Table.TypeDef, Table.TypeRef, Table.TypeSpec)
_METHODS = (Table.MethodDef, Table.MemberRef, Table.MethodSpec)
TOKEN_TABLES = {
    Operand.METHOD: _METHODS,
    Operand.FIELD: (Table.Field, Table.MemberRef),
    Operand.TYPE: _TYPES,
    Operand.TOKEN: (*_TYPES, *_METHODS, Table.Field),
    Operand.SIGNATURE: (Table.StandAloneSig,),
}
"""The tables whose rows an operand may name."""


class Opcode(Struct, frozen=True, eq=False):
    """`code` is the byte, or 0x100 plus the second byte. A stack count of None depends on a signature."""

    code: int
    name: str
    operand: Operand
    pops: int | None
    pushes: int | None
    falls_through: bool


def _family(stem: str, suffixes: str) -> str:
    return " ".join(f"{stem}.{suffix}" for suffix in suffixes.split())


_COMPARISONS = "beq bge bgt ble blt bne.un bge.un bgt.un ble.un blt.un"
_LOADED = "i1 u1 i2 u2 i4 u4 i8 i r4 r8 ref"

# Each run is: first code, names, operand, values popped, values pushed.
_RUNS: list[tuple[int, str, str, int | None, int | None]] = [
    (0x00, "nop break", "", 0, 0),
    (0x02, f"{_family('ldarg', '0 1 2 3')} {_family('ldloc', '0 1 2 3')}", "", 0, 1),
    (0x0A, _family("stloc", "0 1 2 3"), "", 1, 0),
    (0x0E, "ldarg.s ldarga.s", "u1", 0, 1),
    (0x10, "starg.s", "u1", 1, 0),
    (0x11, "ldloc.s ldloca.s", "u1", 0, 1),
    (0x13, "stloc.s", "u1", 1, 0),
    (0x14, f"ldnull {_family('ldc.i4', 'm1 0 1 2 3 4 5 6 7 8')}", "", 0, 1),
    (0x1F, "ldc.i4.s", "i1", 0, 1),
    (0x20, "ldc.i4", "i4", 0, 1),
    (0x21, "ldc.i8", "i8", 0, 1),
    (0x22, "ldc.r4", "r4", 0, 1),
    (0x23, "ldc.r8", "r8", 0, 1),
    (0x25, "dup", "", 1, 2),
    (0x26, "pop", "", 1, 0),
    (0x27, "jmp", "method", 0, 0),
    (0x28, "call", "method", None, None),
    (0x29, "calli", "sig", None, None),
    (0x2A, "ret", "", None, 0),
    (0x2B, "br.s", "br1", 0, 0),
    (0x2C, "brfalse.s brtrue.s", "br1", 1, 0),
    (0x2E, " ".join(f"{name}.s" for name in _COMPARISONS.split()), "br1", 2, 0),
    (0x38, "br", "br4", 0, 0),
    (0x39, "brfalse brtrue", "br4", 1, 0),
    (0x3B, _COMPARISONS, "br4", 2, 0),
    (0x45, "switch", "switch", 1, 0),
    (0x46, _family("ldind", _LOADED), "", 1, 1),
    (0x51, _family("stind", "ref i1 i2 i4 i8 r4 r8"), "", 2, 0),
    (0x58, "add sub mul div div.un rem rem.un and or xor shl shr shr.un", "", 2, 1),
    (0x65, f"neg not {_family('conv', 'i1 i2 i4 i8 r4 r8 u4 u8')}", "", 1, 1),
    (0x6F, "callvirt", "method", None, None),
    (0x70, "cpobj", "type", 2, 0),
    (0x71, "ldobj", "type", 1, 1),
    (0x72, "ldstr", "string", 0, 1),
    (0x73, "newobj", "method", None, 1),
    (0x74, "castclass isinst", "type", 1, 1),
    (0x76, "conv.r.un", "", 1, 1),
    (0x79, "unbox", "type", 1, 1),
    (0x7A, "throw", "", 1, 0),
    (0x7B, "ldfld ldflda", "field", 1, 1),
    (0x7D, "stfld", "field", 2, 0),
    (0x7E, "ldsfld ldsflda", "field", 0, 1),
    (0x80, "stsfld", "field", 1, 0),
    (0x81, "stobj", "type", 2, 0),
    (0x82, _family("conv.ovf", "i1.un i2.un i4.un i8.un u1.un u2.un u4.un u8.un i.un u.un"), "", 1, 1),
    (0x8C, "box newarr", "type", 1, 1),
    (0x8E, "ldlen", "", 1, 1),
    (0x8F, "ldelema", "type", 2, 1),
    (0x90, _family("ldelem", _LOADED), "", 2, 1),
    (0x9B, _family("stelem", "i i1 i2 i4 i8 r4 r8 ref"), "", 3, 0),
    (0xA3, "ldelem", "type", 2, 1),
    (0xA4, "stelem", "type", 3, 0),
    (0xA5, "unbox.any", "type", 1, 1),
    (0xB3, _family("conv.ovf", "i1 u1 i2 u2 i4 u4 i8 u8"), "", 1, 1),
    (0xC2, "refanyval", "type", 1, 1),
    (0xC3, "ckfinite", "", 1, 1),
    (0xC6, "mkrefany", "type", 1, 1),
    (0xD0, "ldtoken", "token", 0, 1),
    (0xD1, _family("conv", "u2 u1 i ovf.i ovf.u"), "", 1, 1),
    (0xD6, "add.ovf add.ovf.un mul.ovf mul.ovf.un sub.ovf sub.ovf.un", "", 2, 1),
    (0xDC, "endfinally", "", 0, 0),
    (0xDD, "leave", "br4", 0, 0),
    (0xDE, "leave.s", "br1", 0, 0),
    (0xDF, "stind.i", "", 2, 0),
    (0xE0, "conv.u", "", 1, 1),
    (0x100, "arglist", "", 0, 1),
    (0x101, "ceq cgt cgt.un clt clt.un", "", 2, 1),
    (0x106, "ldftn", "method", 0, 1),
    (0x107, "ldvirtftn", "method", 1, 1),
    (0x109, "ldarg ldarga", "u2", 0, 1),
    (0x10B, "starg", "u2", 1, 0),
    (0x10C, "ldloc ldloca", "u2", 0, 1),
    (0x10E, "stloc", "u2", 1, 0),
    (0x10F, "localloc", "", 1, 1),
    (0x111, "endfilter", "", 1, 0),
    (0x112, "unaligned.", "u1", 0, 0),
    (0x113, "volatile. tail.", "", 0, 0),
    (0x115, "initobj", "type", 1, 0),
    (0x116, "constrained.", "type", 0, 0),
    (0x117, "cpblk initblk", "", 3, 0),
    (0x119, "no.", "u1", 0, 0),
    (0x11A, "rethrow", "", 0, 0),
    (0x11C, "sizeof", "type", 0, 1),
    (0x11D, "refanytype", "", 1, 1),
    (0x11E, "readonly.", "", 0, 0),
]
_ENDS_A_BLOCK = {
    "jmp",
    "ret",
    "br",
    "br.s",
    "throw",
    "rethrow",
    "endfinally",
    "endfilter",
    "leave",
    "leave.s",
}
_OPERANDS = {operand.value[0]: operand for operand in Operand}

BY_CODE = {
    code: Opcode(code, name, _OPERANDS[operand], pops, pushes, name not in _ENDS_A_BLOCK)
    for first, names, operand, pops, pushes in _RUNS
    for code, name in enumerate(names.split(), first)
}
BY_NAME = {opcode.name: opcode for opcode in BY_CODE.values()}
