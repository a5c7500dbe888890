"""From a project, a folder, a binary, a sidecar or a zip to the manifest of one build."""

import os
from collections.abc import Iterator, Mapping, Sequence
from operator import eq
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from ilfate.base.errors import InputError, UsageError
from ilfate.base.files import DiskFile, InputFile, StrPath
from ilfate.base.gzips import unpacked
from ilfate.builds.folders import DiskTree, Tree, ZipTree, is_dsym
from ilfate.builds.manifest import AssemblyEntry, Manifest, Origin, Role
from ilfate.builds.references import References, path_parts, with_overrides
from ilfate.builds.sites import (
    PROJECT_SUFFIXES,
    SOLUTION_SUFFIXES,
    Search,
    Site,
    build_name,
    modified,
    sidecar_role,
)
from ilfate.formats.binaries import MAGICS, FileKind, sniff

if TYPE_CHECKING:
    from ilfate.builds.shipments import Shipment

_RESPONSE_OPTIONS = {Role.MSTAT: "--mstat", Role.SCAN_LOG: "--scandgmllog", Role.CODEGEN_LOG: "--dgmllog"}
_OUR_OWN = (Role.RECORD, Role.WARNINGS)
_DSYM_CONTENTS = ("Contents", "Resources", "DWARF")
_LISTED = 12
_SAMPLED_LINKS = 2000
_SHORTEST_COMPILATION = 1.0
_OTHER_INPUTS = ("--rdxml", "--descriptor", "--substitution")


class Overrides(Struct, frozen=True):
    """What the user chose in place of the search."""

    symbols: StrPath | None = None
    mstat: StrPath | None = None
    graphs: Sequence[StrPath] = ()
    references: Sequence[StrPath] = ()
    rid: str | None = None
    configuration: str | None = None


class _Candidate(Struct, frozen=True):
    site: Site
    given: Mapping[Role, InputFile]
    shipment: "Shipment | None" = None
    """Of a single file, a package or an assembly that was named."""


def find_build(path: StrPath, overrides: Overrides) -> Manifest:
    """Return the one build that `path` means."""
    found = find_builds(path, overrides)
    if len(found) > 1:
        listed = ", ".join(f"{manifest.name} in {manifest.location}" for manifest in found[:_LISTED])
        cause = f"{len(found)} builds ({listed}{', ...' * (len(found) > _LISTED)})"
        raise InputError(path, cause, "give one of them, or choose with --rid and -c")
    return found[0]


def find_builds(path: StrPath, overrides: Overrides) -> list[Manifest]:
    """Return every build at or below `path`; there is at least one."""
    tree = DiskTree(relative=not Path(path).is_absolute())
    # Links are not resolved, so that a binary's sidecars are looked for where the user sees it.
    place = Path(os.path.abspath(path))  # noqa: PTH100
    if place.is_dir() and not is_dsym(place.name):
        candidates = _in_folder(tree, place)
    elif place.is_dir() or not (file := DiskFile(path)).buffer.startswith(b"PK"):
        candidates = _from_file(tree, place)
    else:
        from ilfate.base.zips import zip_members
        from ilfate.builds.archive import read_archive

        members = zip_members(file)
        if packed := read_archive(file.label, members):
            _check_choice(packed, overrides, path)
            return [_overridden(packed, overrides)]
        from ilfate.builds.shipments import of_package

        inside = ZipTree(file.label, members)
        if package := of_package(file, members):
            candidates = [_Candidate(Site(inside, package.name, (inside.root,), managed=True), {}, package)]
        else:
            candidates = _in_folder(inside, inside.root)
    manifests = [_manifest(candidate) for candidate in _chosen(candidates, overrides, path)]
    return [_overridden(manifest, overrides) for manifest in manifests]


def _in_folder(tree: Tree, folder: PurePath) -> list[_Candidate]:
    search = Search(tree)
    sites = search.sites(folder)
    if not sites:
        nearest = next((f" ({Path(error.file).name}: {error.cause})" for error in search.rejected), "")
        remedy = "run 'ilfate publish' in the project's folder, or give the published binary"
        raise InputError(tree.label(folder), f"no published build here{nearest}", remedy)
    return [_Candidate(site, {}) for site in sites]


