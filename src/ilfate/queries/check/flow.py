"""One method's IL: where each operand comes from, and which of its calls a run can have made."""

from collections.abc import Callable, Container, Iterable
from functools import cached_property
from itertools import pairwise

from ilfate.formats.ecma335.il import BRANCHES, Instruction
from ilfate.formats.ecma335.opcodes import Operand
from ilfate.formats.ecma335.schema import Table
from ilfate.formats.signatures import NamedType, Signature, TypeSig, unmodified
from ilfate.managed.resolution import Definition

_VOID, _CATCH, _FILTER = NamedType("System.Void"), 0, 1


class Flow:
    """Instructions go by their offsets."""

    def __init__(self, method: Definition) -> None:
        self.method, self._body = method, method.assembly.body(method.rid)
        listed = self._body.instructions() if self._body else []
        self.code = {each.offset: each for each in listed}
        self._next = {one.offset: other.offset for one, other in pairwise(listed)}
        self._clauses = self._body.clauses if self._body else ()

    def named(self, *prefixes: str) -> list[Instruction]:
        return [each for each in self.code.values() if each.opcode.name.startswith(prefixes)]

    @cached_property
    def locals(self) -> tuple[TypeSig, ...]:
        assembly, token = self.method.assembly, self._body and self._body.locals_token
        return assembly.decoder.types(self._stand_alone(token)) if token else ()

    def _stand_alone(self, token: int) -> int:
        metadata = self.method.assembly.metadata
        return metadata.cells(Table.StandAloneSig, "Signature")[metadata.rid(token, Table.StandAloneSig)]

    @cached_property
    def operands(self) -> dict[int, list[frozenset[int]]]:
        """For each instruction, those that can have pushed each of its operands. -1 is an exception."""
        handlers = [each.handler_offset for each in self._clauses if each.kind <= _FILTER]
        handlers += [each.class_token_or_filter_offset for each in self._clauses if each.kind == _FILTER]
        entering, found = {offset: [frozenset([-1])] for offset in handlers}, {}
        # ECMA-335 III.1.7.5 makes one pass enough.
        for offset, each in self.code.items():
            stack = entering.pop(offset, [])
            pops, pushes = self._effect(each, len(stack))
            found[offset] = taken = [frozenset([-1])] * (pops - len(stack)) + stack[
                max(len(stack) - pops, 0) :
            ]
            stack = stack[: max(len(stack) - pops, 0)]
            stack += taken * 2 if each.opcode.name == "dup" else [frozenset([offset])] * pushes
            for target in (target for target in self._successors(each) if target > offset):
                earlier = entering.get(target, stack)
                entering[target] = [one | other for one, other in zip(stack, earlier, strict=False)]
        return found

    def _effect(self, each: Instruction, depth: int) -> tuple[int, int]:
        name, decoder = each.opcode.name, self.method.assembly.decoder
        if name == "ret" or name.startswith("leave"):
            return depth, 0
        if name not in ("call", "callvirt", "newobj", "calli"):
            return each.opcode.pops or 0, each.opcode.pushes or 0
        signature: Signature = (
            decoder.signature(self._stand_alone(each.operand))
            if name == "calli"
            else decoder.method(each.operand).signature
        )
        pops = len(signature.parameters) + (signature.has_this and name != "newobj") + (name == "calli")
        return pops, int(name == "newobj" or unmodified(signature.return_type) != _VOID)

    def _successors(self, each: Instruction) -> list[int]:
        found = [*each.switch_targets, *[each.operand] * (each.opcode.operand in BRANCHES)]
        return (
            [*found, self._next[each.offset]]
            if each.opcode.falls_through and each.offset in self._next
            else found
        )

    def _reached(self, starts: Iterable[int], stops: Container[int], *, into_loops: bool = False) -> set[int]:
        seen = set(waiting := [start for start in starts if start in self.code])
        for offset in waiting:
            each = self.code[offset]
            onward = (
                [self._next[offset]]
                if into_loops and offset in self._loop_entries
                else self._successors(each)
            )
            new = [target for target in onward if target not in seen and target in self.code] * (
                offset not in stops
            )
            seen.update(new)
            waiting += new
        return seen

    @cached_property
    def _loop_entries(self) -> set[int]:
        """C# starts a loop with a jump over its body to its condition."""
        heads = {
            each.operand
            for each in self.code.values()
            if each.opcode.operand in BRANCHES and each.operand <= each.offset
        }
        return {
            each.offset
            for each in self.named("br")
            if not each.opcode.falls_through and self._next.get(each.offset) in heads
        }

    def calls(self, test: Callable[[int], bool]) -> set[int]:
        """Return the calls whose tokens pass a test."""
        found = (each for each in self.named("call", "newobj") if each.opcode.operand is Operand.METHOD)
        return {each.offset for each in found if test(each.operand)}

    def may_run(self, never: set[int]) -> set[int]:
        """Return what can have run, given the calls that are known not to have."""
        return self._reached([0, *(each.handler_offset for each in self._clauses)], never) - never

    def must_run(self, offset: int, never: set[int], sure: set[int]) -> bool:
        """Return whether an instruction is on every way to a call that ran, or from one to the end.

        A loop counts as entered.
        """
        ends, stops = {each.offset for each in self.named("ret", "throw")}, never | {offset}
        if not sure <= self._reached([0, *(each.handler_offset for each in self._clauses)], stops):
            return True
        return any(
            offset in (reached := self._reached([start], stops, into_loops=True)) and ends.isdisjoint(reached)
            for start in (0, *sure)
        )

    def caught(self, offset: int | None = None) -> list[str]:
        """Return the exceptions that are caught around an instruction, or anywhere. A filter's is empty."""
        around = [
            each for each in self._clauses if offset is None or 0 <= offset - each.try_offset < each.try_size
        ]
        types = (
            self.method.assembly.decoder.definition(each.class_token_or_filter_offset)
            for each in around
            if each.kind == _CATCH
        )
        return [each.name for each in types if each] + ["" for each in around if each.kind == _FILTER]
