"""Single files, composite images, Webcil, packages and plain folders."""

import csv
import random
import re
import shutil
import struct
import zipfile
import zlib

import pytest

import ilfate
from ilfate.base.buffer import Buffer
from ilfate.base.files import DiskFile
from ilfate.formats.pe import PeFile
from ilfate.managed.assembly import Assembly
from ilfate.managed.footprint import footprint
from tests.assemblies.conftest import PIVOT, TRIMMED, bytes_in
from tests.conftest import ROOT
from tests.fuzzing import fuzz
from tests.truth import read_tsv

BUILT = ROOT / "tests/fixtures/calls/built"
MARK = bytes.fromhex("8b1202b96a612038727b930214d7a03213f5b9e6efae3318ee3b2dce24b36aae")
COMPOSITE = "-p:PublishReadyToRun=true", "-p:PublishReadyToRunComposite=true"


def bundle(files, *, compress=False, claim=None):
    """Return a single file, laid out as Microsoft.NET.HostModel's `Manifest.cs` describes."""
    body, rows = bytearray(b"\x7fELF".ljust(64, b"\0") + bytes(8) + MARK), b""
    for name, data in files.items():
        packed = zlib.compress(data, wbits=-15) if compress else b""
        kind = 1 if name.endswith(".dll") else 0
        rows += (
            struct.pack("<qqqBB", len(body), claim or len(data), len(packed), kind, len(name)) + name.encode()
        )
        body += packed or data
    body[64:72] = struct.pack("<q", len(body))
    return bytes(body) + struct.pack("<IIi", 6, 0, len(files)) + b"\2id" + bytes(40) + rows


@pytest.fixture(scope="module")
def rules():
    return {path.name: path.read_bytes() for path in BUILT.iterdir() if path.suffix in (".dll", ".json")}


def sizes(path, by="assembly"):
    return {row.name: row.size for row in ilfate.measure_size(ilfate.open_build(path), by=by).rows}


@pytest.mark.parametrize("compress", [False, True])
def test_a_single_file_accounts_for_each_byte(rules, tmp_path, run, compress):
    (path := tmp_path / "Rules").write_bytes(bundle(rules, compress=compress))
    rows = sizes(path)
    assert (sum(rows.values()), rows["[host]"]) == (path.stat().st_size, 104)
    assert (rows["Rules"], rows["Toolkit"]) == (len(rules["Rules.dll"]), len(rules["Toolkit.dll"]))
    assert sizes(tmp_path) == rows
    bundled, loose = (run("calls", each, "--format", "csv").out for each in (path, BUILT / "Rules.dll"))
    assert [row[:8] for row in csv.reader(bundled.splitlines())] == [
        row[:8] for row in csv.reader(loose.splitlines())
    ]
    assert "Toolkit.Task::Run()" in bundled


def test_a_bundle_that_claims_too_much_is_refused(rules, tmp_path, run):
    (tmp_path / "Rules").write_bytes(bundle(rules, compress=True, claim=1 << 33))
    assert "unpacks to far more" in run("size", tmp_path / "Rules").refusal()


@pytest.mark.parametrize("compress", [False, True])
def test_fuzz_a_single_file(rules, tmp_path, monkeypatch, compress):
    monkeypatch.setenv("ILFATE_CACHE", "off")
    data = bundle(rules, compress=compress)

    def read(damaged):
        (tmp_path / "Rules").write_bytes(damaged)
        sizes(tmp_path / "Rules", "method")

    fuzz(data, read, rounds=60, regions=[(len(data) - 300, len(data)), (0, len(data))])


