"""Run the JIT build, or its tests, and report what ran there and cannot run in the Native AOT image.

Exits with 1 if anything is found, or if the check did not cover the run, as after a crash.
The program's output goes to stderr; stdout holds only the report."""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ilfate.base.errors import IlfateError, UsageError
from ilfate.cli import trace_source
from ilfate.cli.build_options import BUILD_HELP, add_build_options, build_from, reporting
from ilfate.cli.console import note
from ilfate.cli.output import add_output_options, chosen_format, emit

if TYPE_CHECKING:
    from ilfate.jit.monitor import JitMonitor
    from ilfate.jit.trace import Trace

TAKES_COMMAND = True
EXAMPLES = """
ilfate check . -- dotnet bin/Debug/net10.0/Shop.dll --import orders.csv
ilfate check src/Shop --save run.nettrace -- dotnet test --no-build
ilfate check src/Shop --trace one.nettrace --trace two.nettrace --json
"""
_ROWS = 20
_STDOUT, _STDERR = 1, 2


def add_trace_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trace", action="append", default=[], metavar="FILE", help="a saved .nettrace file; repeatable"
    )
    parser.add_argument(
        "--jit-reference",
        action="append",
        default=[],
        metavar="FOLDER",
        help="where the traced assemblies are now, if they have moved; repeatable",
    )


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = f"{parser.prog} [BUILD] [OPTIONS] (-- COMMAND... | --trace FILE)"
    parser.add_argument("build", nargs="?", metavar="BUILD", help=f"{BUILD_HELP}; default: here")
    add_trace_options(parser)
    parser.add_argument("--save", metavar="FILE", help="keep the command's trace, without its arguments")
    add_build_options(parser)
    add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    from ilfate.queries.check.analysis import check_traces, require_native
    from ilfate.queries.runs import load_traces, monitor_for
    from ilfate.render.build import build_title
    from ilfate.render.check import check_view

    if not args.command_line and not args.trace:
        raise UsageError("give '-- COMMAND' to run the JIT build or its tests, or --trace FILE")
    if args.save and not args.command_line:
        raise UsageError("--save keeps the trace of '-- COMMAND'")
    build = build_from(args.build, args)
    require_native(build)
    traces, monitor = load_traces(args.trace, args.jit_reference), None
    if args.command_line:
        monitor = monitor_for(build, args.command_line)
        traces += _record(monitor, args)
        # The command may have rebuilt any of its files.
        build = build_from(args.build, args)
    with reporting(build):
        result = check_traces(build, traces, monitor=monitor)
    emit(check_view(build_title(build), result), args, rows=_ROWS if sys.stdout.isatty() else None)
    if args.output or chosen_format(args) == "csv":
        for reason in result.uncovered:
            note(f"not covered: {reason}")
    return int(not result.passed)


def _record(monitor: "JitMonitor", args: argparse.Namespace) -> tuple["Trace", ...]:
    trace_source.check_outputs(args)
    with _stdout_to_stderr(), trace_source.running(monitor):
        traces = monitor.traces()
        status = trace_source.finish(monitor, args, strict=True)
    if not traces:
        raise IlfateError(f"the command ended with status {status} before anything was traced")
    return traces


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """A program that starts in this block inherits the change."""
    saved = os.dup(_STDOUT)
    try:
        os.dup2(_STDERR, _STDOUT)
        yield
    finally:
        os.dup2(saved, _STDOUT)
        os.close(saved)
