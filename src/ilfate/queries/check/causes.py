"""One finding or risk for each of the user's lines, from what was missing and what was warned about."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

from msgspec.structs import asdict, replace

from ilfate.builds.manifest import Origin
from ilfate.formats.signatures import NamedType, type_text
from ilfate.jit.methods import TracedMethod
from ilfate.jit.trace import Trace
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.matching import loosened
from ilfate.managed.resolution import Definition
from ilfate.queries.check.advice import Adviser, joined
from ilfate.queries.check.blame import Blame, CauseAnalysis
from ilfate.queries.check.hazards import Hazard, Hazards
from ilfate.queries.check.image import ImageContents
from ilfate.queries.check.jitted import JittedMethod, LoadedTypes, Presence
from ilfate.queries.check.models import Models
from ilfate.queries.check.proofs import Failure, Prover
from ilfate.queries.check.results import (
    Advice,
    Call,
    Finding,
    FindingKind,
    Remedy,
    Risk,
    Site,
    SwitchDifference,
)
from ilfate.queries.check.serialisers import Serialisers
from ilfate.queries.check.stacks import is_reflection
from ilfate.queries.check.switches import guarded_calls
from ilfate.queries.check.values import DataFlow
from ilfate.queries.mentions import mention_of, simple_name
from ilfate.queries.runs import Executed, Provenance, TraceMatcher
from ilfate.queries.warnings.meanings import meaning_of
from ilfate.queries.warnings.origins import CallAt, calls_in

_THROUGH = {"get_": "GetValue", "set_": "SetValue"}


@dataclass(eq=False)
class _Cause:
    calls: Sequence[CallAt] = ()
    """The user's own, of which one led to all this."""
    site: Site | None = None
    missing: list[JittedMethod] = field(default_factory=list)
    hazards: list[tuple[Hazard, JittedMethod]] = field(default_factory=list)


def traced_call(frame: TracedMethod) -> Call:
    return Call(frame.identity, frame.type_arguments, ())


