"""Which of the user's methods the image's bytes go back to: savings, retained sizes and causes of growth."""

from collections.abc import Sequence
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
from ilfate.formats.dgml import Dgml
from ilfate.index import labels
from ilfate.index.items import ItemKind
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.source_lines import SourcePosition
from ilfate.queries.why.answers import Saving, Share
from ilfate.queries.why.chains import Chains
from ilfate.queries.why.graph import (
    HOW_TO_GET_FULL_GRAPH,
    DependencyGraph,
    SpanningTree,
    has_graph,
    log_of,
    own_methods,
)
from ilfate.queries.why.nodes import describe, position_of

# The first is a packed copy of what other rows count, and the second does not shrink with the code.
_NOT_TABLES = (ItemKind.DEHYDRATED_DATA, ItemKind.RESOURCES)
_OTHER_USERS = 5
_NOTABLE = 0.05


def _item_nodes(log: Dgml, symbols: Sequence[str]) -> Ints:
    """Return the node for each label of the mstat, or `NONE`."""
    nodes = log.find(symbols)
    # The scan knows a constant array's data only by the handle of its field.
    missing = np.flatnonzero(nodes == NONE)
    nodes[missing] = log.find([f"__RuntimeFieldHandle_{symbols[row]}" for row in missing.tolist()])
    return nodes


class _Weights(NamedTuple):
    """The mstat's items that are nodes of the log."""

    nodes: Ints
    sizes: Ints
    scale: float
    """Adds, in proportion, a share of the bytes that the mstat gives only as totals."""

    def by_node(self, count: int) -> Ints:
        return np.bincount(self.nodes, self.sizes, count).astype(np.int64)


@stored
def _weights(build: Build) -> _Weights:
    items = sized_items(build)
    labelled = items.has_symbol
    nodes = _item_nodes(log_of(build), items.first_symbols[np.flatnonzero(labelled)])
    sizes = items.sizes[labelled]
    tables = items.sizes[~labelled & ~items.of_kind(*_NOT_TABLES)].sum()
    return _Weights(nodes[nodes != NONE], sizes[nodes != NONE], 1 + int(tables) / max(int(sizes.sum()), 1))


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


def estimate_saving(without: SpanningTree, subject: Bools) -> Saving:
    """Return what the image would lose with the subject. Only a graph with every edge can say."""
    graph, weights = without.graph, _weights(without.graph.build)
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
    nodes, sizes, _ = _weights(build)
    graph = DependencyGraph(build, nodes)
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
    log = log_of(build)
    if build.native.mstat is None:
        raise build.lacks(Role.MSTAT, "gives the sizes")
    if not log.is_full:
        cause = "holds only the first reason for each node, which is no basis for retained sizes"
        raise InputError(log.name, cause, HOW_TO_GET_FULL_GRAPH)
    (nodes, methods), weights = own_methods(build), _weights(build)
    sizes = np.bincount(methods, weights.by_node(log.node_count)[nodes]).astype(np.int64).tolist()
    texts = log.labels(nodes[np.unique(methods, return_index=True)[1]])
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
            describe(build, texts, [True] * len(texts)), sizes, _dominated(build), strict=True
        )
    ]
    return tuple(sorted(rows, key=lambda row: (-row.itemised, row.name)))


@stored
def _dominated(build: Build) -> list[int]:
    """Return, for each of the user's methods, the bytes that cannot be reached without it."""
    graph = DependencyGraph(build, np.empty(0, np.int64))
    weights = _weights(build).by_node(graph.count)
    with progress("Working out what each method keeps in"):
        return list(map(int, retained_weights(graph, graph.roots, graph.conditional, graph.methods, weights)))


def find_causes(
    old: Build, new: Build, grown: Sequence[str], deltas: Ints, added: Bools
) -> tuple[Share, ...] | None:
    """Return the user's methods that brought in the growth, largest first; None if `new` has no graph.

    `grown` has the graph label of each item of `new` that is `added` or larger, by `deltas` bytes. Bytes
    that hang from something of a library's that was there before have no cause in the user's code.
    """
    if not has_graph(new):
        return None
    if not grown:
        return ()
    with progress("Tracing what grew"):
        nodes = _item_nodes(log_of(new), grown)
        graph = DependencyGraph(new, nodes[nodes != NONE])
        nodes, deltas, added = graph.explained, deltas[nodes != NONE], added[nodes != NONE]
        old_log = old.logs.codegen if new.logs.scan is None else old.logs.scan
        existed, settled = _by_bodies(graph, nodes[added]) if old_log is None else _by_graph(graph, old_log)
        settled[nodes[~added]] = True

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


def _by_graph(graph: DependencyGraph, old: Dgml) -> tuple[Bools, Bools]:
    """Return which nodes on the chains the old graph has, and which of those are parts of the program."""
    above, via = ~graph.conditional, graph.tree.via
    if graph.log.is_full:
        followed = graph.conditional[graph.targets]
        followed[via[via != NONE]] = True
        above &= graph.reversed.search(graph.explained, edges=followed).reached
    nodes = np.flatnonzero(above)
    nodes = nodes[old.may_have(graph.log.fingerprints(graph.nodes[nodes]))]
    texts = graph.labels(nodes)
    rows = np.flatnonzero(old.has(texts))
    # Many bookkeeping nodes share a label, so only the others can be known to be old.
    certain = [row for row in rows.tolist() if labels.is_of_program(texts[row])]
    return graph.mask(nodes[rows]), graph.mask(nodes[certain])


def _by_bodies(graph: DependencyGraph, added: Ints) -> tuple[Bools, Bools]:
    """The same without the old graph: a node is taken to be as old as the nearest body above it."""
    is_added = graph.mask(added)
    settled = np.isin(graph.nodes, graph.log.find(list(filter(None, graph.build.bodies.names)))) & ~is_added
    nearest = nearest_marked(graph.tree.parents, settled | is_added)
    return (nearest == NONE) | settled[nearest], settled
