"""The type system of one program, after ILC's. Its objects compare by identity, which keeps it fast."""

from collections.abc import Callable
from functools import cached_property
from itertools import count, repeat
from typing import TypeAlias

from msgspec import Struct

from ilfate.base.arrays import picked
from ilfate.calls.module_il import ModuleIL
from ilfate.formats.ecma335.decoder import CORELIB
from ilfate.formats.ecma335.schema import RID_MASK, Table, make_token
from ilfate.formats.signatures import (
    ArrayType,
    FunctionPointer,
    GenericInstance,
    ModifiedType,
    NamedType,
    Signature,
    TypeSig,
    TypeVariable,
)
from ilfate.managed.assembly import Assembly, MethodFlags
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.resolution import Resolver

OBJECT, VECTOR, CONSTRUCTOR = "System.Object", "[]", ".ctor"
_MAX_DEPTH = 24

# Plain integers: an enum is many times slower to test.
STATIC, FINAL, VIRTUAL = int(MethodFlags.STATIC), int(MethodFlags.FINAL), int(MethodFlags.VIRTUAL)
NEW_SLOT, ABSTRACT = int(MethodFlags.NEW_SLOT), int(MethodFlags.ABSTRACT)
_ACCESS, _PUBLIC, _PROTECTED = int(MethodFlags.ACCESS_MASK), 6, (4, 5)
TYPE_DEF, METHOD_DEF, _MEMBER_REF = int(Table.TypeDef), int(Table.MethodDef), int(Table.MemberRef)

# ECMA-335 II.23.1.15
_INTERFACE, ABSTRACT_TYPE, SEALED = 0x20, 0x80, 0x100
_VISIBILITY, _PUBLIC_TYPE, _VISIBLE_NESTED = 0x07, 1, (2, 4, 7)

Shapes: TypeAlias = tuple["Shape", ...]


class Shape(Struct, eq=False):
    """A type as it is used: a definition with its arguments, or a constructor such as `[]` with its element.

    Equal ones are one object. `variable` is set for `!n` and `!!n`: whether it is a method's, and n.
    """

    head: "TypeNode | str" = "?"
    arguments: Shapes = ()
    definition: "TypeNode | None" = None
    depth: int = 0
    has_variables: bool = False
    is_vague: bool = False
    variable: tuple[bool, int] | None = None
    erased: "Shape | None" = None


UNKNOWN = Shape(is_vague=True)
"""Stands for any type. Whatever is nested too deeply becomes it, so expansion always ends."""


class TypeNode(Shape, kw_only=True):
    """A type definition. One whose assembly is missing has no module, and only its names are known."""

    name: str
    assembly: str | None
    module: "Module | None" = None
    rid: int = 0
    flags: int = 0
    analysed: bool = False
    is_interface: bool = False

    def __post_init__(self) -> None:
        self.head = self.definition = self
        self.is_interface = bool(self.flags & _INTERFACE)

    def methods(self, flags: int = 0) -> "list[MethodNode]":
        """Return those of its own methods that have all these flags."""
        if self.module is None:
            return []
        rids = self.module.assembly.methods_of(self.rid)
        return [each for each in self.module.methods[rids.start : rids.stop] if each.flags & flags == flags]

    def methods_named(self, name: str) -> "list[MethodNode]":
        module = self.module
        return [module.methods[n] for n in module.assembly.methods_named(self.rid, name)] if module else []


class MethodNode(Struct, eq=False):
    """A method definition. One that cannot be found has no row, and the signature that its caller gave."""

    owner: TypeNode
    name: str
    flags: int
    rid: int = 0
    analysed: bool = False
    presumed: Signature | None = None
    slot: "MethodNode | None" = None
    """The method that introduced its slot, once dispatch has laid out its class."""

    @property
    def is_public(self) -> bool:
        return self.flags & _ACCESS == _PUBLIC

    @property
    def is_visible(self) -> bool:
        """Whether another assembly may call it, given that it can see the type."""
        return self.is_public or self.flags & _ACCESS in _PROTECTED

    @property
    def module(self) -> "Module":
        """The module of a method that has a row."""
        assert self.owner.module is not None
        return self.owner.module

    @property
    def signature(self) -> Signature:
        return self.presumed or self.module.assembly.signature(self.rid)

    def identity(self) -> MethodIdentity:
        if self.rid:
            return self.module.assembly.identity(self.rid)
        return MethodIdentity(self.owner.assembly, self.owner.name, self.name, self.presumed)


class Callee(Struct, eq=False):
    """What a method token names. `method` is None for what the runtime gives to arrays."""

    method: MethodNode | None
    owner: Shape
    arguments: Shapes = ()


