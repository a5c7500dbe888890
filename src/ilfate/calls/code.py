"""All the IL of an assembly as columns, reduced to what the analysis tells apart."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from ilfate.base.arrays import Bools, Ints, flags, spans
from ilfate.formats.columns import uint32_at
from ilfate.formats.ecma335.il import ExceptionClause, Instructions, code_ranges, scan_instructions
from ilfate.formats.ecma335.opcodes import BY_CODE, BY_NAME, TOKEN_TABLES, Opcode, Operand
from ilfate.formats.ecma335.schema import RID_MASK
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
_BRANCHES = (Operand.BRANCH, Operand.SHORT_BRANCH)


def _describe(opcode: Opcode) -> tuple[int, int, int, int]:
    """Return an opcode's action, the mask of its operand, the number to add to that, and its size."""
    stem, _, suffix = opcode.name.partition(".")
    default = BRANCH if opcode.operand in _BRANCHES else OTHER
    action = _ACTION_OF.get(opcode.name) or _ACTION_OF.get(stem, default)
    added = 0
    if action in (LOAD, STORE, ADDRESS):
        added = FIRST_LOCAL * ("loc" in stem) + (int(suffix) if suffix.isdigit() else 0)
    return action, (1 << 8 * min(opcode.operand.size, 4)) - 1, added, opcode.operand.size


_DESCRIPTIONS = np.zeros((0x200, 4), np.int64)
_DESCRIPTIONS[list(BY_CODE)] = [_describe(opcode) for opcode in BY_CODE.values()]
_ACTIONS, _MASKS, _ADDED, _SIZES = _DESCRIPTIONS.T.copy()
_FALLS_THROUGH = np.isin(np.arange(0x200), [code for code, opcode in BY_CODE.items() if opcode.falls_through])
_TAKES_TOKEN = np.isin(
    np.arange(0x200), [code for code, opcode in BY_CODE.items() if opcode.operand in TOKEN_TABLES]
)


class Code:
    """One row per instruction. A method's rows are `starts[rid]` up to `starts[rid + 1]`.

    An operand is a use or a variable's number. The columns are memory views, whose cells are plain integers.
    """

    def __init__(self, assembly: Assembly) -> None:
        self._assembly = assembly
        found = scan_instructions(assembly.file.buffer, assembly.body_offsets, BY_CODE.values())
        bodies, offsets, codes = found.methods, found.offsets, found.opcodes
        actions = _ACTIONS[codes]
        operands = (found.operands & _MASKS[codes]) + _ADDED[codes]
        bad = _bad_tokens(assembly, codes, operands)
        places = bodies << _BODY_SHIFT | offsets
        sources, wanted = _jumps(assembly, found, actions, operands)
        targets = np.searchsorted(places, wanted)
        astray = places.take(targets, mode="clip") != wanted
        bad[sources[astray]] = True
        self.invalid: set[int] = {*found.invalid.tolist(), *bodies[bad].tolist()}
        """The methods whose IL does not decode, names a row that does not exist, or branches astray."""

        prefixes = np.flatnonzero(codes[:-1] == BY_NAME["constrained."].code)
        prefixes = prefixes[(actions[prefixes + 1] <= VIRTUAL_POINTER) & ~bad[prefixes]]
        operands |= np.where(actions <= CAST, actions << ACTION_SHIFT, 0)
        operands[prefixes + 1] |= operands[prefixes] << CONSTRAINT_SHIFT
        self.codes, self.offsets = codes.astype(np.int16).data, offsets.astype(np.int32).data
        self.actions, self.operands = actions.astype(np.int8).data, operands.data
        rids = np.arange(assembly.method_count + 2)
        self.starts: list[int] = np.searchsorted(bodies, rids).tolist()

        rows = np.flatnonzero(actions <= TOKEN)
        distinct, numbers = np.unique(operands[rows], return_inverse=True)
        self.uses: list[int] = distinct.tolist()
        """The distinct uses. Each instruction in `use_rows` is the one that its `use_numbers` cell says."""
        self.use_rows, self.use_numbers = rows.data, numbers.data
        self.use_starts: list[int] = np.searchsorted(bodies[rows], rids).tolist()

        self._note_jumps(bodies, codes, sources[~astray], targets[~astray])
        self._note_variables(bodies, actions, operands)
        headers = assembly.file.buffer.octets.take(assembly.body_offsets, mode="clip")
        self._guarded = set(np.flatnonzero(headers & _FAT_WITH_SECTIONS == _FAT_WITH_SECTIONS).tolist())
        tokens = uint32_at(assembly.file.buffer.octets, np.maximum(assembly.body_offsets, 0) + _LOCALS_TOKEN)
        self.locals_tokens = np.where(headers & _FAT == _FAT, tokens, 0).data

    def _note_jumps(self, bodies: Ints, codes: Ints, sources: Ints, targets: Ints) -> None:
        is_target = flags(targets, len(codes))
        joins = np.flatnonzero(is_target)
        self.is_target, self.targets = is_target.data, joins.data
        """Whether something jumps to each row, and those rows in order."""
        fallen_into = joins[
            (_FALLS_THROUGH[codes[joins - 1]]) & (bodies[joins - 1] == bodies[joins]) & (joins > 0)
        ]
        self._predecessors = _Lists(
            np.concatenate((targets, fallen_into)), np.concatenate((sources, fallen_into - 1))
        )

    def _note_variables(self, bodies: Ints, actions: Ints, operands: Ints) -> None:
        stores, addresses = (np.flatnonzero(actions == action) for action in (STORE, ADDRESS))
        self._stores = _Lists(_variable_key(bodies[stores], operands[stores]), stores)
        self._addressed: set[int] = set(_variable_key(bodies[addresses], operands[addresses]).tolist())

    def predecessors(self, target: int) -> list[int]:
        """Return the rows that can run just before one that something jumps to."""
        return self._predecessors[target]

    def stores(self, rid: int, number: int) -> list[int] | None:
        """Return the rows that assign a method's variable, or None if its address is taken."""
        key = _variable_key(rid, number)
        return None if key in self._addressed else self._stores[key]

    def size(self, rid: int) -> int:
        """Return how many instructions a method has: 0 without valid IL."""
        return 0 if rid in self.invalid else self.starts[rid + 1] - self.starts[rid]

    def instances(self, wanted: Sequence[bool]) -> tuple[list[int], list[int], list[int]]:
        """Return the row and number of each instance of some uses, and where each method's begin."""
        numbers = np.asarray(self.use_numbers)
        found = np.flatnonzero(np.array(wanted, bool)[numbers])
        rows = np.asarray(self.use_rows)[found]
        return rows.tolist(), numbers[found].tolist(), np.searchsorted(found, self.use_starts).tolist()

    def is_guarded(self, rid: int) -> bool:
        return rid in self._guarded

    def clauses(self, rid: int) -> tuple[ExceptionClause, ...]:
        body = self._assembly.body(rid) if rid in self._guarded else None
        return () if body is None else body.clauses


