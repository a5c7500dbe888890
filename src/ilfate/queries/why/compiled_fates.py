"""The fate of the instantiation behind a symbol of the compiler's log."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import cast

import numpy as np
from msgspec.structs import replace

from ilfate.backends.nativeaot.inlining import walk_up
from ilfate.base.arrays import NONE, Bools, picked
from ilfate.base.stages import stored
from ilfate.build import Build
from ilfate.builds.manifest import Role
from ilfate.index.fates import Observations, decide
from ilfate.index.mangling import (
    argument_groups,
    async_part,
    definition_keys,
)
from ilfate.index.model import FATES, Evidence, Fate
from ilfate.queries.why.nodes import (
    written_symbols,
)


def fates_of(build: Build, symbols: list[str]) -> dict[str, tuple[Fate, Fate | None]]:
    """Return the fate and the probable one of each instantiation, by the rule for whole methods."""
    found = dict.fromkeys(symbols if len(build.bodies) else (), (Fate.COMPILED, cast("Fate | None", None)))
    gone = list(compress(found, build.bodies.rows_named(symbols) == NONE))
    if gone and (build.native.dotnet_version or 0) >= 11:
        gone = [symbol for symbol in gone if _instantiation(symbol) not in _async_variants(build)]
    if gone:
        verdicts = decide(_observe(build, gone))
        likely = picked([*FATES, None], verdicts.probably)
        found |= zip(gone, zip(picked(FATES, verdicts.fates), likely, strict=True), strict=True)
    return found


def _instantiation(symbol: str) -> tuple[str, str]:
    return definition_keys([symbol])[0], argument_groups(symbol)


@stored
def _async_variants(build: Build) -> set[tuple[str, str]]:
    """The code of such a method lies under another symbol than its own."""
    return {
        _instantiation(each) for each in build.bodies.table.symbols if async_part(each) == "async_variant"
    }


def _observe(build: Build, symbols: list[str]) -> Observations:
    all_ = np.ones(len(symbols), np.bool_)
    found = Observations(all_)
    if build.record is not None:
        inlined, possible = build.record.observe_symbols(symbols, build.record.inlined[0])
        generated, may_be = build.record.observe_symbols(symbols, build.record.tables.roots.methods)
        found = Observations(
            all_, scanned=all_, generated=generated, inlined=inlined, never_inlined=~(possible | may_be)
        )
        if (generated | (inlined & ~may_be) | ~(possible | may_be)).all():
            return found
    if Role.CODEGEN_LOG not in build.manifest.files:
        return found
    generated = in_codegen_log(build, symbols)
    # Asking may have shown that the codegen log is another build's.
    if Role.CODEGEN_LOG in build.native.left_out:
        return found
    if (scan := build.logs.scan) is None:
        return replace(found, generated=generated)
    nodes, absorbed = scan.find(symbols), ~all_
    rows = np.flatnonzero(~generated & (nodes != NONE) & (all_ if found.inlined is None else ~found.inlined))
    absorbed[rows], causes = walk_up(scan, partial(in_codegen_log, build), nodes[rows], build.inputs)
    pairs = zip(rows.tolist(), causes, strict=True)
    obstacles = {row: Evidence("scan_log", cause) for row, cause in pairs if cause}
    return replace(found, scanned=all_, generated=generated, absorbed=absorbed, obstacles=obstacles)


def in_codegen_log(build: Build, texts: Sequence[str]) -> Bools:
    """A method without a body is in the log only if it was folded, so the mstat can often answer for it."""
    has_body = np.not_equal(build.bodies.rows_named(texts), NONE)
    others = list(compress(texts, ~has_body))
    if (folded := _folded_methods(build)) and written_symbols(others) == others:
        methods = (found and found.identity for found in build.inputs.locate_symbols(others))
        if all(method and (method.type, method.name) not in folded for method in methods):
            return has_body
    return has_body if (log := build.logs.codegen) is None else log.has(texts)


@stored
def _folded_methods(build: Build) -> set[tuple[str, str]]:
    return {(fold.loser.type, fold.loser.name) for fold in build.folds.within()}
