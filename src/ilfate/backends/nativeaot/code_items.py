"""Sized items where there is no mstat, or where each must have a place in the file: the compiled bodies."""

from typing import NamedTuple

import numpy as np

from ilfate.backends.nativeaot.bodies import native_bodies
from ilfate.backends.nativeaot.files import NativeFiles
from ilfate.backends.nativeaot.inputs import Inputs
from ilfate.base.arrays import NONE, Ints, picked
from ilfate.formats.signatures import NamedType
from ilfate.index.bodies import Bodies
from ilfate.index.items import DeclaringType, Item, ItemKind
from ilfate.index.mangling import SymbolReader, definition_keys, is_compiler_made_symbol
from ilfate.managed.matching import Named

_INFERRED = (
    "Some names come from symbols alone: they are mangled, and their assemblies are inferred from prefixes."
)
_PADDED = "On this target a size may be off by the padding or the jump table after a body."


class CodeItems(NamedTuple):
    rows: list[Item]
    addresses: Ints
    caveats: list[str]


def is_nameless(native: NativeFiles) -> bool:
    """Return True for an image without symbols that was built with `StackTraceSupport=false`."""
    return not native.has_symbols and native.maps is not None and not native.maps.has_stack_traces


def code_items(native: NativeFiles, inputs: Inputs, *, placed: bool) -> CodeItems:
    """Return each body once, named by its definition. Unless they must be `placed`, the mstat's will do."""
    code, main = CodeItems([], np.empty(0, np.int64), []), native.manifest.name
    if not placed and native.mstat is not None:
        bodies = native_bodies(native)
        rows = np.flatnonzero(bodies.mstat_rows != NONE)
        return CodeItems(
            _named(main, inputs, bodies, rows, bodies.mstat_sizes)[0], bodies.addresses[rows], []
        )
    if not is_nameless(native):
        bodies = native_bodies(native)
        rows = np.flatnonzero((bodies.addresses != NONE) & (bodies.sizes != NONE))
        rows = rows[np.unique(bodies.addresses[rows], return_index=True)[1]]
        named, inferred = _named(main, inputs, bodies, rows, bodies.sizes)
        code = CodeItems(named, bodies.addresses[rows], [_INFERRED] * inferred + [_PADDED] * bodies.padded)
    if native.has_symbols or native.image is None:
        return code
    # Only the image's unwind data knows of the other bodies.
    extents = native.image.extents
    unnamed = ~np.isin(extents.starts, code.addresses)
    others = [Item(size, ItemKind.CODE) for size in extents.sizes[unnamed].tolist()]
    return CodeItems(code.rows + others, np.append(code.addresses, extents.starts[unnamed]), code.caveats)


def _named(main: str, inputs: Inputs, bodies: Bodies, rows: Ints, sizes: Ints) -> tuple[list[Item], bool]:
    """Return the items, and whether any assembly had to be inferred from a symbol."""
    symbols = list(bodies.table.symbols[rows])
    declared: list[Named | None] = picked(bodies.declared, rows)
    unknown = [n for n, method in enumerate(declared) if method is None]
    keys = dict(zip(unknown, definition_keys([symbols[n] for n in unknown]), strict=True))
    real = [n for n in unknown if not is_compiler_made_symbol(symbols[n], keys[n])]
    for n, located in zip(real, inputs.locate_symbols([symbols[n] for n in real]), strict=True):
        declared[n] = None if located is None else located.identity
    reader = SymbolReader([main, *(entry.name for entry in inputs.entries)], list(keys.values()))
    items = []
    for n, size in enumerate(sizes[rows].tolist()):
        method = declared[n] or reader.method(keys[n])
        declaring = DeclaringType(method.assembly, method.type, mangled=declared[n] is None)
        owner = NamedType(method.type, method.assembly)
        items.append(
            Item(size, ItemKind.CODE, declaring, owner, method.name, method.signature, (), symbols[n])
        )
    return items, any(declared[n] is None for n in real)
