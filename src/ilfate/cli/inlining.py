"""Show what was inlined into each method, what was refused, and why: in a build, or by the JIT.

A launched program keeps its own streams and exit status; the report goes to stderr, or to -o."""

import argparse
from pathlib import Path

from ilfate.base.errors import UsageError
from ilfate.cli import trace_source
from ilfate.cli.build_options import add_build_options, build_from, reporting, split_build
from ilfate.cli.console import note
from ilfate.cli.output import add_output_options, emit

TAKES_COMMAND = True
EXAMPLES = """
ilfate inlining . 'Shop.Money::Add'               # after 'ilfate publish'
ilfate inlining --optimize --match 'Parser::*' -- dotnet App.dll
ilfate inlining --pid 4242 --duration 30
ilfate inlining run.nettrace --summary
"""

_ROOTS = 20


def configure(parser: argparse.ArgumentParser) -> None:
    trace_source.add_source_options(parser)
    parser.usage = (
        f"{parser.prog} [OPTIONS] (BUILD [PATTERN...] | -- COMMAND... | --pid N | TRACE [PATTERN...])"
    )
    add = parser.add_argument
    add("patterns", nargs="*", metavar="PATTERN", help="what these inlined, and where they were inlined")
    add("--all", action="store_true", help="in a build, the framework's methods too")
    add("--match", action="append", default=[], metavar="PATTERN", help="the same as PATTERN; repeatable")
    add("--optimize", action="store_true", help="launch with tiering off, so that every method is optimised")
    add("--summary", action="store_true", help="show only the histogram of reasons")
    add_build_options(parser, files=False)
    add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    args.match += args.patterns
    if args.trace is not None and _is_build(args.trace):
        return _of_build(args)
    from ilfate.jit.inlining import InliningReport
    from ilfate.jit.selection import MethodFilter, nothing_matches
    from ilfate.render.inlining import inlining_view

    trace_source.check_source(args)
    if args.optimize and not args.command_line:
        raise UsageError("--optimize changes how a program starts; use it with '-- COMMAND'")
    selection, status = MethodFilter(args.match), 0
    if args.trace is None:
        environment = {"DOTNET_TieredCompilation": "0"} if args.optimize else None
        monitor = trace_source.monitor_from(args, inlining=True, environment=environment)
        with trace_source.running(monitor):
            traces = monitor.traces()
            status = trace_source.finish(monitor, args)
    else:
        traces = (trace_source.saved_trace(args, inlining=True),)
    report = InliningReport.of(*traces, only=selection, summary_only=args.summary)
    if args.match and not report.methods:
        error = nothing_matches(selection.patterns[0], traces)
        if not args.command_line:
            raise error
        note(f"{error}; the JIT never sees a method that is precompiled or never called")
    view = inlining_view(report, summary_only=args.summary)
    emit(view, args, rows=None if args.match else _ROOTS, stream=trace_source.report_stream(args))
    return status


def _is_build(argument: str) -> bool:
    """Any other file is read as a trace, whose reader says what it is instead."""
    from ilfate.builds.sites import PROJECT_SUFFIXES, SOLUTION_SUFFIXES, sidecar_role
    from ilfate.formats.binaries import MAGICS

    path, name = Path(argument), argument.lower()
    if not path.is_file():
        return path.is_dir() or split_build(argument, [])[0] is None
    if name.endswith((".dll", ".etl.zip")):
        return path.with_suffix(".ilfate.record").exists()
    with path.open("rb") as file:
        is_binary = file.read(4).startswith((*MAGICS, b"PK"))
    return (
        is_binary or bool(sidecar_role(name)) or name.endswith((*PROJECT_SUFFIXES, *SOLUTION_SUFFIXES, ".cs"))
    )


def _of_build(args: argparse.Namespace) -> int:
    from ilfate.queries.inlining import inlining_of
    from ilfate.render.build import build_title
    from ilfate.render.inlining import build_inlining_view

    if args.command_line or args.pid or args.optimize or args.save or args.duration or args.sdk:
        raise UsageError("give a BUILD or a program to trace, not both")
    path, patterns = split_build(args.trace, args.match)
    build = build_from(path, args)
    with reporting(build):
        answer = inlining_of(build, patterns, summary_only=args.summary)
    emit(build_inlining_view(build_title(build), answer, summary_only=args.summary), args, rows=_ROOTS)
    return 0
