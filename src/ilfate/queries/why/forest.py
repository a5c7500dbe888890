"""A chain of reasons for every method at once."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from ilfate.base.arrays import NONE, Bools, Ints, flags
from ilfate.base.files import many_small_reads
from ilfate.base.progress import progress
from ilfate.build import Build
from ilfate.index.items import Items
from ilfate.index.model import Fate
from ilfate.index.ownership import NOT_IN_IMAGE, Ownership
from ilfate.managed.source_lines import SourcePosition
from ilfate.queries.why.answers import GraphKind, Step
from ilfate.queries.why.chains import Chains
from ilfate.queries.why.graph import DependencyGraph, SpanningTree
from ilfate.queries.why.logs import reasons_of

_WITHOUT_BODY = {Fate.FOLDED, Fate.INLINED, Fate.ELIMINATED, Fate.OPTIMIZED_AWAY, Fate.ABSENT}


class ChainForest(Struct, frozen=True, eq=False):
    """Chains share their steps, and a parent comes first. A method is its number in the catalog."""

    kind: GraphKind
    is_full: bool
    steps: Sequence[Step]
    """Their positions are first lines."""
    parents: Sequence[int]
    """The step before each, or `NONE`."""
    uses: Sequence[SourcePosition | None]
    """The line of the step before that leads to each."""
    methods: Sequence[int]
    """Each step's method, or `NONE`."""
    ends: Ints
    """For each method, the last step of its chain, or `NONE`. Of one with code it leads to a body."""
    item_ends: Ints
    """The same for each item that is a body, which may be one instantiation of many."""


def chain_forest(build: Build, owned: Ownership, items: Items) -> ChainForest:
    with progress("Tracing the reasons"), many_small_reads():
        reasons = reasons_of(build)
        method_of = reasons.methods(owned)
        rows = np.flatnonzero(items.of_methods & reasons.has_node(items))
        bodies = reasons.item_nodes(items, rows)
        # A stub of the compiler's would show in every chain that passes it, if one ended there.
        is_method = np.append(method_of, [NONE])[bodies] != NONE
        rows, bodies = rows[is_method], bodies[is_method]
        graph = DependencyGraph(reasons, np.flatnonzero(method_of != NONE))
        method_of, chains = method_of[graph.nodes], Chains(graph.tree)
        bodies = graph.nodes.searchsorted(bodies)
        methods, nodes = _best_nodes(graph.tree, method_of, graph.mask(bodies))
        wanted = [*nodes, *bodies.tolist()]
        found, step_of = chains.follow(_links_to(graph.tree, wanted), set(wanted))
        steps = chains.steps(found, lead_on=False)
        ends, item_ends = np.full(len(owned.catalog), NONE), np.full(len(items), NONE)
        ends[methods] = [step_of[node] for node in nodes]
        item_ends[rows] = [step_of.get(node, NONE) for node in bodies.tolist()]
        # The log may know a compiled method only by an instantiation that was not compiled.
        is_gone = np.array([*(step.fate in _WITHOUT_BODY for step in steps), False])
        ends[is_gone[ends] & (owned.statuses != NOT_IN_IMAGE)] = NONE
        return ChainForest(
            reasons.kind,
            graph.log.is_full,
            steps,
            [each.parent for each in found],
            [
                None if parent == NONE else chains.position(found[parent].node, chains.nodes[node])
                for node, parent, *_ in found
            ],
            method_of[[each.node for each in found]].tolist(),
            ends,
            item_ends,
        )


def _best_nodes(tree: SpanningTree, method_of: Ints, has_body: Bools) -> tuple[Ints, list[int]]:
    """Return the methods that have a node, and the best: with a body, through user code, nearest a root."""
    graph = tree.graph
    depths = graph.search(graph.roots, edges=flags(tree.via[tree.via != NONE], len(graph.targets))).depth
    nodes = np.flatnonzero((method_of != NONE) & (depths > 0))
    nodes = nodes[np.lexsort((depths[nodes], tree.nearest_own[nodes] == NONE, ~has_body[nodes]))]
    methods, firsts = np.unique(method_of[nodes], return_index=True)
    return methods, nodes[firsts].tolist()


def _links_to(tree: SpanningTree, nodes: list[int]) -> list[int]:
    """Return the links of the chains to some nodes, each once and after its parent."""
    links, via, parents = list[int](), tree.via.copy(), tree.parents
    for node in nodes:
        new = []
        while (link := via.item(node)) != NONE:
            new.append(link)
            via[node], node = NONE, parents.item(node)
        links += reversed(new)
    return links
