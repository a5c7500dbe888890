"""Report each JIT compilation as it starts, and then where the JIT's time went.

A launched program keeps its own streams and exit status; the report goes to stderr, or to -o."""

import argparse
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from ilfate.base.errors import UsageError
from ilfate.base.output import atomic_output
from ilfate.cli import trace_source
from ilfate.cli.build_options import add_build_options, build_from, reporting
from ilfate.cli.console import note, screen_of, warn
from ilfate.cli.output import add_output_options, chosen_format, emit, joined, write

if TYPE_CHECKING:
    from ilfate.queries.jit import JitQuery, JitReport
    from ilfate.queries.jit_causes import JitCauses

TAKES_COMMAND = True
EXAMPLES = """
ilfate jit -- dotnet App.dll
ilfate jit --match 'Shop::*' --callers -- dotnet run
ilfate jit --by caller --duration 5 -- dotnet Server.dll
ilfate jit --build publish -- publish/App
ilfate jit --pid 4242 --duration 10 --save warm.nettrace
ilfate jit startup.nettrace --baseline old.nettrace --budget methods=20
ilfate jit startup.nettrace --recompilations --format chrome -o timeline.json
"""

_ROWS, _GROUPS = 100, 20


def configure(parser: argparse.ArgumentParser) -> None:
    trace_source.add_source_options(parser)
    group = parser.add_argument_group("what to report")
    add = group.add_argument
    add("--match", action="append", default=[], metavar="PATTERN", help="only these methods; repeatable")
    add("--config", metavar="FILE", help="an mda.config file; one beside the program is found by itself")
    add("--recompilations", action="store_true", help="list each method's later compilations too")
    add("--callers", action="store_true", help="show the stack that caused each compilation")
    add(
        "--by",
        action="append",
        default=[],
        choices=("caller", "generic"),
        help="in place of the list, sum up by the line of yours that caused it, or by generic; repeatable",
    )
    add("--summary", action="store_true", help="leave out the list of compilations")
    add("--baseline", metavar="TRACE", help="only methods that this trace did not compile")
    add("--budget", action="append", default=[], help="methods=N or time=200ms; exit 1 unless it is met")
    add("--build", help="a ReadyToRun publish folder: say why each method still needed the JIT")
    add_build_options(parser, files=False)
    add_output_options(parser, "mda", "chrome")


def run(args: argparse.Namespace) -> int:
    from ilfate.queries.jit import JitQuery

    trace_source.check_source(args)
    _check_grouping(args)
    causes = _causes(args)
    query = JitQuery(
        args.match,
        config=args.config,
        baseline=args.baseline,
        budgets=args.budget,
        causes=causes,
        recompilations=args.recompilations,
        callers=args.callers,
        summary_only=args.summary or bool(args.by and not args.callers),
        by=args.by,
        notify=note,
    )
    for warning in query.warnings:
        warn(warning)
    sources = reporting(causes.build) if causes else nullcontext()
    if args.trace is None:
        report, status = _live(args, query, sources)
    else:
        with sources:
            report, status = query.of_trace(trace_source.saved_trace(args, inlining=False)), 0
        _write(report, args, _GROUPS if args.by else _ROWS)
    failed = [budget for budget in report.budgets if not budget.passed]
    if args.output or chosen_format(args) not in ("text", "markdown", "json"):
        for budget in failed:
            note(f"budget {budget.budget} failed: {budget.detail}")
    return status or int(bool(failed))


def _check_grouping(args: argparse.Namespace) -> None:
    form = chosen_format(args)
    if args.by and form in ("mda", "chrome"):
        raise UsageError(f"--format {form} lists single compilations; leave out --by")
    if len(set(args.by)) > 1 and form == "csv":
        raise UsageError("CSV holds one table; give one --by")


def _causes(args: argparse.Namespace) -> "JitCauses | None":
    if args.build is None:
        if args.rid or args.configuration:
            raise UsageError(
                "--rid and -c choose among the builds of --build; an mda.config goes after --config"
            )
        return None
    from ilfate.queries.jit_causes import JitCauses

    return JitCauses(build_from(args.build, args))


def _live(
    args: argparse.Namespace, query: "JitQuery", sources: AbstractContextManager[None]
) -> tuple["JitReport", int]:
    from ilfate.render.jit import LiveLines
    from ilfate.render.terminal import Screen

    monitor = trace_source.monitor_from(
        args,
        rundown=args.callers or bool(args.by),
        generic_arguments=bool(args.build) or "generic" in args.by,
        lines="caller" in args.by,
    )
    if args.command_line:
        query.prepare(args.command_line)
    # Details come with the end of the trace. A file gets one list; on a terminal it follows the live lines.
    form, has_details = chosen_format(args), bool(args.callers or args.build)
    if form == "mda" or (form == "text" and not (args.by or (has_details and args.output))):
        screen = Screen() if args.output else screen_of(trace_source.report_stream(args))
        lines = LiveLines(screen, args.top or None, as_mda=form == "mda")
        with _line_writer(args) as put, trace_source.running(monitor):
            report = query.follow(monitor, lambda compilation: put(lines.of(compilation)))
            put(lines.end())
            if has_details and form == "text":
                with sources:
                    report = query.of_run(monitor)
            status = trace_source.finish(monitor, args, strict=bool(args.budget))
            put(lines.summary(report))
    else:
        with trace_source.running(monitor):
            with sources:
                report = query.of_run(monitor)
            status = trace_source.finish(monitor, args, strict=bool(args.budget))
        _write(report, args, _GROUPS if args.by else None)
    is_unexpected = args.match and monitor.has_compilations and not (args.baseline or args.budget)
    if is_unexpected and not report.summary.compilations:
        note(f"nothing that the JIT compiled matches {' or '.join(map(repr, args.match))}")
    return report, status


@contextmanager
def _line_writer(args: argparse.Namespace) -> Iterator[Callable[[Iterable[str]], None]]:
    if not args.output:
        yield lambda lines: write(joined(lines), None, trace_source.report_stream(args))
        return
    with atomic_output(args.output) as file:
        yield lambda lines: file.writelines(
            chunk.encode("utf-8", "backslashreplace") for chunk in joined(lines)
        )


def _write(report: "JitReport", args: argparse.Namespace, rows: int | None) -> None:
    from ilfate.render.jit import jit_view, mda_line

    form, stream = chosen_format(args), trace_source.report_stream(args)
    if form == "mda":
        write(joined(map(mda_line, report.compilations[: args.top or None])), args.output, stream)
    elif form == "chrome":
        from ilfate.render.data import json_chunks
        from ilfate.render.shapes import document_fields

        write(json_chunks(document_fields(report.timeline)), args.output, stream)
    else:
        emit(jit_view(report, args.by), args, rows=rows, stream=stream)
