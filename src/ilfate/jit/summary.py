"""Where the JIT's time went, and budgets on it."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeVar

from ilfate.base.budgets import COUNT, MILLISECONDS, BudgetResult, parse_quantity, parse_terms
from ilfate.base.text import plural
from ilfate.jit.compilations import Compilation, Tier
from ilfate.jit.methods import TracedModule

K = TypeVar("K")

_SLOWEST = 10


@dataclass(frozen=True)
class Share:
    compilations: int = 0
    time_ms: float = 0

    def __add__(self, other: "Share") -> "Share":
        return Share(self.compilations + other.compilations, self.time_ms + other.time_ms)


@dataclass(frozen=True)
class JitSummary:
    """Times are the compilations' own, so they add up. A key of None is unknown."""

    methods: int
    """Each instantiation counts once, however often it was compiled."""
    compilations: int
    time_ms: float
    unfinished: int
    """Compilations whose end is not in the trace, and whose time is therefore missing."""
    by_assembly: dict[str | None, Share]
    """The longest first."""
    by_tier: dict[Tier | None, Share]
    foreground: Share
    background: Share
    caused_by_tracing: Share
    slowest: tuple[Compilation, ...]

    @classmethod
    def of(cls, compilations: Iterable[Compilation]) -> "JitSummary":
        """Sum them up one at a time, so that a live stream need not be held."""
        groups: dict[tuple[TracedModule | None, Tier | None, bool | None, bool], list[float]] = {}
        slowest: list[tuple[float, int, Compilation]] = []
        seen: dict[int | None, set[int]] = defaultdict(set)
        methods = 0
        for number, item in enumerate(_unfinished_last(compilations)):
            duration = item.duration_ms
            group = groups.setdefault(
                (item.module, item.tier, item.background, item.caused_by_tracing), [0, 0]
            )
            group[0] += 1
            if duration is not None:
                group[1] += duration
                keep = heapq.heappush if len(slowest) < _SLOWEST else heapq.heappushpop
                keep(slowest, (duration, -number, item))
            if item.traced.token is None:
                methods += 1
            else:
                seen[item.process_id].add(item.method_id)
        shares = [(key, Share(int(count), time)) for key, (count, time) in groups.items()]
        total = sum((share for _, share in shares), Share())
        by_place = _totals((key[2], share) for key, share in shares)
        return cls(
            methods + sum(map(len, seen.values())),
            total.compilations,
            total.time_ms,
            by_place.get(None, Share()).compilations,
            _totals((None if key[0] is None else key[0].assembly, share) for key, share in shares),
            _totals((key[1], share) for key, share in shares),
            by_place.get(False, Share()),
            by_place.get(True, Share()),
            sum((share for key, share in shares if key[3]), Share()),
            tuple(item for *_, item in sorted(slowest, reverse=True)),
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


def _totals(shares: Iterable[tuple[K, Share]]) -> dict[K, Share]:
    totals: dict[K, Share] = defaultdict(Share)
    for key, share in shares:
        totals[key] += share
    return dict(sorted(totals.items(), key=lambda item: -item[1].time_ms))


class JitBudget:
    """`methods=N`, `time=200ms`, or both with a comma between."""

    def __init__(self, text: str) -> None:
        self.text = text
        units = {"methods": COUNT, "time": MILLISECONDS}
        self._limits: dict[str, Fraction] = {
            key: parse_quantity(value, units[key]) for key, value in parse_terms(text, units).items()
        }

    def check(self, summary: JitSummary) -> BudgetResult:
        figures = {
            "methods": (summary.methods, f"{plural(summary.methods, 'method')} compiled"),
            "time": (summary.time_ms, f"{summary.time_ms:,.2f} ms in the JIT"),
        }
        passed = all(figures[key][0] <= limit for key, limit in self._limits.items())
        return BudgetResult(self.text, passed, ", ".join(figures[key][1] for key in self._limits))
