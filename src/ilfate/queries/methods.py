"""Choosing, counting and ordering the methods of a build."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Literal, TypeAlias, TypeVar

import numpy as np
from msgspec import Struct

from ilfate.base.answers import Answer, LibraryOnly
from ilfate.base.arrays import NONE, Ints, distinct, flags
from ilfate.base.errors import InputError, NoMatchError, UsageError
from ilfate.base.text import plural
from ilfate.build import Build, BuildInfo, question
from ilfate.builds.manifest import Role
from ilfate.index.catalog import Catalog
from ilfate.index.correlations import ManagedNativeIndex
from ilfate.index.instantiations import Instantiation, asks_for_instantiation
from ilfate.index.model import Fate, MethodCorrelation, Outcome
from ilfate.index.ownership import AMBIGUOUS, EXACT, MSTAT_ONLY, NOT_IN_IMAGE, STATUSES
from ilfate.index.sources import Source
from ilfate.managed.display import method_name
from ilfate.managed.patterns import Pattern, parse_patterns
from ilfate.managed.suggestions import no_match
from ilfate.queries.resolver import names_framework, resolve

Order: TypeAlias = Literal["size", "name", "address", "fate", "token"]

_T = TypeVar("_T")
_NO_TRACE = [list(Fate).index(fate) for fate in (Fate.TRIMMED, Fate.ABSENT, Fate.BODILESS, Fate.JIT)]
_SUGGESTED = 10


class Selection(Struct, frozen=True):
    """Methods by their numbers in one index."""

    index: ManagedNativeIndex
    methods: Ints

    def __getitem__(self, part: slice) -> "Selection":
        return Selection(self.index, self.methods[part])

    @property
    def correlations(self) -> Sequence[MethodCorrelation]:
        return self.index.correlations(self.methods.tolist())

    def other_than(self, fates: Collection[str]) -> "Selection":
        """Return those that are not shown to have one of some fates, by the compiler or by the trimmer."""
        index, wanted = self.index, [code for code, fate in enumerate(Fate) if fate in fates]
        has_one = np.isin(index.fates(self.methods), wanted)
        has_one |= np.isin(index.trimming.fates[self.methods], wanted) if index.trimming else False
        return Selection(index, self.methods[~has_one])

    def column(self, read: Callable[[Source, Ints], Iterable[_T]]) -> list[_T]:
        return self.index.catalog.column(self.methods, read)

    def runs(self) -> Iterator[tuple[Outcome, int]]:
        """Yield the outcome of each run of methods that have the same, and the run's length.

        Most of the framework is trimmed alike, so a listing of it has few.
        """
        index = self.index
        firsts = np.flatnonzero(np.diff(index.outcome_numbers(self.methods), prepend=NONE))
        outcomes = map(index.outcome, self.methods[firsts].tolist())
        return zip(outcomes, np.diff(firsts, append=len(self.methods)).tolist(), strict=True)


class MethodSummary(Struct, frozen=True):
    """Totals over the selected methods."""

    exact: int
    """Those that own their code outright."""
    ambiguous: int
    """Those whose code cannot be told from that of their overloads."""
    mstat_only: int
    """Those whose code only the mstat lists."""
    not_in_image: int
    """Those without code."""
    total_correlated_size: int
    """The bytes of their code."""
    fates: Mapping[Fate, int]
    """How many have each fate."""


class MethodListing(Answer, frozen=True):
    """Some methods of a build, and totals over all of them."""

    command = "methods"
    build: BuildInfo
    summary: MethodSummary
    caveat: str | None
    """What to bear in mind about methods that were chosen for not having run."""
    notes: tuple[str, ...]
    """What the trimmer did beyond each method's fate."""
    methods: Sequence[MethodCorrelation]
    assemblies: LibraryOnly[tuple[str, ...]]
    """Those that the methods belong to."""
    fate_sizes: LibraryOnly[Mapping[Fate, int]]
    """Code bytes, in which each pool counts once."""
    selection: LibraryOnly[Selection]

    @property
    def fate_counts(self) -> Mapping[Fate, int]:
        return self.summary.fates


@question
def list_methods(
    build: Build,
    patterns: Iterable[str | Pattern] | str = (),
    *,
    fates: Collection[Fate | str] = (),
    sort: Order = "size",
) -> MethodListing:
    """Return the methods that any pattern selects, or else all in the build's index.

    `fates` keeps only those with one of these fates. A pattern that selects nothing raises `NoMatchError`.
    """
    return listing_of(build, select_methods(build, patterns, instantiations=True), fates=fates, sort=sort)


