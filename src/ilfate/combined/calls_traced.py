"""What the JIT did in one run, beside what the analysis of the IL expected."""

from dataclasses import dataclass, replace

from ilfate.calls.graph import CallGraph
from ilfate.jit.methods import TracedMethod
from ilfate.jit.trace import Trace
from ilfate.managed.identity import MethodIdentity


@dataclass(frozen=True)
class TraceComparison:
    """The counts of inlining are None if the trace holds no decision at all."""

    trace: str
    inlined: int | None
    inlined_in_analysed: int | None
    """Those made while compiling a method of an analysed assembly."""
    refused: int | None
    compiled: int
    """Distinct methods of the analysed assemblies that the JIT compiled."""
    not_live: tuple[MethodIdentity, ...]
    """Those of them that the analysis missed, as it does what only reflection reaches."""
    unmatched: int
    """Compiled methods that these assemblies lack: the trace is of another build."""
    warnings: tuple[str, ...]


def compare_with_trace(graph: CallGraph, trace: Trace) -> TraceComparison:
    analysed = set(graph.assemblies)
    ran = {
        (traced.assembly, traced.token): traced
        for traced in (compilation.traced for compilation in trace.compilations)
        if traced.assembly in analysed and not traced.is_dynamic
    }
    verdicts = [(traced.identity, _is_live(graph, traced)) for traced in ran.values()]
    unmatched = sum(live is None for _, live in verdicts)
    inlined = [decision for decision in trace.decisions if decision.inlined]
    own = sum(decision.root.assembly in analysed for decision in inlined)
    warnings = trace.completeness.warnings
    if not ran:
        warnings.append(f"{trace.name} shows no method of {graph.assemblies[0]} being compiled")
    known = bool(trace.decisions)
    return TraceComparison(
        trace.name,
        len(inlined) if known else None,
        own if known else None,
        len(trace.decisions) - len(inlined) if known else None,
        len(verdicts) - unmatched,
        tuple(method for method, live in verdicts if live is False),
        unmatched,
        tuple(warnings),
    )


def _is_live(graph: CallGraph, traced: TracedMethod) -> bool | None:
    # The runtime's own text of a signature is too lossy to compare, so the token picks the overload.
    return graph.is_live(traced.identity if traced.is_exact else replace(traced.identity, signature=None))
