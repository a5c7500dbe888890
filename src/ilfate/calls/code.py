"""All the IL of an assembly as columns, reduced to what the analysis tells apart."""

from enum import IntEnum, auto

import numpy as np

from ilfate.base.arrays import NONE, Bools, Ints
from ilfate.formats.ecma335.opcodes import BY_CODE, BY_NAME, Opcode, Operand
from ilfate.formats.ecma335.schema import RID_MASK, Table
from ilfate.managed.assembly import Assembly


class Action(IntEnum):
    """What an instruction does. Those up to TOKEN can make something live."""

    CALL = auto()
    CALL_VIRTUAL = auto()
    NEW = auto()
    POINTER = auto()
    VIRTUAL_POINTER = auto()
    JUMP = auto()
    BOX = auto()
    NEW_ARRAY = auto()
    LOAD_STATIC = auto()
    TOUCH_STATIC = auto()
    CALL_INDIRECT = auto()
    TOKEN = auto()
    LOAD_FIELD = auto()
    CAST = auto()
    LOAD = auto()
    STORE = auto()
    ADDRESS = auto()
    ELEMENT = auto()
    DUPLICATE = auto()
    BRANCH = auto()
    LEAVE = auto()
    SWITCH = auto()
    OTHER = auto()


FIRST_LOCAL = 1 << 16
"""Variables are numbered together: arguments from 0, and locals from here."""

# A use is one integer: the token, then the action, then the type after a `constrained.` prefix.
ACTION_SHIFT, CONSTRAINT_SHIFT = 30, 34
TOKEN_MASK, ACTION_MASK = (1 << ACTION_SHIFT) - 1, 0xF

_NAMED_ACTIONS = {
    "call": Action.CALL,
    "callvirt": Action.CALL_VIRTUAL,
    "newobj": Action.NEW,
    "ldftn": Action.POINTER,
    "ldvirtftn": Action.VIRTUAL_POINTER,
    "jmp": Action.JUMP,
    "box": Action.BOX,
    "newarr": Action.NEW_ARRAY,
    "ldsfld": Action.LOAD_STATIC,
    "ldsflda stsfld": Action.TOUCH_STATIC,
    "calli": Action.CALL_INDIRECT,
    "ldtoken": Action.TOKEN,
    "ldfld": Action.LOAD_FIELD,
    "castclass isinst unbox.any": Action.CAST,
    "ldarg ldloc": Action.LOAD,
    "starg stloc": Action.STORE,
    "ldarga ldloca": Action.ADDRESS,
    "ldelem.ref": Action.ELEMENT,
    "dup": Action.DUPLICATE,
    "leave": Action.LEAVE,
    "switch": Action.SWITCH,
}
_ACTION_OF = {name: action for names, action in _NAMED_ACTIONS.items() for name in names.split()}
_TYPES = (Table.TypeDef, Table.TypeRef, Table.TypeSpec)
_METHODS = (Table.MethodDef, Table.MemberRef, Table.MethodSpec)
_TABLES = {
    Operand.METHOD: _METHODS,
    Operand.FIELD: (Table.Field, Table.MemberRef),
    Operand.TYPE: _TYPES,
    Operand.TOKEN: (*_TYPES, *_METHODS, Table.Field),
    Operand.SIGNATURE: (Table.StandAloneSig,),
}
_FAT_WITH_SECTIONS = 0x0B
_BRANCHES = (Operand.BRANCH, Operand.SHORT_BRANCH)


def _describe(opcode: Opcode) -> tuple[int, int, int, int]:
    """Return an opcode's action, the mask of its operand, the number to add to that, and its size."""
    stem, _, suffix = opcode.name.partition(".")
    default = Action.BRANCH if opcode.operand in _BRANCHES else Action.OTHER
    action = _ACTION_OF.get(opcode.name) or _ACTION_OF.get(stem, default)
    added = 0
    if action in (Action.LOAD, Action.STORE, Action.ADDRESS):
        added = FIRST_LOCAL * ("loc" in stem) + (int(suffix) if suffix.isdigit() else 0)
    return action, (1 << 8 * min(opcode.operand.size, 4)) - 1, added, opcode.operand.size


_DESCRIPTIONS = np.zeros((0x200, 4), np.int64)
_DESCRIPTIONS[list(BY_CODE)] = [_describe(opcode) for opcode in BY_CODE.values()]
_ACTIONS, _MASKS, _ADDED, _SIZES = _DESCRIPTIONS.T.copy()


class Code:
    """One row per instruction. A method's rows are `starts[rid]` up to `starts[rid + 1]`.

    An operand is a use, a variable's number, or the IL offset that a branch goes to.
    """

    def __init__(self, assembly: Assembly) -> None:
        found = assembly.token_uses(BY_CODE.values())
        bodies, codes = found.bodies, found.codes
        actions = _ACTIONS[codes]
        operands = (found.tokens & _MASKS[codes]) + _ADDED[codes]
        bad = _bad_tokens(assembly, codes, operands)

        branches = np.flatnonzero((actions == Action.BRANCH) | (actions == Action.LEAVE))
        sizes = _SIZES[codes[branches]]
        sign = 1 << 8 * sizes - 1
        operands[branches] = found.offsets[branches] + 1 + sizes + (operands[branches] ^ sign) - sign
        places, targets = bodies << 33 | found.offsets, (bodies[branches] << 33) + operands[branches]
        bad[branches] = places.take(np.searchsorted(places, targets), mode="clip") != targets

        prefixes = np.flatnonzero(codes[:-1] == BY_NAME["constrained."].code)
        prefixes = prefixes[(actions[prefixes + 1] <= Action.VIRTUAL_POINTER) & ~bad[prefixes]]
        operands |= np.where(actions <= Action.CAST, actions << ACTION_SHIFT, 0)
        operands[prefixes + 1] |= operands[prefixes] << CONSTRAINT_SHIFT

        self.invalid: set[int] = {*found.invalid_bodies.tolist(), *bodies[bad].tolist()}
        """The methods whose IL does not decode, names a row that does not exist, or branches astray."""
        headers = assembly.file.buffer.octets.take(assembly.body_offsets, mode="clip")
        self.guarded: set[int] = set(
            np.flatnonzero(headers & _FAT_WITH_SECTIONS == _FAT_WITH_SECTIONS).tolist()
        )
        """The methods that may have exception handlers."""
        self.codes, self.offsets = codes.astype(np.int16), found.offsets.astype(np.int32)
        self.actions, self.operands = actions.astype(np.int8), operands
        rids = np.arange(assembly.method_count + 2)
        self.starts: list[int] = np.searchsorted(bodies, rids).tolist()

        rows = np.flatnonzero(actions <= Action.TOKEN)
        self.uses: list[int] = operands[rows].tolist()
        self.use_offsets: list[int] = found.offsets[rows].tolist()
        self.use_starts: list[int] = np.searchsorted(bodies[rows], rids).tolist()

    def size(self, rid: int) -> int:
        """Return how many instructions a method has: 0 without valid IL."""
        return 0 if rid in self.invalid else self.starts[rid + 1] - self.starts[rid]


def _bad_tokens(assembly: Assembly, codes: Ints, tokens: Ints) -> Bools:
    counts = np.full((0x200, 0x100), NONE, np.int32)
    for code, opcode in BY_CODE.items():
        if tables := _TABLES.get(opcode.operand):
            counts[code] = 0
            counts[code, list(tables)] = [assembly.metadata.count(table) for table in tables]
    count, rids = counts[codes, tokens >> 24 & 0xFF], tokens & RID_MASK
    bad: Bools = (count != NONE) & ((rids == 0) | (rids > count))
    return bad
