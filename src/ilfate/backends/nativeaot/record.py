"""The record of a build: its methods tied to the IL, and its roots tied to the bodies."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import TypeAlias

import numpy as np

from ilfate.backends.nativeaot.bodies import native_bodies
from ilfate.backends.nativeaot.files import NativeFiles
from ilfate.backends.nativeaot.inputs import Inputs, Located
from ilfate.base.arrays import NONE, Bools, Groups, Ints, distinct, flags, optional
from ilfate.base.ids import Token
from ilfate.base.stages import stage, stored
from ilfate.builds.manifest import Role
from ilfate.formats.ecma335.schema import Table, make_token
from ilfate.formats.record import Record, read_record
from ilfate.formats.signatures import Arguments, ArrayType, GenericInstance, TypeSig, definition_of
from ilfate.index.catalog import Catalog
from ilfate.index.instantiations import Instantiation
from ilfate.index.mangling import argument_groups, async_part, mangled_arguments
from ilfate.index.ownership import Ownership
from ilfate.index.sources import AssemblySource
from ilfate.managed.identity import MethodIdentity

_Ties: TypeAlias = dict[Hashable, tuple[list[int], list[int]]]
"""For each key, the rows of the bodies and the roots that have it."""


class CodegenRecord:
    """A *method* here is a row of the record's own table of them, and so one instantiation."""

    def __init__(self, files: NativeFiles, inputs: Inputs) -> None:
        self._files, self._inputs, self.stages = files, inputs, files.stages.within()

    def belongs(self) -> bool:
        return self._files.admit(Role.RECORD, self._objection())

    @property
    @stored
    def tables(self) -> Record:
        return read_record(self._files.manifest.files[Role.RECORD].buffer)

    @stored
    def _objection(self) -> str | None:
        if doubt := self._files.doubt(Role.RECORD):
            return doubt
        if self._files.mstat is None:
            return "there is no mstat to tie it to the binary"
        lacking = (key for key, (rows, roots) in self._by_size().items() if len(rows) > len(roots))
        return next(
            ("it has no {}::{} of {} bytes".format(*key) for key in lacking if isinstance(key, tuple)), None
        )

    @stage
    def _by_size(self) -> _Ties:
        record, bodies, mstat = self.tables, native_bodies(self._files), self._files.mstat
        assert mstat is not None
        ties: _Ties = defaultdict(lambda: ([], []))
        rows, names = np.flatnonzero(bodies.mstat_rows != NONE), mstat.method_names()
        listed = bodies.mstat_rows[rows]
        for row, name, size in zip(
            rows.tolist(), listed.tolist(), bodies.mstat_sizes[rows].tolist(), strict=True
        ):
            ties[*names[name], size][0].append(row)
        for root, (method, size) in enumerate(
            zip(record.roots.methods.tolist(), record.roots.sizes.tolist(), strict=True)
        ):
            ties[record.type_name(method), record.name(method), size][1].append(root)
        return ties

    @stored
    def _roots_by_body(self) -> Ints:
        found = np.full(len(native_bodies(self._files)), NONE, np.int32)
        waiting = list(self._by_size().values())
        # Each further key costs more than the one before, and few bodies need it.
        for keys in (
            None,
            (self._body_arguments, self._root_arguments),
            (self._body_method, self._root_method),
        ):
            ties: _Ties = defaultdict(lambda: ([], []))
            for group, members in enumerate(waiting):
                for side, rows in enumerate(members):
                    for row in rows:
                        ties[group, keys and keys[side](row)][side].append(row)
            waiting = []
            for rows, roots in ties.values():
                if len(rows) == len(roots) == 1:
                    found[rows[0]] = roots[0]
                elif rows and roots:
                    waiting.append((rows, roots))
        self.stages.forget(CodegenRecord._by_size)
        return found

    def _body_arguments(self, row: int) -> Hashable:
        bodies = native_bodies(self._files)
        symbol = bodies.table.symbols[row]
        arguments = bodies.arguments(row) if "<" in symbol and async_part(symbol) != "resume_stub" else None
        return async_part(symbol) == "async_variant", *map(_plain, arguments or ((), ()))

    def _root_arguments(self, root: int) -> Hashable:
        method = self.tables.roots.methods.item(root)
        return bool(self.tables.methods.is_async_variant[method]), *map(_plain, self.tables.arguments(method))

    def _body_method(self, row: int) -> Hashable:
        declared = native_bodies(self._files).declared[row]
        method = self._inputs.identity(declared) if declared else None
        arguments = native_bodies(self._files).arguments(row) or ((), ())
        return (method.assembly, method.token, self._assemblies_in(arguments)) if method else None

    def _root_method(self, root: int) -> Hashable:
        method = self.identity(row := self.tables.roots.methods.item(root))
        return (
            method.assembly,
            method.token if method.signature else None,
            self._assemblies_in(self.tables.arguments(row)),
        )

    def _assemblies_in(self, arguments: Arguments) -> Hashable:
        """Several assemblies may each have a copy of one type."""
        types = (definition_of(each)[0] for each in (*arguments[0], *arguments[1]) if self.tables.dotnet > 8)
        return tuple(named and named.assembly for named in types)

    def root_of(self, row: int) -> int | None:
        """Return the root of a row of the bodies, unless it cannot be told from another's of its size."""
        return optional(self._roots_by_body().item(row))

    @property
    def bodies(self) -> Ints:
        """Each root's row of the bodies, or NONE, as for one that was folded."""
        roots, found = self._roots_by_body(), np.full(len(self.tables.roots), NONE)
        found[roots[roots != NONE]] = np.flatnonzero(roots != NONE)
        return found

    @stored
    def _assemblies(self) -> tuple[list[str], Ints]:
        """Return names, and a place among them for each method. The empty name is an unknown assembly."""
        record = self.tables
        if record.dotnet > 8:
            return record.strings, record.types.assemblies[record.methods.types]
        sources = [self._inputs.source(entry.name) for entry in self._inputs.entries]
        declaring = defaultdict[str, list[int]](list)
        for slot, source in enumerate(sources):
            for name in set(source.type_names):
                declaring[name].append(slot)
        places = np.zeros(len(record.methods), np.int32)
        for method in range(1, len(places)):
            slots = declaring[record.type_name(method)]
            if len(slots) > 1:
                slots = [slot for slot in slots if self._position(sources[slot], method) is not None]
            places[method] = slots[0] + 1 if len(slots) == 1 else 0
        return ["", *(source.assembly_name for source in sources)], places

    def _position(self, source: object, method: int) -> int | None:
        record, position = self.tables, self.tables.methods.rids.item(method) - 1
        if not (isinstance(source, AssemblySource) and 0 <= position < len(source)):
            return None
        named = source.type_names[source.owners[position]], source.names[position]
        return position if named == (record.type_name(method), record.name(method)) else None

    def assembly(self, method: int) -> str | None:
        names, places = self._assemblies()
        return names[places.item(method)] or None

    def locate(self, method: int) -> Located | None:
        """Return a method's definition, if its IL is at hand."""
        name = self.assembly(method)
        source = self._inputs.source(name) if name and self._inputs.assembly(name) else None
        position = self._position(source, method)
        return (
            Located(source, position) if isinstance(source, AssemblySource) and position is not None else None
        )

    @stage
    def identity(self, method: int) -> MethodIdentity:
        """Without the IL it has no signature."""
        if located := self.locate(method):
            return located.identity
        record, rid = self.tables, self.tables.methods.rids.item(method)
        token = Token(make_token(Table.MethodDef, rid)) if rid else None
        return MethodIdentity(
            self.assembly(method), record.type_name(method), record.name(method), None, token
        )

    def numbers(self, catalog: Catalog) -> Ints:
        """Return the number in a catalog of each method's definition, or NONE."""
        (names, places), rids = self._assemblies(), self.tables.methods.rids
        found, by_assembly = np.full(len(rids), NONE), Groups(places, len(names))
        for place in np.flatnonzero(by_assembly.sizes).tolist():
            methods = by_assembly[place][rids[by_assembly[place]] > 0]
            for source, start in catalog.named(names[place]):
                if isinstance(source, AssemblySource):
                    known = methods[rids[methods] <= len(source)]
                    found[known] = start + rids[known] - 1
                    continue
                for method in methods.tolist():
                    group = source.group(self.tables.type_name(method), self.tables.name(method))
                    found[method] = start + group[0] if len(group) == 1 and self._is_alone(method) else NONE
        return found

    def _is_alone(self, method: int) -> bool:
        """Return whether the record knows no overload of a method."""
        return self._overloads[self.tables.type_name(method), self.tables.name(method)] == {
            self.tables.methods.rids.item(method)
        }

    @cached_property
    def _overloads(self) -> dict[tuple[str, str], set[int]]:
        found = defaultdict[tuple[str, str], set[int]](set)
        for method, rid in enumerate(self.tables.methods.rids.tolist()):
            found[self.tables.type_name(method), self.tables.name(method)].add(rid)
        return found

    @property
    def inlined(self) -> tuple[Ints, Ints]:
        """The callee and the root of each call that was inlined."""
        decisions = self.tables.decisions
        return decisions.callees[decisions.results == 0], self.tables.roots_of("decisions")[
            decisions.results == 0
        ]

    def observe(self, owned: Ownership, methods: Ints) -> tuple[Bools, Bools]:
        """Return which of a catalog's methods are among these of the record, and which may be."""
        methods, record = distinct(methods), self.tables
        numbers = self.numbers(owned.catalog)[methods]
        sure, possible = numbers.copy(), numbers.copy()
        for row in np.flatnonzero(np.isin(numbers, list(owned.instantiations))).tolist():
            fits = self.is_instantiation(methods.item(row), owned.instantiations[numbers.item(row)])
            sure[row], possible[row] = (
                numbers[row] if wanted else NONE for wanted in (fits, fits is not False)
            )
        # One whose assembly is unknown may be any of its name.
        unplaced = methods[
            (self._assemblies()[1][methods] == 0) & (record.methods.rids[methods] > 0)
        ].tolist()
        namesakes = [
            start + position
            for source, start in (owned.catalog.placed() if unplaced else ())
            for method in unplaced
            if (position := self._position(source, method)) is not None
        ]
        count = len(owned.catalog)
        return flags(sure, count + 1)[:-1], flags([*possible.tolist(), *namesakes], count + 1)[:-1]

    def observe_symbols(self, symbols: Sequence[str], methods: Ints) -> tuple[Bools, Bools]:
        """The same for the instantiations that some symbols stand for."""
        record, known = self.tables, defaultdict[tuple[str | None, int], list[int]](list)
        found = self._inputs.locate_symbols(symbols)
        rids = [each.position + 1 for each in found if each]
        for method in distinct(methods[np.isin(record.methods.rids[methods], rids)]).tolist():
            known[self.assembly(method), record.methods.rids.item(method)].append(method)
        sure, possible = np.zeros((2, len(symbols)), np.bool_)
        for row, (symbol, located) in enumerate(zip(symbols, found, strict=True)):
            rid = located.position + 1 if located else 0
            same = known[located.source.assembly_name, rid] if located else []
            is_variant = async_part(symbol) is not None
            same = [each for each in same if record.methods.is_async_variant[each] >= is_variant]
            wanted = argument_groups(symbol)
            sure[row] = any(
                not wanted or mangled_arguments(record.arguments(each), record.dotnet) == wanted
                for each in same
            )
            possible[row] = located is None or bool(same or known[None, rid])
        return sure, possible

    def is_instantiation(self, method: int, wanted: Instantiation) -> bool | None:
        """Return None where it is shared code, or has arguments that the record does not spell out."""
        arguments, pattern = self.tables.arguments(method), wanted.pattern
        if pattern.matches_instantiation(*arguments):
            return True
        is_vague = "__Canon" in str(_plain((*arguments[0], *arguments[1]))) or "[]" in pattern.text
        return None if is_vague else False

    def inliners(self, owned: Ownership) -> Mapping[int, tuple[MethodIdentity, ...]]:
        callees, roots = self.inlined
        numbers = self.numbers(owned.catalog)[callees]
        for row in np.flatnonzero(np.isin(numbers, list(owned.instantiations))).tolist():
            if not self.is_instantiation(callees.item(row), owned.instantiations[numbers.item(row)]):
                numbers[row] = NONE
        return _Inliners(Groups(numbers, len(owned.catalog)), self.tables.roots.methods[roots], self.identity)


