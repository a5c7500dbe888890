"""What grew between two builds, and why."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from msgspec import Struct

from ilfate.backends.sizes import (
    comparable_items,
    download_size,
    file_items,
    file_sections,
    items_by_inlinee,
    measured_size,
)
from ilfate.base.answers import LibraryOnly, Nested, published
from ilfate.base.arrays import NONE, Ints, flags
from ilfate.build import Build, BuildInfo, question
from ilfate.builds.manifest import Origin, Role
from ilfate.index.items import Basis, DeclaringType, Items
from ilfate.index.mangling import GENERATED_ASSEMBLY
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.patterns import Pattern, parse_patterns
from ilfate.managed.positions import HasPosition
from ilfate.managed.source_lines import SourcePosition
from ilfate.queries.size.budgets import SizeBudget, check_budget, parse_budgets
from ilfate.queries.size.fates import FateChange, changed_fates
from ilfate.queries.size.inlining import InliningChange, changed_inlining
from ilfate.queries.size.levels import Classifier, Level, parse_levels
from ilfate.queries.size.matching import find_renamed, with_moved
from ilfate.queries.size.report import Budgeted, SizeReport
from ilfate.queries.size.retained import UnknownMethod
from ilfate.queries.size.selection import resolve_pattern, select_items
from ilfate.queries.size.settings import SettingChange, changed_settings
from ilfate.queries.size.tree import Comparison, DiffRow
from ilfate.queries.why.answers import Share
from ilfate.queries.why.causes import find_causes
from ilfate.queries.why.logs import has_graph, log_role, reasons_of

_OF_ASSEMBLIES = {Basis.READY_TO_RUN, Basis.FILES}


class Growth(Struct, frozen=True):
    """The bytes of the methods, types and data that are new or larger, and whose they are."""

    itemised: int
    causes: tuple[Share, ...]

    @property
    def unexplained(self) -> int:
        return self.itemised - sum(cause.size for cause in self.causes)


class Cause(Struct, HasPosition, frozen=True):
    """One of the user's methods, and the bytes that it brought in."""

    name: str
    delta: int
    """The bytes that it brought in."""
    method: MethodIdentity | UnknownMethod
    uses: str | None
    """What it calls or creates that leads to most of them."""
    position: LibraryOnly[SourcePosition | None]


class _Diff(Budgeted, frozen=True, kw_only=True):
    """Its `warnings` say why the builds may not be comparable. Each build has its own too."""

    basis: Basis
    """What the sizes of both builds were read from."""
    new_build: BuildInfo
    new_total: int
    """Of the rows. It is the file's size, where both files are known and no pattern was given."""
    old_file_size: int | None = None
    new_file_size: int | None
    old_download_size: int | None = None
    new_download_size: int | None
    """These two are Blazor's files as Brotli."""
    rows: Nested[Sequence[DiffRow]] = ()
    """The largest change first, whichever its direction."""
    growth: LibraryOnly[Growth | None] = None
    """None if it was not traced, for which the new build needs a graph."""
    settings: tuple[SettingChange, ...] = ()
    """The packages and properties that differ."""
    fates: tuple[FateChange, ...] | None = None
    """The user's methods that have another fate."""
    inlining: tuple[InliningChange, ...] | None = None
    """None unless both builds have a record."""

    @published
    def causes(self) -> tuple[Cause, ...]:
        """The largest first."""
        shares = self.growth.causes if self.growth else ()
        return tuple(
            Cause(each.name, each.size, each.method or UnknownMethod(), each.uses, each.position)
            for each in shares
        )

    @published
    def itemised_growth(self) -> int | None:
        return self.growth.itemised if self.growth else None

    @published
    def unexplained_growth(self) -> int | None:
        return self.growth.unexplained if self.growth else None


class SizeDiff(_Diff, frozen=True, kw_only=True):
    command = "diff"
    old_build: BuildInfo
    old_total: int
    sections: LibraryOnly[tuple[tuple[str, int], ...]]
    """By how much each section of the file changed, the largest change first."""

    @property
    def delta(self) -> int:
        return self.new_total - self.old_total


class NoBaseline(_Diff, frozen=True, kw_only=True):
    """What `diff` can say of the new build alone."""

    command = "diff"
    old_build: None = None
    old_total: None = None

    @classmethod
    def of(cls, report: SizeReport) -> "NoBaseline":
        return cls(
            basis=report.basis,
            by=report.by,
            caveats=(),
            budgets=report.budgets,
            new_build=report.build,
            new_total=report.total,
            new_file_size=report.file_size,
            new_download_size=report.download_size,
        )