def _from_file(tree: DiskTree, path: Path) -> list[_Candidate]:
    search, name = Search(tree), build_name(path.name)
    if path.name.lower().endswith(PROJECT_SUFFIXES + SOLUTION_SUFFIXES):
        return _in_folder(tree, path.parent)
    if path.suffix.lower() == ".cs":
        if sites := search.of_source_file(path):
            return [_Candidate(site, {}) for site in sites]
        raise InputError(tree.label(path), "it has no Native AOT build", f"run 'ilfate publish {path.name}'")
    file = _symbols_at(path) if path.is_dir() else tree.open(path)
    file = unpacked(file) if sidecar_role(path.name) else file
    if not sidecar_role(path.name) and (managed := _of_assemblies(search, file, path.parent)):
        return managed
    is_symbols = not sidecar_role(path.name) and sniff(file.buffer) in (
        FileKind.SYMBOLS,
        FileKind.PORTABLE_PDB,
    )
    # Reading any other file as the image says what is wrong with it.
    role = sidecar_role(path.name) or (Role.SYMBOLS if is_symbols else Role.IMAGE)
    if role is Role.IMAGE:
        name = search.image_name(file, path.parent)
    site = search.at(path.parent, name)
    if role in _RESPONSE_OPTIONS and site.response and site.response.value(_RESPONSE_OPTIONS[role]) is None:
        # It is left over from an earlier publish, so nothing around it belongs with it.
        return [_Candidate(Site(ZipTree(tree.label(path.parent), ()), name, (ZipTree.root,)), {role: file})]
    return [_Candidate(site, {role: file})]


def _of_assemblies(search: Search, file: InputFile, folder: PurePath) -> list[_Candidate]:
    """Return the build of an assembly, a single file, or a folder's host or composite image."""
    from ilfate.builds.shipments import is_assembly, of_assembly, of_bundle, shipment_in

    tree = search.tree
    if is_assembly(file) and not file.name.lower().endswith(".r2r.dll"):
        images = [name for name in tree.listing(folder).files if name.lower().endswith(".r2r.dll")]
        lone = of_assembly(file, list(tree.files([folder], images)))
        return [_Candidate(Site(tree, lone.name, (folder,), managed=True), {}, lone)]
    # Looking for a bundle reads the whole file, which a Native AOT image is spared.
    if not file.buffer.peek(0, 4).startswith(MAGICS) or search.examine(folder / file.name) is FileKind.IMAGE:
        return []
    if bundle := of_bundle(file):
        return [_Candidate(search.at(folder, bundle.name, managed=True), {}, bundle)]
    around = shipment_in(tree, folder)
    if around and file.name in (around.name, f"{around.name}.exe", f"{around.name}.r2r.dll"):
        return [_Candidate(search.at(folder, around.name, managed=True), {})]
    return []


def _chosen(candidates: list[_Candidate], overrides: Overrides, path: StrPath) -> list[_Candidate]:
    def fits(wanted: str | None, actual: str | None) -> bool:
        # A lone build that does not say, such as a universal binary, is taken on trust.
        return wanted is None or (wanted.lower() == actual.lower() if actual else len(candidates) == 1)

    def facts(site: Site) -> tuple[str | None, str | None]:
        return site.rid, site.layout.configuration if site.layout else None

    wanted = overrides.rid, overrides.configuration
    chosen = [each for each in candidates if all(map(fits, wanted, facts(each.site)))]
    if not chosen:
        present = dict.fromkeys(" ".join(filter(None, facts(each.site))) or "unknown" for each in candidates)
        cause = f"no build for {' '.join(filter(None, wanted))} (found: {', '.join(present)})"
        raise InputError(path, cause, "check --rid and -c")
    return chosen


def _check_choice(packed: Manifest, overrides: Overrides, path: StrPath) -> None:
    for wanted, actual in ((overrides.rid, packed.rid), (overrides.configuration, packed.configuration)):
        if wanted and actual and wanted.lower() != actual.lower():
            raise InputError(path, f"no build for {wanted} (found: {actual})", "check --rid and -c")


def _manifest(candidate: _Candidate) -> Manifest:
    site, layout, given = candidate.site, candidate.site.layout, dict(candidate.given)
    if site.managed:
        from ilfate.builds.deployments import deployed_manifest

        return deployed_manifest(site, candidate.shipment)
    warnings: list[str] = []
    files = _binaries(site, given, warnings)
    if collected := _collected_site(site, files.get(Role.IMAGE)):
        site, files = collected, _binaries(collected, given, warnings) | files
    files = _sidecars(site, warnings) | files | given
    assemblies = References(site).entries()
    predates = _predates_image(site, files, assemblies) | dict.fromkeys(_of_next_image(site, files), False)
    return Manifest(
        assemblies[0].name if assemblies and site.response else site.name,
        candidate.site.location,
        files,
        tuple(assemblies),
        candidate.site.rid or site.rid,
        layout.configuration if layout else None,
        layout.target_framework if layout else None,
        warnings=tuple(warnings),
        seal=site.seal,
        predates_image=predates,
        named=frozenset(given),
    )


