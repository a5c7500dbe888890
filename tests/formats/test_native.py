"""Images and symbol files, against mstatdump and LLVM's tools."""

import json
import random
import re
import struct
import subprocess
import sys
from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest

from ilfate.base.arrays import NONE
from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.base.files import DiskFile
from ilfate.formats.binaries import FileKind, architectures, open_image, open_symbols, sniff
from ilfate.formats.native import instructions
from ilfate.formats.native.dwarf import line_units
from ilfate.formats.native.sections import FileRange, tile
from ilfate.formats.native.symbols import LineTable, SourceLine
from tests.fuzzing import fuzz
from tests.native_builds import TARGETS, native_files

FORMATS = ["fates-net10", "fates-net10-win", "fates-net10-mac"]


def output(*command, **options):
    return subprocess.check_output([str(part) for part in command], encoding="utf-8", **options)


def bodies(symbols):
    code = symbols.code_symbols
    return [(code.names[n], int(code.addresses[n]), int(code.sizes[n])) for n in np.flatnonzero(code.managed)]


@pytest.mark.parametrize("entry", TARGETS)
def test_symbols_and_unwind_data_give_the_methods_of_the_mstat(corpus, oracle, entry):
    files = native_files(corpus(entry))
    image, symbols = files.open()
    expected = {row[-1]: int(row[2]) for row in oracle("mstatdump", files.mstat_path) if row[0] == "Methods"}
    names, addresses, sizes = zip(*bodies(symbols), strict=True)
    assert sorted(names) == sorted(expected)
    assert all(size in (NONE, expected[name]) for name, size in zip(names, sizes, strict=True))
    assert image.extents.starts.tolist() == list(addresses)
    assert image.extents.sizes.tolist() == [expected[name] for name in names]
    assert (image.build_id, image.architecture) == (symbols.build_id, symbols.architecture)


@pytest.mark.parametrize("entry", TARGETS)
def test_funclets_of_try_catch_when_finally(corpus, entry):
    image, symbols = native_files(corpus(entry)).open()
    starts = {name: address for name, address, _ in bodies(symbols)}
    funclets = image.extents.funclets(starts["Fates_Fates_Plain__WithFunclets"])
    assert sorted(funclet.kind for funclet in funclets) == ["filter", "handler", "handler"]
    assert image.extents.funclets(starts["Fates_Fates_Plain__Compiled"]) == []


@pytest.mark.parametrize("entry", TARGETS)
def test_unboxing_stubs_lead_to_their_methods(corpus, entry):
    image, symbols = native_files(corpus(entry)).open()
    code = symbols.code_symbols
    addresses = dict(zip(code.names, code.addresses.tolist(), strict=True))
    target = image.unboxing_target(addresses["unbox_Fates_Fates_Point__ToString"])
    assert target == addresses["Fates_Fates_Point__ToString"]
    assert image.unboxing_target(target) is None
    thunks = [name for name in code.names if name.startswith("<Boxed>")]
    assert thunks
    for name in thunks:
        entered = code.names[code.ranges.find(image.unboxing_target(addresses[name]))]
        assert entered.rpartition(">__")[2] == name.rpartition("__")[2] or "GetFieldHelper" in name


@pytest.mark.parametrize("entry", [*FORMATS, "ilc-net8-win"])
def test_ids_equal_llvms_and_the_layout_holds_every_byte(corpus, tool, entry):
    files = native_files(corpus(entry))
    image, _ = files.open()
    if image.format == "Mach-O":
        expected = output(tool("llvm-dwarfdump"), "--uuid", files.image_path).split()[1]
    else:
        text = output(tool("llvm-readobj"), "--notes", "--coff-debug-directory", files.image_path)
        expected = "-".join(re.findall(r"(?:Build ID|PDBGUID|PDBAge): \{?([\w-]+)", text))
        assert image.symbol_file_name == files.symbols_path.name
    assert image.build_id == expected
    assert image.layout[0].offset == 0
    assert all(a.offset + a.size == b.offset for a, b in pairwise(image.layout))
    assert sum(part.size for part in image.layout) == files.image_path.stat().st_size
    assert sum(part.size for part in image.layout if part.name == "[padding]") < 40_000


