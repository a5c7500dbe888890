"""Which methods a body belongs to, and which bodies a printed name can mean."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from ilfate.aot.build import Build
from ilfate.aot.join.index import IndexColumns
from ilfate.aot.join.sources import Declared
from ilfate.aot.mangling import is_compiler_made
from ilfate.aot.manifest import is_framework_name
from ilfate.aot.symbolication.runtime_names import PrintedMethod, printed_name
from ilfate.base.arrays import NONE
from ilfate.managed.identity import MethodIdentity


@dataclass(frozen=True, slots=True)
class Naming:
    """`candidates` is empty for a body of one known method. If `shared`, all of them run it."""

    method: MethodIdentity | None = None
    candidates: tuple[MethodIdentity, ...] = ()
    shared: bool = False


class MethodNames:
    def __init__(self, build: Build) -> None:
        self._build = build
        self._native, self._inputs = build.native, build.inputs
        maps = self._native.maps
        self.from_image = maps is not None and maps.has_stack_traces
        """Whether the image names its own methods, and so prints them by name."""
        self.at = cache(self._at)

    def _at(self, start: int) -> Naming:
        """Return the methods of the body that starts here."""
        rows = self._rows.get(start, [])
        bearers = _distinct([method for row in rows if (method := self._bearer(row))])
        if not bearers:
            return Naming(candidates=self._pool(start, rows[0]) if rows else ())
        everyone = _distinct(bearers + self._folded_into(start, bearers[0]))
        sharers = tuple(method for method in everyone if _is_written(method))
        method = bearers[0] if len(bearers) == 1 and _is_written(bearers[0]) else None
        return Naming(method) if len(everyone) == 1 or not sharers else Naming(method, sharers, shared=True)

    def starts(self, printed: PrintedMethod) -> list[int]:
        """Return the start of each body that the runtime would print like this."""
        named = self._by_own_name if printed.parameters is None else self._by_printed_name
        return sorted(
            {start for start, method in named.get(printed.name, ()) if printed.fits(self._identity(method))}
        )

    def has_type_of(self, printed: PrintedMethod) -> bool:
        """Return whether a method would be the application's. Any module has the framework's types."""
        name = printed.name
        return any(name[:end] in self._own_types for end, character in enumerate(name) if character == ".")

    @cached_property
    def _rows(self) -> dict[int, list[int]]:
        """The rows of the build's table of bodies at each address."""
        rows: defaultdict[int, list[int]] = defaultdict(list)
        if self.from_image or self._native.has_symbols:
            for row, address in enumerate(self._build.bodies.addresses.tolist()):
                rows[address].append(row)
        rows.pop(NONE, None)
        return rows

    def _identity(self, declared: Declared) -> MethodIdentity:
        return declared if isinstance(declared, MethodIdentity) else self._inputs.identity(declared)

    def _bearer(self, row: int) -> MethodIdentity | None:
        bodies = self._build.bodies
        if (declared := bodies.declared[row]) is None:
            located = self._inputs.locate_symbols([bodies.names[row] or ""])[0]
            return None if located is None else located.identity
        return self._identity(declared)

    def _pool(self, start: int, row: int) -> tuple[MethodIdentity, ...]:
        """Return the overloads that could bear a body's symbol, where nothing proves which does."""
        bodies = self._build.bodies
        if bodies.declared[row] is not None or self.from_image:
            return ()
        columns = IndexColumns(
            self._build.index_of(self._inputs.assemblies_of_symbol(bodies.names[row] or ""))
        )
        holder = columns.ownership.holders[row]
        return tuple(
            map(columns.catalog.identity, np.flatnonzero(columns.ownership.holder_of == holder).tolist())
        )

    def _folded_into(self, start: int, survivor: MethodIdentity) -> list[MethodIdentity]:
        if self._native.folds_unrelated_methods is False or "BodyRemoved" in survivor.name:
            return []
        symbol = self._build.bodies.names[self._rows[start][0]]
        losers = self._stub_owners.get(start, []) + [
            loser
            for loser, kept, kept_symbol in self._listed_folds.get((survivor.type, survivor.name), ())
            if (kept_symbol == symbol if symbol else self._identity(kept).key == survivor.key)
        ]
        return list(map(self._identity, losers))

    @cached_property
    def _listed_folds(self) -> dict[tuple[str, str], list[tuple[Declared, Declared, str | None]]]:
        """The mstat's folded methods, with the survivor and its symbol, by the survivor's name."""
        mstat = self._native.mstat
        found: defaultdict[tuple[str, str], list[tuple[Declared, Declared, str | None]]] = defaultdict(list)
        if mstat is not None and (folds := mstat.folds):
            symbols = dict(zip(mstat.methods.tokens.tolist(), mstat.methods.names or (), strict=False))
            losers = mstat.definitions([fold.loser for fold in folds])
            survivors = mstat.definitions([fold.survivor for fold in folds])
            for fold, loser, kept in zip(folds, losers, survivors, strict=True):
                found[kept.type, kept.name].append((loser, kept, symbols.get(fold.survivor)))
        return found

    @cached_property
    def _stub_owners(self) -> dict[int, list[Declared]]:
        """The methods of which only a jump is left, by the body that it leads to."""
        found: defaultdict[int, list[Declared]] = defaultdict(list)
        maps, image, symbols = self._native.maps, self._native.image, self._native.symbols
        for stub in maps.jump_stubs() if maps else ():
            found[stub.target].append(stub.method)
        if image is not None and symbols is not None and not self._listed_folds:
            code = symbols.code_symbols
            targets = {
                code.names[row]: target
                for row in np.flatnonzero(~code.managed).tolist()
                if (target := image.jump_target(int(code.addresses[row]))) in self._rows
            }
            for target, located in zip(
                targets.values(), self._inputs.locate_symbols(list(targets)), strict=True
            ):
                if target is not None and located is not None:
                    found[target].append(located.identity)
        return found

    @cached_property
    def _methods(self) -> list[tuple[int, Declared]]:
        """Each body's start and its method, with no signature decoded yet."""
        placed = [(start, row) for start, rows in self._rows.items() for row in rows]
        if not placed:
            return []
        bodies = self._build.bodies
        found = [(start, declared) for start, row in placed if (declared := bodies.declared[row])]
        if not self.from_image:
            rest = [(start, bodies.names[row] or "") for start, row in placed if bodies.declared[row] is None]
            located = self._inputs.locate_symbols([symbol for _, symbol in rest])
            found += [(start, one.identity) for (start, _), one in zip(rest, located, strict=True) if one]
        return found

    @cached_property
    def _by_printed_name(self) -> dict[str, list[tuple[int, Declared]]]:
        found = defaultdict(list)
        for start, method in self._methods:
            found[printed_name(method.type, method.name)].append((start, method))
        return found

    @cached_property
    def _by_own_name(self) -> dict[str, list[tuple[int, Declared]]]:
        found = defaultdict(list)
        for start, method in self._methods:
            found[method.name].append((start, method))
        return found

    @cached_property
    def _own_types(self) -> set[str]:
        types = {(method.assembly or "", method.type) for _, method in self._methods}
        return {name.replace("+", ".") for assembly, name in types if not is_framework_name(assembly)}


def _is_written(method: MethodIdentity) -> bool:
    """The compiler's own methods have only their symbols."""
    return method.token is not None or not is_compiler_made(method.assembly or "", method.name)


def _distinct(methods: list[MethodIdentity]) -> list[MethodIdentity]:
    """Evidence differs in what it keeps of a signature, so compare tokens, or else keys."""
    found: dict[object, MethodIdentity] = {}
    for method in methods:
        found.setdefault((method.assembly, method.token) if method.token else method.key, method)
    return list(found.values())
