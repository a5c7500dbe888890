"""The pattern language, and the display names that must paste back into it."""

import random

import pytest

from ilfate import MethodIdentity, NoMatchError, Pattern, UsageError, list_methods, open_build
from ilfate.base.files import DiskFile
from ilfate.base.text import printable
from ilfate.managed.assembly import Assembly
from ilfate.managed.display import method_name
from ilfate.managed.matching import stable_type_name


@pytest.fixture(scope="module")
def app(fates):
    return Assembly(DiskFile(fates / "App/obj/Release/net10.0/linux-x64/Fates.dll"))


def selected(assembly, text):
    return [str(assembly.identity(rid)).removeprefix("Fates.") for rid in assembly.select(Pattern(text))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Echo", ["Generics::Echo<T>(T)"]),
        ("Generics", []),
        ("Generics::Echo", []),
        ("Fates.Generics:Echo", ["Generics::Echo<T>(T)"]),
        ("fates!Fates.Twin::*", ["Twin::Run()"]),
        ("Fates.Lib!*", []),
        ("Fates.A::*", ["A+B_C::Run()"]),
        ("Fates.A?B*::Run", ["A_B+C::Run()", "A+B_C::Run()"]),
        ("Fates.Money::.ctor", ["Money::.ctor(int)"]),
        ("Fates.Box::Put", ["Box<T>::Put(T)"]),
        ("Fates.Box`1::Put(!0)", ["Box<T>::Put(T)"]),
        ("Fates.Box<X>::Put(X)", ["Box<T>::Put(T)"]),
        ("Fates.Box<>::Put", ["Box<T>::Put(T)"]),
        ("Fates.Box`2::Put", []),
        ("Fates.Box+Lid::Open", ["Box<T>+Lid<TKey>::Open(T, TKey)"]),
        ("Parse(int)", ["Overloads::Parse(int)"]),
        ("Parse( System.Int32 , Int32 )", ["Overloads::Parse(int, int)"]),
        ("Parse(Int32&)", ["Overloads::Parse(ref int)"]),
        ("Parse(out int)", ["Overloads::Parse(ref int)"]),
        ("Parse(System.Collections.Generic.List`1<System.String>)", ["Overloads::Parse(List<string>)"]),
        ("Parse(List)", ["Overloads::Parse(List<int>)", "Overloads::Parse(List<string>)"]),
        ("Parse(Other.Guid)", []),
        ("Parse(int*)", []),
        ("Parse(*, bool)", ["Overloads::Parse<T>(T, bool)"]),
        ("Parse<T>", ["Overloads::Parse<T>(T, bool)"]),
        ("Parse()", []),
        ("op_Explicit(Money) -> long", ["Money::op_Explicit(Money) -> long"]),
        ("Gr??e", ["Clashes::Größe()", "Clashes::Grüße()"]),
        ("<Lambda>b__0", ["Generated::Lambda{lambda at line 192}()"]),
        ("Lambda{lambda 0_0}", ["Generated::Lambda{lambda at line 192}()"]),
        ("Lambda{lambda at line 191}", []),
        ("Fates.Generated::Lambda(int)", ["Generated::Lambda(int)"]),
        ("Fates.Generated::Lambda", ["Generated::Lambda(int)", "Generated::Lambda{lambda at line 192}()"]),
        ("*::LocalFunction{*", ["Generated::LocalFunction{local Helper}()"]),
        ("Fates.Generated+<Async>d__4::MoveNext", ["Generated::Async{async}()"]),
        ("Fates.Generated+Async{state machine 4}::MoveNext", ["Generated::Async{async}()"]),
    ],
)
def test_patterns_select_what_the_source_says(app, text, expected):
    assert selected(app, text) == expected


def test_a_namespace_takes_in_what_is_under_it_but_not_what_starts_like_it():
    types = ["ns", "ns.C", "ns.inner.C+D", "ns0.C", "other.ns.C"]
    assert [Pattern("ns::*").matches(MethodIdentity("A", name, "m")) for name in types] == [True] * 3 + [
        False
    ] * 2


