"""Which method or type each byte of an assembly is there for.

An owner is a number: 0 for the assembly, then each method by its row, then each type. What several methods
share goes to their type, and what several types share to the assembly.
"""

import numpy as np
from msgspec import Struct

from ilfate.base.arrays import NONE, Ints, distinct, places_of
from ilfate.base.buffer import Buffer
from ilfate.base.stages import stored
from ilfate.formats.ecma335.il import TAKES_TOKEN_OR_STRING, body_sizes, locals_tokens, scan_instructions
from ilfate.formats.ecma335.metadata import counted_ranges
from ilfate.formats.ecma335.schema import COLUMNS, RID_MASK, Table
from ilfate.formats.signatures import NamedType
from ilfate.managed.assembly import Assembly

_USER_STRING = 0x70
# A row of these belongs to the row that one column names. Each comes after the tables that it can name.
_PARENTS = {
    Table.InterfaceImpl: "Class",
    Table.ClassLayout: "Parent",
    Table.FieldLayout: "Field",
    Table.FieldRVA: "Field",
    Table.NestedClass: "NestedClass",
    Table.MethodSemantics: "Method",
    Table.MethodImpl: "MethodBody",
    Table.ImplMap: "MemberForwarded",
    Table.GenericParam: "Owner",
    Table.GenericParamConstraint: "Owner",
    Table.EventMap: "Parent",
    Table.PropertyMap: "Parent",
}
_ANNOTATIONS = (Table.Constant, Table.FieldMarshal, Table.DeclSecurity, Table.CustomAttribute)
# A row of these belongs to whoever names it: the IL, or one of the columns.
_REFERRERS = {
    Table.StandAloneSig: (),
    Table.MethodSpec: (),
    Table.MemberRef: (
        (Table.MethodSpec, "Method"),
        (Table.CustomAttribute, "Type"),
        (Table.MethodImpl, "MethodDeclaration"),
    ),
    Table.TypeSpec: (
        (Table.MemberRef, "Class"),
        (Table.InterfaceImpl, "Interface"),
        (Table.TypeDef, "Extends"),
        (Table.GenericParamConstraint, "Constraint"),
    ),
}
_PRIMITIVE_SIZES = {"System.Int16": 2, "System.Int32": 4, "System.Int64": 8}


class Footprint(Struct, frozen=True):
    """Columns of bytes, with a cell for each owner. Padding and headers are in none."""

    il: Ints
    metadata: Ints
    literals: Ints
    field_data: Ints
    attribute_owners: Ints
    """This one has the owner of each CustomAttribute row."""

    @property
    def total(self) -> Ints:
        return self.il + self.metadata + self.literals + self.field_data


@stored
def footprint(assembly: Assembly) -> Footprint:
    with assembly.file.buffer.reading("its metadata"):
        return _Owners(assembly).footprint()


