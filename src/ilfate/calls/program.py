"""The assemblies of one program, and what their tokens mean."""

from collections.abc import Callable
from functools import cached_property

from ilfate.base.arrays import Groups
from ilfate.calls.code import Code
from ilfate.calls.nodes import STATIC, VIRTUAL, MethodNode, Node, Shape, Shapes, TypeNode
from ilfate.calls.shapes import VECTOR, ShapeTable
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
from ilfate.managed.assembly import Assembly, ImplFlags
from ilfate.managed.resolution import Resolver

_VISIBILITY, _PUBLIC_TYPE, _VISIBLE_NESTED = 0x07, 1, (2, 4, 7)
_TYPE_DEF, _FIELD, _METHOD_DEF, _METHOD_SPEC = map(
    int, (Table.TypeDef, Table.Field, Table.MethodDef, Table.MethodSpec)
)
_INITIALIZER = ".cctor"


class Callee(Node):
    """What a method token names. `method` is None for what the runtime gives to arrays."""

    method: MethodNode | None
    owner: Shape
    arguments: Shapes = ()


class Program:
    """Loads assemblies as they are needed. `analyses` says whose IL is read; the rest is the outside."""

    def __init__(self, load: Callable[[str], Assembly | None], analyses: Callable[[Assembly], bool]) -> None:
        self.shapes = ShapeTable()
        self.modules: dict[Assembly, Module] = {}
        self.missing: set[str] = set()
        self.warnings: dict[str, None] = {}
        self.resolver = Resolver(self.load)
        self._load = load
        self._analyses = analyses
        self._named: dict[tuple[str | None, str], Shape] = {}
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
        found = self.resolver.type(sig)
        return self.presumed_type(sig) if found is None else self.module(found.assembly).type(found.rid)

    def presumed_type(self, sig: NamedType) -> TypeNode:
        return self._presumed_types.setdefault(sig.name, TypeNode(sig.name, home=sig.assembly))

    def presumed_method(self, owner: TypeNode, name: str, signature: Signature) -> MethodNode:
        """Return the stand-in for a method that cannot be found. For all we know, it is virtual."""
        flags = VIRTUAL if signature.has_this else VIRTUAL | STATIC
        method = MethodNode(owner, name, flags, presumed=signature)
        return self._presumed_methods.setdefault((owner, name, signature), method)

    def shape(self, sig: TypeSig) -> Shape:
        if isinstance(sig, NamedType):
            key = sig.assembly, sig.name
            return self._named.get(key) or self._named.setdefault(key, self.shapes.make(self.named(sig)))
        if isinstance(sig, GenericInstance):
            return self.shapes.make(self.shape(sig.definition).head, tuple(map(self.shape, sig.arguments)))
        if isinstance(sig, TypeVariable):
            return self.shapes.variable(sig.of_method, sig.index)
        if isinstance(sig, ModifiedType):
            return self.shape(sig.element)
        if isinstance(sig, FunctionPointer):
            return self.shapes.make("method", self.signature_shapes(sig.signature))
        head = f"[{sig.rank}]" if isinstance(sig, ArrayType) and sig.rank else type(sig).__name__
        is_vector = isinstance(sig, ArrayType) and not sig.rank
        return self.shapes.make(VECTOR if is_vector else head, (self.shape(sig.element),))

    def signature_shapes(self, signature: Signature) -> Shapes:
        return tuple(map(self.shape, (signature.return_type, *signature.parameters)))


