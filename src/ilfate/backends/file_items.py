"""The sized items of a build of assemblies: every byte of every file, with what causes it."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

import numpy as np
from msgspec.structs import replace

from ilfate.backends.readytorun import Precompiled
from ilfate.backends.readytorun_items import code_item, distinct_code, image_items, parts_of
from ilfate.base.arrays import Ints, Records
from ilfate.base.progress import progress
from ilfate.builds.manifest import Content, Manifest, ShippedFile
from ilfate.formats.ecma335.schema import RID_MASK, Table
from ilfate.formats.readytorun.layout import CODE, IL, METADATA, RESOURCES
from ilfate.index.items import (
    Basis,
    DeclaringType,
    Item,
    ItemKind,
    Items,
    ListedSignatures,
    ModuleSignatures,
    intern,
    tabulate,
)
from ilfate.managed.assembly import Assembly
from ilfate.managed.footprint import footprint

_FILE_KINDS: dict[Content, ItemKind] = {
    "host": ItemKind.HOST,
    "native": ItemKind.NATIVE_LIBRARIES,
    "symbols": ItemKind.SYMBOLS,
    "other": ItemKind.OTHER_FILES,
}
_HEADERS = "[headers and padding]"
_COLUMNS = {
    ItemKind.CODE: CODE,
    ItemKind.IL: IL,
    ItemKind.METADATA: METADATA,
    ItemKind.STRING_LITERALS: METADATA,
    ItemKind.FIELD_DATA: "[field data]",
}


def shipped_items(precompiled: Precompiled, manifest: Manifest) -> Items:
    assert manifest.deployment is not None
    assemblies = list(filter(None, map(precompiled.shipped.assembly, precompiled.shipped.names)))
    rows, tables, read = list[Item](), list[Ints](), {each.name for each in assemblies}
    with progress("Measuring assemblies", len(assemblies)) as advance:
        for assembly in assemblies:
            tables.append(_by_owner(precompiled, assembly, rows))
            advance(1)
    rows += image_items(precompiled, manifest.composites)
    rows += _other_files(manifest.deployment.files, read)
    listed = tabulate(Basis.FILES, rows, versions={each.name: each.version for each in assemblies})
    return _with_definitions(listed, assemblies, tables)


def _by_owner(precompiled: Precompiled, assembly: Assembly, rows: list[Item]) -> Ints:
    """Return the bytes of each of `_COLUMNS` by owner. What has no cell there is added to `rows`."""
    name, found, whole = assembly.name, footprint(assembly), DeclaringType(assembly.name)
    code, parts = np.zeros_like(found.il), parts_of(precompiled, name)
    for body in distinct_code(precompiled, name):
        method = body.method
        is_plain = not (method.type_arguments or method.method_arguments or method.is_async_variant)
        if is_plain and method.module.name == name and method.token >> 24 == Table.MethodDef:
            code[method.token & RID_MASK] += body.size
        else:
            rows.append(code_item(precompiled, name, body))
    shared = found.metadata.copy()
    shared[0] += parts[METADATA] - found.metadata.sum() - found.literals.sum()
    table = np.stack([code, found.il, shared, found.literals, found.field_data])
    rest = [
        Item(len(data), ItemKind.RESOURCES, whole, name=key, section=RESOURCES)
        for key, data in assembly.resources.items()
    ]
    rest += (
        Item(size, ItemKind.OTHER, whole, name=part, section=part)
        for part, size in parts.items()
        if part.startswith(("[ReadyToRun", "[native-", "[import", "[certificate"))
    )
    own_code = (
        0
        if (file := precompiled.file(name)) is None or file.is_composite
        else sum(body.size for body in distinct_code(precompiled, name))
    )
    padding = assembly.file.size - own_code - int(table[1:].sum()) - sum(item.size for item in rest)
    if min(padding, shared[0]) < 0:
        raise assembly.file.buffer.damaged("its parts overlap")
    rows += (*rest, Item(padding, ItemKind.OTHER, whole, name=_HEADERS, section=_HEADERS))
    return table


def _other_files(files: Sequence[ShippedFile], read: set[str]) -> Iterator[Item]:
    for file in files:
        if file.content == "satellite":
            owner = DeclaringType(PurePosixPath(file.name).stem)
            yield Item(file.size, ItemKind.RESOURCES, owner, name=file.name, section=RESOURCES)
        elif file.content != "composite" and file.assembly not in read:
            kind = _FILE_KINDS.get(file.content, ItemKind.OTHER_FILES)
            yield Item(file.size, kind, name=file.name, section=f"[{kind.title}]")
    if saved := sum(file.stored - file.size for file in files):
        yield Item(saved, ItemKind.SAVED_BY_COMPRESSION, section="[saved by compression]")


def _with_definitions(listed: Items, assemblies: Sequence[Assembly], tables: Sequence[Ints]) -> Items:
    """Return the table with a row for each cell that has bytes. No signature is decoded."""
    types, names, parts = listed.types[1:], listed.names[1:], list[dict[str, Records]]()
    sections = np.arange(len(_COLUMNS)) + len(listed.sections)
    for module, (assembly, table) in enumerate(zip(assemblies, tables, strict=True), 1):
        owners, columns = np.nonzero(table.T)
        methods = np.where(owners <= assembly.method_count, owners, 0)
        declaring = np.maximum(owners - assembly.method_count, np.array(assembly.method_owners)[methods])
        is_generic = np.isin(
            methods | Table.MethodDef << 24, assembly.metadata.column(Table.GenericParam, "Owner")
        )
        parts.append(
            {
                "sizes": table[columns, owners],
                "kinds": np.array(list(_COLUMNS), np.int8)[columns],
                "type_rows": len(types) + 1 + declaring,
                "name_rows": np.where(methods, len(names) + methods, 0),
                "section_rows": sections[columns],
                "owners": np.where(declaring, module << 32 | Table.TypeDef << 24 | declaring, 0),
                "signatures": np.where(methods, module << 32 | Table.MethodDef << 24 | methods, 0),
                "arguments": np.zeros(len(owners), np.int32),
                "object_types": np.zeros(len(owners), np.int8),
                "is_generic": is_generic,
            }
        )
        types += (DeclaringType(assembly.name, name or None) for name in assembly.type_names)
        names += assembly.method_names[1:]
    joined = {
        key: np.concatenate([getattr(listed, key), *(part[key] for part in parts)])
        for key in listed.columns()
    }
    type_rows, types = intern(types, DeclaringType())
    name_rows, names = intern(names, "")
    section_rows, titles = intern([*listed.sections[1:], *_COLUMNS.values()], "")
    for key, rows in (("type_rows", type_rows), ("name_rows", name_rows), ("section_rows", section_rows)):
        joined[key] = np.append([0], rows)[joined[key]]
    assert isinstance(listed.heap, ListedSignatures)
    heap = ModuleSignatures(
        listed.heap, [each.name for each in assemblies], [each.metadata.buffer for each in assemblies]
    )
    return replace(listed, **joined, types=types, names=names, sections=titles, heap=heap)
