"""The table behind every size report: one row for each thing that takes up bytes."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from enum import IntEnum, StrEnum
from functools import cache, cached_property
from typing import NamedTuple, Self, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ilfate.base.arrays import Bools, Ints, flags
from ilfate.base.buffer import Buffer
from ilfate.base.texts import Texts
from ilfate.formats.ecma335.decoder import CORELIB, Decoder
from ilfate.formats.ecma335.metadata import Metadata
from ilfate.formats.ecma335.schema import RID_MASK, Table
from ilfate.formats.signatures import Signature, TypeSig, definition_of, namespace_of
from ilfate.managed.display import full_type_name
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.matching import KeyWriter
from ilfate.managed.patterns import Pattern

_T = TypeVar("_T")

# `Box<T>` and `Map<TKey, TValue>` mean the definition, where `Box<int>` means one instantiation.
_GENERIC_PARAMETER = re.compile(r"[A-Z][0-9]*|T[A-Z]\w*")


class Basis(StrEnum):
    """Which evidence the sizes come from, and so what their total stands for."""

    MSTAT = "mstat"
    SYMBOLS = "symbols"
    IMAGE = "image"
    CODE = "mstat_code"
    """The mstat's code bytes alone, to compare with a build that has no mstat."""
    FILE = "file"
    READY_TO_RUN = "ready_to_run"
    FILES = "files"


class ItemKind(IntEnum):
    """What an item's bytes hold. Baselines store these numbers."""

    CODE = 0
    TYPE_DATA = 1
    STRING_LITERALS = 2
    FROZEN_OBJECTS = 3
    FIELD_DATA = 4
    RESOURCES = 5
    METADATA = 6
    RUNTIME_DATA = 7
    DEHYDRATED_DATA = 8
    IL = 9
    OTHER = 10
    # The difference between the items and the file, by which a diff adds up to the file.
    OTHER_CODE = 11
    OTHER_DATA = 12
    RELOCATIONS = 13
    UNWIND_TABLES = 14
    SYMBOLS = 15
    SAVED_BY_DEHYDRATION = 16
    # What a build of assemblies ships beside them.
    HOST = 17
    NATIVE_LIBRARIES = 18
    OTHER_FILES = 19
    SAVED_BY_COMPRESSION = 20

    @property
    def title(self) -> str:
        return "IL" if self is ItemKind.IL else self.name.lower().replace("_", " ")


class DeclaringType(Struct, frozen=True, array_like=True, gc=False):
    """The assembly and the type definition that an item belongs to, as far as it has them."""

    assembly: str | None = None
    name: str | None = None
    mangled: bool = False
    """Whether only a symbol names the type, so that its namespace cannot be told from its name."""

    def is_in_namespace(self, name: str) -> bool:
        """The namespaces below it count too."""
        own = self.name or ""
        return own.startswith(name) and f"{namespace_of(own)}.".startswith(f"{name}.")


class Item(NamedTuple):
    """One row, decoded."""

    size: int
    kind: ItemKind
    type: DeclaringType = DeclaringType()
    owner: TypeSig | None = None
    """The type, with its arguments where the evidence gives them."""
    name: str = ""
    """Of the method, field, resource or blob."""
    signature: Signature | None = None
    arguments: tuple[TypeSig, ...] = ()
    """A generic method's own."""
    symbol: str = ""
    section: str = ""


class EncodedSignatures(Struct, tag=True, dict=True):
    """ECMA-335 metadata, decoded only where someone looks. A handle is a token, or a blob's offset."""

    metadata: Buffer

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(Metadata(self.metadata), CORELIB)

    def type(self, handle: int) -> TypeSig | None:
        return self._decoder.type(handle) if handle else None

    def signature(self, handle: int) -> Signature | None:
        return self._decoder.signature(handle) if handle else None

    def arguments(self, handle: int) -> tuple[TypeSig, ...]:
        return self._decoder.types(handle) if handle else ()


class ListedSignatures(Struct, tag=True):
    """The same for evidence that comes decoded. A handle is a position."""

    types: list[TypeSig | None]
    signatures: list[Signature | None]
    instantiations: list[tuple[TypeSig, ...]]

    def type(self, handle: int) -> TypeSig | None:
        return self.types[handle]

    def signature(self, handle: int) -> Signature | None:
        return self.signatures[handle]

    def arguments(self, handle: int) -> tuple[TypeSig, ...]:
        return self.instantiations[handle]


