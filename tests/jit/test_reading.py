"""Traces from a writer, so that every answer is known from what was written."""

import random
from dataclasses import replace

import pytest

from ilfate.base.errors import InputError
from ilfate.jit.decoder import TraceDecoder
from ilfate.jit.inlining import InliningReport
from ilfate.jit.summary import JitSummary
from ilfate.jit.trace import decode, read_trace
from tests.fuzzing import fuzz
from tests.jit.writer import MS, PID, Row, compiled, decision, listed, load, module, start, write

LAYOUTS = [(version, compressed) for version in (4, 5, 6) for compressed in (True, False)]
TIERS = [
    None,
    "minopts",
    "optimized",
    "tier0",
    "tier1",
    "tier1_osr",
    "tier0_instrumented",
    "tier1_instrumented",
]
CORE = module(9, "System.Private.CoreLib", key="7cec85d7bea7798e", flags=0x28)


def read(data, piece=1 << 20):
    pieces = (data[offset : offset + piece] for offset in range(0, len(data), piece))
    return decode(pieces, len(data), TraceDecoder("test", stacks=True, inlining=True))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(4))
def test_every_layout_gives_back_what_was_written(layout, seed):
    generator, rows, expected, now = random.Random(seed), [], [], 1
    for method in range(1, 60):
        name = f"Ns.T{'é𝒳' * generator.choice((0, 1, 40, 6000))}::M{method}"
        took, tier, thread = (
            generator.choice((0, 1, 900)),
            generator.randrange(8),
            generator.choice((1, 2, 70000)),
        )
        rows += compiled(method, name, now, took, tier=tier, thread=thread)
        rows.append(
            Row(146, generator.randbytes(generator.randrange(300)), (now + took) * MS + method, thread)
        )
        expected.append((name, 0x06000000 + method, now, took, TIERS[tier], thread))
        now += took + generator.choice((1, 5, 10**6))
    # The runtime keeps order only within a thread.
    rows.sort(key=lambda row: row.thread, reverse=True)
    trace = read(write(rows + module(1, "App", now, rundown=True), *layout), generator.choice((97, 4096)))
    found = [
        (f"{c.method.type}::{c.method.name}", c.method.token, c.start_ms, c.duration_ms, c.tier, c.thread)
        for c in trace.compilations
    ]
    assert found == expected
    assert {c.method.assembly for c in trace.compilations} == {"App"}
    assert (trace.process_id, trace.lost_events, trace.truncated) == (PID, 0, False)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(5))
def test_lost_events_are_counted_and_never_joined_across(layout, seed):
    generator = random.Random(seed)
    rows = [row for at in range(0, 600, 10) for row in compiled(1, "T::M", at, 2, thread=1 + at % 3)]
    rows = [replace(row, dropped=generator.random() < 0.3) for row in rows]
    trace = read(write(rows, *layout))
    assert trace.lost_events == sum(row.dropped for row in rows)
    pairs = zip(rows[::2], rows[1::2], strict=True)
    expected = [None if end.dropped else 2 for begin, end in pairs if not begin.dropped]
    assert [c.duration_ms for c in trace.compilations] == expected


@pytest.mark.parametrize("version", [4, 6])
def test_a_cut_at_any_offset_gives_every_whole_block(version):
    ends = []
    rows = [row for method in range(1, 7) for row in compiled(method, "T::M", method * 2)]
    data = write(rows, version, per_block=4, ends=ends)
    for size in range(len(data)):
        trace = read(data[:size])
        assert trace.truncated
        assert len(trace.compilations) == 2 * sum(end <= size for end in ends)


def test_nested_time_is_not_counted_twice():
    rows = [start(1, "T::Outer", 0), start(2, "T::Fails", 1), *compiled(3, "T::Inner", 2, 3)]
    rows += [*compiled(4, "T::Elsewhere", 3, 4, thread=2), load(1, "T::Outer", 10), load(5, "T::Orphan", 11)]
    trace = read(write(rows))
    assert [(c.method.name, c.duration_ms, c.elapsed_ms) for c in trace.compilations] == [
        ("Outer", 7, 10),
        ("Fails", None, None),
        ("Inner", 3, 3),
        ("Elsewhere", 4, 4),
    ]
    summary = JitSummary.of(trace.compilations)
    assert (summary.time_ms, summary.unfinished, summary.compilations) == (14, 1, 4)
    assert [c.method.name for c in summary.slowest] == ["Outer", "Elsewhere", "Inner"]


