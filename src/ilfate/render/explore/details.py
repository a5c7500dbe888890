"""What is said about the selection. Each tab asks one question, and borrows its command's wording."""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ilfate.base.errors import ChangedError, InputError
from ilfate.base.text import plural
from ilfate.build import Build
from ilfate.index.model import Fate
from ilfate.managed.display import method_name
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.patterns import Pattern
from ilfate.render.document import Kind, Paragraph, Styled, Table, position_text, size_text
from ilfate.render.explore.session import Builds
from ilfate.render.explore.sheets import BLANK, Line, Sheet, block_lines, dim, line, message
from ilfate.render.explore.subjects import Subject, of_method, of_step

if TYPE_CHECKING:
    from ilfate.queries.show.results import MethodDetails, ShownMethods
    from ilfate.queries.why.answers import Step

_ROWS = 200
_FEW = 12
_HAS_CALLERS = (Fate.INLINED, Fate.OPTIMIZED_AWAY, Fate.ABSENT)
"""For these, `show` searches all the IL for callers."""
_QUICK_SEARCH = 50_000


class Tab(Enum):
    """Each with its key."""

    WHY = "w"
    FATE = "f"
    CODE = "c"
    INLINING = "i"
    WARNINGS = "a"


def sheets_of(builds: Builds, subject: Subject, tab: Tab) -> list[Sheet]:
    build = builds.baseline if subject.in_baseline and builds.baseline else builds.build
    if subject.choices:
        return [Sheet(line(each.name, link=each, hang=2) for each in subject.choices)]
    if tab is Tab.WARNINGS and (subject.pattern or subject.kind != "other" or subject.warnings is not None):
        return [Sheet(_warnings(Builds(build) if subject.in_baseline else builds, subject))]
    if subject.kind in ("size", "growth"):
        return [Sheet(_size(build) if subject.kind == "size" else _growth(builds))]
    if subject.pattern is None:
        return [message("This row is no assembly, namespace, type or method, so there is no more to ask.")]
    if tab is Tab.WHY:
        return [Sheet(_why(build, subject.pattern))]
    if tab is Tab.INLINING:
        return [Sheet(_inlining(build, subject, subject.pattern))]
    if subject.kind != "method":
        return [Sheet(_members(build, subject.pattern))]
    return _method(build, subject, subject.pattern, tab)


def _notes(warnings: Iterable[str]) -> Iterator[Line]:
    for text in warnings:
        yield from (BLANK, line(Styled("Note: ", "yellow"), dim(text)))


def _links(methods: Iterable[object]) -> dict[str, Subject]:
    """A name that two assemblies have leads nowhere, unless it is given with the assembly."""
    found: dict[str, set[MethodIdentity]] = {}
    for method in (each for each in methods if isinstance(each, MethodIdentity)):
        for name in (method_name(method), method_name(method, assembly=True)):
            found.setdefault(name, set()).add(method)
    return {name: of_method(same.pop()) for name, same in found.items() if len(same) == 1}


def _size(build: Build) -> Iterator[Line]:
    from ilfate.queries.size.report import measure_size
    from ilfate.render.size import size_view

    report = measure_size(build)
    # The table with the bars is the list above.
    blocks = (
        block
        for block in size_view(build, report).blocks(_FEW)
        if not (isinstance(block, Table) and any(column.kind is Kind.BAR for column in block.columns))
    )
    yield from block_lines(blocks, {})
    yield from _notes(report.warnings)


def _growth(builds: Builds) -> Iterator[Line]:
    from ilfate.queries.size.diff import diff_builds
    from ilfate.render.diff import diff_view

    assert builds.baseline is not None
    diff = diff_builds(builds.baseline, builds.build)
    links = _links(each.identity for each in diff.fates or ())
    links |= {
        each.name: of_method(each.method) for each in diff.causes if isinstance(each.method, MethodIdentity)
    }
    yield from block_lines(diff_view(builds.baseline, builds.build, diff).blocks(_ROWS), links)
    yield from _notes(dict.fromkeys((*diff.old_build.warnings, *diff.new_build.warnings)))


