"""`diff`, when it is given two traces."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

from ilfate.base.errors import UsageError
from ilfate.cli.console import warn
from ilfate.cli.output import emit

_ROWS = 10
_FOR_TRACES = ("old", "new", "patterns", "reference", "format", "output", "top")


def is_trace(argument: str | None) -> bool:
    if argument is None or argument.lower().endswith(".nettrace"):
        return argument is not None
    # Unlike `Path.is_file`, this takes an argument that is too long to be a path.
    if not os.path.isfile(argument):  # noqa: PTH113
        return False
    with Path(argument).open("rb") as file:
        return file.read(8) == b"Nettrace"


def run(args: argparse.Namespace, configure: Callable[[argparse.ArgumentParser], None]) -> int:
    from ilfate.jit.trace import read_trace
    from ilfate.queries.jit_diff import diff_traces
    from ilfate.render.jit_diff import trace_diff_view

    if not (is_trace(args.old) and is_trace(args.new)):
        raise UsageError("a trace can be compared only with another trace; give two .nettrace files")
    _refuse_options_for_builds(args, configure)
    old, new = (read_trace(path, references=args.reference) for path in (args.old, args.new))
    diff = diff_traces(old, new, args.patterns)
    for warning in diff.warnings:
        warn(warning)
    emit(trace_diff_view(diff), args, rows=_ROWS)
    return 0


def _refuse_options_for_builds(
    args: argparse.Namespace, configure: Callable[[argparse.ArgumentParser], None]
) -> None:
    """A budget that was ignored would seem to have passed."""
    configure(parser := argparse.ArgumentParser())
    for name, default in vars(parser.parse_args(["OLD"])).items():
        if name not in _FOR_TRACES and getattr(args, name) != default:
            remedy = (
                "use 'ilfate jit NEW --baseline OLD --budget methods=N'"
                if "budget" in name
                else "leave it out"
            )
            raise UsageError(f"--{name.replace('_', '-')} is for builds, not traces; {remedy}")
