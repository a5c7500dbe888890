"""How many calls BLOAT's inliner would expand. This is its rule, and no forecast of the JIT's."""

import sys
from contextlib import suppress
from itertools import repeat
from operator import attrgetter, itemgetter

from ilfate.base.errors import InputError
from ilfate.calls.code import CALL, CALL_VIRTUAL
from ilfate.calls.liveness import CONSTRUCTOR, Liveness, Site
from ilfate.calls.nodes import MethodNode, Node, Shape
from ilfate.calls.program import Module
from ilfate.formats.ecma335.il import ExceptionClause

DEFAULT_DEPTH, DEFAULT_SIZE = 2, 1000
_MAX_TYPE_TESTS = 5
_CALLS = (CALL, CALL_VIRTUAL)
_HANDLERS, _SIZE = attrgetter("handlers"), attrgetter("size")
_NONE = frozenset[Shape | int]()


class _Callee(Node):
    method: MethodNode
    size: int
    handlers: frozenset[Shape | int]
    """The type that each of its handlers catches, or for other handlers their kind."""
    calls: "list[tuple[int, _Callee]] | None" = None
    """The calls in it that may be expanded, each with its row in the code."""
    bulk: "tuple[int, frozenset[_Callee]] | None" = None

    def measure_calls(self) -> "tuple[int, frozenset[_Callee]]":
        """Return the room that all its calls need, endless if any needs a closer look, and their callees."""
        callees = [callee for _, callee in self.calls or ()]
        distinct = frozenset(callees)
        is_plain = self not in distinct and not any(map(_HANDLERS, distinct))
        self.bulk = sum(map(_SIZE, callees)) if is_plain else sys.maxsize, distinct
        return self.bulk


class Expansion(dict[MethodNode, _Callee | None]):
    """A site with one target counts as a direct call; one with up to five, as a direct call to each."""

    def __init__(self, liveness: Liveness, max_depth: int, max_size: int, preexistence: bool) -> None:
        self._liveness = liveness
        self._max_depth, self._max_size, self._preexistence = max_depth, max_size, preexistence
        self._obstacles: dict[tuple[_Callee, int], set[Shape | int] | None] = {}
        self._direct = {module: self._direct_calls(module) for module in liveness.uses}

    def __missing__(self, method: MethodNode) -> _Callee | None:
        """Describe a method, or return None if it has no IL that we can read."""
        callee = None
        is_read = method in self._liveness.live and method not in self._liveness.skipped
        if is_read and (size := (code := method.module.code).size(method.rid)):
            handlers = _handlers_of(method) if code.is_guarded(method.rid) else _NONE
            callee = None if handlers is None else _Callee(method, size, handlers)
        self[method] = callee
        return callee

    def count(self, method: MethodNode) -> int:
        """Return the number of expansions in one method, nested ones too."""
        root = self[method]
        if (
            root is None
            or not self._max_depth
            or root.size >= self._max_size
            or not (calls := self._calls_of(root))
        ):
            return 0
        room, count = min(self._max_size, sys.maxsize) - root.size, 0
        # The methods being expanded, the row of the site in each, and the calls that each has left.
        active, remaining = [root], [iter(calls)]
        rows: list[int] = []
        while remaining:
            levels = self._max_depth - len(active)
            for row, callee in remaining[-1]:
                if callee.size > room or callee in active:
                    continue
                if callee.handlers and not self._suits_handlers(callee, active, [*rows, row]):
                    continue
                room -= callee.size
                count += 1
                if not levels or not (calls := callee.calls or self._calls_of(callee)):
                    continue
                # At the last level, all of a method's calls can usually be counted at once.
                if levels == 1:
                    size, callees = callee.bulk or callee.measure_calls()
                    if size <= room and callees.isdisjoint(active):
                        room, count = room - size, count + len(calls)
                        continue
                active.append(callee)
                rows.append(row)
                remaining.append(iter(calls))
                break
            else:
                del active[-1], rows[-1:], remaining[-1]
        return count

    def _calls_of(self, caller: _Callee) -> list[tuple[int, _Callee]]:
        if caller.calls is None:
            method = caller.method
            direct, starts = self._direct[method.module]
            calls = direct[starts[method.rid] : starts[method.rid + 1]]
            others: list[tuple[int, MethodNode]] = []
            for site in self._liveness.sites.get(method, ()):
                if self._is_specialized(site):
                    others += zip(repeat(site.row), site.call.targets)
            if method.name == CONSTRUCTOR:
                others += self._chained_constructor(method)
            if others:
                calls += [(row, callee) for row, target in others if (callee := self._expandable(target))]
                calls.sort(key=itemgetter(0))
            caller.calls = calls
        return caller.calls

    def _expandable(self, method: MethodNode) -> _Callee | None:
        return None if method.is_synchronized else self[method]

    def _direct_calls(self, module: Module) -> tuple[list[tuple[int, _Callee]], list[int]]:
        """Return a module's direct calls, bar those to constructors, and where each method's begin."""
        callees = [
            self._expandable(use.target)
            if use and use.action in _CALLS and use.target and use.target.name != CONSTRUCTOR
            else None
            for use in self._liveness.uses[module]
        ]
        rows, numbers, starts = module.code.instances([callee is not None for callee in callees])
        return list(zip(rows, filter(None, map(callees.__getitem__, numbers)), strict=True)), starts

    def _chained_constructor(self, method: MethodNode) -> list[tuple[int, MethodNode]]:
        """Return a constructor's first call to another, the only one that may be expanded."""
        for row, use, _ in self._liveness.uses_in(method):
            if use.action == CALL and use.target is not None and use.target.name == CONSTRUCTOR:
                return [(row, use.target)]
        return []

    def _is_specialized(self, site: Site) -> bool:
        known = not site.call.is_open and (site.receiver.preexists or not self._preexistence)
        return known and site.use.action in _CALLS and len(site.call.targets) <= _MAX_TYPE_TESTS

    def _suits_handlers(self, callee: _Callee, callers: list[_Callee], rows: list[int]) -> bool:
        """A handler empties the stack, and must not lie under another for the same exception."""
        for site in zip(callers, rows, strict=True):
            if site not in self._obstacles:
                self._obstacles[site] = self._handlers_around(site[0].method, site[1])
            around = self._obstacles[site]
            if around is None or not around.isdisjoint(callee.handlers):
                return False
        return True

    def _handlers_around(self, method: MethodNode, row: int) -> set[Shape | int] | None:
        """Return the handlers that guard a call, or None if the stack holds more than its arguments."""
        with suppress(InputError):
            flow, offset = self._liveness.flow(method), method.module.code.offsets[row]
            if not flow.has_more_on_stack(row):
                around = (
                    clause for clause in flow.clauses if 0 <= offset - clause.try_offset < clause.try_size
                )
                return {_caught(method, clause) for clause in around}
        return None


def _handlers_of(method: MethodNode) -> frozenset[Shape | int] | None:
    """Return None if they cannot be read, so that the method is left alone."""
    with suppress(InputError):
        return frozenset([_caught(method, clause) for clause in method.module.code.clauses(method.rid)])
    return None


def _caught(method: MethodNode, clause: ExceptionClause) -> Shape | int:
    return clause.kind or method.module.shape(clause.class_token_or_filter_offset)
