"""What the JIT compiled, in a saved trace or in a running program."""

import shutil
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import asdict, astuple, replace

from ilfate.base.answers import Answer, LibraryOnly, Rows, published
from ilfate.base.budgets import BudgetResult
from ilfate.formats.signatures import BodyRole
from ilfate.jit.compilations import Compilation, Completeness, JitCause, TraceAnswer
from ilfate.jit.methods import UNKNOWN_METHOD, TracedMethod, UnknownMethod
from ilfate.jit.selection import MethodFilter, config_beside, newly_compiled, nothing_matches
from ilfate.jit.summary import JitBudget, JitSummary
from ilfate.jit.trace import Trace, in_order, read_trace
from ilfate.managed.patterns import Pattern
from ilfate.queries.jit_callers import CallerShare, by_caller
from ilfate.queries.jit_generics import GenericShares, by_generic

# A saved trace needs neither numpy nor psutil, and is summed up in less time than they take to load.
if TYPE_CHECKING:
    from ilfate.base.files import StrPath
    from ilfate.jit.monitor import JitMonitor
    from ilfate.queries.jit_causes import JitCauses


class ListedCompilation(Compilation):
    """A compilation with what was asked about it. What was not asked is None."""

    with_callers: LibraryOnly[bool] = False
    jit_cause: LibraryOnly[JitCause | None] = None

    @published
    def callers(self) -> tuple[TracedMethod | UnknownMethod, ...] | None:  # type: ignore[override]
        return tuple(frame or UNKNOWN_METHOD for frame in super().callers) if self.with_callers else None

    @published
    def role(self) -> BodyRole | None:
        return self.traced.role

    @published
    def precompiled(self) -> str | None:
        return self.jit_cause.code if self.jit_cause else None

    @published
    def cause(self) -> str | None:
        return self.jit_cause.name.lower() if self.jit_cause and self.jit_cause.code else None


class TraceEvent(Struct, frozen=True):
    """In the Trace Event Format, whose times are microseconds."""

    name: str
    cat: str
    ts: float
    pid: int
    tid: int
    args: ListedCompilation


class CompleteEvent(TraceEvent, frozen=True):
    dur: float
    ph: Literal["X"] = "X"


class InstantEvent(TraceEvent, frozen=True):
    """A compilation whose end is not in the trace."""

    ph: Literal["i"] = "i"
    s: Literal["t"] = "t"


class JitTimeline(Answer, frozen=True):
    """What Perfetto and chrome://tracing open."""

    command = "jit"
    traceEvents: Sequence[CompleteEvent | InstantEvent]
    displayTimeUnit: Literal["ms"] = "ms"


class JitReport(TraceAnswer, frozen=True):
    command = "jit"
    summary: JitSummary
    """It also counts the recompilations that `compilations` leaves out."""
    compilations: Sequence[ListedCompilation]
    budgets: tuple[BudgetResult, ...]
    baseline: str | None
    """The trace whose methods were left out."""
    by_caller: tuple[CallerShare, ...] | None
    """None without `--by caller`."""
    by_generic: GenericShares | None
    """None without `--by generic`."""
    causes: LibraryOnly[dict[JitCause, int] | None]
    """With a build: how many methods have each, the commonest first."""
    has_callers: LibraryOnly[bool]

    @property
    def timeline(self) -> JitTimeline:
        events = Rows(lambda row: _event(self.compilations[row]), range(len(self.compilations)))
        return JitTimeline(events, warnings=self.warnings)


def _event(item: ListedCompilation) -> CompleteEvent | InstantEvent:
    start, elapsed = round(item.start_ms * 1000, 3), item.elapsed_ms
    common = str(item.traced), item.tier or "unknown", start, item.process or 0, item.thread, item
    return InstantEvent(*common) if elapsed is None else CompleteEvent(*common, round(elapsed * 1000, 3))


