"""All the IL of an assembly as columns, reduced to what the analysis tells apart."""

from bisect import bisect_left, bisect_right
from typing import TypeVar

import numpy as np

from ilfate.base.arrays import NONE, Bools, Ints, flags, spans
from ilfate.formats.columns import uint32_at
from ilfate.formats.ecma335.il import (
    BRANCHES,
    TAKES_TOKEN,
    ExceptionClause,
    Instructions,
    code_ranges,
    scan_instructions,
)
from ilfate.formats.ecma335.opcodes import BY_CODE, TOKEN_TABLES, Opcode
from ilfate.formats.ecma335.schema import RID_MASK, Table
from ilfate.managed.assembly import Assembly

IntsT = TypeVar("IntsT", int, Ints)


# What an instruction does: its action. Plain integers, since an enum is slow in a loop over every call.
CALL, CALL_VIRTUAL, NEW, POINTER, VIRTUAL_POINTER, JUMP = range(1, 7)
BOX, NEW_ARRAY, LOAD_STATIC, TOUCH_STATIC, CALL_INDIRECT, TOKEN = range(7, 13)
# Those from here on make nothing live.
LOAD_FIELD, CAST, LOAD, STORE, ADDRESS, ELEMENT, DUPLICATE, BRANCH, LEAVE, SWITCH, OTHER = range(13, 24)

FIRST_LOCAL = 1 << 16
"""Variables are numbered together: arguments from 0, and locals from here."""

# A use is one integer: the token, then the action, then the type after a `constrained.` prefix.
ACTION_SHIFT, CONSTRAINT_SHIFT = 30, 34
TOKEN_MASK, ACTION_MASK = (1 << ACTION_SHIFT) - 1, 0xF

_NAMED_ACTIONS = {
    "call": CALL,
    "callvirt": CALL_VIRTUAL,
    "newobj": NEW,
    "ldftn": POINTER,
    "ldvirtftn": VIRTUAL_POINTER,
    "jmp": JUMP,
    "box": BOX,
    "newarr": NEW_ARRAY,
    "ldsfld": LOAD_STATIC,
    "ldsflda stsfld": TOUCH_STATIC,
    "calli": CALL_INDIRECT,
    "ldtoken": TOKEN,
    "ldfld": LOAD_FIELD,
    "castclass isinst unbox.any": CAST,
    "ldarg ldloc": LOAD,
    "starg stloc": STORE,
    "ldarga ldloca": ADDRESS,
    "ldelem.ref": ELEMENT,
    "dup": DUPLICATE,
    "leave": LEAVE,
    "switch": SWITCH,
}
_ACTION_OF = {name: action for names, action in _NAMED_ACTIONS.items() for name in names.split()}
_FAT, _FAT_WITH_SECTIONS, _LOCALS_TOKEN = 0x03, 0x0B, 8
_BODY_SHIFT = 33


def _describe(opcode: Opcode) -> tuple[int, ...]:
    stem, _, suffix = opcode.name.partition(".")
    default = BRANCH if opcode.operand in BRANCHES else OTHER
    action = _ACTION_OF.get(opcode.name) or _ACTION_OF.get(stem, default)
    variable = 0
    if action in (LOAD, STORE, ADDRESS):
        variable = FIRST_LOCAL * ("loc" in stem) + (int(suffix) if suffix.isdigit() else 0)
    return action, opcode.operand.size, variable, opcode.pops or 0, opcode.pushes or 0, opcode.falls_through


_DESCRIPTIONS = np.zeros((0x200, 6), np.int32)
_DESCRIPTIONS[list(BY_CODE)] = [_describe(opcode) for opcode in BY_CODE.values()]
_ACTIONS, _SIZES, _VARIABLES, _POPS, _PUSHES, _FALLS_THROUGH = _DESCRIPTIONS.T.copy()
_MASKS = (1 << 8 * np.minimum(_SIZES, 4).astype(np.int64)) - 1


