"""Chains of the graph's links, as steps that a person can read."""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple, TypeVar

from ilfate.base.arrays import NONE
from ilfate.formats.dgml import LinkKind
from ilfate.index.mangling import async_part
from ilfate.managed.source_lines import SourcePosition
from ilfate.queries.why.answers import Chain, Step
from ilfate.queries.why.graph import SpanningTree
from ilfate.queries.why.nodes import Node, position_of
from ilfate.queries.why.reasons import NodeRole

_T = TypeVar("_T")

# These reasons lead on from a hidden node, and say less than the one that led to it.
_BOOKKEEPING = {
    "reloc",
    "Primary",
    "Secondary",
    "Instance method on a constructed type",
    "Canonical method",
    "Canonically equivalent virtual method use",
    "Dictionary contents",
    "Dictionary dependency",
    "Generic dictionary dependency",
    "Non-unboxing method",
    "Implied",
}


class _Memo(dict[int, _T]):
    """Values by node, which are far cheaper to make many at a time."""

    def __init__(self, make: Callable[[list[int]], Iterable[_T]]) -> None:
        self._make = make

    def of(self, nodes: Sequence[int]) -> list[_T]:
        if new := [node for node in dict.fromkeys(nodes) if node not in self]:
            self.update(zip(new, self._make(new), strict=True))
        return [self[node] for node in nodes]

    def __missing__(self, node: int) -> _T:
        return self.of([node])[0]


class Dependency(NamedTuple):
    """A step before it is named. `parent` is the position of the one that needs it, or `NONE`."""

    node: int
    parent: int
    reason: str
    condition: tuple[str, SourcePosition | None] | None


