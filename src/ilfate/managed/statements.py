"""The statements of a method that can have done something, as far as its IL tells."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import cache
from typing import NamedTuple, TypeAlias

from ilfate.formats.ecma335.opcodes import Operand
from ilfate.formats.ecma335.schema import Table
from ilfate.formats.signatures import definition_of
from ilfate.managed.assembly import ImplFlags
from ilfate.managed.frameworks import is_framework_name
from ilfate.managed.generated import written
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.resolution import Definition, Resolver
from ilfate.managed.source_lines import SourcePosition

THROW = ("", "throw")
"""In place of a callee's type and name."""
_AWAITS = ("Await", "AwaitAwaiter", "UnsafeAwaitAwaiter")
_ON_A_TASK = ("ConfigureAwait", "GetAwaiter")
_NEVER_THE_USERS = {("System.Threading.Tasks.Task", "Yield"), ("System.Threading.Tasks.Task", "Delay")}
_DEEPEST_INLINING = 6
_CAN_FAULT = re.compile(r"elem|ldlen|ind\.|[dt]fld|[dt]obj|blk|ovf|^div|^rem|call|unbox")


class Statement(NamedTuple):
    method: MethodIdentity | None
    position: SourcePosition | None


Origin: TypeAlias = tuple[Statement, ...]
"""Where an instruction is from. Each method was inlined into the next, and the last has the body."""


def _actions(method: Definition) -> Iterator[tuple[int, tuple[str, str], int | None]]:
    """Yield each call and throw: its offset, its callee, and the callee's token. A gap has an empty name."""
    body = method.assembly.body(method.rid)
    for each in body.instructions() if body else ():
        if each.opcode.operand is Operand.METHOD and not each.opcode.name.endswith("ftn"):
            callee = method.assembly.decoder.method(each.operand)
            owner = definition_of(callee.owner)[0]
            yield each.offset, (owner.name if owner else "", callee.name), each.operand
        else:
            yield each.offset, THROW if each.opcode.name.endswith("throw") else ("", ""), None


def _has_flag(method: Definition, flag: ImplFlags) -> bool:
    return bool(method.assembly.metadata.cells(Table.MethodDef, "ImplFlags")[method.rid] & flag.value)


class Statements:
    """Each answer errs on the side of too many."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver, self._actions = resolver, cache(lambda method: list(_actions(method)))

    def _where(
        self, method: Definition, wanted: Callable[[tuple[str, str], int | None], object]
    ) -> set[SourcePosition]:
        offsets = (offset for offset, callee, token in self._actions(method) if wanted(callee, token))
        return set(filter(None, (method.assembly.lines.at(method.rid, offset) for offset in offsets)))

    def all(self, method: Definition) -> set[SourcePosition]:
        points = method.assembly.lines.sequence_points(method.rid)
        return {SourcePosition(point.file, point.line) for point in points if point.line}

    def calling_anything(self, method: Definition) -> set[SourcePosition]:
        return self._where(method, lambda _, token: token)

    def merged_into(
        self, method: Definition, starts: Collection[SourcePosition], placed: Collection[object]
    ) -> set[SourcePosition]:
        """Return those that can fault, and follow one of `starts` with no statement between that is `placed`.

        A statement that begins while a value is on the IL's stack is part of the one before, in any map.
        """
        found, is_merged, body = set(), False, method.assembly.body(method.rid)
        for each in body.instructions() if body else ():
            position = method.assembly.lines.at(method.rid, each.offset)
            is_merged = position in starts or (is_merged and position not in placed)
            if position and is_merged and _CAN_FAULT.search(each.opcode.name):
                found.add(position)
        return found

    def creating(self, method: Definition, wanted: Callable[[str], bool]) -> set[SourcePosition]:
        return self._where(method, lambda called, _: called[1] == ".ctor" and wanted(called[0]))

    def leading_to(self, method: Definition, callee: tuple[str, str]) -> set[SourcePosition]:
        """Return those that call a method or throw, themselves or in what may have been inlined into them."""
        name = callee[1].rpartition(".")[2]

        @cache
        def leads(caller: Definition, called: tuple[str, str], token: int | None, depth: int) -> bool:
            # The call of an override names the method that it overrides.
            if called[1] == name or called == callee:
                return True
            inner = self._resolver.method(caller.assembly, token) if token and depth else None
            if (
                inner is None
                or is_framework_name(inner.assembly.name)
                or _has_flag(inner, ImplFlags.NO_INLINING)
            ):
                return False
            return any(
                leads(inner, *action[1:], depth - 1) for action in self._actions(inner) if action[1][1]
            )

        return self._where(
            method, lambda called, token: called[1] and leads(method, called, token, _DEEPEST_INLINING)
        )

    def is_async(self, method: Definition) -> bool:
        """Whether it has an async method's code: under runtime async, or as a state machine's `MoveNext`."""
        if method.assembly.method_names[method.rid] != "MoveNext":
            return _has_flag(method, ImplFlags.ASYNC)
        return any("MethodBuilder" in owner for _, (owner, _), _ in self._actions(method))

    def awaiting(self, method: Definition, failed: MethodIdentity | None) -> set[SourcePosition]:
        """Return the `await`s whose task can have failed because that method did."""
        found, source = set[SourcePosition | None](), None
        for offset, callee, token in self._actions(method):
            if callee[1] == "GetAwaiter" or (callee[1] in _AWAITS and callee[0].endswith(".AsyncHelpers")):
                if failed is None or source is None or self._can_be(method, *source, failed):
                    found.add(method.assembly.lines.at(method.rid, offset))
                # An awaiter that was stored is awaited a little later.
                source = source if callee[1] == "GetAwaiter" else None
            elif token and callee[1] not in (*_ON_A_TASK, "get_IsCompleted"):
                source = callee, token
            elif not token and not (source and source[0] in _NEVER_THE_USERS):
                source = None
        return set(filter(None, found))

    def _can_be(
        self, caller: Definition, callee: tuple[str, str], token: int, failed: MethodIdentity
    ) -> bool:
        """An async method has a frame of its own, so its task is no other's."""
        if callee in _NEVER_THE_USERS:
            return is_framework_name(failed.assembly or "")
        called = self._resolver.method(caller.assembly, token)
        if called is None or called.is_virtual or not called.assembly.has_lines:
            return True
        if called.assembly.lines.move_next(called.rid) is None and not _has_flag(called, ImplFlags.ASYNC):
            return True
        may_be_inlined = _has_flag(called, ImplFlags.ASYNC) and not self.awaiting(called, None)
        origin = written(failed.type, failed.name)
        return (
            may_be_inlined or callee[1] in (failed.name, origin and origin.name) or callee[1].startswith("<")
        )
