"""Run the JIT build, or its tests, and report what ran there and cannot run when published.

The verdict is passed, broken or unproven, and only the first exits with 0.
The program's output goes to stderr; stdout holds only the report."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import nullcontext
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
ilfate check . --run-published -- dotnet run --no-build -- list
ilfate check src/Shop --save run.nettrace -- dotnet test --no-build
ilfate check src/Shop --trace one.nettrace --trace two.nettrace --json
"""
_ROWS = 20
_STDERR = 2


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
    parser.add_argument(
        "--run-published",
        action="store_true",
        help="then run the published program the same way, and compare",
    )
    parser.add_argument(
        "--log", metavar="FILE", help="the output of dotnet publish, if the build kept no warnings"
    )
    add_baseline_options(parser)
    add_build_options(parser)
    add_output_options(parser)


def add_baseline_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--baseline", metavar="FILE", help="accept the items of this file, and fail only on others"
    )
    parser.add_argument(
        "--update-baseline", action="store_true", help="write all of today's items to that file"
    )


def given_baseline(args: argparse.Namespace) -> str | None:
    if args.update_baseline and not args.baseline:
        raise UsageError("--update-baseline needs --baseline FILE")
    return None if args.update_baseline else args.baseline


def update_baseline(args: argparse.Namespace, command: str, keys: Sequence[str]) -> None:
    from ilfate.base.text import plural
    from ilfate.queries.baselines import write_baseline

    if args.update_baseline:
        write_baseline(args.baseline, command, keys)
        note(f"{args.baseline} now accepts {plural(len(keys), 'item')}")


def run(args: argparse.Namespace) -> int:
    from msgspec.structs import replace

    from ilfate.queries.baselines import Accepted
    from ilfate.queries.check.analysis import check_traces, require_checkable
    from ilfate.queries.check.published import Rehearsal
    from ilfate.queries.runs import load_traces, monitor_for
    from ilfate.render.build import build_title
    from ilfate.render.check import check_view

    if not args.command_line and not args.trace:
        raise UsageError("give '-- COMMAND' to run the JIT build or its tests, or --trace FILE")
    if (args.save or args.run_published) and not args.command_line:
        raise UsageError("--save and --run-published need '-- COMMAND'")
    build, baseline = build_from(args.build, args), given_baseline(args)
    require_checkable(build)
    # A bad file is refused before the program runs.
    Accepted(baseline, "check")
    traces, monitor = load_traces(args.trace, args.jit_reference), None
    with Rehearsal(build, args.command_line) if args.run_published else nullcontext() as rehearsal:
        if args.command_line:
            monitor = monitor_for(
                build, args.command_line, streams=rehearsal.streams if rehearsal else (None, _STDERR)
            )
            traces += _record(monitor, args)
            # The command may have rebuilt any of its files.
            build = build_from(args.build, args)
        with reporting(build):
            result = check_traces(build, traces, monitor=monitor, baseline=baseline, log=args.log)
            if rehearsal and monitor:
                result = replace(result, published_run=rehearsal.compare(build, monitor))
    emit(check_view(build_title(build), result), args, rows=_ROWS if sys.stdout.isatty() else None)
    if args.output or chosen_format(args) == "csv":
        note(f"the verdict is {result.verdict}")
        for reason in result.uncovered:
            note(f"not covered: {reason}")
    update_baseline(args, "check", result.keys)
    return int(not (result.passed or args.update_baseline))


def _record(monitor: "JitMonitor", args: argparse.Namespace) -> tuple["Trace", ...]:
    trace_source.check_outputs(args)
    with trace_source.running(monitor):
        traces = monitor.traces()
        status = trace_source.finish(monitor, args, strict=True)
    if not traces:
        raise IlfateError(f"the command ended with status {status} before anything was traced")
    return traces
