"""Fixtures that every test may use: the command, the corpus, the SDK and the oracles."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ.get("ILFATE_SHARED", ROOT.parent / "shared"))
# These entries of the corpus come with the repository.
SAMPLES = ("fates-net10", "fates-net10-v2", "fates-net10-notrace", "fates-net10-r2r")
# These save a fifth of a build's time. Only the builds get them, never a program that is traced.
QUICK = {"DOTNET_TieredPGO": "0", "DOTNET_gcServer": "0", "DOTNET_GCgen0size": "4000000"}
# Binaries from linkers that do not run on Linux, and for musl. quantalib is Apache-2.0; the others are MIT.
PACKAGES = {
    "node-api-dotnet": ("npm", "0.9.27", None),
    "quantalib": ("pip", "0.8.12", "macosx_11_0_arm64"),
    "excelreader-native": ("pip", "7.3.0", "musllinux_1_2_x86_64"),
    "@azure/mcp-win32-x64": ("npm", "2.0.5", None),
    "@elsa-workflows/elsa-studio-wasm": ("npm", "3.8.2", None),
    "powershell": ("micromamba", "7.5.4", "win-64"),
}


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Tests share a cache, and leave the user's alone."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ILFATE_CACHE", str(folder))
        yield
    shutil.rmtree(folder, ignore_errors=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"shared", "tool"} & set(item.fixturenames):
            item.add_marker("external")
    if sys.platform == "win32":
        items[:] = [item for item in items if not item.get_closest_marker("posix")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI provides all that any test needs, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("ILFATE_FAIL_ON_SKIP"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"
    return report


def thorough(value):
    return pytest.param(value, marks=pytest.mark.thorough)


def settle():
    """The cache knows a file that was written a moment ago by its digest, and later by its times."""
    time.sleep(0.1)


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    def refusal(self, status=2):
        """Assert that the command gave one line and no result, and return that line."""
        assert (self.status, self.out) == (status, ""), self.err
        lines = [line for line in self.err.splitlines() if line.startswith("ilfate: error: ")]
        assert len(lines) == 1, self.err
        assert "Traceback" not in self.err
        return lines[0]


@pytest.fixture
def run(capfd):
    """Run the command in this process: `run("methods", folder, "--json").json`."""
    from ilfate.cli.main import main

    def call(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        return Result(status, *capfd.readouterr())

    return call


@pytest.fixture(scope="session")
def spawn():
    """Run the command as a process of its own. Keywords go to `subprocess.run`."""

    def call(*arguments, **options):
        command = [sys.executable, "-m", "ilfate", *map(str, arguments)]
        if "publish" in arguments[:1]:
            options["env"] = {**options.get("env", os.environ), **QUICK}
        done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600, **options)
        return Result(done.returncode, done.stdout, done.stderr)

    return call


@pytest.fixture(scope="session")
def shared():
    """The folder that holds the corpus, the samples and the oracles."""
    if not (SHARED / "tools" / "corpus").exists():
        pytest.skip("needs the corpus: set ILFATE_SHARED to its folder")
    return SHARED


@pytest.fixture(scope="session")
def bundled(tmp_path_factory):
    """Return the folder of an archive in `fixtures`. Copy it before you change it."""

    @cache
    def unpack(name):
        folder = tmp_path_factory.mktemp(name)
        archive = ROOT / f"tests/fixtures/{name}.tar.xz"
        subprocess.run([sys.executable, "-m", "tarfile", "-e", archive, folder], check=True)
        settle()
        return folder

    return unpack


@pytest.fixture(scope="session")
def corpus(bundled, request):
    """Return the folder of a corpus entry. Copy it before you change it."""

    @cache
    def entry(name):
        if name in SAMPLES:
            return bundled("samples") / name
        command = [request.getfixturevalue("shared") / "tools" / "corpus", name]
        return Path(subprocess.check_output(command, text=True).strip())

    return entry


@pytest.fixture(scope="session")
def sdk_environment(shared):
    """An environment in which `dotnet` publishes with Native AOT."""
    script = f'eval "$({shlex.quote(str(shared / "tools" / "sdk"))} net8 net9 net11 libraries)" && env -0'
    pairs = subprocess.check_output(["sh", "-c", script], text=True).split("\0")
    return dict(pair.split("=", 1) for pair in pairs if "=" in pair)


@pytest.fixture
def sdk(sdk_environment, monkeypatch):
    """Put the SDK and its packages into this process's environment, for one test."""
    for name, value in sdk_environment.items():
        if name == "PATH" or name.startswith(("DOTNET_", "NUGET_")):
            monkeypatch.setenv(name, value)
    return Path(sdk_environment["DOTNET_ROOT"])


@pytest.fixture(scope="session")
def oracle(corpus, sdk_environment):
    """Run `ildump`, `mstatdump` or `tracedump`, and return its rows as lists of fields."""

    def call(tool, *arguments):
        command = [corpus("tools") / "bin" / tool, *arguments]
        output = subprocess.check_output(command, env=sdk_environment, encoding="utf-8")
        return [line.split("\t") for line in output.split("\n")[:-1]]

    return call


@pytest.fixture(scope="session")
def tool():
    """Return the path of an installed program, such as `llvm-symbolizer` or `xmllint`, or skip."""

    def find(name):
        return shutil.which(f"{name}-19") or shutil.which(name) or pytest.skip(f"needs {name}")

    return find


@pytest.fixture(scope="session")
def package(tool):
    """Return the folder of a package in `PACKAGES`, fetched on first use. Read its files; never run them."""
    packages = Path(os.environ.get("ILFATE_CORPUS_CACHE", Path.home() / ".cache/ilfate-corpus")) / "published"

    def fetch(name):
        client, version, platform = PACKAGES[name]
        folder = packages / f"{name.rpartition('/')[2]}-{version}"
        if folder.exists():
            return folder
        packages.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=packages) as scratch:
            if client == "npm":
                command = [tool("npm"), "pack", "--ignore-scripts", f"{name}@{version}"]
            elif client == "pip":
                command = [
                    sys.executable,
                    "-m",
                    "pip",
                    "install",
                    "--no-deps",
                    "--no-compile",
                    "-t",
                    "package",
                ]
                command += ["--only-binary=:all:", "--python-version=3.12", f"--platform={platform}"]
                command += [f"{name}=={version}"]
            else:
                command = [tool("micromamba"), "create", "--yes", "--no-deps", "-p", f"{scratch}/package"]
                command += ["-c", "conda-forge", f"--platform={platform}", f"{name}={version}"]
            subprocess.run(command, cwd=scratch, check=True)
            for archive in Path(scratch).glob("*.tgz"):
                subprocess.run([tool("tar"), "xf", archive], cwd=scratch, check=True)
            Path(scratch, "package").rename(folder)
        return folder

    return fetch


@pytest.fixture(scope="session")
def fates(bundled):
    """A real build of `fixtures/fates` with folding on, and its oracles. Copy it before you change it."""
    return bundled("fates")


@pytest.fixture
def bare_machine(monkeypatch, tmp_path):
    """No .NET and no packages, so that an answer is the same everywhere."""
    for name in ("NUGET_PACKAGES", "DOTNET_ROOT"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
