"""Show where the tables of builds are kept between questions, or clear them."""

import argparse

from ilfate.cli.output import add_output_options, emit

EXAMPLES = """
ilfate cache
ilfate cache clear
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("show", "clear"), default="show")
    parser.add_argument("--clear", dest="clears", action="store_true", help="the same as 'clear'")
    add_output_options(parser, rows=False)


def run(args: argparse.Namespace) -> int:
    from ilfate.base.cache import cache_status
    from ilfate.render.cache import cache_view

    emit(cache_view(cache_status(clear=args.clears or args.action == "clear")), args)
    return 0