@pytest.mark.parametrize("text", ["", " ", "T::", "::m", "!m", "A::B::c", "F(int", "F(int,)", "A!"])
def test_a_bad_pattern_is_refused(text):
    with pytest.raises(UsageError, match="bad pattern"):
        Pattern(text)


def test_many_stars_do_not_backtrack_for_ever():
    assert not Pattern("*a" * 40 + "*b").matches(MethodIdentity("A", "T", "a" * 200))


def test_random_text_is_a_pattern_or_a_usage_error(app):
    generator, methods, outcomes = (
        random.Random(1),
        [app.identity(rid) for rid in (13, 19, 21, 40, 77)],
        set(),
    )
    pieces = [*"*?<>()[]{},:!+.`&\\ 1", "::", "Parse", "int", "Fates", "->", "ref "]
    for _ in range(3000):
        try:
            outcomes.add(
                bool(Pattern("".join(generator.choices(pieces, k=generator.randint(1, 7)))).select(methods))
            )
        except UsageError:
            outcomes.add(None)
    assert outcomes == {True, False, None}


def assert_names_paste_back(assembly):
    for owner in range(1, len(assembly.type_names)):
        siblings = [assembly.identity(rid) for rid in assembly.methods_of(owner)]
        for position, method in enumerate(siblings):
            twins = [n for n, other in enumerate(siblings) if other.name == method.name]
            chosen = Pattern(method_name(method, assembly=True)).select([siblings[n] for n in twins])
            assert [twins[n] for n in chosen] == [position], method


def test_every_printed_name_selects_its_own_method_alone(app):
    assert_names_paste_back(app)


def test_the_same_in_a_maze_of_overloads(corpus):
    assert_names_paste_back(
        Assembly(DiskFile(corpus("maze-net10") / "obj/Release/net10.0/linux-x64/Maze.dll"))
    )


def test_an_escaped_name_pastes_back():
    method = MethodIdentity("A", "T", "red\x1b[31m\u202e")
    assert Pattern(printable(str(method))).matches(method)


def test_a_file_local_type_is_the_same_wherever_its_file_was():
    one, other = (MethodIdentity("A", f"Ns.<Program>F{digit * 64}__Hidden", "m") for digit in "0A")
    assert one != other
    assert one.key == other.key
    assert str(one) == "Ns.Hidden{file Program}::m"
    assert stable_type_name("Ns.Plain") == "Ns.Plain"


@pytest.mark.parametrize(
    ("text", "suggestion"),
    [
        ("Plain::Compild", "Fates.Plain::Compiled"),
        ("Fates.Plain.Compild", "Fates.Plain::Compiled"),
        ("withfunclet", "Fates.Plain::WithFunclets"),
        ("Fates.Clashes::Xyzzy", "Fates.Clashes::*"),
        ("System.String::Concatt", "System.String::Concat"),
        ("Overlods", "Fates.Overloads::*"),
        ("Fates.Overload::*", "Fates.Overloads::*"),
    ],
)
def test_no_match_suggests_what_was_meant(fates, text, suggestion):
    with pytest.raises(NoMatchError) as caught:
        list_methods(open_build(fates), text)
    assert caught.value.suggestions[0] == suggestion


def test_an_extension_member_is_its_code_and_not_its_declaration():
    """The names are those that the compiler of C# 14 gives `extension(Item item) { string Label => ... }`."""
    code = MethodIdentity("App", "Ext", "get_Label", None)
    declared = MethodIdentity("App", "Ext+<G>$F016DB0E6D32B788A0A1C5761B8AA1A4", "get_Label", None)

    def chosen(text):
        return Pattern(text).resolve(lambda reading: reading.select([code, declared]))[1]

    assert [chosen(text) for text in ("Label", "Ext.Label", "get_Label", "Ext")] == [[0], [0], [0], [0, 1]]
    assert str(declared).startswith("Ext+{extension F016}::get_Label")
    assert chosen(str(declared)) == chosen(f"{declared.type}::get_Label") == [1]
