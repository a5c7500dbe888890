"""Work that is done once for a build. A question that needs it again hears its warnings again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, wraps
from types import GenericAlias
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, get_type_hints

from msgspec import Struct

from ilfate.base.cache import Cache

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Owner = TypeVar("_Owner", bound="HasStages")


class Notes(Struct):
    """What some work has to say beside its result. Each dictionary is a set that keeps its order."""

    warnings: dict[str, None] = {}
    files: dict[str, None] = {}
    """The labels of the files that it rests on."""

    def add(self, other: "Notes") -> None:
        self.warnings |= other.warnings
        self.files |= other.files


class Stages:
    """The results that one set of files has given so far."""

    def __init__(self, key: Callable[[], object] | None = None) -> None:
        """`key` gives what tells these files from any others. Without it nothing is stored."""
        self._key = key
        self.results: dict[object, tuple[Any, Notes]] = {}
        self.notes = Notes()
        """Those of the innermost work that is running; between questions, those of all so far."""

    @cached_property
    def cache(self) -> Cache | None:
        return self._key and Cache.open(self._key)

    def warn(self, text: str) -> None:
        self.notes.warnings[text] = None

    @contextmanager
    def noting(self) -> Iterator[Notes]:
        """Yield the notes of this block alone. They count for the work around it too."""
        outer, self.notes = self.notes, Notes()
        try:
            yield self.notes
        finally:
            outer.add(self.notes)
            self.notes = outer


class HasStages(Protocol):
    @property
    def stages(self) -> Stages: ...


def stage(make: Callable[Concatenate[_Owner, _P], _T]) -> Callable[Concatenate[_Owner, _P], _T]:
    """Keep a result while the build is open. The first argument leads to the build; the rest are its key."""
    return _once(make, is_stored=False)


def stored(make: Callable[Concatenate[_Owner, _P], _T]) -> Callable[Concatenate[_Owner, _P], _T]:
    """The same for a table, which the cache keeps too. Its annotation is its format, and it is read-only."""
    return _once(make, is_stored=True)


def _once(
    make: Callable[Concatenate[_Owner, _P], _T], *, is_stored: bool
) -> Callable[Concatenate[_Owner, _P], _T]:
    @wraps(make)
    def once(owner: _Owner, /, *args: _P.args, **options: _P.kwargs) -> _T:
        stages, key = owner.stages, (make, args, *options.items())
        found = stages.results.get(key)
        if found is None:
            if cache := stages.cache if is_stored else None:
                name = f"{make.__module__}.{make.__qualname__}{key[1:]!a}"
                found = cache.load(name, GenericAlias(tuple, (get_type_hints(make)["return"], Notes)))
            if found is None:
                with stages.noting() as notes:
                    found = make(owner, *args, **options), notes
                if cache:
                    cache.store(name, found)
            stages.results[key] = found
        stages.notes.add(found[1])
        result: _T = found[0]
        return result

    return once
