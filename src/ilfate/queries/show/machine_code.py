"""The instructions of a body, whichever compiler made it."""

from bisect import bisect_right
from collections.abc import Callable, Sequence

from ilfate.formats.native.disassembly import disassemble
from ilfate.formats.native.extents import Funclet
from ilfate.formats.native.sections import Architecture
from ilfate.managed.statements import Statement
from ilfate.queries.show.results import MachineInstruction, Target


def instructions_of(
    architecture: Architecture,
    start: int,
    code: bytes,
    funclets: Sequence[Funclet],
    lines: Sequence[tuple[int, Statement]],
    name_target: Callable[[int], Target],
) -> tuple[MachineInstruction, ...]:
    """`lines` says where each run of code starts, in order, its line, and what it was inlined from."""
    inner = {funclet.address: f"funclet {n}" for n, funclet in enumerate(funclets, 1)}
    starts, found = [address for address, _ in lines], []
    for address, size, mnemonic, operands, reference in disassemble(architecture, code, start):
        target, run = None, bisect_right(starts, address) - 1
        if reference is not None:
            recursive = reference == start and mnemonic in ("call", "bl")
            is_inside = 0 <= reference - start < len(code) and not recursive
            target = Target(reference, inner.get(reference)) if is_inside else name_target(reference)
        encoding = code[address - start : address - start + size]
        inlinee, position = lines[run][1] if run >= 0 else (None, None)
        found.append(MachineInstruction(address, encoding, mnemonic, operands, target, position, inlinee))
    return tuple(found)
