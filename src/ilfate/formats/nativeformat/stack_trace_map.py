"""The stack-trace map: a name for each body that reflection metadata does not already name."""

import struct
from typing import NamedTuple

from ilfate.base.buffer import Buffer
from ilfate.formats.nativeformat.encoding import unsigned

_WHAT = "the stack-trace map"
_OWNER, _NAME, _SIGNATURE, _GENERIC_SIGNATURE = 0x01, 0x02, 0x04, 0x08


class TraceEntry(NamedTuple):
    """`owner` is a stored handle; the rest after it are offsets into the metadata, 0 for none."""

    address: int
    owner: int
    name: int
    signature: int
    generic_names: int


def entry_count(table: Buffer) -> int:
    return table.uint(0, 4, _WHAT)


def read_stack_trace_map(table: Buffer, address: int) -> list[TraceEntry]:
    """Each entry is a command byte, the fields that differ from the entry before, and a relative pointer."""
    data, word = bytes(table.view), struct.Struct("<i").unpack_from
    entries = []
    position = 4
    owner = name = signature = generic_names = 0
    with table.reading(_WHAT):
        for _ in range(entry_count(table)):
            command = data[position]
            position += 1
            if command & _OWNER:
                owner = word(data, position)[0] & 0xFFFFFFFF
                position += 4
            if command & _NAME:
                name, position = unsigned(data, position)
            if command & _SIGNATURE:
                signature, position = unsigned(data, position)
                generic_names = 0
            if command & _GENERIC_SIGNATURE:
                signature, position = unsigned(data, position)
                generic_names, position = unsigned(data, position)
            # Hidden methods that the compiler made have no owner.
            if owner:
                start = address + position + word(data, position)[0]
                entries.append(TraceEntry(start, owner, name, signature, generic_names))
            position += 4
    return entries
