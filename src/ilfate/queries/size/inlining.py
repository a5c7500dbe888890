"""The calls in the user's code that one of two recorded builds inlined, and the other refused."""

from collections.abc import Hashable, Sequence

import numpy as np
from msgspec import Struct

from ilfate.backends.nativeaot.inlined_calls import InlinedCalls, RecordedDecision
from ilfate.base.answers import LibraryOnly
from ilfate.build import Build
from ilfate.builds.manifest import Origin
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.matching import loosened
from ilfate.managed.patterns import Pattern
from ilfate.managed.positions import HasPosition
from ilfate.managed.source_lines import SourcePosition


class InliningChange(Struct, HasPosition, frozen=True):
    caller: MethodIdentity
    callee: MethodIdentity
    inlined: bool
    """Whether the new build inlines it."""
    reason: str
    """That of the build which refuses."""
    position: LibraryOnly[SourcePosition | None]


def changed_inlining(
    old: Build, new: Build, patterns: Sequence[Pattern]
) -> tuple[InliningChange, ...] | None:
    """Return None unless both have a record."""
    if old.record is None or new.record is None:
        return None
    before, changes = _decisions(old), []
    for key, after in _decisions(new).items():
        earlier = {each.inlined: each for each in before.get(key, ())}
        # A call that was both inlined and refused before says nothing by being either now.
        changed = next((each for each in after if len(earlier) == 1 and each.inlined not in earlier), None)
        if changed and (caller := changed.caller.identity) and (callee := changed.callee.identity):
            reason = changed.reason or earlier[False].reason or ""
            if not patterns or any(
                pattern.matches(caller) or pattern.matches(callee) for pattern in patterns
            ):
                changes.append(InliningChange(caller, callee, changed.inlined, reason, changed.position))
    return tuple(sorted(changes, key=lambda each: (each.inlined, str(each.caller), str(each.callee))))


def _decisions(build: Build) -> dict[Hashable, list[RecordedDecision]]:
    record, found = build.record, dict[Hashable, list[RecordedDecision]]()
    assert record is not None
    own = [entry.name for entry in build.inputs.entries if entry.origin is Origin.PROJECT]
    calls, numbers = InlinedCalls(record), record.numbers(build.inputs.catalog(*own))
    for root in np.flatnonzero(numbers[record.tables.roots.methods] >= 0).tolist():
        for each in calls.body(root).decisions:
            caller, callee = each.caller.identity, each.callee.identity
            if caller and callee and caller.assembly in own and each.parent is not None:
                found.setdefault((_key(caller), _key(callee)), []).append(each)
    return found


def _key(method: MethodIdentity) -> Hashable:
    return method.assembly, loosened(method.type), loosened(method.name), loosened(str(method.signature))
