"""The bodies that the mstat lists as dropped for an identical one."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ilfate.backends.nativeaot.bodies import native_bodies
from ilfate.backends.nativeaot.files import NativeFiles
from ilfate.base.arrays import NONE, Bools, Ints, optional
from ilfate.base.stages import stored
from ilfate.formats.signatures import Arguments
from ilfate.managed.matching import Named


class Fold(NamedTuple):
    loser: Named
    survivor: Named
    body: int | None
    """The survivor's row of the bodies."""
    token: int
    """The loser's, in the mstat."""


class _Table(Struct):
    losers: Ints
    bodies: Ints


class Folds:
    """False where the mstat lists none. The compiler may then have folded all the same."""

    def __init__(self, files: NativeFiles) -> None:
        self._files, self.stages = files, files.stages

    def __bool__(self) -> bool:
        return len(self._table().losers) > 0

    def of(self, type_name: str, name: str) -> list[Fold]:
        """Return the dropped bodies of the methods of one name."""
        if not self or (mstat := self._files.mstat) is None:
            return []
        table = mstat.fold_definitions
        owners = [row for row, (_, each) in enumerate(table.types) if each == type_name]
        named = [
            row for row in np.flatnonzero(np.isin(table.owners, owners)).tolist() if table.names[row] == name
        ]
        return self._where(np.isin(table.of_token[::2], named))

    def within(self, assemblies: Collection[str] | None = None) -> list[Fold]:
        """Return the dropped bodies of some assemblies, or of all."""
        if not self or (mstat := self._files.mstat) is None:
            return []
        table = mstat.fold_definitions
        inside = np.array([assemblies is None or assembly in assemblies for assembly, _ in table.types])
        return self._where(inside[table.owners[table.of_token[::2]]])

    def into(self, body: int) -> list[Fold]:
        """Return the bodies that were dropped for this row of the bodies."""
        return self._where(self._table().bodies == body)

    def arguments(self, fold: Fold) -> Arguments:
        """Return those of the instantiation that was dropped."""
        assert self._files.mstat is not None
        return self._files.mstat.arguments(fold.token)

    def _where(self, chosen: Bools) -> list[Fold]:
        if not chosen.any() or (mstat := self._files.mstat) is None:
            return []
        table, definitions = self._table(), mstat.fold_definitions
        pairs = definitions.of_token.reshape(-1, 2)[chosen]
        made = {row: mstat.definition(definitions, row) for row in set(pairs.ravel().tolist())}
        rows = zip(pairs.tolist(), table.bodies[chosen].tolist(), table.losers[chosen].tolist(), strict=True)
        return [Fold(made[loser], made[kept], optional(body), token) for (loser, kept), body, token in rows]

    @stored
    def _table(self) -> _Table:
        mstat = self._files.mstat
        if mstat is None or not len(mstat.fold_tokens):
            return _Table(*np.empty((2, 0), np.int64))
        losers, survivors = mstat.fold_tokens.T
        listed = native_bodies(self._files).mstat_rows
        rows = np.flatnonzero(listed != NONE)[::-1]
        # Of several writes to one key the last stays.
        bodies = dict(zip(mstat.methods.tokens[listed[rows]].tolist(), rows.tolist(), strict=True))
        return _Table(losers, np.array([bodies.get(token, NONE) for token in survivors.tolist()]))
