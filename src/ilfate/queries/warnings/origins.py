"""Which warnings a build has, and the method and the call that each is about."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PureWindowsPath
from typing import NamedTuple

from ilfate.base.errors import InputError
from ilfate.base.files import InputFile
from ilfate.base.stages import stage
from ilfate.build import Build
from ilfate.builds.manifest import Origin, Role
from ilfate.formats.build_log import LoggedWarning, read_warnings
from ilfate.formats.ecma335.decoder import MethodReference
from ilfate.formats.ecma335.opcodes import Operand
from ilfate.formats.ecma335.schema import RID_MASK, Table
from ilfate.formats.signatures import Signature, definition_of
from ilfate.managed.assembly import Assembly
from ilfate.managed.display import KEYWORDS, type_name
from ilfate.managed.resolution import Definition
from ilfate.managed.source_lines import SourcePosition
from ilfate.managed.type_patterns import split_outside_brackets
from ilfate.managed.xrefs import xrefs

SUMMARIES = ("IL2104", "IL3053")
SUPPRESSED = "System.Diagnostics.CodeAnalysis.UnconditionalSuppressMessageAttribute"
_CALLEE = re.compile(
    r"(?:Using member|[Cc]all to|passed to the parameter '\w+' of method|^) ?'([^']+\.[^']+)'"
)
_ARGUMENTS = re.compile(r"`[0-9]+|(?<=[^.<])<(?:[^<>]|<[^<>]*>)*>(?=[.\[&*]|$)")
_ACCESSOR = re.compile(r"(\w+)\.(get|set|init|add|remove)$")
_SHORT_NAMES = {keyword: name.removeprefix("System.") for name, keyword in KEYWORDS.items()}
_LINES_OF_A_STATEMENT = 20
_FILE_MEMBERS = {
    "get_Location": "IL3000",
    "get_CodeBase": "IL3000",
    "GetFile": "IL3001",
    "GetFiles": "IL3001",
}
_NEEDS_FILES = "System.Diagnostics.CodeAnalysis.RequiresAssemblyFilesAttribute"


class Warned(NamedTuple):
    """`methods` has more than one where the text fits several overloads, or is about a whole type."""

    logged: LoggedWarning
    methods: tuple[Definition, ...]
    is_analysers: bool = False
    """Whether only the C# analyser reported it, although the compiler or the trimmer saw that project."""

    @property
    def callee(self) -> str | None:
        """The member whose use is warned about, as the message has it."""
        found = _CALLEE.search(self.logged.message)
        return found[1] if found else None

    @property
    def position(self) -> SourcePosition | None:
        file, line = self.logged.file, self.logged.line
        return SourcePosition(file, line) if file and line else None


class CallAt(NamedTuple):
    method: Definition
    offset: int
    token: int

    @property
    def callee(self) -> MethodReference:
        return self.method.assembly.decoder.method(self.token)

    @property
    def owner(self) -> str:
        named = definition_of(self.callee.owner)[0]
        return named.name if named else ""

    @property
    def position(self) -> SourcePosition | None:
        return self.method.assembly.lines.at(self.method.rid, self.offset)


def calls_in(method: Definition) -> list[CallAt]:
    found = xrefs(method.assembly).of(method.rid)
    return [
        CallAt(method, each.il_offset, each.token) for each in found if each.opcode.operand is Operand.METHOD
    ]


def calls_of(warned: Warned, method: Definition) -> list[CallAt]:
    """Return the calls that a warning can be about."""
    names = {name for _, name in _readings(warned.callee or "")}
    named = [call for call in calls_in(method) if call.callee.name in names]
    return [call for call in named if call.position and call.position.line == warned.logged.line] or named


def warnings_of(build: Build | None, log: InputFile | None) -> list[Warned] | None:
    """Return each warning once; None if the build kept none, and no log is given."""
    if log is None and build and build.native.has(Role.WARNINGS):
        logged = list(
            read_warnings(bytes(build.manifest.files[Role.WARNINGS].buffer.view).decode(errors="replace"))
        )
    elif log is not None:
        logged = list(read_warnings(text := log.text()))
        if not logged and not re.search(r" -> |Build succeeded|\bsucceeded\b", text):
            raise InputError(
                log.label, "not the log of a build that succeeded", "give dotnet publish's output"
            )
    elif build and build.manifest.deployment and not build.trimmed:
        logged = []
    else:
        return None
    found = [each._replace(methods=_methods(build, each.logged) if build else ()) for each in _merged(logged)]
    deployment = build and build.manifest.deployment
    if build and deployment and deployment.form == "single_file":
        found = [each for each in found if each.logged.code not in ("IL3000", "IL3001", "IL3002")]
        found += _of_single_file(build)
    return found


