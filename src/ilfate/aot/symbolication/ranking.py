"""The builds that a path holds, and which of them a log fits best."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ilfate.aot.build import Build
from ilfate.aot.finding.discovery import Overrides, find_builds
from ilfate.aot.finding.sites import PROJECT_SUFFIXES
from ilfate.aot.finding.tree import DiskTree, is_dsym
from ilfate.aot.manifest import Manifest, Role
from ilfate.aot.symbolication.results import RankedBuild, Symbolication, Verdict, Verification
from ilfate.aot.symbolication.scanner import WrongBuildError
from ilfate.aot.symbolication.session import Options, OutsideImageError, Symbolicator
from ilfate.base.errors import InputError
from ilfate.base.files import StrPath
from ilfate.base.progress import progress
from ilfate.formats.native.open import architectures


def candidate_builds(path: StrPath, overrides: Overrides) -> tuple[list[Build], list[str]]:
    """Return each build in a folder and in its zips, and a warning for each zip that holds none."""
    manifests: list[Manifest] = []
    errors: dict[StrPath, InputError] = {}
    for place in (path, *_archives(Path(path))):
        try:
            manifests += find_builds(place, overrides)
        except InputError as error:
            errors[place] = error
    if not manifests:
        raise errors[path]
    errors.pop(path, None)
    builds = [Build(each, strict=False) for manifest in manifests for each in _by_architecture(manifest)]
    return builds, [f"ignored {error}" for error in errors.values()]


def _archives(folder: Path) -> Iterator[Path]:
    """A zip in a project's folder is a baseline or a release, not that project's build."""
    if folder.is_dir() and not is_dsym(folder.name):
        tree = DiskTree()
        if not any(name.lower().endswith(PROJECT_SUFFIXES) for name in tree.listing(folder).files):
            for below in tree.walk(folder):
                yield from (
                    Path(below, name) for name in tree.listing(below).files if name.lower().endswith(".zip")
                )


def _by_architecture(manifest: Manifest) -> list[Manifest]:
    """A universal binary is a build for each architecture, and the log will show which one ran."""
    file = manifest.files.get(Role.IMAGE) or manifest.files.get(Role.SYMBOLS)
    found = [] if file is None or manifest.rid else architectures(file.buffer)
    if len(found) < 2:
        return [manifest]
    return [replace(manifest, rid=f"osx-{name}", location=f"{manifest.location} ({name})") for name in found]


def best_fit(builds: Sequence[Build], log: bytes, options: Options) -> tuple[Build, Symbolication]:
    """Return the log as the build that it fits best has it, with the ranking of them all."""
    trials: list[tuple[tuple[int, ...], Build, Symbolication]] = []
    refusals: list[tuple[Build, InputError]] = []
    with progress("Trying each build", len(builds)) as advance:
        for build in builds:
            try:
                session = Symbolicator(build, options)
                result = session.result(*session.feed(log, final=True))
                trials.append((session.rank, build, result))
            except InputError as error:
                refusals.append((build, error))
            advance(1)
    if not trials:
        raise refusals[0][1]
    if len(builds) == 1:
        return trials[0][1:]
    trials.sort(key=lambda trial: trial[0])
    rank, build, best = trials[0]
    ranking = [RankedBuild(result.build, result.verification, len(result.frames)) for _, _, result in trials]
    ranking += [RankedBuild(refused.location, _refusal(error), 0) for refused, error in refusals]
    if not best.frames and (wrong := [error for _, error in refusals if isinstance(error, WrongBuildError)]):
        raise wrong[0]
    rivals = [other.build for its, _, other in trials[1:] if its == rank and other.output != best.output]
    warnings = [f"the log fits {' and '.join(rivals)} as well, with other answers"] if rivals else []
    return build, replace(best, ranking=tuple(ranking), warnings=(*best.warnings, *warnings))


def _refusal(error: InputError) -> Verification:
    if isinstance(error, WrongBuildError):
        return Verification(Verdict.CONTRADICTED, f"the log {error.cause}")
    if isinstance(error, OutsideImageError):
        return Verification(Verdict.CONTRADICTED, error.cause)
    return Verification(Verdict.UNVERIFIED, f"cannot be read: {error}")


def symbolicate(
    build: Build | StrPath,
    log: str | bytes,
    *,
    base: int | None = None,
    exact: bool = False,
    module: str | None = None,
) -> Symbolication:
    """Return a log with the frames of a Native AOT build named. `log` is its contents, not a path.

    Given a folder of several builds or zips, it uses the one that fits best. `base` is where the
    image was loaded; with it, bare addresses are frames, which are taken for return addresses unless
    `exact`. `module` is the name that the binary ran under, if it was renamed.

    Raises `InputError` if the log carries the id of another build.
    """
    builds, warnings = ([build], []) if isinstance(build, Build) else candidate_builds(build, Overrides())
    data = log.encode("utf-8", "surrogateescape") if isinstance(log, str) else log
    chosen, result = best_fit(builds, data, Options(base, exact, module))
    return replace(result, warnings=(*warnings, *chosen.warnings, *result.warnings))