def _variable_key(rid: IntsT, number: IntsT) -> IntsT:
    return rid * (2 * FIRST_LOCAL) + number


class _Lists:
    """Rows by a sparse key. Few keys are ever asked for, so a dictionary would not repay its making."""

    def __init__(self, keys: Ints, rows: Ints) -> None:
        order = np.argsort(keys, kind="stable")
        self._keys, self._rows = keys[order].data, rows[order].data

    def __getitem__(self, key: int) -> list[int]:
        return self._rows[bisect_left(self._keys, key) : bisect_right(self._keys, key)].tolist()


def _jumps(assembly: Assembly, found: Instructions, actions: Ints, operands: Ints) -> tuple[Ints, Ints]:
    """Return the row of each jump, and the method and IL offset that it goes to as one number."""
    branches = np.flatnonzero((actions == BRANCH) | (actions == LEAVE))
    sizes = _SIZES[found.opcodes[branches]]
    sign = 1 << 8 * sizes - 1
    distances = 1 + sizes + (operands[branches] ^ sign) - sign

    switches = np.flatnonzero(actions == SWITCH)
    counts, file = operands[switches], assembly.file.buffer
    tables = (
        code_ranges(file, assembly.body_offsets[found.methods[switches]])[0] + found.offsets[switches] + 5
    )
    cases = file.octets[spans(tables, 4 * counts)].view("<i4") + np.repeat(5 + 4 * counts, counts)

    rows = np.concatenate((branches, np.repeat(switches, counts)))
    return rows, (found.methods[rows] << _BODY_SHIFT) + found.offsets[rows] + np.concatenate(
        (distances, cases)
    )


def _bad_tokens(assembly: Assembly, codes: Ints, tokens: Ints) -> Bools:
    bad = np.zeros(len(codes), bool)
    counts = np.zeros((0x200, 0x100), np.int32)
    for code, opcode in BY_CODE.items():
        for table in TOKEN_TABLES.get(opcode.operand, ()):
            counts[code, table] = assembly.metadata.count(table)
    rows = np.flatnonzero(_TAKES_TOKEN[codes])
    rids = tokens[rows] & RID_MASK
    bad[rows] = (rids == 0) | (rids > counts[codes[rows], tokens[rows] >> 24])
    return bad
