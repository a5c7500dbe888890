"""Write one HTML page that works offline: sizes, fates, reasons, warnings, growth and JIT compilations."""

import argparse

from ilfate.cli.build_options import BUILD_HELP, add_build_options, build_from, reporting
from ilfate.cli.check import add_trace_options
from ilfate.cli.console import note, warn

EXAMPLES = """
ilfate report -o report.html                       # in the project's folder
ilfate report . -o report.html --baseline shop-1.4.0.zip
ilfate report . -o report.html --trace startup.nettrace
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("build", nargs="?", metavar="BUILD", help=f"{BUILD_HELP}; default: here")
    parser.add_argument("-o", "--output", required=True, metavar="FILE.html", help="the page to write")
    parser.add_argument("--baseline", metavar="OLD", help="an earlier build, to show growth and its causes")
    add_trace_options(parser)
    parser.add_argument("--all", action="store_true", help="list the framework's methods from the start")
    add_build_options(parser)


def run(args: argparse.Namespace) -> int:
    from ilfate.build import open_build
    from ilfate.jit.trace import read_trace
    from ilfate.render.report.page import write_report

    build, baseline = build_from(args.build, args), None
    if args.baseline is not None:
        baseline = open_build(
            args.baseline, framework=args.all, rid=args.rid, configuration=args.configuration, strict=False
        )
    traces = [read_trace(path, inlining=False, references=args.jit_reference) for path in args.trace]
    with reporting(*filter(None, (baseline, build))):
        write_report(build, args.output, baseline=baseline, traces=traces)
    for trace in traces:
        for warning in trace.completeness.warnings:
            warn(f"{trace.name}: {warning}")
    note(f"wrote {args.output}; open it in a browser")
    return 0
