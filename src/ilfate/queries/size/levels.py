"""What `--by` can group on: which items belong together at each level, and what their group is called."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from enum import StrEnum
from functools import cache
from typing import NamedTuple

import numpy as np

from ilfate.base.arrays import Ints
from ilfate.base.errors import UsageError
from ilfate.build import Build
from ilfate.builds.manifest import AssemblyEntry, Origin
from ilfate.formats.signatures import GenericInstance, NamedType, awaited, body_role, namespace_of
from ilfate.index.items import Basis, DeclaringType, ItemKind, Items, group_rows, intern
from ilfate.index.mangling import GENERATED_ASSEMBLY, async_part
from ilfate.managed.display import full_type_name, method_name
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.matching import KeyWriter
from ilfate.queries.size.source_files import source_files

_BUCKETS = ["[unnamed code]" if kind is ItemKind.CODE else f"[{kind.title}]" for kind in ItemKind]

_NAMED_FILES = (ItemKind.HOST, ItemKind.NATIVE_LIBRARIES)


class Level(StrEnum):
    PACKAGE = "package"
    ASSEMBLY = "assembly"
    NAMESPACE = "namespace"
    TYPE = "type"
    METHOD = "method"
    GENERIC = "generic"
    KIND = "kind"
    SECTION = "section"
    INLINEE = "inlinee"
    FILE = "file"
    FOLDER = "folder"


_OF_SOURCE = (Level.FILE, Level.FOLDER)
FINE_LEVELS = (Level.TYPE, Level.METHOD, Level.GENERIC)
"""Their names can shift from one build to the next, so that items must be matched."""


def parse_levels(by: Iterable[str] | str) -> tuple[Level, ...]:
    """Return the levels of `assembly,type`, or of a sequence of names."""
    names = [name.strip().lower() for name in (by.split(",") if isinstance(by, str) else by)]
    if not names or not set(names) <= set(Level) or len(set(names)) < len(names):
        raise UsageError(f"cannot group by '{','.join(names)}'; choose from {', '.join(Level)}, each once")
    if {Level.SECTION, Level.INLINEE} <= set(names):
        raise UsageError("cannot group by both section and inlinee; ask for each alone")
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


class Label(NamedTuple):
    name: str
    assembly: str | None = None


class Classifier:
    """The levels of one table. What has no place at a level goes into a row named in brackets.

    Where the `levels` include `kind`, blobs and resources are listed one by one among types and methods.
    Two builds name their packages together, as `peers`, so that their rows stay comparable.
    """

    def __init__(
        self, build: Build, items: Items, levels: Collection[Level], peers: Sequence[Build] = ()
    ) -> None:
        self.build, self.items, self.levels = build, items, levels
        self._inputs, self._peers = build.inputs, [peer.inputs for peer in peers or [build]]
        self._write = KeyWriter()
        self._methods: dict[tuple[int, int, int], MethodIdentity] = {}
        self._package, self._all_codes = cache(self._find_package), cache(self._find_codes)
        self._sources = cache(lambda level: source_files(build, items, folders=level is Level.FOLDER))

    def codes(self, level: Level, rows: Ints) -> Ints:
        """Return a number for each row's group. It is below zero where no type or method makes the group."""
        return self._all_codes(level)[rows]

    def _find_codes(self, level: Level) -> Ints:
        items, kinds = self.items, self.items.kinds.astype(np.int64)
        if level in (Level.KIND, Level.SECTION, Level.INLINEE):
            return ~kinds if level is Level.KIND else ~items.section_rows.astype(np.int64)
        if level in _OF_SOURCE:
            numbers = intern(self._sources(level)[0], None)[0][self._sources(level)[1]]
            return ~np.where(numbers, numbers + len(ItemKind), kinds)
        if level not in FINE_LEVELS:
            scopes = intern([self._scope(level, each) for each in items.types], None)[0][items.type_rows]
            files = np.flatnonzero(items.of_kind(*_NAMED_FILES))
            codes = np.where(scopes, scopes + len(ItemKind), kinds)
            codes[files] = len(ItemKind) + len(items.types) + 1 + files
            return ~codes
        if level is Level.GENERIC:
            codes = ~np.where(kinds > ItemKind.OTHER, kinds, 0)
            codes = np.where(items.of_types(lambda each: "`" in (each.name or "")), items.type_rows, codes)
            methods = np.flatnonzero(items.is_generic)
            codes[methods] = len(items.types) + items.definitions(methods)[1]
            return codes
        has_type = items.of_types(lambda each: each.name is not None)
        if level is Level.TYPE:
            codes = np.where(has_type, items.owners, ~kinds)
        elif items.basis is Basis.FILES:
            methods = group_rows(
                items.type_rows, items.owners, items.name_rows, items.signatures, items.arguments
            )[1]
            codes = np.where(has_type & items.of_methods, methods, ~kinds)
        else:
            codes = np.where(has_type & items.of_methods, np.arange(len(items)), ~kinds)
        if Level.KIND in self.levels:
            blobs = np.flatnonzero(~has_type & (items.name_rows != 0))
            codes[blobs] = ~(len(ItemKind) + items.definitions(blobs)[1])
        return codes

    def codes_in(self, other: "Classifier", level: Level, rows: Ints) -> Ints:
        """Return the other table's number for each row's group, or else one that it does not use."""
        own, theirs = self.codes(level, rows), other._all_codes(level)
        firsts, groups = group_rows(own)
        # A body is never another's group, and a type's groups need only be looked for in that type.
        types = set() if level is Level.METHOD else set(map(self.items.type, rows[firsts].tolist()))
        rivals = np.flatnonzero((theirs < 0) | other.items.of_types(types.__contains__))
        rivals = rivals[group_rows(theirs[rivals])[0]].tolist()
        known = {other._key(level, row): theirs.item(row) for row in rivals}
        samples = enumerate(rows[firsts].tolist(), int(theirs.max(initial=0)) + 1)
        return np.array([known.get(self._key(level, row), new) for new, row in samples], np.int64)[groups]

    def _key(self, level: Level, row: int) -> Hashable:
        items = self.items
        if self._all_codes(level)[row] < 0:
            return self.label(level, row)
        if level is Level.GENERIC and items.is_generic[row]:
            return items.type(row), items.name(row), self._write.signature(items.signature(row))
        return items.type(row), level is Level.TYPE and self._write.type(items.owner(row))

    def label(self, level: Level, row: int) -> Label:
        """Return what a row's group is called."""
        items, found = self.items, None
        declaring, kind = items.type(row), items.kinds.item(row)
        if level in (Level.KIND, Level.SECTION, Level.INLINEE):
            return Label(ItemKind(kind).title if level is Level.KIND else items.section(row))
        if level in _OF_SOURCE:
            names, groups = self._sources(level)
            return Label(names[groups.item(row)] or _BUCKETS[kind])
        if level not in FINE_LEVELS:
            if kind in _NAMED_FILES:
                return Label(f"[{'host' if kind == ItemKind.HOST else items.name(row)}]")
            scope = self._scope(level, declaring)
            return Label(scope or _BUCKETS[kind], scope if level is Level.ASSEMBLY else None)
        if level is Level.GENERIC:
            if items.is_generic[row]:
                found = method_name(self._method(row))
            elif "`" in (declaring.name or ""):
                found = self.definition_name(declaring)
            elif kind <= ItemKind.OTHER:
                return Label("[not generic]")
        elif declaring.name is None:
            found = items.name(row) if Level.KIND in self.levels else None
        elif level is Level.TYPE:
            owner = items.owner(row)
            found = (
                self.definition_name(declaring)
                if isinstance(owner, NamedType | None)
                else full_type_name(owner)
            )
        elif kind == ItemKind.CODE and declaring.mangled:
            found = items.symbol(row)
        elif items.of_methods[row]:
            found = method_name(self._method(row), *items.instantiation(row)) + self._role(row)
        return Label(found, declaring.assembly) if found else Label(_BUCKETS[kind])

    def _role(self, row: int) -> str:
        """Return what a body is to its method under runtime async."""
        if not self.items.has_runtime_async or (
            self.items.basis is Basis.FILES and not self.items.symbol(row)
        ):
            return ""
        method, part = self.items.identity(row), async_part(self.items.symbol(row))
        is_async = (
            self._inputs.is_async(self._inputs.as_declared(method))
            if part or (method.signature and awaited(method.signature))
            else None
        )
        return f" [{role.replace('_', ' ')}]" if (role := body_role(part, is_async)) else ""

    def definition_name(self, declaring: DeclaringType) -> str:
        name = declaring.name or ""
        return full_type_name(NamedType(name), self._inputs.type_parameters(declaring.assembly, name))

    def _method(self, row: int) -> MethodIdentity:
        """Instantiations share the look at the IL. An array's methods have no definition to share."""
        items = self.items
        if not (items.is_generic[row] or isinstance(items.owner(row), GenericInstance)):
            return self._inputs.as_written(items.identity(row))
        key = items.type_rows.item(row), items.name_rows.item(row), items.signatures.item(row)
        if key not in self._methods:
            self._methods[key] = self._inputs.as_written(items.identity(row))
        return self._methods[key]

    def _scope(self, level: Level, declaring: DeclaringType) -> str | None:
        if level is not Level.NAMESPACE:
            name = declaring.assembly or None
            return self._package(name) if name and level is Level.PACKAGE else name
        if declaring.mangled:
            return "[unknown namespace]"
        return None if declaring.name is None else namespace_of(declaring.name) or "[global namespace]"

    def _find_package(self, assembly: str) -> str:
        if assembly == GENERATED_ASSEMBLY:
            return "[compiler-generated]"
        entries = [inputs.entry(assembly) for inputs in reversed(self._peers)]
        unknown = "[framework]" if entries[0].origin is Origin.FRAMEWORK else f"{assembly} (no package known)"
        return next(filter(None, map(package_name, entries)), unknown)
