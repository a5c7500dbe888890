"""Feature switches that differ between the JIT's run and the image, and the code that they turn off."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from ilfate.base.files import DiskFile
from ilfate.formats.ecma335.il import Instruction
from ilfate.formats.ecma335.opcodes import Operand
from ilfate.formats.host_config import RUNTIME_CONFIG, RuntimeConfig, read_host_file
from ilfate.jit.trace import Trace
from ilfate.managed.matching import MethodKey
from ilfate.managed.resolution import Definition
from ilfate.queries.check.results import SwitchDifference
from ilfate.queries.mentions import mention_of

_GIVEN_CONFIGURATION = re.compile(r'--runtimeconfig "?(.+?\.json)')
# It is always off for the compiler, and the JIT's runtime has no such setting.
_COMPILER_ONLY = "System.Diagnostics.Debugger.IsSupported"
_DEFAULTS = dict.fromkeys(
    (
        "System.Runtime.CompilerServices.RuntimeFeature.IsDynamicCodeSupported",
        "System.Text.Json.JsonSerializer.IsReflectionEnabledByDefault",
        "System.Diagnostics.Tracing.EventSource.IsSupported",
        "System.ComponentModel.DefaultValueAttribute.IsSupported",
        "System.StartupHookProvider.IsSupported",
    ),
    "true",
) | dict.fromkeys(
    (
        "System.Globalization.Invariant",
        "System.Resources.UseSystemResourceKeys",
        "System.Text.Encoding.EnableUnsafeUTF7Encoding",
        "System.Threading.Thread.EnableAutoreleasePool",
        "System.Net.Security.UseManagedNtlm",
    ),
    "false",
)
_BRANCHES = (Operand.BRANCH, Operand.SHORT_BRANCH)


def jit_switches(trace: Trace) -> dict[str, str] | None:
    """Return what the traced program's runtimeconfig.json sets, if that file is at hand."""
    files = [
        Path(module.file.file.path) for module in trace.modules if not module.is_framework and module.file
    ]
    places = [file.with_suffix(RUNTIME_CONFIG) for file in files]
    # A test host is told to use the configuration of the tests.
    if given := _GIVEN_CONFIGURATION.search(trace.command_line or ""):
        places.sort(key=lambda place: not given[1].endswith(place.name))
    file = next((DiskFile(place) for place in places if place.is_file()), None)
    if file is None:
        return None
    settings = read_host_file(file.text(), file.label, RuntimeConfig).runtime_options.config_properties
    return {name: str(value).lower() for name, value in settings.items()}


def differences(jit: Mapping[str, str], image: Mapping[str, str]) -> list[SwitchDifference]:
    found = []
    for name in sorted((image.keys() | (jit.keys() & _DEFAULTS)) - {_COMPILER_ONLY, "TrimMode"}):
        default = _DEFAULTS.get(name)
        if (ours := jit.get(name, default)) != (theirs := image.get(name, default)):
            found.append(SwitchDifference(name, ours, theirs))
    return sorted(found, key=lambda switch: switch.jit is None)


def guarded_calls(method: Definition, switches: Iterable[SwitchDifference]) -> dict[MethodKey, str]:
    """Return each callee that a method reaches only while one of these switches is not as in the image."""
    assembly = method.assembly
    if (body := assembly.body(method.rid)) is None:
        return {}
    code = body.instructions()
    calls = (each for each in code if each.opcode.operand is Operand.METHOD)
    callees = {
        each.operand: m.key for each in calls if (m := mention_of(assembly, each.opcode, each.operand))
    }
    guarded: dict[MethodKey, str] = {}
    for switch in switches:
        getters = {token for token, callee in callees.items() if _reads(callee, switch.name)}
        if getters and switch.image in ("true", "false"):
            known = dict.fromkeys(getters, switch.image == "true")
            handlers = [clause.handler_offset for clause in body.clauses]
            live = {callees.get(each.operand) for each in _reachable(code, [0, *handlers], known.get)}
            guarded |= {callee: switch.name for callee in callees.values() if callee not in live}
    return guarded


def _reads(callee: MethodKey, switch: str) -> bool:
    """A switch is named after its property."""
    owner = re.split(r"[.+]", callee.type)[-1]
    name = callee.name.removeprefix("get_").replace("IsDynamicCodeCompiled", "IsDynamicCodeSupported")
    return f".{switch}".endswith(f".{owner}.{name}")


def _reachable(
    code: list[Instruction], starts: list[int], result_of: Callable[[int], bool | None]
) -> Iterator[Instruction]:
    """Yield the calls that remain once some calls' results are constants."""
    positions = {instruction.offset: position for position, instruction in enumerate(code)}
    seen: set[int] = set()
    while starts:
        position, value = positions.get(starts.pop(), len(code)), None
        while position < len(code) and position not in seen:
            seen.add(position)
            instruction, name = code[position], code[position].opcode.name
            taken = value == name.startswith("brtrue") if name.startswith(("brtrue", "brfalse")) else None
            taken = None if value is None else taken
            if instruction.opcode.operand in _BRANCHES and taken is not False:
                starts.append(instruction.operand)
            starts += instruction.switch_targets
            if instruction.opcode.operand is Operand.METHOD:
                yield instruction
                value = result_of(instruction.operand)
            else:
                value = _carried(value, code, position)
            position = position + 1 if instruction.opcode.falls_through and not taken else len(code)


def _carried(value: bool | None, code: list[Instruction], position: int) -> bool | None:
    """Debug code negates a condition by comparing it with zero, and passes it through a local."""
    if value is None:
        return None
    before, this = code[position - 1], code[position]
    name = this.opcode.name
    if name == "ceq" and before.opcode.name == "ldc.i4.0":
        return not value
    following = code[position + 1 : position + 2]
    negates = name == "ldc.i4.0" and [each.opcode.name for each in following] == ["ceq"]
    stores = name.startswith("stloc") and [(each.opcode.name, each.operand) for each in following] == [
        (f"ld{name[2:]}", this.operand)
    ]
    reloads = name.startswith("ldloc") and before.opcode.name.startswith("stloc")
    return value if negates or stores or reloads else None
