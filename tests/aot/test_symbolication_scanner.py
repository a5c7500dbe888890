"""Finding frames in logs. No build is needed."""

import json
import random

import pytest

from ilfate.base.errors import InputError
from ilfate.formats.signatures import (
    ArrayType,
    ByRefType,
    GenericInstance,
    NamedType,
    Signature,
    TypeVariable,
)
from ilfate.managed.identity import MethodIdentity
from ilfate.queries.symbolicate.escapes import Piece, pieces
from ilfate.queries.symbolicate.logged import AddressKind, Module
from ilfate.queries.symbolicate.names import PrintedMethod
from ilfate.queries.symbolicate.rewriting import LogCodec
from ilfate.queries.symbolicate.scanner import Scanner

ID = "00112233445566778899aabbccddeeff"


def scanner(base=None):
    return Scanner("log", Module(["My.App.exe"], ID, 0x1234, 0x6000, 0x5000), base)


def mentions(text, base=None):
    passages = scanner(base).scan(text.splitlines(keepends=True), final=True)
    assert "".join(passage.text for passage in passages) == text
    return [mention for passage in passages for mention in passage.frames]


def offsets(text, base=None):
    return [(m.image_offset, m.kind) for m in mentions(text, base) if m.image_offset is not None]


@pytest.mark.parametrize(
    ("line", "method", "offset"),
    [
        ("   at A.B.M(Int32) + 0x45", "A.B.M(Int32)", 0x45),
        ("12:00 app[1] looked at it:    at A.<>c.<M>b__0_0() + 0x4", "A.<>c.<M>b__0_0()", 4),
        ("   at A.G`1.M[V](List`1, Int32[,], V& v) + 0x1", "A.G`1.M[V](List`1, Int32[,], V& v)", 1),
        ("   at A.I<(Int32a,Int32b)>.M(ValueTuple`2) + 0x2", "A.I<(Int32a,Int32b)>.M(ValueTuple`2)", 2),
        ("   at Tests.adds two numbers(Int32) + 0x2", "Tests.adds two numbers(Int32)", 2),
        ("   at Tests.looks at it(Int32) + 0x2", "Tests.looks at it(Int32)", 2),
        ("   at Tests.adds (two) numbers(Int32) + 0x2", "Tests.adds (two) numbers(Int32)", 2),
        ("   at Tests.adds f(x)(Int32) + 0x2", "Tests.adds f(x)(Int32)", 2),
        ("trace=[at A.M(Int32) + 0x2, more]", "A.M(Int32)", 2),
        ("A.M() + 0x2b8 at offset 696 in file:line:column <filename unknown>:0:0", "A.M()", 696),
        ("M at offset 696 in file:line:column <filename unknown>:0:0", "M", 696),
        ("   at A.M(Int32)", "A.M(Int32)", None),
        ("   at A.M(Int32) in /src/F.cs:line 5", "A.M(Int32)", None),
    ],
)
def test_the_runtimes_named_frames(line, method, offset):
    assert [(m.method, m.offset) for m in mentions(line)] == [(method, offset)]


