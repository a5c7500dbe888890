"""Grouping a build's warnings under the lines that lead to them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PureWindowsPath

import numpy as np
from msgspec.structs import replace

from ilfate.base.errors import UsageError
from ilfate.base.files import DiskFile, StrPath
from ilfate.base.progress import progress
from ilfate.build import Build, question
from ilfate.builds.manifest import Origin, Role
from ilfate.formats.ecma335.schema import Table, make_token
from ilfate.index.model import FATES, Fate
from ilfate.managed.matching import loosened
from ilfate.managed.positions import Place
from ilfate.managed.resolution import Definition
from ilfate.queries.baselines import Accepted
from ilfate.queries.runs import Executed, TraceMatcher, Traces, load_traces
from ilfate.queries.warnings.meanings import meaning_of
from ilfate.queries.warnings.origins import SUMMARIES, Warned, calls_of, warnings_of
from ilfate.queries.warnings.reach import Reach
from ilfate.queries.warnings.results import CompilerWarning, WarningGroup, WarningReport
from ilfate.queries.why.logs import has_graph, log_role


@question
def list_warnings(
    build: Build | None = None,
    *,
    log: StrPath | None = None,
    traces: Traces = (),
    baseline: StrPath | None = None,
    chains: bool = False,
    references: Sequence[StrPath] = (),
) -> WarningReport:
    """Return the trim, AOT and single-file warnings that a build kept, or that a build's `log` holds.

    `traces` say which ran, and a `baseline` which are new. `chains` adds the way to each.
    """
    accepted, loaded = Accepted(baseline, "warnings"), load_traces(traces, references)
    found = warnings_of(build, None if log is None else DiskFile(log))
    if found is None:
        raise (
            build.lacks(Role.WARNINGS, "a plain publish does not keep") if build else UsageError("give a log")
        )
    if loaded and build is None:
        raise UsageError("a trace needs the build too; give BUILD, and the log with --log")
    if loaded and build:
        TraceMatcher(build).require_application(loaded)
    executed = Executed(loaded) if loaded else None
    listed = [_warning(build, each, executed, accepted) for each in found]
    with progress("Tracing the warnings"):
        groups = list(_Grouping(build, found, listed, chains).groups())
    groups.sort(
        key=lambda group: (not any(listed[n].new for n in group.members), not group.ran, -len(group.members))
    )
    notes = [*(loss for trace in loaded for loss in trace.warnings), *(build.warnings if build else ())]
    resolved = None if baseline is None else accepted.unused
    return WarningReport(
        build.info() if build else None, tuple(groups), tuple(listed), resolved, tuple(notes), bool(loaded)
    )


def _warning(
    build: Build | None, warned: Warned, executed: Executed | None, accepted: Accepted
) -> CompilerWarning:
    logged, methods = warned.logged, warned.methods
    place = Place(
        methods[0].assembly.identity(methods[0].rid) if len(methods) == 1 else None, warned.position
    )
    gone = warned.is_analysers or (
        all(_is_trimmed(build, each) for each in methods) if build and methods else None
    )
    is_own = _is_own(build, warned)
    about = logged.member or PureWindowsPath(logged.file or "").name
    # The rest of a message is advice, whose wording changes with the SDK.
    names = " ".join(re.findall(r"'([^']+)'", logged.message)[:3]) or logged.message
    key = loosened(f"{logged.code} {about}: {names}")
    ran = _ran(warned, executed) if executed and methods else None
    new = accepted.is_new(key) if not gone else None
    return CompilerWarning(
        logged.code, logged.message, logged.member, place, (place,) * is_own, ran, gone, key, new
    )


def _is_own(build: Build | None, warned: Warned) -> bool:
    if build and warned.methods:
        return build.inputs.entry(warned.methods[0].assembly.name).origin is Origin.PROJECT
    # A package's PDB has the paths of a deterministic build.
    return warned.position is not None and not warned.position.file.startswith(("/_/", "\\_\\"))


def _is_trimmed(build: Build, method: Definition) -> bool:
    index = build.application_index
    number = index.catalog.by_token(method.assembly.name, make_token(Table.MethodDef, method.rid))
    return number is not None and FATES[index.fates(np.array([number])).item()] is Fate.TRIMMED


def _ran(warned: Warned, executed: Executed) -> bool | None:
    """A trace shows methods, so a call counts as run if its method and its callee both did."""
    answers = {executed.method(each.assembly.identity(each.rid)) for each in warned.methods}
    calls = [call for each in warned.methods for call in calls_of(warned, each)]
    if calls and all(executed.callee(call.owner, call.callee.name) is False for call in calls):
        return False
    return answers.pop() if len(answers) == 1 else None


class _Grouping:
    """Each warning goes to the one of its lines that leads to most. It fills in `listed` as it goes."""

    def __init__(
        self, build: Build | None, found: list[Warned], listed: list[CompilerWarning], chains: bool
    ) -> None:
        self._found, self._listed, self._chains = found, listed, chains
        self._own = {n for n, each in enumerate(listed) if each.reached_from}
        self._live = [n for n, each in enumerate(listed) if not each.gone]
        self._foreign = [n for n in self._live if n not in self._own and found[n].methods]
        self._reach: Reach | None = None
        self._lines: dict[Place, list[int]] = {}
        for number in (n for n in self._live if n in self._own):
            self._lines.setdefault(listed[number].origin, []).append(number)
        if build and self._foreign and has_graph(build):
            self._reach = Reach(build, [found[n].methods for n in self._foreign])
            for place, line in self._reach.lines.items():
                self._lines.setdefault(place, []).extend(self._foreign[each] for each in sorted(line.reaches))
        elif build and self._foreign:
            build.note_missing(log_role(build), "the warnings of packages are not traced to your code")

    def groups(self) -> Iterator[WarningGroup]:
        ranked = sorted(
            self._lines.items(), key=lambda item: (-len(item[1]), item[0].file or "", item[0].line or 0)
        )
        places: dict[int, list[Place]] = {}
        for place, numbers in ranked:
            for number in numbers:
                places.setdefault(number, []).append(place)
        for number, known in places.items():
            self._listed[number] = replace(self._listed[number], reached_from=tuple(known))
        for place, numbers in ranked:
            if members := [number for number in numbers if places[number][0] == place]:
                others = Counter(other for number in members for other in places[number][1:])
                yield self._group(
                    place, members, [each for each in others if 2 * others[each] > len(members)]
                )
        rest: dict[str, list[int]] = {}
        for number in (n for n in self._live if n not in places):
            rest.setdefault(self._home(self._found[number]), []).append(number)
        yield from (self._group(None, members, [], home) for home, members in rest.items())

    @staticmethod
    def _home(warned: Warned) -> str:
        if warned.methods:
            return warned.methods[0].assembly.name
        named = re.search("'([^']+)'", warned.logged.message) if warned.logged.code in SUMMARIES else None
        return named[1] if named else (warned.logged.member or "the build").partition(".")[0]

    def _group(
        self, place: Place | None, members: list[int], also: list[Place], uses: str | None = None
    ) -> WarningGroup:
        own, reach = [self._found[n] for n in members if n in self._own], self._reach
        if place and reach and len(own) < len(members):
            uses, foreign = reach.lines[place].uses, [n for n in members if n not in self._own]
            subjects = {number: subject for subject, number in enumerate(self._foreign)}
            for number, chain in zip(
                foreign,
                reach.chains(place, [subjects[n] for n in foreign]) if self._chains else (),
                strict=False,
            ):
                self._listed[number] = replace(self._listed[number], chain=chain)
        uses = next((each.callee for each in own if each.callee), uses)
        code = Counter(each.logged.code for each in own or map(self._found.__getitem__, members)).most_common(
            1
        )[0][0]
        answers = {self._listed[number].ran for number in members}
        ran = True if True in answers else None if None in answers else False
        return WarningGroup(
            place, uses, tuple(also), tuple(members), *meaning_of(code, uses, is_own=bool(own)), ran
        )
