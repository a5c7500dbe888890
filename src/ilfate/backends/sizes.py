"""The one table of sized items, from whichever files a build has; and the size of the file that it ships."""

import re
from collections import Counter
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np
from msgspec.structs import replace

from ilfate.backends.nativeaot.bodies import native_bodies
from ilfate.backends.nativeaot.code_items import code_items, is_nameless
from ilfate.backends.nativeaot.data_items import apportioned, symbol_items
from ilfate.backends.nativeaot.files import NativeFiles
from ilfate.backends.nativeaot.inputs import Inputs
from ilfate.backends.nativeaot.mstat_items import mstat_items
from ilfate.base.errors import InputError
from ilfate.base.progress import progress
from ilfate.base.stages import Stages, stored
from ilfate.builds.manifest import Manifest, Role, ShippedFile
from ilfate.index.items import Basis, Item, ItemKind, Items, tabulate

if TYPE_CHECKING:
    from ilfate.backends.nativeaot.record import CodegenRecord
    from ilfate.backends.readytorun import Precompiled

_OTHER_ARCHITECTURES = "[other architectures]"
# Sections of ELF, PE and Mach-O files. Any other holds data.
_SECTIONS = {
    ItemKind.SYMBOLS: r"\.z?debug.*|\.symtab|\.strtab|__LINKEDIT|__DWARF,.*",
    ItemKind.RELOCATIONS: r"\.rel[ar]?\..*|\.reloc",
    ItemKind.UNWIND_TABLES: r".*(?:eh_frame(?:_hdr)?|unwind_info)|\.pdata|\.ARM\.ex.*",
    ItemKind.OTHER_CODE: r".*[._](?:text|managed|managedcode|unbox|stubs)|\.(?:init|fini|i?plt.*)",
}


class OpenBuild(Protocol):
    """The parts of a `Build` that sizes come from."""

    manifest: Manifest
    stages: Stages
    native: NativeFiles
    inputs: Inputs
    precompiled: "Precompiled | None"

    @property
    def record(self) -> "CodegenRecord | None": ...
    def note_missing(self, role: Role, consequence: str) -> None: ...
    def lacks(self, role: Role, need: str) -> InputError: ...


@stored
def _table(build: OpenBuild, detail: Literal["all", "format 2.0", "code"]) -> Items:
    """`detail` says how much of an mstat to use. Of assemblies, `code` leaves out the other files."""
    native, recorded = build.native, build.manifest.recorded
    with progress("Reading sizes"):
        if recorded and recorded.size_table:
            from ilfate.backends.baseline import read_table

            return read_table(recorded.size_table)
        if build.precompiled is not None:
            from ilfate.backends.file_items import shipped_items
            from ilfate.backends.readytorun_items import precompiled_items

            if detail == "all" and _shipped_files(build.manifest):
                return shipped_items(build.precompiled, build.manifest)
            return precompiled_items(build.precompiled, build.manifest.composites)
        if native.mstat is not None and detail != "code":
            return mstat_items(native.mstat, itemised=detail == "all")
        code = code_items(native, build.inputs, placed=False)
        if native.mstat is not None:
            return tabulate(Basis.CODE, code.rows, versions=native.mstat.assemblies)
        if is_nameless(native):
            build.note_missing(Role.SYMBOLS, "methods have no names after StackTraceSupport=false")
        return tabulate(Basis.SYMBOLS if native.has_symbols else Basis.IMAGE, code.rows, code.caveats)


def sized_items(build: OpenBuild) -> Items:
    """Return the most detailed table that the build's files allow."""
    items = _table(build, "all")
    if items.basis is not Basis.MSTAT:
        build.note_missing(Role.MSTAT, "data is itemised only as far as symbols name it")
    return items


def accounted_items(build: OpenBuild) -> Items:
    """Return the table with every byte of the file, where that is known, and with data given to its types."""
    items = sized_items(build)
    return items if build.manifest.deployment or file_size(build) is None else _accounted(build)


@stored
def _accounted(build: OpenBuild) -> Items:
    items = code = _table(build, "all")
    if items.basis is Basis.SYMBOLS and not is_baseline(build.manifest):
        rows = code_items(build.native, build.inputs, placed=False).rows + symbol_items(build.native, code)
        items = tabulate(code.basis, rows, code.caveats)
    return _with_rest_of_file(build, items)


def comparable_items(*builds: OpenBuild) -> list[Items]:
    """Return the most detailed tables that all builds allow, so that no difference is one of evidence."""
    tables = [_table(build, "all") for build in builds]
    bases = {items.basis for items in tables}
    if bases == {Basis.READY_TO_RUN, Basis.FILES}:
        return [_only_assemblies(_table(build, "code")) for build in builds]
    if any(build.manifest.deployment for build in builds):
        tables = list(map(sized_items, builds))
    elif bases != {Basis.MSTAT}:
        for n, build in enumerate(builds):
            build.note_missing(Role.MSTAT, "only the methods' code is compared")
            if tables[n].basis is Basis.MSTAT:
                tables[n] = _table(build, "code")
    elif len({items.object_types.any() for items in tables}) > 1:
        tables = [_table(build, "format 2.0") for build in builds]
    if any(file_size(build) is None for build in builds):
        return tables
    return list(map(_with_rest_of_file, builds, tables))


