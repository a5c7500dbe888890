"""The methods and types behind the labels of a dependency graph, and the lines that use them.

The mstat names what was compiled. What was only scanned needs the IL.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct

from ilfate.base.arrays import NONE, Ints
from ilfate.base.stages import stage, stored
from ilfate.base.texts import Lookup, Texts
from ilfate.build import Build
from ilfate.builds.manifest import Role
from ilfate.formats.dgml import Dgml
from ilfate.formats.ecma335.decoder import Decoder
from ilfate.formats.ecma335.opcodes import TOKEN_TABLES, Operand
from ilfate.formats.ecma335.schema import RID_MASK
from ilfate.formats.signatures import Arguments, NamedType, Signature, TypeSig, definition_of
from ilfate.index import labels
from ilfate.index.mangling import definition_keys, is_compiler_made_symbol, type_stems
from ilfate.managed.assembly import Assembly
from ilfate.managed.display import full_type_name, method_name, type_name
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.matching import Named
from ilfate.managed.source_lines import SourcePosition
from ilfate.managed.xrefs import Xref, xrefs
from ilfate.queries.why.answers import StepKind

_STATIC_VOID = Signature(NamedType("System.Void"), ())

Member: TypeAlias = tuple[str, str | None, Signature | None]
"""A type's metadata name, and a method of it: None for the creation of an object, empty for any other use."""


class Node(NamedTuple):
    name: str
    kind: StepKind
    member: Member | None = None
    arguments: tuple[TypeSig, ...] = ()
    method: MethodIdentity | None = None
    symbol: str | None = None


class CompiledTypes(Struct, frozen=True):
    """The mstat's types."""

    labels: Lookup
    tokens: Ints
    rows: dict[str, dict[str, list[int]]]
    """By assembly and definition. One that has code but no data has no rows; an array is in neither."""


@stored
def compiled_types(build: Build) -> CompiledTypes:
    mstat, rows = build.native.mstat, dict[str, dict[str, list[int]]]()
    for assembly, name in build.bodies.table.types:
        rows.setdefault(assembly, {})[name] = []
    if mstat is None:
        return CompiledTypes(Lookup(Texts.of([])), np.empty(0, np.int64), rows)
    for row, named in enumerate(mstat.decoder.definitions(mstat.types.tokens)):
        if named is not None:
            rows.setdefault(named.assembly or "", {}).setdefault(named.name, []).append(row)
    texts = mstat.types.names or Texts.of([""] * len(mstat.types))
    return CompiledTypes(Lookup(texts), mstat.types.tokens, rows)


def describe(build: Build, texts: Sequence[str], own: Sequence[bool]) -> list[Node]:
    """Return what each label stands for. Only the user's `own` methods have their IL opened for a token."""
    symbols = written_symbols(texts)
    known = list(dict.fromkeys(filter(None, symbols)))
    definitions = dict(zip(known, definitions_of(build, known), strict=True))
    return [
        _other(build, label) if symbol is None else _method(build, symbol, definitions[symbol], given, is_own)
        for label, symbol, given, is_own in zip(texts, symbols, arguments_of(build, texts), own, strict=True)
    ]


def written_symbols(texts: Sequence[str]) -> list[str | None]:
    """Return the symbol of each label that is a method, but no thunk or start-up stub."""
    symbols = [labels.method_symbol(text) or "" for text in texts]
    pairs = zip(symbols, definition_keys(symbols), strict=True)
    return [symbol if symbol and not is_compiler_made_symbol(symbol, key) else None for symbol, key in pairs]


def _method(build: Build, symbol: str, declared: Named | None, arguments: Arguments, own: bool) -> Node:
    if declared is None:
        return Node(symbol, "method", symbol=symbol)
    method = (
        identity_of(declared)
        if not own or isinstance(declared, MethodIdentity)
        else build.inputs.identity(declared)
    )
    written = build.inputs.as_written(method) if method.token is None else method
    name = method_name(written, arguments[0], arguments[1] if method.generic_arity else ())
    member = method.type, method.name, method.signature
    return Node(name, "method", member, (*arguments[0], *arguments[1]), method, symbol)


