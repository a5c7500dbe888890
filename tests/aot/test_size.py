import csv
import io
import re
from collections import Counter
from functools import cache

import pytest

from ilfate.base.files import DiskFile
from ilfate.build import Build, open_build
from ilfate.builds.manifest import Manifest, Role
from ilfate.index.items import Basis, DeclaringType, Item, ItemKind, tabulate
from ilfate.queries.size.advice import build_advice
from ilfate.queries.size.diff import diff_builds
from ilfate.queries.size.report import measure_size
from ilfate.render.size import flattened
from tests.aot.sizing import alone, image_of, mstat_of, only, top, without
from tests.fuzzing import fuzz

WITH_MSTAT = [
    *(f"fates-net{release}" for release in (8, 9, 10, 11)),
    *(f"fates-net10-{variant}" for variant in ("v2", "notrace", "debug", "folded", "arm64", "win", "mac")),
    "fates-net9-folded",
    "maze-net10",
    "plugins-net10",
    "shop-net10",
    "shop-net10-v2",
]
REPEATED = {
    "FieldRvaData": "field data",
    "ArrayOfFrozenObjects": "frozen objects",
    "ResourceData": "resources",
}
CORELIB = "System.Private.CoreLib"


@pytest.fixture(scope="module")
def dumped(oracle, corpus):
    return cache(lambda entry: oracle("mstatdump", mstat_of(corpus(entry))))


def assembly_of(entity):
    # The oracle prints a primitive without its assembly.
    found = re.match(r"([^!<( ]+)!", entity)
    return found[1] if found else CORELIB


def expected_sizes(records):
    """Return bytes by (kind, assembly), from the oracle's records."""
    sizes, itemised = Counter(), records[0][1] not in ("1.1", "2.0")
    for table, *fields in records[1:]:
        if table == "Methods":
            sizes["code", assembly_of(fields[0])] += sum(map(int, fields[1:4]))
        elif table in ("Types", "RvaFields"):
            sizes["type data" if table == "Types" else "field data", assembly_of(fields[0])] += int(fields[1])
        elif table == "FrozenObjects":
            owner = None if fields[-1] == "0" else assembly_of(fields[-1])
            literal = owner is None and fields[2].startswith("__Str_")
            sizes["string literals" if literal else "frozen objects", owner] += int(fields[1])
        elif table == "ManifestResources":
            sizes["resources", fields[0]] += int(fields[2])
        elif table == "Blobs" and not (itemised and fields[0] in REPEATED):
            sizes[REPEATED.get(fields[0], "tables"), None] += int(fields[1])
    return +sizes


def code_sizes(records, prefix=""):
    return [int(row[2]) for row in records if row[0] == "Methods" and row[1].startswith(prefix)]


@pytest.mark.parametrize("entry", WITH_MSTAT)
def test_totals_equal_the_oracle_and_sections_equal_the_file(run, corpus, dumped, entry):
    document = run("size", corpus(entry), "--by", "kind,assembly", "--json").json
    top(document)
    expected, exact = expected_sizes(dumped(entry)), ("code", "field data", "resources")
    found = {
        (row["path"][0], row["assembly"]): row["size"]
        for row in document["rows"]
        if row["kind"] == "assembly"
    }
    assert {key: size for key, size in found.items() if key[0] in exact} == {
        key: size for key, size in expected.items() if key[0] in exact
    }
    assert min(found.values()) >= 0
    size = image_of(corpus(entry)).stat().st_size
    assert (document["basis"], document["file_size"], document["total"]) == ("mstat", size, size)

    sections = run("size", image_of(corpus(entry)), "--by", "section", "--json").json
    assert sum(top(sections).values()) == size
    assert sections["basis"] == "file"


@pytest.mark.parametrize(
    "by",
    [
        "package,assembly",
        "namespace,type,method",
        "generic,method",
        "method,kind",
        "kind,type,namespace",
        "folder,file,kind",
    ],
)
def test_any_nesting_keeps_every_byte(run, fates, by):
    document = run("size", fates, "--by", by, "--json").json
    assert sum(top(document).values()) == image_of(fates).stat().st_size


@pytest.mark.parametrize("entry", ["fates-net10", "fates-net10-win"])
def test_sections_nest_with_the_code_in_them(run, corpus, dumped, entry):
    document = run("size", corpus(entry), "--by", "section,kind", "--json").json
    assert sum(top(document).values()) == image_of(corpus(entry)).stat().st_size
    assert sum(row["size"] for row in document["rows"] if row["name"] == "code") == sum(
        code_sizes(dumped(entry))
    )


