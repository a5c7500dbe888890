"""Publish, compare the size and the warnings with a baseline, apply budgets, and write the reports.

Exits with 1 if a budget is exceeded or a warning is new."""

import argparse
from pathlib import Path

from ilfate.base.errors import InputError, UsageError
from ilfate.cli.size_options import budgets_from

TAKES_COMMAND = True
EXAMPLES = """
ilfate ci src/Shop -o main -- -r linux-x64         # on the base branch
ilfate ci src/Shop --baseline main/baseline --budget growth=1% -- -r linux-x64
ilfate ci out/Shop --no-publish --budget max=25mb
ilfate ci --github                                 # what the GitHub Action runs
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = f"{parser.prog} [PROJECT] [OPTIONS] [-- ARGUMENTS of dotnet publish]"
    add = parser.add_argument
    add("project", nargs="?", metavar="PROJECT", help="the project or its folder; default: here")
    add("--no-publish", dest="publish", action="store_false", help="PROJECT is a build that is there already")
    add("-o", "--output", metavar="FOLDER", help="for the reports and the next baseline; default: ilfate-ci")
    add("--baseline", metavar="FOLDER", help="the folder 'baseline' that a run on the base branch wrote")
    add("--allow-missing-baseline", action="store_true", help="with no baseline, skip the comparison")
    add("--budget", action="append", default=[], help="[SCOPE:]max=25mb,growth=1%%; repeatable")
    add("--budget-file", action="append", default=[], metavar="FILE", help="budgets in TOML")
    add("--allow-new-warnings", action="store_true", help="report new warnings, but do not fail")
    add = parser.add_argument_group("in GitHub Actions").add_argument
    add("--github", action="store_true", help="find the baseline, and write the summary and the comment")
    add("--no-comment", dest="comment", action="store_false", help="leave the pull request alone")
    add("--name", help="what tells this build from the repository's others; default: its name and RID")


def run(args: argparse.Namespace) -> int:
    from ilfate.cli.pipeline import action, steps
    from ilfate.queries.size.budgets import require_baseline

    if args.github:
        return action.run(args)
    if args.name or not args.comment:
        raise UsageError("--name and --no-comment go with --github")
    budgets, folder = budgets_from(args), Path(args.output or "ilfate-ci")
    baseline = None if args.baseline is None else Path(args.baseline)
    if baseline and baseline.resolve() == (folder / steps.BASELINE).resolve():
        raise InputError(baseline, "this run would overwrite it", "move it, or give -o another folder")
    if baseline and not baseline.exists():
        if not args.allow_missing_baseline:
            raise InputError(baseline, "no such folder", "check the path, or pass --allow-missing-baseline")
        baseline = None
    if baseline:
        steps.require_sizes(baseline)
    elif not args.allow_missing_baseline:
        require_baseline(budgets)
    notes = [] if baseline else ["There is no baseline, so growth and new warnings are not checked."]
    with steps.published(args) as build:
        steps.save_baseline(build, folder / steps.BASELINE)
        review = steps.review(build, baseline, budgets, notes, allow_new_warnings=args.allow_new_warnings)
        steps.write_reports(review, folder)
    return int(not review.passed)
