"""What an operand can be, from the IL of the methods that ran. It is worked out backwards, on demand."""

from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from ilfate.formats.ecma335.il import Instruction
from ilfate.formats.ecma335.opcodes import TOKEN_TABLES, Operand
from ilfate.formats.signatures import ArrayType, ByRefType, TypeSig, type_text
from ilfate.managed.resolution import Definition
from ilfate.queries.check.flow import Flow
from ilfate.queries.check.models import Models, bound
from ilfate.queries.warnings.origins import CallAt, calls_in

_MAX_DEPTH, _MAX_VALUES = 40, 32


class Instance(Struct, frozen=True):
    type: TypeSig


class TypeOf(Struct, frozen=True):
    type: TypeSig


class _Array(NamedTuple):
    method: Definition
    offset: int


Value: TypeAlias = Instance | TypeOf | _Array | str | int | None
"""None stands for anything else. A null reference is no value at all."""
Values: TypeAlias = frozenset[Value]
_UNKNOWN: Values = frozenset([None])


class DataFlow:
    def __init__(self, models: Models, ran: Iterable[Definition], open_ended: set[Definition]) -> None:
        """`open_ended` are the methods that something other than this IL has called."""
        self._models, self._ran, self._open_ended = models, dict.fromkeys(ran), open_ended
        self.flow = cache(Flow)
        self._known: dict[tuple[Definition, int], Values] = {}
        self._asking: set[tuple[Definition, int]] = set()

    @cached_property
    def _by_name(self) -> dict[str, list[CallAt]]:
        found: dict[str, list[CallAt]] = {}
        for call in (call for method in self._ran for call in calls_in(method)):
            found.setdefault(call.callee.name, []).append(call)
        return found

    def named(self, name: str) -> list[CallAt]:
        """Return the instructions that name a method of this name, in all that ran."""
        return self._by_name.get(name, [])

    def callers(self, method: Definition) -> list[CallAt] | None:
        """Return None unless only plain calls lead to a method."""
        named = self.named(method.assembly.method_names[method.rid])
        calls = [
            call for call in named if self._models.resolver.method(call.method.assembly, call.token) == method
        ]
        is_taken = any(self.flow(call.method).code[call.offset].opcode.name.endswith("ftn") for call in calls)
        return (
            None
            if is_taken or not calls or method.is_dispatch_target or method in self._open_ended
            else calls
        )

    def arguments(self, call: CallAt) -> list[Values]:
        """Return each operand of a call, the receiver first."""
        self._known.clear()
        return [self._of(call.method, each) for each in self.flow(call.method).operands.get(call.offset, ())]

    def types(self, method: Definition, sig: TypeSig, depth: int = 0) -> set[TypeSig | None]:
        """Return what a type in a method's IL is, once its callers have given the generic arguments."""
        variables = "!" in type_text(sig)
        callers = self.callers(method) if variables and depth < _MAX_DEPTH // 10 else None
        if callers is None:
            return {None if variables else sig}
        return {
            each for call in callers for each in self.types(call.method, bound(sig, call.callee), depth + 1)
        }

    def _of(self, method: Definition, producers: Iterable[int]) -> Values:
        found: set[Value] = set()
        for key in ((method, offset) for offset in producers):
            if key[1] < 0 or len(self._asking) > _MAX_DEPTH:
                return _UNKNOWN
            if key not in self._known and key not in self._asking:
                self._asking.add(key)
                self._known[key] = frozenset(self._result(method, self.flow(method).code[key[1]]))
                self._asking.remove(key)
            # What is part of a circle is not known whole.
            found |= self._known.get(key, _UNKNOWN)
        return frozenset(found) if len(found) <= _MAX_VALUES else _UNKNOWN

    def _operand(self, method: Definition, offset: int, place: int) -> Values:
        operands = self.flow(method).operands[offset]
        return self._of(method, operands[place]) if -len(operands) <= place < len(operands) else _UNKNOWN

    def _result(self, method: Definition, each: Instruction) -> Iterable[Value]:
        name, assembly, token = each.opcode.name, method.assembly, each.operand
        if name in ("castclass", "isinst", "unbox.any", "box"):
            inner = self._operand(method, each.offset, 0) if name != "box" else _UNKNOWN
            return self._narrowed(inner, method, assembly.decoder.type(token))
        if name.startswith("ldc.i4"):
            return [token if name in ("ldc.i4", "ldc.i4.s") else int(name[7:].replace("m", "-"))]
        if name == "ldtoken" and token >> 24 in TOKEN_TABLES[Operand.TYPE]:
            return (TypeOf(sig) if sig else None for sig in self.types(method, assembly.decoder.type(token)))
        if name.startswith(("ldloc", "ldarg")):
            return self._variable(method, each)
        if name.startswith(("ldfld", "ldsfld")):
            return self._field(method, token)
        if name in ("ldelem.ref", "ldelem"):
            return self._elements(self._operand(method, each.offset, 0))
        if name in ("call", "callvirt", "newobj"):
            return self._returned(CallAt(method, each.offset, token), name == "newobj")
        simple: dict[str, list[Value]] = {"ldnull": [], "newarr": [_Array(method, each.offset)]}
        return [assembly.metadata.user_string(token)] if name == "ldstr" else simple.get(name, _UNKNOWN)

    def _narrowed(self, values: Values, method: Definition, declared: TypeSig) -> Values:
        """Where a value is unknown, its declared type may have no subclass."""
        if None not in values:
            return values
        types = self.types(method, declared.element if isinstance(declared, ByRefType) else declared)
        return values - {None} | {
            Instance(sig) if sig and self._models.is_exact(sig) else None for sig in types
        }

    def _variable(self, method: Definition, load: Instruction) -> Values:
        flow, kind, number = self.flow(method), load.opcode.name[2:5], _number(load)
        stores = [each for each in flow.named(f"st{kind}") if _number(each) == number]
        found = {value for each in stores for value in self._operand(method, each.offset, 0)}
        found |= {None for each in flow.named(f"ld{kind}a") if _number(each) == number}
        if kind == "loc":
            return (
                self._narrowed(frozenset(found), method, flow.locals[number])
                if number < len(flow.locals)
                else _UNKNOWN
            )
        signature = method.assembly.signature(method.rid)
        declared = [*[self._models.sig_of(method.owner)] * signature.has_this, *signature.parameters]
        if number >= len(declared):
            return _UNKNOWN
        # Counting from the end serves `newobj` too, which is given no object.
        calls = self.callers(method)
        found |= (
            {v for call in calls for v in self._operand(call.method, call.offset, number - len(declared))}
            if calls
            else {None}
        )
        return self._narrowed(frozenset(found), method, declared[number])

    def _field(self, method: Definition, token: int) -> Values:
        assembly, field = method.assembly, method.assembly.decoder.field(token)
        owner, found = self._models.resolver.type(field.owner), set[Value]()
        for other, each in (
            self._field_uses.get(field.name, ()) if owner and owner.assembly is assembly else ()
        ):
            if self._models.resolver.type(other.assembly.decoder.field(each.operand).owner) == owner:
                found |= _UNKNOWN if each.opcode.name.endswith("a") else self._operand(other, each.offset, -1)
        return self._narrowed(frozenset(found or _UNKNOWN), method, bound(field.type, field.owner))

    @cached_property
    def _field_uses(self) -> dict[str, list[tuple[Definition, Instruction]]]:
        found: dict[str, list[tuple[Definition, Instruction]]] = {}
        for method in self._ran:
            for each in self.flow(method).named("stfld", "stsfld", "ldflda", "ldsflda"):
                found.setdefault(method.assembly.decoder.field(each.operand).name, []).append((method, each))
        return found

    def _elements(self, arrays: Values) -> Iterator[Value]:
        for array in arrays:
            flow = self.flow(array.method) if isinstance(array, _Array) else None
            stores = (
                [each for each in flow.named("stelem") if array in self._operand(flow.method, each.offset, 0)]
                if flow
                else []
            )
            yield from (
                (v for each in stores for v in self._operand(flow.method, each.offset, 2))
                if flow and stores
                else _UNKNOWN
            )

    def _returned(self, call: CallAt, is_new: bool) -> Iterable[Value]:
        method, callee = call.method, call.callee
        if is_new:
            return (Instance(sig) if sig else None for sig in self.types(method, callee.owner))
        match call.owner, callee.name:
            case "System.Type", "GetTypeFromHandle":
                return self._operand(method, call.offset, 0)
            case "System.Object", "GetType":
                return (
                    TypeOf(each.type) if isinstance(each, Instance) else None
                    for each in self._operand(method, call.offset, 0)
                )
            case "System.Type", "GetType" if not callee.signature.has_this:
                found = (
                    self._models.named(each) if isinstance(each, str) else None
                    for each in self._operand(method, call.offset, 0)
                )
                return (TypeOf(sig) if sig else None for sig in found)
            case "System.String", "Concat":
                parts = product(
                    *(self._operand(method, call.offset, n) for n in range(len(callee.signature.parameters)))
                )
                return (
                    "".join(map(str, each)) if all(isinstance(part, str) for part in each) else None
                    for each in parts
                )
        target, values = self._models.resolver.method(method.assembly, call.token), _UNKNOWN
        if target in self._ran and target and not target.is_dispatch_target:
            flow = self.flow(target)
            sources = [
                each for end in flow.named("ret") for operand in flow.operands[end.offset] for each in operand
            ]
            # An argument that is handed back is this call's, and not that of every call.
            loads = [
                each
                for each in flow.named("ldarg")
                if each.offset in sources and not flow.named("starg", "ldarga")
            ]
            values = self._of(target, set(sources) - {each.offset for each in loads})
            values = values.union(*(self._operand(method, call.offset, _number(each)) for each in loads))
        return self._narrowed(values, method, bound(callee.signature.return_type, callee))

    def shown_types(self, values: Values) -> Iterator[TypeSig | None]:
        """Yield the types of objects, and those that `Type` objects stand for."""
        for each in values:
            if isinstance(each, _Array):
                element = each.method.assembly.decoder.type(self.flow(each.method).code[each.offset].operand)
                yield from (ArrayType(sig) if sig else None for sig in self.types(each.method, element))
            else:
                yield each.type if isinstance(each, Instance | TypeOf) else None


def _number(each: Instruction) -> int:
    return int(last) if (last := each.opcode.name[-1]).isdigit() else each.operand
