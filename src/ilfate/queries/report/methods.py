"""Every method of a build as columns."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from ilfate.base.arrays import NONE, Ints
from ilfate.base.progress import progress
from ilfate.build import Build
from ilfate.index.catalog import Catalog
from ilfate.index.correlations import ManagedNativeIndex
from ilfate.index.model import Evidence
from ilfate.index.ownership import NOT_IN_IMAGE
from ilfate.managed.identity import MethodIdentity
from ilfate.queries.methods import Selection, listing_of


class MethodTable(Struct, frozen=True, eq=False):
    """A method's row is its number in the catalog of the whole build, in which the application is first."""

    index: ManagedNativeIndex
    application_rows: int
    names: Sequence[str]
    tokens: Ints
    fates: Ints
    """Indexes into `list(Fate)`."""
    sizes: Ints
    """The code bytes that each owns, or shares with its pool."""
    evidence: tuple[list[tuple[Evidence, ...]], Ints]
    bodies: tuple[Ints, Ints]
    """Each method and each row of the index's bodies that it has an address in."""
    folded_into: Mapping[int, MethodIdentity]


def row_of(catalog: Catalog, method: MethodIdentity) -> int | None:
    """Return the one row with this name and signature. The token may be another build's, so it is ignored."""
    rows = catalog.namesakes(method)
    return rows[0] if len(rows) == 1 else None


def method_table(build: Build, index: ManagedNativeIndex) -> MethodTable:
    catalog, owned, rows = index.catalog, index.ownership, np.arange(len(index.catalog))
    # This is what warns of the files that fates would need.
    listing_of(build, Selection(index, rows), sort="token")
    groups, missing = owned.totals.rows, owned.statuses == NOT_IN_IMAGE
    bodies, methods = groups.gather(owned.holder_of), np.repeat(rows, groups.sizes[owned.holder_of])
    placed = owned.bodies.addresses[bodies] != NONE
    with progress("Listing methods"):
        return MethodTable(
            index,
            catalog.starts[len(build.inputs.application)],
            catalog.display_names(rows),
            np.concatenate([rows[:0], *(source.tokens for source in catalog.sources)]),
            index.fates(rows),
            np.where(owned.totals.all_sized, index.sizes, NONE),
            index.evidence(rows),
            (methods[placed], bodies[placed]),
            index.survivors if missing.any() else {},
        )
