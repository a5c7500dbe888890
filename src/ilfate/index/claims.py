"""Which methods could bear a symbol. Where the naming is not proven, all that could form one pool."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import repeat

import numpy as np

from ilfate.base.arrays import NONE, Ints
from ilfate.index.catalog import Catalog
from ilfate.index.mangling import definition_keys, sanitise_all, type_stems
from ilfate.index.sources import Source

_SUFFIXED = re.compile(r"(.*)_(?:0|[1-9][0-9]*)")


class Pools:
    """Disjoint sets of methods, each known by its first member."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._parents: dict[int, int] = {}
        self._merged: set[int] = set()

    def __contains__(self, method: object) -> bool:
        """Return whether a method was ever merged with another."""
        return method in self._merged

    def first(self, method: int) -> int:
        while (parent := self._parents.get(method)) is not None:
            self._parents[method] = self._parents.get(parent, parent)
            method = parent
        return method

    def merge(self, methods: Iterable[int]) -> None:
        first, *others = sorted({self.first(method) for method in methods})
        self._parents.update(dict.fromkeys(others, first))
        self._merged.update((first, *others) if others else ())

    def column(self) -> Ints:
        """Return the first member of each method's pool."""
        firsts = np.arange(self._count)
        merged = list(self._parents)
        firsts[merged] = [self.first(method) for method in merged]
        return firsts


class Claims:
    """With `replay`, a source whose symbols are proven pools nothing. Others follow the base rule."""

    def __init__(self, catalog: Catalog, *, replay: bool) -> None:
        self.pools = Pools(len(catalog))
        self._exact: dict[str, int] = {}
        self._with_any_suffix: dict[str, int] = {}
        for source, start in catalog.placed():
            if (replay or not source.claims_symbols) and source.symbols is not None:
                self._claim_all(source.symbols, start)
            else:
                self._claim_by_name(source, start)
        for symbol, method in self._exact.items() if self._with_any_suffix else ():
            if (rival := self._with_any_suffix.get(_stem(symbol))) is not None:
                self.pools.merge((method, rival))

    def _claim_all(self, symbols: Sequence[str], start: int) -> None:
        methods = range(start, start + len(symbols))
        known = len(self._exact)
        bearers = list(map(self._exact.setdefault, symbols, methods))
        if len(self._exact) < known + len(symbols):
            for pair in zip(methods, bearers, strict=True):
                self.pools.merge(pair)

    def _claim(self, claims: dict[str, int], symbol: str, method: int) -> None:
        if (rival := claims.setdefault(symbol, method)) != method:
            self.pools.merge((method, rival))

    def _claim_by_name(self, source: Source, start: int) -> None:
        type_symbols = _possible_symbols(type_stems(source.assembly_name, source.type_names, source.dotnet))
        members: dict[int, list[int]] = {}
        for position, owner in enumerate(source.owners):
            members.setdefault(owner, []).append(position)
        names = sanitise_all(source.names, source.dotnet)
        for owner, positions in members.items():
            stems = [names[position] for position in positions]
            contested = _contested(stems)
            for position, stem in zip(positions, stems, strict=True):
                for type_symbol in type_symbols[owner]:
                    self._claim(self._exact, f"{type_symbol}__{stem}", start + position)
                    if stem in contested:
                        self._claim(self._with_any_suffix, f"{type_symbol}__{stem}", start + position)

    def find(self, symbols: Sequence[str]) -> Ints:
        """Return a member of the pool that claims each symbol, or NONE."""
        keys = definition_keys(symbols)
        found = list(map(self._exact.get, keys, repeat(NONE)))
        if self._with_any_suffix:
            pairs = zip(found, keys, strict=True)
            found = [self._with_any_suffix.get(_stem(key), NONE) if n == NONE else n for n, key in pairs]
        return np.array(found, np.int64)


def _stem(name: str) -> str:
    """Return a name less one numeric suffix; empty if it has none."""
    found = _SUFFIXED.fullmatch(name) if name[-1:].isdigit() else None
    return found[1] if found else ""


def _contested(stems: Sequence[str]) -> set[str]:
    """Return the names of one scope that may have been given a suffix: `F` and `F_0` of `F, F, F_0`."""
    counts = Counter(stems)
    contested: set[str] = set()
    for stem in sorted(counts, key=len) if len(counts) < len(stems) else ():
        if counts[stem] > 1 or _stem(stem) in contested:
            contested.add(stem)
    return contested


def _possible_symbols(stems: Sequence[str]) -> list[list[str]]:
    """Return every symbol that each type may have got, whatever the order of the types."""
    contested, counts = _contested(stems), Counter(stems)
    rivals = Counter(_stem(stem) for stem in contested)
    return [
        [stem, *(f"{stem}_{n}" for n in range(counts[stem] + rivals[stem] if stem in contested else 0))]
        for stem in stems
    ]
