"""The bodies of a Native AOT method, and the names of what their code refers to."""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from ilfate.base.arrays import NONE, optional
from ilfate.base.text import plural
from ilfate.build import Build
from ilfate.index.correlations import ManagedNativeIndex
from ilfate.index.labels import type_symbol
from ilfate.managed.display import full_type_name, method_name
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.source_lines import SourcePosition
from ilfate.managed.statements import Statement
from ilfate.queries.show.machine_code import instructions_of
from ilfate.queries.show.results import NativeBody, Target
from ilfate.queries.symbolicate.names import MethodNames
from ilfate.queries.why.nodes import type_of

if TYPE_CHECKING:
    from ilfate.queries.show.recorded import RecordedMethods


class NativeAotCode:
    def __init__(self, build: Build, index: ManagedNativeIndex, *, disassemble: bool) -> None:
        self.recorded: RecordedMethods | None = None
        if build.record is not None:
            from ilfate.queries.show import recorded

            self.recorded = recorded.RecordedMethods(build.record, index.catalog)
        self._build, self._index, self._disassemble = build, index, disassemble
        self._native, self._table = build.native, build.bodies
        self._methods = MethodNames(build, framework_tokens=False)
        self._target = cache(self._name_target)

    def bodies(self, method: int) -> list[NativeBody]:
        """Return the bodies that a method owns or shares."""
        identity, rows = self._index.catalog.identity(method), self._index.ownership.rows(method)
        placed = [row for row in rows if self._table.addresses[row] != NONE]
        unplaced = [row for row in rows if self._table.addresses[row] == NONE]
        if self._index.ownership.shares[method]:
            return self._pool(method, placed or unplaced)
        own = [self._tied(row, identity, unplaced if placed else []) for row in placed or unplaced]
        own = [
            replace(body, role=self._index.role(method, row))
            for body, row in zip(own, placed or unplaced, strict=True)
        ]
        return own + self._listed_folds(method, identity) or self._survivor(method, identity)

    def _pool(self, method: int, rows: list[int]) -> list[NativeBody]:
        """No body is given the name of a method that it may not belong to."""
        holders = self._index.ownership.holder_of
        members = list(map(self._index.catalog.identity, np.flatnonzero(holders == holders[method]).tolist()))
        names = tuple(map(method_name, members))
        bodies = (self.body(row, members[0]) for row in rows)
        return [replace(body, name=body.symbol or " or ".join(names), candidates=names) for body in bodies]

    def _row_name(self, method: MethodIdentity, row: int) -> str:
        is_generic = "`" in method.type or method.generic_arity != 0
        return method_name(method, *((is_generic and self._table.arguments(row)) or ()))

    def _tied(self, row: int, method: MethodIdentity, unplaced: list[int]) -> NativeBody:
        """Without symbols, only its size can tell which of the mstat's rows a body is."""
        body, table, image = self.body(row, method), self._table, self._native.image
        if image is not None and image.extents.exact:
            unplaced = [other for other in unplaced if table.mstat_sizes[other] == body.size]
        names = tuple(self._row_name(method, other) for other in unplaced)
        return replace(body, name=names[0]) if len(names) == 1 else replace(body, candidates=names)

    def body(self, row: int, method: MethodIdentity) -> NativeBody:
        table, image = self._table, self._native.image
        address, size = optional(table.addresses[row]), optional(table.sizes[row])
        body = NativeBody(self._row_name(method, row), table.names[row], address, size)
        if address is None or size is None:
            return replace(body, size=optional(table.mstat_sizes[row]))
        naming = self._methods.at(address, body.symbol)
        others = [each for each in naming.candidates if naming.shared and each.key != method.key]
        body = replace(body, shared_with=tuple(others))
        if image is None:
            return body
        body = replace(body, funclets=(funclets := tuple(image.extents.funclets(address))))
        if not self._disassemble:
            return body
        code = bytes(image.read(address, size, "a method's code").view)
        rows = [] if self._native.symbols is None else self._native.symbols.lines(address, size)
        lines = [(each.address, Statement(None, SourcePosition(each.file, each.line))) for each in rows]
        mapped = self.recorded.lines(row, address) if self.recorded else None
        lines = mapped if mapped and (not lines or any(at.position for _, at in mapped)) else lines
        found = instructions_of(image.architecture, address, code, funclets, lines, self._target)
        return replace(body, instructions=found)

    def _listed_folds(self, method: int, identity: MethodIdentity) -> list[NativeBody]:
        """Return the instantiations, or the one body, that the mstat lists as dropped for a twin."""
        folds, inputs = self._build.folds, self._build.inputs
        return [
            self._standing_in(
                fold.body, inputs.identity(fold.survivor), method_name(identity, *folds.arguments(fold))
            )
            for fold in folds.of(identity.type, identity.name)
            if fold.body is not None and self._index.catalog.candidates(fold.loser) == [method]
        ]

    def _survivor(self, method: int, identity: MethodIdentity) -> list[NativeBody]:
        """Return the body that a folded method's jump leads to, if its owner has just one."""
        kept = self._index.survivors.get(method)
        if kept is None or kept.assembly is None:
            return []
        index = self._build.index_of([kept.assembly])
        rows = [row for owner in index.catalog.candidates(kept) for row in index.ownership.rows(owner)]
        placed = [row for row in rows if self._table.addresses[row] != NONE]
        return [self._standing_in(placed[0], kept, method_name(identity))] if len(placed) == 1 else []

    def _standing_in(self, row: int, survivor: MethodIdentity, name: str) -> NativeBody:
        body = self.body(row, survivor)
        return replace(body, name=name, folded_into=body.name, shared_with=())

    def _name_target(self, address: int) -> Target:
        image = self._native.image
        assert image is not None
        section = image.section_at(address)
        if section is None:
            return Target(address)
        if not section.executable:
            return Target(address, self._symbol(address, code=False))
        unboxed = image.unboxing_target(address)
        jumped = None if address in image.managed_code else image.jump_target(address)
        symbol = self._symbol(address, code=True)
        name, method = self._method_at(unboxed or address)
        # A folded method leaves a jump. A helper may be one too, but is better known by its own name.
        if name is None and jumped is not None and (symbol is None or not symbol.startswith(("__", "Rh"))):
            name, method = self._method_at(jumped)
        if name is not None and unboxed:
            name = f"unboxing stub of {name}"
        return Target(address, name or symbol, method)

    def _method_at(self, start: int) -> tuple[str | None, MethodIdentity | None]:
        row = self._table.row_at(start)
        if row is None or self._table.addresses[row] != start:
            return None, None
        naming = self._methods.at(start, self._table.names[row])
        if naming.method is None:
            return " or ".join(map(method_name, naming.candidates)) or None, None
        name, others = self._row_name(naming.method, row), len(naming.candidates) - 1
        return f"{name} (shared with {plural(others, 'other')})" if others > 0 else name, naming.method

    def _symbol(self, address: int, *, code: bool) -> str | None:
        file = self._native.symbols
        symbols = None if file is None else file.code_symbols if code else file.data_symbols
        row = None if symbols is None else symbols.ranges.find(address)
        if symbols is None or row is None:
            return None
        name, offset = symbols.names[row], address - int(symbols.addresses[row])
        if not offset and type_symbol(name) and (described := type_of(self._build, name)):
            return f"type {full_type_name(described)}"
        return f"{name}+{offset:#x}" if offset else name
