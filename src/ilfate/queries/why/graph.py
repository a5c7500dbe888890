"""A dependency graph, with the user's own methods marked in it."""

from functools import cached_property

import numpy as np

from ilfate.base.arrays import NONE, Bools, Groups, Ints, distinct, flags
from ilfate.base.graph import Graph, nearest_marked
from ilfate.base.stages import stored
from ilfate.formats.dgml import LinkKind
from ilfate.queries.why.reasons import Log, Reasons

HOW_TO_GET_FULL_GRAPH = "publish with 'ilfate publish', which logs every edge"


def _ancestors(log: Log, nodes: Ints) -> Ints:
    """Return, in order, some nodes and all that lead to them. Unlike a search it costs little if few do."""
    seen = flags(nodes, log.node_count)
    while len(nodes):
        parents = log.sources[log.incoming.gather(nodes)]
        nodes = distinct(parents[~seen[parents]])
        seen[nodes] = True
    return np.flatnonzero(seen)


@stored
def _outgoing(reasons: Reasons) -> Groups:
    return Groups(reasons.log.sources, reasons.log.node_count, np.int32)


class DependencyGraph(Graph):
    """The part of the log that explains some of its nodes, numbered anew.

    Of an ordinary log that is what leads to them, which is seldom much. A full one is taken whole, since a
    saving lies below them. A `conditional` node is reached only through both of its parents.
    """

    def __init__(self, reasons: Reasons, explained: Ints) -> None:
        self.reasons, self.build, self.stages = reasons, reasons.build, reasons.stages
        self.log = log = reasons.log
        if log.is_full:
            self.nodes, self._links = np.arange(log.node_count), np.arange(len(log.targets))
            super().__init__(log.sources, log.targets, log.node_count)
            self.outgoing, self.reversed.outgoing = _outgoing(reasons), log.incoming
        else:
            self.nodes = _ancestors(log, explained)
            self._links = np.sort(log.incoming.gather(self.nodes))
            ends = (self.nodes.searchsorted(end[self._links]) for end in (log.sources, log.targets))
            super().__init__(next(ends).astype(np.int32), next(ends).astype(np.int32), len(self.nodes))
        self.explained = self.nodes.searchsorted(explained)
        self.kinds = log.kinds[self._links]
        self.primaries, self.secondaries = map(self._links_in, (LinkKind.PRIMARY, LinkKind.SECONDARY))
        self.conditional: Bools = self.primaries != NONE
        self.roots = np.flatnonzero(~self.mask(self.targets))
        nodes, methods = reasons.own_methods()
        places = self.nodes.searchsorted(nodes)
        is_here = np.append(self.nodes, [NONE])[places] == nodes
        self.methods = np.full(self.count, NONE, np.int32)
        """For each node, its number in `own_methods`."""
        self.methods[places[is_here]] = methods[is_here]
        self.own: Bools = self.methods != NONE

    def _links_in(self, kind: LinkKind) -> Ints:
        """Return, for each node, the link of this kind that leads into it, or `NONE`."""
        links, by_node = np.flatnonzero(self.kinds == kind), np.full(self.count, NONE, np.int32)
        by_node[self.targets[links]] = links
        return by_node

    def labels(self, nodes: Ints | list[int]) -> list[str]:
        return self.reasons.labels(self.nodes[nodes])

    def reason(self, link: int) -> str:
        """A root's label is the compiler's reason for starting there."""
        is_root = self.kinds.item(link) == LinkKind.ROOT
        return (
            self.labels([self.sources.item(link)])[0] if is_root else self.log.reason(self._links.item(link))
        )

    @cached_property
    def tree(self) -> "SpanningTree":
        """One short chain of reasons for each node."""
        if self.log.is_full:
            return SpanningTree(self, *self._full_tree())
        via = np.full(self.count, NONE, np.int32)
        via[self.targets] = np.arange(len(self.targets))
        return self._rooted(self._preferring_own(via), self.mask([]))

    def tree_without(self, removed: Bools) -> "SpanningTree":
        """The same for what is still needed without some nodes. An ordinary log offers no other chain."""
        if self.log.is_full:
            return SpanningTree(self, *self._searched(removed))
        return self._rooted(self.tree.via, removed)

    @stored
    def _full_tree(self) -> tuple[Bools, Ints]:
        return self._searched(None)

    def _searched(self, removed: Bools | None) -> tuple[Bools, Ints]:
        search = self.search(self.roots, removed=removed, needs_all=self.conditional)
        return search.reached, self._preferring_own(search.via)

    def _rooted(self, via: Ints, removed: Bools) -> "SpanningTree":
        is_root = self.mask(self.roots)
        tops = nearest_marked(self.parents(via), is_root | removed)
        return SpanningTree(self, (tops != NONE) & (is_root & ~removed)[tops], via)

    def conditions(self, reached: Bools) -> Ints:
        """Return the conditional nodes among some. A damaged log may give one only its first half."""
        return np.flatnonzero(reached & self.conditional & (self.secondaries != NONE))

    def _preferring_own(self, via: Ints) -> Ints:
        """Of two conditions, follow the secondary one only where it alone comes from the user's code."""
        nodes = self.conditions(via != NONE)
        via[nodes] = self.primaries[nodes]
        nearest, others = nearest_marked(self.parents(via), self.own), self.secondaries[nodes]
        better = (nearest[nodes] == NONE) & (nearest[self.sources[others]] != NONE)
        via[nodes[better]] = others[better]
        return via


class SpanningTree:
    """For each node that is `reached`, the one link `via` which it is best explained."""

    def __init__(self, graph: DependencyGraph, reached: Bools, via: Ints) -> None:
        self.graph, self.reached, self.via = graph, reached, via
        self.parents = graph.parents(via)

    @cached_property
    def nearest_own(self) -> Ints:
        """For each node, the nearest of the user's methods on its chain, itself included, or `NONE`."""
        return nearest_marked(self.parents, self.graph.own)

    def links_to(self, node: int) -> list[int]:
        return self.graph.path(self.via, node)
