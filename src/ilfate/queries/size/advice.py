"""The publish properties that a build does not use, and that would shrink it."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from ilfate.backends.sizes import sized_items
from ilfate.base.arrays import Bools, picked
from ilfate.base.stages import stored
from ilfate.build import Build
from ilfate.builds.manifest import Deployment
from ilfate.formats.ecma335.decoder import CORELIB
from ilfate.formats.nativeformat.header import Table
from ilfate.index.items import Basis, ItemKind, Items
from ilfate.managed.frameworks import is_framework_name
from ilfate.queries.why.linker import LinkerReasons
from ilfate.queries.why.logs import has_graph, reasons_of

# An empty map still holds its count.
_EMPTY_MAP = 16
_LARGEST_COPIED = 5
_NETWORKING = tuple(
    f"System.Net.{name}" for name in ("Http", "Security", "Quic", "Sockets", "NameResolution")
)
_SIZE_OPTIONS = ("--os", "--optimize-space")
_DEBUG_SECTIONS = (".debug_", ".symtab", ".strtab", "__LINKEDIT")


class Advice(Struct, frozen=True):
    """`size` is that of what the property acts on, which `concerns` names. It is not the saving."""

    property: str
    size: int
    concerns: str
    gives_up: str
    estimate: int | None = None
    """The bytes that it would save, where the graph tells."""


@stored
def build_advice(build: Build) -> tuple[Advice, ...]:
    """Return what the files show to be unused, first the property that concerns most."""
    if (items := sized_items(build)).basis is Basis.READY_TO_RUN:
        return ()
    if deployment := build.manifest.deployment:
        features = _features(items, deployment.switches) if deployment.is_trimmed else iter(())
        found = list(_trimmer_options(build, deployment, items))
    else:
        response = build.native.response
        features = _features(items, response and response.settings("--feature"))
        found = list(_compiler_options(build, items))
    found += (Advice(name, int(items.sizes[rows].sum()), what, lost) for name, rows, what, lost in features)
    return tuple(sorted((advice for advice in found if advice.size), key=lambda advice: -advice.size))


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
    copied = list(filter(build.trimmed.is_copied, build.precompiled.shipped.names))
    if copied and deployment.switches.get("TrimMode") != "full":
        more = ", ..." * (len(copied) > _LARGEST_COPIED)
        concerns = f"what is copied whole: {', '.join(copied[:_LARGEST_COPIED])}{more}"
        yield Advice("TrimMode=full", size_of(*copied), concerns, reflection, saved(copied))
    for name in sorted(copied, key=size_of, reverse=True)[: _LARGEST_COPIED * (len(copied) > 1)]:
        item = f'<TrimmableAssembly Include="{name}" />'
        yield Advice(item, size_of(name), f"{name}, which is copied whole", reflection, saved([name]))
    if deployment.switches.get("System.Diagnostics.Debugger.IsSupported") != "false":
        metadata = int(items.sizes[items.of_kind(ItemKind.METADATA)].sum())
        yield Advice(
            "DebuggerSupport=false", metadata, "the metadata", "debugging, PDBs and the names of parameters"
        )
    if deployment.form == "single_file" and not items.of_kind(ItemKind.SAVED_BY_COMPRESSION).any():
        yield Advice(
            "EnableCompressionInSingleFile=true",
            size_of(*items.versions),
            "all assemblies",
            "some start-up time",
        )


def _compiler_options(build: Build, items: Items) -> Iterator[Advice]:
    native, code = build.native, int(items.sizes[items.of_kind(ItemKind.CODE)].sum())
    if native.response is not None and not native.response.is_optimised:
        yield Advice("Configuration=Release", code, "all code, now unoptimised", "easy native debugging")
    elif native.response is not None and not any(
        option in native.response.options for option in _SIZE_OPTIONS
    ):
        yield Advice("OptimizationPreference=Size", code, "all code", "some speed")
    if native.mstat is not None:
        traces = sum(size for name, size in native.mstat.blobs if name.startswith("StackTrace"))
    else:
        tables = [] if native.maps is None else native.maps.tables
        traces = sum(size for name, _, size in tables if name == Table.describe(Table.STACK_TRACE_MAP))
    if traces > _EMPTY_MAP:
        concerns = "the stack-trace data, of which this is only the map"
        gives_up = "method names in stack traces, which 'ilfate symbolicate' restores"
        yield Advice("StackTraceSupport=false", traces, concerns, gives_up)
    if native.image is not None and native.image.has_symbols:
        size = sum(part.size for part in native.image.layout if part.name.startswith(_DEBUG_SECTIONS))
        gives_up = "nothing, as they move to their own file"
        yield Advice("StripSymbols=true", size, "the symbol sections", gives_up)


def _features(items: Items, settings: Mapping[str, str] | None) -> Iterator[tuple[str, Bools, str, str]]:
    """Yield the fields of `Advice`, with the items in place of their size."""
    # A switch is None if it was not set, or there is no response file.
    switch = {name: value.lower() == "true" for name, value in (settings or {}).items()}.get
    known, corelib = settings is not None, items.in_assembly(CORELIB)

    def code_of(type_name: str) -> Bools:
        """Return the methods of a type and of those nested in it."""
        inside = items.of_types(lambda each: f"{each.name}+".startswith(f"{type_name}+"))
        return inside & items.of_methods

    methods = picked(items.names, items.name_rows[code_of("System.Globalization.CultureData")])
    uses_cultures = any(name.startswith(("Icu", "InitIcu", "Nls")) for name in methods)
    if not switch("System.Globalization.Invariant") and (known or uses_cultures):
        name, gives_up = "System.Globalization", "culture-aware sorting, casing and formatting"
        yield "InvariantGlobalization=true", corelib & items.in_namespace(name), name, gives_up
    if known and not switch("System.Resources.UseSystemResourceKeys"):
        # The compiler turns most of the framework's messages into literals.
        texts, name = (
            items.of_kind(ItemKind.STRING_LITERALS, ItemKind.RESOURCES),
            "all literals and resources",
        )
        if items.basis is Basis.FILES:
            texts, name = (
                items.of_kind(ItemKind.RESOURCES)
                & items.of_types(lambda each: is_framework_name(each.assembly or "")),
                "the framework's resources",
            )
        elif items.basis is not Basis.MSTAT:
            texts, name = corelib & items.in_namespace("System.Resources"), "System.Resources"
        elif not items.of_kind(ItemKind.STRING_LITERALS).any():
            texts, name = texts | items.of_kind(ItemKind.FROZEN_OBJECTS), "frozen objects and resources"
        gives_up = "the framework's exception messages, which become keys"
        yield "UseSystemResourceKeys=true", texts, name, gives_up
    name = "System.Diagnostics.Tracing"
    if switch(f"{name}.EventSource.IsSupported", code_of(f"{name}.EventPipeEventProvider").any()):
        yield "EventSourceSupport=false", items.in_namespace(name), name, "dotnet-trace and counters"
    may_download = switch("System.Xml.XmlResolver.IsNetworkingEnabledByDefault") is not False
    if may_download and code_of("System.Xml.XmlDownloadManager").any():
        name, gives_up = (
            "the HTTP client stack, if only XML uses it",
            "XML that fetches DTDs and schemas over the network",
        )
        yield "XmlResolverIsNetworkingEnabledByDefault=false", items.in_assembly(*_NETWORKING), name, gives_up
    if switch("System.Diagnostics.Metrics.Meter.IsSupported", known):
        name = "System.Diagnostics.Metrics"
        yield "MetricsSupport=false", items.in_namespace(name), name, "meters and their exporters"
    if switch("System.Net.Http.EnableActivityPropagation", known):
        code, gives_up = (
            code_of("System.Net.Http.DiagnosticsHandler"),
            "distributed tracing through HttpClient",
        )
        yield "HttpActivityPropagationSupport=false", code, "HttpClient's diagnostics", gives_up
    if switch("System.Net.SocketsHttpHandler.Http3Support"):
        name = "System.Net.Quic"
        yield "Http3Support=false", items.in_assembly(name), name, "HTTP/3 in HttpClient"
    if switch("System.Linq.Enumerable.IsSizeOptimized") is False:
        yield (
            "UseSizeOptimizedLinq=true",
            items.in_assembly("System.Linq"),
            "System.Linq",
            "LINQ's fast paths",
        )
    satellites = items.of_types(lambda each: (each.assembly or "").endswith(".resources"))
    yield (
        "SatelliteResourceLanguages=en",
        satellites,
        "satellite assemblies",
        "the translations in your packages",
    )
