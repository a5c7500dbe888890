"""From an instruction of a recorded body to the statements that it came from, inlined ones too."""

from bisect import bisect_right

from ilfate.backends.nativeaot.inlined_calls import InlinedCalls, RecordedDecision
from ilfate.backends.nativeaot.record import CodegenRecord
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.statements import Origin, Statement

_MOST_READINGS = 16


class CodeMap:
    """Offsets count from the start of a root's body."""

    def __init__(self, record: CodegenRecord) -> None:
        self._tables, self.calls = record.tables, InlinedCalls(record)

    def _row_at(self, table: str, root: int, offset: int) -> int | None:
        rows, offsets = self._tables.rows(table, root), getattr(self._tables, table).offsets
        row = bisect_right(offsets, offset, rows.start, rows.stop) - 1
        return row if row >= rows.start else None

    def node_at(self, root: int, offset: int) -> int:
        """Return the inlined call whose statement holds an offset; 0 for the root's own."""
        row = self._row_at("mappings", root, offset)
        return (
            0
            if row is None or self._il_offset(root, offset) is None
            else int(self._tables.mappings.nodes[row])
        )

    def _il_offset(self, root: int, offset: int) -> int | None:
        row = self._row_at("boundaries", root, offset)
        return (
            None
            if row is None or not self._tables.boundaries.il_offsets[row]
            else self._tables.boundaries.il_offsets.item(row) - 1
        )

    def origins(self, root: int, offset: int, callee: MethodIdentity | None = None) -> list[Origin]:
        """Return where an instruction can be from. Its `callee` can show more than the map does."""
        tables, il_offset, node = self._tables, self._il_offset(root, offset), self.node_at(root, offset)
        method = self.calls.method(tables.roots.methods.item(root))
        own = Statement(
            method.identity, None if il_offset is None else self.calls.position(method, il_offset)
        )
        mapped: list[Origin] = [(own,)]
        if node and (call := self._inlined(root, node)):
            inner = tables.mappings.il_offsets.item(self._row_at("mappings", root, offset) or 0)
            statement = Statement(
                call.callee.identity, self.calls.position(call.callee, inner - 1) if inner else None
            )
            mapped = [(statement, *outer[:-1], own) for outer in self.origins_of(root, call)]
        if callee is None:
            return list(dict.fromkeys(mapped))
        # An inlined expression has no row of its own, and a call may have been moved into a later statement.
        refused = (
            each for each in self.calls.body(root).decisions if each.reason and each.parent is not None
        )
        called = [
            origin
            for each in refused
            if _is_same(each.callee.identity, callee)
            for origin in self.origins_of(root, each)
        ]
        agreeing = [origin for origin in called if any(_ends_with(origin, each) for each in mapped)]
        # The map stands where no call to it was weighed, as after a virtual call was made direct.
        return list(dict.fromkeys(agreeing or [*called, *mapped * (own.position is not None or not called)]))

    def runs(self, root: int) -> list[tuple[int, Origin]]:
        """Return where each run of code from one statement starts."""
        tables = self._tables
        starts = {
            *tables.boundaries.offsets[tables.rows("boundaries", root)].tolist(),
            *tables.mappings.offsets[tables.rows("mappings", root)].tolist(),
        }
        return [(start, self.origins(root, start)[0]) for start in sorted(starts)]

    def _inlined(self, root: int, node: int) -> RecordedDecision | None:
        return next((each for each in self.calls.body(root).decisions if each.node == node), None)

    def origins_of(self, root: int, call: RecordedDecision) -> list[Origin]:
        positions = dict.fromkeys(self.calls.position(call.caller, offset) for offset in call.il_offsets)
        outer = self._inlined(root, call.parent) if call.parent else None
        rests = self.origins_of(root, outer)[:_MOST_READINGS] if outer else [()]
        return [
            (Statement(call.caller.identity, each), *rest) for each in positions or [None] for rest in rests
        ]

    def inlined_at(self, root: int, origin: Origin) -> list[MethodIdentity]:
        """Return what a statement inlined that has no row, so that its code may be any of theirs."""
        statement, mapped = (
            origin[0],
            set(self._tables.mappings.nodes[self._tables.rows("mappings", root)].tolist()),
        )
        found: dict[int | None, MethodIdentity | None] = {}
        for call in self.calls.body(root).decisions if statement.position else ():
            is_here = (call.caller.identity, call.position) == statement or (
                call.parent and call.parent in found
            )
            if call.node and call.node not in mapped and is_here:
                found[call.node] = call.callee.identity
        return list(dict.fromkeys(filter(None, found.values())))


def _is_same(one: MethodIdentity | None, other: MethodIdentity) -> bool:
    if one is None or (one.type, one.name) != (other.type, other.name):
        return False
    return None in (one.token, other.token) or one.token == other.token


def _ends_with(origin: Origin, outer: Origin) -> bool:
    """A position that is unknown fits any."""
    pairs = zip(origin[-len(outer) :], outer, strict=False)
    return len(origin) >= len(outer) and all(
        one.method == other.method
        and (one.position == other.position or None in (one.position, other.position))
        for one, other in pairs
    )
