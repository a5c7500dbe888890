"""Which logs `ilfate symbolicate` rewrites, and which it leaves alone. No other program is needed."""

import gzip
import html
import json
import random
import shutil
import weakref
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ilfate.base.errors import InputError
from ilfate.build import open_build
from ilfate.queries.symbolicate import ranking
from ilfate.queries.symbolicate.ranking import symbolicate
from ilfate.queries.symbolicate.session import Options, Symbolicator
from tests.native_builds import native_files

# What the fixture prints for `Fates crash`, and the lines of those calls in its source.
TRACE = """Unhandled exception. System.InvalidOperationException: asked to crash
   at Fates.Crash.Inner(Int32) + 0x45
   at Fates.Crash.Inner(String) + 0x1d
   at Fates.Crash.Outer(Int32) + 0x1a
"""
CALLS = {"Inner_0": 0x45, "Inner": 0x1D, "Outer": 0x1A}
LINES = [233, 227, 226]
WRONG_TRACE = TRACE.replace("0x1d", "0x1b")

# Each writes frame `n`, whose return address is `at`.
SHAPES = {
    "runtime": lambda n, at: f"   at Fates!<BaseAddress>+{at:#x}",
    "asan": lambda n, at: f"    #{n} {at - 1 + (1 << 44):#x} in a_name (/app/Fates+{at - 1:#x})",
    "systemd": lambda n, at: f"    #{n}  {at + (1 << 44):#018x} n/a (Fates + {at:#x})",
    "hs_err": lambda n, at: f"C  [Fates+{at:#x}]",
    "glibc": lambda n, at: f"./Fates(+{at:#x})[{at + (1 << 44):#x}]",
}


@pytest.fixture(scope="module")
def build(fates):
    return open_build(fates, strict=False)


@pytest.fixture(scope="module")
def returns(fates):
    code = native_files(fates).open()[1].code_symbols
    return [int(code.addresses[code.names.index(f"Fates_Fates_Crash__{n}")]) + at for n, at in CALLS.items()]


@pytest.fixture
def log(tmp_path):
    (path := tmp_path / "crash.log").write_bytes(TRACE.encode())
    return path


def stack(shape, addresses):
    return "".join(SHAPES[shape](n, at) + "\n" for n, at in enumerate(addresses, 1))


def lines(result):
    return [frame.line for frame in result.frames]


def test_a_contradicted_trace_is_left_as_it_is(run, fates, log):
    log.write_bytes(WRONG_TRACE.encode())
    result = run("symbolicate", fates, log)
    assert (result.status, result.out) == (1, WRONG_TRACE)
    assert "build contradicted: 1 of 3 frames" in result.err
    result = run("symbolicate", fates, log, "--json")
    frames = [(frame["name"], frame["line"], frame["fits_build"]) for frame in result.json["frames"]]
    assert (result.status, frames) == (1, [(None, None, True), (None, None, False), (None, None, True)])


