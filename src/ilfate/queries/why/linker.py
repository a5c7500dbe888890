"""The reasons of ILLink, in whose graph a node is a definition of a shipped assembly."""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ilfate.backends.sizes import sized_items
from ilfate.backends.trimmed.graph import COPIED, LinkerGraph, NodeKind
from ilfate.base.arrays import NONE, Bools, Ints, flags, picked
from ilfate.base.graph import Graph
from ilfate.base.stages import stage, stored
from ilfate.build import Build
from ilfate.builds.manifest import Origin
from ilfate.formats.dgml import LinkKind
from ilfate.formats.ecma335.schema import RID_MASK, Table, make_token
from ilfate.formats.signatures import NamedType, Variables
from ilfate.index.items import Items, ModuleSignatures
from ilfate.index.model import FATES, Fate
from ilfate.index.ownership import Ownership
from ilfate.managed.display import full_type_name
from ilfate.managed.resolution import Definition
from ilfate.queries.why.graph import DependencyGraph
from ilfate.queries.why.nodes import Member, Node
from ilfate.queries.why.reasons import NodeRole, Reasons, SubjectNodes, Weights
from ilfate.queries.why.subjects import Subject

_ROLES: list[NodeRole] = ["node", "method", "type", "root", "type", "virtual_call", "node"]


class LinkerReasons(Reasons):
    log: LinkerGraph
    kind = "linker"

    def __init__(self, build: Build, graph: LinkerGraph) -> None:
        super().__init__(build)
        assert build.precompiled is not None
        self.log, self._shipped = graph, build.precompiled.shipped
        self._starts = dict(zip(graph.assemblies, graph.starts, strict=False))

    def labels(self, nodes: Ints) -> list[str]:
        kinds = picked(list(NodeKind), self.log.node_kinds[nodes])
        return [
            f"{kind.name.lower()} {self._node(node).name}"
            for kind, node in zip(kinds, nodes.tolist(), strict=True)
        ]

    def roles(self, nodes: Ints, texts: Sequence[str]) -> list[NodeRole]:
        return picked(_ROLES, self.log.node_kinds[nodes])

    def describe(self, nodes: Ints, texts: Sequence[str], own: Sequence[bool]) -> list[Node]:
        return list(map(self._node, nodes.tolist()))

    @stage
    def _node(self, node: int) -> Node:
        log, kind, subject = self.log, self.log.node_kinds.item(node), self.log.subjects.item(node)
        if subject >= log.starts[-1]:
            text = [*log.descriptors, "the roots"][subject - log.starts[-1]]
            return Node(text.removeprefix("resource ").partition(", Version=")[0], "root")
        place = bisect_right(log.starts, subject) - 1
        assembly, owner = self._shipped.assembly(log.assemblies[place]), subject - log.starts[place]
        assert assembly is not None
        if not owner:
            return Node(assembly.name, "node")
        if owner > assembly.method_count:
            name = assembly.type_names[owner - assembly.method_count]
            names = assembly.generic_parameters.get(
                make_token(Table.TypeDef, owner - assembly.method_count), ()
            )
            member: Member = name, None if kind == NodeKind.CREATED else "", None
            return Node(full_type_name(NamedType(name), Variables(names)), "type", member)
        found = Definition(assembly, owner)
        # Pairing the framework with its originals takes long, and only a token would be gained.
        is_framework = self.build.inputs.entry(assembly.name).origin is Origin.FRAMEWORK
        home, rid = found if is_framework else self._shipped.original(found)
        method = home.identity(rid)
        method = (
            replace(method, token=None) if is_framework and self._shipped.has_original(home.name) else method
        )
        member = method.type, method.name, method.signature
        if kind == NodeKind.SLOT:
            return Node(str(method), "virtual_call", member)
        return Node(str(method), "method" if kind == NodeKind.METHOD else "node", member, (), method)

    def fates(self, nodes: Sequence[Node]) -> list[tuple[Fate | None, Fate | None]]:
        index = self.build.application_index

        def fate(node: Node) -> Fate | None:
            number = node.method and index.catalog.by_token(node.method.assembly, node.method.token or 0)
            return None if number is None else FATES[index.fates(np.array([number])).item()]

        return [(fate(node), None) for node in nodes]

    def own_methods(self) -> tuple[Ints, Ints]:
        log, entry = self.log, self.build.inputs.entry
        runs = zip(log.assemblies, log.starts, log.method_counts, strict=False)
        own = [
            start + 1 + np.arange(count)
            for name, start, count in runs
            if entry(name).origin is Origin.PROJECT
        ]
        nodes = np.concatenate([np.empty(0, np.int64), *own])
        return nodes, np.arange(len(nodes))

    def methods(self, owned: Ownership) -> Ints:
        found = np.full(self.log.node_count, NONE)
        for name, first in zip(owned.catalog.assemblies, owned.catalog.starts, strict=False):
            if name in self._starts:
                rids = self._shipped.pairs(name).original[1:]
                found[self._starts[name] + 1 + np.arange(len(rids))] = first + rids - 1
        return found

    @stored
    def weights(self) -> Weights:
        items, deployment = sized_items(self.build), self.build.manifest.deployment
        assert deployment is not None
        rows, scale = np.flatnonzero(self.has_node(items)), deployment.stored_share
        return Weights(self.item_nodes(items, rows), items.sizes[rows], scale)

    def has_node(self, items: Items) -> Bools:
        return items.of_types(lambda each: each.assembly in self._starts)

    def item_nodes(self, items: Items, rows: Ints) -> Ints:
        """What several types share counts for their assembly, and so does the code of an instantiation."""
        assert isinstance(items.heap, ModuleSignatures) and items.heap.assemblies == self.log.assemblies
        starts = np.array([self._starts.get(each.assembly or "", NONE) for each in items.types])
        methods, types = items.signatures[rows], items.owners[rows]
        counts = np.array([0, *self.log.method_counts])[types >> 32]
        owners = np.select(
            [methods >> 32 > 0, types >> 32 > 0], [methods & RID_MASK, counts + (types & RID_MASK)]
        )
        found: Ints = starts[items.type_rows[rows]] + owners
        return found

    def earlier(self, graph: DependencyGraph, old: Build, items: Items, added: Bools) -> tuple[Bools, Bools]:
        log, kinds = self.log, self.log.node_kinds
        existed = graph.mask(self.item_nodes(items, np.flatnonzero(self.has_node(items) & ~added)))[
            log.subjects
        ]
        # A type that was there may not have been created.
        constructors = log.is_for("InstantiatedByCtor")
        existed[log.targets[constructors]] = False
        existed[log.targets[constructors & existed[log.sources]]] = True
        return existed, existed & np.isin(kinds, (NodeKind.METHOD, NodeKind.TYPE, NodeKind.CREATED))

    def saved_by_trimming(self, assemblies: Sequence[str]) -> int:
        """Return the bytes that only being copied whole keeps, in some assemblies and elsewhere."""
        log, weights = self.log, self.weights()
        inside = flags([], log.node_count)
        for name in assemblies:
            inside[self._starts[name] : log.starts[log.assemblies.index(name) + 1]] = True
        is_member = log.is_for(COPIED) & inside[log.targets]
        graph = Graph(log.sources, log.targets, log.node_count)
        roots, conditional = (
            np.flatnonzero(~graph.mask(log.targets)),
            graph.mask(log.targets[log.kinds == LinkKind.PRIMARY]),
        )
        reached = graph.search(roots, needs_all=conditional, edges=~is_member).reached
        return round(int(weights.by_node(log.node_count)[~reached].sum()) * weights.scale)


