"""The code generator's decisions in one compilation as a tree, and what its reasons mean to an author.

For most calls it names the root as the caller, however deep the call is. But it decides depth first, so the
true caller is the innermost method being inlined whose IL has that call.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

from msgspec import Struct

from ilfate.base.answers import LibraryOnly
from ilfate.base.limits import MAX_NESTING
from ilfate.formats.signatures import NO_VARIABLES, Signature, TypeSig, definition_of
from ilfate.managed.display import method_name
from ilfate.managed.identity import MethodIdentity, NamesMethod
from ilfate.managed.matching import traced_signature

if TYPE_CHECKING:
    from ilfate.managed.assembly import Assembly
    from ilfate.managed.il_listing import InstantiatedMethod

_FORCE = "shrink the callee, or mark it AggressiveInlining"
_SPLIT = "move the callee's rare paths into a method of their own"
_COLD = "nothing to do: the call is in an exception handler"
# The wording is the JIT's and changes between versions, so other reasons simply get no advice.
_ADVICE = {
    "unprofitable inline": f"the gain looked smaller than the growth; if the call is hot, {_FORCE}",
    "too many il bytes": _FORCE,
    "too many basic blocks": f"{_SPLIT}, or mark it AggressiveInlining",
    "too many locals": "the caller has run out of locals; split it",
    "too many local variables": _SPLIT,
    "too many arguments": "pass the callee fewer arguments",
    "maxstack too big": "simplify the callee's largest expression",
    "inline exceeds budget": "the caller has grown too much; split it, or force less inlining into it",
    "too deep": "flatten the chain of calls",
    "target not direct": "a virtual, interface or delegate call; seal the class, or use a concrete type",
    "target not direct managed": "a call through a pointer: a generic virtual method, or native code",
    "noinline per IL/cached result": "remove NoInlining, or see why it was refused the first time",
    "does not return": "nothing to do: it only throws, and is best left out of line",
    "has exception handling": "move the callee's try block into a method of its own",
    "has switch": "replace the switch, or mark the callee AggressiveInlining",
    "within catch region": _COLD,
    "within filter region": _COLD,
    "recursive": "turn the recursion into a loop",
    "implicit recursive tail call": "nothing to do: the recursion becomes a loop or a jump",
    "has no body": "nothing to do: the runtime or native code implements it",
    "has unmanaged calling convention": "nothing to do: it is a call into native code",
    "ldsfld of value class": "it reads a static struct; mark the callee AggressiveInlining",
    "localloc size unknown": "give stackalloc a small constant size",
    "PInvoke call site with EH": "move the native call out of the try block",
    "is synchronized": "replace MethodImplOptions.Synchronized with a lock on the slow path",
}

_GENERIC_VIRTUAL = (
    "a generic virtual or interface method is looked up at run time;"
    " call it on a sealed type, or move its type parameter to the type"
)


class Method(Protocol):
    """As a trace or a record names it."""

    @property
    def names(self) -> Hashable: ...
    @property
    def type(self) -> str | None: ...
    @property
    def name(self) -> str | None: ...
    @property
    def short_signature(self) -> Signature | None: ...


class DecidedMethod(Struct, NamesMethod, frozen=True, eq=False):
    """An instantiation as a record or the IL names it. Without an `identity` it is an unknown callee."""

    identity: LibraryOnly[MethodIdentity | None]
    type_arguments: tuple[TypeSig, ...]
    method_arguments: tuple[TypeSig, ...]
    names: LibraryOnly[Hashable]
    """What tells it from others: its row in the record, or the call that looks it up."""

    def __bool__(self) -> bool:
        return self.identity is not None

    def __str__(self) -> str:
        if isinstance(self.names, Call) and self.names.generic:
            return self.names.generic.name(NO_VARIABLES)
        return method_name(self.identity, self.type_arguments, self.method_arguments) if self.identity else ""

    @property
    def is_looked_up(self) -> bool:
        """Whether it is a generic virtual method, which the code generator knows as an indirect call."""
        return isinstance(self.names, Call)

    @property
    def short_signature(self) -> Signature | None:
        return self.signature and traced_signature(self.signature)


class Verdict(NamedTuple):
    caller: Method
    """False where the compiler judged the root itself, and found that no caller can inline it."""
    callee: Method | None
    """None for an indirect call."""
    reason: str | None
    """None if it was inlined."""
    parent: int | None = None
    """Where that is known: the inlined call, counted from 1, that this one lies in. The root is 0."""


class Call(NamedTuple):
    """An instruction of the IL. Its signature is as a trace has it. A `calli` has none, and no names."""

    il_offset: int
    type: str
    name: str
    signature: Signature | None
    is_virtual: bool
    generic: "InstantiatedMethod | None"
    """The callee, if it is a generic method."""


CallsOf: TypeAlias = Callable[[Method], Sequence[Call] | None]


class InliningSummary(Struct, frozen=True):
    inlined: int
    """How many calls were inlined."""
    refused: int
    """How many were weighed and left as calls."""


class RefusalReason(Struct, frozen=True):
    reason: str
    """The code generator's own words."""
    count: int
    advice: str | None
    """What the author can do about it."""


