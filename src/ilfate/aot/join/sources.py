"""The managed side of the join: each assembly's methods, numbered from 0, and all of them in one catalog."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple, Protocol

import numpy as np

from ilfate.aot.mangling import is_compiler_made, make_unique, sanitise_all, type_stems
from ilfate.aot.model import MethodDefInfo
from ilfate.base.arrays import NONE, Bools, Groups, Ints, flags, picked
from ilfate.formats.ecma335.schema import RID_MASK, Table, make_token
from ilfate.formats.ecma335.spelling import signature_texts
from ilfate.formats.signatures import Signature
from ilfate.managed.assembly import Assembly
from ilfate.managed.identity import MethodIdentity, stable_signature
from ilfate.managed.patterns import Pattern

_FIRST_METHOD, _TYPES = make_token(Table.MethodDef, 1), make_token(Table.TypeDef, 0)


class Declared(Protocol):
    """A method as some evidence names it. Reading the signature may cost a decoding."""

    @property
    def assembly(self) -> str | None: ...
    @property
    def type(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def signature(self) -> Signature | None: ...


class NameColumns(NamedTuple):
    """What identifies each of some methods."""

    assemblies: list[str]
    tokens: list[int | None]
    types: list[str]
    names: list[str]
    signatures: list[str | None]


class Source(ABC):
    assembly_name: str
    type_names: Sequence[str]
    owners: Sequence[int]
    """For each method, its position in `type_names`."""
    names: Sequence[str]
    dotnet: int | None = None
    is_vouched_for = False
    """Whether the build's own files vouch for it, so that a name without overloads needs no second look."""
    claims_symbols = True
    """False where methods may be missing from it, one of which could be the true bearer of a symbol."""

    def __len__(self) -> int:
        return len(self.names)

    @abstractmethod
    def info(self, position: int) -> MethodDefInfo: ...

    @abstractmethod
    def token(self, position: int) -> int | None: ...

    @abstractmethod
    def signature(self, position: int) -> Signature | None: ...

    @abstractmethod
    def position(self, token: int) -> int | None: ...

    @abstractmethod
    def group(self, type_name: str, name: str) -> Sequence[int]:
        """Return the overloads of one name."""

    @property
    def has_il(self) -> Bools:
        """False only where a method is known to have none."""
        return np.ones(len(self), np.bool_)

    @property
    def symbols(self) -> Sequence[str] | None:
        """Each definition's exact symbol, where that is proven."""
        return None

    def signature_texts(self, positions: Ints) -> Sequence[str | None]:
        return [None if each is None else str(each) for each in map(self.signature, positions.tolist())]

    def identity(self, position: int) -> MethodIdentity:
        return self.info(position).identity(self.assembly_name)

    def candidates(self, declared: Declared) -> Sequence[int]:
        """Return the methods that `declared` can be: one, unless signatures are unknown or alike."""
        group = self.group(declared.type, declared.name)
        is_settled = len(group) == 1 and self.is_vouched_for and not is_compiler_made("", declared.name)
        if not group or is_settled or (wanted := declared.signature) is None:
            return group
        signatures = [(position, self.signature(position)) for position in group]
        same = [position for position, signature in signatures if signature in (wanted, None)]
        # Some evidence drops custom modifiers, so a twin that differs only in those may be meant.
        if same and (len(group) == 1 or getattr(declared, "has_modifiers", True)):
            return same
        stable = stable_signature(wanted)
        return [position for position, each in signatures if each is None or stable_signature(each) == stable]

    def select(self, pattern: Pattern) -> list[int]:
        if not pattern.matches_assembly(self.assembly_name):
            return []
        return pattern.select_named(self.type_names, self.owners, self.names, self.identity)


class ListedSource(Source):
    """Methods given one by one, as plain data."""

    def __init__(
        self, assembly_name: str, methods: Sequence[MethodDefInfo], dotnet: int | None = None
    ) -> None:
        self.assembly_name, self.dotnet, self._methods = assembly_name, dotnet, methods
        types: dict[str, int] = {}
        self.owners = [types.setdefault(method.declaring_type, len(types)) for method in methods]
        self.type_names = list(types)
        self.names = [method.name for method in methods]
        self._groups: dict[tuple[str, str], list[int]] = {}
        self._tokens: dict[int | None, int] = {}
        for position, method in enumerate(methods):
            self._groups.setdefault((method.declaring_type, method.name), []).append(position)
            self._tokens.setdefault(method.token, position)

    def info(self, position: int) -> MethodDefInfo:
        return self._methods[position]

    def token(self, position: int) -> int | None:
        return self._methods[position].token

    def signature(self, position: int) -> Signature | None:
        return self._methods[position].signature

    def position(self, token: int) -> int | None:
        return None if token is None else self._tokens.get(token)

    def group(self, type_name: str, name: str) -> Sequence[int]:
        return self._groups.get((type_name, name), ())


class CompiledSource(ListedSource):
    """The methods that an image or an mstat names, for an assembly whose IL is missing."""

    is_vouched_for = True
    claims_symbols = False

    def __init__(
        self, assembly_name: str, methods: Mapping[Declared, MethodDefInfo], dotnet: int | None
    ) -> None:
        super().__init__(assembly_name, list(methods.values()), dotnet)
        self._positions = {declared: [position] for position, declared in enumerate(methods)}

    def candidates(self, declared: Declared) -> Sequence[int]:
        return self._positions.get(declared) or super().candidates(declared)


