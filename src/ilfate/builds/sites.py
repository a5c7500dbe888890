"""Where the SDK puts a publish, the places that hold a build, and the search for them."""

import os
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from itertools import permutations
from pathlib import Path, PurePath

from msgspec import Struct
from msgspec.structs import replace

from ilfate.base.errors import InputError
from ilfate.base.files import DiskFile, InputFile
from ilfate.base.gzips import SUFFIX, as_stored, unpacked
from ilfate.builds.folders import Tree, is_dsym
from ilfate.builds.manifest import Role
from ilfate.formats.binaries import MAGICS, FileKind, sniff
from ilfate.formats.rsp import ResponseFile, parse_response_file
from ilfate.managed.frameworks import is_framework_name

_SIDECAR_SUFFIXES = {
    Role.RESPONSE: ".ilc.rsp",
    Role.RECORD: ".ilfate.record",
    Role.WARNINGS: ".ilfate.warnings",
    Role.MSTAT: ".mstat",
    Role.SCAN_LOG: ".scan.dgml.xml",
    Role.CODEGEN_LOG: ".codegen.dgml.xml",
}
_PACKED = (Role.SCAN_LOG, Role.CODEGEN_LOG)
PROJECT_SUFFIXES = (".csproj", ".fsproj", ".vbproj")
SOLUTION_SUFFIXES = (".sln", ".slnx", ".slnf")

_BINARY_SUFFIX = re.compile(r"(?:\.(?:exe|dll|so|dylib))?(?:\.(?:dbg|pdb|dsym|dwarf))?$", re.IGNORECASE)
_NEVER_A_BUILD = re.compile(
    r"(?i).*\.(?:\w*proj|cs|fs|vb|json|xml|txt|md|csv|tsv|html|zip|js|css|png|o|obj|a|lib)"
    # The runtime's own, beside every self-contained app. It takes a whole read to refuse one.
    r"|(?:lib)?(?:coreclr|clrjit|clrgc(?:exp)?|mscordaccore|mscordbi|hostfxr|hostpolicy)\.(?:so|dll|dylib)"
)
_MAX_ANCESTORS = 6

_COLLECTED = "ilfate"
"""The folder into which `ilfate publish` copies a whole build."""

SHIPPED = "shipped"
"""There, the copy of a publish folder of assemblies."""
LINK_STAMP = "Link.semaphore"

_OUTPUT_ROOTS = ("bin", "obj")
_LEAVES = ("native", "publish", "linked", _COLLECTED)
_TARGET_FRAMEWORK = re.compile(r"net[0-9]+\.[0-9]+(?:-.+)?", re.IGNORECASE)
_RID = re.compile(r"[a-z][\w.-]*-(?:x64|x86|arm64|arm|loongarch64|riscv64)", re.IGNORECASE)
_MAX_PIVOT = 5
_RUNFILE = "runfile"


class Layout(Struct, frozen=True):
    """`root` is the project's folder or the artifacts folder.

    `pivot` is what lies between `obj` and `native`: `Release/net10.0/linux-x64`, or `App/release_linux-x64`.
    """

    root: PurePath
    pivot: tuple[str, ...]

    @classmethod
    def of(cls, folder: PurePath) -> "Layout | None":
        """Return the layout of which `folder` is a `native`, `publish` or collected folder."""
        parts = [part.lower() for part in folder.parts]
        if parts and parts[-1] in _LEAVES:
            for length in range(2, min(_MAX_PIVOT, len(parts) - 2) + 1):
                if parts[-2 - length] in _OUTPUT_ROOTS:
                    return cls(folder.parents[length + 1], folder.parts[-1 - length : -1])
            if parts[-5:-4] == [_RUNFILE] and parts[-3] in _OUTPUT_ROOTS:
                return cls(folder.parents[2], folder.parts[-2:-1])
        if parts[-4:-2] == ["artifacts", "publish"]:
            return cls(folder.parents[2], folder.parts[-2:])
        return None

    @property
    def _words(self) -> list[str]:
        is_artifacts = len(self.pivot) <= 2 and not _TARGET_FRAMEWORK.fullmatch(self.pivot[-1])
        return self.pivot[-1].split("_") if is_artifacts else list(self.pivot)

    @property
    def target_framework(self) -> str | None:
        return next(filter(_TARGET_FRAMEWORK.fullmatch, self._words), None)

    @property
    def rid(self) -> str | None:
        return next(filter(_RID.fullmatch, self._words), None)

    @property
    def configuration(self) -> str | None:
        """A platform, if there is one, comes before it."""
        others = [word for word in self._words if word not in (self.target_framework, self.rid)]
        return others[-1] if others else None


