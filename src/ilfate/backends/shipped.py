"""The assemblies that a build ships, and which method of an original each of theirs is."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ilfate.backends.nativeaot.inputs import Inputs
from ilfate.base.arrays import Ints
from ilfate.base.errors import InputError
from ilfate.base.stages import stage, stored
from ilfate.formats.ecma335.spelling import signature_texts
from ilfate.managed.assembly import Assembly
from ilfate.managed.resolution import Definition


class Pairs(NamedTuple):
    """MethodDef rows, by the row on the other side. 0 stands for a method that was removed."""

    shipped: Ints
    original: Ints


class ShippedAssemblies:
    """`inputs` has the originals, and where one is not at hand, the shipped assembly in its place."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.stages = inputs, inputs.stages

    @property
    @stage
    def names(self) -> list[str]:
        return [entry.name for entry in self.inputs.entries if entry.shipped]

    @stage
    def assembly(self, name: str) -> Assembly | None:
        entry = self.inputs.entry(name)
        if entry.shipped is entry.file:
            return self.inputs.assembly(name)
        return None if entry.shipped is None else Assembly(entry.shipped, entry.pdbs)

    def has_original(self, name: str) -> bool:
        return self.inputs.entry(name).shipped is not self.inputs.entry(name).file

    def original(self, method: Definition) -> Definition:
        name = method.assembly.name
        before = self.inputs.assembly(name) if self.has_original(name) else None
        return method if before is None else Definition(before, self.pairs(name).original.item(method.rid))

    def of_original(self, method: Definition) -> Definition | None:
        after = self.assembly(method.assembly.name)
        rid = self.pairs(method.assembly.name).shipped.item(method.rid)
        return Definition(after, rid) if after and rid else None

    @stored
    def pairs(self, name: str) -> Pairs:
        before, after = self.inputs.assembly(name), self.assembly(name)
        assert before is not None
        rows = np.arange(before.method_count + 1)
        if after is None:
            return Pairs(np.zeros_like(rows), rows[:1])
        if before.mvid == after.mvid and before.method_count == after.method_count:
            return Pairs(rows, rows)
        original, shipped = _by_identity(before, after), np.zeros_like(rows)
        for rid in np.flatnonzero(original[1:] == 0)[:1].tolist():
            cause = f"not what was trimmed: it lacks {after.identity(rid + 1)}"
            raise InputError(before.file.label, cause, "publish again, or pass the original with --reference")
        shipped[original] = np.arange(len(original))
        return Pairs(shipped, original)


def _by_identity(before: Assembly, after: Assembly) -> Ints:
    """The trimmer renumbers everything. Methods that are alike in all but tokens keep their order."""
    wanted = set(names := _names(after))
    known = _names(before)
    rows = [rid for rid, name in enumerate(known) if rid and name in wanted]
    pools: dict[Hashable, list[int]] = {}
    for rid, key in zip(rows[::-1], _keys(before, known, rows[::-1]), strict=True):
        pools.setdefault(key, []).append(rid)
    keys = _keys(after, names, range(1, len(names)))
    return np.array([0, *(pools[key].pop() if pools.get(key) else 0 for key in keys)], np.int64)


def _names(assembly: Assembly) -> list[tuple[str, str]]:
    return list(
        zip(map(assembly.type_names.__getitem__, assembly.method_owners), assembly.method_names, strict=True)
    )


def _keys(assembly: Assembly, names: list[tuple[str, str]], rows: Sequence[int]) -> list[Hashable]:
    blobs, places = np.unique(np.array(assembly.signature_offsets)[list(rows)], return_inverse=True)
    texts = signature_texts(assembly.decoder, blobs)
    return [(names[rid], texts[place]) for rid, place in zip(rows, places.tolist(), strict=True)]
