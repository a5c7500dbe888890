"""The methods of several assemblies under one numbering."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import TypeVar

import numpy as np
from msgspec import Struct

from ilfate.base.arrays import Bools, Groups, Ints, picked
from ilfate.base.buffer import Buffer
from ilfate.index.sources import Source
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.matching import Named
from ilfate.managed.patterns import Pattern

_T = TypeVar("_T")


class Outline(Struct):
    """Enough of each source to number its methods, and to pass it over in a search, without opening it."""

    assemblies: list[str]
    counts: list[int]
    names: Buffer | None = None
    """Those of its types and methods."""
    name_starts: list[int] = []

    @classmethod
    def of(cls, sources: Sequence[Source], *, with_names: bool = False) -> "Outline":
        outline = cls([source.assembly_name for source in sources], list(map(len, sources)))
        if with_names:
            parts = [
                "\0".join({*each.type_names, *each.names}).encode("utf-8", "replace") for each in sources
            ]
            outline.names = Buffer(b"".join(parts), "the names")
            outline.name_starts = list(accumulate(map(len, parts), initial=0))
        return outline

    def may_hold(self, slot: int, pattern: Pattern) -> bool:
        if not pattern.matches_assembly(self.assemblies[slot]):
            return False
        names, bounds = self.names, self.name_starts[slot : slot + 2]
        return names is None or all(names.find(word.encode(), *bounds) is not None for word in pattern.words)


class Catalog:
    """Methods are numbered from 0, in source order. With an outline, a source is opened only when needed."""

    def __init__(self, sources: Sequence[Source], outline: Outline | None = None) -> None:
        self.sources, self._outline = sources, outline or Outline.of(sources)
        self.assemblies = self._outline.assemblies
        self.starts = list(accumulate(self._outline.counts, initial=0))
        self._named: dict[str | None, list[tuple[Source, int]]] = {}

    def __len__(self) -> int:
        return self.starts[-1]

    def placed(self, pattern: Pattern | None = None) -> list[tuple[Source, int]]:
        """Return each source, or each in which a pattern may match, with the number of its first method."""
        slots = (n for n in range(len(self.sources)) if pattern is None or self._outline.may_hold(n, pattern))
        return [(self.sources[slot], self.starts[slot]) for slot in slots]

    def named(self, assembly_name: str | None) -> Sequence[tuple[Source, int]]:
        if assembly_name not in self._named:
            slots = (slot for slot, name in enumerate(self.assemblies) if name == assembly_name)
            self._named[assembly_name] = [(self.sources[slot], self.starts[slot]) for slot in slots]
        return self._named[assembly_name]

    @property
    def has_il(self) -> Bools:
        return np.concatenate([np.empty(0, np.bool_), *(source.has_il for source in self.sources)])

    def locate(self, method: int) -> tuple[Source, int]:
        slot = bisect_right(self.starts, method) - 1
        return self.sources[slot], method - self.starts[slot]

    def slots(self, methods: Ints) -> Ints:
        """Return the place in `sources` of each method's source."""
        return np.searchsorted(self.starts, methods, side="right") - 1

    def identity(self, method: int) -> MethodIdentity:
        source, position = self.locate(method)
        return source.identity(position)

    def column(self, methods: Ints, read: Callable[[Source, Ints], Iterable[_T]]) -> list[_T]:
        """Return something of each of many methods. `read` gives it for some positions in one source."""
        by_source, found = Groups(self.slots(methods), len(self.sources)), list[_T]()
        for slot in np.flatnonzero(by_source.sizes).tolist():
            found += read(self.sources[slot], methods[by_source[slot]] - self.starts[slot])
        return picked(found, np.argsort(by_source.rows))

    def display_names(self, methods: Ints) -> list[str]:
        return self.column(methods, lambda source, positions: source.display_names(positions))

    def by_token(self, assembly_name: str | None, token: int) -> int | None:
        for source, start in self.named(assembly_name):
            if (position := source.position(token)) is not None:
                return start + position
        return None

    def group(self, declared: Named) -> list[int]:
        placed = self.named(declared.assembly)
        return [start + n for source, start in placed for n in source.group(declared.type, declared.name)]

    def candidates(self, declared: Named) -> list[int]:
        """Return the methods that `declared` can be. A token, which only ReadyToRun gives, settles it."""
        if isinstance(declared, MethodIdentity) and declared.token is not None:
            found = self.by_token(declared.assembly, declared.token)
            return [] if found is None else [found]
        return [
            start + n for source, start in self.named(declared.assembly) for n in source.candidates(declared)
        ]

    def namesakes(self, method: MethodIdentity) -> list[int]:
        """Return the methods of this name and signature. The token may be another build's: it is ignored."""
        return self.candidates(MethodIdentity(method.assembly, method.type, method.name, method.signature))

    def select(self, pattern: Pattern) -> list[int]:
        return [
            start + position for source, start in self.placed(pattern) for position in source.select(pattern)
        ]
