"""A method's IL for reading: every token is replaced by the name of what it stands for."""

import json
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ilfate.base.answers import LibraryOnly
from ilfate.base.ids import Token
from ilfate.formats.ecma335.decoder import Decoder
from ilfate.formats.ecma335.il import ExceptionClause, Instruction
from ilfate.formats.ecma335.opcodes import TOKEN_TABLES, Operand
from ilfate.formats.ecma335.schema import Table
from ilfate.formats.signatures import (
    FunctionPointer,
    NamedType,
    TypeSig,
    TypeVariable,
    Variables,
    definition_of,
    rewrite,
    type_text,
)
from ilfate.managed.assembly import Assembly
from ilfate.managed.display import full_type_name, method_name, type_name
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.positions import HasPosition
from ilfate.managed.resolution import Resolver
from ilfate.managed.source_lines import SourceLines, SourcePosition

_CLAUSE_KINDS = {0: "catch", 1: "filter", 2: "finally", 4: "fault"}
_METHOD_TABLES = (Table.MethodDef, Table.MemberRef, Table.MethodSpec)
_READS_BEST_IN_DECIMAL = 1 << 16


class IlInstruction(Struct, HasPosition, frozen=True):
    offset: int
    opcode: str
    operand: str | None
    token: Token | None
    position: LibraryOnly[SourcePosition | None]
    """Set where a statement begins."""


class IlClause(Struct, frozen=True):
    """An exception clause, in IL offsets. `kind` is `catch`, `filter`, `finally` or `fault`."""

    kind: str
    try_start: int
    try_end: int
    handler_start: int
    handler_end: int
    caught_type: str | None
    filter_start: int | None


class IlListing(Struct, frozen=True):
    size: int
    locals: tuple[str, ...]
    instructions: tuple[IlInstruction, ...]
    clauses: tuple[IlClause, ...]


class InstantiatedMethod(NamedTuple):
    """A method as a token names it, with the types that it is instantiated over."""

    method: MethodIdentity
    type_arguments: tuple[TypeSig, ...]
    method_arguments: tuple[TypeSig, ...]

    def name(self, variables: Variables) -> str:
        """`variables` are those of the method that holds the token."""

        def named(sig: TypeSig) -> TypeSig:
            return NamedType(type_name(sig, variables)) if isinstance(sig, TypeVariable) else sig

        of_type, of_method = ([rewrite(sig, named) for sig in sigs] for sigs in self[1:])
        return method_name(self.method, of_type, of_method)


def method_of_token(decoder: Decoder, token: int) -> InstantiatedMethod:
    """Return what a method token says, without opening another assembly."""
    reference = decoder.method(token)
    owner, arguments = definition_of(reference.owner)
    owner = owner or NamedType(type_text(reference.owner))
    method = MethodIdentity(owner.assembly, owner.name, reference.name, reference.signature)
    return InstantiatedMethod(method, arguments, reference.arguments)


def il_label(offset: int) -> str:
    return f"IL_{offset:04x}"


def quoted(text: str) -> str:
    """Return a string as a C# literal."""
    return json.dumps(text, ensure_ascii=False)


def list_il(assembly: Assembly, rid: int, lines: SourceLines | None = None) -> IlListing | None:
    """Return a method's IL; None if it has none."""
    body = assembly.body(rid)
    if body is None:
        return None
    operands = _Operands(assembly, assembly.identity(rid).variables)
    points = () if lines is None else lines.sequence_points(rid)
    sources = {p.il_offset: SourcePosition(p.file, p.line) for p in points if p.line is not None}
    instructions = [
        IlInstruction(one.offset, one.opcode.name, operands.text(one), _token(one), sources.get(one.offset))
        for one in body.instructions()
    ]
    return IlListing(
        len(body.code),
        operands.locals(body.locals_token),
        tuple(instructions),
        tuple(map(operands.clause, body.clauses)),
    )


def _token(instruction: Instruction) -> Token | None:
    is_token = instruction.opcode.operand in (*TOKEN_TABLES, Operand.STRING)
    return Token(instruction.operand) if is_token else None


class _Operands:
    def __init__(self, assembly: Assembly, variables: Variables) -> None:
        self._assembly, self._decoder, self._variables = assembly, assembly.decoder, variables
        self._resolver = Resolver({assembly.name: assembly}.get)

    def text(self, instruction: Instruction) -> str | None:
        value = instruction.operand
        match instruction.opcode.operand:
            case Operand.NONE:
                return None
            case Operand.BRANCH | Operand.SHORT_BRANCH:
                return il_label(value)
            case Operand.SWITCH:
                return f"({', '.join(map(il_label, instruction.switch_targets))})"
            case Operand.FLOAT32:
                return str(np.float32(instruction.float_operand))
            case Operand.FLOAT64:
                return repr(instruction.float_operand)
            case Operand.STRING:
                return quoted(self._assembly.metadata.user_string(value))
            case Operand.SIGNATURE:
                pointer = FunctionPointer(self._decoder.signature(self._standalone(value)))
                return type_name(pointer, self._variables)
            case Operand.METHOD | Operand.FIELD | Operand.TYPE | Operand.TOKEN:
                return self._member(value)
            case _:
                return str(value) if abs(value) < _READS_BEST_IN_DECIMAL else f"{value} ({value:#x})"

    def _member(self, token: int) -> str:
        if self._decoder.is_field(token):
            field = self._decoder.field(token)
            return f"{full_type_name(field.owner, self._variables)}::{field.name}"
        if token >> 24 in _METHOD_TABLES:
            named = method_of_token(self._decoder, token)
            # Only a definition has the names of its generic parameters.
            if own := self._resolver.method(self._assembly, token):
                named = named._replace(method=self._assembly.identity(own.rid))
            return named.name(self._variables)
        return full_type_name(self._decoder.type(token), self._variables)

    def _standalone(self, token: int) -> int:
        metadata = self._assembly.metadata
        return metadata.cells(Table.StandAloneSig, "Signature")[metadata.rid(token, Table.StandAloneSig)]

    def locals(self, token: int | None) -> tuple[str, ...]:
        types = () if token is None else self._decoder.types(self._standalone(token))
        return tuple(type_name(sig, self._variables) for sig in types)

    def clause(self, clause: ExceptionClause) -> IlClause:
        kind, extra = _CLAUSE_KINDS.get(clause.kind), clause.class_token_or_filter_offset
        if kind is None:
            raise self._assembly.file.buffer.damaged("an exception clause of no known kind")
        return IlClause(
            kind,
            clause.try_offset,
            clause.try_offset + clause.try_size,
            clause.handler_offset,
            clause.handler_offset + clause.handler_size,
            self._member(extra) if kind == "catch" else None,
            extra if kind == "filter" else None,
        )
