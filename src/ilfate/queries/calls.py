"""`calls`: the analysis of a program's IL, and where it differs from the AOT compiler's and the JIT's."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from ilfate.base.answers import Answer, LibraryOnly, Rows, published
from ilfate.base.errors import InputError, UsageError
from ilfate.base.files import DiskFile, StrPath
from ilfate.base.stages import stage
from ilfate.calls.expansion import DEFAULT_DEPTH, DEFAULT_SIZE
from ilfate.calls.graph import CallGraph, PolymorphicCall
from ilfate.calls.results import AboutMethod, CallPath, CallSite, PlacedMethod, SealableClass
from ilfate.calls.stats import InlineStats
from ilfate.index.model import Fate
from ilfate.managed.assembly import Assembly
from ilfate.managed.host import Host, framework_loader
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.patterns import Pattern, parse_patterns

if TYPE_CHECKING:
    # Both are slow to import, and an assembly alone needs neither.
    from ilfate.build import Build
    from ilfate.jit.trace import Trace

_UNDECIDED = (Fate.ABSENT, Fate.AMBIGUOUS, Fate.JIT)


class Morphicity(Struct, frozen=True):
    targets: int
    """How many methods a call can reach."""
    sites: int
    """How many calls can reach that many."""


class Counters(Struct, frozen=True):
    """The values of `InlineStats`."""

    config_name: str
    live_classes: int
    live_methods: int
    morphicity: tuple[Morphicity, ...]
    no_preexist: int
    """Dispatches that were left out because their receiver does not preexist."""
    inlined: int


class Disagreement(AboutMethod, frozen=True):
    """A method that is live either for the analysis, which then has a reason, or for the compiler."""

    reason: str | None
    fate: Fate
    reflectable: bool | None
    size: int | None


class BuildComparison(Struct, frozen=True):
    """The application's methods with IL. The compiler reached one if it has any fate but `trimmed`."""

    build: str
    both: int
    """Those that are live for the analysis, and that the compiler reached."""
    neither: int
    """Those that neither reached."""
    undecided: int
    """Those of which the build's files cannot say whether the compiler reached them."""
    unmatched: int
    """Those that the analysed assemblies lack."""
    only_live: tuple[Disagreement, ...]
    """Those that are live for the analysis alone."""
    only_compiled: tuple[Disagreement, ...]
    """Largest first."""


class TraceComparison(Struct, frozen=True):
    """The counts of inlining are None if the trace holds no decision at all."""

    trace: str
    inlined: int | None
    inlined_in_analysed: int | None
    """Those made while compiling a method of an analysed assembly."""
    refused: int | None
    compiled: int
    """Distinct methods of the analysed assemblies that the JIT compiled."""
    not_live: Sequence[PlacedMethod]
    """Those of them that the analysis missed, as it does what only reflection reaches."""
    unmatched: int
    """Compiled methods that these assemblies lack: the trace is of another build."""


class CallAnalysis(Answer, frozen=True):
    """The last four are None unless they were asked for."""

    command = "calls"
    graph: LibraryOnly[CallGraph]
    inline_stats: LibraryOnly[InlineStats]
    assemblies: tuple[str, ...]
    """Those that were analysed."""
    missing_references: tuple[str, ...]
    """Assemblies that they refer to, and that were not found."""
    is_library: bool
    """Whether there is no entry point, so that the public surface is the root."""
    total_methods: int
    indirect_calls: int
    """Calls through delegates and function pointers."""
    preexistence: bool
    """Whether the histogram leaves out receivers that do not preexist."""
    open_sites: int
    """Those of the histogram that can also reach code that was not analysed."""
    polymorphic: LibraryOnly[Sequence[PolymorphicCall]]
    sealable: tuple[SealableClass, ...]
    dead: Sequence[PlacedMethod] | None
    """Methods that no root reaches."""
    paths: tuple[CallPath, ...] | None
    """Why each method that was asked about is live."""
    trace: TraceComparison | None
    """How the analysis compares with what the JIT did."""
    comparison: BuildComparison | None
    """How it compares with what the Native AOT compiler did."""

    @published
    def stats(self) -> Counters:
        own = self.inline_stats
        rows = tuple(Morphicity(*row) for row in own.morphicity.items())
        live = own.live_classes, own.live_methods
        return Counters(own.config_name, *live, rows, own.no_preexist, own.inlined)

    @published
    def live(self) -> tuple[MethodIdentity, ...]:
        return self.graph.live_methods

    @published
    def sites(self) -> tuple[CallSite, ...]:
        return self.graph.sites