class Program:
    """Loads assemblies as they are needed. `analyses` says whose IL is read; the rest is the outside."""

    def __init__(self, load: Callable[[str], Assembly | None], analyses: Callable[[Assembly], bool]) -> None:
        self.modules: dict[Assembly, Module] = {}
        self.missing: set[str] = set()
        self.warnings: dict[str, None] = {}
        self.resolver = Resolver(self.load)
        self._load, self._analyses = load, analyses
        self._named: dict[tuple[str | None, str], TypeNode] = {}
        self._shapes: dict[tuple[TypeNode | str, Shapes], Shape] = {}
        self._variables: dict[TypeVariable, Shape] = {}
        self._substitutions: dict[tuple[Shape, Shapes], Shape] = {}
        self._presumed_types: dict[str, TypeNode] = {}
        self._presumed_methods: dict[tuple[TypeNode, str, Signature], MethodNode] = {}

    def warn(self, text: str) -> None:
        self.warnings[text] = None

    def load(self, name: str) -> Assembly | None:
        assembly = self._load(name)
        # Signatures imply the core library, though no assembly may have named it.
        if assembly is None and name != CORELIB:
            self.missing.add(name)
        return assembly

    def module(self, assembly: Assembly) -> "Module":
        if assembly not in self.modules:
            self.modules[assembly] = Module(self, assembly, self._analyses(assembly))
        return self.modules[assembly]

    def named(self, sig: NamedType) -> TypeNode:
        node = self._named.get((sig.assembly, sig.name))
        if node is None:
            if found := self.resolver.type(sig):
                node = self.module(found.assembly).types[found.rid]
            else:
                node = TypeNode(name=sig.name, assembly=sig.assembly)
                node = self._presumed_types.setdefault(sig.name, node)
            self._named[sig.assembly, sig.name] = node
        return node

    def presumed_method(self, owner: TypeNode, name: str, signature: Signature) -> MethodNode:
        """Return the stand-in for a method that cannot be found. For all we know, it is virtual."""
        flags = VIRTUAL if signature.has_this else VIRTUAL | STATIC
        method = MethodNode(owner, name, flags, presumed=signature)
        return self._presumed_methods.setdefault((owner, name, signature), method)

    def shape(self, sig: TypeSig) -> Shape:
        if isinstance(sig, NamedType):
            return self._named.get((sig.assembly, sig.name)) or self.named(sig)
        if isinstance(sig, GenericInstance):
            return self.make(self.named(sig.definition), tuple(map(self.shape, sig.arguments)))
        if isinstance(sig, TypeVariable):
            if sig not in self._variables:
                self._variables[sig] = Shape("!", has_variables=True, variable=(sig.of_method, sig.index))
            return self._variables[sig]
        if isinstance(sig, ModifiedType):
            return self.shape(sig.element)
        if isinstance(sig, FunctionPointer):
            return self.make("method", self.signature_shapes(sig.signature))
        head = type(sig).__name__
        if isinstance(sig, ArrayType):
            head = f"[{sig.rank}]" if sig.rank else VECTOR
        return self.make(head, (self.shape(sig.element),))

    def signature_shapes(self, signature: Signature) -> Shapes:
        return tuple(map(self.shape, (signature.return_type, *signature.parameters)))

    def make(self, head: TypeNode | str, arguments: Shapes) -> Shape:
        shape = self._shapes.get((head, arguments))
        if shape is None:
            definition = None if isinstance(head, str) else head
            if definition and not arguments:
                return definition
            shape = Shape(head, arguments, definition)
            for argument in arguments:
                shape.depth = max(shape.depth, argument.depth + 1)
                shape.has_variables |= argument.has_variables
                shape.is_vague |= argument.is_vague
            if shape.depth > _MAX_DEPTH:
                shape = self.make(head, (UNKNOWN,) * len(arguments))
            self._shapes[head, arguments] = shape
        return shape

    def substitute(self, shape: Shape, arguments: Shapes) -> Shape:
        """Return `shape` with a type's arguments for its `!n`. A method's variables stay."""
        if not shape.has_variables:
            return shape
        if shape.variable is not None:
            of_method, index = shape.variable
            return shape if of_method else arguments[index] if index < len(arguments) else UNKNOWN
        found = self._substitutions.get((shape, arguments))
        if found is None:
            inner = tuple([self.substitute(argument, arguments) for argument in shape.arguments])
            found = self._substitutions[shape, arguments] = self.make(shape.head, inner)
        return found

    def erase(self, shape: Shape) -> Shape:
        """Return `shape` with `UNKNOWN` for every variable."""
        if not shape.has_variables:
            return shape
        if shape.erased is None:
            inner = tuple([self.erase(argument) for argument in shape.arguments])
            shape.erased = UNKNOWN if shape.variable else self.make(shape.head, inner)
        return shape.erased


