"""Use what packaging/make.py built as a newcomer would: python packaging/check.py [FOLDER]

It installs into a temporary folder only, and needs the .NET SDK 10 with what Native AOT needs.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_PROJECT = """<Project Sdk="Microsoft.NET.Sdk">
  <PropertyGroup>
    <OutputType>Exe</OutputType>
    <TargetFramework>net10.0</TargetFramework>
    <PublishAot>true</PublishAot>
    <InvariantGlobalization>true</InvariantGlobalization>
    <NuGetAudit>false</NuGetAudit>
  </PropertyGroup>
  <ItemGroup>
    <PackageReference Include="ilfate.Build" Version="{version}" PrivateAssets="all" />
  </ItemGroup>
</Project>
"""
_PROGRAM = """
System.Console.WriteLine(Sums.Twice(args.Length));
static class Sums { public static int Twice(int n) => 2 * n; public static void Never() { } }
"""
_HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "check", "version": "1"},
}


def run(*command: str | Path, **options) -> str:
    print("$", *command, flush=True)
    done = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", errors="replace", **options)
    if done.returncode:
        sys.exit(f"{done.stdout}\nIt ended with status {done.returncode}.")
    return done.stdout


def check_wheel(wheel: Path) -> None:
    sources = (path for path in (ROOT / "src/ilfate").rglob("*") if "__pycache__" not in path.parts)
    wanted = {path.relative_to(ROOT / "src").as_posix() for path in sources if path.is_file()}
    with zipfile.ZipFile(wheel) as packed:
        assert not (missing := wanted - set(packed.namelist())), f"the wheel lacks {missing}"


def check_program(*ilfate: str | Path) -> None:
    """Reach each data file, and each library that is imported late. This needs no .NET."""
    assert "Program.cs" in run(*ilfate, "demo", stderr=subprocess.STDOUT)
    demo = run(*ilfate, "demo", "--path").strip()
    commands = re.findall(r"(?m)^  ([a-z]+) ", run(*ilfate, "--help"))
    assert {"size", "explore", "mcp"} <= set(commands)
    # This imports the module of every command.
    assert "symbolicate" in run(*ilfate, "completion", "bash")
    run(*ilfate, "methods", demo, "Till.Money::Times", "--expect", "inlined")
    assert re.search(r"\bcall\b.*\bret\b", run(*ilfate, "show", demo, "Main", "--no-il"), re.DOTALL)
    run(*ilfate, "report", demo, "-o", "größe.html")
    assert "<script" in Path("größe.html").read_text("utf-8")
    assert "#include" in run(*ilfate, "publish", "--print-targets")
    check_server(*ilfate, "mcp")
    if sys.platform != "win32":
        check_screen(*ilfate, "explore", demo)


def check_screen(*command: str | Path) -> None:
    import select

    print("$", *command, flush=True)
    ours, theirs = os.openpty()
    environment = {**os.environ, "TERM": "xterm-256color", "COLUMNS": "120", "LINES": "40"}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as program:
        os.close(theirs)
        shown = b""
        try:
            while b"System.Private.CoreLib" not in shown:
                if not (select.select([ours], [], [], 120)[0] and (more := os.read(ours, 1 << 16))):
                    raise TimeoutError
                shown += more
        except OSError:
            sys.exit(f"It never drew its table:\n{shown[-3000:]!r}")
        finally:
            program.kill()
            os.close(ours)


def check_server(*command: str | Path) -> None:
    print("$", *command, flush=True)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as server:

        def send(**message: object) -> None:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

        send(id=1, method="initialize", params=_HELLO)
        assert "result" in json.loads(server.stdout.readline())
        send(method="notifications/initialized")
        send(id=2, method="tools/list")
        assert json.loads(server.stdout.readline())["result"]["tools"]


def check_publishing(ilfate: Path, feed: Path, version: str) -> None:
    """A plain `dotnet publish` with the package, and then the tool, which must find nothing left to do."""
    Path("App").mkdir()
    Path("App/App.csproj").write_text(_PROJECT.format(version=version))
    Path("App/Program.cs").write_text(_PROGRAM)
    # NuGet would keep the first package of this version that it ever saw, so it gets a folder of its own.
    usual = run("dotnet", "nuget", "locals", "global-packages", "--list").partition(": ")[2].strip()
    Path(usual).mkdir(parents=True, exist_ok=True)
    fallbacks = ";".join(filter(None, (usual, os.environ.get("NUGET_FALLBACK_PACKAGES"))))
    os.environ.update(NUGET_PACKAGES=str(Path("packages").resolve()), NUGET_FALLBACK_PACKAGES=fallbacks)
    arguments = "App", "--use-current-runtime", "--disable-build-servers"
    arguments += (f"-p:RestoreAdditionalProjectSources={feed}",)
    run("dotnet", "publish", *arguments, "-p:IlfateOutputPath=../evidence")
    assert {"App.scan.dgml.xml.gz", "App.ilfate.record"} <= {path.name for path in Path("evidence").iterdir()}
    run(ilfate, "methods", "evidence", "Sums::Twice", "--expect", "inlined")
    run(ilfate, "methods", "evidence", "Sums::Never", "--expect", "trimmed")
    assert "System.Private.CoreLib" in run(ilfate, "publish", "--", *arguments)


def main(feed: Path) -> None:
    version = re.search(r'__version__ = "(.*)"', (ROOT / "src/ilfate/base/version.py").read_text())[1]
    check_wheel(feed / f"ilfate-{version}-py3-none-any.whl")

    [archive] = [path for path in feed.glob(f"ilfate-{version}-*") if path.suffix != ".whl"]
    shutil.unpack_archive(archive, "archive é")
    assert run(Path("archive é/ilfate/ilfate").resolve(), "--version").split() == ["ilfate", version]

    run("dotnet", "tool", "install", "ilfate", "--version", version, "--tool-path", "tools", "--source", feed)
    ilfate = Path(shutil.which("ilfate", path=Path("tools").resolve()))
    check_program(ilfate)
    check_publishing(ilfate, feed, version)
    print("All is well.")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve() if sys.argv[1:] else ROOT / "dist"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        os.chdir(scratch)
        os.environ["ILFATE_CACHE"] = str(Path(scratch, "cache"))
        main(folder)
        os.chdir(ROOT)
