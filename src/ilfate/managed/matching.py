"""Whether two pieces of evidence name the same method. Each key leaves out what they cannot agree on.

- Two builds: `method_key` has no token, custom modifiers or file hashes.
- A build and a trace: `traced_key` also lacks what the runtime's text does; `could_be` ignores ordinals.
- Two traces: `run_key` is the runtime's own text, without addresses.
- Two versions of a program: `pair` gives each row one partner at most, by `KeyWriter` and then `loosened`.
"""

import re
from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple, Protocol

from ilfate.formats.signatures import (
    ArrayType,
    FunctionPointer,
    GenericInstance,
    ModifiedType,
    NamedType,
    Signature,
    TypeSig,
    TypeVariable,
    array_suffix,
    rewrite,
    type_text,
    unmodified,
)

UNPAIRED = -1

_FILE_HASH = re.compile(r"(?<=>F)[0-9A-F]{64}(?=__)")
_ADDRESS = re.compile(r"pMT: (?:0x)?[0-9A-Fa-f]+")
_ASSEMBLY = re.compile("\1[^\2]*\2")
# Lambdas, state machines, closures and local functions, whose names still say what they belong to.
_PART_ORDINAL = re.compile(r"(>[bdc]__|__DisplayClass|\|)[0-9_]+")
# Also anonymous types, dynamic call sites and F#'s line numbers, which only a one-to-one pairing may ignore.
_ANY_ORDINAL = re.compile(
    r"(>[bd]__|\||>[co]__(?:DisplayClass)?|>f__Anonymous(?:Type|Delegate)|@)[0-9][0-9_-]*"
)