class JitQuery:
    """What to report. Every file is read here, so that a mistake shows before any program runs.

    `match` and `config` select methods; without them, each running process is filtered by the configuration
    beside its program. Only what the trace `baseline` did not compile counts. `notify` is told which
    configuration is used, and what of it cannot be done. `by` holds "caller", "generic" or both.
    """

    def __init__(
        self,
        match: Iterable[str | Pattern] | str = (),
        *,
        config: "StrPath | None" = None,
        baseline: "StrPath | None" = None,
        budgets: Iterable[str] = (),
        causes: "JitCauses | None" = None,
        recompilations: bool = False,
        callers: bool = False,
        summary_only: bool = False,
        by: Collection[str] = (),
        notify: Callable[[str], object] = lambda _: None,
    ) -> None:
        self._causes, self._callers, self._notify = causes, callers, notify
        self._recompilations, self._summary_only = recompilations, summary_only
        self._by = by
        self._budgets = [*map(JitBudget, budgets)]
        self._filter = self._read_filter(match, config)
        self._is_filtered = bool(self._filter.patterns or config)
        self._baseline = read_trace(baseline, inlining=False) if baseline else None
        self.warnings = self._baseline.warnings if self._baseline else []
        self._filter_beside, self._filter_in = cache(self._find_filter), cache(self._read_config)

    def _read_filter(self, match: Iterable[str | Pattern] | str, config: "StrPath | None") -> MethodFilter:
        selection = MethodFilter(match, config)
        if selection.notice:
            self._notify(selection.notice)
        return selection

    def _read_config(self, config: Path) -> MethodFilter:
        self._notify(f"using {config}")
        return self._read_filter((), config)

    def _find_filter(self, program: Path | None) -> MethodFilter:
        config = config_beside(program) if program and not self._is_filtered else None
        return self._filter if config is None else self._filter_in(config.resolve())

    def prepare(self, command: Sequence[str]) -> None:
        """Where a command names its program, refuse a faulty configuration beside that now."""
        from ilfate.jit.programs import program_in

        self._filter_beside(program_in([shutil.which(command[0]) or command[0], *command[1:]]))

    def of_trace(self, trace: Trace) -> JitReport:
        chosen, gaps = self._filter.select(trace.compilations), trace.completeness.warnings
        if self._budgets and not gaps:
            # That the JIT compiled no such method may be just what was hoped for, if there is one.
            if unknown := self._filter.unknown(trace.compilations):
                raise nothing_matches(unknown[0], [trace])
            gaps = self._filter.gaps(trace.compilations)
        elif self._filter.patterns and not (chosen or self._budgets):
            raise nothing_matches(self._filter.patterns[0], [trace])
        return self._whole([trace], chosen, gaps, trace.warnings)

    def of_run(self, monitor: "JitMonitor") -> JitReport:
        """Wait for the end of the run, and return all of it."""
        traces = monitor.traces()
        chosen = list(self._chosen(monitor, in_order(traces)))
        return self._whole(traces, chosen, self._gaps(monitor, traces), monitor.warnings)

    def follow(self, monitor: "JitMonitor", show: Callable[[Compilation], object]) -> JitReport:
        """Give each compilation to `show` as it starts. Only the sums are kept, so the report lists none."""

        def shown() -> Iterator[Compilation]:
            for compilation in self._new(self._chosen(monitor, monitor)):
                if self._lists(compilation):
                    show(compilation)
                yield compilation

        summary = JitSummary.of(shown())
        gaps = self._gaps(monitor, monitor.traces() if self._budgets else ())
        return self._report(replace(summary, gaps=gaps), monitor.completeness, monitor.warnings)

    def _chosen(self, monitor: "JitMonitor", compilations: Iterable[Compilation]) -> Iterator[Compilation]:
        for compilation in compilations:
            if self._filter_beside(monitor.program(compilation.process)).accepts(compilation.traced):
                yield compilation

    def _gaps(self, monitor: "JitMonitor", traces: Iterable[Trace]) -> tuple[str, ...]:
        seen: dict[MethodFilter, list[Compilation]] = {}
        for trace in traces if self._budgets else ():
            seen.setdefault(self._filter_beside(monitor.program(trace.process_id)), []).extend(
                trace.compilations
            )
        return tuple(monitor.gaps or (gap for each, compiled in seen.items() for gap in each.gaps(compiled)))

    def _new(self, compilations: Iterable[Compilation]) -> Iterable[Compilation]:
        return newly_compiled(compilations, self._baseline.compilations) if self._baseline else compilations

    def _lists(self, compilation: Compilation) -> bool:
        return not self._summary_only and (compilation.first or self._recompilations)

    def _whole(
        self, traces: Sequence[Trace], chosen: list[Compilation], gaps: Sequence[str], warnings: list[str]
    ) -> JitReport:
        selected = list(self._new(chosen))
        listed = [] if self._summary_only else [*filter(self._lists, selected)]
        causes = self._causes.explain(*traces) if self._causes else {}
        counts = Counter(causes[each] for each in selected if each in causes)
        left_over = (
            each for each in selected if not causes or causes.get(each) is JitCause.GENERIC_INSTANTIATION
        )
        summary = replace(JitSummary.of(selected), gaps=tuple(gaps))
        return replace(
            self._report(summary, Completeness.total(trace.completeness for trace in traces), warnings),
            compilations=Rows(lambda row: self._detailed(listed[row], causes), range(len(listed))),
            causes=dict(counts.most_common()) if self._causes else None,
            by_caller=by_caller(selected, traces) if "caller" in self._by else None,
            by_generic=by_generic(left_over) if "generic" in self._by or self._causes else None,
        )

    def _detailed(self, item: Compilation, causes: Mapping[Compilation, JitCause]) -> ListedCompilation:
        listed = ListedCompilation(*astuple(item))
        listed.with_callers, listed.jit_cause = self._callers, causes.get(item)
        return listed

    def _report(self, summary: JitSummary, completeness: Completeness, warnings: list[str]) -> JitReport:
        return JitReport(
            summary=summary,
            compilations=(),
            budgets=tuple(budget.check(summary) for budget in self._budgets),
            baseline=self._baseline.name if self._baseline else None,
            by_caller=None,
            by_generic=None,
            causes=None,
            has_callers=self._callers,
            warnings=(*self.warnings, *warnings, *(self._causes.build.warnings if self._causes else ())),
            **asdict(completeness),
        )