def _other(build: Build, label: str) -> Node:
    if slot := labels.used_slot(label, lambda assembly, name: _is_type(build, assembly, name)):
        return Node(
            f"{full_type_name(slot.owner)}::{slot.name}", "virtual_call", *_member(slot.owner, slot.name)
        )
    if symbol := labels.type_symbol(label):
        sig = type_of(build, label)
        return Node(symbol, "type") if sig is None else Node(full_type_name(sig), "type", *_member(sig, None))
    return Node(label, "node")


def _member(owner: TypeSig, name: str | None) -> tuple[Member | None, tuple[TypeSig, ...]]:
    definition, arguments = definition_of(owner)
    return None if definition is None else (definition.name, name, None), arguments


def identity_of(method: Named) -> MethodIdentity:
    if isinstance(method, MethodIdentity):
        return method
    return MethodIdentity(method.assembly, method.type, method.name, method.signature)


def declared_at(build: Build, row: int) -> Named | None:
    """Return the method of a body. Only the IL has the signature that an async variant was declared with."""
    declared, is_possible = build.bodies.declared[row], (build.native.dotnet_version or 0) >= 11
    return (
        build.inputs.identity(declared)
        if declared and is_possible and build.bodies.async_part(row)
        else declared
    )


def definitions_of(build: Build, symbols: Sequence[str]) -> list[Named | None]:
    """Return the definition that each symbol is the code of, where the files say."""
    found = [
        None if row == NONE else declared_at(build, row) for row in build.bodies.rows_named(symbols).tolist()
    ]
    missing = [position for position, known in enumerate(found) if known is None]
    keys = definition_keys([symbols[position] for position in missing])
    distinct = list(dict.fromkeys(keys))
    by_key = {
        key: _spelled_out(build, key) if method is None else method.identity
        for key, method in zip(distinct, build.inputs.locate_symbols(distinct), strict=True)
    }
    for position, key in zip(missing, keys, strict=True):
        found[position] = None if is_compiler_made_symbol(symbols[position], key) else by_key[key]
    return found


def arguments_of(build: Build, texts: Sequence[str]) -> Iterator[Arguments]:
    """Yield the type's and the method's generic arguments, where the label or the mstat gives them."""
    for label, row in zip(texts, build.bodies.rows_named(texts).tolist(), strict=True):
        if labels.SHARED_CODE in label:
            yield labels.concrete_arguments(label)
        else:
            yield ("<" in label and row != NONE and build.bodies.arguments(row)) or ((), ())


def type_of(build: Build, label: str) -> TypeSig | None:
    """Return the type whose data a node is."""
    types, mstat = compiled_types(build), build.native.mstat
    for row in types.labels.find(labels.type_variants(label)).tolist():
        if mstat is not None and row != NONE:
            return mstat.decoder.type(types.tokens.item(row))
    [key] = definition_keys([labels.type_symbol(label) or ""])
    owners = [
        NamedType(name, assembly)
        for assembly in build.inputs.assemblies_of_symbol(f"{key}__")
        for name in _types_by_symbol(build, assembly).get(key, ())
    ]
    return owners[0] if len(owners) == 1 else None


def _is_type(build: Build, assembly: str, name: str) -> bool:
    """The framework's IL is not opened for this, unless there is no mstat."""
    if name in compiled_types(build).rows.get(assembly, ()):
        return True
    is_open = build.native.mstat is None or assembly in build.inputs.application
    il = build.inputs.assembly(assembly) if is_open else None
    return il is not None and name in il.type_rids


@stored
def _types_by_symbol(build: Build, assembly: str) -> dict[str, list[str]]:
    """Return an assembly's known types by their symbols, as far as the names alone decide those."""
    declared = filter(None, build.inputs.source(assembly).type_names)
    types, found = sorted({*compiled_types(build).rows.get(assembly, ()), *declared}), dict[str, list[str]]()
    for stem, name in zip(type_stems(assembly, types, build.native.dotnet_version), types, strict=True):
        found.setdefault(stem, []).append(name)
    return found


def _spelled_out(build: Build, key: str) -> MethodIdentity | None:
    """Without the IL: the one known type that a symbol starts with, and the rest as the method's name."""
    readings = [
        MethodIdentity(assembly, owner, re.sub(r"^_(c?ctor)(_[0-9]+)?$", r".\1", key[split.start() + 2 :]))
        for assembly in build.inputs.assemblies_of_symbol(key)
        if build.inputs.assembly(assembly) is None
        for split in re.finditer("(?=__)", key)
        for owner in _types_by_symbol(build, assembly).get(key[: split.start()], ())
    ]
    return readings[0] if len(readings) == 1 else None