class Named(Protocol):
    """A method as some evidence names it. Reading the signature may cost a decoding."""

    @property
    def assembly(self) -> str | None: ...
    @property
    def type(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def signature(self) -> Signature | None: ...


class MethodKey(NamedTuple):
    """Overloads that differ only in what a key leaves out share it, so allow for several methods per key."""

    assembly: str | None
    type: str
    name: str
    signature: Signature | None


def method_key(method: Named) -> MethodKey:
    signature = method.signature and stable_signature(method.signature)
    return MethodKey(method.assembly, stable_type_name(method.type), method.name, signature)


def stable_type_name(name: str) -> str:
    """Return a type's name without the hash in `<File>F<hash>__Name`, which follows the file's path."""
    return _FILE_HASH.sub("", name) if ">F" in name else name


@lru_cache(maxsize=1 << 14)
def stable_signature(signature: Signature) -> Signature:
    """Return a signature without what some evidence lacks: custom modifiers and file hashes."""
    return signature.map(_stable_part)


def _stable_part(sig: TypeSig) -> TypeSig:
    if isinstance(sig, NamedType) and ">F" in sig.name:
        return NamedType(stable_type_name(sig.name), sig.assembly)
    return unmodified(sig)


def find_overload(
    method: Named, overloads: Sequence[int], definition: Callable[[int], Named], hint: int
) -> int | None:
    """Return which of the rows with a method's name it is. Its own row, `hint`, may be another build's."""
    if method.signature is None:
        rows = [hint] if hint in overloads else overloads
        return rows[0] if len(rows) == 1 else None
    wanted, likeliest = method_key(method), sorted(overloads, key=lambda row: row != hint)
    return next((row for row in likeliest if method_key(definition(row)) == wanted), None)


def traced_key(method: Named) -> MethodKey:
    signature = method.signature and traced_signature(stable_signature(method.signature))
    return MethodKey(method.assembly, stable_type_name(method.type), method.name, signature)


@lru_cache(maxsize=1 << 14)
def traced_signature(signature: Signature) -> Signature:
    """Return what is left of a signature in a trace, which has only the type parameters that it mentions."""
    indexes = [0]

    def change(sig: TypeSig) -> TypeSig:
        if isinstance(sig, TypeVariable) and sig.of_method:
            indexes.append(sig.index)
        return _traced_part(sig)

    traced = signature.map(change)
    return traced.with_arity(max(indexes) + 1) if signature.generic_arity else traced


def traced_type(sig: TypeSig) -> TypeSig:
    """Return what is left of a type: no enclosing types, custom modifiers or calling conventions."""
    return rewrite(sig, _traced_part)


def _traced_part(sig: TypeSig) -> TypeSig:
    match sig:
        case NamedType():
            return NamedType(sig.name.rpartition("+")[2])
        case FunctionPointer(inner):
            return FunctionPointer(
                Signature(inner.return_type, inner.parameters, inner.generic_arity, inner.has_this)
            )
        case ArrayType(rank=1):
            return ArrayType(sig.element)
    return unmodified(sig)


def unnumbered(name: str) -> str:
    """Return the name of a type or a method without its file hash, and the ordinals that `#if` shifts."""
    return _PART_ORDINAL.sub(r"\1", stable_type_name(name)) if "<" in name else name


def could_be(traced: MethodKey, defined: MethodKey) -> bool:
    """Compare two traced keys of one `unnumbered` name. What either does not know rules nothing out."""
    if traced.assembly not in (None, defined.assembly):
        return False
    one, other = traced.signature, defined.signature
    # A local function takes its closure as a parameter.
    return None in (one, other) or one == other or unnumbered(str(one)) == unnumbered(str(other))


def run_key(assembly: str | None, owner: str, name: str, signature: str) -> Hashable:
    """The runtime's own text is the same in every run, whether or not the assemblies are at hand."""
    return assembly, stable_type_name(owner), name, stable_type_name(_ADDRESS.sub("", signature))


class KeyWriter:
    """Keys as text, which hashes far faster than a tree of values. Each shared value is written once."""

    def __init__(self) -> None:
        # Holding the value keeps its id from being used again.
        self._known: dict[int, tuple[str, object]] = {}

    def method(
        self, owner: TypeSig | None, name: str, signature: Signature | None, arguments: Sequence[TypeSig] = ()
    ) -> str:
        return f"{self.type(owner)}\3{name}\3{self.signature(signature)}\3{self._list(arguments)}"

    def type(self, sig: TypeSig | None) -> str:
        known = self._known.get(id(sig))
        if known is None:
            known = self._known[id(sig)] = self._type(sig), sig
        return known[0]

    def _type(self, sig: TypeSig | None) -> str:
        if isinstance(sig, GenericInstance):
            return f"{self.type(sig.definition)}<{self._list(sig.arguments)}>"
        if isinstance(sig, NamedType):
            return f"\1{sig.assembly}\2{sig.name}"
        if isinstance(sig, ArrayType):
            return self.type(sig.element) + array_suffix(sig)
        if isinstance(sig, ModifiedType):
            return self.type(sig.element)
        return "" if sig is None else type_text(rewrite(sig, unmodified))

    def _list(self, types: Sequence[TypeSig]) -> str:
        return ",".join(map(self.type, types))

    def signature(self, signature: Signature | None) -> str:
        if signature is None:
            return ""
        known = self._known.get(id(signature))
        if known is None:
            types = self._list((signature.return_type, *signature.parameters))
            text = f"{signature.has_this:d}`{signature.generic_arity}({types})"
            known = self._known[id(signature)] = text, signature
        return known[0]


def loosened(key: str) -> str:
    """Return a key without what a change elsewhere can shift: ordinals, file hashes and forwarded types."""
    return _ANY_ORDINAL.sub(r"\1", stable_type_name(_ASSEMBLY.sub("", key)))


class KeyedRows(NamedTuple):
    """The rows of one build. Of rows with one loose key, those with equal `values` are paired first."""

    keys: Sequence[Hashable]
    loose_key: Callable[[int], Hashable]
    values: Sequence[int]


def pair(old: KeyedRows, new: KeyedRows) -> list[int]:
    """Return, for each new row, the old row that it is, or UNPAIRED."""
    partners = [UNPAIRED] * len(new.keys)
    left: Sequence[Sequence[int]] = range(len(old.keys)), range(len(new.keys))
    loose = cache(old.loose_key), cache(new.loose_key)
    for exact, same_value in ((True, True), (False, True), (True, False), (False, False)):
        if not all(left):
            break
        keys = []
        for side, loose_key, rows in zip((old, new), loose, left, strict=True):
            names = map(side.keys.__getitem__ if exact else loose_key, rows)
            keys.append(
                list(zip(names, map(side.values.__getitem__, rows), strict=True) if same_value else names)
            )
        left = pair_in_order(left, keys, partners)
    return partners


def pair_in_order(
    rows: Sequence[Sequence[int]], keys: Sequence[Sequence[Hashable]], partners: list[int]
) -> tuple[list[int], list[int]]:
    """Pair the first old row of each key with its first new row, and so on. Return those left over."""
    pools: dict[Hashable, list[int]] = {}
    for row, key in zip(reversed(rows[0]), reversed(keys[0]), strict=True):
        pools.setdefault(key, []).append(row)
    waiting = []
    for row, key in zip(rows[1], keys[1], strict=True):
        if pool := pools.get(key):
            partners[row] = pool.pop()
        else:
            waiting.append(row)
    return sorted(row for pool in pools.values() for row in pool), waiting
