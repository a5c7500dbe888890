"""The methods and types that a method's IL mentions, in terms that compare across builds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ilfate.base.arrays import distinct
from ilfate.base.stages import stage
from ilfate.formats.ecma335.opcodes import BY_NAME, Opcode, Operand
from ilfate.formats.signatures import TypeSig, definition_of
from ilfate.jit.methods import TracedMethod
from ilfate.managed.assembly import Assembly
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.matching import MethodKey, traced_key
from ilfate.managed.resolution import Definition
from ilfate.managed.xrefs import xrefs

_METHOD_OPCODES = [opcode for opcode in BY_NAME.values() if opcode.operand is Operand.METHOD]
_TYPE_OPCODES = [BY_NAME[name] for name in ("ldsfld", "ldsflda", "stsfld", "box", "initobj", "constrained.")]
_OPCODES = {*_METHOD_OPCODES, *_TYPE_OPCODES}


class Mention(NamedTuple):
    """A key with an empty name stands for a type. Arguments are the type's, then the method's."""

    key: MethodKey
    arguments: tuple[TypeSig, ...]
    as_pointer: bool = False
    """Whether its address is taken, as for a delegate."""


def type_key(key: MethodKey) -> MethodKey:
    return MethodKey(key.assembly, key.type, "", None)


def simple_name(name: str) -> str:
    """Return a method's name without the interface that it implements explicitly."""
    return name.rpartition(".")[2]


def traced_definition(method: TracedMethod) -> Definition | None:
    """Return the row of a method in the very file that ran, if that is at hand."""
    file = method.module and method.module.file
    return Definition(file, rid) if file and (rid := method.row_in(file)) else None


def mentions_in(method: Definition | None) -> Iterator[Mention]:
    if method is not None:
        for xref in xrefs(method.assembly).of(method.rid):
            if xref.opcode in _OPCODES and (mention := mention_of(method.assembly, xref.opcode, xref.token)):
                yield mention


def methods_mentioning(assembly: Assembly, key: MethodKey) -> list[int]:
    """Return the rows of the methods that call a method, or take its address."""
    tokens = _method_tokens(assembly).get(key)
    return [xref.method for xref in xrefs(assembly).naming(tokens, _METHOD_OPCODES)] if tokens else []


@stage
def _method_tokens(assembly: Assembly) -> dict[MethodKey, list[int]]:
    table, found = xrefs(assembly), dict[MethodKey, list[int]]()
    rows = np.isin(table.opcodes, [opcode.code for opcode in _METHOD_OPCODES])
    for token in distinct(table.tokens[rows]).tolist():
        if mention := mention_of(assembly, BY_NAME["call"], token):
            found.setdefault(mention.key, []).append(token)
    return found


@stage
def mention_of(assembly: Assembly, opcode: Opcode, token: int) -> Mention | None:
    """Return None for an array, a pointer or a generic parameter."""
    decoder = assembly.decoder
    if opcode.operand is Operand.METHOD:
        method = decoder.method(token)
        owner, name, signature, own = method.owner, method.name, method.signature, method.arguments
    else:
        owner = decoder.field(token).owner if opcode.operand is Operand.FIELD else decoder.type(token)
        name, signature, own = "", None, ()
    named, arguments = definition_of(owner)
    if named is None:
        return None
    key = traced_key(MethodIdentity(named.assembly, named.name, name, signature))
    return Mention(key, arguments + own, opcode.name.endswith("ftn"))