def _collected_site(site: Site, image: InputFile | None) -> Site | None:
    """Return what `ilfate publish` collected for this image, which no later build or publish has touched."""
    for folder in site.collected_folders:
        collected = Site(site.tree, site.name, (folder,))
        copy = collected.image_in([folder])
        if not site.all_folders or (collected.seal and image is None):
            return collected
        # A plain publish may have made the same image again, from newer IL.
        if collected.seal and image and copy and site.id_of(copy) == site.id_of(image):
            is_same_link = isinstance(image, DiskFile) and modified(image) == modified(copy)
            if is_same_link or site.response in (None, collected.response):
                return collected
    return None


def _of_next_image(site: Site, files: Mapping[Role, InputFile]) -> list[InputFile]:
    """Return the compiler's outputs, if an image was linked from them and it is not this one."""
    image, linked = files.get(Role.IMAGE), site.image_in(site.linked_folders)
    if image is None or linked is None or image is linked or site.id_of(image) == site.id_of(linked):
        return []
    outputs = filter(None, map(files.get, _RESPONSE_OPTIONS))
    return [file for file in outputs if file.path.parent in site.compiler_folders]


def _predates_image(
    site: Site, files: Mapping[Role, InputFile], assemblies: Sequence[AssemblyEntry]
) -> dict[InputFile, bool]:
    """Return, for each file whose time tells, whether it was there when the image was linked.

    A publish builds the IL, then writes the response file, the scan log, the mstat and the codegen log, and
    links last. One that stops early leaves new files beside the old image, whose contents may not show it.
    """
    image = files.get(Role.IMAGE)
    if not isinstance(image, DiskFile) or not _times_are_the_sdks(site, linked := modified(image)):
        return {}
    il = [one.file for one in assemblies if one.file and not one.package and one.origin != Origin.FRAMEWORK]
    found = {file: any(modified(copy) <= linked for copy in _copies(site, file)) for file in il}

    # Saving a log again makes it newer too. The compiler ran again only if an input changed first.
    changes = [modified(file) for file in (*il, files.get(Role.RESPONSE), *_descriptors(site)) if file]
    for file in filter(None, map(files.get, (*_RESPONSE_OPTIONS, *_OUR_OWN))):
        if modified(file) <= linked:
            found[file] = True
        elif any(linked < change <= modified(file) for change in changes):
            found[file] = False
    return found


def _times_are_the_sdks(site: Site, linked: float) -> bool:
    """MSBuild gives a copy the time of its original. A checkout, a download or a plain copy does not."""
    main = list(map(modified, site.tree.files(site.inside("obj") + site.inside("bin"), [f"{site.name}.dll"])))
    if len(main) < 2 or main[0] != main[1] or abs(main[0] - linked) < _SHORTEST_COMPILATION:
        return False
    image, copy = site.image_in(site.linked_folders), site.image_in(site.published_folders)
    return not (image and copy) or modified(image) == modified(copy) or not _same_bytes(image, copy)


def _copies(site: Site, file: InputFile) -> Iterator[InputFile]:
    """A library that was built again to the same bytes still has its old time in the output folder."""
    yield file
    yield from (copy for copy in site.tree.files(site.inside("bin"), [file.name]) if _same_bytes(copy, file))


def _same_bytes(one: InputFile, other: InputFile) -> bool:
    return len(one.buffer) == len(other.buffer) and all(map(eq, one.buffer.chunks(), other.buffer.chunks()))


def _descriptors(site: Site) -> Iterator[InputFile | None]:
    for option in _OTHER_INPUTS:
        for written in site.response.values(option) if site.response else ():
            if site.layout and (parts := path_parts(written)):
                yield site.tree.file(site.layout.root, *parts)


