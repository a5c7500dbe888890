"""The JIT's inlining decisions for each compiled method, and its reasons counted."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import asdict, replace

from ilfate.base.answers import LibraryOnly, published
from ilfate.jit.compilations import Compilation, Completeness, InliningDecision, Tier, TraceAnswer
from ilfate.jit.methods import NamesTracedMethod, TracedMethod, TracedModule
from ilfate.jit.selection import MethodFilter
from ilfate.jit.trace import Trace
from ilfate.managed.inlining import (
    Call,
    DecidedMethod,
    InlineTree,
    InliningSummary,
    Method,
    RefusalReason,
    Verdict,
    calls_in,
    generic_virtual_calls,
    summed_up,
)
from ilfate.managed.matching import traced_signature

if TYPE_CHECKING:
    from ilfate.managed.assembly import Assembly


class _TracedCalls:
    """The calls in the IL of traced methods, where their assemblies are at hand."""

    def __init__(self, modules: Sequence[TracedModule]) -> None:
        self._modules = modules
        self._calls: dict[object, list[Call] | None] = {}

    @cached_property
    def _files(self) -> list["Assembly"]:
        return [module.file for module in self._modules if module.file]

    def __call__(self, method: Method) -> list[Call] | None:
        if method.names not in self._calls:
            # Events give no assembly for a callee, and several assemblies may each have a copy of it.
            bodies = [
                calls_in(file, rid)
                for file in self._files
                if method.type in file.type_rids and method.name
                for rid in file.methods_named(file.type_rids[method.type], method.name)
                if traced_signature(file.signature(rid)) == method.short_signature
            ]
            self._calls[method.names] = max(bodies, key=len, default=None)
        return self._calls[method.names]


def _verdicts(decisions: Sequence[InliningDecision]) -> list[Verdict]:
    return [Verdict(each.caller, each.callee or None, each.reason) for each in decisions]


class InliningRoot(Struct, NamesTracedMethod, frozen=True):
    """One compiled method, by its last optimised compilation, or its last of all if none was optimised."""

    method: LibraryOnly[TracedMethod]
    tier: Tier | None
    decisions: LibraryOnly[Sequence[InliningDecision]]
    _calls_of: _TracedCalls

    @property
    def traced(self) -> TracedMethod:
        return self.method

    @published
    def optimized(self) -> bool | None:
        return self.tier.is_optimized if self.tier else None

    def tree(self) -> InlineTree:
        return InlineTree(self.method, _verdicts(self.decisions), self._calls_of)


class InliningReport(TraceAnswer, frozen=True):
    command = "inlining"
    summary: InliningSummary
    reasons: tuple[RefusalReason, ...]
    """The commonest first."""
    roots: tuple[InliningRoot, ...]
    """The application's first, each part in order of compilation."""
    decisions: tuple[InliningDecision, ...]
    """Those of every compilation of the roots, and those about calls of a selected method, in order."""
    calls: LibraryOnly[tuple[InliningDecision, ...]]
    """The second kind."""
    methods: LibraryOnly[int]
    """How many roots and callees were selected, listed or not."""
    unoptimized: LibraryOnly[dict[Tier, list[InliningRoot]]]
    """The roots into which nothing could be inlined, under `TIER0` and `MINOPTS`."""

    @classmethod
    def of(
        cls, *traces: Trace, only: MethodFilter | None = None, summary_only: bool = False
    ) -> "InliningReport":
        """Return the decisions in those compiled methods that `only` accepts, and about calls of them."""
        only = only or MethodFilter()
        callees = {each.callee for trace in traces for each in (trace.decisions if only.patterns else ())}
        # With all in view, each name settles on one reading.
        only.unknown([each for trace in traces for each in trace.compilations])
        wanted = {each for each in callees if isinstance(each, TracedMethod) and only.accepts(each)}
        roots, decisions = list[InliningRoot](), list[InliningDecision]()
        for trace in traces:
            calls_of = _TracedCalls(trace.modules)
            made: dict[Compilation | TracedMethod, list[InliningDecision]] = {
                compilation: [] for compilation in trace.compilations if only.accepts(compilation.traced)
            }
            for decision in trace.decisions:
                # Where the start of a compilation was lost, its name is all that there is.
                if decision.compilation is None and only.accepts(decision.root):
                    made.setdefault(decision.root, [])
                if (listed := made.get(decision.compilation or decision.root)) is not None:
                    listed.append(decision)
                elif decision.callee in wanted:
                    decisions.append(decision)
            for listed in made.values():
                if not summary_only or only.patterns:
                    _name_generic_virtuals(listed, calls_of)
                decisions += listed
            roots += _roots(made, calls_of)
        roots.sort(
            key=lambda root: root.method.module is None or root.method.module.is_framework is not False
        )
        calls = tuple(each for each in decisions if each.callee in wanted) if wanted else ()
        # That a method never left tier 0 is no news if it was inlined into code that did.
        absorbed = {each.callee.names for each in calls if each.callee and each.inlined}
        unoptimized: dict[Tier, list[InliningRoot]] = {Tier.TIER0: [], Tier.MINOPTS: []}
        for root in roots:
            if root.optimized is False and not root.decisions and root.method.names not in absorbed:
                unoptimized[Tier.MINOPTS if root.tier is Tier.MINOPTS else Tier.TIER0].append(root)
        summary, reasons = summed_up(
            (each.reason, isinstance(each.callee, DecidedMethod)) for each in decisions
        )
        return cls(
            summary=summary,
            reasons=reasons,
            roots=() if summary_only else tuple(roots),
            decisions=() if summary_only else tuple(decisions),
            calls=() if summary_only else calls,
            methods=len(roots) + len(wanted),
            unoptimized=unoptimized,
            warnings=tuple(warning for trace in traces for warning in trace.warnings),
            **asdict(Completeness.total(trace.completeness for trace in traces)),
        )


def _name_generic_virtuals(decisions: list[InliningDecision], calls_of: _TracedCalls) -> None:
    """Put the callee that the IL names in place of an indirect call's."""
    indirect = [number for number, each in enumerate(decisions) if not each.callee]
    for caller in {decisions[n].caller.names: decisions[n].caller for n in indirect}.values():
        if calls_of(caller):
            own = [number for number in indirect if decisions[number].caller.names == caller.names]
            for number, called in zip(
                own, generic_virtual_calls(caller, _verdicts(decisions), calls_of), strict=True
            ):
                decisions[number] = replace(decisions[number], callee=called or decisions[number].callee)


def _roots(
    made: dict[Compilation | TracedMethod, list[InliningDecision]], sites: _TracedCalls
) -> Iterable[InliningRoot]:
    roots: dict[object, InliningRoot] = {}
    for source, decisions in made.items():
        if isinstance(source, TracedMethod):
            roots[source] = InliningRoot(source, None, decisions, sites)
            continue
        key = (source.module, source.method_id) if source.has_token else source
        if decisions or source.is_optimized or key not in roots or not roots[key].optimized:
            roots[key] = InliningRoot(source.traced, source.tier, decisions, sites)
    return roots.values()
