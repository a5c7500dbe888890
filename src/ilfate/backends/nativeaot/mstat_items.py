"""The sized items that an mstat lists."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ilfate.base.arrays import NONE, Ints, distinct
from ilfate.formats.ecma335.decoder import CORELIB
from ilfate.formats.ecma335.schema import RID_MASK, Table
from ilfate.formats.mstat import REPEATED_BLOBS, FrozenObjectRows, Mstat, Rows
from ilfate.formats.signatures import ArrayType, ByRefType, NamedType, PointerType, TypeSig, definition_of
from ilfate.index.bodies import column
from ilfate.index.items import Basis, DeclaringType, EncodedSignatures, Item, ItemKind, Items, intern
from ilfate.managed.matching import KeyWriter

QUOTED_LITERAL = re.compile(r"(?<=__Str_)\w*(?=_[0-9A-F]{64}$)", re.ASCII)
"""A literal that is no short identifier is labelled with its first characters and its digest."""

_STRING = NamedType("System.String")
_BLOB_KINDS = {
    "ArrayOfFrozenObjects": ItemKind.FROZEN_OBJECTS,
    "FieldRvaData": ItemKind.FIELD_DATA,
    "ResourceData": ItemKind.RESOURCES,
    "DehydratedData": ItemKind.DEHYDRATED_DATA,
}
# What reflection, stack traces and the type loader look things up in.
_METADATA_BLOB = (
    r"Metadata|NativeLayoutInfo|ExternalReferencesTable|StackTrace.*|.*(?:Hashtable|(?<!Dispatch)Map)"
)


class _Columns(NamedTuple):
    """Those of one of the mstat's tables. A number stands for the same in every row."""

    sizes: Ints
    kinds: Ints | int
    symbols: Ints | None = None
    owners: Ints | int = 0
    names: Ints | int = 0
    """Offsets into the string heap."""
    signatures: Ints | int = 0
    arguments: Ints | int = 0
    object_types: Ints | int = 0


def without_literals(mstat: Mstat) -> bytes:
    """Return the file with the text of literals blanked, since `[CallerFilePath]` makes literals of paths."""
    data, start = bytearray(mstat.buffer.view), 0
    for name in (mstat.frozen_objects and mstat.frozen_objects.names) or ():
        blank = QUOTED_LITERAL.sub(lambda found: "x" * len(found[0]), name)
        # The names are mostly in order, so the search seldom starts over.
        for origin in (start, 0) if blank != name else ():
            if (at := data.find(name.encode(), origin)) >= 0:
                start = at + len(name.encode())
                data[at:start] = blank.encode()
                break
    return bytes(data)


def mstat_items(mstat: Mstat, *, itemised: bool = True) -> Items:
    """Return the items. Without `itemised` they are those that format 2.0 would have given."""
    methods, types, metadata = mstat.methods, mstat.types, mstat.decoder.metadata
    method_sizes = methods.sizes + methods.gc_info_sizes + methods.eh_info_sizes
    parts = [
        _members(mstat, methods, ItemKind.CODE)._replace(sizes=method_sizes),
        _Columns(types.sizes, ItemKind.TYPE_DATA, types.name_offsets, types.tokens),
    ]
    fields, frozen, resources = (
        (mstat.rva_fields, mstat.frozen_objects, mstat.resources) if itemised else (None, None, None)
    )
    if fields is not None:
        parts.append(_members(mstat, fields, ItemKind.FIELD_DATA)._replace(signatures=0))
    if frozen is not None:
        parts.append(_frozen_objects(mstat, frozen))
    tables = {"RvaFields": fields, "FrozenObjects": frozen, "ManifestResources": resources}
    blobs = [blob for blob in mstat.blobs if tables.get(REPEATED_BLOBS.get(blob[0], "")) is None]
    # Resources and blobs come last. They have a name, and neither a type nor a symbol.
    untyped = [
        Item(each.size, ItemKind.RESOURCES, DeclaringType(each.assembly), name=each.name)
        for each in resources or ()
    ]
    untyped += [Item(size, _blob_kind(name), name=f"[{name}]") for name, size in blobs]
    parts.append(_Columns(column(row.size for row in untyped), column(row.kind for row in untyped)))

    def joined(name: str) -> Ints:
        filled = [np.broadcast_to(getattr(part, name), len(part.sizes)) for part in parts]
        return np.concatenate(filled).astype(np.int32)

    sizes, owners = np.concatenate([part.sizes for part in parts]), joined("owners")
    typed = len(sizes) - len(untyped)
    tokens, token_rows = np.unique(owners[:typed], return_inverse=True)
    offsets, offset_rows = np.unique(joined("names")[:typed], return_inverse=True)
    declaring = [*_declaring_types(mstat, tokens), *(row.type for row in untyped)]
    type_rows, definitions = intern(declaring, DeclaringType())
    name_rows, names = intern([*metadata.strings(offsets), *(row.name for row in untyped)], "")
    symbols = [part.symbols for part in parts if part.symbols is not None and types.name_offsets is not None]
    return Items(
        basis=Basis.MSTAT,
        sizes=sizes,
        kinds=joined("kinds").astype(np.int8),
        type_rows=np.append(type_rows[token_rows], type_rows[len(tokens) :]),
        name_rows=np.append(name_rows[offset_rows], name_rows[len(offsets) :]),
        section_rows=np.zeros(len(sizes), np.int8),
        owners=np.pad(_without_twins(mstat, tokens, declaring)[token_rows], (0, len(untyped))),
        signatures=joined("signatures"),
        arguments=joined("arguments"),
        object_types=joined("object_types"),
        is_generic=joined("arguments") != 0,
        types=definitions,
        names=names,
        sections=[""],
        heap=EncodedSignatures(metadata.buffer),
        first_symbols=mstat.texts_at(np.concatenate([np.empty(0, np.int64), *symbols])),
        versions=mstat.assemblies,
    )


