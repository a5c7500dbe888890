"""The archive that `ilfate pack` writes. Every later release must open it; see docs/archives.md."""

from collections.abc import Sequence
from pathlib import PurePath

import msgspec

from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.base.files import InputFile
from ilfate.builds.manifest import AssemblyEntry, Deployment, Manifest, Origin, Recorded, Role, Size

INDEX_NAME = "ilfate.json"
FORMAT = "ilfate-archive"
VERSION = 2
"""Native AOT and plain ReadyToRun builds are still written as 1, which older releases read."""

_PACK_AGAIN = "copy or pack the archive again"


class _Header(msgspec.Struct):
    """What every version of the index starts with."""

    format: str
    version: int


class IndexedAssembly(msgspec.Struct, omit_defaults=True):
    name: str
    origin: Origin
    file: str | None = None
    pdbs: list[str] = []
    in_response: bool = False
    package: str | None = None
    package_version: str | None = None
    shipped: str | None = None
    is_removed: bool = False


class IndexedSection(msgspec.Struct):
    name: str
    size: Size


class Index(_Header, kw_only=True):
    """Fields and roles may be added, so those that are not known here are skipped."""

    written_by: str | None = None
    contents: str = "all"
    name: str
    app_version: str | None = None
    rid: str | None = None
    configuration: str | None = None
    target_framework: str | None = None
    sdk_version: str | None = None
    runtime_version: str | None = None
    ready_to_run: bool = False
    file_size: Size | None = None
    sections: list[IndexedSection] = []
    files: dict[str, str]
    assemblies: list[IndexedAssembly] = []
    size_table: str | None = None
    scopes: tuple[list[str], list[str]] | None = None
    deployment: Deployment | None = None
    composites: list[str] = []


class _LeftOut(InputFile):
    """A shipped assembly of a baseline. Were it merely missing, it would seem to have no methods."""

    version = None

    def __init__(self, name: str, label: str) -> None:
        self.path, self.label = PurePath(f"{name}.dll"), label

    def _load(self) -> Buffer:
        raise InputError(self.label, "a size baseline, which holds no code", "give the build itself")


def read_archive(label: str, members: Sequence[InputFile]) -> Manifest | None:
    """Return the build in a zip that `ilfate pack` wrote; None for any other zip."""
    by_name = {member.path.as_posix(): member for member in members}
    if INDEX_NAME not in by_name:
        return None
    index = _read_index(by_name[INDEX_NAME], label)

    def member(name: str) -> InputFile:
        if name not in by_name:
            raise InputError(label, f"its index lists {name}, which it does not hold", _PACK_AGAIN)
        return by_name[name]

    table = None if index.size_table is None else member(index.size_table)
    deployment = index.deployment or (Deployment("ready_to_run") if index.ready_to_run else None)

    def entry(listed: IndexedAssembly) -> AssemblyEntry:
        file = (
            member(listed.file)
            if listed.file
            else _LeftOut(listed.name, label)
            if table and deployment
            else None
        )
        shipped = (
            member(listed.shipped)
            if listed.shipped
            else file
            if deployment and not listed.is_removed
            else None
        )
        pdbs, home = tuple(map(member, listed.pdbs)), (listed.package, listed.package_version)
        return AssemblyEntry(listed.name, listed.origin, file, pdbs, listed.in_response, *home, shipped)

    assemblies = tuple(map(entry, index.assemblies))
    sections = tuple((section.name, section.size) for section in index.sections)
    if sections and sum(size for _, size in sections) != index.file_size:
        raise InputError(label, "the sections in its index do not add up to the file's size", _PACK_AGAIN)
    has_code = table or index.files.keys() & {Role.IMAGE, Role.SYMBOLS, Role.MSTAT}
    if not ((any(each.file for each in assemblies) or deployment.files) if deployment else has_code):
        raise InputError(label, "its index lists no compiled code", _PACK_AGAIN)
    return Manifest(
        index.name,
        label,
        {role: member(index.files[role]) for role in Role if role in index.files},
        assemblies,
        index.rid,
        index.configuration,
        index.target_framework,
        deployment,
        composites=tuple(map(member, index.composites)),
        recorded=Recorded(
            index.contents,
            index.app_version,
            index.sdk_version,
            index.file_size,
            sections,
            index.scopes,
            table,
        ),
    )


def _read_index(file: InputFile, label: str) -> Index:
    text = file.text()
    try:
        header = msgspec.json.decode(text, type=_Header)
        if header.format != FORMAT or header.version < 1:
            raise InputError(file.label, "not the index of an ilfate archive", _PACK_AGAIN)
        if header.version > VERSION:
            cause = f"archive format {header.version} is newer than this ilfate, which reads up to {VERSION}"
            raise InputError(label, cause, "update ilfate")
        return msgspec.json.decode(text, type=Index)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(file.label, f"damaged ({error})", _PACK_AGAIN) from error
