"""How many calls BLOAT's inliner would expand. This is its rule, and no forecast of the JIT's."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from ilfate.base.arrays import NONE, Ints, flags
from ilfate.base.errors import InputError
from ilfate.calls.liveness import Liveness, Site
from ilfate.calls.module_il import CALL, CALL_VIRTUAL
from ilfate.calls.program import CONSTRUCTOR, MethodNode, Module, Shape
from ilfate.calls.receivers import Flow
from ilfate.formats.ecma335.il import ExceptionClause
from ilfate.formats.ecma335.schema import Table
from ilfate.managed.assembly import ImplFlags

DEFAULT_DEPTH, DEFAULT_SIZE = 2, 1000
_MAX_TYPE_TESTS = 5
_CALLS = (CALL, CALL_VIRTUAL)

_Handlers: TypeAlias = set[Shape | int]
"""The type that each handler catches, or for other handlers their kind."""


class Expansion:
    """A site with one target counts as a direct call; one with up to five, as a direct call to each.

    The methods whose IL we can read go by their places in `_methods`, and their calls are numbered in order.
    """

    def __init__(self, liveness: Liveness, preexistence: bool) -> None:
        self._liveness, self._preexistence = liveness, preexistence
        self._methods: list[MethodNode] = []
        self._sizes: list[int] = []
        self._handlers: dict[int, _Handlers] = {}
        self._expandable: dict[MethodNode | None, int] = {}
        self._obstacles: dict[int, _Handlers | None] = {}
        numbers = [self._add_methods(module) for module in liveness.scanned]
        found = np.hstack([np.empty((3, 0), np.int64), *map(self._calls_in, liveness.scanned, numbers)])
        callers, self._rows, callees = found[:, (found[0] != NONE) & (found[2] != NONE)]
        self._callees: list[int] = callees.tolist()
        self._starts: list[int] = callers.searchsorted(np.arange(len(self._methods) + 1)).tolist()
        needs = np.array(self._sizes, float)[callees]
        needs[flags(list(self._handlers), len(self._methods))[callees] | (callees == callers)] = np.inf
        self._needs: list[float] = np.bincount(callers, needs, len(self._methods)).tolist()
        """The room that all of a method's calls take; endless if any needs a closer look."""

    def _add_methods(self, module: Module) -> Ints:
        """Return the place of each MethodDef row, or NONE."""
        code, live, skipped = module.il, self._liveness.live, self._liveness.skipped
        impl_flags, synchronized = module.cells(Table.MethodDef, "ImplFlags"), int(ImplFlags.SYNCHRONIZED)
        numbers = [NONE] * len(module.methods)
        for rid, (method, size) in enumerate(zip(module.methods, np.diff(code.starts).tolist(), strict=True)):
            if size and method in live and method not in skipped:
                try:
                    if rid in code.guarded and (clauses := code.clauses(rid)):
                        self._handlers[len(self._methods)] = {_caught(module, clause) for clause in clauses}
                except InputError:
                    continue  # A method whose handlers cannot be read is left alone.
                numbers[rid] = len(self._methods)
                if not impl_flags[rid] & synchronized:
                    self._expandable[method] = numbers[rid]
                self._methods.append(method)
                self._sizes.append(size)
        return np.array(numbers)

    def _calls_in(self, module: Module, numbers: Ints) -> Ints:
        """Return the caller, the row in the code and the callee of each call, in order."""
        code, uses, number = module.il, self._liveness.scanned[module].uses, self._expandable.get
        places = np.asarray(code.use_numbers)
        targets = [use.target if use and use.action in _CALLS else None for use in uses]
        callees = np.array([number(target, NONE) for target in targets], np.int64)[places]
        # Of calls to constructors, only the first `call` in another constructor may be expanded.
        constructs = np.array([bool(each and each.name == CONSTRUCTOR) for each in targets], bool)
        is_plain = np.array([bool(use and use.action == CALL) for use in uses], bool)
        is_constructor = np.array([method.name == CONSTRUCTOR for method in module.methods])
        chains = np.flatnonzero((constructs & is_plain)[places] & is_constructor[code.use_methods])
        kept = ~constructs[places]
        kept[chains[np.diff(code.use_methods[chains], prepend=0) > 0]] = True
        direct = np.stack((code.use_methods, code.use_rows, callees))[:, kept]
        dispatched = [
            (site.caller.rid, site.row, number(target, NONE))
            for method, sites in self._liveness.sites.items()
            if method.owner.module is module
            for site in filter(self._is_specialized, sites)
            for target in site.call.targets
        ]
        calls = np.hstack((direct, np.array(dispatched, np.int64).reshape(-1, 3).T))
        calls[0] = numbers[calls[0]]
        return calls[:, np.argsort(calls[1], kind="stable")]

    def _is_specialized(self, site: Site) -> bool:
        known = not site.call.is_open and (site.receiver.preexists or not self._preexistence)
        return known and site.use.action in _CALLS and len(site.call.targets) <= _MAX_TYPE_TESTS

    def total(self, max_depth: int, max_size: int, advance: Callable[[int], None]) -> int:
        total = 0
        for root, size in enumerate(self._sizes):
            if self._needs[root] and size < max_size:
                total += self._count(root, max_depth, max_size)
            advance(1)
        return total

    def _count(self, root: int, max_depth: int, max_size: int) -> int:
        """Return the number of expansions in one method, nested ones too."""
        sizes, starts, callees = self._sizes, self._starts, self._callees
        room, count = max_size - sizes[root], 0
        # The methods being expanded, the open call of each but the last, and the calls that each has left.
        active, opened, remaining = [root], list[int](), [iter(range(starts[root], starts[root + 1]))]
        while remaining:
            levels = max_depth - len(active)
            for call in remaining[-1]:
                callee = callees[call]
                if sizes[callee] > room or callee in active:
                    continue
                if callee in self._handlers and not self._suits_handlers(callee, active, [*opened, call]):
                    continue
                room -= sizes[callee]
                count += 1
                if not levels or (first := starts[callee]) == (end := starts[callee + 1]):
                    continue
                # At the last level, all of a method's calls can usually be counted at once.
                if levels == 1 and self._needs[callee] <= room and set(active).isdisjoint(callees[first:end]):
                    room, count = room - int(self._needs[callee]), count + end - first
                    continue
                active.append(callee)
                opened.append(call)
                remaining.append(iter(range(first, end)))
                break
            else:
                del active[-1], opened[-1:], remaining[-1]
        return count

    def _suits_handlers(self, callee: int, callers: list[int], calls: list[int]) -> bool:
        """A handler empties the stack, and must not lie under another for the same exception."""
        for caller, call in zip(callers, calls, strict=True):
            if call not in self._obstacles:
                self._obstacles[call] = self._handlers_around(self._methods[caller], self._rows.item(call))
            around = self._obstacles[call]
            if around is None or not around.isdisjoint(self._handlers[callee]):
                return False
        return True

    def _handlers_around(self, method: MethodNode, row: int) -> _Handlers | None:
        """Return the handlers that guard a call, or None if the stack holds more than its arguments."""
        module = method.module
        with suppress(InputError):
            flow, offset = (
                Flow(method, module, self._liveness.scanned[module].declarations),
                module.il.offsets[row],
            )
            if not flow.has_more_on_stack(row):
                around = (each for each in flow.clauses if 0 <= offset - each.try_offset < each.try_size)
                return {_caught(module, clause) for clause in around}
        return None


def _caught(module: Module, clause: ExceptionClause) -> Shape | int:
    return clause.kind or module.shape(clause.class_token_or_filter_offset)
