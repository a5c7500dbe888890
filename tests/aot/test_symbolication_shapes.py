"""The shapes of other tools' logs, written from true addresses of the bundled build."""

import json
import uuid
from xml.etree import ElementTree

import pytest

from ilfate.base.errors import InputError
from ilfate.build import open_build
from ilfate.queries.symbolicate.logged import AddressKind
from ilfate.queries.symbolicate.ranking import symbolicate
from ilfate.queries.symbolicate.session import Options, Symbolicator
from tests.aot.test_symbolication_scanner import mentions, offsets
from tests.aot.test_symbolication_verdicts import CALLS, LINES, TRACE, lines
from tests.fuzzing import fuzz
from tests.native_builds import native_files

BASE = 0x56128362B000
ANDROID = "/data/app/~~a-b==/com.x-c_d==/"
# Each writes frame `n`, whose return address is `at`.
SHAPES = {
    "tombstone": lambda n, at: f"  #{n:02} pc {at - 1:016x}  /data/local/tmp/Fates",
    "logcat": lambda n, at: f"01-02 03:04:05.678 F DEBUG   :  #{n:02} pc {at - 1:016x}  /x/Fates (f(int)+12)",
    "play": lambda n, at: f"  #{n:02}  pc {at - 1:#018x}  {ANDROID}split.apk!Fates.so (offset 0x1000)",
    "tsan": lambda n, at: f"    #{n} <null> <null> (Fates+{at - 1:#x})",
    "valgrind": lambda n, at: f"==7==    by 0x{at - 1 + 0x108000:X}: ??? (in /a b/Fates)",
    "valgrind 3.25": lambda n, at: f"==7==    by 0x{at - 1 + 0x4000000:X}: a_name (in /app/Fates)",
}
# Module, version, time stamp, code and offset. The scanner's module is My.App.exe, stamped 0x1234.
VALUES = ["My.App.exe", "1.0.0.0", "00001234", "c0000005", "0000000000006041"]
EVENTS = {
    "report": "  Fault Module Name:\t{}\n  Version:\t{}\n  Timestamp:\t{}\n  Code:\t{}\n  Offset:\t{}\n",
    "1001": "P1: Host.exe\nP2: 2.0.0.0\nP3: 0000abcd\nP4: {}\nP5: {}\nP6: {}\nP7: {}\nP8: {}\nP9: \n",
    "1001, BEX64": "P4: {0}\nP5: {1}\nP6: {2}\nP7: {4}\nP8: {3}\nP9: 0000000000000007\n",
    "Report.wer": "".join(f"Sig[{n}].Name=Nom\nSig[{n}].Value={{}}\n" for n in range(3, 8)),
    "xml": "<EventData>" + "<Data>{}</Data>" * 5 + "<Data>01d9c0ffee123456</Data></EventData>",
    "named xml": "<EventData>\n" + "<Data Name='A'>{}</Data>\n" * 5 + "</EventData>",
    "french": "Module défaillant\xa0: {}, version\xa0: {}, horodatage\xa0: 0x{}\nCode : 0x{}\nD : 0x{}\n",
    "chinese": "错误模块名称: {}\uff0c版本: {}\uff0c时间戳: 0x{}\n异常代码: 0x{}\n错误偏移量: 0x{}\n",
    "one line": "Module name: {}, version: {}, time stamp: 0x{} Code: 0x{} Fault offset: 0x{} Id: 0x1c",
    "json": '{{"Message": "Modul: {}, Version: {}, Zeit: 0x{}\\r\\nCode: 0x{}\\r\\nOffset: 0x{}\\r\\n"}}',
}


@pytest.fixture(scope="module")
def build(fates):
    return open_build(fates, strict=False)


@pytest.fixture(scope="module")
def returns(fates):
    code = native_files(fates).open()[1].code_symbols
    return [int(code.addresses[code.names.index(f"Fates_Fates_Crash__{n}")]) + at for n, at in CALLS.items()]


def stack(shape, addresses, end="\n"):
    return "".join(SHAPES[shape](n, at) + end for n, at in enumerate(addresses, 1))


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_has_its_rule_for_callers(build, returns, shape):
    result = symbolicate(build, stack(shape, returns))
    assert (lines(result), result.build_verified) == (LINES, True)
    wrong = stack(shape, [at + 1 for at in returns])
    result = symbolicate(build, wrong)
    assert (result.output.decode(), result.build_verified) == (wrong, False)