def test_short_payloads_are_skipped_and_long_ones_read():
    whole = [*module(1, "App"), *compiled(1, "T::M", 1), decision("T::M", "T::M", "T::N", 1, "why")]
    short = [replace(row, payload=row.payload[:size]) for row in whole for size in (0, 7, 27)]
    longer = [replace(row, payload=row.payload + b"new") for row in compiled(2, "T::Kept", 5, version=3)]
    trace = read(write(short + longer))
    assert trace.completeness.unreadable_events == len(short)
    assert [(c.method.name, c.duration_ms, c.replaces_code) for c in trace.compilations] == [
        ("Kept", 1, True)
    ]


def test_first_compilations_and_background_ones():
    rows = [*CORE, *module(1, "App"), *compiled(1, "T::Hot", 1), *compiled(1, "T::Hot", 3, tier=5, version=1)]
    rows += compiled(1, "T::Hot", 5, tier=4, version=2) + compiled(2, "T::Precompiled", 7, tier=7, version=1)
    # Ids are used again: those of dynamic methods, and those of an unloaded module.
    rows += [start(3, "dynamicClass::Stub", at, token=0) for at in (9, 10)]
    rows += module(1, "Plugin", 11) + compiled(1, "T::Other", 12)
    compilations = read(write(rows)).compilations
    assert [c.first for c in compilations] == [True, False, False, True, True, True, True]
    assert [c.background for c in compilations[:4]] == [False, False, True, True]
    assert [c.method.assembly for c in compilations] == ["App"] * 6 + ["Plugin"]


def test_after_an_attach_the_rundown_tells_what_the_jit_had_compiled_before():
    rows = compiled(1, "T::Jitted", 1, version=1) + compiled(2, "T::Precompiled", 3, version=1)
    rows += [listed(1, "T::Jitted", 9, address=0x9000), listed(1, "T::Jitted", 9, version=1)]
    rows += [
        listed(2, "T::Precompiled", 9, address=0xA000, flags=0),
        listed(2, "T::Precompiled", 9, version=1),
    ]
    assert [c.first for c in read(write(rows)).compilations] == [False, True]


@pytest.mark.parametrize("pointer", [4, 8])
def test_callers_are_named_by_the_code_that_was_there_at_the_time(pointer):
    rows = [*compiled(1, "T::Main", 1), load(2, "dynamicClass::Old", 3, address=0x5000, flags=9)]
    rows += compiled(3, "T::A", 4, stack=(0x5004, 0x7004, 0x1010, 0x8888))
    rows += [
        load(2, "dynamicClass::New", 6, address=0x5000, flags=9),
        *compiled(4, "T::B", 7, stack=(0x5004,)),
    ]
    rows.append(listed(7, "T::Precompiled", 9, flags=0))
    _, a, b = read(write(rows, pointer=pointer)).compilations
    assert [frame and frame.name for frame in a.callers] == ["Old", "Precompiled", "Main", None]
    assert [frame.name for frame in b.callers] == ["New"]


def test_the_programs_own_listener_is_not_the_trace():
    switch, listen = (
        "System.Diagnostics.Tracing.EventSource::DoCommand",
        "System.Diagnostics.Tracing.EventListener",
    )
    rows = compiled(1, "T::Ours", 1, stack=(0x8004,)) + compiled(2, "T::Theirs", 3, stack=(0x8004, 0x9004))
    rows += [listed(8, switch, 9, flags=0), listed(9, f"{listen}::EnableEvents", 9, flags=0)]
    assert [c.caused_by_tracing for c in read(write(rows)).compilations] == [True, False]


def test_a_newer_format_is_refused(trace_file):
    with pytest.raises(InputError, match=r"format 7.*upgrade"):
        read_trace(trace_file(b"Nettrace\0\0\0\0\x07\0\0\0\0\0\0\0"))


def read_everything(data):
    trace = read(data)
    JitSummary.of(trace.compilations)
    for compilation in trace.compilations:
        assert str(compilation.traced)
        list(map(str, compilation.callers))
    for root in InliningReport.of(trace).roots:
        root.tree()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_damaged_traces(layout):
    signature = "instance generic class A`1<!!0,int32[,]>  (fnptr void(int*),required_modifier M !0&)"
    rows = [*CORE, *module(1, "App"), start(1, "T`1[A`1[B[]],C]::M", 1, signature=signature, stack=(0x1004,))]
    rows += [
        decision("T::M", "T::M", "T::N", 1),
        decision("T::M", "T::N", "T::O", 1, "no"),
        load(1, "T::M", 2),
    ]
    fuzz(write([*rows, listed(1, "T::M", 3)], *layout), read_everything, rounds=300)


def test_a_damaged_real_trace(recorded):
    fuzz(recorded("crashed-net10").read_bytes(), read_everything, rounds=150)
