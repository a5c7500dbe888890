"""Items grouped into nested rows. A row is made, and named, only when someone looks at it."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np
from msgspec import Struct

from ilfate.base.answers import LibraryOnly, Rows, published
from ilfate.base.arrays import NONE, Ints, flags
from ilfate.base.progress import progress
from ilfate.index.items import group_rows
from ilfate.queries.size.levels import FINE_LEVELS, Classifier, Label, Level

_Row = TypeVar("_Row", bound="Row")
_Names: TypeAlias = tuple[str, str, tuple[str, ...], str | None]
"""The fields of a `Row`."""
Change: TypeAlias = Literal["added", "removed", "grown", "shrunk", "changed"]


class Row(Struct, frozen=True):
    """A group of items. Its children add up to it. Two rows may have the same name."""

    kind: str
    """The level, as in `assembly`."""
    name: str
    path: tuple[str, ...]
    """The names from the outermost row down to this one."""
    assembly: str | None


class SizeRow(Row, frozen=True):
    size: int
    count: int
    """Of method bodies, types, objects and blobs."""
    children: LibraryOnly[Sequence["SizeRow"]]


class DiffRow(Row, frozen=True):
    """A group whose size changed, or that holds one that did."""

    change: Change
    """`changed` is for a row whose children's changes cancel out."""
    old: int
    """Its bytes in the old build."""
    new: int
    """Its bytes in the new build."""
    children: LibraryOnly[Sequence["DiffRow"]]

    @published
    def delta(self) -> int:
        return self.new - self.old


class _Groups(NamedTuple):
    """Those of one level."""

    parents: Ints
    firsts: Ints
    """Each group's first member, which gives it its name."""
    sums: Ints
    """A row for each column that was summed."""


def _nest(codes: Sequence[Ints], columns: Sequence[Ints]) -> list[_Groups]:
    levels, groups = [], np.zeros(len(columns[0]), np.int64)
    for level_codes in codes:
        parents, (firsts, groups) = groups, group_rows(groups, level_codes)
        sums = np.zeros((len(columns), len(firsts)), np.int64)
        for total, column in zip(sums, columns, strict=True):
            np.add.at(total, groups, column)
        levels.append(_Groups(parents[firsts], firsts, sums))
    return levels


def _rows(
    levels: Sequence[Level],
    nested: Sequence[_Groups],
    shown: Sequence[Ints],
    label: Callable[[Level, int], Label],
    make: Callable[[_Names, Sequence[_Row], list[int]], _Row],
) -> Sequence[_Row]:
    """Return the groups that are `shown`, by the size of their first sum. Ties keep the items' order."""
    orders, starts, above = [], [], 1
    for (parents, firsts, sums), kept in zip(nested, shown, strict=True):
        orders.append(kept[np.lexsort((firsts[kept], -np.abs(sums[0, kept]), parents[kept]))])
        starts.append(np.append([0], np.bincount(parents[kept], minlength=above).cumsum()))
        above = len(firsts)

    def children(path: tuple[str, ...], parent: int) -> Sequence[_Row]:
        if (depth := len(path)) == len(levels):
            return ()
        return Rows(partial(row, path), range(starts[depth].item(parent), starts[depth].item(parent + 1)))

    def row(above: tuple[str, ...], position: int) -> _Row:
        level, groups, group = levels[len(above)], nested[len(above)], orders[len(above)].item(position)
        name, assembly = label(level, groups.firsts.item(group))
        path = (*above, name)
        return make(
            (level.value, name, path, assembly), children(path, group), groups.sums[:, group].tolist()
        )

    return children((), 0)


def size_rows(table: Classifier, rows: Ints, levels: Sequence[Level]) -> Sequence[SizeRow]:
    """Return some items of a table as rows, largest first."""
    nested = _nest(
        [table.codes(level, rows) for level in levels], (table.items.sizes[rows], np.ones_like(rows))
    )
    return _rows(
        levels,
        nested,
        [np.arange(len(groups.firsts)) for groups in nested],
        lambda level, member: table.label(level, rows.item(member)),
        lambda names, children, sums: SizeRow(*names, sums[0], sums[1], children),
    )


class Comparison:
    """Two tables, whose items are matched once, and only if an answer needs it."""

    def __init__(self, old: Classifier, new: Classifier) -> None:
        self.old, self.new = old, new

    @cached_property
    def partners(self) -> Ints:
        """Each new item's old one, or NONE."""
        from ilfate.queries.size.matching import match_items

        with progress("Matching the two builds"):
            return match_items(self.old.items, self.new.items)

    def rows(self, before: Ints, after: Ints, levels: Sequence[Level]) -> Sequence[DiffRow]:
        """Return how some items of the two tables differ, the largest change first."""
        # The new items come first, since they give a group its name.
        members, is_new = np.append(after, before), np.arange(len(after) + len(before)) < len(after)
        deltas = np.append(self.new.items.sizes[after], -self.old.items.sizes[before])
        codes = [self._codes(level, before, after) for level in levels]
        nested = _nest(codes, (deltas, deltas * is_new, (~is_new).astype(np.int64), is_new.astype(np.int64)))
        shown = [np.flatnonzero(nested[-1].sums[0])]
        for inner, outer in pairwise(reversed(nested)):
            shown.insert(0, np.flatnonzero(flags(inner.parents[shown[0]], len(outer.firsts))))

        def label(level: Level, member: int) -> Label:
            return (self.new if member < len(after) else self.old).label(level, members.item(member))

        return _rows(levels, nested, shown, label, _diff_row)

    def _codes(self, level: Level, before: Ints, after: Ints) -> Ints:
        old, new = self.old, self.new
        codes, old_codes = new.codes(level, after), np.zeros(len(old.items), np.int64)
        unpaired = before
        if level in FINE_LEVELS or (old.items.basis is not new.items.basis and level is not Level.SECTION):
            # An old item goes where its partner does, whatever it used to be called.
            partners = self.partners[after]
            paired = partners[partners != NONE]
            old_codes[paired] = codes[partners != NONE]
            unpaired = before[~flags(paired, len(old.items))[before]]
        old_codes[unpaired] = old.codes_in(new, level, unpaired)
        return np.append(codes, old_codes[before])


def _diff_row(names: _Names, children: Sequence[DiffRow], sums: list[int]) -> DiffRow:
    delta, new, old_count, new_count = sums
    change: Change = "grown" if delta > 0 else "shrunk" if delta < 0 else "changed"
    if not (old_count and new_count):
        change = "added" if new_count else "removed"
    return DiffRow(*names, change, new - delta, new, children)
