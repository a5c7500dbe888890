"""Everything that a build knows about one method: its fate, its IL, its machine code and its calls."""

from collections.abc import Sequence
from functools import cache, cached_property

from msgspec.structs import asdict, astuple, replace

from ilfate.backends.trimmed.folding import TrimmedIl, trimmed_il
from ilfate.base.answers import Rows
from ilfate.base.progress import progress
from ilfate.build import Build, question
from ilfate.builds.manifest import Role
from ilfate.formats.native.disassembly import has_disassembler
from ilfate.index.correlations import ManagedNativeIndex
from ilfate.index.model import Fate
from ilfate.index.sources import AssemblySource
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.il_listing import list_il
from ilfate.managed.patterns import Pattern
from ilfate.managed.resolution import Definition
from ilfate.managed.source_lines import SourcePosition
from ilfate.managed.source_text import SourceText
from ilfate.managed.xrefs import Callers
from ilfate.queries.call_sites import call_sites
from ilfate.queries.methods import listing_of
from ilfate.queries.show.addresses import select
from ilfate.queries.show.nativeaot import NativeAotCode
from ilfate.queries.show.results import CompiledCaller, DecidedCall, MethodDetails, NativeBody, ShownMethods

_MAYBE_INLINED = (Fate.INLINED, Fate.OPTIMIZED_AWAY, Fate.ABSENT)
_HAS_CODE = (Fate.COMPILED, Fate.FOLDED, Fate.AMBIGUOUS)


@question
def show_methods(
    build: Build,
    subject: str | int | Pattern,
    *,
    limit: int | None = None,
    il: bool = True,
    code: bool = True,
    calls: bool = True,
) -> ShownMethods:
    """Return the details of the methods that a pattern selects, or of the one that holds an address.

    `il`, `code` and `calls` each leave a part out. Finding nothing raises `NoMatchError`.
    """
    selection, address = select(build, subject)
    numbers = listing_of(build, selection, sort="token").selection.methods.tolist()
    brief = limit is not None and len(numbers) > limit
    reader = _Reader(build, selection.index, code=code and not brief)
    methods = (
        Rows(reader.outline, numbers) if brief else [reader.details(n, il=il, calls=calls) for n in numbers]
    )
    return ShownMethods(build.info(), address, brief, methods, selection)


