"""Which groups of nodes each node cannot be reached without.

Where some nodes need all their parents, dominators form no tree. So each node gets a set: the
intersection of its parents' sets, or their union if it needs them all. Few distinct sets occur, so a
node holds only its set's number, and each pair of sets is combined once per round.
"""

import operator
from collections.abc import Callable

import numpy as np

from ilfate.base.arrays import NONE, Bools, Ints
from ilfate.base.graph import Graph

_UNREACHED, _EMPTY = 0, 1


class _Sets:
    """Sets of groups as the bits of an integer, numbered as they turn up."""

    def __init__(self) -> None:
        self.bits = [-1, 0]
        self._numbers = {-1: _UNREACHED, 0: _EMPTY}

    def number(self, bits: int) -> int:
        number = self._numbers.setdefault(bits, len(self.bits))
        if number == len(self.bits):
            self.bits.append(bits)
        return number

    def combine(self, left: Ints, right: Ints, join: Callable[[int, int], int]) -> Ints:
        pairs, places = np.unique(left << 32 | right, return_inverse=True)
        bits = self.bits
        joined = [self.number(join(bits[pair >> 32], bits[pair & 0xFFFFFFFF])) for pair in pairs.tolist()]
        return np.array(joined, dtype=np.int64)[places]

    def fold(self, nodes: Ints, sets: Ints, join: Callable[[int, int], int]) -> tuple[Ints, Ints]:
        """Return each distinct node, and the join of all the sets that stand beside it."""
        packed = np.sort(nodes.astype(np.int64) << 32 | sets)
        packed = packed[np.diff(packed, prepend=-1) != 0]
        nodes, sets = packed >> 32, packed & 0xFFFFFFFF
        while len(repeats := np.flatnonzero(nodes[1:] == nodes[:-1])):
            # Every other entry of a node's run takes in the one after it.
            left = repeats[(repeats - np.searchsorted(nodes, nodes[repeats])) % 2 == 0]
            sets[left] = self.combine(sets[left], sets[left + 1], join)
            nodes, sets = np.delete(nodes, left + 1), np.delete(sets, left + 1)
        return nodes, sets


def retained_weights(graph: Graph, starts: Ints, needs_all: Bools, groups: Ints, weights: Ints) -> Ints:
    """Return, for each group, the weight of all that `starts` would no longer reach without its nodes.

    `groups` has a number from 0, or `NONE`, for each node. The answer is that of one `Graph.search` per
    group, at the cost of a few in all.
    """
    sets = _Sets()
    count = int(groups.max(initial=NONE)) + 1
    own = np.array([*(sets.number(1 << group) for group in range(count)), _EMPTY], dtype=np.int64)[groups]
    state = np.full(graph.count, _UNREACHED, dtype=np.int64)
    state[starts] = own[starts]
    changed, is_start = starts, graph.mask(starts)
    while len(changed):
        edges = graph.outgoing.gather(changed)
        targets, offered = graph.targets[edges], state[graph.sources[edges]]
        conditional = needs_all[targets]
        news = ~conditional & (offered != state[targets]) & (state[targets] != own[targets])
        plain = targets[news]
        either = sets.fold(np.tile(plain, 2), np.append(offered[news], state[plain]), operator.and_)
        edges = graph.incoming.gather(targets[conditional & ~is_start[targets]])
        both = sets.fold(graph.targets[edges], state[graph.sources[edges]], operator.or_)
        nodes, found = np.append(either[0], both[0]), np.append(either[1], both[1])
        grouped = np.flatnonzero(own[nodes] != _EMPTY)
        found[grouped] = sets.combine(found[grouped], own[nodes[grouped]], operator.or_)
        changed = nodes[found != state[nodes]]
        state[nodes] = found
    return _spread(sets, np.bincount(state, weights, len(sets.bits)).astype(np.int64), count)


def _spread(sets: _Sets, weights: Ints, count: int) -> Ints:
    """Add each set's weight to every group in it."""
    totals = [0] * count
    for bits, weight in zip(sets.bits, weights.tolist(), strict=True):
        while weight and bits > 0:
            group = bits.bit_length() - 1
            totals[group] += weight
            bits ^= 1 << group
    return np.array(totals, dtype=np.int64)
