import json
import shutil
from pathlib import Path

import pytest

from ilfate.managed.frameworks import find_framework, parse_version
from ilfate.managed.host import Host

BUILT = Path(__file__).parent.parent / "fixtures" / "calls" / "built"
CORE = "Microsoft.NETCore.App"


@pytest.fixture
def app(tmp_path, monkeypatch):
    """The application alone in a folder, and no other place to look."""
    monkeypatch.setenv("DOTNET_ROOT", str(tmp_path / "dotnet"))
    monkeypatch.setenv("NUGET_PACKAGES", str(tmp_path / "packages"))
    return place(tmp_path / "app" / "Rules.dll", "Rules.dll")


def place(path, name="Toolkit.dll"):
    path.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copy(BUILT / name, path)


def write_deps(app, assets, kind="package", encoding="utf-8"):
    library = {"Toolkit/1.0.0": {"type": kind, "path": "toolkit/1.0.0"}}
    document = {
        "runtimeTarget": {"name": "T"},
        "targets": {"T": {"Toolkit/1.0.0": assets}},
        "libraries": library,
    }
    app.with_suffix(".deps.json").write_text(json.dumps(document, indent=1), encoding, newline="\r\n")


def names(host):
    return [assembly.name for assembly in host.application()]


@pytest.mark.parametrize(
    ("wanted", "policy", "chosen"),
    [
        ("8.0.0", "Minor", "8.0.11"),
        ("8.0.12", "Minor", "8.2.1"),
        ("8.0.0", "LatestMinor", "8.4.0"),
        ("8.1.0", "LatestPatch", None),
        ("8.0.2", "Disable", "8.0.2"),
        ("7.0.0", "Minor", None),
        ("7.0.0", "Major", "8.0.11"),
        ("8.0.0", "LatestMajor", "10.0.1"),
        ("11.0.0-rc.1", "Minor", "11.0.0-rc.2"),
    ],
)
def test_roll_forward(app, tmp_path, wanted, policy, chosen):
    for version in ("8.0.2", "8.0.11", "8.2.0", "8.2.1", "8.4.0", "10.0.1", "11.0.0-rc.2", "junk"):
        (tmp_path / "dotnet" / "shared" / CORE / version).mkdir(parents=True)
    folder = find_framework(CORE, parse_version(wanted), policy)
    assert (folder and folder.name) == chosen


def test_a_shared_framework_is_found_but_is_not_the_application(app, tmp_path):
    file = place(tmp_path / "dotnet" / "shared" / CORE / "10.0.3" / "Toolkit.dll")
    shutil.copy(BUILT / "Rules.runtimeconfig.json", app.parent)
    host = Host(app)
    assert (host.load("TOOLKIT").file.path, names(host), host.warnings) == (file, ["Rules"], [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_package_is_found_in_the_cache(app, tmp_path, encoding):
    write_deps(app, {"runtime": {"lib/net10.0/Toolkit.dll": {}}}, encoding=encoding)
    assert names(Host(app)) == ["Rules"]
    place(tmp_path / "packages" / "toolkit/1.0.0/lib/net10.0/Toolkit.dll")
    assert names(Host(app)) == ["Rules", "Toolkit"]


def test_a_platforms_own_asset_wins(app):
    targets = {
        f"runtimes/{rid}/Toolkit.dll": {"rid": rid, "assetType": "runtime"} for rid in ("plan9", "any")
    }
    write_deps(app, {"runtime": {"lib/Toolkit.dll": {}}, "runtimeTargets": targets})
    files = [place(app.parent / name) for name in ("Toolkit.dll", *targets)]
    assert Host(app).load("Toolkit").file.path == files[-1]


def test_a_self_contained_framework_is_not_the_application(app):
    place(app.parent / "Toolkit.dll")
    assert names(Host(app)) == ["Rules", "Toolkit"]
    write_deps(app, {"runtime": {"Toolkit.dll": {}}}, "runtimepack")
    assert names(Host(app)) == ["Rules"]


def test_a_reference_comes_first(app, tmp_path):
    place(app.parent / "Toolkit.dll")
    other = place(tmp_path / "other" / "Toolkit.dll")
    for reference in (other, other.parent):
        assert Host(app, [reference]).load("Toolkit").file.path == other
