"""Runs of the JIT build beside an AOT build: recording them, and matching their methods to the build's."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from functools import cached_property
from itertools import chain
from typing import TypeAlias

from msgspec.structs import replace

from ilfate.base.errors import InputError
from ilfate.base.files import StrPath
from ilfate.build import Build
from ilfate.builds.manifest import Origin
from ilfate.formats.nettrace import runtime
from ilfate.formats.signatures import awaited
from ilfate.index.sources import AssemblySource
from ilfate.jit.compilations import Compilation
from ilfate.jit.launch import Streams
from ilfate.jit.methods import TracedMethod, TracedModule
from ilfate.jit.monitor import JitMonitor
from ilfate.jit.trace import Trace, read_trace
from ilfate.managed.assembly import Assembly
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.matching import MethodKey, could_be, traced_key, unnumbered
from ilfate.managed.resolution import Definition
from ilfate.queries.mentions import simple_name

_RUNTIME_STUBS = ("IL_STUB_", "InvokeStub_")

Traces: TypeAlias = Trace | StrPath | Iterable[Trace | StrPath]


class Provenance(Enum):
    """Whose a traced method is."""

    APPLICATION = auto()
    FRAMEWORK = auto()
    UNSEEN = auto()
    """Of an assembly that the AOT compiler was not given, such as the tests."""


def monitor_for(
    build: Build,
    command: Sequence[StrPath],
    *,
    environment: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
    streams: Streams = (None, None),
) -> JitMonitor:
    """Return a monitor for a run that is to be compared with the build.

    From .NET 9, each method that runs is compiled by itself. Before, the JIT ignores the setting and inlines,
    so conclusions must rest on the trace's inlining events.
    """
    # The test platform otherwise kills its host 100 ms after the last test, which cuts the trace off.
    settings = {"DOTNET_JitNoInline": "1", "VSTEST_TESTHOST_SHUTDOWN_TIMEOUT": "60000"}
    # A package may come precompiled. Doing without such code slows the start, so it is not the default.
    # The projects' own assemblies stay unread until the command has ended, since it may rebuild them.
    packages = (entry.file for entry in build.inputs.entries if entry.origin is Origin.PACKAGE)
    if any(Assembly(file).is_ready_to_run for file in packages if file):
        settings["DOTNET_ReadyToRun"] = "0"
    settings |= environment or {}
    keywords = runtime.GENERIC_ARGUMENT_KEYWORDS
    return JitMonitor(
        command,
        rundown=True,
        inlining=True,
        keywords=keywords,
        environment=settings,
        cwd=cwd,
        streams=streams,
    )


def load_traces(traces: Traces, references: Sequence[StrPath] = ()) -> list[Trace]:
    """Return one trace for each process."""
    listed = traces if isinstance(traces, Iterable) and not isinstance(traces, str) else [traces]
    whole = (each if isinstance(each, Trace) else read_trace(each, references=references) for each in listed)
    return [process for trace in whole for process in trace.processes or [trace]]


class TraceMatcher:
    """The JIT build is another compilation of the same source, so only names and signatures are compared."""

    def __init__(self, build: Build) -> None:
        self.build = build
        self.index = build.application_index
        self.catalog = self.index.catalog
        self._origins = {entry.name: entry.origin for entry in build.inputs.entries}

    def provenance(self, module: TracedModule | None) -> Provenance:
        """Code that was made while running, or that the trace does not name, counts as the framework's."""
        if module is None or module.assembly is None or module.is_dynamic:
            return Provenance.FRAMEWORK
        if (origin := self._origins.get(module.assembly)) is not None:
            return Provenance.FRAMEWORK if origin is Origin.FRAMEWORK else Provenance.APPLICATION
        # The response file lists the whole framework. Without it, some test libraries look like part of that.
        return (
            Provenance.FRAMEWORK
            if module.is_framework and self.build.native.response is None
            else Provenance.UNSEEN
        )

    def is_input(self, module: TracedModule | None) -> bool:
        """Return False for a module that the program made while it ran."""
        return (
            module is not None
            and not module.is_dynamic
            and (module.assembly in self._origins or bool(module.is_framework))
        )

    def runs_application(self, trace: Trace) -> bool:
        return any(self.provenance(module) is Provenance.APPLICATION for module in trace.modules)

    def require_application(self, traces: Sequence[Trace]) -> None:
        """Refuse traces of another program: nothing would be found in them, and that would look clean."""
        if not any(map(self.runs_application, traces)):
            names = ", ".join(trace.name for trace in traces) or "the trace"
            remedy = "trace the JIT build of this application, or its tests"
            raise InputError(names, f"no assembly of {self.build.name} was loaded", remedy)

    def find(self, method: TracedMethod) -> list[int]:
        """Return the methods of the index that this can be: one, unless the trace cannot tell them apart."""
        found = self.alike(traced_key(method.identity))
        if len(found) < 2 or not method.is_exact:
            return found
        return [n for n in found if self.catalog.identity(n).key == method.identity.key] or found

    def alike(self, key: MethodKey) -> list[int]:
        """Return the methods with this key but for the numbers in made-up names, which `#if` shifts.

        A key without an assembly, as an inlining event gives, is looked for in all.
        """
        named = self._named.get((unnumbered(key.type), unnumbered(key.name)), ())
        methods = {n: self.catalog.identity(n) for n in named}
        found = [n for n, method in methods.items() if could_be(key, traced_key(method))]
        # The JIT names an async variant by what its task holds.
        variants = (
            (n, method, method.signature and awaited(method.signature)) for n, method in methods.items()
        )
        return found or [
            n
            for n, method, each in variants
            if each and could_be(key, traced_key(replace(method, signature=each)))
        ]

    def knows_type(self, key: MethodKey) -> bool:
        """Return whether the compiler is known to have seen a method's type."""
        return (key.assembly, unnumbered(key.type)) in self._types

    @cached_property
    def _types(self) -> set[tuple[str, str]]:
        sources = self.catalog.sources
        return {(each.assembly_name, unnumbered(name)) for each in sources for name in each.type_names}

    def definition(self, number: int) -> Definition | None:
        """Return a method's row in the compiler's input, if that is at hand."""
        source, position = self.catalog.locate(number)
        return Definition(source.assembly, position + 1) if isinstance(source, AssemblySource) else None

    @cached_property
    def _named(self) -> dict[tuple[str, str], list[int]]:
        named: dict[tuple[str, str], list[int]] = {}
        for source, start in self.catalog.placed():
            types = [unnumbered(name) for name in source.type_names]
            for number, (owner, name) in enumerate(zip(source.owners, source.names, strict=True), start):
                named.setdefault((types[owner], unnumbered(name)), []).append(number)
        return named


