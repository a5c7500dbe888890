"""The runtime's events. The stream does not describe their fields, so their layouts are here.

Each function raises `struct.error` or `ValueError` for a short payload, and ignores trailing bytes.
"""

import struct
import uuid
from typing import TypeAlias

PROVIDER = "Microsoft-Windows-DotNETRuntime"
VERBOSE = 5
LOADER_KEYWORD, JIT_KEYWORD, INLINING_KEYWORD = 0x8, 0x10, 0x1000

START, LOAD, INLINED, NOT_INLINED, MODULE, ASSEMBLY, PROCESS, RUNDOWN_METHOD, RUNDOWN_MODULE = range(1, 10)

_RUNDOWN = f"{PROVIDER}Rundown"
KINDS = {
    (PROVIDER, 145): START,
    (PROVIDER, 143): LOAD,
    (PROVIDER, 152): MODULE,
    (PROVIDER, 154): ASSEMBLY,
    (_RUNDOWN, 144): RUNDOWN_METHOD,
    (_RUNDOWN, 154): RUNDOWN_MODULE,
    (_RUNDOWN, 156): ASSEMBLY,
    ("Microsoft-DotNETCore-EventPipe", 1): PROCESS,
}
INLINING_KINDS = {(PROVIDER, 185): INLINED, (PROVIDER, 192): NOT_INLINED}

# The flags of a method's code.
DYNAMIC, GENERIC, SHARED, JITTED, PRECOMPILED_REJECTED = 0x1, 0x2, 0x4, 0x8, 0x60
TIER_SHIFT, TIER_MASK = 7, 7
READY_TO_RUN_MODULE = 0x20

Names: TypeAlias = tuple[str, str, str]
"""A method as the runtime writes it: its type with generic arguments, its name and its signature."""

_START = struct.Struct("<QQII")
CODE = struct.Struct("<QQQIII")
"""How a load or rundown event begins: method id, module id, address, size, token, flags."""

_INSTANCE_ID_BYTES = 2


def _strings(payload: bytes, offset: int, count: int) -> list[str]:
    """Return `count` NUL-ended strings, and then whatever follows them."""
    parts = payload[offset:].decode("utf-16-le", "replace").split("\0", count)
    if len(parts) <= count:
        raise ValueError("a string has no end")
    return parts


def read_start(payload: bytes) -> tuple[int, int, int, int, Names, int]:
    """Return method id, module id, token, IL size, names, and where the load event has its code version."""
    method_id, module_id, token, il_size = _START.unpack_from(payload)
    owner, name, signature, rest = _strings(payload, _START.size, 3)
    version_offset = len(payload) - 2 * len(rest) - _START.size + CODE.size + _INSTANCE_ID_BYTES
    return method_id, module_id, token, il_size, (owner, name, signature), version_offset


def read_code_names(payload: bytes) -> Names:
    owner, name, signature, _ = _strings(payload, CODE.size, 3)
    return owner, name, signature


def read_inlining(payload: bytes, inlined: bool) -> tuple[Names, Names, Names, str | None, bool | None]:
    """Return the root, the caller, the callee, and for a refusal its reason and whether it is for good."""
    parts = _strings(payload, 0, 9)
    reason = always = None
    if not inlined:
        reason, ended, _ = parts[9][2:].partition("\0")
        always = not parts[9].startswith("\0\0")
        if not ended:
            raise ValueError("the reason has no end")
    root, caller = (parts[0], parts[1], parts[2]), (parts[3], parts[4], parts[5])
    return root, caller, (parts[6], parts[7], parts[8]), reason, always


def read_module(payload: bytes) -> tuple[int, int, int, str, uuid.UUID | None]:
    """Return module id, assembly id, flags, path, and the id of its PDB."""
    module_id, assembly_id, flags = struct.unpack_from("<QQI4x", payload)
    path, native_path, _ = _strings(payload, 24, 2)
    start = 24 + len(f"{path}\0{native_path}\0".encode("utf-16-le")) + _INSTANCE_ID_BYTES
    guid = payload[start : start + 16]
    pdb_id = uuid.UUID(bytes_le=guid) if len(guid) == 16 and any(guid) else None
    return module_id, assembly_id, flags, path, pdb_id


def read_assembly(payload: bytes) -> tuple[int, str]:
    """Return an assembly's id and its full name."""
    return struct.unpack_from("<Q", payload)[0], _strings(payload, 28, 1)[0]


def read_command_line(payload: bytes) -> str:
    return _strings(payload, 0, 1)[0]
