"""What the record gives, on the demo. Expected values are read from `fixtures/till/Program.cs`."""

import os
import shutil
import zipfile
from pathlib import Path

import pytest

import ilfate
import ilfate.demo
from ilfate.base.buffer import Buffer
from ilfate.formats.record import read_record
from tests.fuzzing import fuzz

TILL = Path(ilfate.demo.__file__).with_name("till.zip")
RECORD = "Till.ilfate.record"
PROJECT = """<Project Sdk="Microsoft.NET.Sdk">
  <PropertyGroup><OutputType>Exe</OutputType><TargetFramework>net10.0</TargetFramework></PropertyGroup>
</Project>"""
# Only after inlining `Twice` does the compiler see that no Ghost is made.
PROGRAM = """using System.Runtime.CompilerServices;
object kept = Numbers.Twice(1) == 3 ? new Ghost() : args;
System.Console.WriteLine(kept);
return Numbers.Thrice(args.Length);

static class Numbers
{
    public static int Twice(int value) => value * 2;
    /*mark*/ public static int Thrice(int value) => value * 3;
}
class Ghost { public override string ToString() => "boo"; public void Never() { } }
"""


@pytest.fixture
def till(tmp_path, bare_machine):
    zipfile.ZipFile(TILL).extractall(tmp_path / "till")
    return tmp_path / "till"


def test_without_a_record_inlining_is_never_stated(run, till):
    assert run("methods", till, "Money.Times", "--expect", "inlined").status == 0
    (till / RECORD).unlink()
    [method] = run("methods", till, "Money.Times", "--fate", "inlined", "--json").json["methods"]
    assert (method["fate"], method["probably"], method["inlined_into"]) == ("optimized_away", "inlined", None)
    assert run("methods", till, "Money.Times", "--expect", "inlined").status == 1
    assert "ilfate publish" in run("inlining", till).refusal()
    assert "ilfate publish" in run("size", till, "--by", "inlinee").refusal()


def test_a_pattern_is_asked_both_ways(run):
    decisions = run("inlining", TILL, "Receipt.Add(int, Money)", "--json").json["decisions"]
    found = {
        (each["caller"]["name"], each["callee"]["name"], each["inlined"], each["line"]) for each in decisions
    }
    assert found >= {("Add", "Times", True, 41), ("Times", "get_Cents", True, 21), ("Add", "Add", False, 34)}
    assert ("Main", "Add", False, 12) in found


def test_a_verdict_on_a_method_itself_is_no_call(run):
    text = run("inlining", TILL, "Receipt.Print").out
    assert "refused in any caller" in text
    assert "refused Till.Receipt::Print" not in text
    assert "refused Till.BulkDiscount::Apply(Money): unprofitable inline  at Program.cs:51" in text


def test_show_marks_calls_and_finds_inlined_code():
    build = ilfate.open_build(TILL)
    [main] = ilfate.show_methods(build, "Main").methods
    verdicts = {site.callee.name: site.inlined for site in main.call_sites}
    assert (verdicts["Print"], verdicts["Add"], verdicts[".ctor"]) == (False, False, True)
    [code] = ilfate.show_methods(build, "Money.Times").methods[0].inlined_code
    assert (code.body.name, code.line) == ("Till.Receipt::Add(int, Money)", 41)
    assert "imul" in [each.mnemonic for each in code.body.instructions]


def test_inlinees_divide_the_code_and_keep_the_total():
    build = ilfate.open_build(TILL)
    report = ilfate.measure_size(build, by="inlinee")
    assert sum(row.size for row in report.rows) == ilfate.measure_size(build).total
    assert any(row.name.startswith("System.Collections.Generic.List<T>::Add") for row in report.rows)


def test_the_record_of_another_build_is_left_out(till, fates):
    other = shutil.copytree(fates / "App/bin/Release/net10.0/linux-x64/publish", till.parent / "other")
    shutil.copy(next(fates.rglob("*.mstat")), other)
    shutil.copy(till / RECORD, other / "Fates.ilfate.record")
    listing = ilfate.list_methods(ilfate.open_build(other))
    assert "record" not in listing.build.files
    assert any("Fates.ilfate.record" in warning for warning in listing.warnings)


