"""The runtime's events. The stream does not describe their fields, so their layouts are here.

Each function raises `struct.error` or `ValueError` for a short payload, and ignores trailing bytes.
"""

import codecs
import struct
import uuid
from collections.abc import Iterator
from typing import TypeAlias

PROVIDER = "Microsoft-Windows-DotNETRuntime"
VERBOSE = 5
LOADER_KEYWORD, JIT_KEYWORD, INLINING_KEYWORD = 0x8, 0x10, 0x1000
IL_MAP_KEYWORD = 0x20000
"""Each body's map to its IL follows its load event. A rundown has the maps in any case."""
GENERIC_ARGUMENT_KEYWORDS = 0x40_0108_0000
"""Method diagnostics, types and type names: with them, each start follows its method's type arguments."""

START, LOAD, INLINED, NOT_INLINED, MODULE, ASSEMBLY, PROCESS, RUNDOWN_METHOD, RUNDOWN_MODULE = range(1, 10)
TYPES, METHOD_DETAILS, IL_MAP = 10, 11, 12

RUNDOWN = f"{PROVIDER}Rundown"
PROCESS_INFO = ("Microsoft-DotNETCore-EventPipe", 1)
KINDS = {
    (PROVIDER, 145): START,
    (PROVIDER, 143): LOAD,
    (PROVIDER, 15): TYPES,
    (PROVIDER, 72): METHOD_DETAILS,
    (PROVIDER, 152): MODULE,
    (PROVIDER, 154): ASSEMBLY,
    (PROVIDER, 190): IL_MAP,
    (RUNDOWN, 150): IL_MAP,
    (RUNDOWN, 144): RUNDOWN_METHOD,
    (RUNDOWN, 154): RUNDOWN_MODULE,
    (RUNDOWN, 156): ASSEMBLY,
    PROCESS_INFO: PROCESS,
}
INLINING_KINDS = {(PROVIDER, 185): INLINED, (PROVIDER, 192): NOT_INLINED}

# The flags of a method's code.
DYNAMIC, GENERIC, SHARED, JITTED, PRECOMPILED_REJECTED = 0x1, 0x2, 0x4, 0x8, 0x60
TIER_SHIFT, TIER_MASK = 7, 7
DYNAMIC_MODULE, READY_TO_RUN_MODULE = 0x4, 0x20

Names: TypeAlias = tuple[str, str, str]
"""A method as the runtime writes it: its type with generic arguments, its name and its signature."""

_START = struct.Struct("<QQII")
CODE = struct.Struct("<QQQIII")
"""How a load or rundown event begins: method id, module id, address, size, token, flags."""

_IL_MAP = struct.Struct("<QQBH")
_INSTANCE_ID_BYTES = 2
_END_OF_SIGNATURE = ")\0".encode("utf-16-le")


def _strings(payload: bytes, offset: int, count: int) -> list[str]:
    """Return `count` NUL-ended strings, and then whatever follows them."""
    parts = codecs.utf_16_le_decode(payload[offset:], "replace")[0].split("\0", count)
    if len(parts) <= count:
        raise ValueError("a string has no end")
    return parts


def read_start(payload: bytes) -> tuple[int, int, int, int]:
    """Return method id, module id, token and IL size. Most readers never need the names."""
    if not payload.endswith(_END_OF_SIGNATURE, _START.size, -_INSTANCE_ID_BYTES):
        _strings(payload, _START.size, 3)
    return _START.unpack_from(payload)


def read_start_names(payload: bytes) -> Names:
    """Take a payload that `read_start` has accepted."""
    owner, name, signature, _ = _strings(payload[: len(payload) // 2 * 2] + bytes(6), _START.size, 3)
    return owner, name, signature


def written(names: Names) -> bytes:
    """Return the bytes with which each event of a compilation names its method."""
    return "\0".join((*names, "")).encode("utf-16-le")


def is_later_version(load: bytes, start: bytes) -> bool:
    """Return whether a load event ends in a code version, which the original code of a method lacks."""
    if len(load) - CODE.size == len(start) - _START.size:
        return False
    offset = CODE.size + len(written(read_start_names(start))) + _INSTANCE_ID_BYTES
    return len(load) >= offset + 8 and any(load[offset : offset + 8])


def read_code_names(payload: bytes) -> Names:
    owner, name, signature, _ = _strings(payload, CODE.size, 3)
    return owner, name, signature


def read_code_version(payload: bytes) -> int:
    """Return which of a method's bodies a load or rundown event describes. The original is 0."""
    offset = CODE.size + len(written(read_code_names(payload))) + _INSTANCE_ID_BYTES
    return int.from_bytes(payload[offset : offset + 8], "little")


def start_of(load: bytes) -> bytes:
    """Return the start event that belongs before a load event, less the IL size."""
    method_id, module_id, _, _, token, _ = CODE.unpack_from(load)
    names = written(read_code_names(load))
    return _START.pack(method_id, module_id, token, 0) + names + bytes(_INSTANCE_ID_BYTES)


def read_il_map_key(payload: bytes) -> tuple[int, int] | None:
    """Return the method id and the code version; None for the map of a body's cold part."""
    method_id, version, is_cold, count = _IL_MAP.unpack_from(payload)
    if len(payload) < _IL_MAP.size + 8 * count:
        raise ValueError("the map has no end")
    return None if is_cold else (method_id, version)


def read_il_map(payload: bytes) -> list[tuple[int, int | None]]:
    """Return where each run of machine code starts, and its IL offset; a prolog or an epilog has none."""
    count = _IL_MAP.unpack_from(payload)[3]
    numbers = struct.unpack_from(f"<{count}i{count}I", payload, _IL_MAP.size)
    runs = zip(numbers[count:], numbers[:count], strict=True)
    return [(native, il if il >= 0 else None) for native, il in runs]


def read_inlining(payload: bytes, inlined: bool, methods: int) -> tuple[list[Names], str | None, bool | None]:
    """Return the methods, and for a refusal its reason and whether it holds for every call.

    A whole event names three: the root, the caller and the callee. The payload may begin at a later one.
    """
    *parts, rest = _strings(payload, 0, 3 * methods)
    names = [(parts[index], parts[index + 1], parts[index + 2]) for index in range(0, len(parts), 3)]
    if inlined:
        return names, None, None
    reason, ended, _ = rest[2:].partition("\0")
    if not ended:
        raise ValueError("the reason has no end")
    return names, reason, not rest.startswith("\0\0")


def read_types(payload: bytes) -> Iterator[tuple[int, str]]:
    """Yield the id and name of each type of a BulkType event."""
    position = 6
    for _ in range(struct.unpack_from("<I", payload)[0]):
        type_id = struct.unpack_from("<Q17x", payload, position)[0]
        name = _strings(payload, position + 25, 1)[0]
        position += 25 + len(f"{name}\0".encode("utf-16-le"))
        position += 4 + 8 * struct.unpack_from("<I", payload, position)[0]
        yield type_id, name


def read_method_details(payload: bytes) -> tuple[int, tuple[int, ...]]:
    """Return a method's id and the ids of its own type arguments."""
    method_id, count = struct.unpack_from("<Q12xI8x", payload)
    return method_id, struct.unpack_from(f"<{count}Q", payload, 32)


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
    return _strings(payload, 0, 1)[0].rstrip()
