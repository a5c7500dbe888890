"""A linked Native AOT program or library, whatever its format."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from ilfate.base.arrays import NONE, Ints
from ilfate.base.buffer import Buffer
from ilfate.base.stages import stored
from ilfate.formats.columns import gather
from ilfate.formats.native import instructions
from ilfate.formats.native.extents import Extents
from ilfate.formats.native.sections import Binary, FileRange, tile, within

_HAS_UNBOXING_TARGET = 0x1
_MAX_PADDING = 64
_SHORT_JUMP = 0xEB


class NativeImage(Binary, ABC):
    format: ClassVar[Literal["ELF", "PE", "Mach-O"]]
    size: int
    """Bytes of address space from `base` to the end of the loaded image."""
    symbol_file_name: str | None = None
    """The name, without a folder, that the image gives for its symbol file."""
    _file_parts: list[FileRange]

    @property
    def has_symbols(self) -> bool:
        """Whether the image was left unstripped, so that `open_symbols` can read it too."""
        return False

    def pointer(self, address: int) -> int:
        """Return the address that the loader would leave in the 8 bytes at `address`."""
        return self.read(address, 8, "a pointer").uint(0, 8, "a pointer")

    @abstractmethod
    def _unwind_entries(self) -> Ints:
        """Return the start, the end and the flag byte's address of managed code's entries, as three rows."""

    @cached_property
    def layout(self) -> list[FileRange]:
        """Named ranges, in file order, that hold every byte of `buffer` once. Names may repeat."""
        return tile(self._file_parts, len(self.buffer))

    @cached_property
    @stored
    def extents(self) -> Extents:
        entries = self._unwind_entries()
        starts, ends, flag_addresses = entries[:, np.unique(entries[0], return_index=True)[1]]
        if np.any((ends <= starts) | (ends > self.managed_code.stop)):
            raise self.buffer.damaged("an unwind entry has an impossible size")
        flags = self._gather(flag_addresses, "u1", "unwind data").astype(np.uint8)
        exact = self.architecture == "x64" and self.format != "Mach-O"
        return Extents.of(
            starts, ends if exact else self._up_to_padding(starts, ends), flag_addresses, flags, exact
        )

    def _up_to_padding(self, starts: Ints, ends: Ints) -> Ints:
        """Mach-O entries have no end, and arm64 ones stop before the constants that follow the code.

        So go back from the next entry over the compiler's padding: zero words, or `nop` on x64.
        """
        step, form, padding = (4, "<u4", 0) if self.architecture == "arm64" else (1, "u1", 0x90)
        floors = starts + step if self.format == "Mach-O" else ends
        ends = np.append(starts[1:], ends[-1:])
        rows = np.arange(len(ends))
        for _ in range(_MAX_PADDING // step):
            rows = rows[ends[rows] > floors[rows]]
            rows = rows[self._gather(ends[rows] - step, form, "code") == padding]
            ends[rows] -= step
        if self.architecture == "x64":
            # The operand of a last short jump may look like a `nop`.
            tail = self._gather(ends - 2, ">u2", "code")
            ends += (tail & 0xFF == _SHORT_JUMP) & (tail >> 8 != _SHORT_JUMP)
        return ends

    def _gather(self, addresses: Ints, dtype: str, what: str) -> Ints:
        return gather(self.buffer, self.file_offsets(addresses, np.dtype(dtype).itemsize, what), dtype, what)

    def __contains__(self, address: int) -> bool:
        return 0 <= address - self.base < self.size

    def mapped(self, address: int) -> Buffer | None:
        """Return the bytes from `address` to the end of its segment; None where the file holds none."""
        for segment in self.segments:
            if 0 <= (skip := address - segment.address) < segment.file_size:
                return self.buffer.window(segment.file_offset + skip, segment.file_size - skip, "a segment")
        return None

    def read(self, address: int, size: int | None, what: str = "an address") -> Buffer:
        """Return `size` bytes at `address`; with None, all up to the end of the segment."""
        rest = self.mapped(address)
        if rest is None:
            raise self.buffer.damaged(f"{what} lies outside the image")
        return rest.window(0, size, what)

    def relative_pointer(self, address: int) -> int:
        """Return the address that the 32-bit distance stored at `address` leads to."""
        return address + int.from_bytes(self.read(address, 4, "a pointer").view, "little", signed=True)

    def file_offsets(self, addresses: Ints, size: int, what: str) -> Ints:
        """Return where in `buffer` the `size` bytes at each address are."""
        offsets = np.full(len(addresses), NONE)
        for segment in self.segments:
            inside = within(addresses, range(segment.address, segment.address + segment.file_size - size + 1))
            offsets[inside] = addresses[inside] + (segment.file_offset - segment.address)
        if np.any(offsets == NONE):
            raise self.buffer.damaged(f"{what} lies outside the image")
        return offsets

    def jump_target(self, address: int) -> int | None:
        """Return where the code at `address` goes if its first instruction is a direct jump."""
        return instructions.jump_target(self.architecture, self._stub(address), address)

    def unboxing_target(self, address: int) -> int | None:
        """Return the method that the unboxing stub at `address` enters; None for any other code."""
        if address not in self.managed_code:
            return instructions.unboxing_target(self.architecture, self._stub(address), address)
        # For a shared generic struct it is a body of its own, whose unwind data points to the target.
        flags = self.extents.associated_flags[self.extents.associated_starts == address]
        if not len(flags):
            return None
        data = self._unwind_reference(flags.item(0) + 1)
        return self.relative_pointer(data + 1) if self.read(data, 1).view[0] & _HAS_UNBOXING_TARGET else None

    def follows_call(self, address: int) -> bool:
        """Return whether `address` could be a return address: a call in executable code ends there."""
        return instructions.ends_with_call(self.architecture, self._code_before(address))

    def call_target(self, return_address: int) -> int | None:
        """Return the function that a direct call ending at `return_address` enters."""
        return instructions.call_target(self.architecture, self._code_before(return_address), return_address)

    def _code_before(self, address: int) -> bytes:
        section = self.section_at(address - 1)
        if section is None or not section.executable or (self.architecture == "arm64" and address % 4):
            return b""
        start = max(section.address, address - instructions.LONGEST_CALL)
        return self._stub(start)[: address - start]

    def _unwind_reference(self, address: int) -> int:
        """Return the address that a reference in ILC's own unwind data leads to."""
        return self.relative_pointer(address)

    def _stub(self, address: int) -> bytes:
        code = self.mapped(address)
        return b"" if code is None else code.read(0, min(len(code), instructions.LONGEST_STUB), "a stub")
