"""Find the live code of an application or library, and what each virtual call can reach, from its IL."""

import argparse
import io
from functools import partial
from pathlib import Path

from ilfate.base.errors import UsageError
from ilfate.cli.build_options import add_build_options, build_from, reporting
from ilfate.cli.console import warn
from ilfate.cli.output import add_output_options, chosen_format, emit, write

EXAMPLES = """
ilfate calls bin/Release/net10.0/App.dll
ilfate calls App.dll --dead --root 'App.Controllers::*'
ilfate calls App.dll --why 'App.Cache::Evict'
ilfate calls App.dll --format bloat --max-depth 3
ilfate calls App.dll --trace startup.nettrace
ilfate calls --build src/Shop
"""

_ROWS, _LISTING_ROWS = 5, 50


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "assembly", nargs="?", metavar="ASSEMBLY", help="the application's .dll or single file, or a library"
    )
    scope = parser.add_argument_group("what is analysed")
    repeatable = partial(scope.add_argument, action="append", default=[])
    repeatable("--root", metavar="PATTERN", help="also start here: what reflection reaches")
    repeatable("--reference", metavar="PATH", help="another assembly, or a folder to search")
    scope.add_argument("--framework", action="store_true", help="analyse the framework's IL too")
    counting = parser.add_argument_group("counting")
    counting.add_argument(
        "--no-preexistence",
        action="store_true",
        help="count every site in the histogram, whatever its receiver",
    )
    limit = partial(counting.add_argument, type=int, metavar="N")
    limit("--max-depth", default=2, help="nested expansions (default 2)")
    limit("--max-size", default=1000, help="instructions a caller may grow to (default 1000)")
    counting.add_argument("--trace", metavar="FILE", help="put the JIT's own count beside the estimate")
    listing = parser.add_argument_group("listings")
    listing.add_argument("--dead", action="store_true", help="list the methods that no root reaches")
    listing.add_argument(
        "--why", action="append", metavar="PATTERN", help="show a path from a root to these methods"
    )
    listing.add_argument(
        "--build",
        metavar="BUILD",
        help="compare with what the AOT compiler kept; without ASSEMBLY, read its IL",
    )
    add_build_options(parser, files=False)
    add_output_options(parser, "bloat")


def run(args: argparse.Namespace) -> int:
    from ilfate.queries.calls import analyse_calls
    from ilfate.render.calls import calls_view

    is_classic = chosen_format(args) == "bloat"
    if is_classic and (args.dead or args.why or args.trace or args.build):
        raise UsageError(
            "--format bloat prints only the counters; leave out --dead, --why, --trace and --build"
        )
    if min(args.max_depth, args.max_size) < 0:
        raise UsageError("--max-depth and --max-size cannot be negative")
    if args.assembly and not args.build and _is_single_file(args.assembly):
        args.assembly, args.build = None, args.assembly
    builds = [build_from(args.build, args)] if args.build else []
    with reporting(*builds):
        answer = analyse_calls(
            args.assembly or None,
            build=builds[0] if builds else None,
            roots=args.root,
            references=args.reference,
            framework=args.framework,
            max_depth=args.max_depth,
            max_size=args.max_size,
            preexistence=not args.no_preexistence,
            dead=args.dead,
            why=args.why or (),
            trace=args.trace or None,
        )
    for line in answer.warnings:
        if not any(line in build.warnings for build in builds):
            warn(line)
    if is_classic:
        answer.inline_stats.print_summary(text := io.StringIO())
        write([text.getvalue()], args.output)
    else:
        emit(calls_view(answer), args, rows=_LISTING_ROWS if args.dead or args.build or args.why else _ROWS)
    # Damage within a PDB shows only as its lines are read.
    for line in answer.graph.warnings:
        if line not in answer.warnings:
            warn(line)
    return 0


def _is_single_file(path: str) -> bool:
    from ilfate.base.files import DiskFile
    from ilfate.formats.bundle import manifest_offset

    return (
        Path(path).is_file()
        and not path.lower().endswith(".dll")
        and bool(manifest_offset(DiskFile(path).buffer))
    )
