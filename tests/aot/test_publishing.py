"""Every test of a real publish is here, so that a run with a worker for each file publishes once."""

import gzip
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

import ilfate.builds.publishing
from ilfate.base.files import DiskFile
from ilfate.base.gzips import unpacked
from ilfate.build import open_build
from ilfate.builds.publishing import publish_targets
from ilfate.formats.dgml import Dgml
from ilfate.queries.why.causes import retained_sizes
from ilfate.queries.why.explain import explain
from tests.aot.test_why import GROWTH, MAIN, grown_items
from tests.truth import addresses, assert_true, read_tsv

SIDECARS = {
    "Fates.mstat",
    "Fates.scan.dgml.xml.gz",
    "Fates.codegen.dgml.xml.gz",
    "Fates.ilfate.warnings",
    "Fates.ilc.rsp",
    "Fates.ilfate.sha256",
    "Fates.ilfate.record",
}
IL = {"il/Fates.dll", "il/Fates.pdb", "il/Fates.Lib.dll", "il/Fates.Lib.pdb"}
NATIVE = "App/obj/Release/net10.0/linux-x64/native"
COLLECTED = "App/obj/Release/net10.0/linux-x64/ilfate"
_ARGUMENTS = ("App", "-r", "linux-x64", "--disable-build-servers", "-p:SampleVariant=V2")
_OWN_HOOK = """<Project><Target Name="Own" AfterTargets="Publish">
<Message Importance="high" Text="the project's own hook ran" /></Target></Project>"""
_SECOND_USER = """
internal static class Store
{
    [MethodImpl(NoInlining)]
    public static bool Load(string text) => System.Text.RegularExpressions.Regex.IsMatch(text, "^c+$");
}
"""


@pytest.fixture(scope="module")
def published(shared, sdk_environment, spawn, tmp_path_factory):
    """The sample with its use of `Regex` and without `PublishAot`, after `ilfate publish`.

    `folder` is a copy of the collected folder; `root` is the project's, which later fixtures change.
    """
    base = tmp_path_factory.mktemp("published")
    root = base / "the sample é"
    shutil.copytree(shared / "samples/fates", root)
    (root / "own.targets").write_text(_OWN_HOOK)
    hook = "<CustomAfterMicrosoftCommonTargets>$(MSBuildThisFileDirectory)own.targets</CustomAfterMicrosoftCommonTargets>"  # noqa: E501
    props = (shared / "samples/Directory.Build.props").read_text()
    (root / "Directory.Build.props").write_text(props.replace("<Nullable>", f"{hook}<Nullable>"))

    project = root / "App/Fates.csproj"
    project.write_text(re.sub("<PublishAot.*", "", project.read_text()))
    unpublished = project.read_bytes()

    def publish(*options):
        result = spawn("publish", *options, "--", *_ARGUMENTS, cwd=root, env=sdk_environment)
        assert result.status == 0, result.out + result.err
        return result

    result = publish()
    folder = shutil.copytree(root / COLLECTED, base / "collected")
    return SimpleNamespace(root=root, folder=folder, project=unpublished, result=result, publish=publish)


@pytest.fixture(scope="module")
def republished(published, sdk_environment):
    """Three more publishes. `folder` is by dotnet alone, once `Store::Load` uses `Regex` too."""
    root = published.root
    unchanged = published.publish()
    (root / NATIVE / "Fates.mstat").write_bytes(b"left by another build")
    after_damage = published.publish()
    restored = (root / COLLECTED / "Fates.mstat").read_bytes()

    source = root / "App/Program.cs"
    text = source.read_text("utf-8").replace("Growth.Run(args);", 'Growth.Run(args); Store.Load("c");')
    source.write_text(text + _SECOND_USER, "utf-8")
    (root / "printed.targets").write_text(publish_targets(), "utf-8")
    folder = shutil.copytree(published.folder, root.parent / "twice")
    as_older_releases_wrote(folder)
    (folder / "notes.txt").touch()
    (folder / "il/Mine.dll").touch()
    hook = f"-p:CustomBeforeDirectoryBuildProps={root / 'printed.targets'}"
    command = ["dotnet", "publish", *_ARGUMENTS, "-p:PublishAot=true", hook, f"-p:IlfateOutputPath={folder}"]
    subprocess.run(command, cwd=root, env=sdk_environment, check=True)
    return SimpleNamespace(folder=folder, unchanged=unchanged, after_damage=after_damage, restored=restored)


def as_older_releases_wrote(folder):
    """Unpack the logs, and leave only their plain forms in the seal."""
    for packed in folder.glob("*.gz"):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
        packed.unlink()
    seal = folder / "Fates.ilfate.sha256"
    seal.write_text(re.sub(r"(?m)^# |^.*\.gz\n", "", seal.read_text()))
    return folder


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_it_collects_a_build_without_editing_the_project(published):
    folder = published.folder
    assert files_in(folder) == {"Fates", "Fates.dbg"} | SIDECARS | IL
    assert Dgml(unpacked(DiskFile(folder / "Fates.scan.dgml.xml.gz")).buffer).is_full
    assert (published.root / "App/Fates.csproj").read_bytes() == published.project
    assert "Fates.csproj does not set PublishAot" in published.result.out
    assert "Generating native code" in published.result.out
    assert subprocess.check_output([folder / "Fates"], text=True) == "done True\n"


