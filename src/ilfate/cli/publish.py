"""Run dotnet publish so that it keeps the logs of the compiler or the trimmer.

The project is not edited."""

import argparse
from typing import TYPE_CHECKING

from ilfate.base.errors import IlfateError, UsageError
from ilfate.cli.console import warn
from ilfate.cli.output import emit, write

if TYPE_CHECKING:
    from pathlib import Path

TAKES_COMMAND = True
_SUMMARY_ROWS = 10

EXAMPLES = """
ilfate publish
ilfate publish -- src/Shop -r linux-x64 -c Release
ilfate publish -- -p:IlfateOutputPath=/tmp/shop-build
ilfate publish --print-targets > ilfate.targets
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "ilfate publish [--no-record] [-- ARGUMENTS of dotnet publish]"
    parser.add_argument("project", nargs="?", help="the project or its folder; it may as well follow --")
    parser.add_argument("--no-record", action="store_true", help="do not record inlining and lines")
    parser.add_argument(
        "--print-targets", action="store_true", help="print the MSBuild file that does the work, and stop"
    )


def run(args: argparse.Namespace) -> int:
    from ilfate.builds.publishing import publish, publish_targets

    arguments = ([args.project] if args.project else []) + (args.command_line or [])
    if args.print_targets:
        if arguments or args.no_record:
            raise UsageError("--print-targets takes nothing else; the file's first lines name its properties")
        write([publish_targets()], None)
        return 0
    done = publish(arguments, record=not args.no_record)
    if done.status == 0 and not done.folders:
        warn("nothing was compiled, trimmed or bundled; name a program's project, or set PublishAot")
    for folder in done.folders if done.status == 0 else ():
        try:
            _summarise(folder)
        except IlfateError as error:
            # The publish itself succeeded, and its status stands.
            warn(f"no size summary: {error}")
    return done.status


def _summarise(folder: "Path") -> None:
    from ilfate.build import open_build
    from ilfate.queries.size.report import measure_size
    from ilfate.render.size import size_view

    build = open_build(folder)
    document = size_view(build, measure_size(build))
    write(["\n"], None)
    emit(document, argparse.Namespace(format="text", output=None), rows=_SUMMARY_ROWS)
