"""Callers, generics, two runs, traces without start events and the JIT's listings, on written traces."""

import random
import struct

import pytest

from ilfate.formats.jit_listing import read_listings
from ilfate.jit.trace import read_trace
from ilfate.queries.jit import JitQuery
from ilfate.queries.jit_diff import diff_traces
from tests.fuzzing import fuzz
from tests.jit.writer import Row, compiled, decision, load, module, start, write

FRAMEWORK = "7cec85d7bea7798e"
MODULES = [
    *module(2, "System.Private.CoreLib", key=FRAMEWORK),
    *module(1, "App"),
    *module(3, "System.Runtime"),
]
LOADS = [
    *MODULES,
    load(1, "A::Run", 1),
    load(2, "A::Hot", 2, size=40),
    load(2, "A::Hot", 9, tier=4, version=1),
]


def test_loads_stand_in_for_starts(run, trace_file):
    path = trace_file([*LOADS, load(3, "A::Precompiled", 10, flags=0)])
    report = run("jit", path, "--recompilations", "--json").json
    assert [(c["name"], c["tier"], c["first"], c["duration_ms"]) for c in report["compilations"]] == [
        ("Run", "tier0", True, None),
        ("Hot", "tier0", True, None),
        ("Hot", "tier1", False, None),
    ]
    assert (report["summary"]["methods"], report["summary"]["time_ms"]) == (2, None)
    text = run("jit", path)
    assert "has no times" in text.out
    assert "0.00 ms" not in text.out
    assert "not when it began" in text.err
    assert " ms" not in run("diff", path, trace_file([*MODULES, *compiled(1, "A::Run", 1)])).out


def test_without_starts_only_a_count_can_pass(run, trace_file):
    path = trace_file(LOADS)
    budgets = ("methods=2", "methods=1", "time=100000ms")
    assert [run("jit", path, "--budget", budget).status for budget in budgets] == [0, 1, 1]
    assert "no times or callers" in run("jit", path, "--by", "caller").refusal()


def test_one_start_event_is_enough_to_leave_stray_loads_out(run, trace_file):
    report = run("jit", trace_file([*LOADS, *compiled(5, "A::Late", 20)]), "--json").json
    assert [each["name"] for each in report["compilations"]] == ["Late"]


def test_each_compilation_goes_to_the_nearest_frame_of_the_user_s(run, trace_file):
    main, helper = (1 << 12) + 4, (2 << 12) + 4
    rows = [*MODULES, *compiled(1, "A::Main", 1)]
    rows += [start(2, "S::Helper", 3, module=2, stack=(main,)), load(2, "S::Helper", 5, module=2)]
    rows += compiled(3, "S::Inner", 6, 4, module=2, stack=(helper, main))
    rows += compiled(4, "S::Pool", 11, 8, module=2, stack=(helper,))
    rows += compiled(5, "S::Deep", 20, 16, module=2, stack=(helper,) * 100)
    rows += compiled(1, "A::Main", 40, 32, tier=4, version=1)
    path = trace_file(rows)
    shares = run("jit", path, "--by", "caller", "--json").json["by_caller"]
    assert [(row["kind"], row["name"], row["time_ms"]) for row in shares] == [
        ("background", None, 32),
        ("unknown", None, 16),
        ("elsewhere", None, 8),
        ("call", "Main", 6),
        ("entry", "Main", 1),
    ]
    assert "Lines need" in run("jit", path, "--by", "caller").out
    assert "call,App,A,Main,,,,2,6" in run("jit", path, "--by", "caller", "--format", "csv").out


def test_generics_by_definition_and_argument(run, trace_file):
    rows = [*MODULES, *compiled(1, "A::Plain", 1), *compiled(2, "Box`1[N.Cent]::Put", 3, 2)]
    rows += compiled(3, "Box`1[N.Cent]::Take", 6, 4) + compiled(4, "Map`2[N.Cent,System.__Canon]::Put", 11, 8)
    rows += compiled(5, "Box`1[System.Int32]::Put", 20, 16, tier=4, version=1)
    found = run("jit", trace_file(rows), "--by", "generic", "--json").json["by_generic"]
    assert [(row["definition"], row["time_ms"]) for row in found["definitions"]] == [
        ("Map<T, T2>", 8),
        ("Box<T>", 6),
    ]
    assert [(row["argument"], row["compilations"]) for row in found["arguments"]] == [("N.Cent", 3)]


def optimised(at, *calls):
    decisions = [decision("A::Root", "A::Root", callee, at, reason) for callee, reason in calls]
    return [start(9, "A::Root", at), *decisions, load(9, "A::Root", at + 1, tier=2)]


