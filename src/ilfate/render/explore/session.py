"""The builds that are being explored, the one thread that may ask about them, and noticing a new publish."""

import asyncio
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from ilfate.base.files import StrPath
from ilfate.base.progress import Progress, watching
from ilfate.build import Build
from ilfate.render.build import build_title

if TYPE_CHECKING:
    from ilfate.queries.warnings.results import WarningReport

_T = TypeVar("_T")
Stamps: TypeAlias = dict[Path, tuple[int, int, int] | None]


class Builds:
    """One state of the build and its baseline. A reload makes another."""

    def __init__(self, build: Build, baseline: Build | None = None, log: StrPath | None = None) -> None:
        """`log` is the output of a publish, for a build that did not keep its warnings."""
        self.build, self.baseline, self._log, self.title = build, baseline, log, build_title(build)

    @cached_property
    def warnings(self) -> "WarningReport":
        from ilfate.queries.warnings.analysis import list_warnings

        return list_warnings(self.build, log=self._log, chains=True)

    @property
    def paths(self) -> set[Path]:
        """With the publish folder, whose time shows a file that is new."""
        builds = filter(None, (self.build, self.baseline))
        paths: list[StrPath] = [
            path for each in builds for path in (*each.manifest.paths, Path(each.location))
        ]
        return {Path(path).absolute() for path in (*paths, self._log) if path}


class Asker:
    """A build is not safe to share between threads, so questions wait for one another."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "ilfate-explore")
        self._is_closed = False
        self.progress: Progress | None = None

    async def ask(self, question: Callable[[], _T]) -> _T:
        """Cancelling the task that waits here cancels the work."""
        dropped = threading.Event()

        def answer() -> _T:
            with watching(self._hear, lambda: self._is_closed or dropped.is_set()):
                return question()

        try:
            return await asyncio.wrap_future(self._thread.submit(answer))
        finally:
            dropped.set()

    def _hear(self, progress: Progress | None) -> None:
        self.progress = progress

    def close(self) -> None:
        self._is_closed = True
        self._thread.shutdown(wait=False, cancel_futures=True)


class Watch:
    """A publish writes its files over some time, so a change counts only once they are still again."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._loaded = self._seen = _stamps(paths)
        self.is_stale = False
        """Set it when a question finds that a file has changed."""

    def add(self, paths: Iterable[Path]) -> None:
        """Earlier paths stay, since a file that is gone for now may come back."""
        self._loaded = self._seen = self._loaded | _stamps(set(paths) - set(self._loaded))

    def has_settled_anew(self) -> bool:
        before, self._seen = self._seen, _stamps(self._loaded)
        if self._seen != before or (self._seen == self._loaded and not self.is_stale):
            return False
        self._loaded, self.is_stale = self._seen, False
        return True


def _stamps(paths: Iterable[Path]) -> Stamps:
    stamps: Stamps = {}
    for path in paths:
        try:
            found = path.stat()
            stamps[path] = found.st_size, found.st_mtime_ns, found.st_ctime_ns
        except OSError:
            stamps[path] = None
    return stamps
