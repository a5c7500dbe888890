"""A method's bodies and their instructions, whichever compiler made them."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ilfate.aot.explain.disassembly import disassemble
from ilfate.aot.explain.results import MachineInstruction, NativeBody, Target
from ilfate.aot.join.index import IndexColumns
from ilfate.formats.native.extents import Funclet
from ilfate.formats.native.sections import Architecture
from ilfate.managed.source_lines import SourcePosition


class Code(NamedTuple):
    """What the files hold about one body."""

    architecture: Architecture
    address: int
    encoding: bytes
    funclets: Sequence[Funclet]
    lines: Sequence[tuple[int, SourcePosition | None]]
    """Where each run of code from one line starts, in address order."""
    target: Callable[[int], Target]


class BodyReader(ABC):
    """With `with_code`, each body that has bytes at hand comes with its instructions."""

    def __init__(self, *, with_code: bool) -> None:
        self.with_code = with_code

    @abstractmethod
    def bodies(self, columns: IndexColumns, method: int) -> list[NativeBody]:
        """Return the bodies that a method owns or shares."""


def instructions_of(code: Code) -> tuple[MachineInstruction, ...]:
    starts = [address for address, _ in code.lines]
    funclets = {funclet.address: f"funclet {n}" for n, funclet in enumerate(code.funclets, 1)}

    def target(address: int, mnemonic: str) -> Target:
        recursive = address == code.address and mnemonic in ("call", "bl")
        if recursive or not 0 <= address - code.address < len(code.encoding):
            return code.target(address)
        return Target(address, funclets.get(address))

    instructions = []
    for address, size, mnemonic, operands, reference in disassemble(
        code.architecture, code.encoding, code.address
    ):
        offset, run = address - code.address, bisect_right(starts, address) - 1
        instructions.append(
            MachineInstruction(
                address,
                code.encoding[offset : offset + size],
                mnemonic,
                operands,
                None if reference is None else target(reference, mnemonic),
                None if run < 0 else code.lines[run][1],
            )
        )
    return tuple(instructions)
