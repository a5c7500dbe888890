"""Calls that walk a whole model by reflection, and so need far more than one run touches."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ilfate.build import Build
from ilfate.formats.ecma335.schema import RID_MASK, Table
from ilfate.formats.signatures import ArrayType, GenericInstance, NamedType, TypeSig
from ilfate.managed.display import full_type_name, type_name
from ilfate.queries.check.advice import Adviser, csharp
from ilfate.queries.check.image import ImageContents
from ilfate.queries.check.models import OBJECT, Member, Models
from ilfate.queries.check.proofs import Failure
from ilfate.queries.check.results import Advice, FindingKind, Remedy, SwitchDifference
from ilfate.queries.check.values import DataFlow
from ilfate.queries.runs import Executed
from ilfate.queries.warnings.origins import CallAt

_JSON = r"System\.Text\.Json\.JsonSerializer::(?:Se|Dese)rialize\w*|System\.Net\.Http\.Json\.\w+::\w*Json\w*"
_NEWTONSOFT = r"Newtonsoft\.Json\.[\w.]+::(?:(?:Se|Dese)rialize\w*|ToObject|FromObject|PopulateObject)"
_BINDER = (
    r"Microsoft\.Extensions\.Configuration\.ConfigurationBinder::(?:Get|Bind)"
    r"|Microsoft\.Extensions\.[\w.]+Configuration\w*Extensions::(?:Configure|Bind\w*)"
)
_OTHERS = (
    r"System\.Xml\.Serialization\.XmlSerializer::\.ctor|[\w.]+\.DataContract\w*Serializer::\.ctor",
    r"CsvHelper\.\w+::(?:Get|Write)Records?\w*|CommandLine\.\w+::ParseArguments|YamlDotNet\.[\w.]+::(?:Se|Dese)rialize",
    r"System\.ComponentModel\.(?:DataAnnotations\.Validator::\w*ValidateObject|TypeDescriptor::GetProperties)",
)
_SERIALISER = re.compile("|".join((_JSON, _NEWTONSOFT, _BINDER, *_OTHERS)))
_RESOLVER = "System.Text.Json.Serialization.Metadata.DefaultJsonTypeInfoResolver"
_REFLECTION_SWITCH = "System.Text.Json.JsonSerializer.IsReflectionEnabledByDefault"
_TAKES_OVER = re.compile(
    r"JsonConverter|JsonSerializerContext|IXmlSerializable|ISerializable|ContractResolver"
)
_IGNORES = ("System.Text.Json.Serialization.JsonIgnoreAttribute", "Newtonsoft.Json.JsonIgnoreAttribute")


class Serialisation(NamedTuple):
    call: CallAt
    member: str
    roots: list[TypeSig]
    is_whole: bool
    """Whether `roots` are all the types that it can be given."""


class Serialisers:
    def __init__(
        self, build: Build, models: Models, values: DataFlow, image: ImageContents, adviser: Adviser
    ) -> None:
        self._build, self._models, self._values, self._image, self._adviser = (
            build,
            models,
            values,
            image,
            adviser,
        )

    def among(self, calls: Iterable[CallAt]) -> Serialisation | None:
        for call in calls:
            parameters, member = call.callee.signature.parameters, f"{call.owner}::{call.callee.name}"
            if _SERIALISER.fullmatch(member) and not any(
                re.search("JsonTypeInfo|JsonSerializerContext", type_name(each)) for each in parameters
            ):
                found = [
                    sig for each in call.callee.arguments for sig in self._values.types(call.method, each)
                ]
                given = zip(parameters[::-1], self._values.arguments(call)[::-1], strict=False)
                # Serialize<object>(value) goes by the value too.
                holders = (OBJECT, NamedType("System.Type"), *parameters[: len(found)])
                for sig, values in given if found in ([], [OBJECT]) else ():
                    found = [*self._values.shown_types(values)] if sig in holders else found
                roots = sorted(filter(None, found), key=full_type_name)
                return Serialisation(
                    call, member, roots, bool(found) and None not in found and OBJECT not in found
                )
        return None

    def failure(
        self, use: Serialisation, executed: Executed, custom: bool, switches: Sequence[SwitchDifference]
    ) -> Failure | None:
        """`custom` says whether code ran that may serialise a type in reflection's place."""
        is_json = re.fullmatch(_JSON, use.member)
        if is_json and not executed.has_type(_RESOLVER):
            return None
        is_off = any(each.name == _REFLECTION_SWITCH and each.image == "false" for each in switches)
        if is_json and is_off and not any(call.owner == _RESOLVER for call in self._values.named(".ctor")):
            return Failure(
                FindingKind.UNSUPPORTED,
                use.member,
                "Serialising by reflection is switched off in the build, so it throws.",
            )
        lost = [self._lost(self._innermost(each), use, executed) for each in use.roots]
        if custom or not use.is_whole or not all(lost):
            return None
        first, reason = lost[0][0], "The serialiser does not find it, so data is lost or it throws."
        return Failure(
            FindingKind.NOT_REFLECTABLE,
            f"{full_type_name(self._models.sig_of(first.owner))}::{first.name}",
            reason,
        )

    def _innermost(self, sig: TypeSig) -> TypeSig:
        while isinstance(sig, ArrayType | GenericInstance) and self._models.own(sig) is None:
            sig = sig.element if isinstance(sig, ArrayType) else sig.arguments[-1]
        return sig

    def _lost(self, sig: TypeSig, use: Serialisation, executed: Executed) -> list[Member]:
        """Return the properties that ran, and that the image hides. Only writing JSON needs every one."""
        members = [
            each
            for each in self._models.members(sig)
            if each.kind == "property" and each.is_public and not each.is_static
        ]
        missing = [each for each in members if self._image.has_metadata(each.owner, each) is False]
        writes = re.fullmatch(f"{_JSON}|{_NEWTONSOFT}", use.member) and use.call.callee.name.startswith(
            "Serialize"
        )
        if len(missing) < len(members) and (not writes or any(map(_has_ignored, missing))):
            return []
        return [
            each
            for each in missing
            if any(executed.method(one.assembly.identity(one.rid)) for one in each.methods) or not writes
        ]

    def is_custom(self, owners: Iterable[str]) -> bool:
        """Return whether any of some types of the user's is a converter or the like."""
        found = (self._models.own(NamedType(name)) for name in owners)
        return any(
            _TAKES_OVER.search(above.name)
            for each in found
            if each
            for above in self._models.resolver.supertypes(each)
        )

    def remedy(self, use: Serialisation) -> Remedy | None:
        if re.fullmatch(_BINDER, use.member):
            # The generator comes with the package, or with the framework.
            entry = self._build.inputs.entry("Microsoft.Extensions.Configuration.Binder")
            is_generated = use.is_whole and (entry.package or "").lower() == entry.name.lower()
            code = "<EnableConfigurationBindingGenerator>true</EnableConfigurationBindingGenerator>"
            return (
                Remedy("Let the binder's generator do it, with this in the project.", code)
                if is_generated
                else None
            )
        if not re.fullmatch(f"{_JSON}|{_NEWTONSOFT}", use.member):
            return None
        verb = "Declare" if re.fullmatch(_JSON, use.member) else "Move to System.Text.Json: declare"
        if not use.is_whole or not all(map(self._adviser.can_write, use.roots)):
            return Remedy(
                f"{verb} a JsonSerializerContext for the types, which need names, and pass it to the call."
            )
        lines = [
            f"[System.Text.Json.Serialization.JsonSerializable(typeof({csharp(each)}))]" for each in use.roots
        ]
        name = "".join(re.findall(r"[^\W_]+", type_name(use.roots[0]))) + "Json"
        lines.append(f"partial class {name} : System.Text.Json.Serialization.JsonSerializerContext;")
        return Remedy(
            f"{verb} this context, and make {name}.Default the TypeInfoResolver of the call's options.",
            "\n".join(lines),
        )

    def keep(self, use: Serialisation, kinds: set[FindingKind]) -> list[Advice | None]:
        """Return what keeps the whole model. None is something that cannot be kept."""
        types = self._models.closure(use.roots)
        parts = [
            part
            for each in types
            for part in (
                *([each.element] if isinstance(each, ArrayType) else getattr(each, "arguments", ())),
                each,
            )
        ]
        made = (
            each.methods[0]
            for sig in types
            for each in self._models.members(sig)
            if each.kind == "constructor"
        )
        parts += [sig for each in made for sig in each.assembly.signature(each.rid).parameters]
        # System.Text.Json makes a converter for each value type, from classes that no descriptor should name.
        needs_code = (
            not self._build.trimmed
            and re.fullmatch(_JSON, use.member)
            and any(map(self._models.is_value_type, parts))
        )
        if needs_code or not use.is_whole or FindingKind.UNSUPPORTED in kinds or not types:
            return [None]
        return [advice for each in types for advice in self._adviser.whole(each)]


def _has_ignored(member: Member) -> bool:
    assembly = member.owner.assembly
    names = assembly.metadata.names(Table.Property)
    tokens = (token for name in _IGNORES for token in assembly.attributed(name).tolist())
    return any(token >> 24 == Table.Property and names[token & RID_MASK] == member.name for token in tokens)
