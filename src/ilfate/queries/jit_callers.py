"""The JIT's time, under the lines of the user's own code that caused it."""

import sys
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from msgspec import Struct

from ilfate.base.answers import LibraryOnly
from ilfate.base.errors import InputError
from ilfate.jit.code_map import StackFrame
from ilfate.jit.compilations import Compilation
from ilfate.jit.methods import NamesTracedMethod, TracedMethod, TracedModule
from ilfate.jit.summary import AssemblyShare, Share, time_of
from ilfate.jit.trace import UNTIMED, Trace

if TYPE_CHECKING:
    from ilfate.formats.readytorun.file import ReadyToRun
    from ilfate.managed.assembly import Assembly
    from ilfate.managed.source_lines import SourcePosition

CallerKind: TypeAlias = Literal["call", "entry", "background", "tracing", "elsewhere", "unknown"]

# The runtime records no more of a stack than this.
_MAX_FRAMES = 100
_GENERATED = (".g.cs", ".g.i.cs", ".generated.cs")


class CallerShare(Struct, NamesTracedMethod, frozen=True):
    kind: CallerKind
    """`call`: that line was running. `entry`: the method itself, which no other code of the user's called.

    The others have no method. They are the runtime's tiering thread, the start of the trace, stacks without
    code of the user's, and stacks that are cut short or lack names.
    """
    method: LibraryOnly[TracedMethod | None]
    file: str | None
    line: int | None
    last_line: int | None
    """Later than `line` if the runtime's map cannot tell the statements between the two apart."""
    compilations: int
    time_ms: float
    compiled: tuple[AssemblyShare, ...]
    """Whose methods were compiled, the costliest first."""

    @property
    def traced(self) -> TracedMethod | None:
        return self.method


class _Origin(NamedTuple):
    kind: CallerKind
    method: TracedMethod | None = None
    positions: "tuple[SourcePosition, ...]" = ()
    """The statements that it can be, in order of line."""


def by_caller(compilations: Iterable[Compilation], traces: Sequence[Trace]) -> tuple[CallerShare, ...]:
    """Return the costliest first. Each compilation counts once, for the nearest frame that is the user's."""
    for trace in traces:
        if trace.is_untimed:
            raise InputError(trace.name, UNTIMED, "record it with 'ilfate jit --save FILE -- COMMAND'")
    finder = _Finder(traces)
    groups: dict[Hashable, tuple[_Origin, list[Compilation]]] = {}
    for compilation in compilations:
        kind, method, positions = origin = finder.origin(compilation)
        # The instantiations of a generic method share their lines.
        key = kind, method and (method.assembly, method.token), positions[:1] + positions[-1:]
        groups.setdefault(key, (origin, []))[1].append(compilation)
    shares = (_share(*group) for group in groups.values())
    return tuple(sorted(shares, key=lambda share: -share.time_ms))


def _share(origin: _Origin, compilations: list[Compilation]) -> CallerShare:
    assemblies = defaultdict(list)
    for each in compilations:
        assemblies[each.module.assembly].append(each)
    parts = [AssemblyShare(len(own), time_of(own), name) for name, own in assemblies.items()]
    total, positions = Share.total(parts), origin.positions
    return CallerShare(
        origin.kind,
        origin.method,
        positions[0].file if positions else None,
        positions[0].line if positions else None,
        positions[-1].line if positions else None,
        total.compilations,
        total.time_ms or 0,
        tuple(sorted(parts, key=lambda part: part.rank)),
    )


