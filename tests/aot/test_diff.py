import csv
import io
import random
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from ilfate.formats.signatures import GenericInstance, NamedType, Signature
from ilfate.index.items import Basis, DeclaringType, Item, ItemKind, tabulate
from ilfate.queries.size.matching import find_renamed, match_items
from tests.aot.sizing import alone, image_of, mstat_of, only, top

ALL_LEVELS = "package,assembly,namespace,generic,type,kind,method"


@pytest.fixture(scope="module")
def publish(sdk_environment, tmp_path_factory):
    def call(name, *properties, edit=str):
        folder = tmp_path_factory.mktemp("neighbours") / name
        shutil.copytree(Path(__file__).parent.parent / "fixtures/neighbours", folder)
        (folder / "Program.cs").write_text(edit((folder / "Program.cs").read_text()))
        command = ["dotnet", "publish", "-r", "linux-x64", "--disable-build-servers"]
        subprocess.run(
            [*command, *(f"-p:{each}" for each in properties)], cwd=folder, env=sdk_environment, check=True
        )
        return folder

    return call


@pytest.fixture(scope="module")
def neighbours(publish):
    """Two publishes of one program; the second has two more overloads and one more lambda."""
    return [publish(variant, f"Variant={variant}") for variant in ("LESS", "MORE")]


@pytest.fixture(scope="module")
def bloated(publish):
    """The first of those with its symbols left in, its data not packed, and its own path as a literal."""

    def edit(source):
        return source.replace('Add("x")', "Add(Here())").replace(
            "    static int Main",
            '    static string Here([CallerFilePath] string path = "") => path;\n    static int Main',
        )

    return publish("BLOATED", "StripSymbols=false", "IlcDehydrate=false", edit=edit)


@pytest.mark.parametrize("by", [*ALL_LEVELS.split(","), "section", "section,assembly", "kind,type"])
def test_the_table_adds_up_to_the_change_in_the_file(run, neighbours, bloated, by):
    growth = image_of(bloated).stat().st_size - image_of(neighbours[0]).stat().st_size
    command = "diff", neighbours[0], bloated, "--by", by, "--no-explain"
    assert sum(top(run(*command, "--json").json, "delta").values()) == growth
    rows = csv.DictReader(io.StringIO(run(*command, "--format", "csv").out))
    assert sum(int(row["delta"]) for row in rows if row["level"] == by.partition(",")[0]) == growth


def test_symbols_and_relocations_have_rows_of_their_own(run, tool, neighbours, bloated, tmp_path):
    def measured(folder, names):
        listing = subprocess.check_output([tool("llvm-readelf"), "-SW", image_of(folder)], text=True)
        return sum(int(size, 16) for size in re.findall(rf"\] (?:{names}) +\w+ +\w+ \w+ (\w+)", listing))

    assert run("pack", neighbours[0], "--only", "sizes", "-o", tmp_path / "a.zip").status == 0
    for old in (neighbours[0], tmp_path / "a.zip", alone(image_of(neighbours[0]), tmp_path / "alone")):
        rows = top(run("diff", old, bloated, "--no-explain", "--json").json, "delta")
        for name, sections in (
            ("[symbols]", r"\.debug_\w+|\.symtab|\.strtab"),
            ("[relocations]", r"\.rela\.\w+"),
        ):
            assert rows[name] == measured(bloated, sections) - measured(neighbours[0], sections) > 100_000
    assert "grew most: [symbols] +" in run("diff", neighbours[0], bloated, "--budget", "growth=1%").out


def test_a_baseline_lacks_the_path_that_a_literal_holds(run, bloated, tmp_path):
    start = re.sub(r"\W", "_", str(bloated))[:20].encode()
    assert start in mstat_of(bloated).read_bytes()
    assert run("pack", bloated, "--only", "sizes", "-o", tmp_path / "a.zip").status == 0
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        assert start not in archive.read("Neighbours.mstat")


