"""Trimmed builds. The oracles are `ildump` on the assemblies before and after, and the files' sizes."""

import os
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import ilfate
from tests.assemblies.conftest import PIVOT, TRIMMED, bytes_in
from tests.conftest import ROOT, thorough
from tests.fuzzing import fuzz

pytestmark = pytest.mark.usefixtures("sdk")
GROWTH = "Fates.Growth::Run(string[])"
LOG = "linker-dependencies.dgml"


@pytest.fixture(scope="module")
def app(publish):
    return publish("fates", TRIMMED)


@pytest.fixture(scope="module")
def grown(publish):
    return publish("fates", TRIMMED, "-p:SampleVariant=V2")


def published(project):
    return project / f"bin/{PIVOT}/publish"


def copy_of(project, target, *without):
    shutil.copytree(project.parent, target, ignore=shutil.ignore_patterns(*without))
    return target / project.name


def assert_agrees_with_ildump(project, oracle):
    index = ilfate.open_build(project, framework=True).index
    shipped = list(published(project).glob("*.dll"))
    before = oracle("ildump", *(project / f"bin/{PIVOT}" / path.name for path in shipped))
    after = oracle("ildump", *shipped)
    token, rest = (
        1,
        [n for n, title in enumerate(before[0]) if title in ("assembly", "type", "name", "signature")],
    )
    left = Counter(tuple(row[n] for n in rest) for row in after[1:])
    for row in before[1:]:
        fate, key = index.find(row[0], int(row[token], 16)).fate, tuple(row[n] for n in rest)
        left[key] -= fate != "trimmed"
    assert len(after) > 15_000
    assert [key for key, count in left.items() if count] == []


@pytest.mark.parametrize("sample", ["fates", thorough("webapi"), thorough("ledger")])
def test_fates_agree_with_ildump_and_sizes_with_the_files(publish, oracle, sample):
    project = publish(sample, TRIMMED)
    assert_agrees_with_ildump(project, oracle)
    build = ilfate.open_build(project)
    for level in ("assembly", "method", "kind", "section", "package"):
        assert sum(row.size for row in ilfate.measure_size(build, by=level).rows) == bytes_in(
            published(project)
        )
    rows = {row.name: row.size for row in ilfate.measure_size(build).rows}
    for path in published(project).glob("*.dll"):
        assert rows[path.stem] == path.stat().st_size
    assert rows["[libcoreclr.so]"] == (published(project) / "libcoreclr.so").stat().st_size
    assert rows["[host]"] == (published(project) / build.name).stat().st_size
    assert not ilfate.explain(build, "System.String").warnings


def test_a_maze_of_names(shared, oracle, spawn, sdk_environment, corpus, tmp_path):
    root = shutil.copytree(
        corpus("maze-net10"), tmp_path / "maze", ignore=shutil.ignore_patterns("bin", "obj")
    )
    project = next(path.parent for path in root.rglob("*.csproj") if "Exe" in path.read_text())
    options = "-r", "linux-x64", "-v", "q", "--disable-build-servers", "-p:PublishAot=false", TRIMMED
    assert spawn("publish", "--", project, *options, env=sdk_environment).status == 0
    assert_agrees_with_ildump(project, oracle)
    assert ilfate.explain(ilfate.open_build(project), "System.String").paths


def test_the_fates_that_the_source_arranges(app):
    index = ilfate.open_build(app).index
    expected = {
        "Plain.Compiled": "kept",
        "Plain.Trimmed": "trimmed",
        "Shape.Area": "bodiless",
        "Program.Main": "rewritten",
    }
    assert {name: index.select(name)[0].fate for name in expected} == expected
    # A call of `Probe.Hit` with a constant, and a return.
    assert index.select("Plain.Compiled")[0].il_size == 11


def test_the_first_cause_and_the_saving(app, grown):
    old, new = ilfate.open_build(app), ilfate.open_build(grown)
    real, cause = (
        bytes_in(published(grown)) - bytes_in(published(app)),
        ilfate.diff_builds(old, new).causes[0],
    )
    assert (cause.name, cause.uses.partition("(")[0]) == (
        GROWTH,
        "System.Text.RegularExpressions.Regex::IsMatch",
    )
    assert "Regex.IsMatch" in (grown / "Program.cs").read_text("utf-8").splitlines()[cause.line - 1]
    assert cause.delta >= 0.8 * real
    assert ilfate.explain(new, GROWTH).saving.estimate == pytest.approx(real, rel=0.2)
    assert ilfate.rank_retained(new, "Growth.Run")[0].size == pytest.approx(real, rel=0.2)
    assert not ilfate.diff_builds(old, new, budgets="asm=System.Text.RegularExpressions:max=0").passed


def test_an_override_has_both_halves(app):
    *_, created, last = ilfate.explain(ilfate.open_build(app), "Circle.Area").paths[0]
    assert created.name == "Fates.Circle"
    assert last.also == "Fates.Shape::Area() is called in Fates.Program::Measure(Shape)"


