"""The PE container: headers, sections and directories. Assemblies, mstat and Windows images all use it."""

import uuid
from enum import IntEnum
from typing import NamedTuple

from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError

MAGIC = b"MZ"
_PE32_PLUS = 0x20B
_CODEVIEW = 2
_FEW_EXPORTS = 16


class Directory(IntEnum):
    EXPORT = 0
    IMPORT = 1
    EXCEPTION = 3
    CERTIFICATE = 4
    DEBUG = 6
    CLI = 14


class PeSection(NamedTuple):
    name: str
    virtual_size: int
    rva: int
    file_size: int
    file_offset: int
    characteristics: int


class DebugEntry(NamedTuple):
    """One row of the debug directory."""

    type: int
    timestamp: int
    data: Buffer


class CodeView(NamedTuple):
    """What ties a PE file to its PDB."""

    guid: uuid.UUID
    age: int
    path: str


def pdb_id(guid: uuid.UUID, age: int) -> str:
    return f"{str(guid).upper()}-{age}"


class PeFile:
    _origin = 0
    """Where the file offsets in its tables count from."""

    def __init__(self, buffer: Buffer) -> None:
        if not buffer.startswith(MAGIC):
            cause = "not a PE file" if len(buffer) else "the file is empty"
            raise InputError(buffer.name, cause, "check the path, or build it again")
        self.buffer = buffer
        header = buffer.uint(0x3C, 4, "the DOS header")
        signature, machine, count, timestamp, optional_size, characteristics = buffer.unpack(
            "<4sHHI8xHH", header, "the COFF header"
        )
        if signature != b"PE\0\0":
            raise buffer.damaged("no PE signature")
        self.machine: int = machine
        self.timestamp: int = timestamp
        self.characteristics: int = characteristics

        what = "the optional header"
        optional = buffer.window(header + 24, optional_size, what)
        self.is_64_bit = optional.uint(0, 2, what) == _PE32_PLUS
        self.image_base = optional.uint(24, 8, what) if self.is_64_bit else optional.uint(28, 4, what)
        self.image_size = optional.uint(56, 4, what)
        self.header_size = optional.uint(60, 4, what)
        first = 112 if self.is_64_bit else 96
        directories = min(optional.uint(first - 4, 4, what), 16)
        self._directories = [optional.unpack("<II", first + 8 * n, what) for n in range(directories)]

        self.sections = [self._section(header + 24 + optional_size + 40 * n) for n in range(count)]

    def _section(self, offset: int) -> PeSection:
        name, *fields = self.buffer.unpack("<8sIIII12xI", offset, "the section table")
        section = PeSection(name.rstrip(b"\0").decode("utf-8", "replace"), *fields)
        if section.file_size:
            self.buffer.check(section.file_offset, section.file_size, f"section {section.name}")
        return section

    def section_data(self, name: str) -> Buffer | None:
        """Return the contents of the first section with this name, less its padding."""
        for section in self.sections:
            if section.name == name:
                size = min(section.file_size, section.virtual_size)
                return self.buffer.window(section.file_offset, size, f"section {name}")
        return None

    def offset_of(self, rva: int, what: str) -> int:
        """Return the file offset of a relative virtual address."""
        for section in self.sections:
            if 0 <= rva - section.rva < section.file_size:
                return section.file_offset + rva - section.rva
        raise self.buffer.damaged(f"{what} lies in no section")

    def at(self, rva: int, size: int | None, what: str) -> Buffer:
        """Return `size` bytes at a relative virtual address; with None, all that follow in the file."""
        return self.buffer.window(self.offset_of(rva, what), size, what)

    def directory_range(self, index: Directory) -> tuple[int, int] | None:
        """Return a directory's RVA and size. The certificate's is a file offset instead."""
        rva, size = self._directories[index] if index < len(self._directories) else (0, 0)
        return (rva, size) if rva and size else None

    def directory(self, index: Directory) -> Buffer | None:
        found = self.directory_range(index)
        return None if found is None else self.at(*found, f"the {index.name.lower()} directory")

    def export(self, name: str) -> int | None:
        """Return the RVA of what a file with few exports has under a name."""
        what, table = "the export table", self.directory(Directory.EXPORT)
        count, addresses, names, ordinals = table.unpack("<4I", 24, what) if table else (0, 0, 0, 0)
        for n in range(min(count, _FEW_EXPORTS)):
            if self.at(self.at(names, None, what).uint(4 * n, 4, what), None, what).cstring(0, what) == name:
                return self.at(addresses, None, what).uint(
                    4 * self.at(ordinals, None, what).uint(2 * n, 2, what), 4, what
                )
        return None

    def debug_entries(self) -> list[DebugEntry]:
        table = self.directory(Directory.DEBUG)
        if table is None:
            return []
        rows = (table.unpack("<4xI4xII4xI", n, "a debug entry") for n in range(0, len(table) - 27, 28))
        return [
            DebugEntry(kind, timestamp, self.buffer.window(self._origin + offset, size, "debug data"))
            for timestamp, kind, size, offset in rows
        ]

    def codeviews(self) -> list[CodeView]:
        """Return the PDBs that this file names. A ReadyToRun file names two."""
        found = []
        for entry in self.debug_entries():
            if entry.type == _CODEVIEW and entry.data.startswith(b"RSDS"):
                guid, age = entry.data.unpack("<16sI", 4, "the CodeView entry")
                found.append(
                    CodeView(uuid.UUID(bytes_le=guid), age, entry.data.cstring(24, "the PDB's path"))
                )
        return found
