"""What ran under the JIT and cannot run in the image."""

from collections.abc import Iterator, Sequence

from ilfate.base.text import plural
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.type_patterns import split_outside_brackets
from ilfate.queries.check.results import CheckResult, Excuse, Finding, FindingKind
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
from ilfate.render.shapes import plain

_KINDS = {
    FindingKind.TRIMMED: "trimmed",
    FindingKind.INSTANTIATION: "no code for this instantiation",
    FindingKind.NOT_REFLECTABLE: "not reflectable",
}
_EXCUSES = {
    Excuse.OTHER_IL: "only the JIT build calls it",
    Excuse.NOT_CALLED: "the image's code does not call it",
}
_FILES = {"TrimmerRootDescriptor": "Roots.xml", "RdXmlFile": "rd.xml"}
_NAMED = 6


def check_view(title: str, result: CheckResult) -> View:
    return View(result, lambda limit: _blocks(title, result, limit), lambda: _csv(result))


def _blocks(title: str, result: CheckResult, limit: int | None) -> Iterator[Block]:
    count = len(result.findings)
    clean = "unproven, since the check did not cover the run" if result.uncovered else "no findings"
    yield Heading(f"{title}: {plural(count, 'finding') if count else clean}")
    for reason in result.uncovered:
        yield Paragraph(f"Not covered: {reason}.", "yellow")
    yield Paragraph(_checked(result))
    for finding in result.findings[:limit]:
        yield Heading(f"{finding.subject}: {_KINDS[finding.kind]}")
        # A listing is never wrapped, so its code can be pasted.
        yield Listing(_finding_rows(finding))
    yield from rows_left_out(len(result.findings), limit)
    for item, text in result.descriptors.items() if limit is None or count <= limit else ():
        yield Heading(f'Or, with <{item} Include="{_FILES[item]}" /> in the project, in that file')
        yield Listing(text.splitlines())
    yield from _apart(result, limit)
    yield from _switches(result)
    if result.unmatched:
        noun = plural(len(result.unmatched), "method")
        yield Paragraph(
            f"Unmatched: {noun} that the compiler's input lacks. A Debug build adds some; many suggest"
            f" different sources. {_some(result.unmatched)}"
        )
    if result.undecided:
        yield Paragraph(f"Undecided: {plural(len(result.undecided), 'method')}. {_some(result.undecided)}")
    for gap in result.gaps:
        if gap not in result.uncovered:
            yield Paragraph(f"Incomplete: {gap}.", "yellow")
    if result.passed:
        *others, last = result.cannot_show
        yield Paragraph(f"A trace cannot show {'; '.join(others)}; or {last}.", "dim")


def _checked(result: CheckResult) -> str:
    checked = result.checked
    text = (
        f"Checked {plural(checked.methods, 'method')} of the application,"
        f" {plural(checked.instantiations, 'generic instantiation')} and"
        f" {plural(checked.reflection_calls, 'call')} by reflection,"
        f" in {plural(len(checked.traces), 'trace')}."
    )
    unseen = result.unseen_assemblies
    return f"{text} Left out, since the image never saw them: {_some(unseen)}" if unseen else text


def _some(items: Sequence[MethodIdentity | str]) -> str:
    rest = f" and {len(items) - _NAMED:,} more" if len(items) > _NAMED else ""
    return f"{', '.join(map(str, items[:_NAMED]))}{rest}."


def _finding_rows(finding: Finding) -> Iterator[list[Styled]]:
    def row(label: str, text: str, style: str = "") -> list[Styled]:
        return [Styled(f"  {label:<12}", "dim"), Styled(text, style)]

    if finding.available is not None:
        yield row("image has", _available(finding.available))
    if finding.subject not in (finding.method, str(finding.identity)):
        yield row("ran", ", ".join(dict.fromkeys(call.identity.name for call in finding.methods)))
    yield row("invoked by" if finding.by_reflection else "called by", _caller(finding))
    if finding.follows:
        yield row("follows", str(finding.follows))
    if (advice := finding.advice) is None:
        yield row("keep it", "by a call with the same type arguments, which this trace lacks")
    elif advice.attribute is None:
        yield row("keep it", f"with {_FILES[advice.item]}, below")
    elif not finding.shares_advice:
        yield row("keep it", advice.attribute, "green")
        yield row("on", str(advice.place or "any method that is in the image"))
        if advice.helper:
            yield row("and add", advice.helper, "green")


def _available(instantiations: Sequence[str]) -> str:
    def shown(text: str) -> str:
        if set(text.split(", ")) == {"__Canon"}:
            return "the shared one"
        return f"<{text}>" if len(split_outside_brackets(text, ",")) > 1 else text

    *others, last = [shown(text) for text in instantiations] or ["no instantiation"]
    return f"{', '.join(others)} and {last}" if others else last


def _caller(finding: Finding) -> str:
    caller = finding.caller or next(filter(None, finding.stack), "code that the trace does not name")
    return f"{caller}{', through reflection' * finding.by_reflection}"


def _apart(result: CheckResult, limit: int | None) -> Iterator[Block]:
    tests, others = result.only_from_unseen, result.not_needed
    if tests:
        yield Heading(f"Not in the image, and called only by what was left out: {len(tests):,}")
        rows = [(each.method, str(each.caller or "")) for each in tests[:limit]]
        yield Table([Column("Method", Kind.NAME), Column("Called by", Kind.NAME)], rows)
        yield from rows_left_out(len(tests), limit)
    if others:
        yield Heading(f"Not in the image, which does not need them: {len(others):,}")
        rows = [(each.method, _EXCUSES.get(each.reason, f"behind {each.switch}")) for each in others[:limit]]
        yield Table([Column("Method", Kind.NAME), Column("Why", Kind.NAME)], rows)
        yield from rows_left_out(len(others), limit)


def _switches(result: CheckResult) -> Iterator[Block]:
    if result.switches:
        yield Heading("Feature switches that differ")
        yield Table(
            [Column("JIT"), Column("Image"), Column("Switch", Kind.NAME)],
            [(each.jit or "unset", each.image or "unset", each.name) for each in result.switches],
        )


def _csv(result: CheckResult) -> Table:
    titles = "kind subject assembly token type name signature caller by_reflection attribute"
    rows = (
        [
            finding.kind.value,
            finding.subject,
            *(None if value is None else str(value) for value in plain(call.identity).values()),
            finding.caller.method if finding.caller else None,
            str(finding.by_reflection).lower(),
            finding.advice.attribute if finding.advice else None,
        ]
        for finding in result.findings
        for call in finding.methods
    )
    return Table([*map(Column, titles.split())], rows)
