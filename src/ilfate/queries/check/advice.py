"""The attribute and the descriptor that keep a method or an instantiation in the image."""

import re
from collections.abc import Callable, Iterator, Sequence
from html import escape

from msgspec.structs import replace

from ilfate.formats.ecma335.decoder import CORELIB
from ilfate.formats.ecma335.schema import Table
from ilfate.formats.signatures import (
    CANON,
    ArrayType,
    GenericInstance,
    NamedType,
    TypeSig,
    array_suffix,
    type_text,
)
from ilfate.managed.display import KEYWORDS, type_name
from ilfate.managed.generated import split_arity
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.resolution import Definition
from ilfate.queries.check.models import OBJECT, Models
from ilfate.queries.check.results import ROOT_DESCRIPTOR, RUNTIME_DIRECTIVES, Advice, Call
from ilfate.queries.mentions import simple_name

# Public, non-public, instance and static.
_ALL_MEMBERS = "(System.Reflection.BindingFlags)60"
_WRITABLE = re.compile(r"[\w.+`]+")


def keep_method(method: MethodIdentity, place: MethodIdentity | None) -> Advice:
    """Types are given as strings, which reach private ones too. A name keeps all its overloads."""
    member = method.name.replace(".", "#")
    member += f"``{method.generic_arity}" if method.generic_arity else ""
    attribute = f'[DynamicDependency("{member}", "{method.type.replace("+", ".")}", "{method.assembly}")]'
    owner, name = escape(method.type.replace("+", "/")), escape(method.name)
    element = (
        ROOT_DESCRIPTOR,
        method.assembly or "",
        f'<type fullname="{owner}"><method name="{name}" /></type>',
    )
    writable = _WRITABLE.fullmatch(method.type) and _WRITABLE.fullmatch(method.name)
    return Advice(attribute if writable else None, place, (element,))


def joined(parts: Sequence[Advice | None], place: MethodIdentity | None) -> Advice | None:
    """Return what keeps all of several things; None if one of them cannot be kept."""
    known = [each for each in parts if each]
    if not known or len(known) < len(parts):
        return None
    elements = tuple(dict.fromkeys(element for each in known for element in each.elements))
    if place is None or not all(each.attribute for each in known):
        return Advice(None, None, elements)
    attributes, helpers = (
        "\n".join(dict.fromkeys(filter(None, texts)))
        for texts in ([each.attribute for each in known], [each.helper for each in known])
    )
    return Advice(attributes, place, elements, helpers or None)


