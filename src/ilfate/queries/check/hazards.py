"""The calls that the compiler warned about, or that are known not to work in this kind of build."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ilfate.base.stages import stage
from ilfate.build import Build
from ilfate.formats.ecma335.schema import RID_MASK, Table, make_token
from ilfate.managed.assembly import Assembly
from ilfate.managed.resolution import Definition
from ilfate.queries.check.values import DataFlow
from ilfate.queries.warnings.meanings import Meaning
from ilfate.queries.warnings.origins import SUPPRESSED, CallAt, Warned, calls_in, calls_of

_ANALYSIS = "System.Diagnostics.CodeAnalysis."
_REQUIRES = {
    "RequiresUnreferencedCode": "IL2026",
    "RequiresDynamicCode": "IL3050",
    "RequiresAssemblyFiles": "IL3002",
}
_REFLECTION = r"System\.Reflection\."


class Unsupported(NamedTuple):
    """Members, as `Type::Name`, that Native AOT lacks. Those that `throw` always do, before this release."""

    members: str
    meaning: Meaning
    throws_before: int = 0


_NO_LOADING = Meaning(
    "Native AOT cannot load an assembly, so it throws.", "Reference the assembly, and call it directly."
)
_NO_CODE = Meaning(
    "Native AOT cannot make code at run time, so it throws.",
    "Write or generate the code, or guard it with RuntimeFeature.IsDynamicCodeSupported.",
)
_NO_IL = Meaning(
    "An image has neither IL nor tokens, so it throws.",
    "Work this out when building, with a source generator.",
)
_ALWAYS = 99
_UNSUPPORTED = (
    Unsupported(
        _REFLECTION + "Assembly::GetCallingAssembly",
        Meaning(
            "Native AOT does not know the calling assembly, so it throws.",
            "Pass typeof(T).Assembly as an argument.",
        ),
        11,
    ),
    Unsupported(
        _REFLECTION
        + r"Assembly::(Unsafe)?Load(From|File)|.*\.AssemblyLoadContext::LoadFrom(AssemblyPath|Stream)",
        _NO_LOADING,
        _ALWAYS,
    ),
    Unsupported(
        _REFLECTION
        + r"(Emit\.DynamicMethod::\.ctor|Emit\.AssemblyBuilder::DefineDynamicAssembly|DispatchProxy::Create)",
        _NO_CODE,
        _ALWAYS,
    ),
    Unsupported(
        _REFLECTION + r"(MethodBase::GetMethodBody|Module::Resolve\w+|MemberInfo::get_MetadataToken)",
        _NO_IL,
        _ALWAYS,
    ),
    Unsupported(
        _REFLECTION + "Assembly::GetReferencedAssemblies",
        Meaning(
            "An image keeps no references between assemblies, so it throws.", "List the assemblies in code."
        ),
        _ALWAYS,
    ),
    Unsupported(
        _REFLECTION + "Assembly::get_(Escaped)?CodeBase",
        Meaning("Assemblies have no files here, so it throws.", "Use AppContext.BaseDirectory."),
        _ALWAYS,
    ),
    Unsupported(
        r"System\.Diagnostics\.StackFrame::GetMethod|System\.Exception::get_TargetSite",
        Meaning(
            "It is null unless the method has reflection metadata.",
            "Use DiagnosticMethodInfo.Create, or [CallerMemberName].",
        ),
    ),
    Unsupported(
        r"System\.Diagnostics\.StackFrame::GetFile(Name|LineNumber|ColumnNumber)",
        Meaning(
            "A frame has no source position, so it is empty.", "Use [CallerFilePath] and [CallerLineNumber]."
        ),
    ),
    Unsupported(
        r"System\.Runtime\.InteropServices\.Marshal::OffsetOf",
        Meaning("The struct may have no marshalling data, and then it throws.", "Use OffsetOf<T>."),
    ),
    # .NET 10's compiler does not warn of this one.
    Unsupported(
        r"System\.Array::CreateInstance",
        Meaning("It throws for an array of a value type that has no code.", "Write 'new T[length]'."),
    ),
    Unsupported(
        r"System\.Type::GetInterfaceMap",
        Meaning("It throws for methods without metadata.", "Call through the interface."),
    ),
)
# What stops working, with no warning, where a feature switch is off.
_SWITCHED = {
    "System.Diagnostics.Tracing.EventSource.IsSupported": Unsupported(
        r"System\.Diagnostics\.Tracing\.EventListener::EnableEvents",
        Meaning("Events are switched off in the build, so none arrives.", "Set EventSourceSupport=true."),
    ),
    "System.ComponentModel.DefaultValueAttribute.IsSupported": Unsupported(
        r"System\.ComponentModel\.DefaultValueAttribute::get_Value",
        Meaning("It throws for [DefaultValue(typeof(T), text)].", "Give the attribute the value itself."),
    ),
}
_BY_NAME = Unsupported(
    _REFLECTION + r"Assembly::Load|System\.AppDomain::Load",
    Meaning(
        "An assembly that only a string names may be gone.",
        "Use typeof(T).Assembly, or add a TrimmerRootAssembly.",
    ),
)
_LOCATION = Unsupported(
    _REFLECTION + "Assembly::get_Location",
    Meaning("Assemblies have no files here, so it is empty.", "Use AppContext.BaseDirectory."),
)


class Hazard(NamedTuple):
    method: Definition
    call: CallAt | None
    """None for a warning that is about no one call."""
    code: str | None
    known: Unsupported | None = None
    message: str = ""


class Hazards:
    def __init__(self, build: Build, warned: Sequence[Warned] | None) -> None:
        self._build, self._is_complete = build, warned is not None
        self._table = (
            (_BY_NAME,) * bool(build.trimmed) if build.manifest.deployment else (*_UNSUPPORTED, _BY_NAME)
        )
        self._table += (_LOCATION,) * (warned is None and not build.manifest.deployment)
        switches = build.switches or {}
        self._table += tuple(row for name, row in _SWITCHED.items() if switches.get(name) == "false")
        self._warned: dict[Definition, list[Warned]] = {}
        for each in warned or ():
            for method in each.methods if not each.is_analysers else ():
                self._warned.setdefault(method, []).append(each)
        self.unresolved: set[str] = set()
        """Where the build kept no warnings: the assemblies whose annotations are not at hand."""

    def of(self, method: Definition, values: DataFlow) -> Iterator[Hazard]:
        for each in self._warned.get(method, ()):
            calls: Sequence[CallAt | None] = calls_of(each, method) or [None]
            yield from (Hazard(method, call, each.logged.code, None, each.logged.message) for call in calls)
        excuses = (SUPPRESSED, *(f"{_ANALYSIS}{name}Attribute" for name in _REQUIRES))
        is_excused = any(_bears(method, name) for name in excuses)
        for call in calls_in(method):
            member = f"{call.owner}::{call.callee.name}"
            known = next((row for row in self._table if re.fullmatch(row.members, member)), None)
            if known and (known.throws_before or not (is_excused or call.callee.arguments)):
                yield Hazard(method, call, None, known)
            elif not (self._is_complete or is_excused) and (code := self._annotated(call, values)):
                yield Hazard(method, call, code)

    def _annotated(self, call: CallAt, values: DataFlow) -> str | None:
        """Stand in for the compiler: any annotated member counts, unless all its types come from `typeof`."""
        callee = self._build.inputs.resolver.method(call.method.assembly, call.token)
        if callee is None:
            named = call.method.assembly.decoder.method(call.token).owner
            home = getattr(named, "assembly", None)
            self.unresolved.update([home] if home and self._build.inputs.assembly(home) is None else ())
            return None
        for name, code in _REQUIRES.items():
            if (code == "IL2026" or not self._build.trimmed) and _bears(
                callee, f"{_ANALYSIS}{name}Attribute"
            ):
                return code
        flow = values.flow(call.method)
        operands = flow.operands[call.offset]
        for number in _annotated_parameters(callee.assembly).get(callee.rid, ()):
            place = number + len(operands) - len(call.callee.signature.parameters) - 1
            sources = [flow.code.get(each) for each in operands[place]] if 0 <= place < len(operands) else []
            names = [
                each
                and each.opcode.name == "call"
                and CallAt(call.method, each.offset, each.operand).callee.name
                for each in sources
            ]
            is_passed_on = call.method.rid in _annotated_parameters(call.method.assembly)
            if any(name != "GetTypeFromHandle" for name in names) and not is_passed_on:
                return "IL2072"
        return None


def _bears(method: Definition, attribute: str) -> bool:
    """It may be on the method or on its type."""
    tokens = _attributed(method.assembly, attribute)
    return (
        make_token(Table.MethodDef, method.rid) in tokens
        or make_token(Table.TypeDef, method.owner.rid) in tokens
    )


@stage
def _attributed(assembly: Assembly, attribute: str) -> set[int]:
    return set(assembly.attributed(attribute).tolist())


@stage
def _annotated_parameters(assembly: Assembly) -> dict[int, list[int]]:
    """Return, for each method, the numbers of its parameters that say what is reflected on. 0 is `this`."""
    metadata, found = assembly.metadata, dict[int, list[int]]()
    owners = metadata.owners(Table.MethodDef, "ParamList")
    for token in _attributed(assembly, f"{_ANALYSIS}DynamicallyAccessedMembersAttribute"):
        rid = token & RID_MASK
        if token >> 24 == Table.MethodDef:
            found.setdefault(rid, []).append(0)
        elif token >> 24 == Table.Param and (number := metadata.cells(Table.Param, "Sequence")[rid]):
            found.setdefault(owners.item(rid), []).append(number)
    return found
