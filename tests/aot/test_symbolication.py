"""`ilfate symbolicate` on real builds and real logs."""

import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path, PureWindowsPath

import pytest

from ilfate.base.errors import InputError
from ilfate.build import open_build
from ilfate.formats.nativeformat.maps import RuntimeMaps
from ilfate.queries.symbolicate.ranking import symbolicate
from tests.fuzzing import fuzz
from tests.native_builds import TARGETS, native_files
from tests.truth import read_tsv

SOURCE = Path(__file__).parent.parent / "fixtures" / "frames" / "Program.cs"
CRASH_LINES = [233, 227, 226, 76]


def log_of(corpus, entry, name="unhandled"):
    return corpus(entry) / "oracle" / "logs" / f"{name}.txt"


def copy_of(folder, *files):
    folder.mkdir(exist_ok=True)
    for file in files:
        shutil.copy(file, folder)
    return folder


def lines(result):
    return [frame.line for frame in result.frames]


@pytest.fixture(scope="module")
def frames(sdk_environment, tmp_path_factory):
    """The project in fixtures/frames, published."""
    folder = shutil.copytree(SOURCE.parent, tmp_path_factory.mktemp("published") / "frames")
    command = ["dotnet", "publish", "-r", "linux-x64", "--disable-build-servers"]
    subprocess.run(command, cwd=folder, env=sdk_environment, check=True)
    return folder


@pytest.mark.parametrize("entry", [*TARGETS, "fates-net10-debug", "fates-net10-notrace"])
def test_every_log_gives_its_expected_rows(run, corpus, sdk, entry):
    logs = list((corpus(entry) / "oracle" / "logs").glob("*.txt"))
    assert logs
    for log in logs:
        expected = list(
            csv.DictReader(log.with_suffix(".expected.tsv").read_text().splitlines(), delimiter="\t")
        )
        document = run("symbolicate", corpus(entry), log, "--json").json
        if entry == "fates-net11":
            # It prints no offsets. The same crash on .NET 10 shows the lines.
            lines = read_tsv(corpus("fates-net10") / "oracle/logs" / log.with_suffix(".expected.tsv").name)
            expected = [row | {"line": known["line"]} for row, known in zip(expected, lines, strict=True)]
        for frame in document["frames"]:
            frame["file"] = PureWindowsPath(frame["file"] or "").name
        assert [
            {key: str(frame[key] or "") for key in expected[0]} for frame in document["frames"]
        ] == expected
        assert document["build_verified"] is (None if entry == "fates-net11" else True)
        before, after = (
            log.read_text().splitlines(),
            run("symbolicate", corpus(entry), log, "--all-frames").out.splitlines(),
        )
        if "F6" not in log.name:
            assert sum(old != new for old, new in zip(before, after, strict=True)) == len(expected)


@pytest.mark.parametrize("kept", ["everything", "symbols", "image"])
def test_every_way_that_the_runtime_prints_a_method(frames, tmp_path, kept):
    files = native_files(frames)
    log = subprocess.check_output([files.image_path], encoding="utf-8")
    kept_files = [files.image_path, files.symbols_path][: 1 + (kept == "symbols")]
    result = symbolicate(frames if kept == "everything" else copy_of(tmp_path, *kept_files), log)
    expected = [int(line.partition(":")[0]) for line in log.splitlines()]
    assert len(result.frames) == len(expected) > 50
    assert result.build_verified
    for frame, line in zip(result.frames, expected, strict=True):
        assert frame.method.assembly == "My.Frames"
        if line < 0:
            assert frame.shared_body
            assert [method.name for method in frame.methods] == ["First", "Second"]
        elif frame.method.name == "Twin":
            assert (frame.method.signature, frame.line, frame.address) == (None, None, None)
            assert [str(method)[14:] for method in frame.methods] == ["Twin(List<int>)", "Twin(List<string>)"]
            assert kept == "image" or line in [candidate.line for candidate in frame.candidates]
        else:
            # Without the IL, nothing can check the table's line in an async method.
            is_known = kept == "everything" or (kept == "symbols" and "<Later>" not in frame.input)
            assert (frame.line, frame.candidates) == (line if is_known else None, ()), frame.input
            assert (frame.method.token is not None) == (kept == "everything")


@pytest.mark.parametrize("kind", ["store", "barrier", "throw", "wild"])
def test_the_frame_that_faulted(frames, tmp_path, kind):
    done = subprocess.run([native_files(frames).image_path, kind], capture_output=True, cwd=tmp_path)
    marked = next(
        n for n, text in enumerate(SOURCE.read_text("utf-8").splitlines(), 1) if f"// {kind}" in text
    )
    result = symbolicate(frames, done.stderr)
    top = next(frame for frame in result.frames if kind != "wild" or frame.method.assembly == "My.Frames")
    assert (top.method.name, top.line) == ("Run", marked)
    assert result.build_verified


