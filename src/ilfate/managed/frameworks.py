"""The shared frameworks that are installed here, and the version of each that the host would choose."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ilfate.base.errors import InputError
from ilfate.base.files import DiskFile

CORE_FRAMEWORK = "Microsoft.NETCore.App"
_VERSION = re.compile(r"([0-9]{1,9})\.([0-9]{1,9})(?:\.([0-9]{1,9}))?(-.*)?")
_FRAMEWORK_NAME = re.compile(
    r"(?:System|Microsoft\.(?:CSharp|VisualBasic|Win32|AspNetCore|Extensions|JSInterop|Net\.Http\.Headers))"
    r"(?:\..*)?|mscorlib|netstandard|WindowsBase"
)
_USUAL_ROOTS = ("/usr/share/dotnet", "/usr/lib/dotnet", "/usr/lib64/dotnet", "/usr/local/share/dotnet")


class Version(NamedTuple):
    major: int
    minor: int
    patch: int
    is_release: bool


def is_framework_name(assembly: str) -> bool:
    """Return whether a name looks like the framework's. It decides only where no file of the build does."""
    return _FRAMEWORK_NAME.fullmatch(assembly) is not None


def package_folder() -> Path:
    """Return NuGet's cache."""
    # Unlike `Path.home`, this cannot fail where there is no home folder.
    return Path(os.environ.get("NUGET_PACKAGES") or os.path.expanduser("~/.nuget/packages"))  # noqa: PTH111


def parse_version(text: str) -> Version | None:
    found = _VERSION.match(text)
    return found and Version(int(found[1]), int(found[2]), int(found[3] or 0), not found[4])


def entries(folder: Path) -> list[Path]:
    """Return what a folder holds, in order. A place to search need not exist."""
    with suppress(OSError, ValueError):
        return sorted(folder.iterdir())
    return []


def _roots() -> Iterator[Path]:
    """Yield the folders where .NET may be installed. As for the host, `DOTNET_ROOT` hides the others."""
    if named := [
        value for name, value in sorted(os.environ.items()) if name.startswith("DOTNET_ROOT") and value
    ]:
        yield from map(Path, named)
        return
    if program := shutil.which("dotnet"):
        yield Path(program).resolve().parent
    with suppress(InputError):
        yield Path(DiskFile("/etc/dotnet/install_location").text().strip())
    if programs := os.environ.get("PROGRAMFILES"):
        yield Path(programs, "dotnet")
    yield from map(Path, _USUAL_ROOTS)
    with suppress(RuntimeError):  # There may be no home folder.
        yield Path.home() / ".dotnet"


def installed_names() -> list[str]:
    return sorted({folder.name for root in _roots() for folder in entries(root / "shared")})


def find_framework(name: str, wanted: Version | None, roll_forward: str) -> Path | None:
    """Return the folder of the version that a roll-forward policy picks; with none `wanted`, the newest."""
    installed = {
        version: folder
        for root in reversed(list(_roots()))
        for folder in entries(root / "shared" / name)
        if (version := parse_version(folder.name))
    }
    policy = "latestmajor" if wanted is None else roll_forward.lower()
    # How many leading parts of the version must stay as they are.
    fixed = {"disable": 3, "latestpatch": 2, "major": 0, "latestmajor": 0}.get(policy, 1)
    allowed = [v for v in installed if wanted is None or (v >= wanted and v[:fixed] == wanted[:fixed])]
    if wanted is None or wanted.is_release:
        allowed = [version for version in allowed if version.is_release] or allowed
    if allowed and policy not in ("latestminor", "latestmajor"):
        allowed = [version for version in allowed if version[:2] == min(allowed)[:2]]
    return installed[max(allowed)] if allowed else None
