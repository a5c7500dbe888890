"""The compiler's dependency graph, with the user's own methods marked in it."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ilfate.base.arrays import NONE, Bools, Groups, Ints, distinct
from ilfate.base.graph import Graph, nearest_marked
from ilfate.base.stages import stored
from ilfate.build import Build
from ilfate.builds.manifest import Origin, Role
from ilfate.formats.dgml import Dgml, LinkKind
from ilfate.index import labels
from ilfate.index.mangling import definition_keys, is_compiler_made, is_compiler_made_symbol, symbol_prefixes
from ilfate.queries.why.nodes import definitions_of

HOW_TO_GET_FULL_GRAPH = "publish with 'ilfate publish', which logs every edge"


def has_graph(build: Build) -> bool:
    return Role.SCAN_LOG in build.manifest.files or Role.CODEGEN_LOG in build.manifest.files


def log_of(build: Build) -> Dgml:
    """The scan log serves where there is one: it has the inlined methods, and reasons that name the IL."""
    log = build.logs.scan or build.logs.codegen
    if log is None:
        raise build.lacks(Role.SCAN_LOG, "holds the compiler's reasons")
    return log


class MethodNodes(NamedTuple):
    """Nodes of the log that are methods. An instantiation that runs on shared code has that code's symbol."""

    nodes: Ints
    labels: list[str]
    symbols: list[str]


def method_nodes(build: Build, prefixes: Sequence[str], assemblies: Sequence[str]) -> MethodNodes:
    """Return the methods whose symbol has one of the prefixes, which are some of these assemblies'."""
    log = log_of(build)
    nodes = log.starting_with(prefixes)
    texts = log.labels(nodes)
    if any("__Canon" in text for text in texts):
        concrete = log.starting_with(
            [f"[{name.replace('System.Private.', 'S.P.', 1)}]" for name in assemblies]
        )
        nodes, texts = np.append(nodes, concrete), texts + log.labels(concrete)
    symbols, starts = [labels.method_symbol(text) or "" for text in texts], tuple(prefixes)
    kept = [row for row, symbol in enumerate(symbols) if symbol.startswith(starts)]
    return MethodNodes(nodes[kept], [texts[row] for row in kept], [symbols[row] for row in kept])


@stored
def own_methods(build: Build) -> tuple[Ints, Ints]:
    """Return the nodes of the user's methods, and for each a number that instantiations have in common."""
    inputs, dotnet = build.inputs, build.native.dotnet_version
    own = [entry.name for entry in inputs.entries if entry.origin is Origin.PROJECT]
    found = method_nodes(build, [prefix for name in own for prefix in symbol_prefixes(name, dotnet)], own)

    def is_nameless_own(key: str) -> bool:
        """Where the naming is proven, a symbol that has no method is none. Elsewhere its prefix decides."""
        names = inputs.assemblies_of_symbol(key)
        if is_compiler_made_symbol(key, key) or not set(names) <= set(own):
            return False
        return any(inputs.assembly(name) is None or inputs.source(name).symbols is None for name in names)

    keys, numbers = definition_keys(found.symbols), dict[str, int]()
    methods = np.full(len(keys), NONE, np.int32)
    for row, (key, method) in enumerate(zip(keys, definitions_of(build, found.symbols), strict=True)):
        is_own = is_nameless_own(key) if method is None else method.assembly in own
        if is_own and not (method and is_compiler_made(method.assembly or "", method.name)):
            methods[row] = numbers.setdefault(key, len(numbers))
    return found.nodes[methods != NONE], methods[methods != NONE]


def _ancestors(log: Dgml, nodes: Ints) -> Ints:
    """Return, in order, some nodes and all that lead to them. Unlike a search it costs little if few do."""
    seen = log.graph.mask(nodes)
    while len(nodes):
        parents = log.sources[log.incoming.gather(nodes)]
        nodes = distinct(parents[~seen[parents]])
        seen[nodes] = True
    return np.flatnonzero(seen)


@stored
def _outgoing(build: Build) -> Groups:
    return Groups(log_of(build).sources, log_of(build).node_count, np.int32)


class DependencyGraph(Graph):
    """The part of the log that explains some of its nodes, numbered anew.

    Of an ordinary log that is what leads to them, which is seldom much. A full one is taken whole, since a
    saving lies below them. A `conditional` node is reached only through both of its parents.
    """

    def __init__(self, build: Build, explained: Ints) -> None:
        self.build, self.stages = build, build.stages
        self.log = log = log_of(build)
        if log.is_full:
            self.nodes, self._links = np.arange(log.node_count), np.arange(len(log.targets))
            super().__init__(log.sources, log.targets, log.node_count)
            self.outgoing, self.reversed.outgoing = _outgoing(build), log.incoming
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
        nodes, methods = own_methods(build)
        places = self.nodes.searchsorted(nodes)
        is_here = np.append(self.nodes, NONE)[places] == nodes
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
        return self.log.labels(self.nodes[nodes])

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