def test_the_folder_is_a_fraction_of_what_it_holds(published):
    stored = sum((published.folder / name).stat().st_size for name in SIDECARS if name.endswith(".gz"))
    assert stored * 8 < sum(len(gzip.decompress(log.read_bytes())) for log in published.folder.glob("*.gz"))


def test_every_form_of_the_logs_gives_the_same_answer(published, run, tmp_path):
    def answer(build, *options):
        result = run("why", build, GROWTH, "--json", *options)
        assert result.json["warnings"] == []
        return result.json["paths"], result.json["saving"]

    older = as_older_releases_wrote(shutil.copytree(published.folder, tmp_path / "older"))
    expected = answer(older)
    packed = published.folder / "Fates.scan.dgml.xml.gz"
    assert answer(published.folder) == answer(packed) == answer(older, "--graph", packed) == expected
    assert answer(published.folder, "--graph", older / "Fates.scan.dgml.xml") == expected
    assert answer(shutil.make_archive(tmp_path / "uploaded", "zip", published.folder)) == expected
    assert run("pack", published.folder, "-o", tmp_path / "packed.zip").status == 0
    assert answer(tmp_path / "packed.zip") == expected


def test_the_projects_own_hook_still_runs(published):
    assert "the project's own hook ran" in published.result.out


def test_inlined_into_is_where_the_markers_are(published, oracle, shared):
    methods = oracle("ildump", *published.folder.glob("il/*.dll"))
    command = [sys.executable, shared / "tools/truth.py", published.folder / "Fates"]
    truth = published.root / "truth.tsv"
    truth.write_bytes(subprocess.check_output(command, input="\n".join(map("\t".join, methods)).encode()))
    index = open_build(published.folder).index
    assert_true(index, truth)
    inlined = [row for row in read_tsv(truth) if row["type"] != "Fates.Folded"]
    assert sum(bool(row["inlined_in"]) for row in inlined) >= 5
    for row in inlined:
        holders = {index.find_by_address(address).identity for address in addresses(row["inlined_in"])}
        assert set(index.find(row["assembly"], int(row["token"], 16)).inlined_into) == holders, row


def test_stale_sidecars_are_remade_and_fresh_ones_are_not(published, republished):
    assert "Generating native code" not in republished.unchanged.out
    assert "Generating native code" in republished.after_damage.out
    assert republished.restored == (published.folder / "Fates.mstat").read_bytes()


def test_the_printed_targets_work_with_dotnet_alone(published, republished):
    assert files_in(republished.folder) == {"Fates", "Fates.dbg", "notes.txt", "il/Mine.dll"} | SIDECARS | IL
    assert open_build(republished.folder).index.select("InlinedTwoDeep")[0].fate == "inlined"


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ("<OutputType>Exe</OutputType>", "true"),
        ("<OutputType>Exe</OutputType><PublishAot>false</PublishAot>", "false"),
        ("<OutputType>Exe</OutputType><PublishReadyToRun>true</PublishReadyToRun>", ""),
        ("<OutputType>Library</OutputType>", ""),
        ("<OutputType>WinExe</OutputType><UseWindowsForms>true</UseWindowsForms>", ""),
        ("<OutputType>WinExe</OutputType><UseWPF>true</UseWPF>", ""),
    ],
)
def test_only_a_program_that_names_no_way_to_publish_is_given_aot(
    sdk_environment, tmp_path, properties, expected
):
    group = f"<PropertyGroup><TargetFramework>net10.0</TargetFramework>{properties}</PropertyGroup>"
    (project := tmp_path / "App.csproj").write_text(f'<Project Sdk="Microsoft.NET.Sdk">{group}</Project>')
    folder = Path(ilfate.builds.publishing.__file__).parent
    command = ["dotnet", "msbuild", project, "-getProperty:PublishAot"]
    command += [f"-p:CustomBeforeDirectoryBuildProps={folder / 'ilfate.targets'}"]
    command += [f"-p:_IlfateDefaults={folder / 'aot_by_default.targets'}"]
    assert subprocess.check_output(command, env=sdk_environment, text=True).strip() == expected


