"""The MSBuild property behind each feature switch, and each option of the Native AOT compiler."""

_PROPERTIES = {
    "Microsoft.AspNetCore.Mvc.ApiExplorer.IsEnhancedModelMetadataSupported": (
        "MvcEnhancedModelMetadataSupport"
    ),
    "Microsoft.AspNetCore.SignalR.Hub.IsCustomAwaitableSupported": "SignalRCustomAwaitableSupport",
    "System.Diagnostics.Debugger.IsSupported": "DebuggerSupport",
    "System.Diagnostics.Metrics.Meter.IsSupported": "MetricsSupport",
    "System.Diagnostics.StackTrace.IsSupported": "StackTraceSupport",
    "System.Diagnostics.Tracing.EventSource.IsSupported": "EventSourceSupport",
    "System.Globalization.Hybrid": "HybridGlobalization",
    "System.Globalization.Invariant": "InvariantGlobalization",
    "System.Globalization.PredefinedCulturesOnly": "PredefinedCulturesOnly",
    "System.Linq.Enumerable.IsSizeOptimized": "UseSizeOptimizedLinq",
    "System.Net.Http.EnableActivityPropagation": "HttpActivityPropagationSupport",
    "System.Net.Http.UseNativeHttpHandler": "UseNativeHttpHandler",
    "System.Net.SocketsHttpHandler.Http3Support": "Http3Support",
    "System.Reflection.Metadata.MetadataUpdater.IsSupported": "MetadataUpdaterSupport",
    "System.Reflection.NullabilityInfoContext.IsSupported": "NullabilityInfoContextSupport",
    "System.Resources.ResourceManager.AllowCustomResourceTypes": "CustomResourceTypesSupport",
    "System.Resources.UseSystemResourceKeys": "UseSystemResourceKeys",
    "System.Runtime.CompilerServices.RuntimeFeature.IsDynamicCodeSupported": "DynamicCodeSupport",
    "System.Runtime.InteropServices.BuiltInComInterop.IsSupported": "BuiltInComInteropSupport",
    "System.Runtime.InteropServices.EnableCppCLIHostActivation": "EnableCppCLIHostActivation",
    "System.Runtime.Serialization.EnableUnsafeBinaryFormatterSerialization": (
        "EnableUnsafeBinaryFormatterSerialization"
    ),
    "System.StartupHookProvider.IsSupported": "StartupHookSupport",
    "System.Text.Encoding.EnableUnsafeUTF7Encoding": "EnableUnsafeUTF7Encoding",
    "System.Text.Json.JsonSerializer.IsReflectionEnabledByDefault": (
        "JsonSerializerIsReflectionEnabledByDefault"
    ),
    "System.Threading.Thread.EnableAutoreleasePool": "AutoreleasePoolSupport",
    "System.Threading.ThreadPool.UseWindowsThreadPool": "UseWindowsThreadPool",
    "System.TimeZoneInfo.Invariant": "InvariantTimezone",
    "System.Xml.XmlResolver.IsNetworkingEnabledByDefault": "XmlResolverIsNetworkingEnabledByDefault",
}
OPTIONS = {
    "--os": ("OptimizationPreference", "Size", "Blended"),
    "--ot": ("OptimizationPreference", "Speed", "Blended"),
    "--optimize": ("Optimize", "true", "false"),
    "--debug": ("NativeDebugSymbols", "true", "false"),
    "--stacktracedata": ("StackTraceSupport", "true", "false"),
    "--dehydrate": ("IlcDehydrate", "true", "false"),
    "--scanreflection": ("IlcScanReflection", "true", "false"),
    "--completetypemetadata": ("IlcGenerateCompleteTypeMetadata", "true", "false"),
    "--defaultrooting": ("TrimMode", "partial", "full"),
    "--guard": ("ControlFlowGuard", "Guard", None),
    "--instruction-set": ("IlcInstructionSet", None, None),
    "--max-vectort-bitwidth": ("IlcMaxVectorTBitWidth", None, None),
    "--methodbodyfolding": ("IlcFoldIdenticalMethodBodies", None, None),
}
"""For each: the property, its value with the option (None for the option's own), and its value without."""


def property_of(switch: str) -> str | None:
    return _PROPERTIES.get(switch)
