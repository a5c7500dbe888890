"""Static constructors that the compiler ran itself, and the methods that only they call."""

from collections.abc import Iterator

from ilfate.aot.join.ownership import Ownership
from ilfate.aot.join.sources import AssemblySource
from ilfate.aot.model import Evidence
from ilfate.base.arrays import NONE, Bools
from ilfate.formats.dgml import Dgml
from ilfate.managed.resolution import Definition, Resolver

# As Unix and Windows spell them.
_STATICS = ("__GCSTATICS", "__NONGCSTATICS", "?__GCSTATICS@", "?__NONGCSTATICS@")
_CALLS = ("call", "callvirt", "newobj")
_STATIC_READS = ("ldsfld", "ldsflda")


def find_preinitialised(scan: Dgml, owned: Ownership, scanned: Bools) -> dict[int, Evidence]:
    """A type whose statics were scanned needs its constructor, unless the compiler has run it already."""
    labels = scan.labels(scan.starting_with(_STATICS))
    types = [label.partition("STATICS")[2].strip("@") for label in labels]
    constructors = set(owned.claims.find([f"{symbol}___cctor" for symbol in types]).tolist()) - {NONE}
    roots = [
        method for method in sorted(constructors) if not scanned[method] and owned.pool_sizes[method] == 1
    ]
    ran = Evidence(
        "scan_log", "its type's statics are in the image, yet it was never scanned: the compiler ran it"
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
                    detail = f"never scanned, but the IL leads to it from {source.identity(position)}"
                    found[method] = Evidence("il", f"{detail}, which the compiler ran")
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