def test_methods_that_print_alike_keep_their_own_rows(run, corpus, dumped):
    rows = run("size", corpus("maze-net10"), "--by", "method", "--json").json["rows"]
    methods = [row for row in rows if not row["name"].startswith("[")]
    expected = [sum(map(int, row[2:5])) for row in dumped("maze-net10") if row[0] == "Methods"]
    assert sorted(row["size"] for row in methods) == sorted(expected)
    assert len({row["name"] for row in methods}) < len(methods)


def test_types_of_one_name_are_told_apart_by_assembly(run, corpus):
    text = run("size", corpus("fates-net10"), "Interop+Sys::*", "--by", "type").out
    assert f"{CORELIB}!Interop+Sys " in text
    assert "System.Console!Interop+Sys " in text


def test_generic_groups_instantiations_under_their_definition(run, corpus, dumped):
    rows = run("size", corpus("fates-net10"), "Fates!*", "--by", "generic,method", "--json").json["rows"]
    echo = [row for row in dumped("fates-net10") if row[0] == "Methods" and "Generics::Echo<" in row[1]]
    [group] = [row for row in rows if row["path"] == ["Fates.Generics::Echo<T>(T)"]]
    assert (group["count"], group["size"]) == (len(echo), sum(sum(map(int, row[2:5])) for row in echo))
    assert len(echo) > 1
    assert "Fates.Generics::Echo<int>(T)" in [row["name"] for row in rows if row["path"][0] == group["name"]]


def test_patterns_select_definitions_instantiations_and_printed_rows(run, corpus, dumped):
    def count(pattern):
        return sum(row["count"] for row in run("size", corpus("fates-net10"), pattern, "--json").json["rows"])

    assert (
        count("Echo")
        == count("Echo<T>")
        == len(code_sizes(dumped("fates-net10"), "Fates!Fates.Generics::Echo<"))
    )
    assert count("Echo<int>") == 1
    assert count("System.Console") == count("System.Console!*") > 80
    assert count("Fates.Plain") == count("Fates.Plain::*")
    assert run("size", corpus("fates-net10"), "Echo<decimal>").refusal(3)
    assert "Echo" in run("size", corpus("fates-net10"), "Ecko").err


def test_packages(run, corpus):
    found = top(run("size", corpus("shop-net10"), "--by", "package", "--json").json)
    assert found.keys() >= {"Shop (project)", "Microsoft.NETCore.App", "Microsoft.AspNetCore.App"}


@pytest.mark.parametrize(
    ("pattern", "basis"), [("**/publish/Fates.dbg", "symbols"), ("**/publish/Fates", "image")]
)
def test_one_file_alone_gives_the_code(run, corpus, dumped, tmp_path, pattern, basis):
    result = run(
        "size", alone(only(corpus("fates-net10"), pattern), tmp_path / "a"), "--by", "kind,assembly", "--json"
    )
    records, found = dumped("fates-net10"), top(result.json)
    assert (result.json["basis"], found["code"]) == (basis, sum(code_sizes(records)))
    [library] = [row for row in result.json["rows"] if row["path"] == ["code", "Fates.Lib"]]
    assert library["size"] == sum(code_sizes(records, "Fates.Lib!"))
    assert "IlcGenerateMstatFile" in result.err


def test_an_mstat_alone_has_no_file_size(run, corpus, dumped, tmp_path):
    mstat = alone(mstat_of(corpus("fates-net10")), tmp_path / "a")
    document = run("size", mstat, "--json").json
    assert (document["file_size"], document["total"]) == (None, expected_sizes(dumped("fates-net10")).total())
    assert "no binary" in run("size", mstat, "--by", "section").refusal()


def test_an_image_without_any_names_falls_back_to_sections(run, corpus, tmp_path):
    image = image_of(corpus("fates-net10-notrace"))
    result = run("size", alone(image, tmp_path / "a"), "--json")
    assert (result.json["by"], result.json["total"]) == (["section"], image.stat().st_size)
    assert "StackTraceSupport=false" in result.err


def test_ready_to_run_accounts_for_each_file(run, corpus):
    folder = only(corpus("fates-net10-r2r"), "App/**/publish")
    document = run("size", folder, "--by", "assembly,kind,method", "--json").json
    assert top(document) == {path.stem: path.stat().st_size for path in folder.glob("*.dll")}
    assert "Fates.Program::Main(string[])" in [row["name"] for row in document["rows"]]


