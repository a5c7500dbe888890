import io
import json
import os
import random
import re
import shutil
import zipfile
from pathlib import Path

import pytest

from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.build import open_build
from ilfate.queries.pack import pack
from ilfate.queries.size.report import measure_size
from tests.aot.sizing import image_of, mstat_of, only, without
from tests.fuzzing import fuzz

FORMAT_1 = Path(__file__).parent.parent / "fixtures/archives/format-1.zip"
FILE_SIZE, CODE_SIZE = 1_363_304, 487_804


def answer(run, *arguments):
    """Return a command's JSON, less where its files were."""
    result = run(*arguments, "--json")
    assert result.status == 0, result.err
    return {key: value for key, value in result.json.items() if not key.endswith("build")}


def unnamed(report):
    """Return the rows without the names that only the IL completes, which a baseline lacks."""
    return sorted(
        (row["kind"], row["assembly"] or "", row["size"], row["count"], re.split("[<{]", row["name"])[0])
        for row in report["rows"]
    )


def rewritten(target, change, extra=()):
    """Copy the fixture with its index changed."""
    with zipfile.ZipFile(FORMAT_1) as source, zipfile.ZipFile(target, "w") as copy:
        for name in source.namelist():
            data = source.read(name)
            copy.writestr(name, change(json.loads(data)) if name == "ilfate.json" else data)
        for name, data in extra:
            copy.writestr(name, data)
    return target


@pytest.fixture
def elsewhere(corpus, tmp_path, monkeypatch, run):
    """Check that commands say the same of an archive, once its build and the packages are gone."""

    def compare(entry, commands, *options):
        copy, archive = shutil.copytree(corpus(entry), tmp_path / "original"), tmp_path / "a b é.zip"
        monkeypatch.setenv("NUGET_PACKAGES", str(corpus("packages")))
        before = [answer(run, command, copy, *rest) for command, *rest in commands]
        assert run("pack", copy, "-o", archive, *options).status == 0
        shutil.rmtree(copy)
        monkeypatch.setenv("NUGET_PACKAGES", str(tmp_path / "none"))
        assert [answer(run, command, archive, *rest) for command, *rest in commands] == before
        return archive

    return compare


def test_an_archive_gives_the_same_answers(elsewhere, corpus, run, tmp_path):
    commands = [
        ("methods",),
        ("methods", "System.Console!*"),
        ("size", "--by", "package,type"),
        ("size", "--by", "section"),
        ("why", "Fates.Plain::WithFunclets"),
        ("diff", corpus("fates-net10-v2"), "--by", "kind", "--no-explain"),
        ("symbolicate", next(corpus("fates-net10").glob("oracle/logs/*.txt"))),
    ]
    archive = elsewhere("fates-net10", commands)
    shutil.unpack_archive(archive, tmp_path / "unpacked")
    assert answer(run, "methods", tmp_path / "unpacked") == answer(run, "methods", archive)


@pytest.mark.parametrize("entry", ["fates-net8", "fates-net10-win", "fates-net10-mac", "fates-net10-r2r"])
def test_other_kinds_of_build_pack_too(elsewhere, entry):
    elsewhere(entry, [("methods",), ("size", "--by", "section,assembly")])


def test_a_baseline_is_small_and_still_finds_causes(elsewhere, corpus, run):
    commands = [("size", "--by", "package,namespace", "--budget", "max=2mb"), ("size", "--by", "section")]
    archive = elsewhere("fates-net10", commands, "--only", "sizes")
    assert archive.stat().st_size < mstat_of(corpus("fates-net10")).stat().st_size / 2
    result = run("diff", archive, corpus("fates-net10-v2"), "--json")
    assert result.json["causes"][0]["name"] == "Fates.Growth::Run(string[])"
    assert result.json["old_file_size"] == image_of(corpus("fates-net10")).stat().st_size
    assert [each["name"] for each in result.json["fates"]] == ["RemovedInV2"]
    assert "warning" not in result.err


