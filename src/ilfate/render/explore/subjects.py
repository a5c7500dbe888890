"""What can be selected or followed, and the pattern by which the library is asked about it."""

import re
from typing import Literal, TypeAlias

from msgspec import Struct

from ilfate.managed.display import method_name
from ilfate.managed.identity import MethodIdentity
from ilfate.queries.size.tree import Row
from ilfate.queries.why.answers import Step

SubjectKind: TypeAlias = Literal["method", "type", "namespace", "assembly", "other", "size", "growth"]
"""The last two are the whole build."""

_NAMED_LEVELS = ("assembly", "namespace", "type", "method", "generic", "inlinee")
_ROLE = re.compile(r"(?<=\)) \[[a-z ]+\]$")


class Subject(Struct, frozen=True):
    name: str
    kind: SubjectKind = "other"
    pattern: str | None = None
    method: MethodIdentity | None = None
    choices: tuple["Subject", ...] = ()
    """Of a virtual call: the methods that it can reach."""
    warnings: tuple[int, ...] | None = None
    """Of a row of warnings: their places in the build's list."""
    in_baseline: bool = False
    is_thorough: bool = False
    """Whether the reader has asked for its callers, however long the search takes."""


def of_method(method: MethodIdentity, name: str | None = None) -> Subject:
    """`name` may be that of one instantiation."""
    name = name or method_name(method)
    return Subject(name, "method", _within(method.assembly, name), method)


def of_pattern(pattern: str) -> Subject:
    return Subject(pattern, "type" if pattern.endswith("*") else "method", pattern)


def of_step(step: Step) -> Subject | None:
    if step.method is not None:
        return of_method(step.method, _ROLE.sub("", step.name) if step.kind == "method" else None)
    return Subject(step.name, "type", f"{step.name}::*") if step.kind == "type" else None


def of_row(row: Row, assembly: str | None) -> Subject:
    """`assembly` is that of the rows around it."""
    name, assembly = _ROLE.sub("", row.name), row.assembly or assembly
    if name.startswith(("[", ".")) or row.kind not in _NAMED_LEVELS:
        return Subject(name)
    if row.kind == "assembly":
        return Subject(name, "assembly", f"{name}!*")
    if row.kind == "namespace":
        return Subject(name, "namespace", _within(assembly, f"{name}::*"))
    if row.kind == "inlinee":
        # The rows around it are those of the code that it was inlined into.
        return Subject(name, "method", name) if "::" in name else Subject(name)
    if "::" in name:
        return Subject(name, "method", _within(assembly, name))
    is_type = row.kind != "method" and row.assembly is not None
    return Subject(name, "type", _within(assembly, f"{name}::*")) if is_type else Subject(name)


def _within(assembly: str | None, name: str) -> str:
    return f"{assembly}!{name}" if assembly else name
