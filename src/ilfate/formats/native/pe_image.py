"""Windows images: the PE container, `.pdata`, and the bounds of managed code inside `.text`."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import product
from pathlib import PureWindowsPath

import numpy as np

from ilfate.base.arrays import Ints
from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.base.stages import Stages, stored
from ilfate.formats.native.image import NativeImage
from ilfate.formats.native.instructions import sign_extend
from ilfate.formats.native.sections import (
    PE_EXECUTABLE,
    PE_MACHINES,
    FileRange,
    Section,
    Segment,
    check_addresses,
    unsupported_machine,
    within,
)
from ilfate.formats.pe import Directory, PeFile, pdb_id

_WHAT = "unwind data"

# A function that only returns an address: lea rax, [rip + n] and ret; or adrp, add x0 and ret.
_X64_GETTER = re.compile(rb"\x48\x8d\x05(.{4})\xc3", re.DOTALL)
_ARM64_RET = 0xD65F03C0
_MAX_BOOKEND_DISTANCE = 16


class PeImage(NativeImage):
    format = "PE"
    operating_system = "win"
    holds_code = True

    def __init__(self, buffer: Buffer, stages: Stages) -> None:
        file = PeFile(buffer)
        exports = file.directory(Directory.EXPORT)
        if exports is not None and exports.find(b"RTR_HEADER\0") is not None:
            cause = "a composite ReadyToRun image, without its assemblies"
            raise InputError(buffer.name, cause, "give the publish folder")
        if file.machine not in PE_MACHINES:
            raise unsupported_machine(buffer)
        self._file, self.buffer, self.stages = file, buffer, stages
        self.architecture, self.timestamp = PE_MACHINES[file.machine], file.timestamp
        self.base, self.size = file.image_base, file.image_size
        check_addresses(self.buffer, self.base, 1 << 33, "the image")
        self.sections, self._file_parts = [], [FileRange("[headers]", 0, file.header_size)]
        for name, size, rva, file_size, offset, flags in file.sections:
            executable = bool(flags & PE_EXECUTABLE)
            self.sections.append(
                Section(name, self.base + rva, size, offset, min(file_size, size), executable)
            )
            self._file_parts.append(FileRange(name, offset, file_size))
        if certificate := file.directory_range(Directory.CERTIFICATE):
            self._file_parts.append(FileRange("[certificate]", *certificate))
        self.segments = [Segment(s.address, s.file_offset, s.file_size, s.executable) for s in self.sections]
        self.build_id = None
        for view in file.codeviews()[:1]:
            self.build_id, self.symbol_file_name = (
                pdb_id(view.guid, view.age),
                PureWindowsPath(view.path).name,
            )

    @cached_property
    def managed_code(self) -> range:
        return range(*self._managed_bounds())

    @stored
    def _managed_bounds(self) -> tuple[int, int]:
        """.NET 8 has a section for it. Later it is part of `.text`, between two markers of the runtime's.

        The markers are functions that return the addresses of two neighbouring bytes. The unboxing stubs
        lie between a second such pair, which returns the same two.
        """
        for section in self.sections:
            if section.name == ".managed":
                return section.address, section.address + section.size
        getters: defaultdict[int, list[int]] = defaultdict(list)
        for address, result in self._getters():
            getters[result].append(address)
        twice = {result: found for result, found in getters.items() if len(found) == 2}
        spans = []
        for result, distance in product(twice, range(-_MAX_BOOKEND_DISTANCE, _MAX_BOOKEND_DISTANCE + 1)):
            starts, ends = twice[result], twice.get(result + distance)
            if ends and starts[0] < ends[0] < starts[1] < ends[1]:
                spans += [(start + 1, end) for start, end in zip(starts, ends, strict=True)]
        if not spans:
            cause = "cannot tell its managed code from the rest"
            raise InputError(self.buffer.name, cause, "give its PDB too")
        return max(spans, key=lambda span: span[1] - span[0])

    def _getters(self) -> Iterator[tuple[int, int]]:
        """Yield the address and the result of each function that only returns an address."""
        for segment in self.segments:
            if not (segment.executable and segment.file_size):
                continue
            code = self.buffer.window(segment.file_offset, segment.file_size, "code")
            if self.architecture == "x64":
                for found in _X64_GETTER.finditer(code.view):
                    address = segment.address + found.start()
                    if address % 8 == 0:
                        yield address, address + 7 + struct.unpack("<i", found[1])[0]
                continue
            words = code.array("<u4", 0, len(code) // 4, "code")
            shape = (words[:-2] & 0x9F000000 == 0x90000000) & (words[1:-1] & 0xFFC0001F == 0x91000000)
            for n in np.flatnonzero(shape & (words[2:] == _ARM64_RET)).tolist():
                address, adrp, add = segment.address + 4 * n, int(words[n]), int(words[n + 1])
                pages = sign_extend((adrp >> 5 << 2) | (adrp >> 29 & 3), 21)
                yield address, (((address >> 12) + pages) << 12) + (add >> 10 & 0xFFF)

    def _unwind_entries(self) -> Ints:
        table = self._file.directory(Directory.EXCEPTION)
        if table is None:
            raise self.buffer.damaged("no unwind table")
        width = 3 if self.architecture == "x64" else 2
        cells = table.array("<u4", 0, len(table) // (4 * width) * width, _WHAT)
        rows = cells.reshape(-1, width).astype(np.int64) + self.base
        rows = rows[within(rows[:, 0], self.managed_code)]
        starts, data = rows[:, 0], rows[:, -1]
        header = self._gather(data, "<u4", _WHAT)
        if self.architecture == "x64":
            return np.stack((starts, rows[:, 1], data + _x64_unwind_size(header)))
        size = _arm64_unwind_size(header, self._gather(data + 4, "<u4", _WHAT))
        return np.stack((starts, starts + 4 * (header & 0x3FFFF), data + size))

    def _unwind_reference(self, address: int) -> int:
        return self.base + self.read(address, 4, _WHAT).uint(0, 4, _WHAT)


def _x64_unwind_size(header: Ints) -> Ints:
    """UNWIND_INFO: a word, two bytes for each code, and an aligned handler if the flags name one."""
    size = 4 + 2 * (header >> 16 & 0xFF)
    return np.where(header & 0x18, (size + 3) // 4 * 4 + 4, size)


def _arm64_unwind_size(header: Ints, extension: Ints) -> Ints:
    """An `.xdata` record: one or two words, the epilogue scopes, the codes, and a handler if X is set."""
    extended = header >> 22 == 0
    scopes = np.where(extended, extension & 0xFFFF, header >> 22 & 0x1F)
    codes = np.where(extended, extension >> 16 & 0xFF, header >> 27)
    words: Ints = 1 + extended + np.where(header >> 21 & 1, 0, scopes) + codes + (header >> 20 & 1)
    return 4 * words