def test_procedures_of_microsofts_pdb_equal_llvms(corpus, tool):
    files = native_files(corpus("ilc-net8-win"))
    image, symbols = files.open()
    dump = output(tool("llvm-pdbutil"), "dump", "-symbols", "-modi=0", files.symbols_path)
    managed = image.sections[1]
    assert managed.name == ".managed"
    found = re.findall(r"S_GPROC32 \[size = \d+\] `(.*)`\n.*addr = 0002:(\d+), code size = (\d+)", dump)
    expected = sorted((name, managed.address + int(offset), int(size)) for name, offset, size in found)
    assert len(expected) == 31_478
    assert sorted(bodies(symbols)) == expected
    assert image.extents.sizes.tolist() == [size for _, _, size in bodies(symbols)]


@pytest.mark.parametrize(
    "entry", ["shop-net10", "fates-net8", "fates-net11", "fates-net10-arm64", "fates-net10-mac"]
)
def test_lines_equal_llvm_symbolizers(corpus, tool, entry):
    agreed = compare_lines(tool, native_files(corpus(entry)))
    assert agreed[True] > 450 and agreed[False] > 30, agreed


def compare_lines(tool, files):
    """Return how many of 1,000 addresses had a line, by whether their code is managed."""
    _, symbols = files.open()
    code, generator = symbols.code_symbols, random.Random(4)
    rows = generator.choices(range(len(code)), k=1000)
    starts = code.addresses[rows].tolist()
    addresses = [
        start + generator.randrange(int(code.spans[row])) for start, row in zip(starts, rows, strict=True)
    ]
    command = [
        tool("llvm-symbolizer"),
        "--output-style=JSON",
        "--no-inlines",
        "-f=none",
        "--obj",
        files.symbols_path,
    ]
    answers = output(*command, input="".join(f"{address:#x}\n" for address in addresses)).splitlines()
    agreed = {True: 0, False: 0}
    for row, start, address, answer in zip(rows, starts, addresses, answers, strict=True):
        theirs, ours = json.loads(answer)["Symbol"][0], symbols.line_at(address, start)
        if ours is not None:
            assert start <= ours.address <= address
            assert (ours.line, theirs["FileName"].endswith(ours.file)) == (theirs["Line"], True), hex(address)
            agreed[bool(code.managed[row])] += 1
    return agreed


@pytest.mark.parametrize("entry", ["fates-net10-win", "ilc-net8-win"])
def test_lines_of_a_pdb_equal_llvms_rows(corpus, tool, entry):
    # llvm-symbolizer misreads a method that spans several files, so compare the rows themselves.
    files = native_files(corpus(entry))
    image, symbols = files.open()
    expected = defaultdict(set)
    for text in output(tool("llvm-pdbutil"), "dump", "-l", "-modi=0", files.symbols_path).splitlines():
        if text.endswith("checksum)"):
            file = text.rpartition(" (")[0].strip()
        elif table := re.match(r" +(\d{4}):(\w{8})-", text):
            section = image.sections[int(table[1]) - 1].address
            rows = expected[section + int(table[2], 16)]
        elif re.match(r" +\d+ \w{8} ", text):
            pairs = re.findall(r"(\d+) (\w{8})", text)
            rows.update(SourceLine(section + int(offset, 16), file, int(line)) for line, offset in pairs)
    sample = random.Random(5).sample(bodies(symbols), 1000)
    assert [set(symbols.lines(start, size)) for _, start, size in sample] == [
        expected[s] for _, s, _ in sample
    ]
    assert sum(bool(expected[start]) for _, start, _ in sample) > 800


@pytest.mark.parametrize("entry", FORMATS)
def test_a_method_without_rows_does_not_borrow_the_line_before(corpus, entry):
    _, symbols = native_files(corpus(entry)).open()
    starts = {name: address for name, address, _ in bodies(symbols)}
    start = starts["Fates__Module___StartupCodeMain"]
    assert symbols.line_at(start + 20, start) is None
    assert [row.line for row in symbols.lines(starts["Fates_Fates_Crash__Outer"], 8)][:1] == [226]


@pytest.mark.parametrize("entry", FORMATS)
def test_data_symbols_name_method_tables(corpus, entry):
    image, symbols = native_files(corpus(entry)).open()
    data = symbols.data_symbols
    name = "??_7Fates_Fates_Circle@@6B@" if image.format == "PE" else "_ZTV18Fates_Fates_Circle"
    assert not image.section_at(int(data.addresses[data.names.index(name)])).executable
    assert not data.managed.any()


