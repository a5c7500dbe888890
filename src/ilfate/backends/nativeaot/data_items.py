"""The data of an image, given to the types that cause it, at the size that it has in the file."""

import re
from collections import Counter

import numpy as np
from msgspec.structs import replace

from ilfate.backends.nativeaot.files import NativeFiles
from ilfate.base.arrays import Bools, Ints
from ilfate.formats.signatures import NamedType
from ilfate.index.items import DeclaringType, Item, ItemKind, Items, group_rows
from ilfate.index.mangling import SymbolReader, definition_keys, type_stems

# The mstat has only totals for its tables. Each thing is given about the least that it adds to them. That is
# a fixed amount, so that a change in one type does not move the size of all others.
_PER_METHOD, _PER_TYPE, _PER_INSTANTIATION, _PER_BYTE_OF_CODE, _OF_PACKED_TYPE = 24, 3, 10, 0.015, 0.42
_EMPTY_MAP = 16
_PACKED_TABLES = (
    r"(?:Type|Method)GenericDictionary|GenericComposition|GCStaticsPreInitData|ArrayOfEmbeddedPointers"
)
# Memory that starts as zeros takes no room in the file, and stubs count among its other code.
_NOT_DATA = r"WritableData|(?:Non)?GCStatics|ReadyToRun\w*(?:Helper|Lookup\w*)|\w*(?:Stub|Thunk)"
# An object's header is zeros and a pointer, which pack into about four bytes.
_PACKED_HEADER = 12
_OWNED = re.compile(
    r"(?P<type>_?_ZTV[0-9]+|\?\?_7)(?:Boxed_)?|_?__(?:(?P<frozen>FrozenObj_|RuntimeType_)|GenericDict_|writableData"
    r"|(?:NON)?GCSTATICS|InterfaceDispatchMap_|readonlydata_|SealedVTable__?_ZTV[0-9]+)"
)
_UNOWNED = {
    r"_?__Str_": ItemKind.STRING_LITERALS,
    r"_?__embedded_resource": ItemKind.RESOURCES,
    r"_+(?:embedded_metadata|stacktrace_|nativelayoutinfo)": ItemKind.METADATA,
    r"_\w+(?:hashtable|_map|_references)$": ItemKind.METADATA,
}


def apportioned(items: Items) -> Items:
    """Return an mstat's items with most of its tables given to types, and packed data at its packed size."""
    sizes, bodies, types = items.sizes.copy(), items.of_kind(ItemKind.CODE), items.of_kind(ItemKind.TYPE_DATA)

    def blobs(names: str) -> Bools:
        wanted = [row for row, name in enumerate(items.names) if re.fullmatch(rf"\[(?:{names})\]", name)]
        found: Bools = np.isin(items.name_rows, wanted) & (items.type_rows == 0)
        return found

    def take(kind: ItemKind, wanted: Ints) -> Ints:
        """Move bytes out of the tables of one kind, as far as those have them."""
        tables = sizes * items.of_kind(kind)
        taken = wanted if wanted.sum() <= tables.sum() else _shares(int(tables.sum()), wanted)
        sizes[:] -= _shares(int(taken.sum()), tables)
        return taken

    has_names = sizes[blobs(r"StackTrace\w*")].sum() > _EMPTY_MAP
    sizes[blobs(_NOT_DATA)] = 0
    if items.of_kind(ItemKind.DEHYDRATED_DATA).any():
        objects = items.of_kind(ItemKind.STRING_LITERALS, ItemKind.FROZEN_OBJECTS)
        wanted = np.where(
            objects, np.maximum(sizes - _PACKED_HEADER, 1), np.ceil(sizes * types * _OF_PACKED_TYPE)
        )
        packed = take(ItemKind.DEHYDRATED_DATA, wanted.astype(np.int64))
        sizes[objects | types] = packed[objects | types]
        sizes[blobs(_PACKED_TABLES)] = 0
    is_generic = items.is_generic | items.of_types(lambda each: "`" in (each.name or ""))
    # Which instantiation comes first may change, so a generic method's name stays in the table.
    names = (_PER_METHOD + np.array(list(map(len, items.names)))[items.name_rows]) * (
        bodies & ~is_generic & has_names
    )
    metadata = names + _PER_TYPE * types + _PER_INSTANTIATION * is_generic
    owned = np.flatnonzero(bodies | types)
    firsts, groups = group_rows(items.type_rows[owned], items.owners[owned])
    causes = {ItemKind.METADATA: metadata, ItemKind.RUNTIME_DATA: items.sizes * bodies * _PER_BYTE_OF_CODE}
    shares = [take(kind, np.bincount(groups, each[owned]).astype(np.int64)) for kind, each in causes.items()]
    all_sizes = np.concatenate([sizes, *shares])
    longer = items.repeated(
        np.tile(owned[firsts], 2), all_sizes, np.zeros(len(all_sizes), np.int8), items.sections
    )
    for column in (
        longer.name_rows,
        longer.signatures,
        longer.arguments,
        longer.object_types,
        longer.is_generic,
    ):
        column[len(items) :] = 0
    longer.kinds[len(items) :] = np.repeat(list(causes), len(firsts))
    kept = (longer.sizes > 0) | np.pad(items.type_rows != 0, (0, len(longer) - len(items)))
    kept[: len(items.first_symbols)] = True
    return replace(longer, **{name: column[kept] for name, column in longer.columns().items()})


