"""Where the receiver of a call came from.

The data flow runs backwards, from the call to every instruction that can have produced the value, until
no new place turns up. That is the fixed point of the forward analysis, at a cost only for what is asked.
"""

from bisect import bisect_left, bisect_right
from functools import cache, cached_property
from itertools import islice
from typing import TypeAlias

from msgspec import Struct

from ilfate.calls import module_il as il
from ilfate.calls.program import STATIC, VECTOR, MethodNode, Module, Shape
from ilfate.formats.ecma335.il import ExceptionClause
from ilfate.formats.ecma335.schema import Table
from ilfate.formats.signatures import TypeSig

_Origins: TypeAlias = frozenset[int] | None
"""The rows that allocate a value, with `_ARGUMENT` for the method's entry; None if anything else can."""

_ARGUMENT, _ELSEWHERE = -1, -2
_MAX_STORES = 256
"""A variable that more assignments reach is unknown, which keeps the work linear."""
_CATCH, _FILTER = 0, 1
_UNSTRAIGHT = (il.DUPLICATE, il.LEAVE)


class Receiver(Struct, eq=False):
    """`fresh` holds the exact types of one that was allocated here; another may have a `declared` type."""

    preexists: bool
    fresh: frozenset[Shape] = frozenset()
    declared: Shape | None = None


