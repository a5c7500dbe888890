"""Where JIT events come from: a saved trace, a process to attach to, or a command to run."""

import argparse
import math
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from ilfate.base.errors import IlfateError, UsageError
from ilfate.base.output import atomic_output, protect
from ilfate.cli.console import note, warn

if TYPE_CHECKING:
    from ilfate.jit.launch import Variables
    from ilfate.jit.monitor import JitMonitor
    from ilfate.jit.trace import Trace


def add_source_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = f"{parser.prog} [OPTIONS] (-- COMMAND... | --pid N | TRACE)"
    parser.add_argument("trace", nargs="?", metavar="TRACE", help="a saved .nettrace file")
    parser.add_argument(
        "--reference",
        action="append",
        default=[],
        metavar="FOLDER",
        help="where a saved trace's assemblies are now; repeatable",
    )
    group = parser.add_argument_group("a running program")
    group.add_argument("--pid", type=int, metavar="N", help="attach to this process")
    group.add_argument(
        "--duration", type=seconds, metavar="S", help="report after S seconds, and end a launched program"
    )
    group.add_argument("--save", metavar="FILE", help="keep the trace, without the program's arguments")
    group.add_argument("--sdk", action="store_true", help="trace the SDK's own processes too")


def seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < (number := float(text.removesuffix("s"))) < math.inf:
            return number
    raise argparse.ArgumentTypeError(f"'{text}' is not a number of seconds")


def check_source(args: argparse.Namespace) -> None:
    """Refuse what cannot work, before any program runs."""
    if [bool(args.command_line), args.pid is not None, args.trace is not None].count(True) != 1:
        raise UsageError("give one of: '-- COMMAND' to launch, '--pid N' to attach, or a .nettrace file")
    if args.trace is None:
        if args.reference:
            raise UsageError("--reference is for a saved trace; a running program's assemblies are found")
        check_outputs(args)
    elif args.save or args.duration or args.sdk:
        raise UsageError("--save, --duration and --sdk are for a running program, not a saved trace")


def check_outputs(args: argparse.Namespace) -> None:
    """Refuse a `--save` or `-o` that could not be written, or that would replace a part of the command."""
    if args.command_line:
        program = shutil.which(args.command_line[0]) or args.command_line[0]
        # An apphost runs the assembly of its own name.
        for name in (program, f"{program.removesuffix('.exe')}.dll", *args.command_line[1:]):
            # Unlike `Path.is_file`, this takes an argument that is too long to be a path.
            if os.path.isfile(name):  # noqa: PTH113
                protect(Path(name))
    if args.save == "-" and args.command_line:
        raise UsageError("the program has standard output; give --save a file")
    if args.save and args.output and Path(args.save).resolve() == Path(args.output).resolve():
        raise UsageError("--save and -o name the same file; give each its own")
    for path in filter(None, (args.save, args.output)):
        _try_output(path)


def _try_output(path: str) -> None:
    """Raise now if the file could not be written later."""

    class RehearsalError(Exception):
        pass

    # A pipe's reader would take the rehearsal for the real thing.
    if not Path(path).is_fifo():
        with suppress(RehearsalError), atomic_output(path):
            raise RehearsalError


def report_stream(args: argparse.Namespace) -> TextIO:
    """A launched program keeps stdout to itself."""
    return sys.stderr if args.command_line else sys.stdout


def saved_trace(args: argparse.Namespace, *, inlining: bool) -> "Trace":
    from ilfate.jit.trace import read_trace, require_inlining_events

    trace = read_trace(args.trace, inlining=inlining, references=args.reference)
    if inlining:
        require_inlining_events(trace)
    for warning in trace.warnings:
        warn(warning)
    return trace


def monitor_from(
    args: argparse.Namespace,
    *,
    inlining: bool = False,
    rundown: bool = False,
    generic_arguments: bool = False,
    lines: bool = False,
    environment: Mapping[str, str] | None = None,
    variables: "Variables | None" = None,
) -> "JitMonitor":
    """A trace that is saved gets all that a later command may need, but for inlining."""
    from ilfate.formats.nettrace.runtime import GENERIC_ARGUMENT_KEYWORDS, IL_MAP_KEYWORD
    from ilfate.jit.monitor import JitMonitor

    return JitMonitor(
        args.command_line,
        pid=args.pid,
        duration=args.duration,
        inlining=inlining,
        rundown=rundown or bool(args.save),
        keywords=GENERIC_ARGUMENT_KEYWORDS * bool(generic_arguments or args.save) | IL_MAP_KEYWORD * lines,
        sdk=args.sdk,
        environment=environment,
        variables=variables,
    )


@contextmanager
def running(monitor: "JitMonitor") -> Iterator[None]:
    """Enter a monitor so that Ctrl+C ends the watching, and not the command with its report."""
    stopping = (
        (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    )
    before = {number: signal.signal(number, lambda sent, _: monitor.interrupt(sent)) for number in stopping}
    try:
        with monitor:
            yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def finish(monitor: "JitMonitor", args: argparse.Namespace, *, strict: bool = False) -> int:
    """Save the trace, say what it lacks, and return the program's exit status.

    With `strict`, a program that succeeded without being traced is an error, since a check would pass unseen.
    """
    if args.save:
        for path in monitor.save(args.save)[1:]:
            note(f"saved another process's trace as {path}")
    for warning in monitor.warnings:
        warn(warning)
    if args.command_line and monitor.time_is_up and monitor.exit_status is None:
        note(f"the {args.duration:g} s are up; ending the program")
    if not monitor.has_compilations and (cause := monitor.why_nothing()):
        if strict and not monitor.exit_status:
            raise IlfateError(f"nothing was traced: {cause}")
        warn(f"nothing was traced: {cause}")
    return monitor.exit_status or 0
