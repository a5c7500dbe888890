"""Walks over directed graphs whose nodes and edges are row numbers."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ilfate.base.arrays import NONE, Bools, Groups, Ints, Words, flags


class Search(NamedTuple):
    """What a breadth-first search found: a forest of shortest paths from its starts."""

    depth: Ints
    """For each node, the number of edges from the nearest start, or `NONE` if it was not reached."""
    via: Ints
    """For each node, the edge by which it was reached; `NONE` for a start too."""

    @property
    def reached(self) -> Bools:
        return self.depth >= 0


class Graph:
    """Edge `i` leads from `sources[i]` to `targets[i]`. Nodes are `range(count)`."""

    def __init__(self, sources: Ints, targets: Ints, count: int) -> None:
        self.sources = sources
        self.targets = targets
        self.count = count

    @cached_property
    def outgoing(self) -> Groups:
        """The edges out of each node."""
        return Groups(self.sources, self.count)

    @property
    def incoming(self) -> Groups:
        """The edges into each node."""
        return self.reversed.outgoing

    @cached_property
    def reversed(self) -> "Graph":
        """The same edges, under the same numbers, pointing the other way."""
        return Graph(self.targets, self.sources, self.count)

    def mask(self, nodes: Ints | Sequence[int]) -> Bools:
        """Return a flag for each node of the graph, set for the given ones."""
        return flags(nodes, self.count)

    def search(
        self,
        starts: Ints,
        *,
        removed: Bools | None = None,
        ends: Bools | None = None,
        needs_all: Bools | None = None,
        edges: Bools | None = None,
    ) -> Search:
        """Return all that `starts` reach. Of paths of one length, the earlier start and edge win.

        A `removed` node is never reached. One of `ends` is reached but not left. A `needs_all` node is
        reached only once every edge into it has been followed. `edges` flags those that may be followed.
        """
        depth = np.full(self.count, NONE, dtype=np.int32)
        via = np.full(self.count, NONE, dtype=np.int32)
        unseen = np.ones(self.count, dtype=np.bool_) if removed is None else ~removed
        waiting = None if needs_all is None else np.bincount(self.targets, minlength=self.count) * needs_all
        frontier, level = starts[unseen[starts]], 0
        frontier = frontier[np.sort(np.unique(frontier, return_index=True)[1])]
        while len(frontier):
            depth[frontier], unseen[frontier] = level, False
            followed = self.outgoing.gather(frontier if ends is None else frontier[~ends[frontier]])
            if edges is not None:
                followed = followed[edges[followed]]
            followed = followed[unseen[self.targets[followed]]]
            if waiting is not None:
                np.subtract.at(waiting, self.targets[followed], 1)
                followed = followed[waiting[self.targets[followed]] <= 0]
            found = self.targets[followed]
            # Of several writes to one cell the last stays, so write the first edge last.
            via[found[::-1]] = followed[::-1]
            frontier, level = found[via[found] == followed], level + 1
        return Search(depth, via)

    def spread(self, bits: Words, edges: Bools) -> Words:
        """Return for each node the union of the bits of all that lead to it: 64 searches at once."""
        bits, frontier = bits.copy(), np.flatnonzero(bits)
        while len(frontier):
            followed = self.outgoing.gather(frontier)
            followed = followed[edges[followed]]
            news = bits[self.sources[followed]] & ~bits[self.targets[followed]]
            np.bitwise_or.at(bits, self.targets[followed[news > 0]], news[news > 0])
            frontier = np.unique(self.targets[followed[news > 0]])
        return bits

    def path(self, via: Ints, node: int) -> list[int]:
        """Return the edges, in order, by which `via` leads from a start to a node."""
        edges: dict[int, None] = {}
        while (edge := int(via[node])) != NONE and edge not in edges:
            edges[edge] = None
            node = int(self.sources[edge])
        return list(edges)[::-1]

    def parents(self, via: Ints) -> Ints:
        """Return the source of each node's edge in `via`, or `NONE` where it has none."""
        return np.append(self.sources, np.int32(NONE))[via]


def nearest_marked(parents: Ints, marked: Bools) -> Ints:
    """Return, for each node, the first marked one met by following `parents`, itself included.

    The answer is `NONE` where the parents run out, or go round in a circle, before that.
    """
    count = len(parents)
    nearest, spare = np.arange(count), np.empty(count, np.int64)
    np.copyto(nearest, parents, where=~marked & (parents != NONE))
    # Each round doubles the distance jumped.
    for _ in range(count.bit_length()):
        nearest, spare = nearest.take(nearest, out=spare, mode="clip"), nearest
        if np.array_equal(nearest, spare):
            break
    found = nearest.astype(np.int32)
    found[~marked.take(nearest)] = NONE
    return found
