"""Finding the assemblies that the compiler read, on a machine that may not be the one that built."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ilfate.base.errors import InputError
from ilfate.base.files import DiskFile, InputFile, StrPath
from ilfate.builds.folders import DiskTree
from ilfate.builds.manifest import IL_FOLDER, AssemblyEntry, Origin
from ilfate.builds.sites import Site
from ilfate.formats.binaries import FileKind, sniff
from ilfate.formats.rsp import ResponseFile
from ilfate.managed.frameworks import is_framework_name, package_folder

if TYPE_CHECKING:
    from ilfate.managed.assembly import Assembly

_VERSION = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+(?:[-.][\w.-]+)?")
_PACKAGE_FOLDERS = ("lib", "runtimes", "framework", "sdk", "tools")
_FRAMEWORK_PACKAGE = re.compile(
    r"microsoft\.(?:netcore|aspnetcore|windowsdesktop)\.app\b.*|.*microsoft\.dotnet\.ilcompiler",
    re.IGNORECASE,
)
_MAX_ANCESTORS = 5
_NOT_THE_INPUT = "give the assembly that the Native AOT compiler read; the .ilc.rsp names it"


def path_parts(written: str) -> list[str]:
    """Return the parts of a path from any system."""
    return [part for part in written.replace("\\", "/").split("/") if part not in ("", ".")]


class References:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._tree = site.tree
        self._disk = site.tree if isinstance(site.tree, DiskTree) else DiskTree()
        self._intermediate, self._output = site.inside("obj"), site.inside("bin")
        self._packages = package_folder().absolute()
        self._anchors = [site.layout.root] if site.layout else list(site.folders)
        self._collected = [folder for home in site.folders if (folder := self._tree.folder(home, IL_FOLDER))]

    def entries(self) -> list[AssemblyEntry]:
        return self._by_references() if self._site.response is None else self.listed(self._site.response)

    def listed(self, response: ResponseFile) -> list[AssemblyEntry]:
        found: dict[str, AssemblyEntry] = {}
        for written in [*response.inputs, *response.values("--reference")]:
            if parts := path_parts(written):
                name = parts[-1].rpartition(".")[0] or parts[-1]
                if name.lower() not in found:
                    found[name.lower()] = self._named(name, written, parts, written in response.inputs)
        return list(found.values())

    def _named(self, name: str, written: str, parts: list[str], is_input: bool) -> AssemblyEntry:
        at, origin = _package_of(tuple(parts[:-1]))
        package, version = (None, None) if at is None else parts[at : at + 2]
        origin = Origin.PROJECT if is_input and at is None else origin
        file = next(self._places(origin, written, parts, at, is_input), None)
        return AssemblyEntry(name, origin, file, self._pdbs(name, origin, file), True, package, version)

    def _places(
        self, origin: Origin, written: str, parts: list[str], package_at: int | None, is_input: bool
    ) -> Iterator[InputFile]:
        tree, site, file_name = self._tree, self._site, parts[-1:]
        yield from tree.files(self._collected, file_name)
        if is_input:
            yield from tree.files(self._intermediate, file_name)
        if origin is Origin.PROJECT:
            yield from self._beside(file_name) if site.layout is None else ()
            yield from self._re_rooted(written, parts)
        # An archive's own IL was found above; a path inside it says nothing of this machine's projects.
        if (tree is self._disk or origin is not Origin.PROJECT) and _is_file_here(written):
            yield self._disk.open(written)
        if package_at is not None:
            yield from filter(None, [self._disk.file(self._packages, *parts[package_at:])])
        # The framework in an output folder is the JIT's, whose rows differ.
        if origin is not Origin.FRAMEWORK:
            yield from self._beside(file_name)
            yield from tree.files(self._output, file_name)

    def _beside(self, file_names: Sequence[str]) -> Iterator[InputFile]:
        # On Windows, a shared library's image has the name of its IL.
        files = self._tree.files(self._site.folders, file_names)
        return (file for file in files if sniff(file.buffer) is not FileKind.IMAGE)

    def _re_rooted(self, written: str, parts: list[str]) -> Iterator[InputFile]:
        """Look for `Lib/bin/.../Lib.dll` around the project: nearest folder first, then longest match."""
        outputs = [n for n, part in enumerate(parts) if part.lower() in ("bin", "obj")]
        is_relative = not re.match(r"[\\/]|[A-Za-z]:", written)
        starts = range(outputs[-1] + is_relative) if outputs else range(0)
        for anchor in self._anchors:
            for folder in [anchor, *anchor.parents[:_MAX_ANCESTORS]]:
                yield from filter(None, (self._tree.file(folder, *parts[start:]) for start in starts))

    def _pdbs(self, name: str, origin: Origin, file: InputFile | None) -> tuple[InputFile, ...]:
        if file is None or origin is Origin.FRAMEWORK:
            return ()
        folders = [*self._collected, *self._intermediate, *self._output, *self._site.all_folders]
        if not isinstance(file, DiskFile):
            folders.insert(0, "/" / file.path.parent)
        return tuple(
            dict.fromkeys([*self._tree.files(folders, [f"{name}.pdb"]), *_pdb_beside(file, self._disk)])
        )

    def unlisted(self, name: str, file: InputFile, *, is_main: bool) -> AssemblyEntry:
        """Without a response file, a PDB is what tells a project from a package."""
        pdbs = self._pdbs(name, Origin.PROJECT, file)
        return AssemblyEntry(name, Origin.PROJECT if pdbs or is_main else Origin.PACKAGE, file, pdbs)

    def _by_references(self) -> list[AssemblyEntry]:
        """With no response file: the main assembly, and what it refers to among the files near it."""
        from ilfate.managed.assembly import Assembly

        found: dict[str, AssemblyEntry] = {}
        waiting = [self._site.name]
        if not any(self.near(self._site.name)):
            # The binary was renamed, or its own IL is missing.
            waiting = [name[:-4] for folder in self._collected for name in self._dlls(folder)]
        for name in waiting:
            file = None if name in found or is_framework_name(name) else next(self.near(name), None)
            if file is not None:
                assembly = Assembly(file)
                if not assembly.is_reference_assembly:
                    found[name] = self.unlisted(assembly.name, file, is_main=name == self._site.name)
                waiting += assembly.references
        return list(found.values())

    def near(self, name: str) -> Iterator[InputFile]:
        file_name = [f"{name}.dll"]
        yield from self._tree.files([*self._collected, *self._intermediate], file_name)
        yield from self._beside(file_name)
        yield from self._tree.files(self._output, file_name)

    def _dlls(self, folder: PurePath) -> list[str]:
        return [name for name in self._tree.listing(folder).files if name.lower().endswith(".dll")]


def _pdb_beside(file: InputFile, disk: DiskTree) -> Iterator[InputFile]:
    """What gives source lines is one of the build's files, so that the cache and an archive know of it."""
    return disk.files([file.path.parent] if isinstance(file, DiskFile) else [], [f"{file.path.stem}.pdb"])