@pytest.mark.parametrize(
    ("text", "role"),
    [
        ("E: x\nSystem.Exception: y\n   at My.App!<BaseAddress>+0x6041", AddressKind.RETURN),
        ("   at My.App!<BaseAddress>+0x6041", AddressKind.EITHER),
        ("trace=[at My.App!<BaseAddress>+0x6041, more]", AddressKind.EITHER),
        (
            "My.App!<BaseAddress>+0x6041 at offset 5 in file:line:column <filename unknown>:0:0",
            AddressKind.EITHER,
        ),
        ("System.DivideByZeroException: y\n   at My.App!<BaseAddress>+0x6041", AddressKind.HARDWARE),
        (
            "AException: x ---> NullReferenceException: y\n at My.App!<BaseAddress>+0x6041",
            AddressKind.NULL_REFERENCE,
        ),
        ("NullReferenceException: x\nAException: y\n at My.App!<BaseAddress>+0x6041", AddressKind.RETURN),
        (r"BException: x\n   at My.App!<BaseAddress>+0x6041\n", AddressKind.RETURN),
        ("0   My.App   \t0x0000000104006041 0x104000000 + 24641", AddressKind.FAULT),
        ("3   My.App   \t0x0000000104006041 My.App + 24641", AddressKind.RETURN),
        ("00 0000005c`3a97f600 00007ff6`bef61111     My_App+0x6041", AddressKind.FAULT),
        ("Child-SP RetAddr Call Site\n0000005c`3a97f600 00007ff6`bef61111 My_App+0x6041", AddressKind.FAULT),
        ("./My.App(+0x6041)[0x55d0c8a06041]", AddressKind.EITHER),
        (
            "My.App[7]: segfault at 0 ip 00007f9bebf57041 sp 00007ffc error 4 in My.App[7f9bebf57000+3000]",
            AddressKind.FAULT,
        ),
        ("traps: x ip:7f9bebf57041 sp:7ffc error:0 in My.App[5041,7f9bebf57000+3000]", AddressKind.FAULT),
        (
            "Faulting module name: my.app.EXE, version: 1, time stamp: 0x1234\nFault offset: 0x06041",
            AddressKind.FAULT,
        ),
    ],
)
def test_offsets_from_the_base(text, role):
    assert offsets(text) == [(0x6041, role)]


@pytest.mark.parametrize(
    "text",
    [
        "   at Other!<BaseAddress>+0x41",
        "   at Not.My.App!<BaseAddress>+0x41",
        "01 0000005c`3a97f600 00007ff6`bef60041     ntdll+0x41",
        "Faulting module name: ntdll.dll, version: 1, time stamp: 0x99\nFault offset: 0x41",
        "My.App[7]: segfault at 0 ip 00007f9bebf57041 sp 00007ffc error 4 in libc.so.6[7f9bebf57000+3000]",
        "#1  0x00007ff6bef60041 in raise () from /lib/libc.so.6",
    ],
)
def test_other_modules_and_the_retaddr_column_are_not_frames(text):
    assert mentions(text, base=0x7FF6BEF60000) == []


LISTED = [
    ("#1  0x0000560000000041 in ?? ()", "  0x560000000000  0x560000006000  0x6000  0x0  r--p   /a b/My.App"),
    (
        "#1  0x0000560000000041 in ?? ()",
        "560000000000-560000006000 r--p 00000000 08:01 42   /My.App (deleted)",
    ),
    ("frame #1: 0x0000560000000041 x`y + 1", f"[  0] {ID.upper()} 0x0000560000000000 /renamed"),
    (
        "1   com.x.app \t0x0000560000000041 main + 1",
        f"0x560000000000 - 0x560000100000 +com.x.app (1) <{ID}> /x",
    ),
    (
        "01 0000005c`3a97f600 00007ff6`bef61111 00005600`00000041",
        "00005600`00000000 00005600`00100000 My_App",
    ),
]


@pytest.mark.parametrize(("frame", "listing"), LISTED)
def test_a_report_is_held_back_until_its_image_list(frame, listing):
    reader = scanner()
    assert [passage.text for passage in reader.scan(["before\n", f"{frame}\n", "between\n"])] == ["before\n"]
    released = reader.scan([f"{listing}\n"])
    assert [[m.image_offset for m in passage.frames] for passage in released] == [[0x41], [], []]
    assert len(reader.scan(["after\n"])) == 1
    assert offsets(f"{listing}\n\n{frame}") == [(0x41, AddressKind.RETURN)]


@pytest.mark.parametrize(("frame", "listing"), LISTED)
def test_each_report_of_a_log_has_its_own_base(frame, listing):
    first = f"{frame}\n{listing}\n"
    assert offsets(first + first.replace("5600", "5500")) == [(0x41, AddressKind.RETURN)] * 2


def test_the_frame_under_a_signal_handler_was_running():
    text = "#0  0x01 in ?? ()\n#1  <signal handler called>\n#2  0x02 in ?? ()\n#3  0x03 in ?? ()\n"
    assert offsets(text, base=0) == [(1, AddressKind.FAULT), (2, AddressKind.FAULT), (3, AddressKind.RETURN)]


