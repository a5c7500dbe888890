"""The report's data, against the oracles and against the commands that answer one question each."""

import random
import shutil

import numpy as np
import pytest
from msgspec.structs import replace

from ilfate import Fate, measure_size, open_build
from ilfate.queries.report.gather import gather_report
from ilfate.queries.why.explain import explain
from tests.jit import writer
from tests.truth import addresses, copy_build, read_tsv

PUBLISH = "App/bin/Release/net10.0/linux-x64/publish"


@pytest.fixture(scope="module", autouse=True)
def _without_the_framework(tmp_path_factory):
    """Its 140,000 methods would only slow these tests down."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NUGET_PACKAGES", str(tmp_path_factory.mktemp("no packages")))
        yield


@pytest.fixture(scope="module")
def build(fates):
    return open_build(fates)


@pytest.fixture(scope="module")
def report(build):
    return gather_report(build)


def chain(report, row):
    """Return a row's steps as `why` gives them, in which each has the line that leads to the next."""
    chains, steps = report.chains, []
    step = int(report.chains.ends[row])
    position = chains.steps[step].position
    while step != -1:
        steps.insert(0, replace(chains.steps[step], position=position))
        position, step = chains.uses[step], chains.parents[step]
    return tuple(steps)


def bodies(table, row):
    methods, rows = table.bodies
    return [table.index.ownership.bodies.symbol(body) for body in rows[methods == row]]


def assert_adds_up(report):
    tree = report.tree
    inner = np.unique(tree.parents[1:])
    assert (np.bincount(tree.parents[1:], tree.sizes[1:])[inner] == tree.sizes[inner]).all()
    assert tree.sizes[0] + sum(tree.savings.values()) == report.size.total > 0
    assert (tree.parents < np.arange(len(tree.parents))).all()


def test_each_marked_method_is_where_its_machine_code_is(report, fates):
    table = report.methods
    assemblies = [source.assembly_name for source in table.index.catalog.sources for _ in range(len(source))]
    rows = {key: row for row, key in enumerate(zip(assemblies, table.tokens, strict=True))}
    assert table.application_rows == len(read_tsv(fates / "oracle/methods.tsv"))
    marked = [truth for truth in read_tsv(fates / "oracle/truth.tsv") if truth["type"] != "Fates.Folded"]
    assert len(marked) > 50
    for truth in marked:
        row, own = rows[truth["assembly"], int(truth["token"], 16)], addresses(truth["own"])
        assert sorted(body.address for body in bodies(table, row)) == own
        expected = Fate.COMPILED if own else Fate.OPTIMIZED_AWAY if truth["inlined_in"] else Fate.TRIMMED
        assert list(Fate)[table.fates[row]] is expected
        assert (report.chains.ends[row] != -1) == (expected is not Fate.TRIMMED)


def test_a_folded_method_refers_to_the_row_of_its_survivor(report):
    table = report.methods
    survivor = table.folded_into[table.names.index("Fates.Folded::Second()")]
    assert table.names[report.row(survivor)] == str(survivor) == "Fates.Folded::First()"


def test_the_tree_adds_up_and_has_each_body_of_the_mstat(report, fates):
    assert_adds_up(report)
    tree, table = report.tree, report.methods
    lines = [line.split("\t") for line in (fates / "oracle/mstat.tsv").read_text("utf-8").splitlines()]
    sizes = {cells[5]: sum(map(int, cells[2:5])) for cells in lines if cells[0] == "Methods"}
    own = [row for row in set(table.bodies[0].tolist()) if row < table.application_rows]
    assert len(own) > 50
    for row in own:
        expected = sorted(sizes[body.name] for body in bodies(table, row))
        assert sorted(tree.sizes[tree.methods == row]) == expected, table.names[row]
        assert all(tree.in_application[node] for node in (tree.methods == row).nonzero()[0])


def test_a_generic_type_gathers_its_instantiations(report):
    tree = report.tree
    names = [tree.names[node] for node in np.flatnonzero(tree.parents == tree.names.index("Fates.Box<T>"))]
    assert {"Fates.Box<int>", "Fates.Box<__Canon>"} <= set(names)


def test_the_types_are_those_that_size_ranks(report, build):
    tree, rows = report.tree, measure_size(build, by="type").rows
    types = [(tree.names[node], tree.sizes[node]) for node in np.flatnonzero(tree.is_type)]
    assert sorted(types) == sorted((row.name, row.size) for row in rows if row.assembly)


def test_the_chain_of_code_ends_in_that_code(report):
    tree, chains, table = report.tree, report.chains, report.methods
    compiled = np.flatnonzero((table.fates == list(Fate).index(Fate.COMPILED)) & (chains.ends != -1))
    assert len(compiled) > 1000
    assert {chains.steps[end].fate for end in chains.ends[compiled]} <= {Fate.COMPILED, None}
    for name in ("Fates.Box<int>::Put(T)", "Fates.Generics::Echo<int>(T)", "Fates.Generics::Echo<double>(T)"):
        assert chains.steps[chains.item_ends[tree.items[tree.names.index(name)]]].name == name


