"""Browse a build in the terminal: sizes, fates, reasons, code, inlining, warnings and growth."""

import argparse
import sys

from ilfate.base.errors import UsageError
from ilfate.cli.build_options import BUILD_HELP, add_build_options, build_from

EXAMPLES = """
ilfate explore                                # in the project's folder; ? lists the keys
ilfate explore . --baseline shop-1.4.0.zip
ilfate explore out/Shop --by package,type
"""

_SWITCH_SECONDS = 0.001


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("build", nargs="?", metavar="BUILD", help=f"{BUILD_HELP}; default: here")
    parser.add_argument("--baseline", metavar="OLD", help="an earlier build, to show growth and its causes")
    parser.add_argument("--by", metavar="LEVEL[,...]", help="the grouping to start with, as for 'size'")
    parser.add_argument("--log", metavar="FILE", help="take the warnings from this output of dotnet publish")
    parser.add_argument("--all", action="store_true", help="list the framework's methods by fate too")
    add_build_options(parser)


def run(args: argparse.Namespace) -> int:
    from ilfate.build import open_build
    from ilfate.queries.size.levels import parse_levels
    from ilfate.render.explore.session import Builds

    def open_builds() -> Builds:
        # A project may well be rebuilt while it is being looked at.
        build = build_from(args.build, args, strict=False)
        if args.baseline is None:
            return Builds(build, log=args.log)
        kind = {"rid": args.rid, "configuration": args.configuration}
        return Builds(build, open_build(args.baseline, framework=args.all, strict=False, **kind), args.log)

    by = None if args.by is None else ",".join(parse_levels(args.by))
    builds = open_builds()
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError(
            "explore needs a terminal; give ssh or docker -t, or write a page with 'ilfate report'"
        )
    from ilfate.render.explore.app import Explorer

    # Keys must get their turn while a question is being worked out.
    sys.setswitchinterval(_SWITCH_SECONDS)
    app = Explorer(builds, open_builds, by=by)
    app.run()
    return app.return_code or 0
