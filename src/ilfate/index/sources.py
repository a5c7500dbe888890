"""The managed side of the join: each assembly's methods, numbered from 0."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from ilfate.base.arrays import NONE, Bools, Ints, flags, picked
from ilfate.formats.ecma335.schema import RID_MASK, Table, make_token
from ilfate.formats.ecma335.spelling import signature_texts
from ilfate.formats.signatures import Signature, awaited
from ilfate.index.mangling import is_compiler_made, make_unique, sanitise_all, type_stems
from ilfate.index.model import MethodDefInfo
from ilfate.managed.assembly import Assembly
from ilfate.managed.bulk_names import method_names
from ilfate.managed.display import method_name
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.matching import Named, stable_signature
from ilfate.managed.patterns import Pattern
from ilfate.managed.source_lines import SourcePosition

_FIRST_METHOD = make_token(Table.MethodDef, 1)


def declared_info(method: Named) -> MethodDefInfo:
    """Return a method that has no IL at hand. Only an image has the names of its generic parameters."""
    signature = method.signature
    if hasattr(method, "type_parameters") and hasattr(method, "method_parameters") and signature is not None:
        signature = signature.named(method.type_parameters, method.method_parameters)
    return MethodDefInfo(None, method.type, method.name, signature=signature)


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

    @property
    def tokens(self) -> Ints:
        """NONE where a method has none."""
        return np.array([self.token(n) or NONE for n in range(len(self))], np.int64)

    def signature_texts(self, positions: Ints) -> Sequence[str | None]:
        return [None if each is None else str(each) for each in map(self.signature, positions.tolist())]

    def display_names(self, positions: Ints) -> Sequence[str]:
        return [method_name(self.identity(position)) for position in positions.tolist()]

    def identity(self, position: int) -> MethodIdentity:
        return self.info(position).identity(self.assembly_name)

    def is_async(self, position: int) -> bool | None:
        """Return whether the code generator, and no state machine, makes a method asynchronous."""
        return None

    def start(self, position: int) -> SourcePosition | None:
        """Return a method's first statement."""
        return None

    def starts(self, positions: Ints) -> Sequence[SourcePosition | None]:
        return list(map(self.start, positions.tolist())) if self.has_lines else [None] * len(positions)

    def types_of(self, positions: Ints) -> list[str]:
        return picked(self.type_names, np.array(self.owners, np.int64)[positions])

    @property
    def has_lines(self) -> bool:
        return False

    def candidates(self, declared: Named) -> Sequence[int]:
        """Return the methods that `declared` can be: one, unless signatures are unknown or alike."""
        group = self.group(declared.type, declared.name)
        is_settled = len(group) == 1 and self.is_vouched_for and not is_compiler_made("", declared.name)
        if not group or is_settled or (wanted := declared.signature) is None:
            return group
        # Some evidence drops custom modifiers, so a twin that differs only in those may be meant.
        is_exact = len(group) == 1 or getattr(declared, "has_modifiers", True)
        if is_exact and (same := self._with_signature(declared, wanted, stable=False)):
            return same
        return self._with_signature(declared, stable_signature(wanted), stable=True)

    def _with_signature(self, declared: Named, wanted: Signature, *, stable: bool) -> list[int]:
        """Return the overloads whose signature is the one wanted, or unknown."""
        key = declared.type, declared.name, stable
        if key not in self._overloads:
            found = self._overloads[key] = {}
            for position in self.group(declared.type, declared.name):
                each = self.signature(position)
                found.setdefault(stable_signature(each) if each and stable else each, []).append(position)
            for each in list(filter(None, found)) if (self.dotnet or 11) >= 11 else ():
                if variant := awaited(each):
                    found.setdefault(variant, found[each])
        return sorted(self._overloads[key].get(wanted, []) + self._overloads[key].get(None, []))

    @cached_property
    def _overloads(self) -> dict[tuple[str, str, bool], dict[Signature | None, list[int]]]:
        return {}

    def select(self, pattern: Pattern) -> list[int]:
        if not pattern.matches_assembly(self.assembly_name):
            return []
        return pattern.select_named(self.type_names, self.owners, self.names, self.identity)


class _NamedSource(Source):
    """Methods given one by one, each by its type and name."""

    def __init__(self, assembly_name: str, methods: Sequence[tuple[str, str]], dotnet: int | None) -> None:
        self.assembly_name, self.dotnet = assembly_name, dotnet
        types: dict[str, int] = {}
        self.owners = [types.setdefault(type_name, len(types)) for type_name, _ in methods]
        self.type_names = list(types)
        self.names = [name for _, name in methods]
        self._groups: dict[tuple[str, str], list[int]] = {}
        for position, method in enumerate(methods):
            self._groups.setdefault(method, []).append(position)

    def group(self, type_name: str, name: str) -> Sequence[int]:
        return self._groups.get((type_name, name), ())


class ListedSource(_NamedSource):
    """Plain data."""

    def __init__(self, assembly_name: str, methods: Sequence[MethodDefInfo]) -> None:
        super().__init__(assembly_name, [(method.declaring_type, method.name) for method in methods], None)
        self._methods = methods
        self._tokens: dict[int | None, int] = {}
        for position, method in enumerate(methods):
            self._tokens.setdefault(method.token, position)

    def info(self, position: int) -> MethodDefInfo:
        return self._methods[position]

    def token(self, position: int) -> int | None:
        return self._methods[position].token

    def signature(self, position: int) -> Signature | None:
        return self._methods[position].signature

    def position(self, token: int) -> int | None:
        return None if token is None else self._tokens.get(token)


