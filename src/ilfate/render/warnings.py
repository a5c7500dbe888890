"""Warnings under the lines that lead to them, and in the formats that CI services read."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from ilfate.base.text import plural, printable
from ilfate.base.version import __version__
from ilfate.managed.positions import Place
from ilfate.queries.warnings.results import CompilerWarning, WarningGroup, WarningReport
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
from ilfate.render.why import chain_table

_RAN = {True: "It ran.", False: "It did not run.", None: "The trace cannot show whether it ran."}
_OTHER_LINES = 5


def warnings_view(title: str, report: WarningReport, *, each: bool) -> View:
    return View(report, lambda limit: _blocks(title, report, limit, each), lambda: _csv(report))


def place_text(place: Place) -> str:
    return position_text(place.position) or str(place.identity or "your code")


def _blocks(title: str, report: WarningReport, limit: int | None, each: bool) -> Iterator[Block]:
    gone, groups = [one for one in report.warnings if one.gone], report.groups
    count, lines = len(report.warnings) - len(gone), sum(group.place is not None for group in groups)
    summary = plural(count, "warning") if count else "no warnings"
    summary += f", from {plural(lines, 'line')} of your code" * bool(lines)
    if report.resolved is not None:
        summary = f"{sum(bool(one.new) for one in report.warnings) or 'none'} new, of {summary}"
        groups = tuple(
            group for group in groups if each or any(report.warnings[n].new for n in group.members)
        )
    yield Heading(f"{title}: {summary}")
    if report.resolved:
        yield Paragraph(f"{report.resolved:,} of the baseline's are no more; --update-baseline drops them.")
    for group in groups[:limit]:
        yield from _group(report, group, each)
    yield from rows_left_out(len(groups), limit)
    if gone:
        yield Heading(f"Set apart, since their code is not in the build: {len(gone):,}")
        rows = [(one.code, place_text(one.origin)) for one in gone[:limit]]
        yield Table([Column("Code"), Column("Where", Kind.NAME)], rows, header=False)
    if groups and not each:
        yield Paragraph("--each lists every warning, and --chains the way to it.", "dim")


def _group(report: WarningReport, group: WarningGroup, each: bool) -> Iterator[Block]:
    members = [report.warnings[number] for number in group.members]
    counted, name = plural(len(members), "warning"), (group.uses or "").partition("(")[0]
    if group.place is None:
        yield Heading(f"{name} has {counted} that no line of yours is known to lead to")
    else:
        verb = "brings in" if any(one.origin != group.place for one in members) else "has"
        yield Heading(f"{place_text(group.place)} {f'uses {name}, and ' * bool(name)}{verb} {counted}")
    codes = Counter(one.code for one in members).most_common()
    rows = {"Risk": group.risk + f" {_RAN[group.ran]}" * report.is_traced, "Fix": group.fix}
    rows["Codes"] = ", ".join(code + f" ({count})" * (count > 1) for code, count in codes)
    if group.also_from:
        more = f" and {len(group.also_from) - _OTHER_LINES} more" * (len(group.also_from) > _OTHER_LINES)
        rows["Also from"] = ", ".join(map(place_text, group.also_from[:_OTHER_LINES])) + more
    cells = [(Styled(f"  {label}", "dim"), text) for label, text in rows.items()]
    yield Table([Column(""), Column("", Kind.PROSE)], cells, header=False)
    for one in (one for one in members if each or one.new):
        marks = " [new]" * bool(one.new) + " [ran]" * bool(one.ran)
        yield Listing([f"  {one.code}{marks} {one.member or place_text(one.origin)}: {one.message}"])
        yield from [chain_table(one.chain)] if one.chain else ()


def _csv(report: WarningReport) -> Table:
    titles = "code member message file line reached_from ran gone new"
    rows = (
        [
            *(one.code, one.member, one.message, one.origin.file, one.origin.line),
            " ".join(map(place_text, one.reached_from)),
            *(None if flag is None else str(flag).lower() for flag in (one.ran, one.gone, one.new)),
        ]
        for one in report.warnings
    )
    return Table([*map(Column, titles.split())], rows)


def _shown_at(warning: CompilerWarning) -> Place | None:
    return next((place for place in (*warning.reached_from, warning.origin) if place.position), None)


def _text(warning: CompilerWarning) -> str:
    return f"{warning.member}: {warning.message}" if warning.member else warning.message


def msbuild_lines(report: WarningReport) -> Iterator[str]:
    """With a baseline, only the new ones are printed, and as errors."""
    for one in (one for one in report.warnings if not one.gone and one.new is not False):
        source = f"{place.file}({place.line})" if (place := _shown_at(one)) else "ilfate "
        yield printable(f"{source}: {'error' if one.new else 'warning'} {one.code}: {_text(one)}")


def sarif(report: WarningReport) -> dict[str, object]:
    """Return a SARIF 2.1.0 log. Paths below the current folder are relative, as code scanning wants them."""
    results, codes = [], sorted({one.code for one in report.warnings if not one.gone})
    seen = Counter[str]()
    for group in report.groups:
        for one in map(report.warnings.__getitem__, group.members):
            seen[one.key] += 1
            digest = hashlib.sha256(f"{one.key} {seen[one.key]}".encode(errors="replace")).hexdigest()
            result: dict[str, object] = {
                "ruleId": one.code,
                "level": "error" if one.new else "warning",
                "message": {"text": f"{_text(one)} {group.fix}".replace("[", "\\[").replace("]", "\\]")},
                "locations": [_location(place)] if (place := _shown_at(one)) else [],
                "partialFingerprints": {"ilfate/v1": digest},
            }
            results.append(
                result | ({} if one.new is None else {"baselineState": "new" if one.new else "unchanged"})
            )
    driver = {"name": "ilfate", "version": __version__, "rules": [{"id": code} for code in codes]}
    schema = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
    return {"$schema": schema, "version": "2.1.0", "runs": [{"tool": {"driver": driver}, "results": results}]}


def _location(place: Place) -> dict[str, object]:
    path = Path((place.file or "").removeprefix("/_/").replace("\\", os.sep))
    path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    uri = path.as_uri() if path.is_absolute() else quote(path.as_posix())
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": place.line}}}
