"""The rules of the join, on plain data."""

import random

import pytest

from ilfate import (
    Fate,
    ManagedMethodSource,
    ManagedNativeIndex,
    MethodDefInfo,
    MethodIdentity,
    MstatData,
    MstatMethod,
    NativeSymbol,
    Signature,
    UsageError,
)
from ilfate import MethodCorrelationStatus as Status
from ilfate.formats.signatures import NamedType

FIRST = 0x06000001


def source(*methods, assembly="App"):
    """Each method is `Type::Name`."""
    return ManagedMethodSource(
        assembly, [MethodDefInfo(FIRST + n, *text.split("::")) for n, text in enumerate(methods)]
    )


def symbols(*names):
    return [NativeSymbol(name, 0x1000 + 0x100 * n, 10 * (n + 1)) for n, name in enumerate(names)]


def statuses(index):
    return [method.status.name.removeprefix("CORRELATED_") for method in index.methods]


def taking(type_name):
    return Signature(NamedType("System.Void"), (NamedType(type_name),))


def test_the_mstat_size_wins_over_the_symbol_size():
    symbol, row = NativeSymbol("App_Ns_T__Run", 0x1000, 32), MstatMethod("App", "Ns.T", "Run", 30)
    index = ManagedNativeIndex.build([source("Ns.T::Run")], [symbol], MstatData([row]))
    (found,) = index.methods
    assert (found.assembly_name, found.method) == ("App", MethodDefInfo(FIRST, "Ns.T", "Run"))
    assert (found.status, found.native_symbols, found.mstat_methods) == (
        Status.CORRELATED_EXACT,
        (symbol,),
        (row,),
    )
    assert (found.native_size, found.shared_candidate_size, found.fate) == (30, 0, Fate.COMPILED)
    assert index.total_correlated_size == 30
    assert {found} == {index.methods[0]}
    with pytest.raises(AttributeError):
        found.status = Status.NOT_IN_NATIVE_IMAGE


def test_nothing_native_is_allowed():
    index = ManagedNativeIndex.build([source("T::A", "T::A", "T::B")], [])
    assert statuses(index) == ["NOT_IN_NATIVE_IMAGE"] * 3
    assert {(m.fate, m.native_size, m.mstat_methods, m.reflectable) for m in index.methods} == {
        ("absent", 0, (), None)
    }
    assert (index.not_in_image_count, index.total_correlated_size, index.find_by_address(0)) == (3, 0, None)
    assert len(ManagedNativeIndex.build([], symbols("App_T__A")).methods) == 0


def test_a_row_without_a_symbol():
    index = ManagedNativeIndex.build([source("T::A")], [], MstatData([MstatMethod("App", "T", "A", 7)]))
    assert (statuses(index), index.mstat_only_count, index.methods[0].native_size) == (
        ["BY_MSTAT_ONLY"],
        1,
        7,
    )


def test_instantiations_add_up():
    names = (
        "App_Box_1<Int32>__Map<S_P_CoreLib_List_1<Int8>__Bool>",
        "App_Box_1<System___Canon>__Map<Double>",
    )
    (method,) = ManagedNativeIndex.build([source("Box`1::Map")], symbols(*names)).methods
    assert (method.status, method.native_size) == (Status.CORRELATED_EXACT, 30)


def test_overloads_share_one_pool_that_counts_once():
    native = symbols("App_T__F", "App_T__F_0", "App_T__G")
    index = ManagedNativeIndex.build([source("T::F", "T::G", "T::F", "T::F")], native)
    assert statuses(index) == ["AMBIGUOUS", "EXACT", "AMBIGUOUS", "AMBIGUOUS"]
    for method in index.select("F"):
        assert (method.native_size, method.shared_candidate_size, method.fate) == (0, 30, Fate.AMBIGUOUS)
        assert method.native_symbols == tuple(native[:2])
    assert index.total_correlated_size == 60
    assert index.find_by_address(0x1105).method.token == FIRST


@pytest.mark.parametrize(
    ("methods", "names", "expected"),
    [
        (["T::F", "T::F", "T::F_0"], ["App_T__F_0"], ["AMBIGUOUS"] * 3),
        (["T::F_0", "T::F", "T::F"], ["App_T__F_0_0"], ["AMBIGUOUS"] * 3),
        (["A.B::Run", "A_B::Run"], ["App_A_B_0__Run"], ["AMBIGUOUS"] * 2),
        (["A.B::Run", "A_B::Go"], ["App_A_B_0__Run", "App_A_B__Go"], ["EXACT"] * 2),
        (["T::Größe", "T::Grüße"], ["App_T__Gr__e"], ["AMBIGUOUS"] * 2),
        (["A::B__C", "A__B::C"], ["App_A__B__C"], ["AMBIGUOUS"] * 2),
        (["T::F"], ["App_T__F_0"], ["NOT_IN_NATIVE_IMAGE"]),
        (["T::F"], ["unbox_App_T__F", "RhpNewFast", "App_T__Fx"], ["NOT_IN_NATIVE_IMAGE"]),
        (
            ["T::.ctor", "T+<>c::<F>b__0_0", "T::1st"],
            ["App_T___ctor", "App_T___c___F_b__0_0", "App_T___1st"],
            ["EXACT"] * 3,
        ),
    ],
)
def test_names_that_could_claim_one_symbol_pool_together(methods, names, expected):
    assert statuses(ManagedNativeIndex.build([source(*methods)], symbols(*names))) == expected


