"""IL cross-references: which instruction of which method names which type, field or method."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from ilfate.base.arrays import Ints, Records
from ilfate.base.stages import stage, stored
from ilfate.formats.ecma335.il import TAKES_TOKEN, scan_instructions
from ilfate.formats.ecma335.opcodes import BY_CODE, BY_NAME, Opcode
from ilfate.formats.ecma335.schema import Table, make_token
from ilfate.formats.signatures import definition_of
from ilfate.managed.assembly import Assembly
from ilfate.managed.resolution import Definition, Resolver

_CALLS = [BY_NAME[name] for name in ("call", "callvirt", "newobj")]


class Xref(NamedTuple):
    """An instruction that has a token, in the method of row `method`."""

    method: int
    il_offset: int
    opcode: Opcode
    token: int
    constraint: int | None
    """The type token of a `constrained.` prefix before it."""


class Xrefs(Struct, frozen=True):
    """The columns of `Xref`, ordered by method and offset. Tokens are not checked."""

    methods: Ints
    offsets: Ints
    opcodes: Ints
    tokens: Records
    constraints: Records

    def of(self, rid: int) -> list[Xref]:
        """Return those of one method."""
        return self._rows(slice(*self.methods.searchsorted(np.array([rid, rid + 1], np.int32))))

    def naming(self, tokens: Sequence[int], opcodes: Collection[Opcode]) -> list[Xref]:
        """Return those that have one of the tokens, and one of the opcodes."""
        return [xref for xref in self._rows(np.isin(self.tokens, tokens)) if xref.opcode in opcodes]

    def _rows(self, rows: slice | Records) -> list[Xref]:
        columns = (column[rows].tolist() for column in astuple(self))
        return [
            Xref(method, offset, BY_CODE[code], token, constraint or None)
            for method, offset, code, token, constraint in zip(*columns, strict=True)
        ]


@stored
def xrefs(assembly: Assembly) -> Xrefs:
    """Return the one table of an assembly. A body with invalid IL has the rows that precede the fault."""
    found = scan_instructions(assembly.file.buffer, assembly.body_offsets, TAKES_TOKEN)
    return Xrefs(
        found.methods.astype(np.int32),
        found.offsets.astype(np.int32),
        found.opcodes,
        found.operands.astype(np.uint32),
        found.constraints(np.arange(len(found.opcodes))).astype(np.uint32),
    )


class Call(NamedTuple):
    caller: Definition
    il_offset: int


class Callers:
    """The calls in some assemblies. One's IL is read only if its tables name a method that is asked about."""

    def __init__(self, assemblies: Sequence[Assembly], resolver: Resolver) -> None:
        self._assemblies, self._resolver = assemblies, resolver

    def direct(self, callee: Definition) -> list[Call]:
        """Return the calls that name the method, or that name its slot and constrain it to its type."""
        constrained = [call for call, constraint in self._dispatches(callee) if constraint == callee.owner]
        return [call for call, _ in self._calls(callee)] + constrained

    def virtual(self, callee: Definition) -> list[Call]:
        """Return the calls of what the method overrides or implements. Any of them may be meant for it."""
        return [call for call, constraint in self._dispatches(callee) if constraint is None]

    def _dispatches(self, callee: Definition) -> Iterator[tuple[Call, Definition | None]]:
        """Yield each call of one of the method's slots, and the type that it is constrained to."""
        for slot in self._resolver.overridden(callee):
            for call, token in self._calls(slot):
                yield call, self._resolver.type(call.caller.assembly.decoder.type(token)) if token else None

    def _calls(self, callee: Definition) -> Iterator[tuple[Call, int | None]]:
        for assembly in self._assemblies:
            if tokens := self._tokens(assembly, callee):
                for xref in xrefs(assembly).naming(tokens, _CALLS):
                    yield Call(Definition(assembly, xref.method), xref.il_offset), xref.constraint

    def _tokens(self, assembly: Assembly, method: Definition) -> list[int]:
        """Return every token by which an assembly names a method."""
        decoder, owner = assembly.decoder, method.assembly.type_names[method.owner.rid]
        tokens = [make_token(Table.MethodDef, method.rid)] if assembly is method.assembly else []
        for token in _member_references(assembly).get(method.assembly.method_names[method.rid], ()):
            named = None if decoder.is_field(token) else definition_of(decoder.method(token).owner)[0]
            # Resolving opens the assembly that a reference names, so rule out what is cheap to.
            if named and named.name == owner and self._resolver.method(assembly, token) == method:
                tokens.append(token)
        specs = np.flatnonzero(np.isin(assembly.metadata.column(Table.MethodSpec, "Method"), tokens))
        return tokens + [make_token(Table.MethodSpec, rid) for rid in specs.tolist()]


@stage
def _member_references(assembly: Assembly) -> dict[str, list[int]]:
    tokens: dict[str, list[int]] = {}
    for rid, name in enumerate(assembly.metadata.names(Table.MemberRef)[1:], 1):
        tokens.setdefault(name, []).append(make_token(Table.MemberRef, rid))
    return tokens
