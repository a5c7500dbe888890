"""The real saving of each property, from publishing again in a folder of its own."""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ilfate.backends.sizes import file_size
from ilfate.base.errors import InputError
from ilfate.base.files import StrPath
from ilfate.base.progress import progress
from ilfate.build import Build, open_build, question
from ilfate.builds import publishing
from ilfate.builds.sites import PROJECT_SUFFIXES
from ilfate.queries.size.advice import ranked
from ilfate.queries.size.report import SizeReport

_TOLERANCE = 0.01


@question
def measure_advice(
    build: Build, report: SizeReport, *, project: StrPath | None = None, arguments: Sequence[str] = ()
) -> SizeReport:
    """Return the report with what each property really saves, alone and together.

    `arguments` are those of `dotnet publish` that the build was made with, other than its target.
    """
    properties = [each.property for each in report.advice if each.kind == "property"]
    trials = [(), *((each,) for each in properties), *[tuple(properties)] * (len(properties) > 1)]
    command = [
        publishing.find_dotnet(),
        "publish",
        str(_project_of(build, project)),
        *_options(build),
        *arguments,
    ]
    sizes = []
    with progress("Publishing with each property", len(trials)) as advance:
        for trial in trials if properties else ():
            sizes.append(_published_size(build, [*command, *(f"-p:{each}" for each in trial)], trial))
            advance(1)
    if not sizes:
        return report
    if abs(sizes[0] - (report.file_size or sizes[0])) > _TOLERANCE * sizes[0]:
        cause = f"the project now publishes to {sizes[0]:,} bytes, and the savings are from that"
        build.warn(f"{cause}; publish again, or put the same arguments after --")
    savings = {each: sizes[0] - size for each, size in zip(properties, sizes[1:], strict=False)}
    advice = ranked(replace(each, measured=savings.get(each.property)) for each in report.advice)
    return replace(report, advice=advice, measured_together=sizes[0] - sizes[-1])


def _project_of(build: Build, given: StrPath | None) -> Path:
    starts = [Path(each).absolute() for each in (given, build.location) if each]
    for place in (place for start in starts for place in (start, *start.parents)):
        found = [
            each
            for each in (place.iterdir() if place.is_dir() else [place])
            if each.suffix in PROJECT_SUFFIXES
        ]
        if named := [each for each in found if each.stem == build.name or len(found) == 1]:
            return named[0]
    raise InputError(
        build.location, "no project lies above it, and --measure publishes again", "give the project as BUILD"
    )


def _options(build: Build) -> list[str]:
    manifest, deployment = build.manifest, build.manifest.deployment
    given = {"-r": build.rid, "-c": manifest.configuration, "-f": manifest.target_framework}
    options = [
        part for flag, value in given.items() if value and value != "browser-wasm" for part in (flag, value)
    ]
    if deployment is None:
        # Unlike PublishAot itself, this does not reach the libraries that the project references.
        defaults = Path(publishing.__file__).with_name("aot_by_default.targets")
        return [
            *options,
            f"-p:BeforeTargetFrameworkInferenceTargets={publishing.msbuild_escaped(str(defaults))}",
        ]
    kinds = {
        "PublishTrimmed": deployment.is_trimmed,
        "PublishSingleFile": deployment.form == "single_file",
        "PublishReadyToRun": deployment.is_precompiled and deployment.is_trimmed,
    }
    return [
        *options,
        "-p:PublishAot=false",
        *(f"-p:{name}=true" for name, is_set in kinds.items() if is_set and deployment.form != "blazor"),
    ]


def _published_size(build: Build, command: list[str], trial: Sequence[str]) -> int:
    with tempfile.TemporaryDirectory(prefix="ilfate-") as folder:
        output = Path(folder, "published")
        places = ["--artifacts-path", str(Path(folder, "work")), "-o", str(output), "--disable-build-servers"]
        done = subprocess.run(
            [*command, *places], capture_output=True, encoding="utf-8", errors="replace", check=False
        )
        if done.returncode:
            error = next(
                (line.strip() for line in (done.stdout + done.stderr).splitlines() if "error" in line),
                "it failed",
            )
            raise InputError(
                command[2],
                f"cannot be published with {' and '.join(trial) or 'its own settings'} ({error})",
                "try that by hand",
            )
        image = build.files.get("image")
        copy = output / Path(image).name if image else output
        with open_build(copy if copy.exists() else output, strict=False) as published:
            return file_size(published) or 0