def summed_up(
    reasons: Iterable[tuple[str | None, bool]],
) -> tuple[InliningSummary, tuple[RefusalReason, ...]]:
    """Take each decision's reason, and whether its call is generic virtual. The commonest comes first."""
    counts = Counter(reasons)
    refusals = tuple(
        RefusalReason(text, count, _GENERIC_VIRTUAL if is_looked_up else _ADVICE.get(text))
        for (text, is_looked_up), count in counts.most_common()
        if text is not None
    )
    refused = sum(each.count for each in refusals)
    return InliningSummary(counts.total() - refused, refused), refusals


def calls_in(assembly: "Assembly", rid: int) -> list[Call]:
    from ilfate.managed.il_listing import method_of_token
    from ilfate.managed.xrefs import xrefs

    calls = []
    for xref in xrefs(assembly).of(rid):
        if xref.opcode.name == "calli":
            calls.append(Call(xref.il_offset, "", "", None, False, None))
        elif xref.opcode.name in ("call", "callvirt", "newobj"):
            target = assembly.decoder.method(xref.token)
            if owner := definition_of(target.owner)[0]:
                generic = method_of_token(assembly.decoder, xref.token) if target.arguments else None
                signature, is_virtual = traced_signature(target.signature), xref.opcode.name == "callvirt"
                calls.append(Call(xref.il_offset, owner.name, target.name, signature, is_virtual, generic))
    return calls


