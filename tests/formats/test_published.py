"""Published binaries from Microsoft's and Apple's linkers, and for musl, against LLVM's tools."""

import re
import struct
from collections import Counter

import pytest

from ilfate.base.files import DiskFile
from ilfate.formats.binaries import open_image
from ilfate.formats.nativeformat.maps import RuntimeMaps
from ilfate.formats.readytorun.file import ReadyToRun
from ilfate.formats.readytorun.signatures import Module
from ilfate.managed.assembly import Assembly
from tests.formats.test_native import bodies, compare_lines, output
from tests.formats.test_readytorun import read_everything
from tests.native_builds import NativeFiles

RIDS = [f"{system}-{machine}" for system in ("linux", "osx", "win") for machine in ("x64", "arm64")]
NODE_API = "Microsoft.JavaScript.NodeApi"


@pytest.fixture
def node(package):
    return lambda rid: package("node-api-dotnet") / rid / f"{NODE_API}.node"


@pytest.fixture
def quantalib(package):
    image = package("quantalib") / "quantalib/native/macosx_arm64/quantalib_native.dylib"
    return NativeFiles(image, image.parent / f"{image.name}.dSYM/Contents/Resources/DWARF/{image.name}", None)


@pytest.fixture
def musl(package):
    return package("excelreader-native") / "excelreader/_lib/ExcelReader.Native.so"


def unwind_entries(tool, path, rid, base):
    """Return the end of each function and funclet by its start. Apple's compact entries have none."""
    if rid == "win-x64":
        text = output(tool("llvm-objdump"), "--unwind-info", path)
        rows = re.findall(r"Start Address: (\w+)\s+End Address: (\w+)", text)
        return {base + int(start, 16): base + int(end, 16) for start, end in rows}
    if rid == "win-arm64":
        text = output(tool("llvm-readobj"), "--unwind", path)
        rows = re.findall(r"  Function: .*?(0x\w+).*?FunctionLength: (\d+)", text, re.DOTALL)
        return {int(start, 16): int(start, 16) + int(size) for start, size in rows}
    entries = {}
    if rid.startswith("osx"):
        text = output(tool("llvm-objdump"), "--unwind-info", path)
        entries = {base + int(at, 16): None for at in re.findall(r"function offset=(\w+), LSDA offset", text)}
    rows = re.findall(r"FDE .* pc=(\w+)\.\.\.(\w+)", output(tool("llvm-dwarfdump"), "--eh-frame", path))
    return entries | {int(start, 16): int(end, 16) for start, end in rows}


def compare_extents(tool, path, rid):
    image = open_image(DiskFile(path).buffer)
    assert f"{image.operating_system}-{image.architecture}" == rid
    entries = unwind_entries(tool, path, rid, image.base)
    found = []
    for start, size in zip(image.extents.starts.tolist(), image.extents.sizes.tolist(), strict=True):
        found += [start, *(funclet.address for funclet in image.extents.funclets(start))]
        if end := entries[found[-1]]:
            # On arm64, constants follow the code.
            assert start + size == end if image.architecture == "x64" else start + size >= end
    assert found == sorted(start for start in entries if start in image.managed_code)
    assert sum(part.size for part in image.layout) == path.stat().st_size
    assert sum(part.size for part in image.layout if part.name == "[padding]") < 50_000
    return image


@pytest.mark.parametrize("rid", RIDS)
def test_bodies_and_ids_equal_llvms(node, tool, rid):
    image = compare_extents(tool, node(rid), rid)
    assert set(RuntimeMaps(image).named_bodies().addresses.tolist()) <= set(image.extents.starts.tolist())
    if image.format == "Mach-O":
        assert image.build_id == output(tool("llvm-dwarfdump"), "--uuid", node(rid)).split()[1]
    else:
        text = output(tool("llvm-readobj"), "--notes", "--coff-debug-directory", node(rid))
        assert image.build_id == "-".join(re.findall(r"(?:Build ID|PDBGUID|PDBAge): \{?([\w-]+)", text))


@pytest.mark.parametrize("rid", RIDS)
def test_the_export_is_the_method_that_the_source_exports(run, node, tool, rid):
    if "win" in rid:
        text = output(tool("llvm-readobj"), "--file-headers", "--coff-exports", node(rid))
        parts = re.findall(r"(?:ImageBase|napi_register_module_v1\s+RVA): (\w+)", text)
    else:
        text = output(tool("llvm-nm"), "--dynamic" if "linux" in rid else "--defined-only", node(rid))
        parts = re.findall(r"(\w+) \w _?napi_register_module_v1", text)
    address = sum(int(part, 16) for part in parts)
    out = run("methods", node(rid), "*NativeHost::InitializeModule").out
    assert re.search(rf"compiled +{address:#x} .*NativeHost::InitializeModule\(", out), out


