"""How many calls BLOAT's inliner would expand. This is its rule, and no forecast of the JIT's."""

from collections.abc import Iterator
from typing import NamedTuple

from ilfate.base.errors import InputError
from ilfate.calls.code import Action
from ilfate.calls.liveness import CONSTRUCTOR, Liveness, Site
from ilfate.calls.nodes import MethodNode, Shape
from ilfate.formats.ecma335.il import ExceptionClause
from ilfate.formats.ecma335.schema import Table
from ilfate.managed.assembly import ImplFlags

DEFAULT_DEPTH, DEFAULT_SIZE = 2, 1000
_MAX_TYPE_TESTS = 5
_CALLS = (Action.CALL, Action.CALL_VIRTUAL)
_SYNCHRONIZED = int(ImplFlags.SYNCHRONIZED)


class _Callee(NamedTuple):
    method: MethodNode
    size: int
    handlers: frozenset[Shape | int]
    """The type that each of its handlers catches, or for other handlers their kind."""


class Expansion:
    """A site with one target counts as a direct call; one with up to five, as a direct call to each."""

    def __init__(self, liveness: Liveness, max_depth: int, max_size: int, preexistence: bool) -> None:
        self._liveness = liveness
        self._max_depth, self._max_size, self._preexistence = max_depth, max_size, preexistence
        self._callees: dict[MethodNode, _Callee | None] = {}
        self._calls: dict[MethodNode, list[tuple[int, _Callee]]] = {}
        self._heights: dict[MethodNode, dict[int, int]] = {}

    def count(self, method: MethodNode) -> int:
        """Return the number of expansions in one method, nested ones too."""
        if not self._max_depth or not (calls := self._calls_of(method)):
            return 0
        size, count = method.module.code.size(method.rid), 0
        # The methods being expanded, the offset of the site in each, and the calls that each has left.
        active, offsets, remaining = [method], list[int](), [iter(calls)]
        while remaining:
            for offset, callee in remaining[-1]:
                if size + callee.size > self._max_size or callee.method in active:
                    continue
                if callee.handlers and not self._has_room(callee, active, [*offsets, offset]):
                    continue
                size += callee.size
                count += 1
                if len(active) < self._max_depth and (calls := self._calls_of(callee.method)):
                    active.append(callee.method)
                    offsets.append(offset)
                    remaining.append(iter(calls))
                    break
            else:
                del active[-1], offsets[-1:], remaining[-1]
        return count

    def _calls_of(self, method: MethodNode) -> list[tuple[int, _Callee]]:
        calls = self._calls.get(method)
        if calls is None:
            calls = self._calls[method] = []
            for offset, target in () if method in self._liveness.skipped else self._direct_calls(method):
                if target not in self._callees:
                    self._callees[target] = self._describe(target)
                if (callee := self._callees[target]) is not None:
                    calls.append((offset, callee))
        return calls

    def _direct_calls(self, method: MethodNode) -> Iterator[tuple[int, MethodNode]]:
        may_construct = method.name == CONSTRUCTOR
        for offset, use, site in self._liveness.uses_in(method):
            if site is not None:
                if self._is_specialized(site):
                    yield from ((offset, target) for target in site.call.targets)
            elif use.target is not None and use.action in _CALLS:
                is_constructor = use.target.name == CONSTRUCTOR
                if use.target.analysed and (may_construct or not is_constructor):
                    yield offset, use.target
                may_construct &= not is_constructor

    def _is_specialized(self, site: Site) -> bool:
        known = not site.call.is_open and (site.receiver.preexists or not self._preexistence)
        return known and site.use.action in _CALLS and len(site.call.targets) <= _MAX_TYPE_TESTS

    def _describe(self, method: MethodNode) -> _Callee | None:
        """Return None for a method that is never expanded: outside, without IL, or synchronized."""
        if method not in self._liveness.live or method in self._liveness.skipped:
            return None
        module = method.module
        size = module.code.size(method.rid)
        if not size or module.cells(Table.MethodDef, "ImplFlags")[method.rid] & _SYNCHRONIZED:
            return None
        try:
            return _Callee(method, size, frozenset([_caught(method, clause) for clause in _clauses(method)]))
        except InputError:
            return None

    def _has_room(self, callee: _Callee, callers: list[MethodNode], offsets: list[int]) -> bool:
        """A handler empties the stack, and must not lie under another for the same exception."""
        try:
            for caller, offset in zip(callers, offsets, strict=True):
                if caller not in self._heights:
                    self._heights[caller] = self._liveness.flow(caller).heights
                around = (c for c in _clauses(caller) if 0 <= offset - c.try_offset < c.try_size)
                if self._heights[caller].get(offset) or any(
                    _caught(caller, c) in callee.handlers for c in around
                ):
                    return False
        except InputError:
            return False
        return True


def _clauses(method: MethodNode) -> tuple[ExceptionClause, ...]:
    body = method.module.assembly.body(method.rid) if method.rid in method.module.code.guarded else None
    return () if body is None else body.clauses


def _caught(method: MethodNode, clause: ExceptionClause) -> Shape | int:
    return clause.kind or method.module.shape(clause.class_token_or_filter_offset)
