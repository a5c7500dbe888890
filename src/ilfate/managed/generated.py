"""The names that the C# compiler makes up for lambdas, local functions, state machines and closures."""

import re
from functools import lru_cache
from typing import NamedTuple

from ilfate.managed.identity import namespace_of

_KINDS = {"b": "lambda", "g": "local", "d": "state machine"}
_MEMBER = re.compile(r"<(.+)>(?:(b)__([0-9_]+)|(g)__(.+)\|([0-9_]+)|(d)(?:__([0-9_]+))?)", re.DOTALL)
_CLOSURE = re.compile(r"<>c(?:__DisplayClass([0-9_]+)|__([0-9]+))?(`[0-9]+)?")
_FILE_LOCAL = re.compile(r"<([^<>]*)>F(?:[0-9A-F]{64})?__(.+)", re.DOTALL)
_ARITY = re.compile(r"(.+)(`[0-9]{1,5})", re.DOTALL)
_MAX_DEPTH = 8


class GeneratedName(NamedTuple):
    """A made-up name taken apart. `ordinal` shifts whenever a member is added before its parent."""

    kind: str
    parent: str
    label: str | None
    ordinal: str | None


def parse_generated(name: str) -> GeneratedName | None:
    """Return the parts of `<Run>b__3_0`, `<Run>g__Local|3_0` or `<Run>d__3`."""
    found = _MEMBER.fullmatch(name) if name.startswith("<") else None
    if found is None:
        return None
    kind = _KINDS[found[2] or found[4] or found[7]]
    return GeneratedName(kind, found[1], found[5], found[3] or found[6] or found[8])


def split_arity(segment: str) -> tuple[str, str]:
    """Return ``Box`1`` as `Box` and the backtick with its number, which may be empty."""
    found = _ARITY.fullmatch(segment) if "`" in segment else None
    return (found[1], found[2]) if found else (segment, "")


@lru_cache(maxsize=1 << 16)
def readable_type(type_name: str) -> str:
    """Return a type's metadata name with its made-up segments spelled out. Arities stay as they are."""
    if "<" not in type_name:
        return type_name
    namespace = namespace_of(type_name)
    prefix = f"{namespace}." if namespace else ""
    return prefix + "+".join(map(_readable_segment, type_name[len(prefix) :].split("+")))


def _readable_segment(segment: str) -> str:
    if closure := _CLOSURE.fullmatch(segment):
        ordinal = closure[1] or closure[2]
        return f"{{closure{f' {ordinal}' if ordinal else ''}}}{closure[3] or ''}"
    stem, arity = split_arity(segment)
    if local := _FILE_LOCAL.fullmatch(stem):
        return f"{local[2]}{{file {local[1]}}}{arity}"
    # In a state machine's name, the dots of an explicit implementation have become dashes.
    return _readable_member(stem, "", 0) + arity


def readable_method(type_name: str, name: str) -> tuple[str, str]:
    """Return the type and name to show. A lambda or local function moves out of its closure class."""
    if parse_generated(name) is None:
        return readable_type(type_name), name
    outer, _, innermost = type_name.rpartition("+")
    closure = _CLOSURE.fullmatch(innermost) if outer else None
    # A generic closure stays, since it owns the type parameters.
    if closure is None or closure[3]:
        return readable_type(type_name), _readable_member(name, "", 0)
    # Such a lambda is numbered within its closure, whose own number starts with the parent's.
    scope = f"{closure[1].partition('_')[0]}_" if closure[1] else ""
    return readable_type(outer), _readable_member(name, scope, 0)


def _readable_member(name: str, scope: str, depth: int) -> str:
    parts = parse_generated(name) if depth < _MAX_DEPTH else None
    if parts is None:
        return name
    words = (parts.kind, parts.label, parts.ordinal and scope + parts.ordinal)
    return f"{_readable_member(parts.parent, '', depth + 1)}{{{' '.join(filter(None, words))}}}"
