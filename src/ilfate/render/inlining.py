"""Inlining decisions: a tree for each method, and a histogram of the JIT's reasons."""

from collections.abc import Iterator, Sequence
from functools import cache

from msgspec.structs import astuple

from ilfate.base.text import plural
from ilfate.jit.compilations import Tier
from ilfate.jit.inline_tree import InlineNode
from ilfate.jit.inlining import InliningReport, InliningRoot
from ilfate.render.document import (
    Block,
    Column,
    Heading,
    Kind,
    Listing,
    Paragraph,
    Styled,
    Table,
    View,
    rows_left_out,
)

_INDIRECT = "[indirect call]"
_FLAT = (
    "Where a method's assembly is not at hand, all that was inlined into it is shown at one level, since the"
    " trace does not say through which callee. --reference FOLDER says where the assemblies are."
)
_UNOPTIMIZED = {
    Tier.TIER0: (
        "never left tier 0",
        "Tier 0 inlines nothing. Run it for longer, or launch it with --optimize.",
    ),
    Tier.MINOPTS: ("compiled without optimisation", "That comes from a Debug build, or from NoOptimization."),
}


def inlining_view(report: InliningReport, *, summary_only: bool) -> View:
    def blocks(rows: int | None) -> Iterator[Block]:
        yield from _trees(report.roots, rows)
        for tier, roots in report.unoptimized.items():
            if roots:
                state, remedy = _UNOPTIMIZED[tier]
                yield from _listed(state, roots, 0 if summary_only else rows)
                yield Paragraph(remedy)
        yield from _histogram(report)

    return View(report, blocks, lambda: _reasons(report) if summary_only else _csv(report))


def _listed(state: str, roots: Sequence[InliningRoot], rows: int | None) -> Iterator[Block]:
    yield Heading(f"{plural(len(roots), 'method')} {state}")
    if rows != 0:
        yield Listing(f"  {root.method.label}" for root in roots[:rows])
    yield from rows_left_out(len(roots), rows, "--match chooses")


def _trees(roots: Sequence[InliningRoot], rows: int | None) -> Iterator[Block]:
    busy, flat = [root for root in roots if root.decisions], False
    for root in busy[:rows]:
        tree = root.tree()
        flat |= not tree.placed
        title: list[str | Styled] = [Styled(root.method.label, "bold"), f"  [{root.tier or 'unknown tier'}]"]
        yield Listing([title, *_branches(tree)])
    yield from rows_left_out(len(busy), rows, "--match chooses")
    if flat:
        yield Paragraph(_FLAT, "dim")
    if idle := [root for root in roots if not root.decisions and root.optimized is not False]:
        yield from _listed("with no decision in the trace", idle, rows)


def _branches(parent: InlineNode) -> Iterator[list[str | Styled]]:
    for node in parent.children.values():
        name = f"{node.callee or _INDIRECT}{f' ({node.count} calls)' if node.count > 1 else ''}"
        name += "" if node.placed else " (caller unknown)"
        indent = "  " * node.depth
        if node.reason is None:
            yield [indent, Styled("inlined", "cyan"), f" {name}"]
        else:
            yield [indent, Styled("refused", "yellow"), f" {name}: ", Styled(node.reason, "yellow")]
        yield from _branches(node)


def _histogram(report: InliningReport) -> Iterator[Block]:
    inlined, refused = report.summary.inlined, report.summary.refused
    yield Heading("Summary")
    yield Paragraph(f"{plural(inlined + refused, 'decision')}: {inlined:,} inlined, {refused:,} refused.")
    if refused:
        columns = [Column("refused", Kind.COUNT), Column("share", Kind.SHARE), Column("", Kind.BAR)]
        columns += [Column("reason", Kind.PROSE), Column("what you can do", Kind.PROSE)]
        shares = ((each, each.count / refused) for each in report.reasons)
        yield Table(columns, [(each.count, share, share, each.reason, each.advice) for each, share in shares])


def _reasons(report: InliningReport) -> Table:
    return Table([*map(Column, ("reason", "count", "advice"))], map(astuple, report.reasons))


def _csv(report: InliningReport) -> Table:
    name = cache(str)
    rows = (
        (
            decision.root.assembly,
            name(decision.root),
            decision.tier,
            name(decision.caller),
            name(decision.callee) if decision.callee else None,
            str(decision.inlined).lower(),
            decision.reason,
        )
        for decision in report.decisions
    )
    titles = ("assembly", "root", "tier", "caller", "callee", "inlined", "reason")
    return Table([*map(Column, titles)], rows)
