"""Metadata, IL and mstat against System.Reflection.Metadata's reading, and under mutation."""

import re
from pathlib import PurePath

import pytest

import ilfate
from ilfate import InputError
from ilfate.base.buffer import Buffer
from ilfate.base.files import DiskFile, InputFile
from ilfate.formats.ecma335.metadata import compressed_int, compressed_uint
from ilfate.formats.ecma335.opcodes import TOKEN_TABLES, Operand
from ilfate.formats.ecma335.schema import Table
from ilfate.formats.ecma335.spelling import signature_texts
from ilfate.formats.mstat import Mstat
from ilfate.formats.rsp import parse_response_file
from ilfate.formats.signatures import type_text
from ilfate.managed.assembly import Assembly
from ilfate.managed.xrefs import xrefs
from tests.calls.conftest import RULES
from tests.fuzzing import fuzz
from tests.truth import assert_true, read_tsv

OBJ = "App/obj/Release/net10.0/linux-x64"


class MemoryFile(InputFile):
    path, label = PurePath("memory.dll"), "memory"

    def __init__(self, data):
        self._data = data

    def _load(self):
        return Buffer(self._data, self.label)


def test_compressed_integers_from_the_specification():
    unsigned = {"03": 3, "8080": 0x80, "AE57": 0x2E57, "C0004000": 0x4000, "DFFFFFFF": 0x1FFFFFFF}
    signed = {"06": 3, "7B": -3, "01": -64, "8001": -8192, "DFFFFFFE": 268435455, "C0000001": -268435456}
    for read, cases in ((compressed_uint, unsigned), (compressed_int, signed)):
        for text, value in cases.items():
            assert read(bytes.fromhex(text), 0) == (value, len(text) // 2)


def test_methods_and_their_il_equal_ildumps(fates):
    assembly = Assembly(DiskFile(fates / OBJ / "Fates.dll"))
    rows = [row for row in read_tsv(fates / "oracle/methods.tsv") if row["assembly"] == "Fates"]
    assert len(rows) == assembly.method_count
    for rid, row in enumerate(rows, 1):
        method, body = assembly.identity(rid), assembly.body(rid)
        assert (method.token, method.type, method.name) == (int(row["token"], 16), row["type"], row["name"])
        assert (len(body.code) if body else -1) == int(row["il_size"])
        constants = (
            [each.operand for each in body.instructions() if each.opcode.name == "ldc.i4"] if body else []
        )
        assert next((f"{value:#x}" for value in constants if value >> 16 == 0x5EED), "") == row["marker"]


def test_exception_clauses_follow_the_source(fates):
    assembly = Assembly(DiskFile(fates / OBJ / "Fates.dll"))
    filter_clause, finally_clause = assembly.body(assembly.method_names.index("WithFunclets")).clauses
    assert (filter_clause.kind, finally_clause.kind) == (1, 2)
    assert finally_clause.try_size > filter_clause.try_size


def test_the_lock_step_scan_finds_what_decoding_each_body_does():
    assembly = Assembly(DiskFile(RULES))
    expected, found = [], []
    for rid in range(1, assembly.method_count + 1):
        code = body.instructions() if (body := assembly.body(rid)) else []
        prefixes = [None, *(each.operand if each.opcode.name == "constrained." else None for each in code)]
        expected += [
            (rid, each.offset, each.opcode, each.operand, prefix)
            for each, prefix in zip(code, prefixes, strict=False)
            if each.opcode.operand in TOKEN_TABLES
        ]
        found += xrefs(assembly).of(rid)
    assert len(expected) > 200
    assert any(prefix for *_, prefix in expected)
    assert found == expected
    stored = xrefs(Assembly(DiskFile(RULES)))
    assert not stored.tokens.flags.writeable
    assert stored.naming([found[-1].token], [found[-1].opcode])[-1] == found[-1]


def assert_mstat_equals(mstat, dumped):
    def rows(table, *columns):
        return [tuple(row[column] for column in columns) for row in dumped if row[0] == table]

    def ours(*columns):
        return [tuple(str(cell).replace("\n", " ") for cell in row) for row in zip(*columns, strict=True)]

    def spelled(tokens):
        return [f"{each.assembly}!{each.type}::{each.name}" for each in mstat.definitions(tokens)]

    def is_plain(text):
        return "!" in text.partition("::")[0] and not set(text.partition("(")[0]) & set("<[")

    methods = mstat.methods
    assert dumped[0] == ["version", "{}.{}".format(*mstat.version)]
    assert ours(methods.sizes, methods.gc_info_sizes, methods.eh_info_sizes, methods.names) == rows(
        "Methods", 2, 3, 4, 5
    )
    for (text,), name, token in zip(
        rows("Methods", 1), spelled(methods.tokens), methods.tokens.tolist(), strict=True
    ):
        assert not is_plain(text) or text.partition("(")[0] == name
        assert f"::{mstat.decoder.method(token).name}" in text
    assert ours(mstat.types.sizes, mstat.types.names) == rows("Types", 2, 3)
    assert [(kind, str(size)) for kind, size in mstat.blobs] == rows("Blobs", 1, 2)
    for table, found in (("RvaFields", mstat.rva_fields), ("FrozenObjects", mstat.frozen_objects)):
        assert (ours(found.sizes, found.names) if found else []) == rows(table, 2, 3)
    resources = [(each.assembly, each.name, str(each.size)) for each in mstat.resources or ()]
    assert resources == rows("ManifestResources", 1, 2, 3)
    losers = spelled(mstat.fold_tokens[:, 0].tolist())
    for (text,), name in zip(rows("DeduplicatedMethods", 1), losers, strict=True):
        assert not is_plain(text) or text.partition("(")[0] == name


def test_mstat_rows_equal_mstatdumps(fates):
    dumped = [line.split("\t") for line in (fates / "oracle/mstat.tsv").read_text("utf-8").split("\n")[:-1]]
    assert_mstat_equals(Mstat(DiskFile(fates / OBJ / "native/Fates.mstat").buffer), dumped)


@pytest.mark.parametrize(
    "entry", ["fates-net8", "fates-net9", "fates-net11", "fates-net10-win", "shop-net10"]
)
def test_the_same_for_other_versions(corpus, oracle, entry):
    (path,) = corpus(entry).glob("**/*.mstat")
    assert_mstat_equals(Mstat(DiskFile(path).buffer), oracle("mstatdump", path))


def with_version(data, major, minor):
    """In the Assembly row, the version follows the number of the hash algorithm."""
    (found,) = re.finditer(rb"(?:\0\0|\x04\x80)\0\0(\x02\0\x02\0)(?:\0{4}|\xff{4})\0{4}", data)
    return data[: found.start(1)] + bytes([major, 0, minor, 0]) + data[found.end(1) :]


def test_format_1_1_gives_sizes_but_no_names(fates, tmp_path):
    """No compiler at hand writes it, so it is made from 2.2 by dropping each record's name."""
    path = fates / OBJ / "native/Fates.mstat"
    data, assembly = bytearray(with_version(path.read_bytes(), 1, 1)), Assembly(DiskFile(path))
    for table, width in (("Methods", 5), ("Types", 3)):
        rid = assembly.method_names.index(table)
        body, header = assembly.body(rid), assembly.body_offsets[rid]
        bounds = [*(each.offset for each in body.instructions()), len(body.code)]
        kept = b"".join(
            body.code.view[bounds[n] : bounds[n + width - 1]] for n in range(0, len(bounds) - 1, width)
        )
        data[header + 4 : header + 8] = len(kept).to_bytes(4, "little")
        data[header + 12 : header + 12 + len(kept)] = kept
    (tmp_path / "old.mstat").write_bytes(data)
    index = ilfate.open_build(fates, mstat=tmp_path / "old.mstat").index
    assert_true(index, fates / "oracle/truth.tsv")
    (row,) = index.select("Fates.Program::Main")[0].mstat_methods
    dumped = next(
        line
        for line in (fates / "oracle/mstat.tsv").read_text("utf-8").split("\n")
        if "Program::Main(" in line
    )
    assert (row.size, row.symbol_name) == (int(dumped.split("\t")[2]), None)


@pytest.mark.parametrize(("version", "remedy"), [((1, 0), r"\.NET 8"), ((3, 0), "update ilfate")])
def test_other_formats_are_refused(fates, version, remedy):
    with pytest.raises(InputError, match=remedy):
        Mstat(Buffer(with_version((fates / OBJ / "native/Fates.mstat").read_bytes(), *version), "x.mstat"))


def read_assembly(data):
    assembly = Assembly(MemoryFile(data))
    _ = (
        assembly.mvid,
        assembly.entry_point,
        assembly.is_reference_assembly,
        assembly.forwarders,
        assembly.pe.codeviews(),
    )
    for rid in range(1, assembly.method_count + 1):
        str(assembly.identity(rid))
        if body := assembly.body(rid):
            body.instructions()
        for xref in xrefs(assembly).of(rid):
            if xref.opcode.operand is Operand.METHOD:
                type_text(assembly.decoder.method(xref.token).owner)
    for rid in range(1, assembly.metadata.count(Table.Field) + 1):
        assembly.decoder.field(Table.Field << 24 | rid)


def spell_both_ways(assembly):
    offsets = assembly.metadata.column(Table.MethodDef, "Signature")[1:]
    texts = signature_texts(assembly.decoder, offsets)
    assert texts == [str(assembly.decoder.signature(offset)) for offset in offsets.tolist()]


def test_signatures_spelled_in_bulk_equal_those_decoded_one_by_one(corpus, sdk):
    spell_both_ways(ilfate.open_build(corpus("fates-net10")).inputs.assembly("System.Private.CoreLib"))


def test_damaged_signatures_are_spelled_alike_or_refused(fates):
    data = (fates / OBJ / "Fates.dll").read_bytes()
    heap = bytes(Assembly(MemoryFile(data)).metadata.streams["#Blob"].view)
    regions = [(data.index(heap), data.index(heap) + len(heap))]
    fuzz(data, lambda changed: spell_both_ways(Assembly(MemoryFile(changed))), rounds=300, regions=regions)


def test_a_damaged_assembly(fates):
    fuzz((fates / OBJ / "Fates.dll").read_bytes(), read_assembly, rounds=400)


def test_a_damaged_mstat(fates):
    def read(data):
        mstat = Mstat(Buffer(data, "x.mstat"))
        _ = (
            mstat.methods.names,
            mstat.types.names,
            mstat.blobs,
            mstat.resources,
            mstat.frozen_objects,
            mstat.fold_definitions,
        )
        _ = mstat.dotnet_version, [each.signature for each in mstat.definitions(mstat.methods.tokens[::20])]

    fuzz((fates / OBJ / "native/Fates.mstat").read_bytes(), read, rounds=60)


def test_a_damaged_response_file(fates):
    def read(data):
        response = parse_response_file(MemoryFile(data).text(), "x.rsp")
        _ = response.rid, response.settings("--feature")

    fuzz((fates / OBJ / "native/Fates.ilc.rsp").read_bytes(), read, rounds=100)
