"""Core dumps, profiles and other tools' logs of a program that the tests publish and start.

The oracles are gdb, perf, the runtime's own traces, and the marks in the program's source.
"""

import os
import re
import shutil
import struct
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest

from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.base.files import DiskFile
from ilfate.base.stages import Stages
from ilfate.build import open_build
from ilfate.formats.native.core import CoreFile
from ilfate.formats.native.elf import ElfFile
from ilfate.formats.native.unwinding import Unwinder
from ilfate.queries.symbolicate.cores import collapsed
from ilfate.queries.symbolicate.ranking import symbolicate
from tests.conftest import ROOT
from tests.fuzzing import fuzz

pytestmark = pytest.mark.posix

PROJECT = ROOT / "tests/fixtures/deaths"
SOURCE = (PROJECT / "Program.cs").read_text().splitlines()
MARKED = {
    line.rpartition(" ")[2]: n for n, line in enumerate(SOURCE, 1) if "; " in line and "// here: " in line
}
PUBLISHED = "bin/Release/net10.0/linux-x64/publish/Deaths"
OPTIONS = ["-r", "linux-x64", "-v", "q", "--disable-build-servers"]
SECRET = "correct horse battery staple"
CAUSES = {
    "unhandled": ("unhandled_exception", "Wrap"),
    "null": ("unhandled_exception", "Length"),
    "failfast": ("fail_fast", "GiveUp"),
    "native": ("fault", "Measure"),
    "overflow": ("stack_overflow", "P[io]ng"),
    "hang": ("snapshot", "Hang"),
}


@pytest.fixture(scope="module")
def deaths(sdk_environment, tmp_path_factory):
    """The program with a record, and its binary alone."""
    folder = shutil.copytree(PROJECT, tmp_path_factory.mktemp("deaths") / "App")
    command = [sys.executable, "-m", "ilfate", "publish", "--", *OPTIONS]
    subprocess.run(command, cwd=folder, env=sdk_environment, check=True)
    (bare := folder.parent / "bare").mkdir()
    image = folder / PUBLISHED
    return SimpleNamespace(
        folder=folder, build=open_build(folder), image=image, bare=Path(shutil.copy(image, bare))
    )


