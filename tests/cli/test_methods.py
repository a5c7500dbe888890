"""`ilfate methods` as a user runs it."""

import csv
import io
import os
import re
import shutil

import msgspec
import pytest

import ilfate
from ilfate.render.shapes import plain
from tests.truth import addresses, copy_build, read_tsv


def test_json_follows_the_contract(fates, run):
    document = run("methods", fates, "--json").json
    assert (document["schema"], document["command"]) == (1, "methods")
    methods = {(method["assembly"], method["token"]): method for method in document["methods"]}
    assert set(methods) == {(row["assembly"], row["token"]) for row in read_tsv(fates / "oracle/methods.tsv")}
    for row in read_tsv(fates / "oracle/truth.tsv"):
        if row["type"] != "Fates.Folded":
            found = methods[row["assembly"], row["token"]]["symbols"]
            assert [symbol["address"] for symbol in found] == [
                f"{address:#x}" for address in addresses(row["own"])
            ]
    summary, sizes = document["summary"], [method["native_size"] for method in document["methods"]]
    assert sum(summary[key] for key in ("exact", "ambiguous", "mstat_only", "not_in_image")) == len(methods)
    assert sizes == sorted(sizes, reverse=True)
    assert summary["total_correlated_size"] == sum(sizes)
    assert all(method["evidence"] for method in methods.values())


def test_each_fate_is_the_one_that_the_source_arranges(fates, run):
    methods = {(m["type"], m["name"]): m for m in run("methods", fates, "--json").json["methods"]}
    expected = {
        ("Fates.Plain", "InlinedAndCompiled"): "compiled",
        ("Fates.Plain", "InlinedTwoDeep"): "optimized_away",
        ("Fates.Plain", "CalledOnlyByTrimmed"): "trimmed",
        ("Fates.Folded", "Third"): "folded",
        ("Fates.Preinitialised", ".cctor"): "preinitialized",
        ("Fates.InitialisedAtRunTime", ".cctor"): "compiled",
        ("Fates.Shape", "Area"): "bodiless",
        ("Fates.RuntimeProvided", "Invoke"): "bodiless",
        ("Fates.Native", "getpid"): "compiled",
    }
    assert {key: methods[key]["fate"] for key in expected} == expected
    assert methods["Fates.Folded", "Third"]["folded_into"]["name"] == "First"
    assert methods["Fates.Generics", "Echo"]["signature"] == "!!0 <1>(!!0)"
    assert [key for key, method in methods.items() if method["reflectable"]] == [("Fates.Program", "Main")]


def test_text_has_a_summary_and_then_the_largest_method(fates, run):
    result = run("methods", fates, "-n", "3")
    assert re.search(r"^folded +2\b", result.out, re.MULTILINE)
    assert re.search(r"Method *\n.* compiled +0x[0-9a-f]+ +Fates.Program::Main\(string\[\]\)", result.out)
    assert "92 more" in result.out
    assert "Fates.mstat" in result.err
    assert "\x1b" not in result.out


def test_filters_and_orders(fates, run):
    def names(*arguments):
        return [method["name"] for method in run("methods", fates, *arguments, "--json").json["methods"]]

    assert names("Fates.Plain::*", "--fate", "inlined,trimmed", "--sort", "name") == [
        *("CalledOnlyByTrimmed", "Inlined", "InlinedTwoDeep", "Trimmed")
    ]
    assert names("Fates.Crash::Outer", "Main", "--sort", "address") == ["Main", "Outer"]
    assert names("Fates.Folded::*", "--sort", "token") == ["First", "Second", "Third"]


def test_the_framework_is_listed_only_when_asked_for(fates, run):
    def assemblies(*arguments):
        return {method["assembly"] for method in run("methods", fates, *arguments, "--json").json["methods"]}

    assert assemblies("*") == assemblies("Run") == {"Fates", "Fates.Lib"}
    assert assemblies("System.String::Concat") == assemblies("FailFast") == {"System.Private.CoreLib"}
    assert assemblies("System.Console!*") == {"System.Console"}
    assert assemblies("--all") > {"Fates", "System.Console"}


