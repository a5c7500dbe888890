"""The lines of the user's code that lead to some methods of libraries."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ilfate.base.arrays import NONE, Groups, Ints
from ilfate.build import Build
from ilfate.formats.dgml import LinkKind
from ilfate.formats.ecma335.schema import Table, make_token
from ilfate.managed.positions import Place
from ilfate.managed.resolution import Definition
from ilfate.queries.why.answers import Step
from ilfate.queries.why.chains import Chains
from ilfate.queries.why.graph import DependencyGraph
from ilfate.queries.why.logs import reasons_of

_WORD = 64
_HIDDEN_STEPS = 4


class Line(NamedTuple):
    uses: str | None
    links: list[int]
    reaches: set[int]
    """Places in the list of subjects."""


class Reach:
    """An override is reached from where its object is created, and never from a call of `ToString`."""

    def __init__(self, build: Build, subjects: Sequence[Sequence[Definition]]) -> None:
        reasons = reasons_of(build)
        owned = build.index_of(
            sorted({each.assembly.name for listed in subjects for each in listed})
        ).ownership
        by_method = Groups(reasons.methods(owned) + 1, len(owned.catalog) + 1)

        def nodes_of(method: Definition) -> Ints:
            number = owned.catalog.by_token(method.assembly.name, make_token(Table.MethodDef, method.rid))
            return np.empty(0, np.int64) if number is None else by_method[number + 1]

        found = [np.concatenate([np.empty(0, np.int64), *map(nodes_of, listed)]) for listed in subjects]
        self._graph = graph = DependencyGraph(reasons, np.unique(np.concatenate(found)))
        self._nodes, self._chains = [graph.nodes.searchsorted(each) for each in found], Chains(graph.tree)
        followed = graph.kinds != LinkKind.SECONDARY
        self._above = graph.reversed.search(graph.explained, ends=graph.own, edges=followed).reached
        useful = followed & self._above[graph.targets] & ~graph.own[graph.targets]
        self._inner = useful & ~graph.own[graph.sources]
        self.lines: dict[Place, Line] = {}
        for link in np.flatnonzero(useful & graph.own[graph.sources]).tolist():
            user, used = graph.sources.item(link), self._shown_from(graph.targets.item(link))
            node = None if used is None else self._chains.nodes[used]
            place = Place(self._chains.nodes[user].method, self._chains.position(user, node))
            line = self.lines.setdefault(place, Line(node.name if node else None, [], set()))
            line.links.append(link)
            if node and node.kind == "method" and "::" not in (line.uses or ""):
                self.lines[place] = line._replace(uses=node.name)
        self._spread(list(self.lines.values()))

    def _shown_from(self, node: int) -> int | None:
        """Return the method or type behind the compiler's bookkeeping."""
        graph = self._graph
        for _ in range(_HIDDEN_STEPS):
            if self._chains.shown[node]:
                return node
            if not len(onward := graph.outgoing[node][self._inner[graph.outgoing[node]]]):
                break
            node = graph.targets.item(onward[0])
        return None

    def _spread(self, lines: list[Line]) -> None:
        graph = self._graph
        for start in range(0, len(lines), _WORD):
            bits, batch = np.zeros(graph.count, np.uint64), lines[start : start + _WORD]
            for bit, line in enumerate(batch):
                bits[graph.targets[line.links]] |= np.uint64(1 << bit)
            bits = graph.spread(bits, self._inner)
            for subject, nodes in enumerate(self._nodes):
                word = int(np.bitwise_or.reduce(bits[nodes]))
                for bit, line in enumerate(batch if word else ()):
                    line.reaches.update([subject] * (word >> bit & 1))

    def chains(self, place: Place, subjects: Sequence[int]) -> list[tuple[Step, ...]]:
        """Return the shortest way from a line to each subject."""
        graph, links = self._graph, self.lines[place].links
        search, found = graph.search(graph.targets[links], edges=self._inner), []
        for nodes in (self._nodes[subject] for subject in subjects):
            reached = nodes[search.depth[nodes] != NONE]
            path = graph.path(search.via, end := reached.item(search.depth[reached].argmin()))
            first = next(
                link for link in links if graph.targets[link] == (graph.sources[path[0]] if path else end)
            )
            before = graph.tree.links_to(graph.sources.item(first))[-1:]
            found.append(tuple(self._chains.chain([*before, first, *path])))
        return found
