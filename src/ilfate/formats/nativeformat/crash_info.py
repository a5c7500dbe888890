"""What the runtime notes down before it ends the process, found through `DotNetRuntimeDebugHeader`."""

import msgspec

from ilfate.formats.native.core import CoreFile
from ilfate.formats.native.elf import ElfFile

_HEADER = "DotNetRuntimeDebugHeader"
_MAGIC, _GLOBALS = b"DNDH", 24
_BUFFER_NAME = b"g_CrashInfoBuffer\0"
_MAX_GLOBALS, _MAX_BYTES = 64, 8192


class NotedFrame(msgspec.Struct):
    ip: str = ""


class NotedException(msgspec.Struct):
    """The runtime leaves out whatever does not fit its buffer."""

    type: str | None = None
    message: str | None = None
    stack: list[NotedFrame] = []
    inner: list["NotedException"] = []


class CrashInfo(msgspec.Struct):
    reason: str = ""
    message: str | None = None
    exception: NotedException | None = None

    @property
    def is_unhandled(self) -> bool:
        return self.reason == "1"


def crash_text(core: CoreFile, image: ElfFile, base: int) -> bytes | None:
    """Return the runtime's JSON: empty if it wrote none, and None if the core lacks that memory."""
    bias = base - image.base
    header = next((bias + span.start for name, span in image.exports if name == _HEADER), 0)
    if core.read(header, 4) != _MAGIC or not (entries := core.word(header + _GLOBALS)):
        return None
    for entry in range(entries, entries + 16 * _MAX_GLOBALS, 16):
        name, address = core.word(entry), core.word(entry + 8)
        if not name or address is None:
            return None
        # A core leaves out the pages that the binary has.
        if (constant := image.mapped(name - bias)) is not None and constant.startswith(_BUFFER_NAME):
            data = core.read(address, _MAX_BYTES)
            return data.partition(b"\0")[0] if data else None
    return None


def parse_crash(text: bytes) -> CrashInfo | None:
    """Return None for text that is cut short or overwritten."""
    try:
        return msgspec.json.decode(text.decode("utf-8", "replace"), type=CrashInfo)
    except (msgspec.DecodeError, RecursionError):
        return None
