"""The fixture's expectations are in its names, its own output and the JIT's list of what it compiled."""

import re
from itertools import pairwise

import pytest

from ilfate.base.errors import NoMatchError
from ilfate.calls.graph import CallGraph
from tests.calls.conftest import BUILT, FIXTURES, RULES, TOOLKIT, label, printed_targets, site_targets


def line_of(text, file="Rules/Program.cs"):
    (number,) = (n for n, line in enumerate((FIXTURES / file).read_text().splitlines(), 1) if text in line)
    return number


def test_targets_and_liveness_agree_with_a_real_run(analyse):
    graph = analyse(RULES)
    assert site_targets(graph) == printed_targets((BUILT / "targets.tsv").read_text())

    def plain(name):
        return re.sub(r"\[.*?\]+(?=[:+]|$)", "", name)

    ran = {plain(line) for line in (BUILT / "compiled.txt").read_text().splitlines()}
    own = [method for method in graph.live_methods if method.assembly in ("Rules", "Toolkit")]
    missed = ran - {f"{method.type}:{method.name}" for method in own}
    assert len(ran) > 100
    assert [name for name in missed if name and not name.startswith(("Microsoft.", "Interop"))] == []
    assert [label(method) for method in own if "Dead" in label(method)] == []
    assert "Unseen+DeadPlugin::DeadHelper" in map(label, graph.dead_methods)


def test_preexistence():
    sites = [site for site in CallGraph.build(RULES).sites if site.caller.type == "Receivers"]
    declared = re.findall(r"void ((?:Yes|No)[A-Z]\w+)", (FIXTURES / "Rules/Program.cs").read_text())
    assert {site.caller.name: site.preexistent for site in sites} == {
        name: name.startswith("Yes") for name in declared
    }


@pytest.mark.parametrize("preexistence", [True, False])
def test_the_counters_follow_from_the_sites(preexistence):
    graph = CallGraph.build(RULES)
    stats = graph.inline_stats(preexistence=preexistence)
    counted = [len(site.targets) for site in graph.sites if site.preexistent or not preexistence]
    assert stats.morphicity == {n: counted.count(n) for n in counted if n}
    assert stats.no_preexist == len(graph.sites) - len(counted)
    assert stats.live_methods == len(graph.live_methods)


def test_a_site_that_the_framework_can_serve_is_open():
    by_case = {site.caller.type: site for site in CallGraph.build(RULES).sites if site.caller.name == "Site"}
    assert [name for name, site in by_case.items() if site.open] == ["OverridesTheFramework.Case"]


def test_sealable_classes_are_ranked_by_the_sites_that_gain(sdk):
    found = [(one.type, one.sites) for one in CallGraph.build(RULES).sealable_classes]
    assert [row for row in found if "Sealing" in row[0]] == [("Sealing+Thrice", 3), ("Sealing+Once", 1)]
    # It is a generic constraint, which C# forbids for a sealed class.
    assert "Receivers" not in dict(found)


def test_every_live_method_has_a_path_of_real_calls():
    graph = CallGraph.build(RULES)
    for method in graph.live_methods:
        steps = graph.path_to(method).steps
        assert steps[0].reason in ("entry point", "attribute", "callable from code that was not analysed")
        assert steps[-1].method == method
        for caller, step in pairwise(steps):
            if step.reason in ("called", "dispatched", "constructed"):
                (site,) = (site for site in graph.sites_in(caller.method) if site.il_offset == step.il_offset)
                assert step.method in site.targets


def test_why_names_the_class_and_where_it_is_made():
    graph = CallGraph.build(RULES)
    (path,) = graph.why("ImplementedByBase.B::M")
    assert [step.method.name for step in path.steps] == ["Main", "Run", "Site", "M"]
    assert (path.steps[-1].receiver, path.steps[-1].created_in.name) == ("ImplementedByBase.B", "Run")
    assert graph.why("DeadHelper")[0].steps == ()
    with pytest.raises(NoMatchError) as error:
        graph.why("DeadHelpr")
    assert "Unseen+DeadPlugin::DeadHelper" in error.value.suggestions


def test_a_root_brings_what_it_calls():
    live = set(map(label, CallGraph.build(RULES, roots="Unseen+DeadPlugin::.ctor").live_methods))
    before = set(map(label, CallGraph.build(RULES).live_methods))
    assert live - before == {"Unseen+DeadPlugin::.ctor", "Unseen+DeadPlugin::DeadHelper"}


def test_one_methods_calls_and_their_lines():
    graph = CallGraph.build(RULES)
    run = graph.why("Unseen::Run")[0].method
    *_, pointer, indirect = graph.sites_in(run)
    assert (pointer.kind, pointer.callee.name, indirect.kind) == ("pointer", "Pointed", "indirect")
    position = graph.position(run, pointer.il_offset)
    assert (position.file, position.line) == ("/src/Rules/Program.cs", line_of("pointer taken"))
    assert graph.position(graph.why("Unseen::Later")[0].method).line == line_of("first line of Later")
    embedded = graph.position(graph.why("Toolkit.Plugins::Make")[0].method)
    assert embedded.line == line_of("IPlugin Make", "Toolkit/Toolkit.cs")
    assert graph.sites_in(graph.dead_methods[0]) is None


def test_a_library_starts_from_its_public_surface(sdk):
    graph = CallGraph.build(TOOLKIT)
    dead = {label(method) for method in graph.dead_methods if "Inlining" not in method.type}
    assert dead == {"Toolkit.Plugins::DeadInternal", "Toolkit.Hidden::DeadOnHidden"}
    # Its users can implement the interface and derive from the classes.
    assert graph.sites and all(site.open for site in graph.sites)
    assert [one.type for one in graph.sealable_classes] == ["Toolkit.Hidden"]


def inlined_from(root, **limits):
    graphs = CallGraph.build(TOOLKIT, roots=root), CallGraph.build(TOOLKIT)
    rooted, plain = (graph.inline_stats(**limits).inlined for graph in graphs)
    return rooted - plain


@pytest.mark.parametrize(
    "name", re.findall(r" (Dead\w+_\d+)\([^;]*?\) [={]", (FIXTURES / "Toolkit/Toolkit.cs").read_text())
)
def test_expansions_follow_bloats_rules(name):
    assert inlined_from(name) == int(name.rpartition("_")[2])


def test_limits_on_expansion():
    assert [inlined_from("DeadNested_5", max_depth=depth) for depth in (0, 1, 3)] == [0, 3, 6]
    # The caller has 3 instructions, and each copy of the callee 5.
    assert [inlined_from("DeadTwice_2", max_size=size) for size in (7, 8, 12, 13)] == [0, 1, 1, 2]
    assert inlined_from("DeadNotPreexistent_0", preexistence=False) == 1