def test_advice_names_only_what_is_unused(run, corpus, dumped):
    def advice(entry):
        return {
            each["property"]: each["size"] for each in run("size", corpus(entry), "--json").json["advice"]
        }

    [traces] = [int(row[2]) for row in dumped("fates-net10") if row[1] == "StackTraceMethodMapping"]
    ordinary = advice("fates-net10")
    assert ordinary["StackTraceSupport=false"] == traces
    assert ordinary.keys() >= {
        "StackTraceSupport=false",
        "OptimizationPreference=Size",
    }
    assert "StackTraceSupport=false" not in advice("fates-net10-notrace")
    assert "Configuration=Release" in advice("fates-net10-debug")
    xml = "XmlResolverIsNetworkingEnabledByDefault=false"
    assert xml not in advice("shop-net10")
    assert advice("shop-net10-v2").keys() >= {xml, "EventSourceSupport=false"}


def test_text_has_the_top_rows_the_others_and_the_total(run, corpus, dumped):
    text = run("size", corpus("fates-net10"), "-n", "3").out
    assert re.search(rf"Share\n{CORELIB} .*█+\n.*\n.*\n\[\d+ others\].*\nTotal ", text)
    assert f"Total ({image_of(corpus('fates-net10')).stat().st_size:,} bytes)" in text


def test_csv_has_a_column_for_each_level(run, corpus, dumped):
    text = run("size", corpus("fates-net10"), "--by", "assembly", "--by", "kind", "--format", "csv").out
    rows = [
        row
        for row in csv.DictReader(io.StringIO(text))
        if row["level"] == "kind" and row["assembly"] == "Fates"
    ]
    expected = expected_sizes(dumped("fates-net10"))
    assert {row["kind"]: int(row["size"]) for row in rows}["code"] == expected["code", "Fates"]


@pytest.mark.parametrize("by", ["colour", "type,type", ""])
def test_bad_levels_are_refused(by):
    with pytest.raises(ValueError, match="choose from package, assembly"):
        measure_size(Build(Manifest("App", "nowhere", {})), by=by)


def test_a_damaged_mstat_gives_an_answer_or_our_error(fates, tmp_path):
    original = mstat_of(fates)
    old, count = open_build(alone(original, tmp_path / "old")), iter(range(1 << 30))

    def read(data):
        path = tmp_path / f"{next(count)}.mstat"
        path.write_bytes(data)
        build = Build(Manifest("Fates", "fuzzed", {Role.MSTAT: DiskFile(path)}))
        list(flattened(measure_size(build, by="kind,generic,method").rows))
        list(flattened(diff_builds(old, build, by="type").rows))

    fuzz(original.read_bytes(), read, rounds=20)


def test_satellite_assemblies_are_pointed_out(corpus, monkeypatch):
    sizes = {"Lib.resources": 700, "Lib": 50}
    rows = [Item(size, ItemKind.RESOURCES, DeclaringType(name)) for name, size in sizes.items()]
    monkeypatch.setenv("ILFATE_CACHE", "off")
    monkeypatch.setattr("ilfate.queries.size.advice.sized_items", lambda _: tabulate(Basis.MSTAT, rows))
    advice = {each.property: each.size for each in build_advice(open_build(corpus("fates-net10")))}
    assert advice["SatelliteResourceLanguages=en"] == 700


def test_tables_go_to_the_types_that_cause_them(fates, tmp_path):
    rows = {row.name: row.size for row in measure_size(open_build(fates)).rows}
    assert sum(
        rows.get(f"[{kind}]", 0) for kind in ("metadata", "runtime data", "dehydrated data")
    ) < 0.08 * sum(rows.values())

    def kinds(build):
        return {row.name: row.size for row in measure_size(open_build(build), "Fates!*", by="kind").rows}

    # The symbols know nothing of the mstat, and so are a check of it.
    from_symbols = kinds(without(fates, tmp_path / "build", "*.mstat"))
    assert 1 <= from_symbols["type data"] / kinds(fates)["type data"] < 2


def test_source_files(corpus, dumped):
    rows = {row.name: row for row in measure_size(open_build(corpus("fates-net10")), by="file,kind").rows}
    code = {
        name: next(each.size for each in rows[name].children if each.name == "code")
        for name in ("App/Program.cs", "Lib/Lib.cs")
    }
    expected = expected_sizes(dumped("fates-net10"))
    assert code["Lib/Lib.cs"] == expected["code", "Fates.Lib"]
    assert code["App/Program.cs"] == pytest.approx(expected["code", "Fates"], rel=0.1)