def test_twins_of_two_assemblies_have_their_own_callers(app):
    build = ilfate.open_build(app)
    callers = [
        ilfate.explain(build, f"{name}!Fates.Twin::Run").paths[0][-2].method
        for name in ("Fates", "Fates.Lib")
    ]
    assert [each.assembly for each in callers] == ["Fates", "Fates.Lib"]


def test_archives_give_the_same_answers(app, grown, run, tmp_path):
    ilfate.pack(ilfate.open_build(app), tmp_path / "old.zip", only="sizes")
    ilfate.pack(ilfate.open_build(grown), tmp_path / "new.zip")

    def answer(*arguments):
        return {key: value for key, value in run(*arguments, "--json").json.items() if "build" not in key}

    for command, *rest in (["methods"], ["size", "--by", "type"], ["why", GROWTH], ["show", "Program.Main"]):
        assert answer(command, tmp_path / "new.zip", *rest) == answer(command, grown, *rest)
    packed, built = answer("diff", tmp_path / "old.zip", tmp_path / "new.zip"), answer("diff", app, grown)
    assert (packed["rows"], packed["causes"]) == (built["rows"], built["causes"])
    assert run("report", tmp_path / "new.zip", "--baseline", app, "-o", tmp_path / "page.html").status == 0


def test_less_evidence_gives_vaguer_answers(app, run, tmp_path):
    whole = {each.identity: each.fate for each in ilfate.open_build(app).index.methods}
    plain = copy_of(app, tmp_path / "plain", "ilfate")
    assert {each.identity: each.fate for each in ilfate.open_build(plain).index.methods} == whole
    assert ilfate.explain(ilfate.open_build(plain), "Circle.Area").paths

    alone = shutil.copytree(published(app), tmp_path / "alone")
    listing = ilfate.list_methods(ilfate.open_build(alone))
    assert {each.identity for each in listing.methods} == {key for key in whole if whole[key] != "trimmed"}
    assert "what was trimmed is not listed" in listing.warnings[0]
    assert "ilfate publish" in run("why", alone, "Circle.Area").refusal()

    shutil.rmtree(published(plain))
    assert ilfate.list_methods(ilfate.open_build(plain), "Plain.Trimmed").fate_counts == {"trimmed": 1}


