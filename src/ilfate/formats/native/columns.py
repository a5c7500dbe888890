"""Reading one field of many records at once."""

import numpy as np

from ilfate.base.arrays import Ints
from ilfate.base.buffer import Buffer

_DOUBLINGS = 3


def gather(buffer: Buffer, offsets: Ints, dtype: str, what: str) -> Ints:
    """Return the integer of type `dtype`, such as `<u4`, at each offset. They need not be aligned."""
    if not len(offsets):
        return np.zeros(0, np.int64)
    width = np.dtype(dtype).itemsize
    first = int(offsets.min())
    buffer.check(first, int(offsets.max()) - first + width, what)
    every = np.ndarray((len(buffer) - width + 1,), dtype, buffer.view, strides=(1,))
    return every[offsets].astype(np.int64)


def follow(successors: Ints, start: int = 0) -> Ints:
    """Return the offsets of a run of records, given for every byte where a record starting there would end.

    Each successor must be greater than its own offset.
    """
    end = len(successors)
    step: Ints = np.append(successors, end)
    np.minimum(step, end, out=step)
    # Only every eighth record is found by a loop; those between are filled in all at once.
    leap, spare = step.take(step, mode="clip"), np.empty_like(step)
    for _ in range(_DOUBLINGS - 1):
        leap, spare = leap.take(leap, out=spare, mode="clip"), leap
    landings, leaps = [], leap.data
    while start < end:
        landings.append(start)
        start = leaps[start]
    columns = [np.array(landings, step.dtype)]
    for _ in range((1 << _DOUBLINGS) - 1):
        columns.append(step.take(columns[-1]))
    offsets: Ints = np.stack(columns, axis=1).ravel()
    return offsets[offsets < end]