class Module:
    """One assembly's part in a program."""

    def __init__(self, program: Program, assembly: Assembly, analysed: bool) -> None:
        self.program = program
        self.assembly = assembly
        self.analysed = analysed
        self.cells = assembly.metadata.cells
        self._types: dict[int, TypeNode] = {}
        self._methods: dict[int, MethodNode] = {}
        self._shapes: dict[int, Shape] = {}
        self._callees: dict[int, Callee] = {}
        self._members: dict[tuple[TypeNode, int, int], MethodNode] = {}
        self._arguments: dict[int, Shapes] = {}

    @cached_property
    def code(self) -> Code:
        return Code(self.assembly)

    @cached_property
    def method_flags(self) -> list[int]:
        return self.cells(Table.MethodDef, "Flags")

    @cached_property
    def _synchronized(self) -> set[int]:
        flags = self.assembly.metadata.column(Table.MethodDef, "ImplFlags")
        return set((flags & int(ImplFlags.SYNCHRONIZED)).nonzero()[0].tolist())

    @cached_property
    def method_signatures(self) -> list[int]:
        return self.cells(Table.MethodDef, "Signature")

    @cached_property
    def initializers(self) -> dict[int, int]:
        """The row of the static constructor of each type that has one."""
        owners, names = self.assembly.method_owners, self.assembly.method_names
        return {owners[rid]: rid for rid, name in enumerate(names) if name == _INITIALIZER}

    @cached_property
    def _references(self) -> list[tuple[int, int, int]]:
        """The parent, name and signature of each MemberRef."""
        columns = (self.cells(Table.MemberRef, column) for column in ("Class", "Name", "Signature"))
        return list(zip(*columns, strict=True))

    def type(self, rid: int) -> TypeNode:
        found = self._types.get(rid)
        if found is None:
            name, flags = self.assembly.type_names[rid], self.cells(Table.TypeDef, "Flags")[rid]
            found = self._types[rid] = TypeNode(name, self, rid, flags, self.analysed, self.assembly.name)
        return found

    def types(self) -> list[TypeNode]:
        return [self.type(rid) for rid in range(1, len(self.assembly.type_names))]

    def method(self, rid: int) -> MethodNode:
        found = self._methods.get(rid)
        if found is None:
            owner, name = self.type(self.assembly.decoder.method_owners[rid]), self.assembly.method_names[rid]
            found = self._methods[rid] = MethodNode(
                owner, name, self.method_flags[rid], rid, self.analysed, rid in self._synchronized
            )
        return found

    def methods(self, owner: TypeNode, flags: int = 0) -> list[MethodNode]:
        """Return a type's methods that have all these flags."""
        own = self.method_flags
        return [self.method(rid) for rid in self.assembly.methods_of(owner.rid) if own[rid] & flags == flags]

    def methods_named(self, owner: TypeNode, name: str) -> list[MethodNode]:
        return [self.method(rid) for rid in self.assembly.methods_named(owner.rid, name)]

    def shape(self, token: int) -> Shape:
        found = self._shapes.get(token)
        if found is None:
            if token >> 24 == _TYPE_DEF:
                found = self.program.shapes.make(self.type(self.assembly.metadata.rid(token, Table.TypeDef)))
            else:
                found = self.program.shape(self.assembly.decoder.type(token))
            self._shapes[token] = found
        return found

    def callee(self, token: int) -> Callee:
        found = self._callees.get(token)
        if found is None:
            found = self._callees[token] = self._read_callee(token)
        return found

    def _read_callee(self, token: int) -> Callee:
        metadata = self.assembly.metadata
        if token >> 24 == _METHOD_DEF:
            method = self._methods.get(token & RID_MASK) or self.method(metadata.rid(token, Table.MethodDef))
            return Callee(method, self.program.shapes.make(method.owner))
        if token >> 24 == _METHOD_SPEC:
            rid = metadata.rid(token, Table.MethodSpec)
            blob = self.cells(Table.MethodSpec, "Instantiation")[rid]
            if blob not in self._arguments:
                self._arguments[blob] = tuple(map(self.program.shape, self.assembly.decoder.types(blob)))
            generic = self.callee(self.cells(Table.MethodSpec, "Method")[rid])
            return Callee(generic.method, generic.owner, self._arguments[blob])
        _, name, blob = self._references[metadata.rid(token, Table.MemberRef)]
        owner = self.member_owner(token)
        if isinstance(owner.head, str):
            return Callee(None, owner)
        # Every instantiation of a type has references of its own to the same few members.
        key = owner.head, name, blob
        found = self._members.get(key) or self._members.setdefault(key, self._find_member(token, *key))
        return Callee(found, owner)

    def _find_member(self, token: int, owner: TypeNode, name: int, blob: int) -> MethodNode:
        if owner.module is self:
            # Within a module, equal signatures are nearly always one blob, which saves decoding them.
            for method in self.methods_named(owner, self.assembly.metadata.string(name)):
                if self.method_signatures[method.rid] == blob:
                    return method
        if found := self.program.resolver.method(self.assembly, token):
            return self.program.module(found.assembly).method(found.rid)
        reference = self.assembly.decoder.method(token)
        return self.program.presumed_method(owner, reference.name, reference.signature)

    def member_owner(self, token: int) -> Shape:
        """Return the type through which a Field or MemberRef token names its member."""
        decoder = self.assembly.decoder
        if token >> 24 == _FIELD:
            return self.program.shapes.make(self.type(decoder.field_owners[token & RID_MASK]))
        parent = self._references[token & RID_MASK][0]
        if parent >> 24 == _METHOD_DEF:
            return self.callee(parent).owner
        return self.shape(make_token(Table.TypeDef, 1) if parent >> 24 == Table.ModuleRef else parent)

    @cached_property
    def _interface_rows(self) -> Groups:
        return self._rows_by_type(Table.InterfaceImpl)

    @cached_property
    def _override_rows(self) -> Groups:
        return self._rows_by_type(Table.MethodImpl)

    def _rows_by_type(self, table: Table) -> Groups:
        return Groups(self.assembly.metadata.column(table, "Class"), len(self.assembly.type_names))

    def base_of(self, owner: TypeNode) -> Shape | None:
        token = self.cells(Table.TypeDef, "Extends")[owner.rid]
        return self.shape(token) if token else None

    def interfaces_of(self, owner: TypeNode) -> list[Shape]:
        tokens = self.cells(Table.InterfaceImpl, "Interface")
        return [self.shape(tokens[row]) for row in self._interface_rows[owner.rid].tolist()]

    def overrides_of(self, owner: TypeNode) -> list[tuple[Callee, Callee]]:
        """Return a type's MethodImpl rows: each declaration, and the body that serves it."""
        declared, bodies = (
            self.cells(Table.MethodImpl, name) for name in ("MethodDeclaration", "MethodBody")
        )
        rows = self._override_rows[owner.rid].tolist()
        return [(self.callee(declared[row]), self.callee(bodies[row])) for row in rows]

    @cached_property
    def _parameter_rows(self) -> dict[int, list[int]]:
        rows: dict[int, list[int]] = {}
        for row, owner in enumerate(self.cells(Table.GenericParam, "Owner")):
            rows.setdefault(owner, []).append(row)
        return rows

    def parameter_rows(self, owner: TypeNode | MethodNode) -> list[int]:
        """Return the GenericParam rows of a type or a method."""
        table = _TYPE_DEF if isinstance(owner, TypeNode) else _METHOD_DEF
        return self._parameter_rows.get(table << 24 | owner.rid, [])

    def is_visible(self, owner: TypeNode) -> bool:
        """Return whether other assemblies can name a type."""
        flags, enclosing, rid = (
            self.cells(Table.TypeDef, "Flags"),
            self.assembly.decoder.enclosing_types,
            owner.rid,
        )
        while enclosing[rid]:
            if flags[rid] & _VISIBILITY not in _VISIBLE_NESTED:
                return False
            rid = enclosing[rid]
        return flags[rid] & _VISIBILITY == _PUBLIC_TYPE
