"""The one rule that turns what the files show about a method without a body into its fate."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ilfate.base.arrays import NONE, Bools, Ints, flags
from ilfate.index.model import FATES, Evidence, Fate
from ilfate.managed.identity import MethodIdentity


class Trimming(Struct, frozen=True):
    """What ILLink did with each method."""

    outcomes: list[tuple[Fate, Evidence]]
    numbers: Ints
    """Places in `outcomes`."""
    il_sizes: Ints
    lost_parameter_names: Bools

    @property
    def fates(self) -> Ints:
        found: Ints = np.array([FATES.index(fate) for fate, _ in self.outcomes], np.int8)[self.numbers]
        return found


class Observations(Struct, frozen=True):
    """Flags with one cell per method. None means that no file at hand could tell."""

    has_il: Bools
    ready_to_run: bool = False
    unoptimised: bool = False
    trimming: Trimming | None = None

    folded: Mapping[int, Evidence] = {}
    """Methods that the mstat or the image shows to be folded."""
    survivors: Mapping[int, MethodIdentity] = {}
    preinitialised: Mapping[int, Evidence] = {}

    scanned: Bools | None = None
    generated: Bools | None = None
    pool_is_logged: Bools | None = None
    """A log names some member of the method's pool, so that it says nothing of this one."""

    absorbed: Bools | None = None
    """The scan log leads from compiled code to it, past nothing that rules inlining out."""
    obstacles: Mapping[int, Evidence] = {}
    """Where every such way is ruled out, what by."""
    inlined: Bools | None = None
    """The record has a call of it that was inlined."""
    never_inlined: Bools | None = None
    is_intrinsic: Bools | None = None


class _Rule(NamedTuple):
    applies: Bools | bool | None
    fate: Fate
    evidence: Evidence | Mapping[int, Evidence]
    probably: Fate | None = None


class Verdicts(Struct):
    """The fate that each method has if it has no body."""

    fates: Ints
    """For each method, an index into `list(Fate)`."""
    probably: Ints
    """The same for the likelier fate of one that was optimised away, or NONE."""
    reasons: Ints
    """For each method, an index into `evidence`."""
    evidence: list[Evidence]
    survivors: dict[int, MethodIdentity]
    """For each folded method whose survivor the files name, that survivor."""


def decide(found: Observations) -> Verdicts:
    """Give each method the fate of the first rule that applies."""
    rules = [rule for rule in _rules(found) if rule.applies is not None]
    conditions = [np.broadcast_to(np.asarray(rule.applies), found.has_il.shape) for rule in rules]
    chosen = np.select(conditions, list(range(len(rules))))
    reasons, evidence = np.zeros(len(chosen), np.int32), dict[Evidence, int]()
    for number, rule in enumerate(rules):
        methods = np.flatnonzero(chosen == number)
        given = (
            [rule.evidence]
            if isinstance(rule.evidence, Evidence)
            else map(rule.evidence.__getitem__, methods.tolist())
        )
        reasons[methods] = [evidence.setdefault(each, len(evidence)) for each in given]
    fates = np.array([FATES.index(rule.fate) for rule in rules], np.int8)[chosen]
    likely = np.array([FATES.index(rule.probably) if rule.probably else NONE for rule in rules], np.int8)[
        chosen
    ]
    return Verdicts(fates, likely, reasons, list(evidence), dict(found.survivors))


def _rules(found: Observations) -> list[_Rule]:
    def among(methods: Mapping[int, Evidence]) -> Bools:
        return flags(list(methods), len(found.has_il))

    def rule(applies: Bools | bool | None, fate: Fate, kind: str, detail: str) -> _Rule:
        return _Rule(applies, fate, Evidence(kind, detail))

    unreached = None if found.scanned is None else ~found.scanned
    unneeded = (
        None if found.scanned is None or found.never_inlined is None else found.scanned & found.never_inlined
    )
    inferred = "compiled code leads to it, but it got no code of its own"
    undecided = found.scanned if found.generated is not None else None
    witness = "codegen_log" if found.inlined is None else "record"
    never_generated = found.unoptimised and found.generated is not None
    trimming = found.trimming
    return [
        *(
            _Rule(trimming.numbers == number, fate, evidence)
            for number, (fate, evidence) in enumerate(trimming.outcomes if trimming else ())
            if trimming and (fate is Fate.TRIMMED or not found.ready_to_run)
        ),
        _Rule(among(found.folded), Fate.FOLDED, found.folded),
        rule(
            found.generated,
            Fate.FOLDED,
            witness,
            "it was compiled, but shares the identical code of another method",
        ),
        rule(
            found.inlined,
            Fate.INLINED,
            "record",
            "the compiler copied it into its callers, and made no separate code for it",
        ),
        rule(~found.has_il, Fate.BODILESS, "il", "it has no IL, and no code was made for it"),
        rule(found.ready_to_run, Fate.JIT, "ready_to_run", "it has IL but no precompiled code"),
        rule(
            found.pool_is_logged,
            Fate.ABSENT,
            "naming",
            "the compiler kept a method of this name, but its logs do not say which overload",
        ),
        _Rule(among(found.preinitialised), Fate.PREINITIALIZED, found.preinitialised),
        rule(
            unreached, Fate.TRIMMED, "scan_log", "the compiler found nothing in the program that can reach it"
        ),
        rule(
            unneeded,
            Fate.ELIMINATED,
            "record",
            "it looked reachable, but the optimiser needed no code for it",
        ),
        _Rule(found.absorbed, Fate.OPTIMIZED_AWAY, Evidence("scan_log", inferred), Fate.INLINED),
        _Rule(among(found.obstacles), Fate.OPTIMIZED_AWAY, found.obstacles, Fate.ELIMINATED),
        rule(undecided, Fate.OPTIMIZED_AWAY, "scan_log", "it is reachable, but got no code of its own"),
        rule(
            found.scanned,
            Fate.ABSENT,
            "scan_log",
            "it is reachable but has no code; 'ilfate publish' keeps the files that say why",
        ),
        rule(
            found.is_intrinsic,
            Fate.ABSENT,
            "il",
            "the compiler writes its instructions into each caller (an intrinsic)",
        ),
        rule(
            never_generated,
            Fate.TRIMMED,
            witness,
            "it was not compiled, and this unoptimised build inlines nothing",
        ),
        rule(
            True,
            Fate.ABSENT,
            "missing",
            "it has no code in the binary; 'ilfate publish' keeps the scan log, which says why",
        ),
    ]
