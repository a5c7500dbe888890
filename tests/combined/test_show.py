"""`show`, against the disassembler of LLVM, the markers in the machine code, and the source."""

import csv
import io
import random
import re
import shutil
import struct
import subprocess
from functools import cache

import pytest

import ilfate
from ilfate.formats.native.disassembly import disassemble
from ilfate.managed.il_listing import list_il
from ilfate.managed.resolution import Definition
from ilfate.managed.xrefs import Callers
from ilfate.queries.show.details import show_methods
from tests.fuzzing import fuzz
from tests.native_builds import native_files
from tests.truth import addresses, copy_build, read_tsv

TARGETS = [
    "fates-net10",
    "fates-net10-arm64",
    "fates-net10-win",
    "fates-net10-mac",
    "fates-net8",
    "fates-net11",
]
OUTPUT = "App/bin/Release/net10.0/linux-x64"
R2R = "fates-net10-r2r"


@pytest.fixture(scope="module")
def everything(corpus):
    """The details of every method of the application, by assembly and token."""

    @cache
    def details(path):
        shown = show_methods(ilfate.open_build(corpus(path) if isinstance(path, str) else path), "*")
        return {key_of(each.identity): each for each in shown.methods}

    return details


@pytest.fixture
def show(run, corpus):
    def call(build, *arguments):
        return run("show", corpus(build) if isinstance(build, str) else build, *arguments)

    return call


def key_of(method):
    return method.assembly, method.token


def named(details, name):
    [found] = [each for each in details.values() if str(each.identity).endswith(name)]
    return found


def owners_by_marker(root):
    """The method that owns each body, found by its constant alone."""
    rows = [row for row in read_tsv(root / "oracle/truth.tsv") if row["type"] != "Fates.Folded"]
    return {
        start: (row["assembly"], int(row["token"], 16)) for row in rows for start in addresses(row["own"])
    }


@pytest.mark.parametrize("target", TARGETS)
def test_instructions_and_call_targets_equal_llvms(everything, corpus, tool, target):
    bodies = [body for each in everything(target).values() for body in each.bodies]
    first, end = min(body.address for body in bodies), max(body.address + body.size for body in bodies)
    command = [tool("llvm-objdump"), "-dz", "--no-show-raw-insn", native_files(corpus(target)).image_path]
    # Generic code lies far from the rest, so take each cluster on its own.
    ranges = [(body.address, body.address + body.size) for body in bodies if body.address > first + 0x4000]
    theirs = {}
    for start, stop in [(first, min(end, first + 0x5000)), *ranges]:
        text = subprocess.check_output(
            [*command, f"--start-address={start}", f"--stop-address={stop}"], text=True
        )
        theirs |= {
            int(at, 16): rest for at, rest in re.findall(r"^ *([0-9a-f]+):\s+(.*)", text, re.MULTILINE)
        }
    owners, proven = owners_by_marker(corpus(target)), 0
    for body in bodies:
        assert sum(len(one.encoding) for one in body.instructions) == body.size
        inside = [at for at in theirs if 0 <= at - body.address < body.size]
        assert [one.address for one in body.instructions] == sorted(inside), body.name
        for one in body.instructions:
            if leads := re.match(
                r"(?:callq|bl|jmp|b)\s+0x([0-9a-f]+)|.*\(%rip\).*# 0x([0-9a-f]+)", theirs[one.address]
            ):
                assert one.target.address == int(leads[1] or leads[2], 16)
                if one.target.address in owners:
                    assert key_of(one.target.method) == owners[one.target.address]
                    proven += 1
    assert proven > 40


@pytest.mark.parametrize("target", TARGETS)
def test_an_inlined_method_shows_the_callers_that_hold_its_marker(everything, corpus, target):
    details = everything(target)
    rows = [
        row for row in read_tsv(corpus(target) / "oracle/truth.tsv") if row["inlined_in"] and not row["own"]
    ]
    assert len(rows) >= 4
    for row in rows:
        callers = details[row["assembly"], int(row["token"], 16)].compiled_callers
        found = [address for caller in callers for address in caller.addresses]
        assert found == addresses(row["inlined_in"]), row
    [caller] = named(details, "::InlinedTwoDeep()").compiled_callers
    assert ([step.name for step in caller.through], caller.virtual) == (["Inlined"], False)
    source = (corpus("fates-net10") / "App/Program.cs").read_text("utf-8").splitlines()
    assert source[caller.line - 1].strip() == "Plain.Inlined();"


