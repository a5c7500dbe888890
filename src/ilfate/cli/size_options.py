"""What `size` and `diff` share: grouping, budgets, and the exit status."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ilfate.cli.console import note
from ilfate.cli.output import chosen_format

if TYPE_CHECKING:
    from ilfate.queries.size.budgets import SizeBudget, SizeVerdict

ROWS = 20


def add_size_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="only these: App!*, Ns::*, Type::Name")
    parser.add_argument(
        "--by",
        action="append",
        metavar="LEVEL[,...]",
        help="package, assembly, namespace, type, method, generic, file, folder, kind, section or inlinee",
    )
    group = parser.add_argument_group("budgets (a breach exits 1)")
    group.add_argument(
        "--budget",
        action="append",
        default=[],
        help="[total|download|asm=NAME|ns=NAME:]max=25mb,growth=1%%[,name=TEXT][,level=warn]; repeatable",
    )
    group.add_argument("--budget-file", action="append", default=[], metavar="FILE", help="budgets in TOML")
    group.add_argument(
        "--allow-missing-baseline", action="store_true", help="with no baseline, skip the limits on growth"
    )


def levels_from(args: argparse.Namespace) -> str | None:
    return ",".join(args.by) if args.by else None


def budgets_from(args: argparse.Namespace) -> list["SizeBudget"]:
    from ilfate.queries.size.budgets import parse_budgets, read_budget_file

    return parse_budgets(
        [*(text for path in args.budget_file for text in read_budget_file(path)), *args.budget]
    )


def exit_status(verdicts: Sequence["SizeVerdict"], args: argparse.Namespace, cause: str | None = None) -> int:
    """Return 1 for a breach. Where the report goes to a file or a program, stderr tells the CI log why."""
    from ilfate.render.size import breach_text

    breached = [verdict for verdict in verdicts if not verdict.passed]
    for verdict in breached if args.output or chosen_format(args) != "text" else ():
        note(breach_text(verdict, cause))
    return int(any(verdict.level == "error" for verdict in breached))
