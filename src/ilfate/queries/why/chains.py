"""Chains of the graph's links, as steps that a person can read."""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import cache, partial
from itertools import chain, compress
from typing import NamedTuple, TypeVar, cast

import numpy as np
from msgspec.structs import replace

from ilfate.backends.nativeaot.inlining import walk_up
from ilfate.base.arrays import NONE, Bools, picked
from ilfate.base.stages import stored
from ilfate.build import Build
from ilfate.builds.manifest import Role
from ilfate.formats.dgml import LinkKind
from ilfate.index import labels
from ilfate.index.fates import Observations, decide
from ilfate.index.mangling import argument_groups, async_part, definition_keys
from ilfate.index.model import FATES, Evidence, Fate
from ilfate.managed.source_lines import SourcePosition
from ilfate.queries.why.answers import Chain, Step
from ilfate.queries.why.graph import SpanningTree
from ilfate.queries.why.nodes import Node, describe, position_of, written_symbols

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
        self.shown = _Memo(self._are_shown)
        """Whether a node is a method, a created type or a virtual call, and not mere bookkeeping."""
        self.nodes = _Memo(self._describe)
        self._call_of, self._user_of = cache(self._find_call), cache(self._find_user)

    def _are_shown(self, nodes: list[int]) -> Iterable[bool]:
        texts = self._labels.of(nodes)
        for text, symbol, is_conditional in zip(
            texts, written_symbols(texts), self._graph.conditional[nodes].tolist(), strict=True
        ):
            yield not is_conditional and bool(symbol or labels.is_created_type(text) or labels.is_slot(text))

    def _describe(self, nodes: list[int]) -> list[Node]:
        return describe(self._graph.build, self._labels.of(nodes), self._graph.own[nodes].tolist())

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
        return not self._all_nodes and (earlier.symbol or earlier.name) == (later.symbol or later.name)

    def steps(self, dependencies: Sequence[Dependency], *, lead_on: bool) -> list[Step]:
        """With `lead_on` each step has the line that leads to the next, and otherwise its first line."""
        nodes = [
            Node(self._labels[node], "node") if self._all_nodes and not self.shown[node] else self.nodes[node]
            for node, *_ in dependencies
        ]
        fates = fates_of(self._graph.build, list(dict.fromkeys(node.symbol for node in nodes if node.symbol)))
        found = []
        for each, node, used in zip(dependencies, nodes, [*nodes[1:], None], strict=False):
            also, place = each.condition or (None, None)
            own, (fate, likely) = self._graph.own.item(each.node), fates.get(node.symbol or "", (None, None))
            position = self.position(each.node, used if lead_on else None) if node.symbol else None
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
        if not (self._all_nodes or labels.is_slot(self._labels[first]) or labels.is_slot(self._labels[half])):
            return None
        half, user = (
            self._call_of(half) if labels.is_slot(self._labels[half]) else (half, self._user_of(half))
        )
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
        return labels.method_symbol(self._labels[node]) is not None and self.shown[node]

    def _find_call(self, slot: int) -> tuple[int, int | None]:
        """Return the slot whose call makes this one needed, and the method that calls it.

        An implementation's slot hangs from both its created type and the interface's slot. Only the
        second leads to a call.
        """
        graph, seen, waiting = self._graph, {slot}, [(slot, slot)]
        for node, called in waiting:
            for parent in self._parents(node):
                above = graph.sources.item(graph.secondaries[parent]) if graph.conditional[parent] else parent
                label = self._labels[above]
                if above == parent and self._is_method(above):
                    return called, above
                if above not in seen and (labels.is_slot(label) or labels.is_dispatch_helper(label)):
                    seen.add(above)
                    waiting.append((above, above if labels.is_slot(label) else called))
        return slot, None

    def _find_user(self, node: int) -> int | None:
        """Return the method that needs a node: one of the user's if it does so directly."""
        direct = filter(self._graph.own.item, self._parents(node))
        above = self._graph.sources[self._tree.links_to(node)][::-1].tolist()
        return next(chain(direct, filter(self._is_method, above)), None)


def fates_of(build: Build, symbols: list[str]) -> dict[str, tuple[Fate, Fate | None]]:
    """Return the fate and the probable one of each instantiation, by the rule for whole methods."""
    found = dict.fromkeys(symbols if len(build.bodies) else (), (Fate.COMPILED, cast("Fate | None", None)))
    gone = list(compress(found, build.bodies.rows_named(symbols) == NONE))
    if gone and (build.native.dotnet_version or 0) >= 11:
        gone = [symbol for symbol in gone if _instantiation(symbol) not in _async_variants(build)]
    if gone:
        verdicts = decide(_observe(build, gone))
        likely = picked([*FATES, None], verdicts.probably)
        found |= zip(gone, zip(picked(FATES, verdicts.fates), likely, strict=True), strict=True)
    return found


def _instantiation(symbol: str) -> tuple[str, str]:
    return definition_keys([symbol])[0], argument_groups(symbol)


@stored
def _async_variants(build: Build) -> set[tuple[str, str]]:
    """The code of such a method lies under another symbol than its own."""
    return {
        _instantiation(each) for each in build.bodies.table.symbols if async_part(each) == "async_variant"
    }


def _observe(build: Build, symbols: list[str]) -> Observations:
    all_ = np.ones(len(symbols), np.bool_)
    found = Observations(all_)
    if build.record is not None:
        inlined, possible = build.record.observe_symbols(symbols, build.record.inlined[0])
        generated, may_be = build.record.observe_symbols(symbols, build.record.tables.roots.methods)
        found = Observations(
            all_, scanned=all_, generated=generated, inlined=inlined, never_inlined=~(possible | may_be)
        )
        if (generated | (inlined & ~may_be) | ~(possible | may_be)).all():
            return found
    if Role.CODEGEN_LOG not in build.manifest.files:
        return found
    generated = in_codegen_log(build, symbols)
    # Asking may have shown that the codegen log is another build's.
    if Role.CODEGEN_LOG in build.native.left_out:
        return found
    if (scan := build.logs.scan) is None:
        return replace(found, generated=generated)
    nodes, absorbed = scan.find(symbols), ~all_
    rows = np.flatnonzero(~generated & (nodes != NONE) & (all_ if found.inlined is None else ~found.inlined))
    absorbed[rows], causes = walk_up(scan, partial(in_codegen_log, build), nodes[rows], build.inputs)
    pairs = zip(rows.tolist(), causes, strict=True)
    obstacles = {row: Evidence("scan_log", cause) for row, cause in pairs if cause}
    return replace(found, scanned=all_, generated=generated, absorbed=absorbed, obstacles=obstacles)


def in_codegen_log(build: Build, texts: Sequence[str]) -> Bools:
    """A method without a body is in the log only if it was folded, so the mstat can often answer for it."""
    has_body = np.not_equal(build.bodies.rows_named(texts), NONE)
    others = list(compress(texts, ~has_body))
    if (folded := _folded_methods(build)) and written_symbols(others) == others:
        methods = (found and found.identity for found in build.inputs.locate_symbols(others))
        if all(method and (method.type, method.name) not in folded for method in methods):
            return has_body
    return has_body if (log := build.logs.codegen) is None else log.has(texts)


@stored
def _folded_methods(build: Build) -> set[tuple[str, str]]:
    return {(fold.loser.type, fold.loser.name) for fold in build.folds.within()}
