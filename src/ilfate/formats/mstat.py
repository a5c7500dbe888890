"""The compiler's size statistics: an assembly whose method bodies are flat runs of records."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ilfate.base.arrays import NONE, Ints, picked
from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.base.stages import Stages, stored
from ilfate.base.texts import Texts
from ilfate.formats import pe
from ilfate.formats.columns import follow, uint32_at
from ilfate.formats.dgml.layout import CONSTRUCTED
from ilfate.formats.ecma335.decoder import CORELIB, Decoder
from ilfate.formats.ecma335.il import read_body
from ilfate.formats.ecma335.metadata import Metadata, compressed_uint, counted_ranges
from ilfate.formats.ecma335.schema import RID_MASK, Table
from ilfate.formats.signatures import (
    ASYNC_VARIANT,
    RESUME_STUB,
    Arguments,
    NamedType,
    Signature,
    definition_of,
    type_text,
)

_LDC_I4_0, _LDC_I4_S = 0x16, 0x1F
# By opcode: ldc.i4.m1 to ldc.i4.8; ldc.i4.s; ldc.i4, ldstr and ldtoken. Any other reaches past the end.
_LENGTHS = np.full(256, 1 << 40)
_LENGTHS[0x15:_LDC_I4_S], _LENGTHS[_LDC_I4_S], _LENGTHS[[0x20, 0x72, 0xD0]] = 1, 2, 5
_REMAKE = "publish with -p:IlcGenerateMstatFile=true and give the .mstat from obj/.../native"

REPEATED_BLOBS = {
    "FieldRvaData": "RvaFields",
    "ArrayOfFrozenObjects": "FrozenObjects",
    "ResourceData": "ManifestResources",
}
"""From format 2.1, each of these blobs is the sum of a table that itemises it."""


class MstatDefinition(Struct, eq=False, gc=False):
    """The definition behind a row's method token. Its signature is decoded when asked for."""

    assembly: str
    type: str
    name: str
    _decoder: Decoder
    _signature: int

    @property
    def signature(self) -> Signature:
        return self._decoder.signature(self._signature)


class Definitions(Struct):
    """The distinct definitions behind some method tokens."""

    of_token: Ints
    owners: Ints
    """For each definition, its row in `types`."""
    names: list[str]
    signatures: Ints
    types: list[tuple[str, str]]
    """The assembly and name of each declaring type."""


class Rows(Struct, eq=False, dict=True):
    """Columns of one table. `Mstat.decoder` decodes the tokens: methods, types or fields."""

    tokens: Ints
    sizes: Ints
    name_offsets: Ints | None
    _mstat: "Mstat"

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def names(self) -> Texts | None:
        """Each row's label in the graphs, which for a method is its symbol. Format 1.1 has none."""
        return None if self.name_offsets is None else self._mstat.texts_at(self.name_offsets)


class MethodRows(Rows):
    """`sizes` are those of the code alone."""

    gc_info_sizes: Ints
    eh_info_sizes: Ints


class FrozenObjectRows(Rows):
    """`tokens` give each object's type."""

    owners: Ints
    """The type whose static field holds the object, or NONE, as for a string literal."""


class Resource(NamedTuple):
    assembly: str
    name: str
    size: int