class ModuleIL:
    """One row per instruction. A method's rows are `starts[rid]` up to `starts[rid + 1]`.

    An operand is a token or a variable's number. Columns are memory views, whose cells are plain integers.
    """

    def __init__(self, assembly: Assembly) -> None:
        self._assembly, data = assembly, assembly.file.buffer.octets
        found = scan_instructions(assembly.file.buffer, assembly.body_offsets)
        methods, codes, operands = found.methods, found.opcodes, found.operands
        actions = _ACTIONS.astype(np.int8)[codes]
        operands &= _MASKS[codes]
        operands += _VARIABLES[codes]
        self.actions, self.operands = actions.data, operands.data
        self.offsets = found.offsets.astype(np.int32).data
        self.starts: list[int] = np.searchsorted(methods, np.arange(assembly.method_count + 2)).tolist()

        bad = _bad_tokens(assembly, codes, operands)
        self._note_uses(found, actions, bad)
        self._note_jumps(found, actions, bad)
        self.invalid: set[int] = {*found.invalid.tolist(), *methods[bad].tolist()}
        """The methods whose IL does not decode, names what does not exist, or branches astray."""

        stores, addresses = (np.flatnonzero(actions == action) for action in (STORE, ADDRESS))
        self._stores = _Lists(_variable_key(methods[stores], operands[stores]), stores)
        self._addressed: set[int] = set(_variable_key(methods[addresses], operands[addresses]).tolist())
        headers = data.take(assembly.body_offsets, mode="clip")
        self.guarded = set(np.flatnonzero(headers & _FAT_WITH_SECTIONS == _FAT_WITH_SECTIONS).tolist())
        """The methods that may have exception handlers."""
        self._clauses: dict[int, tuple[ExceptionClause, ...]] = {}
        tokens = uint32_at(data, np.maximum(assembly.body_offsets, 0) + _LOCALS_TOKEN)
        self.locals_tokens = np.where(headers & _FAT == _FAT, tokens, 0).data

    def _note_uses(self, found: Instructions, actions: Ints, bad: Bools) -> None:
        rows = np.flatnonzero((actions <= TOKEN) & ~bad)
        constraints = np.where(actions[rows] <= VIRTUAL_POINTER, found.constraints(rows), 0)
        keys = found.operands[rows] | actions[rows].astype(np.int64) << ACTION_SHIFT
        uses, numbers = np.unique(keys | (constraints & TOKEN_MASK) << CONSTRAINT_SHIFT, return_inverse=True)
        self.uses: list[int] = uses.tolist()
        """The distinct uses. Each instruction in `use_rows` is the one that its `use_numbers` cell says."""
        self.use_rows, self.use_numbers, self.use_methods = rows.data, numbers.data, found.methods[rows]
        self.use_starts: list[int] = np.searchsorted(rows, self.starts).tolist()

        pops, pushes = _POPS[found.opcodes], _PUSHES[found.opcodes]
        is_call = (actions[rows] <= NEW) | (actions[rows] == CALL_INDIRECT)
        calls, effects = rows[is_call], _call_effects(self._assembly, uses)
        pops[calls], pushes[calls] = (column[numbers[is_call]] for column in effects)
        bad[calls[pops[calls] == NONE]] = True
        self.pops, self.pushes = pops.data, pushes.data

    def _note_jumps(self, found: Instructions, actions: Ints, bad: Bools) -> None:
        methods, places = found.methods, found.methods << _BODY_SHIFT | found.offsets
        sources, wanted = _jumps(self._assembly, found, actions)
        targets = np.searchsorted(places, wanted)
        astray = places.take(targets, mode="clip") != wanted
        bad[sources[astray]] = True
        sources, targets = sources[~astray], targets[~astray]
        is_target = flags(targets, len(methods))
        joins = np.flatnonzero(is_target)
        self.is_target, self.targets = is_target.data, joins.data
        """Whether something jumps to each row, and those rows in order."""
        fallen_into = joins[(_FALLS_THROUGH[found.opcodes[joins - 1]] > 0) & (found.offsets[joins] > 0)]
        self.predecessors = _Lists(np.append(targets, fallen_into), np.append(sources, fallen_into - 1))
        """The rows that can run just before one that something jumps to."""

    def stores(self, rid: int, number: int) -> list[int] | None:
        """Return the rows that assign a method's variable, or None if its address is taken."""
        key = _variable_key(rid, number)
        return None if key in self._addressed else self._stores[key]

    def clauses(self, rid: int) -> tuple[ExceptionClause, ...]:
        if rid in self.guarded and rid not in self._clauses and (body := self._assembly.body(rid)):
            self._clauses[rid] = body.clauses
        return self._clauses.get(rid, ())


