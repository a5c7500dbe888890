"""Which method a call runs on a given type: ECMA-335 II.10.3 and II.12.2, with the runtime's additions."""

from collections.abc import Iterator
from typing import TypeAlias

from msgspec import Struct

from ilfate.calls.hierarchy import ARRAY_HELPER, Hierarchy
from ilfate.calls.program import (
    ABSTRACT,
    NEW_SLOT,
    STATIC,
    VIRTUAL,
    MethodNode,
    Program,
    Shape,
    Shapes,
    TypeNode,
)
from ilfate.formats.signatures import Signature

_Implementations: TypeAlias = list[tuple[Shape | None, MethodNode]]
"""Each target, with the instantiation of the callee's type that it serves if that matters."""

_Overrides: TypeAlias = dict[MethodNode, dict[Shape, MethodNode]]

VTable: TypeAlias = dict[MethodNode | None, MethodNode]
"""The method in each slot of a class. A slot goes by the method that introduced it."""


class _Layout(Struct, eq=False):
    virtuals: dict[str, tuple[MethodNode, ...]] = {}
    """Its virtual instance methods, then those of its bases, the nearest first."""
    declared: VTable = {}
    redirected: frozenset[MethodNode] = frozenset()
    """The slots that a MethodImpl has given to a method of another slot, where that may be overridden."""
    final: VTable = {}


