"""Expected chains and lines come from the samples' source, and expected sizes from other builds."""

import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

from ilfate.base.errors import InputError
from ilfate.build import open_build
from ilfate.builds.manifest import Role
from ilfate.queries.size.diff import diff_builds
from ilfate.queries.why.causes import retained_sizes
from ilfate.queries.why.compiled_fates import fates_of, in_codegen_log
from ilfate.queries.why.explain import explain
from tests.fuzzing import fuzz

MAIN = "Fates.Program::Main(string[])"
GROWTH = "Fates.Growth::Run(string[])"


@pytest.fixture(scope="module")
def line_of(corpus):
    """Return the number of the one line of the fates sample that holds a text."""
    lines = (corpus("fates-net10") / "App/Program.cs").read_text("utf-8").splitlines()

    def find(text):
        [number] = [number for number, line in enumerate(lines, 1) if text in line]
        return number

    return find


@pytest.fixture(scope="module")
def fates(corpus):
    return open_build(corpus("fates-net10"))


def names(path):
    return [step.name for step in path]


def only(folder, tmp_path, *patterns):
    """Return a folder with copies of some of a build's files."""
    for pattern in patterns:
        shutil.copy(next(folder.rglob(pattern)), tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "entry",
    ["net8", "net9", "net10", "net11", "net10-win", "net10-mac", "net10-arm64", "net10-debug"],
)
def test_an_override_shows_both_halves_of_its_reason(run, corpus, line_of, entry):
    [path] = run("why", corpus(f"fates-{entry}"), "Fates.Circle::Area", "--json").json["paths"]
    main, circle, area = path["steps"]
    assert [step["name"] for step in path["steps"]] == [MAIN, "Fates.Circle", "Fates.Circle::Area()"]
    assert main["file"].endswith("Program.cs")
    assert main["line"] == line_of("new Circle()")
    assert (main["also"], circle["also"], circle["line"]) == (None, None, None)
    assert area["reason"] == "Virtual method"
    assert area["also"] == "Fates.Shape::Area is called in Fates.Program::Measure(Shape)"
    assert area["also_line"] == line_of("shape.Area()")


def test_inlined_steps_are_marked_and_each_has_the_line_of_its_call(fates, line_of):
    answer = explain(fates, "Fates.Plain::InlinedTwoDeep")
    assert not answer.in_image
    assert [(step.name, step.probably or step.fate, step.position.line) for step in answer.paths[0]] == [
        (MAIN, "compiled", line_of("Plain.Inlined();")),
        ("Fates.Plain::Inlined()", "inlined", line_of("0x5EED0102")),
        ("Fates.Plain::InlinedTwoDeep()", "inlined", line_of("0x5EED0103")),
    ]


def test_the_line_is_that_of_the_very_overload(fates, line_of):
    [path] = explain(fates, "Fates.Overloads::Parse(ref int)").paths
    assert path[0].position.line == line_of("Overloads.Parse(ref n)")


def test_every_method_with_code_has_a_chain_from_main_whose_names_paste_back(fates):
    compiled = [one.identity for one in fates.index.methods if one.fate == "compiled"]
    assert len(compiled) > 50
    for method in compiled:
        answer = explain(fates, f"{method.assembly}!{method}")
        [path] = answer.paths
        assert (path[0].name, path[-1].method) == (MAIN, method)
        for step in path[1:-1]:
            assert step.kind == "virtual_call" or explain(fates, step.name).name


def test_bookkeeping_is_hidden_unless_asked_for(run, corpus):
    plain = run("why", corpus("fates-net10"), "Fates.Plain::Compiled").out
    everything = run("why", corpus("fates-net10"), "Fates.Plain::Compiled", "--all-nodes").out
    assert "StartupCodeMain" in everything
    assert "StartupCodeMain" not in plain


@pytest.mark.parametrize(
    ("name", "fate"),
    [("Trimmed", "trimmed"), ("Fates.Preinitialised::.cctor", "preinitialized"), ("Declared", "bodiless")],
)
def test_a_method_that_is_not_there_gets_its_fate(run, corpus, name, fate):
    result = run("why", corpus("fates-net10"), name, "--json")
    assert (result.status, result.json["fate"], result.json["paths"]) == (0, fate, [])
    assert fate in run("why", corpus("fates-net10"), name).out


@pytest.mark.parametrize(
    ("name", "existing"),
    [
        ("Fates.Box<Money>", ["Fates.Box<__Canon>", "Fates.Box<int>", "Fates.Box<string>"]),
        ("Box<long>::Put", ["Fates.Box<__Canon>::Put(T)", "Fates.Box<int>::Put(T)"]),
        ("Echo<long>", [f"Fates.Generics::Echo<{argument}>(T)" for argument in ("__Canon", "double", "int")]),
        ("NeverInstantiated<int>", []),
    ],
)
def test_a_missing_instantiation_lists_those_that_exist(fates, name, existing):
    answer = explain(fates, name)
    assert (answer.in_image, list(answer.instantiations), answer.paths) == (False, existing, ())