def test_a_tombstones_build_id_decides(build, returns):
    ours = f" (BuildId: {build.native.image.build_id})\n"
    assert "build id" in symbolicate(build, stack("logcat", returns, ours)).reason
    with pytest.raises(InputError, match="another build: its id is abab"):
        symbolicate(build, stack("tombstone", returns, f" (BuildId: {'ab' * 20})\n"))
    packed = f" #01 pc {returns[0] - 1:016x}  {ANDROID}base.apk (offset 0x1000)"
    assert lines(symbolicate(build, f"{packed}{ours}{packed} (BuildId: {'ab' * 20})\n")) == [233]


@pytest.mark.parametrize(
    "line",
    [
        "==7==    by 0x172CC4: Fates_Fates_Crash__Inner_0 (Program.cs:233)",
        "    #1 0x561283695cc4 in Fates_Fates_Crash__Inner_0 /src/Program.cs:233",
        "./Fates(Fates_Fates_Crash__Inner_0+0x45) [0x561283695cc5]",
    ],
)
def test_a_tool_that_had_the_symbols(build, line):
    output = symbolicate(build, line).output.decode()
    assert "Fates.Crash::Inner(int)" in output and output.count("233") == 1


@pytest.mark.parametrize("form", EVENTS)
def test_a_windows_event_is_known_by_its_values(form):
    template = EVENTS[form]
    assert offsets(template.format(*VALUES)) == [(0x6041, AddressKind.FAULT)]
    with pytest.raises(InputError, match="its time stamp is 0x00004321"):
        mentions(template.format(*VALUES).replace("00001234", "00004321"))
    for other in ("ntdll.dll", "StackHash_2264"):
        assert (
            mentions("P1: My.App.exe\nP2: 1.0.0.0\nP3: 00001234\n" + template.format(other, *VALUES[1:]))
            == []
        )


def test_event_xml_stays_xml(corpus, shared):
    log = (shared / "cases/shape-wer-c/w-eventxml.txt").read_text()
    result = symbolicate(corpus("fates-net10-win"), log)
    assert (lines(result), result.build_verified) == ([233], True)
    assert "Fates.Crash::Inner(int)" in ElementTree.fromstring(result.output)[-1].text


def sentry_event(build, returns, **image):
    frames = [{"instruction_addr": hex(BASE + at), "data": {"a": [1]}} for at in reversed(returns)]
    frames.insert(0, {"instruction_addr": "0x7f0000001000", "function": "start_thread"})
    image = image or {"code_id": build.native.image.build_id}
    images = [
        {"type": "pe_dotnet", "code_file": "Fates.dll", "debug_id": str(uuid.UUID(int=5))},
        {"type": "elf", "code_file": "/app/Fates", "image_addr": hex(BASE), "image_size": 1 << 21, **image},
    ]
    return {"exception": {"values": [{"stacktrace": {"frames": frames}}]}, "debug_meta": {"images": images}}


@pytest.mark.parametrize("layout", [{}, {"indent": 4}, {"indent": 2, "sort_keys": True}])
def test_a_sentry_event_gains_sentrys_own_fields(build, returns, layout):
    event = sentry_event(build, returns)
    session, text = Symbolicator(build, Options()), json.dumps(event, **layout) + "\n"
    # It is written when it ends, without waiting for the log to.
    output = b"".join(session.feed(line.encode())[0] for line in text.splitlines(keepends=True))
    found = json.loads(output + session.feed(b"")[0])
    frames = found["exception"]["values"][0]["stacktrace"]["frames"][1:]
    assert frames[-1]["function"] == "Fates.Crash::Inner(int)"
    assert [frame.pop("lineno") for frame in frames] == LINES[::-1]
    for frame in frames:
        del frame["function"], frame["filename"], frame["abs_path"]
    assert (found, session.proven) == (event, True)


def test_a_sentry_events_id_is_checked(build, returns):
    debug_id = uuid.UUID(bytes_le=bytes.fromhex(build.native.image.build_id)[:16])
    assert (
        "build id"
        in symbolicate(build, json.dumps(sentry_event(build, returns, debug_id=str(debug_id)))).reason
    )
    with pytest.raises(InputError, match="another build"):
        symbolicate(build, json.dumps(sentry_event(build, returns, code_id="ab" * 20)))


