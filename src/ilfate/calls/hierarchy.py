"""What each type derives from and implements, and whether one instantiation can stand for another."""

from functools import cache

from msgspec import Struct

from ilfate.calls.program import OBJECT, UNKNOWN, Program, Shape, Shapes, TypeNode
from ilfate.formats.ecma335.decoder import CORELIB, PRIMITIVES
from ilfate.formats.ecma335.schema import Table
from ilfate.formats.signatures import NamedType, TypeVariable

ARRAY_HELPER = "System.SZArrayHelper"
"""The class whose methods the runtime lends to arrays for their generic interfaces."""

_ARRAY_INTERFACES = ("IList", "IReadOnlyList")
_VALUE_BASES = ("System.ValueType", "System.Enum")
_PLAIN_BASES = (OBJECT, *_VALUE_BASES, "System.MulticastDelegate")
_PRIMITIVE_VALUES = {primitive.name for primitive in PRIMITIVES.values()} - {OBJECT, "System.String"}
_UNKNOWN_BASE = NamedType("<unknown base>")
_COVARIANT, _CONTRAVARIANT, _ANY_VARIANCE = 1, 2, 3
_MAX_BASES = 1000
_MAX_INSTANTIATIONS = 1000
_MAX_VARIANCE_DEPTH = 6


class Ancestry(Struct, eq=False):
    """A type's supertypes, written with its own variables."""

    base: Shape | None = None
    listed: list[Shape] = []
    """The interfaces that the type itself names."""
    supertypes: dict[TypeNode, Shapes] = {}
    """Every instantiation of every class and interface above it, and itself."""
    classes: tuple[TypeNode, ...] = ()
    """Itself, then its bases in order."""
    is_value_type: bool = False
    is_complete: bool = True
    """Whether it is known which classes the type derives from."""


