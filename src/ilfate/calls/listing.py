"""The calls in one method: what its IL says of each, or what the analysis of the program has found."""

from collections.abc import Mapping
from typing import TypeAlias

from msgspec import Struct

from ilfate.calls.results import CallKind, CallSite
from ilfate.formats.ecma335.il import Instruction
from ilfate.formats.signatures import NamedType, definition_of, type_text
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.resolution import Definition, Resolver

_KINDS: dict[str, CallKind] = {
    "call": "direct",
    "jmp": "direct",
    "callvirt": "direct",
    "newobj": "new",
    "ldftn": "pointer",
    "ldvirtftn": "pointer",
    "calli": "indirect",
}

MethodRow: TypeAlias = tuple[str, int]
"""The name of an assembly, and a MethodDef row."""


class Binding(Struct, frozen=True, array_like=True):
    """Where the analysis says that a call of a virtual method goes."""

    kind: CallKind | None
    """None for a call that turned out to be direct."""
    preexistent: bool | None = None
    open: bool = False
    targets: tuple[MethodRow, ...] = ()


def list_calls(
    method: Definition, resolver: Resolver, bindings: Mapping[int, Binding]
) -> tuple[CallSite, ...] | None:
    """Return None for a method without IL. A dispatch whose offset has no binding is open, with no target."""
    assembly, rid = method
    if (body := assembly.body(rid)) is None:
        return None
    caller, instructions = assembly.identity(rid), body.instructions()

    def site(call: Instruction, before: Instruction) -> CallSite:
        offset, kind = call.offset, _KINDS[call.opcode.name]
        if kind == "indirect":
            return CallSite(caller, offset, None, None, (), kind, open=True)
        found = resolver.method(assembly, call.operand)
        callee = found.assembly.identity(found.rid) if found else _as_named(method, call.operand)
        if bound := bindings.get(offset):
            targets = tuple(each.identity(n) for name, n in bound.targets if (each := resolver.load(name)))
            if bound.kind is not None:
                return CallSite(caller, offset, callee, bound.preexistent, targets, bound.kind, bound.open)
            callee = targets[0] if targets else callee
        elif before.opcode.name == "constrained.":
            return CallSite(caller, offset, callee, None, (), "constrained", open=True)
        elif call.opcode.name in ("callvirt", "ldvirtftn") and (found is None or found.is_virtual):
            return CallSite(caller, offset, callee, None, (), "virtual", open=True)
        return CallSite(caller, offset, callee, None, (callee,), kind, open=False)

    return tuple(
        site(each, instructions[n - 1]) for n, each in enumerate(instructions) if each.opcode.name in _KINDS
    )


def _as_named(caller: Definition, token: int) -> MethodIdentity:
    """Return a method whose assembly is not at hand, or that the runtime gives to an array."""
    owner, name, signature, _ = caller.assembly.decoder.method(token)
    named = definition_of(owner)[0] or NamedType(type_text(owner))
    return MethodIdentity(named.assembly, named.name, name, signature)
