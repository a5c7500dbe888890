"""The analysis of a build's own IL, and where its live set differs from the AOT compiler's."""

from collections.abc import Iterable
from dataclasses import dataclass

from ilfate.aot.build import Build
from ilfate.aot.manifest import Role
from ilfate.aot.model import Fate, MethodCorrelation
from ilfate.base.errors import InputError
from ilfate.base.files import DiskFile
from ilfate.calls.graph import CallGraph
from ilfate.managed.assembly import Assembly
from ilfate.managed.host import Host
from ilfate.managed.patterns import Pattern

_UNDECIDED = (Fate.ABSENT, Fate.AMBIGUOUS, Fate.JIT)


@dataclass(frozen=True)
class BuildComparison:
    """The application's methods with IL. The compiler reached one if it has any fate but `trimmed`."""

    build: str
    both: int
    neither: int
    undecided: int
    """Those of which the build's files cannot say whether the compiler reached them."""
    unmatched: int
    """Those that the analysed assemblies lack."""
    only_live: tuple[tuple[MethodCorrelation, str], ...]
    """Each with the analysis's reason."""
    only_compiled: tuple[MethodCorrelation, ...]
    """Largest first."""


def call_graph_of(
    build: Build, *, roots: Iterable[str | Pattern] | str = (), framework: bool = False
) -> CallGraph:
    """Return the analysis of the IL that the compiler read, or raise InputError if that is not at hand."""
    inputs = build.inputs
    main = inputs.assembly(build.name)
    if main is None:
        raise InputError(
            build.location, f"no IL for {build.name}", "give the project's folder, or pass --reference"
        )
    assemblies = dict.fromkeys([main, *filter(None, map(inputs.assembly, inputs.application))])
    pdbs = [pdb for name in inputs.application for pdb in inputs.entry(name).pdbs]
    # A ReadyToRun application may run on a shared framework, which is no part of its build.
    is_hosted = build.manifest.ready_to_run and isinstance(main.file, DiskFile)
    host = Host(main.file.path) if is_hosted else None

    def load(name: str) -> Assembly | None:
        return inputs.assembly(name) or (None if host is None else host.load(name))

    return CallGraph(list(assemblies), load, roots=roots, framework=framework, pdbs=pdbs)


def compare_with_build(graph: CallGraph, build: Build) -> BuildComparison:
    both = neither = undecided = unmatched = 0
    only_live, only_compiled = [], []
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
        elif live:
            only_live.append((method, graph.path_to(method.identity).steps[-1].reason))
        else:
            only_compiled.append(method)
    if undecided:
        build.note_missing(Role.SCAN_LOG, "a trimmed method cannot be told from an inlined one")
    only_compiled.sort(key=lambda method: -(method.native_size or 0))
    return BuildComparison(
        build.name, both, neither, undecided, unmatched, tuple(only_live), tuple(only_compiled)
    )
