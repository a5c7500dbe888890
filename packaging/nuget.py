"""Write ilfate's NuGet packages. Each is a zip with a manifest, so this needs no .NET."""

import zipfile
from importlib.metadata import metadata
from pathlib import Path
from xml.sax.saxutils import escape

import ilfate.builds

RIDS = ("linux-x64", "linux-arm64", "win-x64", "osx-x64", "osx-arm64")
"""The release workflow builds one package for each."""

_HERE = Path(__file__).parent
_ABOUT = metadata("ilfate")
VERSION = _ABOUT["Version"]

_MANIFEST = """<?xml version="1.0" encoding="utf-8"?>
<package xmlns="http://schemas.microsoft.com/packaging/2013/05/nuspec.xsd">
  <metadata>
    <id>{name}</id>
    <version>{version}</version>
    <authors>ilfate</authors>
    <description>{description}</description>
    <license type="file">LICENSE.txt</license>
    <tags>NativeAOT trimming size inlining</tags>
    {more}
  </metadata>
</package>
"""
_OPC = "http://schemas.openxmlformats.org/package/2006"
_RELATIONSHIPS = f"""<Relationships xmlns="{_OPC}/relationships">
  <Relationship Type="http://schemas.microsoft.com/packaging/2010/07/manifest" Target="/{{}}" Id="R1" />
</Relationships>
"""


def write_platform_package(folder: Path, rid: str, program: Path) -> None:
    """The standalone program, which `dotnet tool` runs as it is."""
    entry = "ilfate.exe" if rid.startswith("win") else "ilfate"
    command = f'<Commands><Command Name="ilfate" EntryPoint="{entry}" Runner="executable" /></Commands>'
    files = {f"tools/any/{rid}/{name}": path for name, path in files_in(program).items()}
    files[f"tools/any/{rid}/DotnetToolSettings.xml"] = _settings(command)
    files["LICENSE.txt"] = program / "LICENSE.txt"
    description = f"The part of the tool ilfate for {rid}. Install ilfate, which chooses it."
    _write(folder, f"ilfate.{rid}", description, _of_type("DotnetToolRidPackage"), files)


def write_tool_package(folder: Path) -> None:
    """What people install. It only names the package of each platform."""
    rows = "".join(
        f'<RuntimeIdentifierPackage RuntimeIdentifier="{rid}" Id="ilfate.{rid}" />' for rid in RIDS
    )
    command = '<Commands><Command Name="ilfate" /></Commands>'
    settings = _settings(f"{command}<RuntimeIdentifierPackages>{rows}</RuntimeIdentifierPackages>")
    files = {"tools/any/any/DotnetToolSettings.xml": settings}
    _write(folder, "ilfate", _ABOUT["Summary"], _of_type("DotnetTool"), files)


def write_build_package(folder: Path) -> None:
    builds = Path(ilfate.builds.__file__).parent
    paths = (_HERE / "ilfate.Build.targets", builds / "ilfate.targets", builds / "recorder.c")
    description = "Makes dotnet publish keep the logs of the compiler or the trimmer, for the tool ilfate."
    more = "<developmentDependency>true</developmentDependency>"
    _write(folder, "ilfate.Build", description, more, {f"build/{path.name}": path for path in paths})


def files_in(folder: Path) -> dict[str, Path]:
    """A link counts as what it leads to."""
    found = {}
    for path in sorted(folder.iterdir()):
        inner = files_in(path) if path.is_dir() else {"": path}
        found |= {f"{path.name}/{name}".rstrip("/"): file for name, file in inner.items()}
    return found


def _settings(body: str) -> str:
    return f'<?xml version="1.0" encoding="utf-8"?>\n<DotNetCliTool Version="2">{body}</DotNetCliTool>\n'


def _of_type(name: str) -> str:
    return f'<packageTypes><packageType name="{name}" /></packageTypes>'


def _write(folder: Path, name: str, description: str, more: str, files: dict[str, Path | str]) -> None:
    manifest = _MANIFEST.format(name=name, version=VERSION, description=escape(description), more=more)
    files = {f"{name}.nuspec": manifest, "LICENSE.txt": _HERE.parent / "LICENSE", **files}
    kinds = "".join(f'<Override PartName="/{part}" ContentType="application/octet" />' for part in files)
    kinds += (
        '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml" />'
    )
    files["[Content_Types].xml"] = f'<Types xmlns="{_OPC}/content-types">{kinds}</Types>'
    files["_rels/.rels"] = _RELATIONSHIPS.format(f"{name}.nuspec")
    path = folder / f"{name}.{VERSION}.nupkg"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as package:
        for part, content in files.items():
            if isinstance(content, Path):
                package.write(content, part)
            else:
                package.writestr(part, content)
