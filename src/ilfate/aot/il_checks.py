"""Proving that an assembly is the one that was compiled, and that replaying its naming is sound."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from ilfate.aot.finding.references import check_is_input
from ilfate.aot.join.sources import AssemblySource, Declared
from ilfate.aot.mangling import definition_keys, is_compiler_made, is_compiler_made_symbol
from ilfate.aot.manifest import AssemblyEntry, Origin, Role
from ilfate.aot.native import NativeFiles
from ilfate.formats.ecma335.decoder import MODULE_TYPE
from ilfate.formats.ecma335.metadata import MAGIC
from ilfate.formats.portable_pdb import PortablePdb
from ilfate.managed.identity import MethodIdentity

Compiled: TypeAlias = Sequence[tuple[Declared, str | None]]
"""The methods of one assembly that the mstat or the image names, each with its symbol if that is known."""


def is_made(method: Declared) -> bool:
    """Return whether the compiler or the runtime made a method, so that no IL declares it."""
    is_of_array = method.type.endswith("]")
    return is_of_array or is_compiler_made(method.assembly or "", method.name)


def find_difference(
    source: AssemblySource, entry: AssemblyEntry, files: NativeFiles, compiled: Callable[[], Compiled]
) -> str | None:
    """Return how an assembly differs from the one that was compiled. An equal MVID is noted on `source`."""
    maps, name = files.maps, source.assembly_name
    mvid = None if maps is None else maps.mvids.get(name)
    source.is_vouched_for = mvid is not None and mvid == source.assembly.mvid
    if source.is_vouched_for:
        return None
    check_is_input(source.assembly)
    if mvid is not None:
        return f"its MVID is {source.assembly.mvid}, but the image was compiled from {mvid}"
    if not len(source):
        return None
    methods = list(compiled())
    if maps is not None and entry.origin is not Origin.FRAMEWORK:
        methods += [(method, None) for method in maps.reflectable([name])]
    return _changed_method(source, methods) or _changed_pdb(source, entry, files)


def _changed_method(source: AssemblySource, methods: Compiled) -> str | None:
    keys = definition_keys([symbol or "" for _, symbol in methods])
    for (declared, symbol), key in zip(methods, keys, strict=True):
        candidates = source.candidates(declared)
        if not (candidates or declared.type == MODULE_TYPE or is_made(declared)):
            lost = MethodIdentity(declared.assembly, declared.type, declared.name, declared.signature)
            return f"it lacks {lost}, which was compiled"
        # An overload that was added, removed or moved shifts the suffixes of the others.
        replayed = {source.replayed_symbols[position] for position in candidates if symbol}
        if replayed and symbol and key not in replayed and not is_compiler_made_symbol(symbol, key):
            return f"{source.identity(candidates[0])} would not be compiled as {key} now"
    return None


def _changed_pdb(source: AssemblySource, entry: AssemblyEntry, files: NativeFiles) -> str | None:
    """A publish copies a library's PDB beside the image. Its id shows what no compiled method can."""
    image, pe = files.manifest.files.get(Role.IMAGE), source.assembly.pe
    for file in entry.pdbs:
        if image and file.path.parent == image.path.parent and file.buffer.startswith(MAGIC):
            ids = {view.guid for view in pe.codeviews()}
            if ids and PortablePdb(file.buffer).guid not in ids and PortablePdb.embedded_in(pe) is None:
                return f"it does not match the published {file.label}"
    return None


def unexplained_symbol(
    source: AssemblySource, symbols: Sequence[str], rivals: Callable[[str], Iterable[AssemblySource]]
) -> str | None:
    """Return a symbol that is not the assembly's, a rival's with that prefix, or the compiler's."""
    keys = definition_keys(symbols)
    strangers = set(keys).difference(source.replayed_symbols) if symbols else ()
    known: dict[AssemblySource, set[str]] = {}
    for symbol, key in zip(symbols, keys, strict=True):
        if key not in strangers or is_compiler_made_symbol(symbol, key):
            continue
        others = [other for other in rivals(symbol) if other is not source]
        known |= {other: set(other.replayed_symbols) for other in others if other not in known}
        if not any(key in known[other] for other in others):
            return symbol
    return None