def select_methods(
    build: Build, patterns: Iterable[str | Pattern] | str = (), *, instantiations: bool = False
) -> Selection:
    """Return what the patterns select. One reaches the framework if it names it, or matches nothing else."""
    parsed, inputs = parse_patterns(patterns), build.inputs
    scope = [entry.name for entry in inputs.entries] if build.framework else inputs.application
    catalog = inputs.catalog(*scope)
    if not len(catalog) and not (parsed and inputs.entries):
        remedy = "give the project's folder, or pass the assemblies with --reference"
        raise InputError(build.location, "nothing here names the application's methods", remedy)
    if not parsed:
        index = build.index_of(scope)
        return Selection(index, np.arange(len(index.catalog)))

    near = [resolve(pattern, catalog) for pattern in parsed]
    near = [None if each is None or _also_in_framework(build, each) else each for each in near]
    index = build.index_of(scope) if all(near) else build.whole_index
    found: dict[Pattern, list[int]] = {}
    for pattern, reading in zip(parsed, near, strict=True):
        meant = reading.within(set(scope)) if reading else resolve(pattern, index.catalog)
        if meant is None or not (methods := index.catalog.select(meant)):
            raise _no_match(build, index.catalog, pattern)
        found[meant] = methods
    if instantiations and any(pattern.names_instantiation for pattern in found):
        index = _narrowed(build, index, found)
    chosen = flags(np.concatenate(list(found.values())), len(index.catalog))
    return Selection(index, np.flatnonzero(chosen))


def _also_in_framework(build: Build, reading: Pattern) -> bool:
    """An application may have namespaces such as `Microsoft.CodeAnalysis` to itself."""
    inputs = build.inputs
    if build.framework or not names_framework(build, reading):
        return False
    whole, own = (
        inputs.catalog(*(entry.name for entry in inputs.entries)),
        len(inputs.catalog(*inputs.application)),
    )
    return any(start >= own and source.select(reading) for source, start in whole.placed(reading))


def _narrowed(
    build: Build, index: ManagedNativeIndex, found: Mapping[Pattern, list[int]]
) -> ManagedNativeIndex:
    """Make each method stand for the instantiation that its pattern names, which must exist."""
    catalog, bodies, wanted = index.catalog, index.ownership.bodies, dict[int, Instantiation]()
    for pattern, methods in found.items():
        if not (concrete := [n for n in methods if asks_for_instantiation(pattern, catalog.identity(n))]):
            continue
        if any(set(concrete) & set(others) for other, others in found.items() if other is not pattern):
            raise UsageError(f"'{pattern.text}' and another pattern select one method; ask for each alone")
        rows = [(method, row) for method in concrete for row in index.ownership.rows(method)]
        if rows and all(bodies.names[row] is None and bodies.arguments(row) is None for _, row in rows):
            raise build.lacks(Role.SYMBOLS, "would tell instantiations apart")
        assemblies = sorted({catalog.locate(method)[0].assembly_name for method in concrete})
        own = dict.fromkeys(concrete, Instantiation(pattern, build.logs.scan, assemblies))
        before, after = (
            np.isin(each.fates(np.array(concrete)), _NO_TRACE).all() for each in (index, index.narrowed(own))
        )
        if after and not before:
            known = ((catalog.identity(method), bodies.arguments(row)) for method, row in rows)
            names = sorted({method_name(method, *(arguments or ())) for method, arguments in known})
            cause = f"nothing in {build.name} shows the instantiation '{pattern.text}'"
            raise NoMatchError(cause, tuple(names[:_SUGGESTED]))
        wanted |= own
    return index.narrowed(wanted) if wanted else index


def _no_match(build: Build, catalog: Catalog, pattern: Pattern) -> NoMatchError:
    """A near name of the application's is likelier to be meant than a nearer one of the framework's."""
    own = set(build.inputs.application) if not names_framework(build, pattern) else set()
    error = no_match(
        pattern, _names(each for each in catalog.sources if each.assembly_name in own), build.name
    )
    return error if error.suggestions else no_match(pattern, _names(catalog.sources), build.name)


