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
from ilfate.managed.positions import HasPosition, Place
from ilfate.managed.source_lines import SourcePosition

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
    MISSING_DATA = "missing_data"
    """An array type, or the marshalling data of a struct."""
    UNSUPPORTED = "unsupported"


class CheckVerdict(StrEnum):
    PASSED = "passed"
    BROKEN = "broken"
    """Something ran that cannot run in the image."""
    UNPROVEN = "unproven"
    """Nothing was found, but something ran that may not work, or the check did not cover the run."""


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
    """Two ways to keep something: attributes, or files. Either is enough."""

    attribute: str | None
    """One `DynamicDependency` on each line. None where those cannot do it."""
    place: MethodIdentity | None
    """A method of the user's to put them on."""
    elements: LibraryOnly[tuple[tuple[str, str, str], ...]]
    """A project item, an assembly, and XML that goes inside that assembly's element."""
    helper: str | None = None
    """Methods that `attribute` names, to be added beside `place`."""

    @published
    def item(self) -> str:
        """The project item for `descriptor`: `TrimmerRootDescriptor` or `RdXmlFile`."""
        return self.elements[0][0]

    @published
    def descriptor(self) -> str:
        """A whole file. Where a finding needs both kinds, only the result's `descriptors` has the other."""
        return _descriptors([self])[self.item]


class Remedy(Struct, frozen=True):
    """The change that removes a cause, where `Advice` only keeps what it needs."""

    text: str
    code: str | None = None


class Site(Place, frozen=True):
    lines: tuple[int, ...] = ()
    """The candidates, where `line` is null because several calls fit."""


class Finding(Call, frozen=True):
    """One cause for which something that ran cannot run in the image."""

    kind: FindingKind
    subject: str
    """The method, type or feature that is missing."""
    methods: tuple[Call, ...]
    """Each method that it affects. The finding names the first."""
    caller: Call | None
    """The nearest frame outside the framework, when that was first called."""
    by_reflection: bool
    """Whether reflection made the call."""
    stack: tuple[str | None, ...]
    """All frames, nearest first. None is one that the trace does not name."""
    follows: Call | None
    """A method of another finding that leads to this one."""
    available: tuple[str, ...] | None
    """The instantiations that the image does have, where its mstat lists them."""
    advice: Advice | None
    """How to keep what is missing. None where that could not work."""
    trace: str
    """The one in which it was seen."""
    site: Site | None = None
    """The user's own line that causes it."""
    reason: str | None = None
    """What goes wrong, where `kind` does not say all."""
    remedy: Remedy | None = None
    """The change that removes the cause."""
    key: str = ""
    """What a baseline knows it by."""
    new: bool | None = None
    """Whether the baseline lacks it. None without a baseline."""

    @published
    def file(self) -> str | None:
        return self.site.file if self.site else None

    @published
    def line(self) -> int | None:
        return self.site.line if self.site else None


class Risk(Struct, HasPosition, frozen=True):
    """Calls that ran and may not work, under the user's line that led to them."""

    site: Site | None
    uses: str
    """What that line calls."""
    codes: tuple[str, ...]
    """Those of the compiler's warnings."""
    risk: str
    """What can go wrong."""
    fix: str
    """What removes the risk."""
    key: str
    """What a baseline knows it by."""
    new: bool | None = None
    """Whether the baseline lacks it. None without a baseline."""

    @property
    def position(self) -> SourcePosition | None:
        return self.site.position if self.site else None


class PublishedRun(Struct, frozen=True):
    """The published program beside the JIT build, with the same arguments."""

    program: str
    """The published file that was run."""
    status: int | None
    """None if it did not end."""
    jit_status: int
    """The exit status of the ordinary build."""
    agrees: bool | None
    """None if the outputs differ only in times, ids or paths, or if a run did not end by itself."""
    difference: str | None
    """How the two runs differ."""
    errors: str | None
    """What it wrote to stderr, symbolicated, unless it agreed."""


class Excused(Call, frozen=True):
    """A method that ran and that the image lacks, but would not need."""

    kind: FindingKind
    reason: Excuse
    switch: str | None
    """The feature switch that guards it."""
    caller: Call | None


class SwitchDifference(Struct, frozen=True):
    """`jit` is None where the JIT build does not set it, and its default is not known."""

    name: str
    jit: str | None
    """Its value in the traced run."""
    image: str | None
    """Its value in the published build."""


class Checked(Struct, frozen=True):
    """Methods are counted by definition, and only the application's."""

    traces: tuple[str, ...]
    methods: int
    instantiations: int
    reflection_calls: int
    """How many of them reflection called."""


class CheckResult(Answer, frozen=True):
    command = "check"
    build: BuildInfo
    checked: Checked
    """How much the traces covered."""
    findings: tuple[Finding, ...]
    """What ran, and cannot run when published."""
    unseen_assemblies: tuple[str, ...]
    """Those that ran and were not published, such as the tests."""
    only_from_unseen: tuple[Excused, ...]
    """Missing methods that only those assemblies called."""
    not_needed: tuple[Excused, ...]
    """Missing methods behind a feature switch, or that only the Debug build calls."""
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
        "reflection whose warning its author has suppressed in the source",
    )
    """What no check can tell."""
    risks: tuple[Risk, ...] = ()
    """Calls that ran and may not work. They make the verdict `unproven`."""
    published_run: PublishedRun | None = None
    """None without `--run-published`."""

    @published
    def verdict(self) -> CheckVerdict:
        """What a baseline accepts does not count."""
        run = self.published_run
        if any(each.new is not False for each in self.findings) or (run and run.agrees is False):
            return CheckVerdict.BROKEN
        is_open = bool(self.uncovered) or any(each.new is not False for each in self.risks)
        return CheckVerdict.UNPROVEN if is_open and not (run and run.agrees) else CheckVerdict.PASSED

    @published
    def keys(self) -> tuple[str, ...]:
        """What a baseline knows the findings and risks by."""
        return tuple(each.key for listed in (self.findings, self.risks) for each in listed)

    @published
    def passed(self) -> bool:
        return self.verdict is CheckVerdict.PASSED

    @published
    def descriptors(self) -> Mapping[str, str]:
        """For each kind of project item, the text of one file. Together they keep all that can be kept."""
        return _descriptors(finding.advice for finding in self.findings if finding.advice)


def _descriptors(advice: Iterable[Advice]) -> dict[str, str]:
    grouped: dict[str, dict[str, dict[str, None]]] = {}
    for each in advice:
        for item, assembly, element in each.elements:
            grouped.setdefault(item, {}).setdefault(assembly, {})[element] = None
    files = {}
    for item, assemblies in grouped.items():
        head, opening, closing, tail = _LAYOUTS[item]
        lines = [head]
        for name, elements in assemblies.items():
            lines += [f"  {opening.format(escape(name))}", *(f"    {e}" for e in elements), f"  {closing}"]
        files[item] = "\n".join([*lines, tail, ""])
    return files
