"""The four lists: sizes, methods by fate, warnings and growth."""

from collections.abc import Sequence
from enum import Enum
from itertools import accumulate
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ilfate.base.errors import NoMatchError
from ilfate.base.text import plural
from ilfate.index.model import Fate, MethodCorrelation
from ilfate.managed.patterns import Pattern
from ilfate.managed.positions import Place
from ilfate.queries.resolver import in_application, names_framework
from ilfate.queries.size.report import measure_size
from ilfate.queries.size.tree import DiffRow, Row, SizeRow
from ilfate.render.document import Styled, size_text
from ilfate.render.explore.outline import Node, Outline, mapped
from ilfate.render.explore.search import searched
from ilfate.render.explore.session import Builds
from ilfate.render.explore.sheets import dim
from ilfate.render.explore.subjects import Subject, of_method, of_row

if TYPE_CHECKING:
    from ilfate.queries.warnings.results import WarningGroup

GROUPINGS = (
    "assembly,namespace,type,method",
    "package,assembly,type,method",
    "namespace,type,method",
    "type,method",
    "method",
    "generic,method",
    "kind,type",
    "section,assembly,type,method",
    "inlinee,method",
    "folder,file,method",
)
_BAR_WIDTH = 8
_EIGHTHS = " ▏▎▍▌▋▊▉"


class Topic(Enum):
    SIZES = "Sizes"
    METHODS = "Methods"
    WARNINGS = "Warnings"
    GROWTH = "Growth"


def outline_of(builds: Builds, topic: Topic, by: str, search: str) -> Outline:
    if topic is Topic.SIZES:
        return _sizes(builds, by, search)
    if topic is Topic.GROWTH:
        return _growth(builds, by, search)
    return _methods(builds, search) if topic is Topic.METHODS else _warnings(builds, search)


