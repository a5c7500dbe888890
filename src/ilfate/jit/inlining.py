"""The JIT's inlining decisions for each compiled method, and its reasons counted."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import asdict

from ilfate.base.answers import LibraryOnly, published
from ilfate.jit.compilations import Compilation, Completeness, InliningDecision, Tier, TraceAnswer
from ilfate.jit.inline_tree import CallSites, InlineNode, inline_tree
from ilfate.jit.methods import NamesTracedMethod, TracedMethod
from ilfate.jit.selection import MethodFilter
from ilfate.jit.trace import Trace

_FORCE = "shrink the callee, or mark it AggressiveInlining"
_SPLIT = "move the callee's rare paths into a method of their own"
_COLD = "nothing to do: the call is in an exception handler"
# The wording is the JIT's and changes between versions, so other reasons simply get no advice.
_ADVICE = {
    "unprofitable inline": f"the gain looked smaller than the growth; if the call is hot, {_FORCE}",
    "too many il bytes": _FORCE,
    "too many basic blocks": f"{_SPLIT}, or mark it AggressiveInlining",
    "too many locals": "the caller has run out of locals; split it",
    "too many local variables": _SPLIT,
    "too many arguments": "pass the callee fewer arguments",
    "maxstack too big": "simplify the callee's largest expression",
    "inline exceeds budget": "the caller has grown too much; split it, or force less inlining into it",
    "too deep": "flatten the chain of calls",
    "target not direct": "a virtual, interface or delegate call; seal the class, or use a concrete type",
    "target not direct managed": "a call through a pointer or into native code; call a managed method",
    "noinline per IL/cached result": "remove NoInlining, or see why it was refused the first time",
    "does not return": "nothing to do: it only throws, and is best left out of line",
    "has exception handling": "move the callee's try block into a method of its own",
    "has switch": "replace the switch, or mark the callee AggressiveInlining",
    "within catch region": _COLD,
    "within filter region": _COLD,
    "recursive": "turn the recursion into a loop",
    "implicit recursive tail call": "nothing to do: the recursion becomes a loop or a jump",
    "has no body": "nothing to do: the runtime or native code implements it",
    "has unmanaged calling convention": "nothing to do: it is a call into native code",
    "ldsfld of value class": "it reads a static struct; mark the callee AggressiveInlining",
    "localloc size unknown": "give stackalloc a small constant size",
    "PInvoke call site with EH": "move the native call out of the try block",
    "is synchronized": "replace MethodImplOptions.Synchronized with a lock on the slow path",
}


class InliningRoot(Struct, NamesTracedMethod, frozen=True):
    """One compiled method, by its last optimised compilation, or its last of all if none was optimised."""

    method: LibraryOnly[TracedMethod]
    tier: Tier | None
    decisions: LibraryOnly[Sequence[InliningDecision]]
    _sites: CallSites

    @property
    def traced(self) -> TracedMethod:
        return self.method

    @published
    def optimized(self) -> bool | None:
        return self.tier.is_optimized if self.tier else None

    def tree(self) -> InlineNode:
        return inline_tree(self.method, self.decisions, self._sites)


class InliningSummary(Struct, frozen=True):
    inlined: int
    refused: int


class RefusalReason(Struct, frozen=True):
    reason: str
    count: int
    advice: str | None
    """What the author can do about it."""


class InliningReport(TraceAnswer, frozen=True):
    command = "inlining"
    summary: InliningSummary
    reasons: tuple[RefusalReason, ...]
    """The commonest first."""
    roots: tuple[InliningRoot, ...]
    """The application's first, each part in order of compilation."""
    decisions: tuple[InliningDecision, ...]
    """Those of every compilation of the roots, in order."""
    methods: LibraryOnly[int]
    """How many roots there are, listed or not."""
    unoptimized: LibraryOnly[dict[Tier, list[InliningRoot]]]
    """The roots into which nothing could be inlined, under `TIER0` and `MINOPTS`."""

    @classmethod
    def of(
        cls, *traces: Trace, only: MethodFilter | None = None, summary_only: bool = False
    ) -> "InliningReport":
        """Return the decisions in those compiled methods that `only` accepts."""
        only = only or MethodFilter()
        # With all in view, each name settles on one reading.
        only.unknown([each for trace in traces for each in trace.compilations])
        roots: list[InliningRoot] = []
        decisions: list[InliningDecision] = []
        for trace in traces:
            made: dict[Compilation | TracedMethod, list[InliningDecision]] = {
                compilation: [] for compilation in trace.compilations if only.accepts(compilation.traced)
            }
            for decision in trace.decisions:
                # Where the start of a compilation was lost, its name is all that there is.
                if decision.compilation is None and only.accepts(decision.root):
                    made.setdefault(decision.root, [])
                if (listed := made.get(decision.compilation or decision.root)) is not None:
                    listed.append(decision)
                    decisions.append(decision)
            roots += _roots(made, CallSites(trace.modules))
        roots.sort(
            key=lambda root: root.method.module is None or root.method.module.is_framework is not False
        )
        reasons = Counter(decision.reason for decision in decisions if decision.reason is not None)
        unoptimized: dict[Tier, list[InliningRoot]] = {Tier.TIER0: [], Tier.MINOPTS: []}
        for root in roots:
            if root.optimized is False and not root.decisions:
                unoptimized[Tier.MINOPTS if root.tier is Tier.MINOPTS else Tier.TIER0].append(root)
        return cls(
            summary=InliningSummary(len(decisions) - reasons.total(), reasons.total()),
            reasons=tuple(
                RefusalReason(text, count, _ADVICE.get(text)) for text, count in reasons.most_common()
            ),
            roots=() if summary_only else tuple(roots),
            decisions=() if summary_only else tuple(decisions),
            methods=len(roots),
            unoptimized=unoptimized,
            warnings=tuple(warning for trace in traces for warning in trace.warnings),
            **asdict(Completeness.total(trace.completeness for trace in traces)),
        )


def _roots(
    made: dict[Compilation | TracedMethod, list[InliningDecision]], sites: CallSites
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
