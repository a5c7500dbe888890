"""The record's decisions in one body, each with the method and the line that its call stands in."""

from functools import cache

import numpy as np
from msgspec import Struct

from ilfate.backends.nativeaot.record import CodegenRecord
from ilfate.base.answers import LibraryOnly, Recurring, published
from ilfate.managed.inlining import (
    Call,
    DecidedMethod,
    InlineTree,
    Method,
    Verdict,
    calls_in,
    generic_virtual_calls,
)
from ilfate.managed.positions import HasPosition
from ilfate.managed.source_lines import SourcePosition


class RecordedDecision(Struct, HasPosition, frozen=True):
    """While compiling `root`, the code generator weighed a call of `callee` that stands in `caller`."""

    root: Recurring[DecidedMethod]
    caller: Recurring[DecidedMethod]
    """The root, too, where no IL at hand says through which inlined method. Its fields are None where the
    compiler judged the root itself, and found that no caller can inline it."""
    callee: Recurring[DecidedMethod]
    """Its fields are None for an indirect call."""
    reason: str | None
    """The code generator's own words for a refusal."""
    always_fails: bool | None
    """Whether the refusal holds for every call of the callee."""
    il_offsets: LibraryOnly[tuple[int, ...]]
    """The instructions of `caller` that it can be."""
    position: LibraryOnly[SourcePosition | None]
    """None unless those share a line."""
    node: LibraryOnly[int | None]
    """Its place among the root's nodes, if it was inlined."""
    parent: LibraryOnly[int | None]
    """That of `caller`. None if it is unknown, or `caller` was then refused itself."""

    @published
    def inlined(self) -> bool:
        return self.reason is None


class RecordedBody(Struct, frozen=True, eq=False):
    method: DecidedMethod
    decisions: tuple[RecordedDecision, ...]
    tree: InlineTree


class InlinedCalls:
    def __init__(self, record: CodegenRecord) -> None:
        self._record, self._tables = record, record.tables
        self.method, self.body, self._calls = cache(self._method), cache(self._body), cache(self._read_calls)

    def _method(self, method: int) -> DecidedMethod:
        if not method:
            return DecidedMethod(None, (), (), None)
        return DecidedMethod(self._record.identity(method), *self._tables.arguments(method), method)

    def _calls_of(self, method: Method) -> list[Call] | None:
        return self._calls(method.names) if isinstance(method.names, int) else None

    def _read_calls(self, method: int) -> list[Call] | None:
        located = self._record.locate(method)
        return calls_in(located.source.assembly, located.position + 1) if located else None

    def position(self, method: DecidedMethod, il_offset: int) -> SourcePosition | None:
        located = self._record.locate(method.names) if isinstance(method.names, int) else None
        if located is None or not located.source.has_lines:
            return None
        return located.source.assembly.lines.at(located.position + 1, il_offset)

    def _verdicts(self, root: int) -> list[Verdict]:
        tables, rows = self._tables, self._tables.rows("decisions", root)
        made, parents = tables.decisions, iter(tables.nodes.parents[tables.rows("nodes", root)][1:].tolist())
        columns = (
            column[rows].tolist() for column in (made.callers, made.callees, made.results, made.reasons)
        )
        verdicts = [
            Verdict(
                self.method(caller),
                self.method(callee) if callee else None,
                tables.strings[reason] if result else None,
                None if result else next(parents, None),
            )
            for caller, callee, result, reason in zip(*columns, strict=True)
        ]
        for caller in dict.fromkeys(each.caller for each in verdicts if not each.callee):
            own = [n for n, each in enumerate(verdicts) if not each.callee and each.caller is caller]
            for n, called in zip(own, generic_virtual_calls(caller, verdicts, self._calls_of), strict=True):
                verdicts[n] = verdicts[n]._replace(callee=called)
        return verdicts

    def _body(self, root: int) -> RecordedBody:
        tables, verdicts = self._tables, self._verdicts(root)
        method, results = (
            self.method(tables.roots.methods.item(root)),
            tables.decisions.results[tables.rows("decisions", root)],
        )
        tree, said = (
            InlineTree(method, verdicts, self._calls_of),
            tables.nodes.il_offsets[tables.rows("nodes", root)].tolist(),
        )
        found = []
        for number, ((named, callee, reason, _), node) in enumerate(
            zip(verdicts, np.cumsum(results == 0).tolist(), strict=True)
        ):
            caller, parent, offsets = tree.places.get(number, (named and method, None, ()))
            assert isinstance(caller, DecidedMethod) and isinstance(callee, DecidedMethod | None)
            # A node's own offset counts only where the IL has that call. One of 0 may just be unset.
            if reason is None and node < len(said) and said[node] > 1 and said[node] - 1 in offsets:
                offsets = (said[node] - 1,)
            lines = {self.position(caller, offset) for offset in offsets}
            always, position = (
                None if reason is None else bool(results[number] == 2),
                lines.pop() if len(lines) == 1 else None,
            )
            own = node if reason is None else None
            found.append(
                RecordedDecision(
                    method, caller, callee or self.method(0), reason, always, offsets, position, own, parent
                )
            )
        return RecordedBody(method, tuple(found), tree)