def test_each_trace_of_a_log_is_judged_alone_however_it_arrives(build):
    data, generator = (TRACE + WRONG_TRACE + TRACE).encode(), random.Random(1)
    right = symbolicate(build, TRACE).output
    assert right.count(b"Program.cs:line") == 3
    for _ in range(10):
        session, cuts = Symbolicator(build, Options()), sorted(generator.sample(range(3, len(data)), 8))
        parts = [session.feed(data[a:b])[0] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        assert b"".join(parts) + session.feed(b"", final=True)[0] == right + WRONG_TRACE.encode() + right


@pytest.mark.parametrize("shape", SHAPES)
def test_offsets_in_a_module_are_checked(build, returns, shape):
    result = symbolicate(build, stack(shape, returns))
    assert (lines(result), result.build_verified) == (LINES, True)
    wrong = stack(shape, [at - 2 for at in returns])
    result = symbolicate(build, wrong)
    assert (result.output.decode(), result.build_verified) == (wrong, False)


@pytest.mark.parametrize(
    "line",
    [
        "    #0 0x561283695cc4  (/app/Fates+{at:#x}) (BuildId: {id})",
        "Module Fates with build-id {id}\n#0  0x0000561283695cc4 n/a (Fates + {at:#x})",
        "Found module /app/Fates with build-id: {id}\n#0  0x0000561283695cc4 n/a (/app/Fates + {at:#x})",
    ],
)
def test_the_build_id_decides(build, returns, line):
    ours = line.format(at=returns[0] - 2, id=build.native.image.build_id)
    for text in (ours, ours.replace("Fates", "renamed")):
        result = symbolicate(build, text)
        assert (lines(result), result.build_verified) == ([233], True)
    other = line.format(at=returns[0] - 2, id="ab" * 20)
    with pytest.raises(InputError, match="another build: its id is abab"):
        symbolicate(build, other)
    assert lines(symbolicate(build, other.replace("Fates", "libc.so.6") + "\n" + TRACE)) == LINES


def test_an_access_violation_excuses_only_its_own_instruction(build, returns):
    header, fault = "Process terminated. Access Violation: Attempted to read\n", returns[1] - 5
    result = symbolicate(build, header + stack("runtime", [returns[0], fault, returns[2]]))
    assert (lines(result), result.build_verified) == (LINES, True)
    assert symbolicate(build, header + stack("runtime", [fault, fault, fault])).build_verified is False


@pytest.mark.parametrize(
    "document",
    [
        '<?xml version="1.0"?>\r\n<TestRun id="1">\r\n  <StackTrace>{}</StackTrace>\r\n</TestRun>\r\n',
        "<pre>{}</pre>",
        '<failure message="no" trace="{}"/>',
    ],
)
@pytest.mark.parametrize("line_break", ["\n", "&#xD;\n", "&#10;"])
def test_xml_stays_xml(build, returns, document, line_break):
    def read(text):
        root = ElementTree.fromstring(text)
        return (root.get("trace") or "".join(root.itertext())).split()

    def written(text):
        return document.format(html.escape(text).replace("\n", line_break))

    made = "   at Fates.Program.<Main>g__Local|0_0() + 0x9\n"
    for trace in (TRACE, stack("runtime", returns)):
        result = symbolicate(build, written(trace))
        assert (lines(result), result.build_verified) == (LINES, True)
        assert read(result.output) == read(written(symbolicate(build, trace).output.decode()))
    assert made.split()[1] in symbolicate(build, written(made)).reason


@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_log_as_windows_saves_it(build, codec):
    def saved(text):
        return ("\ufeff" + text + "Größe\n").replace("\n", "\r\n").encode(codec) + b"\xe9" * (
            codec == "utf-8"
        )

    result = symbolicate(build, saved(TRACE))
    assert (lines(result), result.output) == (LINES, saved(symbolicate(build, TRACE).output.decode()))


@pytest.mark.parametrize("end", [b"a", b"\xe9", b"\x80\xd8a\0"])
def test_damaged_utf_16_is_refused(build, end):
    with pytest.raises(InputError, match="the log: UTF-16 text that is damaged or cut short"):
        symbolicate(build, ("\ufeff" + TRACE).encode("utf-16-le") + end)


def test_stray_bytes_do_not_make_a_log_binary(build):
    noise = b"\0" * 5000 + b"\x1b[31mcaf\xe9\x01\x1b[0m\n" * 300
    result = symbolicate(build, noise + TRACE.encode())
    assert (lines(result), result.output[: len(noise)]) == (LINES, noise)


def test_binary_input_is_refused(run, fates, log):
    image = native_files(fates).image_path.read_bytes()[:100_000]
    for data in (image, gzip.compress(image)):
        log.write_bytes(data)
        assert "crash.log: binary data, not the text of a log" in run("symbolicate", fates, log).refusal()


@pytest.fixture
def releases(fates, tmp_path):
    """Four releases of the binary alone. Only the last has a call at `Inner(string) + 0x1d`."""
    path = native_files(fates).image_path
    image, symbols = native_files(fates).open()
    code, data = symbols.code_symbols, path.read_bytes()
    call = int(code.addresses[code.names.index("Fates_Fates_Crash__Inner")]) + 0x1D - 5
    segment = next(segment for segment in image.segments if segment.executable)
    at, own_id = call - segment.address + segment.file_offset, bytes.fromhex(image.build_id)
    for number in range(4):
        (folder := tmp_path / "releases" / f"v{number}").mkdir(parents=True)
        other = (data[:at] + b"\x90" * 5 + data[at + 5 :]).replace(own_id, bytes([number + 1]) * 20)
        (folder / "Fates").write_bytes(data if number == 3 else other)
    return folder.parent


def test_ranking_keeps_only_the_best_build_alive(releases, monkeypatch):
    shutil.make_archive(releases / "old", "zip", releases / "v0")
    shutil.make_archive(releases / "notes", "zip", Path(__file__).parent.parent / "fixtures" / "frames")
    images, alive = [], []

    def watched(build, options):
        alive.append(sum(image() is not None for image in images))
        images.append(weakref.ref(build.manifest.files["image"]))
        return Symbolicator(build, options)

    monkeypatch.setattr(ranking, "Symbolicator", watched)
    result = symbolicate(releases, TRACE)
    assert [one.build_verified for one in result.builds] == [True] + [False] * 4
    assert (Path(result.build.location).name, alive) == ("v3", [0, 1, 1, 1, 1])
    assert "notes.zip" in result.warnings[0]


@pytest.mark.parametrize("damaged", ["v3/Fates.dbg", "v4.zip"])
def test_a_build_that_cannot_be_read_is_no_mismatch(run, releases, log, damaged):
    (releases / damaged).write_bytes(b"PK\x03\x04" if damaged.endswith("zip") else b"\x7fELF")
    message = run("symbolicate", releases, log).refusal()
    assert Path(damaged).name in message and "may be the build that crashed" in message
    log.write_text(f"Module Fates with build-id {'01' * 20}\n")
    document = json.loads(run("symbolicate", releases, log, "--json").out)
    assert (Path(document["build"]["location"]).name, document["build_verified"]) == ("v0", True)
