"""ILLink's log as links between the methods, types and assemblies that were shipped.

The log has one node for all that is written alike, such as each assembly's `System.SR::Format`, and a node
for each field, reference and instantiation. Here each definition has its own, and the others are bridged.
"""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ilfate.backends.trimmed.labels import owner_labels, plain_label, public_types
from ilfate.base.arrays import NONE, Bools, Groups, Ints, flags
from ilfate.base.limits import MAX_NESTING
from ilfate.formats.dgml import Dgml
from ilfate.formats.ecma335.opcodes import Operand
from ilfate.formats.ecma335.schema import Table
from ilfate.index.items import intern
from ilfate.managed.assembly import Assembly
from ilfate.managed.frameworks import is_framework_name
from ilfate.managed.resolution import Definition, Resolver
from ilfate.managed.xrefs import xrefs

CALLS = ("Newobj", "DirectCall", "VirtualCall", "Ldftn", "Ldvirtftn")
_TO_DEFINITION = ("ElementMethod", "MethodOnGenericInstance", "ElementType")


class Links(NamedTuple):
    sources: Ints
    targets: Ints
    reasons: Ints

    def where(self, rows: Bools | Ints) -> "Links":
        return Links(*(column[rows] for column in self))

    @classmethod
    def joined(cls, *parts: "Links") -> "Links":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Definitions:
    """A node is an assembly's start, plus an owner as `managed/footprint.py` numbers those."""

    def __init__(self, assemblies: Sequence[Assembly]) -> None:
        self.assemblies = assemblies
        counts = [1 + each.method_count + each.metadata.count(Table.TypeDef) for each in assemblies]
        self.starts = list(accumulate(counts, initial=0))
        self.count, self._starts = self.starts[-1], dict(zip(assemblies, self.starts, strict=False))
        self.modules = np.repeat(np.array(self.starts[:-1], np.int64), counts)
        """For each node, that of its assembly."""
        self.types = np.concatenate([self.modules[:0], *map(self._types_of, assemblies)])
        """For a method its type's node, and for any other its own."""
        self.is_method: Bools = self.types != np.arange(self.count)
        self.resolver = Resolver({each.name: each for each in assemblies}.get)

    def _types_of(self, assembly: Assembly) -> Ints:
        types = np.append(assembly.method_owners, np.arange(1, len(assembly.type_names)))
        found: Ints = self._starts[assembly] + types + (types > 0) * assembly.method_count
        return found

    def of_method(self, method: Definition | None) -> int:
        return NONE if method is None else self._starts[method.assembly] + method.rid

    def of_type(self, found: Definition | None) -> int:
        return NONE if found is None else self.of_method(found) + found.assembly.method_count

    def method(self, node: int) -> Definition:
        start = self.modules.item(node)
        return Definition(self.assemblies[self.starts.index(start)], node - start)