def _merged(logged: Sequence[LoggedWarning]) -> Iterator[Warned]:
    """MSBuild repeats each at the end, and the analyser says what the tool says again."""
    distinct = list({each[:5]: each for each in logged}.values())
    tools = [each for each in distinct if each.member]
    lines: dict[tuple[str, str | None], list[int]] = {}
    for each in tools:
        lines.setdefault((each.code, each.file), []).append(each.line or 0)
    summed = " ".join(each.message for each in distinct if each.code in SUMMARIES)
    families = Counter(each.code[:4] for each in tools)
    for each in distinct:
        # The tool gives the line on which the statement starts.
        starts = () if each.member else lines.get((each.code, each.file), ())
        if not any(0 <= (each.line or 0) - start < _LINES_OF_A_STATEMENT for start in starts):
            was_seen = each.code < "IL3" or families["IL30"] > 0
            is_summed = f"'{PureWindowsPath(each.project or '').stem}'" in summed
            yield Warned(each, (), bool(tools and each.line and was_seen) and not (each.member or is_summed))


def _methods(build: Build, logged: LoggedWarning) -> tuple[Definition, ...]:
    inputs = build.inputs
    if logged.member is None:
        own = (inputs.assembly(each.name) for each in inputs.entries if each.origin is Origin.PROJECT)
        return tuple(
            Definition(assembly, rid)
            for assembly in (filter(None, own) if logged.file and logged.line else ())
            for rid in assembly.lines.methods_at(logged.file or "", logged.line or 0)
        )
    readings = [*_readings(logged.member), (_ARGUMENTS.sub("", logged.member), None)]
    # An assembly is mostly named after its namespace, and the others need not be opened.
    names = sorted(
        (each.name for each in inputs.entries), key=lambda name: not readings[0][0].startswith(name)
    )
    for assembly in filter(None, map(inputs.assembly, dict.fromkeys([*inputs.application, *names]))):
        for owner, name in readings:
            rids = [
                rid
                for each in _types(assembly).get(owner, ())
                for rid in assembly.methods_of(each)
                if name in (None, _ARGUMENTS.sub("", assembly.method_names[rid]))
            ]
            if rids:
                return tuple(Definition(assembly, rid) for rid in _overloads(assembly, rids, logged))
    return ()


def _readings(member: str) -> Iterator[tuple[str, str | None]]:
    """Yield each type and metadata name that a displayed member can be. Dots also separate nested types."""
    parts = _ARGUMENTS.sub("", member.partition("(")[0])
    parts = _ACCESSOR.sub(lambda found: f"{found[2].replace('init', 'set')}_{found[1]}", parts)
    for dot in reversed([found.start() for found in re.finditer(r"(?<!\.)\.", parts)]):
        owner, name = parts[:dot], parts[dot + 1 :]
        yield owner, name
        if name == owner.rpartition(".")[2]:
            yield from ((owner, special) for special in (".ctor", ".cctor"))
        if "(" not in member:
            yield owner, f"get_{name}"


@stage
def _types(assembly: Assembly) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for name, rid in assembly.type_rids.items():
        found.setdefault(re.sub(r"`[0-9]+", "", name).replace("+", "."), []).append(rid)
    return found


def _overloads(assembly: Assembly, rids: list[int], logged: LoggedWarning) -> list[int]:
    _, opened, listed = (logged.member or "").partition("(")
    wanted = _bare(split_outside_brackets(listed[:-1], ",") if listed[:-1] else ())

    def written(signature: Signature) -> list[str]:
        return _bare(type_name(each, signature.variables) for each in signature.parameters)

    for fits in (
        lambda rid: len(assembly.signature(rid).parameters) == len(wanted),
        lambda rid: written(assembly.identity(rid).signature or assembly.signature(rid)) == wanted,
        lambda rid: any(point.line == logged.line for point in assembly.lines.sequence_points(rid)),
    ):
        rids = (list(filter(fits, rids)) if opened and len(rids) > 1 else []) or rids
    return rids


def _bare(types: Iterable[str]) -> list[str]:
    names = (re.split(r"[.+ ]", re.split(r"[`<\[&*]", each.strip())[0])[-1] for each in types)
    return ["Nullable" if name.endswith("?") else _SHORT_NAMES.get(name, name) for name in names]


def _of_single_file(build: Build) -> Iterator[Warned]:
    """Only the C# analyser warns of these, and only in source that it has just compiled. The IL shows all."""
    for assembly in filter(None, map(build.inputs.assembly, build.inputs.application)):
        excused = {
            token & RID_MASK for name in (SUPPRESSED, _NEEDS_FILES) for token in _methods_with(assembly, name)
        }
        names = set(assembly.metadata.names(Table.MemberRef))
        for rid in range(1, assembly.method_count + 1) if names & _FILE_MEMBERS.keys() else ():
            for call in calls_in(Definition(assembly, rid)) if rid not in excused else ():
                if call.owner == "System.Reflection.Assembly" and (
                    code := _FILE_MEMBERS.get(call.callee.name)
                ):
                    member, at = re.sub("^get_", "", call.callee.name), call.position
                    text = f"'{call.owner}.{member}' has no file to name in a single-file app."
                    file, line = (at.file, at.line) if at else (None, None)
                    yield Warned(
                        LoggedWarning(code, text, str(assembly.identity(rid)), file, line, None),
                        (call.method,),
                    )


def _methods_with(assembly: Assembly, attribute: str) -> list[int]:
    return [token for token in assembly.attributed(attribute).tolist() if token >> 24 == Table.MethodDef]
