"""Reading one field of many records at once."""

import numpy as np

from ilfate.base.arrays import Ints
from ilfate.base.buffer import Buffer


def gather(buffer: Buffer, offsets: Ints, dtype: str, what: str) -> Ints:
    """Return the integer of type `dtype`, such as `<u4`, at each offset. They need not be aligned."""
    if not len(offsets):
        return np.zeros(0, np.int64)
    width = np.dtype(dtype).itemsize
    first = int(offsets.min())
    buffer.check(first, int(offsets.max()) - first + width, what)
    every = np.ndarray((len(buffer) - width + 1,), dtype, buffer.view, strides=(1,))
    return every[offsets].astype(np.int64)
