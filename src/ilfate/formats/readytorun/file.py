"""One ReadyToRun assembly or composite image. Addresses are RVAs, so those of different files overlap."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from uuid import UUID

import numpy as np

from ilfate.base.arrays import Ints
from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.formats.ecma335.decoder import CORELIB, Decoder
from ilfate.formats.ecma335.metadata import Metadata, cli_header
from ilfate.formats.ecma335.schema import Table
from ilfate.formats.native.extents import Funclet
from ilfate.formats.native.sections import Architecture, OperatingSystem, unsupported_machine
from ilfate.formats.nativeformat.encoding import hashtable_values, unsigned
from ilfate.formats.pe import Directory, PeFile
from ilfate.formats.readytorun.bounds import read_bounds
from ilfate.formats.readytorun.imports import Import, read_import
from ilfate.formats.readytorun.signatures import MethodHandle, Module, Signatures
from ilfate.formats.readytorun.tables import (
    InlinerList,
    MethodRow,
    SparseArray,
    cross_module_inliners,
    module_inliners,
)

_VERSIONS = range(5, 36)
"""From .NET 6 to .NET 11."""
_HAS_MANIFEST_MODULE = (6, 3)
_COMPONENT, _MULTI_MODULE, _NO_INLINING_DATA = 0x20, 0x40, 0x400
_MACHINES: dict[int, Architecture] = {0x8664: "x64", 0xAA64: "arm64"}
_SYSTEMS: dict[int, OperatingSystem] = {0: "win", 0x7B79: "linux", 0x4644: "osx"}
_ARM64_LENGTH_MASK = (1 << 18) - 1
_CLAUSE_WORDS, _FILTER = 6, 1
_IMPORT_SECTION_SIZE = 20
_HEADER = "the ReadyToRun header"


class Part(IntEnum):
    """The rows of the header that are read."""

    IMPORTS = 101
    RUNTIME_FUNCTIONS = 102
    ENTRY_POINTS = 103
    EXCEPTION_INFO = 104
    DEBUG_INFO = 105
    THUNKS = 106
    INSTANCE_ENTRY_POINTS = 109
    MANIFEST = 112
    INLINERS = 114
    COMPONENTS = 115
    COMPOSITE_NAME = 116
    MVIDS = 118
    CROSS_MODULE_INLINERS = 119
    HOT_COLD_MAP = 120


@dataclass(frozen=True, slots=True)
class Body:
    """The code of one method or instantiation. `functions` are its main part and then its funclets."""

    method: MethodHandle
    address: int
    size: int
    functions: range


class _Header:
    """That of an assembly or of a composite image."""

    def __init__(self, pe: PeFile, rva: int) -> None:
        self.pe, self.buffer = pe, pe.buffer
        magic, major, minor, self._flags = pe.at(rva, None, _HEADER).unpack("<4sHHI", 0, _HEADER)
        if magic != b"RTR\0":
            raise self.buffer.damaged("no ReadyToRun signature")
        if major not in _VERSIONS:
            cause = f"ReadyToRun version {major}.{minor} is unknown"
            raise InputError(self.buffer.name, cause, "publish with .NET 6 to 11, or upgrade ilfate")
        self.version: tuple[int, int] = major, minor
        self.parts = self._rows(rva + 8)
        """The RVAs of each row of the header."""

    def _rows(self, rva: int) -> dict[int, range]:
        header = self.pe.at(rva, None, _HEADER)
        rows = header.array("<u4", 8, 3 * header.uint(4, 4, _HEADER), _HEADER).reshape(-1, 3).tolist()
        return {kind: range(rva, rva + size) for kind, rva, size in rows if size}

    def _part(self, part: Part, parts: dict[int, range] | None = None) -> Buffer | None:
        place = (self.parts if parts is None else parts).get(part)
        return (
            None if place is None else self.pe.at(place.start, len(place), f"ReadyToRun table {part.value}")
        )


def _own_header(pe: PeFile) -> int:
    return cli_header(pe).uint(64, 4, "the CLI header")


def composite_name(pe: PeFile) -> str | None:
    """Return the file that holds the code of a ReadyToRun assembly, unless it does so itself."""
    header = _Header(pe, _own_header(pe))
    name = header._part(Part.COMPOSITE_NAME) if header._flags & _COMPONENT else None
    return None if name is None else name.cstring(0, "the name of the composite image")


def component_mvids(image: PeFile) -> list[UUID]:
    """Return those of the assemblies that a composite image was compiled from."""
    table = _Header(image, _image_header(image))._part(Part.MVIDS) or Buffer(b"", "")
    return [UUID(bytes_le=table.read(at, 16, "an MVID")) for at in range(0, len(table), 16)]


def _image_header(pe: PeFile) -> int:
    if (rva := pe.export("RTR_HEADER")) is None and not pe.directory_range(Directory.CLI):
        raise InputError(pe.buffer.name, "not a composite ReadyToRun image", "publish again")
    return rva or _own_header(pe)


class ReadyToRun(_Header):
    """`load` gives the decoder of another assembly, which only code compiled with that one needs.

    A composite image has no module of its `own`. Its signatures start from the core library.
    """

    def __init__(
        self, pe: PeFile, own: Module | None, load: Callable[[str], Decoder | None] = lambda _: None
    ) -> None:
        super().__init__(pe, _own_header(pe) if own else _image_header(pe))
        self.is_composite, self._load = own is None, load
        self.module = own or Module(CORELIB, load(CORELIB))
        self._own = own.decoder if own else None
        if (decoder := self._own or self._manifest) is None:
            raise self.buffer.damaged("it has no manifest of its assemblies")
        self._signatures = Signatures(decoder.metadata, self.module, self.module_at)
        self.has_inlining_data = not self._flags & _NO_INLINING_DATA
        self.operating_system, self.architecture = self._target()

    @cached_property
    def components(self) -> list[tuple[int, dict[int, range]]]:
        """The module index of each assembly whose code this is, and the rows of that one's header."""
        if not self.is_composite:
            return [(0, self.parts)]
        headers = self._words(Part.COMPONENTS, 4)[:, 2].tolist()
        return list(enumerate(map(self._rows, headers), 1 + (self.version >= _HAS_MANIFEST_MODULE)))

    def _target(self) -> tuple[OperatingSystem, Architecture]:
        for mask, system in _SYSTEMS.items():
            if architecture := _MACHINES.get(self.pe.machine ^ mask):
                return system, architecture
        raise unsupported_machine(self.buffer)

    def _words(self, part: Part, width: int) -> Ints:
        table = self._part(part)
        if table is None:
            return np.empty((0, width), np.int64)
        cells = table.array("<u4", 0, len(table) // (4 * width) * width, "a table")
        return cells.astype(np.int64).reshape(-1, width)

    def module_at(self, index: int) -> Module:
        """The numbering is: this file, its references, the manifest, the manifest's references."""
        if index == 0:
            return self.module
        if index >= len(self._module_names):
            raise self.buffer.damaged(f"precompiled code names module {index}, which does not exist")
        name = self._module_names[index]
        if name is None:
            return Module(self.module.name, self._manifest)
        return self.module if name == self.module.name else Module(name, self._load(name))

    @cached_property
    def _manifest(self) -> Decoder | None:
        """References that the compiler added to those of the IL."""
        root = self._part(Part.MANIFEST)
        return None if root is None else Decoder(Metadata(root), CORELIB)

    @cached_property
    def _module_names(self) -> list[str | None]:
        names: list[str | None] = [*self._own.metadata.names(Table.AssemblyRef)] if self._own else [None]
        if self._manifest is not None:
            names += [None] * (self.version >= _HAS_MANIFEST_MODULE)
            names += self._manifest.metadata.names(Table.AssemblyRef)[1:]
        return names

    @cached_property
    def _functions(self) -> tuple[list[int], list[int]]:
        """The start and the end of every main part and funclet."""
        what = "the table of code ranges"
        rows = self._words(Part.RUNTIME_FUNCTIONS, 3 if self.architecture == "x64" else 2)
        starts, ends = rows[:, 0], rows[:, 1]
        if self.architecture == "arm64":
            lengths = [self.pe.at(rva, 4, what).uint(0, 4, what) for rva in ends.tolist()]
            ends = starts + 4 * (np.array(lengths, np.int64) & _ARM64_LENGTH_MASK)
        if np.any(ends <= starts) or np.any(starts[1:] < ends[:-1]) or np.any(ends > self.pe.image_size):
            raise self.buffer.damaged(f"{what} is out of order")
        return starts.tolist(), ends.tolist()

    @cached_property
    def bodies(self) -> list[Body]:
        """In address order. A method's cold part, if it was split, is a body too."""
        with self.buffer.reading("a method's entry point"):
            entries = [*self._definitions(), *self._instantiations()]
            hot = dict(entries)
            entries += [(cold, hot[n]) for cold, n in self._words(Part.HOT_COLD_MAP, 2).tolist() if n in hot]
            starts, ends = self._functions
            firsts = sorted({first for first, _ in entries})
            stops = dict(zip(firsts, [*firsts[1:], len(starts)], strict=False))
            return [
                Body(method, starts[n], ends[stops[n] - 1] - starts[n], range(n, stops[n]))
                for n, method in sorted(entries, key=lambda entry: entry[0])
            ]

    def _definitions(self) -> Iterator[tuple[int, MethodHandle]]:
        for number, parts in self.components:
            if (table := self._part(Part.ENTRY_POINTS, parts)) is not None:
                module = self.module_at(number)
                for index, offset in SparseArray(table, "the table of entry points").items():
                    token = self._signatures.token(module, Table.MethodDef, index + 1)
                    yield _function_index(table, offset), MethodHandle(module, token)

    def _instantiations(self) -> Iterator[tuple[int, MethodHandle]]:
        if (table := self._part(Part.INSTANCE_ENTRY_POINTS)) is not None:
            for offset in set(hashtable_values(table, "the table of generic code")):
                method, end = self._signatures.read_method(table.view, offset)
                yield _function_index(table, end), method

    @cached_property
    def inliner_lists(self) -> list[InlinerList]:
        """Each lists definitions, and includes those that inlined the method by way of another."""
        lists = []
        for number, parts in self.components:
            if (own := self._part(Part.INLINERS, parts)) is not None:
                lists += module_inliners(own, number)
        if (crossing := self._part(Part.CROSS_MODULE_INLINERS)) is not None:
            lists += cross_module_inliners(crossing, with_modules=bool(self._flags & _MULTI_MODULE))
        return lists

    def method_at(self, row: MethodRow) -> MethodHandle:
        module = self.module_at(row.module_index)
        return MethodHandle(module, self._signatures.token(module, Table.MethodDef, row.rid))

    def code(self, body: Body) -> Buffer:
        return self.pe.at(body.address, body.size, "a method's code")

    def funclets(self, body: Body) -> list[Funclet]:
        what, table = "a method's exception clauses", self._words(Part.EXCEPTION_INFO, 2)
        filters: list[int] = []
        # A method's clauses run up to those of the next row; the last row only marks the end.
        for row in np.flatnonzero(table[:-1, 0] == body.address).tolist():
            start, end = table[row : row + 2, 1].tolist()
            words = (end - start) // (4 * _CLAUSE_WORDS) * _CLAUSE_WORDS
            clauses = self.pe.at(start, None, what).array("<u4", 0, words, what).reshape(-1, _CLAUSE_WORDS)
            filters += clauses[clauses[:, 0] & _FILTER > 0, -1].tolist()
        starts = self._functions[0][body.functions.start + 1 : body.functions.stop]
        return [
            Funclet(start, "filter" if start - body.address in filters else "handler") for start in starts
        ]

    def il_offsets(self, body: Body) -> list[tuple[int, int | None]]:
        """Return the address at which each run of code starts, and the IL offset that it came from."""
        table = self._part(Part.DEBUG_INFO)
        offset = None if table is None else SparseArray(table, "the debug table").get(body.functions.start)
        if table is None or offset is None:
            return []
        return [(body.address + native, il) for native, il in read_bounds(table, offset, self.version[0])]

    @cached_property
    def import_sections(self) -> list[tuple[range, int]]:
        """The addresses of each section's cells, and the RVA of their signatures' RVAs."""
        rows = self._words(Part.IMPORTS, _IMPORT_SECTION_SIZE // 4).tolist()
        return [
            (range(rva, rva + size, flags >> 24 or 8), table) for rva, size, flags, table, _ in rows if table
        ]

    def import_at(self, address: int) -> Import | None:
        """Return what the cell at an address will hold; None if it is no cell."""
        what = "an import's signature"
        for cells, table in self.import_sections:
            if address in cells:
                rva = self.pe.at(table + 4 * cells.index(address), 4, what).uint(0, 4, what)
                with self.buffer.reading(what):
                    return read_import(self._signatures, self.pe.at(rva, None, what).view) if rva else None
        return None


def _function_index(table: Buffer, offset: int) -> int:
    """The lowest bit says that a list of fixups follows, and then takes one more bit with it."""
    value = unsigned(table.view, offset)[0]
    return value >> 1 + (value & 1)