def test_every_target_names_the_same_methods(node):
    def methods(rid):
        named = RuntimeMaps(open_image(DiskFile(node(rid)).buffer)).named_bodies()
        return Counter((m.type, m.name, m.signature) for m in named.methods if m.assembly == NODE_API)

    first, *others = map(methods, RIDS)
    assert len(first) > 200
    assert others == [first] * 5


def test_apples_dsym_equals_llvms_reading(quantalib, tool):
    compare_extents(tool, quantalib.image_path, "osx-arm64")
    image, symbols = quantalib.open()
    assert symbols.build_id == output(tool("llvm-dwarfdump"), "--uuid", quantalib.image_path).split()[1]
    text = output(tool("llvm-nm"), "-s", "__TEXT", "__managedcode", quantalib.symbols_path)
    expected = {(name, int(address, 16)) for address, name in re.findall(r"(?m)^(\w+) \w _(.+)", text)}
    found = {(name, address) for name, address, _ in bodies(symbols)}
    assert found <= expected
    assert sorted({address for _, address in found}) == image.extents.starts.tolist()
    # A funclet has a symbol of its own, and is a part of its method.
    assert {at for _, at in found} == {at for name, at in expected if not re.match(r"fram\d", name)}
    # Its managed code was compiled without lines.
    assert compare_lines(tool, quantalib)[False] > 30


def test_apples_image_alone_gives_the_names_of_its_dsym(quantalib):
    image, symbols = quantalib.open()
    names = {}
    for name, address, _ in bodies(symbols):
        names[address] = names.get(address, "") + name
    named = RuntimeMaps(image).named_bodies()
    pairs = list(zip(named.addresses.tolist(), named.methods, strict=True))
    agreed = {at for at, method in pairs if "__" + re.sub(r"[^A-Za-z0-9]", "_", method.name) in names[at]}
    assert agreed == {at for at, _ in pairs}
    assert len(agreed) > 1000


def test_a_library_for_musl(run, musl, tool):
    assert "[libc.musl-x86_64.so.1]" in output(tool("llvm-readelf"), "--dynamic", musl)
    compare_extents(tool, musl, "linux-musl-x64")
    assert "(linux-musl-x64)" in run("size", musl).out
    assert "StackTraceSupport=false" in run("methods", musl).refusal()


def test_every_precompiled_file_of_powershell(package, tool):
    files = {path: Assembly(DiskFile(path)) for path in precompiled_files(package, tool)}
    assert len(files) == 182
    total = Counter()
    for number, (path, assembly) in enumerate(files.items()):
        assert assembly.is_ready_to_run
        file = ReadyToRun(assembly.pe, Module(assembly.name, assembly.decoder))
        assert (file.operating_system, file.architecture) == ("win", "x64")
        total += read_everything(file, step=97)
        if number % 5 == 0:
            ends, found = exception_table(tool, path), set()
            for body in file.bodies:
                starts = [body.address, *(funclet.address for funclet in file.funclets(body))]
                assert ends[starts[-1]] == body.address + body.size, path.name
                found.update(starts)
            assert found == set(ends), path.name
    assert min(total["inlined"], total["funclets"], total["imports"]) > 100
    assert total["stray"] == 0


def exception_table(tool, path):
    """LLVM decodes it only from a section named `.pdata`, which these files lack."""
    text = output(tool("llvm-readobj"), "--file-headers", "--sections", path)
    rva, size = (int(value, 16) for value in re.findall(r"ExceptionTable(?:RVA|Size): (\w+)", text))
    sections = re.findall(r"VirtualAddress: (\w+)\s+RawDataSize: \w+\s+PointerToRawData: (\w+)", text)
    start, offset = max((int(at, 16), int(raw, 16)) for at, raw in sections if int(at, 16) <= rva)
    table = path.read_bytes()[rva - start + offset :][:size]
    return {begin: end for begin, end, _ in struct.iter_unpack("<III", table)}


def precompiled_files(package, tool):
    """Return the files that have a CLI header and the ReadyToRun signature."""
    paths = sorted((package("powershell") / "powershell").glob("*.dll"))
    headers = output(tool("llvm-readobj"), "--file-headers", *paths).split("\nFile: ")[1:]
    return [
        path
        for path, text in zip(paths, headers, strict=True)
        if "CLRRuntimeHeaderSize: 0x48" in text and b"RTR\0" in path.read_bytes()
    ]