def _only_assemblies(items: Items) -> Items:
    return replace(
        items, basis=Basis.READY_TO_RUN, sizes=items.sizes * items.of_types(lambda each: each.assembly)
    )


def _shipped_files(manifest: Manifest) -> tuple[ShippedFile, ...]:
    return manifest.deployment.files if manifest.deployment else ()


def measured_size(build: OpenBuild, items: Items) -> int | None:
    """Return the size of what is shipped, as far as a table of a comparison counts it."""
    return items.total if items.basis is Basis.READY_TO_RUN else file_size(build)


def _with_rest_of_file(build: OpenBuild, items: Items) -> Items:
    """Return the table with an item for each kind of bytes that it omits, so that its total is the file's."""
    items, rest = apportioned(items) if items.basis is Basis.MSTAT else items, Counter[ItemKind]()
    for name, size in file_sections(build).items():
        kinds = (kind for kind, names in _SECTIONS.items() if re.fullmatch(names, name))
        rest[next(kinds, ItemKind.OTHER_DATA)] += size
    if ItemKind.OTHER_CODE in rest:
        # The GC and exception tables of the mstat's methods lie among the data.
        mstat = build.native.mstat
        rest[ItemKind.OTHER_CODE] -= (
            int(items.sizes[items.of_kind(ItemKind.CODE)].sum())
            if mstat is None
            else int(mstat.methods.sizes.sum())
        )
    rest[ItemKind.OTHER_DATA] += (file_size(build) or 0) - items.total - rest.total()
    if rest[ItemKind.OTHER_DATA] < 0:
        # The linker merges some equal constants and stubs, which the mstat counts one by one.
        rest[ItemKind.OTHER_CODE] += rest.pop(ItemKind.OTHER_DATA)
    return items.extended({kind: size for kind, size in rest.items() if size})


def is_baseline(manifest: Manifest) -> bool:
    """Return whether an archive has a table of names and sizes in place of the code and the mstat."""
    return bool(manifest.recorded and manifest.recorded.size_table)


def names_methods(build: OpenBuild) -> bool:
    """Return False for a stripped image alone that was built with `StackTraceSupport=false`."""
    return build.native.mstat is not None or not is_nameless(build.native)


def file_size(build: OpenBuild) -> int | None:
    """Return the size of the shipped binary or files; for plain ReadyToRun, of all the assemblies."""
    manifest = build.manifest
    if files := _shipped_files(manifest):
        return sum(file.stored for file in files)
    if manifest.deployment and not is_baseline(manifest):
        assemblies = filter(None, (entry.shipped for entry in manifest.assemblies))
        return sum(file.size for file in (*assemblies, *manifest.composites))
    if Role.IMAGE in manifest.files:
        return len(manifest.files[Role.IMAGE].buffer)
    return None if manifest.recorded is None else manifest.recorded.file_size


def download_size(build: OpenBuild) -> int | None:
    return build.manifest.deployment.download_size if build.manifest.deployment else None


def file_sections(build: OpenBuild) -> dict[str, int]:
    """Return the bytes of the binary by section. They add up to its size, unless there is no binary."""
    image, recorded = build.native.image, build.manifest.recorded
    sizes = Counter[str]()
    if image is None:
        return dict(recorded.sections) if recorded else {}
    for part in image.layout:
        sizes[part.name] += part.size
    sizes[_OTHER_ARCHITECTURES] = (file_size(build) or 0) - len(image.buffer)
    return dict(+sizes)


@stored
def items_by_inlinee(build: OpenBuild) -> Items:
    from ilfate.backends.nativeaot.inlinee_items import inlinee_items

    if build.record is None:
        raise build.lacks(Role.RECORD, "says which code was inlined")
    return inlinee_items(accounted_items(build), native_bodies(build.native), build.record)


def file_items(build: OpenBuild, *, with_methods: bool) -> Items:
    """Return every byte of the shipped file, each in its section."""
    return sized_items(build) if build.manifest.deployment else _image_items(build, with_methods)


@stored
def _image_items(build: OpenBuild, with_methods: bool) -> Items:
    rest, image = file_sections(build), build.native.image
    if not rest or (with_methods and image is None):
        raise build.lacks(Role.IMAGE, "has the sections")
    rows, caveats = list[Item](), list[str]()
    if with_methods and image is not None:
        placed, addresses, caveats = code_items(build.native, build.inputs, placed=True)
        offsets = image.file_offsets(addresses, 1, "a method")
        slots = np.searchsorted([part.offset for part in image.layout], offsets, side="right") - 1
        for row, slot in zip(placed, slots.tolist(), strict=True):
            rows.append(row._replace(section=image.layout[slot].name))
            rest[image.layout[slot].name] -= row.size
        if min(rest.values()) < 0:
            raise image.buffer.damaged("its methods overlap")
    rows += [Item(size, ItemKind.OTHER, section=name) for name, size in rest.items() if size]
    return tabulate(Basis.FILE, rows, caveats)
