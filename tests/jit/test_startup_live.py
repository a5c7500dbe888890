"""Callers, generics, two runs and machine code, on real programs. The expected values are in their source."""

import re
import shutil
import struct
import subprocess
from collections import Counter

import psutil
import pytest

from ilfate.jit import ipc
from ilfate.jit.monitor import JitMonitor
from tests.conftest import ROOT

pytestmark = pytest.mark.usefixtures("sdk")
SOURCE = ROOT / "tests/fixtures/startup"


def line_of(text, file=SOURCE / "Program.cs"):
    [number] = [n for n, line in enumerate(file.read_text("utf-8").splitlines(), 1) if text in line]
    return number


@pytest.fixture(scope="module")
def programs(sdk_environment, tmp_path_factory):
    """The sample as IL, precompiled, and with one call added and one method that may not be inlined."""
    folder = shutil.copytree(SOURCE, tmp_path_factory.mktemp("startup") / "größe sample")
    for command in (
        "build -p:DefineConstants=V2 -o v2",
        "publish -p:PublishReadyToRun=true --use-current-runtime --no-self-contained -o r2r",
    ):
        options = ["-c", "Release", "--disable-build-servers"]
        subprocess.run(["dotnet", *command.split(), *options], cwd=folder, env=sdk_environment, check=True)
    [plain] = folder.glob("bin/Release/*/*/Names.dll")
    return {"il": plain, "r2r": folder / "r2r/Names.dll", "v2": folder / "v2/Names.dll"}


@pytest.fixture
def launch(run, programs, tmp_path):
    def call(*options, program="il", arguments=()):
        result = run(
            *options, "--json", "-o", tmp_path / "out", "--", "dotnet", programs[program], *arguments
        )
        result.out = (tmp_path / "out").read_text("utf-8") if (tmp_path / "out").exists() else ""
        return result

    return call


@pytest.mark.parametrize("program", ["il", "r2r"])
def test_time_goes_to_the_line_that_caused_it(launch, run, program, tmp_path):
    report = launch("jit", "--by", "caller", "--save", tmp_path / "t", program=program).json
    calls = [row for row in report["by_caller"] if row["kind"] == "call"]
    rows = {(row["name"], row["line"]): row for row in calls if row["line"] == row["last_line"]}
    # A compiled regex is emitted by the constructor, and jitted at its first use.
    matching = rows["Patterns", line_of("regex.IsMatch")]
    assert "System.Text.RegularExpressions" in [part["assembly"] for part in matching["compiled"]]
    # The runtime's map merges these statements. In optimised code the last is a tail call, with no frame.
    for text in ["new List<Cent>", "new Queue<Cent>"] + ["list.Add"] * (program == "il"):
        assert rows["Tables", line_of(text)]["file"].endswith("Program.cs")
    assert sum(row["compilations"] for row in report["by_caller"]) == report["summary"]["compilations"]
    assert sum(row["time_ms"] for row in report["by_caller"]) == pytest.approx(report["summary"]["time_ms"])
    assert run("jit", tmp_path / "t", "--by", "caller", "--json").json["by_caller"] == report["by_caller"]
    if program == "il":
        assert rows["<Main>$", line_of("Sums.Größe();")]["compilations"] == 1
        assert ("<Main>$", "entry") in [(row["name"], row["kind"]) for row in report["by_caller"]]


def test_a_package_is_not_the_user_s_code(run, corpus, tmp_path):
    program = corpus("ledger-net10") / "bin/Release/net10.0/linux-x64/Ledger.dll"
    run("jit", "--by", "caller", "--save", tmp_path / "t", "--", "dotnet", program, "json")
    rows = run("jit", tmp_path / "t", "--by", "caller", "--json").json["by_caller"]
    assert {row["assembly"] for row in rows} - {None} == {"Ledger"}
    assert "Newtonsoft.Json" in {part["assembly"] for row in rows if row["line"] for part in row["compiled"]}


def test_left_over_generics(launch, programs):
    generics = launch("jit", "--build", programs["r2r"].parent, program="r2r").json["by_generic"]
    found = {
        row["definition"]: [x["arguments"] for x in row["instantiations"]] for row in generics["definitions"]
    }
    assert ["Cent"] in found["System.Collections.Generic.List<T>"]
    assert "Warm.Box<T>" not in found
    [cent] = [row for row in generics["arguments"] if row["argument"] == "Warm.Cent"]
    assert {"System.Collections.Generic.List<T>", "System.Collections.Generic.Queue<T>"} <= {
        *cent["definitions"]
    }