def test_two_runs(run, trace_file):
    old = [
        *MODULES,
        *compiled(1, "A::Gone", 1, 2),
        *compiled(2, "A::Hot", 4),
        *compiled(3, "A+<>c::<F>b__1_0", 6),
    ]
    old += optimised(20, ("A::Grew", None), ("A::Shrank", "too big"), ("A::Dropped", None))
    new = [
        *MODULES,
        *compiled(5, "A::New", 1, 7),
        *compiled(6, "A::Hot", 9),
        *compiled(7, "A+<>c::<F>b__2_0", 11),
    ]
    new += compiled(6, "A::Hot", 13, 3, tier=4, version=1)
    new += optimised(20, ("A::Grew", "too big"), ("A::Shrank", None), ("A::Added", "too big"))
    paths = trace_file(old), trace_file(new)
    diff = run("diff", *paths, "--json").json
    assert [(row["name"], row["change"]) for row in diff["methods"]] == [
        ("New", "added"),
        ("Hot", "tier"),
        ("Gone", "removed"),
    ]
    assert (diff["unchanged"], diff["old"]["time_ms"], diff["new"]["time_ms"]) == (2, 5, 13)
    assert [(row["callee"]["name"], row["inlined"], row["reason"]) for row in diff["inlining"]] == [
        ("Grew", False, "too big"),
        ("Shrank", True, "too big"),
    ]
    assert "13.0 ms (+8.0)" in " ".join(run("diff", *paths).out.split())
    assert "tier,App,A::Hot(),tier0,1," in run("diff", *paths, "--format", "csv").out
    assert run("diff", paths[0], paths[0], "--json").json["methods"] == []
    assert run("diff", *paths, "Mistyped").status == 3
    unrecorded = trace_file([*MODULES, *optimised(1)])
    assert run("diff", paths[0], unrecorded, "--json").json["inlining"] is None


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("diff T T --budget growth=1%", "--baseline"),
        ("diff T T --by type", "--by is for builds"),
        ("diff T .", "only with another trace"),
        ("diff T", "only with another trace"),
        ("diff gone.nettrace T", "no such file"),
        ("jit T --by caller --format chrome", "leave out --by"),
        ("show . Main -- dotnet App.dll", "not both"),
        ("show Main --optimize", "add '-- COMMAND'"),
        ("show Main --", "after '--'"),
    ],
)
def test_refusals(run, trace_file, arguments, said):
    path = trace_file(LOADS)
    assert said in run(*(path if word == "T" else word for word in arguments.split())).refusal()


def listing(number):
    header = f"; Assembly listing for method N.Box`1+Lid[int]:M{number}[long](int):int:this (Tier1-OSR)\n"
    return [header, *[f"       mov      eax, {number}\n"] * 3, f"; Total bytes of code {number}\n", "\n"]


def test_listings_that_are_mixed_or_cut_off_are_never_shown():
    chance, whole = random.Random(1), 0
    for _ in range(300):
        threads = [[line for n in range(first, 6, 2) for line in listing(n)] for first in (0, 1)]
        lines, current = [], 0
        while any(threads):
            current ^= chance.random() < 0.1 or not threads[current]
            lines += [threads[current].pop(0)] if threads[current] else []
        for found in read_listings(lines[: chance.randrange(len(lines) + 1)]):
            assert (found.type, found.tier) == ("N.Box`1+Lid", "Tier1-OSR")
            whole += found.size is not None
            expected = () if found.size is None else (f"       mov      eax, {found.name[1:]}",) * 3
            assert tuple(filter(None, found.lines)) == expected
    assert whole > 100


def test_damaged_listings_raise_nothing():
    chance, text = random.Random(2), "".join(listing(1) + listing(2))
    for _ in range(2000):
        letters = [chance.choice(":[(\n )\0") if chance.random() < 0.02 else letter for letter in text]
        assert len([*read_listings("".join(letters).splitlines(keepends=True))]) <= 2


@pytest.mark.parametrize("has_starts", [False, True])
def test_damaged_traces(tmp_path, has_starts):
    def read(data):
        (tmp_path / "t").write_bytes(data)
        trace = read_trace(tmp_path / "t")
        diff_traces(trace, trace)
        JitQuery(by=["generic"] + ["caller"] * has_starts).of_trace(trace)

    il_map = Row(190, struct.pack("<QQBH2i2IH", 1, 0, 0, 2, -2, 0, 0, 2, 0), 3_000_000)
    starts = compiled(4, "Box`1[N.Cent]::Put", 12, stack=((1 << 12) + 4,)) * has_starts
    fuzz(write([*LOADS, il_map, *starts]), read, rounds=150)