def _shares(total: int, weights: Ints) -> Ints:
    """Return whole numbers in proportion to the weights, which add up to the total unless all are zero."""
    ends = np.rint(np.cumsum(weights) * (total / max(int(weights.sum()), 1))).astype(np.int64)
    shares: Ints = np.diff(ends, prepend=0)
    return shares


def symbol_items(native: NativeFiles, code: Items) -> list[Item]:
    """Return the data that the symbols name, where there is no mstat."""
    symbols, image = native.symbols and native.symbols.data_symbols, native.image
    if not symbols or image is None:
        return []
    rows = np.unique(symbols.addresses, return_index=True)[1]
    names, sizes = list(symbols.names[rows]), np.maximum(symbols.spans[rows], 0)
    in_file = np.zeros(len(rows), np.bool_)
    for segment in image.segments:
        in_file |= (symbols.addresses[rows] >= segment.address) & (
            symbols.addresses[rows] < segment.address + segment.file_size
        )
    found = [_OWNED.match(name) for name in names]
    is_packed = ~in_file & np.array(
        [
            bool(each and (each["type"] or each["frozen"] or "Dict" in each[0])) or "__Str_" in name[:7]
            for each, name in zip(found, names, strict=True)
        ],
        np.bool_,
    )
    packed = sum(
        size for name, size in zip(names, sizes.tolist(), strict=True) if name.endswith("__dehydrated_data")
    )
    sizes = sizes * in_file + _shares(packed, sizes * is_packed)
    keys = definition_keys(
        [
            name[each.end() :].removesuffix("@@6B@") if each else ""
            for each, name in zip(found, names, strict=True)
        ]
    )
    known = {
        type_stems(each.assembly, [each.name], native.dotnet_version)[0]: each
        for each in code.types
        if each.assembly and each.name and not each.mangled
    }
    reader, totals = (
        SymbolReader([each.assembly for each in code.types if each.assembly], keys),
        Counter[tuple[ItemKind, DeclaringType]](),
    )
    for name, match, key, size in zip(names, found, keys, sizes.tolist(), strict=True):
        if match:
            kind = (
                ItemKind.TYPE_DATA
                if match["type"]
                else ItemKind.FROZEN_OBJECTS
                if match["frozen"]
                else ItemKind.RUNTIME_DATA
            )
            method = reader.method(key + "__" * bool(match["type"]) + "x")
            owner = (
                known.get(key)
                or known.get(key.rpartition("__")[0])
                or DeclaringType(method.assembly, method.type, mangled=True)
            )
            totals[kind, owner if owner.assembly else DeclaringType()] += size
        elif other := next((kind for start, kind in _UNOWNED.items() if re.match(start, name)), None):
            totals[other, DeclaringType()] += size
    return [
        Item(size, kind, owner, NamedType(owner.name, owner.assembly) if owner.name else None)
        for (kind, owner), size in totals.items()
        if size
    ]
