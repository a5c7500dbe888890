"""Report each JIT compilation as it starts, and then where the JIT's time went.

A launched program keeps its own streams and exit status; the report goes to stderr, or to -o."""

import argparse
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from ilfate.base.errors import UsageError
from ilfate.base.output import atomic_output
from ilfate.cli import trace_source
from ilfate.cli.build_options import add_build_options, build_from, reporting
from ilfate.cli.console import note, screen_of, warn
from ilfate.cli.output import add_output_options, chosen_format, emit, joined, write

if TYPE_CHECKING:
    from ilfate.build import Build
    from ilfate.jit.compilations import Compilation, Completeness
    from ilfate.jit.monitor import JitMonitor
    from ilfate.jit.selection import MethodFilter
    from ilfate.jit.summary import JitSummary
    from ilfate.jit.trace import Trace
    from ilfate.queries.jit_causes import JitCauses
    from ilfate.render.jit import JitResult
    from ilfate.render.terminal import Screen

TAKES_COMMAND = True
EXAMPLES = """
ilfate jit -- dotnet App.dll
ilfate jit --match 'Shop::*' --callers -- dotnet run
ilfate jit --build publish -- publish/App
ilfate jit --pid 4242 --duration 10 --save warm.nettrace
ilfate jit startup.nettrace --baseline old.nettrace --budget methods=20
ilfate jit startup.nettrace --recompilations --format chrome -o timeline.json
"""

_ROWS = 100


def configure(parser: argparse.ArgumentParser) -> None:
    trace_source.add_source_options(parser)
    group = parser.add_argument_group("what to report")
    add = group.add_argument
    add("--match", action="append", default=[], metavar="PATTERN", help="only these methods; repeatable")
    add("--config", metavar="FILE", help="an mda.config file; one beside the program is found by itself")
    add("--recompilations", action="store_true", help="list each method's later compilations too")
    add("--callers", action="store_true", help="show the stack that caused each compilation")
    add("--summary", action="store_true", help="leave out the list of compilations")
    add("--baseline", metavar="TRACE", help="only methods that this trace did not compile")
    add("--budget", action="append", default=[], help="methods=N or time=200ms; exit 1 unless it is met")
    add("--build", help="a ReadyToRun publish folder: say why each method still needed the JIT")
    add_build_options(parser, files=False)
    add_output_options(parser, "mda", "chrome")


def run(args: argparse.Namespace) -> int:
    report = _Report(args)
    trace_source.check_source(args)
    return _from_file(args, report) if args.trace is not None else _live(args, report)


class _Report:
    """The options, read before any program runs, and how they shape the result."""

    def __init__(self, args: argparse.Namespace) -> None:
        from ilfate.jit.summary import JitBudget
        from ilfate.jit.trace import read_trace

        self._args = args
        self._budgets = [*map(JitBudget, args.budget)]
        self.filter = _read_filter(args.match, args.config)
        self._baseline = read_trace(args.baseline, inlining=False) if args.baseline else None
        for warning in self._baseline.completeness.warnings if self._baseline else ():
            warn(f"{args.baseline}: {warning}")
        self._build = _open_build(args)
        self.detailed = bool(args.callers or args.build)
        """Whether the list needs what only the end of a live trace gives."""

    def new(self, compilations: Iterable["Compilation"]) -> Iterable["Compilation"]:
        from ilfate.jit.selection import newly_compiled

        return newly_compiled(compilations, self._baseline.compilations) if self._baseline else compilations

    def lists(self, compilation: "Compilation") -> bool:
        return not self._args.summary and (compilation.first or self._args.recompilations)

    def result(
        self, listed: list["Compilation"], summary: "JitSummary", lacks: "Completeness"
    ) -> "JitResult":
        from ilfate.render.jit import JitResult

        return JitResult(listed, summary, lacks, (), self._args.callers, self._args.baseline)

    def judged(self, result: "JitResult", gaps: Iterable[str]) -> "JitResult":
        summary = replace(result.summary, gaps=tuple(gaps))
        return replace(result, summary=summary, budgets=[budget.check(summary) for budget in self._budgets])

    def whole(self, traces: Sequence["Trace"], chosen: Iterable["Compilation"]) -> "JitResult":
        from ilfate.jit.compilations import Completeness
        from ilfate.jit.summary import JitSummary

        selected = list(self.new(chosen))
        lacks = Completeness.total(trace.completeness for trace in traces)
        result = self.result([*filter(self.lists, selected)], JitSummary.of(selected), lacks)
        if self._build is None:
            return result
        build, explainer = self._build
        with reporting(build):
            causes = explainer.explain(*traces)
        return replace(result, causes={item: causes[item] for item in selected if item.first})


