"""Writing a build as one archive that gives the same answers anywhere."""

import zipfile
from collections.abc import Collection, Iterator
from pathlib import PurePath
from typing import Literal, TypeAlias

import msgspec

from ilfate.backends.baseline import encode_table
from ilfate.backends.nativeaot.mstat_items import without_literals
from ilfate.backends.sizes import file_sections, file_size, is_baseline, sized_items
from ilfate.base.answers import Answer
from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError, UsageError
from ilfate.base.files import InputFile, StrPath
from ilfate.base.output import atomic_output, protecting_inputs
from ilfate.base.progress import progress
from ilfate.base.text import printable
from ilfate.base.version import __version__
from ilfate.build import Build, question
from ilfate.builds.archive import FORMAT, INDEX_NAME, VERSION, Index, IndexedAssembly, IndexedSection
from ilfate.builds.manifest import AssemblyEntry, Origin, Role
from ilfate.formats.ecma335.metadata import MAGIC
from ilfate.formats.rsp import ResponseFile
from ilfate.queries.size.scopes import possible_scopes
from ilfate.queries.size.settings import SETTINGS, without_folders
from ilfate.queries.versions import app_version, runtime_version, sdk_version

Only: TypeAlias = Literal["sizes", "symbols"]

# The logs run to gigabytes, where a better ratio costs minutes.
_LARGE, _LARGE_LEVEL, _LEVEL = 64 << 20, 2, 6


class Packed(Answer, frozen=True):
    """What went into an archive."""

    size: int | None
    """None if it was written to a pipe."""
    roles: tuple[str, ...]
    assemblies: int
    app_version: str | None
    rid: str | None
    sdk_version: str | None
    runtime_version: str | None


@question
def pack(build: Build, path: StrPath, *, only: Only | None = None) -> Packed:
    """Write the build to a zip, whole or not at all.

    `only="sizes"` keeps what `size` and `diff` need of a baseline, which is neither code nor paths, and
    `only="symbols"` what `symbolicate` needs. The files are first checked against one another.
    """
    if only not in (None, "sizes", "symbols"):
        raise UsageError(f"cannot pack only '{only}'; choose sizes or symbols")
    if only is None and is_baseline(build.manifest):
        only = "sizes"
    roles = build.accepted(_roles(build, only))
    with_il = _assemblies_with_il(build, only)
    members, recorded = _Members(), build.manifest.recorded
    kept = {role: build.manifest.files[role] for role in roles}
    files, table = _baseline(build) if only == "sizes" else (kept, None)
    deployment, composites = build.manifest.deployment, build.manifest.composites
    is_newer = deployment is not None and (deployment.form != "ready_to_run" or bool(composites and not only))
    index = Index(
        FORMAT,
        VERSION if is_newer else 1,
        written_by=f"ilfate {__version__}",
        contents=only or (recorded.contents if recorded else "all"),
        name=printable(build.name),
        app_version=app_version(build),
        rid=build.rid,
        configuration=build.manifest.configuration,
        target_framework=build.manifest.target_framework,
        sdk_version=sdk_version(build),
        runtime_version=runtime_version(build),
        ready_to_run=deployment is not None and not is_newer,
        file_size=file_size(build),
        sections=[IndexedSection(name, size) for name, size in file_sections(build).items()],
        files={role.value: members.add(file, _folder(build, role)) for role, file in files.items()},
        assemblies=[
            _indexed(entry, members, entry.name in with_il, build.manifest.is_trimmed)
            for entry in build.manifest.assemblies
        ],
        size_table=members.add(table, "") if table else None,
        scopes=possible_scopes(build) if only else recorded.scopes if recorded else None,
        deployment=deployment if is_newer else None,
        composites=[] if only else [members.add(file, "shipped/") for file in composites],
    )
    with protecting_inputs(build.manifest.paths):
        size = _write(path, index, members.files)
    count = sum(listed.file is not None for listed in index.assemblies)
    versions = index.app_version, index.rid, index.sdk_version, index.runtime_version
    return Packed(size, (*index.files, *["size_table"] * bool(table)), count, *versions)


class _Made(InputFile):
    def __init__(self, name: str, data: bytes) -> None:
        self.path, self.label, self._data = PurePath(name), name, data

    def _load(self) -> Buffer:
        return Buffer(self._data, self.label)


def _baseline(build: Build) -> tuple[dict[Role, InputFile], InputFile | None]:
    """Return the files of a size baseline, and the table that serves where there is no mstat."""
    mstat, response, data = build.native.mstat, build.native.response, dict[Role, bytes]()
    if mstat is not None:
        data[Role.MSTAT] = without_literals(mstat)
    if response is not None:
        data[Role.RESPONSE] = "\n".join([*_without_paths(response, build), ""]).encode()
    table = None if mstat else _Made("sizes.json", encode_table(sized_items(build)))
    return {role: _Made(build.manifest.files[role].name, each) for role, each in data.items()}, table