class _Reader:
    def __init__(self, build: Build, index: ManagedNativeIndex, *, code: bool) -> None:
        self._build, self._index, self._code = build, index, code
        self._text = cache(lambda lines: SourceText(lines, build.location))
        self._native: NativeAotCode | None = None
        if build.precompiled is None:
            self._native = NativeAotCode(build, index, disassemble=code and has_disassembler())
            self._bodies = self._native.bodies
        else:
            from ilfate.queries.show.readytorun import ReadyToRunCode

            self._bodies = ReadyToRunCode(build, index, disassemble=code and has_disassembler()).bodies

    def outline(self, method: int) -> MethodDetails:
        """Return a method with its bodies."""
        correlation, bodies = self._index.correlations([method])[0], tuple(self._bodies(method))
        if bodies and self._code:
            self._build.note_missing(Role.IMAGE, "there is no machine code to show")
            if not has_disassembler():
                self._build.warn("no machine code is shown: that needs capstone, which is not installed")
        if correlation.position is None and not self._index.ownership.shares[method]:
            correlation = replace(correlation, position=self._first_line(bodies))
        return MethodDetails(**asdict(correlation), bodies=bodies)

    def _first_line(self, bodies: Sequence[NativeBody]) -> SourcePosition | None:
        if (symbols := self._build.native.symbols) is None:
            return None
        own = (body for body in bodies if not body.folded_into)
        rows = (symbols.first_line(body.address, body.size) for body in own if body.address and body.size)
        return next((SourcePosition(row.file, row.line) for row in rows if row), None)

    def details(self, method: int, *, il: bool, calls: bool) -> MethodDetails:
        found, (source, position) = self.outline(method), self._index.catalog.locate(method)
        if not isinstance(source, AssemblySource):
            return found
        assembly, rid = definition = Definition(source.assembly, position + 1)
        lines = self._build.inputs.source_lines(assembly.name)
        assert lines is not None
        if assembly.is_il_stripped:
            self._build.warn(
                f"{assembly.file.label}: its IL was stripped; pass the one in obj with --reference"
            )
        points = (
            SourcePosition(point.file, point.line) for point in lines.sequence_points(rid) if point.line
        )
        recorded, sites = (
            self._native and self._native.recorded,
            call_sites(self._build, definition) if calls else None,
        )
        inlined = (
            recorded.inlined_code(method, self._native.body)
            if recorded and self._native and self._code
            else None
        )
        bodies = [*found.bodies, *(each.body for each in inlined or ())]
        places = [
            found.position,
            *points,
            *(one.position for body in bodies for one in body.instructions or ()),
        ]
        move_next, text = lines.move_next(rid), self._text(lines)
        return replace(
            found,
            state_machine=assembly.identity(move_next)
            if move_next and move_next <= assembly.method_count
            else None,
            compiled_callers=self._compiled_callers(definition) if found.fate in _MAYBE_INLINED else None,
            inlined_code=inlined,
            call_sites=recorded.decided(method, sites)
            if recorded and sites
            else sites and tuple(DecidedCall(*astuple(site)) for site in sites),
            il=list_il(assembly, rid, lines) if il else None,
            trimmed=self._trimmed(definition, found.trimming) if il else None,
            source_text=tuple(
                (at, line) for at in dict.fromkeys(places) if at and (line := text.at(at)) is not None
            ),
        )

    def _trimmed(self, method: Definition, fate: Fate | None) -> TrimmedIl | None:
        build, deployment = self._build, self._build.manifest.deployment
        if fate not in (Fate.REWRITTEN, Fate.STUBBED) or build.precompiled is None or deployment is None:
            return None
        after = build.precompiled.shipped.of_original(method)
        if after is None or after == method:
            return None
        return trimmed_il(
            method, after, build.inputs.resolver, deployment.switches, is_stub=fate is Fate.STUBBED
        )

    @cached_property
    def _callers(self) -> Callers:
        sources = (source for source in self._index.catalog.sources if isinstance(source, AssemblySource))
        return Callers([source.assembly for source in sources], self._build.inputs.resolver)

    def _compiled_callers(self, start: Definition, *, dispatch: bool = False) -> tuple[CompiledCaller, ...]:
        """Walk up the IL's calls, past other methods without a body. Virtual calls count if no other does."""
        index, seen, found = self._index, {start}, []
        waiting: list[tuple[Definition, tuple[MethodIdentity, ...], bool]] = [(start, (), False)]
        with progress("Looking for callers") as advance:
            for callee, through, doubtful in waiting:
                advance(1)
                calls = [(call, doubtful) for call in self._callers.direct(callee)]
                calls += [(call, True) for call in (self._callers.virtual(callee) if dispatch else ())]
                for (caller, offset), virtual in calls:
                    if caller in seen:
                        continue
                    seen.add(caller)
                    identity = caller.assembly.identity(caller.rid)
                    outcome = index.outcome(index.catalog.candidates(identity)[0], reflection=False)
                    if outcome.fate in _MAYBE_INLINED:
                        waiting.append((caller, (identity, *through), virtual))
                    elif outcome.fate in _HAS_CODE:
                        lines = self._build.inputs.source_lines(caller.assembly.name)
                        place = None if lines is None else lines.at(caller.rid, offset)
                        addresses = tuple(symbol.virtual_address for symbol in outcome.native_symbols)
                        found.append(
                            CompiledCaller(identity, outcome.fate, addresses, offset, place, through, virtual)
                        )
        return tuple(found) if found or dispatch else self._compiled_callers(start, dispatch=True)