def test_a_universal_file_is_read_by_architecture(corpus):
    arm = native_files(corpus("fates-net10-mac")).image_path.read_bytes()
    intel = arm[:4] + struct.pack("<I", 0x01000007) + arm[8:]
    rows = struct.pack(
        ">10I", 0x01000007, 3, 4096, len(arm), 12, 0x0100000C, 0, 4096 + len(arm), len(arm), 12
    )
    buffer = Buffer((b"\xca\xfe\xba\xbe\0\0\0\2" + rows).ljust(4096, b"\0") + intel + arm, "both")
    assert architectures(buffer) == ["x64", "arm64"]
    assert open_image(buffer, "x64").architecture == "x64"
    assert len(open_image(buffer, "arm64").extents) == 2612
    with pytest.raises(InputError, match="--rid osx-x64 or --rid osx-arm64"):
        open_image(buffer)


def test_each_wrong_file_gets_its_own_message(corpus, sdk):
    windows = native_files(corpus("fates-net10-win"))
    linux = native_files(corpus("fates-net10"))
    apphost, host = (
        next(sdk.glob(f"packs/**/{name}")).read_bytes() for name in ("apphost", "singlefilehost")
    )
    mark = host.index(bytes.fromhex("8b1202b96a612038"))
    program = DiskFile(sys.executable).buffer.view.tobytes()
    cases = [
        (open_image, b"", "the file is empty"),
        (open_image, b"hello", "not an ELF, PE, Mach-O or PDB file"),
        (open_image, windows.mstat_path.read_bytes(), "a managed assembly"),
        (open_image, linux.symbols_path.read_bytes(), "a native symbol file, not a Native AOT image"),
        (open_image, apphost, "the apphost"),
        (open_image, host[: mark - 8] + struct.pack("<q", 70_000) + host[mark:], "a single-file .NET"),
        (open_image, program, "a native program or library, not .NET Native AOT"),
        (open_image, program + b"\xff Go buildinf:", "a Go program"),
        (open_image, b"\x7fELF\1\1".ljust(64, b"\0"), "not built for x64 or arm64"),
        (open_symbols, windows.image_path.with_name("Fates.Lib.pdb").read_bytes(), "a portable PDB"),
        (open_symbols, linux.image_path.read_bytes(), "an image without symbols"),
    ]
    for entry in FORMATS:
        files = native_files(corpus(entry))
        cases.append((open_image, files.image_path.read_bytes()[:-5000], "truncated"))
        cases.append((open_symbols, files.symbols_path.read_bytes()[:-5000], "truncated"))
    for reader, data, message in cases:
        with pytest.raises(InputError, match=f"^file: .*{re.escape(message)}"):
            reader(Buffer(data, "file"))


def test_a_program_with_musls_loader_is_for_musl(fates):
    data = native_files(fates).image_path.read_bytes()
    assert open_image(Buffer(data, "glibc")).operating_system == "linux"
    data = data.replace(b"/lib64/ld-linux-x86-64.so.2", b"/lib/ld-musl-x86_64.so.1\0\0\0")
    assert open_image(Buffer(data, "musl")).operating_system == "linux-musl"


def test_a_java_class_is_not_a_universal_file():
    assert sniff(Buffer(b"\xca\xfe\xba\xbe\0\0\0\x41" + bytes(100), "Main.class")) is FileKind.OTHER


@pytest.mark.parametrize("entry", FORMATS)
def test_damaged_images(corpus, entry):
    data = native_files(corpus(entry)).image_path.read_bytes()

    def read(data):
        image = open_image(Buffer(data, "image"))
        assert sum(part.size for part in image.layout) == len(data)
        _ = image.build_id, image.symbol_file_name, image.has_symbols
        for start in image.extents.starts[::200].tolist():
            _ = image.extents.funclets(start), image.unboxing_target(start), image.follows_call(start + 9)

    layout = open_image(Buffer(data, "image")).layout
    parts = [part for part in layout if re.search("headers|eh_frame$|unwind|pdata", part.name)]
    fuzz(
        data, read, rounds=150, regions=[(part.offset, part.offset + min(part.size, 3000)) for part in parts]
    )


