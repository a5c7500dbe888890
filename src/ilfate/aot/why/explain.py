"""Why a method, a type, a namespace or an assembly is in the image."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from ilfate.aot.build import Build
from ilfate.aot.mangling import is_compiler_made, symbol_prefixes, type_stems
from ilfate.aot.manifest import Role
from ilfate.aot.model import Fate
from ilfate.aot.why import labels
from ilfate.aot.why.chains import Chains
from ilfate.aot.why.dependencies import Dependencies, has_graph
from ilfate.aot.why.model import Explanation, Step
from ilfate.aot.why.names import Names
from ilfate.aot.why.savings import estimate_saving
from ilfate.aot.why.steps import Narrator
from ilfate.aot.why.subjects import Subject, find_subject
from ilfate.base.arrays import NONE, Bools
from ilfate.base.errors import InputError, UsageError
from ilfate.base.progress import progress
from ilfate.formats.signatures import GenericInstance
from ilfate.managed.display import full_type_name

_HAS_CODE = (Fate.COMPILED, Fate.FOLDED, Fate.AMBIGUOUS)
_FEW_TYPES = 8
_TRIES_PER_PATH = 10
_SMALL_SHARE = 0.24


def explain(build: Build, name: str, *, paths: int = 3, all_nodes: bool = False) -> Explanation:
    """Return what keeps `name` in the image: a method pattern, a type, a namespace or an assembly.

    A full graph gives up to `paths` chains, and an estimate of what dropping the subject would save.
    `all_nodes` keeps the compiler's bookkeeping nodes in the chains. An unknown name raises `NoMatchError`.
    """
    if paths < 1:
        raise UsageError("ask for at least one path")
    if build.manifest.ready_to_run:
        raise InputError(build.location, "ReadyToRun records no reasons", "give a Native AOT build")
    names = Names(build)
    subject = find_subject(names, name)
    bodies, types = subject.bodies(names), subject.type_rows(names)
    folded = subject.instantiation is None and any(match.fate in _HAS_CODE for match in subject.matches)
    in_image = bool(bodies or types or folded)
    size = names.body_size(bodies) + sum(row.size for row in types)
    answer = Explanation(
        subject.name, subject.kind, in_image, size, subject.matches, None, subject.notes, None, None, (), None
    )
    if has_graph(build):
        with progress("Tracing the reasons"):
            answer = _traced(answer, Dependencies(names), subject, paths, all_nodes)
    elif in_image:
        raise build.lacks(Role.SCAN_LOG, f"would say why {subject.name} is in the image")
    else:
        build.note_missing(Role.SCAN_LOG, "inlined cannot be told from trimmed")
    if subject.instantiation is not None and not answer.in_image:
        return replace(answer, instantiations=_instantiations(names, replace(subject, instantiation=None)))
    return answer


def _traced(
    answer: Explanation, dependencies: Dependencies, subject: Subject, limit: int, all_nodes: bool
) -> Explanation:
    log, mstat = dependencies.log, dependencies.names.mstat
    answer = replace(answer, graph="scan" if dependencies.is_scan else "codegen", full_graph=log.is_full)
    nodes, created, has_code = _nodes_of(dependencies, subject)
    if not nodes.any():
        return answer
    without = dependencies.walks.forest(nodes)
    chains = Chains(dependencies, nodes, without)
    ways_in = chains.ways_in(created if subject.kind == "type" else None)
    narrator = Narrator(dependencies, without, all_nodes=all_nodes)
    if len(subject.matches) < 2 and not log.is_full:
        limit = 1
    told = map(narrator.steps, _candidates(chains, ways_in, len(subject.matches) > 1, log.is_full))
    answer = replace(answer, in_image=answer.in_image or has_code, paths=_distinct(told, limit))
    if log.is_full and mstat is not None:
        return replace(answer, saving=estimate_saving(dependencies, mstat, nodes, without))
    dependencies.build.note_missing(Role.MSTAT, "types have no size and no saving is estimated")
    return answer


def _candidates(chains: Chains, ways_in: list[int], several: bool, full: bool) -> Iterator[list[int]]:
    firsts = map(chains.from_nearest_own, ways_in if several else ways_in[:1])
    return chain(firsts, chains.alternatives(ways_in)) if full and ways_in else firsts


def _distinct(paths: Iterator[tuple[Step, ...]], limit: int) -> tuple[tuple[Step, ...], ...]:
    """Return the first paths that are more than a small variation of an earlier one."""
    found: list[tuple[Step, ...]] = []
    for path in islice(paths, limit * _TRIES_PER_PATH):
        if not any(_resembles(path, earlier) for earlier in found):
            found.append(path)
        if len(found) == limit:
            break
    return tuple(found)


def _resembles(path: tuple[Step, ...], other: tuple[Step, ...]) -> bool:
    news = {step.method or step.name: step for step in path}
    for step in other:
        news.pop(step.method or step.name, None)
    is_notable = any(step.own or step is path[-1] for step in news.values())
    return not is_notable and len(news) <= _SMALL_SHARE * len(path)


def _nodes_of(dependencies: Dependencies, subject: Subject) -> tuple[Bools, Bools, bool]:
    """Return the subject's nodes, those of them that are created types, and whether any runs on a body."""
    log, names = dependencies.log, dependencies.names
    assemblies = sorted({assembly for assembly, _ in subject.types})
    found = dependencies.method_nodes(_prefixes(dependencies.build, subject, assemblies), assemblies)
    rows = [
        row
        for row, declared in enumerate(names.declarations(found.symbols))
        if declared is not None
        and subject.takes(declared)
        and not is_compiler_made(declared.assembly or "", declared.name)
        and subject.takes_arguments(names, found.labels[row])
    ]
    variants = [label for row in subject.type_rows(names) for label in labels.type_variants(row.label)]
    types = log.find(variants)
    created = (
        types[[labels.is_created_type(label) for label in variants] & (types != NONE)] if variants else types
    )
    has_code = any(found.symbols[row] in names.body_rows for row in rows)
    return (
        log.graph.mask(np.append(found.nodes[rows], types[types != NONE])),
        log.graph.mask(created),
        has_code,
    )


def _prefixes(build: Build, subject: Subject, assemblies: list[str]) -> list[str]:
    """Return a few prefixes that cover the symbols of the subject's methods; each costs a pass."""
    dotnet = build.native.dotnet_version
    if subject.kind in ("method", "type") and len(subject.types) <= _FEW_TYPES:
        return [type_stems(assembly, [name], dotnet)[0] for assembly, name in subject.types]
    return [prefix for assembly in assemblies for prefix in symbol_prefixes(assembly, dotnet)]


def _instantiations(names: Names, definition: Subject) -> tuple[str, ...]:
    if definition.kind == "type" and names.mstat is not None:
        types = (names.mstat.decoder.type(row.token) for row in definition.type_rows(names))
        found = {full_type_name(sig) for sig in types if isinstance(sig, GenericInstance)}
        return tuple(sorted(found))
    symbols = [names.build.bodies.names[row] or "" for row in definition.bodies(names)]
    methods = [(names.identity(symbol, own=True), symbol) for symbol in symbols if "<" in symbol]
    return tuple(sorted({names.method_name(method, symbol) for method, symbol in methods if method}))
