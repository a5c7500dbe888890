"""The builds that a path holds, and which of them a log fits best."""

import gc
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError, os_error
from ilfate.base.files import DiskFile, StrPath
from ilfate.base.progress import progress
from ilfate.build import Build, question
from ilfate.builds.discovery import Overrides, find_builds
from ilfate.builds.folders import DiskTree, is_dsym
from ilfate.builds.manifest import Manifest, Role
from ilfate.builds.sites import PROJECT_SUFFIXES
from ilfate.formats.binaries import architectures
from ilfate.formats.native.core import CoreFile, is_core
from ilfate.queries.symbolicate.results import RankedBuild, Symbolication, Verdict
from ilfate.queries.symbolicate.rewriting import LogCodec
from ilfate.queries.symbolicate.scanner import WrongBuildError
from ilfate.queries.symbolicate.session import Options, OutsideImageError, Symbolicator

if TYPE_CHECKING:
    from ilfate.queries.symbolicate.cores import CoreReader

_HEAD = 64
_NO_BUILD = ("no Native AOT", "no published build", "no build for")


class Candidates:
    """The builds in a folder and in its zips. Each is given out once, so that its memory can be freed."""

    def __init__(self, source: Build | StrPath, overrides: Overrides) -> None:
        self._overrides = overrides
        self._found = deque([source] if isinstance(source, Build) else [])
        self._places = deque([] if isinstance(source, Build) else [source, *_archives(Path(source))])
        self.errors: list[InputError] = []
        if not self._find(2):
            raise (self.unread or self.errors)[0]
        self.only = self._found[0] if len(self._found) == 1 and not self.unread else None
        """The build, if there is nothing to rank."""

    def __iter__(self) -> Iterator[Build]:
        while self._find(1):
            yield self._found.popleft()

    def _find(self, count: int) -> int:
        while self._places and len(self._found) < count:
            try:
                for manifest in find_builds(self._places.popleft(), self._overrides):
                    self._found += (Build(each, strict=False) for each in _by_architecture(manifest))
            except InputError as error:
                self.errors.append(_detached(error))
        return len(self._found)

    @property
    def unread(self) -> list[InputError]:
        """The errors that may hide a build, unlike those that say that a place has none."""
        return [error for error in self.errors if not error.cause.startswith(_NO_BUILD)]

    def with_warnings(self, result: Symbolication, *more: str) -> Symbolication:
        unread = self.unread
        ignored = (f"ignored {e}" for e in self.errors if e in unread or e.file.lower().endswith(".zip"))
        return replace(result, warnings=(*ignored, *result.warnings, *more))


def _detached(error: InputError) -> InputError:
    """A traceback would keep the whole build alive."""
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)


def _archives(folder: Path) -> Iterator[Path]:
    """A zip in a project's folder is a baseline or a release, not that project's build."""
    if folder.is_dir() and not is_dsym(folder.name):
        tree = DiskTree()
        if not any(name.lower().endswith(PROJECT_SUFFIXES) for name in tree.listing(folder).files):
            files = (Path(below, name) for below in tree.walk(folder) for name in tree.listing(below).files)
            yield from (file for file in files if file.suffix.lower() == ".zip")


def _by_architecture(manifest: Manifest) -> list[Manifest]:
    """A universal binary is a build for each architecture, and the log will show which one ran."""
    file = manifest.files.get(Role.IMAGE) or manifest.files.get(Role.SYMBOLS)
    found = [] if file is None or manifest.rid else architectures(file.buffer)
    if len(found) < 2:
        return [manifest]
    return [replace(manifest, rid=f"osx-{name}", location=f"{manifest.location} ({name})") for name in found]