def _bar(share: float, style: str) -> Styled:
    eighths = round(min(abs(share), 1) * _BAR_WIDTH * 8)
    return Styled(("█" * (eighths // 8) + _EIGHTHS[eighths % 8]).rstrip().ljust(_BAR_WIDTH), style)


def _whole(builds: Builds, patterns: Sequence[str]) -> Styled:
    return Styled(" or ".join(patterns) if patterns else f"All of {builds.build.name}", "bold")


def _label(row: Row) -> Styled:
    """Leave out what the row above has said already."""
    name, above = row.name, row.path[-2] if len(row.path) > 1 else ""
    owner, _, member = name.partition("::")
    if row.kind == "type":
        name = name.removeprefix(f"{above}.")
    elif member and (above == owner or above.startswith(f"{owner}+")):
        name = member
    return Styled(name, "dim" if name.startswith("[") else "")


def _inner(row: SizeRow | DiffRow) -> int:
    """A lone row in brackets would only repeat the figures."""
    if len(row.children) == 1 and (child := row.children[0]).name.startswith("[") and not _inner(child):
        return 0
    return len(row.children)


def _sizes(builds: Builds, by: str, search: str) -> Outline:
    build = builds.build
    try:
        report, patterns = searched(build, search, lambda patterns: measure_size(build, patterns, by=by))
    except NoMatchError as error:
        hint = "Only what has bytes is listed here; 2 lists every method"
        raise NoMatchError(f"{hint}. Here, {error}", error.suggestions) from None

    def figures(size: int, whole: int) -> list[str | Styled]:
        if size < 0:
            return [f"{size_text(size):>9}", " " * 6, _bar(0, "cyan"), " "]
        share = size / (whole or 1)
        return [f"{size_text(size):>9}", dim(f" {share:4.0%} "), _bar(share, "cyan"), " "]

    def node(row: SizeRow, whole: int, assembly: str | None) -> Node:
        children = mapped(lambda n: node(row.children[n], row.size, row.assembly or assembly), _inner(row))
        return Node(figures(row.size, whole), _label(row), of_row(row, assembly), children)

    rows = mapped(lambda n: node(report.rows[n], report.total, None), len(report.rows))
    root = Node(
        figures(report.total, report.total), _whole(builds, patterns), Subject(build.name, "size"), rows
    )
    return Outline(root, f"     Size  Of parent     {' / '.join(report.by).capitalize()}")


def _growth(builds: Builds, by: str, search: str) -> Outline:
    from ilfate.queries.size.diff import diff_builds

    old, new = builds.baseline, builds.build
    assert old is not None
    diff, patterns = searched(new, search, lambda each: diff_builds(old, new, each, by=by, explain=False))

    def figures(delta: int, largest: int, change: str) -> list[str | Styled]:
        style = "red" if delta > 0 else "green" if delta else ""
        text = Styled(f"{size_text(delta, signed=True):>10} ", style)
        return [text, _bar(delta / (largest or 1), style), dim(f" {change:<8}")]

    def nodes(rows: Sequence[DiffRow], count: int, assembly: str | None) -> Sequence[Node]:
        def node(number: int) -> Node:
            row = rows[number]
            subject = replace(of_row(row, assembly), in_baseline=row.change == "removed")
            children = nodes(row.children, _inner(row), row.assembly or assembly)
            return Node(figures(row.delta, abs(rows[0].delta), row.change), _label(row), subject, children)

        return mapped(node, count)

    whole, rows = Subject(new.name, "growth"), nodes(diff.rows, len(diff.rows), None)
    root = Node(figures(diff.delta, abs(diff.delta), ""), _whole(builds, patterns), whole, rows)
    return Outline(root, f"{'Change':>10}{'':20}{' / '.join(diff.by).capitalize()}")


def _methods(builds: Builds, search: str) -> Outline:
    from ilfate.queries.methods import list_methods
    from ilfate.render.methods import FATE_MEANINGS, FATE_STYLES

    build = builds.build

    def is_near(text: str) -> bool:
        """A name that the application lacks makes the library read all of the framework."""
        pattern = Pattern(text)
        return build.framework or names_framework(build, pattern) or bool(in_application(build, pattern))

    listing, patterns = searched(build, search, lambda each: list_methods(build, each, sort="fate"), is_near)
    counts, total = listing.fate_counts, len(listing.methods)

    def figures(count: int, size: int) -> list[str | Styled]:
        return [f"{size_text(size) if size else '':>9} {count:>8,} "]

    def method(found: MethodCorrelation) -> Node:
        size, subject = found.native_size or found.il_size, of_method(found.identity)
        return Node([f"{size_text(size) if size else '':>9} {'':8} "], Styled(subject.name, ""), subject)

    def fate(fate: Fate, start: int) -> Node:
        label = Styled(f"{fate}: {FATE_MEANINGS[fate]}", FATE_STYLES[fate])
        methods = mapped(lambda n: method(listing.methods[start + n]), counts[fate])
        return Node(figures(counts[fate], listing.fate_sizes[fate]), label, Subject(fate), methods)

    fates = list(map(fate, counts, accumulate(counts.values(), initial=0)))
    label = _whole(builds, patterns or [", ".join(listing.assemblies)])
    root = Node(figures(total, sum(listing.fate_sizes.values())), label, Subject(build.name, "size"), fates)
    return Outline(root, "     Size  Methods   Fate / method")


def _warnings(builds: Builds, search: str) -> Outline:
    from ilfate.render.warnings import place_text

    report, text = builds.warnings, search.strip().casefold()

    def subject(place: Place | None, name: str, numbers: Sequence[int]) -> Subject:
        found = of_method(place.identity) if place and place.identity else Subject(name)
        return replace(found, name=name, warnings=tuple(numbers))

    def warning(number: int) -> Node:
        one = report.warnings[number]
        name = f"{one.code} {one.member or place_text(one.origin)}"
        return Node([" " * 9], Styled(name, ""), subject(one.origin, name, [number]))

    def group(found: "WarningGroup") -> Node:
        where = place_text(found.place) if found.place else "No known line of yours"
        name = where + (f" uses {found.uses.partition('(')[0]}" if found.uses else "")
        said = {
            n: f"{name} {(one := report.warnings[n]).code} {one.member} {one.message}" for n in found.members
        }
        numbers = [number for number, words in said.items() if text in words.casefold()]
        return Node(
            [f"{len(numbers):>8,} "],
            Styled(name, ""),
            subject(found.place, name, numbers),
            [*map(warning, numbers)],
        )

    groups = [node for node in map(group, report.groups) if node.source]
    numbers = [number for node in groups for number in node.subject.warnings or ()]
    name = plural(len(numbers), "warning") + f" with '{search.strip()}'" * bool(text)
    root = Node(
        [f"{len(numbers):>8,} "], Styled(name, "bold"), Subject(name, warnings=tuple(numbers)), groups
    )
    return Outline(root, "Warnings   Your line / warning")
