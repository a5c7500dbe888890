"""The reasons of the Native AOT compiler, whose log names a node by its label."""

from collections.abc import Sequence

import numpy as np

from ilfate.backends.nativeaot.observations import catalog_prefixes, logged_methods
from ilfate.backends.sizes import sized_items
from ilfate.base.arrays import NONE, Bools, Ints
from ilfate.base.graph import nearest_marked
from ilfate.base.stages import stored
from ilfate.build import Build
from ilfate.builds.manifest import Origin, Role
from ilfate.formats.dgml import Dgml
from ilfate.index import labels
from ilfate.index.items import ItemKind, Items
from ilfate.index.mangling import (
    definition_keys,
    is_compiler_made,
    is_compiler_made_symbol,
    symbol_prefixes,
)
from ilfate.index.model import Fate
from ilfate.index.ownership import Ownership
from ilfate.queries.why.compiled_fates import fates_of
from ilfate.queries.why.graph import DependencyGraph
from ilfate.queries.why.nodes import (
    Node,
    definitions_of,
    describe,
    log_of,
    method_nodes,
    written_symbols,
)
from ilfate.queries.why.reasons import NodeRole, Reasons, Weights

# The first is a packed copy of what other rows count, and the second does not shrink with the code.
_NOT_TABLES = (ItemKind.DEHYDRATED_DATA, ItemKind.RESOURCES)


class CompilerReasons(Reasons):
    log: Dgml

    def __init__(self, build: Build) -> None:
        super().__init__(build)
        self.log = log_of(build)
        self.kind = "scan" if self.log is build.logs.scan else "codegen"

    def labels(self, nodes: Ints) -> list[str]:
        return self.log.labels(nodes)

    def roles(self, nodes: Ints, texts: Sequence[str]) -> list[NodeRole]:
        return [
            "method" if symbol else _role(text)
            for text, symbol in zip(texts, written_symbols(texts), strict=True)
        ]

    def describe(self, nodes: Ints, texts: Sequence[str], own: Sequence[bool]) -> list[Node]:
        return describe(self.build, texts, own)

    def fates(self, nodes: Sequence[Node]) -> list[tuple[Fate | None, Fate | None]]:
        found = fates_of(self.build, list(dict.fromkeys(node.symbol for node in nodes if node.symbol)))
        return [found.get(node.symbol or "", (None, None)) for node in nodes]

    def own_methods(self) -> tuple[Ints, Ints]:
        return _own_methods(self.build)

    def methods(self, owned: Ownership) -> Ints:
        return _methods_of_nodes(self.log, owned)

    def weights(self) -> Weights | None:
        return _weights(self.build) if self.build.native.has(Role.MSTAT) else None

    def has_node(self, items: Items) -> Bools:
        return items.has_symbol

    def item_nodes(self, items: Items, rows: Ints) -> Ints:
        return _item_nodes(self.log, items.first_symbols[rows])

    def earlier(self, graph: DependencyGraph, old: Build, items: Items, added: Bools) -> tuple[Bools, Bools]:
        if (log := old.logs.scan if self.kind == "scan" else old.logs.codegen) is not None:
            return _by_graph(graph, self.log, log)
        new = self.item_nodes(items, np.flatnonzero(added & items.has_symbol))
        return _by_bodies(graph, self.log, np.flatnonzero(np.isin(graph.nodes, new)))


def _role(label: str) -> NodeRole:
    if labels.is_created_type(label) or labels.is_slot(label):
        return "type" if labels.is_created_type(label) else "virtual_call"
    return "dispatch" if labels.is_dispatch_helper(label) else "node"


@stored
def _own_methods(build: Build) -> tuple[Ints, Ints]:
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


def _item_nodes(log: Dgml, symbols: Sequence[str]) -> Ints:
    """Return the node for each label of the mstat, or `NONE`."""
    nodes = log.find(symbols)
    # The scan knows a constant array's data only by the handle of its field.
    missing = np.flatnonzero(nodes == NONE)
    nodes[missing] = log.find([f"__RuntimeFieldHandle_{symbols[row]}" for row in missing.tolist()])
    return nodes


@stored
def _weights(build: Build) -> Weights:
    items = sized_items(build)
    labelled = items.has_symbol
    nodes = _item_nodes(log_of(build), items.first_symbols[np.flatnonzero(labelled)])
    sizes = items.sizes[labelled]
    tables = items.sizes[~labelled & ~items.of_kind(*_NOT_TABLES)].sum()
    return Weights(nodes[nodes != NONE], sizes[nodes != NONE], 1 + int(tables) / max(int(sizes.sum()), 1))


def _methods_of_nodes(log: Dgml, owned: Ownership) -> Ints:
    """Return the method of each node, or `NONE` where it is none, or could be any of a pool."""
    found = np.full(log.node_count, NONE, np.int32)
    nodes, methods = logged_methods(log, owned, catalog_prefixes(owned.catalog))
    alone = owned.pool_sizes[methods] == 1
    found[nodes[alone]] = methods[alone]
    # The mstat tells overloads apart where their symbols do not.
    bodies = np.flatnonzero(np.append(~owned.shares, False)[owned.holders])
    nodes = log.find([owned.bodies.names[body] or "?" for body in bodies.tolist()])
    found[nodes[nodes != NONE]] = owned.holders[bodies[nodes != NONE]]
    return found


def _by_graph(graph: DependencyGraph, log: Dgml, old: Dgml) -> tuple[Bools, Bools]:
    """Return which nodes on the chains the old graph has, and which of those are parts of the program."""
    above, via = ~graph.conditional, graph.tree.via
    if log.is_full:
        followed = graph.conditional[graph.targets]
        followed[via[via != NONE]] = True
        above &= graph.reversed.search(graph.explained, edges=followed).reached
    nodes = np.flatnonzero(above)
    nodes = nodes[old.may_have(log.fingerprints(graph.nodes[nodes]))]
    texts = graph.labels(nodes)
    rows = np.flatnonzero(old.has(texts))
    # Many bookkeeping nodes share a label, so only the others can be known to be old.
    certain = [row for row in rows.tolist() if labels.is_of_program(texts[row])]
    return graph.mask(nodes[rows]), graph.mask(nodes[certain])


def _by_bodies(graph: DependencyGraph, log: Dgml, added: Ints) -> tuple[Bools, Bools]:
    """The same without the old graph: a node is taken to be as old as the nearest body above it."""
    is_added = graph.mask(added)
    settled = np.isin(graph.nodes, log.find(list(filter(None, graph.build.bodies.names)))) & ~is_added
    nearest = nearest_marked(graph.tree.parents, settled | is_added)
    return (nearest == NONE) | settled[nearest], settled
