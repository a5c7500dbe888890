"""List each method with its fate: compiled (where, how big), folded, inlined or trimmed."""

import argparse
import sys
from typing import TYPE_CHECKING

from ilfate.base.errors import NoMatchError, UsageError
from ilfate.cli.build_options import BUILD_HELP, add_build_options, build_from, build_or_name, reporting
from ilfate.cli.check import add_trace_options
from ilfate.cli.console import note, say
from ilfate.cli.output import add_output_options, emit

if TYPE_CHECKING:
    from ilfate.queries.methods import MethodListing

EXAMPLES = """
ilfate methods                                    # in the project's folder
ilfate methods . 'Shop.Orders::*' --fate trimmed
ilfate methods . 'Shop.Money::Add' --expect inlined
ilfate methods . --trace run.nettrace --unused
ilfate methods out/Shop --all --json -o methods.json
"""

FATES = (
    *("compiled", "folded", "inlined", "eliminated", "optimized_away", "preinitialized"),
    *("trimmed", "bodiless", "absent", "ambiguous", "jit", "kept", "rewritten", "stubbed"),
)
_TERMINAL_ROWS = 40
_SHOWN_FAILURES = 20


def _fates(text: str) -> list[str]:
    names = [name.strip().lower() for name in text.split(",")]
    if not set(names) <= set(FATES):
        raise argparse.ArgumentTypeError(f"'{text}' is not one of {', '.join(FATES)}")
    return names


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("build", nargs="?", metavar="BUILD", help=f"{BUILD_HELP}; default: here")
    parser.add_argument(
        "patterns", nargs="*", metavar="PATTERN", help="Name, Ns.Type::Name(int), Ns::*, App!*"
    )
    parser.add_argument("--all", action="store_true", help="the framework's methods too")
    parser.add_argument(
        "--fate", type=_fates, action="extend", default=[], help=f"only these: {', '.join(FATES)}"
    )
    parser.add_argument(
        "--expect",
        type=_fates,
        action="extend",
        default=[],
        metavar="FATE",
        help="exit 1 unless every match has it",
    )
    parser.add_argument("--sort", choices=("size", "name", "address", "fate", "token"), default="size")
    parser.add_argument(
        "--overloads", choices=("prove", "pool"), default="prove", help="pool: never tell overloads apart"
    )
    parser.add_argument("--unused", action="store_true", help="only compiled methods that no --trace ran")
    add_trace_options(parser)
    add_build_options(parser)
    add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    from ilfate.managed.patterns import parse_patterns
    from ilfate.queries.methods import list_methods
    from ilfate.render.methods import methods_view

    if args.unused != bool(args.trace):
        raise UsageError("--unused and --trace FILE go together")
    path, texts = build_or_name("methods", args.build, args.patterns)
    patterns = parse_patterns(texts)
    build = build_from(path, args)
    with reporting(build):
        listing: MethodListing
        if args.unused:
            from ilfate.queries.unused import unused_methods

            fates, folders = args.fate or ["compiled"], args.jit_reference
            listing = unused_methods(
                build, args.trace, patterns, fates=fates, sort=args.sort, references=folders
            )
        else:
            listing = list_methods(build, patterns, fates=args.fate, sort=args.sort)
    # The fates are known now, and the rows need memory of their own.
    build.logs.release()
    # A pipe gets every row, for grep's sake.
    emit(methods_view(build, listing), args, rows=_TERMINAL_ROWS if sys.stdout.isatty() else None)
    return _check(listing, args.expect) if args.expect else 0


def _check(listing: "MethodListing", expected: list[str]) -> int:
    if not listing.methods:
        raise NoMatchError("no method is left for --expect to check")
    failures = listing.selection.other_than(expected).correlations
    if failures:
        note(f"expected {' or '.join(expected)}, but {len(failures):,} of {len(listing.methods):,} differ:")
        for method in failures[:_SHOWN_FAILURES]:
            guess = f", probably {method.probably}" if method.probably else ""
            say(f"  {method.identity} is {method.fate}{guess}")
        if listing.fate_counts.keys() & {"optimized_away"} - set(expected):
            note("only a build that 'ilfate publish' recorded shows what was inlined")
    return int(bool(failures))