class _Inliners(Mapping[int, tuple[MethodIdentity, ...]]):
    """A build has a hundred thousand, and each is named only when it is asked for."""

    def __init__(self, calls: Groups, roots: Ints, identity: Callable[[int], MethodIdentity]) -> None:
        self._calls, self._roots, self._identity = calls, roots, cache(identity)

    def __len__(self) -> int:
        return int(np.count_nonzero(self._calls.sizes))

    def __iter__(self) -> Iterator[int]:
        return iter(np.flatnonzero(self._calls.sizes).tolist())

    def __getitem__(self, method: int) -> tuple[MethodIdentity, ...]:
        if not self._calls.sizes[method]:
            raise KeyError(method)
        found = map(self._identity, distinct(self._roots[self._calls[method]]).tolist())
        by_key = {(each.assembly or "", each.token or 0, each.type, each.name): each for each in found}
        # Threads wrote the record in no fixed order.
        return tuple(by_key[key] for key in sorted(by_key))


def _plain(types: tuple[TypeSig, ...]) -> tuple[Hashable, ...]:
    """Return as much of some types as the record has."""
    return tuple(map(_plain_type, types))


def _plain_type(sig: TypeSig) -> Hashable:
    if isinstance(sig, ArrayType):
        return "[]", _plain_type(
            sig.element.definition if isinstance(sig.element, GenericInstance) else sig.element
        )
    named, arguments = definition_of(sig)
    return named and (named.name, _plain(arguments))