def test_a_trace_of_another_program_is_pointed_out(fates, run, tmp_path):
    trace = tmp_path / "other.nettrace"
    trace.write_bytes(writer.write([*writer.module(1, "Other"), *writer.compiled(1, "T::Run", 1)]))
    result = run("report", fates / PUBLISH / "Fates", "--trace", trace, "-o", tmp_path / "page.html")
    assert result.status == 0
    assert "other.nettrace never loads Fates" in result.err


def test_a_chain_follows_the_source(report):
    steps = chain(report, report.methods.names.index("Fates.Crash::Outer(int)"))
    assert (steps[0].name, steps[-1].name) == ("Fates.Program::Main(string[])", "Fates.Crash::Outer(int)")
    assert all(step.own for step in steps)


def test_chains_are_those_that_why_tells(report, build):
    table = report.methods
    single = [
        row
        for row in np.flatnonzero(report.chains.ends != -1).tolist()
        if "<" not in table.names[row].partition("(")[0] and table.names.count(table.names[row]) == 1
    ]
    own = [row for row in single if row < table.application_rows]
    compiled = [row for row in single if row in table.bodies[0]]
    chosen = random.Random(8).sample(own, 20) + random.Random(8).sample(compiled, 15)
    for row in [*chosen, table.names.index("Fates.Circle::Area()")]:
        assert chain(report, row) in explain(build, table.names[row]).paths, table.names[row]


def test_without_logs_there_are_no_chains_and_the_remedy_is_given(fates, tmp_path):
    report = gather_report(open_build(copy_build(fates, tmp_path / "build", ["*.dgml.xml"])))
    assert (report.chains, report.causes, "chains" in report.gaps) == (None, None, True)
    assert "IlcGenerateDgmlFile" in report.gaps["chains"]
    assert any("'absent'" in warning for warning in report.warnings)


def test_without_an_mstat_the_code_is_still_measured(fates, tmp_path):
    report = gather_report(open_build(copy_build(fates, tmp_path / "build", ["*.mstat"])))
    assert_adds_up(report)
    assert "code" in [row.name for row in report.size.rows]
    assert report.methods.names.index("Fates.Crash::Outer(int)") in report.tree.methods
    assert "Fates.Program::Main(string[])" in [cause.name for cause in report.causes[0]]
    assert any("no mstat" in warning for warning in report.warnings)


def test_a_stripped_image_alone_names_its_own_methods(fates, tmp_path):
    report = gather_report(open_build(shutil.copy(fates / PUBLISH / "Fates", tmp_path)))
    assert_adds_up(report)
    assert "Fates.Crash::Outer(int)" in report.methods.names
    assert set(report.gaps) == {"chains", "calls", "inlining", "warnings"}


def test_an_archive_gives_the_same_report(report, fates, run, tmp_path):
    assert run("pack", fates, "-o", tmp_path / "build.zip").status == 0
    packed = gather_report(open_build(tmp_path / "build.zip"))
    own = report.methods.application_rows
    assert packed.methods.names[:own] == report.methods.names[:own]
    assert packed.methods.fates[:own].tolist() == report.methods.fates[:own].tolist()
    assert (packed.tree.names, packed.causes) == (report.tree.names, report.causes)


def test_ready_to_run_lists_inliners(corpus):
    report = gather_report(open_build(corpus("fates-net10-r2r")))
    assert_adds_up(report)
    assert "ReadyToRun" in report.gaps["chains"]
    table = report.methods
    inliners = [inliner for inliners in table.index.inliners.values() for inliner in inliners or ()]
    assert "Fates.Program::Main(string[])" in map(str, inliners)
    assert all(table.names[report.row(inliner)] == str(inliner) for inliner in inliners)


def test_bad_input_gets_one_line_and_no_file(fates, run, tmp_path):
    page, notes = tmp_path / "page.html", tmp_path / "notes.txt"
    notes.write_text("not a trace")
    assert "-o/--output" in run("report", fates).refusal()
    assert "notes.txt" in run("report", fates, "-o", page, "--trace", notes).refusal()
    assert "gone.zip" in run("report", fates, "-o", page, "--baseline", tmp_path / "gone.zip").refusal()
    assert "nowhere" in run("report", fates, "-o", tmp_path / "nowhere/page.html").refusal()
    assert list(tmp_path.iterdir()) == [notes]


def test_the_page_never_replaces_an_input(fates, run, tmp_path):
    image = tmp_path / "Fates"
    shutil.copy(fates / PUBLISH / "Fates", image)
    assert "one of the inputs" in run("report", image, "-o", image).refusal()
    assert image.read_bytes() == (fates / PUBLISH / "Fates").read_bytes()