class Causes:
    """Of one process. All IL here is the compiler's input, whose lines are those that were published."""

    def __init__(
        self,
        trace: Trace,
        own: Sequence[JittedMethod],
        blame: CauseAnalysis,
        matcher: TraceMatcher,
        image: ImageContents,
        switches: Sequence[SwitchDifference],
    ) -> None:
        self._trace, self._own, self._blame, self._switches = trace, own, blame, switches
        self._matcher, self._image, self._build = matcher, image, matcher.build
        self._executed, self._models = Executed([trace]), Models(matcher.build)
        self._ran = {ran.counterpart: ran for ran in reversed(own) if ran.counterpart}
        # What the tests or reflection called has had arguments that no IL here shows.
        outside = {
            method for method, ran in self._ran.items() if ran.invoked or not self._is_called_inside(ran)
        }
        self._values = DataFlow(self._models, self._ran, outside)
        self._adviser = Adviser(
            self._models, LoadedTypes(trace).assembly_of, is_native=not self._build.manifest.deployment
        )
        self._prover = Prover(self._models, self._values, image, self._adviser)
        self._serialisers = Serialisers(self._build, self._models, self._values, image, self._adviser)
        self._causes: dict[object, _Cause] = {}
        self._never = cache(self._find_never)

    def _is_called_inside(self, ran: JittedMethod) -> bool:
        return not any(
            frame and self._matcher.provenance(frame.module) is Provenance.UNSEEN for frame in ran.stack[:1]
        )

    def _is_users(self, assembly: str | None) -> bool:
        return any(
            each.name == assembly and each.origin is Origin.PROJECT for each in self._build.inputs.entries
        )

    def gather(self, hazards: Hazards) -> tuple[list[Finding], list[Risk]]:
        roots: dict[JittedMethod, _Cause] = {}
        for ran, cause in self._blame.causes.items():
            if cause.blame is Blame.FAULT and ran.finding_kind:
                roots[ran] = (cause.follows and roots.get(cause.follows)) or self._cause(
                    self._leading_to(ran), ran.key.type
                )
                roots[ran].missing.append(ran)
        for method, ran in reversed(self._ran.items()):
            for hazard in hazards.of(method, self._values) if self._is_in_image(ran) else ():
                if self._may_have_run(hazard):
                    is_own = self._is_users(method.assembly.name)
                    calls = [hazard.call or CallAt(method, 0, 0)] if is_own else self._leading_to(ran)
                    self._cause(calls, method.assembly.name).hazards.append((hazard, ran))
        results = [self._result(each) for each in self._causes.values()]
        return [each for each in results if isinstance(each, Finding)], [
            each for each in results if isinstance(each, Risk)
        ]

    def _is_in_image(self, ran: JittedMethod) -> bool:
        return ran.presence in (Presence.PRESENT, Presence.SOME_ARGUMENTS, Presence.UNKNOWN)

    def _cause(self, calls: Sequence[CallAt], about: str) -> _Cause:
        """Without one line, two things are taken to have one cause only if they are about the same."""
        if not calls:
            return self._causes.setdefault(about, _Cause())
        method, positions = (
            calls[0].method,
            sorted({each.position for each in calls if each.position}, key=lambda at: at.line),
        )
        lines = tuple(each.line for each in positions)
        site = Site(method.assembly.identity(method.rid), positions[0] if len(lines) == 1 else None, lines)
        key = (site.file, site.line) if site.position else (method, lines, about)
        near = [each for each in calls_in(method) if each.position in positions and each not in calls]
        return self._causes.setdefault(key, _Cause([*(each for each in calls if each.token), *near], site))

    def _leading_to(self, ran: JittedMethod) -> list[CallAt]:
        """Return the calls in the user's nearest frame that can have led to a method's first call."""
        inner, owners = ran.key.name, set[str]()
        for frame in filter(None, ran.stack):
            is_users = self._is_users(frame.assembly) and not frame.is_dynamic
            found = self._matcher.find(frame) if is_users else []
            if method := found and self._matcher.definition(found[0]):
                live = self._values.flow(method).may_run(self._never(method))
                calls = [each for each in calls_in(method) if each.offset in live]
                # A callee that ended in a tail call has left the stack, as a property's GetValue does.
                names = {simple_name(inner), _THROUGH.get(ran.key.name[:4]) if ran.invoked else None}
                named = [each for each in calls if simple_name(each.callee.name) in names]
                near = [each for each in calls if is_reflection(each.owner) or each.owner in owners]
                return self._hinted(named or near or calls, ran)
            inner = frame.name
            owners.add(frame.type)
        return []

    def _hinted(self, calls: list[CallAt], ran: JittedMethod) -> list[CallAt]:
        """Of several lines, prefer those whose calls are given the name of what ran, or its types."""
        if len({each.position for each in calls}) < 2:
            return calls
        arguments = (*ran.call.type_arguments, *ran.call.known_arguments)
        wanted = {
            name.replace("+", ".").rpartition(".")[2]
            for name in (ran.key.type, *(type_text(part) for part in self._models.closure(arguments)))
        }

        wanted.add(ran.key.name.removeprefix("get_").removeprefix("set_"))

        def words(call: CallAt, depth: int) -> Iterator[str]:
            values = [value for each in self._values.arguments(call) for value in each]
            types = [*filter(None, self._values.shown_types(frozenset(values))), *call.callee.arguments]
            literals = [each for each in values if isinstance(each, str)]
            texts = (literals, map(type_text, types), map(type_text, self._models.closure(types)))[depth]
            return (text.replace("+", ".").rpartition(".")[2] for text in texts)

        near, found = calls_in(calls[0].method), calls
        for depth in range(3):
            hinted = {each.position for each in near if not wanted.isdisjoint(words(each, depth))}
            found = [each for each in found if each.position in hinted] or found
        return found

    def _find_never(self, method: Definition) -> set[int]:
        """Return the calls of the application's own methods that the run shows were not made."""

        def never_ran(token: int) -> bool:
            callee = self._models.resolver.method(method.assembly, token)
            if (
                callee is None
                or callee.is_virtual
                or not self._is_users(callee.assembly.name)
                or not callee.assembly.body(callee.rid)
            ):
                return False
            return self._executed.method(callee.assembly.identity(callee.rid)) is False

        return self._values.flow(method).calls(never_ran)

    def _may_have_run(self, hazard: Hazard) -> bool:
        call, method = hazard.call, hazard.method
        if call is None:
            return True
        flow = self._values.flow(method)
        is_pointer = flow.code[call.offset].opcode.name.endswith("ftn")
        if (
            call.offset not in flow.may_run(self._never(method))
            or self._executed.callee(call.owner, call.callee.name) is False
        ):
            return is_pointer and self._executed.callee(call.owner, call.callee.name) is not False
        mention = mention_of(method.assembly, flow.code[call.offset].opcode, call.token)
        return mention is None or mention.key not in guarded_calls(method, self._image_switches)

    @cached_property
    def _image_switches(self) -> list[SwitchDifference]:
        return [SwitchDifference(name, None, value) for name, value in (self._build.switches or {}).items()]

    def _did_run(self, call: CallAt) -> bool:
        """Return whether the run is shown to have made a call. A trace has methods, not instructions."""
        method, name = call.method, call.callee.name
        if not self._executed.callee(call.owner, name):
            return False

        def ran_from_here(token: int) -> bool:
            callee = self._models.resolver.method(method.assembly, token)
            return callee in self._ran and callee is not None and len(self._values.callers(callee) or ()) == 1

        flow, is_only = (
            self._values.flow(method),
            [each for each in self._values.named(name) if each.owner == call.owner] == [call],
        )
        # The framework reflects for itself too, but calls none of the other members.
        is_telling = not call.owner.startswith(
            ("System.Type", "System.Reflection.Mem", "System.Activator", "System.Array", "System.Enum")
        )
        return (is_only and is_telling) or flow.must_run(
            call.offset, self._never(method), flow.calls(ran_from_here)
        )

    def _judge(self, hazard: Hazard, ran: JittedMethod) -> Failure | bool | None:
        call, known = hazard.call, hazard.known
        if call is None or self._values.flow(call.method).code[call.offset].opcode.name.endswith("ftn"):
            return None
        found = self._prover.judge(hazard, call)
        if known and (self._build.native.dotnet_version or known.throws_before) < known.throws_before:
            found = Failure(
                FindingKind.UNSUPPORTED,
                f"{call.owner}::{call.callee.name}",
                known.meaning.risk,
                Remedy(known.meaning.fix),
            )
        if not isinstance(found, Failure):
            return found
        callers = (self._blame.jitted_of(frame) for frame in self._blame.frames(ran))
        above = [
            name
            for each in callers
            if each and each.counterpart
            for name in self._values.flow(each.counterpart).caught()
        ]
        is_handled = self._values.flow(call.method).caught(call.offset) or any(
            "NotSupported" in name for name in above
        )
        return (
            found
            if self._did_run(call) and not is_handled and self._is_users(call.method.assembly.name)
            else None
        )

    def _result(self, cause: _Cause) -> Finding | Risk | None:
        judged = [(hazard, self._judge(hazard, ran)) for hazard, ran in cause.hazards]
        # A type that is looked up on one line and created on another has one finding, at the second.
        elsewhere = {
            ran.call.owner_name for each in self._causes.values() if each is not cause for ran in each.missing
        }
        judged = [
            pair for pair in judged if not (isinstance(pair[1], Failure) and pair[1].subject in elsewhere)
        ]
        settled = {hazard.call for hazard, outcome in judged if outcome is True}
        doubts = [hazard for hazard, _ in judged if hazard.call is None or hazard.call not in settled]
        failures = [(hazard.call, outcome) for hazard, outcome in judged if isinstance(outcome, Failure)]
        use = self._serialisers.among(cause.calls) if cause.missing or doubts else None
        if use and self._did_run(use.call) and cause.site and cause.site.line:
            custom = self._serialisers.is_custom(
                {ran.key.type for ran in self._own if self._is_users(ran.key.assembly)}
            )
            failure = self._serialisers.failure(use, self._executed, custom, self._switches)
            failures += [(use.call, failure)] if failure else []
        if not (cause.missing or failures):
            return self._risk(cause, doubts) if doubts else None
        finding = self._of_missing(cause.missing) if cause.missing else self._of_failure(*failures[0])
        keep = [part for _, each in failures for part in each.keep]
        keep += [
            self._keep(ran, is_whole=use is not None) for ran in cause.missing if not self._is_kept_along(ran)
        ]
        remedies = [each.remedy for _, each in failures] + [
            self._prover.annotation(each) for each in doubts if self._is_users(each.method.assembly.name)
        ]
        if use:
            keep += self._serialisers.keep(use, {each.kind for _, each in failures})
            remedies.insert(0, self._serialisers.remedy(use))
        advice = joined(keep, self._place(cause)) if keep else None
        key = loosened(f"{finding.kind} {cause.site.identity if cause.site else ''}: {finding.subject}")
        return replace(
            finding, site=cause.site, advice=advice, remedy=next(filter(None, remedies), None), key=key
        )

    def _is_kept_along(self, ran: JittedMethod) -> bool:
        """What kept code calls in plain IL is kept with it."""
        return self._blame.causes[ran].follows is not None and ran.is_generated

    def _keep(self, ran: JittedMethod, *, is_whole: bool) -> Advice | None:
        if ran.lacks_arguments and not ran.compilation.shared and not self._build.trimmed:
            return None
        owner = ran.call.owner
        if is_whole and isinstance(owner, NamedType) and not ran.is_generic:
            return next(iter(self._adviser.whole(owner)), None)
        return self._adviser.call(ran.call, ran.counterpart)

    def _place(self, cause: _Cause) -> MethodIdentity | None:
        """Return the nearest method of the user's that the image has, and that can bear an attribute."""
        first = cause.missing[0] if cause.missing else cause.hazards[0][1]
        frames = [*[first] * (not cause.missing), *map(self._blame.jitted_of, self._blame.frames(first))]
        usable = (
            each for each in frames if each and each.presence is Presence.PRESENT and not each.is_generated
        )
        return next((each.call.identity for each in usable if self._is_users(each.key.assembly)), None)

    def _of_missing(self, missing: Sequence[JittedMethod]) -> Finding:
        ran = min(
            missing,
            key=lambda each: (
                self._blame.causes[each].follows is not None,
                not self._is_users(each.key.assembly),
            ),
        )
        call, is_instantiation = ran.call, ran.finding_kind is FindingKind.INSTANTIATION
        of_type = is_instantiation and bool(call.type_arguments) and not self._image.has_type(call)
        callers = set(map(self._blame.jitted_of, self._blame.frames(ran)))
        others = (each for cause in self._causes.values() for each in cause.missing if each not in missing)
        follows = next(
            (each for each in others if each in callers or each.key[1:3] == (ran.key.type, ".ctor")), None
        )
        return Finding(
            **asdict(call),
            kind=ran.finding_kind or FindingKind.TRIMMED,
            subject=call.owner_name if of_type else str(call if is_instantiation else call.identity),
            methods=tuple(dict.fromkeys(each.call for each in (ran, *missing))),
            caller=next(map(traced_call, self._blame.frames(ran)), None),
            by_reflection=ran.invoked,
            stack=tuple(str(traced_call(frame)) if frame else None for frame in ran.stack),
            follows=follows.call if follows else None,
            available=self._image.available(call, of_type=of_type) if is_instantiation else None,
            advice=None,
            trace=self._trace.name,
        )

    def _of_failure(self, at: CallAt | None, failure: Failure) -> Finding:
        """Such a finding names the call that fails."""
        assert at is not None
        callee, ran = at.callee, self._ran[at.method]
        call = Call(
            MethodIdentity(getattr(callee.owner, "assembly", None), at.owner, callee.name, callee.signature),
            (),
            callee.arguments,
        )
        stack = (str(ran.call), *(str(traced_call(frame)) if frame else None for frame in ran.stack))
        return Finding(
            **asdict(call),
            kind=failure.kind,
            subject=failure.subject,
            methods=(call,),
            caller=ran.call,
            by_reflection=False,
            stack=stack,
            follows=None,
            available=None,
            advice=None,
            trace=self._trace.name,
            reason=failure.reason,
        )

    def _risk(self, cause: _Cause, doubts: Sequence[Hazard]) -> Risk:
        first = min(
            doubts, key=lambda each: (not self._is_users(each.method.assembly.name), each.known is None)
        )
        is_own = self._is_users(first.method.assembly.name)
        call = first.call if is_own else next(iter(cause.calls), None)
        uses = (
            f"{call.owner}::{call.callee.name}"
            if call
            else str(first.method.assembly.identity(first.method.rid))
        )
        meaning = first.known.meaning if first.known else meaning_of(first.code or "", uses, is_own=is_own)
        codes = tuple(sorted({each.code for each in doubts if each.code}))
        key = loosened(f"unproven {cause.site.identity if cause.site else ''}: {uses}")
        return Risk(cause.site, uses, codes, *meaning, key)
