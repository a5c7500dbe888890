"""Proving that an assembly is the one that was compiled, and that replaying its naming is sound."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from ilfate.backends.nativeaot.files import NativeFiles
from ilfate.base.arrays import flags
from ilfate.base.files import InputFile
from ilfate.builds.manifest import IL_FOLDER, AssemblyEntry, Origin, Role
from ilfate.builds.references import check_is_input
from ilfate.formats.dgml import Dgml
from ilfate.formats.ecma335.decoder import CORELIB, MODULE_TYPE
from ilfate.formats.ecma335.metadata import MAGIC
from ilfate.formats.portable_pdb import PortablePdb
from ilfate.index.mangling import (
    definition_keys,
    is_compiler_made,
    is_compiler_made_symbol,
    sanitise,
    symbol_prefixes,
)
from ilfate.index.sources import AssemblySource
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.matching import Named

Compiled: TypeAlias = Sequence[tuple[Named, str | None]]
"""The methods of one assembly that the mstat or the image names, each with its symbol if that is known."""

_CALLS = frozenset(("call", "callvirt", "newobj", "ldftn", "ldvirtftn", "jmp"))


def is_made(method: Named) -> bool:
    """Return whether the compiler or the runtime made a method, so that no IL declares it."""
    is_of_array = method.type.endswith("]")
    return is_of_array or is_compiler_made(method.assembly or "", method.name)


def find_difference(
    source: AssemblySource, entry: AssemblyEntry, files: NativeFiles, compiled: Callable[[], Compiled]
) -> str | None:
    """Return how an assembly, which no equal MVID vouches for, differs from the one that was compiled."""
    maps, name = files.maps, source.assembly_name
    mvid = files.mvids.get(name)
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
    pe = source.assembly.pe
    for file, matches in _published_pdbs(source, entry, files):
        if not matches and pe.codeviews() and PortablePdb.embedded_in(pe) is None:
            return f"it does not match the published {file.label}"
    return None


def _published_pdbs(
    source: AssemblySource, entry: AssemblyEntry, files: NativeFiles
) -> Iterator[tuple[InputFile, bool]]:
    """A publish copies a library's PDB beside the image. Its id shows what no compiled method can."""
    image = files.manifest.files.get(Role.IMAGE)
    for file in entry.pdbs:
        if image and file.path.parent == image.path.parent and file.buffer.startswith(MAGIC):
            guid = PortablePdb(file.buffer).guid
            yield file, any(view.guid == guid for view in source.assembly.pe.codeviews())


def find_doubt(
    source: AssemblySource, entry: AssemblyEntry, files: NativeFiles, owners: Callable[[str], list[str]]
) -> str | None:
    """Return why an assembly is not shown to be the one compiled, though no compiled method differs."""
    file, manifest = source.assembly.file, files.manifest
    is_collected = file.path.parent.name == IL_FOLDER
    if manifest.seal and (is_collected or entry.origin is Origin.PROJECT):
        return files.breaks_seal(file)
    # One version of a package never changes.
    if is_collected or entry.package or any(matches for _, matches in _published_pdbs(source, entry, files)):
        return None
    if file in manifest.predates_image:
        return None if manifest.predates_image[file] else "it was built after the binary was linked"
    if entry.origin is Origin.PROJECT and Role.SCAN_LOG in manifest.files:
        return unknown_call(files.unchecked_log(Role.SCAN_LOG), source, files.body_names, owners)
    return None


def unknown_call(
    scan: Dgml, source: AssemblySource, compiled: Iterable[str], owners: Callable[[str], list[str]]
) -> str | None:
    """Return a call that the scan log has and the IL lacks, to a method that the image cannot speak for."""
    is_own = flags(scan.starting_with(symbol_prefixes(source.assembly_name, source.dotnet)), scan.node_count)
    links = np.flatnonzero(is_own[scan.sources])
    callees = [
        label.removeprefix("Tentative instance method: ") for label in scan.labels(scan.targets[links])
    ]
    # The compiler adds calls of its own, but only to CoreLib and to methods that it made.
    vanished = {name for name in set(callees).difference(compiled) if " " not in name}
    vanished = {name for name in vanished if set(owners(name)) - {CORELIB}}
    rows = [row for row, name in enumerate(callees) if name in vanished and scan.reason(links[row]) in _CALLS]
    if not rows:
        return None
    callers, symbols = scan.labels(scan.sources[links[rows]]), [callees[row] for row in rows]
    positions: dict[str, list[int]] = {}
    for position, key in enumerate(source.replayed_symbols):
        positions.setdefault(key, []).append(position)
    named: dict[str, tuple[str, ...]] = {}
    for caller, symbol, key in zip(definition_keys(callers), symbols, definition_keys(symbols), strict=True):
        # A P/Invoke's stub has calls, but no IL.
        methods = [position for position in positions.get(caller, ()) if source.has_il[position]]
        if methods and not is_compiler_made_symbol(symbol, key):
            if caller not in named:
                named[caller] = tuple(name for method in methods for name in _called_names(source, method))
            if not any(stem.endswith(named[caller]) for stem in _stems(key)):
                return f"{source.identity(methods[0])} calls {symbol} in the scan log, but not in the IL"
    return None


def _stems(key: str) -> list[str]:
    """Return a symbol with and without each number that may be an overload's suffix."""
    stems = [key]
    while (parts := stems[-1].rpartition("_"))[2].isdigit():
        stems.append(parts[0])
    return stems


def _called_names(source: AssemblySource, position: int) -> Iterator[str]:
    """Yield how the symbol of each method that one calls must end."""
    body = source.assembly.body(position + 1)
    for instruction in body.instructions() if body else ():
        if instruction.opcode.name in _CALLS:
            name = source.assembly.decoder.method(instruction.operand).name
            yield "_" + sanitise(name, source.dotnet)
            if name == "CreateInstance":
                yield "_ctor"  # This is `new T()`.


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