class _Finder:
    def __init__(self, traces: Sequence[Trace]) -> None:
        self._kinds, self._is_own = cache(_library_kinds), cache(self._decide_if_own)
        self._image, self._positions = cache(_image_of), cache(_positions)
        processes = [part for trace in traces for part in trace.processes or [trace] if part.compilations]
        # Precompiled frames get their names from the rundown, and jitted ones may be older than the trace.
        self._may_hide_own_frames = {
            part.compilations[0].source
            for part in processes
            if not part.has_rundown
            and (
                not part.from_start or any(each.ready_to_run and self._is_own(each) for each in part.modules)
            )
        }
        self._without_stacks = {
            part.compilations[0].source
            for part in processes
            if not any(each.return_addresses for each in part.compilations)
        }

    def _decide_if_own(self, module: TracedModule | None) -> bool:
        """A package is not the user's own. Only the program's deps.json tells it from a project."""
        if module is None or module.is_dynamic or module.assembly is None:
            return False
        kind = self._kinds(module.file.file.path.parent).get(module.assembly) if module.file else None
        return kind == "project" or (kind != "package" and not module.is_framework)

    def origin(self, compilation: Compilation) -> _Origin:
        if compilation.caused_by_tracing:
            return _Origin("tracing")
        if compilation.source in self._without_stacks:
            return _Origin("unknown")
        if compilation.background:
            return _Origin("background")
        code, callers = compilation.source.code, compilation.callers
        generated = None
        for depth, caller in enumerate(callers):
            if caller is None and compilation.source in self._may_hide_own_frames:
                return generated or _Origin("unknown")
            if caller and caller.token and self._is_own(caller.module):
                frame = code.frame(compilation.return_addresses, compilation.start_ticks, depth)
                callee = callers[depth - 1] if depth else compilation.traced
                origin = _Origin("call", caller, self._statements(frame, callee) if frame else ())
                # Nobody can change a source generator's line, but they can change the line that led to it.
                if not (origin.positions and origin.positions[0].file.endswith(_GENERATED)):
                    return origin
                generated = generated or origin
        if generated:
            return generated
        if len(callers) >= _MAX_FRAMES:
            return _Origin("unknown")
        if compilation.has_token and self._is_own(compilation.module):
            found = _definition(compilation.traced)
            return _Origin("entry", compilation.traced, _start(*found) if found else ())
        return _Origin("elsewhere")

    def _statements(self, frame: StackFrame, callee: TracedMethod | None) -> "tuple[SourcePosition, ...]":
        if (found := _definition(frame.method)) is None:
            return ()
        file, rid = found
        # An async method only starts its state machine, which has all its lines.
        if file.lines.move_next(rid):
            return _start(file, rid)
        runs = frame.il_offsets if frame.is_jitted else self._precompiled_runs(file, frame.method)
        # Of runs that start at one place, all but the last are empty.
        earlier = sorted((run for run in runs if run[0] <= frame.offset), key=itemgetter(0))
        if not earlier or (start := earlier[-1][1]) is None:
            return ()
        end = min((il for _, il in runs if il is not None and il > start), default=sys.maxsize)
        return self._positions(file, rid, range(start, end), callee and (callee.type, callee.name))

    def _precompiled_runs(self, file: "Assembly", method: TracedMethod) -> list[tuple[int, int | None]]:
        if (image := self._image(file)) is None:
            return []
        bodies = [
            body
            for body in image.bodies
            if body.method.token == method.token
            and body.method.module.name == file.name
            and body.method.type_arguments == method.type_arguments
        ]
        if len(bodies) != 1:
            return []
        return [(address - bodies[0].address, il) for address, il in image.il_offsets(bodies[0])]


def _definition(method: TracedMethod) -> "tuple[Assembly, int] | None":
    file = method.module.file if method.module else None
    rid = file and method.row_in(file)
    return (file, rid) if file and rid else None


def _start(file: "Assembly", rid: int) -> "tuple[SourcePosition, ...]":
    return tuple(filter(None, [file.lines.start(rid)]))


def _positions(
    file: "Assembly", rid: int, run: range, callee: tuple[str, str] | None
) -> "tuple[SourcePosition, ...]":
    """One run of machine code can cover many statements. The method that it was calling narrows them down."""
    from ilfate.managed.inlining import calls_in

    calls = [call for call in calls_in(file, rid) if call.il_offset in run]
    owner, name = callee or ("", "")
    # The call of an override names the method that it overrides.
    virtual = [call for call in calls if call.is_virtual and call.name == name.rpartition(".")[2]]
    named = [call for call in calls if name and (call.type, call.name) == (owner, name)] + virtual
    offsets = [call.il_offset for call in named] or [
        run.start,
        *(point.il_offset for point in file.lines.sequence_points(rid) if point.il_offset in run),
    ]
    found = {position for offset in offsets if (position := file.lines.at(rid, offset))}
    is_one_file = len({position.file for position in found}) == 1
    return tuple(sorted(found, key=lambda position: position.line)) if is_one_file else ()


def _image_of(file: "Assembly") -> "ReadyToRun | None":
    """Return None if the code is in a composite image, which the trace does not name."""
    from ilfate.formats.readytorun.file import ReadyToRun, composite_name
    from ilfate.formats.readytorun.signatures import Module

    if not file.is_ready_to_run or composite_name(file.pe):
        return None
    return ReadyToRun(file.pe, Module(file.name, file.decoder))


def _library_kinds(folder: Path) -> dict[str, str]:
    """Return `project`, `package` or the like for each assembly that a deps.json in the folder lists."""
    from ilfate.base.files import DiskFile
    from ilfate.formats.host_config import DEPENDENCIES, Dependencies, read_host_file

    kinds: dict[str, str] = {}
    for file in map(DiskFile, sorted(filter(Path.is_file, folder.glob(f"*{DEPENDENCIES}")))):
        listed = read_host_file(file.text(), file.label, Dependencies)
        kinds |= {name: listed.libraries[home].type for name, home in listed.homes.items()}
    return kinds
