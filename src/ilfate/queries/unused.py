"""The application's compiled methods that no given run used."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
from msgspec.structs import asdict

from ilfate.base.answers import LibraryOnly
from ilfate.base.arrays import Bools
from ilfate.base.errors import InputError
from ilfate.base.files import StrPath
from ilfate.base.text import plural
from ilfate.build import Build, question
from ilfate.formats.ecma335.schema import Table
from ilfate.index.model import Fate
from ilfate.jit.trace import Trace
from ilfate.managed.assembly import ImplFlags
from ilfate.managed.matching import traced_key
from ilfate.managed.patterns import Pattern
from ilfate.managed.resolution import Definition
from ilfate.queries.mentions import mentions_in, traced_definition
from ilfate.queries.methods import MethodListing, Order, Selection, listing_of, select_methods
from ilfate.queries.runs import Provenance, TraceMatcher, Traces, load_traces, may_inline

_RECORD = "record it with 'ilfate check --save FILE -- COMMAND'"


class UnusedMethods(MethodListing, frozen=True):
    """The methods that never ran. The counts are of the other compiled ones."""

    traces: LibraryOnly[tuple[str, ...]]
    ran: LibraryOnly[int]
    undecided: LibraryOnly[int]
    """Those that could have run without an event: inlined by the JIT, precompiled, or without IL."""


@question
def unused_methods(
    build: Build,
    traces: Traces,
    patterns: Iterable[str | Pattern] | str = (),
    *,
    fates: Collection[Fate | str] = (Fate.COMPILED,),
    sort: Order = "size",
    references: Sequence[StrPath] = (),
) -> UnusedMethods:
    """Return the application's methods with these `fates` that ran in none of the traces, largest first.

    A method that may have run is left out. `references` are folders with the traced assemblies.
    """
    selection, matcher = select_methods(build, patterns), TraceMatcher(build)
    loaded = load_traces(traces, references)
    matcher.require_application(loaded)
    usage = _Usage(matcher)
    for trace in loaded:
        usage.add(trace)

    # The application comes first in a wider index too. The JIT's framework is not the image's.
    own = selection.methods[selection.methods < len(usage.ran)]
    wanted = [code for code, fate in enumerate(Fate) if fate in fates]
    counted = own[np.isin(selection.index.fates(own), wanted)]
    never = counted[~(usage.ran | usage.doubtful)[counted]]
    ran = int(usage.ran[counted].sum())
    if len(own) < len(selection.methods):
        build.warn("the framework's methods are left out, since the JIT runs another build of it")
    undecided = len(counted) - len(never) - ran
    caveat = f"These never ran in {plural(len(loaded), 'trace')}; {ran:,} others did."
    if undecided:
        caveat += (
            f" Not listed: {plural(undecided, 'method')} that may have run without an event"
            " (inlined by the JIT, precompiled, or native)."
        )
    caveat += " A trace is one run: other input, an error or another platform may need them."
    listing = asdict(listing_of(build, Selection(selection.index, never), fates=fates, sort=sort))
    listing.update(caveat=caveat, traces=tuple(trace.name for trace in loaded), ran=ran, undecided=undecided)
    return UnusedMethods(**listing)


class _Usage:
    """Two flags for each method of the application's index."""

    def __init__(self, matcher: TraceMatcher) -> None:
        self._matcher, self._catalog = matcher, matcher.catalog
        self.ran: Bools = np.zeros(len(self._catalog), np.bool_)
        # The runtime calls native code through a stub that bears no name of the method's.
        self.doubtful: Bools = ~np.concatenate([source.has_il for source in self._catalog.sources])

    def add(self, trace: Trace) -> None:
        if trace.lost_events or trace.completeness.unreadable_events:
            raise InputError(trace.name, "events were lost, so any method may have run", _RECORD)
        if trace.truncated:
            raise InputError(trace.name, "it is cut off, so any method may have run", _RECORD)
        if not trace.from_start:
            raise InputError(
                trace.name, "it began after the program did, so any method may have run", _RECORD
            )
        matcher = self._matcher
        for module in trace.modules:
            for source, start in self._catalog.named(module.assembly) if module.ready_to_run else ():
                self.doubtful[start : start + len(source)] = True
        for compilation in trace.compilations:
            if compilation.first and matcher.provenance(compilation.module) is Provenance.APPLICATION:
                found = matcher.alike(traced_key(compilation.method))
                (self.ran if len(found) == 1 else self.doubtful)[found] = True
        for callee in {decision.callee for decision in trace.decisions if decision.inlined}:
            self.doubtful[matcher.alike(traced_key(callee.identity)) if callee.identity else []] = True
        if not trace.decisions:
            self.doubtful[list(self._possibly_inlined(trace))] = True

    def _possibly_inlined(self, trace: Trace) -> set[int]:
        """Without inlining events, go by what the IL of optimised code can reach."""
        optimised = [each for each in trace.compilations if may_inline(each)]
        if not optimised:
            return set()
        inlinable = {n for n in range(len(self._catalog)) if self._is_inlinable(n)}
        roots: list[Definition | None] = []
        for compilation in optimised:
            provenance = self._matcher.provenance(compilation.module)
            if compilation.traced.is_dynamic or provenance is not Provenance.FRAMEWORK:
                roots.append(traced_definition(compilation.traced))
        if None in roots:
            return inlinable
        # Any optimised code, the framework's too, may have seen through a virtual call.
        found = {
            n
            for n in inlinable
            if (method := self._matcher.definition(n)) is None or method.is_dispatch_target
        }
        roots += map(self._matcher.definition, found)
        for root in roots:
            new = set(self._callees(root)) & inlinable - found
            found |= new
            roots += map(self._matcher.definition, new)
        return found

    def _callees(self, method: Definition | None) -> Iterator[int]:
        for mention in mentions_in(method):
            yield from self._matcher.alike(mention.key)

    def _is_inlinable(self, number: int) -> bool:
        method = self._matcher.definition(number)
        flags = method.assembly.metadata.cells(Table.MethodDef, "ImplFlags")[method.rid] if method else 0
        return not flags & ImplFlags.NO_INLINING
