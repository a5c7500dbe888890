"""The decisions of one compilation as a tree.

For a call that it inlines, the runtime names the root as the caller, however deep the call is. But it
decides depth first, so the true caller is the innermost method being inlined whose IL has that call.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

from ilfate.base.limits import MAX_NESTING
from ilfate.formats.nettrace.runtime import Names
from ilfate.formats.signatures import Signature, definition_of
from ilfate.jit.compilations import InliningDecision
from ilfate.jit.methods import TracedMethod, TracedModule, UnknownMethod
from ilfate.managed.matching import traced_signature

if TYPE_CHECKING:
    from ilfate.managed.assembly import Assembly

_Call: TypeAlias = tuple[str, str, Signature, bool]
"""Type, name and signature as a trace has them, and whether the call is virtual."""


@dataclass(slots=True)
class InlineNode:
    """The calls from one caller that had the same callee and the same outcome."""

    callee: TracedMethod | UnknownMethod
    reason: str | None
    depth: int = 0
    count: int = 0
    children: dict[tuple[Names | None, str | None], "InlineNode"] = field(default_factory=dict)
    placed: bool = True
    """False for a call that is known only to be somewhere within the root."""

    def add(self, decision: InliningDecision) -> "InlineNode":
        callee, reason = decision.callee, decision.reason
        key = callee.names if callee else None, reason
        node = self.children.setdefault(key, InlineNode(callee, reason, self.depth + 1))
        node.count += 1
        return node


class CallSites:
    """The calls in the IL of traced methods, where their assemblies are at hand."""

    def __init__(self, modules: Sequence[TracedModule]) -> None:
        self._modules = modules
        self._calls: dict[Names, list[_Call] | None] = {}

    @cached_property
    def _files(self) -> list["Assembly"]:
        return [module.file for module in self._modules if module.file]

    def of(self, method: TracedMethod) -> Counter[_Call] | None:
        if method.names not in self._calls:
            # Events give no assembly for a callee, and several assemblies may each have a copy of it.
            bodies = [
                _calls_in(file, rid)
                for file in self._files
                if method.type in file.type_rids
                for rid in file.methods_named(file.type_rids[method.type], method.name)
                if traced_signature(file.signature(rid)) == method.short_signature
            ]
            self._calls[method.names] = max(bodies, key=len, default=None)
        calls = self._calls[method.names]
        return None if calls is None else Counter(calls)


def _calls_in(file: "Assembly", rid: int) -> list[_Call]:
    from ilfate.managed.xrefs import xrefs

    calls = []
    for xref in xrefs(file).of(rid):
        if xref.opcode.name in ("call", "callvirt", "newobj"):
            target = file.decoder.method(xref.token)
            if owner := definition_of(target.owner)[0]:
                virtual = xref.opcode.name == "callvirt"
                calls.append((owner.name, target.name, traced_signature(target.signature), virtual))
    return calls


@dataclass
class _Frame:
    node: InlineNode
    calls: Counter[_Call] | None
    """Those that no decision has accounted for yet."""

    def use(self, callee: TracedMethod | UnknownMethod, exactly: bool) -> bool:
        """Account for a call of this method, or else for a virtual call that it could be the target of."""
        if not callee or self.calls is None or (signature := callee.short_signature) is None:
            return False
        for call, remaining in self.calls.items():
            owner, name, declared, virtual = call
            if exactly:
                fits = (name, owner, declared) == (callee.name, callee.type, signature)
            else:
                same_shape = len(declared.parameters) == len(signature.parameters)
                fits = virtual and same_shape and callee.name.rpartition(".")[2] == name
            if remaining and fits:
                self.calls[call] -= 1
                return True
        return False


def inline_tree(root: TracedMethod, decisions: Iterable[InliningDecision], sites: CallSites) -> InlineNode:
    """Return the tree. Its root is not `placed` if the root's IL is missing, so that it is flat."""
    path = [_Frame(InlineNode(root, None), sites.of(root))]
    path[0].node.placed = path[0].calls is not None
    early: list[InliningDecision] = []
    for decision in decisions:
        # What the JIT refuses while it reads a callee comes just before the verdict on that callee.
        if decision.caller is not root and not decision.inlined:
            early.append(decision)
            continue
        callee = decision.callee
        own = []
        for refusal in early:
            if callee and refusal.caller.names == callee.names:
                own.append(refusal)
            else:
                _add(path, refusal)
        early = []
        node = _add(path, decision)
        frame = _Frame(node, sites.of(callee) if callee and decision.inlined else None)
        for refusal in own:
            node.add(refusal)
            frame.use(refusal.callee, exactly=True)
        if decision.inlined and len(path) < MAX_NESTING:
            path.append(frame)
    for refusal in early:
        _add(path, refusal)
    return path[0].node


def _add(path: list[_Frame], decision: InliningDecision) -> InlineNode:
    """Add a decision under its caller, and cut the path back to that caller."""
    depth = _caller_depth(path, decision)
    if depth is None:
        node = path[0].node.add(decision)
        node.placed = not path[0].node.placed
        return node
    del path[depth + 1 :]
    return path[depth].node.add(decision)


def _caller_depth(path: list[_Frame], decision: InliningDecision) -> int | None:
    depths = range(len(path))[::-1]
    if decision.caller is not path[0].node.callee:
        names = [frame.node.callee.names if frame.node.callee else None for frame in path]
        return next((depth for depth in depths if names[depth] == decision.caller.names), None)
    if path[0].calls is None:
        return 0
    for depth in depths:
        if path[depth].use(decision.callee, exactly=True) or path[depth].use(decision.callee, exactly=False):
            return depth
    return 0 if len(path) == 1 else None