@pytest.mark.parametrize(
    ("name", "call"),
    [("Echo<double>", "Echo(1.5)"), ("Echo<string>", 'Echo("text")'), ("Fates.Box<string>", "Box<string>()")],
)
def test_an_instantiation_is_traced_to_its_own_use(fates, line_of, name, call):
    answer = explain(fates, name)
    assert answer.in_image
    assert answer.paths[0][0].position.line == line_of(call)


def test_an_instantiation_on_shared_code_is_the_users_own(fates, line_of):
    step = explain(fates, "Echo<string>").paths[0][-1]
    assert (step.own, step.line) == (True, line_of("T Echo<T>"))


@pytest.mark.parametrize(
    ("text", "kind", "name"),
    [
        ("Fates", "assembly", "Fates"),
        ("fates.lib!*", "assembly", "Fates.Lib"),
        ("Fates::*", "namespace", "Fates"),
        ("System.Runtime.CompilerServices", "namespace", "System.Runtime.CompilerServices"),
        ("Circle", "type", "Fates.Circle"),
        ("Fates.Box<T>", "type", "Fates.Box<T>"),
        ("Fates.Plain.Compiled", "method", "Fates.Plain::Compiled()"),
        ("System.Console::WriteLine(string)", "method", "System.Console::WriteLine(string)"),
    ],
)
def test_what_a_name_means(fates, text, kind, name):
    answer = explain(fates, text)
    assert (answer.kind, answer.name, answer.in_image) == (kind, name, True)
    assert answer.paths[0][0].name == MAIN


def test_a_name_that_is_an_assembly_and_a_namespace_says_so(run, corpus):
    out = run("why", corpus("fates-net10-v2"), "System.Text.RegularExpressions").out
    assert "means the assembly" in out
    assert GROWTH in out
    assert re.search(r"only one reason.*ilfate publish", out)
    assert "would save" not in out


def test_a_facade_leaves_its_name_to_the_namespace(corpus, monkeypatch):
    monkeypatch.setenv("NUGET_PACKAGES", str(corpus("packages")))
    answer = explain(open_build(corpus("fates-net10")), "System.Globalization")
    assert (answer.kind, answer.in_image) == ("namespace", True)


def test_a_lone_argument_is_the_name(run, corpus, monkeypatch):
    monkeypatch.chdir(corpus("fates-net10") / "App")
    assert run("why", "Fates.Square", "--json").json["paths"][0]["steps"][-1]["name"] == "Fates.Square"


def test_refusals(run, corpus):
    assert "Fates.Plain::Compiled" in run("why", corpus("fates-net10"), "Compield").err
    assert run("why", corpus("fates-net10"), "Compield").status == 3
    assert "IlcGenerateDgmlFile" in run("why", corpus("fates-net10-plain"), "Fates.Circle").refusal()
    assert "ReadyToRun" in run("why", corpus("fates-net10-r2r"), "Fates.Circle").refusal()
    assert "one path" in run("why", corpus("fates-net10"), "Fates", "--paths", "0").refusal()


@pytest.mark.parametrize("graph", ["scan", "codegen"])
def test_an_mstat_and_either_graph_will_do(corpus, tmp_path, graph):
    folder = only(corpus("fates-net10-v2"), tmp_path, "*.mstat", f"*.{graph}.dgml.xml")
    answer = explain(open_build(folder), "System.Text.RegularExpressions")
    assert (answer.graph, answer.full_graph) == (graph, False)
    assert names(answer.paths[0])[:2] == [MAIN, GROWTH]
    assert all("::" in name or "_" not in name for name in names(answer.paths[0]))


def test_without_a_portable_pdb_the_symbol_file_gives_the_line(corpus, tmp_path, line_of):
    folder = only(corpus("fates-net10"), tmp_path, "*.mstat", "*.scan.dgml.xml", "Fates.dbg")
    [path] = explain(open_build(folder), "Fates.Plain::Compiled").paths
    assert path[-1].position.line == line_of("0x5EED0101")


def test_the_http_client_comes_in_through_the_xml_export(run, corpus):
    steps = run("why", corpus("shop-net10-v2"), "System.Net.Http!*", "--json").json["paths"][0]["steps"]
    assert "Export::ToXml(IEnumerable<Order>)" in [step["name"] for step in steps]
    assert steps[-1]["name"].startswith("System.Net.Http.")


def test_a_step_on_shared_code_has_the_fate_of_that_code(corpus, sdk):
    """The shared code lies below the step in the log, off the chain. `OrderBy` only makes an iterator."""
    paths = explain(open_build(corpus("shop-net10")), "Dispose").paths
    steps = [step for path in paths for step in path if "::OrderBy<Order, int>" in step.name]
    assert {step.probably for step in steps} == {"inlined"}


