"""A project that was built again, or whose publish failed, never gives a fate that its binary lacks."""

import gzip
import hashlib
import re
import shutil
import subprocess
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from ilfate.builds.publishing import publish_targets

SAMPLE = Path(__file__).parent.parent / "fixtures/fates"
PIVOT = "Release/net10.0/linux-x64"
SIDECARS = ("-p:IlcGenerateMstatFile=true", "-p:IlcGenerateDgmlFile=true")
FAILING_LINK = (
    """<Project><Target Name="Fail" BeforeTargets="LinkNative"><Error Text="no" /></Target></Project>"""
)
# What the sample's source decides, where V2 is not defined.
TRUTH = {
    "Fates.Plain::RemovedInV2": "compiled",
    "Fates.Library::InlinedAcrossAssemblies": "inlined",
    "Fates.Library::Unused": "trimmed",
}


@pytest.fixture(scope="module", params=["plain", "embedded", "sealed"])
def stages(request, sdk_environment, tmp_path_factory):
    """Copies of one project: as published, after a rename and a build, and after a failed link."""
    base = tmp_path_factory.mktemp(request.param)
    root = shutil.copytree(SAMPLE, base / "project")
    (base / "ilfate.targets").write_text(publish_targets(), "utf-8")
    (base / "fail.targets").write_text(FAILING_LINK)
    options = {
        "plain": SIDECARS,
        "embedded": (*SIDECARS, "-p:DebugType=embedded"),
        "sealed": (f"-p:CustomBeforeDirectoryBuildProps={base / 'ilfate.targets'}",),
    }[request.param]

    def after(name, *arguments, status=0):
        command = ["dotnet", *arguments, "App", "-c", "Release", "-r", "linux-x64", "--disable-build-servers"]
        done = subprocess.run([*command, *options], cwd=root, env=sdk_environment, capture_output=True)
        assert done.returncode == status, done.stdout
        return shutil.copytree(root, base / name)

    published = after("published", "publish", *(("-o", "App/out") if request.param == "plain" else ()))
    for source in (root / "App/Program.cs", root / "Lib/Lib.cs"):
        source.write_text(source.read_text("utf-8").replace("InlinedAcrossAssemblies", "Renamed"), "utf-8")
    rebuilt = after("rebuilt", "build")
    for source in ("App/Program.cs", "Lib/Lib.cs"):
        shutil.copyfile(SAMPLE / source, root / source)
    hook = f"-p:CustomAfterMicrosoftCommonTargets={base / 'fail.targets'}"
    failed = after("failed", "publish", "-p:SampleVariant=V2", hook, status=1)
    # The response files name the first place, so that must not answer for the copies.
    shutil.rmtree(root)
    return SimpleNamespace(kind=request.param, published=published, rebuilt=rebuilt, failed=failed)


def places(project):
    return [
        path
        for path in (project / "App", project / "App/out", project / f"App/bin/{PIVOT}/publish")
        if any(path.glob("Fates*"))
    ]


def fates(run, build, *patterns):
    """Return None if the command refuses."""
    result = run("methods", build, *patterns, "--json")
    if result.status:
        assert result.refusal(result.status)
        return None
    return {
        f"{each['type']}::{each['name']}": each["probably"] or each["fate"] for each in result.json["methods"]
    }


def test_an_untouched_build_is_used_whole(stages, run):
    for place in places(stages.published):
        assert fates(run, place).items() >= TRUTH.items()
        assert "ignored" not in run("methods", place).err


@pytest.mark.parametrize("stage", ["rebuilt", "failed"])
def test_later_files_change_no_fate(stages, run, stage):
    for place in places(getattr(stages, stage)):
        found = fates(run, place)
        if stages.kind == "sealed":
            assert found.items() >= TRUTH.items()
        assert "Fates.Library::Renamed" not in (found or {})
        for name, fate in TRUTH.items():
            assert (found or {}).get(name, "absent") in (fate, "absent")
        regex = fates(run, place, "System.Text.RegularExpressions!*") or {}
        assert set(regex.values()) <= {"trimmed", "absent", "bodiless"}


def test_an_archive_holds_no_mixture(stages, run, tmp_path):
    for only in ((), ("--only", "sizes"), ("--only", "symbols")):
        archive = tmp_path / f"{len(list(tmp_path.iterdir()))}.zip"
        if run("pack", stages.failed / "App", "-o", archive, *only).status:
            assert stages.kind != "sealed"
            continue
        with zipfile.ZipFile(archive) as packed:
            sidecars = [name for name in packed.namelist() if name.endswith((".mstat", ".xml"))]
            assert not [name for name in sidecars if b"RegexInterpreter" in packed.read(name)]


@pytest.mark.parametrize("name", ["Fates.scan.dgml.xml", "Fates.codegen.dgml.xml", "Fates.mstat"])
def test_a_file_of_a_larger_build_is_left_out_or_refused(stages, run, tmp_path, name):
    # With a record, no fate needs the codegen log.
    project = shutil.copytree(
        stages.published, tmp_path / "project", ignore=shutil.ignore_patterns("*.record")
    )
    larger = stages.failed / f"App/obj/{PIVOT}/native" / name
    option = "--mstat" if name.endswith("mstat") else "--graph"
    assert "another build" in run("methods", project / "App", option, larger).refusal()
    for path in project.rglob(name):
        shutil.copyfile(larger, path)
    for path in project.rglob(f"{name}.gz"):
        path.write_bytes(gzip.compress(larger.read_bytes(), 1))
    assert re.search(rf"{name}(\.gz)?: from another build", run("methods", project / "App").err)
    regex = fates(run, project / "App", "System.Text.RegularExpressions!*")
    assert set(regex.values()) <= {"trimmed", "absent", "bodiless"}


@pytest.mark.parametrize("stages", ["sealed"], indirect=True)
def test_the_seal_has_each_files_digest(stages):
    folder = stages.published / f"App/obj/{PIVOT}/ilfate"
    seal = folder / "Fates.ilfate.sha256"
    files = [path for path in folder.rglob("*") if path.is_file() and path != seal]
    digests = {
        (hashlib.sha256(path.read_bytes()).hexdigest(), path.relative_to(folder).as_posix()) for path in files
    }
    lines = seal.read_text().splitlines()
    assert {(line[:64].lower(), line[66:]) for line in lines if not line.startswith("#")} == digests
    logs = list(folder.with_name("native").glob("*.dgml.xml"))
    assert len(logs) == 2
    for log in logs:
        assert gzip.decompress((folder / f"{log.name}.gz").read_bytes()) == log.read_bytes()
        assert f"# {hashlib.sha256(log.read_bytes()).hexdigest().upper()}  {log.name}" in lines