class Executed:
    """Which methods ran in some traces. An answer is None where one could have run without an event."""

    def __init__(self, traces: Sequence[Trace]) -> None:
        self._ran: dict[tuple[str, str], list[TracedMethod]] = {}
        for trace in traces:
            # The rundown lists the precompiled methods that were called.
            listed = trace.compilations[0].source.code.methods() if trace.compilations else ()
            inlined = (each.callee for each in trace.decisions if each.inlined)
            for method in chain(listed, (each.traced for each in trace.compilations), inlined):
                if isinstance(method, TracedMethod):
                    self._ran.setdefault((unnumbered(method.type), unnumbered(method.name)), []).append(
                        method
                    )
        self._names = {simple_name(name) for _, name in self._ran}
        self._precompiled = {each.assembly for trace in traces for each in trace.modules if each.ready_to_run}
        self._is_whole = bool(traces) and all(map(_shows_all, traces))
        self._has_rundown = all(trace.has_rundown for trace in traces)

    def method(self, method: MethodIdentity) -> bool | None:
        key, namesakes = (
            traced_key(method),
            self._ran.get((unnumbered(method.type), unnumbered(method.name)), ()),
        )
        if any(could_be(traced_key(each.identity), key) for each in namesakes):
            return True
        return False if self._is_whole and method.assembly not in self._precompiled else None

    def callee(self, owner: str, name: str) -> bool | None:
        """Return whether anything ran that a call of this may have reached, an override too."""
        if (unnumbered(owner), name) in self._ran if name == ".ctor" else simple_name(name) in self._names:
            return True
        return False if self._is_whole and self._has_rundown else None

    def has_type(self, name: str) -> bool:
        return any(owner == name for owner, _ in self._ran)


def _shows_all(trace: Trace) -> bool:
    hides = not trace.decisions and any(map(may_inline, trace.compilations))
    return trace.from_start and not trace.warnings and not hides


def may_inline(compilation: Compilation) -> bool:
    traced, tier = compilation.traced, compilation.tier
    if compilation.caused_by_tracing or (traced.is_dynamic and traced.name.startswith(_RUNTIME_STUBS)):
        return False
    return tier is None or tier.is_optimized
