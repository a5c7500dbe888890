"""Following references from one assembly into another, through type forwarders."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ilfate.base.limits import MAX_NESTING
from ilfate.formats.ecma335.schema import Table, make_token
from ilfate.formats.signatures import NamedType, TypeSig, definition_of
from ilfate.managed.assembly import Assembly, MethodFlags


class Definition(NamedTuple):
    """A TypeDef or MethodDef row."""

    assembly: Assembly
    rid: int

    @property
    def owner(self) -> "Definition":
        """A method's type."""
        return Definition(self.assembly, self.assembly.method_owners[self.rid])

    @property
    def is_virtual(self) -> bool:
        return bool(self.assembly.metadata.cells(Table.MethodDef, "Flags")[self.rid] & MethodFlags.VIRTUAL)

    @property
    def declarations(self) -> list[int]:
        """The tokens of the methods that a method overrides or implements explicitly."""
        metadata = self.assembly.metadata
        own = metadata.column(Table.MethodImpl, "MethodBody") == make_token(Table.MethodDef, self.rid)
        tokens: list[int] = metadata.column(Table.MethodImpl, "MethodDeclaration")[own].tolist()
        return tokens

    @property
    def is_dispatch_target(self) -> bool:
        """Whether a call that names another method can arrive here. A static one need not be virtual."""
        return self.is_virtual or bool(self.declarations)


class Supertype(NamedTuple):
    name: str
    definition: Definition | None
    """None if its assembly is not at hand; then neither are its own supertypes."""
    is_interface: bool


class Resolver:
    """Finds definitions among the assemblies that `load` returns by simple name (None: not at hand)."""

    def __init__(self, load: Callable[[str], Assembly | None]) -> None:
        self.load = load
        self._types: dict[tuple[str | None, str], Definition | None] = {}
        self._methods: dict[tuple[Assembly, int], Definition | None] = {}

    def type(self, sig: TypeSig) -> Definition | None:
        """Return the definition behind a named type or an instantiation, if its assembly is at hand."""
        named = definition_of(sig)[0]
        if named is None:
            return None
        key = named.assembly, named.name
        if key not in self._types:
            self._types[key] = self._follow(named)
        return self._types[key]

    def _follow(self, named: NamedType) -> Definition | None:
        home = named.assembly
        for _ in range(MAX_NESTING):
            assembly = None if home is None else self.load(home)
            if assembly is None:
                return None
            if rid := assembly.type_rids.get(named.name):
                return Definition(assembly, rid)
            home = assembly.forwarders.get(named.name.partition("+")[0])
        return None

    def method(self, assembly: Assembly, token: int) -> Definition | None:
        """Return the definition that a MethodDef, MemberRef or MethodSpec token of `assembly` names.

        None means that its assembly is not at hand, or that the runtime provides it, as for an array.
        """
        key = assembly, token
        if key not in self._methods:
            self._methods[key] = self._find_method(assembly, token)
        return self._methods[key]

    def _find_method(self, assembly: Assembly, token: int) -> Definition | None:
        metadata = assembly.metadata
        if token >> 24 == Table.MethodSpec:
            token = metadata.cells(Table.MethodSpec, "Method")[metadata.rid(token, Table.MethodSpec)]
        if token >> 24 == Table.MethodDef:
            return Definition(assembly, metadata.rid(token, Table.MethodDef))
        reference = assembly.decoder.method(token)
        owner = self.type(reference.owner)
        # A method may have moved to a base class since the caller was compiled.
        for _ in range(MAX_NESTING):
            if owner is None:
                return None
            home, type_rid = owner
            if rid := home.method_with(type_rid, reference.name, reference.signature):
                return Definition(home, rid)
            base = home.base_type(type_rid)
            owner = self.type(home.decoder.type(base)) if base else None
        return None

    def supertypes(self, start: Definition) -> Iterator[Supertype]:
        """Yield each class and interface above a type once, the nearest first."""
        types, seen = [start], set[Definition | NamedType]([start])
        for assembly, rid in types:
            base = assembly.base_type(rid)
            for token in filter(None, (base, *assembly.interfaces(rid))):
                if (named := assembly.decoder.definition(token)) is None:
                    continue
                found = self.type(named)
                if (found or named) not in seen:
                    seen.add(found or named)
                    types += [found] if found else []
                    yield Supertype(named.name, found, token != base)

    def overridden(self, method: Definition) -> list[Definition]:
        """Return the methods that one may override or implement, among the assemblies at hand."""
        assembly, rid = method
        slots = [slot for token in method.declarations if (slot := self.method(assembly, token))]
        if method.is_virtual:
            # A base's type arguments may stand in its parameters, so only their number is compared.
            name, count = assembly.method_names[rid], len(assembly.signature(rid).parameters)
            for home, base in filter(None, (above.definition for above in self.supertypes(method.owner))):
                alike = (Definition(home, other) for other in home.methods_named(base, name))
                slots += [s for s in alike if s.is_virtual and len(home.signature(s.rid).parameters) == count]
        return list(dict.fromkeys(slots))