def generic_virtual_calls(
    caller: Method, verdicts: Sequence[Verdict], calls_of: CallsOf
) -> list[DecidedMethod | None]:
    """Return the callee of each of a caller's indirect calls, where its IL leaves no other choice."""
    count = sum(not each.callee and each.caller.names == caller.names for each in verdicts)
    decided = {_simple_name(each.callee) for each in verdicts if each.callee}
    calls = (each for each in calls_of(caller) or () if each.is_virtual and each.name not in decided)
    found = [DecidedMethod(*each.generic, each) for each in calls if each.generic]
    # Shared code and function pointers have indirect calls too. A method that has none may be read twice.
    if count != len(found) and (
        "__Canon" in str(caller) or not all(each.name for each in calls_of(caller) or ())
    ):
        found = []
    return [*found] * (count // len(found)) if found and count % len(found) == 0 else [None] * count


def _simple_name(method: Method) -> str:
    """An explicit implementation has its interface in its name."""
    return (method.name or "").rpartition(".")[2]


class InlineNode(Struct):
    """The calls from one caller that had the same callee and the same outcome."""

    callee: Method | None
    reason: str | None
    depth: int = 0
    verdicts: list[int] = []
    """Their places among those that the tree was made of."""
    children: dict[tuple[Hashable, str | None], "InlineNode"] = {}
    placed: bool = True
    """False for a call that is known only to be somewhere within the root."""


class Place(NamedTuple):
    """Where a call stands: in which method, within which inlined call, and at which of these instructions."""

    caller: Method
    parent: int | None
    il_offsets: tuple[int, ...]


class _Frame:
    """A method whose calls are being decided."""

    def __init__(self, node: InlineNode, number: int | None, calls: Sequence[Call] | None) -> None:
        self.node, self.number, self.calls, self._open = node, number, calls, list(calls or ())

    def fitting(self, callee: Method | None, calls: Sequence[Call]) -> list[Call]:
        """Return the calls of a method, or else the virtual calls that it could be the target of."""
        if not callee:
            return []
        signature, name = callee.short_signature, _simple_name(callee)
        named = [call for call in calls if (call.type, call.name) == (callee.type, callee.name)]
        return [call for call in named if signature in (None, call.signature)] or [
            call
            for call in calls
            if call.is_virtual
            and call.name == name
            and (
                not (signature and call.signature)
                or len(call.signature.parameters) == len(signature.parameters)
            )
        ]

    def use(self, callee: Method | None) -> bool:
        """Account for one call."""
        for call in self.fitting(callee, self._open)[:1]:
            self._open.remove(call)
            return True
        return False


class InlineTree:
    """Its `root` is not `placed` if the root's IL is missing, so that it is flat."""

    def __init__(self, root: Method, verdicts: Sequence[Verdict], calls_of: CallsOf) -> None:
        self._verdicts, self._method = verdicts, root
        self.root = InlineNode(root, None, placed=calls_of(root) is not None)
        self.places: dict[int, Place] = {}
        self._path, early, inlined = [_Frame(self.root, 0, calls_of(root))], list[int](), 0
        for number, (caller, callee, reason, _) in enumerate(verdicts):
            if not caller:
                continue
            # What is refused while a callee is read comes just before the verdict on that callee.
            if caller.names != root.names and reason is not None:
                early.append(number)
                continue
            own = [each for each in early if callee and verdicts[each].caller.names == callee.names]
            for each in early:
                if each not in own:
                    self._add(each)
            inlined += reason is None
            calls = calls_of(callee) if callee and (reason is None or own) else None
            frame, early = _Frame(self._add(number), inlined if reason is None else None, calls), []
            for each in own:
                frame.use(verdicts[each].callee)
                self._add_to(frame, each)
            if reason is None and len(self._path) < MAX_NESTING:
                self._path.append(frame)
        for each in early:
            self._add(each)

    def _add(self, number: int) -> InlineNode:
        """Add a verdict under its caller, and cut the path back to that caller."""
        if (depth := self._caller_depth(self._verdicts[number])) is None:
            node = self._add_to(self._path[0], number)
            node.placed = not self.root.placed
            del self.places[number]
            return node
        del self._path[depth + 1 :]
        return self._add_to(self._path[depth], number)

    def _add_to(self, frame: _Frame, number: int) -> InlineNode:
        _, callee, reason, _ = self._verdicts[number]
        key = callee.names if callee else None, reason
        node = frame.node.children.setdefault(key, InlineNode(callee, reason, frame.node.depth + 1))
        node.verdicts.append(number)
        offsets = tuple(call.il_offset for call in frame.fitting(callee, frame.calls or ()))
        self.places[number] = Place(frame.node.callee or self._method, frame.number, offsets)
        return node

    def _caller_depth(self, verdict: Verdict) -> int | None:
        frames = list(enumerate(self._path))[::-1]
        if verdict.parent is not None:
            found = next((depth for depth, frame in frames if frame.number == verdict.parent), None)
            self._path[found or 0].use(verdict.callee)
            return found
        if verdict.caller.names != self._method.names:
            callers = ((depth, frame.node.callee) for depth, frame in frames)
            return next(
                (depth for depth, each in callers if each and each.names == verdict.caller.names), None
            )
        # An indirect call is refused as soon as it is read.
        if not (self.root.placed and verdict.callee):
            return 0
        unused = (depth for depth, frame in frames if frame.use(verdict.callee))
        # Guarded devirtualisation weighs several targets for one call.
        guarded = (
            depth
            for depth, frame in frames
            if frame.fitting(verdict.callee, [call for call in frame.calls or () if call.is_virtual])
        )
        return next(chain(unused, guarded), 0 if len(frames) == 1 else None)