def _variable_key(rid: IntsT, number: IntsT) -> IntsT:
    return rid * (2 * FIRST_LOCAL) + number


class _Lists:
    """Rows by a sparse key. Few keys are ever asked for, so a dictionary would not repay its making."""

    def __init__(self, keys: Ints, rows: Ints) -> None:
        order = np.argsort(keys, kind="stable")
        self._keys, self._rows = keys[order].data, rows[order].data

    def __getitem__(self, key: int) -> list[int]:
        return self._rows[bisect_left(self._keys, key) : bisect_right(self._keys, key)].tolist()


def _jumps(assembly: Assembly, found: Instructions, actions: Ints) -> tuple[Ints, Ints]:
    """Return the row of each jump, and the method and IL offset that it goes to as one number."""
    branches = np.flatnonzero((actions == BRANCH) | (actions == LEAVE))
    sizes = _SIZES[found.opcodes[branches]].astype(np.int64)
    sign = 1 << 8 * sizes - 1
    distances = 1 + sizes + (found.operands[branches] ^ sign) - sign

    switches = np.flatnonzero(actions == SWITCH)
    counts, file = found.operands[switches], assembly.file.buffer
    tables = (
        code_ranges(file, assembly.body_offsets[found.methods[switches]])[0] + found.offsets[switches] + 5
    )
    cases = file.octets[spans(tables, 4 * counts)].view("<i4") + np.repeat(5 + 4 * counts, counts)

    rows = np.concatenate((branches, np.repeat(switches, counts)))
    places = (found.methods[rows] << _BODY_SHIFT) + found.offsets[rows]
    return rows, places + np.append(distances, cases)


def _call_effects(assembly: Assembly, uses: Ints) -> tuple[Ints, Ints]:
    """Return how many values each call pops, or NONE if that is damaged, and how many it pushes."""
    column, tokens, actions = assembly.metadata.column, uses & TOKEN_MASK, uses >> ACTION_SHIFT & ACTION_MASK
    specs, offsets = tokens >> 24 == Table.MethodSpec, np.zeros_like(tokens)
    tokens[specs] = column(Table.MethodSpec, "Method")[tokens[specs] & RID_MASK]
    for table in (Table.MethodDef, Table.MemberRef, Table.StandAloneSig):
        own = tokens >> 24 == table
        offsets[own] = column(table, "Signature")[tokens[own] & RID_MASK]
    parameters, has_this, returns = assembly.decoder.call_shapes(offsets)
    pops = parameters + (actions == CALL_INDIRECT) + (has_this & (actions != NEW))
    return np.where(parameters == NONE, NONE, pops), (returns | (actions == NEW)).astype(np.int32)


def _bad_tokens(assembly: Assembly, codes: Ints, tokens: Ints) -> Bools:
    bad = np.zeros(len(codes), bool)
    counts = np.zeros((0x200, 0x100), np.int32)
    for code, opcode in BY_CODE.items():
        for table in TOKEN_TABLES.get(opcode.operand, ()):
            counts[code, table] = assembly.metadata.count(table)
    rows = np.flatnonzero(TAKES_TOKEN[codes])
    rids = tokens[rows] & RID_MASK
    bad[rows] = (rids == 0) | (rids > counts[codes[rows], tokens[rows] >> 24])
    return bad