class Mstat:
    """A table that this version of the format lacks is None."""

    def __init__(self, buffer: Buffer, stages: Stages | None = None) -> None:
        if not buffer.startswith(pe.MAGIC):
            raise InputError(
                buffer.name, "not an mstat file" if len(buffer) else "the file is empty", _REMAKE
            )
        self.buffer, self.stages = buffer, stages.within(buffer.name) if stages else Stages()
        self._pe = pe.PeFile(buffer)
        if self._pe.directory_range(pe.Directory.CLI) is None:
            raise InputError(buffer.name, "a native binary, not an mstat file", _REMAKE)
        self._metadata = metadata = Metadata.of(self._pe)
        self._rvas = dict(
            zip(metadata.names(Table.MethodDef), metadata.cells(Table.MethodDef, "RVA"), strict=True)
        )
        if not (self._rvas.keys() >= {"Methods", "Types", "Blobs"} and metadata.count(Table.Assembly)):
            raise InputError(buffer.name, "a managed assembly, not an mstat file", _REMAKE)
        major, minor, *_ = metadata.version(Table.Assembly, 1)
        self.version = major, minor
        if not (1, 1) <= self.version < (3, 0):
            remedy = "publish with .NET 8 or later" if major < 2 else "update ilfate"
            raise InputError(buffer.name, f"mstat format {major}.{minor} is not supported", remedy)
        self.decoder = Decoder(metadata, metadata.string(metadata.cells(Table.Assembly, "Name")[1]))

    @cached_property
    def assemblies(self) -> dict[str, str]:
        """The version of each assembly that any row mentions."""
        names = enumerate(self._metadata.names(Table.AssemblyRef))
        return {
            name: ".".join(map(str, self._metadata.version(Table.AssemblyRef, n))) for n, name in names if n
        }

    @property
    def dotnet_version(self) -> int | None:
        return int(self.assemblies[CORELIB].partition(".")[0]) if CORELIB in self.assemblies else None

    @cached_property
    def methods(self) -> MethodRows:
        tokens, code, gc_info, eh_info, *names = self._columns("Methods", 4 + (self.version >= (2, 0)))
        if names and (self.dotnet_version or 0) >= 11:
            tokens = self._with_resumed(tokens, names[0])
        return MethodRows(tokens, code, names[0] if names else None, self, gc_info, eh_info)

    def _with_resumed(self, tokens: Ints, names: Ints) -> Ints:
        """Give each resume stub, which `<Module>` declares, the token of its async variant."""
        rows, tokens = (
            {name: row for row, name in enumerate(self.texts_at(names)) if ASYNC_VARIANT in name},
            tokens.copy(),
        )
        for name, row in rows.items():
            tokens[row] = tokens[rows.get(name.removeprefix(RESUME_STUB), row)]
        return tokens

    def method_names(self) -> list[tuple[str, str]]:
        """Return the type and the name of each row of `methods`, as the compiler itself calls it."""
        table = self._definitions_of(self._columns("Methods", 4 + (self.version >= (2, 0)))[0])
        types = picked([name for _, name in table.types], table.owners)
        return picked(list(zip(types, table.names, strict=True)), table.of_token)

    @cached_property
    def types(self) -> Rows:
        tokens, sizes, *names = self._columns("Types", 2 + (self.version >= (2, 0)))
        return Rows(tokens, sizes, names[0] if names else None, self)

    @cached_property
    def blobs(self) -> list[tuple[str, int]]:
        """Each kind of data that has no rows of its own, with its total size."""
        return [
            (self._metadata.user_string(kind), size) for kind, size in self._columns("Blobs", 2).T.tolist()
        ]

    @cached_property
    def rva_fields(self) -> Rows | None:
        if "RvaFields" not in self._rvas:
            return None
        tokens, sizes, names = self._columns("RvaFields", 3)
        return Rows(tokens, sizes, names, self)

    @cached_property
    def frozen_objects(self) -> FrozenObjectRows | None:
        if "FrozenObjects" not in self._rvas:
            return None
        tokens, sizes, names, owners = self._columns("FrozenObjects", 4)
        return FrozenObjectRows(tokens, sizes, names, self, np.where(owners == 0, NONE, owners))

    @cached_property
    def resources(self) -> list[Resource] | None:
        if "ManifestResources" not in self._rvas:
            return None
        metadata, assemblies = self._metadata, self._metadata.names(Table.AssemblyRef)
        return [
            Resource(assemblies[metadata.rid(assembly, Table.AssemblyRef)], metadata.user_string(name), size)
            for assembly, name, size in self._columns("ManifestResources", 3).T.tolist()
        ]

    @cached_property
    @stored
    def fold_tokens(self) -> Ints:
        """A row for each body that was dropped: its method, and the identical one that serves in its place.

        The compiler leaves this empty, though it folds, when it also writes a map file.
        """
        values = self._operands("DeduplicatedMethods").tolist() if "DeduplicatedMethods" in self._rvas else []
        position, pairs = 0, []
        with self.buffer.reading("the table of folded methods"):
            while position < len(values):
                loser, count = values[position], values[position + 1]
                pairs += [(loser, values[position + 2 + 2 * n]) for n in range(count)]
                position += 2 + 2 * count
        return np.array(pairs, np.int64).reshape(-1, 2)

    @cached_property
    @stored
    def fold_definitions(self) -> Definitions:
        """Those of the cells of `fold_tokens`, row by row."""
        return self._definitions_of(self.fold_tokens.ravel())

    def definitions(self, method_tokens: Ints) -> list[MstatDefinition]:
        """Return the definition behind each method token. Its instantiations share one object."""
        table = self._definitions_of(method_tokens)
        return picked([self.definition(table, row) for row in range(len(table.names))], table.of_token)

    def definition(self, table: Definitions, row: int) -> MstatDefinition:
        owner = table.types[table.owners.item(row)]
        return MstatDefinition(*owner, table.names[row], self.decoder, table.signatures.item(row))

    @cached_property
    @stored
    def method_definitions(self) -> Definitions:
        """Those of the rows of `methods`."""
        return self._definitions_of(self.methods.tokens)

    def _definitions_of(self, method_tokens: Ints) -> Definitions:
        metadata, tokens = self._metadata, np.array(method_tokens, np.int64)
        with self.buffer.reading("a method token"):
            specs = tokens >> 24 == Table.MethodSpec
            tokens[specs] = metadata.column(Table.MethodSpec, "Method")[tokens[specs] & RID_MASK]
            if (tokens >> 24 != Table.MemberRef).any():
                raise self.buffer.damaged("a row names no method")
            parents, names, signatures = (
                metadata.column(Table.MemberRef, column)[tokens & RID_MASK]
                for column in ("Class", "Name", "Signature")
            )
        classes, class_of = np.unique(parents, return_inverse=True)
        numbers: dict[tuple[str, str], int] = {}
        owners = map(self._owner, classes.tolist(), self.decoder.definitions(classes))
        owner_of = np.array([numbers.setdefault(owner, len(numbers)) for owner in owners], np.int64)[class_of]
        members = np.unique(names << 32 | signatures, return_inverse=True)[1]
        _, firsts, places = np.unique(owner_of << 32 | members, return_index=True, return_inverse=True)
        return Definitions(
            places, owner_of[firsts], metadata.strings(names[firsts]), signatures[firsts], list(numbers)
        )

    def arguments(self, method_token: int) -> Arguments:
        method = self.decoder.method(method_token)
        return definition_of(method.owner)[1], method.arguments

    def _owner(self, token: int, named: NamedType | None) -> tuple[str, str]:
        # The runtime provides the methods of an array.
        if named is None:
            return CORELIB, type_text(self.decoder.type(token))
        return named.assembly or CORELIB, named.name

    @cached_property
    def constructed_types(self) -> int | None:
        """How many types can have objects. Only their names tell."""
        if self.types.name_offsets is None:
            return None
        section, starts, ends = self._name_ranges(self.types.name_offsets)
        ends = ends[ends - starts >= len(CONSTRUCTED)]
        tails = section.octets[ends[:, None] + np.arange(-len(CONSTRUCTED), 0)]
        return int((tails == np.frombuffer(CONSTRUCTED.encode(), np.uint8)).all(axis=1).sum())

    def method_symbol(self, row: int) -> str | None:
        """Return the name of one row of `methods`, without reading the others."""
        if (offsets := self.methods.name_offsets) is None:
            return None
        section, offset = self._name_section, offsets.item(row)
        with section.reading("a name"):
            size, start = compressed_uint(section.read(offset, min(4, len(section) - offset), "a name"), 0)
        return section.read(offset + start, size, "a name").decode("utf-8", "replace")

    @cached_property
    def _name_section(self) -> Buffer:
        if not (section := self._pe.section_data(".names")):
            raise self.buffer.damaged("the names are missing")
        return section

    def texts_at(self, offsets: Ints) -> Texts:
        return Texts(*self._name_ranges(offsets))

    def _name_ranges(self, offsets: Ints) -> tuple[Buffer, Ints, Ints]:
        if not len(offsets):
            return Buffer(b"", self.buffer.name), offsets, offsets
        section = self._name_section
        starts, ends = counted_ranges(section.octets, offsets)
        # Each row has a name of its own, so together they fit in the section.
        if (ends - starts).sum() > 2 * len(section):
            raise self.buffer.damaged("the names overlap")
        section.check(0, int(ends.max()), "a name")
        return section, starts, ends

    def _columns(self, table: str, width: int) -> Ints:
        values = self._operands(table)
        if len(values) % width:
            raise self.buffer.damaged(f"the {table} table ends inside a record")
        return values.reshape(-1, width).T

    @stored
    def _operands(self, table: str) -> Ints:
        code = read_body(self.buffer, self._pe.offset_of(self._rvas[table], f"the {table} table")).code
        data = code.octets
        starts = follow(lambda start, end: _LENGTHS.take(data[start:end]), 0, len(data))
        lengths = _LENGTHS[data[starts]]
        if lengths.sum() != len(data):
            raise self.buffer.damaged(f"the {table} table holds an unknown instruction")
        short = np.where(data[starts] == _LDC_I4_S, data.take(starts + 1, mode="clip").view(np.int8), 0)
        values = np.where(lengths == 1, data[starts].astype(np.int64) - _LDC_I4_0, short)
        values[lengths == 5] = uint32_at(data, starts[lengths == 5] + 1)
        if ((values < 0) | (values >> 31 > 0)).any():
            raise self.buffer.damaged(f"the {table} table holds a negative number")
        return values
