"""List the trim, AOT and single-file warnings, under the lines of your code that lead to them.

With --baseline, exits with 1 if any is new."""

import argparse
import sys
from contextlib import nullcontext
from pathlib import Path

from ilfate.base.errors import UsageError
from ilfate.cli.build_options import BUILD_HELP, add_build_options, build_from, reporting
from ilfate.cli.check import add_baseline_options, add_trace_options, given_baseline, update_baseline
from ilfate.cli.output import add_output_options, chosen_format, emit, joined, write

TAKES_COMMAND = True
EXAMPLES = """
ilfate warnings                                   # in the project's folder
ilfate warnings . --trace run.nettrace --chains
ilfate warnings . --baseline warnings.json -o warnings.sarif
ilfate warnings publish.log
ilfate warnings --library src/Shop.Core -- -r linux-x64
"""
_ROWS, _SNIFFED = 20, 512


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "build", nargs="?", metavar="BUILD", help=f"{BUILD_HELP}; or a build log; default: here"
    )
    parser.add_argument("--log", metavar="FILE", help="take the warnings from this output of dotnet publish")
    parser.add_argument(
        "--library", metavar="PROJECT", help="publish all of a library; dotnet's arguments may follow --"
    )
    parser.add_argument("--each", action="store_true", help="list every warning")
    parser.add_argument("--chains", action="store_true", help="and the way to it from your line")
    add_baseline_options(parser)
    add_trace_options(parser)
    add_build_options(parser)
    add_output_options(parser, "sarif", "msbuild")


def run(args: argparse.Namespace) -> int:
    import msgspec

    from ilfate.queries.warnings.analysis import list_warnings
    from ilfate.render.build import build_title
    from ilfate.render.warnings import msbuild_lines, sarif, warnings_view

    path, log, baseline = args.build, args.log, given_baseline(args)
    if (args.library and (path or log)) or (args.command_line and not args.library):
        raise UsageError("--library PROJECT takes the place of BUILD, and only it has arguments after --")
    if args.library:
        from ilfate.builds.libraries import publish_library

        path = str(publish_library(args.library, args.command_line or ()))
    is_log = bool(path) and not log and _is_log(Path(path))
    build = None if is_log else build_from(path, args, strict=False)
    with reporting(build) if build else nullcontext():
        options = {"traces": args.trace, "chains": args.chains, "references": args.jit_reference}
        report = list_warnings(build, log=path if is_log else log, baseline=baseline, **options)
    if (form := chosen_format(args)) == "sarif":
        write([msgspec.json.format(msgspec.json.encode(sarif(report))).decode(), "\n"], args.output)
    elif form == "msbuild":
        write(joined(msbuild_lines(report)), args.output)
    else:
        title = Path(args.library or path).name if args.library or not build else build_title(build)
        view = warnings_view(title, report, each=args.each or args.chains)
        emit(view, args, rows=_ROWS if sys.stdout.isatty() else None)
    update_baseline(args, "warnings", report.keys)
    return int(not report.passed)


def _is_log(path: Path) -> bool:
    from ilfate.base.errors import InputError
    from ilfate.base.files import DiskFile
    from ilfate.builds.sites import PROJECT_SUFFIXES, SOLUTION_SUFFIXES, sidecar_role
    from ilfate.formats.binaries import MAGICS

    if path.suffix == ".binlog":
        raise InputError(path, "a binary log", f"replay it as text: dotnet msbuild {path.name} > build.log")
    if (
        not path.is_file()
        or sidecar_role(path.name)
        or path.suffix in (*PROJECT_SUFFIXES, *SOLUTION_SUFFIXES, ".cs")
    ):
        return False
    return not DiskFile(path).buffer.peek(0, _SNIFFED).startswith((*MAGICS, b"PK"))