def test_expect(fates, run):
    assert run("methods", fates, "Fates.Plain::Inlined", "--expect", "optimized_away").status == 0
    failed = run("methods", fates, "Fates.Plain::Inlined*", "--expect", "inlined")
    assert failed.status == 1
    assert "Fates.Plain::InlinedAndCompiled() is compiled" in failed.err
    assert "Fates.Plain::Inlined" in run("methods", fates, "Fates.Plain::Inlind", "--expect", "inlined").err
    assert run("methods", fates, "Main", "Nope", "--expect", "compiled").refusal(3)
    assert run("methods", fates, "Main", "--fate", "trimmed", "--expect", "trimmed").status == 3


def test_pooling_can_be_forced(fates, run):
    document = run("methods", fates, "Fates.Overloads::Parse", "--overloads", "pool", "--json").json
    exact = run("methods", fates, "Fates.Overloads::Parse", "--json").json["summary"]["total_correlated_size"]
    assert document["summary"]["ambiguous"] == 9
    assert document["summary"]["total_correlated_size"] == exact
    assert {(method["native_size"], method["shared_candidate_size"]) for method in document["methods"]} == {
        (0, exact)
    }


def test_a_missing_file_is_named_with_its_property(fates, tmp_path, run):
    result = run("methods", copy_build(fates, tmp_path / "build", ["*.dgml.xml"]))
    assert result.err.count("IlcGenerateDgmlFile") == 1
    assert "absent" in result.out


def test_csv_markdown_and_files_hold_all_rows(fates, tmp_path, run):
    count = len(read_tsv(fates / "oracle/methods.tsv"))
    rows = list(csv.DictReader(io.StringIO(run("methods", fates, "--format", "csv").out)))
    assert (len(rows), rows[0]["name"], rows[0]["fate"]) == (count, "Main", "compiled")
    assert run("methods", fates, "-o", tmp_path / "out.md").out == ""
    assert (
        len(re.findall(r"^\|.*`Fates.*::", (tmp_path / "out.md").read_text("utf-8"), re.MULTILINE)) == count
    )


def test_a_pattern_alone_means_the_current_folder(fates, run, monkeypatch):
    monkeypatch.chdir(fates / "App")
    assert len(run("methods", "Fates.Folded::*", "--json").json["methods"]) == 3


@pytest.mark.posix
def test_a_folder_whose_name_is_not_utf_8(fates, tmp_path, run):
    build = copy_build(fates, tmp_path / os.fsdecode(b"gr\xf6\xdfe"))
    assert run("methods", build, "--json").json["build"]["location"].startswith(str(build))


@pytest.mark.parametrize("names", [["Fates.dbg"], ["Fates", "Fates.dbg"]])
@pytest.mark.parametrize("overloads", ["prove", "pool"])
def test_bodies_that_only_symbols_name_are_listed(corpus, tmp_path, run, names, overloads):
    build = corpus("fates-net10-notrace")
    for name in names:
        shutil.copy(next(build.glob(f"**/publish/{name}")), tmp_path)
    methods = run("methods", tmp_path, "--overloads", overloads, "--json").json["methods"]
    listed = {symbol["address"] for method in methods for symbol in method["symbols"]}
    marked = [line.split("\t") for line in (build / "oracle/truth.tsv").read_text("utf-8").splitlines()]
    column = marked[0].index("own")
    assert listed >= {name for row in marked[1:] for name in filter(None, row[column].split(","))}
    assert {method["fate"] for method in methods} == {"compiled"}
    sizes = {row["name"]: row["size"] for row in run("size", tmp_path, "--json").json["rows"]}
    assert sum(m["native_size"] for m in methods if m["assembly"] == "Fates.Lib") == sizes["Fates.Lib"]


def test_json_rows_equal_the_librarys_values(corpus, sdk, run):
    """The command shares work between rows with equal outcomes, which must not show."""
    for entry, pattern in (("fates-net10-folded", "System.Reflection::*"), ("fates-net10-r2r", "*")):
        listing = ilfate.list_methods(ilfate.open_build(corpus(entry)), pattern, sort="token")
        expected = msgspec.json.decode(msgspec.json.encode(list(map(plain, listing.methods))))
        assert run("methods", corpus(entry), pattern, "--sort", "token", "--json").json["methods"] == expected


@pytest.mark.parametrize("command", ["methods", "size"])
def test_a_name_in_the_place_of_the_build_gets_the_right_command(run, command):
    assert f"write 'ilfate {command} . Fates.Circle'" in run(command, "Fates.Circle").refusal()
