"""Asking a Native AOT build's files about the methods that have no body."""

from collections.abc import Container, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from ilfate.backends.nativeaot.files import NativeFiles
from ilfate.backends.nativeaot.folds import Folds
from ilfate.backends.nativeaot.inlining import walk_up
from ilfate.backends.nativeaot.inputs import Inputs
from ilfate.backends.nativeaot.logs import Logs
from ilfate.base.arrays import NONE, Bools, Ints, flags
from ilfate.base.progress import progress
from ilfate.builds.manifest import Role
from ilfate.formats.dgml import Dgml
from ilfate.index.catalog import Catalog
from ilfate.index.fates import Observations
from ilfate.index.mangling import symbol_prefixes
from ilfate.index.model import Evidence
from ilfate.index.ownership import NOT_IN_IMAGE, Ownership
from ilfate.index.sources import AssemblySource
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.resolution import Definition, Resolver

if TYPE_CHECKING:
    from ilfate.backends.nativeaot.record import CodegenRecord

_FEW_PREFIXES = 6


def observe(
    files: NativeFiles,
    inputs: Inputs,
    logs: Logs,
    record: "CodegenRecord | None",
    owned: Ownership,
    asked: Bools,
) -> Observations:
    catalog = owned.catalog
    folded, survivors = find_folded(files, owned, inputs)
    found = Observations(catalog.has_il, folded=folded, survivors=survivors)
    if record is not None:
        inlined, may_be_inlined = record.observe(owned, record.inlined[0])
        generated, may_be_generated = record.observe(owned, record.tables.roots.methods)
        never = ~(may_be_inlined | may_be_generated)
        found = replace(
            found, inlined=inlined, never_inlined=never, generated=generated & (owned.pool_sizes == 1)
        )
    # A record says all that the codegen log would, except of an instantiation that runs on shared code.
    scan, codegen = logs.scan, None if record and not owned.instantiations else logs.codegen
    if scan is None and codegen is None and record is None:
        return found

    with progress("Working out fates"):
        alone = owned.pool_sizes == 1
        logged = None if codegen is None else generated_methods(files, codegen, owned, folded)
        if logged is None:
            codegen, logged = None, np.zeros(len(catalog), np.bool_)
        else:
            found = replace(found, generated=logged & alone & (owned.statuses == NOT_IN_IMAGE))
        if scan is not None:
            nodes, methods = logged_methods(scan, owned, catalog_prefixes(catalog))
            scanned = _pool_flags(owned, methods)
            preinitialised = find_preinitialised(scan, owned, scanned)
            found = replace(found, scanned=scanned, preinitialised=preinitialised)
            if codegen is not None:
                vanished = (~logged & alone & asked)[methods]
                found = _with_walk(found, scan, codegen, nodes[vanished], methods[vanished], inputs)
            logged |= scanned
        elif (codegen or record) and files.is_optimised is False:
            found = replace(found, unoptimised=True, is_intrinsic=_intrinsics(catalog))
        return replace(found, pool_is_logged=logged & ~alone)


def generated_methods(
    files: NativeFiles, codegen: Dgml, owned: Ownership, folded: Container[int]
) -> Bools | None:
    """Return the methods in the log. One with no body was folded; where it cannot be, the log is not ours."""
    logged = _pool_flags(owned, logged_methods(codegen, owned, catalog_prefixes(owned.catalog))[1])
    is_listed = bool(Folds(files))
    if not owned.instantiations and (files.folds_unrelated_methods is False or is_listed):
        bodiless = np.flatnonzero(logged & (owned.pool_sizes == 1) & (owned.statuses == NOT_IN_IMAGE))
        for method in (method for method in bodiless.tolist() if method not in folded):
            files.admit(Role.CODEGEN_LOG, f"it has {owned.catalog.identity(method)}, which was not compiled")
            return None
    return logged


def catalog_prefixes(catalog: Catalog) -> list[str]:
    """Return a few prefixes that cover the symbols of every source; a search costs a pass for each."""
    sources = [source for source in catalog.sources if len(source)]
    prefixes = {
        prefix for source in sources for prefix in symbol_prefixes(source.assembly_name, source.dotnet)
    }
    if len(prefixes) > _FEW_PREFIXES:
        prefixes = {
            prefix[: prefix.index("_", 1) + 1] if "_" in prefix[1:] else prefix for prefix in prefixes
        }
    return sorted(prefixes)


def logged_methods(log: Dgml, owned: Ownership, prefixes: Sequence[str]) -> tuple[Ints, Ints]:
    """Return the nodes that are bodies of the catalog's methods, and a member of each one's pool."""
    nodes = log.starting_with(prefixes)
    methods = owned.find(log.labels(nodes))
    return nodes[methods != NONE], methods[methods != NONE]


def _pool_flags(owned: Ownership, members: Ints) -> Bools:
    return flags(owned.pool_of[members], len(owned.catalog))[owned.pool_of]


def _with_walk(
    found: Observations, scan: Dgml, codegen: Dgml, nodes: Ints, methods: Ints, inputs: Inputs
) -> Observations:
    walk = walk_up(scan, codegen.has, nodes, inputs)
    absorbed = np.zeros(len(found.has_il), np.bool_)
    # One instantiation is enough to call it inlined; it takes all of them to call it eliminated.
    absorbed[methods[walk.absorbed]] = True
    pairs = list(zip(methods.tolist(), walk.obstacles, strict=True))
    undecided = {method for method, reason in pairs if reason is None}
    obstacles = {
        method: Evidence("scan_log", f"it got no code, and was probably not inlined either, since {reason}")
        for method, reason in pairs
        if method not in undecided
    }
    return replace(found, absorbed=absorbed, obstacles=obstacles)


