"""Finding an application's assemblies as the .NET host would."""

import os
import platform
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from ilfate.base.errors import InputError
from ilfate.base.files import DiskFile, StrPath
from ilfate.formats.host_config import (
    DEPENDENCIES,
    RUNTIME_CONFIG,
    Asset,
    Dependencies,
    Framework,
    HostFile,
    Library,
    RuntimeConfig,
    RuntimeOptions,
    read_host_file,
)
from ilfate.managed.assembly import Assembly
from ilfate.managed.frameworks import (
    CORE_FRAMEWORK,
    entries,
    find_framework,
    installed_names,
    is_framework_name,
    package_folder,
    parse_version,
)

_SUFFIXES = (".dll", ".exe")
_CORE_LIBRARIES = {"system.private.corelib", "system.runtime", "mscorlib"}


class Host:
    """The assemblies around `main`. Simple names are matched in any letter case.

    A name is looked for in `references` (files or folders), where `.deps.json` says, beside the file, and
    in the shared frameworks that `.runtimeconfig.json` asks for.
    """

    def __init__(self, path: StrPath, references: Iterable[StrPath] = ()) -> None:
        self.warnings: list[str] = []
        self.main = _open_main(Path(path))
        self._path = Path(path)
        self._places: dict[str, Path] = {}
        self._is_framework: dict[str, bool] = {self.main.name.casefold(): False}
        self._declared: list[str] = []
        self._loaded: dict[str, Assembly | None] = {self.main.name.casefold(): self.main}

        for reference in map(Path, references):
            self._add_reference(reference)
        options = self._read(RUNTIME_CONFIG, RuntimeConfig)
        dependencies = self._read(DEPENDENCIES, Dependencies) or Dependencies()
        self._add_dependencies(
            dependencies, options.runtime_options.additional_probing_paths if options else []
        )
        self._add_folder(self._path.parent)
        for folder in self._frameworks(options.runtime_options if options else None, dependencies):
            self._add_folder(folder, is_framework=True)

    def load(self, name: str) -> Assembly | None:
        """Return the assembly with this simple name. One that cannot be read is missing, with a warning."""
        key = name.casefold()
        if key not in self._loaded:
            self._loaded[key] = None
            try:
                if key in self._places:
                    self._loaded[key] = Assembly(DiskFile(self._places[key]))
            except InputError as error:
                self.warnings.append(str(error))
        return self._loaded[key]

    def application(self) -> list[Assembly]:
        """Return `main`, then all that it declares or refers to, bar the framework."""
        found, names = {self.main: None}, [*self.main.references, *self._declared]
        for name in names:
            if (
                not self._belongs_to_framework(name)
                and (assembly := self.load(name))
                and assembly not in found
            ):
                found[assembly] = None
                names += assembly.references
        return list(found)

    def _belongs_to_framework(self, name: str) -> bool:
        return self._is_framework.get(name.casefold(), is_framework_name(name))

    def _read(self, suffix: str, layout: type[HostFile]) -> HostFile | None:
        path = self._path.with_suffix(suffix)
        if not path.exists():
            return None
        try:
            return read_host_file(DiskFile(path).text(), str(path), layout)
        except InputError as error:
            self.warnings.append(f"ignored {error}")
        return None

    def _add_reference(self, path: Path) -> None:
        if path.is_dir():
            # A shared framework's folder describes itself in a file of this name.
            self._add_folder(path, is_framework=any(path.glob("Microsoft.*.App.deps.json")))
            return
        assembly = Assembly(DiskFile(path))
        self._loaded.setdefault(assembly.name.casefold(), assembly)
        self._declared.append(assembly.name)

    def _add_folder(self, folder: Path, *, is_framework: bool = False) -> None:
        for path in entries(folder):
            if path.suffix.lower() in _SUFFIXES and (key := path.stem.casefold()) not in self._places:
                self._places[key] = path
                if is_framework:
                    self._is_framework.setdefault(key, True)

    def _add_dependencies(self, dependencies: Dependencies, probing_paths: list[str]) -> None:
        # A library's build leaves its packages in NuGet's cache.
        stores = [*map(Path, probing_paths), package_folder()]
        for library, assets in dependencies.targets.get(dependencies.runtime_target.name, {}).items():
            about = dependencies.libraries.get(library, Library())
            specific = _for_this_platform(assets.runtime_targets)
            for asset in (PurePosixPath(name.replace("\\", "/")) for name in specific or assets.runtime):
                if asset.suffix.lower() not in _SUFFIXES:
                    continue
                key = asset.stem.casefold()
                self._is_framework.setdefault(key, about.type == "runtimepack")
                self._declared.append(asset.stem)
                places = [self._path.parent / (asset if specific else asset.name)]
                places += [store / about.path / asset for store in stores if about.path]
                with suppress(OSError, StopIteration):
                    self._places.setdefault(key, next(place for place in places if place.is_file()))

    def _frameworks(self, options: RuntimeOptions | None, dependencies: Dependencies) -> Iterator[Path]:
        if options is None:
            if self._places.keys() & _CORE_LIBRARIES:
                return
            # A library names no frameworks, and may be loaded into an application with any of them.
            version = dependencies.runtime_target.name.partition(".NETCoreApp,Version=v")[2]
            wanted = [Framework(name, version, "Major") for name in installed_names()]
            options = RuntimeOptions(frameworks=wanted)
        wanted = [*filter(None, [options.framework]), *options.frameworks]
        if wanted and all(framework.name != CORE_FRAMEWORK for framework in wanted):
            wanted.append(Framework(CORE_FRAMEWORK, wanted[0].version))
        # The core goes last: other frameworks replace some of its facades.
        for framework in sorted(wanted, key=lambda framework: framework.name == CORE_FRAMEWORK):
            policy = os.environ.get("DOTNET_ROLL_FORWARD") or framework.roll_forward or options.roll_forward
            if folder := find_framework(framework.name, parse_version(framework.version), policy):
                yield folder
            elif folder := find_framework(framework.name, None, policy):
                self.warnings.append(
                    f"{framework.name} {framework.version} is not installed; read {folder.name}"
                )
                yield folder