@pytest.mark.parametrize("entry", FORMATS)
def test_damaged_symbol_files(corpus, entry):
    data = native_files(corpus(entry)).symbols_path.read_bytes()

    def read(data):
        symbols = open_symbols(Buffer(data, "symbols"))
        _ = symbols.build_id
        for start in symbols.code_symbols.addresses[symbols.code_symbols.managed][::500].tolist():
            symbols.lines(start, 100)

    fuzz(data, read, rounds=24, regions=[(0, 64), (0, 6000), (0, len(data)), (len(data) - 12_000, len(data))])


def line_unit(program):
    """A DWARF 4 unit with the files a/one.cs and /two.cs, line_base -5 and line_range 14."""
    header = struct.pack("<BBBbBB", 1, 1, 1, -5, 14, 13) + bytes([0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1])
    header += b"a\0\0one.cs\0\1\0\0/two.cs\0\1\0\0\0"
    unit = struct.pack("<HI", 4, len(header)) + header + program
    return struct.pack("<I", len(unit)) + unit


def sequence(address, opcodes):
    return b"\0\x09\x02" + struct.pack("<Q", address) + opcodes + b"\x02\x08\0\1\1"


# Line 10; 4 bytes on, line 12; 3 bytes on, line 7 of the second file. The second sequence was dropped.
UNITS = line_unit(
    sequence(0x100, b"\x03\x09\x01" + bytes([13 + 7 + 14 * 4]) + b"\x04\x02\x03\x7b\x02\x03\x01")
)
UNITS += line_unit(sequence(0, b"\x01\x02\x80\x04\x01") + sequence(0x300, b"\x01"))


def dwarf_rows(data, start, end):
    table = LineTable.merged(line_units({"debug_line": Buffer(data, "lines")}.get))
    return [(int(table.addresses[n]), table.row(n)) for n in table.between(start, end)]


def test_a_line_program():
    assert dwarf_rows(UNITS, 0x100, 0x110) == [
        (0x100, SourceLine(0x100, "a/one.cs", 10)),
        (0x104, SourceLine(0x104, "a/one.cs", 12)),
        (0x107, SourceLine(0x107, "/two.cs", 7)),
        (0x10F, None),
    ]
    assert dwarf_rows(UNITS, 0x200, 0x210) == []
    assert dwarf_rows(UNITS, 0x300, 0x301) == [(0x300, SourceLine(0x300, "a/one.cs", 1))]


def test_a_function_that_the_linker_folded_has_the_lines_of_the_first_unit():
    twin = line_unit(sequence(0x100, b"\x03\x31\x01\x02\x02\x01"))
    assert dwarf_rows(UNITS + twin, 0x100, 0x110) == dwarf_rows(UNITS, 0x100, 0x110)


def test_damaged_line_programs():
    fuzz(UNITS, lambda data: (dwarf_rows(data, 0, 0x200), dwarf_rows(data, 0x300, 0x400)), rounds=1500)


@pytest.mark.parametrize(
    ("architecture", "code", "is_call"),
    [
        ("x64", "e8 10 00 00 00", True),
        ("x64", "41 ff 13", True),
        ("x64", "ff d0", True),
        ("x64", "ff 50 18", True),
        ("x64", "ff 54 24 08", True),
        ("x64", "ff 15 00 01 00 00", True),
        ("x64", "ff 94 24 00 01 00 00", True),
        ("x64", "e9 10 00 00 00", False),
        ("x64", "ff e0", False),
        ("x64", "e8 10 00 00 00 90", False),
        ("arm64", "04 00 00 94", True),
        ("arm64", "00 01 3f d6", True),
        ("arm64", "04 00 00 14", False),
        ("arm64", "c0 03 5f d6", False),
        ("arm64", "", False),
    ],
)
def test_calls_are_told_from_other_instructions(architecture, code, is_call):
    assert instructions.ends_with_call(architecture, bytes.fromhex(code)) == is_call


def test_tiles_cover_a_file_once_whatever_its_sections_claim():
    generator = random.Random(1)
    for _ in range(200):
        parts = [FileRange(str(n), generator.randrange(120), generator.randrange(40)) for n in range(6)]
        tiles = tile(parts, 100)
        assert [byte for part in tiles for byte in range(part.offset, part.offset + part.size)] == [
            *range(100)
        ]
