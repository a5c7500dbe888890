"""Where the JIT's time went, and budgets on it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self, TypeVar

from msgspec import Struct

from ilfate.base.answers import LibraryOnly
from ilfate.base.budgets import COUNT, MILLISECONDS, BudgetResult, parse_quantity, parse_terms
from ilfate.base.text import plural
from ilfate.jit.compilations import Compilation, Tier, gaps_of, rounded
from ilfate.jit.trace import UNTIMED

_S = TypeVar("_S", bound="Share")

_SLOWEST = 10


@dataclass(frozen=True)
class Share:
    compilations: int
    time_ms: float | None
    """None if the trace has no start events."""

    @classmethod
    def total(cls, parts: Collection["Share | _Group"], *label: str | None) -> Self:
        times = [part.time_ms for part in parts if part.time_ms is not None]
        time_ms = rounded(sum(times)) if len(times) == len(parts) else None
        return cls(sum(part.compilations for part in parts), time_ms, *label)

    @property
    def rank(self) -> tuple[float, int]:
        """Sorting by it puts the costliest first."""
        return -(self.time_ms or 0), -self.compilations


def time_of(compilations: Collection[Compilation]) -> float | None:
    """Return their time in the JIT, or None if the trace has no start events."""
    if any(each.is_untimed for each in compilations):
        return None
    return rounded(sum(each.duration_ms or 0 for each in compilations))


@dataclass(frozen=True)
class AssemblyShare(Share):
    assembly: str | None


@dataclass(frozen=True)
class TierShare(Share):
    tier: Tier | None


class _Group(Struct):
    """Compilations that every breakdown puts together."""

    sample: Compilation
    caused_by_tracing: bool
    time_ms: float | None
    compilations: int = 0


class JitSummary(Struct, frozen=True):
    """Times are the compilations' own, so they add up. Each breakdown has the longest first."""

    methods: int
    """Each instantiation counts once, however often it was compiled."""
    compilations: int
    time_ms: float | None
    unfinished: int
    """Compilations whose end is not in the trace, and whose time is therefore missing."""
    foreground: Share
    """What threads of the program waited for."""
    background: Share
    """What the runtime compiled on a thread of its own."""
    caused_by_tracing: Share
    """What was compiled only because the trace was switched on."""
    assemblies: tuple[AssemblyShare, ...]
    tiers: tuple[TierShare, ...]
    slowest: tuple[Compilation, ...]
    gaps: LibraryOnly[tuple[str, ...]]
    """Why these sums may be too low, as when the trace is cut off. With any, no budget passes."""

    @classmethod
    def of(cls, compilations: Iterable[Compilation]) -> "JitSummary":
        """Sum them up one at a time, so that a live stream need not be held."""
        found: dict[Hashable, _Group] = {}
        slowest: list[tuple[float, int, Compilation]] = []
        seen: dict[int | None, set[int]] = defaultdict(set)
        dynamic, cut_off = 0, -1.0
        for number, item in enumerate(_unfinished_last(compilations)):
            tracing = item.caused_by_tracing
            key = item.module, item.flags, item.replaces_code, not item.return_addresses, tracing
            group = found.get(key) or found.setdefault(
                key, _Group(item, tracing, None if item.is_untimed else 0)
            )
            group.compilations += 1
            if item.has_token:
                seen[item.source.id].add(item.method_id)
            else:
                dynamic += 1
            if (duration := item.duration_ms) is not None and group.time_ms is not None:
                group.time_ms += duration
                if duration > cut_off:
                    slowest = sorted([*slowest, (duration, -number, item)], reverse=True)[:_SLOWEST]
                    cut_off = slowest[-1][0] if len(slowest) == _SLOWEST else cut_off
        groups = found.values()
        total = Share.total(groups)
        return cls(
            methods=dynamic + sum(map(len, seen.values())),
            compilations=total.compilations,
            time_ms=total.time_ms,
            unfinished=sum(group.compilations for group in groups if group.sample.background is None),
            foreground=Share.total([group for group in groups if group.sample.background is False]),
            background=Share.total([group for group in groups if group.sample.background]),
            caused_by_tracing=Share.total([group for group in groups if group.caused_by_tracing]),
            assemblies=_breakdown(AssemblyShare, groups, lambda sample: sample.module.assembly),
            tiers=_breakdown(TierShare, groups, lambda sample: sample.tier),
            slowest=tuple(item for *_, item in slowest),
            gaps=gaps_of(compilations, (group.sample for group in groups)),
        )


def _unfinished_last(compilations: Iterable[Compilation]) -> Iterator[Compilation]:
    """A live compilation may be yielded before it has ended. It will have by the end of the stream."""
    waiting = []
    for compilation in compilations:
        if compilation.native_size is None:
            waiting.append(compilation)
        else:
            yield compilation
    yield from waiting


def _breakdown(
    kind: type[_S], groups: Iterable[_Group], label_of: Callable[[Compilation], str | None]
) -> tuple[_S, ...]:
    labelled: dict[str | None, list[_Group]] = defaultdict(list)
    for group in groups:
        labelled[label_of(group.sample)].append(group)
    shares = (kind.total(parts, label) for label, parts in labelled.items())
    return tuple(sorted(shares, key=lambda share: share.rank))


class JitBudget:
    """`methods=N`, `time=200ms`, or both with a comma between."""

    def __init__(self, text: str) -> None:
        self.text = text
        units = {"methods": COUNT, "time": MILLISECONDS}
        self._limits = {
            key: parse_quantity(value, units[key]) for key, value in parse_terms(text, units).items()
        }

    def check(self, summary: JitSummary) -> BudgetResult:
        if summary.time_ms is None and "time" in self._limits:
            return BudgetResult(self.text, False, f"unproven: {UNTIMED}")
        time_ms = summary.time_ms or 0
        figures = {
            "methods": (summary.methods, f"{plural(summary.methods, 'method')} compiled"),
            "time": (time_ms, f"{time_ms:,.2f} ms in the JIT"),
        }
        within = all(figures[key][0] <= limit for key, limit in self._limits.items())
        detail = ", ".join(figures[key][1] for key in self._limits)
        if within and summary.gaps:
            return BudgetResult(self.text, False, f"{detail}, but unproven: {'; '.join(summary.gaps)}")
        return BudgetResult(self.text, within, detail)
