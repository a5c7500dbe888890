"""ReadyToRun's tables: against small writers, and on every precompiled file of the shared framework."""

import random
import struct
from collections import Counter

import pytest

from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.base.files import DiskFile
from ilfate.formats.ecma335.decoder import Decoder
from ilfate.formats.ecma335.metadata import Metadata, cli_header
from ilfate.formats.pe import PeFile
from ilfate.formats.readytorun.bounds import read_bounds
from ilfate.formats.readytorun.file import Part, ReadyToRun
from ilfate.formats.readytorun.signatures import Module
from ilfate.formats.readytorun.tables import SparseArray, cross_module_inliners, module_inliners
from ilfate.managed.assembly import Assembly
from tests.fuzzing import fuzz

PUBLISH = "App/bin/Release/net10.0/linux-x64/publish"


def varint(value):
    """The longest form, so that no offset depends on a value."""
    return b"\x0f" + struct.pack("<i", value)


def tree(present, first, size):
    """Each element is one byte: the low byte of its index."""
    inside = [index for index in present if first <= index < first + size]
    if size == 1:
        return bytes([first & 0xFF])
    if len(inside) <= 1:
        return varint(inside[0] % 16 << 2) + bytes([inside[0] & 0xFF]) if inside else varint(16 << 2)
    half = size // 2
    low = tree(inside, first, half) if inside[0] < first + half else b""
    high = tree(inside, first + half, half) if inside[-1] >= first + half else b""
    return varint(bool(low) | (2 | 5 + len(low) << 2 if high else 0)) + low + high


@pytest.mark.parametrize("seed", range(20))
def test_a_sparse_array_gives_back_what_was_put_in(seed):
    generator = random.Random(seed)
    count, density = generator.randrange(1, 200), generator.choice((0.05, 0.3, 0.9))
    present = [index for index in range(count) if generator.random() < density]
    blocks = [tree(present, first, 16) for first in range(0, count, 16)]
    offsets = [4 * len(blocks) + sum(map(len, blocks[:n])) for n in range(len(blocks))]
    data = varint(count << 2 | 2) + struct.pack(f"<{len(blocks)}I", *offsets) + b"".join(blocks)
    array = SparseArray(Buffer(data, "array"), "the array")
    assert sorted((index, data[offset]) for index, offset in array.items()) == [(n, n) for n in present]
    assert [index for index in range(count + 20) if array.get(index) is not None] == present


def one_list(*numbers):
    """A hashtable of one bucket and one value."""
    entry = b"\0" + varint(5)
    return Buffer(
        bytes([0, 2, 2 + len(entry)]) + entry + b"".join(map(varint, (len(numbers), *numbers))), "list"
    )


def test_lists_of_inliners_in_each_form():
    assert module_inliners(one_list(7 << 1 | 1, 3, 2 << 1, 4 << 1 | 1, 5)) == [
        ((3, 7), [(0, 2), (5, 6)], True)
    ]
    several = cross_module_inliners(one_list(7 << 2, 3, 2 << 1, 4 << 1 | 1, 5), with_modules=True)
    assert several == [((3, 7), [(3, 2), (5, 6)], True)]
    assert cross_module_inliners(one_list(7 << 2, 3, 5), with_modules=False) == [
        ((0, 7), [(0, 3), (0, 8)], True)
    ]
    copied = cross_module_inliners(one_list(7 << 2 | 2, 2, 90, 91, 3), with_modules=False)
    assert copied == [((0, 7), [(0, 3)], False)]


def nibbles(*numbers):
    digits = [f"{number:o}" for number in numbers]
    cells = [int(digit) | 8 * (n < len(text) - 1) for text in digits for n, digit in enumerate(text)]
    return bytes(low | high << 4 for low, high in zip(cells[::2], [*cells[1::2], 0], strict=False))


@pytest.mark.parametrize("version", [9, 16, 26])
def test_native_to_il_bounds_in_each_encoding(version):
    stored = [(0, 1), (11, 3), (300, 3 + 70), (5, 0)]
    if version < 16:
        bounds = nibbles(len(stored), *(number for pair in stored for number in (*pair, 2)))
    else:
        flags = 2 + (version > 16)
        bits = sum(
            (2 | delta << flags | il << flags + 9) << n * (flags + 16) for n, (delta, il) in enumerate(stored)
        )
        bounds = nibbles(len(stored), 8, 6) + bits.to_bytes(10, "little")
    data = varint(0) + nibbles(len(bounds), 0) + bounds
    shared = data + varint(len(data) - 5)
    expected = [(0, None), (11, 0), (311, 70), (316, None)]
    assert read_bounds(Buffer(shared, "bounds"), 0, version) == expected
    assert read_bounds(Buffer(shared, "bounds"), len(data), version) == expected