class Adviser:
    """The attribute and a root descriptor both ignore generic arguments.

    So for an instantiation the attribute keeps a method that names it, and the file is an rd.xml.
    """

    def __init__(self, models: Models, assembly_of: Callable[[str], str | None], *, is_native: bool) -> None:
        self._models, self._traced_assembly, self._is_native = models, assembly_of, is_native

    def call(self, call: Call, method: Definition | None) -> Advice | None:
        """`method` is its definition, whose constraints say what can stand for a reference type."""
        if not self._is_native or not (call.type_arguments or call.identity.generic_arity):
            return keep_method(call.identity, None)
        of_type: tuple[TypeSig, ...] | None = call.type_arguments
        own: tuple[TypeSig, ...] | None = call.known_arguments or (CANON,) * (
            call.identity.generic_arity or 0
        )
        if method:
            of_type = self._models.witnesses(method.owner, Table.TypeDef, call.type_arguments)
            own = self._models.witnesses(method, Table.MethodDef, own or ())
        if of_type is None or own is None:
            return None
        owner = replace(call, type_arguments=of_type).owner
        if not own:
            return self._instantiation(owner, "", ())
        # A generic virtual method is invoked through the one that declares its slot.
        slots = [
            self._models.slot_owner(owner, each)
            for each in (self._models.resolver.overridden(method) if method else ())
        ]
        name = call.identity.name
        parts = [
            self._instantiation(owner, name, own),
            *(self._instantiation(each, simple_name(name), own) if each else None for each in slots),
        ]
        return joined(parts, call.identity)

    def whole(self, sig: TypeSig) -> list[Advice]:
        """Return what keeps all of a type."""
        if self._is_native and not isinstance(sig, NamedType):
            return [self._instantiation(sig, "", ())]
        found = self._models.own(sig) or self._models.resolver.type(sig)
        if found is None:
            return []
        name, assembly = found.assembly.type_names[found.rid], found.assembly.name
        named = f'"{name.replace("+", ".")}", "{assembly}"'
        attribute = f"[DynamicDependency(DynamicallyAccessedMemberTypes.All, {named})]"
        element = (
            ROOT_DESCRIPTOR,
            assembly,
            f'<type fullname="{escape(name.replace("+", "/"))}" preserve="all" />',
        )
        return [Advice(attribute if _WRITABLE.fullmatch(name) else None, None, (element,))]

    def marshalling(self, sig: TypeSig) -> Advice:
        element = f'<Type Name="{escape(self._reflection_name(sig))}" MarshalStructure="Required All" />'
        return Advice(None, None, ((RUNTIME_DIRECTIVES, self._assembly(sig) or CORELIB, element),))

    def _instantiation(self, owner: TypeSig, name: str, arguments: Sequence[TypeSig]) -> Advice:
        named = escape(self._reflection_name(owner))
        if arguments:
            listed = "".join(
                f'<GenericArgument Name="{escape(self._qualified(each))}" />' for each in arguments
            )
            element = f'<Type Name="{named}"><Method Name="{escape(name)}">{listed}</Method></Type>'
            types = ", ".join(f"typeof({csharp(each)})" for each in arguments)
            use = f'GetMethod("{name}", {_ALL_MEMBERS})!.MakeGenericMethod({types})'
        else:
            element, use = f'<Type Name="{named}" Dynamic="Required All" />', f"GetMembers({_ALL_MEMBERS})"
        advice = Advice(None, None, ((RUNTIME_DIRECTIVES, self._assembly(owner) or CORELIB, element),))
        names = [each for sig in (owner, *arguments) for each in _names(sig)]
        if (
            isinstance(owner, ArrayType)
            or not all(map(self.can_name, names))
            or not _WRITABLE.fullmatch(name or "_")
        ):
            return advice
        words = re.findall(r"[^\W_]+", " ".join([type_name(owner), name, *map(type_name, arguments)]))
        helper = "_".join(["Keep", *words])
        code = f"static object {helper}() => typeof({csharp(owner)}).{use};"
        return replace(advice, attribute=f"[DynamicDependency(nameof({helper}))]", helper=code)

    def can_name(self, name: str) -> bool:
        return bool(_WRITABLE.fullmatch(name)) and self._models.is_accessible(
            name, self._assembly(NamedType(name))
        )

    def can_write(self, sig: TypeSig) -> bool:
        return all(map(self.can_name, _names(sig)))

    def _assembly(self, sig: TypeSig) -> str | None:
        while isinstance(sig, ArrayType):
            sig = sig.element
        found = self._models.own(sig) or self._models.resolver.type(sig)
        return found.assembly.name if found else self._traced_assembly(next(_names(sig)))

    def _reflection_name(self, sig: TypeSig) -> str:
        if isinstance(sig, GenericInstance):
            return (
                f"{sig.definition.name}[{','.join(f'[{self._qualified(each)}]' for each in sig.arguments)}]"
            )
        return (
            self._reflection_name(sig.element) + array_suffix(sig)
            if isinstance(sig, ArrayType)
            else type_text(sig)
        )

    def _qualified(self, sig: TypeSig) -> str:
        sig = OBJECT if sig == CANON else sig
        return self._reflection_name(sig) + (f", {assembly}" if (assembly := self._assembly(sig)) else "")


def _names(sig: TypeSig) -> Iterator[str]:
    if isinstance(sig, GenericInstance):
        for part in (sig.definition, *sig.arguments):
            yield from _names(part)
    else:
        yield from _names(sig.element) if isinstance(sig, ArrayType) else [type_text(sig)]


def csharp(sig: TypeSig) -> str:
    if isinstance(sig, ArrayType):
        return csharp(sig.element) + array_suffix(sig)
    if not isinstance(sig, GenericInstance):
        name = type_text(OBJECT if sig == CANON else sig)
        return KEYWORDS.get(name) or name.replace("+", ".")
    remaining, segments = [csharp(argument) for argument in sig.arguments], []
    for stem, arity in map(split_arity, sig.definition.name.split("+")):
        count = int(arity[1:] or 0)
        segments.append(f"{stem}<{', '.join(remaining[:count])}>" if count else stem)
        del remaining[:count]
    return ".".join(segments)
