"""Show the chain from your own code to a method, a type, a namespace or an assembly."""

import argparse

from ilfate.cli.build_options import BUILD_HELP, add_build_options, build_from, reporting, split_build
from ilfate.cli.output import add_output_options, emit

EXAMPLES = """
ilfate why System.Private.Xml                     # in the project's folder
ilfate why src/Shop 'System.Net.Http!*' --paths 5
ilfate why . Export.ToXml Regex Program.cs:42
ilfate why . 'Shop.Handler<Money>' --json
"""

_LISTED_ROWS = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("build", nargs="?", metavar="BUILD", help=f"{BUILD_HELP}; default: here")
    parser.add_argument(
        "names", nargs="+", metavar="NAME", help="an assembly, a namespace, a type or a method"
    )
    parser.add_argument(
        "--paths", type=int, default=3, metavar="N", help="show up to N chains from a full graph; default: 3"
    )
    parser.add_argument(
        "--all-nodes", action="store_true", help="show the compiler's bookkeeping nodes and its own reasons"
    )
    add_build_options(parser)
    add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    from ilfate.queries.why.explain import explain_all
    from ilfate.render.why import why_view

    path, names = split_build(args.build, args.names)
    build = build_from(path, args)
    with reporting(build):
        answers = explain_all(build, names, paths=args.paths, all_nodes=args.all_nodes)
    emit(why_view(answers, raw_reasons=args.all_nodes), args, rows=_LISTED_ROWS)
    return 0
