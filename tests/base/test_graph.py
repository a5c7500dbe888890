import random

import numpy as np
import pytest

from ilfate.base.arrays import NONE
from ilfate.base.dominators import retained_weights
from ilfate.base.graph import Graph, nearest_marked


def random_graph(generator):
    count = generator.randrange(1, 40)
    edges = [(generator.randrange(count), generator.randrange(count)) for _ in range(generator.randrange(90))]
    sources, targets = (np.array([edge[side] for edge in edges], dtype=np.int32) for side in (0, 1))
    return Graph(sources, targets, count), edges


def flags(generator, count, share):
    return np.array([generator.random() < share for _ in range(count)], dtype=bool)


@pytest.mark.parametrize("seed", range(150))
def test_search_agrees_with_a_plain_fixed_point(seed):
    generator = random.Random(seed)
    graph, edges = random_graph(generator)
    removed, ends, needs_all = (flags(generator, graph.count, 0.15) for _ in range(3))
    usable = flags(generator, len(edges), 0.9)
    starts = generator.choices(range(graph.count), k=3)

    depth = {node: 0 for node in starts if not removed[node]}
    for level in range(1, graph.count + 1):
        before = dict(depth)
        for node in set(range(graph.count)) - set(before):
            arrived = [
                a in before and not ends[a] and usable[i] for i, (a, b) in enumerate(edges) if b == node
            ]
            if any(arrived) and not removed[node] and (all(arrived) or not needs_all[node]):
                depth[node] = level

    found = graph.search(np.array(starts), removed=removed, ends=ends, needs_all=needs_all, edges=usable)
    assert found.depth.tolist() == [depth.get(node, NONE) for node in range(graph.count)]
    for node in depth:
        path = [edges[edge] for edge in graph.path(found.via, node)]
        visited = [source for source, _ in path] + [node]
        assert len(path) == depth[node]
        assert visited[0] in starts
        assert [target for _, target in path] == visited[1:]


def test_the_earlier_start_wins_a_tie():
    graph = Graph(np.array([0, 1]), np.array([2, 2]), 3)
    assert graph.search(np.array([0, 1])).via[2] == 0
    assert graph.search(np.array([1, 0])).via[2] == 1


@pytest.mark.parametrize("seed", range(150))
def test_nearest_marked_agrees_with_walking_even_round_circles(seed):
    generator = random.Random(seed)
    count = generator.randrange(1, 70)
    chain = seed % 2
    parents = [node - 1 if chain else generator.randrange(-1, count) for node in range(count)]
    marked = flags(generator, count, 0.05)

    def walk(node):
        for _ in range(count):
            if node == NONE or marked[node]:
                return node
            node = parents[node]
        return NONE

    assert nearest_marked(np.array(parents), marked).tolist() == [walk(node) for node in range(count)]


@pytest.mark.parametrize("seed", range(200))
def test_retained_weights_equal_what_one_search_per_group_loses(seed):
    generator = random.Random(seed)
    graph, _ = random_graph(generator)
    needs_all = flags(generator, graph.count, 0.25)
    groups = np.array([generator.choice((NONE, generator.randrange(9))) for _ in range(graph.count)])
    weights = np.array([generator.randrange(1000) for _ in range(graph.count)])
    starts = np.array(generator.choices(range(graph.count), k=3))

    def weight(removed):
        return weights[graph.search(starts, removed=removed, needs_all=needs_all).reached].sum()

    expected = [weight(None) - weight(groups == group) for group in range(groups.max() + 1)]
    assert retained_weights(graph, starts, needs_all, groups, weights).tolist() == expected
