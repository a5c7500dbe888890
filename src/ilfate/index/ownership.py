"""The join itself: which method, or pool of methods, each body belongs to."""

from collections.abc import Mapping, Sequence
from copy import copy

import numpy as np
from msgspec import Struct

from ilfate.base.arrays import NONE, Bools, Groups, Ints, flags
from ilfate.base.errors import UsageError
from ilfate.base.progress import progress
from ilfate.base.stages import Stages, stage, stored
from ilfate.index.bodies import Bodies, column
from ilfate.index.catalog import Catalog
from ilfate.index.claims import Claims
from ilfate.index.instantiations import Instantiation
from ilfate.index.model import MethodCorrelationStatus, Overloads
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.matching import Named

STATUSES = list(MethodCorrelationStatus)
EXACT, AMBIGUOUS, MSTAT_ONLY, NOT_IN_IMAGE = range(len(STATUSES))


class _Holdings(Struct):
    """A body's holder is the method that owns it, or the first member of the pool that shares it."""

    holders: Ints
    by_signature: Bools
    """For each body, whether it is proven to be that very method's."""
    pool_of: Ints
    """For each method, the first of those that a symbol's name alone cannot tell from it."""
    shares: Bools


class Totals(Struct):
    """Columns with a cell for each method, over the bodies that it owns or shares."""

    pool_sizes: Ints
    statuses: Ints
    """An index into `STATUSES`."""
    code_sizes: Ints
    """The known bytes: the mstat's, or else the symbols'."""
    symbol_counts: Ints
    mstat_counts: Ints
    all_by_signature: Bools
    all_sized: Bools
    rows: Groups