def _names(sources: Iterable[Source]) -> Iterator[tuple[str, str]]:
    for source in sources:
        yield from zip((source.type_names[owner] for owner in source.owners), source.names, strict=True)


def listing_of(
    build: Build, selection: Selection, *, fates: Collection[Fate | str] = (), sort: Order = "size"
) -> MethodListing:
    index, methods = selection.index, selection.methods
    owned, codes = index.ownership, index.fates(methods)
    if fates:
        if unknown := set(fates) - set(Fate):
            raise UsageError(f"no fate is called '{min(unknown)}'; choose from {', '.join(Fate)}")
        wanted = [code for code, fate in enumerate(Fate) if fate in fates]
        kept = np.isin(codes, wanted) | np.isin(index.probably(methods), wanted)
        kept |= np.isin(index.trimming.fates[methods], wanted) if index.trimming else False
        methods, codes = methods[kept], codes[kept]
    _note_what_is_missing(build, index.fates(selection.methods))
    by_fate = {fate: methods[codes == code] for code, fate in enumerate(Fate) if (codes == code).any()}
    counts = np.bincount(owned.statuses[methods], minlength=len(STATUSES)).tolist()
    slots = distinct(index.catalog.slots(methods))
    assemblies = tuple(index.catalog.assemblies[slot] for slot in slots.tolist())
    for name in filter(set(build.inputs.application).__contains__, assemblies):
        build.inputs.source_lines(name)
    ordered = Selection(index, methods[_order(index, methods, codes, sort)])
    summary = MethodSummary(
        counts[EXACT],
        counts[AMBIGUOUS],
        counts[MSTAT_ONLY],
        counts[NOT_IN_IMAGE],
        owned.total_size(methods),
        {fate: len(members) for fate, members in by_fate.items()},
    )
    sizes = {
        fate: owned.total_size(members) or int(index.sizes[members].sum())
        for fate, members in by_fate.items()
    }
    notes = tuple(_trimming_notes(build, ordered, assemblies))
    return MethodListing(build.info(), summary, None, notes, ordered.correlations, assemblies, sizes, ordered)


def _trimming_notes(build: Build, selection: Selection, assemblies: Sequence[str]) -> Iterator[str]:
    if build.trimmed is None or (trimming := selection.index.trimming) is None:
        return
    if copied := list(filter(build.trimmed.is_copied, assemblies)):
        yield f"Copied whole, and so not trimmed: {', '.join(copied)}. 'ilfate size' says what that costs."
    if count := int(trimming.lost_parameter_names[selection.methods].sum()):
        yield (
            f"The parameter names of {plural(count, 'method')} were removed, as DebuggerSupport=false does."
            " A serialiser cannot bind such a constructor."
        )


def _order(index: ManagedNativeIndex, methods: Ints, fates: Ints, sort: Order) -> Ints:
    owned = index.ownership
    if sort in ("size", "fate"):
        keys = (fates, -index.sizes[methods])
        return np.lexsort(keys if sort == "size" else keys[::-1])
    if sort == "address":
        placed = (owned.holders != NONE) & (owned.bodies.addresses != NONE)
        lowest = np.full(len(index.catalog), np.iinfo(np.int64).max)
        np.minimum.at(lowest, owned.holders[placed], owned.bodies.addresses[placed])
        return np.argsort(lowest[owned.holder_of[methods]], kind="stable")
    if sort == "name":
        names = index.catalog.display_names(methods)
        return np.array(sorted(range(len(names)), key=names.__getitem__), np.int64)
    if sort != "token":
        raise UsageError(f"cannot sort by '{sort}'; choose size, name, address, fate or token")
    return np.arange(len(methods))


def _note_what_is_missing(build: Build, fates: Ints) -> None:
    if build.manifest.deployment:
        return
    unoptimised = build.native.is_optimised is False
    if list(Fate).index(Fate.ABSENT) in fates:
        has_scan = (unoptimised or Role.SCAN_LOG in build.manifest.files) and build.record is None
        build.note_missing(
            Role.CODEGEN_LOG if has_scan else Role.SCAN_LOG, "'absent' stands for folded, inlined or trimmed"
        )
    if list(Fate).index(Fate.AMBIGUOUS) in fates:
        build.note_missing(Role.MSTAT, "some overloads cannot be told apart")
    placed = bool((build.bodies.addresses != NONE).any())
    build.note_missing(Role.SYMBOLS, "bodies have no symbol names" if placed else "methods have no addresses")