def _why(build: Build, pattern: str) -> Iterator[Line]:
    from ilfate.queries.why.answers import Explanations
    from ilfate.queries.why.explain import explain
    from ilfate.render.why import why_view

    answer = explain(build, pattern)
    links = _links(each.identity for each in answer.matches)
    for share in answer.saving.also_kept_by if answer.saving else ():
        links |= {share.name: of_method(share.method)} if share.method else {}
    # The verdict and the saving go first, since a short pane may show no more.
    blocks = list(why_view(Explanations((replace(answer, paths=()),), answer.build)).blocks(_ROWS))
    said = [block for block in blocks if isinstance(block, Paragraph) and block.style != "dim"]
    yield from (line(Styled(block.text, block.style)) for block in said)
    if answer.kind in ("type", "namespace"):
        yield line(
            dim(f"That counts the {'types' if answer.kind == 'type' else 'namespaces'} within it too.")
        )
    for number, path in enumerate(answer.paths, 1):
        yield from (BLANK, line(Styled(f"Path {number}" if len(answer.paths) > 1 else "Path", "bold")))
        yield from _chain(path)
    if rest := [block for block in blocks if block not in said]:
        yield from (BLANK, *block_lines(rest, links))
    yield from _notes(answer.warnings)


def _chain(path: Sequence["Step"]) -> Iterator[Line]:
    from ilfate.render.why import step_mark, step_verb

    verbs = [step_verb(step, number == 0) for number, step in enumerate(path)]
    width = min(max(map(len, verbs), default=0), 12)
    for verb, step in zip(verbs, path, strict=True):
        place, mark = position_text(step.position), step_mark(step)
        after = f"  at {place}" * bool(place) + f"  [{mark}]" * bool(mark)
        name = Styled(step.name, "bold" if step.own else "")
        yield line(dim(f"{verb:<{width}} "), name, dim(after), link=of_step(step), hang=width + 3)
        if step.also is not None:
            place = position_text(step.also_position)
            yield line(
                dim(f"{'  since':<{width}} "), step.also, dim(f"  at {place}" * bool(place)), hang=width + 3
            )


def _members(build: Build, pattern: str) -> Iterator[Line]:
    from ilfate.queries.methods import list_methods
    from ilfate.render.methods import FATE_STYLES

    listing = list_methods(build, pattern)
    counts = ", ".join(f"{count:,} {fate}" for fate, count in listing.fate_counts.items())
    yield line(Styled(f"{plural(len(listing.methods), 'method')}: {counts}.", "bold"))
    width = max(map(len, listing.fate_counts), default=0)
    for each in listing.methods[:_ROWS]:
        size, link = each.native_size or each.il_size, of_method(each.identity)
        fate = Styled(f"{each.fate:<{width}} ", FATE_STYLES[each.fate])
        yield line(f"{size_text(size) if size else '':>8} ", fate, link.name, link=link, hang=width + 12)
    if rest := len(listing.methods[_ROWS:]):
        yield line(dim(f"{rest:,} more; search for {pattern} under Methods to see them all."))
    yield from _notes(listing.warnings)


def _alone(shown: "ShownMethods", subject: Subject) -> "ShownMethods":
    """Return the subject's own part of an answer, where its name selects others too."""
    for each in shown.methods if len(shown.methods) <= _ROWS else ():
        if each.identity == subject.method or (not subject.method and str(each.identity) == subject.name):
            alone = next(n for n, match in enumerate(shown.matches) if match.identity == each.identity)
            return replace(shown, methods=[each], selection=shown.selection[alone : alone + 1])
    return shown


def _method(build: Build, subject: Subject, pattern: str, tab: Tab) -> list[Sheet]:
    from ilfate.queries.show.details import show_methods
    from ilfate.render.explore.code import code_sheets
    from ilfate.render.show import show_view

    shown, offer = _alone(show_methods(build, pattern, limit=0), subject), []
    if len(shown.methods) > 1:
        return [Sheet(_members(build, pattern))]
    searched = len(shown.selection.index.catalog)
    if shown.methods[0].fate in _HAS_CALLERS and searched > _QUICK_SEARCH and not subject.is_thorough:
        text = f"Look for its callers among {searched:,} methods, and show its IL. That takes a while."
        offer = [line(Styled(text, "cyan"), link=replace(subject, is_thorough=True)), BLANK]
    else:
        shown = _alone(show_methods(build, pattern, il=tab is Tab.CODE, code=tab is Tab.CODE), subject)
    method = shown.methods[0]
    if tab is Tab.CODE and not offer:
        return code_sheets(method, subject.name, shown.warnings)
    # The first block is the name, which is on the screen already.
    blocks = list(show_view(build, replace(shown, brief=False)).blocks(_ROWS))[1:]
    return [Sheet([*offer, *block_lines(blocks, _links(_mentioned(method))), *_notes(shown.warnings)])]


