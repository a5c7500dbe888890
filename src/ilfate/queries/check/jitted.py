"""Each method of a run, with what the image lacks for it."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from ilfate.formats.signatures import CANON, NamedType, TypeSig, rewrite
from ilfate.index.model import Fate
from ilfate.jit.compilations import Compilation
from ilfate.jit.methods import TracedMethod
from ilfate.jit.trace import Trace
from ilfate.managed.assembly import Assembly
from ilfate.managed.matching import MethodKey, traced_key
from ilfate.managed.resolution import Definition
from ilfate.queries.check.image import ImageContents
from ilfate.queries.check.results import Call, FindingKind
from ilfate.queries.check.stacks import caller_of_reflection, is_invoked_by_reflection
from ilfate.queries.mentions import traced_definition
from ilfate.queries.runs import Provenance, TraceMatcher

# A file-local type has such a name too, but is the author's. The attributes are those that it embeds.
_GENERATED_TYPE = re.compile(
    r"(?:^|\+)<(?![^<>]*>F__)|^(?:System\.Runtime\.CompilerServices|Microsoft\.CodeAnalysis)\.\w+Attribute$"
)
# What each of these libraries creates by reflection, whether or not the runtime can make code.
_MADE_ALIKE: dict[str | None, str] = {
    "System.Text.Json": r"System\.Text\.Json\.Serialization\.Converters\.",
    "Microsoft.Extensions.Configuration.Binder": r"System\.Collections\.",
}


class Presence(Enum):
    """Whether the image has a method's code, in a body of its own or in any other form."""

    PRESENT = auto()
    TRIMMED = auto()
    OTHER_ARGUMENTS = auto()
    """Only for other generic arguments."""
    SOME_ARGUMENTS = auto()
    """For some generic arguments, and it is not known whether for these."""
    UNKNOWN = auto()
    UNMATCHED = auto()
    UNSEEN = auto()


_KINDS = {Presence.TRIMMED: FindingKind.TRIMMED, Presence.OTHER_ARGUMENTS: FindingKind.INSTANTIATION}


class LoadedTypes:
    """What a trace leaves out of a type's name, from the files of the assemblies that it loaded."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    @cached_property
    def _files(self) -> list[Assembly]:
        modules = sorted(self._trace.modules, key=lambda module: bool(module.is_framework))
        return [module.file for module in modules if module.file]

    def assembly_of(self, type_name: str) -> str | None:
        """Return the assembly that defines a type."""
        return next((file.name for file in self._files if type_name in file.type_rids), None)

    def completed(self, sig: TypeSig) -> TypeSig:
        """Return a generic method's argument with the enclosing types that the runtime leaves out.

        A name that several nested types bear stays as it is.
        """

        def complete(part: TypeSig) -> TypeSig:
            if not isinstance(part, NamedType) or "." in part.name or "+" in part.name:
                return part
            names = self._by_innermost.get(part.name, ())
            return NamedType(*names) if len(names) == 1 else part

        return rewrite(sig, complete)

    @cached_property
    def _by_innermost(self) -> dict[str, set[str]]:
        names: dict[str, set[str]] = {}
        for file in self._files:
            for name in file.type_rids:
                names.setdefault(name.rpartition("+")[2], set()).add(name)
        return names


@dataclass(eq=False)
class JittedMethod:
    """The first compilation of one instantiation."""

    compilation: Compilation
    provenance: Provenance
    types: LoadedTypes
    presence: Presence = Presence.PRESENT
    reflectable: bool | None = None
    """Asked only where reflection invoked it."""
    counterpart: Definition | None = None

    @cached_property
    def call(self) -> Call:
        compilation = self.compilation
        own = tuple(map(self.types.completed, compilation.method_arguments or ()))
        return Call(compilation.method, compilation.traced.type_arguments, own)

    @cached_property
    def key(self) -> MethodKey:
        return traced_key(self.call.identity)

    @property
    def is_generated(self) -> bool:
        """Whether the C# compiler made it up, so that no source names it."""
        return self.key.name.startswith("<") or _GENERATED_TYPE.search(self.key.type) is not None

    @cached_property
    def stack(self) -> tuple[TracedMethod | None, ...]:
        return self.compilation.callers

    @cached_property
    def invoked(self) -> bool:
        """Whether reflection called it. A static constructor merely runs beneath such a call."""
        return self.key.name != ".cctor" and is_invoked_by_reflection(self.stack)

    @cached_property
    def original(self) -> Definition | None:
        return traced_definition(self.compilation.traced)

    @property
    def il(self) -> Definition | None:
        return self.original or self.counterpart

    @property
    def is_generic(self) -> bool:
        return bool(self.call.type_arguments or self.call.identity.generic_arity)

    @property
    def lacks_arguments(self) -> bool:
        """Whether it is a generic method whose own type arguments the trace does not have."""
        return bool(self.call.identity.generic_arity) and not self.call.known_arguments

    @property
    def finding_kind(self) -> FindingKind | None:
        return _KINDS.get(self.presence, FindingKind.NOT_REFLECTABLE if self.reflectable is False else None)


