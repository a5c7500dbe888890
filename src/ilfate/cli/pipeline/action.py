"""`ilfate ci --github`: the action's inputs, and the files and commands that the runner reads."""

import argparse
import hashlib
import os
import re
import secrets
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ilfate.base.errors import InputError, UsageError
from ilfate.base.output import writing
from ilfate.base.text import inert, printable
from ilfate.cli.pipeline import steps
from ilfate.cli.pipeline.api import RefusedError
from ilfate.cli.pipeline.github import WorkflowRun, variable
from ilfate.cli.size_options import budgets_from
from ilfate.render.review import review_markdown

_LONGEST_NAME = 100


def run(args: argparse.Namespace) -> int:
    if args.baseline:
        raise UsageError("--github finds the baseline by itself, so it takes no --baseline")
    _take_inputs(args)
    workflow, budgets = WorkflowRun(), budgets_from(args)
    # The later steps of the action upload from here, and the runner empties it after the job.
    scratch = Path(tempfile.mkdtemp(prefix="ilfate-", dir=variable("RUNNER_TEMP")))
    with _commands_stopped():
        build = steps.published(args)
    with build:
        name = _slug(args.name or "-".join(filter(None, (build.name, build.rid))))
        artifact, folder = f"ilfate-baseline-{name}", Path(args.output or scratch / "report")
        # This comes first, so that neither a breach nor a damaged baseline keeps the branch from a new one.
        if workflow.writes_baseline:
            steps.save_baseline(build, scratch / steps.BASELINE)
            _set_outputs(baseline=scratch / steps.BASELINE, baseline_artifact=artifact)
        baseline = workflow.baseline(artifact, scratch)
        if not baseline.is_exact:
            _annotate("warning", baseline.note)
        review = steps.review(
            build, baseline.folder, budgets, [baseline.note], allow_new_warnings=args.allow_new_warnings
        )
        steps.write_reports(review, folder)
        text = review_markdown(review)
    _append("GITHUB_STEP_SUMMARY", text)
    _set_outputs(passed=str(review.passed).lower(), size=review.size, growth=review.growth)
    _set_outputs(folder=folder.absolute(), report_artifact=f"ilfate-report-{name}")
    for problem in review.problems:
        _annotate("warning" if review.passed else "error", problem)
    try:
        if args.comment:
            workflow.comment(name, text)
    except InputError as error:
        fork = " A fork's pull request cannot have them." * isinstance(error, RefusedError)
        _annotate("warning", f"The report is on the summary page, but not in a comment: {error}.{fork}")
    return int(not review.passed)


def _take_inputs(args: argparse.Namespace) -> None:
    """Add the action's inputs to the options. No shell has seen them."""

    def text(name: str) -> str:
        return os.environ.get(f"INPUT_{name.upper().replace('-', '_')}", "").strip()

    def says(name: str, answer: str) -> bool:
        if text(name).lower() not in ("", "true", "false"):
            raise UsageError(f"the input {name} is '{text(name)}'; write true or false")
        return text(name).lower() == answer

    words = shlex.shlex(text("arguments"), posix=True)
    # A backslash belongs to a path of Windows.
    words.whitespace_split, words.escape, words.commenters = True, "", ""
    try:
        args.command_line = [*(args.command_line or ()), *words]
    except ValueError as error:
        raise UsageError("the input arguments has a quote that is not closed; close it") from error
    args.project, args.name = args.project or text("project"), args.name or text("name")
    args.budget = [*args.budget, *filter(str.strip, text("budgets").splitlines())]
    args.budget_file = [*args.budget_file, *filter(None, [text("budget-file")])]
    args.allow_new_warnings |= says("allow-new-warnings", "true")
    args.comment &= not says("comment", "false")
    args.publish &= not says("publish", "false")


def _slug(name: str) -> str:
    """Return what can name an artifact and stand in an HTML comment. Different names stay different."""
    safe = "-".join(re.findall(r"[A-Za-z0-9._]+", name))[:_LONGEST_NAME]
    return safe if safe == name else f"{safe}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"


def _command(line: str) -> None:
    """Print a command of our own, past the guard that all other output goes through."""
    with writing("the output"):
        print(line, flush=True)


def _annotate(level: str, text: str) -> None:
    _command(f"::{level} title=ilfate::{inert(printable(text)).replace('%', '%25')}")


@contextmanager
def _commands_stopped() -> Iterator[None]:
    """The compiler prints names from the project too."""
    token = secrets.token_hex(16)
    _command(f"::stop-commands::{token}")
    try:
        yield
    finally:
        _command(f"\n::{token}::")


def _set_outputs(**values: object) -> None:
    known = {name.replace("_", "-"): value for name, value in values.items() if value is not None}
    _append("GITHUB_OUTPUT", "".join(f"{name}={printable(str(known[name]))}\n" for name in known))


def _append(name: str, text: str) -> None:
    path = Path(variable(name))
    with writing(path), path.open("ab") as file:
        file.write(text.encode())