def _mentioned(method: "MethodDetails") -> Iterator[MethodIdentity | None]:
    yield from (method.folded_into, method.state_machine, *(method.inlined_into or ()))
    for caller in method.compiled_callers or ():
        yield from (caller.identity, *caller.through)
    for site in method.call_sites or ():
        yield from (site.callee, *site.targets)
    for body in method.bodies:
        yield from body.shared_with


def _inlining(build: Build, subject: Subject, pattern: str) -> Iterator[Line]:
    from ilfate.queries.inlining import inlining_of
    from ilfate.render.inlining import build_inlining_view

    is_method = subject.kind == "method"
    try:
        answer = inlining_of(build, pattern, summary_only=not is_method)
    except InputError as error:
        if isinstance(error, ChangedError) or not is_method:
            raise
        yield from _inliners(build, subject, pattern)
        yield line(dim(f"What was inlined into it is unknown: {error.cause}; {error.remedy}."))
        return
    named = {str(one): one.identity for each in answer.decisions for one in (each.root, each.callee)}
    links = {name: of_method(method, name) for name, method in named.items() if method}
    blocks = list(build_inlining_view("", answer, summary_only=not is_method).blocks(_ROWS))
    yield from block_lines(blocks[1:], links)
    yield from _notes(answer.warnings)


def _inliners(build: Build, subject: Subject, pattern: str) -> Iterator[Line]:
    """ReadyToRun code lists where a method went, though not the decisions."""
    from ilfate.queries.show.details import show_methods

    for method in _alone(show_methods(build, pattern, limit=0), subject).methods:
        if method.inlined_into:
            yield line(Styled(f"Inlined into {plural(len(method.inlined_into), 'method')}", "bold"))
            yield from (line(f"  {each}", link=of_method(each), hang=4) for each in method.inlined_into)
            yield BLANK


def _warnings(builds: Builds, subject: Subject) -> Iterator[Line]:
    from ilfate.render.warnings import place_text

    report, wanted = builds.warnings, subject.warnings
    if wanted is None:
        pattern = Pattern(subject.pattern or "*")
        wanted = tuple(
            number
            for number, one in enumerate(report.warnings)
            if subject.pattern is None
            or any(at.identity and pattern.matches(at.identity) for at in (one.origin, *one.reached_from))
        )
    chosen, room = set(wanted), _ROWS
    groups = [(group, [n for n in group.members if n in chosen]) for group in report.groups]
    if not (total := sum(len(numbers) for _, numbers in groups)):
        yield line("No warning is in it, or known to be reached from it.")
    for group, numbers in ((group, numbers) for group, numbers in groups if numbers and room > 0):
        place = group.place
        where = place_text(place) if place else "No known line of yours"
        title = Styled(where + f" uses {group.uses}" * bool(group.uses), "bold")
        yield line(title, link=of_method(place.identity) if place and place.identity else None, hang=2)
        yield line(dim("Risk  "), group.risk, hang=6)
        yield line(dim("Fix   "), group.fix, hang=6)
        for one in map(report.warnings.__getitem__, numbers[:room]):
            link = of_method(one.origin.identity) if one.origin.identity else None
            about = f" {one.member or place_text(one.origin)}: {one.message}"
            yield line(Styled(one.code, "yellow"), about, link=link, hang=2)
            yield from _chain(one.chain) if one.chain and len(numbers) <= _FEW else ()
        room -= len(numbers)
        yield BLANK
    if total > _ROWS:
        yield line(dim(f"{total - _ROWS:,} more; the list of warnings has them all."))
    if gone := sum(
        bool(one.gone) and (n in chosen or not subject.pattern) for n, one in enumerate(report.warnings)
    ):
        yield line(dim(f"Left out: {plural(gone, 'warning')} about code that is not in the build."))
    yield from _notes(report.notes)
