"""Showing from a call's arguments that the image lacks what it needs, or holds it.

A call fails only if it does with every value that it can be given, and is settled only if it works with all.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ilfate.formats.signatures import ArrayType, GenericInstance, NamedType, TypeSig
from ilfate.managed.display import full_type_name
from ilfate.managed.resolution import Definition
from ilfate.queries.check.advice import Adviser, csharp
from ilfate.queries.check.hazards import Hazard
from ilfate.queries.check.image import ImageContents
from ilfate.queries.check.models import Member, MemberKind, Models
from ilfate.queries.check.results import Advice, FindingKind, Remedy
from ilfate.queries.check.values import DataFlow, TypeOf, Values
from ilfate.queries.warnings.origins import CallAt

_KINDS: dict[str, MemberKind] = {
    "Method": "method",
    "Propert": "property",
    "Field": "field",
    "Constructor": "constructor",
}
_LOOKUP = re.compile(r"System\.Type::Get(Method|Propert|Field|Constructor)(?:y|(s|ies))?")
_ARRAYS = re.compile(
    r"System\.(?:Enum::GetValues|Type::GetEnumValues|Array::CreateInstance|Type::MakeArrayType)"
)
_MARSHAL = re.compile(
    r"System\.Runtime\.InteropServices\.Marshal::(SizeOf|OffsetOf|PtrToStructure|StructureToPtr)"
)
_IGNORE_CASE, _DECLARED_ONLY, _INSTANCE, _STATIC, _PUBLIC, _NON_PUBLIC, _FLATTEN = 1, 2, 4, 8, 16, 32, 64
_ROOTS = (NamedType("System.Object"), NamedType("System.ValueType"))
_OF_OBJECT = re.compile("(?i)(?:Reference)?Equals|Finalize|GetHashCode|GetType|MemberwiseClone|ToString")
_ANNOTATION = re.compile(r"satisfy ((?:'Dynamically[^']+'(?:, )?)+) in call .* The parameter '(\w+)' of")


class Failure(NamedTuple):
    kind: FindingKind
    subject: str
    reason: str
    remedy: Remedy | None = None
    keep: Sequence[Advice | None] = ()


class Prover:
    """`judge` returns a failure, True for a call that works, or None."""

    def __init__(self, models: Models, values: DataFlow, image: ImageContents, adviser: Adviser) -> None:
        self._models, self._values, self._image, self._adviser = models, values, image, adviser

    def judge(self, hazard: Hazard, call: CallAt) -> Failure | bool | None:
        member = f"{call.owner}::{call.callee.name}"
        if found := _LOOKUP.fullmatch(member):
            judged = list(self._lookups(call, _KINDS[found[1]], bool(found[2])))
        elif member == "System.Activator::CreateInstance" and call.callee.signature.parameters:
            judged = list(self._lookups(call, "constructor", False))
        elif member == "System.Type::GetType":
            judged = [self._named_type(each) for each in self._values.arguments(call)[0]]
        elif _ARRAYS.fullmatch(member):
            judged = [
                self._array(sig, call) if sig else None for sig in _types(self._values.arguments(call)[0])
            ]
        elif _MARSHAL.fullmatch(member) and not call.callee.arguments:
            given = self._values.arguments(call)[call.callee.name == "PtrToStructure"]
            judged = [self._struct(sig, call) if sig else None for sig in self._values.shown_types(given)]
        else:
            return None
        failures = sorted(
            (each for each in judged if isinstance(each, Failure)), key=lambda each: each.subject
        )
        if not failures or len(failures) < len(judged):
            return (bool(judged) and all(each is True for each in judged)) or None
        remedy = failures[0].remedy or self.annotation(hazard)
        return failures[0]._replace(remedy=remedy, keep=[part for each in failures for part in each.keep])

    def annotation(self, hazard: Hazard) -> Remedy | None:
        """Annotating a parameter is enough where every caller gives it a `typeof`."""
        found, calls = _ANNOTATION.search(hazard.message), self._values.callers(hazard.method)
        if not found or not calls or hazard.method.assembly.method_names[hazard.method.rid].startswith("<"):
            return None
        for call in calls:
            flow, parameters = self._values.flow(call.method), call.callee.signature.parameters
            given = zip(parameters[::-1], flow.operands[call.offset][::-1], strict=False)
            sources = [
                flow.code.get(each)
                for sig, offsets in given
                if sig == NamedType("System.Type")
                for each in offsets
            ]
            called = (
                each and each.opcode.name == "call" and CallAt(call.method, 0, each.operand).callee.name
                for each in sources
            )
            if not sources or any(name != "GetTypeFromHandle" for name in called) or call.callee.arguments:
                return None
        members = " | ".join(re.findall("'([^']+)'", found[1]))
        return Remedy(f"Annotate the parameter '{found[2]}'.", f"[DynamicallyAccessedMembers({members})]")

    def _lookups(self, call: CallAt, kind: MemberKind, is_list: bool) -> Iterator[Failure | bool | None]:
        receiver, *rest = self._values.arguments(call)
        given = dict(zip(call.callee.signature.parameters[::-1], rest[::-1], strict=False))
        names = given.get(NamedType("System.String"))
        default: Values = frozenset(
            [_INSTANCE | _PUBLIC | _STATIC | _NON_PUBLIC * (NamedType("System.Boolean") in given)]
        )
        for sig in _types(receiver):
            for flags in given.get(NamedType("System.Reflection.BindingFlags"), default):
                if sig is None or not isinstance(flags, int) or (owner := self._models.own(sig)) is None:
                    yield None
                    continue
                members = [
                    each for each in self._models.members(sig) if each.kind == kind and _is_bound(each, flags)
                ]
                if flags & _DECLARED_ONLY:
                    members = [each for each in members if each.owner == owner]
                if self._models.is_enum(owner) and kind == "field":
                    continue
                found = self._lookup(
                    sig, members, _spelt(names, members) if flags & _IGNORE_CASE else names, is_list
                )
                # What an unlisted member does is unknown, but it cannot make up for a gap in a list.
                is_open = self._may_find_unlisted(owner, kind, flags, names, members)
                yield None if is_open and not (is_list and isinstance(found, Failure)) else found

    def _may_find_unlisted(
        self, owner: Definition, kind: MemberKind, flags: int, names: Values | None, members: list[Member]
    ) -> bool:
        """The models lack what the framework's classes pass down, what is inherited unseen, and `.cctor`."""
        if kind == "constructor":
            return flags & (_STATIC | _NON_PUBLIC | _INSTANCE) == _STATIC | _NON_PUBLIC
        if flags & _DECLARED_ONLY or not flags & (_INSTANCE | _FLATTEN):
            return False
        bases = self._models.bases(owner)
        is_listed = names is not None and names <= {each.name for each in members}
        if (len(bases) > 1 and flags & _NON_PUBLIC) or not bases or bases[-1] not in _ROOTS:
            return kind == "method" or not is_listed
        return kind == "method" and (names is None or any(_OF_OBJECT.fullmatch(str(each)) for each in names))

    def _lookup(
        self, sig: TypeSig, members: list[Member], names: Values | None, is_list: bool
    ) -> Failure | bool | None:
        literal = [each for each in members if names is None or each.name in names]
        possible = members if names is None or None in names else literal
        if all(map(self._image.can_use, possible)) and (possible or None not in (names or ())):
            return True if isinstance(sig, NamedType) else None
        missing = [each for each in possible if self._image.has_metadata(each.owner, each) is False]
        is_named = names is None or (literal and set(names) - {None} <= {each.name for each in members})
        if (
            not missing
            or not is_named
            or (len(missing) < len(possible) and not (is_list and missing[0].kind != "method"))
        ):
            return None
        subject = f"{full_type_name(sig)}::{(missing if is_list else literal)[0].name}"
        reason = "Reflection leaves it out of the list." if is_list else "Reflection does not find it."
        return Failure(FindingKind.NOT_REFLECTABLE, subject, reason, None, self._adviser.whole(sig))

    def _named_type(self, name: object) -> Failure | bool | None:
        sig = self._models.named(name) if isinstance(name, str) else None
        found = (owner := sig and self._models.own(sig)) and self._image.has_metadata(owner)
        if sig is None or found is not False:
            return True if found else None
        return Failure(
            FindingKind.TRIMMED,
            full_type_name(sig),
            "Its name finds no type.",
            None,
            self._adviser.whole(sig),
        )

    def _array(self, sig: TypeSig, call: CallAt) -> Failure | bool | None:
        is_value = self._models.is_value_type(sig)
        parameters = call.callee.signature.parameters
        if len(parameters) > (call.callee.name != "MakeArrayType") + (call.owner == "System.Array"):
            return None
        if (
            (found := is_value is False or self._image.has_array(sig)) is not False
            or not is_value
            or isinstance(sig, GenericInstance)
        ):
            return found or None
        code = (
            f"Enum.GetValues<{csharp(sig)}>()"
            if "Values" in call.callee.name
            else f"new {csharp(sig)}[length]"
        )
        remedy = Remedy("Name the type in the code.", code) if self._adviser.can_write(sig) else None
        subject, keep = full_type_name(ArrayType(sig)), self._adviser.whole(ArrayType(sig))
        return Failure(
            FindingKind.MISSING_DATA, subject, "The image has no such array type, so it throws.", remedy, keep
        )

    def _struct(self, sig: TypeSig, call: CallAt) -> Failure | bool | None:
        if (owner := self._models.own(sig)) is None or (found := self._image.has_marshalling(owner)) is None:
            return None
        # Some releases do without the data where a struct needs no conversion.
        if found or (self._models.is_blittable(sig) and call.callee.name != "OffsetOf"):
            return found or None
        remedy = Remedy("Use the generic overload.", f"Marshal.{call.callee.name}<{csharp(sig)}>")
        reason = "The image has no marshalling data for it, so it throws."
        return Failure(
            FindingKind.MISSING_DATA, full_type_name(sig), reason, remedy, [self._adviser.marshalling(sig)]
        )


def _types(values: Values) -> list[TypeSig | None]:
    return [each.type if isinstance(each, TypeOf) else None for each in values]


def _spelt(names: Values | None, members: list[Member]) -> Values | None:
    """Return names in the letter case of the members that have them."""
    spellings = {each.name.lower(): each.name for each in members}
    return names and frozenset(spellings.get(str(name).lower(), name) for name in names)


def _is_bound(member: Member, flags: int) -> bool:
    return bool(
        flags & (_PUBLIC if member.is_public else _NON_PUBLIC)
        and flags & (_STATIC if member.is_static else _INSTANCE)
    )
