"""Show where a build's bytes are, and what would shrink it."""

import argparse

from ilfate.base.errors import UsageError
from ilfate.cli.build_options import BUILD_HELP, add_build_options, build_from, build_or_name, reporting
from ilfate.cli.output import add_output_options, emit
from ilfate.cli.size_options import ROWS, add_size_options, budgets_from, exit_status, levels_from

TAKES_COMMAND = True
EXAMPLES = """
ilfate size                                    # in the project's folder
ilfate size . --by assembly,type
ilfate size . --by section                     # every byte of the file
ilfate size . 'System.Linq!*' --by generic
ilfate size . --measure                        # the real saving of each property
ilfate size . --retained                       # after 'ilfate publish'
ilfate size out/Shop --budget max=25mb --budget asm=Shop:max=300kb
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("build", nargs="?", metavar="BUILD", help=f"{BUILD_HELP}; default: here")
    add_size_options(parser)
    parser.add_argument(
        "--retained", action="store_true", help="rank your own methods by what would go with each"
    )
    parser.add_argument(
        "--measure",
        action="store_true",
        help="publish again with each property; dotnet's arguments may follow --",
    )
    parser.add_argument("--all", action="store_true", help="changes nothing: the framework always counts")
    add_build_options(parser)
    add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.retained and levels_from(args) not in (None, "method"):
        raise UsageError("--retained ranks methods, so it takes no --by")
    if args.retained and args.measure:
        raise UsageError("--measure is for the advice, which --retained does not show")
    # Without --measure, what follows -- is what it is for any command.
    words = [*filter(None, [args.build]), *args.patterns, *([] if args.measure else args.command_line or [])]
    path, patterns = build_or_name("size", next(iter(words), None), words[1:])
    budgets, allow = budgets_from(args), args.allow_missing_baseline
    build = build_from(path, args, strict=False)
    with reporting(build):
        if args.retained:
            from ilfate.queries.size.retained import rank_retained
            from ilfate.render.retained import retained_view

            ranking = rank_retained(build, patterns, budgets=budgets, allow_missing_baseline=allow)
            view, verdicts = retained_view(build, ranking), ranking.budgets
        else:
            from ilfate.queries.size.report import measure_size
            from ilfate.render.size import size_view

            report = measure_size(
                build, patterns, by=levels_from(args), budgets=budgets, allow_missing_baseline=allow
            )
            if args.measure:
                from ilfate.queries.size.measuring import measure_advice

                report = measure_advice(build, report, project=path, arguments=args.command_line or ())
            view, verdicts = size_view(build, report), report.budgets
    emit(view, args, rows=ROWS)
    return exit_status(verdicts, args)