def examine(
    compilation: Compilation, types: LoadedTypes, matcher: TraceMatcher, image: ImageContents
) -> JittedMethod | None:
    """Return None for the framework's methods, which the image has in another build, or not at all."""
    ran = JittedMethod(compilation, matcher.provenance(compilation.module), types)
    if compilation.traced.is_dynamic or not compilation.first:
        return None
    if ran.provenance is Provenance.FRAMEWORK:
        return _of_framework(ran, matcher, image)
    if ran.provenance is Provenance.UNSEEN:
        ran.presence = Presence.UNSEEN
        return ran
    methods = matcher.find(compilation.traced)
    ran.counterpart = matcher.definition(methods[0]) if methods else None
    if methods:
        ran.presence = _presence(ran, methods, image)
    else:
        has_il = matcher.build.inputs.assembly(ran.key.assembly or "") is not None
        ran.presence = Presence.UNMATCHED if has_il else Presence.UNKNOWN
    if ran.invoked and ran.presence is not Presence.UNMATCHED:
        # A made-up name may have another number in the image.
        named = matcher.catalog.identity(methods[0]) if methods else ran.call.identity
        ran.reflectable = image.is_reflectable(named, ran.il)
    return ran


def _presence(ran: JittedMethod, methods: list[int], image: ImageContents) -> Presence:
    fates = {image.fates[method] for method in methods}
    if fates == {Fate.TRIMMED}:
        return Presence.TRIMMED
    if fates <= {Fate.TRIMMED, Fate.ABSENT} and not image.was_reached(methods):
        return Presence.TRIMMED if image.is_unreachable(methods, invoked=ran.invoked) else Presence.UNKNOWN
    if not ran.is_generic or Fate.PREINITIALIZED in fates:
        return Presence.PRESENT
    found = image.has_instantiation(ran.call, methods, invoked=ran.invoked)
    if found and ran.lacks_arguments:
        # Code that is not shared is for value types only.
        found = None if ran.compilation.shared is not False or image.has_unshared_code(methods) else False
    return {True: Presence.PRESENT, False: Presence.OTHER_ARGUMENTS, None: Presence.SOME_ARGUMENTS}[found]


def _of_framework(ran: JittedMethod, matcher: TraceMatcher, image: ImageContents) -> JittedMethod | None:
    """Of the framework only that counts which reflection calls on the application's behalf.

    Where the framework reflects by itself, the image mostly takes another way.
    """
    traced = ran.compilation.traced
    is_unshared = bool({*traced.type_arguments, *(traced.method_arguments or ())} - {CANON})
    if not (is_unshared or matcher.build.trimmed) or not ran.invoked or not matcher.is_input(traced.module):
        return None
    creator = caller_of_reflection(ran.stack)
    is_direct = creator is not None and matcher.provenance(creator.module) is Provenance.APPLICATION
    is_alike = (
        creator and traced.name == ".ctor" and re.match(_MADE_ALIKE.get(creator.assembly, "$"), traced.type)
    )
    if not (is_direct or is_alike):
        return None
    if matcher.build.manifest.deployment:
        ran.presence = Presence.PRESENT if image.is_reflectable(ran.call.identity, None) else Presence.TRIMMED
    elif traced.method_arguments:
        found = image.has_framework_instantiation(ran.call)
        ran.presence = Presence.OTHER_ARGUMENTS if found is False else Presence.PRESENT
    elif image.has_type(ran.call) is False:
        ran.presence = Presence.OTHER_ARGUMENTS
    elif is_direct and traced.name == ".ctor":
        ran.reflectable = image.is_reflectable(ran.call.identity, None)
    return ran
