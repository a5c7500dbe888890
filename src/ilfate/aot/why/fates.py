"""Which of the methods on a chain were compiled, and what became of the others."""

from collections.abc import Sequence

import numpy as np

from ilfate.aot.join.inlining import walk_up
from ilfate.aot.model import Fate
from ilfate.aot.why.names import Names
from ilfate.base.arrays import NONE


def fates_of(names: Names, symbols: Sequence[str]) -> dict[str, Fate]:
    """Return the fate of each instantiation. The codegen log is read only if one has no body."""
    build, bodies = names.build, names.body_rows
    if not bodies:
        return {}
    fates = {symbol: Fate.COMPILED if symbol in bodies else Fate.ABSENT for symbol in symbols}
    gone = [symbol for symbol in fates if symbol not in bodies]
    if not gone or (codegen := build.native.codegen_log) is None:
        return fates
    # Shared code lies below the instantiation that uses it, so a part of the log would not do.
    scan = build.native.scan_log or codegen
    nodes, generated = scan.find(gone), codegen.find(gone) != NONE
    fates |= {gone[row]: Fate.FOLDED for row in np.flatnonzero(generated).tolist()}
    rows = np.flatnonzero(~generated & (nodes != NONE))
    if len(rows):
        walk = walk_up(scan, codegen, nodes[rows], build.inputs)
        for row, absorbed, obstacle in zip(rows.tolist(), walk.absorbed, walk.obstacles, strict=True):
            fates[gone[row]] = Fate.INLINED if absorbed else Fate.ELIMINATED if obstacle else Fate.ABSENT
    return fates
