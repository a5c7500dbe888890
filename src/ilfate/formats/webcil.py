"""Webcil: an assembly inside a WebAssembly module, as Blazor ships it. It is a PE file less the headers."""

from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.formats.pe import Directory, PeFile, PeSection

_WASM, _MAGIC = b"\0asm\1\0\0\0", b"WbIL"
_DATA_SECTION, _PASSIVE, _HEADER_SIZE = 11, 1, 28
_WHAT = "the WebAssembly module"


def open_container(buffer: Buffer) -> PeFile:
    """Return the sections and directories of an assembly in either form."""
    start = payload_offset(buffer)
    return PeFile(buffer) if start is None else _Webcil(buffer, start)


def payload_offset(buffer: Buffer) -> int | None:
    """Return None for a file that holds no Webcil."""
    if not buffer.startswith(_WASM):
        return 0 if buffer.startswith(_MAGIC) else None
    position = len(_WASM)
    while position < len(buffer):
        kind, (size, position) = buffer.uint(position, 1, _WHAT), _number(buffer, position + 1)
        buffer.check(position, size, _WHAT)
        if kind == _DATA_SECTION:
            return _second_segment(buffer, position)
        position += size
    return None


def _second_segment(buffer: Buffer, position: int) -> int | None:
    (count, position), size = _number(buffer, position), 0
    for _ in range(2):
        if count != 2 or buffer.uint(position + size, 1, _WHAT) != _PASSIVE:
            return None
        size, position = _number(buffer, position + size + 1)
    return position if buffer.peek(position, len(_MAGIC)) == _MAGIC else None


def _number(buffer: Buffer, position: int) -> tuple[int, int]:
    """Return an unsigned LEB128, and the position after it."""
    value = 0
    for count, byte in enumerate(buffer.peek(position, 5)):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise buffer.damaged(f"a number in {_WHAT} has no end")


class _Webcil(PeFile):
    def __init__(self, buffer: Buffer, start: int) -> None:
        major, minor, count, *places = buffer.unpack("<4xHHH2x4I", start, "the Webcil header")
        if major:
            raise InputError(buffer.name, f"Webcil version {major}.{minor} is unknown", "upgrade ilfate")
        self.buffer, self._origin, self.header_size = buffer, start, start + _HEADER_SIZE + 16 * count
        self.machine = self.timestamp = self.image_size = 0
        self._directories = [(0, 0)] * (Directory.CLI + 1)
        self._directories[Directory.CLI], self._directories[Directory.DEBUG] = (
            tuple(places[:2]),
            tuple(places[2:]),
        )
        self.sections = []
        for row in range(start + _HEADER_SIZE, self.header_size, 16):
            virtual_size, rva, size, offset = buffer.unpack("<4I", row, "the section table")
            buffer.check(start + offset, size, "a section")
            self.sections.append(PeSection(".text", virtual_size, rva, size, start + offset, 0))