def _runfile_folder(source: PurePath) -> Path:
    """Return where `dotnet publish app.cs` keeps `bin` and `obj` (the SDK's `GetArtifactsPath`)."""
    import hashlib
    import tempfile

    import platformdirs

    home = Path(tempfile.gettempdir()) if sys.platform == "win32" else platformdirs.user_data_path()
    upper = "".join(letter.upper() if len(letter.upper()) == 1 else letter for letter in str(source))
    return home / "dotnet" / _RUNFILE / f"{source.stem}-{hashlib.sha256(os.fsencode(upper)).hexdigest()}"


def _is_scratch(folder: PurePath, root: PurePath) -> bool:
    """Return whether a folder below `root` holds the compilers' working files rather than a publish."""
    parts = [part.lower() for part in folder.relative_to(root).parts]
    below_output = any(part in _OUTPUT_ROOTS for part in parts[:-1])
    is_output = any(
        _TARGET_FRAMEWORK.fullmatch(part) or part in ("artifacts", _RUNFILE)
        for part in map(str.lower, folder.parts)
    )
    return below_output and is_output and Layout.of(folder) is None and parts[-1] not in _LEAVES


class Site(Struct, frozen=True, dict=True):
    """A build's name, the folders that were pointed at, and the SDK's layout if it belongs to one."""

    tree: Tree
    name: str
    folders: tuple[PurePath, ...] = ()
    layout: Layout | None = None
    managed: bool = False
    """Whether it ships assemblies, and no Native AOT image."""

    def inside(self, root: str, *leaf: str) -> list[PurePath]:
        """Return the layout's folder under `bin`, `obj` or `publish`, if it exists."""
        found = self.tree.folder(self.layout.root, root, *self.layout.pivot, *leaf) if self.layout else None
        return [found] if found else []

    @cached_property
    def compiler_folders(self) -> list[PurePath]:
        return self.inside("obj", "native")

    @property
    def collected_folders(self) -> list[PurePath]:
        """What `ilfate publish` collected is used whole or not at all, so `all_folders` lacks it."""
        return self.inside("obj", _COLLECTED)

    @cached_property
    def published_folders(self) -> list[PurePath]:
        return self.inside("bin", "publish") + self.inside("publish")

    @cached_property
    def linked_folders(self) -> list[PurePath]:
        return self.inside("bin", "native")

    @property
    def all_folders(self) -> list[PurePath]:
        return [*self.folders, *self.compiler_folders, *self.published_folders, *self.linked_folders]

    @property
    def location(self) -> str:
        folders = [
            *self.folders,
            *self.published_folders,
            *self.all_folders,
            *self.collected_folders,
            *self.inside("obj", "linked"),
        ]
        return self.tree.label(folders[0])

    @property
    def image_names(self) -> list[str]:
        suffixes = ("", ".exe", ".so", ".dylib", ".dll")
        return [*(self.name + suffix for suffix in suffixes), f"lib{self.name}.so", f"lib{self.name}.dylib"]

    def image_in(self, folders: list[PurePath]) -> InputFile | None:
        """Return the first file that bears the image's name, be it whole or not, unless it is the IL."""
        files = self.tree.files(folders, self.image_names)
        return next((file for file in files if not _is_managed(file)), None)

    def id_of(self, image: InputFile) -> str | None:
        return self.tree.image(image).build_id

    def sidecar(self, role: Role, name: str | None = None) -> InputFile | None:
        name = name or self.name + _SIDECAR_SUFFIXES[role]
        names = [name]
        if role in _PACKED:
            # The form that a publish writes comes first, since a copy in the other may be left over.
            names.insert(0 if self.seal else 1, name + SUFFIX)
        return next(map(unpacked, self.tree.files(self.all_folders, names)), None)

    @property
    def seal(self) -> InputFile | None:
        return next(self.tree.files(self.folders, [f"{self.name}.ilfate.sha256"]), None)

    @cached_property
    def response(self) -> ResponseFile | None:
        file = self.sidecar(Role.RESPONSE)
        return None if file is None else parse_response_file(file.text(), file.label)

    @property
    def rid(self) -> str | None:
        return (self.layout and self.layout.rid) or (self.response and self.response.rid) or None