def _declaring_types(mstat: Mstat, tokens: Ints) -> Sequence[DeclaringType]:
    """The tokens rise, so only the first can be 0."""
    real = tokens[tokens != 0]
    found = zip(real.tolist(), mstat.decoder.definitions(real.astype(np.int64)), strict=True)
    types = [named or _element_type(mstat.decoder.type(token)) for token, named in found]
    declaring = [DeclaringType(named.assembly or CORELIB, named.name) for named in types]
    return [DeclaringType()] * (len(tokens) - len(real)) + declaring


def _without_twins(mstat: Mstat, tokens: Ints, declaring: Sequence[DeclaringType]) -> Ints:
    """Types that the compiler makes can agree in all that names them. Return one token for such twins."""
    counts = Counter(DeclaringType(each.assembly, each.name) for each in mstat.decoder.type_references)
    twins, write, first = {each for each, count in counts.items() if count > 1}, KeyWriter(), dict[str, int]()
    kept = tokens.copy()
    for row, token in enumerate(tokens.tolist()):
        if declaring[row] in twins:
            kept[row] = first.setdefault(write.type(mstat.decoder.type(token)), token)
    return kept


def _element_type(sig: TypeSig) -> NamedType:
    """An array or a pointer goes with its element type."""
    while isinstance(sig, ArrayType | ByRefType | PointerType):
        sig = sig.element
    return definition_of(sig)[0] or NamedType("System.IntPtr")


def _members(mstat: Mstat, rows: Rows, kind: ItemKind) -> _Columns:
    metadata, tokens = mstat.decoder.metadata, rows.tokens.copy()
    with mstat.buffer.reading("a member's token"):
        specs = np.where(tokens >> 24 == Table.MethodSpec, tokens & RID_MASK, 0)
        tokens[specs != 0] = metadata.column(Table.MethodSpec, "Method")[specs[specs != 0]]
        if (tokens >> 24 != Table.MemberRef).any():
            raise mstat.buffer.damaged("a row names no member")
        owners, names, signatures = (
            metadata.column(Table.MemberRef, name)[tokens & RID_MASK]
            for name in ("Class", "Name", "Signature")
        )
        arguments = metadata.column(Table.MethodSpec, "Instantiation")[specs]
    if not owners.all() or (names | signatures | arguments).max(initial=0) >= len(metadata.buffer):
        raise mstat.buffer.damaged("a member lies outside the metadata")
    return _Columns(rows.sizes, kind, rows.name_offsets, owners, names, signatures, arguments)


def _frozen_objects(mstat: Mstat, rows: FrozenObjectRows) -> _Columns:
    """An object belongs to the type whose static field holds it. Literals belong to nobody."""
    unowned = rows.owners == NONE
    tokens = distinct(rows.tokens[unowned]).tolist()
    strings = [token for token in tokens if mstat.decoder.type(token) == _STRING]
    literals = unowned & np.isin(rows.tokens, strings)
    kinds = np.where(literals, ItemKind.STRING_LITERALS, ItemKind.FROZEN_OBJECTS)
    owners = np.where(unowned, 0, rows.owners)
    return _Columns(rows.sizes, kinds, rows.name_offsets, owners, object_types=rows.tokens)


def _blob_kind(name: str) -> ItemKind:
    other = ItemKind.METADATA if re.fullmatch(_METADATA_BLOB, name) else ItemKind.RUNTIME_DATA
    return _BLOB_KINDS.get(name, other)
