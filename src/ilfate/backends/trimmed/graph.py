"""Why ILLink kept each method, type and assembly: its log, with what that leaves out taken from the metadata.

The rules are those of MarkStep.cs. An override is kept if its slot is, and its type is created. The log shows
only one of the two, and nothing of attributes and interfaces.
"""

from enum import IntEnum
from functools import cached_property

import numpy as np
from msgspec import Struct

from ilfate.backends.shipped import ShippedAssemblies
from ilfate.backends.trimmed.log import CALLS, Definitions, LinkerLog, Links
from ilfate.base.arrays import NONE, Bools, Groups, Ints, distinct, flags
from ilfate.base.files import InputFile
from ilfate.base.graph import Graph
from ilfate.base.progress import progress
from ilfate.base.stages import stored
from ilfate.formats.dgml import Dgml, LinkKind
from ilfate.formats.ecma335.decoder import CORELIB
from ilfate.formats.ecma335.schema import Table
from ilfate.managed.assembly import MethodFlags
from ilfate.managed.footprint import footprint
from ilfate.managed.resolution import Definition

ENTRY_POINT, COPIED, DESCRIPTOR, UNLOGGED = "entry point", "copied whole", "descriptor", "not logged"
IMPLIED = "Implied"
"""The reason of a link between two nodes of one definition."""
_OVERRIDES = ("Override", "OverrideOnInstantiatedType")
_WHOLE = ("MemberOfType", "TypeInAssembly", "NestedType")
_INTERFACE = 0x20


class NodeKind(IntEnum):
    ASSEMBLY = 0
    METHOD = 1
    TYPE = 2
    DESCRIPTOR = 3
    CREATED = 4
    """A type of which there can be objects."""
    SLOT = 5
    """A virtual or interface method, as what its overrides wait for."""
    OTHER = 6


class LinkerGraph(Struct, frozen=True, dict=True):
    """It reads as the compiler's logs do. The first nodes are those of `Definitions`."""

    name: str
    assemblies: list[str]
    starts: list[int]
    method_counts: list[int]
    descriptors: list[str]
    node_kinds: Ints
    subjects: Ints
    """For each node, the definition that it is about, or its own number."""
    sources: Ints
    targets: Ints
    kinds: Ints
    reasons: Ints
    reason_names: list[str]
    is_full: bool = True

    @property
    def node_count(self) -> int:
        return len(self.subjects)

    @cached_property
    def incoming(self) -> Groups:
        return Groups(self.targets, self.node_count, np.int32)

    def reason(self, link: int) -> str:
        return self.reason_names[self.reasons.item(link)]

    def is_for(self, *names: str) -> Bools:
        return np.array([name in names for name in self.reason_names], np.bool_)[self.reasons]