def modified(file: InputFile) -> float:
    return stored.stamp.mtime_ns / 1e9 if isinstance(stored := as_stored(file), DiskFile) else 0.0


def _is_managed(file: InputFile) -> bool:
    return file.name.lower().endswith(".dll") and sniff(file.buffer) is FileKind.ASSEMBLY


def is_precompiled(file: InputFile) -> bool:
    if not file.buffer.startswith(b"MZ") or sniff(file.buffer) is not FileKind.ASSEMBLY:
        return False
    from ilfate.managed.assembly import is_ready_to_run

    return is_ready_to_run(file.buffer)


def is_shared_framework(name: str) -> bool:
    return name.startswith("Microsoft.") and name.endswith(".App")


def _may_be_binary(file_name: str) -> bool:
    return not (sidecar_role(file_name) or _NEVER_A_BUILD.fullmatch(file_name))


def sidecar_role(file_name: str) -> Role | None:
    name = file_name.lower()
    roles, name = _PACKED if name.endswith(SUFFIX) else _SIDECAR_SUFFIXES, name.removesuffix(SUFFIX)
    return next((role for role in roles if name.endswith(_SIDECAR_SUFFIXES[role])), None)


def build_name(file_name: str) -> str:
    """Return `App` for `App.exe`, `App.so.dbg`, `App.scan.dgml.xml` and the like."""
    if (role := sidecar_role(file_name)) is None:
        return _BINARY_SUFFIX.sub("", file_name, count=1)
    return file_name[: -len(_SIDECAR_SUFFIXES[role] + SUFFIX * file_name.lower().endswith(SUFFIX))]


