"""What ran under the JIT and cannot run in the image."""

from collections.abc import Iterator, Sequence

from ilfate.base.text import plural
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.type_patterns import split_outside_brackets
from ilfate.queries.check.results import CheckResult, Excuse, Finding, FindingKind, Site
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
from ilfate.render.shapes import plain

_KINDS = {
    FindingKind.TRIMMED: "trimmed",
    FindingKind.INSTANTIATION: "no code for this instantiation",
    FindingKind.NOT_REFLECTABLE: "not reflectable",
    FindingKind.MISSING_DATA: "missing from the image",
    FindingKind.UNSUPPORTED: "not supported in this build",
}
_EXCUSES = {
    Excuse.OTHER_IL: "only the JIT build calls it",
    Excuse.NOT_CALLED: "the image's code does not call it",
}
_FILES = {"TrimmerRootDescriptor": "Roots.xml", "RdXmlFile": "rd.xml"}
_NAMED = 6


def check_view(title: str, result: CheckResult) -> View:
    return View(result, lambda limit: _blocks(title, result, limit), lambda: _csv(result))


def _headline(result: CheckResult) -> str:
    run = result.published_run
    findings, risks = (
        [each for each in listed if each.new is not False] for listed in (result.findings, result.risks)
    )
    if findings:
        return f"broken, with {plural(len(findings), 'finding')}"
    if run and run.agrees is not None:
        return "passed, and the published program agrees" if run.agrees else "broken when published"
    if risks:
        return f"unproven, since {plural(len(risks), 'call')} that ran may not work when published"
    return "unproven, since the check did not cover the run" if result.uncovered else "passed"


def _blocks(title: str, result: CheckResult, limit: int | None) -> Iterator[Block]:
    findings, run = [each for each in result.findings if each.new is not False], result.published_run
    risks = [each for each in result.risks if each.new is not False and not (run and run.agrees)]
    yield Heading(f"{title}: {_headline(result)}")
    if run and run.difference:
        yield Paragraph(f"The published program was run: {run.difference}.", "yellow")
        yield from [Listing(run.errors.splitlines())] if run.errors else ()
    for reason in result.uncovered if not result.passed else ():
        yield Paragraph(f"Not covered: {reason}.", "yellow")
    yield Paragraph(_checked(result))
    for finding in findings[:limit]:
        yield Heading(f"{_site(finding.site)}{finding.subject}: {_KINDS[finding.kind]}")
        # A listing is never wrapped, so its code can be pasted.
        yield Listing(_finding_rows(finding))
    yield from rows_left_out(len(findings), limit)
    if findings and result.descriptors and (limit is None or len(findings) <= limit):
        both = "both of these files" if len(result.descriptors) > 1 else "this file"
        yield Paragraph(f"To keep it all without attributes, add {both}.")
        for item, text in result.descriptors.items():
            yield Heading(f'{_FILES[item]}, with <{item} Include="{_FILES[item]}" /> in the project')
            yield Listing(text.splitlines())
    for risk in risks[:limit]:
        yield Heading(f"{_site(risk.site)}{risk.uses}: unproven{''.join(f', {code}' for code in risk.codes)}")
        rows = [(Styled("  risk", "dim"), risk.risk), (Styled("  fix", "dim"), risk.fix)]
        yield Table([Column(""), Column("", Kind.PROSE)], rows, header=False)
    yield from rows_left_out(len(risks), limit)
    if risks and not run:
        yield Paragraph(
            "--run-published settles what is unproven, by running the published program too.", "dim"
        )
    if known := sum(each.new is False for listed in (result.findings, result.risks) for each in listed):
        yield Paragraph(f"The baseline accepts {plural(known, 'item')}.")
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
    if result.passed and not result.published_run:
        *others, last = result.cannot_show
        yield Paragraph(f"A trace cannot show {', '.join(others)}, or {last}.", "dim")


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

    def rows(label: str, text: str | None) -> Iterator[list[Styled]]:
        return (row(label * (not n), line, "green") for n, line in enumerate((text or "").splitlines()))

    if finding.available is not None:
        yield row("image has", _available(finding.available))
    if finding.reason:
        yield row("what", finding.reason)
    else:
        others = [str(call) for call in finding.methods if str(call) != finding.subject]
        yield from (
            [row("lacks" if finding.subject != finding.method else "and", _some(others)[:-1])]
            if others
            else ()
        )
        yield row("invoked by" if finding.by_reflection else "called by", _caller(finding))
    if remedy := finding.remedy:
        yield row("fix", remedy.text)
        yield from rows("", remedy.code)
    if (advice := finding.advice) is None:
        yield from [row("fix", "Call it directly, with its types named in the code.")] * (remedy is None)
    elif advice.attribute is None:
        names = dict.fromkeys(_FILES[item] for item, *_ in advice.elements)
        yield row("or keep it" if remedy else "keep it", f"with {' and '.join(names)}, below")
    else:
        yield from rows("or keep it" if remedy else "keep it", advice.attribute)
        yield row("on", str(advice.place))
        yield from rows("and add", advice.helper)


def _site(site: Site | None) -> str:
    if site is None:
        return ""
    lines = f", line {' or '.join(map(str, site.lines))}" * bool(site.lines)
    return f"{position_text(site.position) or f'{site.identity}{lines}'}: "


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
    titles = "kind subject assembly token type name signature caller by_reflection attribute file line"
    rows = (
        [
            finding.kind.value,
            finding.subject,
            *(None if value is None else str(value) for value in plain(call.identity).values()),
            finding.caller.method if finding.caller else None,
            str(finding.by_reflection).lower(),
            finding.advice.attribute if finding.advice else None,
            finding.file,
            finding.line,
        ]
        for finding in result.findings
        for call in finding.methods
    )
    return Table([*map(Column, titles.split())], rows)
