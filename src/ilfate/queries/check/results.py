"""The values that a check returns."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from html import escape

from msgspec import Struct

from ilfate.base.answers import Answer, LibraryOnly, published
from ilfate.build import BuildInfo
from ilfate.formats.signatures import GenericInstance, NamedType, TypeSig
from ilfate.managed.display import full_type_name, method_name
from ilfate.managed.identity import MethodIdentity, NamesMethod

ROOT_DESCRIPTOR, RUNTIME_DIRECTIVES = "TrimmerRootDescriptor", "RdXmlFile"
_LAYOUTS = {
    ROOT_DESCRIPTOR: ("<linker>", '<assembly fullname="{}">', "</assembly>", "</linker>"),
    RUNTIME_DIRECTIVES: (
        "<Directives><Application>",
        '<Assembly Name="{}">',
        "</Assembly>",
        "</Application></Directives>",
    ),
}


class FindingKind(StrEnum):
    """What the image lacks."""

    TRIMMED = "trimmed"
    INSTANTIATION = "missing_instantiation"
    NOT_REFLECTABLE = "not_reflectable"


class CheckVerdict(StrEnum):
    PASSED = "passed"
    BROKEN = "broken"
    """Something ran that cannot run in the image."""
    UNPROVEN = "unproven"
    """Nothing was found, but the check did not cover the run."""


class Excuse(StrEnum):
    """Why a method that the image lacks is no fault."""

    TESTS = "tests"
    """Only an assembly that the image never saw led to it."""
    SWITCH = "feature_switch"
    OTHER_IL = "other_il"
    """The call is only in the JIT build, as those of `Debug.Assert` are."""
    NOT_CALLED = "not_called"
    """The compiler saw its callers, and found that they do not call it in the image."""


class Call(Struct, NamesMethod, frozen=True):
    """A method as it ran. `System.__Canon` stands for any reference type."""

    identity: LibraryOnly[MethodIdentity]
    type_arguments: tuple[TypeSig, ...]
    known_arguments: LibraryOnly[tuple[TypeSig, ...]]
    """The method's own type arguments, if the trace has them."""

    @published
    def method(self) -> str:
        return method_name(self.identity, self.type_arguments, self.known_arguments)

    @published
    def method_arguments(self) -> tuple[TypeSig, ...] | None:
        return self.known_arguments or (None if self.identity.generic_arity else ())

    def __str__(self) -> str:
        return self.method

    @property
    def owner(self) -> TypeSig:
        named = NamedType(self.identity.type, self.identity.assembly)
        return GenericInstance(named, self.type_arguments) if self.type_arguments else named

    @property
    def owner_name(self) -> str:
        return full_type_name(self.owner)


class Advice(Struct, frozen=True):
    """Two ways to keep something. Either is enough."""

    attribute: str | None
    """A `DynamicDependency` in C#. None where that cannot name it."""
    place: MethodIdentity | None
    """A method of the image to put the attribute on."""
    item: str
    """The project item for the file of `descriptor`: `TrimmerRootDescriptor` or `RdXmlFile`."""
    assembly: LibraryOnly[str]
    element: LibraryOnly[str]
    """The XML that goes inside the assembly's element."""
    helper: str | None = None
    """A method that `attribute` names, to be added beside `place`."""

    @published
    def descriptor(self) -> str:
        """A whole file that keeps just this."""
        return _descriptors([self])[self.item]


class Finding(Call, frozen=True):
    """One method, or one instantiation of a type, that ran and cannot run in the image."""

    kind: FindingKind
    subject: str
    methods: tuple[Call, ...]
    """The method, or each method of the instantiation that ran. The finding names the first."""
    caller: Call | None
    """The nearest frame outside the framework, when that was first called."""
    by_reflection: bool
    stack: tuple[str | None, ...]
    """All frames, nearest first. None is one that the trace does not name."""
    follows: Call | None
    """A method of another finding that leads to this one."""
    available: tuple[str, ...] | None
    """The instantiations that the image does have, where its mstat lists them."""
    advice: Advice | None
    shares_advice: LibraryOnly[bool]
    """Whether it is a lambda or the like, which is kept with the method that it follows."""
    trace: str


class Excused(Call, frozen=True):
    """A method that ran and that the image lacks, but would not need."""

    kind: FindingKind
    reason: Excuse
    switch: str | None
    caller: Call | None


class SwitchDifference(Struct, frozen=True):
    """`jit` is None where the JIT build does not set it, and its default is not known."""

    name: str
    jit: str | None
    image: str | None


class Checked(Struct, frozen=True):
    """Methods are counted by definition, and only the application's."""

    traces: tuple[str, ...]
    methods: int
    instantiations: int
    reflection_calls: int


class CheckResult(Answer, frozen=True):
    command = "check"
    build: BuildInfo
    checked: Checked
    findings: tuple[Finding, ...]
    unseen_assemblies: tuple[str, ...]
    only_from_unseen: tuple[Excused, ...]
    not_needed: tuple[Excused, ...]
    switches: tuple[SwitchDifference, ...] | None
    """None if the switches of either side are not at hand."""
    unmatched: tuple[MethodIdentity, ...]
    """They ran, and the compiler's input has no such method."""
    undecided: tuple[MethodIdentity, ...]
    """They ran and have no body, and the build's files cannot say whether they were inlined or trimmed."""
    gaps: tuple[str, ...]
    """What these traces and this build's files kept from being checked."""
    uncovered: tuple[str, ...]
    """Those of the gaps that keep the check from passing."""
    cannot_show: tuple[str, ...] = (
        "code that this run did not reach",
        "reflection on fields, and types or members that are only looked up or listed",
        "reflection that calls a method which had run before, or makes a delegate of one that has code",
        "what the framework needs for itself",
    )

    @published
    def verdict(self) -> CheckVerdict:
        if self.findings:
            return CheckVerdict.BROKEN
        return CheckVerdict.UNPROVEN if self.uncovered else CheckVerdict.PASSED

    @published
    def passed(self) -> bool:
        return self.verdict is CheckVerdict.PASSED

    @published
    def descriptors(self) -> Mapping[str, str]:
        """For each kind of project item, the text of one file that keeps all that was found."""
        return _descriptors(finding.advice for finding in self.findings if finding.advice)


def _descriptors(advice: Iterable[Advice]) -> dict[str, str]:
    grouped: dict[str, dict[str, dict[str, None]]] = {}
    for each in advice:
        grouped.setdefault(each.item, {}).setdefault(each.assembly, {})[each.element] = None
    files = {}
    for item, assemblies in grouped.items():
        head, opening, closing, tail = _LAYOUTS[item]
        lines = [head]
        for name, elements in assemblies.items():
            lines += [f"  {opening.format(escape(name))}", *(f"    {e}" for e in elements), f"  {closing}"]
        files[item] = "\n".join([*lines, tail, ""])
    return files