class Search:
    """Finds the sites in and below a folder. `rejected` says why each binary that it met is not one."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.rejected: list[InputError] = []
        self._plain: set[PurePath] = set()
        """The folders of assemblies that were neither trimmed, bundled nor precompiled."""

    def sites(self, root: PurePath) -> list[Site]:
        if not self._projects(root) and (found := list(self._sites_in(root))):
            return [self.at(root, site.name, managed=site.managed) for site in found]
        sources = [] if self._projects(root) else self.tree.listing(root).files
        if found := [site for name in sources for site in self.of_source_file(root / name)]:
            return found
        found = self._below(root) or self._in_artifacts(root) or self._of_assemblies(root)
        laid_out = [site for site in found if site.layout]
        if own := [site for site in laid_out if site.layout and site.layout.root == root]:
            # What else lies in a project, such as an `-o` folder or a baseline, is not its build.
            return [self._with_moved_sidecars(site, found) for site in own]
        # An `-o` folder repeats a build that the SDK's own folders hold.
        return [
            site for site in found if site.layout or not any(_is_copy_of(site, other) for other in laid_out)
        ]

    def at(self, folder: PurePath, name: str, *, managed: bool = False) -> Site:
        """Return the site of a build that has files in `folder`, with the layout that it came from."""
        site = Site(self.tree, name, (folder,), managed=managed)
        if site.seal or (folder.name == _COLLECTED and site.sidecar(Role.RESPONSE)):
            return site
        if layout := Layout.of(folder):
            return replace(site, layout=layout)
        if managed and folder.name in ("wwwroot", "_framework"):
            return replace(site, layout=self.at(folder.parent, name, managed=True).layout)
        above = self._projects_above(folder, name, managed=managed)
        origins = (other for other in above if _is_copy_of(site, other))
        return replace(site, layout=next((other.layout for other in origins), None))

    def of_source_file(self, source: PurePath) -> list[Site]:
        """Return the builds of a program that is one C# file, with no project."""
        sites = self._below(_runfile_folder(source)) if source.suffix.lower() == ".cs" else []
        published = self.tree.folder(source.parent, "artifacts", source.stem)
        copies = (
            Site(self.tree, site.name, (published,) if published else (), site.layout) for site in sites
        )
        return [copy if _is_copy_of(copy, site) else site for copy, site in zip(copies, sites, strict=True)]

    def _projects(self, folder: PurePath) -> list[str]:
        names = self.tree.listing(folder).files
        return [name.rpartition(".")[0] for name in names if name.lower().endswith(PROJECT_SUFFIXES)]

    def _below(self, root: PurePath) -> list[Site]:
        found, taken = dict[Site, list[PurePath]](), set[PurePath]()
        for folder in self.tree.walk(root):
            layout = Layout.of(folder)
            if not _is_scratch(folder, root) and (layout or taken.isdisjoint(folder.parents)):
                for site in self._sites_in(folder):
                    found.setdefault(replace(site, folders=(), layout=layout) if layout else site, []).append(
                        folder
                    )
                    taken |= {folder} - self._plain if site.managed else set()
        # A shared library's file may bear a prefix that its sidecars lack.
        prefixed = {replace(site, name=f"lib{site.name}") for site in found}
        # Any tool or test leaves plain assemblies, so those count only where there is nothing else.
        sites = [site for site in found if not self._plain.issuperset(found[site])] or list(found)

        def written(site: Site) -> float:
            paths = (folder / name for folder in found[site] for name in self.tree.listing(folder).files)
            return max((modified(self.tree.open(path)) for path in paths), default=0)

        # A project that was published another way since still has the old way's files in `obj`.
        superseded = {
            site
            for site, other in permutations([site for site in sites if site.layout], 2)
            if site.layout == other.layout
            and site.managed != other.managed
            and written(other) > written(site)
        }
        return [site for site in sites if site not in prefixed | superseded]

    def _in_artifacts(self, project: PurePath) -> list[Site]:
        return [
            site
            for name in self._projects(project)
            for ancestor in project.parents[:_MAX_ANCESTORS]
            for kind in ("obj", "publish")
            if (folder := self.tree.folder(ancestor, "artifacts", kind, name))
            for site in self._below(folder)
            if kind == "obj" or not (site.compiler_folders or site.collected_folders)
        ]

    def _of_assemblies(self, folder: PurePath) -> list[Site]:
        """A shared framework or a set of libraries has no application, so its assemblies are the build."""
        names = () if self._projects(folder) else self.tree.listing(folder).files
        is_build = any(_is_managed(self.tree.open(folder / name)) for name in names)
        return [Site(self.tree, self._host_name(folder), (folder,), managed=True)] * is_build

    def _projects_above(self, folder: PurePath, name: str, *, managed: bool) -> Iterator[Site]:
        """Yield the builds of this name that `dotnet publish -o FOLDER` may have copied from."""
        for ancestor in folder.parents[:_MAX_ANCESTORS]:
            homes = [ancestor, self.tree.folder(ancestor, "artifacts")]
            if source := self.tree.file(ancestor, f"{name}.cs"):
                homes.append(_runfile_folder(ancestor / source.name))
            if any(file.lower().endswith(SOLUTION_SUFFIXES) for file in self.tree.listing(ancestor).files):
                # A solution's projects usually lie one level down, or under `src`.
                parents = filter(None, (ancestor, self.tree.folder(ancestor, "src")))
                homes += [parent / child for parent in parents for child in self.tree.listing(parent).folders]
            roots = [self.tree.folder(home, "obj") for home in homes if home]
            for below in (inner for root in roots if root for inner in self.tree.walk(root)):
                layout = Layout.of(below)
                marks = (LINK_STAMP, f"{name}.dll") if managed else (name + _SIDECAR_SUFFIXES[Role.RESPONSE],)
                if layout and all(self.tree.file(below, mark) for mark in marks):
                    yield Site(self.tree, name, layout=layout, managed=managed)

    def _with_moved_sidecars(self, site: Site, found: list[Site]) -> Site:
        """`NativeIntermediateOutputPath` moves the compiler's files out of `obj`, and `-o` the assemblies."""
        if site.managed and not site.published_folders:
            copies = [other for other in found if not other.layout and _is_copy_of(other, site)]
            return replace(site, folders=copies[0].folders) if len(copies) == 1 else site
        if site.managed or site.response:
            return site
        namesakes = (other for other in found if other.name == site.name and not other.layout)
        loose = [other for other in namesakes if other.response and not other.image_in(other.all_folders)]
        return replace(site, folders=loose[0].folders) if len(loose) == 1 else site

    def _sites_in(self, folder: PurePath) -> Iterator[Site]:
        listing = self.tree.listing(folder)
        names = dict.fromkeys(
            build_name(name) for name in listing.files if sidecar_role(name) not in (None, Role.WARNINGS)
        )
        claimed = {build_name(file).lower() for name in names for file in Site(self.tree, name).image_names}
        precompiled = False
        for file_name in listing.files:
            if build_name(file_name).lower() in claimed or not _may_be_binary(file_name):
                continue
            kind = self.examine(folder / file_name)
            if kind is FileKind.IMAGE:
                names[self.image_name(self.tree.open(folder / file_name), folder)] = None
            precompiled |= kind is FileKind.ASSEMBLY
        if not names and (main := self._main_assembly(folder) or (precompiled and self._host_name(folder))):
            yield Site(self.tree, main, (folder,), managed=True)
        else:
            yield from (
                Site(self.tree, name, (folder,))
                for name in names or dict.fromkeys(map(build_name, self._symbol_files(folder)))
            )

    def _main_assembly(self, folder: PurePath) -> str | None:
        """Return its name, if a folder holds assemblies that were published, collected or trimmed."""
        from ilfate.builds.shipments import shipment_in

        tree, names = self.tree, self.tree.listing(folder).files
        if LINK_STAMP in names:
            own = (
                name for name in tree.listing(folder.parent).files if name.endswith(".dll") and name in names
            )
            return next((name[:-4] for name in own), None)
        is_sealed = any(name.endswith(".ilfate.sha256") for name in names)
        found = shipment_in(tree, (tree.folder(folder, SHIPPED) if is_sealed else None) or folder)
        if found and found.form == "folder" and not (found.is_trimmed or found.is_precompiled):
            self._plain.add(folder)
        return found.name if found else None

    def _symbol_files(self, folder: PurePath) -> list[str]:
        listing = self.tree.listing(folder)
        pdbs = [name for name in listing.files if name.lower().endswith(".pdb")]
        return [
            *(name for name in listing.files if name.lower().endswith(".dbg")),
            *(name for name in pdbs if self.tree.head(folder / name) == b"Micr"),
            *filter(is_dsym, listing.folders),
        ]

    def examine(self, path: PurePath) -> FileKind | None:
        """Return IMAGE for a Native AOT image, and ASSEMBLY for a ReadyToRun assembly of the application."""
        suffix = path.suffix.lower()
        if suffix in (".pdb", ".dbg") or (suffix == ".dll" and is_framework_name(path.stem)):
            return None
        try:
            if not self.tree.head(path).startswith(MAGICS):
                return None
            file = self.tree.open(path)
            if is_precompiled(file):
                return FileKind.ASSEMBLY
            self.tree.image(file)
        except InputError as error:
            self.rejected.append(error)
            return None
        return FileKind.IMAGE

    def image_name(self, image: InputFile, folder: PurePath) -> str:
        """Return the build's name. A binary that was renamed still names its symbol file."""
        own = build_name(image.name)
        linked = self.tree.image(image).symbol_file_name
        present = {build_name(name) for name in self.tree.listing(folder).files if name != image.name}
        options = [own, own.removeprefix("lib"), *([build_name(linked)] if linked else [])]
        return next((name for name in options if name in present), own)

    def renamed_image(self, folder: PurePath, name: str) -> InputFile | None:
        """Return the image in `folder` that belongs to the build of this name, but does not bear it."""
        paths = (folder / file for file in self.tree.listing(folder).files if _may_be_binary(file))
        images = (self.tree.open(path) for path in paths if self.examine(path) is FileKind.IMAGE)
        return next((image for image in images if self.image_name(image, folder) == name), None)

    def _host_name(self, folder: PurePath) -> str:
        names = [name for name in self.tree.listing(folder).files if name.lower().endswith(".deps.json")]
        return names[0][: -len(".deps.json")] if len(names) == 1 else folder.name


def _is_copy_of(loose: Site, laid_out: Site) -> bool:
    if (loose.name, loose.managed) != (laid_out.name, laid_out.managed):
        return False
    if loose.managed:
        return _is_trimmed_copy(loose, laid_out)
    ours, theirs = loose.image_in(list(loose.folders)), laid_out.image_in(laid_out.linked_folders)
    return ours is not None and theirs is not None and (loose.id_of(ours) or ours) == loose.id_of(theirs)


def _is_trimmed_copy(loose: Site, laid_out: Site) -> bool:
    from ilfate.builds.shipments import shipment_in
    from ilfate.managed.assembly import Assembly

    shipments = filter(None, (shipment_in(loose.tree, folder) for folder in loose.folders))
    ours = next((each.assembly(loose.name) for each in shipments if each.is_trimmed), None)
    theirs = next(loose.tree.files(laid_out.inside("obj", "linked"), [f"{loose.name}.dll"]), None)
    return ours is not None and theirs is not None and Assembly(ours).mvid == Assembly(theirs).mvid
