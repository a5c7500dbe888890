"""Real traces against TraceEvent's reading of them, and against the traced assemblies."""

from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

import pytest
from msgspec.structs import replace

from ilfate.base.files import DiskFile
from ilfate.jit.inlining import InliningReport
from ilfate.jit.selection import MethodFilter
from ilfate.jit.trace import read_trace
from ilfate.managed.assembly import Assembly
from ilfate.managed.matching import traced_signature
from ilfate.managed.patterns import Pattern

SMALL = ["sample-net8", "sample-net9", "sample-net10", "shapes-net8", "shapes-net10"]
TIER_NAMES = {
    "MinOptJitted": "minopts",
    "Optimized": "optimized",
    "QuickJitted": "tier0",
    "OptimizedTier1": "tier1",
    "OptimizedTier1OSR": "tier1_osr",
    "InstrumentedTier": "tier0_instrumented",
    "InstrumentedTierOptimized": "tier1_instrumented",
}


def dump(path, suffix=".tsv"):
    rows = defaultdict(list)
    with path.with_suffix(suffix).open(encoding="utf-8") as lines:
        for line in lines:
            kind, *fields = line.rstrip("\n").replace("\\\\", "\\").split("\t")
            rows["inlining" if kind.endswith("inlined") else kind].append(fields)
    return rows


@pytest.mark.parametrize("name", [*SMALL, "csc-net10", "csc-opt-net10"])
def test_every_row_equals_trace_events(recorded, name):
    trace, rows = read_trace(recorded(name)), dump(recorded(name))
    assemblies = {row[2]: row[4].partition(",")[0] for row in rows["assembly"]}
    modules = {row[2]: assemblies[row[3]] for row in rows["module"]}

    for c, (at, thread, method, module, token, il, *names) in zip(
        trace.compilations, rows["start"], strict=True
    ):
        assert abs(c.start_ms - float(at)) < 1e-4
        assert (c.thread, c.method_id, list(c.traced.names)) == (int(thread), int(method, 16), names)
        assert (c.traced.token or 0, c.il_size or 0) == (int(token, 16), int(il))
        assert c.traced.assembly == modules[module]

    by_end = sorted(trace.compilations, key=lambda c: c.start_ms + c.elapsed_ms)
    for c, (at, thread, method, _, _, size, *_, flags, tier, address, version) in zip(
        by_end, rows["load"], strict=True
    ):
        assert abs(c.start_ms + c.elapsed_ms - float(at)) < 1e-4
        assert (c.thread, c.method_id, c.native_size) == (int(thread), int(method, 16), int(size))
        assert (c.address, c.replaces_code) == (int(address, 16), version != "0")
        assert (c.generic, c.shared) == (bool(int(flags, 16) & 2), bool(int(flags, 16) & 4))
        # TraceEvent's names for the instrumented tiers vary; the flags settle those.
        assert c.tier == {6: "tier0_instrumented", 7: "tier1_instrumented"}.get(
            int(flags, 16) >> 7, TIER_NAMES.get(tier)
        )

    for decision, (_, thread, *fields) in zip(trace.decisions, rows["inlining"], strict=True):
        callee = decision.callee.names if decision.callee else ("<null>",) * 3
        verdict = [] if decision.inlined else [str(decision.always_fails), decision.reason]
        assert [*decision.root.names, *decision.caller.names, *callee, *verdict] == fields
        assert decision.compilation.thread == int(thread)

    counts = dump(recorded(name), ".counts.tsv")
    reasons = {each.reason: each.count for each in InliningReport.of(trace).reasons}
    assert reasons == {reason: int(count) for count, reason in counts["reason"]}
    assert (trace.lost_events, trace.truncated, trace.completeness.unreadable_events) == (0, False, 0)


def test_a_trace_with_lost_events(recorded):
    trace, counts = read_trace(recorded("lost-net10")), dump(recorded("lost-net10"), ".counts.tsv")
    events = {row[2]: int(row[0]) for row in counts["event"]}
    assert trace.lost_events == int(counts["lost"][0][0]) > 0
    assert len(trace.compilations) == events["145"]
    assert len(InliningReport.of(trace).decisions) == events["185"] + events["192"]


@pytest.mark.parametrize("name", SMALL[:3])
def test_what_tracing_caused_is_marked_with_or_without_the_rundown(recorded, trace_file, name):
    """Untraced, the sample compiles its own eleven methods, and on .NET 8 two of the runtime's helpers."""
    data = recorded(name).read_bytes()
    hidden = data.replace("Rundown".encode("utf-16-le"), "Unknown".encode("utf-16-le"))
    for path in (recorded(name), trace_file(hidden)):
        kept = [c.method for c in read_trace(path).compilations if not c.caused_by_tracing]
        assert sum(method.assembly == "Sample" for method in kept) == 11
        others = {method.name for method in kept if method.assembly != "Sample"}
        assert others == ({"StelemRef", "LdelemaRef"} if name.endswith("8") else set())


def test_identities_equal_those_of_the_assemblies(recorded, sdk_environment):
    root = Path(sdk_environment["DOTNET_ROOT"])
    folders = [*root.glob("shared/Microsoft.NETCore.App/*"), *root.glob("sdk/*/Roslyn/bincore")]
    alone, helped = (read_trace(recorded("csc-net10"), references=given) for given in ((), folders))

    @cache
    def assembly(name):
        return next(Assembly(DiskFile(f / f"{name}.dll")) for f in folders if (f / f"{name}.dll").exists())

    kinds = Counter()
    for bare, full in zip(alone.compilations, helped.compilations, strict=True):
        if bare.traced.is_dynamic:
            continue
        truth, parsed = assembly(bare.traced.assembly).identity(bare.traced.token & 0xFFFFFF), bare.method
        assert full.method.key == truth.key
        assert full.traced.is_exact
        # From the text alone: the same where the text says everything, and otherwise what is left of it.
        assert parsed.key == truth.key or not bare.traced.is_exact
        assert replace(parsed, signature=traced_signature(parsed.signature)) == replace(
            truth, signature=traced_signature(truth.signature)
        )
        assert len(bare.type_arguments) == len(truth.variables.of_type)
        kinds[parsed.key == truth.key] += 1
    assert kinds[True] > 10_000
    assert kinds[False] > 500


def test_every_printed_name_selects_its_method(recorded):
    for compilation in read_trace(recorded("shapes-net10")).compilations:
        assert MethodFilter(Pattern(compilation.traced.label)).accepts(compilation.traced), compilation