def test_a_folder_a_library_and_a_package(rules, tmp_path, run):
    assert sum(sizes(BUILT).values()) == bytes_in(BUILT)
    assert sizes(BUILT / "Toolkit.dll") == {"Toolkit": len(rules["Toolkit.dll"])}
    with zipfile.ZipFile(package := tmp_path / "Toolkit.1.0.0.nupkg", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("Toolkit.nuspec", "[Content_Types].xml"):
            archive.writestr(name, "<x/>")
        archive.writestr("lib/net10.0/Toolkit.dll", rules["Toolkit.dll"])
        archive.writestr("lib/net8.0/Toolkit.dll", rules["Rules.dll"])
    rows = sizes(package)
    assert (sum(rows.values()), rows["Toolkit"]) == (package.stat().st_size, len(rules["Toolkit.dll"]))
    assert run("diff", BUILT / "Toolkit.dll", package, "--budget", "asm=Toolkit:growth=0").status == 0
    assert max(map(float, re.findall(r"([-0-9.]+)%", run("size", package).out)), key=abs) == 100
    assert "no .br files" in run("size", package, "--budget", "download:max=1mb").refusal()


def test_a_method_is_given_its_il_and_literals():
    assembly = Assembly(DiskFile(ROOT / "tests/fixtures/names/built/Names.dll"))
    found, bodies = footprint(assembly), list(map(assembly.body, range(1, assembly.method_count + 1)))
    for rid in random.Random(1).sample(range(1, assembly.method_count + 1), 20):
        if (body := bodies[rid - 1]) and (assembly.body_offsets == assembly.body_offsets[rid]).sum() == 1:
            assert len(body.code) < found.il[rid] <= len(body.code) + 20 + 24 * len(body.clauses)
    literals = {
        each.operand for body in bodies if body for each in body.instructions() if each.opcode.name == "ldstr"
    }
    assert found.literals.sum() == sum(2 * len(assembly.metadata.user_string(each)) + 2 for each in literals)


def test_fuzz_webcil(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("ILFATE_CACHE", "off")
    original = next(corpus("blazor-net10").glob("bin/*/*/publish/wwwroot/_framework/Notes.*.wasm"))
    assert sizes(original) == {"Notes": original.stat().st_size}

    def read(damaged):
        (tmp_path / "Notes.wasm").write_bytes(damaged)
        sizes(tmp_path / "Notes.wasm", "method")

    fuzz(original.read_bytes(), read, rounds=100)


def assert_markers(build, image, methods):
    file, marked = PeFile(Buffer(image.read_bytes(), "")), [row for row in methods if row.get("marker")]
    found = [
        (row, body)
        for row in marked
        for body in build.index.find(row["assembly"], int(row["token"], 16)).symbols
    ]
    assert len(found) > 50
    for row, body in found:
        assert struct.pack("<I", int(row["marker"], 16)) in bytes(
            file.at(body.address, body.size, "").view
        ), row


def test_a_composite_image_whose_il_was_stripped(corpus, run, tmp_path):
    root = corpus("fates-net11-r2r-composite")
    build, folder = ilfate.open_build(root), root / "App/bin/Release/net11.0/linux-x64/publish"
    assert_markers(build, folder / "Fates.r2r.dll", read_tsv(root / "oracle/methods.tsv"))
    [inlined] = build.index.select("InlinedAcrossAssemblies")
    assert [(each.assembly, each.name) for each in inlined.inlined_into] == [("Fates", "Main")]
    assert ilfate.show_methods(build, "Plain.Compiled").methods[0].il.size == 11
    assert ilfate.show_methods(build, inlined.symbols[0].address).methods[0].name == inlined.name
    assert ilfate.measure_size(build).total == sum(path.stat().st_size for path in folder.glob("*.dll"))
    ilfate.pack(build, tmp_path / "all.zip")
    assert sizes(tmp_path / "all.zip", "method") == sizes(root, "method")

    alone = shutil.copytree(folder, tmp_path / "alone")
    assert ilfate.show_methods(ilfate.open_build(alone), "Plain.Compiled").methods[0].il is None

    def read(damaged):
        (alone / "Fates.r2r.dll").write_bytes(damaged)
        ilfate.list_methods(ilfate.open_build(alone)).methods[0]
        sizes(alone)

    fuzz((alone / "Fates.r2r.dll").read_bytes(), read, rounds=100)
    (alone / "Fates.r2r.dll").unlink()
    assert "Fates.r2r.dll, which is missing" in run("methods", alone).refusal()


def test_trimmed_and_then_precompiled(publish, oracle, sdk):
    project = publish("fates", TRIMMED, *COMPOSITE)
    build, folder = ilfate.open_build(project), project / f"bin/{PIVOT}/publish"
    titles, *rows = oracle("ildump", *(project / f"bin/{PIVOT}").glob("Fates*.dll"))
    assert_markers(build, folder / "Fates.r2r.dll", [dict(zip(titles, row, strict=True)) for row in rows])
    found = [build.index.select(name)[0] for name in ("Program.Main", "Plain.Compiled", "Plain.Trimmed")]
    expected = [("compiled", "rewritten"), ("compiled", "kept"), ("trimmed", "trimmed")]
    assert [(each.fate, each.trimming) for each in found] == expected
    assert sum(row.size for row in ilfate.measure_size(build, by="method").rows) == bytes_in(folder)
    assert ilfate.explain(build, "Circle.Area").paths


def test_a_real_single_file_is_traced(publish, run, sdk, tmp_path):
    options = (
        "-p:PublishSingleFile=true",
        "-p:EnableCompressionInSingleFile=true",
        "-p:PublishReadyToRun=true",
    )
    program = publish("fates", TRIMMED, *options) / f"bin/{PIVOT}/publish/Fates"
    assert sum(sizes(program).values()) == program.stat().st_size
    assert run("jit", "--build", program, "-o", tmp_path / "jit.csv", "--", program).status == 0
    assert "unknown" not in (tmp_path / "jit.csv").read_text("utf-8")
    assert ilfate.open_build(program).index.select("Plain.Trimmed")[0].fate == "trimmed"
    # Text compresses to less than half, so that is the most that the file can lose with it.
    report = ilfate.measure_size(ilfate.open_build(program), by="kind")
    [keys] = [each for each in report.advice if "ResourceKeys" in each.property]
    assert 0 < keys.estimate < 0.6 * next(row.size for row in report.rows if row.name == "resources")


def test_a_single_file_for_windows_from_another_maker(package):
    [program] = package("@azure/mcp-win32-x64").rglob("azmcp.exe")
    report = ilfate.measure_size(ilfate.open_build(program))
    assert sum(row.size for row in report.rows) == program.stat().st_size
    assert len(report.files) == 337 + 2


def test_a_blazor_app_from_another_maker(package):
    [folder] = package("@elsa-workflows/elsa-studio-wasm").rglob("_framework")
    report = ilfate.measure_size(ilfate.open_build(folder))
    files = [path for path in folder.rglob("*") if path.is_file() and path.suffix not in (".br", ".gz")]
    assert sum(row.size for row in report.rows) == sum(path.stat().st_size for path in files)
    assert sum(file.content == "assembly" for file in report.files) > 100