class ShippedContents:
    """What a trimmed build has of a subject. IL has no instantiations, so one stands for its definition."""

    def __init__(self, build: Build, subject: Subject, reasons: Reasons | None) -> None:
        assert build.precompiled is not None
        self._items, self._reasons, shipped = sized_items(build), reasons, build.precompiled.shipped
        items, pattern = self._items, subject.pattern
        if subject.kind != "method":
            named = set(subject.types)
            self._rows = items.of_types(lambda each: (each.assembly, each.name) in named)
            self._rows = self._rows if subject.is_instantiation else items.matching(pattern)
            return
        handles = []
        for method in (match.identity for match in subject.matches):
            assembly = build.inputs.assembly(method.assembly or "")
            if assembly and (
                found := shipped.of_original(Definition(assembly, (method.token or 0) & RID_MASK))
            ):
                handles.append(
                    shipped.names.index(assembly.name) + 1 << 32 | make_token(Table.MethodDef, found.rid)
                )
        self._rows = np.isin(items.signatures, handles)

    @property
    def exists(self) -> bool:
        return bool(self._rows.any())

    @property
    def size(self) -> int:
        return int(self._items.sizes[self._rows].sum())

    def nodes(self) -> SubjectNodes:
        reasons = self._reasons
        assert isinstance(reasons, LinkerReasons)
        log, own = (
            reasons.log,
            reasons.item_nodes(self._items, np.flatnonzero(self._rows & reasons.has_node(self._items))),
        )
        about = flags(own, log.node_count)[log.subjects]
        created = np.flatnonzero(
            about
            & (log.node_kinds == NodeKind.CREATED)
            & flags(log.targets[log.is_for("InstantiatedByCtor")], log.node_count)
        )
        return SubjectNodes(np.append(np.flatnonzero(flags(own, log.node_count)), created), created, False)
