"""Show where a build's bytes are, and which publish properties would shrink it."""

import argparse

from ilfate.base.errors import UsageError
from ilfate.cli.build_options import BUILD_HELP, add_build_options, build_from, reporting, split_build
from ilfate.cli.output import add_output_options, emit
from ilfate.cli.size_options import ROWS, add_size_options, budgets_from, exit_status, levels_from

EXAMPLES = """
ilfate size                                    # in the project's folder
ilfate size . --by assembly,type
ilfate size . --by section                     # every byte of the file
ilfate size . 'System.Linq!*' --by generic
ilfate size . --retained                       # after 'ilfate publish'
ilfate size out/Shop --budget max=25mb --budget asm=Shop:max=300kb
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("build", nargs="?", metavar="BUILD", help=f"{BUILD_HELP}; default: here")
    add_size_options(parser)
    parser.add_argument(
        "--retained", action="store_true", help="rank your own methods by what would go with each"
    )
    parser.add_argument("--all", action="store_true", help="changes nothing: the framework always counts")
    add_build_options(parser)
    add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.retained and levels_from(args) not in (None, "method"):
        raise UsageError("--retained ranks methods, so it takes no --by")
    path, patterns = split_build(args.build, args.patterns)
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
            view, verdicts = size_view(build, report), report.budgets
    emit(view, args, rows=ROWS)
    return exit_status(verdicts, args)