class ModuleSignatures(Struct, tag=True, dict=True):
    """The same for several assemblies. A handle is the place of one, from 1, above a token of it."""

    listed: ListedSignatures
    """For handles without an assembly."""
    assemblies: list[str]
    metadata: list[Buffer]

    @cached_property
    def _decoder(self) -> Callable[[int], Decoder]:
        return cache(lambda n: Decoder(Metadata(self.metadata[n - 1]), self.assemblies[n - 1]))

    def type(self, handle: int) -> TypeSig | None:
        return (
            self._decoder(handle >> 32).type(handle & 0xFFFFFFFF)
            if handle >> 32
            else self.listed.type(handle)
        )

    def signature(self, handle: int) -> Signature | None:
        if not handle >> 32:
            return self.listed.signature(handle)
        decoder = self._decoder(handle >> 32)
        return decoder.signature(decoder.metadata.cells(Table.MethodDef, "Signature")[handle & RID_MASK])

    def arguments(self, handle: int) -> tuple[TypeSig, ...]:
        return self.listed.arguments(handle)


class Items(Struct, frozen=True, eq=False, dict=True, kw_only=True):
    """Columns with a row for each method body, type, frozen object, data field, resource and blob.

    No byte is in two rows. From an mstat the methods come first, in its order, and their sizes include
    their GC and exception tables. As in metadata, a position or a handle of 0 stands for none.
    """

    basis: Basis
    sizes: Ints
    kinds: Ints
    type_rows: Ints
    name_rows: Ints
    section_rows: Ints
    """These three are positions in `types`, `names` and `sections`, which have each value once."""
    owners: Ints
    signatures: Ints
    arguments: Ints
    object_types: Ints
    """These four are handles in `heap`. The last is the type of a frozen object."""
    is_generic: Bools
    """Whether it is a generic method."""
    types: list[DeclaringType]
    names: list[str]
    sections: list[str]
    heap: EncodedSignatures | ListedSignatures | ModuleSignatures
    first_symbols: Texts
    """The rows after these have none."""
    versions: dict[str, str]
    """Of the assemblies."""
    caveats: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def total(self) -> int:
        return int(self.sizes.sum())

    @cached_property
    def symbols(self) -> list[str]:
        """Each item's label in the compiler's graphs, or an empty text."""
        return [*self.first_symbols, *[""] * (len(self) - len(self.first_symbols))]

    @cached_property
    def has_runtime_async(self) -> bool:
        return int(self.versions.get(CORELIB, "11").partition(".")[0]) >= 11

    @property
    def has_symbol(self) -> Bools:
        return np.pad(self.first_symbols.initials != 0, (0, len(self) - len(self.first_symbols)))

    def symbol(self, row: int) -> str:
        return self.first_symbols[row] if row < len(self.first_symbols) else ""

    def type(self, row: int) -> DeclaringType:
        return self.types[self.type_rows.item(row)]

    def name(self, row: int) -> str:
        return self.names[self.name_rows.item(row)]

    def section(self, row: int) -> str:
        return self.sections[self.section_rows.item(row)]

    def owner(self, row: int) -> TypeSig | None:
        return self.heap.type(self.owners.item(row))

    def signature(self, row: int) -> Signature | None:
        return self.heap.signature(self.signatures.item(row))

    def instantiation(self, row: int) -> tuple[tuple[TypeSig, ...], tuple[TypeSig, ...]]:
        """Return the arguments of an item's type, and its own."""
        owner = self.owner(row)
        return definition_of(owner)[1] if owner else (), self.heap.arguments(self.arguments.item(row))

    def identity(self, row: int) -> MethodIdentity:
        """Return the definition behind an item that is a method."""
        owner, declaring = self.owner(row), self.type(row)
        # The runtime provides the methods of an array.
        name = full_type_name(owner) if owner and definition_of(owner)[0] is None else declaring.name
        return MethodIdentity(declaring.assembly, name or "", self.name(row), self.signature(row))

    def definitions(self, rows: Ints) -> tuple[Ints, Ints]:
        """Return one of the rows for each member definition, and for each row which of those it shares."""
        firsts, groups = group_rows(self.type_rows[rows], self.name_rows[rows], self.signatures[rows])
        return rows[firsts], groups

    def of_kind(self, *kinds: ItemKind) -> Bools:
        return flags(kinds, len(ItemKind))[self.kinds]

    @cached_property
    def of_methods(self) -> Bools:
        """Code, and the IL and metadata that one method causes."""
        found: Bools = self.of_kind(ItemKind.CODE) | (self.signatures != 0) & (self.basis is Basis.FILES)
        return found

    def of_types(self, wanted: Callable[[DeclaringType], object]) -> Bools:
        found: Bools = np.fromiter(map(wanted, self.types), np.bool_, len(self.types))[self.type_rows]
        return found

    def in_assembly(self, *names: str) -> Bools:
        wanted = {name.lower() for name in names}
        return self.of_types(lambda declaring: (declaring.assembly or "").lower() in wanted)

    def in_namespace(self, name: str) -> Bools:
        return self.of_types(lambda declaring: declaring.is_in_namespace(name))

    def matching(self, pattern: Pattern) -> Bools:
        """Return the items that one reading of a pattern selects. Only a whole type has more than code."""
        takes_untyped = pattern.is_whole and pattern.type in (None, "*")
        found = self.of_types(
            lambda each: (
                (takes_untyped if each.name is None else pattern.may_hold(each.name))
                and pattern.matches_assembly(each.assembly)
            )
        )
        if not pattern.is_whole:
            rows = np.flatnonzero(found & self.of_methods)
            samples, groups = self.definitions(rows)
            chosen = pattern.select_named(
                [each.name or "" for each in self.types],
                self.type_rows[samples].tolist(),
                [self.names[name] for name in self.name_rows[samples].tolist()],
                lambda position: self.identity(samples.item(position)),
            )
            found = flags(rows[flags(chosen, len(samples))[groups]], len(self))
        if not all(map(_GENERIC_PARAMETER.fullmatch, pattern.type_arguments + pattern.method_arguments)):
            rows = np.flatnonzero(found)
            firsts, groups = group_rows(self.owners[rows], self.arguments[rows])
            fits = [pattern.matches_instantiation(*self.instantiation(row)) for row in rows[firsts].tolist()]
            found[rows] = np.array(fits, np.bool_)[groups]
        return found

    def repeated(self, rows: Ints, sizes: Ints, section_rows: Ints, sections: list[str]) -> Self:
        """Return the table with some rows once more at its end, and with other sizes and sections for all."""
        longer = {name: np.append(column, column[rows]) for name, column in self.columns().items()}
        return replace(self, **longer | {"sizes": sizes, "section_rows": section_rows}, sections=sections)

    def columns(self) -> dict[str, Ints]:
        fields = {name: getattr(self, name) for name in self.__struct_fields__}
        return {name: field for name, field in fields.items() if isinstance(field, np.ndarray)}

    def extended(self, sizes: Mapping[ItemKind, int]) -> Self:
        """Return the table with one more item for each kind, of which nothing else is known."""
        longer = {name: np.pad(column, (0, len(sizes))) for name, column in self.columns().items()}
        longer["sizes"][len(self) :], longer["kinds"][len(self) :] = list(sizes.values()), list(sizes)
        return replace(self, **longer)