def opened(data):
    pe = PeFile(Buffer(data, "Fates.dll"))
    return ReadyToRun(pe, Module("Fates", Decoder(Metadata.of(pe), "Fates")))


@pytest.fixture
def sample(corpus):
    return (corpus("fates-net10-r2r") / PUBLISH / "Fates.dll").read_bytes()


def header_offset(file):
    return file.pe.offset_of(cli_header(file.pe).uint(64, 4, ""), "")


def patched(data, offset, layout, *values):
    changed = bytearray(data)
    struct.pack_into(layout, changed, offset, *values)
    return bytes(changed)


def test_what_cannot_be_read_is_refused_by_its_cause(sample):
    header, machine = header_offset(opened(sample)), struct.unpack_from("<I", sample, 0x3C)[0] + 4
    for offset, value, cause in [
        (header + 4, 99, "version 99.0 is unknown"),
        (machine, 0x14C, "not built for x64 or arm64"),
    ]:
        with pytest.raises(InputError, match=cause):
            opened(patched(sample, offset, "<H", value))


def test_arm64_takes_each_length_from_the_unwind_data(sample):
    x64 = opened(sample)
    table = x64.parts[Part.RUNTIME_FUNCTIONS]
    start, count = x64.pe.offset_of(table.start, ""), len(table) // 12
    rows = [struct.unpack_from("<II", sample, start + 12 * n) for n in range(count)]
    pairs = [cell for n, (first, _) in enumerate(rows) for cell in (first, table.start + 8 * count + 4 * n)]
    words = [max((end - first) // 4, 1) | 0x0840_0000 for first, end in rows]
    data = patched(sample, start, f"<{3 * count}I", *pairs, *words)
    data = patched(data, struct.unpack_from("<I", sample, 0x3C)[0] + 4, "<H", 0xAA64 ^ 0x4644)
    row = data.index(struct.pack("<II", Part.RUNTIME_FUNCTIONS, table.start), header_offset(x64))
    arm64 = opened(patched(data, row + 8, "<I", 8 * count))
    assert (arm64.operating_system, arm64.architecture) == ("osx", "arm64")
    assert [body.address for body in arm64.bodies] == [body.address for body in x64.bodies]
    assert all(
        abs(ours.size - theirs.size) < 4 for ours, theirs in zip(arm64.bodies, x64.bodies, strict=True)
    )


def read_everything(file, step=1):
    found = Counter(bodies=len(file.bodies))
    for inlinee, inliners, complete in file.inliner_lists[::step]:
        found["inlined"] += complete
        for row in filter(None, (inlinee, *inliners)):
            file.method_at(row)
    for body in file.bodies[::step]:
        found["code"] += len(file.code(body))
        found["funclets"] += len(file.funclets(body))
        found["stray"] += sum(address > body.address + body.size for address, _ in file.il_offsets(body))
    for cells, _ in file.import_sections:
        found["imports"] += sum(file.import_at(cell) is not None for cell in cells[: 2000 * step : step])
    return found


def test_every_file_of_the_shared_framework(sdk):
    files = [Assembly(DiskFile(path)) for path in sdk.glob("shared/Microsoft.NETCore.App/*/*.dll")]
    precompiled = [assembly for assembly in files if assembly.is_ready_to_run]
    assert len(precompiled) > 80
    total = Counter()
    for assembly in precompiled:
        file = ReadyToRun(assembly.pe, Module(assembly.name, assembly.decoder))
        total += read_everything(file, step=37)
        # Every range belongs to exactly one body.
        ranges = len(file.parts.get(Part.RUNTIME_FUNCTIONS, ())) // 12
        assert [n for body in file.bodies for n in body.functions] == list(range(ranges)), assembly.name
        for body in file.bodies[::37]:
            method = assembly.identity(body.method.token & 0xFFFFFF)
            assert len(body.method.method_arguments) == method.generic_arity, method
            assert len(body.method.type_arguments) == len(method.variables.of_type), method
    assert total["bodies"] > 100_000
    assert min(total["inlined"], total["funclets"], total["imports"]) > 100
    assert total["stray"] == 0


def test_damage_is_refused(sample):
    file = opened(sample)
    starts = {part: file.pe.offset_of(place.start, "") for part, place in file.parts.items()}
    regions = [(start, start + len(file.parts[part])) for part, start in starts.items()]
    regions += [(header_offset(file), header_offset(file) + 200), (0, len(sample))]
    fuzz(sample, lambda data: read_everything(opened(data)), rounds=300, regions=regions)
