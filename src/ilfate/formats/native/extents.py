"""Where each managed body starts and ends, from the unwind entries of its main part and its funclets."""

from functools import cached_property
from typing import Literal

import numpy as np
from msgspec import Struct

from ilfate.base.arrays import Bytes, Ints, Ranges
from ilfate.base.ids import Address

# The byte that ILC puts after the platform's own unwind data.
_KIND_MASK = 0x03
_FILTER = 2
_HAS_ASSOCIATED_DATA = 0x10


class Funclet(Struct, frozen=True):
    """A `catch`, `finally` or `fault` block (a handler), or the `when` clause of a `catch` (a filter)."""

    address: Address
    kind: Literal["handler", "filter"]


class Extents(Struct, frozen=True, eq=False, dict=True):
    """The managed bodies in address order, funclets included."""

    starts: Ints
    sizes: Ints
    exact: bool
    """If not, a body ends where the padding starts, which cuts short one whose last constant ends in 0."""
    funclet_starts: Ints
    funclet_kinds: Bytes
    associated_starts: Ints
    """Those whose flag byte is followed by a reference to more data."""
    associated_flags: Ints
    """The address of that byte."""

    @classmethod
    def of(cls, starts: Ints, ends: Ints, flag_addresses: Ints, flags: Bytes, exact: bool) -> "Extents":
        """Take the unwind entries in address order."""
        kinds, has_data = flags & _KIND_MASK, flags & _HAS_ASSOCIATED_DATA != 0
        bounds = np.append(np.flatnonzero(kinds == 0), [len(flags)])
        bodies = starts[bounds[:-1]]
        funclets = starts[kinds != 0], kinds[kinds != 0]
        sizes = ends[bounds[1:] - 1] - bodies
        return cls(bodies, sizes, exact, *funclets, starts[has_data], flag_addresses[has_data])

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def ranges(self) -> Ranges:
        """Finds the row of the body that holds an address."""
        return Ranges(self.starts, self.sizes)

    def funclets(self, address: int) -> list[Funclet]:
        """Return the funclets of the body that holds `address`."""
        if (row := self.ranges.find(address)) is None:
            return []
        rows = range(
            *self.funclet_starts.searchsorted([self.starts[row], self.starts[row] + self.sizes[row]])
        )
        return [
            Funclet(self.funclet_starts.item(n), "filter" if self.funclet_kinds[n] == _FILTER else "handler")
            for n in rows
        ]
