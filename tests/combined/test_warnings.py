"""`warnings` on build logs. The lines have the shapes that the analyser, ILC and ILLink print."""

import json
import random
import re

import pytest

from ilfate.formats.build_log import read_warnings
from tests.fuzzing import SCALE, mutate

REASON = "Unrecognized value passed to the parameter 'typeName' of method 'System.Type.GetType(String)'."
LOG = f"""\
  Determining projects to restore...
/src/Dep.cs(5,71): warning IL2057: {REASON} [/src/App.csproj]
/src/Dep.cs(40,9): warning IL2057: {REASON} [/src/App.csproj]
/src/Dep.cs(5): Trim analysis warning IL2057: Dep.Api.Make(Int32): {REASON} [/src/App.csproj]
ILC : AOT analysis warning IL3050: Pack.Inner.<>c.<Create>b__7_0(): \
Using member 'System.Type.MakeGenericType(Type[])' which has 'X'. [/src/App.csproj]
/nuget/Old.dll : warning IL2104: Assembly 'Old' produced trim warnings. [/src/App.csproj]
/src/Dep.cs(5): Trim analysis warning IL2057: Dep.Api.Make(Int32): {REASON} [/src/App.csproj]
  App -> /src/bin/publish/
"""


@pytest.fixture
def ask(run, tmp_path):
    def call(text, *options, encoding="utf-8"):
        (tmp_path / "build.log").write_text(text, encoding, newline="")
        return run("warnings", tmp_path / "build.log", *options)

    return call


def test_repeats_are_merged_and_dead_code_is_set_apart(ask):
    listed = [
        (each["code"], each["origin"]["line"], each["gone"]) for each in ask(LOG, "--json").json["warnings"]
    ]
    assert listed == [
        ("IL2057", 40, True),
        ("IL2057", 5, None),
        ("IL3050", None, None),
        ("IL2104", None, None),
    ]
    assert ask(LOG).out.startswith("build.log: 3 warnings, from 1 line of your code\n")


@pytest.mark.parametrize(
    "prefix", ["2>", "#12 3.45 ", "2031-01-01T10:00:00.123Z ##[warning]", "\x1b[33;1m    "]
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_log_as_ci_and_windows_save_it(ask, prefix, encoding):
    saved = "".join(f"{prefix}{line}\r\n" for line in LOG.splitlines())
    assert ask(saved, "--json", encoding=encoding).json == ask(LOG, "--json").json


def test_a_baseline_survives_moved_lines_and_fails_on_a_new_warning(ask, tmp_path):
    known = tmp_path / "known.json"
    assert ask(LOG, "-o", known).status == 0
    moved = LOG.replace("cs(5", "cs(15").replace("b__7_0", "b__9_1")
    assert ask(moved, "--baseline", known).status == 0
    second = moved + f"/src/Dep.cs(16): Trim analysis warning IL2057: Dep.Api.Make(Int32): {REASON}\n"
    result = ask(second, "--baseline", known, "--format", "msbuild")
    assert (result.status, result.out) == (
        1,
        f"/src/Dep.cs(16): error IL2057: Dep.Api.Make(Int32): {REASON}\n",
    )
    assert ask(second, "--baseline", known, "--update-baseline").status == 0
    assert ask(second, "--baseline", known).status == 0
    known.write_text("[]")
    assert "not a baseline" in ask(LOG, "--baseline", known).refusal()


def test_sarif_has_relative_places(ask, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [found] = json.loads(ask(LOG.replace("/src/Dep", str(tmp_path / "a b/Dep")), "--format", "sarif").out)[
        "runs"
    ]
    assert [rule["id"] for rule in found["tool"]["driver"]["rules"]] == ["IL2057", "IL2104", "IL3050"]
    places = [each["physicalLocation"] for result in found["results"] for each in result["locations"]]
    assert places == [{"artifactLocation": {"uri": "a%20b/Dep.cs"}, "region": {"startLine": 5}}]


def test_no_warnings_is_said_only_of_a_build(ask, run, corpus):
    assert ask("  App -> /src/bin/App.dll\n").out == "build.log: no warnings\n"
    assert "not the log of a build" in ask("error CS1002: ; expected\n").refusal()
    assert "ilfate publish" in run("warnings", corpus("fates-net10")).refusal()


def test_any_order_of_lines_gives_the_same_keys(ask):
    lines, keys = LOG.splitlines(keepends=True), sorted(ask(LOG, "--json").json["keys"])
    for seed in range(5):
        random.Random(seed).shuffle(lines)
        assert sorted(ask("".join(lines), "--json").json["keys"]) == keys


def test_damage_to_a_log_loses_only_the_lines_that_it_hits():
    lines = [line for line in LOG.splitlines() if " IL" in line]
    for seed in range(200 * SCALE):
        text = mutate(LOG.encode(), random.Random(seed), [(0, len(LOG))]).decode(errors="replace")
        intact = {re.search(r"IL\d+", line)[0] for line in lines if line in text.splitlines()}
        assert intact <= {each.code for each in read_warnings(text)}, seed