def _intrinsics(catalog: Catalog) -> Bools:
    found = np.zeros(len(catalog), np.bool_)
    for source, start in catalog.placed():
        if isinstance(source, AssemblySource):
            found[start : start + len(source)] = source.intrinsics
    return found


# A call that can never succeed goes to a stub too, which jumps to a helper with this in its name.
_THROW_HELPER = "BodyRemoved"

_LISTED = Evidence("mstat", "its code was identical to another method's, so the compiler kept one copy")
_STUB = Evidence("image", "its only code is a jump to another method's code")


def find_folded(
    files: NativeFiles, owned: Ownership, inputs: Inputs
) -> tuple[dict[int, Evidence], dict[int, MethodIdentity]]:
    """Return the evidence for each folded method that has no body left, and each one's survivor."""
    evidence: dict[int, Evidence] = {}
    survivors: dict[int, MethodIdentity] = {}

    def is_new(method: int) -> bool:
        return owned.statuses[method] == NOT_IN_IMAGE and method not in evidence

    if folds := Folds(files):
        for fold in folds.within(set(owned.catalog.assemblies)):
            candidates = owned.catalog.candidates(fold.loser)
            if len(candidates) == 1 and is_new(method := candidates[0]):
                wanted = owned.instantiations.get(method)
                if not wanted or wanted.pattern.matches_instantiation(*folds.arguments(fold)):
                    evidence[method], survivors[method] = _LISTED, inputs.identity(fold.survivor)
    elif files.folds_unrelated_methods is not False:
        for method, target in _stubs(files, owned):
            survivor_identity = _method_at(target, owned, inputs) if is_new(method) else None
            if survivor_identity is not None and _THROW_HELPER not in survivor_identity.name:
                evidence[method], survivors[method] = _STUB, survivor_identity
    return evidence, survivors


def _stubs(files: NativeFiles, owned: Ownership) -> Iterator[tuple[int, int]]:
    """Yield each method that has a jump stub or an alias, and the address that this leads to."""
    if files.maps is not None:
        for stub in files.maps.jump_stubs(owned.catalog.assemblies):
            candidates = owned.catalog.candidates(stub.method)
            if len(candidates) == 1 and candidates[0] not in owned.instantiations:
                yield candidates[0], stub.target
    if files.symbols is not None:
        code, image = files.symbols.code_symbols, files.image
        rows = np.flatnonzero(~code.managed)
        methods = owned.find(list(code.names[rows]))
        for method, address in zip(methods.tolist(), code.addresses[rows].tolist(), strict=True):
            if method != NONE and owned.pool_sizes[method] == 1:
                is_alias = address in files.symbols.managed_code
                if target := address if is_alias else image and image.jump_target(address):
                    yield method, target


def _method_at(address: int, owned: Ownership, inputs: Inputs) -> MethodIdentity | None:
    bodies = owned.bodies
    row = bodies.row_at(address)
    if row is None:
        return None
    if (declared := bodies.declared[row]) is not None:
        return inputs.identity(declared)
    located = inputs.locate_symbols([bodies.names[row] or ""])[0]
    return None if located is None else located.identity


# As Unix and Windows spell them.
_STATICS = ("__GCSTATICS", "__NONGCSTATICS", "?__GCSTATICS@", "?__NONGCSTATICS@")
_CALLS = ("call", "callvirt", "newobj")
_STATIC_READS = ("ldsfld", "ldsflda")


def find_preinitialised(scan: Dgml, owned: Ownership, scanned: Bools) -> dict[int, Evidence]:
    """A type whose statics were scanned needs its constructor, unless the compiler has run it already."""
    labels = scan.labels(scan.starting_with([prefix[:8] for prefix in _STATICS]))
    types = [label.partition("STATICS")[2].strip("@") for label in labels if label.startswith(_STATICS)]
    constructors = set(owned.claims.find([f"{symbol}___cctor" for symbol in types]).tolist()) - {NONE}
    roots = [
        method for method in sorted(constructors) if not scanned[method] and owned.pool_sizes[method] == 1
    ]
    ran = Evidence(
        "scan_log", "the compiler ran it while building, and stored the static fields in the binary"
    )
    found = dict.fromkeys(roots, ran)

    catalog = owned.catalog
    placed = {
        source.assembly: start for source, start in catalog.placed() if isinstance(source, AssemblySource)
    }
    by_name = {assembly.name.lower(): assembly for assembly in placed}
    resolver = Resolver(lambda name: by_name.get(name.lower()))
    for root in roots:
        source, position = catalog.locate(root)
        waiting = [Definition(source.assembly, position + 1)] if isinstance(source, AssemblySource) else []
        for caller in waiting:
            for callee in _needs(caller, resolver):
                method = placed[callee.assembly] + callee.rid - 1
                if method not in found and not scanned[method]:
                    detail = f"it is reached only from {source.identity(position)}"
                    found[method] = Evidence("il", f"{detail}, which the compiler ran while building")
                    waiting.append(callee)
    return found


def _needs(method: Definition, resolver: Resolver) -> Iterator[Definition]:
    """Yield what a method calls, and the static constructors of the types whose fields it reads."""
    assembly, body = method.assembly, method.assembly.body(method.rid)
    for instruction in body.instructions() if body else ():
        if instruction.opcode.name in _CALLS:
            if callee := resolver.method(assembly, instruction.operand):
                yield callee
        elif instruction.opcode.name in _STATIC_READS:
            owner = resolver.type(assembly.decoder.field(instruction.operand).owner)
            if owner is not None:
                rids = owner.assembly.methods_named(owner.rid, ".cctor")
                yield from (Definition(owner.assembly, rid) for rid in rids)
