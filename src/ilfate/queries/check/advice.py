"""The attribute and the descriptor that keep a method or an instantiation in the image."""

import re
from collections.abc import Callable, Iterator
from html import escape

from msgspec.structs import replace

from ilfate.formats.signatures import CANON, GenericInstance, NamedType, TypeSig, type_text
from ilfate.managed.display import KEYWORDS, type_name
from ilfate.managed.generated import split_arity
from ilfate.managed.identity import MethodIdentity
from ilfate.queries.check.results import ROOT_DESCRIPTOR, RUNTIME_DIRECTIVES, Advice, Call

_OBJECT = NamedType("System.Object")
# Public, non-public, instance and static.
_ALL_MEMBERS = "(System.Reflection.BindingFlags)60"
_WRITABLE = re.compile(r"[\w.+`]+")


def keep_method(method: MethodIdentity, place: MethodIdentity | None) -> Advice:
    """Types are given as strings, which reach private ones too. A name keeps all its overloads."""
    member = method.name.replace(".", "#")
    member += f"``{method.generic_arity}" if method.generic_arity else ""
    attribute = f'[DynamicDependency("{member}", "{method.type.replace("+", ".")}", "{method.assembly}")]'
    owner, name = escape(method.type.replace("+", "/")), escape(method.name)
    element = f'<type fullname="{owner}"><method name="{name}" /></type>'
    writable = _WRITABLE.fullmatch(method.type) and _WRITABLE.fullmatch(method.name)
    return Advice(attribute if writable else None, place, ROOT_DESCRIPTOR, method.assembly or "", element)


def keep_instantiation(
    call: Call, place: MethodIdentity | None, assembly_of: Callable[[str], str | None]
) -> Advice:
    """The attribute and a root descriptor both ignore generic arguments.

    So the attribute keeps a method that names the instantiation, and the file is one of runtime directives.
    `assembly_of` gives the assembly of a type.
    """
    owner, name = escape(_reflection_name(call.owner, assembly_of)), call.identity.name
    if call.known_arguments:
        arguments = "".join(
            f'<GenericArgument Name="{escape(_qualified(argument, assembly_of))}" />'
            for argument in call.known_arguments
        )
        element = f'<Type Name="{owner}"><Method Name="{escape(name)}">{arguments}</Method></Type>'
        types = ", ".join(f"typeof({_csharp(argument)})" for argument in call.known_arguments)
        use, subject = (
            f'GetMethod("{name}", {_ALL_MEMBERS})!.MakeGenericMethod({types})',
            str(call).partition("(")[0],
        )
    else:
        element = f'<Type Name="{owner}" Dynamic="Required All" />'
        use, subject = f"GetMembers({_ALL_MEMBERS})", type_name(call.owner)
    advice = Advice(None, place, RUNTIME_DIRECTIVES, call.identity.assembly or "", element)
    names = (name for sig in (call.owner, *call.known_arguments) for name in _names(sig))
    if not all(map(_WRITABLE.fullmatch, (name, *names))):
        return advice
    helper = "_".join(["Keep", *re.findall(r"[^\W_]+", subject)])
    return replace(
        advice,
        attribute=f"[DynamicDependency(nameof({helper}))]",
        helper=f"static object {helper}() => typeof({_csharp(call.owner)}).{use};",
    )


def _names(sig: TypeSig) -> Iterator[str]:
    if isinstance(sig, GenericInstance):
        for part in (sig.definition, *sig.arguments):
            yield from _names(part)
    else:
        yield type_text(sig)


def _csharp(sig: TypeSig) -> str:
    if not isinstance(sig, GenericInstance):
        name = type_text(_OBJECT if sig == CANON else sig)
        return KEYWORDS.get(name) or name.replace("+", ".")
    remaining, segments = [_csharp(argument) for argument in sig.arguments], []
    for stem, arity in map(split_arity, sig.definition.name.split("+")):
        count = int(arity[1:] or 0)
        segments.append(f"{stem}<{', '.join(remaining[:count])}>" if count else stem)
        del remaining[:count]
    return ".".join(segments)


def _reflection_name(sig: TypeSig, assembly_of: Callable[[str], str | None]) -> str:
    if isinstance(sig, GenericInstance):
        arguments = ",".join(f"[{_qualified(each, assembly_of)}]" for each in sig.arguments)
        return f"{sig.definition.name}[{arguments}]"
    return type_text(sig)


def _qualified(sig: TypeSig, assembly_of: Callable[[str], str | None]) -> str:
    sig = _OBJECT if sig == CANON else sig
    assembly = assembly_of(next(_names(sig)))
    return _reflection_name(sig, assembly_of) + (f", {assembly}" if assembly else "")