def best_fit(candidates: Candidates, log: bytes | CoreFile, options: Options) -> tuple[Build, Symbolication]:
    """Return the log as the build that it fits best has it, with the ranking of them all."""
    if candidates.only:
        return candidates.only, candidates.with_warnings(_trial(candidates.only, log, options)[1])
    # A log that is not text is no build's fault.
    if isinstance(log, bytes):
        LogCodec(options.log_name).lines(log, final=True)
    best: tuple[tuple[int, ...], bool, Build, Symbolication] | None = None
    trials: list[tuple[tuple[int, ...], int, RankedBuild]] = []
    refusals: list[tuple[str, InputError]] = []
    with progress("Trying each build") as advance:
        for build in candidates:
            # A build's parts refer to one another, so only the collector frees the one before.
            gc.collect()
            try:
                session, result = _trial(build, log, options)
            except InputError as error:
                refusals.append((build.location, _detached(error)))
                if not isinstance(error, WrongBuildError | OutsideImageError):
                    candidates.errors.append(error)
            else:
                ranked = RankedBuild(build.location, result.verdict, result.reason, len(result.frames))
                trials.append((session.rank, hash(result.output), ranked))
                if best is None or session.rank < best[0]:
                    best = session.rank, session.proven, build, result
                del session
            advance(1)
    if (unread := candidates.unread) and not (best and best[1]):
        cause = f"{unread[0].cause}, and this may be the build that crashed"
        raise InputError(unread[0].file, cause, f"{unread[0].remedy}, or give one build")
    wrong = [error for _, error in refusals if isinstance(error, WrongBuildError)]
    if best is None or (wrong and not best[1] and not best[3].frames):
        raise wrong[0] if wrong else refusals[0][1]
    rank, _, build, result = best
    ranking = [ranked for *_, ranked in sorted(trials, key=lambda trial: trial[0])]
    ranking += [RankedBuild(location, *_refusal(error)) for location, error in refusals]
    rivals = [
        other.location for its, output, other in trials if its == rank and output != hash(result.output)
    ]
    warnings = [f"the log fits {' and '.join(rivals)} as well, with other answers"] if rivals else []
    return build, candidates.with_warnings(replace(result, builds=tuple(ranking)), *warnings)


def core_at(path: StrPath) -> CoreFile | None:
    """Return None unless this is a core dump. A pipe is left unread."""
    # A log may be growing, which `DiskFile` would refuse.
    try:
        if not Path(path).is_file():
            return None
        with Path(path).open("rb", buffering=0) as stream:
            start = stream.read(_HEAD)
            stream.seek(0)
    except OSError as error:
        raise os_error(path, error, "check the path and its permissions") from error
    return CoreFile(DiskFile(path).buffer) if is_core(start) else None


def _trial(
    build: Build, log: bytes | CoreFile, options: Options
) -> "tuple[Symbolicator | CoreReader, Symbolication]":
    if isinstance(log, CoreFile):
        from ilfate.queries.symbolicate.cores import CoreReader

        reader = CoreReader(build, log, options)
        return reader, reader.result()
    session = Symbolicator(build, options)
    return session, session.result(*session.feed(log, final=True))


def _refusal(error: InputError) -> tuple[Verdict, str]:
    if isinstance(error, WrongBuildError):
        return Verdict.CONTRADICTED, f"the log {error.cause}"
    if isinstance(error, OutsideImageError):
        return Verdict.CONTRADICTED, error.cause
    return Verdict.UNVERIFIED, f"cannot be read: {error}"


@question
def symbolicate(
    build: Build | StrPath,
    log: str | bytes | Path,
    *,
    base: int | None = None,
    exact: bool = False,
    module: str | None = None,
    context: bool = False,
    all_frames: bool = False,
) -> Symbolication:
    """Return a log, a profile or a Linux core dump with the frames of a Native AOT build named.

    A `str` or `bytes` is the contents, and a `Path` is a file. Of a core's file only a few pages are read.

    Given a folder of several builds or zips, it uses the one that fits best. `base` is where the
    image was loaded; with it, bare addresses are frames, which are taken for return addresses unless
    `exact`. `module` is the name that the binary ran under, if it was renamed. `context` adds the source
    around the user's frames, and `all_frames` keeps in `output` those that the runtime would hide.

    A trace that contradicts the build is left as it is. Raises `InputError` if the log is not text or
    carries the id of another build, or if a build that may be the right one cannot be read.
    """
    name = str(log) if isinstance(log, Path) else "the log"
    options = Options(base, exact, module, name, context=context, all_frames=all_frames)
    return best_fit(Candidates(build, Overrides()), _contents(log), options)[1]


def _contents(log: str | bytes | Path) -> bytes | CoreFile:
    if isinstance(log, Path):
        return core_at(log) or bytes(DiskFile(log).buffer.view)
    if isinstance(log, str):
        return log.encode("utf-8", "surrogateescape")
    return CoreFile(Buffer(log, "the core")) if is_core(log) else log