def test_renaming_causes_no_growth(run, neighbours, publish):
    def edit(source):
        return re.sub(r"Neighbours|Program|Later|Lambdas|Closure", r"\g<0>Renamed", source)

    renamed = publish("RENAMED", "AssemblyName=Others", "IlcGenerateDgmlFile=true", edit=edit)
    document = run("diff", neighbours[0], renamed, "--json").json
    assert (document["causes"], document["itemised_growth"]) == ([], 0)


def changes(document):
    rows = [row for row in document["rows"] if row["kind"] == "method" and not row["name"].startswith("[")]
    return {row["name"].removeprefix("Neighbours.Program::"): row["change"] for row in rows}


def test_an_overload_or_a_lambda_leaves_its_neighbours_alone(run, neighbours, tmp_path):
    def changed(*builds):
        # Whether one more call makes Main larger is up to the register allocator.
        found = changes(run("diff", *builds, "Neighbours::*", "--by", "method", "--json").json)
        return {name: how for name, how in found.items() if name != "Main(string[])"}

    expected = {"Add(uint)": "added", "Lambdas{lambda at line 27}(int)": "added", "Lambdas()": "grown"}
    machine = "Neighbours.Program+Later{state machine 7}"
    expected |= {"Later(int)": "added", "Later{async at line 47}()": "added"}
    assert changed(*neighbours) == expected
    without_lines = {
        "Lambdas{lambda at line 27}(int)": "Lambdas{lambda 4_0}(int)",
        "Later{async at line 47}()": "Later{async}()",
    }
    stripped = changed(*(alone(image_of(folder), tmp_path / folder.name) for folder in neighbours))
    assert stripped == {without_lines.get(name, name): change for name, change in expected.items()}
    assert run("diff", *neighbours, "--json").json["fates"] == []

    types = top(run("diff", *neighbours, "Neighbours::*", "--by", "type", "--json").json, "delta")
    assert {name for name in types if name[0] != "["} == {
        "Neighbours.Program",
        "Neighbours.Program+{closure}",
        machine,
    }
    # The framework's generic code is instantiated over the new state machine, and over no other anew.
    everywhere = changes(run("diff", *neighbours, "--by", "method", "--json").json)
    added = {name for name, how in everywhere.items() if how == "added"} - expected.keys()
    assert added and all("Later{state machine 7}" in name for name in added)
    assert "removed" not in everywhere.values()
    backwards = changed(*neighbours[::-1])
    assert backwards == {name: "removed" if how == "added" else "shrunk" for name, how in expected.items()}


def test_pack_records_the_versions_of_the_project(run, neighbours, sdk_environment, tmp_path):
    sdk = subprocess.check_output(["dotnet", "--version"], env=sdk_environment, text=True).strip()
    said = run("pack", neighbours[0], "--only", "sizes", "-o", tmp_path / "a.zip").err
    assert f"Neighbours 1.4.0-beta, linux-x64, SDK {sdk}, .NET 10." in said


@pytest.mark.parametrize("entry", ["fates-net8", "maze-net10", "fates-net10-plain", "fates-net10-r2r"])
def test_a_build_against_itself_is_empty(run, corpus, entry):
    document = run("diff", corpus(entry), corpus(entry), "--by", ALL_LEVELS, "--json").json
    assert [document[field] for field in ("rows", "causes", "settings", "fates", "warnings")] == [[]] * 5
    assert document["old_total"] == document["new_total"] > 0


def test_one_program_is_the_same_whichever_files_describe_it(run, corpus, tmp_path):
    symbols = alone(only(corpus("fates-net10"), "**/publish/Fates.dbg"), tmp_path / "a")
    for other in (corpus("fates-net10-plain"), symbols):
        assert (
            run("diff", corpus("fates-net10"), other, "--by", "assembly,method", "--json").json["rows"] == []
        )