class Ownership:
    def __init__(self, catalog: Catalog, bodies: Bodies, overloads: Overloads, stages: Stages) -> None:
        if overloads not in ("prove", "pool"):
            raise UsageError(f"overloads must be 'prove' or 'pool', not {overloads!r}")
        self.catalog, self.bodies, self.stages = catalog, bodies, stages
        self.instantiations: Mapping[int, Instantiation] = {}
        self._prove = overloads == "prove"
        held = self._join()
        self.by_signature, self.pool_of, self.shares = held.by_signature, held.pool_of, held.shares
        self.holder_of: Ints = np.where(self.shares, self.pool_of, np.arange(len(catalog)))
        self._hold(held.holders)

    def _hold(self, holders: Ints) -> None:
        self.holders = holders
        self.totals = totals = self._totals()
        self.pool_sizes, self.statuses, self.code_sizes = (
            totals.pool_sizes,
            totals.statuses,
            totals.code_sizes,
        )

    @property
    @stage
    def claims(self) -> Claims:
        return Claims(self.catalog, replay=self._prove)

    def narrowed(self, wanted: Mapping[int, Instantiation]) -> "Ownership":
        """Return the join in which some methods stand for one instantiation each."""
        other, bodies, holders = copy(self), self.bodies, self.holders.copy()
        other.instantiations, other.stages = wanted, self.stages.in_memory()
        for method, instantiation in wanted.items():
            for row in self.rows(method):
                symbol, arguments = bodies.names[row], bodies.arguments(row)
                by_symbol = symbol is not None and instantiation.runs_on(symbol)
                if not (by_symbol or (arguments and instantiation.pattern.matches_instantiation(*arguments))):
                    holders[row] = NONE
        other._hold(holders)
        return other

    def find(self, symbols: Sequence[str]) -> Ints:
        """Return a member of the pool that claims each symbol, or NONE."""
        found = self.claims.find(symbols)
        for row in np.flatnonzero(np.isin(found, list(self.instantiations))).tolist():
            if not self.instantiations[found.item(row)].runs_on(symbols[row]):
                found[row] = NONE
        return found

    def candidates(self, declared: Named) -> list[int]:
        """Return the methods that some evidence can mean, under the rule in force."""
        return self.catalog.candidates(declared) if self._prove else self.catalog.group(declared)

    @stored
    def _join(self) -> _Holdings:
        with progress("Joining methods to code"):
            members, by_signature = self._assign()
        count, pool_of = len(self.catalog), self.claims.pools.column()
        # One body that could be any member's puts all the pool's evidence in doubt.
        doubtful = flags(pool_of[members[(members != NONE) & ~by_signature]], count)
        shares = (doubtful & (np.bincount(pool_of, minlength=count) > 1))[pool_of]
        holders = np.append(np.where(shares, pool_of, np.arange(count)), [NONE])[members]
        return _Holdings(holders, by_signature, pool_of, shares)

    def _assign(self) -> tuple[Ints, Bools]:
        """Return a member of each body's pool, and whether the body is proven to be that very member's."""
        bodies, table = self.bodies, self.bodies.table
        rows = bodies.rows_in(self.catalog.assemblies)
        numbers, places = np.unique(table.definitions[rows], return_inverse=True)
        definitions = bodies.definitions(numbers)
        candidates = list(map(self.candidates, definitions))
        members, proven = np.full(len(bodies), NONE), np.zeros(len(bodies), np.bool_)
        members[rows] = column(each[0] if len(each) == 1 else None for each in candidates)[places]
        # Only plain data can lack a signature, and asking any other would decode it.
        signed = [not isinstance(each, MethodIdentity) or bool(each.signature) for each in definitions]
        proven[rows] = np.array(signed, np.bool_)[places] & (members[rows] != NONE) & self._prove

        is_tied = column(map(len, candidates))[places] > 1
        by_name = np.append(np.flatnonzero(table.definitions == NONE), rows[is_tied & self._prove])
        members[by_name] = self.claims.find(list(table.symbols[by_name]))
        for row, place in zip(rows[is_tied].tolist(), places[is_tied].tolist(), strict=True):
            if members[row] not in candidates[place]:
                self.claims.pools.merge(candidates[place])
                members[row] = candidates[place][0]
        return members, proven

    @stored
    def _totals(self) -> Totals:
        bodies, count, held = self.bodies, len(self.catalog), self.holders != NONE

        def total(values: Ints | Bools) -> Ints:
            totals = np.zeros(count, np.int64)
            np.add.at(totals, self.holders[held], values[held].astype(np.int64))
            return totals[self.holder_of]

        is_placed = bodies.addresses != NONE
        placed, listed = total(is_placed), total(bodies.mstat_rows != NONE)
        statuses = np.select(
            [self.shares, placed > 0, listed > 0], [AMBIGUOUS, EXACT, MSTAT_ONLY], NOT_IN_IMAGE
        )
        return Totals(
            np.bincount(self.pool_of, minlength=count)[self.pool_of].astype(np.int32),
            statuses.astype(np.int8),
            np.where(listed > 0, total(bodies.mstat_sizes.clip(0)), total(bodies.sizes.clip(0))),
            placed.astype(np.int32),
            listed.astype(np.int32),
            total(~self.by_signature) == 0,
            (listed > 0) | (total(is_placed & (bodies.sizes == NONE)) == 0),
            Groups(self.holders, count, np.int32),
        )

    def rows(self, method: int) -> list[int]:
        """Return the bodies that a method owns or shares."""
        rows: list[int] = self.totals.rows[self.holder_of.item(method)].tolist()
        return rows

    def address(self, method: int) -> int | None:
        """Return where the first of its bodies lies."""
        return next((at for at in map(self.bodies.addresses.item, self.rows(method)) if at != NONE), None)

    def body_count(self, method: int) -> int:
        return int(max(self.totals.symbol_counts.item(method), self.totals.mstat_counts.item(method)))

    def holder_at(self, address: int) -> int | None:
        """Return the holder of the body at an address, even if an alias that has none shares its start."""
        if (row := self.bodies.row_at(address)) is None:
            return None
        holder: int = self.holders.item(row)
        return holder if holder != NONE else self._holders_by_start().get(self.bodies.addresses.item(row))

    @stage
    def _holders_by_start(self) -> dict[int, int]:
        # ReadyToRun files each count from their own start, so there one address is not one body.
        rows = np.flatnonzero((self.holders != NONE) & (self.bodies.table.provenance != "ready_to_run"))[::-1]
        return dict(zip(self.bodies.addresses[rows].tolist(), self.holders[rows].tolist(), strict=True))

    def total_size(self, methods: Ints) -> int:
        """Return the code bytes of some methods, in which each pool counts once."""
        return int(self.code_sizes[flags(self.holder_of[methods], len(self.catalog))].sum())
