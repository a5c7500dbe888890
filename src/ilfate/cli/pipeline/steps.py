"""The steps that are the same in every CI service."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from ilfate.base.errors import IlfateError, InputError, UsageError
from ilfate.base.output import writing
from ilfate.build import Build, open_build
from ilfate.builds.publishing import publish
from ilfate.cli.build_options import reporting
from ilfate.cli.console import note, screen_of, warn
from ilfate.cli.output import joined, write
from ilfate.queries.baselines import write_baseline
from ilfate.queries.pack import pack
from ilfate.queries.size.budgets import SizeBudget
from ilfate.queries.size.diff import SizeDiff, diff_builds
from ilfate.queries.size.report import SizeReport, measure_size
from ilfate.queries.warnings.analysis import list_warnings
from ilfate.queries.warnings.origins import warnings_of
from ilfate.render.report.page import write_report
from ilfate.render.review import Review, review_blocks, review_markdown
from ilfate.render.terminal import text_lines
from ilfate.render.warnings import sarif

BASELINE, SIZES, WARNINGS = "baseline", "sizes.zip", "warnings.json"


def published(args: argparse.Namespace) -> Build:
    """Publish the project, unless that was done before, and open the build."""
    if not args.publish:
        if args.command_line:
            raise UsageError("without a publish, there is no use for arguments of dotnet publish")
        return open_build(args.project or ".", strict=False)
    done = publish([*filter(None, [args.project]), *(args.command_line or ())])
    if done.status:
        raise IlfateError(f"dotnet publish failed with status {done.status}; its errors are above")
    if len(done.folders) != 1:
        cause = f"{len(done.folders) or 'no'} programs were compiled, trimmed or bundled"
        raise InputError(args.project or ".", cause, "name the project of one program")
    return open_build(done.folders[0], strict=False)


def _has_warnings(build: Build) -> bool:
    return warnings_of(build, None) is not None


def _make_room(folder: Path, *names: str) -> None:
    """A file that this run does not write must not be left from an earlier one."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            (folder / name).unlink(missing_ok=True)


def save_baseline(build: Build, folder: Path) -> None:
    _make_room(folder, WARNINGS)
    pack(build, folder / SIZES, only="sizes")
    if _has_warnings(build):
        write_baseline(folder / WARNINGS, "warnings", list_warnings(build).keys)


def require_sizes(baseline: Path) -> None:
    if not (baseline / SIZES).is_file():
        raise InputError(baseline, f"it holds no {SIZES}", f"give the folder '{BASELINE}' of an earlier run")


def review(
    build: Build,
    baseline: Path | None,
    budgets: Sequence[SizeBudget],
    notes: Sequence[str],
    *,
    allow_new_warnings: bool,
) -> Review:
    """Compare a build with a baseline, if there is one. `notes` say where that came from."""
    old = open_build(baseline / SIZES, strict=False) if baseline else None
    known = baseline / WARNINGS if baseline and (baseline / WARNINGS).exists() else None
    sizes: SizeDiff | SizeReport
    with reporting(build):
        if old:
            sizes = diff_builds(old, build, budgets=budgets)
        else:
            sizes = measure_size(build, budgets=budgets, allow_missing_baseline=True)
        warnings = list_warnings(build, baseline=known) if _has_warnings(build) else None
    if warnings is None:
        if known and not allow_new_warnings:
            cause = "it kept no list of warnings to compare with the baseline's"
            raise InputError(build.location, cause, "publish with 'ilfate publish', or allow new warnings")
        notes = [*notes, "This build kept no list of warnings, so they are not compared."]
    elif old and not known:
        notes = [*notes, "The baseline has no list of warnings, so none counts as new."]
    return Review(old, build, sizes, warnings, tuple(notes), allow_new_warnings)


def write_reports(review: Review, folder: Path) -> None:
    """Print the review, and write it to a folder for people and for code scanning."""
    write(joined(text_lines(review_blocks(review), screen_of(sys.stdout))), None)
    _make_room(folder, "warnings.sarif", "report.html")
    write([review_markdown(review)], str(folder / "summary.md"))
    if review.warnings is not None:
        write([msgspec.json.encode(sarif(review.warnings)).decode(), "\n"], str(folder / "warnings.sarif"))
    try:
        write_report(review.new, folder / "report.html", baseline=review.old)
    except InputError as error:
        # The verdict does not rest on the page.
        warn(f"no report.html: {error}")
    note(f"the reports are in {folder}")
