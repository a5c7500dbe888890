"""Where each managed body starts and ends, from the unwind entries of its main part and its funclets."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from ilfate.base.arrays import Bytes, Ints, Ranges

# The byte that ILC puts after the platform's own unwind data.
_KIND_MASK = 0x03
_FILTER = 2
_HAS_ASSOCIATED_DATA = 0x10


@dataclass(frozen=True, slots=True)
class Funclet:
    """A `catch`, `finally` or `fault` block (a handler), or the `when` clause of a `catch` (a filter)."""

    address: int
    kind: Literal["handler", "filter"]


@dataclass(frozen=True)
class UnwindEntries:
    """One row for each body and each funclet, with the address of its flag byte."""

    starts: Ints
    ends: Ints
    flag_addresses: Ints

    def take(self, rows: Ints) -> "UnwindEntries":
        return UnwindEntries(self.starts[rows], self.ends[rows], self.flag_addresses[rows])


class Extents:
    """The managed bodies in address order, funclets included.

    Unless `exact`, a body is taken to end where the padding starts. That cuts short one whose last
    constant ends in zeros.
    """

    def __init__(self, entries: UnwindEntries, flags: Bytes, exact: bool) -> None:
        """`entries` must be in address order."""
        self._entries = entries
        self._flags = flags
        self._kinds = flags & _KIND_MASK
        self._bounds = np.append(np.flatnonzero(self._kinds == 0), len(flags))
        bodies = self._bounds[:-1]
        self.starts: Ints = entries.starts[bodies]
        self.sizes: Ints = entries.ends[self._bounds[1:] - 1] - self.starts
        self.exact = exact

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def ranges(self) -> Ranges:
        """Finds the row of the body that holds an address."""
        return Ranges(self.starts, self.sizes)

    @cached_property
    def associated_data(self) -> dict[int, int]:
        """For each start whose flag byte is followed by a reference to more data, that byte's address."""
        entries = self._entries.take(np.flatnonzero(self._flags & _HAS_ASSOCIATED_DATA))
        return dict(zip(entries.starts.tolist(), entries.flag_addresses.tolist(), strict=True))

    def funclets(self, address: int) -> list[Funclet]:
        """Return the funclets of the body that holds `address`."""
        row = self.ranges.find(address)
        if row is None:
            return []
        return [
            Funclet(int(self._entries.starts[n]), "filter" if self._kinds[n] == _FILTER else "handler")
            for n in range(self._bounds[row] + 1, self._bounds[row + 1])
        ]
