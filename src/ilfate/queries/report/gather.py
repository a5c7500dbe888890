"""Asking each analysis for its part of the report, as far as the build's files allow."""

import gc
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath

from msgspec import Struct

from ilfate.backends.sizes import names_methods, sized_items
from ilfate.build import Build
from ilfate.calls.graph import CallGraph, PolymorphicCall
from ilfate.calls.stats import InlineStats
from ilfate.jit.trace import Trace
from ilfate.managed.identity import MethodIdentity
from ilfate.queries.calls import call_graph_of
from ilfate.queries.report.methods import MethodTable, method_table, row_of
from ilfate.queries.report.tree import LEVELS, SizeTree, size_tree
from ilfate.queries.size.diff import SizeDiff, diff_builds
from ilfate.queries.size.report import SizeReport, measure_size
from ilfate.queries.why.answers import Share
from ilfate.queries.why.causes import largest_causes
from ilfate.queries.why.forest import ChainForest, chain_forest
from ilfate.queries.why.logs import has_graph, log_role

_CAUSES, _POLYMORPHIC = 8, 50
_NAMELESS = (
    "the image is stripped and has no stack-trace data, so nothing names its methods;"
    " give its symbol file or its mstat too"
)


class Dispatches(Struct, frozen=True):
    stats: InlineStats
    open_sites: int
    """The sites whose count of targets is a lower bound."""
    most_polymorphic: Sequence[PolymorphicCall]


class Report(Struct, frozen=True, eq=False):
    """A part is None where the files cannot give it, or where it was not asked for."""

    size: SizeReport
    """By kind of content."""
    tree: SizeTree
    methods: MethodTable | None
    chains: ChainForest | None
    causes: tuple[tuple[Share, ...], int] | None
    """The user's methods under which most bytes hang, and the bytes under none."""
    diff: SizeDiff | None
    traces: Sequence[Trace]
    calls: Dispatches | None
    gaps: Mapping[str, str]
    """Why `methods`, `chains` or `calls` is None, and the remedy."""
    warnings: tuple[str, ...]

    def row(self, method: MethodIdentity | None) -> int | None:
        return row_of(self.methods.index.catalog, method) if self.methods and method else None


def gather_report(build: Build, *, baseline: Build | None = None, traces: Iterable[Trace] = ()) -> Report:
    """Return all that the page shows. What the files cannot give is None, with the reason in `gaps`."""
    gaps, traces = dict[str, str](), list(traces)
    diff = None if baseline is None else diff_builds(baseline, build, by=LEVELS)
    methods = chains = causes = calls = None
    if not names_methods(build):
        gaps["methods"] = gaps["chains"] = gaps["calls"] = _NAMELESS
    else:
        methods = method_table(build, build.whole_index)
        if build.manifest.deployment and not build.trimmed:
            gaps["chains"] = (
                "ReadyToRun and plain IL record no reasons; only a Native AOT or a trimmed build does"
            )
        elif has_graph(build):
            causes = largest_causes(build, _CAUSES)
            chains = chain_forest(build, methods.index.ownership)
            # The tree and the page need the room that the logs, and the cycles that refer to them, take.
            build.logs.release()
            gc.collect()
        else:
            error = build.lacks(log_role(build), "holds the reasons")
            gaps["chains"] = f"{error.cause}; {error.remedy}"
        if build.inputs.assembly(build.name) is None:
            gaps["calls"] = f"no IL for {build.name}; give the project's folder, or pass --reference"
        else:
            calls = _dispatches(build, call_graph_of(build))
    for trace in traces:
        if all(module.assembly != build.name for module in trace.modules):
            name = PurePath(trace.name).name
            build.warn(f"the trace {name} never loads {build.name}; it may be another program's")
    size = measure_size(build, by="kind")
    tree = size_tree(build, sized_items(build), set(build.inputs.application if methods else ()), methods)
    warnings = (*build.warnings, *(f"baseline: {text}" for text in (diff.old_build.warnings if diff else ())))
    return Report(size, tree, methods, chains, causes, diff, traces, calls, gaps, warnings)


def _dispatches(build: Build, graph: CallGraph) -> Dispatches:
    polymorphic = list(graph.polymorphic_calls[:_POLYMORPHIC])
    found = Dispatches(graph.inline_stats(max_depth=0), graph.open_site_count(), polymorphic)
    for warning in graph.warnings:
        build.warn(warning)
    return found
