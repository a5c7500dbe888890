"""The sized items of a ReadyToRun build: every byte of its assemblies."""

from collections import Counter

import numpy as np

from ilfate.backends.nativeaot.inputs import Inputs
from ilfate.backends.readytorun import Precompiled
from ilfate.formats.readytorun.layout import CODE
from ilfate.formats.signatures import ASYNC_VARIANT, NamedType
from ilfate.index.items import Basis, DeclaringType, Item, ItemKind, Items, tabulate

_KINDS = {
    CODE: ItemKind.CODE,
    "[IL]": ItemKind.IL,
    "[metadata]": ItemKind.METADATA,
    "[resources]": ItemKind.RESOURCES,
}


def precompiled_items(inputs: Inputs, precompiled: Precompiled) -> Items:
    """An instantiation counts for the assembly in which it lies."""
    rows: list[Item] = []
    for name in (entry.name for entry in inputs.entries):
        rest, bodies = Counter(precompiled.byte_counts(name)), precompiled.bodies([name])
        for row in np.sort(np.unique(bodies.addresses, return_index=True)[1]).tolist():
            body, method = bodies.code[row][1], bodies.declared[row]
            item = Item(body.size, ItemKind.CODE, DeclaringType(name), section=CODE)
            if method is not None:
                item = item._replace(
                    type=DeclaringType(name, method.type),
                    owner=body.method.owner or NamedType(method.type, method.assembly),
                    name=method.name,
                    signature=method.signature,
                    arguments=body.method.method_arguments,
                    symbol=ASYNC_VARIANT * body.method.is_async_variant,
                )
            rows.append(item)
            rest[CODE] -= body.size
        for part, size in (+rest).items():
            kind = _KINDS.get(part, ItemKind.OTHER)
            rows.append(Item(size, kind, DeclaringType(name), name=part, section=part))
    assemblies = filter(None, (inputs.assembly(entry.name) for entry in inputs.entries))
    return tabulate(Basis.READY_TO_RUN, rows, versions={each.name: each.version for each in assemblies})
