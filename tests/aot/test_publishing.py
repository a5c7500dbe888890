import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import ilfate.aot.publishing
from ilfate.base.files import DiskFile
from ilfate.formats.dgml import Dgml
from tests.aot.conftest import NATIVE

SIDECARS = {"Fates.mstat", "Fates.scan.dgml.xml", "Fates.codegen.dgml.xml", "Fates.ilc.rsp"}
IL = {"il/Fates.dll", "il/Fates.pdb", "il/Fates.Lib.dll", "il/Fates.Lib.pdb"}


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_it_collects_a_build_without_editing_the_project(published):
    folder = published.folder
    assert files_in(folder) == {"Fates", "Fates.dbg", "Fates.noinline.mstat"} | SIDECARS | IL
    assert Dgml(DiskFile(folder / "Fates.scan.dgml.xml").buffer).is_full
    assert (published.root / "App/Fates.csproj").read_bytes() == published.project
    assert "Fates.csproj does not set PublishAot" in published.result.out
    assert "Generating native code" in published.result.out
    assert subprocess.check_output([folder / "Fates"], text=True) == "done True\n"


def test_the_projects_own_hook_still_runs(published):
    assert "the project's own hook ran" in published.result.out


def test_the_second_compilation_has_bodies_for_what_was_inlined(published, oracle):
    def has_body(name):
        return any("InlinedTwoDeep" in "".join(row) for row in oracle("mstatdump", published.folder / name))

    assert has_body("Fates.noinline.mstat")
    assert not has_body("Fates.mstat")


def test_stale_sidecars_are_remade_and_fresh_ones_are_not(published, republished):
    assert "Generating native code" not in republished.unchanged.out
    assert "Generating native code" in republished.after_damage.out
    assert republished.restored == (published.folder / "Fates.mstat").read_bytes()


def test_the_printed_targets_work_with_dotnet_alone(published, republished):
    assert files_in(republished.folder) == {"Fates", "Fates.dbg", "notes.txt"} | SIDECARS | IL
    assert not (published.root / NATIVE / "Fates.noinline.mstat").exists()


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ("<OutputType>Exe</OutputType>", "true"),
        ("<OutputType>Exe</OutputType><PublishAot>false</PublishAot>", "false"),
        ("<OutputType>Exe</OutputType><PublishReadyToRun>true</PublishReadyToRun>", ""),
        ("<OutputType>Library</OutputType>", ""),
    ],
)
def test_only_a_program_that_names_no_way_to_publish_is_given_aot(
    sdk_environment, tmp_path, properties, expected
):
    group = f"<PropertyGroup><TargetFramework>net10.0</TargetFramework>{properties}</PropertyGroup>"
    (project := tmp_path / "App.csproj").write_text(f'<Project Sdk="Microsoft.NET.Sdk">{group}</Project>')
    folder = Path(ilfate.aot.publishing.__file__).parent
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
    monkeypatch.setattr(subprocess, "Popen", lambda command: popen([sys.executable, script, *command[1:]]))
    monkeypatch.setenv("STATUS", "0")


def test_arguments_and_status_pass_through(fake_dotnet, run, monkeypatch):
    monkeypatch.setenv("STATUS", "7")
    result = run("publish", "--", "My App", "-o", "out", "--prove-inlining")
    assert result.status == 7
    assert result.out.splitlines()[-4:] == ["My App", "-o", "out", "--prove-inlining"]
    assert "IlfateProveInlining" not in result.out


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
    assert printed == ilfate.aot.publishing.publish_targets()
    assert ElementTree.fromstring(printed).tag == "Project"


def test_it_ends_with_the_size_summary(published):
    summary = published.result.out.partition("own hook ran")[2]
    assert "System.Text.RegularExpressions" in summary
    assert published.result.err == ""


def test_the_folder_is_a_build_in_which_inlining_is_proven(published, run):
    [method] = run("methods", published.folder, "InlinedAcrossAssemblies", "--json").json["methods"]
    assert method["fate"] == "inlined"
    assert "proven" in method["evidence"][0]["detail"]
