"""The multi-stream file that holds a Windows PDB (LLVM's "The MSF File Format")."""

import numpy as np

from ilfate.base.arrays import Ints
from ilfate.base.buffer import Buffer

MAGIC = b"Microsoft C/C++ MSF 7.00\r\n\x1aDS\0\0\0"

_WHAT = "the stream directory"
_ABSENT = 0xFFFFFFFF


class MultiStreamFile:
    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer
        block_size, block_count, size, map_block = buffer.unpack("<I4xII4xI", len(MAGIC), "the PDB header")
        if block_size < 512:
            raise buffer.damaged("an impossible block size")
        buffer.check(0, block_size * block_count, "the last block")
        self._block_size: int = block_size
        blocks = buffer.array("<u4", map_block * block_size, -(-size // block_size), _WHAT)
        directory = self._join(blocks.astype(np.int64), size)

        count = directory.uint(0, 4, _WHAT)
        self._sizes = directory.array("<u4", 4, count, _WHAT).astype(np.int64)
        self._sizes[self._sizes == _ABSENT] = 0
        self._firsts = np.concatenate(([0], np.cumsum(-(-self._sizes // block_size))))
        if self._firsts[-1] > block_count:
            raise buffer.damaged("the streams are larger than the file")
        self._blocks = directory.array("<u4", 4 + 4 * count, int(self._firsts[-1]), _WHAT).astype(np.int64)

    def stream(self, number: int, offset: int = 0, size: int | None = None) -> Buffer:
        """Return a stream, or part of one. It is copied only if its blocks are scattered."""
        if number >= len(self._sizes):
            raise self._buffer.damaged(f"stream {number} is missing")
        end = int(self._sizes[number]) if size is None else offset + size
        if not offset <= end <= self._sizes[number]:
            raise self._buffer.damaged(f"stream {number} is too short")
        skipped, lead = divmod(offset, self._block_size)
        first = int(self._firsts[number])
        blocks = self._blocks[first + skipped : first + -(-end // self._block_size)]
        return self._join(blocks, lead + end - offset).window(lead, None, "a stream")

    def _join(self, blocks: Ints, size: int) -> Buffer:
        self._buffer.check(0, size, "a stream")
        firsts = np.flatnonzero(np.diff(blocks, prepend=-2) != 1)
        lengths = np.diff(firsts, append=len(blocks))
        runs = [
            self._buffer.window(block * self._block_size, length * self._block_size, "a stream")
            for block, length in zip(blocks[firsts].tolist(), lengths.tolist(), strict=True)
        ]
        whole = runs[0] if len(runs) == 1 else Buffer(b"".join(run.view for run in runs), self._buffer.name)
        return whole.window(0, size, "a stream")