def position_of(build: Build, user: Node, used: Node | None) -> SourcePosition | None:
    """Return the line at which a method uses a node, else its first, which the symbol file can give too."""
    method = user.method
    if method is not None and method.assembly is not None and method.token is not None:
        lines, assembly = build.inputs.source_lines(method.assembly), build.inputs.assembly(method.assembly)
        if lines is not None and assembly is not None and lines.available:
            rid = method.token & RID_MASK
            if used and used.member and (uses := _uses(assembly, rid).get(used.member)):
                # Prefer that very instantiation. Its arguments go by their short names, as in some labels.
                offset = uses.get(tuple(map(type_name, used.arguments)), next(iter(uses.values())))
                return lines.at(rid, offset) or lines.start(rid)
            return lines.start(rid)
    if (symbols := build.native.symbols) is None:
        return None
    bodies = build.bodies
    row = bodies.rows_named([user.symbol or "?"]).item()
    if row == NONE or bodies.addresses[row] == NONE:
        return None
    rows = symbols.lines(int(bodies.addresses[row]), int(bodies.sizes[row]))
    return SourcePosition(rows[0].file, rows[0].line) if rows else None


@stage
def _uses(assembly: Assembly, rid: int) -> dict[Member, dict[tuple[str, ...], int]]:
    """Return the first IL offset at which a method uses each instantiation of each member."""
    found: dict[Member, dict[tuple[str, ...], int]] = {}
    for xref in xrefs(assembly).of(rid):
        for owner, name, signature, own in _members(assembly.decoder, xref):
            definition, arguments = definition_of(owner)
            if definition is not None:
                uses = found.setdefault((definition.name, name, signature), {})
                uses.setdefault(tuple(map(type_name, arguments + own)), xref.il_offset)
    return found


def _members(
    decoder: Decoder, xref: Xref
) -> Iterator[tuple[TypeSig, str | None, Signature | None, tuple[TypeSig, ...]]]:
    if xref.opcode.operand is Operand.METHOD:
        called = decoder.method(xref.token)
        yield called.owner, called.name, called.signature, called.arguments
        yield called.owner, called.name, None, called.arguments
        if xref.opcode.name == "newobj":
            yield called.owner, None, None, ()
    elif xref.opcode.operand is Operand.FIELD:
        # Touching a static field runs the static constructor.
        owner = decoder.field(xref.token).owner
        yield from ((owner, ".cctor", signature, ()) for signature in (None, _STATIC_VOID))
        yield owner, "", None, ()
    elif (
        xref.opcode.operand in (Operand.TYPE, Operand.TOKEN)
        and xref.token >> 24 in TOKEN_TABLES[Operand.TYPE]
    ):
        yield from (
            (decoder.type(xref.token), name, None, ()) for name in ("", *[None] * (xref.opcode.name == "box"))
        )


def log_of(build: Build) -> Dgml:
    """The scan log serves where there is one: it has the inlined methods, and reasons that name the IL."""
    log = build.logs.scan or build.logs.codegen
    if log is None:
        raise build.lacks(Role.SCAN_LOG, "holds the compiler's reasons")
    return log


class MethodNodes(NamedTuple):
    """Nodes of the log that are methods. An instantiation that runs on shared code has that code's symbol."""

    nodes: Ints
    labels: list[str]
    symbols: list[str]


def method_nodes(build: Build, prefixes: Sequence[str], assemblies: Sequence[str]) -> MethodNodes:
    """Return the methods whose symbol has one of the prefixes, which are some of these assemblies'."""
    log = log_of(build)
    nodes = log.starting_with(prefixes)
    texts = log.labels(nodes)
    if any("__Canon" in text for text in texts):
        concrete = log.starting_with(
            [f"[{name.replace('System.Private.', 'S.P.', 1)}]" for name in assemblies]
        )
        nodes, texts = np.append(nodes, concrete), texts + log.labels(concrete)
    symbols, starts = [labels.method_symbol(text) or "" for text in texts], tuple(prefixes)
    kept = [row for row, symbol in enumerate(symbols) if symbol.startswith(starts)]
    return MethodNodes(nodes[kept], [texts[row] for row in kept], [symbols[row] for row in kept])
