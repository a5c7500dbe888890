"""What a record adds to a method: the verdict on each of its calls, and where its code went."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
from msgspec.structs import astuple, replace

from ilfate.backends.nativeaot.code_map import CodeMap
from ilfate.backends.nativeaot.inlined_calls import RecordedDecision
from ilfate.backends.nativeaot.record import CodegenRecord
from ilfate.base.arrays import NONE, distinct
from ilfate.calls.results import CallSite
from ilfate.index.catalog import Catalog
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.statements import Statement
from ilfate.queries.show.results import DecidedCall, InlinedCode, NativeBody

_MOST_BODIES, _MOST_SHOWN = 100, 20


class RecordedMethods:
    def __init__(self, record: CodegenRecord, catalog: Catalog) -> None:
        self._record, self._catalog, self._map = record, catalog, CodeMap(record)
        self._numbers, self._bodies = record.numbers(catalog), record.bodies

    def lines(self, row: int, start: int) -> list[tuple[int, Statement]] | None:
        """Return where each run of a body's code starts, with its line and what it was inlined from."""
        if (root := self._record.root_of(row)) is None:
            return None
        runs = self._map.runs(root)
        return [
            (start + at, origin[0] if len(origin) > 1 else Statement(None, origin[0].position))
            for at, origin in runs
        ]

    def _inliners(self, method: int) -> list[int]:
        """Return the roots that inlined a method and have a body, in the order of the image."""
        callees, roots = self._record.inlined
        roots = distinct(roots[self._numbers[callees] == method])
        roots = roots[self._bodies[roots] != NONE]
        return list(map(int, roots[np.argsort(self._bodies[roots])]))

    def decided(self, method: int, sites: Sequence[CallSite]) -> tuple[DecidedCall, ...]:
        identity, own = (
            self._catalog.identity(method),
            np.flatnonzero(self._numbers[self._record.tables.roots.methods] == method),
        )
        roots = own[np.argsort(self._bodies[own], kind="stable")].tolist() or self._inliners(method)
        made = (each for root in roots[:_MOST_BODIES] for each in self._map.calls.body(root).decisions)
        decisions = [each for each in made if each.caller.identity == identity and each.parent is not None]

        def verdict(offset: int) -> tuple[bool | None, str | None]:
            fitting = [each for each in decisions if offset in each.il_offsets]
            reasons = {
                each.reason for each in [each for each in fitting if len(each.il_offsets) == 1] or fitting
            }
            if not reasons or (None in reasons and len(reasons) > 1):
                return None, None
            return None in reasons, "; ".join(sorted(filter(None, reasons))) or None

        return tuple(DecidedCall(*astuple(site) + verdict(site.il_offset)) for site in sites)

    def inlined_code(
        self, method: int, body_of: Callable[[int, MethodIdentity], NativeBody]
    ) -> tuple[InlinedCode, ...]:
        return tuple(islice(self._inlined_code(method, body_of), _MOST_SHOWN))

    def _inlined_code(
        self, method: int, body_of: Callable[[int, MethodIdentity], NativeBody]
    ) -> Iterator[InlinedCode]:
        identity = self._catalog.identity(method)
        for root in self._inliners(method):
            recorded = self._map.calls.body(root)
            assert recorded.method.identity is not None
            body = body_of(self._bodies.item(root), recorded.method.identity)
            for call in recorded.decisions:
                if call.inlined and call.callee.identity == identity:
                    yield self._code_of(root, body, call, recorded.decisions)

    def _code_of(
        self, root: int, body: NativeBody, call: RecordedDecision, decisions: Sequence[RecordedDecision]
    ) -> InlinedCode:
        nodes, start, code = {call.node}, body.address or 0, body.instructions or ()
        for each in decisions:
            nodes |= {each.node} if each.inlined and each.parent in nodes else set()
        origins = self._map.origins_of(root, call)
        own = tuple(one for one in code if self._map.node_at(root, one.address - start) in nodes)
        # With no statement of its own, it lies in that of the nearest caller which has one.
        statements = {each for origin in origins for each in origin if each.position}
        merged = (
            one
            for one in code
            if Statement(one.inlined_from or origins[0][-1].method, one.position) in statements
        )
        positions = {origin[-1].position for origin in origins}
        position = positions.pop() if len(positions) == 1 else None
        return InlinedCode(replace(body, instructions=own or tuple(merged)), position, not own)
