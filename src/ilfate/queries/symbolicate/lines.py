"""The line of a frame. It is right, or it is a list."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from ilfate.build import Build
from ilfate.formats.ecma335.schema import RID_MASK
from ilfate.formats.native.disassembly import Decoded, disassemble, has_disassembler
from ilfate.managed.frameworks import is_framework_name
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.resolution import Definition
from ilfate.managed.source_lines import SourcePosition
from ilfate.managed.statements import THROW, Origin, Statement, Statements
from ilfate.queries.symbolicate.names import MethodNames
from ilfate.queries.symbolicate.results import Place

if TYPE_CHECKING:
    from ilfate.backends.nativeaot.code_map import CodeMap

# The code generator's own checks, of ranges and overflow, all jump to one call of these.
_CHECK = "Internal_Runtime_CompilerHelpers_ThrowHelpers__Throw"
_THROWS, _RETHROWS = ("RhpThrowEx", "RhpThrowExact"), "RhpRethrow"
_FROM_A_TASK = re.compile(
    "TaskAwaiter|ExceptionDispatchInfo|AsyncHelpers|Threading_Tasks_(Value)?Task|ThrowExact"
)
# An instruction or a helper of the runtime raises these, with no `throw` in sight.
_IMPLICIT = re.compile(
    "NullReference|AccessViolation|DivideByZero|Overflow|InvalidCast|TypeMismatch|OutOfMemory"
)


class Function(Struct, frozen=True):
    start: int
    size: int
    symbol: str | None
    managed: bool


class Context(Struct):
    """What a trace has said so far."""

    exception: str = ""
    above: tuple[MethodIdentity, ...] | None = None
    """What the frame above can be. None at the top."""
    is_rethrown: bool = False


class Lines:
    def __init__(
        self, build: Build, names: MethodNames, function_at: Callable[[int], Function | None]
    ) -> None:
        self._build, self._names, self._function_at = build, names, function_at
        self._image, self._symbols, self._code = (
            build.native.image,
            build.native.symbols,
            cache(self._read_code),
        )

    @cached_property
    def _statements(self) -> Statements:
        return Statements(self._build.inputs.resolver)

    @cached_property
    def _map(self) -> "CodeMap":
        from ilfate.backends.nativeaot.code_map import CodeMap

        assert self._build.record is not None
        return CodeMap(self._build.record)

    def _root(self, function: Function) -> int | None:
        record = self._build.record if function.managed else None
        row = None if record is None else self._build.bodies.row_at(function.start)
        return None if record is None or row is None else record.root_of(row)

    def _definition(self, method: MethodIdentity | None) -> Definition | None:
        """Return a method whose IL and lines are at hand."""
        if not (method and method.assembly and method.token) or is_framework_name(method.assembly):
            return None
        assembly = self._build.inputs.assembly(method.assembly)
        return Definition(assembly, method.token & RID_MASK) if assembly and assembly.has_lines else None

    def at(
        self, function: Function, method: MethodIdentity | None, instruction: int, context: Context
    ) -> dict[str, Any]:
        """Return the fields of a `Frame` that say where in the source an instruction is from."""
        origins, callee = self._origins(function, method, instruction, context), self._callee(instruction)
        if callee and callee.symbol == _RETHROWS and context.above and self._definition(method):
            # The runtime keeps only the frame of `throw;`, where the JIT keeps that of the call which failed.
            sites = self._sites(function, context, context.is_rethrown) or ()
            origins += [origin for site in sites for origin in self._origins(function, method, site, context)]
        fields, root = _fields(origins), self._root(function)
        if root is not None and len(origins) == 1 and callee is None:
            fields["inlined_here"] = tuple(self._map.inlined_at(root, origins[0]))
        return fields

    def without_offset(
        self, functions: Iterable[Function], method: MethodIdentity, context: Context
    ) -> dict[str, Any]:
        """The same for whatever can have led to the frame above, or else have thrown."""
        definition, above = self._definition(method), context.above
        if definition is None:
            return {}
        statements, failed = self._statements, above[0] if above and len(above) == 1 else None
        is_awaited = context.is_rethrown or any(
            each and statements.is_async(each) for each in map(self._definition, above or ())
        )
        if statements.is_async(definition) and is_awaited:
            awaits = statements.awaiting(definition, failed)
            if awaits and not (context.is_rethrown and statements.leading_to(definition, ("", "Throw"))):
                return _fields(_own(method, awaits))
        origins = []
        for function in functions:
            sites = self._sites(function, context, is_awaited)
            if sites is None:
                return _fields(_own(method, statements.all(definition)))
            origins += [origin for site in sites for origin in self._origins(function, method, site, context)]
        return _fields(
            self._plausible(definition, origins, context) or _own(method, statements.all(definition))
        )

    def _plausible(self, definition: Definition, origins: list[Origin], context: Context) -> list[Origin]:
        """Drop the statements that throw another exception, or that cannot have called a lambda."""
        statements, wanted = self._statements, f".{context.exception}"
        if context.above is None:
            right = statements.creating(
                definition, lambda name: f".{name}".replace("+", ".").endswith(wanted)
            )
            wrong = statements.creating(definition, lambda name: name.endswith("Exception")) - right
            return [origin for origin in origins if origin[-1].position not in wrong] if right else origins
        if context.above and all(">b__" in each.name for each in context.above):
            invoking = statements.leading_to(definition, ("", "Invoke"))
            return [origin for origin in origins if origin[-1].position in invoking] or origins
        return origins

    def _sites(self, function: Function, context: Context, is_awaited: bool) -> list[int] | None:
        """Return the last byte of each call that can be the frame's; None where any instruction can."""
        if not (code := self._code(function)) or (
            context.above is None and not _is_explicit(context.exception)
        ):
            return None
        calls = {
            one.address + one.size - 1: (one, self._callee(one.address + one.size - 1), after.is_trap)
            for one, after in zip(code, [*code[1:], code[-1]], strict=True)
            if one.is_call
        }
        symbols = {site: (callee.symbol or "") if callee else "" for site, (_, callee, _) in calls.items()}
        rethrows = [site for site in calls if symbols[site] == _RETHROWS]
        if context.above is None:
            stem = context.exception.rpartition(".")[2]
            fitting = (
                site
                for site in calls
                if calls[site][2] and (_CHECK not in symbols[site] or stem in symbols[site])
            )
            return list(fitting) or list(calls)
        if is_awaited and (awaits := [site for site in calls if _FROM_A_TASK.search(symbols[site])]):
            return awaits + rethrows
        direct = [
            site
            for site, (_, callee, _) in calls.items()
            if callee and self._leads_to(callee, context.above, 2)
        ]
        indirect = [
            site for site, (_, callee, _) in calls.items() if callee is None or "Dispatch" in symbols[site]
        ]
        if direct and not any(map(self._is_called_indirectly, context.above)):
            return direct + rethrows
        # Frames that the runtime hides may lie between the two.
        return (
            direct + indirect + rethrows
            if direct
            else [site for site in calls if not symbols[site].startswith("RhpNew")]
        )

    def _is_called_indirectly(self, method: MethodIdentity) -> bool:
        definition = self._definition(method)
        return definition is None or definition.is_virtual or method.name.startswith("<")

    def _leads_to(self, function: Function, methods: Sequence[MethodIdentity], depth: int) -> bool:
        """A call that ends a method is a jump, and leaves no frame."""
        found = self._names.at(function.start, function.symbol) if function.managed else None
        known = (found.method, *found.candidates) if found else ()
        if any(
            one and (one.type, one.name) == (other.type, other.name) for one in known for other in methods
        ):
            return True
        jumps = (
            one.reference for one in (self._code(function) if depth else ()) if one.is_jump and one.reference
        )
        onward = (
            self._function_at(target) for target in jumps if not 0 <= target - function.start < function.size
        )
        return any(each and self._leads_to(each, methods, depth - 1) for each in onward)

    def _read_code(self, function: Function) -> list[Decoded]:
        if (image := self._image) is None or not has_disassembler():
            return []
        code = bytes(image.read(function.start, function.size, "a method's code").view)
        return list(disassemble(image.architecture, code, function.start))

    def _callee(self, instruction: int) -> Function | None:
        """Return the function that a direct call enters, given the call's last byte."""
        end = (
            (instruction | 3) + 1 if self._image and self._image.architecture == "arm64" else instruction + 1
        )
        target = self._image.call_target(end) if self._image else None
        function = None if target is None else self._function_at(target)
        return function if function and function.start == target else None

    def _origins(
        self, function: Function, method: MethodIdentity | None, instruction: int, context: Context
    ) -> list[Origin]:
        callee = self._callee(instruction) if function.managed and self._symbols else None
        symbol = (callee.symbol or "") if callee else ""
        own = self._mapped(function, method, instruction, callee, context)
        if not (
            (callee and callee.managed and "__Throw" in symbol and any(origin[-1].position for origin in own))
            or _CHECK in symbol
        ):
            return own
        ways_in = (
            _ways_into(self._code(function), instruction)
            if self._definition(method) or any(o[-1].position for o in own)
            else []
        )
        jumps = [
            origin for source in ways_in for origin in self._mapped(function, method, source, None, context)
        ]
        if _CHECK not in symbol:
            # Equal calls that never return are merged into one.
            return own + jumps if len(ways_in) > 1 else own
        definition = self._definition(method)
        return jumps or (_own(method, self._statements.all(definition)) if definition else _own(method, ()))

    def _mapped(
        self,
        function: Function,
        method: MethodIdentity | None,
        instruction: int,
        callee: Function | None,
        context: Context,
    ) -> list[Origin]:
        definition, root = self._definition(method), self._root(function)
        called = (
            self._names.at(callee.start, callee.symbol).method
            if callee and callee.managed and (definition or root is not None)
            else None
        )
        if (
            callee is None
            and context.above
            and len(context.above) == 1
            and self._image
            and self._image.follows_call(instruction + 1)
        ):
            called = context.above[0]
        row = self._symbols.line_at(instruction, function.start) if self._symbols else None
        listed = {SourcePosition(row.file, row.line)} if row else set()
        if root is not None:
            origins = self._map.origins(root, instruction - function.start, called if definition else None)
            if definition is None and listed and not any(origin[-1].position for origin in origins):
                return _own(method, listed) if not _may_be_async(method, function) else origins
            if definition is None:
                return origins
            listed = {origin[-1].position for origin in origins if origin[-1].position}
        if definition is None:
            return _own(method, () if _may_be_async(method, function) else listed)
        # The table has a row only where a statement starts. Code that was moved has the line before it.
        statements, symbol = self._statements, (callee.symbol or "") if callee else ""
        wanted = THROW if symbol in (*_THROWS, _RETHROWS) else called and (called.type, called.name)
        leading = statements.leading_to(definition, wanted) if wanted else set()
        merged = set[SourcePosition]()
        if not (self._image and self._image.follows_call(instruction + 1)):
            merged = statements.merged_into(definition, listed, self._placed(function)) - listed
        if root is not None:
            # A statement can lose its row, and then its code seems to be that of the one before.
            missed = merged | (leading if leading.isdisjoint(listed) else set())
            placed = [origin for origin in origins if origin[-1].position]
            return placed + _own(method, missed) or _own(method, statements.all(definition))
        if statements.is_async(definition):
            if _FROM_A_TASK.search(symbol):
                leading |= statements.awaiting(definition, None)
            return _own(method, leading or statements.all(definition))
        if leading and not listed <= leading:
            listed = leading | (listed & statements.calling_anything(definition))
        return _own(method, listed | merged or leading)

    def _placed(self, function: Function) -> set[SourcePosition | None]:
        """Return the statements that have a row."""
        if (root := self._root(function)) is not None:
            return {origin[-1].position for _, origin in self._map.runs(root)}
        rows = self._symbols.lines(function.start, function.size) if self._symbols else ()
        return {SourcePosition(row.file, row.line) for row in rows}