def test_folded_methods_are_kept_apart_from_the_survivor(frames):
    maps = RuntimeMaps(native_files(frames).open()[0])
    named = maps.named_bodies({"My.Frames"})
    bodies = {(m.type, m.name): int(a) for a, m in zip(named.addresses, named.methods, strict=True)}
    stubs = {(stub.method.type, stub.method.name): stub.target for stub in maps.jump_stubs({"My.Frames"})}
    for owner in ("Frames.Folded", "Frames.FoldedValue"):
        assert (owner, "Second") not in bodies
        assert stubs[owner, "Second"] == bodies[owner, "First"]
    assert ("Frames.SharedValue`1", "Name") in bodies


def test_a_frame_without_an_offset_has_the_line_that_leads_to_the_one_above(corpus):
    result = symbolicate(corpus("fates-net11"), log_of(corpus, "fates-net11").read_bytes())
    assert [(frame.line, frame.first_line) for frame in result.frames[1:3]] == [(227, 227), (226, 226)]
    assert b"Program.cs:line 227" in result.output


@pytest.mark.parametrize("entry", ["fates-net10-folded", "fates-net10-notrace"])
def test_a_folded_body_lists_every_method(corpus, entry):
    image, symbols = native_files(corpus(entry)).open()
    start = symbols.code_symbols.addresses[symbols.code_symbols.names.index("Fates_Fates_Folded__First")]
    result = symbolicate(corpus(entry), f"{start + 1:#x}", base=image.base, exact=True)
    assert [method.name for method in result.frames[0].methods] == ["First", "Second", "Third"]
    assert b"body shared by: Fates.Folded::First(); Fates.Folded::Second(); " in result.output


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_only_the_frames_change(corpus, codec):
    trace = log_of(corpus, "fates-net10").read_text().splitlines()
    text = "".join(f"12:00:01 café[7]: {line}  \r\n" for line in [*trace, "   at Other.Library.Run() + 0x10"])
    result = symbolicate(corpus("fates-net10"), text.encode(codec))
    assert (lines(result), result.build_verified) == (CRASH_LINES, True)
    rest = re.sub(r"Fates\.\w+::.*?:line \d+", "", result.output.decode(codec))
    assert rest.encode(codec) == re.sub(r"Fates\.\w+\..*?\+ 0x\w+", "", text).encode(codec)


@pytest.mark.parametrize("entry", ["fates-net10", "fates-net10-notrace"])
def test_json_stays_json(corpus, entry):
    trace = log_of(corpus, entry).read_text()
    inner = re.sub("[<>+]", lambda found: f"\\u{ord(found[0]):04X}", json.dumps({"Exception": trace, "n": 1}))
    output = symbolicate(corpus(entry), json.dumps({"log": inner}) + "\n").output
    assert json.loads(json.loads(output)["log"]) == {
        "Exception": symbolicate(corpus(entry), trace, all_frames=True).output.decode(),
        "n": 1,
    }
    assert b"Program.cs:line 233" in output


def test_an_ips_report_gains_apples_own_fields(corpus):
    header, body = log_of(corpus, "fates-net10-mac", "constructed-F6").read_text().split("\n", 1)
    for form in (body, json.dumps(json.loads(body), separators=(",", ":"))):
        output = symbolicate(corpus("fates-net10-mac"), f"{header}\n{form}").output.decode()
        report = json.loads(output.split("\n", 1)[1])
        ours = report["threads"][0]["frames"][1:5]
        assert ours[0]["symbol"] == "Fates.Crash::Inner(int)"
        assert [frame.pop("sourceLine") for frame in ours] == CRASH_LINES
        for frame in ours:
            del frame["symbol"], frame["symbolLocation"], frame["sourceFile"]
        assert report == json.loads(body)


def test_the_kernels_line(corpus):
    # The code of this image is mapped from 0x6000, and 0x6acc4 is the last byte of the call on line 233.
    line = "Fates[9]: segfault at 0 ip 00007f0000064cc4 sp 00007ffc0 error 4 in Fates[7f0000000000+ca000]\n"
    result = symbolicate(corpus("fates-net10-notrace"), line)
    assert (result.frames[0].address, lines(result), result.build_verified) == (0x6ACC4, [233], None)


def test_debuggers_that_had_the_symbols(corpus, tool, tmp_path):
    files = native_files(corpus("fates-net10-notrace"))
    commands = ["-ex", "run", "-ex", "bt", "-ex", "info proc mappings"]
    command = [tool("gdb"), "-nx", "-batch", *commands, "--args", files.image_path, "crash"]
    log = subprocess.run(command, capture_output=True, cwd=tmp_path).stdout
    result = symbolicate(files.image_path, log)
    assert [
        frame.line for frame in result.frames if frame.method and frame.method.assembly == "Fates"
    ] == CRASH_LINES
    assert result.build_verified
    lldb = "frame #10: 0x00005652a4bc6cc5 Fates`Fates_Fates_Crash__Inner_0 + 69\n"
    assert lines(symbolicate(files.image_path, lldb)) == [233]


def test_it_streams(corpus):
    command = [sys.executable, "-m", "ilfate", "symbolicate", corpus("fates-net10")]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        answers = []
        for line in log_of(corpus, "fates-net10").read_bytes().splitlines(keepends=True):
            child.stdin.write(line)
            child.stdin.flush()
            answers.append(child.stdout.readline())
        assert b"build verified" in child.communicate()[1]
    assert [int(answer.split()[-1]) for answer in answers[1:]] == CRASH_LINES


