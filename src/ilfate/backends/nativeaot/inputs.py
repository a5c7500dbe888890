"""The compiler's IL inputs. None is used before it is checked against what was compiled from it."""

from bisect import bisect_right
from collections.abc import Container, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ilfate.backends.nativeaot.assemblies import (
    Compiled,
    find_difference,
    find_doubt,
    is_made,
    unexplained_symbol,
)
from ilfate.backends.nativeaot.bodies import native_bodies
from ilfate.backends.nativeaot.files import NativeFiles
from ilfate.backends.nativeaot.folds import Folds
from ilfate.base.answers import Rows
from ilfate.base.arrays import NONE, Ints
from ilfate.base.errors import InputError
from ilfate.base.progress import progress
from ilfate.base.stages import Notes, stage, stored
from ilfate.base.texts import Lookup, Texts
from ilfate.builds.manifest import AssemblyEntry, Origin, Role
from ilfate.formats.ecma335.schema import Table, make_token
from ilfate.formats.signatures import NO_VARIABLES, Variables, awaited
from ilfate.index.catalog import Catalog, Outline
from ilfate.index.claims import Claims
from ilfate.index.mangling import (
    GENERATED_ASSEMBLY,
    SymbolReader,
    definition_keys,
    is_compiler_made_symbol,
    symbol_prefixes,
)
from ilfate.index.sources import AssemblySource, CompiledSource, Source, declared_info
from ilfate.managed.assembly import Assembly
from ilfate.managed.frameworks import is_framework_name
from ilfate.managed.generated import written
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.matching import Named, stable_signature
from ilfate.managed.resolution import Resolver
from ilfate.managed.source_lines import SourceLines

_REBUILT = "publish again, or pass the original with --reference"


class Located(NamedTuple):
    """A method of an assembly whose IL is at hand. Its row number is `position + 1`."""

    source: AssemblySource
    position: int

    @property
    def identity(self) -> MethodIdentity:
        return self.source.identity(self.position)


class _Objection(NamedTuple):
    cause: str
    is_proof: bool


