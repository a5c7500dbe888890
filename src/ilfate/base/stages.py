"""Work that is done once for a build. A question that needs it again hears its warnings again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import cache, wraps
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
    left_out: dict[str, str] = {}
    """The labels of those that turned out not to belong, each with the cause."""

    def __bool__(self) -> bool:
        return bool(self.files or self.warnings or self.left_out)

    def add(self, other: "Notes") -> None:
        self.warnings |= other.warnings
        self.files |= other.files
        self.left_out |= other.left_out


class Stages:
    """The results that one set of files has given so far."""

    def __init__(self, key: Callable[[], object] | None = None) -> None:
        """`key` gives what tells these files from any others. Without it nothing is stored."""
        self.cache = cache(lambda: key and Cache.open(key))
        self.results: dict[tuple[object, ...], tuple[Any, Notes | None]] = {}
        self.scope: tuple[object, ...] = ()
        self._running = [Notes()]

    def within(self, *scope: object) -> "Stages":
        """Return the stages of one of several objects of a class. Its results last as long as it does."""
        part = copy(self)
        part.results, part.scope = {}, (*self.scope, *scope)
        return part

    def in_memory(self) -> "Stages":
        """The same for an object that the files alone do not determine."""
        part = self.within()
        part.cache = cache(lambda: None)
        return part

    def forget(self, work: Any) -> None:
        """Let go of the results of one staged function."""
        for key in [key for key in self.results if key[0] is work.__wrapped__]:
            del self.results[key]

    @property
    def notes(self) -> Notes:
        """Those of the innermost work that is running; between questions, those of all so far."""
        return self._running[-1]

    def warn(self, text: str) -> None:
        self.notes.warnings[text] = None

    @contextmanager
    def noting(self) -> Iterator[Notes]:
        """Yield the notes of this block alone. They count for the work around it too."""
        self._running.append(Notes())
        try:
            yield self.notes
        finally:
            own = self._running.pop()
            self.notes.add(own)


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
            if tables := stages.cache() if is_stored else None:
                name = f"{make.__module__}.{make.__qualname__}{(stages.scope, key[1:])!a}"
                found = tables.load(name, GenericAlias(tuple, (_format_of(make), Notes | None)))
            if found is None:
                with stages.noting() as notes:
                    found = make(owner, *args, **options), notes or None
                if tables:
                    tables.store(name, found)
            stages.results[key] = found
        if found[1] is not None:
            stages.notes.add(found[1])
        result: _T = found[0]
        return result

    return once


def _format_of(make: Callable[..., object]) -> object:
    hint = make.__annotations__["return"]
    return get_type_hints(make)["return"] if isinstance(hint, str) else hint
