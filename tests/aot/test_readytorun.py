"""`methods` on a ReadyToRun build, against the constants that each method leaves in its machine code."""

import shutil
import struct

import pytest

import ilfate
from ilfate import Fate
from tests.truth import read_tsv

OUTPUT = "App/bin/Release/net10.0/linux-x64"


@pytest.fixture(scope="module")
def root(corpus):
    return corpus("fates-net10-r2r")


def code_at(data, symbol):
    """Read a range through the section table, with none of the product's readers."""
    header = struct.unpack_from("<I", data, 0x3C)[0]
    count, optional = struct.unpack_from("<H12xH", data, header + 6)
    for n in range(count):
        rva, size, offset = struct.unpack_from("<III", data, header + 24 + optional + 40 * n + 12)
        if 0 <= symbol.virtual_address - rva < size:
            return data[symbol.virtual_address - rva + offset :][: symbol.size]
    raise AssertionError(symbol)


def test_ranges_hold_their_markers_and_inliners_are_the_other_holders(root):
    index = ilfate.open_build(root).index
    files = {name: (root / OUTPUT / f"publish/{name}.dll").read_bytes() for name in ("Fates", "Fates.Lib")}
    code = {
        (method.assembly_name, method.method.token): [
            code_at(files[method.assembly_name], symbol) for symbol in method.native_symbols
        ]
        for method in index.methods
    }
    marked, inlined = [row for row in read_tsv(root / "oracle/methods.tsv") if row["marker"]], 0
    assert len(marked) > 60
    for row in marked:
        key, marker = (row["assembly"], int(row["token"], 16)), struct.pack("<I", int(row["marker"], 16))
        method = index.find(*key)
        assert method.fate is Fate.COMPILED, row
        assert all(marker in body for body in code[key]), row
        holders = {other for other, bodies in code.items() if any(marker in body for body in bodies)} - {key}
        inliners = {(inliner.assembly, inliner.token) for inliner in method.inlined_into}
        assert inliners == (set() if row["type"] == "Fates.Folded" else holders), row
        inlined += bool(inliners)
    assert inlined >= 4


@pytest.mark.parametrize(
    "place", ["App", "App/Fates.csproj", f"{OUTPUT}/publish", f"{OUTPUT}/publish/Fates.dll"]
)
def test_each_way_to_give_the_build(run, root, place):
    result = run("methods", root / place, "Fates!*", "--json").json
    assert result["build"]["rid"] == "linux-x64"
    rows = [row for row in read_tsv(root / "oracle/methods.tsv") if row["assembly"] == "Fates"]
    fates = {method["token"]: method["fate"] for method in result["methods"]}
    assert fates.keys() == {row["token"] for row in rows}
    # The sample's one method that only throws is the iterator's Reset.
    assert [row["name"] for row in rows if fates[row["token"]] == "jit"] == [
        "System.Collections.IEnumerator.Reset"
    ]
    assert all(row["il_size"] == "-1" for row in rows if fates[row["token"]] == "bodiless")


def test_an_assembly_that_is_only_il_is_left_to_the_jit(root, tmp_path):
    folder = shutil.copytree(root / OUTPUT / "publish", tmp_path / "publish")
    shutil.copy(root / OUTPUT / "Fates.Lib.dll", folder)
    build = ilfate.open_build(folder)
    assert [method.fate for method in build.index.select("Fates.Lib!*")] == [Fate.JIT] * 5
    assert build.index.select("Main")[0].fate is Fate.COMPILED
    assert "code" not in [row.name for row in ilfate.measure_size(build, "Fates.Lib!*", by="kind").rows]


def test_an_address_that_two_files_use_is_never_guessed(run, root, sdk, tmp_path):
    folder = shutil.copytree(root / OUTPUT / "publish", tmp_path / "publish")
    main = ilfate.open_build(folder).index.select("Main")[0].native_symbols[0]
    inside = range(main.virtual_address, main.virtual_address + main.size)
    for path in sdk.glob("shared/*/*/System.*.dll"):
        if 15_000 < path.stat().st_size < 40_000:
            shutil.copy(path, folder)
    build = ilfate.open_build(folder, framework=True)
    address = next(at for at in inside if len(build.bodies.rows_at(at)) > 1)
    assert build.index.find_by_address(address) is None
    assert "choose one, as in Fates+0x" in run("show", folder, hex(address)).refusal()
    assert run("show", folder, f"Fates.dll+{address:#x}", "--json").json["methods"][0]["name"] == "Main"


def test_the_parts_of_a_file_add_up(root):
    build = ilfate.open_build(root / OUTPUT / "publish/Fates.dll")
    counts = {row.name: row.size for row in ilfate.measure_size(build, by="kind").rows}
    assert sum(counts.values()) == (root / OUTPUT / "publish/Fates.dll").stat().st_size
    assert counts["code"] == build.index.total_correlated_size
    rows = [row for row in read_tsv(root / "oracle/methods.tsv") if row["assembly"] == "Fates"]
    assert 0.8 < counts["IL"] / sum(int(row["il_size"] or 0) for row in rows) < 1.4


def test_inliners_that_are_not_recorded_are_unknown(sdk):
    [path] = sdk.glob("shared/*/*/System.Private.CoreLib.dll")
    index = ilfate.open_build(path).index
    assert index.select("System.Nullable`1::get_HasValue")[0].inlined_into is None
    assert index.select("System.String::IsNullOrEmpty")[0].inlined_into
