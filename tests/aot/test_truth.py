"""Real builds against oracles that share no code with ilfate."""

import csv
import io
import lzma

import pytest

import ilfate
from ilfate import Fate
from tests.truth import assert_true, copy_build, read_tsv

LINUX = [
    "fates-net8",
    "fates-net9",
    "fates-net9-folded",
    "fates-net10",
    "fates-net10-v2",
    "fates-net10-plain",
    "fates-net10-notrace",
    "fates-net10-debug",
    "fates-net11",
    "maze-net10",
]
OTHER_TARGETS = ["fates-net10-arm64", "fates-net10-win", "fates-net10-mac"]
SYMBOL_FILES = ("*.dbg", "*.dSYM", "Fates.pdb")
EACH_INPUT = {
    "mstat": ["*.mstat"],
    "scan log": ["*.scan.dgml.xml"],
    "codegen log": ["*.codegen.dgml.xml"],
    "response file": ["*.ilc.rsp"],
    "symbols": SYMBOL_FILES,
    "library": ["Fates.Lib.dll"],
    "main assembly": ["Fates.dll"],
}


@pytest.mark.parametrize("entry", LINUX + OTHER_TARGETS)
@pytest.mark.parametrize("without", [(), ("*.mstat",)], ids=["whole", "no mstat"])
def test_every_marked_method_is_where_its_marker_is(corpus, sdk, tmp_path, entry, without):
    folder = copy_build(corpus(entry), tmp_path / "build", without)
    assert_true(ilfate.open_build(folder).index, folder / "oracle/truth.tsv", has_logs="plain" not in entry)


@pytest.mark.parametrize("entry", [name for name in LINUX + OTHER_TARGETS if "notrace" not in name])
@pytest.mark.parametrize("without", [(), ("*.mstat",)], ids=["with mstat", "no mstat"])
def test_the_stripped_image_gives_the_same_addresses(corpus, tmp_path, entry, without):
    folder = copy_build(corpus(entry), tmp_path / "build", (*SYMBOL_FILES, *without))
    build = ilfate.open_build(folder)
    assert "symbols" not in build.files
    assert_true(build.index, folder / "oracle/truth.tsv", has_logs="plain" not in entry)


def answers(folder):
    return {method.identity.key: method for method in ilfate.open_build(folder).index.methods}


@pytest.mark.parametrize(
    "entry",
    ["fates-net8", "fates-net9-folded", "fates-net10-notrace", "fates-net10-debug", "fates-net10-win"],
)
@pytest.mark.parametrize("removed", [*EACH_INPUT, "image"])
def test_one_file_less_makes_answers_vaguer_but_never_different(corpus, sdk, tmp_path, entry, removed):
    whole = answers(corpus(entry))
    folder = copy_build(corpus(entry), tmp_path / "build", EACH_INPUT.get(removed, ()))
    for image in [*folder.glob("**/Fates"), *folder.glob("**/Fates.exe")] if removed == "image" else ():
        image.unlink()
    narrowed = answers(folder)
    assert len(narrowed) > 50
    for key, method in narrowed.items():
        full = whole[key]
        assert method.fate in (full.fate, Fate.ABSENT, Fate.AMBIGUOUS), key
        assert method.folded_into in (None, full.folded_into), key
        assert method.reflectable in (None, full.reflectable), key
        assert method.method.token in (None, full.method.token), key
        if method.fate is not Fate.AMBIGUOUS:
            assert method.native_size == full.native_size, key
            # Without the image, a PDB's addresses count from 0.
            places = [
                [symbol.virtual_address & 0xFFFFFF for symbol in m.native_symbols] for m in (method, full)
            ]
            assert places[0] in ([], places[1]), key


@pytest.mark.parametrize("entry", ["fates-net9-folded", "fates-net10-folded", "fates-net10-notrace"])
def test_a_folded_method_owns_nothing(corpus, entry):
    first, *losers = ilfate.open_build(corpus(entry)).index.select("Fates.Folded::*")
    assert first.fate is Fate.COMPILED
    for loser in losers:
        assert (loser.fate, loser.status, loser.native_size) == (Fate.FOLDED, "not_in_native_image", 0)
        # Before .NET 10, no file names the survivor.
        assert loser.folded_into == (None if "net9" in entry else first.identity)


def test_inlined_is_exactly_what_gains_a_body_with_the_inliner_off(corpus, sdk):
    folder = corpus("fates-net10")
    rows = read_tsv(folder / "oracle/compiled-without-inlining.tsv")
    expected = {
        (row["assembly"], int(row["token"], 16)) for row in rows if row["assembly"].startswith("Fates")
    }
    methods = ilfate.open_build(folder).index.methods
    kept = [method for method in methods if (method.probably or method.fate) in (Fate.COMPILED, Fate.INLINED)]
    assert {(method.assembly_name, method.method.token) for method in kept} == expected


@pytest.fixture(scope="module")
def shop(corpus):
    return ilfate.open_build(corpus("shop-net10"), framework=True)


def test_shop_lists_the_methods_that_ildump_does(shop, oracle):
    files = [entry.file.path for entry in shop.inputs.entries]
    expected = [row[:4] for row in oracle("ildump", *files)[1:]]
    found = [
        [each.assembly_name, f"{each.method.token:#010x}", each.method.declaring_type, each.method.name]
        for each in shop.index.methods
    ]
    assert len(found) > 190_000
    assert found == expected


def test_shop_joins_every_mstat_row_that_has_a_definition(shop, oracle):
    rows = [row for row in oracle("mstatdump", shop.files["mstat"]) if row[0] == "Methods"]
    joined = {row.symbol_name: row.size for method in shop.index.methods for row in method.mstat_methods}
    made = ("__GetFieldHelper(", "GetThunk(", "Thunk(", "MainMethodWrapper(", "StartupCodeMain(")
    expected = {
        row[5]: int(row[2])
        for row in rows
        if not row[1].startswith("System.Private.CompilerGenerated!")
        and (row[5] in joined or not any(name in row[1] for name in made))
    }
    assert joined == expected
    assert shop.index.ambiguous_count == 0
    assert shop.index.total_correlated_size == sum(expected.values())


def test_shop_methods_called_inlined_have_a_body_with_the_inliner_off(shop, shared):
    packed = shared / "corpus/oracles/shop-net10.compiled-without-inlining.tsv.xz"
    rows = csv.DictReader(io.StringIO(lzma.decompress(packed.read_bytes()).decode()), delimiter="\t")
    truth = {(row["assembly"], int(row["token"], 16)) for row in rows}
    inlined = {
        (method.assembly_name, method.method.token)
        for method in ilfate.list_methods(shop, fates=["inlined"]).methods
        if method.assembly_name != "System.Private.CoreLib"
    }
    assert len(inlined) > 4000
    assert len(inlined & truth) / len(inlined) >= 0.99
