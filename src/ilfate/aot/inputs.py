"""The compiler's IL inputs. None is used before it is checked against what was compiled from it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from ilfate.aot.finding.references import check_is_input
from ilfate.aot.join.bodies import Bodies
from ilfate.aot.join.claims import Claims
from ilfate.aot.join.sources import AssemblySource, Catalog, Declared, ListedSource, Source
from ilfate.aot.mangling import (
    GENERATED_ASSEMBLY,
    definition_keys,
    is_compiler_made,
    is_compiler_made_symbol,
    symbol_prefixes,
)
from ilfate.aot.manifest import AssemblyEntry, Origin, is_framework_name
from ilfate.aot.model import MethodDefInfo
from ilfate.aot.native import NativeFiles
from ilfate.base.arrays import NONE
from ilfate.base.errors import InputError
from ilfate.formats.ecma335.decoder import MODULE_TYPE
from ilfate.formats.nativeformat.maps import ImageMethod
from ilfate.managed.assembly import Assembly
from ilfate.managed.identity import MethodIdentity, stable_signature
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


class Inputs:
    """With `strict`, IL from another build is an error; otherwise it is left out, with a warning."""

    def __init__(
        self, native: NativeFiles, bodies: Callable[[], Bodies], warn: Callable[[str], None], *, strict: bool
    ) -> None:
        self._native, self._bodies, self._warn, self._strict = native, bodies, warn, strict
        self._opened: dict[str, AssemblySource | None] = {}
        self._checked: dict[str, AssemblySource | None] = {}
        self._sources: dict[str, Source] = {}
        self._claims: dict[str, Claims] = {}
        self._lines: dict[str, SourceLines] = {}
        self._listed = {entry.name.lower(): entry for entry in native.manifest.assemblies}
        self.resolver = Resolver(self.assembly)

    @cached_property
    def entries(self) -> list[AssemblyEntry]:
        """Every assembly that is listed or has compiled code: the main one first, the framework last."""
        unlisted = [name for name in self._declared if name.lower() not in self._listed]
        found = [*self._listed.values(), *(self.entry(name) for name in sorted(unlisted))]
        found = [entry for entry in found if entry.name != GENERATED_ASSEMBLY]
        main = self._native.manifest.name
        return sorted(found, key=lambda entry: (entry.origin is Origin.FRAMEWORK, entry.name != main))

    def entry(self, name: str) -> AssemblyEntry:
        """Return what is known of an assembly. Its name decides its origin only where no file does."""
        if name.lower() in self._listed:
            return self._listed[name.lower()]
        return AssemblyEntry(name, Origin.FRAMEWORK if is_framework_name(name) else Origin.PROJECT, None)

    @property
    def application(self) -> list[str]:
        """The names of the project, its project references and its packages."""
        return [entry.name for entry in self.entries if entry.origin is not Origin.FRAMEWORK]

    @property
    def used(self) -> list[Assembly]:
        return [source.assembly for source in self._checked.values() if source is not None]

    def assembly(self, name: str) -> Assembly | None:
        source = self._il(name)
        return None if source is None else source.assembly

    def source_lines(self, name: str) -> SourceLines | None:
        assembly = self.assembly(name)
        if assembly is not None and name not in self._lines:
            self._lines[name] = SourceLines(assembly, self.entry(name).pdbs)
        return self._lines.get(name)

    def source(self, name: str) -> Source:
        """Return an assembly's methods: all of them from its IL, or else those that were compiled."""
        if name not in self._sources:
            source = self._il(name)
            self._sources[name] = self._listed_source(name) if source is None else source
        return self._sources[name]

    def identity(self, declared: Declared) -> MethodIdentity:
        """Return a method that the mstat or the image names, with its token if its IL is at hand."""
        source = self._il(declared.assembly or "")
        candidates = () if source is None else source.candidates(declared)
        if source is not None and len(candidates) == 1:
            return source.identity(candidates[0])
        return _info(declared).identity(declared.assembly or "")

    def assemblies_of_symbol(self, symbol: str) -> list[str]:
        """Return the assemblies whose prefix a symbol has. `Fates_` also begins `Fates_Lib_`."""
        found, end = list[str](), 0
        while end := symbol.find("_", end, self._longest_prefix) + 1:
            found += self._by_prefix.get(symbol[:end], ())
        return found[::-1]

    def locate_symbols(self, symbols: Sequence[str]) -> list[Located | None]:
        """Return the definition behind each method symbol or graph label, where exactly one can be."""
        by_assembly: dict[str, list[int]] = {}
        for row, symbol in enumerate(symbols):
            for name in self.assemblies_of_symbol(symbol):
                by_assembly.setdefault(name, []).append(row)
        found: list[list[Located | None]] = [[] for _ in symbols]
        for name, rows in by_assembly.items():
            if (source := self._il(name)) is not None and len(source):
                if name not in self._claims:
                    self._claims[name] = Claims(Catalog([source]), replay=True)
                claims = self._claims[name]
                for row, position in zip(rows, claims.find([symbols[n] for n in rows]).tolist(), strict=True):
                    if position != NONE:
                        found[row].append(None if position in claims.pools else Located(source, position))
        return [options[0] if len(options) == 1 else None for options in found]

    @cached_property
    def _by_prefix(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for entry in self.entries:
            for prefix in symbol_prefixes(entry.name, self._native.dotnet_version):
                names.setdefault(prefix, []).append(entry.name)
        return names

    @cached_property
    def _longest_prefix(self) -> int:
        return max(map(len, self._by_prefix), default=0)

    @cached_property
    def _declared(self) -> dict[str, list[tuple[Declared, str | None]]]:
        """For each assembly, the methods that the mstat or the image names, with their symbols."""
        found: dict[str, list[tuple[Declared, str | None]]] = {}
        if self._native.manifest.ready_to_run:
            return found
        bodies, mstat = self._bodies(), self._native.mstat
        pairs = list(zip(bodies.declared, bodies.names, strict=True))
        if mstat is not None and mstat.folds:
            pairs += [(loser, None) for loser in mstat.definitions([fold.loser for fold in mstat.folds])]
        for declared, symbol in pairs:
            if declared is not None:
                found.setdefault(declared.assembly or "", []).append((declared, symbol))
        return found

    @cached_property
    def _undeclared(self) -> dict[str, list[str]]:
        """For each assembly, the symbols with its prefix of which nothing but the name is known."""
        bodies, found = self._bodies(), dict[str, list[str]]()
        for declared, symbol in zip(bodies.declared, bodies.names, strict=True):
            for name in self.assemblies_of_symbol(symbol) if declared is None and symbol else ():
                found.setdefault(name, []).append(symbol or "")
        return found

    def _listed_source(self, name: str) -> ListedSource:
        declared = [method for method, _ in self._declared.get(name, ())]
        # The mstat keeps custom modifiers, so it tells more overloads apart than the image does.
        exact = [method for method in declared if not isinstance(method, ImageMethod)]
        distinct = {
            (method.type, method.name, method.signature if exact else _loose(method)): method
            for method in exact or declared
            if not is_compiler_made(name, method.name)
        }
        methods = sorted(map(_info, distinct.values()), key=lambda info: info.declaring_type)
        return ListedSource(name, methods, self._native.dotnet_version)

    def _open(self, name: str) -> AssemblySource | None:
        if name not in self._opened:
            file = self.entry(name).file
            assembly = None if file is None else Assembly(file)
            if assembly is not None and assembly.name.lower() != name.lower():
                self._warn(
                    f"ignored {assembly.file.label}: it holds the assembly {assembly.name}, not {name}"
                )
                assembly = None
            self._opened[name] = (
                None if assembly is None else AssemblySource(assembly, self._native.dotnet_version)
            )
        return self._opened[name]

    def _il(self, name: str) -> AssemblySource | None:
        name = self.entry(name).name
        if name not in self._checked:
            source = self._open(name)
            if source is not None and not self._native.manifest.ready_to_run:
                check_is_input(source.assembly)
                if mismatch := self._check(source):
                    error = InputError(
                        source.assembly.file.label, f"rebuilt after the publish: {mismatch}", _REBUILT
                    )
                    if self._strict:
                        raise error
                    self._warn(f"ignored {error}")
                    source = None
            self._checked[name] = source
        return self._checked[name]

    def _check(self, source: AssemblySource) -> str | None:
        """Return how an assembly differs from the compiled one, or decide whether its naming is proven."""
        name, maps = source.assembly_name, self._native.maps
        compiled_mvid = None if maps is None else maps.mvids.get(name)
        if compiled_mvid not in (None, source.assembly.mvid):
            return f"its MVID is {source.assembly.mvid}, but the image was compiled from {compiled_mvid}"
        if not len(source):
            return None
        if compiled_mvid is None and (mismatch := self._compare_signatures(source)):
            return mismatch
        if compiled_mvid is not None or self.entry(name).in_response:
            unexplained = self._unexplained_symbol(source)
            source.is_compiler_input = unexplained is None
            if unexplained:
                cause = f"no input assembly explains the symbol {unexplained}"
                self._warn(f"{source.assembly.file.label}: {cause}, so overloads are not told apart by name")
        return None

    def _compare_signatures(self, source: AssemblySource) -> str | None:
        name, maps = source.assembly_name, self._native.maps
        pairs = list(self._declared.get(name, ()))
        if maps is not None and self.entry(name).origin is not Origin.FRAMEWORK:
            pairs += [(entry.method, None) for entry in maps.reflectable([name])]
        keys = definition_keys([symbol or "" for _, symbol in pairs])
        for (declared, symbol), key in zip(pairs, keys, strict=True):
            candidates = source.candidates(declared)
            if not (candidates or declared.type == MODULE_TYPE or is_compiler_made(name, declared.name)):
                return f"it lacks {_info(declared).identity(name)}, which was compiled"
            # An overload that was added, removed or moved shifts the suffixes of the others.
            replayed = {source.replayed_symbols[position] for position in candidates}
            if replayed and symbol and key not in replayed and not is_compiler_made_symbol(symbol, key):
                return f"{source.identity(candidates[0])} would not be compiled as {key} now"
        return None

    def _unexplained_symbol(self, source: AssemblySource) -> str | None:
        name = source.assembly_name
        named = [symbol for _, symbol in self._declared.get(name, ()) if symbol] + self._undeclared.get(
            name, []
        )
        known = {name: set(source.replayed_symbols)}
        for symbol, key in zip(named, definition_keys(named), strict=True):
            if key in known[name] or is_compiler_made_symbol(symbol, key):
                continue
            others = self.assemblies_of_symbol(symbol)
            for other in set(others) - known.keys():
                opened = self._open(other)
                known[other] = set() if opened is None else set(opened.replayed_symbols)
            if not any(key in known[other] for other in others):
                return symbol
        return None


def _loose(method: Declared) -> object:
    return method.signature and stable_signature(method.signature)


def _info(method: Declared) -> MethodDefInfo:
    info = MethodDefInfo(None, method.type, method.name, signature=method.signature)
    if isinstance(method, ImageMethod):
        return replace(
            info, type_parameters=method.type_parameters, method_parameters=method.method_parameters
        )
    return info