@pytest.mark.parametrize("entry", ["fates-net10", "fates-net10-notrace"])
def test_symbols_are_enough_for_every_crash(elsewhere, corpus, entry):
    logs = [("symbolicate", log) for log in corpus(entry).glob("oracle/logs/*.txt")]
    assert logs
    archive = elsewhere(entry, logs, "--only", "symbols")
    assert not [name for name in zipfile.ZipFile(archive).namelist() if "dgml" in name]


def test_sizoscopes_zip_is_a_build(run, corpus, tmp_path):
    new, archive = corpus("fates-net10-v2"), tmp_path / "shared.zip"
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as writer:
        for path in (mstat_of(new), only(new, "**/native/*.scan.dgml.xml")):
            writer.write(path, path.name)
    assert (
        answer(run, "size", archive, "Fates.Growth::Run")["rows"]
        == answer(run, "size", new, "Fates.Growth::Run")["rows"]
    )
    assert "Growth::Run" in answer(run, "diff", corpus("fates-net10"), archive)["causes"][0]["name"]


def test_format_1_still_opens():
    build = open_build(FORMAT_1)
    report = measure_size(build, by="section")
    assert (build.name, build.rid, report.file_size, report.total) == (
        "Fates",
        "linux-x64",
        FILE_SIZE,
        FILE_SIZE,
    )
    assert {row.name: row.size for row in measure_size(build, by="kind").rows}["code"] == CODE_SIZE
    assert build.inputs.entry("System.Console").package_version == "10.0.12"
    [method] = build.index.select("Fates.Program::Main")
    assert (method.fate, method.identity.token >> 24) == ("compiled", 6)


def test_a_newer_format_is_refused_by_name(run, tmp_path):
    archive = rewritten(
        tmp_path / "a.zip", lambda _: '{"format": "ilfate-archive", "version": 3, "files": 7}'
    )
    assert "a.zip: archive format 3 is newer than this ilfate" in run("size", archive).refusal()


def test_additions_to_format_1_are_skipped(run, tmp_path):
    def add(index):
        return json.dumps(index | {"novel": [1], "files": index["files"] | {"profile": "App.mibc"}})

    assert answer(run, "size", rewritten(tmp_path / "a.zip", add)) == answer(run, "size", FORMAT_1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"files": {"mstat": "../Fates.mstat"}}, "which it does not hold"),
        ({"file_size": 1}, "do not add up"),
        ({"files": {}}, "lists no compiled code"),
        ({"ready_to_run": True, "assemblies": []}, "lists no compiled code"),
        ({"name": 3}, "damaged"),
        ({"format": "other"}, "not the index"),
    ],
)
def test_a_wrong_index_is_refused(run, tmp_path, change, cause):
    assert (
        cause
        in run("size", rewritten(tmp_path / "a.zip", lambda index: json.dumps(index | change))).refusal()
    )


def test_no_member_name_reaches_the_disk(run, tmp_path, monkeypatch):
    inner, name = tmp_path / "a/b", "../escaped.mstat"
    inner.mkdir(parents=True)
    monkeypatch.chdir(inner)
    extra = [(name, zipfile.ZipFile(FORMAT_1).read("Fates.mstat"))]
    archive = rewritten(inner / "a.zip", lambda index: json.dumps(index | {"files": {"mstat": name}}), extra)
    assert run("pack", archive, "-o", "again.zip").status == 0
    assert {path.name for path in tmp_path.rglob("*")} == {"a", "b", "a.zip", "again.zip"}
    assert "escaped.mstat" in zipfile.ZipFile("again.zip").namelist()


def test_packing_again_keeps_what_was_recorded_and_the_same_bytes(tmp_path):
    for name in ("a.zip", "b.zip"):
        packed = pack(open_build(FORMAT_1), tmp_path / name, only="sizes")
    assert (tmp_path / "a.zip").read_bytes() == (tmp_path / "b.zip").read_bytes()
    assert (packed.app_version, packed.rid, packed.runtime_version) == ("1.0.0", "linux-x64", "10.0.12")
    assert measure_size(open_build(tmp_path / "a.zip")).file_size == FILE_SIZE


