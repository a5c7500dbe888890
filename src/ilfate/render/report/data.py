"""A report as the sections of JSON that the page's script reads. script/types.d.ts declares their shapes."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import TypeAlias

import numpy as np

from ilfate.base.arrays import NONE, Ints
from ilfate.base.version import __version__
from ilfate.build import Build
from ilfate.index.model import Fate
from ilfate.jit.compilations import Tier
from ilfate.jit.summary import JitSummary
from ilfate.jit.trace import Trace
from ilfate.managed.identity import MethodIdentity
from ilfate.queries.report.gather import Dispatches, Report
from ilfate.queries.report.methods import MethodTable
from ilfate.queries.report.tree import SizeTree
from ilfate.queries.size.diff import SizeDiff
from ilfate.queries.size.report import SizeReport
from ilfate.queries.size.tree import DiffRow
from ilfate.queries.why.answers import Share
from ilfate.queries.why.forest import ChainForest
from ilfate.render.build import build_title
from ilfate.render.calls import histogram_rows
from ilfate.render.diff import basis_text
from ilfate.render.document import position_text
from ilfate.render.methods import FATE_MEANINGS
from ilfate.render.size import BASES
from ilfate.render.why import step_mark, step_verb

Section: TypeAlias = dict[str, object]

_LARGEST = 12
_TARGETS = 100


def sections(build: Build, baseline: Build | None, report: Report) -> Iterator[tuple[str, object]]:
    """Yield each section with its name. The page unpacks one only when a view needs it."""
    names = report.methods.names if report.methods else ()
    yield "summary", _summary(build, baseline, report)
    yield "tree", _tree(report.tree, names)
    yield "methods", report.methods and _methods(report.methods, report)
    yield "chains", report.chains and _chains(report.chains, names)
    yield "changes", report.diff and _changes(report.diff, report)
    yield "timelines", [_timeline(trace, report) for trace in report.traces]
    yield "calls", report.calls and _calls(report.calls, report)


def _coded(values: Iterable[Hashable]) -> Section:
    """Return a column of few distinct values."""
    codes: dict[Hashable, int] = {}
    column = [codes.setdefault(value, len(codes)) for value in values]
    return {"values": list(codes), "codes": column}


def _deltas(values: Sequence[int] | Ints) -> Ints:
    """Return each number less the one before: rising columns pack far better so."""
    return np.ediff1d(np.append(0, values)).astype(np.int64)


def _known(values: Ints) -> list[int | None]:
    return [None if value == NONE else value for value in values.tolist()]


def _unless_listed(names: Iterable[str], rows: Iterable[int], listed: Sequence[str]) -> list[str | None]:
    pairs = zip(names, rows, strict=True)
    return [None if row != NONE and name == listed[row] else name for name, row in pairs]


def _reference(method: MethodIdentity | None, report: Report, name: str = "") -> Section:
    return {"name": name or str(method), "row": report.row(method)}


def _causes(causes: Iterable[Share], report: Report) -> list[Section]:
    return [
        {
            "method": _reference(cause.method, report, cause.name),
            "size": cause.size,
            "uses": cause.uses,
            "at": position_text(cause.position),
        }
        for cause in causes
    ]


def _basis(sizes: SizeReport | SizeDiff) -> str:
    text = basis_text(sizes) if isinstance(sizes, SizeDiff) else BASES[sizes.basis]
    basis = text.replace("'--", "'ilfate size --")
    return " ".join((f"Sizes are from {basis}", *sizes.caveats))


def _summary(build: Build, baseline: Build | None, report: Report) -> Section:
    size, tree, table, diff = report.size, report.tree, report.methods, report.diff
    tops = np.flatnonzero(tree.parents == 0)
    own = 0 if table is None else table.application_rows
    fates = np.empty(0, np.int64) if table is None else table.fates
    used = sorted(build.native.used.items())
    return {
        "version": __version__,
        "name": build.name,
        "facts": build_title(build).removeprefix(build.name).strip(" ()"),
        "framework": build.framework or not own,
        "files": [(role.value.replace("_", " "), file.name) for role, file in used],
        "assembliesRead": len(build.inputs.used_entries),
        "gaps": report.gaps,
        "warnings": report.warnings,
        "fileSize": size.file_size,
        "total": size.total,
        "applicationSize": sum(int(tree.sizes[top]) for top in tops if tree.in_application[top]),
        "basis": _basis(size),
        "kinds": [{"name": row.name, "size": row.size} for row in size.rows],
        "largest": [
            {"node": node, "name": tree.names[node], "size": int(tree.sizes[node]), "tone": _tone(tree, node)}
            for node in tops[np.argsort(-tree.sizes[tops], kind="stable")][:_LARGEST].tolist()
        ],
        "advice": size.advice,
        "fates": [
            {
                "name": fate.value,
                "meaning": FATE_MEANINGS[fate],
                "application": int((fates[:own] == code).sum()),
                "framework": int((fates[own:] == code).sum()),
            }
            for code, fate in enumerate(Fate)
        ],
        "causes": report.causes and _causes(report.causes[0], report),
        "uncaused": report.causes and report.causes[1],
        "growth": baseline and diff and _growth(baseline, diff, report),
        "jit": [(each.compilations, each.time_ms) for each in map(_jit_summary, report.traces)],
    }


def _jit_summary(trace: Trace) -> JitSummary:
    return JitSummary.of(trace.compilations)


def _growth(baseline: Build, diff: SizeDiff, report: Report) -> Section:
    file_sizes = diff.old_file_size, diff.new_file_size
    return {
        "baseline": build_title(baseline),
        "total": (diff.old_total, diff.new_total),
        "file": None if None in file_sizes else file_sizes,
        "basis": _basis(diff),
        "warnings": diff.warnings,
        "causes": diff.growth and _causes(diff.growth.causes, report),
        "unexplained": diff.unexplained_growth,
        "settings": diff.settings,
    }


def _tone(tree: SizeTree, node: int) -> str:
    if own := tree.in_application[node]:
        return "application"
    return "data" if not tree.is_code.item(node) else "unknown" if own is None else "framework"


def _tree(tree: SizeTree, listed: Sequence[str]) -> Section:
    return {
        "parents": _deltas(tree.parents),
        "names": _unless_listed(tree.names, tree.methods.tolist(), listed),
        "sizes": tree.sizes,
        "tones": _coded(_tone(tree, node) for node in range(len(tree.names))),
        "methods": _deltas(tree.methods),
    }


def _methods(table: MethodTable, report: Report) -> Section:
    index, (methods, rows), (evidence, codes) = table.index, table.bodies, table.evidence
    bodies, reflectable, count = index.ownership.bodies, index.reflectable, len(table.names)
    return {
        "assemblies": [
            (source.assembly_name, len(source)) for source in index.catalog.sources if len(source)
        ],
        "applicationRows": table.application_rows,
        "names": table.names,
        "tokens": _deltas(table.tokens),
        "fates": table.fates,
        "sizes": _known(table.sizes),
        "evidence": {
            "values": [[(one.kind, one.detail) for one in each] for each in evidence],
            "codes": codes,
        },
        "reflectable": _coded(
            None if reflectable is None else reflectable.get(n, False) for n in range(count)
        ),
        "bodies": {
            "rows": _deltas(methods),
            "addresses": _deltas(bodies.addresses[rows]),
            "sizes": _known(bodies.sizes[rows]),
            "symbols": [symbol or None for symbol in bodies.table.symbols[rows]],
        },
        "foldedInto": {row: _reference(survivor, report) for row, survivor in table.folded_into.items()},
        "inlinedInto": {
            row: [_reference(each, report) for each in inliners]
            for row, inliners in (index.inliners or {}).items()
            if inliners
        },
    }


def _chains(chains: ChainForest, listed: Sequence[str]) -> Section:
    steps, rows = chains.steps, np.flatnonzero(chains.ends != NONE)
    verbs = (step_verb(step, parent == NONE) for step, parent in zip(steps, chains.parents, strict=True))
    return {
        "log": chains.kind,
        "isFull": chains.is_full,
        "rows": _deltas(rows),
        "ends": _deltas(chains.ends[rows]),
        "parents": _deltas(chains.parents),
        "names": _unless_listed((step.name for step in steps), chains.methods, listed),
        "methods": _deltas(chains.methods),
        "verbs": _coded(verbs),
        "marks": _coded(map(step_mark, steps)),
        "own": _coded(step.own for step in steps),
        "starts": _coded(position_text(step.position) for step in steps),
        "uses": _coded(map(position_text, chains.uses)),
        "conditions": _coded(step.also and (step.also, position_text(step.also_position)) for step in steps),
    }


def _changes(diff: SizeDiff, report: Report) -> Section:
    nodes = [(NONE, "All changes", diff.old_total, diff.new_total, "changed")]

    def add(parent: int, children: Sequence[DiffRow]) -> None:
        for row in children:
            repeats = len(children) == 1 and row.name == nodes[parent][1]
            if not repeats:
                nodes.append((parent, row.name, row.old, row.new, row.change))
            add(parent if repeats else len(nodes) - 1, row.children)

    add(0, diff.rows)
    parents, names, old, new, changes = zip(*nodes, strict=True)
    return {
        "parents": _deltas(parents),
        "names": names,
        "old": old,
        "new": new,
        "changes": _coded(changes),
        "fates": diff.fates
        and [
            {"method": _reference(one.identity, report), "old": one.old, "new": one.new} for one in diff.fates
        ],
    }


def _microseconds(milliseconds: float | None) -> int | None:
    return None if milliseconds is None else round(milliseconds * 1000)


def _timeline(trace: Trace, report: Report) -> Section:
    shares, compilations = {each.tier: each for each in _jit_summary(trace).tiers}, trace.compilations
    return {
        "name": PurePath(trace.name).name,
        "warnings": trace.completeness.warnings,
        "tierShares": [
            (tier, each.compilations, each.time_ms) for tier in (*Tier, None) if (each := shares.get(tier))
        ],
        "names": _coded(str(each.traced) for each in compilations),
        "assemblies": _coded(each.module.assembly for each in compilations),
        "methods": [report.row(each.method) for each in compilations],
        "tiers": _coded(each.tier for each in compilations),
        "threads": _coded(each.thread for each in compilations),
        "starts": _deltas([round(each.start_ms * 1000) for each in compilations]),
        "elapsed": [_microseconds(each.elapsed_ms) for each in compilations],
        "durations": [_microseconds(each.duration_ms) for each in compilations],
        "ilSizes": [each.il_size for each in compilations],
        "nativeSizes": [each.native_size for each in compilations],
        "first": _coded(each.first for each in compilations),
        "background": _coded(each.background for each in compilations),
        "tracing": _coded(each.caused_by_tracing for each in compilations),
    }


def _calls(calls: Dispatches, report: Report) -> Section:
    stats = calls.stats
    return {
        "histogram": list(histogram_rows(stats.morphicity).items()),
        "liveMethods": stats.live_methods,
        "liveClasses": stats.live_classes,
        "noPreexist": stats.no_preexist,
        "openSites": calls.open_sites,
        "polymorphic": [
            {
                "callee": _reference(first.callee, report),
                "caller": _reference(first.caller, report),
                "at": position_text(first.position),
                "sites": count,
                "open": first.open,
                "targetCount": len(first.targets),
                "targets": [_reference(target, report) for target in first.targets[:_TARGETS]],
            }
            for first, count in calls.most_polymorphic
        ],
    }
