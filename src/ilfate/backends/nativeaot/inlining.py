"""Telling inlined from eliminated, for a method that was scanned but not compiled.

The compiler records no inlining decision. So walk up the scan log until each branch meets something that
the codegen log has too. If the way passes what can never be inlined, the callers were dropped instead.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ilfate.backends.nativeaot.inputs import Inputs, Located
from ilfate.base.arrays import NONE, Bools, Ints, distinct
from ilfate.base.graph import Graph, nearest_marked
from ilfate.formats.dgml import Dgml
from ilfate.formats.ecma335.schema import Table
from ilfate.index.mangling import definition_keys, is_compiler_made_symbol
from ilfate.managed.assembly import ImplFlags

InCodegenLog: TypeAlias = Callable[[Sequence[str]], Bools]

_TENTATIVE = "Tentative instance method: "
_DROPPED_CONSTRUCTOR = "it is needed only by a method that", "is a static constructor, which was dropped"
_NO_INLINING = ImplFlags.NO_INLINING.value


class Walk(NamedTuple):
    """A cell for each node that was asked about. With neither answer, IL on the way was missing."""

    absorbed: Bools
    obstacles: list[str | None]


def walk_up(scan: Dgml, generated: InCodegenLog, nodes: Ints, inputs: Inputs) -> Walk:
    links, labels, grounded = _ways_up(scan, generated, nodes)
    blockers, unknown = _classify(labels, inputs)
    # The searches need only what the walk met, under numbers of its own.
    met = distinct(np.concatenate((nodes, scan.sources[links])))
    graph = Graph(met.searchsorted(scan.sources[links]), met.searchsorted(scan.targets[links]), len(met))
    asked, conditional = met.searchsorted(nodes), scan.conditional[met]
    blocked, unsure, is_grounded = (
        graph.mask(met.searchsorted(some)) for some in (list(blockers), [*blockers, *unknown], grounded)
    )
    starts = np.flatnonzero(is_grounded | graph.mask(graph.sources) & ~graph.mask(graph.targets))
    absorbed = graph.search(starts, removed=unsure, needs_all=conditional).reached
    possible = graph.search(starts, removed=blocked, needs_all=conditional).reached
    below = graph.search(np.flatnonzero(blocked), removed=possible)
    nearest = np.where(possible, NONE, nearest_marked(graph.parents(below.via), blocked))
    reasons = [
        None
        if blocker == NONE
        else f"{'it' if blocker == node else blockers[blocker][0]} {blockers[blocker][1]}"
        for node, blocker in zip(nodes.tolist(), np.append(met, [NONE])[nearest[asked]].tolist(), strict=True)
    ]
    return Walk(absorbed[asked], reasons)


def _ways_up(scan: Dgml, generated: InCodegenLog, nodes: Ints) -> tuple[Ints, dict[int, str], Ints]:
    """Return the links above `nodes`, the labels that only the scan log has, and the nodes that both have.

    The codegen log is known to lack `nodes` themselves.
    """
    whole, conditional = scan.graph, scan.conditional
    seen, labels = whole.mask(nodes), dict[int, str]()
    followed, grounded, frontier = [np.empty(0, np.int64)], [np.empty(0, np.int64)], nodes
    # Labels are compared only as the walk meets them, since a large log has millions.
    while len(frontier):
        plain = frontier[~conditional[frontier]]
        texts = scan.labels(plain)
        in_both = np.zeros(len(plain), np.bool_) if frontier is nodes else generated(texts)
        labels |= {
            node: text for node, text, both in zip(plain.tolist(), texts, in_both, strict=True) if not both
        }
        grounded.append(plain[in_both])
        links = scan.incoming.gather(np.concatenate((plain[~in_both], frontier[conditional[frontier]])))
        sources, targets = whole.sources[links], whole.targets[links]
        # Where a call needs its class to be created too, only the call can absorb the method.
        tentative = whole.mask(scan.starting_with([_TENTATIVE], sources))
        has_call = whole.mask(targets[tentative[sources] & conditional[targets]])
        links = links[tentative[sources] | ~has_call[targets]]
        followed.append(links)
        frontier = distinct(whole.sources[links])
        frontier = frontier[~seen[frontier]]
        seen[frontier] = True
    return np.concatenate(followed), labels, np.concatenate(grounded)


def _classify(labels: dict[int, str], inputs: Inputs) -> tuple[dict[int, tuple[str, str]], list[int]]:
    """Return the nodes that rule inlining out, each with its name and why, and methods with no IL at hand."""
    blockers = {
        node: ("it is needed only by a type that", "is no longer created")
        for node, label in labels.items()
        if label.endswith(" constructed")
    }
    symbols = {node: label for node, label in labels.items() if " " not in label}
    keys = definition_keys(list(symbols.values()))
    unique = list(set(keys))
    located, unknown = dict(zip(unique, inputs.locate_symbols(unique), strict=True)), []
    # Instantiations share their definition's verdict.
    verdicts = {
        key: (f"it is needed only by {found.identity}, which", reason)
        for key, found in located.items()
        if found is not None and (reason := _never_inlined(found))
    }
    for (node, symbol), key in zip(symbols.items(), keys, strict=True):
        if key.endswith("___cctor"):
            blockers[node] = _DROPPED_CONSTRUCTOR
        elif key in verdicts:
            blockers[node] = verdicts[key]
        elif located[key] is None and _is_someones_method(symbol, key, inputs):
            unknown.append(node)
    return blockers, unknown


def _is_someones_method(symbol: str, key: str, inputs: Inputs) -> bool:
    return (
        "__" in key and bool(inputs.assemblies_of_symbol(symbol)) and not is_compiler_made_symbol(symbol, key)
    )


def _never_inlined(method: Located) -> str | None:
    source, rid = method.source, method.position + 1
    if source.intrinsics[method.position]:
        return "is an intrinsic, which the compiler expands by itself"
    if source.assembly.body_offsets[rid] == NONE:
        return "has no IL"
    if source.assembly.metadata.cells(Table.MethodDef, "ImplFlags")[rid] & _NO_INLINING:
        return "is marked NoInlining, yet has no body"
    return None
