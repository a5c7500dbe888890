"""Machine code as text, with the address that each instruction refers to."""

import re
from collections.abc import Iterator
from importlib.util import find_spec
from typing import NamedTuple

from ilfate.formats.native.sections import Architecture

_NUMBER = r"-?(?:0x[0-9a-f]+|[0-9]+)"
_X64_BRANCH = re.compile(r"(?:\w+ )?(?:call|j[a-z]+|loop[a-z]*)")
_X64_RELATIVE = re.compile(rf"\[rip(?: ([+-]) ({_NUMBER}))?\]")
_ARM64_DIRECT = re.compile(r"b|bl|b\.\w+|[ct]bn?z|adr|ldr|ldrsw")
_ARM64_LAST = re.compile(rf"(?:[^\[]*, )?#({_NUMBER})")
_ARM64_OFFSET = re.compile(rf"(\w+), \[?(x[0-9]+)(?:, #({_NUMBER}))?\]?")
_JUMP = re.compile(r"j[a-z]+|b|br|b\.\w+|[ct]bn?z")
_WORD = (1 << 64) - 1


class Decoded(NamedTuple):
    address: int
    size: int
    mnemonic: str
    operands: str
    reference: int | None

    @property
    def is_call(self) -> bool:
        return self.mnemonic in ("call", "bl", "blr")

    @property
    def is_jump(self) -> bool:
        return _JUMP.fullmatch(self.mnemonic) is not None

    @property
    def is_trap(self) -> bool:
        """One follows each call that never returns."""
        return self.mnemonic in ("int3", "brk")

    @property
    def falls_through(self) -> bool:
        return not self.is_trap and self.mnemonic not in ("jmp", "ret", "b", "br")


def has_disassembler() -> bool:
    """Return whether capstone is installed. It has no wheel for Windows on arm64."""
    return find_spec("capstone") is not None


def disassemble(architecture: Architecture, code: bytes, start: int) -> Iterator[Decoded]:
    """Yield instructions that cover `code`. Bytes that are none come as `.byte`."""
    import capstone

    is_x64 = architecture == "x64"
    mode = (capstone.CS_ARCH_X86, capstone.CS_MODE_64) if is_x64 else (capstone.CS_ARCH_ARM64, 0)
    engine = capstone.Cs(*mode)
    engine.skipdata = True
    follower = _Arm64Addresses()
    # Capstone's structured operands cost ten times as much as its text.
    for address, size, mnemonic, operands in engine.disasm_lite(code, start):
        if is_x64:
            reference = _x64_reference(address + size, mnemonic, operands)
        else:
            reference = follower.step(mnemonic, operands)
        yield Decoded(address, size, mnemonic, operands, None if reference is None else reference & _WORD)


def _x64_reference(end: int, mnemonic: str, operands: str) -> int | None:
    if relative := _X64_RELATIVE.search(operands):
        return end + int(f"{relative[1] or ''}{relative[2] or 0}", 0)
    is_direct = _X64_BRANCH.fullmatch(mnemonic) and re.fullmatch(_NUMBER, operands)
    return int(operands, 0) if is_direct else None


class _Arm64Addresses:
    """An address takes `adrp` and the instruction after it; a call through a cell takes two more."""

    def __init__(self) -> None:
        self._before: tuple[str, str, int] | None = None
        """The last instruction's mnemonic, the register that it set, and the address in or behind that."""

    def step(self, mnemonic: str, operands: str) -> int | None:
        before, self._before = self._before, None
        if direct := _ARM64_LAST.fullmatch(operands):
            if mnemonic == "adrp":
                self._before = mnemonic, operands.partition(",")[0], int(direct[1], 0)
            elif _ARM64_DIRECT.fullmatch(mnemonic):
                return int(direct[1], 0)
        if before is None:
            return None
        made_by, register, address = before
        if made_by == "ldr":
            return address if mnemonic in ("blr", "br") and operands == register else None
        based = _ARM64_OFFSET.fullmatch(operands)
        if based is None or based[2] != register or not (mnemonic == "add" or "[" in operands):
            return None
        address += int(based[3] or "0", 0)
        if mnemonic in ("add", "ldr"):
            self._before = mnemonic, based[1], address
        return address if made_by == "adrp" else None