def test_files_of_another_publish_are_left_out(app, grown, run, tmp_path):
    plain, linked = copy_of(app, tmp_path / "plain", "ilfate"), f"obj/{PIVOT}/linked"
    times = (plain / linked / LOG).stat()
    shutil.copy(grown / linked / LOG, plain / linked)
    os.utime(plain / linked / LOG, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert "from another build" in run("why", plain, "Circle.Area").refusal()

    source = plain / "Program.cs"
    source.write_text(source.read_text("utf-8").replace("0x5EED0101", "0x5EED0199"), "utf-8")
    options = "-r", "linux-x64", "-c", "Release", "--disable-build-servers", "-p:PublishAot=false", "--sc"
    subprocess.run(["dotnet", "build", plain, *options], check=True)
    listing = ilfate.list_methods(ilfate.open_build(plain), "Fates!*")
    assert "rewritten" not in listing.fate_counts
    assert "built after the publish" in listing.warnings[0]

    shutil.copy(published(grown) / "Fates.dll", published(plain))
    assert "not the one that the trimmer wrote last" in ilfate.open_build(plain).warnings[0]


def test_fuzz_the_log(app, tmp_path):
    folder = shutil.copytree(app / f"obj/{PIVOT}/ilfate", tmp_path / "build")
    data = (folder / LOG).read_bytes()
    digits = [found.span(1) for found in re.finditer(rb'(?:Source|Target)="([0-9]{1,2})"', data)]

    def read(damaged):
        (folder / LOG).unlink()
        (folder / LOG).write_bytes(damaged)
        ilfate.explain(ilfate.open_build(folder), "Circle.Area")

    fuzz(data, read, rounds=6, regions=digits)


@pytest.fixture(scope="module")
def switches(sdk_environment, spawn, tmp_path_factory):
    root = shutil.copytree(ROOT / "tests/fixtures/switches", tmp_path_factory.mktemp("switches") / "src")
    options = "-r", "linux-x64", "-v", "q", "--disable-build-servers"

    def call(name, *properties):
        assert spawn("publish", "--", root / "App", *options, *properties, env=sdk_environment).status == 0
        return ilfate.open_build(shutil.copytree(root / f"App/obj/{PIVOT}/ilfate", root.parent / name))

    return call("full"), call("partial", "-p:TrimMode=partial")


def test_a_second_publish_lists_what_the_first_removed(switches):
    folder = Path(switches[1].location) / "shipped"
    assert (folder / "System.Private.Xml.dll").exists()
    assert "System.Private.Xml.dll" in next(folder.glob("*.deps.json")).read_text()


def test_a_project_that_is_trimmed_is_not_given_aot(switches):
    assert list(switches[0].files) == ["linker_log", "warnings"]


def test_what_was_folded_away_and_the_switch(switches, run):
    [method] = ilfate.show_methods(switches[0], "Guarded(object)").methods
    assert method.fate == "rewritten"
    assert [(each.switch, each.value) for each in method.trimmed.conditions] == [
        ("Switches.Verbose", "false"),
        ("System.Runtime.CompilerServices.RuntimeFeature.IsDynamicCodeSupported", "false"),
        (None, None),
    ]
    removed = {each.operand for each in method.il.instructions if each.offset in method.trimmed.removed}
    assert {'"verbose"', '"dynamic"'} <= removed
    assert [each for each in removed if each and ("always" in each or "lambda" in each)] == []
    assert "DynamicCodeSupport=false" in run("show", switches[0].location, "Guarded").out


def test_a_chain_through_an_async_method_reads_as_its_source(switches, run):
    chain = run("why", switches[0].location, "Afterwards").out.partition("Path")[2].partition("\n\n")[0]
    assert re.findall(r"::([\w{}]+)", chain) == ["Main", "Later", "Later{async}", "Afterwards"]
    assert "state machine" not in chain


def test_stubs_and_parameter_names(switches):
    listing = ilfate.list_methods(switches[0], ["Ghost.Haunt", "Guarded(object)"], sort="name")
    assert [each.fate for each in listing.methods] == ["stubbed", "rewritten"]
    assert "names of its parameters were removed" in listing.methods[1].evidence[0].detail
    assert "DebuggerSupport=false" in listing.notes[0]


def test_descriptors_and_dynamic_dependencies_are_named(switches):
    first, last = ilfate.explain(switches[0], "ByDescriptor").paths[0]
    assert (first.kind, first.name.endswith("roots.xml"), last.reason) == ("root", True, "XmlDescriptor")
    *_, holder, last = ilfate.explain(switches[0], "ByAttribute").paths[0]
    assert (holder.method.name, last.reason) == ("Holder", "DynamicDependency")


def test_an_assembly_that_is_copied_whole_and_what_trimming_it_saves(switches):
    full, partial = switches
    listing = ilfate.list_methods(partial, "Spare")
    assert (listing.fate_counts, "Copied whole" in listing.notes[0]) == ({"kept": 1}, True)
    assert ilfate.explain(partial, "Spare").paths[0][0].reason == "copied whole"
    before, after = (ilfate.measure_size(each) for each in (partial, full))
    [advice] = [each for each in before.advice if each.property == "TrimMode=full"]
    assert advice.estimate == pytest.approx(before.total - after.total, rel=0.2)
    assert [(each.name, each.new) for each in ilfate.diff_builds(full, partial).settings] == [
        ("TrimMode", "partial")
    ]


def test_blazor(corpus, run):
    old, new = (
        corpus(name) / "bin/Release/net10.0/publish/wwwroot" for name in ("blazor-net10", "blazor-net10-v2")
    )

    def sizes(site):
        files = [path for path in (site / "_framework").iterdir() if path.suffix not in (".br", ".gz")]
        return [sum(os.path.getsize(f"{path}{suffix}") for path in files) for suffix in ("", ".br")]  # noqa: PTH202

    for place in (old, old / "_framework", corpus("blazor-net10")):
        report = ilfate.measure_size(ilfate.open_build(place))
        assert [sum(row.size for row in report.rows), report.download_size] == sizes(old)
    diff, real = ilfate.diff_builds(*map(ilfate.open_build, (old, new))), sizes(new)[0] - sizes(old)[0]
    assert (diff.causes[0].name, diff.causes[0].delta >= 0.8 * real) == ("Notes.Titles::Of(string)", True)
    assert [row.name for row in diff.rows if row.change == "removed"] == []
    assert ilfate.explain(ilfate.open_build(new), "Titles.Of").saving.estimate == pytest.approx(real, rel=0.2)
    for limit, status in ((sizes(old)[1], 0), (sizes(old)[1] - 1, 1)):
        assert run("size", old, "--budget", f"download:max={limit}").status == status
    assert run("diff", old, new, "--budget", "download:growth=1%").status == 1
    assert "parameter names" in run("methods", old, "System.Text.Json!*").out


def test_publishing_blazor(shared, spawn, sdk_environment, tmp_path):
    root = shutil.copytree(shared / "samples/blazor", tmp_path / "src")
    shutil.copy(shared / "samples/Directory.Build.props", root)
    result = spawn("publish", "--", root, "--disable-build-servers", env=sdk_environment)
    assert (result.status, "PublishAot" in result.out) == (0, False)
    build = ilfate.open_build(shutil.copytree(root / "obj/Release/net10.0/ilfate", tmp_path / "moved"))
    assert ilfate.explain(build, "Titles.Of").paths
    assert ilfate.measure_size(build).total == ilfate.measure_size(ilfate.open_build(root)).total
