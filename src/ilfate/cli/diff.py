"""Show what grew between two builds, and which of your methods brought it in.

Given two .nettrace files, compare what the JIT did in two runs."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from ilfate.base.errors import InputError, UsageError
from ilfate.cli import trace_diff
from ilfate.cli.build_options import BUILD_HELP, add_build_options, build_from, reporting
from ilfate.cli.console import warn
from ilfate.cli.output import add_output_options, chosen_format, emit
from ilfate.cli.size_options import ROWS, add_size_options, budgets_from, exit_status, levels_from

if TYPE_CHECKING:
    from ilfate.build import Build
    from ilfate.queries.size.budgets import SizeBudget

EXAMPLES = """
ilfate diff baseline.zip .
ilfate diff old/ new/ --by assembly,method
ilfate diff baseline.zip . --format markdown -n 10 -o comment.md
ilfate diff baseline.zip . --budget growth=1% --allow-missing-baseline
ilfate diff before.nettrace after.nettrace
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help=BUILD_HELP)
    parser.add_argument("new", nargs="?", metavar="NEW", help="the same; default: here")
    add_size_options(parser)
    parser.add_argument("--all", action="store_true", help="the framework's changes of fate too")
    parser.add_argument(
        "--explain",
        action=argparse.BooleanOptionalAction,
        help="read the graphs for causes and fates; default: yes, unless OLD and NEW are both .mstat files",
    )
    add_build_options(parser)
    add_output_options(parser)
    parser.description = f"{__doc__}\n--symbols, --mstat, --graph and --reference apply to NEW."


def run(args: argparse.Namespace) -> int:
    if trace_diff.is_trace(args.old) or trace_diff.is_trace(args.new):
        return trace_diff.run(args, configure)
    from ilfate.build import Build
    from ilfate.builds.discovery import Overrides, find_build
    from ilfate.queries.size.diff import diff_builds
    from ilfate.render.diff import diff_view, first_cause_text

    budgets = budgets_from(args)
    if not Path(args.old).exists():
        return _without_baseline(args, budgets)
    old = Build(
        find_build(args.old, Overrides(rid=args.rid, configuration=args.configuration)),
        framework=args.all,
        strict=False,
    )
    new = build_from(args.new, args, strict=False)
    if args.new is None and Path(old.location).resolve() == Path(new.location).resolve():
        raise UsageError(f"{args.old} is the build here, so nothing can differ; give an earlier one as OLD")
    explain = _explains(args, new)
    with reporting(old, new):
        by = levels_from(args) or "assembly"
        diff = diff_builds(old, new, args.patterns, by=by, budgets=budgets, explain=explain)
    if args.output or chosen_format(args) in ("json", "csv"):
        for warning in diff.warnings:
            warn(warning)
    emit(diff_view(old, new, diff), args, rows=ROWS)
    return exit_status(diff.budgets, args, first_cause_text(diff))


def _explains(args: argparse.Namespace, new: "Build") -> bool:
    """Whoever names two mstats wants them compared, which takes a fraction of the time of their graphs."""
    from ilfate.queries.why.logs import has_graph

    if args.explain is not None:
        return bool(args.explain)
    mstats = not args.graph and all((path or "").lower().endswith(".mstat") for path in (args.old, args.new))
    if mstats and has_graph(new):
        new.warn(
            "only the two mstats were compared; pass --explain, or give the folders, for causes and fates"
        )
        return False
    return True


def _without_baseline(args: argparse.Namespace, budgets: list["SizeBudget"]) -> int:
    from ilfate.queries.size.report import measure_size
    from ilfate.render.diff import no_baseline_view

    if not args.allow_missing_baseline:
        remedy = "check the baseline's path, or pass --allow-missing-baseline"
        raise InputError(args.old, "no such file or folder", remedy)
    new = build_from(args.new, args, strict=False)
    with reporting(new):
        report = measure_size(
            new, args.patterns, by=levels_from(args), budgets=budgets, allow_missing_baseline=True
        )
    warn(f"no baseline at {args.old}, so growth is not checked")
    emit(no_baseline_view(new, report, args.old), args, rows=ROWS)
    return exit_status(report.budgets, args)
