"""What `--by` can group on: which items belong together at each level, and what their group is called."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import StrEnum

import numpy as np

from ilfate.aot.build import Build
from ilfate.aot.mangling import GENERATED_ASSEMBLY
from ilfate.aot.manifest import AssemblyEntry, Origin
from ilfate.aot.sizes.items import Content, Home, Items, Meaning
from ilfate.aot.sizes.matching import Keys
from ilfate.base.arrays import Ints
from ilfate.base.errors import UsageError
from ilfate.formats.signatures import NamedType, definition_of
from ilfate.managed.display import full_type_name, method_name
from ilfate.managed.identity import MethodIdentity, namespace_of

NOT_GENERIC = "[not generic]"


class Level(StrEnum):
    PACKAGE = "package"
    ASSEMBLY = "assembly"
    NAMESPACE = "namespace"
    TYPE = "type"
    METHOD = "method"
    GENERIC = "generic"
    KIND = "kind"
    SECTION = "section"

    @property
    def is_fine(self) -> bool:
        """Whether its names can shift from one build to the next, so that items must be matched."""
        return self in (Level.TYPE, Level.METHOD, Level.GENERIC)


def parse_levels(by: Iterable[str] | str) -> tuple[Level, ...]:
    """Return the levels of `assembly,type`, or of a sequence of names."""
    names = [name.strip().lower() for name in (by.split(",") if isinstance(by, str) else by)]
    if not names or not set(names) <= set(Level) or len(set(names)) < len(names):
        raise UsageError(f"cannot group by '{','.join(names)}'; choose from {', '.join(Level)}, each once")
    return tuple(map(Level, names))


def package_name(entry: AssemblyEntry) -> str | None:
    """Return an assembly's package without its version; None if no response file tells."""
    if entry.origin is Origin.FRAMEWORK and entry.package:
        # The same framework comes in packages named for each target and release.
        return (
            "Microsoft.AspNetCore.App" if "aspnetcore" in entry.package.lower() else "Microsoft.NETCore.App"
        )
    if entry.origin is Origin.PROJECT and entry.in_response:
        return f"{entry.name} (project)"
    return entry.package


def packages_of(builds: Sequence[Build]) -> Callable[[str], str]:
    """Return the function from assembly to package. All the builds share it, so that rows stay comparable."""

    def package(assembly: str) -> str:
        if assembly == GENERATED_ASSEMBLY:
            return "[compiler-generated]"
        entries = [build.inputs.entry(assembly) for build in reversed(builds)]
        unknown = "[framework]" if entries[0].origin is Origin.FRAMEWORK else f"{assembly} (no package known)"
        return next(filter(None, map(package_name, entries)), unknown)

    return package


def identity_of(home: Home, meaning: Meaning) -> MethodIdentity:
    """Return the definition behind an item that is a method."""
    owner = meaning.owner
    named = None if owner is None else definition_of(owner)[0]
    # The runtime provides the methods of an array.
    type_name = full_type_name(owner) if named is None and owner is not None else home.type
    return MethodIdentity(home.assembly, type_name or "", meaning.name or "", meaning.signature)


class Classifier:
    """The levels of one table. What has no place at a level goes into a row named in brackets."""

    def __init__(self, items: Items, package: Callable[[str], str]) -> None:
        self.items = items
        self._package = package
        self._keys = Keys()

    def codes(self, level: Level, rows: Ints, known: dict[Hashable, int]) -> Ints:
        """Return a number for each row's group. `known` holds the groups so far, of this table or another."""
        items = self.items
        alike = items.home_rows[rows] * len(Content) + items.contents[rows]
        if level is Level.KIND:
            alike = items.contents[rows]
        elif level is Level.SECTION:
            alike = rows
        elif level.is_fine:
            untyped = np.array([home.type is None for home in items.homes], np.bool_)[items.home_rows[rows]]
            singly = untyped | (items.contents[rows] == Content.CODE) & (level is not Level.TYPE)
            alike = np.where(singly, ~rows, alike)
        _, firsts, inverse = np.unique(alike, return_index=True, return_inverse=True)
        codes = [known.setdefault(self._key(level, row), len(known)) for row in rows[firsts].tolist()]
        found: Ints = np.array(codes, np.int64)[inverse]
        return found

    def _key(self, level: Level, row: int) -> Hashable:
        home = self.items.home(row)
        if not level.is_fine or home.type is None:
            return self.name(level, row), self.assembly(level, row)
        if level is Level.METHOD:
            return (self, row) if self.items.contents[row] == Content.CODE else (self._bucket(row), None)
        meaning = self.items.meaning(row)
        if level is Level.TYPE:
            return self._keys.of_type(meaning.owner), home.assembly
        if meaning.signature is not None and meaning.signature.generic_arity:
            return home, meaning.name, self._keys.of_signature(meaning.signature)
        return home if "`" in home.type else (NOT_GENERIC, None)

    def assembly(self, level: Level, row: int) -> str | None:
        """Return the assembly of a row's group, where all its items have the same."""
        home = self.items.home(row)
        if level is Level.ASSEMBLY or not level.is_fine:
            return home.assembly if level is Level.ASSEMBLY else None
        if home.type is None:
            return home.assembly if level is not Level.GENERIC and self.items.meaning(row).name else None
        if level is Level.GENERIC:
            return None if self._key(level, row) == (NOT_GENERIC, None) else home.assembly
        return home.assembly if level is Level.TYPE or self.items.contents[row] == Content.CODE else None

    def name(self, level: Level, row: int) -> str:
        home = self.items.home(row)
        match level:
            case Level.KIND:
                return Content(self.items.contents[row]).title
            case Level.SECTION:
                return self.items.sections[row]
            case Level.ASSEMBLY:
                return home.assembly or self._bucket(row)
            case Level.PACKAGE:
                return self._package(home.assembly) if home.assembly else self._bucket(row)
            case Level.NAMESPACE if home.type is not None:
                return (
                    "[unknown namespace]" if home.mangled else namespace_of(home.type) or "[global namespace]"
                )
            case Level.NAMESPACE:
                return self._bucket(row)
            case _:
                return self._fine_name(level, row, home, self.items.meaning(row))

    def _fine_name(self, level: Level, row: int, home: Home, meaning: Meaning) -> str:
        if home.type is None or meaning.owner is None:
            return NOT_GENERIC if level is Level.GENERIC else meaning.name or self._bucket(row)
        if level is Level.TYPE:
            return full_type_name(meaning.owner)
        if level is Level.GENERIC:
            if meaning.signature is not None and meaning.signature.generic_arity:
                return method_name(identity_of(home, meaning))
            return full_type_name(NamedType(home.type)) if "`" in home.type else NOT_GENERIC
        if self.items.contents[row] != Content.CODE:
            return self._bucket(row)
        if home.mangled:
            return meaning.detail
        return method_name(identity_of(home, meaning), definition_of(meaning.owner)[1], meaning.arguments)

    def _bucket(self, row: int) -> str:
        content = Content(self.items.contents[row])
        return "[unnamed code]" if content is Content.CODE else f"[{content.title}]"