def test_a_failure_of_dotnet_is_passed_through(sdk, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run("publish", "--", "--disable-build-servers")
    assert result.status == 1
    assert "MSB1003" in result.out


@pytest.fixture
def fake_dotnet(tmp_path, monkeypatch):
    """Stand in for `dotnet` with a script that prints its arguments and exits as it is told to."""
    script = tmp_path / "fake.py"
    script.write_text("import os, sys; print(*sys.argv[1:], sep='\\n'); sys.exit(int(os.environ['STATUS']))")
    popen = subprocess.Popen
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(
        subprocess, "Popen", lambda command, **more: popen([sys.executable, script, *command[1:]], **more)
    )
    monkeypatch.setenv("STATUS", "0")


def test_arguments_and_status_pass_through(fake_dotnet, run, monkeypatch):
    monkeypatch.setenv("STATUS", "7")
    result = run("publish", "--", "My App", "-o", "out", "--no-record")
    assert result.status == 7
    assert result.out.splitlines()[-4:] == ["My App", "-o", "out", "--no-record"]
    assert "IlfateRecord" not in result.out


def test_a_project_that_is_not_compiled_ahead_of_time_is_pointed_out(fake_dotnet, run):
    result = run("publish")
    assert result.status == 0
    assert "PublishAot" in result.err


def test_a_hook_that_the_user_has_taken_is_left_alone(fake_dotnet, run):
    out = run("publish", "--", "-p:custombeforedirectorybuildprops=mine.props").out
    assert out.lower().count("custombeforedirectorybuildprops") == 1
    assert "ilfate.targets" in out


def test_a_missing_sdk_is_one_line(run, monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    monkeypatch.delenv("DOTNET_ROOT", raising=False)
    assert "install the .NET SDK" in run("publish").refusal()


def test_the_targets_file_is_printed_without_dotnet(run, monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    printed = run("publish", "--print-targets").out
    assert printed == publish_targets()
    assert ElementTree.fromstring(printed).tag == "Project"


def test_it_ends_with_the_size_summary(published):
    summary = published.result.out.partition("own hook ran")[2]
    assert "System.Text.RegularExpressions" in summary
    assert published.result.err == ""


def test_a_full_graph_gives_several_paths(published):
    paths = explain(open_build(published.folder), "Fates.Probe::Hit", paths=5).paths
    assert len({path[-2].name for path in paths}) == 5


def test_the_saving_is_near_what_the_build_without_it_saves(published, corpus):
    real = (published.folder / "Fates").stat().st_size - next(
        corpus("fates-net10").rglob("Fates")
    ).stat().st_size
    saving = explain(open_build(published.folder), GROWTH).saving
    assert saving.estimate == pytest.approx(real, rel=0.2)
    deltas = grown_items(open_build(corpus("fates-net10")), open_build(published.folder))[1]
    assert saving.itemised == pytest.approx(deltas.sum(), rel=0.2)


def test_the_saving_falls_to_almost_nothing_with_a_second_user(run, republished):
    saving = explain(open_build(republished.folder), GROWTH).saving
    assert saving.estimate < 0.01 * 500_000
    assert saving.also_kept_by[0].name == "Fates.Store::Load(string)"
    assert re.search(r"also kept by +Fates.Store::Load", run("why", republished.folder, GROWTH).out)
    paths = explain(open_build(republished.folder), "System.Text.RegularExpressions").paths
    assert {path[1].name for path in paths} == {GROWTH, "Fates.Store::Load(string)"}


def test_retained_sizes_rank_own_methods_as_why_estimates_them(published):
    build = open_build(published.folder)
    ranked = retained_sizes(build)
    assert [row.name for row in ranked[:2]] == [MAIN, GROWTH]
    assert all(row.method.assembly in ("Fates", "Fates.Lib") for row in ranked)
    for row in ranked[::4]:
        saving = explain(build, f"{row.method.assembly}!{row.name}").saving
        assert (row.itemised, row.estimate) == (saving.itemised, saving.estimate), row.name
        assert row.own <= row.itemised


def test_retained_ranks_own_methods_from_a_full_graph(run, published, corpus):
    rows = run("size", published.folder, "--retained", "--json").json["rows"]
    assert [row["name"] for row in rows[:2]] == [
        "Fates.Program::Main(string[])",
        "Fates.Growth::Run(string[])",
    ]
    assert "Growth::Run" in run("size", published.folder, "Fates.Growth::*", "--retained").out
    assert "ilfate publish" in run("size", corpus("fates-net10-v2"), "--retained").refusal()


def test_a_program_of_one_file_is_found_from_its_source(sdk, spawn, run, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    (folder := tmp_path / "größe").mkdir()
    (tmp_path / "data").mkdir()
    (folder / "app.cs").write_text("Console.WriteLine(1); static class Spare { static void Never() { } }")
    arguments = "app.cs", "-r", "linux-x64", "--disable-build-servers", "-p:NuGetAudit=false"
    assert spawn("publish", "--", *arguments, cwd=folder).status == 0
    for build in (folder, folder / "app.cs", folder / "artifacts/app", folder / "artifacts/app/app"):
        assert run("methods", build, "Never", "--expect", "trimmed").status == 0
    (folder / "other.cs").touch()
    assert "ilfate publish other.cs" in run("methods", folder / "other.cs").refusal()
