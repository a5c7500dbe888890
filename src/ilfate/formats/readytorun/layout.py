"""What each byte of an assembly is for, with or without precompiled code."""

from collections.abc import Iterator

import numpy as np

from ilfate.base.arrays import Ints
from ilfate.formats.ecma335.il import code_ranges
from ilfate.formats.ecma335.metadata import cli_header
from ilfate.formats.native.sections import PADDING
from ilfate.formats.pe import Directory, PeFile
from ilfate.formats.readytorun.file import Part, ReadyToRun

CODE, IL, METADATA, RESOURCES = "[precompiled code]", "[IL]", "[metadata]", "[resources]"
_OWN_NAMES = 16
_TABLES = "[ReadyToRun tables]"
_PART_NAMES: dict[int, str] = {Part.DEBUG_INFO: "[native-to-IL maps]", Part.THUNKS: "[import thunks]"}


def byte_counts(pe: PeFile, il_headers: Ints, file: ReadyToRun | None) -> dict[str, int]:
    """Return bytes by purpose, which add up to the file's size. The rest keep their section's name.

    `il_headers` are the file offsets of the method bodies.
    """
    labels = {PADDING: 0}
    owners = np.zeros(len(pe.buffer), np.min_scalar_type(len(pe.sections) + _OWN_NAMES))
    for name, offset, size in _ranges(pe, il_headers, file):
        owners[offset : offset + size] = labels.setdefault(name, len(labels))
    counts = {name: int(np.count_nonzero(owners == label)) for name, label in labels.items()}
    return {name: count for name, count in counts.items() if count}


def _ranges(pe: PeFile, il_headers: Ints, file: ReadyToRun | None) -> Iterator[tuple[str, int, int]]:
    """Yield names, offsets and sizes. A later range is the more exact one."""
    yield "[headers]", 0, pe.header_size
    for section in pe.sections:
        yield section.name, section.file_offset, min(section.file_size, section.virtual_size)
    if certificate := pe.directory_range(Directory.CERTIFICATE):
        yield "[certificate]", *certificate
    starts, sizes = code_ranges(pe.buffer, il_headers)
    for header, end in zip(il_headers.tolist(), (starts + sizes).tolist(), strict=True):
        yield IL, header, max(end - header, 0)
    named: list[tuple[str, int, int]] = []
    if not (file and file.is_composite):
        for name, offset in ((METADATA, 8), (RESOURCES, 24)):
            rva, size = cli_header(pe).unpack("<II", offset, "the CLI header")
            named.append((name, rva, size))
    if file is not None:
        named += [
            (_PART_NAMES.get(kind, _TABLES), part.start, len(part))
            for parts in (file.parts, *(own for _, own in file.components))
            for kind, part in parts.items()
        ]
        named += [(_TABLES, cells.start, cells.stop - cells.start) for cells, _ in file.import_sections]
        named += [(CODE, body.address, body.size) for body in file.bodies]
    for name, rva, size in named:
        if size:
            yield name, pe.offset_of(rva, name), size