def test_other_json_with_a_stacktrace_is_read_as_text(build):
    assert lines(symbolicate(build, json.dumps({"stacktrace": {"text": TRACE}}, indent=1))) == LINES


@pytest.mark.parametrize("line", ["frame 3 of Fates, at 0x6acc5", "[3] 000000000006acc5 (/app/Fates)"])
def test_an_unknown_shape_exits_3(run, fates, tmp_path, line):
    (log := tmp_path / "crash.log").write_bytes(f"starting\n{line}\n".encode())
    result = run("symbolicate", fates, log)
    assert (result.status, result.out) == (3, log.read_text())
    assert f"in a shape that is not known: '{line}'" in result.err


@pytest.mark.parametrize(
    "line",
    [
        "Fates started at 12:00:00.000123, request 4bf92f3577b34da6",
        "Fates: Win32Exception (0x80004005)",
        "Fates.Crash.Counter is 0x12345",
        "libc.so.6 frame at 0x6acc5",
        "Fates[7]: segfault at 0 ip 00007f9bebf57041 sp 00007ffc error 4 in libc.so.6[7f9bebf57000+3000]",
        "2026;INFO;started 1",
    ],
)
def test_a_log_without_frames_is_no_unknown_shape(build, line):
    result = symbolicate(build, line)
    assert (result.unknown_line, result.reason) == (None, "the log has no frame of it")


def perf_script(returns):
    frames = [(0xFFFFFFFF81000010, "[kernel.kallsyms]"), (returns[0] - 5, "/a/Fates")]
    frames += [(at, "/a/Fates") for at in returns[1:]]
    rows = "".join(f"\t{at:16x} [unknown] ({path})\n" for at, path in frames)
    return f"Fates  7  1.000000:   20000000 cpu-clock: \n{rows}\n" * 3


def test_a_profile_keeps_its_format(build, returns):
    script = perf_script(returns)
    result = symbolicate(build, script)
    assert (lines(result), result.build_verified) == (LINES, True)
    for name in ("Inner[int]+0x40", "Inner[string]+0x1d", "Outer[int]+0x1a"):
        script = script.replace("[unknown] (/a", f"Fates.Crash::{name} (/a", 1)
    assert result.output.decode() == script.partition("\n\n")[0].join(["", "\n\n"]) * 3


def test_a_profile_of_another_build_is_left_as_it_is(build, returns):
    script = perf_script([at + 2 for at in returns])
    result = symbolicate(build, script)
    assert (result.output.decode(), result.build_verified) == (script, False)


@pytest.mark.parametrize(
    "form", ["[Fates <{at:x}>]", "Fates`{at:#x}", "Fates+{at:#x}", "Fates_Fates_Crash__{name}"]
)
def test_folded_stacks(build, returns, form):
    words = [form.format(at=at, name=name) for name, at in zip(CALLS, returns, strict=True)]
    output = symbolicate(build, f"Fates;main;{';'.join(words[::-1])};read_[k] 12\r\n").output.decode()
    names = ";".join(f"Fates.Crash::{name}" for name in ("Outer(int)", "Inner(string)", "Inner(int)"))
    assert output == f"Fates;main;{names};read_[k] 12\r\n"


def test_source_comes_only_from_the_file_that_was_compiled(build):
    result = symbolicate(build, "   at Fates.Crash.Outer(Int32) + 0x1a", context=True)
    assert result.frames[0].source == () and "no source text for /src/" in result.warnings[-1]


@pytest.mark.parametrize("kind", ["logs", "sentry", "profile"])
def test_damaged_input(build, returns, kind):
    identity = f"Module Fates with build-id {build.native.image.build_id}\n"
    texts = {
        "logs": identity
        + "".join(stack(shape, returns) for shape in SHAPES)
        + EVENTS["1001"].format(*VALUES),
        "sentry": json.dumps(sentry_event(build, returns)),
        "profile": "\ufeff" + perf_script(returns),
    }
    data = texts[kind].encode("utf-16-le" if kind == "profile" else "utf-8")
    fuzz(data, lambda log: symbolicate(build, log), rounds=120)