def test_bare_addresses_need_a_base():
    text = "0x7041\n7042\nip=0000000000007043, [0x7044] line 7045\n"
    assert [offset for offset, _ in offsets(text, base=0x7000)] == [0x41, 0x42, 0x43, 0x44]
    assert offsets(text) == []


@pytest.mark.parametrize(
    "text",
    [
        f"[  0] {'F' * 32} 0x0000560000000000 /app/My.App",
        f"0x560000000000 - 0x560000100000 My.App (1) <{'f' * 32}> /app/My.App",
        json.dumps({"bug_type": "309", "usedImages": [{"name": "My.App", "uuid": "f" * 32}]}),
        "Faulting module name: My.App.exe, version: 1, time stamp: 0x00004321",
        "00005600`00000000 00005600`00100000   My_App   (deferred)\n    Timestamp:  Mon Jan  1 (00004321)",
    ],
)
def test_another_id_is_refused(text):
    with pytest.raises(InputError, match=rf"another build: .*({ID}|0x00001234)"):
        mentions(text)


def test_pieces_point_back_into_nested_json():
    generator = random.Random(3)
    for _ in range(300):
        words = ["".join(generator.choices("ab<+é\\😀\t", k=generator.randrange(1, 6))) for _ in range(3)]
        depth, line = generator.randrange(1, 4), "\r\n".join(words)
        for _ in range(depth):
            line = json.dumps({"k": line}, ensure_ascii=generator.random() < 0.5).replace("<", "\\u003C")
        found = [piece for piece in pieces(Piece(line)) if len(piece.escapes) == depth and piece.text != "k"]
        assert [piece.text for piece in found] == words
        for piece in found:
            raw = line[piece.source(0) : piece.source(len(piece.text))]
            for _ in range(depth):
                raw = json.loads(f'"{raw}"')
            assert raw == piece.text


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_any_bytes_survive_however_they_arrive(codec):
    generator = random.Random(codec)
    for _ in range(100):
        data = "a é\r\nb\rc\n\nlast😀".encode(codec, "ignore")
        data += generator.randbytes(generator.randrange(6) * (codec != "utf-16"))
        reader, lines, position = LogCodec("log"), [], 0
        while position < len(data):
            size = generator.randrange(1, 5)
            lines += reader.lines(data[position : position + size])
            position += size
        lines += reader.lines(b"", final=True)
        assert lines[1:4] == ["b\r", "c\n", "\n"]
        assert reader.encode("".join(lines)) == data


def test_printed_parameters_pick_an_overload():
    number, void = NamedType("System.Int32"), NamedType("System.Void")
    listed = GenericInstance(NamedType("System.Collections.Generic.List`1+Enumerator"), (number,))
    parameters = (listed, ArrayType(number, 2), ByRefType(TypeVariable(0, True)))
    method = MethodIdentity("A", "T", "M", Signature(void, parameters, 1).named((), ("V",)))
    fits = {
        "T.M[V](List`1.Enumerator, Int32[,], V&)": True,
        "T.M[V](List`1.Enumerator a, Int32[,] b, V& c)": True,
        "T.M(List`1.Enumerator, Int32[,], V&)": False,
        "T.M[V](List`1.Enumerator, Int32[], V&)": False,
        "T.M[V](List`1.Enumerator, Int32[,], V)": False,
        "T.M[V](List`1.Enumerator, Int32[,])": False,
    }
    assert {text: PrintedMethod.parse(text).fits(method) for text in fits} == fits


@pytest.mark.parametrize(
    ("text", "name", "arity"),
    [
        ("Program.<Main>(String[] args)", "Program.<Main>", 0),
        ("<Main>", "<Main>", 0),
        ("Program.<Main>$(String[] args)", "Program.<Main>$", 0),
        ("A.<M>g__Local|0_0[K,V](K)", "A.<M>g__Local|0_0", 2),
    ],
)
def test_only_brackets_after_a_name_are_generic_parameters(text, name, arity):
    printed = PrintedMethod.parse(text)
    assert (printed.name, printed.generic_arity) == (name, arity)
