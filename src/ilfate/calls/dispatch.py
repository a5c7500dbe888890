"""Which method a call runs on a given type: ECMA-335 II.10.3 and II.12.2, with the runtime's additions."""

from collections.abc import Iterator
from typing import TypeAlias

from ilfate.calls.hierarchy import ARRAY_HELPER, Hierarchy
from ilfate.calls.nodes import ABSTRACT, NEW_SLOT, STATIC, VIRTUAL, MethodNode, Shape, Shapes, TypeNode
from ilfate.calls.program import Program

Implementations: TypeAlias = tuple[tuple[Shape | None, MethodNode], ...]
"""Each target, with the instantiation of the callee's type that it serves if that matters."""

_Overrides: TypeAlias = dict[MethodNode, dict[Shape, MethodNode]]

_NO_TABLE: dict[MethodNode, MethodNode] = {}


class Dispatch:
    """A slot goes by the method that introduced it."""

    def __init__(self, program: Program, hierarchy: Hierarchy) -> None:
        self._program = program
        self.shapes = program.shapes
        self.hierarchy = hierarchy
        self._virtuals: dict[TypeNode, dict[str, list[MethodNode]]] = {}
        self._tables: dict[TypeNode, dict[MethodNode, MethodNode]] = {}
        self._overrides: dict[TypeNode, _Overrides] = {}
        self._mappings: dict[tuple[TypeNode, MethodNode], dict[Shape, MethodNode]] = {}
        self._found: dict[tuple[TypeNode, MethodNode], Implementations] = {}

    def targets(self, receiver: Shape, callee: MethodNode, through: Shape) -> list[MethodNode]:
        """Return what may run when `callee` is called through an instantiation of its type."""
        assert isinstance(receiver.head, TypeNode)
        if not through.arguments:
            return self.targets_of_any(receiver.head, callee)
        found = []
        for served, target in self._implementations(receiver.head, callee):
            if served is not None and through.head is served.head:
                served = self.shapes.substitute(served, receiver.arguments)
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
            # Nearly always the table is there, and the slot holds a plain override.
            target = self._tables.get(node, _NO_TABLE).get(callee.slot or callee)
            if target is None or target.slot is not callee.slot:
                target = self._final(node, callee)
            return [] if target.flags & ABSTRACT else [target]
        return [target for _, target in self._implementations(node, callee)]

    def _implementations(self, node: TypeNode, callee: MethodNode) -> Implementations:
        found = self._found.get((node, callee))
        if found is None:
            served = self.hierarchy[node].supertypes.get(callee.owner, ())
            if not callee.rid:
                pairs = self._presumed(node, callee, served)
            elif callee.owner.is_interface:
                pairs = self._through_interface(node, callee, served)
            else:
                pairs = [(shape, self._final(node, callee)) for shape in served]
            found = self._found[node, callee] = tuple(
                [
                    (shape if shape is not None and shape.arguments else None, target)
                    for shape, target in pairs
                    if not target.flags & ABSTRACT
                ]
            )
        return found

    def overrides(self, node: TypeNode) -> _Overrides:
        """Return a type's MethodImpl rows: by declaration, then by the instantiation of its type."""
        found = self._overrides.get(node)
        if found is None:
            found = {}
            for declared, body in () if node.module is None else node.module.overrides_of(node):
                if declared.method is not None and body.method is not None:
                    found.setdefault(declared.method, {})[declared.owner] = body.method
            self._overrides[node] = found
        return found

    def _table(self, node: TypeNode) -> dict[MethodNode, MethodNode]:
        """Return the method in each of a class's slots."""
        if node not in self._tables:
            table: dict[MethodNode, MethodNode] = {}
            for ancestor in reversed(self.hierarchy[node].classes):
                if ancestor not in self._tables:
                    self._tables[ancestor] = self._extend(ancestor, table.copy())
                table = self._tables[ancestor]
        return self._tables[node]

    def _extend(self, node: TypeNode, table: dict[MethodNode, MethodNode]) -> dict[MethodNode, MethodNode]:
        bases = self.hierarchy[node].classes[1:]
        for method in () if node.module is None else node.module.methods(node, VIRTUAL):
            hidden = None if method.flags & NEW_SLOT else next(self._matches(node, bases, method), None)
            method.slot = (hidden and hidden.slot) or method
            table[method.slot] = method
        for declared, bodies in self.overrides(node).items():
            if not declared.owner.is_interface and declared.slot is not None:
                table[declared.slot] = next(iter(bodies.values()))
        return table

    def _final(self, node: TypeNode, method: MethodNode) -> MethodNode:
        """Return what overrides a class's method. A MethodImpl's body may be overridden in its own slot."""
        table = self._tables.get(node) or self._table(node)
        slot, steps = method.slot or method, len(table)
        while steps and (own := (method := table.get(slot, method)).slot) is not slot and own is not None:
            slot, steps = own, steps - 1
        return method

    def _matches(
        self,
        node: TypeNode,
        classes: tuple[TypeNode, ...],
        wanted: MethodNode,
        arguments: Shapes | None = None,
    ) -> Iterator[MethodNode]:
        """Yield the virtual methods of some of `node`'s classes that have `wanted`'s name and signature."""
        for ancestor in classes:
            if ancestor not in self._virtuals:
                self._virtuals[ancestor] = _virtuals_by_name(ancestor)
            for method in self._virtuals[ancestor].get(wanted.name, ()):
                own = self.hierarchy[node].supertypes[ancestor][0].arguments
                if self._same_signature(method, own or None, wanted, arguments):
                    yield method

    def _same_signature(
        self, one: MethodNode, its_arguments: Shapes | None, other: MethodNode, other_arguments: Shapes | None
    ) -> bool:
        if one.owner.module is other.owner.module and other.rid and not (its_arguments or other_arguments):
            blobs = one.module.method_signatures
            if blobs[one.rid] == blobs[other.rid]:
                return True
        first, second = one.signature, other.signature
        if (first.generic_arity, len(first.parameters)) != (second.generic_arity, len(second.parameters)):
            return False
        return self._seen_with(one, its_arguments) == self._seen_with(other, other_arguments)

    def _seen_with(self, method: MethodNode, arguments: Shapes | None) -> Shapes:
        shapes = self._program.signature_shapes(method.signature)
        return tuple([self.shapes.substitute(shape, arguments) for shape in shapes]) if arguments else shapes

    def _through_interface(
        self, node: TypeNode, callee: MethodNode, served: Shapes
    ) -> list[tuple[Shape | None, MethodNode]]:
        if node.name == ARRAY_HELPER and node.module is not None:
            return [(None, method) for method in node.module.methods_named(node, callee.name)]
        mapping = self._mapping(node, callee)
        pairs: list[tuple[Shape | None, MethodNode]] = []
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
        mapping: dict[Shape, MethodNode] = {}
        for ancestor in reversed(self.hierarchy[node].classes):
            if callee.owner in self.hierarchy[ancestor].supertypes:
                if (ancestor, callee) not in self._mappings:
                    self._mappings[ancestor, callee] = self._remap(ancestor, callee, mapping)
                mapping = self._mappings[ancestor, callee]
        return mapping

    def _remap(
        self, node: TypeNode, callee: MethodNode, inherited: dict[Shape, MethodNode]
    ) -> dict[Shape, MethodNode]:
        ancestry, substitute = self.hierarchy[node], self.shapes.substitute
        passed = () if ancestry.base is None else ancestry.base.arguments
        mapping = {substitute(shape, passed): method for shape, method in inherited.items()}
        explicit = self.overrides(node).get(callee, {})
        for shape in () if callee.flags & STATIC else self._listed(node, callee.owner):
            if shape not in explicit:
                # Listing an interface again lets the class's own methods replace those it inherited.
                classes = ancestry.classes[:1] if shape in mapping else ancestry.classes
                for method in self._matches(node, classes, callee, shape.arguments):
                    if method.is_public:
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
                    yield self.shapes.substitute(shape, listed.arguments)

    def _defaults(self, node: TypeNode, callee: MethodNode, served: Shape) -> list[MethodNode]:
        """Return the bodies of the most specific interfaces. More than one would throw."""
        bodies = {
            interface: body
            for interface, shapes in self.hierarchy[node].supertypes.items()
            if interface.is_interface
            for declared, body in self.overrides(interface).get(callee, {}).items()
            if any(self.shapes.substitute(declared, shape.arguments) is served for shape in shapes)
        }
        specific = [
            body
            for interface, body in bodies.items()
            if not any(
                other is not interface and self.hierarchy.derives(other, interface) for other in bodies
            )
        ]
        return specific or ([callee] if callee.rid else [])

    def _presumed(
        self, node: TypeNode, callee: MethodNode, served: Shapes
    ) -> list[tuple[Shape | None, MethodNode]]:
        """Resolve a call to a method that is missing, and so may be a class's or an interface's."""
        classes = self.hierarchy[node].classes
        if served and callee.owner not in classes:
            return self._through_interface(node, callee, served)
        return [(None, target) for target in self._loosely(node, callee, overriding=True)]

    def _loosely(self, node: TypeNode, callee: MethodNode, *, overriding: bool = False) -> list[MethodNode]:
        """Return whatever may implement `callee`, going by its name and number of parameters alone."""
        count, found = len(callee.signature.parameters), list[MethodNode]()
        self._table(node)
        for ancestor in self.hierarchy[node].supertypes:
            found += self.overrides(ancestor).get(callee, {}).values()
            for method in (
                () if ancestor.module is None else ancestor.module.methods_named(ancestor, callee.name)
            ):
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
        for slot, method in self._table(node).items():
            if not slot.flags & NEW_SLOT or (has_interfaces and method.is_public):
                yield self._final(node, method)
        for above in ancestry.supertypes:
            for declared, bodies in self.overrides(above).items():
                if not declared.rid and not declared.flags & STATIC:
                    yield from (self._final(node, body) for body in bodies.values())


def _virtuals_by_name(node: TypeNode) -> dict[str, list[MethodNode]]:
    named: dict[str, list[MethodNode]] = {}
    for method in () if node.module is None else node.module.methods(node, VIRTUAL):
        if not method.flags & STATIC:
            named.setdefault(method.name, []).append(method)
    return named
