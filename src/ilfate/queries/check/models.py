"""The application's types as reflection sees them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ilfate.build import Build
from ilfate.builds.manifest import Origin
from ilfate.formats.ecma335.decoder import CORELIB, MethodReference
from ilfate.formats.ecma335.schema import Table, make_token
from ilfate.formats.signatures import (
    CANON,
    ArrayType,
    GenericInstance,
    NamedType,
    TypeSig,
    TypeVariable,
    definition_of,
    rewrite,
)
from ilfate.managed.assembly import MethodFlags
from ilfate.managed.display import KEYWORDS
from ilfate.managed.resolution import Definition

MemberKind: TypeAlias = Literal["method", "property", "field", "constructor"]
OBJECT = NamedType("System.Object", CORELIB)
_PUBLIC, _SPECIAL_NAME = 6, 0x800
_VISIBILITY, _INTERFACE, _ABSTRACT, _SEALED = 7, 0x20, 0x80, 0x100
_PUBLIC_TYPES, _INTERNAL_TYPES = (1, 2), (0, 5, 7)
_NEEDS_CONSTRUCTOR = 0x10
_NOT_BLITTABLE = ("System.Boolean", "System.Char", "System.Decimal", "System.DateTime")
_COLLECTIONS = "System.Collections.Generic."
_MAX_CLOSURE = 500


class Member(NamedTuple):
    owner: Definition
    kind: MemberKind
    name: str
    is_public: bool
    is_static: bool
    type: TypeSig | None
    methods: tuple[Definition, ...]
    """Itself, or a property's accessors."""