@pytest.mark.parametrize("target", [*TARGETS, R2R])
def test_funclets_instantiations_and_data(everything, target):
    details = everything(target)
    [body] = named(details, "::WithFunclets(int)").bodies
    assert [funclet.kind for funclet in body.funclets] == ["filter", "handler", "handler"]
    names = {body.name.partition("::")[2] for body in named(details, "::Echo<T>(T)").bodies}
    assert names == {f"Echo<{argument}>(T)" for argument in ("int", "double", "__Canon")}
    targets = {
        one.target.name for one in named(details, "::Main(string[])").bodies[0].instructions if one.target
    }
    assert {"Fates.Box<int>+Lid<byte>::Open(T, TKey)", "System.Console::WriteLine(string)"} <= targets
    assert {"type Fates.Circle", "new Fates.Circle"} & targets


@pytest.mark.parametrize("target", ["fates-net10", R2R])
def test_each_marker_is_loaded_on_the_line_that_holds_it(everything, corpus, target):
    root, checked = corpus(target), 0
    for each in everything(target).values():
        for marker in (
            one for one in (each.il.instructions if each.il else ()) if "(0x5eed" in (one.operand or "")
        ):
            constant = marker.operand.partition("(")[2][:-1]
            assert constant in dict(each.source_text)[marker.position].lower()
            # The compilers give no line to a statement that begins with a value on the IL stack.
            code = (one for body in each.bodies for one in body.instructions if one.position)
            for one in (one for one in code if constant in one.operands):
                file = next(root.glob(f"*/{one.file.rpartition('/')[2]}"))
                assert constant in file.read_text("utf-8").splitlines()[one.line - 1].lower()
                checked += 1
    assert checked > 50


def test_ready_to_run_calls_name_what_the_il_calls(everything):
    main = named(everything(R2R), "::Main(string[])")
    # The framework's methods have tokens only where a .NET runtime is installed.
    callees = (site.callee for site in main.call_sites if site.callee)
    called = {key_of(callee) for callee in callees if callee.assembly.startswith("Fates")}
    inlined = {key for key, each in everything(R2R).items() if main.identity in each.inlined_into}
    reached = {
        key_of(one.target.method) for one in main.bodies[0].instructions if one.target and one.target.method
    }
    assert len(called) > 40
    assert called - inlined <= reached


def test_the_il_of_a_method_with_exception_clauses(everything, corpus):
    details = everything("fates-net10")
    for row in read_tsv(corpus("fates-net10") / "oracle/methods.tsv"):
        il = details[row["assembly"], int(row["token"], 16)].il
        assert (il.size if il else -1) == int(row["il_size"])
    il = named(details, "::WithFunclets(int)").il
    operands = {(one.opcode, one.operand) for one in il.instructions}
    assert operands >= {
        ("newobj", "System.InvalidOperationException::.ctor()"),
        ("isinst", "System.InvalidOperationException"),
        ("stsfld", "Fates.Probe::Last"),
        ("ldc.i4.s", "99"),
    }
    assert [clause.kind for clause in il.clauses] == ["filter", "finally"]
    operands = {one.operand for one in named(details, "::Main(string[])").il.instructions}
    assert operands >= {'"crash"', "1.5", "Fates.Generics::Echo<string>(T)", "delegate* unmanaged<void>"}
    assert "Fates.Box<T>::_item" in {one.operand for one in named(details, "::Put(T)").il.instructions}


def test_call_sites_with_their_targets(everything, corpus, sdk):
    details = everything("fates-net10")
    direct, virtual = named(details, "::Measure(Shape)").call_sites
    assert (direct.kind, direct.targets[0].name) == ("direct", "Hit")
    assert (virtual.kind, [target.type for target in virtual.targets]) == (
        "virtual",
        ["Fates.Circle", "Fates.Square"],
    )
    [call] = show_methods(ilfate.open_build(corpus("fates-net10")), "Fates.Program::Call").methods
    assert (call.call_sites[-1].kind, call.call_sites[-1].open) == ("delegate", True)
    assert named(details, "::CalledOnlyByTrimmed()").call_sites[0].callee.name == "Hit"


def test_direct_calls_need_no_analysis_of_the_program(corpus, monkeypatch):
    monkeypatch.setenv("ILFATE_CACHE", "off")
    monkeypatch.delattr("ilfate.queries.calls.call_graph_of")
    [method] = show_methods(ilfate.open_build(corpus("fates-net10")), "Fates.Crash::Outer").methods
    assert [site.callee.name for site in method.call_sites] == ["Hit", "Inner"]