class Chains:
    """The tree explains whatever stands beside a chain, such as the second half of a condition."""

    def __init__(self, tree: SpanningTree, *, all_nodes: bool = False) -> None:
        self._tree, self._graph, self._all_nodes = tree, tree.graph, all_nodes
        self._labels = _Memo(tree.graph.labels)
        self.roles, self.nodes = _Memo(self._find_roles), _Memo(self._describe)
        self.shown = _Memo(lambda nodes: (role not in ("node", "dispatch") for role in self.roles.of(nodes)))
        """Whether a node is a method, a type or a virtual call, and not mere bookkeeping."""
        self._call_of, self._user_of = cache(self._find_call), cache(self._find_user)

    def _find_roles(self, nodes: list[int]) -> Iterable[NodeRole]:
        graph = self._graph
        roles = graph.reasons.roles(graph.nodes[nodes], self._labels.of(nodes))
        return ("node" if graph.conditional[node] else role for node, role in zip(nodes, roles, strict=True))

    def _describe(self, nodes: list[int]) -> list[Node]:
        graph = self._graph
        return graph.reasons.describe(graph.nodes[nodes], self._labels.of(nodes), graph.own[nodes].tolist())

    def _is_slot(self, node: int) -> bool:
        return self.roles[node] == "virtual_call"

    def position(self, user: int, used: Node | None) -> SourcePosition | None:
        """Return the line at which one of the user's methods uses something, or else its first."""
        return position_of(self._graph.build, self.nodes[user], used) if self._graph.own[user] else None

    def chain(self, links: list[int]) -> Chain:
        """Return the steps of links that lead from a root to a node."""
        dependencies, _ = self.follow(links, [self._graph.targets.item(links[-1])])
        return Chain(self.steps(dependencies, lead_on=True))

    def follow(self, links: list[int], ends: Container[int]) -> tuple[list[Dependency], dict[int, int]]:
        """Return the steps along links of which each comes after its parent, and each visible node's step."""
        graph, found, steps = self._graph, list[Dependency](), dict[int, int]()
        sources, targets = graph.sources[links].tolist(), graph.targets[links].tolist()
        plain = [node for node in targets if not graph.conditional.item(node)]
        pairs = zip(plain, self.shown.of(plain), strict=True)
        visible = {node for node, is_shown in pairs if is_shown or self._all_nodes or node in ends}
        self.nodes.of(sorted(visible))
        # What a hidden node passes on: the step above it, the best reason since, and any condition.
        passed: dict[int, tuple[int, str | None, tuple[str, SourcePosition | None] | None]] = {}
        for link, source, target in zip(links, sources, targets, strict=True):
            parent, best, condition = passed.get(source) or (steps.get(source, NONE), None, None)
            reason = graph.reason(link)
            if best is None or (parent != NONE and (reason not in _BOOKKEEPING or best in _BOOKKEEPING)):
                best = reason
            if target not in visible:
                passed[target] = parent, best, self._condition(link) or condition
            elif parent == NONE or condition or not self._is_same(found[parent].node, target):
                steps[target] = len(found)
                found.append(Dependency(target, parent, best, condition))
            else:
                steps[target] = parent
        return found, steps

    def _is_same(self, one: int, other: int) -> bool:
        """An instantiation and the shared code that it runs on make one step, and so do their slots."""
        earlier, later = self.nodes[one], self.nodes[other]
        if earlier.kind == later.kind == "virtual_call":
            return not self._all_nodes and earlier.member == later.member
        if earlier.name == later.name and any(async_part(node.symbol or "") for node in (earlier, later)):
            return not self._all_nodes
        is_one = (earlier.symbol or earlier.name) == (later.symbol or later.name)
        return not self._all_nodes and is_one and (bool(earlier.symbol) or earlier.method == later.method)

    def steps(self, dependencies: Sequence[Dependency], *, lead_on: bool) -> list[Step]:
        """With `lead_on` each step has the line that leads to the next, and otherwise its first line."""
        nodes = [
            Node(self._labels[node], "node") if self._all_nodes and not self.shown[node] else self.nodes[node]
            for node, *_ in dependencies
        ]
        fates = self._graph.reasons.fates(nodes)
        found = []
        for each, node, used, (fate, likely) in zip(
            dependencies, nodes, [*nodes[1:], None], fates, strict=False
        ):
            also, place = each.condition or (None, None)
            own = self._graph.own.item(each.node)
            position = self.position(each.node, used if lead_on else None) if node.kind == "method" else None
            found.append(
                Step(node.name, node.kind, each.reason, also, place, node.method, own, fate, likely, position)
            )
        return found

    def _condition(self, link: int) -> tuple[str, SourcePosition | None] | None:
        """Return the other half of the condition that a link leads into, if it is about a virtual call."""
        graph, node = self._graph, self._graph.targets.item(link)
        other = (graph.secondaries if graph.kinds.item(link) == LinkKind.PRIMARY else graph.primaries).item(
            node
        )
        if other == NONE:
            return None
        first, half = graph.sources.item(link), graph.sources.item(other)
        if not (self._all_nodes or self._is_slot(first) or self._is_slot(half)):
            return None
        half, user = self._call_of(half) if self._is_slot(half) else (half, self._user_of(half))
        needed = self.nodes[half]
        called = "may be called" if user is None else "is called"
        text = f"{needed.name} " + {"virtual_call": called, "type": "is created"}.get(
            needed.kind, "is needed"
        )
        return (
            (text, None)
            if user is None
            else (f"{text} in {self.nodes[user].name}", self.position(user, needed))
        )

    def _parents(self, node: int) -> list[int]:
        """Return the nodes that need one, the user's methods first."""
        graph, reached = self._graph, self._tree.reached
        parents = filter(reached.item, graph.sources[graph.incoming[node]].tolist())
        return sorted(parents, key=graph.own.item, reverse=True)

    def _is_method(self, node: int) -> bool:
        return self.roles[node] == "method"

    def _find_call(self, slot: int) -> tuple[int, int | None]:
        """Return the slot whose call makes this one needed, and the method that calls it.

        An implementation's slot hangs from both its created type and the interface's slot. Only the
        second leads to a call.
        """
        graph, seen, waiting = self._graph, {slot}, [(slot, slot)]
        for node, called in waiting:
            for parent in self._parents(node):
                above = graph.sources.item(graph.secondaries[parent]) if graph.conditional[parent] else parent
                if above == parent and self._is_method(above):
                    return called, above
                if above not in seen and self.roles[above] in ("virtual_call", "dispatch"):
                    seen.add(above)
                    waiting.append((above, above if self._is_slot(above) else called))
        return slot, None

    def _find_user(self, node: int) -> int | None:
        """Return the method that needs a node: one of the user's if it does so directly."""
        direct = filter(self._graph.own.item, self._parents(node))
        above = self._graph.sources[self._tree.links_to(node)][::-1].tolist()
        return next(chain(direct, filter(self._is_method, above)), None)
