import pytest

from ilfate.formats.nettrace.names import is_exact, parse_signature, parse_type
from ilfate.formats.signatures import type_text


@pytest.mark.parametrize(
    ("text", "expected", "exact"),
    [
        ("instance void  (!0,unsigned int8*)", "instance System.Void (!0, System.Byte*)", True),
        (
            "int  (int32[,],refany,wchar[][]&)",
            "System.IntPtr (System.Int32[,], System.TypedReference, System.Char[][]&)",
            True,
        ),
        ("generic !!1  (class A.B`2<!!0,class A.C[]>)", "!!1 <2>(A.B`2<!!0,A.C[]>)", False),
        (
            "void  (value class <>c__DisplayClass4_0`1<!0>&)",
            "System.Void (<>c__DisplayClass4_0`1<!0>&)",
            False,
        ),
        ("class <<Main>$>d__0  (class N.<F>F12__X)", "<<Main>$>d__0 (N.<F>F12__X)", False),
        ("required_modifier A.In bool&  ()", "System.Boolean& modreq(A.In) ()", True),
        ("void  (fnptr class A.B(void*)&)", "System.Void (method A.B (System.Void*)&)", False),
        ("void  (class A.with space@12)", "System.Void (A.with space@12)", True),
    ],
)
def test_signatures(text, expected, exact):
    assert (str(parse_signature(text)), is_exact(text)) == (expected, exact)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "<null>",
        "void  (pMT: 0x7f20<class System.Object>)",
        "void  (class <a)",
        "void  () more",
        "void  (" + "class A<" * 5000,
        "void" + "*" * 5000 + "  ()",
    ],
    ids=lambda text: text[:20],
)
def test_what_cannot_be_parsed_is_unknown(text):
    assert parse_signature(text) is None


@pytest.mark.parametrize(
    ("text", "name", "arguments"),
    [
        ("A.Box`1+Inner[System.Int32[]]", "A.Box`1+Inner", ["System.Int32[]"]),
        ("D`2[P`2[A,B+C],System.__Canon]", "D`2", ["P`2<A,B+C>", "System.__Canon"]),
        ("T`1+<I<K\\,V>-Get>d__1[A]", "T`1+<I<K,V>-Get>d__1", ["A"]),
        ("Broken`1[A", "Broken`1", []),
    ],
)
def test_types(text, name, arguments):
    found, types = parse_type(text)
    assert (found, [*map(type_text, types)]) == (name, arguments)
