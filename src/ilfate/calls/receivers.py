"""Where the receiver of each call in a method came from, by data flow to a fixed point."""

from bisect import bisect_left
from functools import cached_property
from heapq import heappop, heappush
from typing import NamedTuple, TypeAlias

from ilfate.calls.code import ACTION_MASK, ACTION_SHIFT, FIRST_LOCAL, TOKEN_MASK, Action
from ilfate.calls.nodes import MethodNode, Shape
from ilfate.calls.program import Module
from ilfate.calls.shapes import VECTOR
from ilfate.formats.ecma335.il import ExceptionClause, MethodBody
from ilfate.formats.ecma335.opcodes import BY_CODE
from ilfate.formats.ecma335.schema import RID_MASK, Table
from ilfate.formats.signatures import NamedType, TypeSig, unmodified

FRESH, ARGUMENT, UNKNOWN = range(3)
"""Allocated in this method, passed to it, or anything else. Where paths join, the highest wins."""

Origin: TypeAlias = int | frozenset[int]
"""A fresh value's allocations; for another, the use or variable that gives its declared type, or 0."""

Value: TypeAlias = tuple[int, Origin]
_Variables: TypeAlias = dict[int, Value]

_NOTHING_KNOWN: Value = UNKNOWN, 0
_VARIABLE = ACTION_MASK << ACTION_SHIFT
_ELEMENT_OF = 1 << 63
_MAX_FRESH = 64
_CATCH, _FILTER = 0, 1
_VOID = NamedType("System.Void")
_EFFECTS = {
    code: (op.pops or 0, [_NOTHING_KNOWN] * (op.pushes or 0), op.falls_through)
    for code, op in BY_CODE.items()
}

# The interpreter's loop compares plain integers.
_CALL, _CALL_VIRTUAL, _NEW, _CALL_INDIRECT = map(
    int, (Action.CALL, Action.CALL_VIRTUAL, Action.NEW, Action.CALL_INDIRECT)
)
_LOAD, _STORE, _ADDRESS, _DUPLICATE = map(int, (Action.LOAD, Action.STORE, Action.ADDRESS, Action.DUPLICATE))
_BRANCH, _LEAVE, _SWITCH, _OTHER = map(int, (Action.BRANCH, Action.LEAVE, Action.SWITCH, Action.OTHER))
_LOAD_FIELD, _CAST, _LOAD_STATIC = map(int, (Action.LOAD_FIELD, Action.CAST, Action.LOAD_STATIC))
_BOX, _ELEMENT, _VIRTUAL_POINTER = map(int, (Action.BOX, Action.ELEMENT, Action.VIRTUAL_POINTER))


class Receiver(NamedTuple):
    """`fresh` holds the exact types of one that was allocated here; another may have a `declared` type."""

    preexists: bool
    fresh: frozenset[Shape] = frozenset()
    declared: Shape | None = None


class StackEffects(dict[int, tuple[int, bool]]):
    """For each call of a module: how many values it takes, and whether it leaves one."""

    def __init__(self, module: Module) -> None:
        self._module = module

    def __missing__(self, use: int) -> tuple[int, bool]:
        module, token, action = self._module, use & TOKEN_MASK, use >> ACTION_SHIFT & ACTION_MASK
        if token >> 24 == Table.MethodSpec:
            token = module.cells(Table.MethodSpec, "Method")[token & RID_MASK]
        table = Table(token >> 24) if token else Table.MethodDef
        blob = module.cells(table, "Signature")[module.assembly.metadata.rid(token, table)]
        signature = module.assembly.decoder.signature(blob)
        taken = (
            len(signature.parameters) + (action == _CALL_INDIRECT) + (signature.has_this and action != _NEW)
        )
        effect = self[use] = taken, action == _NEW or unmodified(signature.return_type) != _VOID
        return effect


def _join(one: Value, other: Value) -> Value:
    if one == other:
        return one
    if isinstance(one[1], frozenset) and isinstance(other[1], frozenset):
        both = one[1] | other[1]
        return (FRESH, both) if len(both) <= _MAX_FRESH else (ARGUMENT, 0)
    return max(one[0], other[0]), one[1] if one[1] == other[1] else 0


