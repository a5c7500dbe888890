"""What the code generator inlined in a recorded build, what it refused, and why."""

from collections.abc import Iterable, Sequence

import numpy as np

from ilfate.backends.nativeaot.inlined_calls import InlinedCalls, RecordedBody, RecordedDecision
from ilfate.base.answers import Answer, LibraryOnly, published
from ilfate.base.arrays import NONE, Bools, distinct, flags
from ilfate.base.errors import InputError
from ilfate.base.progress import progress
from ilfate.build import Build, BuildInfo, question
from ilfate.builds.manifest import Role
from ilfate.managed.inlining import DecidedMethod, InliningSummary, RefusalReason, summed_up
from ilfate.managed.patterns import Pattern, parse_patterns
from ilfate.queries.methods import select_methods


class BuildInlining(Answer, frozen=True):
    command = "inlining"
    build: BuildInfo
    summary: InliningSummary
    reasons: tuple[RefusalReason, ...]
    """The commonest first."""
    bodies: LibraryOnly[Sequence[RecordedBody]]
    """Those of the selected methods."""
    decisions: Sequence[RecordedDecision]
    """Those made in these bodies, and those about calls of a selected method."""
    calls: LibraryOnly[Sequence[RecordedDecision]]
    """The second kind."""

    @published
    def roots(self) -> tuple[DecidedMethod, ...]:
        return tuple(body.method for body in self.bodies)


@question
def inlining_of(
    build: Build, patterns: Iterable[str | Pattern] | str = (), *, summary_only: bool = False
) -> BuildInlining:
    """Return the decisions in the selected methods and about calls of them; with no pattern, in all."""
    if build.manifest.deployment:
        remedy = "run 'ilfate inlining -- COMMAND' for the JIT's, or 'ilfate show' for ReadyToRun's inliners"
        raise InputError(build.location, "only Native AOT has a record of decisions", remedy)
    if (record := build.record) is None:
        raise build.lacks(Role.RECORD, "holds the code generator's decisions")
    parsed, tables, calls = parse_patterns(patterns), record.tables, InlinedCalls(record)
    selection = select_methods(build, parsed, instantiations=True)
    catalog, narrowed = selection.index.catalog, selection.index.ownership.instantiations
    numbers = record.numbers(catalog)
    chosen: Bools = flags(selection.methods, len(catalog) + 1)[numbers]
    for method in np.flatnonzero(np.isin(numbers, list(narrowed))).tolist():
        chosen[method] = record.is_instantiation(method, narrowed[numbers.item(method)]) is not False

    def in_order(roots: Iterable[int]) -> list[int]:
        """Threads wrote the record in no fixed order."""
        methods = {root: tables.roots.methods.item(root) for root in roots}
        places = np.where(numbers == NONE, len(catalog), numbers)
        return sorted(methods, key=lambda root: (places[methods[root]], str(calls.method(methods[root]))))

    own = in_order(np.flatnonzero(chosen[tables.roots.methods]).tolist())
    callers = distinct(tables.roots_of("decisions")[chosen[tables.decisions.callees] & bool(parsed)])
    others = in_order(set(callers.tolist()) - set(own))
    decisions, about = list[RecordedDecision](), list[RecordedDecision]()
    with progress("Reading the decisions", len(own) + len(others)) as advance:
        for count, root in enumerate([*own, *others]):
            made = calls.body(root).decisions
            wanted = [
                each for each in made if parsed and isinstance(row := each.callee.names, int) and chosen[row]
            ]
            decisions += made if count < len(own) else wanted
            about += wanted
            advance(1)
    summary, reasons = summed_up((each.reason, each.callee.is_looked_up) for each in decisions)
    if summary_only:
        own, decisions, about = [], [], []
    return BuildInlining(build.info(), summary, reasons, list(map(calls.body, own)), decisions, about)