def _may_be_async(method: MethodIdentity | None, function: Function) -> bool:
    return "<AsyncCallable>" in (function.symbol or "") or bool(
        method and method.name == "MoveNext" and "+<" in method.type
    )


def _is_explicit(exception: str) -> bool:
    return bool(exception) and not _IMPLICIT.search(exception)


def _own(method: MethodIdentity | None, positions: Iterable[SourcePosition]) -> list[Origin]:
    return [(Statement(method, position),) for position in positions]


def _ways_into(code: Sequence[Decoded], instruction: int) -> list[int]:
    """Return each jump to the block that holds an instruction, and what falls into it."""
    targets = {one.reference for one in code if one.is_jump}
    before = [one for one in code if one.address <= instruction]
    while (
        len(before) > 1
        and before[-1].address not in targets
        and before[-2].falls_through
        and not before[-2].is_jump
    ):
        before.pop()
    jumps = [one.address for one in code if before and one.is_jump and one.reference == before[-1].address]
    return jumps + [one.address for one in before[-2:-1] if one.falls_through]


def _fields(origins: Sequence[Origin]) -> dict[str, Any]:
    """Return what some readings agree on. Inlined methods count from the outside, while all agree."""
    places: list[Place] = []
    for statements in zip(*(origin[::-1] for origin in origins), strict=False):
        if places and len({each.method for each in statements}) > 1:
            break
        positions = {each.position for each in statements}
        files = {position and position.file for position in positions}
        file = files.pop() if len(files) == 1 else None
        lines = sorted(position.line for position in positions if position and file)
        places.append(
            Place(
                method=statements[0].method,
                file=file,
                line=lines[0] if len(lines) == 1 else None,
                lines=tuple(lines) if len(lines) > 1 else (),
            )
        )
    if not places:
        return {}
    return {
        "file": places[0].file,
        "line": places[0].line,
        "lines": places[0].lines,
        "inlined": tuple(places[:0:-1]),
    }
