"""What the JIT did differently in two runs."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

from ilfate.base.answers import Answer, LibraryOnly
from ilfate.jit.compilations import Compilation, InliningDecision, Tier
from ilfate.jit.methods import NamesTracedMethod, TracedMethod
from ilfate.jit.selection import MethodFilter, nothing_matches
from ilfate.jit.summary import JitSummary, Share, time_of
from ilfate.jit.trace import Trace, lacks_inlining_events
from ilfate.managed.matching import UNPAIRED, KeyedRows, loosened, pair, run_key
from ilfate.managed.patterns import Pattern

_Method: TypeAlias = list[Compilation]
"""The compilations of one instantiation in one process, in order."""

_NOTHING = Share(0, 0)


class RunTotals(Struct, frozen=True):
    trace: str
    methods: int
    compilations: int
    time_ms: float | None
    foreground: Share
    """What threads of the program waited for."""


class ShareChange(Struct, frozen=True):
    name: str | None
    old: Share
    new: Share


class MethodRun(Struct, frozen=True):
    tier: Tier | None
    """That of its last compilation."""
    compilations: int
    time_ms: float | None
    il_size: int | None
    native_size: int | None


class MethodRunChange(Struct, NamesTracedMethod, frozen=True):
    method: LibraryOnly[TracedMethod]
    change: Literal["added", "removed", "tier", "il"]
    """It was compiled in one run only; it ended at another tier; or its IL has another size."""
    old: MethodRun | None
    new: MethodRun | None

    @property
    def traced(self) -> TracedMethod:
        return self.method

    @property
    def delta_ms(self) -> float:
        return ((self.new and self.new.time_ms) or 0) - ((self.old and self.old.time_ms) or 0)


class CallChange(Struct, frozen=True):
    """In `root`, at the same tier, one run inlined calls of `callee` that the other refused."""

    root: TracedMethod
    callee: TracedMethod
    tier: Tier | None
    inlined: bool
    """In the new run."""
    reason: str | None
    """That of the run that refused."""


class TraceDiff(Answer, frozen=True):
    command = "diff"
    old: RunTotals
    new: RunTotals
    assemblies: tuple[ShareChange, ...]
    tiers: tuple[ShareChange, ...]
    methods: tuple[MethodRunChange, ...]
    """The largest change in time first."""
    unchanged: int
    """How many methods both runs compiled alike."""
    inlining: tuple[CallChange, ...] | None
    """None unless both traces have inlining events."""


def diff_traces(old: Trace, new: Trace, match: Iterable[str | Pattern] | str = ()) -> TraceDiff:
    """Compare two runs of a program. Methods are paired by name, so they may be of two builds."""
    selection = MethodFilter(match)
    # With both runs in view, each name settles on one reading.
    for pattern in selection.unknown([*old.compilations, *new.compilations]):
        raise nothing_matches(pattern, [old, new])
    chosen = [[each for each in run.compilations if selection.accepts(each.traced)] for run in (old, new)]
    before, after = map(JitSummary.of, chosen)
    pairs = _paired(*map(_methods, chosen))
    changes = [change for one, other in pairs if (change := _change(one, other))]
    warnings = [*old.warnings, *new.warnings]
    if old.from_start != new.from_start:
        late = new if old.from_start else old
        warnings.append(
            f"{late.name} began after its program had started, so it lacks the first compilations"
        )
    decisions = [*old.decisions, *new.decisions]
    has_inlining = decisions and not any(run.is_untimed or lacks_inlining_events(run) for run in (old, new))
    return TraceDiff(
        _totals(old, before),
        _totals(new, after),
        _share_changes(*({each.assembly: each for each in run.assemblies} for run in (before, after))),
        _share_changes(
            *({each.tier and each.tier.value: each for each in run.tiers} for run in (before, after))
        ),
        tuple(sorted(changes, key=lambda change: -abs(change.delta_ms))),
        len(pairs) - len(changes),
        _inlining(pairs, decisions) if has_inlining else None,
        warnings=tuple(warnings),
    )


def _totals(trace: Trace, summary: JitSummary) -> RunTotals:
    return RunTotals(trace.name, summary.methods, summary.compilations, summary.time_ms, summary.foreground)


def _share_changes(
    old: Mapping[str | None, Share], new: Mapping[str | None, Share]
) -> tuple[ShareChange, ...]:
    changes = [
        ShareChange(name, *(Share.total([side.get(name, _NOTHING)]) for side in (old, new)))
        for name in {**old, **new}
    ]

    def rank(change: ShareChange) -> tuple[float, int]:
        (old_ms, old_count), (new_ms, new_count) = change.old.rank, change.new.rank
        return -abs(new_ms - old_ms), -abs(new_count - old_count)

    return tuple(sorted(changes, key=rank))


def _methods(compilations: Iterable[Compilation]) -> list[_Method]:
    found: dict[Hashable, _Method] = defaultdict(list)
    for each in compilations:
        found[(each.module, each.method_id) if each.has_token else each].append(each)
    return [*found.values()]


def _paired(old: list[_Method], new: list[_Method]) -> list[tuple[_Method, _Method]]:
    """A method that one run did not compile has an empty partner."""
    # A generic method's own arguments tell its instantiations apart only if both runs recorded them.
    by_arguments = all(any(method[0].traced.method_arguments for method in run) for run in (old, new))

    def keyed(run: list[_Method]) -> KeyedRows:
        traced = [method[0].traced for method in run]
        keys = [
            f"{run_key(each.assembly, *each.names)}{each.method_arguments if by_arguments else ''}"
            for each in traced
        ]
        return KeyedRows(keys, lambda row: loosened(keys[row]), [method[0].il_size or 0 for method in run])

    partners = pair(keyed(old), keyed(new))
    gone = sorted(set(range(len(old))) - set(partners))
    kept = [([] if row == UNPAIRED else old[row], method) for row, method in zip(partners, new, strict=True)]
    return kept + [(old[row], []) for row in gone]


def _run(method: _Method) -> MethodRun | None:
    if not method:
        return None
    last = next((each for each in reversed(method) if each.tier), method[-1])
    return MethodRun(last.tier, len(method), time_of(method), last.il_size, last.native_size)


def _change(one: _Method, other: _Method) -> MethodRunChange | None:
    old, new, method = _run(one), _run(other), (other or one)[0].traced
    if old is None or new is None:
        return MethodRunChange(method, "removed" if old else "added", old, new)
    if old.tier and new.tier and old.tier is not new.tier:
        return MethodRunChange(method, "tier", old, new)
    if old.il_size and new.il_size and old.il_size != new.il_size:
        return MethodRunChange(method, "il", old, new)
    return None


def _inlining(
    pairs: Iterable[tuple[_Method, _Method]], decisions: Iterable[InliningDecision]
) -> tuple[CallChange, ...]:
    made: dict[Compilation | None, list[InliningDecision]] = defaultdict(list)
    for decision in decisions:
        made[decision.compilation].append(decision)
    changes: list[CallChange] = []
    for one, other in pairs:
        # Each tier decides by rules of its own, so only the last one that both runs reached is compared.
        earlier = {each.tier: each for each in one if each.is_optimized}
        if last := next((each for each in reversed(other) if each.tier in earlier), None):
            changes += _call_changes(last, made[earlier[last.tier]], made[last])
    return tuple(sorted(changes, key=lambda change: change.inlined))


def _call_changes(
    root: Compilation, old: Sequence[InliningDecision], new: Sequence[InliningDecision]
) -> Iterator[CallChange]:
    def calls(decisions: Sequence[InliningDecision]) -> list[tuple[str, TracedMethod, InliningDecision]]:
        return [
            (loosened(str(run_key(None, *each.callee.names))), each.callee, each)
            for each in decisions
            if isinstance(each.callee, TracedMethod)
        ]

    before, after = calls(old), calls(new)
    growth = Counter((key, each.inlined) for key, _, each in after)
    growth.subtract((key, each.inlined) for key, _, each in before)
    for refusals, inlined in ((after, False), (before, True)):
        for key, (callee, reason) in {k: (m, each.reason) for k, m, each in refusals if each.reason}.items():
            # A call that only came or went is a change of the program, and no change of a decision.
            if growth[key, inlined] > 0 > growth[key, not inlined]:
                yield CallChange(root.traced, callee, root.tier, inlined, reason)
