"""The methods that two builds both have, and that the compiler treated differently."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ilfate.backends.sizes import is_baseline, names_methods
from ilfate.base.answers import LibraryOnly
from ilfate.build import Build
from ilfate.builds.manifest import Origin
from ilfate.formats.signatures import NamedType
from ilfate.index.items import Basis, DeclaringType, Items
from ilfate.index.mangling import GENERATED_ASSEMBLY
from ilfate.index.model import FATES, Fate
from ilfate.managed.identity import MethodIdentity, NamesMethod
from ilfate.managed.matching import UNPAIRED, KeyedRows, KeyWriter, loosened, pair
from ilfate.managed.patterns import Pattern
from ilfate.queries.size.levels import Classifier


class FateChange(NamesMethod, Struct, frozen=True):
    identity: LibraryOnly[MethodIdentity]
    """As the new build names it."""
    old: Fate
    new: Fate


class _Fates(NamedTuple):
    """Columns. Most methods keep their fate, and so never have their identity decoded."""

    names: list[tuple[str | None, str, str]]
    fates: list[int]
    identity: Callable[[int], MethodIdentity]


def changed_fates(
    old: Classifier, new: Classifier, patterns: Sequence[Pattern]
) -> tuple[FateChange, ...] | None:
    """Return None without any of the application's IL, since then only compiled methods are known."""
    if not ((_has_il(old.build) or _has_il(new.build)) and _is_named(old) and _is_named(new)):
        return None
    if _assemblies(old).isdisjoint(_assemblies(new)):
        return ()
    sides, loose = [_fates(side.build, side.items) for side in (old, new)], cache(loosened)
    names = [
        [(assembly, loose(owner), loose(name)) for assembly, owner, name in side.names] for side in sides
    ]
    fates_by_name = defaultdict[Hashable, set[int]](set)
    for listed, side in zip(names, sides, strict=True):
        for name, fate in zip(listed, side.fates, strict=True):
            fates_by_name[name].add(fate)
    (_, before), (methods, after) = (
        _keyed(side, [row for row, name in enumerate(listed) if len(fates_by_name[name]) > 1])
        for listed, side in zip(names, sides, strict=True)
    )
    changes = (
        FateChange(methods[row], FATES[before.values[partner]], FATES[after.values[row]])
        for row, partner in enumerate(pair(before, after))
        if partner != UNPAIRED
    )
    return tuple(
        change
        for change in changes
        if _differ(change.old, change.new)
        and (not patterns or any(p.matches(change.identity) for p in patterns))
    )


def _is_named(side: Classifier) -> bool:
    if is_baseline(side.build.manifest):
        return any(each.name for each in side.items.types)
    return names_methods(side.build)


def _has_il(build: Build) -> bool:
    own = (entry for entry in build.manifest.assemblies if entry.origin is not Origin.FRAMEWORK)
    return not is_baseline(build.manifest) and any(entry.file for entry in own)


def _assemblies(side: Classifier) -> set[str]:
    build = side.build
    listed = (entry.name for entry in build.manifest.assemblies)
    names = {*listed, *(each.assembly for each in side.items.types if each.assembly)} - {GENERATED_ASSEMBLY}
    return {
        name for name in names if build.framework or build.inputs.entry(name).origin is not Origin.FRAMEWORK
    }


def _fates(build: Build, items: Items) -> _Fates:
    if _has_il(build):
        index = build.index
        names: list[tuple[str | None, str, str]] = [
            (source.assembly_name, source.type_names[owner], name)
            for source in index.catalog.sources
            for owner, name in zip(source.owners, source.names, strict=True)
        ]
        return _Fates(names, index.fates(np.arange(len(names))).tolist(), index.catalog.identity)

    # A small baseline knows only what was compiled, which is enough to see a method go.
    def is_listed(declaring: DeclaringType) -> bool:
        is_own = build.inputs.entry(declaring.assembly or "").origin is not Origin.FRAMEWORK
        return declaring.name is not None and not declaring.mangled and (build.framework or is_own)

    # Of assemblies it does not say whether they were rewritten or precompiled.
    fate = Fate.AMBIGUOUS if items.basis is Basis.FILES else Fate.COMPILED
    code = np.flatnonzero(items.of_types(is_listed) & items.of_methods)
    rows = np.sort(items.definitions(code)[0]).tolist()
    names = [(items.type(row).assembly, items.type(row).name or "", items.name(row)) for row in rows]
    return _Fates(names, [FATES.index(fate)] * len(rows), lambda n: items.identity(rows[n]))


def _keyed(side: _Fates, rows: Sequence[int]) -> tuple[list[MethodIdentity], KeyedRows]:
    methods, write = list(map(side.identity, rows)), KeyWriter().method
    keys = [f"{each.assembly}!{write(NamedType(each.type), each.name, each.signature)}" for each in methods]
    return methods, KeyedRows(keys, lambda n: loosened(keys[n]), [side.fates[row] for row in rows])


def _differ(old: Fate, new: Fate) -> bool:
    """`absent` may be any fate but `compiled`, `optimized_away` one of two, and `ambiguous` any at all."""
    if Fate.AMBIGUOUS in (old, new) or (Fate.ABSENT in (old, new) and Fate.COMPILED not in (old, new)):
        return False
    is_vaguer = Fate.OPTIMIZED_AWAY in (old, new) and {Fate.INLINED, Fate.ELIMINATED} & {old, new}
    return old != new and not is_vaguer
