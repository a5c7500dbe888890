"""Which methods call a given one, according to the IL alone."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ilfate.base.arrays import Ints
from ilfate.formats.ecma335.il import TokenUses
from ilfate.formats.ecma335.opcodes import BY_NAME
from ilfate.formats.ecma335.schema import Table, make_token
from ilfate.managed.assembly import Assembly, MethodFlags
from ilfate.managed.il_listing import mentioned_method
from ilfate.managed.resolution import Definition, Resolver

_CONSTRAINED = BY_NAME["constrained."]
_OPCODES = [*(BY_NAME[name] for name in ("call", "callvirt", "newobj")), _CONSTRAINED]
_PREFIX_SIZE = 6


class Call(NamedTuple):
    caller: Definition
    il_offset: int


class Callers:
    """Each assembly's IL is scanned once, and only if its tables mention a method that is asked about."""

    def __init__(self, assemblies: Sequence[Assembly], resolver: Resolver) -> None:
        self._assemblies, self._resolver = assemblies, resolver
        self._uses = cache(_uses)
        self._references = cache(_references_by_name)

    def direct(self, callee: Definition) -> list[Call]:
        """Return the calls that name the method, or that name its slot and constrain it to its type."""
        found = [
            _call(assembly, self._uses(assembly), row)
            for assembly in self._assemblies
            for row in self._rows(assembly, self._tokens(assembly, callee))
        ]
        owner = Definition(callee.assembly, callee.assembly.method_owners[callee.rid])
        return found + [call for call, constraint in self._dispatches(callee) if constraint == owner]

    def virtual(self, callee: Definition) -> list[Call]:
        """Return the calls of what the method overrides or implements. Any of them may be meant for it."""
        return [call for call, constraint in self._dispatches(callee) if constraint is None]

    def _dispatches(self, callee: Definition) -> Iterator[tuple[Call, Definition | None]]:
        """Yield each call of one of the method's slots, and the type that it is constrained to."""
        for slot in self._slots(callee):
            for assembly in self._assemblies:
                for row in self._rows(assembly, self._tokens(assembly, slot)):
                    uses, constraint = self._uses(assembly), None
                    if _is_constrained(uses, row):
                        constraint = self._resolver.type(assembly.decoder.type(int(uses.tokens[row - 1])))
                    yield _call(assembly, uses, row), constraint

    def _slots(self, method: Definition) -> list[Definition]:
        assembly, rid = method
        metadata = assembly.metadata
        explicit = metadata.column(Table.MethodImpl, "MethodBody") == make_token(Table.MethodDef, rid)
        declarations = metadata.column(Table.MethodImpl, "MethodDeclaration")[explicit].tolist()
        slots = [slot for token in declarations if (slot := self._resolver.method(assembly, token))]
        if is_virtual(method):
            # A base's type arguments may stand in its parameters, so only their number is compared.
            count = len(assembly.signature(rid).parameters)
            slots += [
                slot
                for home, base in self._supertypes(Definition(assembly, assembly.method_owners[rid]))
                for other in home.methods_named(base, assembly.method_names[rid])
                if is_virtual(slot := Definition(home, other))
                and len(home.signature(other).parameters) == count
            ]
        return list(dict.fromkeys(slots))

    def _supertypes(self, start: Definition) -> list[Definition]:
        found = [start]
        for assembly, rid in found:
            metadata = assembly.metadata
            own = metadata.column(Table.InterfaceImpl, "Class") == rid
            interfaces = metadata.column(Table.InterfaceImpl, "Interface")[own].tolist()
            for token in filter(None, (metadata.cells(Table.TypeDef, "Extends")[rid], *interfaces)):
                if (base := self._resolver.type(assembly.decoder.type(token))) and base not in found:
                    found.append(base)
        return found[1:]

    def _tokens(self, assembly: Assembly, method: Definition) -> list[int]:
        """Return every token by which an assembly names a method."""
        named = self._references(assembly).get(method.assembly.method_names[method.rid], ())
        owner = method.assembly.type_names[method.assembly.method_owners[method.rid]]
        tokens = [make_token(Table.MethodDef, method.rid)] if assembly is method.assembly else []
        tokens += [
            token
            for token in named
            if not assembly.decoder.is_field(token)
            # Resolving opens the assembly that a reference names, so rule out what is cheap to.
            and (mentioned_method(assembly.decoder, token).method.type == owner)
            and self._resolver.method(assembly, token) == method
        ]
        specs: Ints = np.flatnonzero(np.isin(assembly.metadata.column(Table.MethodSpec, "Method"), tokens))
        return tokens + [make_token(Table.MethodSpec, rid) for rid in specs.tolist()]

    def _rows(self, assembly: Assembly, tokens: list[int]) -> list[int]:
        return np.flatnonzero(np.isin(self._uses(assembly).tokens, tokens)).tolist() if tokens else []


def _uses(assembly: Assembly) -> TokenUses:
    return assembly.token_uses(_OPCODES)


def _references_by_name(assembly: Assembly) -> dict[str, list[int]]:
    tokens: dict[str, list[int]] = {}
    for rid, name in enumerate(assembly.metadata.names(Table.MemberRef)[1:], 1):
        tokens.setdefault(name, []).append(make_token(Table.MemberRef, rid))
    return tokens


def _call(assembly: Assembly, uses: TokenUses, row: int) -> Call:
    return Call(Definition(assembly, int(uses.bodies[row])), int(uses.offsets[row]))


def _is_constrained(uses: TokenUses, row: int) -> bool:
    before = uses.codes[row - 1], uses.bodies[row - 1], uses.offsets[row - 1] + _PREFIX_SIZE
    return before == (_CONSTRAINED.code, uses.bodies[row], uses.offsets[row])


def is_virtual(method: Definition) -> bool:
    return bool(method.assembly.metadata.cells(Table.MethodDef, "Flags")[method.rid] & MethodFlags.VIRTUAL)