def _open_main(path: Path) -> Assembly:
    try:
        assembly = Assembly(DiskFile(path))
    except InputError as error:
        beside = path.with_name(f"{path.name.removesuffix('.exe')}.dll") if path.name else path
        if path.is_file() and beside.is_file():
            raise InputError(
                error.file, error.cause, f"give the assembly beside it, {beside.name}"
            ) from error
        if path.is_dir():
            raise InputError(
                path, "a folder", "give the assembly, such as bin/Release/net10.0/App.dll"
            ) from error
        raise
    if assembly.is_reference_assembly:
        raise InputError(
            path, "a reference assembly, which has no code", "give the one from bin/, not from ref/"
        )
    return assembly


def _for_this_platform(assets: dict[str, Asset]) -> list[str]:
    """Return the assets for the most specific runtime identifier that fits this machine."""
    system = {"win32": "win", "darwin": "osx"}.get(sys.platform, sys.platform)
    processor = "arm64" if platform.machine().lower() in ("arm64", "aarch64") else "x64"
    families = [system] if system == "win" else [system, "unix"]
    for rid in (*(name for family in families for name in (f"{family}-{processor}", family)), "any"):
        if found := [
            name for name, asset in assets.items() if (asset.rid, asset.asset_type) == (rid, "runtime")
        ]:
            return found
    return []


def framework_loader(frameworks: Mapping[str, str]) -> Callable[[str], Assembly | None]:
    """Return what opens the assemblies of some shared frameworks, given by name and version."""
    versions = {**frameworks, CORE_FRAMEWORK: next(iter(frameworks.values()))} if frameworks else {}
    folders = filter(
        None, (find_framework(name, parse_version(each), "Major") for name, each in versions.items())
    )
    paths = {
        path.stem: path
        for folder in reversed(list(folders))
        for path in entries(folder)
        if path.suffix == ".dll"
    }
    return cache(lambda name: Assembly(DiskFile(paths[name])) if name in paths else None)