class Declarations:
    """What one module's signatures say about the values that its instructions leave."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self.result, self.locals = cache(self._result), cache(self._locals)

    def _locals(self, token: int) -> tuple[TypeSig, ...]:
        module = self._module
        row = module.assembly.metadata.rid(token, Table.StandAloneSig)
        return module.assembly.decoder.types(module.cells(Table.StandAloneSig, "Signature")[row])

    def _result(self, action: int, token: int) -> Shape | None:
        """Return the type of what a call, a cast, a box or a load of a field leaves."""
        module, program = self._module, self._module.program
        if action in (il.CAST, il.BOX):
            return module.shape(token)
        if action in (il.LOAD_FIELD, il.LOAD_STATIC):
            declared = program.shape(module.assembly.decoder.field(token).type)
            return program.substitute(declared, module.member_owner(token).arguments)
        if action > il.NEW:
            return None
        callee = module.callee(token)
        method, owner, arguments = callee.method, callee.owner, callee.arguments
        if action == il.NEW:
            return owner
        if method is None or owner.head is not method.owner:
            return None
        declared = program.shape(method.signature.return_type)
        if declared.variable is not None and declared.variable[0]:
            return next(iter(arguments[declared.variable[1] :]), None)
        return program.substitute(declared, owner.arguments)


class Flow:
    """Questions about one method. Instructions go by their row in the module's code."""

    def __init__(self, method: MethodNode, module: Module, declarations: Declarations) -> None:
        self._method, self._module, self._declarations = method, module, declarations
        self._code = code = module.il
        self._first = code.starts[method.rid]
        self._reached: dict[tuple[int, int], set[int]] = {}
        self._duplicated: dict[int, list[int]] = {}
        self._handlers: dict[int, list[ExceptionClause]] = {}
        self._stores: dict[int, list[int] | None] = {}
        self._steady: dict[int, Receiver] = {}
        """What each variable holds, of those that hold the same wherever they are read."""
        self.clauses = code.clauses(method.rid)
        for clause in self.clauses:
            self._handlers.setdefault(self._row(clause.handler_offset), []).append(clause)
            if clause.kind == _FILTER:
                self._handlers.setdefault(self._row(clause.class_token_or_filter_offset), []).append(clause)

    def _row(self, offset: int) -> int:
        return bisect_left(self._code.offsets, offset, self._first, self._code.starts[self._method.rid + 1])

    def receiver(self, row: int) -> Receiver:
        """Return what is known of the first operand of a call, or of an `ldvirtftn`."""
        code = self._code
        producers = self._producers(row, code.pops[row] - 1)
        if len(producers) > 1 or (first := producers[0]) < 0 or code.actions[first] in (il.NEW, il.BOX):
            return self._trace(producers)
        if code.actions[first] != il.LOAD:
            return Receiver(False, declared=self._type_of(first))
        number = code.operands[first]
        if (found := self._steady.get(number)) is None:
            stores = self._stores_to(number)
            if stores is None or not (stores or number >= il.FIRST_LOCAL):
                found = Receiver(stores is not None, declared=self._variable_type(number))
            else:
                found = self._trace(producers)
            if not stores or (len(stores) == 1 and number >= il.FIRST_LOCAL):
                self._steady[number] = found
        return found

    def _trace(self, producers: list[int]) -> Receiver:
        code, origins = self._code, self._origins(producers)
        if origins and _ARGUMENT not in origins:
            made = (self._declarations.result(code.actions[row], code.operands[row]) for row in origins)
            return Receiver(True, frozenset(map(self._module.program.erase, filter(None, made))))
        types = set(map(self._type_of, producers))
        return Receiver(bool(origins), declared=types.pop() if len(types) == 1 else None)

    def has_more_on_stack(self, row: int) -> bool:
        """Return whether anything lies under the arguments of a call."""
        code, depth = self._code, self._code.pops[row]
        # The stack is as deep on every path, so take the one that goes back fastest.
        while row != self._first and row not in self._handlers:
            previous = min(code.predecessors[row]) if code.is_target[row] else row - 1
            # ECMA-335 III.1.7.5: where only a backward jump leads, the stack is empty.
            if previous >= row or code.actions[previous] == il.LEAVE:
                break
            pops, pushes = code.pops[previous], code.pushes[previous]
            if depth < pushes:
                return True
            row, depth = previous, depth - pushes + pops
        return False

    def _producers(self, row: int, depth: int) -> list[int]:
        """Return the rows that can have pushed the value at a depth of the stack, looking through `dup`."""
        code, first, handlers = self._code, self._first, self._handlers
        actions, is_target = code.actions, code.is_target
        # Most values come from the straight run of code just before.
        while not (row == first or is_target[row] or row in handlers or actions[row - 1] in _UNSTRAIGHT):
            row -= 1
            depth -= code.pushes[row]
            if depth < 0:
                return [row]
            depth += code.pops[row]
        return self._search(row, depth)

    def _search(self, row: int, depth: int) -> list[int]:
        code = self._code
        found: list[int] = []
        seen: set[int] = set()
        work, copies = [(row, depth)], []
        while work:
            row, depth = work.pop()
            if row == self._first or row in self._handlers:
                return [_ELSEWHERE]
            before = [row - 1]
            if code.is_target[row]:
                before = [] if row in seen else code.predecessors[row]
                seen.add(row)
            for previous in before:
                action = code.actions[previous]
                pops, pushes = code.pops[previous], code.pushes[previous]
                if action == il.LEAVE:
                    return [_ELSEWHERE]
                if action == il.DUPLICATE and depth <= 1 and previous in self._duplicated:
                    found = list(dict.fromkeys(found + self._duplicated[previous]))
                elif action == il.DUPLICATE:
                    if depth <= 1 and not seen:
                        # An initializer copies one value per member; later walks stop here.
                        copies.append(previous)
                    work.append((previous, max(depth - 1, 0)))
                elif depth < pushes:
                    found.append(previous)
                else:
                    work.append((previous, depth - pushes + pops))
        for copy in copies:
            self._duplicated[copy] = found or [_ELSEWHERE]
        return found or [_ELSEWHERE]

    def _origins(self, producers: list[int]) -> _Origins:
        """Follow values back through variables, and give up at the first that is unknown."""
        code, work = self._code, producers.copy()
        origins: set[int] = set()
        seen: set[int] = set()
        for row in work:
            action = code.actions[row] if row >= 0 else None
            if row == _ARGUMENT or action == il.NEW:
                origins.add(row)
            elif action == il.LOAD:
                work += self._assignments(row, code.operands[row], seen)
            elif action != il.BOX:
                return None
            elif self._module.shape(code.operands[row]).variable is None:
                origins.add(row)
            elif row not in seen:
                # Boxing a type parameter does nothing to a reference.
                seen.add(row)
                work += self._producers(row, 0)
        return frozenset(origins)

    def _stores_to(self, number: int) -> list[int] | None:
        if number not in self._stores:
            self._stores[number] = self._code.stores(self._method.rid, number)
        return self._stores[number]

    def _assignments(self, row: int, number: int, seen: set[int]) -> list[int]:
        """Return the producers of every value that a variable can hold just before a row."""
        initial = _ARGUMENT if number < il.FIRST_LOCAL else _ELSEWHERE
        stores = self._stores_to(number)
        if stores is None:
            return [_ELSEWHERE]
        if not stores:
            return [initial]
        # A local holds null before its one assignment, and no call goes through null.
        is_sole, found = len(stores) == 1 and number >= il.FIRST_LOCAL, []
        for store in stores if is_sole else self._reaching(row, number, stores):
            if store < 0:
                found.append(min(store, initial))
            elif store not in seen:
                seen.add(store)
                found += self._producers(store, 0)
        return found

    def _reaching(self, row: int, number: int, stores: list[int]) -> set[int]:
        """Return the stores to a variable that reach a row: `_ARGUMENT` for none, `_ELSEWHERE` if hidden."""
        code, found, work, seen = self._code, set[int](), [row], dict[int, None]()
        while work:
            row = work.pop()
            leader = self._leaders[bisect_right(self._leaders, row) - 1]
            latest = bisect_left(stores, row)
            if latest and stores[latest - 1] >= leader:
                found.add(stores[latest - 1])
            elif (leader, number) in self._reached:
                found |= self._reached[leader, number]
            elif leader not in seen:
                seen[leader] = None
                if leader == self._first:
                    found.add(_ARGUMENT)
                for clause in self._handlers.get(leader, ()):
                    is_guarded = self._stores_within(stores, clause.try_offset, clause.try_size)
                    if is_guarded or self._is_unsteady(stores):
                        found.add(_ELSEWHERE)
                    work.append(self._row(clause.try_offset))
                for previous in code.predecessors[leader]:
                    if code.actions[previous] == il.LEAVE and self._is_unsteady(stores):
                        found.add(_ELSEWHERE)
                    elif code.actions[previous] == il.STORE and code.operands[previous] == number:
                        found.add(previous)
                    else:
                        work.append(previous)
        if _ELSEWHERE in found or len(found) > _MAX_STORES:
            found = {_ELSEWHERE}
        # A later question stops here, so that a long method is not walked once per call.
        for leader in islice(seen, 1):
            self._reached[leader, number] = found
        return found

    @cached_property
    def _leaders(self) -> list[int]:
        targets, end = self._code.targets, self._code.starts[self._method.rid + 1]
        inside = targets[bisect_left(targets, self._first) : bisect_left(targets, end)]
        return sorted({self._first, *inside, *self._handlers})

    def _stores_within(self, stores: list[int], offset: int, size: int) -> bool:
        return bisect_left(stores, self._row(offset)) < bisect_left(stores, self._row(offset + size))

    def _is_unsteady(self, stores: list[int]) -> bool:
        """Filters and finally blocks run between other blocks, with no jump to show it."""
        for clause in self.clauses:
            start = clause.class_token_or_filter_offset if clause.kind == _FILTER else clause.handler_offset
            size = clause.handler_offset - start if clause.kind == _FILTER else clause.handler_size
            if clause.kind != _CATCH and self._stores_within(stores, start, size):
                return True
        return False

    def _type_of(self, row: int, *, indexed: bool = False) -> Shape | None:
        if row < 0:
            return None
        action, operand = self._code.actions[row], self._code.operands[row]
        if action == il.LOAD:
            return self._variable_type(operand)
        if action == il.ELEMENT and not indexed:
            first, *others = self._producers(row, 1)
            array = None if others else self._type_of(first, indexed=True)
            return array.arguments[0] if array is not None and array.head == VECTOR else None
        return self._declarations.result(action, operand) if action <= il.CAST else None

    def _variable_type(self, number: int) -> Shape:
        program, method = self._module.program, self._method
        has_this = not method.flags & STATIC
        if number == 0 and has_this:
            return method.owner
        if number >= il.FIRST_LOCAL:
            types = self._declarations.locals(self._code.locals_tokens[method.rid])
            index = number - il.FIRST_LOCAL
        else:
            types, index = method.signature.parameters, number - has_this
        if index >= len(types):
            raise self._module.assembly.file.buffer.damaged("a variable that was not declared")
        return program.shape(types[index])
