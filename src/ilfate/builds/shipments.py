"""What a build of assemblies ships: in a folder, a single file, Blazor's `_framework` or a package."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import PurePath, PurePosixPath

from msgspec import Struct

from ilfate.base.errors import InputError
from ilfate.base.files import InputFile
from ilfate.builds.folders import Tree
from ilfate.builds.manifest import Content, Form, ShippedFile
from ilfate.formats.binaries import FileKind, sniff
from ilfate.formats.bundle import BundledFile, FileType, manifest_offset, read_bundle
from ilfate.formats.ecma335.decoder import CORELIB
from ilfate.formats.host_config import (
    DEPENDENCIES,
    RUNTIME_CONFIG,
    BootConfig,
    Dependencies,
    RuntimeConfig,
    RuntimeOptions,
    read_host_file,
)
from ilfate.formats.readytorun.file import composite_name
from ilfate.formats.webcil import payload_offset
from ilfate.managed.assembly import Assembly, is_ready_to_run
from ilfate.managed.frameworks import is_framework_name

_FINGERPRINT = re.compile(r"\.[a-z0-9]{10}(?=\.\w+$)")
_BOOT_FILE = re.compile(r"blazor\.boot\.json|dotnet(?:\.boot)?(?:\.[a-z0-9]{10})?\.js")
_BOOT_JSON = re.compile(r"/\*json-start\*/(.*)/\*json-end\*/", re.DOTALL)
_CONTENTS: dict[Content, str] = {
    "composite": r"[^/]*\.r2r\.dll",
    "satellite": r".*\.resources\.(?:dll|wasm)",
    "symbols": r".*\.(?:pdb|dbg|dwarf|map)",
    "native": r".*\.(?:dll|exe|so|dylib|a|wasm)(?:\.[0-9]+)*|createdump",
}
_LIBRARY = re.compile(r"(?:lib|tools|analyzers)/(?:.*/)?[^/]+(?<!\.resources)\.dll", re.IGNORECASE)


class Shipment(Struct, frozen=True, dict=True):
    form: Form
    name: str
    """Of the main assembly."""
    files: Mapping[str, InputFile]
    """By path, without fingerprints."""
    assemblies: Mapping[str, str]
    """The path of each."""
    container: InputFile | None = None
    downloads: Mapping[str, int] = {}
    boot: BootConfig | None = None
    warnings: tuple[str, ...] = ()

    def assembly(self, name: str) -> InputFile | None:
        return self.files[self.assemblies[name]] if name in self.assemblies else None

    @cached_property
    def is_trimmed(self) -> bool:
        """The trimmer uses up the instructions that the core library has for it."""
        core = self.assembly(CORELIB)
        is_whole = core is None or len(self.assemblies) == 1 or self.form == "package"
        return core is not None and not is_whole and not any(map(_is_for_trimmer, Assembly(core).resources))

    @cached_property
    def is_precompiled(self) -> bool:
        """The framework that a self-contained program takes along always is."""
        own = [path for name, path in self.assemblies.items() if not is_framework_name(name)]
        return any(is_ready_to_run(self.files[path].buffer) for path in own or self.assemblies.values())

    @cached_property
    def dependencies(self) -> Dependencies:
        file = self.files.get(self.name + DEPENDENCIES)
        return read_host_file(file.text(), file.label, Dependencies) if file else Dependencies()

    @cached_property
    def options(self) -> RuntimeOptions:
        if (file := self.files.get(self.name + RUNTIME_CONFIG)) is None:
            return (self.boot or BootConfig()).runtime_config.runtime_options
        return read_host_file(file.text(), file.label, RuntimeConfig).runtime_options

    def listing(self) -> Iterator[ShippedFile]:
        """Yield every byte once. Only a container compresses."""
        names, inside = {path: name for name, path in self.assemblies.items()}, self.container is not None
        for path, file in self.files.items():
            stored = file.stored_size if inside else file.size
            content = "assembly" if path in names else self._content(path)
            yield ShippedFile(path, content, file.size, stored, self.downloads.get(path), names.get(path))
        if self.container is not None:
            starts = [file.entry.offset for file in self.files.values() if isinstance(file, BundledFile)]
            if host := min(starts, default=0):
                yield ShippedFile("host", "host", host, host)
            rest = self.container.size - host - sum(file.stored_size for file in self.files.values())
            if rest < 0:
                raise self.container.buffer.damaged("its files overlap")
            yield ShippedFile("manifest and padding", "other", rest, rest)

    def _content(self, path: str) -> Content:
        if path in (self.name, f"{self.name}.exe"):
            return "host"
        return next((kind for kind, form in _CONTENTS.items() if re.fullmatch(form, path, re.I)), "other")


def _is_for_trimmer(resource: str) -> bool:
    return resource.startswith("ILLink.") or resource == f"{CORELIB}.xml"


def is_assembly(file: InputFile) -> bool:
    if file.buffer.startswith(b"MZ"):
        return sniff(file.buffer) is FileKind.ASSEMBLY
    return payload_offset(file.buffer) is not None


def _main_name(paths: Sequence[str]) -> str | None:
    for suffix in (DEPENDENCIES, RUNTIME_CONFIG):
        names = [path[: -len(suffix)] for path in paths if path.lower().endswith(suffix) and "/" not in path]
        if len(names) == 1:
            return names[0]
    return None


def _top_assemblies(files: Mapping[str, InputFile]) -> dict[str, str]:
    def is_managed(path: str, file: InputFile) -> bool:
        if isinstance(file, BundledFile) and file.entry.type in list(FileType):
            return file.entry.type == FileType.ASSEMBLY
        # One that is cut short must not pass for a native library.
        return not file.buffer.startswith(b"MZ") or is_assembly(file)

    top = (path for path in files if re.fullmatch(r"[^/]+(?<!\.r2r)\.(?:dll|exe)", path, re.IGNORECASE))
    return {path[:-4]: path for path in top if is_managed(path, files[path])}


def of_folder(tree: Tree, folder: PurePath) -> Shipment:
    files = dict(_files_in(tree, folder, folder))
    return Shipment("folder", _main_name(list(files)) or folder.name, files, _top_assemblies(files))


def _files_in(tree: Tree, root: PurePath, folder: PurePath) -> Iterator[tuple[str, InputFile]]:
    """A folder below that holds a build of its own, such as `publish`, is no part of this one."""
    listing = tree.listing(folder)
    if folder != root and (
        _main_name(listing.files) or (folder.name in ("native", "ref") and folder.parent == root)
    ):
        return
    yield from (
        ((folder / name).relative_to(root).as_posix(), tree.open(folder / name)) for name in listing.files
    )
    for name in listing.folders:
        if not tree.is_link(folder / name):
            yield from _files_in(tree, root, folder / name)


def of_assembly(file: InputFile, images: Sequence[InputFile] = ()) -> Shipment:
    """Its code may be in one of the composite `images`."""
    assembly = Assembly(file)
    wanted = composite_name(assembly.pe) if images and assembly.is_ready_to_run else None
    files = {each.name: each for each in (file, *images) if each is file or each.name == wanted}
    return Shipment("folder", assembly.name, files, {assembly.name: file.name})


def of_bundle(file: InputFile) -> Shipment | None:
    """Return None for any other file."""
    if not (offset := manifest_offset(file.buffer)):
        return None
    entries = read_bundle(file.buffer, offset)
    files: dict[str, InputFile] = {entry.path: BundledFile(file, entry) for entry in entries}
    name = _main_name(list(files)) or file.name.removesuffix(".exe")
    return Shipment("single_file", name, files, _top_assemblies(files), file)


def of_package(file: InputFile, members: Sequence[InputFile]) -> Shipment | None:
    """Return None for a zip that is no NuGet package. Of several targets, the newest stands for it."""
    files = {member.path.as_posix(): member for member in members}
    ids = [path[: -len(".nuspec")] for path in files if re.fullmatch(r"[^/]+\.nuspec", path)]
    if not (ids and "[Content_Types].xml" in files):
        return None

    def age(path: str) -> object:
        target = re.search(r"/net(standard|coreapp)?([0-9]+)\.([0-9]+)", path)
        return path.startswith("lib/"), (not target[1], int(target[2]), int(target[3])) if target else ()

    paths = sorted(filter(_LIBRARY.fullmatch, files), key=age)  # type: ignore[arg-type]
    assemblies = {PurePosixPath(path).stem: path for path in paths if is_assembly(files[path])}
    main = next((name for name in assemblies if name.lower() == ids[0].lower()), ids[0])
    return Shipment("package", main, files, assemblies, file)


def blazor_folder(tree: Tree, folder: PurePath) -> PurePath | None:
    """Return the `_framework` that a folder is, or that it holds as a site or a publish does."""
    places = folder, tree.folder(folder, "_framework"), tree.folder(folder, "wwwroot", "_framework")
    for place in filter(None, places):
        names = tree.listing(place).files
        if any(map(_BOOT_FILE.fullmatch, names)) and any(name.startswith(CORELIB) for name in names):
            return place
    return None


def of_blazor(tree: Tree, folder: PurePath) -> Shipment:
    found = dict(_files_in(tree, folder, folder))
    text = _boot_text([file for path, file in found.items() if _BOOT_FILE.fullmatch(path)])
    boot = read_host_file(text, tree.label(folder), BootConfig) if text else BootConfig()
    files, assemblies, downloads, stale = dict[str, InputFile](), {}, {}, []
    for path, file in found.items():
        if path.endswith((".br", ".gz")) and path[:-3] in found:
            continue
        plain, is_managed = (
            _FINGERPRINT.sub("", path),
            path.endswith((".wasm", ".dll", ".webcil")) and is_assembly(file),
        )
        if (
            text
            and plain != path
            and file.name not in text
            and not _BOOT_FILE.fullmatch(path)
            and "blazor." not in path
        ):
            stale.append(file.name)
            continue
        if is_managed and "/" not in path:
            # An assembly's own name may end in what looks like a fingerprint.
            name = Assembly(file).name
            assemblies[name] = plain = name + file.path.suffix
        if plain in files:
            raise InputError(
                tree.label(folder), f"holds two of {plain}", "empty the folder, and publish again"
            )
        files[plain] = file
        if packed := found.get(f"{path}.br"):
            downloads[plain] = packed.size
    warnings = [
        f"ignored {len(stale)} files that the app does not load, such as {name}" for name in stale[:1]
    ]
    name = boot.main_assembly_name or boot.entry_assembly or folder.name
    return Shipment(
        "blazor", name.removesuffix(".dll"), files, assemblies, None, downloads, boot, tuple(warnings)
    )


def _boot_text(files: Sequence[InputFile]) -> str:
    for file in files:
        if file.name.endswith(".json"):
            return file.text()
        if found := _BOOT_JSON.search(file.text()):
            return found[1]
    return ""


def shipment_in(tree: Tree, folder: PurePath) -> Shipment | None:
    """Return what a folder holds, if the .NET host or a browser can start or load it."""
    names = tree.listing(folder).files
    if (main := _main_name(names)) and tree.file(folder, f"{main}.dll"):
        return of_folder(tree, folder)
    if web := blazor_folder(tree, folder):
        return of_blazor(tree, web)
    programs = [name for name in names if _may_be_program(name) and _is_executable(tree.head(folder / name))]
    bundles = list(filter(None, (of_bundle(tree.open(folder / name)) for name in programs)))
    if len(bundles) > 1:
        raise InputError(tree.label(folder), f"{len(bundles)} single-file programs", "give one of them")
    return next(iter(bundles), None)


def _may_be_program(name: str) -> bool:
    return not re.search(r"\.(?:dll|so|dylib|pdb|dbg|json|xml|txt|md|cs|\w*proj|o|a)$", name, re.IGNORECASE)


def _is_executable(head: bytes) -> bool:
    return head.startswith((b"MZ", b"\x7fELF", b"\xcf\xfa\xed\xfe"))