def test_two_runs_of_two_versions(launch, run, tmp_path):
    for program in ("il", "v2"):
        launch("inlining", "--optimize", "--save", tmp_path / program, program=program, arguments=["hot"])
    diff = run("diff", tmp_path / "il", tmp_path / "v2", "Names!*", "--json").json
    assert {(row["name"], row["change"]) for row in diff["methods"]} == {("Tiny", "added"), ("<Main>$", "il")}
    assert [(x["root"]["name"], x["callee"]["name"], x["inlined"]) for x in diff["inlining"]] == [
        ("Hot", "Tiny", False)
    ]
    assert "Now inlined: 1" in run("diff", tmp_path / "v2", tmp_path / "il", "Hot").out


def constants(method):
    """Return the marks in each body of a method."""
    return [re.findall(r"0x5EED000(\w)", "\n".join(body["lines"])) for body in method["bodies"]]


def test_code_for_each_tier(launch):
    [method] = launch("show", "Hot", arguments=["hot"]).json["methods"]
    first, last = method["bodies"][0], method["bodies"][-1]
    assert (first["tier"], last["tier"]) == ("tier0", "tier1")
    assert constants(method) == [["A"]] * len(method["bodies"])
    assert ["Tiny" in "".join(body["lines"]) for body in (first, last)] == [True, False]


@pytest.mark.parametrize(
    ("pattern", "marks"),
    [
        ("Sums.Add(long, long)", "6"),
        ("Warm.Box<int>::Put", "1"),
        ("Box.Lid.Lift", "3"),
        ("Box.Dispose", "2"),
        ("Pick<double>", "4"),
        ("Größe", "7"),
        ("Sums.Later", "9"),
        (f"Program.cs:{line_of('0x5EED0005')}", "5"),
        ("Names", "1123445679"),
    ],
)
def test_our_patterns_choose_the_code(launch, pattern, marks):
    result = launch("show", pattern)
    found = [mark for method in result.json["methods"] for body in constants(method) for mark in body]
    assert ("".join(sorted(found)), result.status) == (marks, 0)


def test_no_code_to_show(launch):
    assert "never called" in launch("show", "Never").refusal(3)
    assert "DOTNET_ReadyToRun=0" in launch("show", "Größe", program="r2r").refusal(3)
    assert launch("show", "Never", arguments=["fail"]).status == 7


@pytest.mark.parametrize("shell", [False, pytest.param(True, marks=pytest.mark.posix)])
def test_a_server_is_reported_on_and_ended_when_the_time_is_up(spawn, programs, shell):
    command = ["sh", "-c", '"$@"; true', "sh"] * shell + ["dotnet", programs["il"], "serve"]
    result = spawn("jit", "--duration", "4", "--budget", "methods=9999", "--", *command)
    assert (result.status, "Größe" in result.err, "passed" in result.err) == (0, True, True), result.err
    pid = int(re.search(r"pid (\d+)", result.out)[1])
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_a_real_trace_without_start_events(run, programs, monkeypatch, tmp_path):
    def without_starts(channel, request):
        """CollectTracing5 can leave out events by id."""
        name = "Microsoft-Windows-DotNETRuntime\0".encode("utf-16-le")
        payload = struct.pack("<IIIQ?IQII", 0, 64, 1, 0, True, 1, request.keywords, 5, len(name) // 2)
        payload += name + struct.pack("<I?II", 0, False, 1, 145)
        return ipc._ask(channel, ipc._message((2, 6), payload), 8)[:8]

    monkeypatch.setattr(ipc, "start_tracing", without_starts)
    environment = {"DOTNET_JitDisasmSummary": "1", "DOTNET_JitStdOutFile": str(tmp_path / "log")}
    with JitMonitor(["dotnet", programs["il"]], environment=environment) as monitor:
        monitor.save(tmp_path / "t")
    sizes = re.findall(r"code size=(\d+)", (tmp_path / "log").read_text("utf-8"))
    report = run("jit", tmp_path / "t", "--recompilations", "--json").json
    assert Counter(row["native_size"] for row in report["compilations"]) == Counter(map(int, sizes))
    assert len(sizes) > 20
    assert report["summary"]["time_ms"] is None
