"""The MSBuild property behind each feature switch."""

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


def property_of(switch: str) -> str | None:
    return _PROPERTIES.get(switch)
