"""The sized items, with each body's code divided among the methods that were inlined into it."""

import numpy as np

from ilfate.backends.nativeaot.record import CodegenRecord
from ilfate.base.arrays import NONE, Ints, distinct
from ilfate.formats.record import Record
from ilfate.index.bodies import Bodies
from ilfate.index.items import Items, group_rows, intern

_REST = "[not inlined]"


def inlinee_items(items: Items, bodies: Bodies, record: CodegenRecord) -> Items:
    """Return an mstat's items with the innermost inlined method, or a name for the rest, as their section."""
    roots, methods, sizes = _inlined_ranges(record.tables)
    rows = np.append(bodies.mstat_rows, [NONE])[record.bodies[roots]]
    rows, methods, sizes = (column[rows != NONE] for column in (rows, methods, sizes))
    known = distinct(methods)
    names, sections = intern((str(record.identity(method)) for method in known.tolist()), _REST)
    names = names[known.searchsorted(methods)]
    firsts, groups = group_rows(rows, names)
    rest = items.sizes - np.bincount(rows, sizes, len(items)).astype(np.int64)
    shares = np.bincount(groups, sizes).astype(np.int64)
    return items.repeated(
        rows[firsts], np.append(rest, shares), np.pad(names[firsts], (len(items), 0)), sections
    )


def _inlined_ranges(record: Record) -> tuple[Ints, Ints, Ints]:
    """Return the root, the inlined method and the size of each run of code that the map gives to one."""

    def places(table: str) -> Ints:
        found: Ints = record.roots_of(table).astype(np.int64) << 32 | getattr(record, table).offsets
        return found

    mappings, boundaries, ends = (
        places("mappings"),
        places("boundaries"),
        np.arange(len(record.roots)) << 32 | record.roots.sizes,
    )
    # A row reaches to the next, to the end of the body, or to code of no statement, such as an epilog.
    stops = np.sort(np.concatenate([boundaries[record.boundaries.il_offsets == 0], ends, [1 << 62]]))
    following = np.minimum(np.append(mappings[1:], [1 << 62]), stops[stops.searchsorted(mappings, "right")])
    roots, sizes = mappings >> 32, np.minimum(following, ends[mappings >> 32]) - mappings
    kept = (record.mappings.nodes > 0) & (sizes > 0)
    nodes = (record.roots.nodes.cumsum() - record.roots.nodes)[roots] + record.mappings.nodes
    return roots[kept], record.nodes.methods[nodes[kept]], sizes[kept]
