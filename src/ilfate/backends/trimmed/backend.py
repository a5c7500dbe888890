"""The fate of each method, from its IL before and after the trimmer."""

from enum import IntEnum, auto

import numpy as np

from ilfate.backends.readytorun import Precompiled
from ilfate.base.arrays import NONE, Bools, Ints
from ilfate.base.progress import progress
from ilfate.base.stages import stored
from ilfate.formats.ecma335.il import TAKES_TOKEN_OR_STRING, code_ranges, scan_instructions
from ilfate.formats.ecma335.schema import Table
from ilfate.index.catalog import Catalog
from ilfate.index.correlations import Backend, Inliners
from ilfate.index.fates import Observations, Trimming
from ilfate.index.model import Evidence, Fate
from ilfate.index.ownership import Ownership
from ilfate.managed.assembly import Assembly

_STUB_SIZE, _STUB_OPCODES, _STUB_TEXT = 11, b"\x72\x73\x7a", "Linked away"
_NAMELESS = "; the names of its parameters were removed"


class _State(IntEnum):
    COPIED = 0
    SAME = auto()
    UNCOMPARED = auto()
    REWRITTEN = auto()
    STUBBED = auto()
    BODILESS = auto()
    REMOVED = auto()
    TYPE_REMOVED = auto()
    ASSEMBLY_REMOVED = auto()


_MEANINGS = (
    (Fate.KEPT, "its assembly was copied whole"),
    (Fate.KEPT, "its IL is the same before and after trimming"),
    (Fate.KEPT, "it is there, but without its IL from before and after, whether it was rewritten is unknown"),
    (Fate.REWRITTEN, "the trimmer changed its IL"),
    (Fate.STUBBED, f"its body was replaced by one that throws '{_STUB_TEXT}'"),
    (Fate.BODILESS, "it is there, and never had any IL"),
    (Fate.TRIMMED, "the trimmer removed it from its type"),
    (Fate.TRIMMED, "the trimmer removed its whole type"),
    (Fate.TRIMMED, "the trimmer removed its whole assembly"),
)
_OUTCOMES = [(fate, Evidence("trimmer", text + more)) for more in ("", _NAMELESS) for fate, text in _MEANINGS]


class Trimmed(Backend):
    def __init__(self, precompiled: Precompiled, *, is_precompiled: bool) -> None:
        self._precompiled, self._is_precompiled = precompiled, is_precompiled
        self._shipped, self.stages = precompiled.shipped, precompiled.stages

    def observe(self, owned: Ownership, asked: Bools) -> Observations:
        trimming = self.trimming(owned.catalog)
        return Observations(owned.catalog.has_il, ready_to_run=self._is_precompiled, trimming=trimming)

    def inliners(self, owned: Ownership) -> Inliners | None:
        return self._precompiled.inliners(owned) if self._is_precompiled else None

    def trimming(self, catalog: Catalog) -> Trimming:
        columns = [np.empty((2, 0), np.int32)]
        with progress("Comparing the IL", len(catalog.assemblies)) as advance:
            for name in catalog.assemblies:
                columns.append(self._compare(name)[:, 1:])
                advance(1)
        numbers, sizes = np.concatenate(columns, axis=1)
        return Trimming(_OUTCOMES, numbers, sizes, numbers >= len(_State))

    @stored
    def is_copied(self, name: str) -> bool:
        before = self._shipped.inputs.assembly(name) if self._shipped.has_original(name) else None
        after = self._shipped.assembly(name)
        return before is not None and after is not None and before.mvid == after.mvid

    @stored
    def _compare(self, name: str) -> Ints:
        """Return a place in `_OUTCOMES` for each row of the original, and the size of its shipped IL."""
        before, after = self._shipped.inputs.assembly(name), self._shipped.assembly(name)
        if before is None or after is None:
            return np.full(
                (2, before.method_count + 1 if before else 1), [[_State.ASSEMBLY_REMOVED], [NONE]], np.int32
            )
        pairs = self._shipped.pairs(name)
        code = _without_tokens(after, after.body_offsets)
        if self.is_copied(name):
            states = np.full(len(code), _State.COPIED)
        elif before is after or after.is_il_stripped:
            states = np.full(len(code), _State.UNCOMPARED)
        else:
            earlier = _without_tokens(before, before.body_offsets[pairs.original])
            states = np.where(list(map(bytes.__eq__, code, earlier)), _State.SAME, _State.REWRITTEN)
        sizes = np.where(after.body_offsets == NONE, NONE, list(map(len, code)))
        states[
            [
                rid
                for rid in np.flatnonzero(sizes == _STUB_SIZE).tolist()
                if not self.is_copied(name) and _is_stub(after, rid)
            ]
        ] = _State.STUBBED
        states[sizes == NONE] = _State.BODILESS
        states += len(_State) * (_named_parameters(after) < _named_parameters(before)[pairs.original])
        has_type = np.array([each in after.type_rids for each in before.type_names])[before.method_owners]
        removed = np.where(has_type, _State.REMOVED, _State.TYPE_REMOVED)
        sizes = np.full_like(sizes, NONE) if after.is_il_stripped else sizes
        return np.stack(
            [np.where(pairs.shipped, states[pairs.shipped], removed), sizes[pairs.shipped]]
        ).astype(np.int32)


def _without_tokens(assembly: Assembly, headers: Ints) -> list[bytes]:
    """Return the IL of some methods, with zeros for the tokens, which the trimmer renumbers."""
    file = assembly.file.buffer
    found, (starts, sizes) = (
        scan_instructions(file, headers, TAKES_TOKEN_OR_STRING),
        code_ranges(file, headers),
    )
    if len(found.invalid):
        raise file.damaged("a method has invalid IL")
    data, operands = file.octets.copy(), starts[found.methods] + found.offsets + 1 + (found.opcodes >> 8)
    data[operands[:, None] + np.arange(4)] = 0
    text, ends = data.tobytes(), np.where(headers == NONE, starts, starts + sizes)
    return [text[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


def _is_stub(assembly: Assembly, rid: int) -> bool:
    body = assembly.body(rid)
    if body is None or bytes(body.code.view[::5]) != _STUB_OPCODES:
        return False
    return assembly.metadata.user_string(body.code.uint(1, 4, "an operand")) == _STUB_TEXT


def _named_parameters(assembly: Assembly) -> Ints:
    metadata = assembly.metadata
    owners = metadata.owners(Table.MethodDef, "ParamList")[metadata.column(Table.Param, "Name") > 0]
    return np.bincount(owners, minlength=assembly.method_count + 1)