def analyse_calls(
    assembly: StrPath | None = None,
    *,
    build: "Build | None" = None,
    roots: Iterable[str | Pattern] | str = (),
    references: Iterable[StrPath] = (),
    framework: bool = False,
    max_depth: int = DEFAULT_DEPTH,
    max_size: int = DEFAULT_SIZE,
    preexistence: bool = True,
    dead: bool = False,
    why: Iterable[str | Pattern] | str = (),
    trace: StrPath | None = None,
) -> CallAnalysis:
    """The parameters are the options of `ilfate calls`. Without `assembly`, the build's IL is read."""
    subjects, comparison, warnings = parse_patterns(why), None, list[str]()
    recorded = None if trace is None else _read_trace(trace, assembly)
    if assembly is not None:
        graph = CallGraph.build(assembly, roots=roots, references=references, framework=framework)
    elif build is None:
        raise UsageError("give an ASSEMBLY, such as bin/Release/net10.0/App.dll, or --build BUILD")
    if build is not None:
        build.check_open()
        with build.stages.noting():
            if assembly is None:
                graph = call_graph_of(build, roots=roots, framework=framework)
            deployment = build.manifest.deployment
            if deployment is None or deployment.is_trimmed or deployment.is_precompiled:
                comparison = _compare_with_build(graph, build)
            warnings += build.warnings
    paths = tuple(path for pattern in subjects for path in graph.why(pattern))
    graph.open_pdbs()
    warnings += graph.warnings
    traced = None if recorded is None else _compare_with_trace(graph, recorded, warnings.append)
    return CallAnalysis(
        graph,
        graph.inline_stats(max_depth=max_depth, max_size=max_size, preexistence=preexistence),
        graph.assemblies,
        graph.missing_references,
        graph.is_library,
        graph.method_count,
        graph.indirect_calls,
        preexistence,
        graph.open_site_count(preexistence=preexistence),
        graph.polymorphic_calls,
        graph.sealable_classes,
        _placed(graph, graph.dead_methods) if dead else None,
        paths or None,
        traced,
        comparison,
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _placed(graph: CallGraph, methods: Sequence[MethodIdentity]) -> Sequence[PlacedMethod]:
    return Rows(lambda n: PlacedMethod(methods[n], graph.position(methods[n])), range(len(methods)))


def call_graph_of(
    build: "Build", *, roots: Iterable[str | Pattern] | str = (), framework: bool = False
) -> CallGraph:
    """Return the analysis of the IL that the compiler read, or raise InputError if that is not at hand."""
    inputs = build.inputs
    if (main := inputs.assembly(build.name)) is None:
        remedy = "give the project's folder, or pass --reference"
        raise InputError(build.location, f"no IL for {build.name}", remedy)
    assemblies = dict.fromkeys([main, *filter(None, map(inputs.assembly, inputs.application))])
    return CallGraph(list(assemblies), loader_of(build), roots=roots, framework=framework)


@stage
def loader_of(build: "Build") -> Callable[[str], Assembly | None]:
    """An application of assemblies may run on a shared framework, which is no part of its build."""
    own, main = build.inputs.assembly, build.inputs.assembly(build.name)
    if (deployment := build.manifest.deployment) is None or main is None or deployment.is_trimmed:
        return own
    shipped = build.inputs.entry(build.name).shipped
    host = (
        Host(shipped.path).load if isinstance(shipped, DiskFile) else framework_loader(deployment.frameworks)
    )
    return lambda name: own(name) or host(name)


def _compare_with_build(graph: CallGraph, build: "Build") -> BuildComparison:
    from ilfate.builds.manifest import Role

    both = neither = undecided = unmatched = 0
    only_live, only_compiled = list[Disagreement](), list[Disagreement]()
    for method in build.application_index.methods:
        if method.fate is Fate.BODILESS:
            continue
        live, reached = graph.is_live(method.identity), method.fate is not Fate.TRIMMED
        if live is None:
            unmatched += 1
        elif method.fate in _UNDECIDED:
            undecided += 1
        elif live == reached:
            both, neither = both + live, neither + (not live)
        else:
            reason = graph.reason(method.identity)
            found = Disagreement(method.identity, reason, method.fate, method.reflectable, method.native_size)
            (only_live if live else only_compiled).append(found)
    if undecided:
        build.note_missing(Role.SCAN_LOG, "a trimmed method cannot be told from an inlined one")
    only_compiled.sort(key=lambda method: -(method.size or 0))
    counts = both, neither, undecided, unmatched
    return BuildComparison(build.name, *counts, tuple(only_live), tuple(only_compiled))


def _read_trace(path: StrPath, assembly: StrPath | None) -> "Trace":
    from ilfate.jit.trace import read_trace

    beside = Path(assembly or "")
    return read_trace(path, references=[beside.parent] if beside.is_file() else [])


def _compare_with_trace(graph: CallGraph, trace: "Trace", warn: Callable[[str], None]) -> TraceComparison:
    analysed = set(graph.assemblies)
    ran = {
        (traced.assembly, traced.token): traced
        for traced in (compilation.traced for compilation in trace.compilations)
        if traced.assembly in analysed and not traced.is_dynamic
    }
    # The runtime's own text of a signature is too lossy to compare, so the token picks the overload.
    verdicts = [
        graph.is_live(traced.identity if traced.is_exact else replace(traced.identity, signature=None))
        for traced in ran.values()
    ]
    missed = [traced.identity for traced, live in zip(ran.values(), verdicts, strict=True) if live is False]
    for warning in trace.completeness.warnings:
        warn(warning)
    if not ran:
        warn(f"{trace.name} shows no method of {graph.assemblies[0]} being compiled")
    inlined = [decision for decision in trace.decisions if decision.inlined]
    own = sum(decision.root.assembly in analysed for decision in inlined)
    known, unmatched = bool(trace.decisions), verdicts.count(None)
    return TraceComparison(
        trace.name,
        len(inlined) if known else None,
        own if known else None,
        len(trace.decisions) - len(inlined) if known else None,
        len(ran) - unmatched,
        _placed(graph, missed),
        unmatched,
    )
