"""The table of bodies of a Native AOT build, from whichever of its symbols, mstat and image are at hand."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from ilfate.backends.nativeaot.files import NativeFiles
from ilfate.base.arrays import NONE, Ints
from ilfate.base.errors import InputError
from ilfate.base.progress import progress
from ilfate.base.stages import stage, stored
from ilfate.base.texts import Texts
from ilfate.formats.signatures import Arguments
from ilfate.index.bodies import Bodies, BodyTable, ListedBodies, column, owners_of
from ilfate.index.model import MstatMethod
from ilfate.managed.matching import Named

_NO_ROWS = np.empty(0, np.int64)


class _Placed(NamedTuple):
    """The bodies that have an address, as the symbols and the image name them."""

    symbols: Sequence[str] = ()
    methods: Sequence[Named | None] = ()
    addresses: Ints = _NO_ROWS
    sizes: Ints = _NO_ROWS
    padded: bool = False


class NativeBodies(Bodies):
    """The mstat's definitions have the first numbers. One of the image has those and its first row."""

    def __init__(self, files: NativeFiles) -> None:
        self._files = files
        super().__init__(_body_table(files), files.stages)

    def definitions(self, numbers: Ints) -> Sequence[Named]:
        mstat = self._files.mstat
        listed = len(mstat.method_definitions.names) if mstat else 0
        return [
            mstat.definition(mstat.method_definitions, number)
            if mstat and number < listed
            else cast(Named, _placed_bodies(self._files).methods[number - listed])
            for number in numbers.tolist()
        ]

    def arguments(self, row: int) -> Arguments | None:
        mstat, listed = self._files.mstat, self.mstat_rows.item(row)
        return mstat.arguments(mstat.methods.tokens.item(listed)) if mstat and listed != NONE else None

    def mstat_method(self, mstat_row: int) -> MstatMethod:
        mstat = self._files.mstat
        assert mstat is not None
        table, definitions = mstat.methods, mstat.method_definitions
        definition = mstat.definition(definitions, definitions.of_token.item(mstat_row))
        return MstatMethod(
            definition.assembly,
            definition.type,
            definition.name,
            table.sizes.item(mstat_row),
            signature=definition.signature,
            symbol_name=mstat.method_symbol(mstat_row),
            gc_info_size=table.gc_info_sizes.item(mstat_row),
            eh_info_size=table.eh_info_sizes.item(mstat_row),
        )


@stage
def native_bodies(files: NativeFiles) -> NativeBodies:
    return NativeBodies(files)


@stored
def _body_table(files: NativeFiles) -> BodyTable:
    with progress("Reading the compiled methods"):
        if (mstat := files.mstat) is None:
            return _with_placed(files, ListedBodies((), ()).table, 0)
        methods, definitions = mstat.methods, mstat.method_definitions
        is_tied = files.symbols is not None and methods.names is not None
        addresses = files.mstat_addresses() if is_tied else np.full(len(methods), NONE)
        rows = np.argsort(addresses, kind="stable")
        table = BodyTable(
            (methods.names or Texts.of([""] * len(methods)))[rows],
            addresses[rows],
            methods.sizes[rows] if is_tied else addresses,
            rows,
            methods.sizes[rows],
            definitions.of_token[rows],
            definitions.owners[definitions.of_token[rows]],
            list(definitions.types),
        )
        return table if is_tied else _with_placed(files, table, len(definitions.names))


def _with_placed(files: NativeFiles, listed: BodyTable, definitions: int) -> BodyTable:
    """Nothing ties the mstat's rows to an address here but the method that both belong to."""
    placed, firsts = _placed_bodies(files), dict[Named, int]()
    numbers = (
        firsts.setdefault(each, row) if each else None for row, each in enumerate(placed.methods, definitions)
    )
    unlisted = np.full(len(placed.addresses), NONE)
    return BodyTable(
        Texts.of([*placed.symbols, *listed.symbols]),
        np.append(placed.addresses, listed.addresses),
        np.append(placed.sizes, listed.sizes),
        np.append(unlisted, listed.mstat_rows),
        np.append(unlisted, listed.mstat_sizes),
        np.append(column(numbers), listed.definitions),
        np.append(owners_of(placed.methods, listed.types), listed.owners),
        listed.types,
        "symbol" if files.symbols is not None else "image",
        placed.padded,
    )


@stage
def _placed_bodies(files: NativeFiles) -> _Placed:
    maps, image = files.maps, files.image
    if files.symbols is not None:
        code = files.symbols.code_symbols
        rows = np.flatnonzero(code.managed)
        addresses, sizes = code.addresses[rows], code.sizes[rows]
        named: dict[int, Named | None] = {}
        if maps is not None:
            bodies = maps.named_bodies()
            for address, method in zip(bodies.addresses.tolist(), bodies.methods, strict=True):
                named[address] = None if address in named else method
        if (sizes == NONE).any():
            sizes = np.where(sizes == NONE, _unwound_sizes(files, addresses), sizes)
        methods, unknown = list(map(named.get, addresses.tolist())), sizes == NONE
        sizes = np.where(unknown, code.spans[rows], sizes)
        return _Placed(code.names[rows], methods, addresses, sizes, bool(unknown.any()))
    if maps is None or image is None:
        if files.mstat is None:
            raise InputError(files.manifest.location, "no binary, symbol file or mstat here", "publish again")
    elif maps.has_stack_traces:
        bodies = maps.named_bodies()
        sizes = _unwound_sizes(files, bodies.addresses)
        return _Placed([""] * len(sizes), bodies.methods, bodies.addresses, sizes)
    elif files.mstat is None:
        cause = "built with StackTraceSupport=false, so its methods' names need the symbol file"
        raise InputError(image.buffer.name, cause, "put the .dbg, .pdb or .dSYM beside it, or pass --symbols")
    return _Placed()


def _unwound_sizes(files: NativeFiles, addresses: Ints) -> Ints:
    if files.image is None:
        return np.full(len(addresses), NONE)
    extents = files.image.extents
    return np.append(extents.sizes, [NONE])[extents.ranges.find_all(addresses)]
