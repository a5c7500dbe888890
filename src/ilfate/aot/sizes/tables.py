"""Which table of items a build can give, and the size of the file that it ships."""

from collections import Counter

import numpy as np

from ilfate.aot.build import Build
from ilfate.aot.manifest import Role
from ilfate.aot.sizes.from_code import Row, compiled_code, items_from, names_methods, precompiled_items
from ilfate.aot.sizes.from_mstat import is_itemised, mstat_items
from ilfate.aot.sizes.items import Basis, Content, Home, Items, Meaning
from ilfate.base.progress import progress

_OTHER_ARCHITECTURES = "[other architectures]"


def items_of(build: Build) -> Items:
    """Return the most detailed table that the build's files allow."""
    with progress("Reading sizes"):
        if build.precompiled is not None:
            return precompiled_items(build, build.precompiled)
        if build.native.mstat is not None:
            return mstat_items(build.native.mstat)
        items = _code_items(build)
    build.note_missing(Role.MSTAT, "only the methods' code is itemised")
    return items


def _code_items(build: Build) -> Items:
    code = compiled_code(build, placed=False)
    if not names_methods(build):
        build.note_missing(Role.SYMBOLS, "methods have no names after StackTraceSupport=false")
    unstripped = Basis.SYMBOLS if build.native.has_symbols else Basis.IMAGE
    return items_from(unstripped if build.native.mstat is None else Basis.CODE, code.rows, code.caveats)


def comparable_items(old: Build, new: Build) -> tuple[Items, Items]:
    """Return the most detailed tables that both builds allow, so that no difference is one of evidence."""
    if old.precompiled is not None or new.precompiled is not None:
        return items_of(old), items_of(new)
    with progress("Reading sizes"):
        before, after = old.native.mstat, new.native.mstat
        if before is not None and after is not None:
            itemised = is_itemised(before) and is_itemised(after)
            return mstat_items(before, itemised=itemised), mstat_items(after, itemised=itemised)
        for build in (old, new):
            build.note_missing(Role.MSTAT, "only the methods' code is compared")
        return _code_items(old), _code_items(new)


def file_size(build: Build) -> int | None:
    """Return the size of the shipped binary; for ReadyToRun, of all the assemblies."""
    manifest = build.manifest
    if manifest.ready_to_run:
        return sum(len(entry.file.buffer) for entry in manifest.assemblies if entry.file is not None)
    if Role.IMAGE in manifest.files:
        return len(manifest.files[Role.IMAGE].buffer)
    return None if manifest.recorded is None else manifest.recorded.file_size


def file_sections(build: Build) -> list[tuple[str, int]] | None:
    """Return the bytes of the binary by section. They add up to its size."""
    image, recorded = build.native.image, build.manifest.recorded
    if image is None:
        return list(recorded.sections) if recorded is not None and recorded.sections else None
    sizes = Counter[str]()
    for part in image.layout:
        sizes[part.name] += part.size
    sizes[_OTHER_ARCHITECTURES] = (file_size(build) or 0) - len(image.buffer)
    return list((+sizes).items())


def file_items(build: Build, *, with_methods: bool) -> Items:
    """Return every byte of the shipped file, each in its section."""
    if build.precompiled is not None:
        return items_of(build)
    sections, image = file_sections(build), build.native.image
    if sections is None or (with_methods and image is None):
        raise build.lacks(Role.IMAGE, "has the sections")
    rest, rows, caveats = dict(sections), list[Row](), list[str]()
    if with_methods and image is not None:
        placed, addresses, caveats = compiled_code(build, placed=True)
        offsets = image.file_offsets(addresses, 1, "a method")
        slots = np.searchsorted([part.offset for part in image.layout], offsets, side="right") - 1
        for row, slot in zip(placed, slots.tolist(), strict=True):
            rows.append(row._replace(section=image.layout[slot].name))
            rest[image.layout[slot].name] -= row.size
        if min(rest.values()) < 0:
            raise image.buffer.damaged("its methods overlap")
    rows += [Row(size, Content.OTHER, Home(), Meaning(), None, name) for name, size in rest.items() if size]
    return items_from(Basis.FILE, rows, caveats)
