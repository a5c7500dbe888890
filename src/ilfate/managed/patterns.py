"""The pattern language that selects methods, in every command. docs/patterns.md is its reference."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from enum import IntEnum
from typing import TypeVar

from ilfate.base.errors import UsageError
from ilfate.formats.signatures import NamedType, Signature, TypeSig, TypeVariable, Variables
from ilfate.managed.display import RETURNS
from ilfate.managed.generated import (
    TOP_LEVEL,
    generic_arity,
    is_extension_block,
    numbered_method,
    readable_type,
    shown_method,
    written,
)
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.matching import MethodKey
from ilfate.managed.type_patterns import (
    generic_arguments,
    glob_expression,
    split_outside_brackets,
    trailing_group,
    type_expression,
    types_match,
)

_ASSEMBLY = re.compile(r"([^!:(<]*)!(.*)", re.DOTALL)
_RETURN_TYPE = re.compile(rf"(.*\))\s*{RETURNS.strip()}(.*)", re.DOTALL)
_ESCAPE = re.compile(r"\\u([0-9a-f]{4})")
_MAX_LENGTH = 1 << 14
_MAX_DOTS = 6
_POSITION = re.compile(
    r"(.+\.(?:cs|fs|vb|razor|cshtml))(?::(?:line )?|\()([0-9]{1,9})(?:[:,][0-9]+)?\)?", re.I
)
_LINE = re.compile(r"at line ([0-9]{1,9})")
# As the runtime prints a frame, or as `symbolicate` does.
_FRAME = re.compile(r"at +(\S.*?\))(?:\+MoveNext\(\))?(?: (?:\+ 0x|in |\(starts at ).*)?", re.DOTALL)
_PARAMETER_NAME = re.compile(r"(?<![,\s])(?<!\bref)(?<!\bout)(?<!\bin) +\w+$")
_CONSTRUCTOR = re.compile(r"\b(\w+)(<.*>)?::\1\b")
_BODIES = (None, Signature(NamedType("System.Void"), ()), Signature(NamedType("System.Boolean"), ()))

_T = TypeVar("_T")


class Latitude(IntEnum):
    """How much of a name may be missing."""

    NONE = 0
    TYPE = 1
    """The namespace, or enclosing types."""
    MEMBER = 2
    """Also an accessor's `get_`, or an explicit implementation's interface."""


class Pattern:
    """`[Assembly!][Type::]Name[<arguments>][(parameters)]`, with `*` and `?` globs.

    A name matches in its metadata form or as ilfate shows it. `readings` has what else the text may mean.
    """

    def __init__(self, text: str, _latitude: Latitude = Latitude.NONE) -> None:
        self.text, self.latitude = text, _latitude
        if len(text) > _MAX_LENGTH:
            raise UsageError(f"a pattern is longer than {_MAX_LENGTH:,} characters; shorten it")
        # Characters that were escaped for the terminal paste back as themselves.
        rest = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text).strip()
        frame = _FRAME.fullmatch(rest)
        self._written = rest = _method_of_frame(frame) if frame else rest
        # The runtime names an async method for a frame of its state machine.
        self._takes_state_machine = frame is not None
        self._only: dict[tuple[str, str], set[MethodKey]] | None = None
        self._assemblies: Collection[str] | None = None
        found = _POSITION.fullmatch(rest)
        self.position = (found[1], int(found[2])) if found else None
        """The file and line of a text such as `Program.cs:42`. Only a PDB can say what that selects."""
        if found:
            rest, self._only = "*", {}

        self.assembly: str | None = None
        if found := _ASSEMBLY.fullmatch(rest):
            self.assembly, rest = found[1].strip(), found[2].strip()
        self._returns: str | None = None
        if found := _RETURN_TYPE.fullmatch(rest):
            rest, self._returns = found[1], found[2].strip()
        rest, parameters = trailing_group(rest, "(")
        self.parameters = parameters and [_PARAMETER_NAME.sub("", each) for each in parameters]
        owner, separator, member = rest.partition("::" if "::" in rest else ":")
        self.type: str | None = owner.strip() if separator else None
        self.member = (member if separator else owner).strip()
        self._check(rest)

        self._takes_declarations = self.member == "*" or any(mark in rest for mark in ("<G>$", "{extension"))
        name, arguments = generic_arguments(self.member)
        self.method_arguments = tuple(arguments or ())
        self._line = int(found[1]) if (found := _LINE.search(name)) else None
        expression = glob_expression(name)
        if _latitude is Latitude.MEMBER:
            expression = rf"(?:.*\.)?(?:get_|set_|add_|remove_)?{expression}"
        self._member = re.compile(glob_expression(self.member), re.DOTALL)
        self._name = re.compile(expression, re.DOTALL)
        self._assembly = re.compile(glob_expression(self.assembly or "*"), re.DOTALL | re.IGNORECASE)
        expression, self.type_arguments = type_expression(self.type or "*")
        self._exact_type = "(?:.*[.+])?" * bool(_latitude and self.type) + expression
        self._type = re.compile(self._exact_type + r"(?:[.+].*)?" * (self.member == "*"), re.DOTALL)
        of_type, of_name = _words(self.type or ""), _words(name)
        self._type_word, self._name_word = max(of_type, key=len), max(of_name, key=len)
        self.words = {*of_type, *of_name}
        """What an assembly must have among its names, if any of its types or methods is to match."""

    @property
    def is_whole(self) -> bool:
        """Whether it takes whole assemblies, namespaces or types."""
        return self.member == "*" and self.parameters is None and self._only is None

    @property
    def needs_lines(self) -> bool:
        return bool(self.position or self._line)

    def within(self, assemblies: Collection[str]) -> "Pattern":
        other = copy(self)
        other._assemblies = assemblies
        return other

    def pinned(self, methods: Iterable[MethodIdentity]) -> "Pattern":
        """Return this pattern fixed to some methods, for evidence that lacks the IL's names and lines."""
        other = copy(self)
        other.position, other._only = None, {}
        for method in methods:
            other._only.setdefault((method.type, method.name), set()).add(method.key)
        return other

    def readings(self) -> Iterator["Pattern"]:
        """Yield what the text may mean, the likeliest first. People leave out namespaces and write dots."""
        yield self
        for text, latitude in () if self._only is not None else self._other_readings():
            with suppress(UsageError):
                other = Pattern(text, latitude)
                other.text, other._takes_state_machine = self.text, self._takes_state_machine
                yield other

    def _other_readings(self) -> Iterator[tuple[str, Latitude]]:
        head = f"{self.assembly}!" if self.assembly else ""
        rest = self._written.partition("!")[2].strip() if head else self._written
        members, wholes = [head + rest], []
        if self.type is None:
            if self.parameters is None and self.member != "*":
                wholes = [f"{head}{rest}::*"]
                if not (head or "<" in rest):
                    yield f"{rest}!*", Latitude.NONE
            # An explicit implementation has dots in its name, and a constructor starts with one.
            parts, tail = split_outside_brackets(self.member, "."), rest[len(self.member) :]
            splits = range(len(parts) - 1, 0, -1)[:_MAX_DOTS]
            members = [f"{head}{'.'.join(parts[:at])}::{'.'.join(parts[at:])}{tail}" for at in splits]
            yield from ((text, Latitude.NONE) for text in wholes + members)
        yield from ((text, Latitude.TYPE) for text in wholes + members)
        if self.member != "*":
            yield from ((text, Latitude.MEMBER) for text in dict.fromkeys([*members, head + rest]))
            constructors = (_CONSTRUCTOR.sub(r"\1\2::.ctor", text) for text in members)
            yield from ((text, Latitude.TYPE) for text in constructors if text not in members)

    def resolve(self, select: Callable[["Pattern"], _T | None]) -> tuple["Pattern", _T] | None:
        """Return the first reading that selects something, and what it selects."""
        return next(((reading, found) for reading in self.readings() if (found := select(reading))), None)

    def _check(self, head: str) -> None:
        problems = {
            "it names no method": not self.member,
            "the assembly before '!' is empty": self.assembly == "",
            "the type before '::' is empty": self.type == "",
            "it has more than one '::'": self.member.startswith(":")
            or "::" in self.member.replace("global::", ""),
            "its parentheses do not pair up": head.count("(") != head.count(")"),
            "a parameter is empty": "" in (self.parameters or ()),
        }
        for problem, present in problems.items():
            if present:
                raise UsageError(f"bad pattern '{self.text}': {problem}; write Name, Ns.Type::Name or Ns::*")

    def __repr__(self) -> str:
        return f"Pattern({self.text!r})"

    def matches_assembly(self, name: str | None) -> bool:
        if self._assemblies is not None and name not in self._assemblies:
            return False
        return self.assembly is None or (name is not None and self._assembly.fullmatch(name) is not None)

    def matches_type(self, type_name: str) -> bool:
        """Return whether the pattern's type part takes in this metadata name, or this namespace."""
        return self._type_word in type_name and _fits(self._type, type_name)

    def names_type(self, type_name: str) -> bool:
        """Return whether the type part is this very type or namespace, and not one around it."""
        return _fits(re.compile(self._exact_type, re.DOTALL), type_name)

    def may_hold(self, type_name: str) -> bool:
        """Return whether a method of this type can match. A lambda is shown under the type around it."""
        if self._type_word not in type_name:
            return False
        outer = type_name.partition("+<")[0]
        return _fits(self._type, type_name) or (outer != type_name and not self.is_whole)

    def matches_name(self, type_name: str, name: str) -> bool:
        """Return whether a method of this type and name can match. It is cheap: no signature is needed."""
        if self._only is not None:
            return (type_name, name) in self._only
        if is_extension_block(type_name) and not self._takes_declarations:
            return False
        if (self._name.fullmatch(name) or self._member.fullmatch(name)) and self.matches_type(type_name):
            return True
        if (found := written(type_name, name)) is None:
            return False
        spellings = {numbered_method(type_name, name)}
        spellings |= {shown_method(type_name, name, body, self._line) for body in _BODIES}
        if self.parameters is None or self._is_its_state_machine(type_name, name):
            # A method's name takes its lambdas, local functions and state machine with it.
            spellings.add((found.type, found.name))
            if TOP_LEVEL in type_name + name:
                spellings.add((found.type, TOP_LEVEL))
        return any(self._name.fullmatch(member) and _fits(self._type, owner) for owner, member in spellings)

    def _is_its_state_machine(self, type_name: str, name: str) -> bool:
        found = written(type_name, name) if self._takes_state_machine and name == "MoveNext" else None
        return found is not None and found.part is None and not self._name.fullmatch(name)

    @property
    def needs_signature(self) -> bool:
        """Whether `matches_name` alone can say yes where `matches` says no."""
        return bool(self.parameters is not None or self.method_arguments or self._line or self._only)

    def matches(self, method: MethodIdentity) -> bool:
        """Return whether the pattern selects this definition. An unknown signature rules nothing out."""
        if not (self.matches_assembly(method.assembly) and self.matches_name(method.type, method.name)):
            return False
        signature = method.signature
        if signature is None or not self.needs_signature:
            return True
        if self._only is not None:
            return method.key in self._only[method.type, method.name]
        if self._line and method.line != self._line:
            return False
        arity = 0 if self._member.fullmatch(method.name) else len(self.method_arguments)
        if arity and arity != own_arity(method):
            return False
        if self.parameters is None or self._is_its_state_machine(method.type, method.name):
            return True
        copied = own_arity(method) - signature.generic_arity
        given = Variables(
            self.type_arguments + self.method_arguments[:copied], self.method_arguments[copied:]
        )
        scopes = method.variables, given
        if self._returns is not None and not types_match([self._returns], [signature.return_type], scopes):
            return False
        return types_match(self.parameters, signature.parameters, scopes)

    def select(self, methods: Sequence[MethodIdentity]) -> list[int]:
        """Return the positions of those that match. `F(int)` means `F<T>(int)` only if it has no twin."""
        found = [position for position, method in enumerate(methods) if self.matches(method)]
        if self.parameters is None or self.method_arguments or "*" in self.member:
            return found
        names = [
            (methods[position].assembly, methods[position].type, methods[position].name) for position in found
        ]
        plain = {
            name for name, position in zip(names, found, strict=True) if not methods[position].generic_arity
        }
        return [
            position
            for name, position in zip(names, found, strict=True)
            if not (methods[position].generic_arity and name in plain)
        ]

    def select_named(
        self,
        type_names: Sequence[str],
        owners: Sequence[int],
        names: Sequence[str],
        identity: Callable[[int], MethodIdentity],
    ) -> list[int]:
        """The same over columns, in which `owners` index `type_names`. Few signatures get decoded."""
        word, in_type = self._name_word, list(map(self.may_hold, type_names))
        found = [position for position, owner in enumerate(owners) if in_type[owner]] if any(in_type) else []
        if not self.is_whole:
            # A state machine has its method's name in that of its type.
            found = [n for n in found if word in names[n] or word in type_names[owners[n]]]
            found = [n for n in found if self.matches_name(type_names[owners[n]], names[n])]
        if not self.needs_signature:
            return found
        return [found[kept] for kept in self.select([identity(position) for position in found])]

    @property
    def names_instantiation(self) -> bool:
        """Whether the pattern has generic arguments, as `Handler<Money>::*` and `Handler<T>::*` do."""
        return bool(self.type_arguments or self.method_arguments)

    def matches_instantiation(
        self, type_arguments: Sequence[TypeSig], method_arguments: Sequence[TypeSig] = ()
    ) -> bool:
        """Return whether the generic arguments written in the pattern, if any, mean these types."""
        given = self.type_arguments
        own = [*type_arguments[len(given) :], *method_arguments][-len(self.method_arguments) :]
        return types_match(given, type_arguments[: len(given)]) and (
            not self.method_arguments or types_match(self.method_arguments, own)
        )

    def admits_instantiation(
        self, type_arguments: Sequence[TypeSig], method_arguments: Sequence[TypeSig], variables: Variables
    ) -> bool:
        """`Box<int>` means that one, and `Box<T>` all. Arguments that the evidence lacks rule nothing out."""
        lists = (self.type_arguments, type_arguments, False), (self.method_arguments, method_arguments, True)
        return all(
            types_match([text], [argument])
            or types_match([text], [TypeVariable(index, of_method)], [variables])
            for texts, arguments, of_method in lists
            for index, (text, argument) in enumerate(zip(texts, arguments, strict=False))
        )


def own_arity(method: MethodIdentity) -> int:
    """A closure or a state machine has copies of its method's generic parameters."""
    found = written(method.type, method.name)
    copied = generic_arity(method.type) - generic_arity(found.type) if found else 0
    return copied + (method.generic_arity or 0)


def _fits(expression: re.Pattern[str], type_name: str) -> bool:
    if expression.fullmatch(type_name):
        return True
    return "<" in type_name and expression.fullmatch(readable_type(type_name)) is not None


def _words(text: str) -> list[str]:
    """Return words that every metadata name which matches must hold. A glob can span any brackets."""
    return ["", *(() if "*" in text else re.findall(r"\w+", re.split(r"[{<`]", text)[0]))]


def _method_of_frame(frame: re.Match[str]) -> str:
    return re.sub(r"\[([\w,]+)\](?=\([^()]*\)$)", r"<\1>", frame[1])


def parse_patterns(patterns: Iterable[str | Pattern] | str | Pattern) -> tuple[Pattern, ...]:
    """Return one or several patterns, parsed."""
    items = [patterns] if isinstance(patterns, str | Pattern) else patterns
    return tuple(item if isinstance(item, Pattern) else Pattern(item) for item in items)
