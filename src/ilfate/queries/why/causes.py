"""Which of the user's methods the image's bytes go back to: savings, retained sizes and causes of growth."""

from typing import NamedTuple

import numpy as np

from ilfate.backends.sizes import sized_items
from ilfate.base.arrays import NONE, Bools, Ints
from ilfate.base.dominators import retained_weights
from ilfate.base.errors import InputError
from ilfate.base.graph import nearest_marked
from ilfate.base.progress import progress
from ilfate.base.stages import stored
from ilfate.build import Build
from ilfate.builds.manifest import Role
from ilfate.index.items import Items
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.source_lines import SourcePosition
from ilfate.queries.why.answers import Saving, Share
from ilfate.queries.why.chains import Chains
from ilfate.queries.why.graph import (
    HOW_TO_GET_FULL_GRAPH,
    DependencyGraph,
    SpanningTree,
)
from ilfate.queries.why.logs import reasons_of
from ilfate.queries.why.nodes import position_of
from ilfate.queries.why.reasons import Reasons, Weights

_OTHER_USERS = 5
_NOTABLE = 0.05


def _shares(tree: SpanningTree, nodes: Ints, sizes: Ints, limit: int | None = None) -> tuple[Share, ...]:
    """Return the sizes of some nodes, summed under the user's method that is nearest above each."""
    graph, own, chains = tree.graph, tree.graph.own, Chains(tree)
    kept = (tree.nearest_own[nodes] != NONE) & (sizes > 0)
    nodes, sizes = nodes[kept], sizes[kept]
    methods = graph.methods[tree.nearest_own[nodes]]
    totals = np.bincount(methods, sizes).astype(np.int64)
    # A branch is all that hangs from one link out of the user's code.
    branches = nearest_marked(tree.parents, own | own[tree.parents])[nodes]
    weights = np.where(own[nodes], 0, np.bincount(branches, sizes)[branches])
    order = np.lexsort((-sizes, -weights))
    heaviest = order[np.unique(methods[order], return_index=True)[1]]

    def share(row: int) -> Share:
        path, user = graph.targets[tree.links_to(nodes.item(row))].tolist(), tree.nearest_own.item(nodes[row])
        used = next((chains.nodes[node] for node in path[path.index(user) + 1 :] if chains.shown[node]), None)
        named, size = chains.nodes[user], totals.item(methods[row])
        name = str(named.method or named.name)
        return Share(name, named.method, size, used.name if used else None, chains.position(user, used))

    return tuple(map(share, heaviest[np.argsort(-totals[methods[heaviest]], kind="stable")][:limit].tolist()))


def estimate_saving(without: SpanningTree, subject: Bools, weights: Weights) -> Saving:
    """Return what the image would lose with the subject. Only a graph with every edge can say."""
    graph = without.graph
    sizes = weights.by_node(graph.count)
    itemised = int(sizes[~without.reached].sum())
    # What the subject would bring in if no other method of the user's were there.
    starts = np.append(graph.roots, np.flatnonzero(subject))
    with_it = graph.search(starts, removed=graph.own & ~subject, needs_all=graph.conditional).reached
    bare = graph.search(graph.roots, removed=graph.own | subject, needs_all=graph.conditional).reached
    kept = np.flatnonzero(with_it & ~bare & without.reached & ~graph.own)
    shares = _shares(without, kept, sizes[kept], _OTHER_USERS)
    notable = tuple(share for share in shares if share.size >= _NOTABLE * (itemised + shares[0].size))
    return Saving(itemised, round(itemised * weights.scale), notable)


def largest_causes(build: Build, limit: int) -> tuple[tuple[Share, ...], int]:
    """Return the user's methods by the bytes whose chain passes them last, and the bytes that pass none."""
    reasons, items = reasons_of(build), sized_items(build)
    rows = np.flatnonzero(reasons.has_node(items))
    found = reasons.item_nodes(items, rows)
    nodes, sizes = found[found != NONE], items.sizes[rows[found != NONE]]
    graph = DependencyGraph(reasons, nodes)
    uncaused = sizes[graph.tree.nearest_own[graph.explained] == NONE].sum()
    return _shares(graph.tree, graph.explained, sizes, limit), int(uncaused)


class Retained(NamedTuple):
    """One of the user's methods, and the bytes that would go with it."""

    name: str
    method: MethodIdentity | None
    position: SourcePosition | None
    own: int
    """Its own code, with its GC and exception tables."""
    itemised: int
    estimate: int
    """These two are what `Saving` has."""


def retained_sizes(build: Build) -> tuple[Retained, ...]:
    """Return the user's own methods, first the one whose removal would save most."""
    reasons = reasons_of(build)
    log, weights = reasons.log, reasons.weights()
    if weights is None:
        raise build.lacks(Role.MSTAT, "gives the sizes")
    if not log.is_full:
        cause = "holds only the first reason for each node, which is no basis for retained sizes"
        raise InputError(log.name, cause, HOW_TO_GET_FULL_GRAPH)
    nodes, methods = reasons.own_methods()
    sizes = np.bincount(methods, weights.by_node(log.node_count)[nodes]).astype(np.int64).tolist()
    samples = nodes[np.unique(methods, return_index=True)[1]]
    rows = [
        Retained(
            str(node.method or node.name),
            node.method,
            position_of(build, node, None),
            size,
            total,
            round(total * weights.scale),
        )
        for node, size, total in zip(
            reasons.describe(samples, reasons.labels(samples), [True] * len(samples)),
            sizes,
            _dominated(reasons),
            strict=True,
        )
    ]
    return tuple(sorted(rows, key=lambda row: (-row.itemised, row.name)))


@stored
def _dominated(reasons: Reasons) -> list[int]:
    """Return, for each of the user's methods, the bytes that cannot be reached without it."""
    graph, found = DependencyGraph(reasons, np.empty(0, np.int64)), reasons.weights()
    assert found is not None
    weights = found.by_node(graph.count)
    with progress("Working out what each method keeps in"):
        return list(map(int, retained_weights(graph, graph.roots, graph.conditional, graph.methods, weights)))


def find_causes(old: Build, reasons: Reasons, items: Items, deltas: Ints, added: Bools) -> tuple[Share, ...]:
    """Return the user's methods that brought in the growth, largest first.

    Each of the new build's `items` grew by its cell of `deltas`, and may have been `added`. Bytes that hang
    from something of a library's that was there before have no cause in the user's code.
    """
    if not len(rows := np.flatnonzero(deltas)):
        return ()
    with progress("Tracing what grew"):
        nodes = reasons.item_nodes(items, rows)
        graph, rows = DependencyGraph(reasons, nodes[nodes != NONE]), rows[nodes != NONE]
        existed, settled = reasons.earlier(graph, old, items, added)
        nodes, deltas = graph.explained, deltas[rows]
        settled[nodes[~added[rows]]] = True

        # At a condition, follow the half that is new.
        via, conditions = graph.tree.via.copy(), graph.conditions(graph.tree.reached)
        first, second = graph.primaries[conditions], graph.secondaries[conditions]
        via[conditions] = np.where(
            existed[graph.sources[first]] & ~existed[graph.sources[second]], second, first
        )
        tree = SpanningTree(graph, graph.tree.reached, via)
        nearest = nearest_marked(tree.parents, graph.own | settled)[nodes]
        caused = (nearest != NONE) & graph.own[nearest]
        return _shares(tree, nodes[caused], deltas[caused])
