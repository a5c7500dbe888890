"""The list of methods with their fates."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import islice, repeat, starmap
from operator import add

from msgspec import Raw, Struct, defstruct
from msgspec.json import encode

from ilfate.base.arrays import Ints, optional, picked
from ilfate.base.text import plural
from ilfate.build import Build
from ilfate.index.correlations import ManagedNativeIndex
from ilfate.index.fates import Trimming
from ilfate.index.model import FATES, Fate, MethodCorrelation
from ilfate.index.sources import Source
from ilfate.managed.display import method_name
from ilfate.managed.generated import is_generated
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.source_lines import SourcePosition
from ilfate.queries.methods import MethodListing, Selection
from ilfate.render.build import build_title
from ilfate.render.document import (
    Block,
    Cell,
    Column,
    Heading,
    Kind,
    Paragraph,
    Styled,
    Table,
    View,
    address_text,
    position_text,
    rows_left_out,
    token_text,
)
from ilfate.render.shapes import plain

FATE_STYLES = {
    Fate.COMPILED: "green",
    Fate.FOLDED: "magenta",
    Fate.INLINED: "cyan",
    Fate.ELIMINATED: "blue",
    Fate.OPTIMIZED_AWAY: "cyan",
    Fate.PREINITIALIZED: "blue",
    Fate.TRIMMED: "dim",
    Fate.BODILESS: "dim",
    Fate.ABSENT: "yellow",
    Fate.AMBIGUOUS: "yellow",
    Fate.JIT: "yellow",
    Fate.KEPT: "green",
    Fate.REWRITTEN: "cyan",
    Fate.STUBBED: "magenta",
}
FATE_MEANINGS = {
    Fate.COMPILED: "has a body of its own",
    Fate.FOLDED: "shares another method's identical body",
    Fate.INLINED: "absorbed by its callers",
    Fate.ELIMINATED: "reachable, but every call to it was optimised away",
    Fate.OPTIMIZED_AWAY: "inlined or eliminated; 'ilfate publish' records which",
    Fate.PREINITIALIZED: "ran at compile time",
    Fate.TRIMMED: "not reachable",
    Fate.BODILESS: "never had any IL",
    Fate.ABSENT: "not in the image; these files cannot say why",
    Fate.AMBIGUOUS: "one of overloads that cannot be told apart",
    Fate.JIT: "not precompiled; left to the JIT",
    Fate.KEPT: "shipped as it was",
    Fate.REWRITTEN: "shipped with code folded away",
    Fate.STUBBED: "shipped with a body that only throws",
}
_COLUMNS = (
    Column("Bytes", Kind.BYTES),
    Column("Fate"),
    Column("Address"),
    Column("Method", Kind.NAME),
    Column("", Kind.PROSE),
)
_SHORT_RUN = 8
_HAS_IL = (Fate.KEPT, Fate.REWRITTEN, Fate.STUBBED)
_HAS_CODE = (Fate.COMPILED, Fate.AMBIGUOUS, *_HAS_IL)


@cache
def fate_cell(fate: Fate) -> Styled:
    return Styled(fate.value, FATE_STYLES[fate])


def methods_view(build: Build, listing: MethodListing) -> View:
    table = Table([Column(title) for title in _CSV_TITLES], map(_csv_row, listing.methods))
    return View(listing, partial(_blocks, build, listing), lambda: table, {"methods": _json_rows(listing)})


def _blocks(build: Build, listing: MethodListing, limit: int | None) -> Iterator[Block]:
    count, assemblies = len(listing.methods), listing.assemblies
    where = " and ".join(assemblies) if len(assemblies) <= 2 else f"{len(assemblies)} assemblies"
    yield Heading(f"{build_title(build)}: {plural(count, 'method')}{f' in {where}' * bool(count)}")
    if count:
        columns = [
            Column("Fate"),
            Column("Methods", Kind.COUNT),
            Column("Bytes", Kind.BYTES),
            Column("", Kind.PROSE),
        ]
        yield Table(
            columns,
            [
                (
                    fate_cell(fate),
                    n,
                    listing.fate_sizes[fate] if fate in _HAS_CODE else None,
                    Styled(FATE_MEANINGS[fate], "dim"),
                )
                for fate, n in listing.fate_counts.items()
            ],
        )
        yield methods_table(listing.selection[:limit], build.name)
    yield from rows_left_out(count, limit, "a pattern or --fate narrows")
    yield from map(Paragraph, listing.notes)
    if listing.caveat:
        yield Paragraph(listing.caveat)


def methods_table(selection: Selection, main: str) -> Table:
    """Return a row for each method. Those of other assemblies than the main one are written with theirs."""
    index, methods, column = selection.index, selection.methods, selection.column
    owned, totals, trimming = index.ownership, index.ownership.totals, index.trimming

    def shown(source: Source, positions: Ints) -> Iterable[str]:
        prefix = f"{source.assembly_name}!" if source.assembly_name not in ("", main) else ""
        return map(prefix.__add__, source.display_names(positions))

    def row(method: int, fate: Fate, name: str, generated: bool, start: SourcePosition | None) -> list[Cell]:
        size = address = None
        remark = (
            f"into {_survivor(index, method, main)}"
            if fate is Fate.FOLDED and method in index.survivors
            else ""
        )
        if fate is Fate.OPTIMIZED_AWAY and (guess := likely[method]):
            remark = f"probably {guess}"
        elif fate is Fate.INLINED and inliners:
            remark = _inliners(inliners[method] or (), main)
        elif fate in _HAS_IL and trimming:
            size = optional(trimming.il_sizes[method])
        elif fate in _HAS_CODE:
            size = totals.code_sizes.item(method) if totals.all_sized.item(method) else None
        if fate is Fate.AMBIGUOUS:
            size, remark = None, "shares a pool" if size is None else f"shares {plural(size, 'byte')}"
        elif fate is Fate.COMPILED:
            address, count = address_text(owned.address(method)), owned.body_count(method)
            remark = f"{count} bodies" if count > 1 else ""
        remarks = (
            position_text(start),
            "generated" * generated,
            remark,
            *_trimming_remarks(trimming, method, fate),
        )
        return [size, fate_cell(fate), address, name, Styled(", ".join(filter(None, remarks)), "dim")]

    fates = picked(FATES, index.fates(methods))
    likely = dict(zip(methods.tolist(), picked([*FATES, None], index.probably(methods)), strict=True))
    inliners = index.inliners if Fate.INLINED in fates else None
    generated = map(is_generated, column(Source.types_of), column(_names))
    rows = map(row, methods.tolist(), fates, column(shown), generated, column(Source.starts))
    if trimming and Fate.COMPILED not in fates:
        return Table((*_COLUMNS[:2], *_COLUMNS[3:]), ([*each[:2], *each[3:]] for each in rows))
    return Table(_COLUMNS, rows)


def _trimming_remarks(trimming: Trimming | None, method: int, fate: Fate) -> Iterator[str]:
    if trimming is not None:
        own = trimming.outcomes[trimming.numbers.item(method)][0]
        yield own.value * (own is not fate and own in (Fate.REWRITTEN, Fate.STUBBED))
        yield "parameter names removed" * trimming.lost_parameter_names.item(method)


def _inliners(methods: Sequence[MethodIdentity], main: str) -> str:
    if len(methods) != 1:
        return f"into {plural(len(methods), 'method')}"
    return f"into {method_name(methods[0], assembly=methods[0].assembly != main)}"


def _survivor(index: ManagedNativeIndex, method: int, main: str) -> str:
    return method_name(index.survivors[method], assembly=index.survivors[method].assembly != main)


def _names(source: Source, positions: Ints) -> Iterable[str]:
    return map(source.names.__getitem__, positions.tolist())


def _json_rows(listing: MethodListing) -> Iterator[Struct]:
    """Yield the JSON of each method, working out the outcome of a run only once."""
    if not listing.methods:
        return
    column = listing.selection.column
    types, names, starts = column(Source.types_of), column(_names), column(Source.starts)
    columns = {
        "assembly": column(lambda source, positions: [source.assembly_name] * len(positions)),
        "token": map(
            cache(token_text), column(lambda source, positions: map(source.token, positions.tolist()))
        ),
        "type": types,
        "name": names,
        "signature": column(lambda source, positions: source.signature_texts(positions)),
        "file": [each and each.file for each in starts],
        "line": [each and each.line for each in starts],
        "generated": map(is_generated, types, names),
    }
    heads = zip(*columns.values(), strict=True)
    row = defstruct(
        "Row", [*columns, *(key for key in plain(listing.methods[0]) if key not in columns)], gc=False
    )
    for method, count in listing.selection.runs():
        outcome = tuple(plain(method).values())
        if count > _SHORT_RUN:
            outcome = tuple(map(Raw, map(encode, outcome)))
        yield from starmap(row, map(add, islice(heads, count), repeat(outcome)))


_CSV_TITLES = (
    *("assembly", "token", "type", "name", "signature", "method", "status", "fate", "native_size"),
    *(
        "shared_candidate_size",
        "addresses",
        "reflectable",
        "folded_into",
        "file",
        "line",
        "generated",
        "probably",
        "trimming",
        "il_size",
    ),
)


def _csv_row(method: MethodCorrelation) -> list[Cell]:
    identity, survivor = method.identity, method.folded_into
    return [
        identity.assembly,
        token_text(identity.token),
        identity.type,
        identity.name,
        None if identity.signature is None else str(identity.signature),
        method_name(identity),
        method.status.value,
        method.fate.value,
        method.native_size,
        method.shared_candidate_size,
        " ".join(f"{symbol.virtual_address:#x}" for symbol in method.native_symbols),
        None if method.reflectable is None else str(method.reflectable).lower(),
        None if survivor is None else method_name(survivor, assembly=True),
        method.file,
        method.line,
        str(method.generated).lower(),
        method.probably,
        method.trimming,
        method.il_size,
    ]
