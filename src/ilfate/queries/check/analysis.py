"""The check itself: what ran in each process, judged and gathered into one result."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext

from msgspec.structs import asdict, replace

from ilfate.base.errors import InputError
from ilfate.base.files import DiskFile, StrPath
from ilfate.base.progress import progress
from ilfate.base.text import plural
from ilfate.build import Build, question
from ilfate.builds.manifest import Role
from ilfate.jit.monitor import JitMonitor
from ilfate.jit.trace import Trace
from ilfate.managed.generated import written
from ilfate.managed.identity import MethodIdentity
from ilfate.queries.baselines import Accepted
from ilfate.queries.check.advice import joined
from ilfate.queries.check.blame import Blame, CauseAnalysis
from ilfate.queries.check.causes import Causes, traced_call
from ilfate.queries.check.hazards import Hazards
from ilfate.queries.check.image import ImageContents, TrimmedContents
from ilfate.queries.check.jitted import JittedMethod, LoadedTypes, Presence, examine
from ilfate.queries.check.published import Rehearsal
from ilfate.queries.check.results import (
    Call,
    Checked,
    CheckResult,
    Excuse,
    Excused,
    Finding,
    Risk,
    SwitchDifference,
)
from ilfate.queries.check.switches import differences, jit_switches
from ilfate.queries.runs import Provenance, TraceMatcher, Traces, load_traces, monitor_for
from ilfate.queries.warnings.origins import SUMMARIES, warnings_of


@question
def check_traces(
    build: Build,
    traces: Traces,
    *,
    references: Sequence[StrPath] = (),
    monitor: JitMonitor | None = None,
    baseline: StrPath | None = None,
    log: StrPath | None = None,
) -> CheckResult:
    """Return what ran in some traces of the JIT build, or of its tests, and cannot run in the image.

    `references` are folders that hold the traced assemblies, if those have moved. `monitor` recorded some
    of the traces, and knows what they do not show. A `baseline` accepts known items. A build's `log` has the
    warnings, if it kept none.
    """
    require_checkable(build)
    accepted, warned = Accepted(baseline, "check"), warnings_of(build, None if log is None else DiskFile(log))
    # A summary says too little, so there the IL stands in for all of them.
    is_summed = any(each.logged.code in SUMMARIES for each in warned or ())
    hazards = Hazards(build, None if is_summed else warned)
    loaded, matcher = load_traces(traces, references), TraceMatcher(build)
    image = TrimmedContents(matcher) if build.manifest.deployment else ImageContents(matcher)
    # A process whose trace is cut off may have been the application, even if it does not show that.
    losses = [loss for trace in loaded for loss in trace.warnings]
    if not losses:
        matcher.require_application(loaded)
    with progress("Checking what ran"):
        runs = [_Run(trace, matcher, image) for trace in loaded if matcher.runs_application(trace)]
        causes = [run.causes(hazards) for run in runs]
    findings = tuple(
        replace(each, new=accepted.is_new(each.key))
        for each in _merged([each for listed, _ in causes for each in listed])
    )
    broken = {each.site for each in findings if each.line}
    doubts = {
        (each.key, each.site): each for _, listed in causes for each in listed if each.site not in broken
    }

    own = [ran for run in runs for ran in run.own]
    found = {call for finding in findings for call in finding.methods}
    excused = {call: each for run in runs for call, each in run.excused() if call not in found}.values()
    undecided = _distinct([ran for run in runs for ran in run.undecided() if ran.call not in found])
    unmatched = _distinct([ran for ran in own if ran.presence is Presence.UNMATCHED])
    compared = [run.switches for run in runs if run.switches is not None]
    modules = [module for run in runs for module in run.trace.modules if module.path and module.assembly]
    unseen = {module.assembly or "" for module in modules if matcher.provenance(module) is Provenance.UNSEEN}
    decided = (Presence.PRESENT, Presence.OTHER_ARGUMENTS)

    uncovered = [*(monitor.untraced if monitor else ()), *losses]
    uncovered += (reason for run in runs for reason in run.uncovered())
    if hazards.unresolved:
        uncovered.append(
            "neither the warnings nor the framework's IL are at hand; publish with 'ilfate publish'"
        )
    if not own and not uncovered:
        uncovered.append("the application was loaded, but none of its methods ran")
    gaps = [*_build_gaps(build, image), *(gap for run in runs for gap in run.gaps())]
    if monitor and (status := monitor.exit_status) and not uncovered:
        gaps.append(f"the command ended with status {status}, so it may not have run all that it should")
    return CheckResult(
        checked=Checked(
            traces=tuple(run.trace.name for run in runs),
            methods=len(_distinct(own)) - len(unmatched) - len(undecided),
            instantiations=len({ran.call for ran in own if ran.is_generic and ran.presence in decided}),
            reflection_calls=len({ran.call for ran in own if ran.reflectable is not None}),
        ),
        findings=findings,
        risks=tuple(replace(each, new=accepted.is_new(each.key)) for each in doubts.values()),
        unseen_assemblies=tuple(sorted(unseen)),
        only_from_unseen=tuple(each for each in excused if each.reason is Excuse.TESTS),
        not_needed=tuple(each for each in excused if each.reason is not Excuse.TESTS),
        switches=tuple({each: None for listed in compared for each in listed}) if compared else None,
        # Only in a Debug build is a state machine a class, with a constructor.
        unmatched=tuple(
            each for each in unmatched if not (each.name == ".ctor" and written(each.type, each.name))
        ),
        undecided=undecided,
        gaps=tuple(dict.fromkeys(gaps + uncovered)),
        uncovered=tuple(dict.fromkeys(uncovered)),
        build=build.info(),
    )


@question
def check_command(
    build: Build,
    command: Sequence[StrPath],
    *,
    environment: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
    run_published: bool = False,
    baseline: StrPath | None = None,
) -> CheckResult:
    """Run a command under a trace, and return `check_traces` of all its processes.

    `run_published` then runs the published program with the same arguments, and compares.
    """
    require_checkable(build)
    with Rehearsal(build, command) if run_published else nullcontext() as rehearsal:
        streams = rehearsal.streams if rehearsal else (None, None)
        with monitor_for(build, command, environment=environment, cwd=cwd, streams=streams) as monitor:
            traces = monitor.traces()
        result = check_traces(build, traces, monitor=monitor, baseline=baseline)
        return replace(
            result, published_run=rehearsal and rehearsal.compare(build, monitor, environment, cwd)
        )


def require_checkable(build: Build) -> None:
    deployment = build.manifest.deployment
    if deployment and not deployment.is_trimmed and deployment.form != "single_file":
        kind = "a ReadyToRun" if deployment.is_precompiled else "an untrimmed"
        cause = f"{kind} build, from which nothing is missing"
        raise InputError(build.location, cause, "give a Native AOT, trimmed or single-file build")


def _build_gaps(build: Build, image: ImageContents) -> Iterator[str]:
    if build.manifest.deployment:
        return
    if image.log is None:
        build.note_missing(Role.SCAN_LOG, "only what reflection reaches can be checked")
        yield (
            "without the scan log, an inlined method looks like a trimmed one, so one is reported only"
            " where reflection called it or the IL proves it unreachable"
        )
    if build.native.maps is None:
        build.note_missing(Role.IMAGE, "what reflection can call is not checked")
        yield "without the binary, what reflection can call is not known"
    if build.native.response is None:
        yield "without the compiler's .ilc.rsp, feature switches cannot be compared"


def _distinct(jitted: Sequence[JittedMethod]) -> tuple[MethodIdentity, ...]:
    return tuple({ran.call.identity.key: ran.call.identity for ran in jitted}.values())


def _merged(findings: Sequence[Finding]) -> list[Finding]:
    """Several processes may meet one cause."""
    merged: dict[object, Finding] = {}
    for finding in findings:
        key = (finding.file, finding.line) if finding.line else finding.key
        if first := merged.get(key):
            advice = joined([first.advice, finding.advice], first.advice.place if first.advice else None)
            methods = tuple(dict.fromkeys(first.methods + finding.methods))
            merged[key] = replace(first, methods=methods, advice=advice)
        else:
            merged[key] = finding
    return list(merged.values())


def _some(names: Iterable[str]) -> str:
    first, *rest = sorted(set(names)) or [""]
    return f"{first} and {len(rest):,} more" if len(rest) > 2 else ", ".join([first, *rest])


class _Run:
    """One process."""

    def __init__(self, trace: Trace, matcher: TraceMatcher, image: ImageContents) -> None:
        self.trace, self._matcher, self._image = trace, matcher, image
        self._published = matcher.build.switches
        self.switches: list[SwitchDifference] | None = None
        if self._published is not None and (settings := jit_switches(trace)) is not None:
            self.switches = differences(settings, self._published)
        types = LoadedTypes(trace)
        examined = (examine(each, types, matcher, image) for each in trace.compilations)
        self.jitted = list(filter(None, examined))
        self.own = [ran for ran in self.jitted if ran.provenance is Provenance.APPLICATION]
        self._modules = [
            module for module in trace.modules if matcher.provenance(module) is Provenance.APPLICATION
        ]
        self._unnamed = sum(ran.stack[:1] == (None,) for ran in self.own)
        self._analysis = CauseAnalysis(self.jitted, matcher, image, self.switches or ())

    def causes(self, hazards: Hazards) -> tuple[list[Finding], list[Risk]]:
        found = Causes(self.trace, self.own, self._analysis, self._matcher, self._image, self.switches or ())
        return found.gather(hazards)

    def _caller(self, ran: JittedMethod) -> Call | None:
        return next(map(traced_call, self._analysis.frames(ran)), None)

    def excused(self) -> Iterator[tuple[Call, Excused]]:
        for ran, cause in self._analysis.causes.items():
            if ran.finding_kind and cause.excuse:
                call, caller = asdict(ran.call), self._caller(ran)
                yield (
                    ran.call,
                    Excused(
                        **call, kind=ran.finding_kind, reason=cause.excuse, switch=cause.switch, caller=caller
                    ),
                )

    def undecided(self) -> Iterator[JittedMethod]:
        for ran, cause in self._analysis.causes.items():
            if (ran.presence is Presence.UNKNOWN and not ran.finding_kind) or cause.blame is Blame.UNDECIDED:
                yield ran

    def uncovered(self) -> Iterator[str]:
        """Yield each way in which something may have run here without being compared with the image."""
        trace, matcher = self.trace, self._matcher
        precompiled = _some(module.assembly or "" for module in self._modules if module.ready_to_run)
        written = [ran for ran in self.own if not ran.is_generated]
        unknown = [ran for ran in written if not matcher.knows_type(ran.key)]
        types = _some(ran.key.type for ran in unknown if ran.presence is Presence.UNMATCHED)
        without_il = _some(
            ran.key.type for ran in unknown if ran.presence is Presence.UNKNOWN and not ran.finding_kind
        )
        invoked = [ran for ran in written if ran.invoked and self._is_led_to(ran)]
        methods = _some(str(s.call) for s in invoked if s.presence is Presence.UNMATCHED and s not in unknown)
        assemblies = _some(self._needed_assemblies())
        no_arguments = _some(
            str(ran.call)
            for ran in invoked
            if ran.presence is Presence.SOME_ARGUMENTS and ran.lacks_arguments and not ran.compilation.shared
        )
        deployment, loaded = matcher.build.manifest.deployment, {each.assembly for each in trace.modules}
        unlisted = _some(name for name in (deployment.unlisted if deployment else ()) if name in loaded)
        same_source = "publish again, and build both from the same source and symbols"
        reasons = {
            "the trace began after the program did, and lacks what ran before": not trace.from_start,
            f"precompiled code raises no event, and {precompiled} ran from it;"
            " set DOTNET_ReadyToRun=0": precompiled,
            f"the published deps.json is stale and lacks {unlisted}, which then cannot be loaded;"
            " publish with 'ilfate publish', or delete obj first": unlisted,
            f"the AOT compiler never saw {types}, which ran; {same_source}": types,
            f"the AOT compiler never saw {methods}, which reflection called; {same_source}": methods,
            f"the application used {assemblies}, which the AOT compiler never saw; reference it and"
            " publish again, since an image cannot load an assembly": assemblies,
            f"without the compiler's IL, nothing shows that it saw {without_il}, which ran; give the"
            " project's folder, or publish again": without_il,
            "the trace has no rundown, so it does not name the callers that would show a call by reflection;"
            " record it with --save": self._unnamed and not (trace.has_rundown or trace.truncated),
            f"reflection called {no_arguments}, and the trace lacks the type arguments;"
            " record it with --save": no_arguments,
            f"reflection called {plural(len(invoked), 'method')}, and only the binary says whether it can"
            " in the image; give the publish folder": invoked
            and any(ran.reflectable is None for ran in invoked)
            and matcher.build.native.maps is None,
        }
        return (text for text, applies in reasons.items() if applies)

    def _is_led_to(self, ran: JittedMethod) -> bool:
        """Return whether the nearest caller outside the framework is the application, and not its tests."""
        frame = next(self._analysis.frames(ran), None)
        return frame is not None and self._matcher.provenance(frame.module) is Provenance.APPLICATION

    def _needed_assemblies(self) -> set[str]:
        """Return the unseen assemblies that the application references, or was the first to call."""
        provenance = self._matcher.provenance
        unseen = {
            module.assembly or "" for module in self.trace.modules if provenance(module) is Provenance.UNSEEN
        }
        referenced = {name for module in self._modules if module.file for name in module.file.references}
        first = {
            ran.key.assembly or "": ran
            for ran in reversed(self.jitted)
            if ran.provenance is Provenance.UNSEEN
        }
        return unseen & (referenced | {name for name, ran in first.items() if self._is_led_to(ran)})

    def gaps(self) -> Iterator[str]:
        trace, provenance, own, unnamed = self.trace, self._matcher.provenance, self.own, self._unnamed
        gone = ", ".join(module.assembly or "" for module in self._modules if module.file is None)
        unreported = sum(ran.lacks_arguments for ran in own)
        inlined = any(
            each.inlined and provenance(each.root.module) is not Provenance.FRAMEWORK
            for each in trace.decisions
        )
        optimised = not trace.decisions and any(ran.compilation.is_optimized for ran in own)
        gaps = {
            f"the traced build of {gone} is not at hand, so a call that only it makes cannot be recognised;"
            " give its folder with --jit-reference": gone,
            f"the trace does not name the caller of {plural(unnamed, 'method')}, so a call by reflection may"
            " have gone unseen": unnamed and trace.has_rundown,
            f"the trace lacks the type arguments of {plural(unreported, 'generic method')};"
            " 'ilfate check -- COMMAND' records them": unreported,
            "the JIT optimised some methods, and what it inlined into them raised no event": inlined
            or optimised,
            "the JIT build's runtimeconfig.json is not at hand, so feature switches cannot be compared": (
                self._published is not None and self.switches is None
            ),
        }
        yield from (text for text, applies in gaps.items() if applies)
