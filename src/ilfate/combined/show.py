"""Everything that a build knows about one method: its fate, its IL, its machine code and its calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from ilfate.aot.build import Build
from ilfate.aot.explain.addresses import Address, parse_address, select_address
from ilfate.aot.explain.callers import MAYBE_INLINED, CallerSearch
from ilfate.aot.explain.disassembly import has_disassembler
from ilfate.aot.explain.linked import LinkedReader
from ilfate.aot.explain.machine_code import BodyReader
from ilfate.aot.explain.precompiled import PrecompiledReader
from ilfate.aot.explain.results import CompiledCaller, NativeBody
from ilfate.aot.join.index import IndexColumns
from ilfate.aot.join.sources import AssemblySource
from ilfate.aot.manifest import Role
from ilfate.aot.methods import Selection, listing_of, select_methods
from ilfate.aot.model import MethodCorrelation
from ilfate.calls.results import CallSite
from ilfate.combined.show_calls import CallSites
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.il_listing import IlListing, list_il
from ilfate.managed.patterns import Pattern
from ilfate.managed.resolution import Definition
from ilfate.managed.source_lines import SourcePosition
from ilfate.managed.source_text import SourceText


@dataclass(frozen=True)
class MethodDetails:
    """One method. What was not asked for, or what the files at hand cannot give, is None."""

    correlation: MethodCorrelation
    source: SourcePosition | None
    """Its first statement."""
    bodies: tuple[NativeBody, ...]
    il: IlListing | None = None
    call_sites: tuple[CallSite, ...] | None = None
    compiled_callers: tuple[CompiledCaller, ...] | None = None
    """Only for a method of a Native AOT build that is `inlined` or `absent`."""
    state_machine: MethodIdentity | None = None
    """For an async or iterator method, the `MoveNext` that holds its statements."""
    source_text: tuple[tuple[SourcePosition, str], ...] = ()
    """Its lines, from those source files here whose checksums are the compiled ones'."""


@dataclass(frozen=True)
class ShownMethods:
    """What a pattern or an address selected. `methods` is empty if there were more than the limit."""

    matches: Sequence[MethodCorrelation]
    methods: tuple[MethodDetails, ...]
    address: int | None
    """The one that was asked about, as linked."""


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
    selection, address = _select(build, subject)
    matches = listing_of(build, selection, sort="token").methods
    if limit is not None and len(matches) > limit:
        return ShownMethods(matches, (), address)
    details = _Details(build, selection.columns, il=il, code=code, calls=calls)
    return ShownMethods(matches, tuple(map(details.of, selection.methods.tolist())), address)


def _select(build: Build, subject: str | int | Pattern) -> tuple[Selection, int | None]:
    if isinstance(subject, int):
        return select_address(build, Address(subject))
    if isinstance(subject, str) and (given := parse_address(subject)) is not None:
        return select_address(build, given)
    return select_methods(build, [subject]), None


class _Details:
    def __init__(self, build: Build, columns: IndexColumns, *, il: bool, code: bool, calls: bool) -> None:
        self._build, self._columns, self._il, self._code = build, columns, il, code
        self._sites = CallSites(build) if calls else None
        self._callers = CallerSearch(columns, build.inputs)
        self._text = cache(lambda lines: SourceText(lines, build.location))
        with_code = code and has_disassembler()
        self._reader: BodyReader = (
            LinkedReader(build, with_code=with_code)
            if build.precompiled is None
            else PrecompiledReader(build.precompiled, build.inputs, with_code=with_code)
        )

    def of(self, method: int) -> MethodDetails:
        [correlation] = self._columns.correlations([method])
        bodies = tuple(self._reader.bodies(self._columns, method))
        if bodies and self._code:
            self._build.note_missing(Role.IMAGE, "there is no machine code to show")
            if not self._reader.with_code:
                self._build.warn("no machine code is shown: that needs capstone, which is not installed")
        source, position = self._columns.catalog.locate(method)
        first = None if self._columns.ownership.shares[method] else self._first_line(bodies)
        if not isinstance(source, AssemblySource):
            return MethodDetails(correlation, first, bodies)
        return self._with_il(correlation, Definition(source.assembly, position + 1), bodies, first)

    def _first_line(self, bodies: Sequence[NativeBody]) -> SourcePosition | None:
        symbols = self._build.native.symbols
        for body in bodies:
            if symbols is not None and body.address is not None and body.size and not body.folded_into:
                for row in symbols.lines(body.address, body.size):
                    return SourcePosition(row.file, row.line)
        return None

    def _with_il(
        self,
        correlation: MethodCorrelation,
        method: Definition,
        bodies: tuple[NativeBody, ...],
        first: SourcePosition | None,
    ) -> MethodDetails:
        assembly, rid = method
        lines = self._build.inputs.source_lines(assembly.name)
        assert lines is not None
        move_next, start = lines.move_next(rid), lines.start(rid) or first
        positions = [start, *(SourcePosition(p.file, p.line) for p in lines.sequence_points(rid) if p.line)]
        positions += [one.source for body in bodies for one in body.instructions or ()]
        text = self._text(lines)
        return MethodDetails(
            correlation,
            start,
            bodies,
            list_il(assembly, rid, lines) if self._il else None,
            None if self._sites is None else self._sites.of(method),
            self._callers.compiled_callers(method) if correlation.fate in MAYBE_INLINED else None,
            assembly.identity(move_next) if move_next and move_next <= assembly.method_count else None,
            tuple((at, line) for at in dict.fromkeys(positions) if at and (line := text.at(at)) is not None),
        )
