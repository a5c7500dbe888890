"""Explain one method: its fate and the evidence, its instantiations, IL, call sites and machine code."""

import argparse

from ilfate.cli.build_options import BUILD_HELP, add_build_options, build_from, reporting
from ilfate.cli.output import add_output_options, chosen_format, emit

EXAMPLES = """
ilfate show 'Shop.Money::Add'                     # in the project's folder
ilfate show out/Shop 'Parse(string)' --no-il
ilfate show out/Shop 0x7a2c4                      # the method that holds an address
ilfate show out/Shop Shop+0x7a2c4 --json
"""

_FEW = 5


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("build", nargs="?", metavar="BUILD", help=f"{BUILD_HELP}; default: here")
    parser.add_argument(
        "subject", metavar="PATTERN|ADDRESS", help="Name, Ns.Type::Name(int), 0x7a2c4, App+0x7a2c4"
    )
    parser.add_argument("--all", action="store_true", help="match the framework's methods too")
    parser.add_argument("--no-il", dest="il", action="store_false", help="leave out the IL")
    parser.add_argument("--no-code", dest="code", action="store_false", help="leave out the machine code")
    parser.add_argument("--no-calls", dest="calls", action="store_false", help="leave out the call sites")
    parser.add_argument("--bytes", action="store_true", help="print each instruction's encoding")
    add_build_options(parser)
    add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    from ilfate.queries.show.details import show_methods
    from ilfate.render.show import show_view

    usual = _FEW if chosen_format(args) == "text" and not args.output else None
    limit = usual if args.top is None else args.top or None
    build = build_from(args.build, args)
    with reporting(build):
        shown = show_methods(build, args.subject, limit=limit, il=args.il, code=args.code, calls=args.calls)
    emit(show_view(build, shown, encodings=args.bytes), args, rows=_FEW)
    return 0
