"""The generic instantiations that had no precompiled code, by definition and by argument."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from ilfate.formats.signatures import NamedType, TypeSig, Variables
from ilfate.jit.compilations import Compilation
from ilfate.jit.methods import TracedMethod
from ilfate.jit.summary import time_of
from ilfate.managed.display import full_type_name, method_name, type_name
from ilfate.managed.matching import traced_type

# It stands for every class, and that code is shared, so it is never what calls for a body of its own.
_ANY_CLASS = "System.__Canon"


class InstantiationShare(Struct, frozen=True):
    arguments: tuple[str, ...] | None
    """The type's and then the method's. None if the trace did not record the method's."""
    compilations: int
    time_ms: float | None


class DefinitionShare(Struct, frozen=True):
    """A generic type with its plain methods, or one generic method."""

    definition: str
    assembly: str | None
    compilations: int
    time_ms: float | None
    instantiations: tuple[InstantiationShare, ...]


class ArgumentShare(Struct, frozen=True):
    argument: str
    compilations: int
    time_ms: float | None
    definitions: tuple[str, ...]
    """The generics that were compiled for it."""


class GenericShares(Struct, frozen=True):
    """Each list has the costliest first."""

    compilations: int
    time_ms: float | None
    definitions: tuple[DefinitionShare, ...]
    arguments: tuple[ArgumentShare, ...]
    """A compilation counts for each struct among its arguments, so these do not add up."""


def by_generic(compilations: Iterable[Compilation]) -> GenericShares:
    """Group the first compilations of generic code, less those that tracing caused."""
    chosen = [
        each
        for each in compilations
        if each.first and each.has_token and not each.replaces_code and not each.caused_by_tracing
        if each.traced.type_arguments or each.traced.method_arguments != ()
    ]
    definitions: dict[tuple[str, str | None], list[Compilation]] = defaultdict(list)
    arguments: dict[str, list[Compilation]] = defaultdict(list)
    spelled = _fullest_names(chosen)
    for each in chosen:
        method = each.traced
        definitions[_definition(method), method.assembly].append(each)
        own = (spelled.get(sig, sig) for sig in method.method_arguments or ())
        for name in {*map(full_type_name, (*method.type_arguments, *own))}:
            if name != _ANY_CLASS:
                arguments[name].append(each)
    return GenericShares(
        len(chosen),
        time_of(chosen),
        tuple(
            DefinitionShare(*key, len(own), time_of(own), _instantiations(own))
            for key, own in sorted(definitions.items(), key=_rank)
        ),
        tuple(
            ArgumentShare(name, len(own), time_of(own), _definitions(own))
            for name, own in sorted(sorted(arguments.items(), key=lambda item: item[0]), key=_rank)
        ),
    )


def _fullest_names(compilations: list[Compilation]) -> dict[TypeSig, TypeSig]:
    """A nested type has only its innermost name as a method's argument, but its whole name as a type's."""
    spellings = defaultdict(set)
    for each in compilations:
        for sig in each.traced.type_arguments:
            spellings[traced_type(sig)].add(sig)
    return {short: whole.pop() for short, whole in spellings.items() if len(whole) == 1}


def _rank(group: tuple[object, list[Compilation]]) -> tuple[float, int]:
    return -(time_of(group[1]) or 0), -len(group[1])


def _definition(method: TracedMethod) -> str:
    if method.method_arguments != ():
        return method_name(method.identity)
    return full_type_name(NamedType(method.type), Variables(method.identity.variables.of_type))


def _definitions(compilations: list[Compilation]) -> tuple[str, ...]:
    groups = defaultdict(list)
    for each in compilations:
        groups[_definition(each.traced)].append(each)
    return tuple(name for name, _ in sorted(groups.items(), key=_rank))


def _instantiations(compilations: list[Compilation]) -> tuple[InstantiationShare, ...]:
    groups: dict[tuple[TypeSig, ...] | None, list[Compilation]] = defaultdict(list)
    for each in compilations:
        own = each.traced.method_arguments
        groups[None if own is None else (*each.traced.type_arguments, *own)].append(each)
    return tuple(
        InstantiationShare(None if types is None else tuple(map(type_name, types)), len(own), time_of(own))
        for types, own in sorted(groups.items(), key=_rank)
    )