class Module:
    """One assembly's part in a program. `types` and `methods` go by row, and so have an unused first cell."""

    def __init__(self, program: Program, assembly: Assembly, analysed: bool) -> None:
        self.program, self.assembly, self.analysed = program, assembly, analysed
        self.cells = cells = assembly.metadata.cells
        self.types = [
            TypeNode(name=name, assembly=assembly.name, module=self, rid=rid, flags=flags, analysed=analysed)
            for rid, name, flags in zip(count(), assembly.type_names, cells(Table.TypeDef, "Flags"))
        ]
        self._shapes: dict[int, Shape] = {}
        self._callees: dict[int, Callee] = {}
        self._members: dict[tuple[TypeNode, int, int], MethodNode] = {}
        self._arguments: dict[int, Shapes] = {}

    @cached_property
    def methods(self) -> list[MethodNode]:
        """Making them all at once costs less than making a third of them one by one."""
        owners = picked(self.types, self.assembly.metadata.owners(Table.TypeDef, "MethodList"))
        names, flags = self.assembly.method_names, self.cells(Table.MethodDef, "Flags")
        return list(map(MethodNode, owners, names, flags, count(), repeat(self.analysed)))

    @cached_property
    def _references(self) -> list[list[int]]:
        return [self.cells(Table.MemberRef, name) for name in ("Class", "Name", "Signature")]

    @cached_property
    def il(self) -> ModuleIL:
        return ModuleIL(self.assembly)

    @cached_property
    def initializers(self) -> dict[TypeNode, MethodNode]:
        return {method.owner: method for method in self.methods if method.name == ".cctor"}

    def shape(self, token: int) -> Shape:
        found = self._shapes.get(token)
        if found is None:
            if token >> 24 == TYPE_DEF:
                found = self.types[self.assembly.metadata.rid(token, Table.TypeDef)]
            else:
                found = self.program.shape(self.assembly.decoder.type(token))
            self._shapes[token] = found
        return found

    def callee(self, token: int) -> Callee:
        """The token must be a method's, of a row that exists, as one from a table or from valid IL is."""
        if token >> 24 == METHOD_DEF:
            method = self.methods[token & RID_MASK]
            return Callee(method, method.owner)
        found = self._callees.get(token)
        if found is None:
            read = self._read_reference if token >> 24 == _MEMBER_REF else self._read_instantiation
            found = self._callees[token] = read(token)
        return found

    def _read_instantiation(self, token: int) -> Callee:
        rid = self.assembly.metadata.rid(token, Table.MethodSpec)
        blob = self.cells(Table.MethodSpec, "Instantiation")[rid]
        if blob not in self._arguments:
            self._arguments[blob] = tuple(map(self.program.shape, self.assembly.decoder.types(blob)))
        generic = self.callee(self.cells(Table.MethodSpec, "Method")[rid])
        return Callee(generic.method, generic.owner, self._arguments[blob])

    def _read_reference(self, token: int) -> Callee:
        parents, names, signatures = self._references
        rid = token & RID_MASK
        owner = self._shapes.get(parents[rid]) or self.member_owner(token)
        if owner.definition is None:
            return Callee(None, owner)
        # Every instantiation of a type has references of its own to the same few members.
        key = owner.definition, names[rid], signatures[rid]
        found = self._members.get(key) or self._members.setdefault(key, self._find_member(token, *key))
        return Callee(found, owner)

    def _find_member(self, token: int, owner: TypeNode, name: int, blob: int) -> MethodNode:
        if owner.module is self:
            # Within a module, equal signatures are nearly always one blob, which saves decoding them.
            for method in owner.methods_named(self.assembly.metadata.string(name)):
                if self.assembly.signature_offsets[method.rid] == blob:
                    return method
        if found := self.program.resolver.method(self.assembly, token):
            return self.program.module(found.assembly).methods[found.rid]
        reference = self.assembly.decoder.method(token)
        return self.program.presumed_method(owner, reference.name, reference.signature)

    def member_owner(self, token: int) -> Shape:
        """Return the type through which a Field or MemberRef token names its member."""
        if token >> 24 != _MEMBER_REF:
            return self.types[self.assembly.decoder.field_owners[token & RID_MASK]]
        parent = self._references[0][token & RID_MASK]
        if parent >> 24 == METHOD_DEF:
            return self.callee(parent).owner
        return self.shape(make_token(Table.TypeDef, 1) if parent >> 24 == Table.ModuleRef else parent)

    def parameter_rows(self, owner: TypeNode | MethodNode) -> list[int]:
        """Return the GenericParam rows of a type or a method."""
        table = TYPE_DEF if isinstance(owner, TypeNode) else METHOD_DEF
        return self.assembly.generic_parameter_rows.get(table << 24 | owner.rid, [])

    def is_visible(self, owner: TypeNode) -> bool:
        """Return whether other assemblies can name a type."""
        while outer := self.assembly.decoder.enclosing_types[owner.rid]:
            if owner.flags & _VISIBILITY not in _VISIBLE_NESTED:
                return False
            owner = self.types[outer]
        return owner.flags & _VISIBILITY == _PUBLIC_TYPE
