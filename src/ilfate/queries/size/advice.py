"""The changes that would shrink a build, ranked by what each would save. docs/size.md states the models."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ilfate.backends.sizes import is_baseline, names_methods, sized_items
from ilfate.base.answers import LibraryOnly
from ilfate.base.arrays import Bools, picked
from ilfate.base.progress import progress
from ilfate.base.stages import stored
from ilfate.build import Build
from ilfate.builds.manifest import Deployment, Origin
from ilfate.formats.ecma335.decoder import CORELIB
from ilfate.formats.ecma335.schema import RID_MASK
from ilfate.formats.nativeformat.header import Table
from ilfate.index.items import Basis, ItemKind, Items
from ilfate.managed.frameworks import is_framework_name
from ilfate.managed.positions import HasPosition
from ilfate.managed.source_lines import SourcePosition
from ilfate.queries.size.savings import Savings
from ilfate.queries.why.linker import LinkerReasons
from ilfate.queries.why.logs import has_graph, reasons_of

# An empty map still holds its count.
_EMPTY_MAP = 16
_LARGEST_COPIED, _MANY_INSTANTIATIONS, _WORTH_AN_EDIT = 5, 20, 16 << 10
_SIZE_OPTIONS = ("--os", "--optimize-space")
_DEBUG_SECTIONS = (".debug_", ".symtab", ".strtab", "__LINKEDIT")
# Fitted to real publishes, which tests/aot/test_advice.py repeats.
_OF_CODE, _PER_BYTE_OF_MAP, _OF_MESSAGES = 0.061, 3.9, 0.28
_PER_BYTE_OF_TRACING, _EVENT_PIPE = 3.4, 400 << 10


class Advice(Struct, HasPosition, frozen=True):
    """One change, and the bytes of the file that it saves."""

    property: str
    """A property or an item for the project file, or a sentence about the code."""
    size: int
    """Of what it acts on, which `concerns` names. It is not the saving."""
    concerns: str
    gives_up: str
    """What the app can no longer do after the change."""
    estimate: int | None = None
    """None where neither the graph nor a model can tell."""
    kind: Literal["property", "item", "code"] = "property"
    position: LibraryOnly[SourcePosition | None] = None
    measured: int | None = None
    """After `size --measure`."""


class _Rewrite(NamedTuple):
    callee: str
    change: str
    gives_up: str
    replaced: tuple[str, ...] = ()
    """The types that the other way does without. Empty means all that the calls keep in."""
    kept: tuple[str, ...] = ()
    """Those that it needs itself."""


_REGEX = "System.Text.RegularExpressions."
_REWRITES = (
    _Rewrite(
        r"RegularExpressions_Regex_(ctor|IsMatch|Match|Replace|Split|Count|Enumerate)",
        "Use [GeneratedRegex] in place of new Regex and Regex's static methods",
        "patterns that are known only at run time",
        tuple(
            _REGEX + name
            for name in (
                "RegexParser",
                "RegexInterpreter",
                "RegexWriter",
                "RegexCache",
                "RegexCompiler",
                "RegexLWCGCompiler",
                "Symbolic.",
            )
        ),
    ),
    _Rewrite(
        r"Json_JsonSerializer_(Se|Dese)rialize",
        "Pass a JsonSerializerContext to JsonSerializer",
        "types that the context does not list",
        ("System.Text.Json.Serialization.Metadata.DefaultJsonTypeInfoResolver",),
    ),
    _Rewrite(
        r"Xml_Linq_X|Xml_XmlDocument",
        "Read with XmlReader in place of XDocument and XmlDocument",
        "the tree and its queries",
        kept=("System.Xml.XmlReader", "System.Xml.XmlReaderSettings"),
    ),
    _Rewrite(
        r"Linq_Expressions_", "Use delegates in place of expression trees", "code that is built at run time"
    ),
    _Rewrite(
        r"^System_Linq_System_Linq_Enumerable_\w+<(?!(?:System_Canon_?)+>$)",
        "Write loops in place of LINQ over value types",
        "brevity",
    ),
    _Rewrite(
        r"System_Enum_(ToString|Parse|TryParse|GetName|Format)",
        "Use nameof or a switch in place of Enum.ToString and Enum.Parse",
        "brevity",
    ),
)


def ranked(advice: Iterable[Advice]) -> tuple[Advice, ...]:
    def saving(each: Advice) -> int | None:
        return each.estimate if each.measured is None else each.measured

    return tuple(sorted(advice, key=lambda each: (saving(each) is None, -(saving(each) or 0), -each.size)))


@stored
def build_advice(build: Build) -> tuple[Advice, ...]:
    if (items := sized_items(build)).basis is Basis.READY_TO_RUN:
        return ()
    deployment, savings = build.manifest.deployment, Savings(build, items)
    with progress("Estimating savings"):
        found = list(
            _trimmer_options(build, deployment, items) if deployment else _compiler_options(build, items)
        )
        if deployment is None or deployment.is_trimmed:
            found += (*_features(build, items, savings), *_rewrites(items, savings), *_generics(build, items))
    return ranked(advice for advice in found if advice.size)


def _types(items: Items, *names: str) -> Bools:
    """Return the items of some types with those nested in them; after a final dot, of a namespace."""
    starts = tuple(name if name.endswith(".") else f"{name}+" for name in names)
    return items.of_types(lambda each: f"{each.name}+".startswith(starts))


def _rewrites(items: Items, savings: Savings) -> Iterator[Advice]:
    for rewrite in _REWRITES:
        replaced = _types(items, *rewrite.replaced) if rewrite.replaced else None
        found = (
            savings.without_calls(rewrite.callee, replaced, _types(items, *rewrite.kept))
            if replaced is None or replaced.any()
            else None
        )
        size = found and (
            found.estimate
            if found.estimate is not None or replaced is None
            else int(items.sizes[replaced].sum())
        )
        if found and size and size >= _WORTH_AN_EDIT:
            change = rewrite.change + f", on {found.lines} lines" * (found.lines > 1)
            yield Advice(
                change,
                size,
                "what these calls keep in",
                rewrite.gives_up,
                found.estimate,
                "code",
                found.position,
            )


def _generics(build: Build, items: Items) -> Iterator[Advice]:
    """How much of a generic does not depend on its arguments is not known, so there is no estimate."""
    if not names_methods(build):
        return
    own = {each.name for each in build.inputs.entries if each.origin is Origin.PROJECT}
    rows = np.flatnonzero(items.of_kind(ItemKind.CODE) & items.of_types(lambda each: each.assembly in own))
    if len(rows) < _MANY_INSTANTIATIONS:
        return
    samples, groups = items.definitions(rows)
    counts, sizes = np.bincount(groups), np.bincount(groups, items.sizes[rows]).astype(np.int64)
    for group in np.flatnonzero((counts >= _MANY_INSTANTIATIONS) & (sizes >= _WORTH_AN_EDIT)).tolist():
        method = build.inputs.as_declared(items.identity(samples.item(group)))
        lines = build.inputs.source_lines(method.assembly or "")
        position = lines.start(method.token & RID_MASK) if lines and method.token else None
        change = f"Move what does not depend on the type out of {method}"
        change += f", which has {counts.item(group)} instantiations"
        yield Advice(
            change, sizes.item(group), "its instantiations", "a little speed", None, "code", position
        )


def _trimmer_options(build: Build, deployment: Deployment, items: Items) -> Iterator[Advice]:
    def size_of(*assemblies: str) -> int:
        return int(items.sizes[items.in_assembly(*assemblies)].sum())

    reflection = "code that only reflection reaches, unless it is annotated"
    if build.trimmed is None or build.precompiled is None:
        if build.inputs.entry(CORELIB).shipped and deployment.form != "package":
            yield Advice("PublishTrimmed=true", size_of(*items.versions), "all assemblies", reflection)
        return
    reasons = reasons_of(build) if has_graph(build) else None
    saved = reasons.saved_by_trimming if isinstance(reasons, LinkerReasons) else lambda _: None
    names = () if is_baseline(build.manifest) else build.precompiled.shipped.names
    copied = list(filter(build.trimmed.is_copied, names))
    if copied and deployment.switches.get("TrimMode") != "full":
        concerns = f"what is copied whole: {', '.join(copied[:_LARGEST_COPIED])}"
        more = ", ..." * (len(copied) > _LARGEST_COPIED)
        yield Advice("TrimMode=full", size_of(*copied), concerns + more, reflection, saved(copied))
    for name in sorted(copied, key=size_of, reverse=True)[: _LARGEST_COPIED * (len(copied) > 1)]:
        item = f'<TrimmableAssembly Include="{name}" />'
        yield Advice(item, size_of(name), f"{name}, which is copied whole", reflection, saved([name]), "item")
    if deployment.switches.get("System.Diagnostics.Debugger.IsSupported") != "false":
        metadata = int(items.sizes[items.of_kind(ItemKind.METADATA)].sum())
        yield Advice(
            "DebuggerSupport=false", metadata, "the metadata", "debugging, PDBs and the names of parameters"
        )
    if deployment.form == "single_file" and not items.of_kind(ItemKind.SAVED_BY_COMPRESSION).any():
        size = size_of(*items.versions)
        yield Advice("EnableCompressionInSingleFile=true", size, "all assemblies", "some start-up time")


def _compiler_options(build: Build, items: Items) -> Iterator[Advice]:
    native, code = build.native, int(items.sizes[items.of_kind(ItemKind.CODE)].sum())
    response = native.response
    if response is not None and not response.is_optimised:
        yield Advice("Configuration=Release", code, "all code, now unoptimised", "easy native debugging")
    elif response is not None and not any(option in response.options for option in _SIZE_OPTIONS):
        # Where data is not packed yet, as on Windows, the property packs it too.
        data = items.of_kind(ItemKind.TYPE_DATA) & ("--dehydrate" not in response.options)
        estimate = round(_OF_CODE * code) + int(items.sizes[data].sum())
        yield Advice(
            "OptimizationPreference=Size",
            code,
            "all code",
            "some speed",
            estimate if items.basis is Basis.MSTAT else None,
        )
    if native.mstat is not None:
        traces = sum(size for name, size in native.mstat.blobs if name.startswith("StackTrace"))
    else:
        tables = [] if native.maps is None else native.maps.tables
        traces = sum(size for name, _, size in tables if name == Table.describe(Table.STACK_TRACE_MAP))
    if traces > _EMPTY_MAP:
        gives_up = "method names in stack traces, which 'ilfate symbolicate' restores"
        yield Advice(
            "StackTraceSupport=false",
            traces,
            "the map of method names",
            gives_up,
            round(_PER_BYTE_OF_MAP * traces),
        )
    if native.image is not None and native.image.has_symbols:
        size = sum(part.size for part in native.image.layout if part.name.startswith(_DEBUG_SECTIONS))
        yield Advice(
            "StripSymbols=true", size, "the symbol sections", "nothing, as they move to their own file", size
        )


def _features(build: Build, items: Items, savings: Savings) -> Iterator[Advice]:
    # A switch is None if it was not set, or there is no response file.
    switch = {name: value == "true" for name, value in (build.switches or {}).items()}.get
    known, is_native = build.switches is not None, build.manifest.deployment is None

    def advice(name: str, rows: Bools, concerns: str, gives_up: str, *, thins: bool = False) -> Advice:
        """The switch removes `rows`, unless it only `thins` them."""
        saved = savings.without(rows) if rows.any() and not thins else None
        return Advice(name, int(items.sizes[rows].sum()), concerns, gives_up, saved)

    def methods(*prefixes: str) -> Bools:
        return np.isin(
            items.name_rows, [n for n, name in enumerate(items.names) if name.startswith(prefixes)]
        )

    cultures = _types(items, "System.Globalization.") & (
        methods("Icu", "InitIcu", "Nls", "GetIcu") | _types(items, "System.Globalization.IcuLocaleData")
    )
    uses_cultures = (cultures & _types(items, "System.Globalization.CultureData")).any()
    if not switch("System.Globalization.Invariant") and (known or uses_cultures):
        yield advice(
            "InvariantGlobalization=true",
            cultures,
            "the code for cultures",
            "culture-aware sorting, casing and formatting",
        )
    if known and not switch("System.Resources.UseSystemResourceKeys"):
        yield _resource_keys(items, savings, build.manifest.deployment)
    name = "System.Diagnostics.Tracing."
    if switch(f"{name}EventSource.IsSupported", _types(items, f"{name}EventPipeEventProvider").any()):
        sources = items.of_types(
            lambda each: (
                (each.name or "").endswith(("EventSource", "Telemetry"))
                and is_framework_name(each.assembly or "")
            )
        )
        found = advice(
            "EventSourceSupport=false",
            _types(items, name) | sources,
            "tracing",
            "dotnet-trace and counters",
            thins=is_native,
        )
        # The calls that raise events go too, and the native runtime's half. Neither is a node of the graph.
        modelled = round(_PER_BYTE_OF_TRACING * found.size) + _EVENT_PIPE
        yield replace(found, estimate=modelled) if items.basis is Basis.MSTAT else found
    if switch("System.Xml.XmlResolver.IsNetworkingEnabledByDefault") is not False:
        name, gives_up = (
            "XmlResolverIsNetworkingEnabledByDefault=false",
            "XML that fetches DTDs and schemas over the network",
        )
        yield advice(name, _types(items, "System.Xml.XmlDownloadManager"), "XML's downloads", gives_up)
    if switch("System.Diagnostics.Metrics.Meter.IsSupported", known):
        yield advice(
            "MetricsSupport=false",
            _types(items, "System.Diagnostics.Metrics."),
            "meters",
            "meters and their exporters",
            thins=True,
        )
    if switch("System.Net.Http.EnableActivityPropagation", known):
        code, gives_up = (
            _types(items, "System.Net.Http.DiagnosticsHandler"),
            "distributed tracing through HttpClient",
        )
        yield advice("HttpActivityPropagationSupport=false", code, "HttpClient's diagnostics", gives_up)
    if switch("System.Net.SocketsHttpHandler.Http3Support"):
        yield advice(
            "Http3Support=false",
            _types(items, "System.Net.Http.Http3Connection"),
            "HTTP/3",
            "HTTP/3 in HttpClient",
        )
    if switch("System.Linq.Enumerable.IsSizeOptimized") is False:
        yield advice(
            "UseSizeOptimizedLinq=true",
            items.in_assembly("System.Linq"),
            "System.Linq",
            "LINQ's fast paths",
            thins=True,
        )
    size = int(items.sizes[items.of_types(lambda each: (each.assembly or "").endswith(".resources"))].sum())
    yield Advice(
        "SatelliteResourceLanguages=en", size, "satellite assemblies", "the translations in your packages"
    )


def _resource_keys(items: Items, savings: Savings, deployment: Deployment | None) -> Advice:
    """Keys replace the framework's messages. Their reader goes too, unless the application has resources."""
    resources = items.of_kind(ItemKind.RESOURCES)
    of_framework = items.of_types(lambda each: is_framework_name(each.assembly or ""))
    messages = int(items.sizes[resources & of_framework].sum())
    # An image keeps only the messages that are used, and has a key of about their length in place of each.
    share = deployment.stored_share if deployment else _OF_MESSAGES
    reader = _types(items, "System.Resources.")
    others = picked(items.names, items.name_rows[resources & ~of_framework])
    freed = (
        0
        if any(name.endswith(".resources") for name in others) or not savings.is_exact
        else savings.without(reader)
    )
    estimate = (freed or 0) + round(share * messages) if items.basis in (Basis.MSTAT, Basis.FILES) else None
    size, gives_up = (
        messages + int(items.sizes[reader].sum()),
        "the framework's exception messages, which become keys",
    )
    return Advice("UseSystemResourceKeys=true", size, "the framework's messages", gives_up, estimate)