class AssemblySource(Source):
    """A whole assembly. A method's position is its row number less one."""

    def __init__(
        self, assembly: Assembly, dotnet: int | None, is_naming_proven: Callable[["AssemblySource"], bool]
    ) -> None:
        self.assembly, self.assembly_name, self.dotnet = assembly, assembly.name, dotnet
        self.type_names = assembly.type_names
        self.owners = assembly.method_owners[1:]
        self.names = assembly.method_names[1:]
        self._is_naming_proven = is_naming_proven

    def info(self, position: int) -> MethodDefInfo:
        owner, token = self.owners[position], _FIRST_METHOD + position
        parameters = self.assembly.generic_parameters
        return MethodDefInfo(
            token,
            self.type_names[owner],
            self.names[position],
            signature=self.assembly.signature(position + 1),
            type_parameters=parameters.get(_TYPES + owner, ()),
            method_parameters=parameters.get(token, ()),
        )

    def token(self, position: int) -> int:
        return _FIRST_METHOD + position

    def signature(self, position: int) -> Signature:
        return self.assembly.signature(position + 1)

    def signature_texts(self, positions: Ints) -> Sequence[str]:
        offsets = self.assembly.metadata.column(Table.MethodDef, "Signature")[positions + 1]
        blobs, places = np.unique(offsets, return_inverse=True)
        return picked(signature_texts(self.assembly.decoder, blobs), places)

    def position(self, token: int) -> int | None:
        rid = token & RID_MASK
        return rid - 1 if token >> 24 == Table.MethodDef and 0 < rid <= len(self) else None

    def group(self, type_name: str, name: str) -> Sequence[int]:
        owner = self.assembly.type_rids.get(type_name)
        return [rid - 1 for rid in self.assembly.methods_named(owner, name)] if owner else ()

    @property
    def has_il(self) -> Bools:
        return np.not_equal(self.assembly.body_offsets[1:], NONE)

    @cached_property
    def symbols(self) -> Sequence[str] | None:
        return self.replayed_symbols if self._is_naming_proven(self) else None

    @cached_property
    def replayed_symbols(self) -> list[str]:
        """Each method's symbol, if the compiler read this very assembly."""
        written = list(set(self.names))
        stems = dict(zip(written, sanitise_all(written, self.dotnet), strict=True))
        names = list(map(stems.__getitem__, self.names))
        types = make_unique(type_stems(self.assembly_name, self.type_names[1:], self.dotnet))
        starts = self.assembly.metadata.cells(Table.TypeDef, "MethodList")[1:]
        symbols: list[str] = []
        for owner, (start, end) in zip(types, pairwise([*starts, len(names) + 1]), strict=True):
            own = names[start - 1 : end - 1]
            symbols += map(f"{owner}__".__add__, own if len(set(own)) == len(own) else make_unique(own))
        return symbols

    @cached_property
    def intrinsics(self) -> Bools:
        """Whether the compiler may expand each method by itself."""
        tokens = self.assembly.attributed("System.Runtime.CompilerServices.IntrinsicAttribute")
        return flags((tokens[tokens >> 24 == Table.MethodDef] & RID_MASK) - 1, len(self))


class Catalog:
    """The methods of several sources under one numbering, in source order."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self.starts = list(accumulate(map(len, sources), initial=0))
        self._by_name: dict[str | None, list[tuple[Source, int]]] = {}
        for source, start in self.placed():
            self._by_name.setdefault(source.assembly_name, []).append((source, start))

    def __len__(self) -> int:
        return self.starts[-1]

    def placed(self) -> list[tuple[Source, int]]:
        """Return each source with the number of its first method."""
        return list(zip(self.sources, self.starts, strict=False))

    def named(self, assembly_name: str | None) -> Sequence[tuple[Source, int]]:
        return self._by_name.get(assembly_name, ())

    def locate(self, method: int) -> tuple[Source, int]:
        slot = bisect_right(self.starts, method) - 1
        return self.sources[slot], method - self.starts[slot]

    def identity(self, method: int) -> MethodIdentity:
        source, position = self.locate(method)
        return source.identity(position)

    def names(self, methods: Ints) -> NameColumns:
        """Return the identities of many methods, with no object for each."""
        by_source = Groups(np.searchsorted(self.starts, methods, side="right") - 1, len(self.sources))
        found = NameColumns([], [], [], [], [])
        for slot in np.flatnonzero(by_source.sizes).tolist():
            source, rows = self.sources[slot], methods[by_source[slot]] - self.starts[slot]
            positions = rows.tolist()
            found.assemblies.extend([source.assembly_name] * len(rows))
            found.tokens.extend(map(source.token, positions))
            found.types.extend(map(source.type_names.__getitem__, map(source.owners.__getitem__, positions)))
            found.names.extend(map(source.names.__getitem__, positions))
            found.signatures.extend(source.signature_texts(rows))
        places = np.argsort(by_source.rows)
        return NameColumns._make(picked(column, places) for column in found)

    def by_token(self, assembly_name: str | None, token: int) -> int | None:
        for source, start in self.named(assembly_name):
            if (position := source.position(token)) is not None:
                return start + position
        return None

    def group(self, declared: Declared) -> list[int]:
        placed = self.named(declared.assembly)
        return [start + n for source, start in placed for n in source.group(declared.type, declared.name)]

    def candidates(self, declared: Declared) -> list[int]:
        """Return the methods that `declared` can be. A token, which only ReadyToRun gives, settles it."""
        if isinstance(declared, MethodIdentity) and declared.token is not None:
            found = self.by_token(declared.assembly, declared.token)
            return [] if found is None else [found]
        return [
            start + n for source, start in self.named(declared.assembly) for n in source.candidates(declared)
        ]

    def select(self, pattern: Pattern) -> list[int]:
        return [start + position for source, start in self.placed() for position in source.select(pattern)]