class CompiledSource(_NamedSource):
    """The methods that an image or an mstat names, for an assembly whose IL is missing."""

    is_vouched_for = True
    claims_symbols = False

    def __init__(
        self,
        assembly_name: str,
        methods: Sequence[Named],
        dotnet: int | None,
        keys: Mapping[str, Named],
    ) -> None:
        """`keys` has the method for each symbol that nothing else names. Some may be further `methods`."""
        methods = list(dict.fromkeys([*methods, *keys.values()]))
        by_method = {method: key for key, method in keys.items()}
        self._symbols = [by_method.get(each, f" {assembly_name} {n}") for n, each in enumerate(methods)]
        super().__init__(assembly_name, [(method.type, method.name) for method in methods], dotnet)
        self._methods = methods
        self._positions = {declared: [position] for position, declared in enumerate(methods)}

    @property
    def symbols(self) -> Sequence[str]:
        return self._symbols

    def info(self, position: int) -> MethodDefInfo:
        return declared_info(self._methods[position])

    def token(self, position: int) -> None:
        return None

    def signature(self, position: int) -> Signature | None:
        return self._methods[position].signature

    def position(self, token: int) -> None:
        return None

    def candidates(self, declared: Named) -> Sequence[int]:
        return self._positions.get(declared) or super().candidates(declared)


class AssemblySource(Source):
    """A whole assembly. A method's position is its row number less one."""

    def __init__(
        self,
        assembly: Assembly,
        dotnet: int | None,
        is_vouched_for: bool,
        is_naming_proven: Callable[[], bool],
    ) -> None:
        self.assembly, self.assembly_name, self.dotnet = assembly, assembly.name, dotnet
        self.is_vouched_for, self._is_naming_proven = is_vouched_for, is_naming_proven
        self._groups: dict[tuple[str, str], list[int]] = {}

    def __len__(self) -> int:
        return self.assembly.method_count

    @cached_property
    def type_names(self) -> Sequence[str]:  # type: ignore[override]
        return self.assembly.type_names

    @cached_property
    def owners(self) -> Sequence[int]:  # type: ignore[override]
        return self.assembly.method_owners[1:]

    @cached_property
    def names(self) -> Sequence[str]:  # type: ignore[override]
        return self.assembly.method_names[1:]

    def info(self, position: int) -> MethodDefInfo:
        method = self.identity(position)
        return MethodDefInfo(
            method.token, method.type, method.name, signature=method.signature, line=method.line
        )

    def is_async(self, position: int) -> bool:
        return self.assembly.is_async(position + 1)

    def start(self, position: int) -> SourcePosition | None:
        return self.assembly.lines.start(position + 1) if self.has_lines else None

    @property
    def has_lines(self) -> bool:
        return self.assembly.has_lines

    def select(self, pattern: Pattern) -> list[int]:
        return [rid - 1 for rid in self.assembly.select(pattern)]

    def identity(self, position: int) -> MethodIdentity:
        return self.assembly.identity(position + 1)

    def token(self, position: int) -> int:
        return _FIRST_METHOD + position

    def signature(self, position: int) -> Signature:
        return self.assembly.signature(position + 1)

    def signature_texts(self, positions: Ints) -> Sequence[str]:
        offsets = self.assembly.metadata.column(Table.MethodDef, "Signature")[positions + 1]
        blobs, places = np.unique(offsets, return_inverse=True)
        return picked(signature_texts(self.assembly.decoder, blobs), places)

    def display_names(self, positions: Ints) -> Sequence[str]:
        return method_names(self.assembly, (positions + 1).tolist())

    def position(self, token: int) -> int | None:
        rid = token & RID_MASK
        return rid - 1 if token >> 24 == Table.MethodDef and 0 < rid <= len(self) else None

    def group(self, type_name: str, name: str) -> Sequence[int]:
        if (type_name, name) not in self._groups:
            owner = self.assembly.type_rids.get(type_name)
            rids = self.assembly.methods_named(owner, name) if owner else ()
            self._groups[type_name, name] = [rid - 1 for rid in rids]
        return self._groups[type_name, name]

    @property
    def has_il(self) -> Bools:
        return np.not_equal(self.assembly.body_offsets[1:], NONE)

    @property
    def symbols(self) -> Sequence[str] | None:
        return self.replayed_symbols if self._is_naming_proven() else None

    @cached_property
    def replayed_symbols(self) -> list[str]:
        """Each method's symbol, if the compiler read this very assembly."""
        written = list(set(self.names))
        stems = dict(zip(written, sanitise_all(written, self.dotnet), strict=True))
        names = list(map(stems.__getitem__, self.names))
        types = make_unique(type_stems(self.assembly_name, self.type_names[1:], self.dotnet))
        symbols: list[str] = []
        for rid, owner in enumerate(types, 1):
            rids = self.assembly.methods_of(rid)
            own = names[rids.start - 1 : rids.stop - 1]
            symbols += map(f"{owner}__".__add__, own if len(set(own)) == len(own) else make_unique(own))
        return symbols

    @cached_property
    def intrinsics(self) -> Bools:
        """Whether the compiler may expand each method by itself."""
        tokens = self.assembly.attributed("System.Runtime.CompilerServices.IntrinsicAttribute")
        return flags((tokens[tokens >> 24 == Table.MethodDef] & RID_MASK) - 1, len(self))
