"""Names from a stripped image's own tables, against mstatdump and the image's symbols."""

import random
import re
import struct

import numpy as np
import pytest

from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.base.files import DiskFile
from ilfate.formats.binaries import open_image
from ilfate.formats.nativeformat.encoding import hashtable_values, signed, unsigned, unsigned_at
from ilfate.formats.nativeformat.header import Table, find_header, read_header
from ilfate.formats.nativeformat.maps import RuntimeMaps
from ilfate.formats.signatures import type_text
from tests.fuzzing import fuzz
from tests.native_builds import TARGETS, native_files

COMPILER_MADE = re.compile(
    r"^System\.Private\.CompilerGenerated!|::(__GetFieldHelper|\w+Thunk|MainMethodWrapper|StartupCodeMain)\("
)


def varint(value, size):
    if size == 5:
        return b"\x0f" + (value & 0xFFFFFFFF).to_bytes(4, "little")
    return ((value << size | (1 << size - 1) - 1) & (1 << 8 * size) - 1).to_bytes(size, "little")


def test_integers_of_every_length():
    generator = random.Random(2)
    for size in (1, 2, 3, 4, 5) * 100:
        bits = min(7 * size, 32)
        value = generator.getrandbits(bits)
        assert unsigned(b"." + varint(value, size), 1) == (value, 1 + size)
        value -= 1 << bits - 1
        assert signed(varint(value, size), 0) == (value, size)


def test_many_integers_at_once():
    generator = random.Random(3)
    for count in range(40):
        sizes = generator.choices((1, 2, 3, 4, 5), k=count)
        values = [generator.getrandbits(min(7 * size, 32)) for size in sizes]
        table, bounds = Buffer(b"".join(map(varint, values, sizes)), "table"), np.cumsum([0, *sizes])
        found, ends = unsigned_at(table, bounds[:-1], "the table")
        assert (found.tolist(), ends.tolist()) == (values, bounds[1:].tolist())


@pytest.mark.parametrize("data", [b"", varint(1, 3)[:2], b"\x1f" + bytes(8)], ids=["none", "cut", "too wide"])
def test_a_bad_integer_among_many_is_damage(data):
    with pytest.raises(InputError, match="the table"):
        unsigned_at(Buffer(data, "table"), np.array([0]), "the table")


def test_a_hashtable_of_two_buckets():
    table = b"first" + bytes([0b100, 3, 5, 8, 0xAA]) + varint(-10, 1) + b"\xbb" + varint(2, 2) + b"second"
    assert hashtable_values(Buffer(table, "table"), "the table", 5) == [0, table.index(b"second")]


def comparable(text):
    """Drop what mstatdump writes differently: assemblies, modifiers, `System.` and function pointers."""
    text = re.sub(r"[\w.]+!(?=[A-Za-z_<])| mod(?:req|opt)\([^)]*\)|System\.", "", text)
    return re.sub(r"method .*", "method", text).replace(", ", ",")


@pytest.mark.parametrize("entry", [*TARGETS, "fates-net9-folded", "fates-net10-notrace", "shop-net10"])
def test_every_name_and_signature_equals_the_mstats(corpus, oracle, entry):
    files = native_files(corpus(entry))
    image, symbols = files.open()
    rows = {row[-1]: row[1] for row in oracle("mstatdump", files.mstat_path) if row[0] == "Methods"}
    maps, code = RuntimeMaps(image), symbols.code_symbols
    named = maps.named_bodies()
    for symbol, method in zip(code.ranges.find_all(named.addresses), named.methods, strict=True):
        owner, _, member = rows[code.names[symbol]].partition("::")
        signature = method.signature
        assert f"{owner}<".startswith(f"{method.assembly}!{method.type}<")
        assert member.startswith(method.name + "(<"[bool(signature.generic_arity)])
        tail = f"({','.join(map(type_text, signature.parameters))}) {type_text(signature.return_type)}"
        assert comparable(member).endswith(comparable(tail))
        assert len(method.method_parameters) == signature.generic_arity
        assert len(method.type_parameters) == sum(map(int, re.findall(r"`(\d+)", method.type)))
    assert maps.dotnet_version == int(re.search(r"net(\d+)", entry)[1])
    assert maps.has_stack_traces == ("notrace" not in entry)
    if maps.has_stack_traces:
        unnamed = code.ranges.find_all(np.setdiff1d(image.extents.starts, named.addresses))
        assert [name for row in unnamed if not COMPILER_MADE.search(name := rows[code.names[row]])] == []