def _open_build(args: argparse.Namespace) -> tuple["Build", "JitCauses"] | None:
    if args.build is None:
        if args.rid or args.configuration:
            raise UsageError(
                "--rid and -c choose among the builds of --build; an mda.config goes after --config"
            )
        return None
    from ilfate.queries.jit_causes import JitCauses

    build = build_from(args.build, args)
    return build, JitCauses(build)


def _read_filter(match: list[str], config: str | Path | None) -> "MethodFilter":
    from ilfate.jit.selection import MethodFilter

    selection = MethodFilter(match, config)
    if selection.notice:
        note(selection.notice)
    return selection


def _from_file(args: argparse.Namespace, report: _Report) -> int:
    from ilfate.jit.trace import read_trace

    trace = read_trace(args.trace, inlining=False, references=args.reference)
    for warning in trace.completeness.warnings:
        warn(f"{args.trace}: {warning}")
    chosen = report.filter.select(trace.compilations)
    gaps = trace.completeness.warnings
    if args.budget:
        # That the JIT compiled no such method may be just what was hoped for, if there is one.
        if not gaps and (unknown := report.filter.unknown(trace.compilations)):
            raise trace_source.nothing_matches(unknown[0], [trace])
        gaps = gaps or report.filter.gaps(trace.compilations)
    elif args.match and not chosen:
        raise trace_source.nothing_matches(report.filter.patterns[0], [trace])
    result = report.judged(report.whole([trace], chosen), gaps)
    _write(result, args, _ROWS)
    return _verdict(result, args)


def _live(args: argparse.Namespace, report: _Report) -> int:
    from ilfate.formats.nettrace.runtime import GENERIC_ARGUMENT_KEYWORDS
    from ilfate.jit.monitor import JitMonitor

    monitor = JitMonitor(
        args.command_line,
        pid=args.pid,
        duration=args.duration,
        rundown=bool(args.callers or args.save),
        keywords=GENERIC_ARGUMENT_KEYWORDS if args.save or args.build else 0,
        sdk=args.sdk,
    )
    filter_of = _live_filters(args, report, monitor)
    compiled = False

    def chosen(compilations: Iterable["Compilation"]) -> Iterator["Compilation"]:
        nonlocal compiled
        for compilation in compilations:
            compiled = True
            if filter_of(compilation.process_id).accepts(compilation.traced):
                yield compilation

    def whole() -> "JitResult":
        traces = monitor.traces()
        merged = (compilation for trace in traces for compilation in trace.compilations)
        return report.whole(traces, chosen(sorted(merged, key=lambda compilation: compilation.start_ms)))

    def finish(result: "JitResult") -> tuple["JitResult", int]:
        status = trace_source.finish(monitor, args, compiled, strict=bool(args.budget))
        filtered: dict[MethodFilter, list[Compilation]] = {}
        for trace in monitor.traces() if args.budget else ():
            filtered.setdefault(filter_of(trace.process_id), []).extend(trace.compilations)
        gaps = monitor.gaps or [gap for selection, seen in filtered.items() for gap in selection.gaps(seen)]
        return report.judged(result, gaps), status

    form = chosen_format(args)
    # A file gets one list, with its details. On a terminal that list follows the live lines.
    if form == "mda" or (form == "text" and not (report.detailed and args.output)):
        with _line_writer(args) as put, trace_source.watching(monitor):
            result = _stream(args, report, monitor, chosen(monitor), put)
            if report.detailed and form == "text":
                result = whole()
            result, status = finish(result)
            if form == "text":
                _put_summary(result, args, put)
    else:
        with trace_source.watching(monitor):
            result, status = finish(whole())
        _write(result, args, None)
    if args.match and compiled and not result.summary.compilations and not (args.baseline or args.budget):
        note(f"nothing that the JIT compiled matches {' or '.join(map(repr, args.match))}")
    failed = _verdict(result, args)
    return status or failed


