import csv
import io
import subprocess

import pytest
from msgspec.structs import replace

import ilfate
from ilfate.formats.ecma335.schema import RID_MASK
from ilfate.managed.resolution import Definition
from ilfate.queries.call_sites import call_sites
from ilfate.queries.calls import call_graph_of
from tests.calls.conftest import RULES

METHOD = {"assembly", "token", "type", "name", "signature"}


def test_json_holds_the_contract(run):
    document = run(
        "calls", RULES, "--json", "--dead", "--why", "Fresh.B::M", "--max-depth", 3, "--max-size", 77
    ).json
    stats = document["stats"]
    assert set(stats) == {
        "config_name",
        "live_classes",
        "live_methods",
        "morphicity",
        "no_preexist",
        "inlined",
    }
    assert stats["config_name"] == "Rules, max depth 3, max size 77"
    assert stats["live_methods"] == len(document["live"]) == document["total_methods"] - len(document["dead"])
    (site,) = (site for site in document["sites"] if site["caller"]["type"] == "Fresh.Case")
    assert set(site["caller"]) == set(site["callee"]) == set(document["live"][0]) == METHOD
    assert [target["type"] for target in site["targets"]] == ["Fresh.A", "Fresh.B"]
    assert (site["preexistent"], site["file"]) == (True, "/src/Rules/Dispatch.cs")
    assert [step["name"] for step in document["paths"][0]["steps"]] == ["Main", "Run", "Site", "M"]


def test_text_says_what_the_figures_mean(run):
    text = run("calls", RULES).out
    for words in ("estimate", "leaves out receivers that do not preexist", "Sealing+Thrice", "Dispatch.cs:"):
        assert words in text
    assert "leaves out" not in run("calls", RULES, "--no-preexistence").out
    assert "Reflection" in run("calls", RULES, "--dead").out
    assert "is not live" in run("calls", RULES, "--why", "DeadHelper").out


def test_every_format_gives_the_same_sites(run):
    document = run("calls", RULES, "--json").json
    rows = list(csv.DictReader(io.StringIO(run("calls", RULES, "--format", "csv").out)))
    assert [int(row["target_count"]) for row in rows] == [len(site["targets"]) for site in document["sites"]]
    classic = run("calls", RULES, "--format", "bloat").out
    for row in document["stats"]["morphicity"]:
        assert f"\n    {row['targets']}\t{row['sites']}\n" in classic
    assert "| Targets |" in run("calls", RULES, "--format", "markdown").out


@pytest.mark.parametrize("flag", ["--root", "--why"])
def test_a_pattern_that_matches_nothing(run, flag):
    assert "Nowhere" in run("calls", RULES, flag, "Nowhere::*").refusal(3)


@pytest.mark.parametrize(
    "arguments", [[], [RULES, "--max-depth", "-1"], [RULES, "--format", "bloat", "--dead"]]
)
def test_bad_usage(run, arguments):
    run("calls", *arguments).refusal()


def test_the_jits_count_stands_beside_the_estimate(run, sdk, sdk_environment, oracle, tmp_path):
    trace = tmp_path / "run.nettrace"
    settings = {
        "DOTNET_EnableEventPipe": "1",
        "DOTNET_EventPipeOutputPath": str(trace),
        "DOTNET_EventPipeConfig": "Microsoft-Windows-DotNETRuntime:0x1018:5",
        "DOTNET_TieredCompilation": "0",
    }
    subprocess.run(["dotnet", RULES], env=sdk_environment | settings, check=True, capture_output=True)
    inlined = sum(row[0] == "inlined" for row in oracle("tracedump", "dump", trace))
    found = run("calls", RULES, "--trace", trace, "--json").json["trace"]
    assert 0 < found["inlined_in_analysed"] < found["inlined"] == inlined
    assert found["compiled"] > 20
    assert (found["not_live"], found["unmatched"]) == ([], 0)
    assert f"{inlined:,}" in run("calls", RULES, "--trace", trace).out


def test_beside_the_aot_compiler(run, corpus, sdk):
    folder = corpus("fates-net10")
    document = run("calls", "--build", folder, "--json").json
    comparison = document["comparison"]
    # The oracle's build, with the inliner off, has a body for all that the compiler found live.
    lines = (folder / "oracle" / "compiled-without-inlining.tsv").read_text()
    assert comparison["only_compiled"] == []
    assert "SetStateMachine" in [method["name"] for method in comparison["only_live"]]
    assert "SetStateMachine" not in lines
    assert comparison["both"] + len(comparison["only_live"]) <= document["stats"]["live_methods"]

    rooted = run("calls", "--build", folder, "--root", "*", "--json").json["comparison"]
    assert len(rooted["only_live"]) == len(comparison["only_live"]) + comparison["neither"]
    assert "trimmed by the compiler" in run("calls", "--build", folder).out


def test_the_stored_calls_of_a_method_are_those_of_the_analysis(bundled, monkeypatch):
    def listed(build, method):
        return call_sites(build, Definition(build.inputs.assembly(method.assembly), method.token & RID_MASK))

    first = ilfate.open_build(bundled("plugins"))
    graph = call_graph_of(first)
    (dispatch,) = graph.sites
    assert [target.type for target in dispatch.targets] == ["Plugins.Handler`1"]
    assert replace(dispatch, position=None) in listed(first, dispatch.caller)

    monkeypatch.delattr("ilfate.queries.calls.call_graph_of")
    second = ilfate.open_build(bundled("plugins"))
    for method in graph.live_methods:
        assert listed(second, method) == graph.sites_in(method)
    assert set(graph.warnings) <= set(second.warnings)


def test_a_ready_to_run_build_finds_the_shared_framework(run, corpus, sdk):
    document = run("calls", "--build", corpus("fates-net10-r2r"), "--json").json
    assert document["missing_references"] == []
    assert document["indirect_calls"] > 0
