"""Inlining decisions: a tree for each method, and a histogram of the JIT's reasons."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

from msgspec.structs import astuple

from ilfate.base.text import plural
from ilfate.jit.compilations import InliningDecision, Tier
from ilfate.jit.inlining import InliningReport, InliningRoot
from ilfate.managed.inlining import DecidedMethod, InlineNode, InliningSummary, Method, RefusalReason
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
    position_text,
    rows_left_out,
)

if TYPE_CHECKING:
    from ilfate.backends.nativeaot.inlined_calls import RecordedDecision
    from ilfate.queries.inlining import BuildInlining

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
        yield from _calls(report.calls, rows)
        yield from _trees(report.roots, rows)
        for tier, roots in report.unoptimized.items():
            if roots:
                state, remedy = _UNOPTIMIZED[tier]
                yield from _listed(state, roots, 0 if summary_only else rows)
                yield Paragraph(remedy)
        yield from _histogram(report.summary, report.reasons)

    return View(report, blocks, lambda: _reasons(report.reasons) if summary_only else _csv(report.decisions))


def build_inlining_view(title: str, answer: "BuildInlining", *, summary_only: bool) -> View:
    def blocks(rows: int | None) -> Iterator[Block]:
        yield Paragraph(title, "bold")
        yield from _calls(answer.calls, rows)
        busy = [body for body in answer.bodies if body.tree.root.children]
        for body in busy[:rows]:
            places = [position_text(each.position) for each in body.decisions]
            yield Listing([[Styled(str(body.method), "bold")], *_branches(body.tree.root, places)])
        yield from rows_left_out(len(busy), rows, "a pattern chooses")
        if idle := len(answer.bodies) - len(busy):
            yield Paragraph(f"The compiler found no call to inline in {plural(idle, 'method')}.", "dim")
        yield from _histogram(answer.summary, answer.reasons)

    return View(answer, blocks, lambda: _reasons(answer.reasons) if summary_only else _csv(answer.decisions))


def _verdict(reason: str | None, name: str) -> list[str | Styled]:
    if reason is None:
        return [Styled("inlined", "cyan"), f" {name}"]
    return [Styled("refused", "yellow"), f" {name}: ", Styled(reason, "yellow")]


def _calls(decisions: "Sequence[InliningDecision | RecordedDecision]", rows: int | None) -> Iterator[Block]:
    """Yield, for each selected method, where it was inlined and where it was refused."""
    by_callee: dict[str, Counter[tuple[str | None, str, str]]] = {}
    for each in decisions:
        if isinstance(each, InliningDecision):
            detail = f"  [{each.tier or 'unknown tier'}]"
        else:
            detail = f"  through {each.caller}" * (bool(each.caller) and each.caller is not each.root)
            detail += f"  at {position_text(each.position)}" * bool(each.position)
        root = str(each.root) if each.caller else "any caller"
        by_callee.setdefault(str(each.callee), Counter())[each.reason, root, detail] += 1
    for callee, counts in list(by_callee.items())[:rows]:
        inlined = sum(count for (reason, _, _), count in counts.items() if reason is None)
        yield Heading(f"Calls of {callee}: {inlined:,} inlined, {counts.total() - inlined:,} refused")
        yield Listing(
            [
                "  ",
                *_verdict(reason, f"{'in' if reason else 'into'} {root}{_times(count)}"),
                Styled(detail, "dim"),
            ]
            for (reason, root, detail), count in sorted(counts.items(), key=lambda item: not item[0][0])[
                :rows
            ]
        )
        yield from rows_left_out(len(counts), rows)
    yield from rows_left_out(len(by_callee), rows)


def _times(count: int) -> str:
    return f" ({count} calls)" * (count > 1)


def _name(callee: Method | None) -> str:
    is_looked_up = isinstance(callee, DecidedMethod) and callee.is_looked_up
    return f"{callee or _INDIRECT}{' [generic virtual call]' * is_looked_up}"


def _listed(state: str, roots: Sequence[InliningRoot], rows: int | None) -> Iterator[Block]:
    yield Heading(f"{plural(len(roots), 'method')} {state}")
    if rows != 0:
        yield Listing(f"  {root.method.label}" for root in roots[:rows])
    yield from rows_left_out(len(roots), rows, "--match chooses")


def _trees(roots: Sequence[InliningRoot], rows: int | None) -> Iterator[Block]:
    busy, flat = [root for root in roots if root.decisions], False
    for root in busy[:rows]:
        tree = root.tree().root
        flat |= not tree.placed
        title: list[str | Styled] = [Styled(root.method.label, "bold"), f"  [{root.tier or 'unknown tier'}]"]
        yield Listing([title, *_branches(tree)])
    yield from rows_left_out(len(busy), rows, "--match chooses")
    if flat:
        yield Paragraph(_FLAT, "dim")
    if idle := [root for root in roots if not root.decisions and root.optimized is not False]:
        yield from _listed("with no decision in the trace", idle, rows)


def _branches(parent: InlineNode, places: Sequence[str | None] = ()) -> Iterator[list[str | Styled]]:
    """`places` has the line of each decision, where those are known."""
    for node in parent.children.values():
        name = _name(node.callee) + _times(len(node.verdicts)) + " (caller unknown)" * (not node.placed)
        lines = ", ".join(dict.fromkeys(filter(None, (places[number] for number in node.verdicts if places))))
        yield ["  " * node.depth, *_verdict(node.reason, name), Styled(lines and f"  at {lines}", "dim")]
        yield from _branches(node, places)


def _histogram(summary: InliningSummary, reasons: Sequence[RefusalReason]) -> Iterator[Block]:
    inlined, refused = summary.inlined, summary.refused
    yield Heading("Summary")
    yield Paragraph(f"{plural(inlined + refused, 'decision')}: {inlined:,} inlined, {refused:,} refused.")
    if refused:
        columns = [Column("refused", Kind.COUNT), Column("share", Kind.SHARE), Column("", Kind.BAR)]
        columns += [Column("reason", Kind.PROSE), Column("what you can do", Kind.PROSE)]
        shares = ((each, each.count / refused) for each in reasons)
        yield Table(columns, [(each.count, share, share, each.reason, each.advice) for each, share in shares])


def _reasons(reasons: Sequence[RefusalReason]) -> Table:
    return Table([*map(Column, ("reason", "count", "advice"))], map(astuple, reasons))


def _csv(decisions: "Sequence[InliningDecision | RecordedDecision]") -> Table:
    name = cache(str)
    rows = (
        (
            each.root.assembly,
            name(each.root),
            each.tier if isinstance(each, InliningDecision) else None,
            name(each.caller) if each.caller else None,
            name(each.callee) if each.callee else None,
            str(each.inlined).lower(),
            each.reason,
            *((None, None) if isinstance(each, InliningDecision) else (each.file, each.line)),
        )
        for each in decisions
    )
    titles = ("assembly", "root", "tier", "caller", "callee", "inlined", "reason", "file", "line")
    return Table([*map(Column, titles)], rows)
