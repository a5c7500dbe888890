"""The few instructions that must be recognised without a disassembler: jumps, unboxing stubs and calls."""

import re

from ilfate.formats.native.sections import Architecture

LONGEST_STUB = 9
LONGEST_CALL = 7
_ARM64_B, _ARM64_BL = 0b000101, 0b100101

# `this` is advanced past the MethodTable pointer: add rdi, 8 or add rcx, 8; add x0, x0, #8.
_UNBOX = {"x64": (b"\x48\x83\xc7\x08", b"\x48\x83\xc1\x08"), "arm64": (b"\x00\x20\x00\x91",)}

# E8 rel32, or FF /2 with each length of operand (Intel SDM volume 2, table 2-2).
_X64_CALL = (
    rb"(?s:\xe8.{4}|\xff(?:[\x10-\x13\x16\x17\xd0-\xd7]|[\x14\x50-\x53\x55-\x57].|\x54.{2}"
    rb"|[\x15\x90-\x93\x95-\x97].{4}|[\x14\x94].{5}))\Z"
)


def sign_extend(value: int, bits: int) -> int:
    """Return the low `bits` of `value` as a two's complement number."""
    sign = 1 << (bits - 1)
    return ((value & (2 * sign - 1)) ^ sign) - sign


def jump_target(architecture: Architecture, code: bytes, address: int) -> int | None:
    """Return where `code`, which lies at `address`, goes if it starts with a direct jump."""
    if architecture == "x64":
        if len(code) >= 5 and code[0] == 0xE9:
            return address + 5 + int.from_bytes(code[1:5], "little", signed=True)
        return None
    word = int.from_bytes(code[:4], "little")
    return address + 4 * sign_extend(word, 26) if word >> 26 == _ARM64_B else None


def unboxing_target(architecture: Architecture, code: bytes, address: int) -> int | None:
    """Return the method that `code` enters if it is an unboxing stub."""
    return jump_target(architecture, code[4:], address + 4) if code[:4] in _UNBOX[architecture] else None


def call_target(architecture: Architecture, code: bytes, end: int) -> int | None:
    """Return where the last bytes of `code`, which ends at `end`, go if they are a direct call."""
    word = int.from_bytes(code[-4:], "little")
    if architecture == "x64":
        return end + sign_extend(word, 32) if code[-5:-4] == b"\xe8" else None
    return end - 4 + 4 * sign_extend(word, 26) if word >> 26 == _ARM64_BL else None


def ends_with_call(architecture: Architecture, code: bytes) -> bool:
    """Return whether the last bytes of `code` can be read as a call."""
    if architecture == "x64":
        return re.search(_X64_CALL, code) is not None
    word = int.from_bytes(code[-4:], "little")
    # BL; BLR and its forms with pointer authentication.
    return word >> 26 == _ARM64_BL or word & 0xFEFFF000 == 0xD63F0000