def test_a_devirtualised_method_is_found_through_its_slot(corpus):
    build = ilfate.open_build(corpus("fates-net10"))
    assembly = build.inputs.assembly("Fates")
    callers = Callers([assembly], build.inputs.resolver)
    [area] = assembly.select(ilfate.Pattern("Fates.Circle::Area"))
    assert callers.direct(Definition(assembly, area)) == []
    assert [
        assembly.method_names[call.caller.rid] for call in callers.virtual(Definition(assembly, area))
    ] == ["Measure"]


@pytest.mark.parametrize("target", TARGETS[:4])
def test_a_stripped_image_alone(everything, corpus, tmp_path, target):
    image = shutil.copy(native_files(corpus(target)).image_path, tmp_path)
    [bare] = show_methods(ilfate.open_build(image), "Fates.Program::Main").methods
    full = named(everything(target), "::Main(string[])")
    assert (bare.il, bare.position, bare.call_sites, bare.method.token) == (None,) * 4

    def calls(method):
        targets = ((one.address, one.target) for one in method.bodies[0].instructions)
        return {at: to.method.key for at, to in targets if to and to.method and to.method.assembly == "Fates"}

    assert len(calls(bare)) > 35
    assert calls(bare) == calls(full)


def test_without_symbols_sizes_tie_instantiations_to_the_mstat(everything, corpus, tmp_path):
    root = copy_build(corpus("fates-net10"), tmp_path / "copy", ["*.dbg"])
    [echo] = show_methods(ilfate.open_build(root), "Echo").methods
    expected = named(everything("fates-net10"), "::Echo<T>(T)").bodies
    assert [(body.name, body.address) for body in echo.bodies] == [
        (body.name, body.address) for body in expected
    ]


def test_an_mstat_alone_gives_sizes_and_says_what_is_missing(show, corpus, tmp_path):
    shutil.copy(native_files(corpus("fates-net10")).mstat_path, tmp_path)
    result = show(tmp_path, "Fates.Generics::Echo", "--json")
    bodies = result.json["methods"][0]["bodies"]
    assert [(body["address"], body["instructions"], body["size"] > 0) for body in bodies] == [
        (None, None, True)
    ] * 3
    assert "no binary, so there is no machine code" in result.err


def test_a_pools_bodies_are_given_to_no_one(corpus):
    build = ilfate.open_build(corpus("fates-net10"), overloads="pool")
    [method] = show_methods(build, "Fates.Crash::Inner(int)").methods
    assert [body.name for body in method.bodies] == [body.symbol for body in method.bodies]
    both = ("Fates.Crash::Inner(string)", "Fates.Crash::Inner(int)")
    assert [body.candidates for body in method.bodies] == [both, both]


def test_a_folded_method_shows_the_body_that_it_shares(show):
    first, second, _ = show("fates-net10-notrace", "Fates.Folded::*", "--json").json["methods"]
    assert [other["name"] for other in first["bodies"][0]["shared_with"]] == ["Second", "Third"]
    [body] = second["bodies"]
    assert (body["folded_into"], body["address"]) == ("Fates.Folded::First()", first["symbols"][0]["address"])
    assert "0x5eed0501" in " ".join(one["operands"] for one in body["instructions"])


@pytest.mark.parametrize("target", TARGETS[:4])
def test_an_address_selects_its_method(show, corpus, target):
    base = native_files(corpus(target)).open()[0].base
    [(start, key)] = [
        item for item in owners_by_marker(corpus(target)).items() if item[1] == ("Fates", 0x06000005)
    ]
    for text in (
        hex(start + 4),
        f"Fates+{start + 4 - base:#x}",
        f"Fates!<BaseAddress>+{start + 4 - base:#x}",
    ):
        result = show(target, text, "--json").json
        assert (result["address"], [int(each["token"], 16) for each in result["methods"]]) == (
            hex(start + 4),
            [key[1]],
        )
    assert f"=>{start:#x}" in show(target, hex(start)).out


def test_addresses_that_hold_no_method(show, corpus):
    symbols = native_files(corpus("fates-net10")).open()[1].code_symbols
    helper = int(symbols.addresses[symbols.names.index("RhpNewFast")])
    assert "0x7f0012345678 is outside the image" in show("fates-net10", "0x7f0012345678").refusal()
    assert "RhpNewFast" in show("fates-net10", hex(helper + 1)).refusal(3)
    assert "not in a method" in show("fates-net10", "0x10").refusal(3)
    assert "another module" in show("fates-net10", "libc+0x6ab10").refusal(3)
    assert "outside the image" in show(R2R, "0x7f0012345678").refusal()


