"""Show what the JIT inlined into each method, what it refused, and why.

A launched program keeps its own streams and exit status; the report goes to stderr, or to -o."""

import argparse

from ilfate.base.errors import UsageError
from ilfate.cli import trace_source
from ilfate.cli.console import note
from ilfate.cli.output import add_output_options, emit

TAKES_COMMAND = True
EXAMPLES = """
ilfate inlining --optimize --match 'Parser::*' -- dotnet App.dll
ilfate inlining --pid 4242 --duration 30
ilfate inlining run.nettrace --summary
"""

_ROOTS = 20


def configure(parser: argparse.ArgumentParser) -> None:
    trace_source.add_source_options(parser)
    add = parser.add_argument
    add("--match", action="append", default=[], metavar="PATTERN", help="only these root methods; repeatable")
    add("--optimize", action="store_true", help="launch with tiering off, so that every method is optimised")
    add("--summary", action="store_true", help="show only the histogram of reasons")
    add_output_options(parser)


def run(args: argparse.Namespace) -> int:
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
        note(f"{error}; a method that is precompiled, always inlined or never called is no root")
    view = inlining_view(report, summary_only=args.summary)
    emit(view, args, rows=None if args.match else _ROOTS, stream=trace_source.report_stream(args))
    return status