class GraphBuilder:
    def __init__(self, log: LinkerLog, definitions: Definitions) -> None:
        self._log, self._found = log, definitions
        count, extra = definitions.count, len(log.descriptors)
        kinds = np.where(definitions.modules == np.arange(count), NodeKind.ASSEMBLY, NodeKind.TYPE)
        self._node_kinds = np.append(
            np.where(definitions.is_method, NodeKind.METHOD, kinds), np.full(extra, NodeKind.DESCRIPTOR)
        )
        self._subjects = np.arange(count + extra)
        self._links: list[Links] = []
        self._root = self._new(NodeKind.OTHER, np.zeros(1, np.int64))
        self._subjects[self._root] = self._root
        methods = (each.metadata.column(Table.MethodDef, "Flags") for each in definitions.assemblies)
        types = (each.metadata.column(Table.TypeDef, "Flags")[1:] for each in definitions.assemblies)
        self._flags = np.concatenate([column for pair in zip(methods, types, strict=True) for column in pair])

    def _new(self, kind: NodeKind, subjects: Ints) -> Ints:
        self._node_kinds = np.append(self._node_kinds, np.full(len(subjects), kind))
        self._subjects = np.append(self._subjects, subjects)
        return np.arange(len(self._subjects) - len(subjects), len(self._subjects))

    def _link(self, sources: Ints | int, targets: Ints | int, reason: str | Ints) -> None:
        reasons = self._log.reason(reason) if isinstance(reason, str) else reason
        links = Links(*np.broadcast_arrays(np.atleast_1d(sources), targets, reasons))
        self._links.append(
            links.where((links.sources != NONE) & (links.targets != NONE) & (links.sources != links.targets))
        )

    def _logged(self, *reasons: str) -> Links:
        return self._log.links.where(self._log.is_for(self._log.links.reasons, *reasons))

    def build(self, name: str) -> LinkerGraph:
        log, found = self._log, self._found
        copied = self._add_roots()
        special = log.is_for(log.links.reasons, *_OVERRIDES, "InstantiatedByCtor")
        special |= log.is_for(log.links.reasons, *_WHOLE) & copied[log.links.targets]
        # Of several links between two nodes the first is followed, and a call says most.
        is_call = log.is_for(log.links.reasons, *CALLS)
        self._links += (log.links.where(is_call), log.links.where(~special & ~is_call))
        self._add_metadata()
        self._add_overrides(self._add_created())
        self._attach_the_rest()
        links = Links.joined(*self._links)
        kinds = np.zeros(len(links.sources), np.int8)
        for reason, kind in (("Primary", LinkKind.PRIMARY), ("Secondary", LinkKind.SECONDARY)):
            kinds[links.reasons == log.reason(reason)] = kind
        return LinkerGraph(
            name,
            [each.name for each in found.assemblies],
            found.starts,
            [each.method_count for each in found.assemblies],
            log.descriptors,
            self._node_kinds.astype(np.int8),
            self._subjects.astype(np.int32),
            links.sources.astype(np.int32),
            links.targets.astype(np.int32),
            kinds,
            links.reasons.astype(np.int16),
            log.reason_names,
        )

    def _add_roots(self) -> Bools:
        """Return the nodes that are kept for being in an assembly that was copied whole."""
        found, root, links = self._found, self._root, self._log.links
        self._link(root, found.assemblies[0].entry_point or NONE, ENTRY_POINT)
        wholes = self._logged("TypeInAssembly")
        counts = np.bincount(wholes.sources, minlength=found.count)
        # Every assembly keeps its `<Module>` that way.
        copied: Bools = np.pad((counts > 1)[found.modules], (0, len(self._log.descriptors)))
        self._link(root, np.flatnonzero(copied), COPIED)
        self._link(root, distinct(self._logged("RootAssembly").sources), "root assembly")
        homes = {
            each.name: start
            for each, start in zip(found.assemblies, found.starts, strict=False)
            if each.name != CORELIB
        }
        for node, text in enumerate(self._log.descriptors, found.count):
            if node not in links.targets:
                self._link(homes.get(text.rpartition(" in ")[2].partition(",")[0], root), node, DESCRIPTOR)
        return copied

    def _add_metadata(self) -> None:
        found = self._found
        for assembly, start in zip(found.assemblies, found.starts, strict=False):
            column = assembly.metadata.column
            tokens, places = np.unique(column(Table.CustomAttribute, "Type")[1:], return_inverse=True)
            constructors = [
                found.of_method(found.resolver.method(assembly, each)) for each in tokens.tolist()
            ]
            pairs = distinct(
                (start + footprint(assembly).attribute_owners[1:]) << 32
                | np.array(constructors, np.int64)[places] + 1
            )
            self._link(pairs >> 32, (pairs & 0xFFFFFFFF) - 1, "CustomAttribute")
            named = assembly.decoder.definitions(column(Table.InterfaceImpl, "Interface")[1:])
            interfaces = [found.of_type(found.resolver.type(each)) if each else NONE for each in named]
            types = start + assembly.method_count + column(Table.InterfaceImpl, "Class")[1:]
            self._link(types, np.array(interfaces, np.int64), "InterfaceImplementation")

    def _add_created(self) -> Ints:
        """Return each type's node for being created. A value type is that as soon as it is kept."""
        found, made, calls = self._found, self._logged("InstantiatedByCtor"), self._logged("Newobj")
        types = np.flatnonzero(self._node_kinds == NodeKind.TYPE)
        created = np.full(len(self._subjects), NONE)
        created[types] = self._new(NodeKind.CREATED, types)
        self._link(calls.sources, created[found.types[calls.targets]], calls.reasons)
        self._link(made.sources, created[made.targets], made.reasons)
        core = found.resolver.load(CORELIB)
        values = (
            [
                found.of_type(Definition(core, core.type_rids.get(name, 0)))
                for name in ("System.ValueType", "System.Enum")
            ]
            if core
            else []
        )
        bases = self._logged("BaseType")
        implied = np.append(np.setdiff1d(types, made.targets), bases.sources[np.isin(bases.targets, values)])
        self._link(implied, created[implied], IMPLIED)
        return created

    def _slots(self) -> tuple[Ints, Ints]:
        """Return pairs of an override, and a method that it overrides or implements."""
        found, logged, bases = (
            self._found,
            self._logged("Override"),
            self._logged("BaseMethod", "MethodImplOverride"),
        )
        overrides, slots = np.append(logged.targets, bases.sources), np.append(logged.sources, bases.targets)
        has_interfaces = flags(self._interface_users, found.count)[found.types]
        rest = (
            found.is_method
            & has_interfaces
            & (self._flags & MethodFlags.VIRTUAL > 0)
            & ~flags(overrides[overrides < found.count], found.count)
        )
        more = [
            (node, found.of_method(slot))
            for node in np.flatnonzero(rest).tolist()
            for slot in found.resolver.overridden(found.method(node))
        ]
        pairs = np.append(
            overrides << 32 | slots, np.array([node << 32 | slot for node, slot in more], np.int64)
        )
        overrides, slots = np.divmod(distinct(pairs), 1 << 32)
        are_methods = (self._node_kinds[overrides] == NodeKind.METHOD) & (
            self._node_kinds[slots] == NodeKind.METHOD
        )
        return overrides[are_methods], slots[are_methods]

    @property
    def _interface_users(self) -> Ints:
        wanted = self._log.reason("InterfaceImplementation")
        return np.concatenate([each.sources[each.reasons == wanted] for each in self._links])

    def _add_overrides(self, created: Ints) -> None:
        found, (overrides, slots) = self._found, self._slots()
        used, known = np.full(len(created), NONE), distinct(slots)
        used[known] = self._new(NodeKind.SLOT, known)
        calls = self._logged(*CALLS)
        self._link(calls.sources, used[calls.targets], calls.reasons)
        kept = self._new(NodeKind.OTHER, known)
        self._link(known, kept, IMPLIED)
        self._link(kept, used[known], IMPLIED)
        # A class must have its abstract methods even if it is never created.
        is_abstract = (self._flags[slots] & MethodFlags.ABSTRACT > 0) & (
            self._flags[found.types[slots]] & _INTERFACE == 0
        )
        is_static = self._flags[slots] & MethodFlags.STATIC > 0
        for rows, halves in ((~is_static, created[found.types]), (is_abstract | is_static, found.types)):
            conditions = self._new(NodeKind.OTHER, overrides[rows])
            self._link(halves[overrides[rows]], conditions, "Primary")
            self._link(used[slots[rows]], conditions, "Secondary")
            self._link(conditions, overrides[rows], "Override")

    def _attach_the_rest(self) -> None:
        """Whatever no rule above explains hangs from what the log says, or else from what holds it."""
        found, everything = self._found, np.arange(self._found.count)
        holders = np.where(
            found.is_method, found.types, np.where(found.modules == everything, self._root, found.modules)
        )
        for stage in range(3):
            links = Links.joined(*self._links)
            conditional = flags(
                links.targets[links.reasons == self._log.reason("Primary")], len(self._subjects)
            )
            graph = Graph(links.sources, links.targets, len(self._subjects))
            missed = ~graph.search(self._root, needs_all=conditional).reached
            if not missed[: found.count].any():
                return
            if stage == 0:
                logged = self._logged(*_OVERRIDES)
                self._links.append(logged.where(missed[logged.targets] & ~missed[logged.sources]))
                rest = everything[~graph.mask(np.append(links.targets, logged.targets))[: found.count]]
            else:
                rest = everything[missed[: found.count] & (~missed[holders] | (stage == 2))]
            self._link(holders[rest], rest, UNLOGGED)


@stored
def read_graph(shipped: ShippedAssemblies, file: InputFile) -> tuple[LinkerGraph | None, str | None]:
    """Return the graph, or else why the log is not that of these assemblies."""
    with progress("Reading the trimmer's log"):
        definitions = Definitions(list(filter(None, map(shipped.assembly, shipped.names))))
        log = LinkerLog(Dgml(file.buffer), definitions)
        return None if log.objection else GraphBuilder(log, definitions).build(file.label), log.objection
