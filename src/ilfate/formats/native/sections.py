"""What images and symbol files both describe: the target, and named ranges of memory and of the file."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal, TypeAlias

from msgspec import Struct

from ilfate.base.arrays import Bools, Ints
from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.base.stages import Stages

Architecture: TypeAlias = Literal["x64", "arm64"]
OperatingSystem: TypeAlias = Literal["linux", "linux-musl", "win", "osx"]

PE_MACHINES: dict[int, Architecture] = {0x8664: "x64", 0xAA64: "arm64"}
PE_EXECUTABLE = 0x20000000

MANAGED_SECTION = "__managedcode"
"""Where ELF and Mach-O images keep their methods."""

PADDING = "[padding]"

MAX_ADDRESS = 1 << 62
"""No real image is linked this high, and below it sums of addresses fit a signed column."""


class Section(Struct, frozen=True):
    """A named range of the loaded image. `file_size` is 0 for one that is filled at run time."""

    name: str
    address: int
    size: int
    file_offset: int
    file_size: int
    executable: bool

    @property
    def addresses(self) -> range:
        return range(self.address, self.address + self.size)


class Segment(Struct, frozen=True):
    """Bytes of the file that the loader maps to an address."""

    address: int
    file_offset: int
    file_size: int
    executable: bool


class FileRange(Struct, frozen=True):
    """Bytes of the file. A name in brackets is ours, not a section's."""

    name: str
    offset: int
    size: int


class Binary:
    """An image, a symbol file, or both in one. Addresses are virtual addresses as linked."""

    buffer: Buffer
    """The file; for a universal Mach-O file, the part for one architecture."""
    stages: Stages
    """Keeps the tables that are read from it."""
    architecture: Architecture
    operating_system: OperatingSystem
    build_id: str | None
    """The build id, GUID and age, or UUID, which an image and its symbol file share."""
    timestamp: int | None = None
    """The linker's stamp, by which Windows logs identify an image."""
    base: int
    """The address of the image's first byte, from which the offsets in crash logs count."""
    sections: list[Section]
    """Those of the image. In a symbol file their places in the file mean nothing, like the segments'."""
    segments: Sequence[Segment] = ()
    holds_code = False

    @cached_property
    def managed_code(self) -> range:
        """The addresses of all method bodies. Stubs and the native runtime lie outside."""
        return next((each.addresses for each in self.sections if each.name == MANAGED_SECTION), range(0))

    def section_at(self, address: int) -> Section | None:
        return next((each for each in self.sections if 0 <= address - each.address < each.size), None)


def unsupported_machine(buffer: Buffer) -> InputError:
    return InputError(buffer.name, "not built for x64 or arm64", "ilfate reads only those two targets")


def check_addresses(buffer: Buffer, address: int, size: int, what: str) -> None:
    if address + size >= MAX_ADDRESS:
        raise buffer.damaged(f"{what} has an impossible address")


def within(addresses: Ints, span: range) -> Bools:
    return (addresses >= span.start) & (addresses < span.stop)


def tile(parts: Iterable[FileRange], file_size: int) -> list[FileRange]:
    """Return `parts` in file order, cut so that none overlap, with the gaps between them as padding."""
    tiles = []
    position = 0
    for part in sorted(parts, key=lambda part: part.offset):
        start, end = max(part.offset, position), min(part.offset + part.size, file_size)
        if start < end:
            tiles += [
                FileRange(PADDING, position, start - position),
                FileRange(part.name, start, end - start),
            ]
            position = end
    tiles.append(FileRange(PADDING, position, file_size - position))
    return [part for part in tiles if part.size]