def _live_filters(
    args: argparse.Namespace, report: _Report, monitor: "JitMonitor"
) -> Callable[[int | None], "MethodFilter"]:
    """Without --match or --config, each process is filtered by the configuration beside its program."""
    from ilfate.jit.programs import program_in
    from ilfate.jit.selection import config_beside

    @cache
    def read(config: Path) -> "MethodFilter":
        note(f"using {config}")
        return _read_filter([], config)

    @cache
    def beside(program: Path | None) -> "MethodFilter":
        config = config_beside(program) if program and not (args.match or args.config) else None
        return report.filter if config is None else read(config.resolve())

    # Where the command names its program, a faulty file is refused before anything runs.
    if args.command_line:
        beside(
            program_in([shutil.which(args.command_line[0]) or args.command_line[0], *args.command_line[1:]])
        )
    return lambda process_id: beside(monitor.program(process_id))


@contextmanager
def _line_writer(args: argparse.Namespace) -> Iterator[Callable[[Iterable[str]], None]]:
    if not args.output:
        yield lambda lines: write(joined(lines), None, trace_source.report_stream(args))
        return
    with atomic_output(args.output) as file:
        yield lambda lines: file.writelines(
            chunk.encode("utf-8", "backslashreplace") for chunk in joined(lines)
        )


def _stream(
    args: argparse.Namespace,
    report: _Report,
    monitor: "JitMonitor",
    chosen: Iterable["Compilation"],
    put: Callable[[Iterable[str]], None],
) -> "JitResult":
    """Print a line as each compilation starts, keeping only the sums."""
    from ilfate.jit.summary import JitSummary
    from ilfate.render.jit import live_line, mda_line
    from ilfate.render.terminal import styled_line

    screen, as_mda = _screen(args), chosen_format(args) == "mda"

    def printed() -> Iterator["Compilation"]:
        count = 0
        for compilation in report.new(chosen):
            if report.lists(compilation) and count != (args.top or None):
                if not count and not as_mda:
                    put([styled_line(live_line(None), screen)])
                put([mda_line(compilation) if as_mda else styled_line(live_line(compilation), screen)])
                count += 1
            yield compilation
        put([""] if count and not as_mda else [])

    summary = JitSummary.of(printed())
    return report.result([], summary, monitor.completeness)


def _screen(args: argparse.Namespace) -> "Screen":
    from ilfate.render.terminal import Screen

    return Screen() if args.output else screen_of(trace_source.report_stream(args))


def _put_summary(result: "JitResult", args: argparse.Namespace, put: Callable[[Iterable[str]], None]) -> None:
    from ilfate.render.jit import jit_document
    from ilfate.render.terminal import text_lines

    put(text_lines(jit_document(result).blocks(args.top or None), _screen(args)))


def _write(result: "JitResult", args: argparse.Namespace, rows: int | None) -> None:
    from ilfate.render import jit

    form, stream = chosen_format(args), trace_source.report_stream(args)
    if form == "mda":
        write(joined(map(jit.mda_line, result.listed[: args.top or None])), args.output, stream)
    elif form == "chrome":
        from ilfate.render.data import json_chunks

        write(
            json_chunks({"schema": 1, "command": "jit", **jit.timeline_fields(result)}.items()),
            args.output,
            stream,
        )
    else:
        emit(jit.jit_document(result), args, rows=rows, stream=stream)


def _verdict(result: "JitResult", args: argparse.Namespace) -> int:
    failed = [budget for budget in result.budgets if not budget.passed]
    if args.output or chosen_format(args) not in ("text", "markdown", "json"):
        for budget in failed:
            note(f"budget {budget.budget} failed: {budget.detail}")
    return int(bool(failed))