class Inputs:
    """IL that is not shown to belong is left out. With `strict`, IL that is shown not to is an error."""

    def __init__(self, native: NativeFiles, *, strict: bool) -> None:
        self._native, self.stages, self._strict = native, native.stages.within(), strict
        self._listed = {entry.name.lower(): entry for entry in native.manifest.assemblies}
        self._resolving: tuple[Notes, Resolver] | None = None

    @property
    def resolver(self) -> Resolver:
        """Each piece of work has its own, and so notes the assemblies that it follows references into."""
        if self._resolving is None or self._resolving[0] is not self.stages.notes:
            self._resolving = self.stages.notes, Resolver(self.assembly)
        return self._resolving[1]

    @property
    @stage
    def entries(self) -> list[AssemblyEntry]:
        """Every assembly that is listed or has compiled code: the main one first, the framework last."""
        found = [*self._listed.values(), *map(self.entry, self._unlisted())]
        found = [entry for entry in found if entry.name != GENERATED_ASSEMBLY]
        main = self._native.manifest.name
        return sorted(found, key=lambda entry: (entry.origin is Origin.FRAMEWORK, entry.name != main))

    @stored
    def _unlisted(self) -> list[str]:
        native, listed = self._native, self._listed.values()
        if native.manifest.deployment or (any(entry.in_response for entry in listed) and native.response):
            return []
        compiled = {
            *self._compiled_assemblies(),
            *(fold.loser.assembly or "" for fold in Folds(native).within()),
        }
        if not any(entry.file for entry in listed):
            compiled |= self._mangled().keys()
        return sorted(name for name in compiled if name.lower() not in self._listed)

    def _compiled_assemblies(self) -> dict[str, None]:
        return {assembly: None for assembly, _ in native_bodies(self._native).table.types}

    def entry(self, name: str) -> AssemblyEntry:
        """Return what is known of an assembly. Its name decides its origin only where no file does."""
        if name.lower() in self._listed:
            return self._listed[name.lower()]
        return AssemblyEntry(name, Origin.FRAMEWORK if is_framework_name(name) else Origin.PROJECT, None)

    @property
    @stage
    def application(self) -> list[str]:
        """The names of the project, its project references and its packages."""
        return [entry.name for entry in self.entries if entry.origin is not Origin.FRAMEWORK]

    @property
    def used_entries(self) -> list[AssemblyEntry]:
        """The assemblies that the answer rests on so far."""
        by_label = {entry.file.label: entry for entry in self._listed.values() if entry.file}
        return [by_label[label] for label in self.stages.notes.files if label in by_label]

    def assembly(self, name: str) -> Assembly | None:
        source = self._il(name)
        return None if source is None else source.assembly

    def source_lines(self, name: str) -> SourceLines | None:
        assembly = self.assembly(name)
        for warning in assembly.lines.warnings if assembly else ():
            self.stages.warn(warning)
        return assembly.lines if assembly else None

    def belonging(self, name: str) -> AssemblySource | None:
        """Return an assembly for a question that can do without it, and so has no word to say of it."""
        entry, recorded = self.entry(name), self._native.manifest.recorded
        if entry.file is None or (recorded and recorded.size_table) or self.objection(entry.name):
            return None
        return self.unchecked(entry.name)

    def as_written(self, method: MethodIdentity) -> MethodIdentity:
        """Return a method with what only its IL shows: its generic parameters' names, a lambda's line."""
        is_plain = not (method.generic_arity or "`" in method.type or written(method.type, method.name))
        return method if is_plain else self.as_declared(method)

    def as_declared(self, method: MethodIdentity) -> MethodIdentity:
        source = self.belonging(method.assembly) if method.assembly else None
        found = () if source is None else source.candidates(method)
        return source.identity(found[0]) if source is not None and len(found) == 1 else method

    def is_async(self, method: MethodIdentity | None) -> bool | None:
        """Return whether a method uses runtime async, if its IL is at hand and has given it a token."""
        source = self.belonging(method.assembly) if method and method.assembly and method.token else None
        position = source.position(method.token or 0) if source and method else None
        return None if source is None or position is None else source.is_async(position)

    def type_parameters(self, assembly: str | None, name: str) -> Variables:
        """Return the names of a type's generic parameters, where its IL is at hand."""
        source = self.belonging(assembly) if assembly and "`" in name else None
        if source is None or name not in source.assembly.type_rids:
            return NO_VARIABLES
        token = make_token(Table.TypeDef, source.assembly.type_rids[name])
        return Variables(source.assembly.generic_parameters.get(token, ()))

    @stage
    def source(self, name: str) -> Source:
        """Return an assembly's methods: all of them from its IL, or else those that were compiled."""
        source = self._il(name)
        return self._compiled_source(name) if source is None else source

    @stage
    def catalog(self, *names: str) -> Catalog:
        return Catalog(Rows(lambda slot: self.source(names[slot]), range(len(names))), self._outline(*names))

    @stored
    def _outline(self, *names: str) -> Outline:
        sources = []
        with progress("Reading assemblies", len(names)) as advance:
            for name in names:
                sources.append(self.source(name))
                advance(1)
        return Outline.of(sources, with_names=len(names) > 1)

    def identity(self, declared: Named) -> MethodIdentity:
        """Return a method that the mstat or the image names, with its token if its IL is at hand."""
        source = self._il(declared.assembly or "")
        candidates = () if source is None else source.candidates(declared)
        if source is not None and len(candidates) == 1:
            return source.identity(candidates[0])
        return declared_info(declared).identity(declared.assembly or "")

    def assemblies_of_symbol(self, symbol: str) -> list[str]:
        """Return the assemblies whose prefix a symbol has. `Fates_` also begins `Fates_Lib_`."""
        # Any prefix of the symbol also begins the last prefix that sorts before it.
        prefixes, chains = self._prefixes
        return [
            name for prefix, name in chains[bisect_right(prefixes, symbol) - 1] if symbol.startswith(prefix)
        ]

    def locate_symbols(self, symbols: Sequence[str]) -> list[Located | None]:
        """Return the definition behind each method symbol or graph label, where exactly one can be."""
        by_assembly: dict[str, list[int]] = {}
        for row, symbol in enumerate(symbols):
            for name in self.assemblies_of_symbol(symbol):
                by_assembly.setdefault(name, []).append(row)
        found: list[list[Located | None]] = [[] for _ in symbols]
        for name, rows in by_assembly.items():
            if (source := self._il(name)) is not None and len(source):
                positions, pooled = self._bearers(name, [symbols[row] for row in rows])
                for row, position in zip(rows, positions.tolist(), strict=True):
                    if position != NONE:
                        found[row].append(None if position in pooled else Located(source, position))
        return [options[0] if len(options) == 1 else None for options in found]

    def _bearers(self, name: str, symbols: Sequence[str]) -> tuple[Ints, Container[int]]:
        """Return a method of an assembly that can bear each symbol, and those that have a rival."""
        if (replayed := self._replayed(name)) is not None:
            return replayed.find(definition_keys(symbols)), ()
        return self._claims(name).find(symbols), self._claims(name).pools

    @stored
    def _replayed(self, name: str) -> Lookup | None:
        """Return the symbols of an assembly's methods, if they are proven and each names one."""
        symbols = self.source(name).symbols
        return Lookup(Texts.of(symbols)) if symbols and len(set(symbols)) == len(symbols) else None

    @stage
    def _claims(self, name: str) -> Claims:
        return Claims(Catalog([self.source(name)]), replay=True)

    @property
    @stage
    def _prefixes(self) -> tuple[list[str], list[list[tuple[str, str]]]]:
        """Every prefix in order; and for each, the prefixes that begin it, with their assemblies."""
        dotnet = self._native.dotnet_version
        owned = [
            (prefix, entry.name) for entry in self.entries for prefix in symbol_prefixes(entry.name, dotnet)
        ]
        prefixes, chains = [""], [list[tuple[str, str]]()]
        for prefix, name in sorted(owned):
            prefixes.append(prefix)
            chains.append([(prefix, name), *(pair for pair in chains[-1] if prefix.startswith(pair[0]))])
        return prefixes, chains

    @stage
    def _undeclared(self) -> dict[str, list[str]]:
        """For each assembly, the symbols with its prefix of which nothing but the name is known."""
        table, found = native_bodies(self._native).table, dict[str, list[str]]()
        for symbol in filter(None, table.symbols[np.flatnonzero(table.definitions == NONE)]):
            for name in self.assemblies_of_symbol(symbol):
                found.setdefault(name, []).append(symbol)
        return found

    def _compiled_source(self, name: str) -> CompiledSource:
        declared = dict.fromkeys(method for method, _ in self._compiled(name))
        # The mstat keeps custom modifiers, so it tells more overloads apart than the image does.
        exact = [method for method in declared if not hasattr(method, "has_modifiers")]
        groups: dict[tuple[str, str], list[Named]] = {}
        for method in exact or declared:
            if not is_made(method):
                groups.setdefault((method.type, method.name), []).append(method)
        methods: list[Named] = []
        for _, group in sorted(groups.items(), key=lambda item: item[0][0]):
            variants = {awaited(each.signature) for each in group if len(group) > 1 and each.signature} - {
                None
            }
            group = [each for each in group if not variants or each.signature not in variants]
            distinct = {(each.signature if exact else _loose(each)): each for each in group if len(group) > 1}
            methods += distinct.values() or group
        keys = self._mangled().get(name, {})
        if keys:
            cause = "only their symbols name some methods, so those names are mangled"
            self.stages.warn(f"{cause}; keep the mstat, or pass the assemblies with --reference")
        return CompiledSource(name, methods, self._native.dotnet_version, keys)

    @stage
    def _mangled(self) -> dict[str, dict[str, Named]]:
        """For each assembly, the method behind each definition key of a body that only a symbol names."""
        native, found = self._native, dict[str, dict[str, Named]]()
        if native.manifest.deployment or native.has(Role.MSTAT) or not native.has_symbols:
            return found
        bodies = native_bodies(native)
        symbols = list(bodies.table.symbols)
        keys = definition_keys(symbols)
        named = {key: method for key, method in zip(keys, bodies.declared, strict=True) if method}
        listed = (entry.name for entry in self._listed.values())
        reader = SymbolReader([native.manifest.name, *listed, *self._compiled_assemblies()], keys)
        for symbol, key, declared in zip(symbols, keys, bodies.declared, strict=True):
            if declared is None and not is_compiler_made_symbol(symbol, key):
                method = named.get(key) or reader.method(key)
                found.setdefault(method.assembly or GENERATED_ASSEMBLY, {})[key] = method
        return found

    @stage
    def unchecked(self, name: str) -> AssemblySource | None:
        """Only for the checks themselves. It takes the name that the entry has."""
        native, entry = self._native, self.entry(name)
        if entry.file is None:
            return None
        assembly = Assembly(entry.file, entry.pdbs)
        if assembly.name.lower() != name.lower():
            self.stages.warn(f"ignored {entry.file.label}: it holds {assembly.name}, not {name}")
            return None
        is_vouched_for = native.mvids.get(assembly.name) == str(assembly.mvid)
        return AssemblySource(
            assembly, native.dotnet_version, is_vouched_for, lambda: self._is_replayable(name)
        )

    @stage
    def _il(self, name: str) -> AssemblySource | None:
        entry = self.entry(name)
        if entry.file is None or (source := self.unchecked(entry.name)) is None:
            return None
        if (objection := self.objection(entry.name)) is None:
            self.stages.notes.files[entry.file.label] = None
            return source
        verdict = "rebuilt after the publish" if objection.is_proof else "not shown to be what was compiled"
        error = InputError(entry.file.label, f"{verdict}: {objection.cause}", _REBUILT)
        if objection.is_proof and self._strict:
            raise error
        self.stages.warn(f"ignored {error}")
        return None

    def objection(self, name: str) -> _Objection | None:
        source = self.unchecked(name)
        is_settled = source is None or source.is_vouched_for or bool(self._native.manifest.deployment)
        return None if is_settled else self._examine(name)

    @stored
    def _examine(self, name: str) -> _Objection | None:
        source, entry = self.unchecked(name), self.entry(name)
        assert source is not None
        compiled = partial(self._compiled, source.assembly_name)
        difference = find_difference(source, entry, self._native, compiled)
        cause = difference or find_doubt(source, entry, self._native, self.assemblies_of_symbol)
        return _Objection(cause, bool(difference)) if cause else None

    def _compiled(self, name: str) -> Compiled:
        if self._native.manifest.deployment:
            return ()
        bodies = native_bodies(self._native)
        rows = bodies.rows_in([name])
        pairs = zip(map(bodies.declared.__getitem__, rows.tolist()), bodies.table.symbols[rows], strict=True)
        kept = [(method, symbol or None) for method, symbol in pairs if method]
        return [*kept, *((fold.loser, None) for fold in Folds(self._native).within([name]))]

    @stage
    def _is_replayable(self, name: str) -> bool:
        """Return whether replaying the compiler's naming explains every symbol of an assembly."""
        source = self.unchecked(name)
        if source is None or not (source.is_vouched_for or self.entry(name).in_response):
            return False
        if self._native.manifest.deployment:
            return True
        bodies, name = native_bodies(self._native), source.assembly_name
        symbols = [
            *filter(None, bodies.table.symbols[bodies.rows_in([name])]),
            *self._undeclared().get(name, ()),
        ]
        if symbol := unexplained_symbol(source, symbols, self._rivals):
            cause = f"no input assembly explains the symbol {symbol}"
            self.stages.warn(
                f"{source.assembly.file.label}: {cause}, so overloads are not told apart by name"
            )
        return symbol is None

    def _rivals(self, symbol: str) -> list[AssemblySource]:
        opened = map(self.unchecked, self.assemblies_of_symbol(symbol))
        return [source for source in opened if source is not None]


def _loose(method: Named) -> object:
    return method.signature and stable_signature(method.signature)
