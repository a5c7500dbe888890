"""The methods that two builds both have, and that the compiler treated differently."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ilfate.aot.build import Build
from ilfate.aot.join.index import IndexColumns
from ilfate.aot.manifest import Origin
from ilfate.aot.model import Fate
from ilfate.aot.sizes.items import Meaning
from ilfate.aot.sizes.matching import Keys, Side, loosened, pair
from ilfate.base.arrays import NONE
from ilfate.formats.signatures import NamedType
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.patterns import Pattern

_FATES = list(Fate)


@dataclass(frozen=True)
class FateChange:
    method: MethodIdentity
    """As the new build names it."""
    old: Fate
    new: Fate


def changed_fates(old: Build, new: Build, patterns: Sequence[Pattern]) -> tuple[FateChange, ...] | None:
    """Return the changes among the methods of the builds' indexes; None if neither has its own IL."""
    entries = (*old.manifest.assemblies, *new.manifest.assemblies)
    if not any(entry.file is not None and entry.origin is not Origin.FRAMEWORK for entry in entries):
        return None
    (_, before), (methods, after) = _side(old), _side(new)
    partners = pair(before, after)
    changes = (
        FateChange(methods[row], _FATES[before.values[partner]], _FATES[after.values[row]])
        for row, partner in enumerate(partners.tolist())
        if partner != NONE
    )
    return tuple(
        change
        for change in changes
        if _differ(change.old, change.new)
        and (not patterns or any(p.matches(change.method) for p in patterns))
    )


def _side(build: Build) -> tuple[list[MethodIdentity], Side]:
    columns, write = IndexColumns(build.index), Keys().of
    numbers = np.arange(len(columns.catalog))
    methods = list(map(columns.catalog.identity, numbers.tolist()))
    keys = [
        f"{method.assembly}!{write(Meaning(NamedType(method.type), method.name, method.signature))}"
        for method in methods
    ]
    return methods, Side(keys, lambda row: loosened(keys[row]), columns.fates(numbers).tolist())


def _differ(old: Fate, new: Fate) -> bool:
    """`absent` may be any fate but `compiled`, and `ambiguous` any at all."""
    if Fate.AMBIGUOUS in (old, new) or (Fate.ABSENT in (old, new) and Fate.COMPILED not in (old, new)):
        return False
    return old != new
