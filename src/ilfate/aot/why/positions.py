"""The line at which one of the user's methods uses something."""

from typing import NamedTuple

from ilfate.aot.why.names import Names
from ilfate.base.arrays import NONE
from ilfate.formats.ecma335.decoder import Decoder
from ilfate.formats.ecma335.il import Instruction
from ilfate.formats.ecma335.opcodes import Operand
from ilfate.formats.ecma335.schema import RID_MASK
from ilfate.formats.signatures import Signature, TypeSig, definition_of
from ilfate.managed.assembly import Assembly
from ilfate.managed.display import type_name
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.source_lines import SourcePosition

_CREATING = ("newobj", "box")


class Use(NamedTuple):
    """A call of a method; without a name, the creation of an object."""

    type: str
    name: str | None = None
    signature: Signature | None = None
    arguments: tuple[str, ...] = ()
    """The type's and the method's, as they are shown: the graph leaves some namespaces out."""


def position_of(
    names: Names, symbol: str, method: MethodIdentity | None, use: Use | None
) -> SourcePosition | None:
    """Return the line of the use, else the method's first, which the symbol file can give too."""
    inputs = names.build.inputs
    if method is not None and method.assembly is not None and method.token is not None:
        lines, assembly = inputs.source_lines(method.assembly), inputs.assembly(method.assembly)
        if lines is not None and assembly is not None and lines.available:
            rid = method.token & RID_MASK
            offset = None if use is None else _offset_of(assembly, rid, use)
            return (None if offset is None else lines.at(rid, offset)) or lines.start(rid)
    symbols, bodies, row = names.build.native.symbols, names.build.bodies, names.body_rows.get(symbol)
    if symbols is None or row is None or bodies.addresses[row] == NONE:
        return None
    rows = symbols.lines(int(bodies.addresses[row]), int(bodies.sizes[row]))
    return SourcePosition(rows[0].file, rows[0].line) if rows else None


def _offset_of(assembly: Assembly, rid: int, use: Use) -> int | None:
    """Return the first instruction that uses that very instantiation, or else any of its definition."""
    body = assembly.body(rid)
    found = [
        (arguments != use.arguments, instruction.offset)
        for instruction in ([] if body is None else body.instructions())
        if (arguments := _arguments_used(assembly.decoder, instruction, use)) is not None
    ]
    return min(found)[1] if found else None


def _arguments_used(decoder: Decoder, instruction: Instruction, use: Use) -> tuple[str, ...] | None:
    operand, own_arguments = instruction.opcode.operand, tuple[TypeSig, ...]()
    fits = use.name is None and instruction.opcode.name in _CREATING
    if operand is Operand.METHOD:
        called = decoder.method(instruction.operand)
        owner = called.owner
        if called.name == use.name and use.signature in (None, called.signature):
            fits, own_arguments = True, called.arguments
    elif operand is Operand.FIELD:
        # Touching a static field runs the static constructor.
        owner, fits = decoder.field(instruction.operand).owner, use.name == ".cctor"
    elif operand is Operand.TYPE:
        owner = decoder.type(instruction.operand)
    else:
        return None
    definition, arguments = definition_of(owner)
    is_use = fits and definition is not None and definition.name == use.type
    return tuple(map(type_name, arguments + own_arguments)) if is_use else None