class Models:
    def __init__(self, build: Build) -> None:
        self._inputs, self.resolver = build.inputs, build.inputs.resolver
        self._main = build.name

    def sig_of(self, owner: Definition) -> TypeSig:
        named = NamedType(owner.assembly.type_names[owner.rid], owner.assembly.name)
        count = len(owner.assembly.generic_parameter_rows.get(make_token(Table.TypeDef, owner.rid), ()))
        return GenericInstance(named, tuple(TypeVariable(n, False) for n in range(count))) if count else named

    def own(self, sig: TypeSig) -> Definition | None:
        """Return the definition of a type of the application."""
        found = self.resolver.type(sig) or (self._types.get(sig.name) if isinstance(sig, NamedType) else None)
        return (
            found
            if found and self._inputs.entry(found.assembly.name).origin is not Origin.FRAMEWORK
            else None
        )

    @cached_property
    def _types(self) -> dict[str, Definition]:
        assemblies = filter(None, map(self._inputs.assembly, reversed(self._inputs.application)))
        return {name: Definition(each, rid) for each in assemblies for name, rid in each.type_rids.items()}

    def named(self, text: str) -> TypeSig | None:
        found = self._types.get(name := text.partition(",")[0].strip())
        return found and NamedType(name, found.assembly.name)

    def _flags(self, owner: Definition) -> int:
        return owner.assembly.metadata.cells(Table.TypeDef, "Flags")[owner.rid]

    def _base(self, owner: Definition) -> TypeSig | None:
        token = owner.assembly.base_type(owner.rid)
        return owner.assembly.decoder.type(token) if token else None

    @cached_property
    def _extended(self) -> set[str]:
        bases = (definition_of(base)[0] for base in map(self._base, self._types.values()) if base)
        return {each.name for each in bases if each}

    def is_exact(self, sig: TypeSig) -> bool:
        """Return whether a value that is declared so has that very type, as far as the application goes."""
        if isinstance(sig, ArrayType) or (isinstance(sig, GenericInstance) and _is_collection(sig)):
            return isinstance(sig, ArrayType) or not sig.definition.name.rpartition(".")[2].startswith("I")
        found = self.resolver.type(sig)
        if found is None or self.own(sig) is None:
            return found is not None and bool(self._flags(found) & _SEALED)
        is_leaf = found.assembly.type_names[found.rid] not in self._extended
        return is_leaf and not self._flags(found) & (_INTERFACE | _ABSTRACT)

    def is_value_type(self, sig: TypeSig) -> bool | None:
        found = self.own(sig) or self.resolver.type(sig)
        if found is None:
            return False if isinstance(sig, ArrayType) or sig == CANON else None
        return self._base(found) in (NamedType("System.ValueType"), NamedType("System.Enum"))

    def is_enum(self, owner: Definition) -> bool:
        return self._base(owner) == NamedType("System.Enum")

    def is_blittable(self, sig: TypeSig, depth: int = 0) -> bool:
        if isinstance(sig, NamedType) and sig.name in (*_NOT_BLITTABLE, *KEYWORDS):
            return sig.name not in (*_NOT_BLITTABLE, "System.String", OBJECT.name)
        fields = [each.type for each in self.members(sig) if each.kind == "field" and not each.is_static]
        parts = (depth < _VISIBILITY and self.is_blittable(each, depth + 1) for each in fields if each)
        return self.is_value_type(sig) is not False and all(parts)

    def is_accessible(self, name: str, assembly: str | None) -> bool:
        """Return whether source anywhere in the main project can name a type."""
        parts = name.split("+")
        outwards = (NamedType("+".join(parts[:count]), assembly) for count in range(1, len(parts) + 1))
        found = [self.own(each) or self.resolver.type(each) for each in outwards]
        return all(
            each is not None
            and self._flags(each) & _VISIBILITY
            in (_PUBLIC_TYPES + _INTERNAL_TYPES * (each.assembly.name == self._main))
            for each in found
        )

    def bases(self, owner: Definition) -> list[TypeSig]:
        """Return a type's base classes, up to the first that is not the application's."""
        found, above = list[TypeSig](), self._base(owner)
        while above and above not in found:
            found.append(above)
            above = (own := self.own(above)) and self._base(own)
        return found

    def members(self, sig: TypeSig | None) -> Iterator[Member]:
        """Yield those of a type of the application, and of its base classes there."""
        seen: list[Definition] = []
        while sig and (owner := self.own(sig)) and owner not in seen:
            for each in self._declared(owner):
                if not (seen and (each.kind == "constructor" or not each.is_public)):
                    yield each._replace(type=each.type and bound(each.type, sig))
            seen.append(owner)
            sig = (base := self._base(owner)) and bound(base, sig)

    def _declared(self, owner: Definition) -> Iterator[Member]:
        assembly, cells = owner.assembly, owner.assembly.metadata.cells
        properties: dict[str, Member] = {}
        for rid in assembly.methods_of(owner.rid):
            name, flags, own = (
                assembly.method_names[rid],
                cells(Table.MethodDef, "Flags")[rid],
                (Definition(assembly, rid),),
            )
            traits = flags & MethodFlags.ACCESS_MASK == _PUBLIC, bool(flags & MethodFlags.STATIC)
            if name != ".cctor":
                yield Member(owner, "constructor" if name == ".ctor" else "method", name, *traits, None, own)
            if flags & _SPECIAL_NAME and name.startswith(("get_", "set_")):
                signature = assembly.signature(rid)
                held = (
                    signature.parameters[-1]
                    if name[0] == "s" and signature.parameters
                    else signature.return_type
                )
                known = properties.get(name[4:], Member(owner, "property", name[4:], *traits, held, ()))
                properties[name[4:]] = known._replace(
                    is_public=known.is_public or traits[0], methods=known.methods + own
                )
        yield from properties.values()
        for rid in np.flatnonzero(np.array(assembly.decoder.field_owners) == owner.rid).tolist():
            field, flags = (
                assembly.decoder.field(make_token(Table.Field, rid)),
                cells(Table.Field, "Flags")[rid],
            )
            traits = flags & _VISIBILITY == _PUBLIC, bool(flags & MethodFlags.STATIC)
            yield Member(owner, "field", field.name, *traits, field.type, ())

    def closure(self, roots: Iterable[TypeSig]) -> list[TypeSig]:
        """Return every type that a serialiser meets from some, with the collections that it would create."""
        found = list(dict.fromkeys(roots))
        for sig in found:
            held = [
                each.type for each in self.members(sig) if each.type and each.is_public and not each.is_static
            ]
            parts = [sig.element] if isinstance(sig, ArrayType) else list(definition_of(sig)[1])
            base = (owner := self.own(sig)) and self._base(owner)
            if parts and (_is_collection(sig) or isinstance(sig, ArrayType)):
                names = ("List`1", "ICollection`1") if len(parts) == 1 else ("Dictionary`2", "IDictionary`2")
                held += (
                    GenericInstance(NamedType(_COLLECTIONS + name, CORELIB), tuple(parts[:2]))
                    for name in names
                )
            onward = (*held, *parts, *([bound(base, sig)] if base and self.own(base) else ()))
            found += [
                each for each in dict.fromkeys(onward) if each not in found and len(found) < _MAX_CLOSURE
            ]
        return [sig for sig in found if self.own(sig) or isinstance(sig, GenericInstance | ArrayType)]

    def witnesses(
        self, owner: Definition, table: Table, arguments: Sequence[TypeSig]
    ) -> tuple[TypeSig, ...] | None:
        """Return generic arguments with a class that meets the constraints in place of each shared one."""
        metadata, found = owner.assembly.metadata, []
        rows = owner.assembly.generic_parameter_rows.get(make_token(table, owner.rid), [])
        for row, given in zip(rows, arguments, strict=False):
            chosen = metadata.column(Table.GenericParamConstraint, "Owner") == row
            tokens = metadata.column(Table.GenericParamConstraint, "Constraint")[chosen].tolist()
            needs_new = bool(metadata.cells(Table.GenericParam, "Flags")[row] & _NEEDS_CONSTRUCTOR)
            found.append(
                given
                if given != CANON
                else self._witness([*map(owner.assembly.decoder.type, tokens)], needs_new)
            )
        return None if None in found else tuple(filter(None, found))

    def _witness(self, constraints: list[TypeSig], needs_new: bool) -> TypeSig | None:
        if not constraints:
            return OBJECT
        for name, owner in self._types.items():
            sig = self.sig_of(owner)
            if isinstance(sig, NamedType) and "<" not in name and not self._flags(owner) & _ABSTRACT:
                wanted = {_over(each, sig) for each in constraints}
                made = (each for each in self.members(sig) if each.kind == "constructor" and each.is_public)
                has_new = any(not owner.assembly.signature(each.methods[0].rid).parameters for each in made)
                if wanted <= set(self._above(sig)) and has_new >= needs_new and not self.is_value_type(sig):
                    return sig
        is_closed = len(constraints) == 1 and isinstance(constraints[0], NamedType)
        return constraints[0] if is_closed and not needs_new else None

    def slot_owner(self, sig: TypeSig, slot: Definition) -> TypeSig | None:
        """Return the base type or interface of a type, with its arguments, that declares a method."""
        return next((each for each in self._above(sig) if self.resolver.type(each) == slot.owner), None)

    def _above(self, sig: TypeSig) -> list[TypeSig]:
        found = [sig]
        for each in found:
            owner = self.resolver.type(each) if len(found) < _MAX_CLOSURE else None
            tokens = (
                [owner.assembly.base_type(owner.rid), *owner.assembly.interfaces(owner.rid)] if owner else []
            )
            found += [bound(owner.assembly.decoder.type(token), each) for token in tokens if token and owner]
        return found


def _is_collection(sig: TypeSig) -> bool:
    return isinstance(sig, GenericInstance) and sig.definition.name.startswith("System.Collections.")


def _over(constraint: TypeSig, argument: TypeSig) -> TypeSig:
    return rewrite(constraint, lambda part: argument if isinstance(part, TypeVariable) else part)


def bound(sig: TypeSig, user: MethodReference | TypeSig) -> TypeSig:
    """Return a member's type with the generic arguments of a reference to it."""
    owner, own = (user.owner, user.arguments) if isinstance(user, MethodReference) else (user, ())

    def bind(part: TypeSig) -> TypeSig:
        known = (
            () if not isinstance(part, TypeVariable) else own if part.of_method else definition_of(owner)[1]
        )
        return known[part.index] if isinstance(part, TypeVariable) and part.index < len(known) else part

    return rewrite(sig, bind)
