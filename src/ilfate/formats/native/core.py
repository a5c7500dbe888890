"""Core dumps of Linux x64 processes, as the kernel, gdb and createdump write them (core(5))."""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError

_ELF = b"\x7fELF"
_ET_CORE, _X64 = 4, 62
_PT_LOAD, _PT_NOTE = 1, 4
_PN_XNUM = 0xFFFF
_NT_PRSTATUS, _NT_GNU_BUILD_ID, _NT_SIGINFO, _NT_FILE = 1, 3, 0x53494749, 0x46494C45
_PROGRAM = struct.Struct("<IIQQ8xQQ8x")
_PAGE = 4096
_FAULTS = 4, 7, 8, 11
_MAX_SEGMENTS = 1 << 20
_MAX_NOTES = 1 << 30
# The signal, the thread's id, and rbp, rip and rsp of `user_regs_struct`.
_STATUS = struct.Struct("<12xH18xI76x32xQ88xQ16xQ")


class Registers(NamedTuple):
    """Those that unwinding needs."""

    pc: int
    sp: int
    fp: int | None


class CoreThread(NamedTuple):
    id: int
    signal: int
    registers: Registers


class Mapping(NamedTuple):
    """Part of a file in the process's memory. `base` is where that file's first byte was."""

    start: int
    end: int
    base: int
    path: str


def is_core(start: bytes) -> bool:
    """Return whether a file's first bytes are those of a core dump."""
    return start.startswith(_ELF) and start[16:18] == _ET_CORE.to_bytes(2, "little")


class CoreFile:
    """Reads only the pages that are asked for. Memory that the file lacks is None, not an error."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer, self._page = buffer, lru_cache(256)(self._read_page)
        self.threads: list[CoreThread] = []
        """The one that got the signal comes first."""
        self.mappings: list[Mapping] = []
        self.fault_address: int | None = None
        """What the faulting instruction reached for. None if the signal was sent, and not raised."""
        rows = list(_PROGRAM.iter_unpack(self._program_headers()))
        self.full_size: int = max((offset + size for _, _, offset, _, size, _ in rows if size), default=0)
        """More than the file's size if it was cut off."""
        self._loads: list[tuple[int, int, int]] = sorted(
            (at, offset, size) for kind, _, offset, at, size, _ in rows if kind == _PT_LOAD and size
        )
        self._starts = [at for at, _, _ in self._loads]
        notes = [(row[2], row[4]) for row in rows if row[0] == _PT_NOTE and row[2] < len(buffer)]
        for offset, size in notes[:4]:
            self._read_notes(buffer.peek(offset, min(size, _MAX_NOTES)))
        self._mapping_starts = [mapping.start for mapping in self.mappings]

    def _program_headers(self) -> bytes:
        buffer, what = self.buffer, "the list of segments"
        buffer.check(0, 64, "the ELF header")
        identity, machine, offset, sections, count = struct.unpack("<4x2s12xH12xQQ8xH6x", buffer.peek(0, 64))
        if (identity, machine) != (b"\x02\x01", _X64):
            remedy = "give what gdb prints for 'thread apply all bt' and 'info proc mappings'"
            raise InputError(buffer.name, "a core dump that is not of Linux x64", remedy)
        if count == _PN_XNUM:
            count = int.from_bytes(buffer.peek(sections + 44, 4), "little")
        if count > _MAX_SEGMENTS:
            raise buffer.damaged(f"{what} is impossibly long")
        buffer.check(offset, count * _PROGRAM.size, what)
        return buffer.peek(offset, count * _PROGRAM.size)

    def _read_notes(self, data: bytes) -> None:
        with self.buffer.reading("a note"):
            for owner, kind, note in _notes(data):
                if (owner, kind) == (b"CORE", _NT_PRSTATUS):
                    signal, thread, fp, pc, sp = _STATUS.unpack_from(note)
                    self.threads.append(CoreThread(thread, signal, Registers(pc, sp, fp)))
                elif (owner, kind) == (b"CORE", _NT_SIGINFO) and len(self.threads) == 1:
                    signal, code, address = struct.unpack_from("<i4xi4xQ", note)
                    self.fault_address = address if signal in _FAULTS and code > 0 else None
                elif (owner, kind) == (b"CORE", _NT_FILE):
                    self.mappings = sorted(_mappings(note))

    def mapping_at(self, address: int) -> Mapping | None:
        row = bisect_right(self._mapping_starts, address) - 1
        return self.mappings[row] if row >= 0 and address < self.mappings[row].end else None

    def files(self) -> dict[int, str]:
        """Return each mapped file by its base. A core without that list has only nameless candidates."""
        return {each.base: each.path for each in self.mappings} or dict.fromkeys(self._starts, "")

    def read(self, address: int, size: int) -> bytes:
        """Return the bytes at an address, as far as the core has them."""
        row = bisect_right(self._starts, address) - 1
        if row < 0:
            return b""
        start, offset, held = self._loads[row]
        size, offset = min(size, start + held - address), offset + address - start
        return self.buffer.peek(offset, size) if size > 0 and offset < len(self.buffer) else b""

    def had(self, address: int) -> bool:
        """Return whether the core holds an address, or did before it was cut off."""
        row = bisect_right(self._starts, address) - 1
        return row >= 0 and address < self._loads[row][0] + self._loads[row][2]

    def _read_page(self, number: int) -> bytes:
        return self.read(number * _PAGE, _PAGE)

    def word(self, address: int) -> int | None:
        data = self._page(address // _PAGE)[address % _PAGE : address % _PAGE + 8]
        if len(data) < 8 and len(data := self.read(address, 8)) < 8:
            return None
        return int.from_bytes(data, "little")

    def build_id(self, base: int) -> str | None:
        """Return the id of the ELF file at `base`. A core keeps each one's first page for this."""
        page = self.read(base, _PAGE)
        if not page.startswith(_ELF) or len(page) < 64:
            return None
        start, count = struct.unpack_from("<32xQ16xH", page)
        table = page[start : start + count * _PROGRAM.size]
        for kind, _, offset, _, size, _ in _PROGRAM.iter_unpack(table[: len(table) // 56 * 56]):
            for owner, note_kind, note in _notes(page[offset : offset + size]) if kind == _PT_NOTE else ():
                if (owner, note_kind) == (b"GNU", _NT_GNU_BUILD_ID):
                    return note.hex()
        return None


def _notes(data: bytes) -> Iterator[tuple[bytes, int, bytes]]:
    """Yield the owner, kind and contents of each note that is whole."""
    position = 0
    while position + 12 <= len(data):
        name_size, size, kind = struct.unpack_from("<III", data, position)
        start = position + 12 + (name_size + 3) // 4 * 4
        if not name_size or start + size > len(data):
            return
        yield data[position + 12 : start].rstrip(b"\0"), kind, data[start : start + size]
        position = start + (size + 3) // 4 * 4


def _mappings(note: bytes) -> Iterator[Mapping]:
    end = 16 + 24 * struct.unpack_from("<Q", note)[0]
    bases: dict[bytes, int] = {}
    rows = struct.iter_unpack("<QQQ", note[16:end])
    for (start, stop, page), path in zip(rows, note[end:].split(b"\0"), strict=False):
        # lld starts several segments in a small file's first page, so only a gap shows a second copy.
        if not page and not 0 <= start - bases.get(path, -1 << 64) <= 4 * _PAGE:
            bases[path] = start
        if path in bases:
            yield Mapping(start, stop, bases[path], path.decode("utf-8", "replace"))