def test_a_log_with_another_id_is_refused(run, corpus):
    other, entry, name = "fates-net10", "fates-net10-notrace", "lldb"
    message = run("symbolicate", corpus(other), log_of(corpus, entry, name)).refusal()
    assert "D3963496-ACB5" in message and native_files(corpus(other)).open()[0].build_id in message


def test_the_wrong_release_is_contradicted(run, corpus):
    log = log_of(corpus, "fates-net10-notrace")
    result = run("symbolicate", corpus("fates-net9"), log)
    assert (result.status, result.out, "build contradicted" in result.err) == (1, log.read_text(), True)
    assert run("symbolicate", corpus("fates-net9"), log, "--json").json["build_verified"] is False
    assert (
        symbolicate(corpus("fates-net10-v2"), " at Fates.Plain.RemovedInV2() + 0x9").build_verified is False
    )


def test_a_folder_of_builds_and_zips_is_ranked(run, corpus, tmp_path):
    for entry in ("fates-net9", "fates-net10", "fates-net10-notrace"):
        files = native_files(corpus(entry))
        copy_of(tmp_path / entry, files.image_path, files.symbols_path)
    shutil.make_archive(tmp_path / "release", "zip", tmp_path / "fates-net10-notrace")
    shutil.rmtree(tmp_path / "fates-net10-notrace")
    for name in ("unhandled", "gdb", "lldb"):
        document = run("symbolicate", tmp_path, log_of(corpus, "fates-net10-notrace", name), "--json").json
        assert [build["build_verified"] for build in document["builds"]] == [True, False, False]
        assert "release.zip" in document["build"]["location"]
        assert set(CRASH_LINES) <= {frame["line"] for frame in document["frames"]}
    result = run("symbolicate", tmp_path, log_of(corpus, "fates-net9"))
    assert "fates-net9/App/Program.cs:line 233" in result.out and "contradicted" in result.err


def test_what_is_missing_is_said(run, corpus, tmp_path):
    files, log = native_files(corpus("fates-net10-notrace")), log_of(corpus, "fates-net10-notrace")
    result = run("symbolicate", copy_of(tmp_path / "bare", files.image_path), log)
    assert result.out == log.read_text() and "names need the symbol file" in result.err

    result = symbolicate(copy_of(tmp_path / "symbols", files.symbols_path), log.read_text())
    assert (lines(result)[:4], result.build_verified) == (CRASH_LINES, None)

    named = log_of(corpus, "fates-net10").read_text()
    assert (
        symbolicate(copy_of(tmp_path / "both", files.image_path, files.symbols_path), named).build_verified
        is None
    )

    renamed = log.read_text().replace("Fates!", "worker!")
    assert "--module" in symbolicate(files.image_path, renamed).warnings[-1]
    assert lines(symbolicate(files.image_path, renamed, module="worker"))[:4] == CRASH_LINES
    assert "--base" in symbolicate(files.image_path, "#3  0x00005612836319b9 in ?? ()\n").warnings[-1]
    with pytest.raises(InputError, match="0x7000000 lies outside the image"):
        symbolicate(files.image_path, "0x7000000\n", base=0)


def test_rebuilt_il_is_left_out_with_a_warning(corpus, tmp_path):
    files, other = native_files(corpus("fates-net10")), native_files(corpus("fates-net10-v2"))
    copy_of(tmp_path, files.image_path, files.symbols_path, other.mstat_path.parent.parent / "Fates.dll")
    result = symbolicate(tmp_path, log_of(corpus, "fates-net10").read_text())
    assert (lines(result), {frame.method.token for frame in result.frames}) == (CRASH_LINES, {None})
    assert any("Fates.dll" in warning for warning in result.warnings)


def test_the_log_is_never_overwritten(run, corpus, tmp_path):
    log = Path(shutil.copy(log_of(corpus, "fates-net10"), tmp_path))
    assert "one of the inputs" in run("symbolicate", corpus("fates-net10"), log, "-o", log).refusal()
    assert run("symbolicate", corpus("fates-net10"), log, "-o", tmp_path / "out.txt").out == ""
    assert "Program.cs:line 233" in (tmp_path / "out.txt").read_text()


@pytest.mark.parametrize("entry", ["fates-net10-notrace", "fates-net10-mac", "fates-net10-win"])
def test_damaged_logs(corpus, entry):
    build = open_build(corpus(entry), strict=False)
    logs = sorted((corpus(entry) / "oracle" / "logs").glob("*.txt"))
    data = b"\n".join(log.read_bytes() for log in logs)
    identity = re.search(rb"(?i)4c4c4453|D3963496|6b2e594c", data).span()
    fuzz(data, lambda log: symbolicate(build, log), rounds=40, regions=[(0, len(data))] * 6 + [identity])


def test_a_log_in_the_builds_place_is_pointed_out(run, tmp_path):
    (log := tmp_path / "crash.log").touch()
    assert f"ilfate symbolicate . {log}" in run("symbolicate", log).refusal()
