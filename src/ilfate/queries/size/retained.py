"""The user's methods that some patterns select, by what would leave the image with each."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct

from ilfate.base.answers import LibraryOnly
from ilfate.build import Build, question
from ilfate.managed.identity import MethodIdentity, NamesMethod
from ilfate.managed.patterns import Pattern, parse_patterns
from ilfate.managed.positions import HasPosition
from ilfate.managed.source_lines import SourcePosition
from ilfate.managed.suggestions import no_match
from ilfate.queries.resolver import in_application
from ilfate.queries.size.budgets import SizeBudget
from ilfate.queries.size.levels import Level
from ilfate.queries.size.report import BuildSize, measure_size
from ilfate.queries.size.tree import Row
from ilfate.queries.why.causes import retained_sizes


class UnknownMethod(NamesMethod, Struct, frozen=True):
    """A method that only its symbol names."""

    identity: LibraryOnly[None] = None


class Retained(Row, HasPosition, frozen=True):
    """One of the user's methods, and the bytes that would go with it."""

    size: int
    """An estimate, which has a share of the tables that the mstat does not itemise."""
    itemised: int
    """The part that the build's files list item by item."""
    own: int
    """Its own code, with its GC and exception tables."""
    method: MethodIdentity | UnknownMethod
    position: LibraryOnly[SourcePosition | None]
    count: int = 1


class RetainedSizes(BuildSize, frozen=True, kw_only=True):
    """It is a sequence of its rows too. They overlap, and so do not add up."""

    command = "size"
    basis: Literal["retained"] = "retained"
    rows: tuple[Retained, ...]

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Retained]:
        return iter(self.rows)

    def __getitem__(self, item: int | slice) -> Any:
        return self.rows[item]


@question
def rank_retained(
    build: Build,
    patterns: Iterable[str | Pattern] | str = (),
    *,
    budgets: Iterable[str | SizeBudget] | str = (),
    allow_missing_baseline: bool = False,
) -> RetainedSizes:
    """Return the methods that any pattern selects, or else all, the largest saving first."""
    parsed = parse_patterns(patterns)
    whole = measure_size(build, budgets=budgets, allow_missing_baseline=allow_missing_baseline)
    ranking = retained_sizes(build)
    methods, chosen = [each.method for each in ranking if each.method is not None], set()
    for pattern in parsed:
        if not (positions := (in_application(build, pattern) or pattern).select(methods)):
            raise no_match(pattern, ((each.type, each.name) for each in methods), "your own compiled code")
        chosen |= {methods[position] for position in positions}
    rows = tuple(
        Retained(
            Level.METHOD.value,
            each.name,
            (each.name,),
            each.method.assembly if each.method else None,
            each.estimate,
            each.itemised,
            each.own,
            each.method or UnknownMethod(),
            each.position,
        )
        for each in ranking
        if not parsed or each.method in chosen
    )
    shared = {
        name: getattr(whole, name)
        for name in ("caveats", "budgets", "file_size", "download_size", "files", "total", "advice")
    }
    return RetainedSizes(by=(Level.METHOD,), rows=rows, build=build.info(), **shared)