def test_the_tables_that_mstat_2_1_added_are_no_growth(run, corpus, tmp_path):
    newer = Path(alone(mstat_of(corpus("fates-net10")), tmp_path / "new"))
    older, data = Path(alone(newer, tmp_path / "old")), newer.read_bytes()
    for table in (b"RvaFields\0", b"FrozenObjects\0", b"ManifestResources\0", b"DeduplicatedMethods\0"):
        assert data.count(table) == 1
        data = data.replace(table, b"_" + table[1:])
    older.write_bytes(data)
    assert run("size", older, "--json").json["rows"] != run("size", newer, "--json").json["rows"]
    for pair in ((older, newer), (newer, older)):
        document = run("diff", *pair, "--by", ALL_LEVELS, "--json").json
        assert (document["rows"], document["old_total"]) == ([], document["new_total"])


def itemised_sizes(oracle, folder):
    records = oracle("mstatdump", mstat_of(folder))
    methods = sum(sum(map(int, row[2:5])) for row in records if row[0] == "Methods")
    return methods + sum(int(row[2]) for row in records if row[0] in ("Types", "RvaFields", "FrozenObjects"))


@pytest.mark.parametrize(
    ("entry", "cause"), [("fates-net10", "Fates.Growth::Run("), ("shop-net10", "Export::ToXml(")]
)
def test_the_first_cause_is_the_line_that_was_added(run, corpus, oracle, entry, cause):
    old, new = corpus(entry), corpus(f"{entry}-v2")
    document = run("diff", old, new, "--by", "assembly,kind", "--json").json
    first = document["causes"][0]
    assert first["name"].startswith(cause)
    assert 0.85 <= first["delta"] / (itemised_sizes(oracle, new) - itemised_sizes(oracle, old)) <= 1.02
    assert first["file"].endswith("Program.cs")
    assert document["settings"] == []
    top(document, "delta")


@pytest.mark.parametrize("by", ["assembly", "namespace", "kind", "section"])
def test_rows_are_the_difference_of_the_two_size_reports(run, corpus, by):
    builds = corpus("fates-net10"), corpus("fates-net10-v2")
    old, new = (top(run("size", build, "--by", by, "--json").json) for build in builds)
    rows = run("diff", *builds, "--by", by, "--no-explain", "--json").json["rows"]
    expected = {name: (old.get(name, 0), new.get(name, 0)) for name in old | new}
    assert {row["name"]: (row["old"], row["new"]) for row in rows} == {
        name: sizes for name, sizes in expected.items() if sizes[0] != sizes[1]
    }


def test_fates_and_patterns(run, corpus):
    document = run(
        "diff", corpus("fates-net10"), corpus("fates-net10-v2"), "Fates!*", "--by", "method", "--json"
    ).json
    assert [(each["name"], each["old"], each["new"]) for each in document["fates"]] == [
        ("RemovedInV2", "compiled", "trimmed")
    ]
    assert changes(document) == {
        "Fates.Growth::Run(string[])": "added",
        "Fates.Plain::RemovedInV2()": "removed",
        "Fates.Program::Main(string[])": "grown",
    }


def test_two_mstats_are_compared_without_their_graphs_unless_asked(run, corpus):
    mstats = mstat_of(corpus("fates-net10")), mstat_of(corpus("fates-net10-v2"))
    quick = run("diff", *mstats, "--json")
    assert (quick.json["causes"], quick.json["itemised_growth"], quick.json["fates"]) == ([], None, None)
    assert "dgml" not in quick.err
    assert "--explain" in quick.err
    assert "Growth::Run" in run("diff", *mstats, "--explain", "--json").json["causes"][0]["name"]


def test_growth_without_a_cause_is_listed_with_what_changed(run, corpus):
    document = run("diff", corpus("fates-net8"), corpus("fates-net9"), "--json").json
    assert document["unexplained_growth"] > 0.9 * document["itemised_growth"]
    framework = {"kind": "framework", "name": "Microsoft.NETCore.App", "old": "8.0.31", "new": "9.0.20"}
    assert framework in document["settings"]
    switches = run("diff", corpus("fates-net10-notrace"), corpus("fates-net10"), "--json").json["settings"]
    assert {"kind": "switch", "name": "StackTraceSupport", "old": "false", "new": "true"} in switches