def test_assemblies_whose_prefixes_overlap_pool_only_where_they_collide():
    sources = [source("Lib.T::F", "U::F"), source("T::F", "U::F", assembly="App.Lib")]
    index = ManagedNativeIndex.build(sources, symbols("App_Lib_T__F", "App_Lib_U__F"))
    assert statuses(index) == ["AMBIGUOUS", "NOT_IN_NATIVE_IMAGE", "AMBIGUOUS", "EXACT"]


def test_a_row_with_a_signature_and_a_symbol_tells_overloads_apart():
    methods = [MethodDefInfo(FIRST + n, "T", "F", signature=taking(name)) for n, name in enumerate("ABC")]
    rows = [
        MstatMethod("App", "T", "F", 5, signature=taking("C"), symbol_name="App_T__F"),
        MstatMethod("App", "T", "F", 6, signature=taking("A"), symbol_name="App_T__F_0"),
    ]
    given = [ManagedMethodSource("App", methods)], symbols("App_T__F", "App_T__F_0"), MstatData(rows)
    index = ManagedNativeIndex.build(*given)
    assert [[s.name for s in method.native_symbols] for method in index.methods] == [
        ["App_T__F_0"],
        [],
        ["App_T__F"],
    ]
    wanted = MethodIdentity("App", "T", "F", taking("C"), token=FIRST)
    assert [method.method.token for method in index.find_by_identity(wanted)] == [FIRST + 2]
    assert statuses(ManagedNativeIndex.build(*given, overloads="pool")) == ["AMBIGUOUS"] * 3
    with pytest.raises(UsageError, match="overloads"):
        ManagedNativeIndex.build(*given, overloads="guess")


def test_lookups():
    index = ManagedNativeIndex.build([source("T::A", "T::B")], symbols("App_T__B", "RhpThrow"))
    assert index.find("App", FIRST + 1) == index.methods[-1] == index.methods[1:][0]
    assert [index.find("App", FIRST + 2), index.find("Other", FIRST)] == [None, None]
    hits = [
        index.find_by_address(address) is not None
        for address in (-1, 0xFFF, 0x1000, 0x1009, 0x100A, 0x1100, 1 << 70)
    ]
    assert hits == [False, False, True, True, False, False, False]
    assert index.find_by_native_symbol(NativeSymbol("any name", 0x1000, 1)).method.name == "B"


def test_an_alias_does_not_hide_the_method_at_its_address():
    native = [NativeSymbol("RhThrowEx", 0x10, 8), NativeSymbol("App_T__A", 0x10, 8)]
    assert ManagedNativeIndex.build([source("T::A")], native).find_by_address(0x14).method.name == "A"


def test_an_unknown_size_is_none():
    (method,) = ManagedNativeIndex.build([source("T::A")], [NativeSymbol("App_T__A", 1, None)]).methods
    assert method.native_size is None


def unique(name, taken):
    """The compiler's rule, written as plainly as possible."""
    name = "".join(character if character.isascii() and character.isalnum() else "_" for character in name)
    chosen = next(option for option in [name, *(f"{name}_{n}" for n in range(99))] if option not in taken)
    taken.add(chosen)
    return chosen


@pytest.mark.parametrize("seed", range(150))
def test_whatever_the_order_no_symbol_is_given_to_the_wrong_method(seed):
    generator = random.Random(seed)
    types = generator.sample(["A.B", "A_B", "A+B", "A_B_0", "A_B`1", "A", "A__B", "A_B_0_0"], 4)
    type_symbols, methods, truth = set(), [], {}
    for type_name in types:
        prefix, taken = unique(type_name, type_symbols), set()
        for name in generator.choices(
            ["F", "F", "F_0", "F_1", "F_0_0", "B__F", "Fä", "F_"], k=generator.randint(1, 5)
        ):
            methods.append(MethodDefInfo(FIRST + len(methods), type_name, name))
            symbol = f"App_{prefix}__{unique(name, taken)}"
            if generator.random() < 0.6:
                truth.setdefault(symbol, methods[-1].token)
    native = symbols(*truth)
    generator.shuffle(methods)
    index = ManagedNativeIndex.build([ManagedMethodSource("App", methods)], native)
    for symbol in native:
        assert symbol in index.find("App", truth[symbol.name]).native_symbols
    for method in index.methods:
        if method.status is Status.CORRELATED_EXACT:
            assert {truth[symbol.name] for symbol in method.native_symbols} == {method.method.token}
    assert index.total_correlated_size == sum(symbol.size for symbol in native)
    counts = index.exact_count, index.ambiguous_count, index.mstat_only_count, index.not_in_image_count
    assert sum(counts) == len(index.methods)
