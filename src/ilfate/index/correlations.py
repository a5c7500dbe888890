"""The index: every method of some assemblies with its code and its fate, made when it is asked for."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import TypeAlias

import numpy as np
from msgspec.structs import astuple, replace

from ilfate.base.answers import Rows
from ilfate.base.arrays import NONE, Bools, Ints, flags, optional
from ilfate.base.stages import Stages, stage, stored
from ilfate.base.text import plural
from ilfate.formats.signatures import BodyRole, body_role
from ilfate.index.bodies import plain_bodies
from ilfate.index.catalog import Catalog
from ilfate.index.fates import Observations, Trimming, Verdicts, decide
from ilfate.index.instantiations import Instantiation
from ilfate.index.model import (
    FATE_OF_STATUS,
    FATES,
    Evidence,
    Fate,
    ManagedMethodSource,
    MethodCorrelation,
    MstatData,
    NativeSymbol,
    Outcome,
    Overloads,
)
from ilfate.index.ownership import AMBIGUOUS, EXACT, MSTAT_ONLY, NOT_IN_IMAGE, STATUSES, Ownership
from ilfate.index.sources import ListedSource
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.patterns import Pattern

Inliners: TypeAlias = Mapping[int, tuple[MethodIdentity, ...] | None]

_PLACED_BY = {
    "symbol": "in the symbol file",
    "image": "named by the image's own stack-trace and invoke maps",
    "ready_to_run": "in the ReadyToRun tables",
}


class Backend:
    """What a kind of build adds to the join. As it stands, this is plain data, which adds nothing."""

    def observe(self, owned: Ownership, asked: Bools) -> Observations:
        """Return what holds for the methods that are `asked` about; for others it may be vaguer."""
        return Observations(np.ones_like(asked))

    def reflectable(self, owned: Ownership) -> dict[int, bool | None] | None:
        """Return the methods that reflection can invoke; None for one that cannot be told from a twin."""
        return None

    def inliners(self, owned: Ownership) -> Inliners | None:
        return None

    def trimming(self, catalog: Catalog) -> Trimming | None:
        return None


class ManagedNativeIndex:
    """Every method of some assemblies, joined to its native code. Get one from `build` or `Build.index`.

    What takes or gives the numbers of a `catalog` is ilfate's own.
    """

    def __init__(self, ownership: Ownership, backend: Backend) -> None:
        self.ownership, self.catalog, self.stages = ownership, ownership.catalog, ownership.stages
        self._backend = backend

    @classmethod
    def build(
        cls,
        sources: Iterable[ManagedMethodSource],
        native_symbols: Iterable[NativeSymbol] | None,
        mstat: MstatData | None = None,
        *,
        overloads: Overloads = "prove",
    ) -> "ManagedNativeIndex":
        """Return the join of plain data. Overloads pool, unless mstat rows give signatures and symbols."""
        catalog = Catalog([ListedSource(source.assembly_name, source.methods) for source in sources])
        bodies = plain_bodies(native_symbols or (), mstat)
        return cls(Ownership(catalog, bodies, overloads, Stages()), Backend())

    @property
    def methods(self) -> Sequence[MethodCorrelation]:
        """Every method, in source order."""
        return self.correlations(range(len(self.catalog)))

    @property
    def exact_count(self) -> int:
        return self._counts[EXACT]

    @property
    def ambiguous_count(self) -> int:
        return self._counts[AMBIGUOUS]

    @property
    def mstat_only_count(self) -> int:
        return self._counts[MSTAT_ONLY]

    @property
    def not_in_image_count(self) -> int:
        return self._counts[NOT_IN_IMAGE]

    @cached_property
    def total_correlated_size(self) -> int:
        """The code bytes of all methods, in which each pool, owned or shared, counts once."""
        return self.ownership.total_size(np.arange(len(self.catalog)))

    def find(self, assembly_name: str, token: int) -> MethodCorrelation | None:
        """Return the method with this MethodDef token."""
        method = self.catalog.by_token(assembly_name, token)
        return None if method is None else self._correlate(method)

    def find_by_address(self, address: int) -> MethodCorrelation | None:
        """Return the method, or the first of a pool, that holds an address; None for runtime or stubs."""
        holder = self.ownership.holder_at(address)
        return None if holder is None else self._correlate(holder)

    def find_by_native_symbol(self, symbol: NativeSymbol) -> MethodCorrelation | None:
        """Return the method at a symbol's address, whatever the symbol is called."""
        return self.find_by_address(symbol.virtual_address)

    def find_by_identity(self, method: MethodIdentity) -> Sequence[MethodCorrelation]:
        """Return the methods of this name and signature. The token may be another build's: it is ignored."""
        return self.correlations(self.catalog.namesakes(method))

    def select(self, pattern: str | Pattern) -> Sequence[MethodCorrelation]:
        """Return the methods that a pattern selects, in source order."""
        parsed = pattern if isinstance(pattern, Pattern) else Pattern(pattern)
        found = parsed.resolve(self.catalog.select)
        return self.correlations(found[1] if found else [])

    @cached_property
    def _counts(self) -> list[int]:
        counts: list[int] = np.bincount(self.ownership.statuses, minlength=len(STATUSES)).tolist()
        return counts

    def correlations(self, methods: Sequence[int]) -> Sequence[MethodCorrelation]:
        return Rows(self._correlate, methods)

    def narrowed(self, wanted: Mapping[int, Instantiation]) -> "ManagedNativeIndex":
        return ManagedNativeIndex(self.ownership.narrowed(wanted), self._backend)

    def fates(self, methods: Ints) -> Ints:
        """Return an index into `list(Fate)` for each method. The logs are read only if one has no body."""
        statuses = self.ownership.statuses[methods]
        fates = np.array([FATES.index(FATE_OF_STATUS[status]) for status in STATUSES])[statuses]
        missing = statuses == NOT_IN_IMAGE
        return np.where(missing, self._verdicts().fates[methods], fates) if missing.any() else fates

    def probably(self, methods: Ints) -> Ints:
        """The same for what `Outcome.probably` has, with NONE for None."""
        is_open = self.fates(methods) == FATES.index(Fate.OPTIMIZED_AWAY)
        return (
            np.where(is_open, self._verdicts().probably[methods], NONE)
            if is_open.any()
            else ~np.zeros_like(methods)
        )

    @property
    def survivors(self) -> Mapping[int, MethodIdentity]:
        return self._verdicts().survivors

    @stored
    def _verdicts(self) -> Verdicts:
        return decide(self._backend.observe(self.ownership, np.ones(len(self.catalog), np.bool_)))

    @property
    @stored
    def reflectable(self) -> dict[int, bool | None] | None:
        return self._backend.reflectable(self.ownership)

    @property
    @stage
    def inliners(self) -> Inliners | None:
        return self._backend.inliners(self.ownership)

    @property
    @stage
    def trimming(self) -> Trimming | None:
        return self._backend.trimming(self.catalog)

    @property
    def sizes(self) -> Ints:
        """The bytes of code that each method owns or shares; in a build that is only trimmed, of IL."""
        code = self.ownership.code_sizes
        return code if self.trimming is None or len(self.ownership.bodies) else self.trimming.il_sizes.clip(0)

    def outcomes(self, methods: Sequence[int]) -> list[Outcome]:
        """Return a few outcomes, without `reflectable`, and without working out the fates of the rest."""
        verdicts = None
        if (self.ownership.statuses[list(methods)] == NOT_IN_IMAGE).any():
            verdicts = decide(self._backend.observe(self.ownership, flags(methods, len(self.catalog))))
        return [self.outcome(method, reflection=False, verdicts=verdicts) for method in methods]

    def outcome_numbers(self, methods: Ints) -> Ints:
        """Return a number for each method. Where two are equal, so are their outcomes."""
        own, missing = methods.copy(), self.ownership.statuses[methods] == NOT_IN_IMAGE
        if missing.any():
            special = [*(self.reflectable or ()), *(self.inliners or ()), *self.survivors]
            alike = missing & ~flags(special, len(self.catalog))[methods]
            if self.trimming is not None:
                alike &= self.trimming.fates[methods] == FATES.index(Fate.TRIMMED)
            own[alike] = len(self.catalog) + self._verdicts().reasons[methods[alike]]
        return own

    def _correlate(self, method: int) -> MethodCorrelation:
        (source, position), bodies = self.catalog.locate(method), self.ownership.bodies
        listed = (bodies.mstat_rows.item(row) for row in self.ownership.rows(method))
        rows = tuple(bodies.mstat_method(row) for row in listed if row != NONE)
        own = source.assembly_name, source.info(position), rows, source.start(position)
        return MethodCorrelation(*astuple(self.outcome(method)) + own)

    def outcome(self, method: int, *, reflection: bool = True, verdicts: Verdicts | None = None) -> Outcome:
        """Without `reflection` that field is unknown, which spares reading a large image's invoke map."""
        owned, totals = self.ownership, self.ownership.totals
        reflectable, inliners = self.reflectable if reflection else None, self.inliners
        code, size = owned.statuses.item(method), totals.code_sizes.item(method)
        known, survivor, symbols = size if totals.all_sized.item(method) else None, None, []
        probably = None
        evidence: tuple[Evidence, ...]
        if code == NOT_IN_IMAGE:
            verdicts = verdicts or self._verdicts()
            fate, survivor = FATES[verdicts.fates.item(method)], verdicts.survivors.get(method)
            probably = None if (likely := verdicts.probably.item(method)) == NONE else FATES[likely]
            evidence = (verdicts.evidence[verdicts.reasons.item(method)],)
        else:
            fate, symbols = (
                FATE_OF_STATUS[STATUSES[code]],
                [self._symbol(method, row) for row in owned.rows(method)],
            )
            evidence = self._evidence(*(column.item(method) for column in self._facts))
        trimming = il_size = None
        if (linked := self.trimming) is not None:
            (trimming, reason), il_size = (
                linked.outcomes[linked.numbers.item(method)],
                optional(linked.il_sizes[method]),
            )
            evidence = tuple(dict.fromkeys((*evidence, reason)))
        return Outcome(
            STATUSES[code],
            fate,
            probably,
            trimming,
            il_size,
            evidence,
            None if reflectable is None else reflectable.get(method, False),
            survivor,
            None if inliners is None else inliners.get(method, ()),
            0 if code == AMBIGUOUS else known,
            known if code == AMBIGUOUS else 0,
            tuple(filter(None, symbols)),
            owned.body_count(method),
        )

    def _symbol(self, method: int, row: int) -> NativeSymbol | None:
        symbol, role = self.ownership.bodies.symbol(row), self.role(method, row)
        return (symbol and role and replace(symbol, role=role)) or symbol

    def role(self, method: int, row: int) -> BodyRole | None:
        """Return what one of its bodies is to a method."""
        (source, position), part = self.catalog.locate(method), self.ownership.bodies.async_part(row)
        return body_role(part, source.is_async(position))

    def evidence(self, methods: Ints) -> tuple[list[tuple[Evidence, ...]], Ints]:
        """Return the distinct evidence of many methods, and which each one has."""
        has_code = self.ownership.statuses[methods] != NOT_IN_IMAGE
        facts = np.stack([column[methods[has_code]] for column in self._facts], axis=1)
        kinds, places = np.unique(facts, axis=0, return_inverse=True)
        found, numbers = [self._evidence(*kind) for kind in kinds.tolist()], np.zeros(len(methods), np.int64)
        numbers[has_code] = places.ravel()
        if not has_code.all():
            numbers[~has_code] = len(found) + self._verdicts().reasons[methods[~has_code]]
            found += ((each,) for each in self._verdicts().evidence)
        return found, numbers

    @cached_property
    def _facts(self) -> tuple[Ints, Ints, Ints, Bools]:
        """All that the evidence for a method with code depends on."""
        totals = self.ownership.totals
        pools = totals.pool_sizes * (totals.statuses == AMBIGUOUS)
        return totals.symbol_counts, totals.mstat_counts, pools, totals.all_by_signature

    def _evidence(self, *facts: int) -> tuple[Evidence, ...]:
        table = self.ownership.bodies.table
        return _evidence(table.provenance, table.padded, *facts)


@cache
def _evidence(
    provenance: str, padded: bool, symbols: int, mstat_rows: int, pool_size: int, by_signature: bool
) -> tuple[Evidence, ...]:
    found = []
    if symbols:
        padding = "; sizes may include padding" * (padded and not mstat_rows)
        found.append(
            Evidence(provenance, f"{plural(symbols, 'body', 'bodies')} {_PLACED_BY[provenance]}{padding}")
        )
    if mstat_rows:
        found.append(Evidence("mstat", f"{plural(mstat_rows, 'row')} in the mstat"))
    if pool_size:
        found.append(
            Evidence("pool", f"one of {pool_size} methods that could bear these names; none is guessed")
        )
    elif not by_signature:
        found.append(Evidence("naming", "no other method could bear its symbol"))
    elif provenance != "ready_to_run":
        found.append(Evidence("signature", "each body is recorded with this method's signature"))
    return tuple(found)
