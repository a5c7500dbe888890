"""Whether a method that the image lacks is a fault, judged by what led to it.

The compiler keeps all that the IL of kept code can reach. So where kept code names a missing method, the call
is not made in the image. A fault begins only where reflection leads, and spreads to what follows from there.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import IntEnum, auto
from itertools import takewhile
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from ilfate.formats.signatures import (
    CANON,
    GenericInstance,
    Signature,
    TypeSig,
    TypeVariable,
    rewrite,
    type_text,
)
from ilfate.jit.methods import TracedMethod
from ilfate.managed.matching import MethodKey, stable_type_name, traced_key
from ilfate.managed.resolution import Definition
from ilfate.queries.check.image import ImageContents
from ilfate.queries.check.jitted import JittedMethod, Presence
from ilfate.queries.check.results import Call, Excuse, SwitchDifference
from ilfate.queries.check.stacks import caller_of_reflection, is_reflection
from ilfate.queries.check.switches import guarded_calls
from ilfate.queries.mentions import mentions_in, simple_name, type_key
from ilfate.queries.runs import Provenance, TraceMatcher

_Instantiation: TypeAlias = tuple[MethodKey, tuple[TypeSig, ...]]

_ACCESSORS = ("CreateInstance", "GetValue", "SetValue")


class Blame(IntEnum):
    """Of several ways to a method, the last in this order decides."""

    NONE = auto()
    EXCUSED = auto()
    UNDECIDED = auto()
    TESTS = auto()
    FAULT = auto()


class Cause(Struct, frozen=True):
    blame: Blame
    excuse: Excuse | None = None
    switch: str | None = None
    follows: JittedMethod | None = None


_FAULT, _TESTS = Cause(Blame.FAULT), Cause(Blame.TESTS, Excuse.TESTS)
_NOT_CALLED, _OTHER_IL = Cause(Blame.EXCUSED, Excuse.NOT_CALLED), Cause(Blame.EXCUSED, Excuse.OTHER_IL)


class CauseAnalysis:
    """Takes the methods of one process in order. Only earlier ones can have led to a method."""

    def __init__(
        self,
        jitted: Sequence[JittedMethod],
        matcher: TraceMatcher,
        image: ImageContents,
        switches: Sequence[SwitchDifference],
    ) -> None:
        self._matcher, self._image, self._switches = matcher, image, switches
        self._kept_types = {type_key(ran.key) for ran in jitted if ran.presence is Presence.PRESENT}
        self._has_all_il = all(ran.original for ran in jitted if ran.provenance is not Provenance.FRAMEWORK)
        self._latest: dict[_Instantiation, JittedMethod] = {}
        self._constructors: dict[_Instantiation, list[JittedMethod]] = defaultdict(list)
        self._mentioned: dict[MethodKey, list[tuple[JittedMethod, tuple[TypeSig, ...]]]] = defaultdict(list)
        self._expanded: set[tuple[MethodKey, Cause | None]] = set()
        self._pointers: set[tuple[str, Signature | None]] = set()
        self._unread: list[JittedMethod] = []
        self.causes: dict[JittedMethod, Cause] = {}
        """For each method whose code is not surely in the image, or that reflection cannot call."""
        for ran in jitted:
            if ran.presence is not Presence.UNSEEN and (
                ran.presence is not Presence.PRESENT or ran.finding_kind
            ):
                self.causes[ran] = self._cause_of(ran)
            self._latest[ran.key, ran.call.type_arguments] = ran
            if ran.key.name == ".ctor":
                self._constructors[type_key(ran.key), ran.call.type_arguments].append(ran)
            self._unread.append(ran)

    def frames(self, ran: JittedMethod) -> Iterator[TracedMethod]:
        """Yield the frames of a method's stack that are not the framework's."""
        for frame in ran.stack:
            if (
                frame
                and not frame.is_dynamic
                and self._matcher.provenance(frame.module) is not Provenance.FRAMEWORK
            ):
                yield frame

    def jitted_of(self, frame: TracedMethod) -> JittedMethod | None:
        return self._latest.get((traced_key(frame.identity), frame.type_arguments))

    def _cause_of(self, ran: JittedMethod) -> Cause:
        while self._unread:
            self._read(self._unread.pop())
        frame = next(self.frames(ran), None)
        caller = self.jitted_of(frame) if frame else None
        by_tests = frame is not None and self._matcher.provenance(frame.module) is Provenance.UNSEEN
        ways = [_TESTS] if by_tests else []
        constructors = self._constructors_of(ran)
        if ran.invoked and not (self._may_be_tail_call(ran) or self._may_be_delegate(ran, caller)):
            cause = ways[0] if ways else self._invoked(ran, caller, constructors)
        else:
            ways += filter(
                None, (self._inherited(ran, parent) for parent in (caller, *constructors) if parent)
            )
            ways += [self._inherited(ran, user) or self._removed(ran, user) for user in self._users(ran)]
            cause = max(ways, key=lambda way: way.blame) if ways else self._unexplained(ran, caller)
            if ran.presence is Presence.PRESENT:
                return Cause(Blame.NONE)
        # A method of the JIT build alone passes a fault on, but begins none.
        is_new = cause.blame is Blame.FAULT and cause.follows is None
        return _OTHER_IL if is_new and ran.presence is Presence.UNMATCHED else cause

    def _read(self, ran: JittedMethod) -> None:
        """Note what a method's IL mentions; where it was optimised, also what it may have inlined."""
        cause = _TESTS if ran.presence is Presence.UNSEEN else self.causes.get(ran)
        bodies = [ran.il] if ran.provenance is not Provenance.FRAMEWORK else []
        for body in bodies:
            for mention in mentions_in(body):
                key, own = mention.key, body == ran.il
                arguments = tuple(_bound(each, ran.call) for each in mention.arguments if own)
                self._mentioned[key].append((ran, arguments))
                if mention.as_pointer:
                    self._pointers.add((key.name, key.signature))
                if ran.compilation.is_optimized and key.name == ".ctor":
                    self._mentioned[type_key(key)].append((ran, arguments))
                if ran.compilation.is_optimized and (key, cause) not in self._expanded:
                    self._expanded.add((key, cause))
                    bodies += map(self._matcher.definition, self._matcher.alike(key))

    def _users(self, ran: JittedMethod) -> list[JittedMethod]:
        """Return the methods whose IL names a method, or its type where that is enough to get it called."""
        keys = [ran.key]
        if ran.key.name == ".cctor" or (ran.il and ran.il.is_dispatch_target):
            keys.append(type_key(ran.key))
        arguments = ran.call.type_arguments + ran.call.known_arguments
        pairs = (pair for key in keys for pair in self._mentioned.get(key, ()))
        return list({user: None for user, written in pairs if all(map(_fits, written, arguments))})

    def _constructors_of(self, ran: JittedMethod) -> list[JittedMethod]:
        signature = ran.key.signature
        if ran.key.name == ".ctor" or not (signature and signature.has_this):
            return []
        return self._constructors.get((type_key(ran.key), ran.call.type_arguments), [])

    def _may_be_tail_call(self, ran: JittedMethod) -> bool:
        """Optimised code can leave the stack as it calls, so that its callee seems to be the one invoked."""
        caller = next(self.frames(ran), None)
        return any(
            user.invoked and user.compilation.is_optimized and next(self.frames(user), None) is caller
            for user in self._users(ran)
        )

    def _may_be_delegate(self, ran: JittedMethod, caller: JittedMethod | None) -> bool:
        """`DynamicInvoke` leaves no frame, and invokes the delegate rather than its target."""
        if (simple_name(ran.key.name), ran.key.signature) not in self._pointers:
            return False
        nearest = caller_of_reflection(ran.stack)
        if (
            caller is None
            or nearest is None
            or self._matcher.provenance(nearest.module) is Provenance.FRAMEWORK
        ):
            return True
        return any(key.name == "DynamicInvoke" for key in _mentioned_in(caller.il))

    def _inherited(self, ran: JittedMethod, parent: JittedMethod) -> Cause | None:
        """Return what a parent hands down; None if the image runs the parent."""
        if parent.presence is Presence.UNSEEN:
            return _TESTS
        cause = self.causes.get(parent)
        if cause is None or (parent.presence is Presence.PRESENT and parent.key.name != ".ctor"):
            return None
        if parent.presence in (Presence.SOME_ARGUMENTS, Presence.UNKNOWN) and parent.finding_kind is None:
            # If the parent is missing too, that is why. The image may well have it, so it excuses nothing.
            lends = (
                ran.is_generic
                or (ran.il and ran.il.is_dispatch_target)
                or parent.presence is Presence.UNKNOWN
            )
            return cause if lends and cause.blame >= Blame.TESTS else None
        if parent.presence is Presence.UNMATCHED and parent.is_generated and cause.blame < Blame.TESTS:
            return None
        if cause.blame is Blame.FAULT:
            return replace(cause, follows=parent if parent.finding_kind else cause.follows)
        return cause

    def _invoked(
        self, ran: JittedMethod, caller: JittedMethod | None, constructors: list[JittedMethod]
    ) -> Cause:
        inherited = caller and self._inherited(ran, caller)
        if caller and inherited and caller.presence not in (Presence.SOME_ARGUMENTS, Presence.UNKNOWN):
            # Keeping the caller would not keep this.
            return _FAULT if inherited.blame is Blame.FAULT else inherited
        made = [self._inherited(ran, constructor) for constructor in constructors]
        if made and all(way and way.blame is not Blame.FAULT for way in made):
            return made[0] or _FAULT
        return (self._skipped_reflection(ran, caller) if caller else None) or _FAULT

    def _skipped_reflection(self, ran: JittedMethod, caller: JittedMethod) -> Cause | None:
        """Return why the image's code for `caller` does not reflect as the JIT's did, if it does not."""
        if caller.il is None:
            return None
        keys = _mentioned_in(caller.il)
        # The framework may reflect on its behalf, where a source generator does the work for the image.
        below = takewhile(lambda frame: not frame or frame.module is not caller.compilation.module, ran.stack)
        entries = {(frame.type, frame.name) for frame in below if frame and not is_reflection(frame.type)}
        calls = {key for key in keys if (key.type, key.name) in entries} or set(filter(_invokes, keys))
        guarded = guarded_calls(caller.il, self._switches)
        if calls and calls <= guarded.keys():
            return Cause(Blame.EXCUSED, Excuse.SWITCH, min(guarded[key] for key in calls))
        kept = _mentioned_in(caller.counterpart)
        return _OTHER_IL if calls and caller.counterpart and not calls & kept else None

    def _removed(self, ran: JittedMethod, user: JittedMethod) -> Cause:
        """Return why the image's code for `user` does without a method that the JIT's needed."""
        if ran.key.name == ".cctor":
            return Cause(Blame.NONE)
        if user.il and (switch := guarded_calls(user.il, self._switches).get(ran.key)):
            return Cause(Blame.EXCUSED, Excuse.SWITCH, switch)
        kept = _mentioned_in(user.counterpart)
        return _OTHER_IL if ran.key in _mentioned_in(user.il) and ran.key not in kept else _NOT_CALLED

    def _unexplained(self, ran: JittedMethod, caller: JittedMethod | None) -> Cause:
        """No IL that ran names it: it is virtual, or behind a delegate that reflection made."""
        if ran.key.name == ".cctor" and type_key(ran.key) in self._kept_types:
            return Cause(Blame.NONE)
        if ran.finding_kind is None or ran.is_generated:
            return _OTHER_IL if ran.presence is Presence.UNMATCHED else _NOT_CALLED
        if ran.il and ran.il.is_dispatch_target and self._is_dispatched(ran, caller):
            return _NOT_CALLED
        return _FAULT if self._has_all_il else Cause(Blame.UNDECIDED)

    def _is_dispatched(self, ran: JittedMethod, caller: JittedMethod | None) -> bool:
        """Return whether the image has such objects, and so would have the method if anything called it."""
        nearest = ran.stack[0] if ran.stack else None
        if caller and nearest and self._matcher.provenance(nearest.module) is not Provenance.FRAMEWORK:
            called = {simple_name(key.name) for key in _mentioned_in(caller.il)}
            if simple_name(ran.key.name) not in called:
                return False
        return bool(self._constructors_of(ran)) or self._image.has_type(ran.call) is not False


def _mentioned_in(method: Definition | None) -> set[MethodKey]:
    return {mention.key for mention in mentions_in(method)}


def _invokes(method: MethodKey) -> bool:
    return is_reflection(method.type) and ("Invoke" in method.name or method.name.startswith(_ACCESSORS))


def _bound(written: TypeSig, call: Call) -> TypeSig:
    """Return a type in a method's IL with the generic arguments of one call, where they are known."""

    def bind(part: TypeSig) -> TypeSig:
        if not isinstance(part, TypeVariable):
            return part
        known = call.known_arguments if part.of_method else call.type_arguments
        return known[part.index] if part.index < len(known) else part

    return rewrite(written, bind)


def _fits(written: TypeSig, ran: TypeSig) -> bool:
    """Return whether a generic argument in IL can be the one that the runtime reports."""
    if ran == CANON or isinstance(written, TypeVariable):
        return True
    if isinstance(written, GenericInstance) and isinstance(ran, GenericInstance):
        return _fits(written.definition, ran.definition) and all(map(_fits, written.arguments, ran.arguments))
    full, reported = (stable_type_name(type_text(each)) for each in (written, ran))
    return full == reported or full.endswith(f"+{reported}")