def _is_file_here(written: str) -> bool:
    # A path on a network share would make Windows contact whichever host the file names.
    local = not written.startswith(("//", "\\\\"))
    return local and os.path.isabs(written) and os.path.isfile(written)  # noqa: PTH113, PTH117


@cache
def _package_of(folder: tuple[str, ...]) -> tuple[int | None, Origin]:
    """Return where `<package>/<version>/lib/...` starts, and whose the folder's assemblies are."""
    for at in reversed(range(len(folder) - 2)):
        if _VERSION.fullmatch(folder[at + 1]) and folder[at + 2].lower() in _PACKAGE_FOLDERS:
            return at, Origin.FRAMEWORK if _FRAMEWORK_PACKAGE.fullmatch(folder[at]) else Origin.PACKAGE
    return None, Origin.PROJECT if any(part.lower() in ("bin", "obj") for part in folder) else Origin.PACKAGE


def with_overrides(entries: Sequence[AssemblyEntry], references: Sequence[StrPath]) -> list[AssemblyEntry]:
    """Return the entries with the user's own files and folders in place of what the search found."""
    merged = {entry.name.lower(): entry for entry in entries}
    for reference in references:
        for assembly in _assemblies_at(Path(reference)):
            origin = Origin.FRAMEWORK if is_framework_name(assembly.name) else Origin.PROJECT
            known = merged.get(assembly.name.lower(), AssemblyEntry(assembly.name, origin, None))
            pdbs = (*known.pdbs, *_pdb_beside(assembly.file, DiskTree()))
            merged[assembly.name.lower()] = replace(known, file=assembly.file, pdbs=pdbs)
    return list(merged.values())


def _assemblies_at(path: Path) -> "list[Assembly]":
    from ilfate.managed.assembly import Assembly

    if not path.is_dir():
        assembly = Assembly(DiskFile(path))
        check_is_input(assembly)
        return [assembly]
    files = [DiskFile(file) for file in sorted(path.iterdir()) if file.suffix.lower() == ".dll"]
    found = [Assembly(file) for file in files if sniff(file.buffer) is not FileKind.IMAGE]
    if any(map(_is_jit_framework, found)):
        found = [assembly for assembly in found if not is_framework_name(assembly.name)]
    usable = [assembly for assembly in found if not assembly.is_reference_assembly]
    if not usable:
        cause = "holds only reference assemblies" if found else "holds no assembly that could be the input"
        raise InputError(path, cause, _NOT_THE_INPUT)
    return usable


def check_is_input(assembly: "Assembly") -> None:
    """Refuse the two look-alikes that lie near every build, whose rows differ from the real input's."""
    if assembly.is_reference_assembly:
        raise InputError(assembly.file.label, "a reference assembly, which has no real code", _NOT_THE_INPUT)
    if _is_jit_framework(assembly):
        raise InputError(assembly.file.label, "the JIT's framework, not Native AOT's", _NOT_THE_INPUT)


def _is_jit_framework(assembly: "Assembly") -> bool:
    from ilfate.formats.ecma335.decoder import CORELIB

    return assembly.name == CORELIB and assembly.is_ready_to_run