@pytest.mark.parametrize("entry", ["fates-net10", "fates-net10-folded", "fates-net9-folded", "fates-net11"])
def test_the_mstat_answers_for_the_codegen_log_only_as_that_would(corpus, sdk, entry):
    def logged(kind):
        nodes = ElementTree.parse(next(corpus(entry).rglob(f"*.{kind}.dgml.xml"))).iterfind(".//{*}Node")
        return {node.get("Label") for node in nodes}

    build, expected = open_build(corpus(entry)), logged("codegen")
    for label in logged("scan"):
        if " " not in label and "__" in label and not label.startswith(("_", "NativeLayout")):
            assert in_codegen_log(build, [label]).tolist() == [label in expected], label


def test_an_inlined_step_needs_no_codegen_log_where_the_mstat_lists_what_was_folded(corpus, sdk):
    build = open_build(corpus("fates-net10-folded"))
    fates = fates_of(build, ["Fates_Fates_Plain__InlinedTwoDeep"])
    assert list(fates.values()) == [("optimized_away", "inlined")]
    assert Role.CODEGEN_LOG not in build.native.used


def test_an_ordinary_log_gives_no_retained_sizes(fates):
    with pytest.raises(InputError, match=r"first reason.*ilfate publish"):
        retained_sizes(fates)


def grown_items(old, new):
    """Return the labels, deltas and novelty of what grew, matched by label alone."""

    def sizes(build):
        mstat = build.native.mstat
        found = {}
        for rows in filter(None, (mstat.types, mstat.frozen_objects, mstat.rva_fields)):
            found |= zip(rows.names, rows.sizes.tolist(), strict=True)
        code = mstat.methods
        return found | dict(
            zip(code.names, (code.sizes + code.gc_info_sizes + code.eh_info_sizes).tolist(), strict=True)
        )

    before, after = sizes(old), sizes(new)
    grown = [label for label, size in after.items() if size > before.get(label, 0)]
    deltas = np.array([after[label] - before.get(label, 0) for label in grown])
    return grown, deltas, np.array([label not in before for label in grown])


@pytest.mark.parametrize(
    ("entry", "baseline", "cause", "uses"),
    [
        ("fates-net10", "whole", GROWTH, "Regex::IsMatch"),
        ("fates-net10", "mstat", GROWTH, "Regex::IsMatch"),
        ("shop-net10", "whole", "Export::ToXml(IEnumerable<Order>)", "XDocument::Parse"),
    ],
)
def test_the_first_cause_is_the_line_that_was_added(corpus, tmp_path, baseline, entry, cause, uses):
    old = open_build(corpus(entry) if baseline == "whole" else only(corpus(entry), tmp_path, "*.mstat"))
    new = open_build(corpus(f"{entry}-v2"))
    deltas, causes = grown_items(old, new)[1], diff_builds(old, new).growth.causes
    assert causes[0].name == cause
    assert 0.85 * deltas.sum() <= causes[0].size <= sum(one.size for one in causes) <= 1.02 * deltas.sum()
    assert uses in causes[0].uses
    source = next(corpus(f"{entry}-v2").rglob("Program.cs")).read_text("utf-8").splitlines()
    assert uses.replace("::", ".") in source[causes[0].position.line - 1]


def test_growth_from_a_new_framework_is_not_blamed_on_the_user(corpus):
    old, new = open_build(corpus("fates-net10")), open_build(corpus("fates-net11"))
    assert sum(cause.delta for cause in diff_builds(old, new).causes) < 0.05 * grown_items(old, new)[1].sum()


def test_damaged_links_give_an_answer_or_our_error(corpus, tmp_path):
    folder = only(corpus("fates-net10"), tmp_path, "*.mstat")
    data = next(corpus("fates-net10").rglob("*.codegen.dgml.xml")).read_bytes()
    digits = [found.span(1) for found in re.finditer(rb'(?:Source|Target)="([0-9]{1,3})"', data)]

    def read(damaged):
        (folder / "Fates.codegen.dgml.xml").unlink(missing_ok=True)
        (folder / "Fates.codegen.dgml.xml").write_bytes(damaged)
        explain(open_build(folder), "Fates.Circle::Area")

    fuzz(data, read, rounds=4, regions=digits)


def test_links_that_go_round_in_a_circle_end(corpus, tmp_path):
    folder = only(corpus("fates-net10"), tmp_path, "*.mstat")
    text = next(corpus("fates-net10").rglob("*.scan.dgml.xml")).read_text("utf-8")
    main = re.search(r'Id="([0-9]+)" Label="Fates_Fates_Program__Main"', text)[1]
    text = re.sub(rf'Source="[0-9]+" Target="{main}"', f'Source="{main}" Target="{main}"', text)
    (folder / "Fates.scan.dgml.xml").write_text(text, "utf-8")
    assert explain(open_build(folder), "Fates.Plain::Compiled").paths == ()