@question
def diff_builds(
    old: Build,
    new: Build,
    patterns: Iterable[str | Pattern] | str = (),
    *,
    by: Iterable[str] | str = "assembly",
    budgets: Iterable[str | SizeBudget] | str = (),
    explain: bool = True,
) -> SizeDiff:
    """Return how the bytes that any pattern selects, or else all, differ, grouped as in `by="assembly,type"`.

    Without `explain` there are no causes and no fates, and so neither the graphs nor the IL are read.
    """
    parsed, limits, levels = parse_patterns(patterns), parse_budgets(budgets), parse_levels(by)
    builds = old, new

    def compare(tables: Sequence[Items]) -> Comparison:
        return Comparison(
            Classifier(old, tables[0], levels, builds), Classifier(new, tables[1], levels, builds)
        )

    tables = comparable_items(old, new)
    whole = shown = compare(tables)
    if Level.SECTION in levels:
        shown = compare([file_items(build, with_methods=len(levels) > 1 or bool(parsed)) for build in builds])
    elif Level.INLINEE in levels:
        shown = compare(list(map(items_by_inlinee, builds)))
    meant = [resolve_pattern(pattern, builds, tables) for pattern in parsed]
    before, after = select_items(shown.old.items, meant), select_items(shown.new.items, meant)
    verdicts = tuple(check_budget(budget, whole.new, whole) for budget in limits)
    growth = fates = inlining = None
    if explain:
        growth = _growth(whole, after if shown is whole else select_items(whole.new.items, meant))
        fates = changed_fates(whole.old, whole.new, meant)
        inlining = changed_inlining(old, new, meant)
    return SizeDiff(
        basis=shown.new.items.basis,
        by=levels,
        warnings=tuple(_mismatches(old, new, {items.basis for items in tables})),
        caveats=tuple(dict.fromkeys(shown.old.items.caveats + shown.new.items.caveats)),
        old_total=int(shown.old.items.sizes[before].sum()),
        new_total=int(shown.new.items.sizes[after].sum()),
        old_file_size=measured_size(old, tables[0]),
        new_file_size=measured_size(new, tables[1]),
        old_download_size=download_size(old),
        new_download_size=download_size(new),
        rows=shown.rows(before, after, levels),
        growth=growth,
        settings=tuple(changed_settings(old, new, [items.versions for items in tables])),
        fates=fates,
        inlining=inlining,
        budgets=verdicts,
        sections=_section_changes(file_sections(old), file_sections(new)),
        old_build=old.info(),
        new_build=new.info(),
    )


def _section_changes(before: dict[str, int], after: dict[str, int]) -> tuple[tuple[str, int], ...]:
    deltas = ((name, after.get(name, 0) - before.get(name, 0)) for name in before | after if before and after)
    return tuple(sorted((each for each in deltas if each[1]), key=lambda each: -abs(each[1])))


def _mismatches(old: Build, new: Build, bases: set[Basis]) -> Iterator[str]:
    if old.rid and new.rid and old.rid != new.rid:
        yield f"The targets differ ({old.rid} and {new.rid}), so most changes come from the platform."
    if len(bases) > 1 and bases & _OF_ASSEMBLIES:
        kind = "ReadyToRun" if Basis.READY_TO_RUN in bases else "assemblies"
        yield f"One build is {kind} and the other is Native AOT, so their sizes measure different things."
    elif len(bases) > 1 and Basis.IMAGE in bases:
        yield "Only one build names every method, so the compiler's own methods seem to move."


def _growth(comparison: Comparison, selected: Ints) -> Growth | None:
    build, old, new = comparison.new.build, comparison.old.items, comparison.new.items
    if {old.basis, new.basis} & _OF_ASSEMBLIES and not (
        build.trimmed and old.basis is new.basis is Basis.FILES
    ):
        return None
    if not (has_graph(build) and (build.trimmed or new.has_symbol.any())):
        build.note_missing(
            Role.MSTAT if has_graph(build) else log_role(build), "growth is not traced to its causes"
        )
        return None

    def is_own(declaring: DeclaringType) -> bool:
        name = declaring.assembly or GENERATED_ASSEMBLY
        return name == GENERATED_ASSEMBLY or build.inputs.entry(name).origin is Origin.PROJECT

    partners = with_moved(old, new, comparison.partners)
    deltas = new.sizes - np.append(old.sizes, [0])[partners]
    deltas[find_renamed(old, new, partners, is_own)] = 0
    reasons = reasons_of(build)
    deltas *= (deltas > 0) & reasons.has_node(new) & flags(selected, len(new))
    return Growth(
        int(deltas.sum()), find_causes(comparison.old.build, reasons, new, deltas, partners == NONE)
    )