def test_a_symbol_alone_is_not_taken_for_the_compilers_own(run, corpus, tmp_path):
    files = native_files(corpus("fates-net10"))
    symbols, alone = files.open()[1].code_symbols, shutil.copy(files.symbols_path, tmp_path)

    def show(symbol):
        return run("show", alone, hex(symbols.addresses[symbols.names.index(symbol)]))

    assert "Fates_Plain::Compiled" in show("Fates_Fates_Plain__Compiled").out
    assert "the compiler made" in show("Fates__Module___StartupCodeMain").refusal(3)


def test_few_matches_are_shown_and_many_listed(show, run, corpus, monkeypatch):
    assert show("fates-net10", "Fates.Clashes::Step").out.count("Machine code of") == 2
    many = show("fates-net10", "Fates.Overloads::Parse").out
    assert ("9 methods match" in many, "Machine code" in many) == (True, False)
    assert show("fates-net10", "Fates.Overloads::Parse", "-n", "0").out.count("Machine code of") == 8
    assert "nothing in Fates matches" in show(R2R, "Nonesuch").refusal(3)
    monkeypatch.chdir(corpus("fates-net10") / "App")
    assert "Fates!Fates.Plain::Compiled()" in run("show", "Compiled").out


def test_text_markdown_and_csv(show):
    text = show("fates-net10", "WithFunclets", "--bytes").out
    for expected in (
        "compiled",
        "funclet 1: the 'when' of a catch",
        "finally (until",
        "; Fates.Probe::Hit(int)",
    ):
        assert expected in text
    assert "bf 08 01 ed 5e" in text
    assert re.search(r"// Program.cs:[0-9]+  finally \{ Probe.Last--; \}", text)
    assert show("fates-net10", "WithFunclets", "--format", "markdown").out.count("```text") == 2
    rows = list(csv.DictReader(io.StringIO(show("fates-net10", "Measure", "--format", "csv").out)))
    assert {row["part"] for row in rows} == {"method", "il", "call", "body", "code"}
    assert sum(int(row["size"]) for row in rows if row["part"] == "code") == int(rows[0]["size"])


def test_source_that_changed_is_not_quoted(show, corpus, tmp_path):
    root = copy_build(corpus(R2R), tmp_path / "copy")
    assert "Probe.Hit(0x5EED0108)" in show(root, "WithFunclets").out
    with (root / "App/Program.cs").open("a") as source:
        source.write("\n")
    assert "Probe.Hit(0x5EED0108)" not in show(root, "WithFunclets").out


def test_without_capstone_the_rest_is_shown(show, monkeypatch):
    monkeypatch.setattr("ilfate.formats.native.disassembly.find_spec", lambda _: None)
    result = show("fates-net10", "WithFunclets")
    assert (result.status, "IL_0000" in result.out, "Machine code" in result.out) == (0, True, False)
    assert "needs capstone" in result.err


def test_a_rebuilt_assembly_is_refused(show, corpus, tmp_path):
    root = copy_build(corpus("fates-net10"), tmp_path / "copy")
    for path in root.glob("App/*/Release/net10.0/linux-x64/Fates.dll"):
        shutil.copy(corpus("fates-net10-v2") / path.relative_to(root), path)
    assert "Fates.dll: rebuilt after the publish" in show(root, "Compiled").refusal()


def test_all_of_a_large_assemblys_il_can_be_listed(sdk):
    [path] = sdk.glob("shared/*/*/System.Private.CoreLib.dll")
    assembly = ilfate.open_build(path).inputs.assembly("System.Private.CoreLib")
    listings = list(filter(None, (list_il(assembly, rid) for rid in range(1, assembly.method_count, 11))))
    assert len({one.opcode for il in listings for one in il.instructions}) > 150


def test_damaged_machine_code_is_listed_all_the_same():
    for seed in range(40):
        code = random.Random(seed).randbytes(400)
        for architecture in ("x64", "arm64"):
            assert sum(one.size for one in disassemble(architecture, code, 0x1000)) == len(code)


def test_a_call_through_a_cell_on_arm64():
    # adrp x11, +0x2000; add x11, x11, #0x18; ldr x16, [x11]; blr x16; blr x16
    code = struct.pack("<5I", 0xD000000B, 0x9100616B, 0xF9400170, 0xD63F0200, 0xD63F0200)
    assert [one.reference for one in disassemble("arm64", code, 0x10000)] == [
        None,
        0x12018,
        None,
        0x12018,
        None,
    ]


def test_a_damaged_ready_to_run_file_is_refused(corpus, tmp_path):
    paths = (tmp_path / f"{n}.dll" for n in range(1 << 30))

    def read(data):
        (path := next(paths)).write_bytes(data)
        return show_methods(ilfate.open_build(path), "*")

    fuzz((corpus(R2R) / OUTPUT / "publish/Fates.dll").read_bytes(), read, rounds=24)