@pytest.fixture(scope="module")
def core_of(deaths, tool, tmp_path_factory):
    """Return a core by the kernel or by gdb. Where the kernel hands its cores to a service, gdb's."""
    environment = os.environ | {"DEATHS_SECRET": SECRET, "DOTNET_GCHeapHardLimit": "4000000"}

    @cache
    def dump(how, writer="kernel"):
        folder = tmp_path_factory.mktemp("core")
        options = {"cwd": folder, "env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        command = ["sh", "-c", 'ulimit -s 512; ulimit -c "$(ulimit -Hc)"; exec "$@"', "sh"]
        if how == "hang":
            with subprocess.Popen([deaths.bare, how], **options) as child:
                try:
                    child.stdout.readline()
                    subprocess.run([tool("gcore"), str(child.pid)], check=True, **options)
                finally:
                    child.kill()
        elif writer == "kernel" and re.fullmatch(
            r"core[\w.%]*\n", Path("/proc/sys/kernel/core_pattern").read_text()
        ):
            subprocess.run([*command, deaths.bare, how], **options)
        else:
            # The runtime turns a fault in managed code into an exception.
            steps = ["handle SIGSEGV nostop"] * (how == "null") + ["run", "gcore core", "kill"]
            arguments = [word for step in steps for word in ("-ex", step)]
            subprocess.run(
                [*command, tool("gdb"), "-nx", "-batch", *arguments, "--args", deaths.bare, how], **options
            )
        (core,) = folder.glob("core*")
        return core

    return dump


def backtraces(gdb, image, core):
    """Return the first addresses of each thread as gdb has them, by thread id."""
    script = "frame apply 60 -q p/x $pc"
    steps = ["-ex", "set backtrace past-main", "-ex", f"thread apply all {script}"]
    text = subprocess.run([gdb, "-nx", "-batch", *steps, image, core], capture_output=True, text=True).stdout
    parts = re.split(r"(?m)^Thread \d+ .*LWP (\d+).*", text)[1:]
    found = {}
    for thread, part in zip(parts[::2], parts[1::2], strict=True):
        found[int(thread)] = [int(pc, 16) for pc in re.findall(r"(?m)^\$\d+ = (0x\w+)", part)]
    return found


def unfolded(thread):
    frames = list(thread.frames)
    for repeat in reversed(thread.repeats):
        frames[repeat.start : repeat.start] = frames[repeat.start : repeat.start + repeat.length] * (
            repeat.times - 1
        )
    return frames


def own(frames):
    return [(frame.name, frame.line) for frame in frames if frame.type == "Deaths.Program"]


@pytest.mark.parametrize(
    ("how", "writer"), [*((how, "kernel") for how in CAUSES), ("unhandled", "gdb"), ("overflow", "gdb")]
)
def test_each_stack_is_gdbs(deaths, core_of, tool, how, writer):
    core = core_of(how, writer)
    result, expected = symbolicate(deaths.build, core), backtraces(tool("gdb"), deaths.image, core)
    crash, (cause, method) = result.crash, CAUSES[how]
    assert (crash.cause, result.build_verified, result.warnings) == (cause, True, ())
    assert {thread.id for thread in crash.threads} == set(expected) and len(expected) >= 3
    base = CoreFile(DiskFile(core).buffer).mappings[0].base
    for thread in crash.threads:
        # gdb repeats an address for each inlined function of the runtime's C++.
        theirs = list(dict.fromkeys(pc - base for pc in expected[thread.id] if 0 <= pc - base < 1 << 22))
        ours = list(dict.fromkeys(frame.address for frame in unfolded(thread)[:60] if frame.address))
        # Where the runtime turned a fault into an exception, gdb stops or skips the faulting frame.
        assert ([at for at in ours if at in theirs] if how == "null" else ours) == theirs
        # One that is just starting has no frame of the program yet.
        assert thread.complete or not theirs
    name, line = next(pair for pair in own(crash.threads[0].frames) if pair[1])
    assert re.fullmatch(method, name) and line == MARKED[name]
    assert own(crash.threads[0].frames)[-1] == ("Main", MARKED["Main"])
    assert [("Wait", MARKED["Wait"])] in [own(thread.frames) for thread in crash.threads]
    assert len(result.output.splitlines()) < 80


def test_recursion_without_a_cycle_on_another_thread(deaths, core_of, tool):
    core = core_of("tangle")
    result = symbolicate(deaths.build, core)
    thread = result.crash.threads[0]
    command = [tool("gdb"), "-nx", "-batch", "-ex", "bt -1", deaths.bare, core]
    last = re.findall(r"(?m)^#(\d+)", subprocess.run(command, capture_output=True, text=True).stdout)[-1]
    assert (result.crash.cause, len(unfolded(thread)) + thread.omitted.count) == (
        "stack_overflow",
        int(last) + 1,
    )
    assert f"--- {thread.omitted.count:,} more frames ---" in result.output.decode()


def test_the_exception_and_nothing_else_of_the_memory(run, deaths, core_of):
    core = core_of("unhandled")
    assert SECRET.encode() in core.read_bytes()
    text, document = (run("symbolicate", deaths.folder, core, *flags) for flags in ((), ("--json",)))
    assert text.out.startswith("Deaths died of an unhandled exception (SIGABRT in thread ")
    assert "horse" not in text.out + text.err + document.out
    found = [
        (each["depth"], each["type"], each["message"], each["frames"][0]["line"])
        for each in document.json["crash"]["exceptions"]
    ]
    assert found == [
        (0, "System.InvalidOperationException", 'no "order" today', MARKED["Wrap"]),
        (1, "System.FormatException", "twelve is not a number", MARKED["Parse"]),
    ]
    assert symbolicate(deaths.build, core_of("failfast")).crash.message == "the ledger is corrupt"


def test_a_stripped_binary_is_enough(deaths, core_of):
    crash = symbolicate(deaths.bare, core_of("unhandled")).crash
    assert crash.exceptions[1].frames[0].name == "Parse"
    assert [name for name, _ in own(crash.threads[0].frames)] == ["Wrap", "Parse", "Wrap", "Run", "Main"]


@pytest.mark.parametrize("how", CAUSES)
def test_without_the_processs_libraries(deaths, core_of, how):
    data = core_of(how).read_bytes()
    here, elsewhere = (
        symbolicate(deaths.build, each) for each in (data, data.replace(b"/libc.so", b"/libq.so"))
    )
    for whole, searched in zip(here.crash.threads, elsewhere.crash.threads, strict=True):
        ours, found = ([f.address for f in thread.frames if f.address] for thread in (whole, searched))
        # One frame alone cannot be told from an old return address.
        assert (found, searched.complete) == (([], False) if len(ours) < 2 else (ours, True))
    assert "had to be searched" in elsewhere.warnings[0]


def test_the_core_of_another_build_is_refused(run, deaths, core_of, fates, tmp_path):
    core, ours = core_of("native"), bytes.fromhex(deaths.build.native.image.build_id)
    (other := tmp_path / "Deaths").write_bytes(deaths.bare.read_bytes().replace(ours, b"\1" * 20))
    assert f"its id is {ours.hex()}" in run("symbolicate", other, core).refusal()
    assert "has nothing of Fates: it is of /" in run("symbolicate", fates, core).refusal()
    assert "the build comes before" in run("symbolicate", core).refusal()
    shutil.copytree(deaths.bare.parent, tmp_path / "releases/2")
    shutil.copytree(tmp_path / "releases/2", tmp_path / "releases/1")
    shutil.copy(other, tmp_path / "releases/1")
    assert [build.build_verified for build in symbolicate(tmp_path / "releases", core).builds] == [
        True,
        False,
    ]


@pytest.mark.parametrize("writer", ["kernel", "gdb"])
def test_a_core_that_is_cut_off_gives_what_it_has(deaths, core_of, writer):
    data = core_of("unhandled", writer).read_bytes()
    result = symbolicate(deaths.build, data[: data.index(b'{"version":"1.0.0"') + (1 << 19)])
    assert [each.message for each in result.crash.exceptions] == [
        'no "order" today',
        "twelve is not a number",
    ]
    assert "cut off" in result.warnings[0]
    assert not any(thread.complete for thread in result.crash.threads)


def test_only_a_few_pages_of_a_huge_core_are_read(deaths, core_of, tmp_path, monkeypatch):
    data = bytearray(core_of("native").read_bytes())
    start, count = struct.unpack_from("<32xQ16xH", data)
    # The last segment, the kernel's own page, becomes a heap of 10 GB.
    struct.pack_into(
        "<IIQQQQQ", data, start + 56 * (count - 1), 1, 6, len(data), 1 << 40, 0, 10 << 30, 10 << 30
    )
    (huge := tmp_path / "core").write_bytes(data)
    os.truncate(huge, len(data) + (10 << 30))
    sizes, read = [], DiskFile._read

    def counted(file, start, end):
        sizes.append((end - start) * (file.path == huge))
        return read(file, start, end)

    monkeypatch.setattr(DiskFile, "_read", counted)
    assert ("Measure", MARKED["Measure"]) in own(symbolicate(deaths.build, huge).frames)
    assert 0 < sum(sizes) < 1 << 20


def test_damaged_cores(deaths, core_of):
    data = core_of("unhandled").read_bytes()
    core, note = CoreFile(Buffer(data, "core")), data.index(b'{"version":"1.0.0"')
    status, stack = data.index(b"CORE\0"), data.index(core.read(core.threads[0].registers.sp, 256))
    regions = [(0, 200), (64, 4096), (status - 12, status + 2500), (note, note + 900), (stack, stack + 4000)]
    fuzz(data, lambda damaged: symbolicate(deaths.build, damaged), rounds=60, regions=regions)


def test_damaged_unwind_tables(deaths, core_of):
    core, data = CoreFile(DiskFile(core_of("unhandled")).buffer), deaths.bare.read_bytes()

    def read(damaged):
        image = ElfFile(Buffer(damaged, "image"), Stages())
        Unwinder(core, image, core.mappings[0].base).stack(core.threads[0].registers)
        return [image.call_frames and image.call_frames.at(at) for at in image.managed_code[:4000:20]]

    parts = {part.name: part.offset for part in ElfFile(Buffer(data, "image"), Stages()).layout}
    regions = [(parts[name], parts[name] + 600) for name in (".eh_frame", ".eh_frame_hdr")]
    fuzz(data, read, rounds=60, regions=regions)


@pytest.mark.parametrize("cycle", ["a", "ab", "abac", "aab", "aaaaab"])
def test_collapsing_loses_no_frame(cycle):
    frames = list("xy" + cycle * 50 + cycle[:-1] + "z")
    kept, repeats = collapsed(frames)
    assert unfolded(SimpleNamespace(frames=kept, repeats=repeats)) == frames
    assert len(kept) < 20


def test_context_from_embedded_source_with_its_link(run, deaths, tmp_path):
    log = subprocess.run(["sh", "-c", f"ulimit -c 0; {deaths.bare} failfast"], capture_output=True).stderr
    (tmp_path / "crash.log").write_bytes(log)
    archive = tmp_path / "App.zip"
    assert run("pack", deaths.folder, "-o", archive).status == 0
    output, line = run("symbolicate", archive, tmp_path / "crash.log", "--context").out, MARKED["GiveUp"]
    rows = re.findall(r"(?m)^ {6}([> ]) +(\d+) \| ?(.*)", output)[:5]
    assert [(mark, int(number), text.strip()) for mark, number, text in rows] == [
        (" >"[n == line], n, SOURCE[n - 1].strip()) for n in range(line - 2, line + 3)
    ]
    assert "https://example.com/deaths/1.0/Program.cs" in output


def test_frames_that_the_runtime_hides_are_folded(deaths, sdk_environment, tmp_path):
    folder = shutil.copytree(PROJECT, tmp_path / "App")
    command = ["dotnet", "publish", *OPTIONS, "-p:StackTraceSupport=false"]
    subprocess.run(command, cwd=folder, env=sdk_environment, check=True)
    named, bare = (
        subprocess.run(["sh", "-c", f"ulimit -c 0; {image} await"], capture_output=True).stderr
        for image in (deaths.image, folder / PUBLISHED)
    )
    shown = [str(frame.method) for frame in symbolicate(deaths.build, named).frames]
    result = symbolicate(folder, bare)
    assert re.findall(r"at (.*) \+ 0x", result.output.decode()) == shown
    assert len(result.frames) == bare.count(b" at ") > 2 * len(shown)
    assert symbolicate(folder, bare, all_frames=True).output.count(b"\n") == bare.count(b"\n")


def test_valgrind(deaths, tool, tmp_path):
    command = ["sh", "-c", 'ulimit -c 0; exec "$@"', "sh", tool("valgrind"), "-q", deaths.bare, "native"]
    environment = os.environ | {"DOTNET_GCHeapHardLimit": "4000000"}
    result = symbolicate(deaths.build, subprocess.run(command, capture_output=True, env=environment).stderr)
    assert result.build_verified
    assert {("Measure", MARKED["Measure"]), ("Main", MARKED["Main"])} <= set(own(result.frames))


def test_backtrace_symbols(deaths):
    result = symbolicate(deaths.build, subprocess.run([deaths.bare, "backtrace"], capture_output=True).stderr)
    assert result.build_verified and ("Main", MARKED["Main"]) in own(result.frames)


def tops(script):
    """Return the name of each sample's outermost top frame, as the scripts that fold stacks cut it."""
    samples = (
        re.findall(r"(?m)\b[0-9a-f]+ (\S.*?)(?:\+0x\w+)? \(/\S*Deaths\)$", s) for s in script.split("\n\n")
    )
    return Counter(names[0].partition("(")[0] for names in samples if names)


def test_perf(deaths, tool, tmp_path):
    def perf(*arguments):
        command = [tool("perf"), "--buildid-dir", tmp_path / "ids", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    program, read = shutil.copy(deaths.bare, tmp_path), ("script", "-i", "perf.data", "--no-inline")
    perf("record", "-e", "cpu-clock:u", "-F", "999", "-g", "-N", "-o", "perf.data", program, "busy", "600")
    script, single = perf(*read), perf(*read, "-G", "--show-mmap-events")
    shutil.copy(deaths.image.with_suffix(".dbg"), tmp_path)
    expected = tops(perf(*read))
    result = symbolicate(deaths.build, script)
    found = tops(output := result.output.decode())
    assert result.build_verified and "Hot" not in script
    overloads = {"Deaths.Program::Hot[int]": "Hot", "Deaths.Program::Hot[long, int]": "Hot_0"}
    for name, symbol in overloads.items():
        assert found[name] == expected[f"Deaths_Deaths_Program__{symbol}"] > 0
        assert symbolicate(deaths.build, single).output.decode().count(name) == found[name]
    assert re.search(r"::Mix\[long, int\] \(inlined\)\n.*::Hot\[int\]\+0x", output)
    assert len([line for line in output.split("\n") if "(inlined)" not in line]) == len(script.split("\n"))


def test_a_core_is_not_taken_for_a_build(run, tmp_path):
    (tmp_path / "core").write_bytes(struct.pack("<4s2s10xHH", b"\x7fELF", b"\2\1", 4, 62).ljust(64, b"\0"))
    assert "a core dump, not a build" in run("size", tmp_path / "core").refusal()


def test_a_core_of_another_machine_is_refused(fates):
    header = struct.pack("<4s2s10xHH", b"\x7fELF", b"\2\1", 4, 183).ljust(64, b"\0")
    with pytest.raises(InputError, match="not of Linux x64; give what gdb prints"):
        symbolicate(fates, header)
