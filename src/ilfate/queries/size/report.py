"""Where one build's bytes are."""

from collections.abc import Iterable, Sequence

from ilfate.backends.sizes import (
    accounted_items,
    download_size,
    file_items,
    file_size,
    items_by_inlinee,
)
from ilfate.base.answers import Answer, LibraryOnly, Nested
from ilfate.build import Build, BuildInfo, question
from ilfate.builds.manifest import Role, ShippedFile
from ilfate.index.items import Basis, Items
from ilfate.managed.patterns import Pattern, parse_patterns
from ilfate.queries.size.advice import Advice, build_advice
from ilfate.queries.size.budgets import SizeBudget, SizeVerdict, check_budget, parse_budgets, require_baseline
from ilfate.queries.size.levels import Classifier, Level, parse_levels
from ilfate.queries.size.selection import resolve_pattern, select_items
from ilfate.queries.size.tree import SizeRow, size_rows


class Budgeted(Answer, frozen=True, kw_only=True):
    """What all answers about sizes have."""

    by: tuple[Level, ...]
    """The levels of the rows, the outermost first."""
    caveats: tuple[str, ...]
    """What the figures leave out or only estimate."""
    budgets: tuple[SizeVerdict, ...]

    @property
    def passed(self) -> bool:
        """Whether every budget held, other than those that only warn."""
        return all(verdict.passed or verdict.level == "warn" for verdict in self.budgets)


class BuildSize(Budgeted, frozen=True, kw_only=True):
    file_size: int | None
    download_size: int | None
    """Of Blazor's files as Brotli."""
    files: tuple[ShippedFile, ...]
    """Of a build of assemblies, other than plain ReadyToRun."""
    total: int
    """Of the rows. It is the file's size, where that is known and no pattern was given."""
    advice: tuple[Advice, ...]
    """What would shrink it, the best first."""
    build: BuildInfo


class SizeReport(BuildSize, frozen=True, kw_only=True):
    command = "size"
    basis: Basis
    """What the sizes were read from."""
    measured_together: int | None = None
    """What all the measured properties save when they are set at once."""
    count: LibraryOnly[int]
    rows: Nested[Sequence[SizeRow]]


@question
def measure_size(
    build: Build,
    patterns: Iterable[str | Pattern] | str = (),
    *,
    by: Iterable[str] | str | None = None,
    budgets: Iterable[str | SizeBudget] | str = (),
    allow_missing_baseline: bool = False,
) -> SizeReport:
    """Return the bytes that any pattern selects, or else all, grouped as in `by="assembly,type"`.

    Advice and budgets are about the whole build, whatever the patterns.
    """
    parsed, limits = parse_patterns(patterns), parse_budgets(budgets)
    levels = parse_levels(by) if by is not None else None
    if not allow_missing_baseline:
        require_baseline(limits)
    items = shown = accounted_items(build)
    meant = [resolve_pattern(pattern, [build], [items]) for pattern in parsed]
    levels = levels or _default_levels(items, meant)
    if Level.SECTION in levels:
        shown = file_items(build, with_methods=len(levels) > 1 or bool(parsed))
    elif Level.INLINEE in levels:
        shown = items_by_inlinee(build)
    if Level.PACKAGE in levels and not (Role.RESPONSE in build.manifest.files or items.basis is Basis.FILES):
        build.warn("no response file (.ilc.rsp), which names the packages; give the project's folder")
    selected = select_items(shown, meant)
    return SizeReport(
        basis=shown.basis,
        by=levels,
        caveats=shown.caveats,
        file_size=file_size(build),
        download_size=download_size(build),
        files=build.manifest.deployment.files if build.manifest.deployment else (),
        total=int(shown.sizes[selected].sum()),
        count=len(selected),
        rows=size_rows(Classifier(build, shown, levels), selected, levels),
        advice=build_advice(build),
        budgets=tuple(check_budget(budget, Classifier(build, items, levels)) for budget in limits),
        build=build.info(),
    )


def _default_levels(items: Items, patterns: Sequence[Pattern]) -> tuple[Level, ...]:
    if patterns:
        return (Level.TYPE,) if all(pattern.is_whole for pattern in patterns) else (Level.METHOD,)
    named = any(each.assembly for each in items.types)
    return (Level.SECTION,) if items.basis is Basis.IMAGE and not named else (Level.ASSEMBLY,)