class Hierarchy(dict[TypeNode, Ancestry]):
    """Each type's ancestry, worked out on first use. A cycle is cut, and the base there is unknown."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._fits: dict[tuple[Shape, Shape], bool] = {}
        self._variances = cache(_variances)

    def __missing__(self, wanted: TypeNode) -> Ancestry:
        # Supertypes come first. The path is a stack of our own, since a chain of them may be long.
        path = {wanted: self._read(wanted)}
        while path:
            node, ancestry = next(reversed(path.items()))
            above = (shape.definition for shape in (ancestry.base, *ancestry.listed) if shape is not None)
            todo = next((up for up in above if up is not None and up not in self and up not in path), None)
            if todo is None:
                self[node] = self._link(node, path.popitem()[1])
            else:
                path[todo] = self._read(todo)
        return self[wanted]

    def _read(self, node: TypeNode) -> Ancestry:
        if (module := node.module) is None:
            return Ancestry()
        base, interfaces = module.assembly.base_type(node.rid), module.assembly.interfaces(node.rid)
        ancestry = Ancestry(module.shape(base) if base else None, list(map(module.shape, interfaces)))
        if node.name == ARRAY_HELPER:
            names = (NamedType(f"System.Collections.Generic.{name}`1", CORELIB) for name in _ARRAY_INTERFACES)
            ancestry.listed += [self._program.make(self._program.named(name), (UNKNOWN,)) for name in names]
        return ancestry

    def _link(self, node: TypeNode, ancestry: Ancestry) -> Ancestry:
        arity = 0 if node.module is None else len(node.module.parameter_rows(node))
        own = self._program.make(
            node, tuple([self._program.shape(TypeVariable(n, False)) for n in range(arity)])
        )
        ancestry.classes, ancestry.supertypes = (node,), {node: (own,)}
        ancestry.is_value_type = node.name in _PRIMITIVE_VALUES
        if ancestry.base is not None:
            if not self._is_usable(node, ancestry.base):
                ancestry.base = self._program.named(_UNKNOWN_BASE)
            above = self._inherit(ancestry, ancestry.base)
            ancestry.classes += above.classes
            ancestry.is_value_type = above.classes[0].name in _VALUE_BASES and node.name not in _VALUE_BASES
        ancestry.listed = [shape for shape in ancestry.listed if self._is_usable(node, shape)]
        for interface in ancestry.listed:
            self._inherit(ancestry, interface)
        ancestry.is_complete = (
            ancestry.classes[-1].module is not None or ancestry.classes[-1].name in _PLAIN_BASES
        )
        return ancestry

    def _is_usable(self, node: TypeNode, supertype: Shape) -> bool:
        above = None if supertype.definition is None else self.get(supertype.definition)
        if above is None or len(above.classes) > _MAX_BASES:
            self._program.warn(
                f"{node.assembly}: the supertypes of {node.name} are cyclic or invalid; treated as unknown"
            )
            return False
        return True

    def _inherit(self, ancestry: Ancestry, supertype: Shape) -> Ancestry:
        assert supertype.definition is not None
        above, known = self[supertype.definition], ancestry.supertypes
        for node, shapes in above.supertypes.items():
            if node is supertype.head:
                shapes = (supertype,)
            elif supertype.arguments:
                shapes = tuple([self._program.substitute(shape, supertype.arguments) for shape in shapes])
            if node in known and known[node] != shapes:
                shapes = tuple(dict.fromkeys(known[node] + shapes))
            if len(shapes) > _MAX_INSTANTIATIONS:
                shapes = (self._program.make(node, (UNKNOWN,) * len(shapes[0].arguments)),)
            known[node] = shapes
        return above

    def derives(self, node: TypeNode, ancestor: TypeNode) -> bool:
        return ancestor in self[node].supertypes or ancestor.name == OBJECT

    def fits(self, actual: Shape, wanted: Shape, depth: int = 0) -> bool:
        """Return whether one instantiation of a type may serve as another, by identity or by variance.

        Neither has variables. Whatever is unknown may fit.
        """
        if actual is wanted or depth > _MAX_VARIANCE_DEPTH:
            return True
        found = self._fits.get((actual, wanted))
        if found is None:
            self._fits[actual, wanted] = found = True
            variances = self._variances(wanted.definition)
            for index, (one, other) in enumerate(zip(actual.arguments, wanted.arguments, strict=False)):
                variance = _ANY_VARIANCE if variances is None else variances.get(index, 0)
                if not (
                    self._may_equal(one, other, depth + 1)
                    or (variance & _COVARIANT and self._converts(one, other, depth + 1))
                    or (variance & _CONTRAVARIANT and self._converts(other, one, depth + 1))
                ):
                    self._fits[actual, wanted] = found = False
                    break
        return found

    def _may_equal(self, one: Shape, other: Shape, depth: int) -> bool:
        if one is other or one is UNKNOWN or other is UNKNOWN:
            return True
        if not (one.is_vague or other.is_vague) or one.head != other.head:
            return False
        pairs = zip(one.arguments, other.arguments, strict=False)
        return depth > _MAX_VARIANCE_DEPTH or all(self._may_equal(a, b, depth + 1) for a, b in pairs)

    def _converts(self, source: Shape, target: Shape, depth: int) -> bool:
        """Return whether a reference of one type may be a reference of another."""
        node, wanted = source.definition, target.definition
        if node is None:
            if wanted is None:
                return source.head == target.head and self.fits(source, target, depth)
            return wanted.module is None or wanted.is_interface or wanted.name in (OBJECT, "System.Array")
        ancestry = self[node]
        if wanted is None or ancestry.is_value_type:
            return False
        if wanted.name == OBJECT:
            return True
        if shapes := ancestry.supertypes.get(wanted):
            substitute = self._program.substitute
            return any(self.fits(substitute(shape, source.arguments), target, depth) for shape in shapes)
        return wanted.module is None and not self[wanted].is_value_type and not ancestry.is_complete


def _variances(node: TypeNode | None) -> dict[int, int] | None:
    """Return the flags of each generic parameter, if the type is at hand."""
    if node is None or node.module is None:
        return None
    flags = node.module.cells(Table.GenericParam, "Flags")
    return {index: flags[row] for index, row in enumerate(node.module.parameter_rows(node))}