class LinkerLog:
    """After the definitions, each of `descriptors` has a node. `objection` says if it is another link's."""

    def __init__(self, log: Dgml, definitions: Definitions) -> None:
        self._definitions = definitions
        labels = log.labels(np.arange(log.node_count))
        sources, targets, reasons, names = log.plain_links()
        self.reason_names = [name.removeprefix("Other:") for name in names]
        others = [node for node, label in enumerate(labels) if label.startswith("Other:")]
        self.descriptors = [labels[node].removeprefix("Other:") for node in others]
        logged, nodes = self._match(labels)
        self.objection = self._difference(
            labels, flags(targets, len(labels)) & ~flags(logged, len(labels)), nodes
        )
        logged, nodes = (
            np.append(logged, np.array(others, np.int64)),
            np.append(nodes, definitions.count + np.arange(len(others))),
        )
        self._is_shared = flags(nodes[np.bincount(logged)[logged] > 1], definitions.count + len(others))
        meant = Groups(logged, log.node_count)
        links = self._bridged(Links(sources, targets, reasons), meant.sizes > 0)
        for end in range(2):
            found = nodes[meant.gather(links[end])]
            links = links.where(np.repeat(np.arange(len(links[end])), meant.sizes[links[end]]))._replace(
                **{Links._fields[end]: found}
            )
        links = links.where(links.sources != links.targets)
        self.links = self._checked_by_il(links.where(~self._crosses_copies(links)))

    def reason(self, name: str) -> int:
        if name not in self.reason_names:
            self.reason_names.append(name)
        return self.reason_names.index(name)

    def is_for(self, reasons: Ints, *names: str) -> Bools:
        return flags(list(map(self.reason, names)), len(self.reason_names))[reasons]

    def _match(self, labels: Sequence[str]) -> tuple[Ints, Ints]:
        """Return pairs of a node of the log and a definition."""
        by_label = {
            label.partition(",")[0] if label.startswith("Assembly:") else plain_label(label): node
            for node, label in enumerate(labels)
        }
        pairs = [
            (by_label[label], start + owner)
            for assembly, start in zip(self._definitions.assemblies, self._definitions.starts, strict=False)
            for label, owner in owner_labels(assembly)
            if label in by_label
        ]
        logged, nodes = np.array(pairs, np.int64).reshape(-1, 2).T
        return logged, nodes

    def _difference(self, labels: Sequence[str], is_unmatched: Bools, nodes: Ints) -> str | None:
        found = self._definitions
        is_logged = flags(nodes, found.count)
        if not is_logged[:1].all():
            return "it does not have the main assembly"
        for node in np.flatnonzero(found.is_method & ~is_logged & is_logged[found.modules])[:1].tolist():
            return f"it lacks the method {found.method(node).assembly.identity(found.method(node).rid)}"
        unmatched = (labels[node] for node in np.flatnonzero(is_unmatched).tolist())
        return next(
            (f"it has {each[7:]}, which was not shipped" for each in unmatched if each.startswith("Method:")),
            None,
        )

    def _bridged(self, links: Links, is_kept: Bools) -> Links:
        """Return the links with each node that is not kept replaced by those that it leads to."""
        onward = links.where(~is_kept[links.sources])
        leaving, is_direct = (
            Groups(onward.sources, len(is_kept)),
            self.is_for(onward.reasons, *_TO_DEFINITION),
        )
        waiting, found = links.where(is_kept[links.sources]), list[Links]()
        for _ in range(MAX_NESTING):
            found.append(waiting.where(is_kept[waiting.targets]))
            if not len((waiting := waiting.where(~is_kept[waiting.targets])).targets):
                break
            steps = leaving.gather(waiting.targets)
            before = waiting.where(np.repeat(np.arange(len(waiting.targets)), leaving.sizes[waiting.targets]))
            reasons = np.where(is_direct[steps], before.reasons, onward.reasons[steps])
            waiting = self.distinct(Links(before.sources, onward.targets[steps], reasons))
        return Links.joined(*found)

    def distinct(self, links: Links) -> Links:
        keys = (links.sources.astype(np.int64) << 28 | links.targets) << 8 | links.reasons & 0xFF
        keys.sort()
        keys = keys[np.diff(keys, prepend=NONE) != 0]
        return Links(keys >> 36, keys >> 8 & (1 << 28) - 1, keys & 0xFF)

    def _crosses_copies(self, links: Links) -> Bools:
        """Return the links into an assembly's private type from another that has its own of that name."""
        found, extra = self._definitions, len(self.descriptors)
        names, public = list[str](), list[bool]()
        for each in found.assemblies:
            names += [*[""] * each.method_count, *each.type_names]
            public += [*[True] * (each.method_count + 1), *public_types(each)[1:]]
        modules, types = (
            np.append(found.modules, np.full(extra, NONE)),
            np.append(found.types, np.zeros(extra, np.int64)),
        )
        numbers = intern(names, "")[0].astype(np.int64)
        rows = np.flatnonzero(
            (modules[links.sources] != modules[links.targets]) & (modules[links.sources] != NONE)
        )
        sources, targets = links.sources[rows], types[links.targets[rows]]
        has_own = np.isin(modules[sources] << 32 | numbers[targets], found.modules << 32 | numbers)
        is_private = ~np.array(public)[targets] | (targets == modules[targets])
        return flags(rows[is_private & (has_own | self._is_shared[sources])], len(links.sources))

    def _checked_by_il(self, links: Links) -> Links:
        """Overloads that differ only in arity share a label too. The application's IL tells them apart."""
        found = self._definitions
        own = [
            start
            for each, start in zip(found.assemblies, found.starts, strict=False)
            if not is_framework_name(each.name)
        ]
        doubtful = self._is_shared & np.pad(np.isin(found.modules, own), (0, len(self.descriptors)))

        @cache
        def callees(node: int) -> set[int]:
            assembly, rid = found.method(node)
            tokens = (each.token for each in xrefs(assembly).of(rid) if each.opcode.operand is Operand.METHOD)
            return {found.of_method(found.resolver.method(assembly, token)) for token in tokens}

        rows = np.flatnonzero(
            (doubtful[links.sources] | doubtful[links.targets]) & self.is_for(links.reasons, *CALLS)
        )
        false = [
            row for row in rows.tolist() if links.targets.item(row) not in callees(links.sources.item(row))
        ]
        return links.where(~flags(false, len(links.sources)))
