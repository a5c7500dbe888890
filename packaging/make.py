"""Build all that a release holds for this platform: python packaging/make.py [FOLDER]

The Python that runs this becomes part of the program. Use a fresh environment, since all in it may be taken.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distributions
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_ONLY_FOR_BUILDING = {
    "altgraph",
    "ilfate",
    "macholib",
    "pefile",
    "pip",
    "pyinstaller-hooks-contrib",
    "setuptools",
}


def main(output: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        # The program is frozen from the wheel, so whatever the wheel lacks shows in the checks of both.
        pip("wheel", "--no-deps", "--wheel-dir", scratch, ROOT)
        [wheel] = Path(scratch).glob("*.whl")
        pip("install", "--force-reinstall", "--no-deps", wheel)
        pip("install", "-c", ROOT / "constraints.txt", f"{wheel}[mcp]", "pyinstaller")
        output.mkdir(parents=True, exist_ok=True)
        shutil.copy(wheel, output)
        package(freeze(Path(scratch)), output)
    for path in sorted(output.iterdir()):
        print(f"{path.stat().st_size / 1e6:7.2f} MB  {path}")


def pip(*arguments: str | Path) -> None:
    run("pip", "--quiet", "--disable-pip-version-check", *arguments)


def run(module: str, *arguments: str | Path) -> None:
    # -I keeps a checkout on PYTHONPATH from standing in for the wheel.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run([sys.executable, "-I", "-m", module, *arguments], env=environment, check=True)


def freeze(scratch: Path) -> Path:
    places = "--distpath", scratch / "frozen", "--workpath", scratch / "work"
    run("PyInstaller", "--log-level=WARN", *places, ROOT / "packaging/ilfate.spec")
    program = scratch / "frozen/ilfate"
    (program / "LICENSE.txt").write_text(licences() + system_libraries(program), "utf-8")
    return program


def licences() -> str:
    """Return ilfate's licence, then those of Python and of the libraries that ship with it."""
    homes = Path(sysconfig.get_path("stdlib")), Path(sys.base_prefix)
    python = next(path for home in homes for path in sorted(home.glob("LICENSE*.txt")))
    texts = {"ilfate": [ROOT / "LICENSE"], "Python": [python]}
    for each in sorted(distributions(), key=lambda each: each.name.lower()):
        if each.name.lower().replace("_", "-") not in _ONLY_FOR_BUILDING:
            own = (file for file in each.files or () if file.parts[0].endswith(".dist-info"))
            found = [
                file.locate() for file in own if file.name.upper().startswith(("LICEN", "COPYING", "NOTICE"))
            ]
            texts[f"{each.name} {each.version} ({_licence_name(each.metadata)})"] = found
    return "".join(
        f"==== {title}\n\n" + "".join(path.read_text("utf-8", "replace") + "\n\n" for path in paths)
        for title, paths in texts.items()
    )


def system_libraries(program: Path) -> str:
    """Return a notice of what Python's own modules need from the system that built the program."""
    found = sorted(
        path.name for path in program.glob("_internal/lib*") if path.is_file() and "python" not in path.name
    )
    title = "==== Unchanged libraries of the system that built this program, each under its own licence"
    return f"{title}\n\n" + "".join(f"{name}\n" for name in found) if found else ""


def _licence_name(about) -> str:
    return (about.get("License-Expression") or about.get("License") or "see its text").splitlines()[0]


def runtime_identifier() -> str:
    import platform

    system = {"linux": "linux", "win32": "win", "darwin": "osx"}[sys.platform]
    # On Windows, `machine` tells of the computer, and an x64 Python also runs on Arm.
    machine = sysconfig.get_platform().removeprefix("win-") if system == "win" else platform.machine()
    return f"{system}-{ {'x86_64': 'x64', 'amd64': 'x64', 'aarch64': 'arm64'}.get(machine, machine) }"


def package(program: Path, output: Path) -> None:
    # It reads the ilfate that was just installed.
    import nuget

    rid = runtime_identifier()
    if rid not in nuget.RIDS:
        sys.exit(f"{rid} is not among the platforms in packaging/nuget.py; add it there")
    kind = "zip" if rid.startswith("win") else "gztar"
    stem = str(output / f"ilfate-{nuget.VERSION}-{rid}")
    with ThreadPoolExecutor() as pool:
        archive = pool.submit(shutil.make_archive, stem, kind, program.parent, program.name)
        nuget.write_platform_package(output, rid, program)
        archive.result()
    nuget.write_tool_package(output)
    nuget.write_build_package(output)


if __name__ == "__main__":
    if sys.prefix == sys.base_prefix:
        sys.exit("This installs packages, so run it in a virtual environment; 'make dist' does.")
    main(Path(sys.argv[1]).resolve() if sys.argv[1:] else ROOT / "dist")
