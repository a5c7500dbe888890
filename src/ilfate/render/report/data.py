"""A report as the sections of JSON that the page's script reads. script/types.d.ts declares their shapes."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache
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
from ilfate.managed.inlining import DecidedMethod, summed_up
from ilfate.queries.report.gather import Dispatches, Report
from ilfate.queries.report.inlining import OwnInlining
from ilfate.queries.report.methods import MethodTable
from ilfate.queries.report.tree import SizeTree
from ilfate.queries.size.diff import SizeDiff
from ilfate.queries.size.report import SizeReport
from ilfate.queries.size.tree import DiffRow
from ilfate.queries.warnings.results import WarningGroup, WarningReport
from ilfate.queries.why.answers import Share
from ilfate.queries.why.forest import ChainForest
from ilfate.render.build import build_title
from ilfate.render.calls import histogram_rows
from ilfate.render.document import position_text
from ilfate.render.methods import FATE_MEANINGS
from ilfate.render.size import file_title
from ilfate.render.warnings import place_text
from ilfate.render.why import step_mark, step_verb

Section: TypeAlias = dict[str, object]

_LARGEST = 12
_TARGETS = 100
_PARTIAL = "The rows are what the build's files itemise, which is not the size on disk."


def sections(build: Build, baseline: Build | None, report: Report) -> Iterator[tuple[str, object]]:
    """Yield each section with its name. The page unpacks one only when a view needs it."""
    names = report.methods.names if report.methods else ()
    yield "summary", _summary(build, baseline, report)
    yield "tree", _tree(report.tree, names)
    yield "methods", report.methods and _methods(report.methods, report)
    yield "chains", report.chains and _chains(report.chains, report.tree, names)
    yield "changes", report.diff and _changes(report.diff, report)
    yield "timelines", [_timeline(trace, report) for trace in report.traces]
    yield "calls", report.calls and _calls(report.calls, report)
    yield "inlining", report.inlining and _inlining(report.inlining, report)
    yield "warnings", report.compiler_warnings and _warnings(report.compiler_warnings, report)


def _coded(values: Iterable[Hashable]) -> Section:
    """Return a column of few distinct values."""
    codes: dict[Hashable, int] = {}
    column = [codes.setdefault(value, len(codes)) for value in values]
    return {"values": list(codes), "codes": column}


def _deltas(values: Sequence[int] | Ints) -> Ints:
    """Return each number less the one before: rising columns pack far better so."""
    return np.ediff1d(np.append([0], values)).astype(np.int64)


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
    if isinstance(sizes, SizeDiff):
        is_whole = (sizes.old_total, sizes.new_total) == (sizes.old_file_size, sizes.new_file_size)
    else:
        is_whole = sizes.total == sizes.file_size
    text = "The rows add up to the whole." if is_whole else _PARTIAL
    return " ".join((text, *sizes.caveats))


def _summary(build: Build, baseline: Build | None, report: Report) -> Section:
    size, tree, table, diff = report.size, report.tree, report.methods, report.diff
    tops, inlining = np.flatnonzero(tree.parents == 0), report.inlining
    own = 0 if table is None else table.application_rows
    fates = np.empty(0, np.int64) if table is None else table.fates
    used, deployment = sorted(build.native.used.items()), build.manifest.deployment
    return {
        "version": __version__,
        "name": build.name,
        "facts": build_title(build).removeprefix(build.name).strip(" ()"),
        "framework": build.framework or not own,
        "isOnlyIL": bool(deployment and not deployment.is_precompiled),
        "files": [(role.value.replace("_", " "), file.name) for role, file in used],
        "assembliesRead": len(build.inputs.used_entries),
        "gaps": report.gaps,
        "warnings": report.warnings,
        "fileSize": size.file_size,
        "fileTitle": file_title(size.basis),
        "downloadSize": size.download_size,
        "total": size.total,
        "savings": list(tree.savings.items()),
        "applicationSize": sum(int(tree.sizes[top]) for top in tops if tree.in_application[top]),
        "basis": _basis(size),
        "kinds": [{"name": row.name, "size": row.size} for row in size.rows],
        "largest": _largest(tree, tops),
        "largestTypes": _largest(tree, np.flatnonzero(tree.is_type)),
        "advice": [
            (each.property, each.estimate, each.gives_up, position_text(each.position))
            for each in size.advice
        ],
        "inlining": inlining and inlining.summary,
        "compilerWarnings": report.compiler_warnings
        and sum(not each.gone for each in report.compiler_warnings.warnings),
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
        "jit": list(map(_trace_totals, report.traces, report.trace_names)),
    }


def _largest(tree: SizeTree, nodes: Ints) -> list[Section]:
    return [
        {"node": node, "name": tree.names[node], "size": int(tree.sizes[node]), "tone": _tone(tree, node)}
        for node in nodes[np.argsort(-tree.sizes[nodes], kind="stable")][:_LARGEST].tolist()
    ]


def _trace_totals(trace: Trace, name: str) -> Section:
    summary = JitSummary.of(trace.compilations)
    shares, tracing = {each.tier: each for each in summary.tiers}, summary.caused_by_tracing
    return {
        "name": name,
        "methods": summary.methods,
        "all": (summary.compilations, _hundredths(summary.time_ms)),
        "tracing": (tracing.compilations, _hundredths(tracing.time_ms)),
        "unfinished": summary.unfinished,
        "isPartial": bool(summary.gaps),
        "warnings": trace.completeness.warnings,
        "tiers": [
            (tier, each.compilations, _hundredths(each.time_ms))
            for tier in (*Tier, None)
            if (each := shares.get(tier))
        ],
    }


def _growth(baseline: Build, diff: SizeDiff, report: Report) -> Section:
    file_sizes = diff.old_file_size, diff.new_file_size
    downloads = diff.old_download_size, diff.new_download_size
    return {
        "baseline": build_title(baseline),
        "total": (diff.old_total, diff.new_total),
        "file": None if None in file_sizes else file_sizes,
        "fileTitle": file_title(diff.basis),
        "download": None if None in downloads else downloads,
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
        "types": _deltas(np.flatnonzero(tree.is_type)),
    }


def _methods(table: MethodTable, report: Report) -> Section:
    index, (methods, rows), (evidence, codes) = table.index, table.bodies, table.evidence
    bodies, reflectable, count = index.ownership.bodies, index.reflectable, len(table.names)

    @cache
    def row_or_name(method: MethodIdentity) -> int | str:
        return str(method) if (row := report.row(method)) is None else row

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
            row: list(map(row_or_name, inliners))
            for row, inliners in (index.inliners or {}).items()
            if inliners
        },
    }


def _chains(chains: ChainForest, tree: SizeTree, listed: Sequence[str]) -> Section:
    steps, rows = chains.steps, np.flatnonzero(chains.ends != NONE)
    verbs = (step_verb(step, parent == NONE) for step, parent in zip(steps, chains.parents, strict=True))
    ends = np.append(chains.item_ends, [NONE])[tree.items]
    tiles = np.flatnonzero(ends != NONE)
    return {
        "log": chains.kind,
        "isFull": chains.is_full,
        "rows": _deltas(rows),
        "ends": _deltas(chains.ends[rows]),
        "tiles": _deltas(tiles),
        "tileEnds": _deltas(ends[tiles]),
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
        "inlining": [
            {
                "caller": _reference(one.caller, report),
                "callee": _reference(one.callee, report),
                "inlined": one.inlined,
                "reason": one.reason,
                "at": position_text(one.position),
            }
            for one in diff.inlining or ()
        ],
    }


def _microseconds(milliseconds: float | None) -> int | None:
    return None if milliseconds is None else round(milliseconds * 1000)


def _hundredths(milliseconds: float | None) -> int | None:
    """Return the digits that `jit` prints. Rounding a rounded time again would change some."""
    return None if milliseconds is None else int(f"{milliseconds:.2f}".replace(".", ""))


def _timeline(trace: Trace, report: Report) -> Section:
    compilations = trace.compilations
    return {
        "names": _coded(str(each.traced) for each in compilations),
        "assemblies": _coded(each.module.assembly for each in compilations),
        "methods": [report.row(each.method) for each in compilations],
        "tiers": _coded(each.tier for each in compilations),
        "threads": _coded(each.thread for each in compilations),
        "starts": _deltas([round(each.start_ms * 1000) for each in compilations]),
        "elapsed": [_microseconds(each.elapsed_ms) for each in compilations],
        "durations": [_microseconds(each.duration_ms) for each in compilations],
        "shownStarts": _deltas([_hundredths(each.start_ms) or 0 for each in compilations]),
        "shownDurations": [_hundredths(each.duration_ms) for each in compilations],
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
        "polymorphicCount": calls.polymorphic_count,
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


def _inlining(inlining: OwnInlining, report: Report) -> Section:
    advice = {(each.reason, each.advice): number for number, each in enumerate(inlining.reasons)}

    @cache
    def reason_of(text: str | None, is_looked_up: bool) -> int:
        [one] = summed_up([(text, is_looked_up)])[1]
        return advice[one.reason, one.advice]

    def named(method: DecidedMethod) -> Section | None:
        return _reference(method.identity, report, str(method)) if str(method) else None

    return {
        "reasons": inlining.reasons,
        "refusals": [
            {
                "root": _reference(each.root.identity, report, str(each.root)),
                "caller": named(each.caller),
                "callee": named(each.callee),
                "reason": reason_of(each.reason, each.callee.is_looked_up),
                "at": position_text(each.position),
            }
            for each in inlining.refusals
        ],
    }


def _warnings(warnings: WarningReport, report: Report) -> Section:
    def group(each: WarningGroup) -> Section:
        method = each.place and each.place.identity
        return {
            "at": each.place and place_text(each.place),
            "method": method and _reference(method, report),
            "uses": each.uses,
            "risk": each.risk,
            "fix": each.fix,
            "alsoFrom": list(map(place_text, each.also_from)),
            "members": [
                {
                    "code": one.code,
                    "message": one.message,
                    "about": _reference(one.origin.identity, report, one.member or place_text(one.origin)),
                }
                for one in map(warnings.warnings.__getitem__, each.members)
            ],
        }

    return {
        "groups": list(map(group, warnings.groups)),
        "gone": sum(bool(one.gone) for one in warnings.warnings),
    }
