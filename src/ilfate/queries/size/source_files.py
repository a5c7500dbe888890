"""The source file that each item comes from."""

from os.path import commonpath
from pathlib import PurePosixPath

import numpy as np

from ilfate.base.arrays import Ints
from ilfate.build import Build
from ilfate.builds.manifest import Origin
from ilfate.formats.ecma335.schema import RID_MASK
from ilfate.index.items import DeclaringType, Items, group_rows


def source_files(build: Build, items: Items, *, folders: bool) -> tuple[list[str | None], Ints]:
    """Return some names, and each item's place among them. Without a PDB, the name is the assembly's."""
    own = {each.name for each in build.inputs.entries if each.origin is not Origin.FRAMEWORK}
    is_method = items.of_methods & items.of_types(lambda each: each.assembly in own)
    firsts, groups = group_rows(
        items.type_rows, items.name_rows * is_method, np.where(is_method, items.signatures, 0)
    )

    def path_of(row: int) -> str | None:
        declaring: DeclaringType = items.type(row)
        source = (
            build.inputs.belonging(declaring.assembly)
            if declaring.assembly in own and declaring.assembly
            else None
        )
        if source is None or not (lines := source.assembly.lines).available:
            return None
        # A type's data, and a method that has no lines, go with the first method of the type that has.
        token = build.inputs.as_declared(items.identity(row)).token if is_method[row] else None
        owner = source.assembly.type_rids.get(declaring.name or "")
        rids = [*([token & RID_MASK] if token else ()), *(source.assembly.methods_of(owner) if owner else ())]
        return next((at.file.replace("\\", "/") for at in map(lines.start, rids) if at), None)

    paths = list(map(path_of, firsts.tolist()))
    projects = {each.name for each in build.inputs.entries if each.origin is Origin.PROJECT}
    homes = {
        str(PurePosixPath("/", path).parent)
        for path, row in zip(paths, firsts.tolist(), strict=True)
        if path and items.type(row).assembly in projects
    }
    root = PurePosixPath(commonpath(homes or ["/"]).replace("\\", "/"))

    def name(path: str | None, assembly: str | None) -> str | None:
        if path is None:
            return assembly and f"[{assembly}]"
        whole = PurePosixPath("/", path)
        short = whole.relative_to(root) if whole.is_relative_to(root) else PurePosixPath(path)
        return f"{short.parent}/" if folders else str(short)

    return [
        name(path, items.type(row).assembly) for path, row in zip(paths, firsts.tolist(), strict=True)
    ], groups