def _sidecars(site: Site, warnings: list[str]) -> dict[Role, InputFile]:
    files = {role: site.sidecar(role) for role in (Role.RESPONSE, *_OUR_OWN, *_RESPONSE_OPTIONS)}
    for role, option in _RESPONSE_OPTIONS.items() if site.response else ():
        named = path_parts((site.response and site.response.value(option)) or "")
        if not named and (stale := files[role]):
            warnings.append(f"ignored {stale.label}: it is stale, since the last publish did not write it")
        files[role] = site.sidecar(role, named[-1]) or files[role] if named else None
    # Only `ilfate publish` writes or removes these, and only it asks for a full scan log.
    for role in _OUR_OWN if site.response and site.response.value("--scanfulllog") is None else ():
        if stale := files.pop(role):
            warnings.append(f"ignored {stale.label}: it is stale; run 'ilfate publish' again")
    return {role: file for role, file in files.items() if file is not None}


def _binaries(site: Site, given: Mapping[Role, InputFile], warnings: list[str]) -> dict[Role, InputFile]:
    folders = [*site.folders, *site.published_folders, *site.linked_folders, *site.compiler_folders]
    renamed = (Search(site.tree).renamed_image(folder, site.name) for folder in site.folders)
    image = given.get(Role.IMAGE) or site.image_in(folders) or next(filter(None, renamed), None)
    # A dSYM's contents bear the image's name.
    image = None if image is given.get(Role.SYMBOLS) else image
    linked = None if site.folders else site.image_in(site.linked_folders)
    if image and linked and site.id_of(linked) != site.id_of(image):
        warnings.append(f"ignored {image.label}: it is not the image that was linked last")
        image, folders = linked, site.linked_folders
    stems = dict.fromkeys([*([image.name] if image else []), *site.image_names])
    found = {Role.IMAGE: image, Role.SYMBOLS: _symbols_in(site.tree, folders, list(stems))}
    return {role: file for role, file in found.items() if file is not None}


def _symbols_in(tree: Tree, folders: Sequence[PurePath], stems: Sequence[str]) -> InputFile | None:
    for folder in folders:
        for stem in stems:
            if bundle := tree.folder(folder, f"{stem}.dSYM"):
                return _dsym_contents(tree, bundle)
        names = [stem + suffix for stem in stems for suffix in (".dbg", ".dwarf", ".pdb")]
        for file in tree.files([folder], names):
            if not file.buffer.startswith(b"BSJB"):
                return file
    return None


def _dsym_contents(tree: Tree, bundle: PurePath) -> InputFile:
    folder = tree.folder(bundle, *_DSYM_CONTENTS)
    names = [name for name in tree.listing(folder).files if not name.startswith(".")] if folder else []
    if folder is None or len(names) != 1:
        remedy = "copy the bundle with all its folders"
        raise InputError(tree.label(bundle), "not a whole dSYM bundle", remedy)
    return tree.open(folder / names[0])


def _symbols_at(path: StrPath) -> InputFile:
    return _dsym_contents(DiskTree(), Path(path)) if Path(path).is_dir() else DiskFile(path)


def _overridden(manifest: Manifest, overrides: Overrides) -> Manifest:
    named = {
        Role.LINKER_LOG if manifest.deployment else _graph_role(graph): graph
        for graph in map(unpacked, map(DiskFile, overrides.graphs))
    }
    if overrides.symbols is not None:
        named[Role.SYMBOLS] = _symbols_at(overrides.symbols)
    if overrides.mstat is not None:
        named[Role.MSTAT] = DiskFile(overrides.mstat)
    entries = with_overrides(manifest.assemblies, overrides.references)
    if manifest.deployment and not manifest.is_trimmed:
        entries = [replace(entry, shipped=entry.shipped or entry.file) for entry in entries]
    if manifest.deployment and named:
        if not (manifest.is_trimmed and overrides.graphs) or len(named) > 1:
            raise UsageError(
                "--symbols and --mstat are for Native AOT, and --graph for that or a trimmed build"
            )
        named = {Role.LINKER_LOG: next(iter(named.values()))}
    return replace(
        manifest,
        files={**manifest.files, **named},
        assemblies=tuple(entries),
        rid=manifest.rid or overrides.rid,
        named=manifest.named.union(named),
    )


def _graph_role(graph: InputFile) -> Role:
    """Return which log a file is. Only the scanner gives IL instructions as its reasons."""
    if (role := sidecar_role(graph.name)) in (Role.SCAN_LOG, Role.CODEGEN_LOG):
        return role
    from ilfate.formats.dgml import Dgml

    log = Dgml(graph.buffer)
    sample = range(0, len(log.sources), len(log.sources) // _SAMPLED_LINKS + 1)
    is_scan = any(log.reason(link) in ("call", "newobj") for link in sample)
    return Role.SCAN_LOG if is_scan else Role.CODEGEN_LOG