def test_a_large_file_is_packed_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("ilfate.queries.pack._LARGE", 1 << 20)
    data = zipfile.ZipFile(FORMAT_1).read("Fates.mstat") + random.Random(1).randbytes(12 << 20)
    (mstat := tmp_path / "Fates.mstat").write_bytes(data)
    pack(open_build(mstat), tmp_path / "a.zip")
    assert zipfile.ZipFile(tmp_path / "a.zip").read("Fates.mstat") == data


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    build, target = open_build(FORMAT_1), tmp_path / "a.zip"
    measure_size(build)
    target.write_bytes(b"the last baseline")
    monkeypatch.setattr(Buffer, "chunks", full)
    with pytest.raises(InputError, match="no space left"):
        pack(build, target, only="sizes")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [
        ("a.zip", b"the last baseline")
    ]


def test_what_cannot_be_packed_is_refused(run, corpus, tmp_path):
    archive = shutil.copy(FORMAT_1, tmp_path)
    assert "one of the inputs" in run("pack", archive, "-o", archive).refusal()
    assert "no symbol file" in run("pack", archive, "--only", "symbols", "-o", tmp_path / "b.zip").refusal()
    assert "no build for win-x64" in run("size", archive, "--rid", "win-x64").refusal()
    other = ("--mstat", mstat_of(corpus("fates-net10-v2")))
    assert "another build" in run("pack", corpus("fates-net10"), *other, "-o", tmp_path / "b.zip").refusal()
    assert not (tmp_path / "b.zip").exists()


def test_a_damaged_archive_gives_an_answer_or_our_error(tmp_path):
    count = iter(range(1 << 30))

    def read(data):
        path = tmp_path / f"{next(count)}.zip"
        path.write_bytes(data)
        list(measure_size(open_build(path), by="section").rows)

    data = FORMAT_1.read_bytes()
    fuzz(data, read, rounds=40, regions=[(0, 200), (len(data) - 500, len(data))])
    index = zipfile.ZipFile(FORMAT_1).read("ilfate.json")
    fuzz(index, lambda text: read(rewritten(io.BytesIO(), lambda _: text).getvalue()), rounds=60)


def test_a_baseline_that_is_packed_again_is_still_one(run, tmp_path):
    pack(open_build(FORMAT_1), tmp_path / "baseline.zip", only="sizes")
    assert "warning" not in run("pack", tmp_path / "baseline.zip", "-o", tmp_path / "a.zip").err
    assert json.loads(zipfile.ZipFile(tmp_path / "a.zip").read("ilfate.json"))["contents"] == "sizes"


@pytest.mark.posix
def test_a_file_whose_name_is_not_utf8_can_be_packed(tmp_path):
    (mstat := tmp_path / "caf\udce9.mstat").write_bytes(zipfile.ZipFile(FORMAT_1).read("Fates.mstat"))
    pack(open_build(mstat), tmp_path / "a.zip")
    assert measure_size(open_build(tmp_path / "a.zip")).total == measure_size(open_build(mstat)).total


def link(make):
    def other_name(path):
        make(path, path.with_name("other.zip"))
        return path.with_name("other.zip")

    return other_name


@pytest.mark.parametrize("spell", [Path, lambda path: f"{path.parent}/./b/../{path.name}", link(os.link)])
def test_the_library_never_replaces_the_zip_that_it_reads(tmp_path, monkeypatch, spell):
    archive = Path(shutil.copy(FORMAT_1, tmp_path))
    (tmp_path / "b").mkdir()
    monkeypatch.chdir(tmp_path)
    spelled, build = spell(archive), open_build(archive.name)
    monkeypatch.chdir("b")
    with pytest.raises(InputError, match="one of the inputs"):
        pack(build, spelled, only="sizes")
    assert archive.read_bytes() == FORMAT_1.read_bytes()


@pytest.mark.parametrize("name", ["publish/Fates", "*.scan.dgml.xml", "linux-x64/Fates.pdb", "*.mstat"])
def test_the_library_never_replaces_a_file_of_the_build(fates, tmp_path, name):
    app = shutil.copytree(fates, tmp_path / "a") / "App"
    before = (path := only(app, f"**/{name}")).read_bytes()
    with pytest.raises(InputError, match="one of the inputs"):
        pack(open_build(app), path, only="sizes")
    assert path.read_bytes() == before


def members(archive):
    with zipfile.ZipFile(archive) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