def test_microsofts_programs_are_named(corpus):
    (linux,) = corpus("packages").glob("runtime.linux-x64.*/*/tools/ilc")
    windows, symbols = native_files(corpus("ilc-net8-win")).open()
    for image in (open_image(DiskFile(linux).buffer), windows):
        named = RuntimeMaps(image).named_bodies()
        assert np.isin(named.addresses, image.extents.starts).all()
        assert len(set(named.addresses.tolist())) >= 0.88 * len(image.extents)
    code = symbols.code_symbols
    for row, method in zip(code.ranges.find_all(named.addresses), named.methods, strict=True):
        assert "__" + re.sub(r"[^A-Za-z0-9]", "_", method.name) in code.names[row]
        if not re.fullmatch(r"System\.\w+", method.type):
            assert re.sub(r"[^A-Za-z0-9]", "_", method.type) in code.names[row]


def test_a_filter_gives_the_same_rows_as_filtering_afterwards(corpus):
    maps = RuntimeMaps(native_files(corpus("fates-net10")).open()[0])
    every, some = maps.named_bodies(), maps.named_bodies({"Fates.Lib"})
    expected = [
        int(a) for a, m in zip(every.addresses, every.methods, strict=True) if m.assembly == "Fates.Lib"
    ]
    assert some.addresses.tolist() == expected
    assert sorted(method.name for method in some.methods) == ["Hit", "Run", "Used"]
    assert [[method.name for method in maps.methods_at(start)] for start in expected] == [
        [method.name] for method in some.methods
    ]
    assert ("Fates.Program", "Main") in [(r.type, r.name) for r in maps.reflectable({"Fates"})]


@pytest.mark.parametrize("entry", TARGETS)
def test_the_mvid_is_the_assemblys(corpus, entry):
    files = native_files(corpus(entry))
    mvid = RuntimeMaps(files.open()[0]).mvids["Fates"]
    assert mvid.bytes_le in (files.mstat_path.parent.parent / "Fates.dll").read_bytes()


def test_an_unknown_header_version_is_refused(corpus):
    image, _ = native_files(corpus("fates-net10")).open()
    data = bytearray(image.buffer.view)
    struct.pack_into("<H", data, int(image.file_offsets(np.array([find_header(image)]), 8, "")[0]) + 4, 99)
    with pytest.raises(InputError, match=r"unknown Native AOT header version 99\.0"):
        RuntimeMaps(open_image(Buffer(bytes(data), "future")))


@pytest.mark.parametrize("entry", ["fates-net8", "fates-net11"])
def test_damaged_tables(corpus, entry):
    image, _ = native_files(corpus(entry)).open()

    def read(data):
        maps = RuntimeMaps(open_image(Buffer(data, "image")))
        _ = maps.mvids, maps.tables, maps.jump_stubs(), maps.reflectable()
        for method in maps.named_bodies({"Fates", "System.Console"}).methods:
            _ = str(method.signature), method.type_parameters, method.method_parameters

    rows = read_header(image).rows
    spans = [(find_header(image), 600), *((rows[table].address, rows[table].size) for table in Table)]
    offsets = image.file_offsets(np.array([address for address, _ in spans]), 1, "").tolist()
    regions = [(offset, offset + size) for offset, (_, size) in zip(offsets, spans, strict=True)]
    fuzz(bytes(image.buffer.view), read, rounds=40, regions=regions)
