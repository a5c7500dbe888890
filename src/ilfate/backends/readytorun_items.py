"""The sized items of a ReadyToRun build: every byte of its assemblies and composite images."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from ilfate.backends.readytorun import Precompiled
from ilfate.base.arrays import NONE
from ilfate.base.files import InputFile
from ilfate.formats.readytorun.file import Body
from ilfate.formats.readytorun.layout import CODE, IL, METADATA, RESOURCES, byte_counts
from ilfate.formats.signatures import ASYNC_VARIANT, NamedType
from ilfate.index.items import Basis, DeclaringType, Item, ItemKind, Items, tabulate

_KINDS = {CODE: ItemKind.CODE, IL: ItemKind.IL, METADATA: ItemKind.METADATA, RESOURCES: ItemKind.RESOURCES}


def precompiled_items(precompiled: Precompiled, composites: Sequence[InputFile]) -> Items:
    """An instantiation counts for the assembly in which it lies."""
    rows, shipped = list[Item](), precompiled.shipped
    for name in shipped.names:
        rows += (code_item(precompiled, name, body) for body in distinct_code(precompiled, name))
        rows += (
            Item(size, _KINDS.get(part, ItemKind.OTHER), DeclaringType(name), name=part, section=part)
            for part, size in parts_of(precompiled, name).items()
        )
    assemblies = filter(None, map(shipped.assembly, shipped.names))
    rows += image_items(precompiled, composites)
    return tabulate(Basis.READY_TO_RUN, rows, versions={each.name: each.version for each in assemblies})


def distinct_code(precompiled: Precompiled, name: str) -> list[Body]:
    file = precompiled.file(name)
    bodies = precompiled.code_of(file, name) if file else ()
    return list({body.address: body for body in reversed(bodies)}.values())[::-1]


def code_item(precompiled: Precompiled, name: str, body: Body) -> Item:
    item = Item(body.size, ItemKind.CODE, DeclaringType(name), section=CODE)
    if (found := precompiled.shipped_definition(body.method)) is None:
        return item
    method = found.assembly.identity(found.rid)
    return item._replace(
        type=DeclaringType(name, method.type),
        owner=body.method.owner or NamedType(method.type, method.assembly),
        name=method.name,
        signature=method.signature,
        arguments=body.method.method_arguments,
        symbol=ASYNC_VARIANT * body.method.is_async_variant,
    )


def parts_of(precompiled: Precompiled, name: str) -> Counter[str]:
    """Return what the bytes of an assembly's file are for, other than its methods' machine code."""
    assembly, file = precompiled.shipped.assembly(name), precompiled.file(name)
    if assembly is None:
        return Counter()
    own = None if file is None or file.is_composite else file
    parts = Counter(byte_counts(assembly.pe, assembly.body_offsets[assembly.body_offsets != NONE], own))
    del parts[CODE]
    return parts


def image_items(precompiled: Precompiled, composites: Sequence[InputFile]) -> Iterator[Item]:
    """Yield the bytes of composite images that are no assembly's code."""
    for file in composites:
        image = precompiled.image(file.name)
        parts = Counter(byte_counts(image.pe, np.empty(0, np.int64), image))
        for name in precompiled.shipped.names:
            if precompiled.file(name) is image:
                parts[CODE] -= sum(body.size for body in distinct_code(precompiled, name))
        for part, size in (+parts).items():
            yield Item(
                size, _KINDS.get(part, ItemKind.OTHER), DeclaringType(file.path.stem), name=part, section=part
            )
