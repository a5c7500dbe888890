"""Publishing a library as the whole of a generated app, so that the compiler analyses all of it."""

import subprocess
from collections.abc import Sequence
from html import escape
from pathlib import Path

import msgspec

from ilfate.base.errors import InputError
from ilfate.base.files import StrPath
from ilfate.builds.publishing import find_dotnet, msbuild_escaped, publish
from ilfate.builds.sites import PROJECT_SUFFIXES

_STDERR = 2
_PROJECT = """<Project Sdk="Microsoft.NET.Sdk">
  <PropertyGroup>
    <OutputType>Exe</OutputType>
    <TargetFramework>{framework}</TargetFramework>
    <PublishAot>true</PublishAot>
    <StripSymbols>false</StripSymbols>
    <NuGetAudit>false</NuGetAudit>
    <TrimmerSingleWarn>false</TrimmerSingleWarn>
  </PropertyGroup>
  <ItemGroup>
    <ProjectReference Include="{project}" />
    <TrimmerRootAssembly Include="{assembly}" />
  </ItemGroup>
</Project>
"""


def publish_library(path: StrPath, arguments: Sequence[str] = ()) -> Path:
    """Return the collected folder. The app lies in the library's `obj`, and so has its NuGet sources."""
    project = _project_at(Path(path))
    known = _properties(project, arguments, "AssemblyName", "BundledNETCoreAppTargetFrameworkVersion")
    values = {
        "framework": f"net{known['BundledNETCoreAppTargetFrameworkVersion']}",
        "project": str(project.absolute()),
        "assembly": known["AssemblyName"] or project.stem,
    }
    folder = project.parent / "obj" / "ilfate-library"
    folder.mkdir(parents=True, exist_ok=True)
    # The repository's own settings are meant for its projects, and may forbid this one.
    files = {
        f"Directory.{name}": "<Project />" for name in ("Build.props", "Build.targets", "Packages.props")
    }
    files["Rooted.csproj"] = _PROJECT.format_map({k: escape(msbuild_escaped(v)) for k, v in values.items()})
    for name, text in (files | {"Rooted.cs": "return 0;"}).items():
        (folder / name).write_text(text, "utf-8")
    done = publish([folder / "Rooted.csproj", *arguments], record=False, stdout=_STDERR)
    if done.status or not done.folders:
        raise InputError(project, "the app that roots it could not be published", "mend the errors above")
    return done.folders[0]


def _project_at(path: Path) -> Path:
    found = [
        each for each in (path.iterdir() if path.is_dir() else [path]) if each.suffix in PROJECT_SUFFIXES
    ]
    if len(found) != 1 or not found[0].is_file():
        raise InputError(path, "not one project", "give the library's .csproj")
    return found[0]


def _properties(project: Path, arguments: Sequence[str], *names: str) -> dict[str, str]:
    settings = [each for each in arguments if each.startswith(("-p:", "/p:", "--property:"))]
    command = [find_dotnet(), "msbuild", str(project), f"-getProperty:{','.join(names)}", *settings]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
    if done.returncode or not done.stdout.startswith("{"):
        cause = next(iter((done.stderr + done.stdout).strip().splitlines()), "MSBuild failed")
        raise InputError(project, cause, "check that it builds with SDK 8 or later")
    return msgspec.json.decode(done.stdout, type=dict[str, dict[str, str]])["Properties"]
