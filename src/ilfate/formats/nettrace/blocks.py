"""Cuts a nettrace stream into blocks, as its bytes arrive.

The specifications are NetTraceFormat_v5.md and NetTraceFormat.md in microsoft/perfview.
"""

import struct
from collections.abc import Iterator
from enum import IntEnum

from ilfate.base.errors import InputError

MAX_BLOCK_BYTES = 64 << 20
"""The runtime writes blocks of about 100 KB."""

_MAGIC = b"Nettrace"
_SERIALIZER = b"\x14\0\0\0!FastSerialization.1"
_NULL_TAG, _BEGIN_TYPE, _END_TAG = 1, b"\x05\x05\x01", 6
_TYPE_HEADER = struct.Struct("<3sIII")
_TRACE_OBJECT_BYTES = 48
_LONGEST_TYPE_NAME = 256
_NEWEST_OBJECT_VERSION = 5
_SNIFF_BYTES = 512
# Readers stop at the end mark, so what follows it can say that the mark was added afterwards.
_WAS_CUT = b"cut off"
_RECORD = "record a .nettrace with 'ilfate jit --save FILE -- COMMAND'"


class BlockKind(IntEnum):
    """The numbers are those of version 6."""

    END = 0
    TRACE = 1
    EVENTS = 2
    METADATA = 3
    SEQUENCE_POINT = 4
    STACKS = 5
    THREADS = 6
    REMOVED_THREADS = 7
    UNKNOWN = 255


_KIND_OF_TYPE = {
    b"Trace": BlockKind.TRACE,
    b"EventBlock": BlockKind.EVENTS,
    b"MetadataBlock": BlockKind.METADATA,
    b"SPBlock": BlockKind.SEQUENCE_POINT,
    b"StackBlock": BlockKind.STACKS,
}


class BlockReader:
    def __init__(self, name: str) -> None:
        self.name = name
        self.version: int | None = None
        """6, or 4 for both 4 and 5, which differ only in fields that are not read."""
        self.whole_bytes = 0
        """How much of the stream is whole blocks."""
        self.ended = False
        self._rest = b""

    @property
    def truncated(self) -> bool:
        return not self.ended or self._rest.startswith(_WAS_CUT)

    @property
    def missing_end(self) -> bytes:
        """What must follow the whole blocks so that other tools can read a stream that was cut off."""
        mark = b"" if self.ended else bytes(4) if self.version == 6 else bytes([_NULL_TAG])
        return mark + _WAS_CUT * self.truncated

    def damaged(self, cause: str) -> InputError:
        return InputError(self.name, f"damaged ({cause}, near byte {self.whole_bytes:,})", "record it again")

    def feed(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        """Yield the kind and body of each block that `data` completes."""
        data = self._rest + data
        position = 0 if self.version else self._read_header(data)
        next_block = self._block if self.version == 6 else self._object
        while self.version and not self.ended and (found := next_block(data, position)):
            kind, start, size, end = found
            self.ended = kind == BlockKind.END
            yield kind, data[start : start + size]
            self.whole_bytes += end - position
            position = end
        self._rest = data[position : position + len(_WAS_CUT) if self.ended else None]

    def _read_header(self, data: bytes) -> int:
        if not _MAGIC.startswith(data[: len(_MAGIC)]):
            raise InputError(self.name, _other_format(self.name, data[:_SNIFF_BYTES]), _RECORD)
        rest = data[len(_MAGIC) :]
        if rest.startswith(_SERIALIZER):
            self.version, self.whole_bytes = 4, len(_MAGIC + _SERIALIZER)
        elif len(rest) >= 12 and not _SERIALIZER.startswith(rest):
            reserved, major = struct.unpack_from("<II", rest)
            if reserved:
                raise self.damaged("the header is malformed")
            if major != 6:
                raise self._too_new(major)
            self.version, self.whole_bytes = major, len(_MAGIC) + 12
        return self.whole_bytes

    def _too_new(self, version: int) -> InputError:
        return InputError(self.name, f"nettrace format {version}, where 4 to 6 are known", "upgrade ilfate")

    def _block(self, data: bytes, position: int) -> tuple[int, int, int, int] | None:
        """Return a version 6 block's kind, the start and size of its body, and its end."""
        start = position + 4
        size = int.from_bytes(data[position : start - 1], "little")
        return (data[start - 1], start, size, start + size) if start + size <= len(data) else None

    def _object(self, data: bytes, position: int) -> tuple[int, int, int, int] | None:
        """Return the same for a tagged object of the earlier versions."""
        if position < len(data) and data[position] == _NULL_TAG:
            return BlockKind.END, position, 0, position + 1
        if position + _TYPE_HEADER.size > len(data):
            return None
        tags, _, oldest_reader, name_size = _TYPE_HEADER.unpack_from(data, position)
        if tags != _BEGIN_TYPE or name_size > _LONGEST_TYPE_NAME:
            raise self.damaged("a block's header is malformed")
        start = position + _TYPE_HEADER.size + name_size + 1
        if start + 4 > len(data):
            return None
        kind = _KIND_OF_TYPE.get(data[position + _TYPE_HEADER.size : start - 1], BlockKind.UNKNOWN)
        size = _TRACE_OBJECT_BYTES
        if kind != BlockKind.TRACE:
            size = int.from_bytes(data[start : start + 4], "little")
            # The body is aligned from the start of the stream.
            start += 4 + -(self.whole_bytes + start - position) % 4
        elif oldest_reader > _NEWEST_OBJECT_VERSION:
            raise self._too_new(oldest_reader)
        if size > MAX_BLOCK_BYTES:
            raise self.damaged("a block is far too large")
        if start + size >= len(data):
            return None
        if data[start + size] != _END_TAG:
            raise self.damaged("a block has no end")
        return kind, start, size, start + size + 1


def _other_format(name: str, start: bytes) -> str:
    """Return what a file is, given that it is no nettrace."""
    lower = name.lower()
    if b"speedscope" in start or (".speedscope" in lower and b"{" in start):
        return "a speedscope profile, which has lost the JIT's events"
    # An ETW log has no magic number, but its first event names the session or the log file.
    if lower.endswith((".etl", ".etlx", ".etl.zip")) or _is_etl(start):
        return "an ETW trace (.etl), which only Windows tools such as PerfView read"
    if b'"traceEvents"' in start:
        return "a Chrome timeline, which has lost the JIT's events"
    if start.startswith(_SERIALIZER):
        return "a netperf trace of .NET Core 2, which is too old"
    if start.startswith((b"MZ", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"#!")):
        return "a program, not a trace (to run it, put '--' before it)"
    return "not a nettrace file"


def _is_etl(start: bytes) -> bool:
    # A 72-byte buffer header, then the system header of the log's first event, for 32 or 64 bits.
    return start[72:76] in (b"\x02\0\x01\xc0", b"\x02\0\x02\xc0")
