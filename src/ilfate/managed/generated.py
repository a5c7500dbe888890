"""The names that the C# compiler makes up for lambdas, local functions, state machines and closures."""

import re
from functools import lru_cache
from typing import NamedTuple

from ilfate.formats.signatures import NamedType, Signature, namespace_of

_KINDS = {"b": "lambda", "g": "local", "d": "state machine"}
_MEMBER = re.compile(r"<(.+)>(?:(b)__([0-9_]+)|(g)__(.+)\|([0-9_]+)|(d)(?:__([0-9_]+))?)", re.DOTALL)
_CLOSURE = re.compile(r"<>c(?:__DisplayClass([0-9_]+)|__([0-9]+))?(`[0-9]+)?")
_FILE_LOCAL = re.compile(r"<([^<>]*)>F(?:[0-9A-F]{64})?__(.+)", re.DOTALL)
_EXTENSION = re.compile(r"<([GM])>\$([0-9A-F]{4})[0-9A-F]{28}")
_QUALIFIER = re.compile(r"(?:\w+\.)+")
_ARITY = re.compile(r"(.+)(`[0-9]{1,5})", re.DOTALL)
_MADE_UP_TYPE = re.compile(r"(?:^|[.+])<(?![^<>]*>F[0-9A-F]*__)")
TOP_LEVEL, _ENTRY_POINT = "<Main>$", "<Main>"
_BOOLEAN = NamedType("System.Boolean")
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
    if block := _EXTENSION.fullmatch(stem):
        return f"{{{'extension' if block[1] == 'G' else 'receiver'} {block[2]}}}{arity}"
    # In a state machine's name, the dots of an explicit implementation have become dashes.
    return _readable_member(stem, "", 0) + arity


def numbered_method(type_name: str, name: str) -> tuple[str, str]:
    """Return a type and name with all the compiler's numbers, which tell apart what one line holds."""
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


class Written(NamedTuple):
    """The method in whose source a made-up one stands, and which part of it that is."""

    type: str
    name: str
    part: GeneratedName | None
    """A lambda or a local function."""
    in_state_machine: bool


@lru_cache(maxsize=1 << 16)
def _written(type_name: str, name: str) -> Written | None:
    outer, _, innermost = type_name.rpartition("+")
    machine = parse_generated(split_arity(innermost)[0]) if outer else None
    if machine:
        type_name, name = outer, machine.parent.replace("-", ".")
        outer, _, innermost = outer.rpartition("+")
    part = GeneratedName("entry point", "Main", None, None) if name == _ENTRY_POINT else parse_generated(name)
    if not (machine or part or name == TOP_LEVEL):
        return None
    closure = _CLOSURE.fullmatch(innermost) if outer else None
    if part and closure and closure[1]:
        part = part._replace(ordinal=f"{closure[1].partition('_')[0]}_{part.ordinal}")
    name = part.parent if part else name
    return Written(
        outer if closure else type_name, "Main" if name == TOP_LEVEL else name, part, bool(machine)
    )


def written(type_name: str, name: str) -> Written | None:
    """Return None for a method that has the name that its programmer gave it."""
    return _written(type_name, name) if name.startswith("<") or "+<" in type_name else None


def shown_method(
    type_name: str, name: str, signature: Signature | None = None, line: int | None = None
) -> tuple[str, str]:
    """Return the type and name to show: the method that was written, and then which part of it this is."""
    if (found := written(type_name, name)) is None:
        return readable_type(type_name), name
    is_body = found.in_state_machine and name == "MoveNext" and signature is not None
    words = ["iterator" if signature.return_type == _BOOLEAN else "async"] if is_body and signature else []
    if part := found.part:
        words += filter(None, (part.kind, part.label or (None if line else part.ordinal)))
    if line:
        words.append(f"at line {line}")
    if found.in_state_machine and not is_body:
        interface, dot, member = name.rpartition(".")
        words.append(f"state machine {_QUALIFIER.sub('', interface)}{dot}{member}")
    return readable_type(found.type), found.name + (f"{{{' '.join(words)}}}" if words else "")


@lru_cache(maxsize=1 << 16)
def generic_arity(type_name: str) -> int:
    """Return how many generic parameters a type has, with those of the types around it."""
    segments = type_name.split("+") if "`" in type_name else ()
    return sum(int(split_arity(segment)[1][1:] or 0) for segment in segments)


def is_extension_block(type_name: str) -> bool:
    """Return whether a type only declares extension members. Their code is in the class around it."""
    return "+<G>$" in type_name


def is_generated(type_name: str, name: str) -> bool:
    """Return whether the compiler made up a method's name or type. Top-level statements are written."""
    if name.startswith("<") and name != TOP_LEVEL:
        return True
    return "<" in type_name and _MADE_UP_TYPE.search(type_name) is not None
