"""What the file would lose with some of its code, or with some of the user's calls."""

import re
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from ilfate.base.arrays import NONE, Bools, Ints
from ilfate.build import Build
from ilfate.index.items import Items
from ilfate.managed.source_lines import SourcePosition
from ilfate.queries.why.chains import Chains
from ilfate.queries.why.graph import DependencyGraph
from ilfate.queries.why.logs import has_graph, reasons_of
from ilfate.queries.why.reasons import Weights

_DICTIONARY = "_GenericDict_"


class CallSaving(NamedTuple):
    estimate: int | None
    position: SourcePosition | None
    lines: int


class Savings:
    """Each answer is None where the build has no graph, or no sizes for its nodes."""

    def __init__(self, build: Build, items: Items) -> None:
        self._build, self._items = build, items

    @cached_property
    def _weighed(self) -> tuple[DependencyGraph, Weights] | None:
        reasons = reasons_of(self._build) if has_graph(self._build) else None
        weights = reasons and reasons.weights()
        return (DependencyGraph(reasons, weights.nodes), weights) if reasons and weights else None

    @property
    def is_exact(self) -> bool:
        """Whether the log has every reason for each node."""
        return self._weighed is not None and self._weighed[0].log.is_full

    def _nodes(self, graph: DependencyGraph, rows: Bools) -> Bools:
        nodes = graph.reasons.item_nodes(
            self._items, np.flatnonzero(rows & graph.reasons.has_node(self._items))
        )
        return np.isin(graph.nodes, nodes[nodes != NONE])

    def _bytes(self, lost: Bools) -> int:
        assert self._weighed is not None
        graph, weights = self._weighed
        return round(int(weights.sizes[lost[graph.explained]].sum()) * weights.scale)

    def without(self, rows: Bools) -> int | None:
        """Return the bytes of some items, and of all that only they need. An ordinary log overstates that."""
        if self._weighed is None:
            return None
        graph = self._weighed[0]
        return self._bytes(graph.tree.reached & ~graph.tree_without(self._nodes(graph, rows)).reached)

    @cached_property
    def _uses(self) -> tuple[Ints, list[str]]:
        """The links out of the user's code, and what each leads to as words joined by underscores."""
        graph = self._weighed and self._weighed[0]
        if not graph:
            return np.empty(0, np.int64), []
        links = np.flatnonzero(graph.own[graph.sources] & ~graph.own[graph.targets])
        targets, places = np.unique(graph.targets[links], return_inverse=True)
        words = [re.sub(r"[.:_+]+", "_", label) for label in graph.labels(targets)]
        return links, [words[place] for place in places.tolist()]

    def without_calls(self, callee: str, within: Bools | None, kept: Bools) -> CallSaving | None:
        """Return what goes with the user's calls that fit a pattern; None if there is none.

        With `within`, only so much goes as some items keep in, since what replaces the calls needs the rest.
        It needs the `kept` items too.
        """
        links, words = self._uses
        fits = [re.search(callee, each) is not None for each in words]
        if self._weighed is None or not any(fits):
            return None
        graph, followed = self._weighed[0], np.ones(len(self._weighed[0].targets), np.bool_)
        # A call of shared generic code has a second link, to the dictionary of its instantiation.
        names = (each.removeprefix(_DICTIONARY).partition("<")[0] for each in words)
        calls = list(zip(graph.sources[links].tolist(), names, strict=True))
        fitting, cut = set(compress(calls, fits)), links[fits]
        along = [
            call in fitting and each.startswith(_DICTIONARY) for call, each in zip(calls, words, strict=True)
        ]
        followed[cut] = followed[links[along]] = False
        chains, estimate = Chains(graph.tree), None
        if graph.log.is_full:
            lost = (
                graph.tree.reached
                & ~graph.search(
                    np.append(graph.roots, np.flatnonzero(self._nodes(graph, kept))),
                    needs_all=graph.conditional,
                    edges=followed,
                ).reached
            )
            if within is not None:
                lost &= ~graph.tree_without(self._nodes(graph, within)).reached
            estimate = self._bytes(lost)
        ends = zip(graph.sources[cut].tolist(), graph.targets[cut].tolist(), strict=True)
        positions = [at for user, used in ends if (at := chains.position(user, chains.nodes[used]))]
        return CallSaving(
            estimate, min(positions, key=lambda at: (at.file, at.line), default=None), len(set(positions))
        )