def _without_paths(response: ResponseFile, build: Build) -> Iterator[str]:
    """Yield the lines of a response file. An assembly keeps only the folders that tell whose it is."""
    yield from map(without_folders, response.inputs)
    for option, values in response.options.items():
        for written in values:
            name, equals, value = written.partition("=") if option in SETTINGS else ("", "", written)
            value = without_folders(value)
            if option == "--reference":
                entry = build.inputs.entry(value.rpartition(".")[0])
                home = "bin/" if entry.origin is Origin.PROJECT else ""
                value = (f"{entry.package}/{entry.package_version}/lib/" if entry.package else home) + value
            yield f"{option}:{name}{equals}{value}".removesuffix(":")


def _roles(build: Build, only: Only | None) -> list[Role]:
    files, wanted = build.manifest.files, set(Role)
    if only == "sizes":
        wanted = {Role.MSTAT, Role.RESPONSE}
    elif only is not None:
        wanted = {Role.IMAGE, Role.SYMBOLS, Role.MSTAT, Role.RESPONSE, Role.RECORD}
    if only == "symbols":
        if build.manifest.deployment:
            raise InputError(build.location, "only Native AOT has a symbol file", "pack it without --only")
        if not files.keys() & {Role.IMAGE, Role.SYMBOLS}:
            raise build.lacks(Role.SYMBOLS, "is what --only symbols keeps")
        build.note_missing(Role.SYMBOLS, "frames will have no source lines")
    else:
        build.note_missing(Role.MSTAT, "sizes will be those of the code alone")
        if file_size(build) is None:
            build.note_missing(Role.IMAGE, "the file's size is not recorded")
    return [role for role in Role if role in files and role in wanted]


def _assemblies_with_il(build: Build, only: Only | None) -> Collection[str]:
    """Return whose IL the answers need. The application's is checked against what was compiled."""
    inputs, listed = build.inputs, [entry.name for entry in build.manifest.assemblies]
    if only == "sizes":
        return ()
    if build.manifest.deployment:
        return listed
    own = [entry for entry in build.manifest.assemblies if entry.origin is not Origin.FRAMEWORK]
    rebuilt = {entry.name for entry in own if inputs.assembly(entry.name) is None}
    if only is None or not build.native.has_symbols:
        return set(listed) - rebuilt
    bodies = build.bodies
    compiled = {entry.name for entry in own} | {method.assembly or "" for method in bodies.declared if method}
    for method, symbol in zip(bodies.declared, bodies.names, strict=True):
        compiled.update(inputs.assemblies_of_symbol(symbol) if symbol and method is None else ())
    return compiled.intersection(listed) - rebuilt


def _folder(build: Build, role: Role) -> str:
    """The layout is that of a publish folder, so that an unpacked archive is a build too."""
    path = build.manifest.files[role].path
    return f"{'/'.join(path.parts[-5:-1])}/" if role is Role.SYMBOLS and path.parent.name == "DWARF" else ""


class _Members:
    """The files to write, each under a name that no other has in any letter case."""

    def __init__(self) -> None:
        self.files: dict[str, InputFile] = {}
        self._taken = {INDEX_NAME}

    def add(self, file: InputFile, folder: str) -> str:
        folder, base = (printable(text).replace("\\", "_") for text in (folder, file.name))
        name = folder + base
        if name.lower() in self._taken:
            name = f"{folder}{len(self.files)}/{base}"
        self._taken.add(name.lower())
        self.files[name] = file
        return name


def _indexed(entry: AssemblyEntry, members: _Members, with_il: bool, is_trimmed: bool) -> IndexedAssembly:
    file = entry.file if with_il else None
    # Several folders usually hold a copy of one PDB.
    pdbs = {} if file is None else {bytes(pdb.buffer.view): pdb for pdb in _portable(entry.pdbs)}
    return IndexedAssembly(
        entry.name,
        entry.origin,
        None if file is None else members.add(file, "il/"),
        [members.add(pdb, "il/") for pdb in pdbs.values()],
        entry.in_response,
        entry.package,
        entry.package_version,
        members.add(entry.shipped, "shipped/")
        if with_il and entry.shipped and entry.shipped is not file
        else None,
        is_trimmed and entry.shipped is None,
    )


def _portable(pdbs: Collection[InputFile]) -> list[InputFile]:
    return [pdb for pdb in pdbs if pdb.buffer.startswith(MAGIC)]


def _write(path: StrPath, index: Index, files: dict[str, InputFile]) -> int | None:
    text = msgspec.json.format(msgspec.json.encode(index)) + b"\n"
    buffers = {INDEX_NAME: Buffer(text, INDEX_NAME)} | {name: file.buffer for name, file in files.items()}
    with progress("Packing", sum(map(len, buffers.values()))) as advance, atomic_output(path) as stream:
        with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, buffer in buffers.items():
                archive.compresslevel = _LARGE_LEVEL if len(buffer) > _LARGE else _LEVEL
                # A member opened by name has a fixed date, so that one build always packs to the same bytes.
                with archive.open(name, "w", force_zip64=len(buffer) >= 1 << 30) as member:
                    for chunk in buffer.chunks():
                        advance(member.write(chunk))
        return stream.tell() if stream.seekable() else None
