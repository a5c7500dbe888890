"""What the runtime notes down before it ends the process: JSON in its buffer `g_CrashInfoBuffer`."""

import re

import msgspec

from ilfate.formats.native.core import CoreFile
from ilfate.formats.native.elf import ElfFile

_PAGE, _MAX_DATA = 4096, 256 << 20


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
    # Only some versions export a way to the buffer. All keep it among the image's variables.
    start = base - image.base + max((segment.address for segment in image.segments), default=image.base)
    end = min(base + image.size, start + _MAX_DATA)
    data, is_whole = bytearray(), True
    while (address := start + len(data)) < end:
        part = core.read(address, end - address)
        # A core leaves out pages that were never written.
        is_whole &= bool(part) or (not core.had(address) and len(core.buffer) >= core.full_size)
        data += part or bytes(_PAGE - address % _PAGE)
    found = re.search(rb'\{"version":"[\d.]{1,20}","runtime_base":"0x%X"[^\0]*' % base, data)
    return bytes(found[0]) if found else b"" if is_whole and any(data) else None


def parse_crash(text: bytes) -> CrashInfo | None:
    """Return None for text that is cut short or overwritten."""
    try:
        return msgspec.json.decode(text.decode("utf-8", "replace"), type=CrashInfo)
    except (msgspec.DecodeError, RecursionError):
        return None