def test_a_package_update_is_named(run, corpus, tmp_path):
    mstat = mstat_of(corpus("fates-net10"))
    for version in ("2.0.0", "3.1.0"):
        alone(mstat, tmp_path / version)
        reference = f"\n-r:C:\\nuget\\serilog\\{version}\\lib\\net8.0\\Serilog.dll\n"
        (tmp_path / version / "Fates.ilc.rsp").write_text(
            mstat.with_suffix(".ilc.rsp").read_text() + reference
        )
    settings = run("diff", tmp_path / "2.0.0", tmp_path / "3.1.0", "--json").json["settings"]
    assert settings == [{"kind": "package", "name": "serilog", "old": "2.0.0", "new": "3.1.0"}]


def test_other_targets_are_warned_of_first(run, corpus):
    text = run("diff", corpus("fates-net10"), corpus("fates-net10-arm64"), "--no-explain").out
    assert text.startswith("Warning: The targets differ (linux-x64 and linux-arm64)")


def test_markdown_is_tables_with_names_as_code(run, corpus):
    text = run("diff", corpus("fates-net10"), corpus("fates-net10-v2"), "--format", "markdown").out
    assert "% | `Fates.Growth::Run(string[])` | Program.cs:" in text
    assert "| `System.Text.RegularExpressions` |  |" in text


def method(owner, name, size, *parameters):
    signature = Signature(NamedType("System.Void"), parameters)
    definition = getattr(owner, "definition", owner)
    return Item(size, ItemKind.CODE, DeclaringType("App", definition.name), owner, name, signature)


def partners(old, new):
    return match_items(tabulate(Basis.SYMBOLS, old), tabulate(Basis.SYMBOLS, new)).tolist()


@pytest.mark.parametrize("seed", range(20))
def test_inserted_lambdas_are_found_wherever_they_go(seed):
    generator, closure = random.Random(seed), NamedType("P+<>c")
    sizes = generator.sample(range(1, 500), 12)
    kept = sorted(generator.sample(range(12), 8))
    old = [method(closure, f"<Run>b__3_{n}", sizes[position]) for n, position in enumerate(kept)]
    new = [method(closure, f"<Run>b__{3 + seed % 2}_{n}", size) for n, size in enumerate(sizes)]
    assert partners(old, new) == [kept.index(n) if n in kept else -1 for n in range(12)]


def test_arguments_of_one_name_from_two_assemblies_stay_apart():
    first, second = (GenericInstance(NamedType("Box`1"), (NamedType("Key", name),)) for name in "AB")
    old = [method(first, "Get", 10), method(second, "Get", 20)]
    assert partners(old, [method(second, "Get", 21), method(first, "Get", 11)]) == [1, 0]


def test_only_an_item_of_the_same_size_and_place_is_taken_for_renamed():
    own, library = NamedType("Own"), NamedType("Library")
    old = [method(own, "Before", 10), method(own, "Gone", 20), method(library, "Gone", 30)]
    new = [
        method(own, "After", 10),
        method(own, "Extra", 10),
        method(own, "New", 21),
        method(library, "New", 30),
    ]
    tables = tabulate(Basis.SYMBOLS, old), tabulate(Basis.SYMBOLS, new)
    renamed = find_renamed(*tables, match_items(*tables), lambda declaring: declaring.name == "Own")
    assert renamed.tolist() == [True, False, False, False]


def test_a_moved_source_file_keeps_its_file_local_types():
    old, new = (NamedType(f"<Util>F{digit * 64}__Helper") for digit in "AB")
    assert partners([method(old, "Run", 10, old)], [method(new, "Run", 12, new)]) == [0]
