"""Which items some patterns select."""

from collections.abc import Iterator, Sequence

import numpy as np

from ilfate.base.arrays import Ints
from ilfate.base.errors import NoMatchError
from ilfate.build import Build
from ilfate.builds.manifest import Origin
from ilfate.index.catalog import Catalog
from ilfate.index.items import Items
from ilfate.managed.patterns import Pattern
from ilfate.managed.suggestions import no_match
from ilfate.queries.resolver import resolve


def resolve_pattern(pattern: Pattern, builds: Sequence[Build], tables: Sequence[Items]) -> Pattern:
    """Return what a pattern means. The applications' IL decides where it is at hand, else the items do."""

    def has_items(reading: Pattern) -> bool:
        return any(items.matching(reading).any() for items in tables)

    sources = [
        source
        for build in builds
        for entry in build.manifest.assemblies
        if entry.origin is not Origin.FRAMEWORK and (source := build.inputs.belonging(entry.name))
    ]
    catalog = Catalog(sources)
    if (own := resolve(pattern, catalog)) is None:
        if (found := pattern.resolve(has_items)) is None:
            raise no_match(pattern, _names(tables), builds[-1].name)
        return found[0]
    if has_items(own):
        return own
    if not own.is_whole:
        # The items lack the names of generic parameters.
        pinned = own.pinned(map(catalog.identity, catalog.select(own)))
        if has_items(pinned):
            return pinned
    raise NoMatchError(f"'{pattern.text}' has no bytes in {builds[-1].name}; 'ilfate why' says why not")


def select_items(items: Items, patterns: Sequence[Pattern]) -> Ints:
    """Return the rows that any of some resolved patterns selects, or else all."""
    masks = list(map(items.matching, patterns))
    return np.flatnonzero(np.any(masks, axis=0)) if masks else np.arange(len(items))


def _names(tables: Sequence[Items]) -> Iterator[tuple[str, str]]:
    for items in tables:
        for row in np.sort(items.definitions(np.flatnonzero(items.of_methods))[0]).tolist():
            if (owner := items.type(row).name) is not None:
                yield owner, items.name(row)