class Flow:
    """The analysis of one method. It raises InputError for IL that the runtime would reject."""

    def __init__(self, method: MethodNode, effects: StackEffects) -> None:
        self._method, self._module, self._effects = method, method.module, effects
        code, body = self._module.code, self._module.assembly.body(method.rid)
        assert body is not None
        self.body: MethodBody = body
        rows = slice(code.starts[method.rid], code.starts[method.rid + 1])
        self._actions: list[int] = code.actions[rows].tolist()
        self._operands: list[int] = code.operands[rows].tolist()
        self._codes: list[int] = code.codes[rows].tolist()
        self._offsets: list[int] = code.offsets[rows].tolist()

        self._receivers: dict[int, Value] = {}
        self.heights: dict[int, int] = {}
        """By IL offset: how many values lie on the stack under a call's arguments."""

        self._states: dict[int, tuple[list[Value], _Variables]] = {}
        self._pending: list[int] = []
        self._queued: set[int] = set()
        with body.code.reading("the IL's use of the stack"):
            self._solve()

    def _solve(self) -> None:
        self._survey()
        arguments = {
            number: (ARGUMENT, _VARIABLE | number) for number in self._assigned if number < FIRST_LOCAL
        }
        self._merge(0, [], arguments)
        while self._pending:
            offset = heappop(self._pending)
            self._queued.remove(offset)
            stack, variables = self._states[offset]
            for clause in self._handlers.get(offset, ()):
                self._enter_handler(clause, variables)
            if offset not in self._rows:
                raise self.body.code.damaged("a jump into the middle of an instruction")
            self._run(self._rows[offset], stack.copy(), variables.copy())

    def _survey(self) -> None:
        """Find where blocks begin, and which variables are assigned or have their address taken."""
        self._rows = {offset: row for row, offset in enumerate(self._offsets)}
        self._leaders: set[int] = set()
        self._addressed: set[int] = set()
        self._stores: list[tuple[int, int]] = []
        self._switches: dict[int, tuple[int, ...]] = {}
        for action, operand, offset in zip(self._actions, self._operands, self._offsets, strict=True):
            if action <= _LOAD or action == _OTHER:
                continue
            if action in (_BRANCH, _LEAVE):
                self._leaders.add(operand)
            elif action == _STORE:
                self._stores.append((offset, operand))
            elif action == _ADDRESS:
                self._addressed.add(operand)
            elif action == _SWITCH:
                jumps = self.body.code.unpack(f"<{operand}i", offset + 5, "a switch")
                self._switches[offset] = tuple({offset + 5 + 4 * operand + jump for jump in jumps})
                self._leaders.update(self._switches[offset])
        self._assigned = {number for _, number in self._stores} - self._addressed

        self._handlers: dict[int, list[ExceptionClause]] = {}
        # Filters and finally blocks run between other blocks, with no jump to show it.
        self._unsteady: set[int] = set()
        for clause in self.body.clauses:
            self._handlers.setdefault(clause.try_offset, []).append(clause)
            self._leaders.add(clause.try_offset)
            if clause.kind == _FILTER:
                self._unsteady |= self._stored(clause.class_token_or_filter_offset, clause.handler_offset)
            elif clause.kind != _CATCH:
                self._unsteady |= self._stored(
                    clause.handler_offset, clause.handler_offset + clause.handler_size
                )

    def _stored(self, start: int, end: int) -> set[int]:
        first, last = (bisect_left(self._stores, (offset, 0)) for offset in (start, end))
        return {number for _, number in self._stores[first:last]}

    def _enter_handler(self, clause: ExceptionClause, variables: _Variables) -> None:
        changed = self._unsteady | self._stored(clause.try_offset, clause.try_offset + clause.try_size)
        kept = {number: value for number, value in variables.items() if number not in changed}
        self._merge(clause.handler_offset, [_NOTHING_KNOWN] * (clause.kind in (_CATCH, _FILTER)), kept)
        if clause.kind == _FILTER:
            self._merge(clause.class_token_or_filter_offset, [_NOTHING_KNOWN], kept)

    def _merge(self, offset: int, stack: list[Value], variables: _Variables) -> None:
        """Join a state into a block's. A variable that a state leaves out is unknown."""
        known = self._states.get(offset)
        if known is None:
            state = stack.copy(), variables.copy()
        else:
            if len(stack) != len(known[0]):
                raise self.body.code.damaged("paths meet with stacks of different heights")
            joined = {n: _join(value, variables[n]) for n, value in known[1].items() if n in variables}
            state = list(map(_join, known[0], stack)), joined
            if state == known:
                return
        self._states[offset] = state
        if offset not in self._queued:
            self._queued.add(offset)
            heappush(self._pending, offset)

    def _run(self, row: int, stack: list[Value], variables: _Variables) -> None:
        """Interpret from one leader up to the next."""
        actions, operands, offsets, leaders = self._actions, self._operands, self._offsets, self._leaders
        while True:
            action, operand = actions[row], operands[row]
            if action == _LOAD:
                stack.append(self._load(operand, variables))
            elif action <= _NEW or action == _CALL_INDIRECT:
                self._call(action, operand, offsets[row], stack)
            elif action == _LOAD_FIELD or action == _CAST:
                stack[-1] = UNKNOWN, operand
            elif action == _STORE:
                value = stack.pop()
                if value[0] != UNKNOWN and operand in self._assigned:
                    variables[operand] = value
                else:
                    variables.pop(operand, None)
            elif not self._step(row, stack, variables):
                return
            row += 1
            if offsets[row] in leaders:
                self._merge(offsets[row], stack, variables)
                return

    def _load(self, number: int, variables: _Variables) -> Value:
        value = variables.get(number)
        if value is not None:
            return value if value[1] else (value[0], _VARIABLE | number)
        changes = number >= FIRST_LOCAL or number in self._assigned or number in self._addressed
        return UNKNOWN if changes else ARGUMENT, _VARIABLE | number

    def _call(self, action: int, use: int, offset: int, stack: list[Value]) -> None:
        taken, returns = self._effects[use]
        if taken:
            self._receivers[offset] = stack[-taken]
            del stack[-taken:]
        self.heights[offset] = len(stack)
        if action == _NEW:
            stack.append((FRESH, frozenset((use,))))
        elif returns:
            stack.append(_NOTHING_KNOWN if action == _CALL_INDIRECT else (UNKNOWN, use))

    def _step(self, row: int, stack: list[Value], variables: _Variables) -> bool:
        """Interpret one of the rarer instructions, and return whether the next one follows it."""
        action, operand = self._actions[row], self._operands[row]
        pops, pushed, falls_through = _EFFECTS[self._codes[row]]
        first = _NOTHING_KNOWN
        if pops:
            first = stack[-pops]
            del stack[-pops:]
        if action == _BRANCH:
            self._merge(operand, stack, variables)
        elif action == _DUPLICATE:
            pushed = [first, first]
        elif action == _LOAD_STATIC:
            pushed = [(UNKNOWN, operand)]
        elif action == _BOX:
            # Boxing a type parameter does nothing to a reference.
            is_variable = self._module.shape(operand & TOKEN_MASK).variable is not None
            pushed = [(max(first[0], ARGUMENT), 0) if is_variable else (FRESH, frozenset((operand,)))]
        elif action == _ELEMENT and isinstance(first[1], int) and 0 < first[1] < _ELEMENT_OF:
            pushed = [(UNKNOWN, first[1] | _ELEMENT_OF)]
        elif action == _VIRTUAL_POINTER:
            self._receivers[self._offsets[row]] = first
        elif action == _LEAVE:
            self._merge(operand, [], {n: value for n, value in variables.items() if n not in self._unsteady})
        elif action == _SWITCH:
            for target in self._switches[self._offsets[row]]:
                self._merge(target, stack, variables)
        stack += pushed
        return falls_through

    def receiver(self, offset: int) -> Receiver:
        """Return what is known of the receiver of the call at an IL offset."""
        rank, origin = self._receivers.get(offset, _NOTHING_KNOWN)
        if isinstance(origin, frozenset):
            erase = self._module.program.shapes.erase
            return Receiver(True, frozenset([erase(self._allocated(use)) for use in origin]))
        return Receiver(rank == ARGUMENT, declared=self._declared(origin) if origin else None)

    def _allocated(self, use: int) -> Shape:
        token = use & TOKEN_MASK
        return self._module.shape(token) if use >> ACTION_SHIFT == _BOX else self._module.callee(token).owner

    def _declared(self, origin: int) -> Shape | None:
        module, token, action = self._module, origin & TOKEN_MASK, origin >> ACTION_SHIFT & ACTION_MASK
        program = module.program
        if origin & _ELEMENT_OF:
            array = self._declared(origin ^ _ELEMENT_OF)
            return array.arguments[0] if array is not None and array.head == VECTOR else None
        if action == ACTION_MASK:
            return self._variable_type(token)
        if action == _CAST:
            return module.shape(token)
        if action in (_LOAD_FIELD, _LOAD_STATIC):
            declared = program.shape(module.assembly.decoder.field(token).type)
            return program.shapes.substitute(declared, module.member_owner(token).arguments)
        method, owner, arguments = module.callee(token)
        if method is None or (owner.head is not method.owner):
            return None
        declared = program.shape(method.signature.return_type)
        if declared.variable is not None and declared.variable[0]:
            return next(iter(arguments[declared.variable[1] :]), None)
        return program.shapes.substitute(declared, owner.arguments)

    def _variable_type(self, number: int) -> Shape | None:
        module, signature = self._module, self._method.signature
        if number >= FIRST_LOCAL:
            types, index = self._locals, number - FIRST_LOCAL
        elif number == 0 and signature.has_this:
            return module.program.shapes.make(self._method.owner)
        else:
            types, index = signature.parameters, number - signature.has_this
        if index >= len(types):
            raise self.body.code.damaged("a variable that was not declared")
        return module.program.shape(types[index])

    @cached_property
    def _locals(self) -> tuple[TypeSig, ...]:
        assembly = self._module.assembly
        rid = assembly.metadata.rid(self.body.locals_token or 0, Table.StandAloneSig)
        return assembly.decoder.types(self._module.cells(Table.StandAloneSig, "Signature")[rid])
