"""Whether a method that the image lacks is a fault, judged by what led to it.

The compiler keeps all that the IL of kept code can reach. So where kept code names a missing method, the call
is not made in the image. A fault begins only where reflection leads, and spreads to what follows from there.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from itertools import takewhile
from typing import TypeAlias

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
from ilfate.managed.matching import stable_type_name
from ilfate.queries.check.image import Image
from ilfate.queries.check.results import Call, Excuse, SwitchDifference
from ilfate.queries.check.stacks import caller_of_reflection, is_reflection
from ilfate.queries.check.steps import Code, Step
from ilfate.queries.check.switches import guarded_calls
from ilfate.queries.mentions import Mentions, is_dispatch_target, simple_name, type_key
from ilfate.queries.runs import Counterparts, Key, Side

_Instantiation: TypeAlias = tuple[Key, tuple[TypeSig, ...]]

_ACCESSORS = ("CreateInstance", "GetValue", "SetValue")


class Blame(IntEnum):
    """Of several ways to a method, the last in this order decides."""

    NONE = auto()
    EXCUSED = auto()
    UNDECIDED = auto()
    TESTS = auto()
    FAULT = auto()


@dataclass(frozen=True)
class Verdict:
    blame: Blame
    excuse: Excuse | None = None
    switch: str | None = None
    follows: Step | None = None


_FAULT, _TESTS = Verdict(Blame.FAULT), Verdict(Blame.TESTS, Excuse.TESTS)
_NOT_CALLED, _OTHER_IL = Verdict(Blame.EXCUSED, Excuse.NOT_CALLED), Verdict(Blame.EXCUSED, Excuse.OTHER_IL)


class Judge:
    """Takes the steps of one process in order. Only earlier steps can have led to a step."""

    def __init__(
        self,
        steps: Sequence[Step],
        counterparts: Counterparts,
        mentions: Mentions,
        image: Image,
        switches: Sequence[SwitchDifference],
    ) -> None:
        self._counterparts, self._mentions, self._image, self._switches = (
            counterparts,
            mentions,
            image,
            switches,
        )
        self._kept_types = {type_key(step.key) for step in steps if step.code is Code.PRESENT}
        self._has_all_il = all(step.original for step in steps if step.side is not Side.FRAMEWORK)
        self._latest: dict[_Instantiation, Step] = {}
        self._constructors: dict[_Instantiation, list[Step]] = defaultdict(list)
        self._mentioned: dict[Key, list[tuple[Step, tuple[TypeSig, ...]]]] = defaultdict(list)
        self._expanded: set[tuple[Key, Verdict | None]] = set()
        self._pointers: set[tuple[str, Signature | None]] = set()
        self._unread: list[Step] = []
        self.verdicts: dict[Step, Verdict] = {}
        """For each step whose code is not surely in the image, or that reflection cannot call."""
        for step in steps:
            if step.code is not Code.UNSEEN and (step.code is not Code.PRESENT or step.lack):
                self.verdicts[step] = self._judge(step)
            self._latest[step.key, step.call.type_arguments] = step
            if step.key.name == ".ctor":
                self._constructors[type_key(step.key), step.call.type_arguments].append(step)
            self._unread.append(step)

    def frames(self, step: Step) -> Iterator[TracedMethod]:
        """Yield the frames of a step's stack that are not the framework's."""
        for frame in step.stack:
            if frame and not frame.is_dynamic and self._counterparts.side(frame.module) is not Side.FRAMEWORK:
                yield frame

    def step_of(self, frame: TracedMethod) -> Step | None:
        return self._latest.get((Key.of(frame.identity), frame.type_arguments))

    def _judge(self, step: Step) -> Verdict:
        while self._unread:
            self._read(self._unread.pop())
        frame = next(self.frames(step), None)
        caller = self.step_of(frame) if frame else None
        by_tests = frame is not None and self._counterparts.side(frame.module) is Side.UNSEEN
        ways = [_TESTS] if by_tests else []
        constructors = self._constructors_of(step)
        if step.invoked and not (self._may_be_tail_call(step) or self._may_be_delegate(step, caller)):
            verdict = ways[0] if ways else self._invoked(step, caller, constructors)
        else:
            ways += filter(
                None, (self._inherited(step, parent) for parent in (caller, *constructors) if parent)
            )
            ways += [self._inherited(step, user) or self._removed(step, user) for user in self._users(step)]
            verdict = max(ways, key=lambda way: way.blame) if ways else self._unexplained(step, caller)
            if step.code is Code.PRESENT:
                return Verdict(Blame.NONE)
        # A method of the JIT build alone passes a fault on, but begins none.
        is_new = verdict.blame is Blame.FAULT and verdict.follows is None
        return _OTHER_IL if is_new and step.code is Code.UNMATCHED else verdict

    def _read(self, step: Step) -> None:
        """Note what a step's IL mentions; where it was optimised, also what it may have inlined."""
        verdict = _TESTS if step.code is Code.UNSEEN else self.verdicts.get(step)
        bodies = [step.il] if step.side is not Side.FRAMEWORK else []
        for body in bodies:
            for mention in self._mentions.of(body):
                key, own = mention.key, body == step.il
                arguments = tuple(_bound(each, step.call) for each in mention.arguments if own)
                self._mentioned[key].append((step, arguments))
                if mention.as_pointer:
                    self._pointers.add((key.name, key.signature))
                if step.is_optimised and key.name == ".ctor":
                    self._mentioned[type_key(key)].append((step, arguments))
                if step.is_optimised and (key, verdict) not in self._expanded:
                    self._expanded.add((key, verdict))
                    bodies += map(self._counterparts.definition, self._counterparts.alike(key))

    def _users(self, step: Step) -> list[Step]:
        """Return the steps whose IL names a method, or its type where that is enough to get it called."""
        keys = [step.key]
        if step.key.name == ".cctor" or (step.il and is_dispatch_target(step.il)):
            keys.append(type_key(step.key))
        arguments = step.call.type_arguments + step.call.method_arguments
        pairs = (pair for key in keys for pair in self._mentioned.get(key, ()))
        return list({user: None for user, written in pairs if all(map(_fits, written, arguments))})

    def _constructors_of(self, step: Step) -> list[Step]:
        signature = step.key.signature
        if step.key.name == ".ctor" or not (signature and signature.has_this):
            return []
        return self._constructors.get((type_key(step.key), step.call.type_arguments), [])

    def _may_be_tail_call(self, step: Step) -> bool:
        """Optimised code can leave the stack as it calls, so that its callee seems to be the one invoked."""
        caller = next(self.frames(step), None)
        return any(
            user.invoked and user.is_optimised and next(self.frames(user), None) is caller
            for user in self._users(step)
        )

    def _may_be_delegate(self, step: Step, caller: Step | None) -> bool:
        """`DynamicInvoke` leaves no frame, and invokes the delegate rather than its target."""
        if (simple_name(step.key.name), step.key.signature) not in self._pointers:
            return False
        nearest = caller_of_reflection(step.stack)
        if caller is None or nearest is None or self._counterparts.side(nearest.module) is Side.FRAMEWORK:
            return True
        return any(key.name == "DynamicInvoke" for key in self._keys(caller))

    def _inherited(self, step: Step, parent: Step) -> Verdict | None:
        """Return what a parent hands down; None if the image runs the parent."""
        if parent.code is Code.UNSEEN:
            return _TESTS
        verdict = self.verdicts.get(parent)
        if verdict is None or (parent.code is Code.PRESENT and parent.key.name != ".ctor"):
            return None
        if parent.code in (Code.SOME_ARGUMENTS, Code.UNKNOWN) and parent.lack is None:
            # If the parent is missing too, that is why. The image may well have it, so it excuses nothing.
            lends = (
                step.is_generic or (step.il and is_dispatch_target(step.il)) or parent.code is Code.UNKNOWN
            )
            return verdict if lends and verdict.blame >= Blame.TESTS else None
        if parent.code is Code.UNMATCHED and parent.key.is_generated and verdict.blame < Blame.TESTS:
            return None
        if verdict.blame is Blame.FAULT:
            return replace(verdict, follows=parent if parent.lack else verdict.follows)
        return verdict

    def _invoked(self, step: Step, caller: Step | None, constructors: list[Step]) -> Verdict:
        inherited = caller and self._inherited(step, caller)
        if caller and inherited and caller.code not in (Code.SOME_ARGUMENTS, Code.UNKNOWN):
            # Keeping the caller would not keep this.
            return _FAULT if inherited.blame is Blame.FAULT else inherited
        made = [self._inherited(step, constructor) for constructor in constructors]
        if made and all(way and way.blame is not Blame.FAULT for way in made):
            return made[0] or _FAULT
        return (self._skipped_reflection(step, caller) if caller else None) or _FAULT

    def _skipped_reflection(self, step: Step, caller: Step) -> Verdict | None:
        """Return why the image's code for `caller` does not reflect as the JIT's did, if it does not."""
        if caller.il is None:
            return None
        keys = set(self._keys(caller))
        # The framework may reflect on its behalf, where a source generator does the work for the image.
        below = takewhile(
            lambda frame: not frame or frame.module is not caller.compilation.module, step.stack
        )
        entries = {(frame.type, frame.name) for frame in below if frame and not is_reflection(frame.type)}
        calls = {key for key in keys if (key.type, key.name) in entries} or set(filter(_invokes, keys))
        guarded = guarded_calls(caller.il, self._switches)
        if calls and calls <= guarded.keys():
            return Verdict(Blame.EXCUSED, Excuse.SWITCH, min(guarded[key] for key in calls))
        kept = {mention.key for mention in self._mentions.of(caller.counterpart)}
        return _OTHER_IL if calls and caller.counterpart and not calls & kept else None

    def _keys(self, step: Step) -> Iterator[Key]:
        return (mention.key for mention in self._mentions.of(step.il))

    def _removed(self, step: Step, user: Step) -> Verdict:
        """Return why the image's code for `user` does without a method that the JIT's needed."""
        if step.key.name == ".cctor":
            return Verdict(Blame.NONE)
        if user.il and (switch := guarded_calls(user.il, self._switches).get(step.key)):
            return Verdict(Blame.EXCUSED, Excuse.SWITCH, switch)
        kept = {mention.key for mention in self._mentions.of(user.counterpart)}
        return _OTHER_IL if step.key in self._keys(user) and step.key not in kept else _NOT_CALLED

    def _unexplained(self, step: Step, caller: Step | None) -> Verdict:
        """No IL that ran names it: it is virtual, or behind a delegate that reflection made."""
        if step.key.name == ".cctor" and type_key(step.key) in self._kept_types:
            return Verdict(Blame.NONE)
        if step.lack is None or step.key.is_generated:
            return _OTHER_IL if step.code is Code.UNMATCHED else _NOT_CALLED
        if step.il and is_dispatch_target(step.il) and self._is_dispatched(step, caller):
            return _NOT_CALLED
        return _FAULT if self._has_all_il else Verdict(Blame.UNDECIDED)

    def _is_dispatched(self, step: Step, caller: Step | None) -> bool:
        """Return whether the image has such objects, and so would have the method if anything called it."""
        nearest = step.stack[0] if step.stack else None
        if caller and nearest and self._counterparts.side(nearest.module) is not Side.FRAMEWORK:
            called = {simple_name(key.name) for key in self._keys(caller)}
            if simple_name(step.key.name) not in called:
                return False
        return bool(self._constructors_of(step)) or self._image.has_type(step.call) is not False


def _invokes(method: Key) -> bool:
    return is_reflection(method.type) and ("Invoke" in method.name or method.name.startswith(_ACCESSORS))


def _bound(written: TypeSig, call: Call) -> TypeSig:
    """Return a type in a method's IL with the generic arguments of one call, where they are known."""

    def bind(part: TypeSig) -> TypeSig:
        if not isinstance(part, TypeVariable):
            return part
        known = call.method_arguments if part.of_method else call.type_arguments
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