def test_a_newer_record_asks_for_an_upgrade(run, till):
    data = (till / RECORD).read_bytes()
    (till / RECORD).write_bytes(data[:8] + b"\2" + data[9:])
    assert "upgrade ilfate" in run("inlining", till).refusal()


def test_fuzz_the_reader(till):
    def read(data):
        record = read_record(Buffer(data, RECORD))
        for method in range(0, len(record.methods), 17):
            record.arguments(method), record.type_name(method), record.name(method)

    fuzz((till / RECORD).read_bytes(), read, rounds=100)


def test_fuzz_the_questions(till, monkeypatch):
    monkeypatch.setenv("ILFATE_CACHE", "off")

    def ask(data):
        (till / RECORD).write_bytes(data)
        with ilfate.open_build(till) as build:
            ilfate.inlining_of(build)
            ilfate.measure_size(build, by="inlinee")

    fuzz((till / RECORD).read_bytes(), ask, rounds=12)


@pytest.fixture
def publish(run, sdk, tmp_path):
    """Publish a small program, and return what was printed and a copy of the collected folder."""
    (project := tmp_path / "App").mkdir()
    (project / "Ghosts.csproj").write_text(PROJECT)

    def call(name, *options, program=PROGRAM):
        (project / "Program.cs").write_text(program)
        result = run("publish", *options, "--", project, "--disable-build-servers", "-v", "m")
        assert result.status == 0, result.out
        return result.out, shutil.copytree(next(project.rglob("ilfate")), tmp_path / name)

    return call


def fates_in(folder):
    return {each.name: each.fate for each in ilfate.open_build(folder).index.methods}


def test_fates_and_changes_of_inlining(publish, run):
    _, old = publish("old")
    expected = {"Twice": "inlined", "ToString": "eliminated", "Never": "trimmed"}
    assert fates_in(old).items() >= expected.items()
    _, new = publish("new", program=PROGRAM.replace("/*mark*/", "[MethodImpl(MethodImplOptions.NoInlining)]"))
    [change] = run("diff", old, new, "--json").json["inlining"]
    assert (change["callee"]["name"], change["inlined"], change["line"]) == ("Thrice", False, 4)
    assert "noinline" in change["reason"]

    _, unrecorded = publish("unrecorded", "--no-record")
    assert not list(unrecorded.glob("*.record"))
    guesses = {each.name: each.probably for each in ilfate.open_build(unrecorded).index.methods}
    assert (guesses["Twice"], guesses["ToString"]) == ("inlined", "eliminated")


@pytest.mark.parametrize(
    ("compiler", "message"),
    [
        ("exit 1", "could not be built"),
        ("echo 'int unrelated;' > ilfate-recorder.c", "failed with the recorder"),
        ("sed -i s/0x7a8cbc56/0x12345678/ ilfate-recorder.c", "does not know this compiler"),
    ],
)
def test_a_publish_goes_on_without_the_record(publish, tool, tmp_path, monkeypatch, compiler, message):
    (folder := tmp_path / "tools").mkdir()
    for name in ("cc", "gcc", "clang"):
        script = f'case "$*" in *ilfate-recorder*) {compiler};; esac\nexec {tool("gcc")} "$@"\n'
        (folder / name).write_text("#!/bin/sh\n" + script)
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CppCompilerAndLinker", "gcc")
    printed, build = publish("build")
    assert message in printed
    assert fates_in(build)["Twice"] == "optimized_away"


def test_a_publish_goes_on_without_graphs_that_cannot_be_written(publish):
    attribute = r'[System.Runtime.InteropServices.DllImport("a", EntryPoint = "a\u0001")]'
    native = f"{attribute} public static extern void Native();"
    program = PROGRAM.replace("/*mark*/", native).replace("object kept", "Numbers.Native(); object kept")
    printed, build = publish("build", program=program)
    assert "without the graphs" in printed
    assert fates_in(build)["Twice"] == "inlined"