def group_rows(first: Ints, *others: Ints) -> tuple[Ints, Ints]:
    """Return the first row of each group of rows that agree in all the columns, and each row's group."""
    for column in others:
        least = int(column.min(initial=0))
        span = int(column.max(initial=0)) - least + 1
        if int(np.abs(first).max(initial=0)) * span >> 62:
            first = group_rows(first)[1]
        first = first.astype(np.int64) * span + (column - least)
    return np.unique(first, return_index=True, return_inverse=True)[1:]


def intern(
    values: Iterable[_T], none: _T, key: Callable[[_T], Hashable] | None = None
) -> tuple[Ints, list[_T]]:
    """Return each value's position in a list that has it once, and that list, which begins with `none`."""
    listed, numbers = [none, *values], dict[Hashable, int]()
    keys = listed if key is None else map(key, listed)
    positions = np.array([numbers.setdefault(each, len(numbers)) for each in keys], np.int32)
    return positions[1:], [listed[first] for first in group_rows(positions)[0].tolist()]


def tabulate(
    basis: Basis, rows: Sequence[Item], caveats: Iterable[str] = (), versions: Mapping[str, str] = {}
) -> Items:
    write = KeyWriter()
    type_rows, types = intern((row.type for row in rows), DeclaringType())
    name_rows, names = intern((row.name for row in rows), "")
    section_rows, sections = intern((row.section for row in rows), "")
    # Equality overlooks the assemblies of types, and the names of generic parameters.
    owners, samples = intern(rows, Item(0, ItemKind.OTHER), lambda row: (row.type, write.type(row.owner)))
    signatures, listed = intern(
        (row.signature for row in rows),
        None,
        lambda each: each and (write.signature(each), str(each), *map(tuple, each.variables)),
    )
    arguments, instantiations = intern(
        (row.arguments for row in rows), (), lambda each: tuple(map(write.type, each))
    )
    return Items(
        basis=basis,
        sizes=np.array([row.size for row in rows], np.int64),
        kinds=np.array([row.kind for row in rows], np.int8),
        type_rows=type_rows,
        name_rows=name_rows,
        section_rows=section_rows,
        owners=owners,
        signatures=signatures,
        arguments=arguments,
        object_types=np.zeros(len(rows), np.int8),
        is_generic=np.array([each and each.generic_arity for each in listed], np.bool_)[signatures],
        types=types,
        names=names,
        sections=sections,
        heap=ListedSignatures([row.owner for row in samples], listed, instantiations),
        first_symbols=Texts.of([row.symbol for row in rows]),
        versions=dict(versions),
        caveats=tuple(caveats),
    )
