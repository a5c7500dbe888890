"""What the name given to `why` stands for, and the bodies, types and nodes that this consists of."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from ilfate.base.errors import NoMatchError
from ilfate.base.stages import stored
from ilfate.base.text import plural
from ilfate.build import Build
from ilfate.formats.signatures import (
    NamedType,
    Signature,
    Variables,
    namespace_of,
)
from ilfate.index.correlations import ManagedNativeIndex
from ilfate.index.instantiations import asks_for_instantiation
from ilfate.index.mangling import type_stems
from ilfate.index.model import Fate
from ilfate.managed.display import full_type_name
from ilfate.managed.generated import is_generated
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.patterns import Pattern
from ilfate.queries.methods import select_methods
from ilfate.queries.resolver import in_application
from ilfate.queries.why.answers import Match, SubjectKind
from ilfate.queries.why.nodes import (
    compiled_types,
    declared_at,
    definitions_of,
    identity_of,
    method_nodes,
)

# So many can each be looked for in the graph by its own prefix.
FEW_TYPES = 8
_FEW_METHODS = 100

TypeKey: TypeAlias = tuple[str, str]
"""An assembly, and the metadata name of a type definition."""


class Subject(Struct, frozen=True):
    name: str
    kind: SubjectKind
    pattern: Pattern
    types: Sequence[TypeKey]
    """Those that it consists of, or that its methods belong to, in order."""
    matches: tuple[Match, ...] = ()
    is_instantiation: bool = False
    notes: tuple[str, ...] = ()


def find_subject(build: Build, text: str) -> Subject:
    """Return what a name means. The full name of an assembly, namespace or type goes before a method's.

    It looks at the application's IL and at what was compiled, and opens the framework's IL only at need.
    """
    pattern = Pattern(text)
    if subject := _bare(build, pattern):
        return subject
    if (own := in_application(build, pattern)) and (subject := _exactly(build, own)):
        return subject
    found = pattern.resolve(partial(_exactly, build))
    return found[1] if found else _anywhere(build, pattern)


def _exactly(build: Build, pattern: Pattern) -> Subject | None:
    if pattern.is_whole and pattern.type:
        return _container(build, pattern, _known_types(build))
    return _assemblies(build, pattern) if pattern.is_whole and pattern.assembly else _methods(build, pattern)


def _bare(build: Build, pattern: Pattern) -> Subject | None:
    if pattern.type or pattern.parameters is not None or pattern.position or set("*?") & set(pattern.member):
        return None
    assembly = None if set("!<") & set(pattern.text) else _assemblies(build, Pattern(f"{pattern.member}!*"))
    other = _container(build, Pattern(f"{pattern.text.strip()}::*"), _known_types(build))
    if not (assembly and other):
        return assembly or other
    is_compiled = not build.trimmed and any(key[0] == assembly.name for key in build.bodies.by_type)
    if not is_compiled and (il := build.inputs.assembly(assembly.name)) and not il.method_count:
        note = f"The assembly {assembly.name} only forwards types, so this is the {other.kind}."
        return replace(other, notes=(note,))
    note = f"{other.name} is a {other.kind} too; for that, write '{other.pattern.text}'."
    return replace(assembly, notes=(f"The name means the assembly. {note}",))


def _anywhere(build: Build, pattern: Pattern) -> Subject:
    """Return something of the framework that left no trace in the image, or raise `NoMatchError`."""
    from difflib import get_close_matches

    everything = _declared_types(build, (entry.name for entry in build.inputs.entries))
    for reading in pattern.readings():
        if reading.is_whole and reading.type and (subject := _container(build, reading, everything)):
            return subject
    try:
        selection = select_methods(build, [pattern])
    except NoMatchError as error:
        near = get_close_matches(pattern.assembly or pattern.text, list(_known_types(build)), 1)
        raise NoMatchError(error.message, (*(f"{name}!*" for name in near), *error.suggestions)) from None
    return _from_index(pattern, selection.index, selection.methods.tolist())


def _declared_types(build: Build, assemblies: Iterable[str]) -> dict[str, list[str]]:
    sources = map(build.inputs.source, assemblies)
    return {source.assembly_name: list(filter(None, source.type_names)) for source in sources}


@stored
def _known_types(build: Build) -> dict[str, list[str]]:
    """Return each assembly's types: all of the application's, and those of the framework in the image."""
    declared = _declared_types(build, build.inputs.application)
    if build.precompiled is not None:
        shipped = filter(None, map(build.precompiled.shipped.assembly, build.precompiled.shipped.names))
        return {each.name: each.type_names[1:] for each in shipped} | declared
    compiled = compiled_types(build).rows
    return {name: list({*declared.get(name, ()), *compiled.get(name, ())}) for name in declared | compiled}


def _matching_types(pattern: Pattern, known: Mapping[str, list[str]]) -> list[TypeKey]:
    assemblies = filter(pattern.matches_assembly, known)
    return sorted((each, name) for each in assemblies for name in filter(pattern.matches_type, known[each]))


def _assemblies(build: Build, pattern: Pattern) -> Subject | None:
    found = [entry.name for entry in build.inputs.entries if pattern.matches_assembly(entry.name)]
    types = sorted((assembly, name) for assembly in found for name in _known_types(build).get(assembly, ()))
    return (
        Subject(found[0] if len(found) == 1 else pattern.text, "assembly", pattern, types) if found else None
    )


def _container(build: Build, pattern: Pattern, known: Mapping[str, list[str]]) -> Subject | None:
    """Return the types or the namespace that a pattern names."""
    if not (types := _matching_types(pattern, known)):
        return None
    if not (named := [key for key in types if pattern.names_type(key[1])]):
        inner = [space.split(".") for space in {namespace_of(name) for _, name in types}]
        around = {".".join(parts[: count + 1]) for parts in inner for count in range(len(parts))}
        spaces = list(filter(pattern.names_type, around))
        return Subject(spaces[0] if len(spaces) == 1 else pattern.type or "", "namespace", pattern, types)
    parameters = build.inputs.type_parameters(*named[0]).of_type
    subject = Subject(pattern.type or "", "type", pattern, types)
    any_method = MethodIdentity(*named[0], "", Signature(NamedType(""), ()).named(parameters, ()))
    if asks_for_instantiation(pattern, any_method):
        return replace(subject, is_instantiation=True)
    shown = list(dict.fromkeys(full_type_name(NamedType(name), Variables(parameters)) for _, name in named))
    if len(shown) == 1:
        return replace(subject, name=shown[0])
    listed = ", ".join(shown[:5]) + ", ..." * (len(shown) > 5)
    return replace(subject, notes=(f"The name matches {plural(len(shown), 'type')}: {listed}",))


def _methods(build: Build, pattern: Pattern) -> Subject | None:
    if subject := _declared_in(build, build.inputs.application, pattern) or (
        None if build.trimmed else _compiled(build, pattern)
    ):
        return subject
    types = _matching_types(pattern, _known_types(build)) if pattern.type else []
    assemblies = list(dict.fromkeys(assembly for assembly, _ in types))
    return _declared_in(build, assemblies, pattern) or _only_scanned(build, types[:FEW_TYPES], pattern)


def _declared_in(build: Build, assemblies: Sequence[str], pattern: Pattern) -> Subject | None:
    catalog = build.inputs.catalog(*assemblies)
    if not (chosen := catalog.select(pattern)):
        return None
    # Joining a large application takes longer than all the rest, and only a missing body needs it.
    if len(chosen) <= _FEW_METHODS and not build.trimmed:
        methods = list(map(catalog.identity, chosen))
        types = {(method.assembly or "", method.type) for method in methods}
        if set(methods) <= set(_with_bodies(build, types, pattern)):
            return _of_methods(pattern, [Match(method, Fate.COMPILED) for method in methods])
    return _from_index(pattern, build.index_of(assemblies), chosen)


def _with_bodies(build: Build, types: Iterable[TypeKey], pattern: Pattern) -> list[MethodIdentity]:
    """Return the compiled methods of some types that a pattern may mean."""
    declared = (declared_at(build, row) for key in types for row in build.bodies.by_type.get(key, ()))
    named = (method for method in declared if method and pattern.matches_name(method.type, method.name))
    return list(dict.fromkeys(map(identity_of, named)))


def _compiled(build: Build, pattern: Pattern) -> Subject | None:
    types = (
        key for key in build.bodies.by_type if pattern.may_hold(key[1]) and pattern.matches_assembly(key[0])
    )
    methods = _with_bodies(build, types, pattern)
    if pattern.needs_signature or pattern.names_instantiation:
        # A pattern may use the names of generic parameters, which only the IL has.
        methods = list(map(build.inputs.identity, methods))
    if not (chosen := pattern.select(methods)):
        return None
    subject = _of_methods(pattern, [Match(methods[position], Fate.COMPILED) for position in chosen])
    note = "Of the framework's overloads, only those that have code are counted."
    return subject if pattern.parameters is not None else replace(subject, notes=(note,))


def _only_scanned(build: Build, types: Sequence[TypeKey], pattern: Pattern) -> Subject | None:
    """Without the framework's IL, only the scan log names its inlined methods."""
    if not types or build.logs.scan is None:
        return None
    symbols = method_nodes(build, type_prefixes(build, types), ()).symbols
    methods = dict.fromkeys(map(identity_of, filter(None, definitions_of(build, symbols))))
    evidence = "the scan reached it, but it has no body; only its IL could tell more"
    matches = [Match(method, Fate.ABSENT, evidence) for method in methods if pattern.matches(method)]
    return _of_methods(pattern, matches) if matches else None


def type_prefixes(build: Build, types: Sequence[TypeKey]) -> list[str]:
    return [type_stems(assembly, [name], build.native.dotnet_version)[0] for assembly, name in types]


def _from_index(pattern: Pattern, index: ManagedNativeIndex, methods: list[int]) -> Subject:
    matches = [
        Match(
            identity,
            one.fate,
            one.evidence[0].detail if one.evidence else None,
            one.folded_into,
            one.probably,
        )
        for identity, one in zip(map(index.catalog.identity, methods), index.outcomes(methods), strict=True)
    ]
    return _of_methods(pattern, matches)


def _of_methods(pattern: Pattern, matches: Sequence[Match]) -> Subject:
    methods = [match.identity for match in matches]
    named = [one for one in methods if not is_generated(one.type, one.name)] or methods
    is_concrete = all(asks_for_instantiation(pattern, one) for one in methods)
    name = str(named[0]) if len(named) == 1 and not is_concrete else pattern.text
    types = sorted({(method.assembly or "", method.type) for method in methods})
    return Subject(name, "method", pattern, types, tuple(matches), is_concrete)