@pytest.mark.parametrize("missing", [(), ("*.mstat",), ("*.mstat", "*.dbg")])
def test_a_baseline_holds_no_code_and_no_path_and_stands_for_its_build(run, fates, tmp_path, missing):
    app, archive = without(fates, tmp_path / "a", *missing) / "App", tmp_path / "a.zip"
    with only(app, "**/*.rsp").open("a") as response:
        response.write(
            '--rdxml:"C:\\Users\\builder\\rd.xml"\n--runtimeknob:Data=/home/builder/data\n# /src/x\n'
        )
    pack(open_build(app), archive, only="sizes")
    held = members(archive)
    assert held.keys() == {"ilfate.json", "Fates.ilc.rsp", "sizes.json" if missing else "Fates.mstat"}
    # The last is the constant that Main starts with, in IL and in machine code.
    for secret in (b"/src/", b"/nuget/", b"builder", b"obj/", tmp_path.name.encode(), b"\x01\x00\xed\x5e"):
        assert [name for name, data in held.items() if secret in data] == []
    # Without an mstat, only the symbols name the data, and a baseline has just the code.
    for by in ("section",) if missing == ("*.mstat",) else ("package,type,method", "generic", "section"):
        assert unnamed(answer(run, "size", archive, "--by", by)) == unnamed(
            answer(run, "size", app, "--by", by)
        )
    for pair in ((archive, app), (app, archive)):
        same = answer(run, "diff", *pair, "--by", "assembly,method", "--budget", "asm=Fates:growth=0")
        assert [same[field] for field in ("rows", "causes", "settings", "fates")] == [[]] * 4
    pack(open_build(archive), tmp_path / "again.zip")
    assert members(tmp_path / "again.zip") == held
    with pytest.raises(InputError, match="one of the inputs"):
        pack(open_build(archive), archive)


def test_a_baseline_without_an_mstat_still_finds_causes(run, corpus, tmp_path):
    pack(open_build(corpus("fates-net10-plain")), tmp_path / "a.zip", only="sizes")
    document = answer(run, "diff", tmp_path / "a.zip", corpus("fates-net10-v2"))
    assert document["causes"][0]["name"] == "Fates.Growth::Run(string[])"
    assert [each["name"] for each in document["fates"]] == ["RemovedInV2"]


@pytest.mark.parametrize("entry", ["fates-net10-r2r", "awaits-net11-r2r"])
def test_a_ready_to_run_baseline_holds_no_assembly(elsewhere, corpus, run, entry):
    commands = [("size", "--by", "section,assembly,namespace", "--budget", "max=1gb")]
    archive = elsewhere(entry, commands, "--only", "sizes")
    stored, built = (
        unnamed(answer(run, "size", each, "--by", "method")) for each in (archive, corpus(entry))
    )
    # Only the IL tells which of a method's two bodies is the thunk.
    assert re.sub(r" \[async \w+\]", "", str(stored)) == re.sub(r" \[async \w+\]", "", str(built))
    assert members(archive).keys() == {"ilfate.json", "sizes.json"}
    same = answer(run, "diff", archive, corpus(entry), "--by", "method", "--budget", "growth=0")
    assert [same[field] for field in ("rows", "settings", "fates")] == [[]] * 3
    assert "holds no code" in run("methods", archive).refusal()


def test_a_stored_table_still_opens_and_a_damaged_one_gives_our_error(tmp_path):
    stored, count = FORMAT_1.with_name("format-1-table.zip"), iter(range(1 << 30))
    assert measure_size(open_build(stored)).total == 26_112 + 5_632

    def read(table):
        with zipfile.ZipFile(path := tmp_path / f"{next(count)}.zip", "w") as archive:
            for name, data in (members(stored) | {"sizes.json": table}).items():
                archive.writestr(name, data)
        list(measure_size(open_build(path), by="method").rows)

    fuzz(members(stored)["sizes.json"], read, rounds=60)


def test_a_stored_trimmed_build_still_opens():
    build = open_build(FORMAT_1.with_name("format-2.zip"))
    assert measure_size(build).total == 23_841_428
    assert "libcoreclr.so" in [file.name for file in measure_size(build).files]