class _Owners:
    def __init__(self, assembly: Assembly) -> None:
        self._assembly, self._metadata, metadata = assembly, assembly.metadata, assembly.metadata
        methods = np.arange(assembly.method_count + 1)
        types = np.append([0], len(methods) + np.arange(metadata.count(Table.TypeDef)))
        self._type_of = np.append(types[metadata.owners(Table.TypeDef, "MethodList")], types[1:])
        code = scan_instructions(assembly.file.buffer, assembly.body_offsets, TAKES_TOKEN_OR_STRING)
        self._used = np.append(code.operands, locals_tokens(assembly.file.buffer, assembly.body_offsets))
        self._users = np.append(code.methods, methods)
        rows = self._rows = {Table.TypeDef: types, Table.MethodDef: methods}
        rows[Table.Param] = metadata.owners(Table.MethodDef, "ParamList")
        rows[Table.Field] = types[metadata.owners(Table.TypeDef, "FieldList")]
        # The data of array initialisers lies in one type that the compiler makes up.
        with_data = metadata.column(Table.FieldRVA, "Field")
        rows[Table.Field][with_data] = self._referred(Table.Field, ())[with_data]
        for table, column in _PARENTS.items():
            rows[table] = self._named_by(table, column)
        for table, listing in ((Table.Event, Table.EventMap), (Table.Property, Table.PropertyMap)):
            rows[table] = rows[listing][metadata.owners(listing, f"{table.name}List")]
        for table in _ANNOTATIONS:
            rows[table] = self._named_by(table, "Parent")
        for table, columns in _REFERRERS.items():
            rows[table] = self._referred(table, columns)

    def _named_by(self, table: Table, column: str) -> Ints:
        cells = self._metadata.column(table, column)
        if (kind := COLUMNS[table][column]) in Table.__members__:
            return self._rows[Table[kind]][cells]
        found, tables = np.zeros(len(cells), np.int64), cells >> 24
        for parent in self._rows.keys() & np.flatnonzero(np.bincount(tables)).tolist():
            found[tables == parent] = self._rows[parent][cells[tables == parent] & RID_MASK]
        return found

    def _referred(self, table: Table, columns: tuple[tuple[Table, str], ...]) -> Ints:
        tokens = np.concatenate([self._used, *(self._metadata.column(*each) for each in columns)])
        users = np.concatenate([self._users, *(self._rows[other] for other, _ in columns)])
        wanted = tokens >> 24 == table
        return self._common(tokens[wanted] & RID_MASK, users[wanted], self._metadata.count(table) + 1)

    def _common(self, keys: Ints, users: Ints, count: int) -> Ints:
        """Return, for each key, the one owner that holds all its users."""
        found = np.zeros(count, np.int64)
        for owners in (self._type_of[users], users):
            least, most = np.full(count, len(self._type_of)), np.full(count, NONE)
            np.minimum.at(least, keys, owners)
            np.maximum.at(most, keys, owners)
            found = np.where(least == most, least, found)
        return found

    def _sum(self, owners: Ints, sizes: Ints) -> Ints:
        return np.bincount(owners, sizes, len(self._type_of)).astype(np.int64)

    def _shared(self, keys: Ints, users: Ints, sizes: Ints) -> Ints:
        """Count each key's size once."""
        known, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        return self._sum(self._common(places, users, len(known)), sizes[firsts])

    def _heap_users(self, kind: str) -> tuple[Ints, Ints]:
        columns = [
            (table, name)
            for table in self._metadata.row_sizes
            for name, own in COLUMNS[table].items()
            if own == kind
        ]
        offsets = np.concatenate([self._metadata.column(*each) for each in columns])
        users = np.concatenate([self._owners(table) for table, _ in columns])
        return offsets[offsets > 0], users[offsets > 0]

    def _owners(self, table: Table) -> Ints:
        return self._rows.get(table, np.zeros(self._metadata.count(table) + 1, np.int64))

    def _counted(self, heap: str, offsets: Ints, users: Ints) -> Ints:
        data = (self._metadata.streams.get(heap) or Buffer(b"\0", "")).octets
        return self._shared(offsets, users, counted_ranges(data, offsets)[1] - offsets)

    def footprint(self) -> Footprint:
        metadata, headers = self._metadata, self._assembly.body_offsets
        rows = np.sum(
            [
                np.bincount(self._owners(table)[1:], minlength=len(self._type_of)) * size
                for table, size in metadata.row_sizes.items()
            ],
            axis=0,
        )
        # A name may be the tail of another.
        offsets, users = self._heap_users("string")
        ends = np.append([0], places_of((metadata.streams.get("#Strings") or Buffer(b"", "")).octets, 0))
        runs = ends.searchsorted(offsets)
        names = self._shared(runs, users, ends[runs] - ends[runs - 1])
        is_literal = self._used >> 24 == _USER_STRING
        return Footprint(
            self._shared(headers, np.arange(len(headers)), body_sizes(self._assembly.file.buffer, headers)),
            rows + names + self._counted("#Blob", *self._heap_users("blob")),
            self._counted("#US", self._used[is_literal] & RID_MASK, self._users[is_literal]),
            self._field_data(),
            self._rows[Table.CustomAttribute],
        )

    def _field_data(self) -> Ints:
        assembly, column = self._assembly, self._metadata.column
        layouts = zip(
            column(Table.ClassLayout, "Parent").tolist(),
            column(Table.ClassLayout, "ClassSize").tolist(),
            strict=True,
        )
        known = {assembly.type_names[rid]: size for rid, size in layouts} | _PRIMITIVE_SIZES
        fields, places = column(Table.FieldRVA, "Field")[1:], column(Table.FieldRVA, "RVA")[1:]
        types = (assembly.decoder.field(Table.Field << 24 | rid).type for rid in fields.tolist())
        sizes = np.array(
            [known.get(each.name, 1) if isinstance(each, NamedType) else 0 for each in types], np.int64
        )
        starts = np.append(distinct(places), [1 << 40])
        room = starts[starts.searchsorted(places, "right")] - places
        return self._shared(places, self._rows[Table.Field][fields], np.minimum(sizes, room))
