"""Asking each analysis for its part of the report, as far as the build's files allow."""

import gc
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path, PurePath

from msgspec import Struct

from ilfate.backends.sizes import accounted_items, names_methods
from ilfate.build import Build
from ilfate.builds.manifest import Role
from ilfate.calls.graph import CallGraph, PolymorphicCall
from ilfate.calls.stats import InlineStats
from ilfate.jit.trace import Trace
from ilfate.managed.identity import MethodIdentity
from ilfate.queries.calls import call_graph_of
from ilfate.queries.report.inlining import OwnInlining, own_inlining
from ilfate.queries.report.methods import MethodTable, method_table, row_of
from ilfate.queries.report.tree import LEVELS, SizeTree, size_tree
from ilfate.queries.size.diff import SizeDiff, diff_builds
from ilfate.queries.size.report import SizeReport, measure_size
from ilfate.queries.warnings.analysis import list_warnings
from ilfate.queries.warnings.origins import warnings_of
from ilfate.queries.warnings.results import WarningReport
from ilfate.queries.why.answers import Share
from ilfate.queries.why.causes import largest_causes
from ilfate.queries.why.forest import ChainForest, chain_forest
from ilfate.queries.why.logs import has_graph, log_role

_CAUSES, _POLYMORPHIC = 8, 2000
_NAMELESS = (
    "the image is stripped and has no stack-trace data, so nothing names its methods;"
    " give its symbol file or its mstat too"
)
_NO_RECORD = "only Native AOT has a record of decisions; 'ilfate inlining -- COMMAND' shows the JIT's"


class Dispatches(Struct, frozen=True):
    stats: InlineStats
    """Of every site, whether or not its receiver preexists."""
    open_sites: int
    """The sites whose count of targets is a lower bound."""
    most_polymorphic: Sequence[PolymorphicCall]
    polymorphic_count: int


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
    trace_names: Sequence[str]
    """No two are alike."""
    calls: Dispatches | None
    inlining: OwnInlining | None
    compiler_warnings: WarningReport | None
    gaps: Mapping[str, str]
    """Why `methods`, `chains`, `calls`, `inlining` or `warnings` is None, and the remedy."""
    warnings: tuple[str, ...]

    def row(self, method: MethodIdentity | None) -> int | None:
        return row_of(self.methods.index.catalog, method) if self.methods and method else None


def gather_report(build: Build, *, baseline: Build | None = None, traces: Iterable[Trace] = ()) -> Report:
    """Return all that the page shows. What the files cannot give is None, with the reason in `gaps`."""
    gaps, traces = dict[str, str](), list(traces)
    diff = None if baseline is None else diff_builds(baseline, build, by=LEVELS)
    # The tree must have the very table that `measure_size` groups.
    items = accounted_items(build)
    methods = chains = causes = calls = inlining = compiler_warnings = None
    if warnings_of(build, None) is None:
        gaps["warnings"] = _lack(build, Role.WARNINGS, "a plain publish does not keep")
    else:
        compiler_warnings = list_warnings(build)
    if not names_methods(build):
        gaps["methods"] = gaps["chains"] = gaps["calls"] = gaps["inlining"] = _NAMELESS
    else:
        methods = method_table(build, build.whole_index)
        if build.manifest.deployment and not build.trimmed:
            gaps["chains"] = (
                "ReadyToRun and plain IL record no reasons; only a Native AOT or a trimmed build does"
            )
        elif has_graph(build):
            causes = largest_causes(build, _CAUSES)
            chains = chain_forest(build, methods.index.ownership, items)
            # The tree and the page need the room that the logs, and the cycles that refer to them, take.
            build.logs.release()
            gc.collect()
        else:
            gaps["chains"] = _lack(build, log_role(build), "holds the reasons")
        if (inlining := own_inlining(build)) is None:
            gaps["inlining"] = (
                _NO_RECORD
                if build.manifest.deployment
                else _lack(build, Role.RECORD, "holds the code generator's decisions")
            )
        if build.inputs.assembly(build.name) is None:
            gaps["calls"] = f"no IL for {build.name}; give the project's folder, or pass --reference"
        else:
            calls = _dispatches(build, call_graph_of(build))
    names = _distinct_names([trace.name for trace in traces])
    for trace, name in zip(traces, names, strict=True):
        if all(module.assembly != build.name for module in trace.modules):
            build.warn(f"the trace {name} never loads {build.name}; it may be another program's")
    size = measure_size(build, by="kind")
    tree = size_tree(build, items, set(build.inputs.application if methods else ()), methods)
    warnings = (*build.warnings, *(f"baseline: {text}" for text in (diff.old_build.warnings if diff else ())))
    return Report(
        size,
        tree,
        methods,
        chains,
        causes,
        diff,
        traces,
        names,
        calls,
        inlining,
        compiler_warnings,
        gaps,
        warnings,
    )


def _lack(build: Build, role: Role, use: str) -> str:
    error = build.lacks(role, use)
    return f"{error.cause}; {error.remedy}"


def _distinct_names(paths: Sequence[str]) -> list[str]:
    """Return each file's name, with only as many folders as tell it from the others."""
    parts = [Path(path).absolute().parts for path in paths]

    def name(number: int, own: tuple[str, ...]) -> str:
        others = set(parts) - {own}
        depth = next(n for n in count(1) if all(other[-n:] != own[-n:] for other in others))
        return PurePath(*own[-depth:]).as_posix() + f" ({number})" * (parts.count(own) > 1)

    return [name(number, own) for number, own in enumerate(parts, 1)]


def _dispatches(build: Build, graph: CallGraph) -> Dispatches:
    stats, calls = graph.inline_stats(max_depth=0, preexistence=False), graph.polymorphic_calls
    found = Dispatches(
        stats, graph.open_site_count(preexistence=False), list(calls[:_POLYMORPHIC]), len(calls)
    )
    for warning in graph.warnings:
        build.warn(warning)
    return found