class Dispatch:
    def __init__(self, program: Program, hierarchy: Hierarchy) -> None:
        self._program, self.hierarchy = program, hierarchy
        self._layouts: dict[TypeNode, _Layout] = {}
        self._overrides: dict[TypeNode, _Overrides] = {}
        self._mappings: dict[tuple[TypeNode, MethodNode], dict[Shape, MethodNode]] = {}
        self._found: dict[tuple[TypeNode, MethodNode], _Implementations] = {}

    def targets(self, receiver: Shape, callee: MethodNode, through: Shape) -> list[MethodNode]:
        """Return what may run when `callee` is called through an instantiation of its type."""
        assert isinstance(receiver.head, TypeNode)
        if not through.arguments:
            return self.targets_of_any(receiver.head, callee)
        found = []
        for served, target in self._implementations(receiver.head, callee):
            if served is not None and through.head is served.head:
                served = self._program.substitute(served, receiver.arguments)
                # An exact match wins over any by variance.
                if served is through and not served.is_vague:
                    return [target]
                if not self.hierarchy.fits(served, through):
                    continue
            found.append(target)
        return found

    def targets_of_any(self, node: TypeNode, callee: MethodNode) -> list[MethodNode]:
        """Return what may run, whichever instantiation the call goes through."""
        if callee.rid and not callee.owner.is_interface:
            target = self._final(node, callee)
            return [] if target.flags & ABSTRACT else [target]
        return [target for _, target in self._implementations(node, callee)]

    def _implementations(self, node: TypeNode, callee: MethodNode) -> _Implementations:
        found = self._found.get((node, callee))
        if found is None:
            served = self.hierarchy[node].supertypes.get(callee.owner, ())
            if not callee.rid:
                pairs = self._presumed(node, callee, served)
            elif callee.owner.is_interface:
                pairs = self._through_interface(node, callee, served)
            else:
                pairs = [(shape, self._final(node, callee)) for shape in served]
            found = self._found[node, callee] = [
                (shape if shape is not None and shape.arguments else None, target)
                for shape, target in pairs
                if not target.flags & ABSTRACT
            ]
        return found

    def overrides(self, node: TypeNode) -> _Overrides:
        """Return a type's MethodImpl rows: by declaration, then by the instantiation of its type."""
        found = self._overrides.get(node)
        if found is None:
            found, module = {}, node.module
            pairs = (
                (map(module.callee, each) for each in module.assembly.method_impls(node.rid))
                if module
                else ()
            )
            for declared, body in pairs:
                if declared.method is not None and body.method is not None:
                    found.setdefault(declared.method, {})[declared.owner] = body.method
            self._overrides[node] = found
        return found

    def vtable(self, node: TypeNode) -> VTable:
        return self._layout(node).final

    def _layout(self, node: TypeNode) -> _Layout:
        layout = self._layouts.get(node)
        if layout is None:
            layout = _Layout()
            for each in reversed(self.hierarchy[node].classes):
                layout = self._layouts.get(each) or self._layouts.setdefault(each, self._extend(each, layout))
        return layout

    def _extend(self, node: TypeNode, base: _Layout) -> _Layout:
        virtuals, table, redirected = base.virtuals.copy(), base.declared.copy(), base.redirected
        methods = node.methods(VIRTUAL)
        for method in methods:
            method.slot = method
            for hidden in () if method.flags & NEW_SLOT else base.virtuals.get(method.name, ()):
                if self._same_signature(node, hidden, method, ()):
                    method.slot = hidden.slot
                    break
            table[method.slot] = method
        for method in reversed(methods):
            if not method.flags & STATIC:
                virtuals[method.name] = (method, *virtuals.get(method.name, ()))
        for declared, bodies in self.overrides(node).items():
            if not declared.owner.is_interface and declared.slot is not None:
                table[declared.slot] = next(iter(bodies.values()))
                redirected |= {declared.slot}
        final = table | {slot: _follow(table, slot) for slot in redirected} if redirected else table
        return _Layout(virtuals, table, redirected, final)

    def _final(self, node: TypeNode, method: MethodNode) -> MethodNode:
        """Return what overrides a class's method."""
        return (self._layouts.get(node) or self._layout(node)).final.get(method.slot, method)

    def _same_signature(self, node: TypeNode, own: MethodNode, wanted: MethodNode, arguments: Shapes) -> bool:
        """Compare a method of one of `node`'s classes with another, whose type has these arguments."""
        passed = self.hierarchy[node].supertypes[own.owner][0].arguments
        if (
            (module := own.owner.module)
            and module is wanted.owner.module
            and wanted.rid
            and not (passed or arguments)
        ):
            blobs = module.assembly.signature_offsets
            if blobs[own.rid] == blobs[wanted.rid]:
                return True
        first, second = own.signature, wanted.signature
        if first.generic_arity != second.generic_arity or len(first.parameters) != len(second.parameters):
            return False
        return self._seen_with(first, passed) == self._seen_with(second, arguments)

    def _seen_with(self, signature: Signature, arguments: Shapes) -> Shapes:
        shapes = self._program.signature_shapes(signature)
        return tuple([self._program.substitute(each, arguments) for each in shapes]) if arguments else shapes

    def _through_interface(self, node: TypeNode, callee: MethodNode, served: Shapes) -> _Implementations:
        if node.name == ARRAY_HELPER:
            return [(None, method) for method in node.methods_named(callee.name)]
        mapping = self._mapping(node, callee)
        pairs: _Implementations = []
        for shape in served:
            if shape in mapping:
                pairs.append((shape, self._final(node, mapping[shape])))
            elif shape.is_vague and (mapping or not callee.flags & STATIC):
                pairs += [(shape, target) for target in self._loosely(node, callee)]
            else:
                pairs += [(shape, target) for target in self._defaults(node, callee, shape)]
        return pairs

    def _mapping(self, node: TypeNode, callee: MethodNode) -> dict[Shape, MethodNode]:
        """Return the class method that implements an interface's, for each instantiation of it."""
        mapping, unmapped = None, []
        for ancestor in self.hierarchy[node].classes:
            mapping = self._mappings.get((ancestor, callee))
            if mapping is not None or callee.owner not in self.hierarchy[ancestor].supertypes:
                break
            unmapped.append(ancestor)
        for ancestor in reversed(unmapped):
            mapping = self._mappings[ancestor, callee] = self._remap(ancestor, callee, mapping or {})
        return mapping or {}

    def _remap(
        self, node: TypeNode, callee: MethodNode, inherited: dict[Shape, MethodNode]
    ) -> dict[Shape, MethodNode]:
        ancestry, explicit = self.hierarchy[node], self.overrides(node).get(callee, {})
        passed = () if ancestry.base is None else ancestry.base.arguments
        if not (ancestry.listed or passed or explicit):
            return inherited
        mapping = {self._program.substitute(shape, passed): method for shape, method in inherited.items()}
        for shape in () if callee.flags & STATIC else self._listed(node, callee.owner):
            for method in () if shape in explicit else self._layout(node).virtuals.get(callee.name, ()):
                # Listing an interface again lets only the class's own methods replace those it inherited.
                if method.owner is not node and shape in mapping:
                    break
                if self._same_signature(node, method, callee, shape.arguments) and method.is_public:
                    mapping[shape] = method
                    break
        return mapping | explicit

    def _listed(self, node: TypeNode, interface: TypeNode) -> Iterator[Shape]:
        """Yield the instantiations of an interface that a type names, itself or through another."""
        for listed in self.hierarchy[node].listed:
            if listed.head is interface:
                yield listed
            elif listed.definition is not None:
                for shape in self.hierarchy[listed.definition].supertypes.get(interface, ()):
                    yield self._program.substitute(shape, listed.arguments)

    def _defaults(self, node: TypeNode, callee: MethodNode, served: Shape) -> list[MethodNode]:
        """Return the bodies of the most specific interfaces. More than one would throw."""
        bodies = {
            interface: body
            for interface, shapes in self.hierarchy[node].supertypes.items()
            if interface.is_interface
            for declared, body in self.overrides(interface).get(callee, {}).items()
            if any(self._program.substitute(declared, shape.arguments) is served for shape in shapes)
        }
        specific = [
            body
            for one, body in bodies.items()
            if not any(other is not one and self.hierarchy.derives(other, one) for other in bodies)
        ]
        return specific or ([callee] if callee.rid else [])

    def _presumed(self, node: TypeNode, callee: MethodNode, served: Shapes) -> _Implementations:
        """Resolve a call to a method that is missing, and so may be a class's or an interface's."""
        classes = self.hierarchy[node].classes
        if served and callee.owner not in classes:
            return self._through_interface(node, callee, served)
        return [(None, target) for target in self._loosely(node, callee, overriding=True)]

    def _loosely(self, node: TypeNode, callee: MethodNode, *, overriding: bool = False) -> list[MethodNode]:
        """Return whatever may implement `callee`, going by its name and number of parameters alone."""
        count, found = len(callee.signature.parameters), list[MethodNode]()
        self._layout(node)
        for ancestor in self.hierarchy[node].supertypes:
            found += self.overrides(ancestor).get(callee, {}).values()
            for method in ancestor.methods_named(callee.name):
                starts_slot = (method.slot or method).flags & NEW_SLOT
                if method.flags & VIRTUAL and not (overriding and starts_slot):
                    found += [method] * (len(method.signature.parameters) == count)
        return list(dict.fromkeys([self._final(node, method) for method in found]))

    def answering_the_missing(self, node: TypeNode) -> Iterator[MethodNode]:
        """Yield the methods of a type that may override or implement one in a missing assembly."""
        ancestry = self.hierarchy[node]
        missing = [above for above in ancestry.supertypes if above.module is None]
        if not missing:
            return
        has_interfaces = any(above not in ancestry.classes for above in missing)
        for slot, method in self._layout(node).declared.items():
            if (slot and not slot.flags & NEW_SLOT) or (has_interfaces and method.is_public):
                yield self._final(node, method)
        for above in ancestry.supertypes:
            for declared, bodies in self.overrides(above).items():
                if not declared.rid and not declared.flags & STATIC:
                    yield from (self._final(node, body) for body in bodies.values())


def _follow(table: VTable, slot: MethodNode) -> MethodNode:
    """A MethodImpl's body may be overridden in its own slot, and so on. Damaged ones may form a cycle."""
    method = slot
    for _ in table:
        method = table.get(slot, method)
        if method.slot is slot or method.slot is None:
            break
        slot = method.slot
    return method
