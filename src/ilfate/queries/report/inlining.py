"""The calls in the user's own code that the code generator refused to inline."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from ilfate.backends.nativeaot.inlined_calls import InlinedCalls, RecordedDecision
from ilfate.base.progress import progress
from ilfate.build import Build
from ilfate.builds.manifest import Origin
from ilfate.managed.inlining import InliningSummary, RefusalReason, summed_up


class OwnInlining(Struct, frozen=True):
    summary: InliningSummary
    reasons: tuple[RefusalReason, ...]
    refusals: Sequence[RecordedDecision]
    """Those with a source line come first."""


def own_inlining(build: Build) -> OwnInlining | None:
    """Return None without a record. The framework's decisions would be a thousand times as many."""
    if build.manifest.deployment or (record := build.record) is None:
        return None
    own = [entry.name for entry in build.inputs.entries if entry.origin is Origin.PROJECT]
    calls, numbers = InlinedCalls(record), record.numbers(build.inputs.catalog(*own))
    places = numbers[record.tables.roots.methods]
    with progress("Reading the decisions"):
        bodies = [(places.item(root), calls.body(root)) for root in np.flatnonzero(places >= 0).tolist()]
    bodies.sort(key=lambda each: (each[0], str(each[1].method)))
    decisions = [each for _, body in bodies for each in body.decisions]
    summary, reasons = summed_up((each.reason, each.callee.is_looked_up) for each in decisions)
    refusals = (each for each in decisions if each.reason is not None)
    return OwnInlining(summary, reasons, sorted(refusals, key=lambda each: each.position is None))
