"""What the .NET compiler did with each method. Names are loaded on first use, so importing is instant."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ilfate.aot.build import Build, open_build
    from ilfate.aot.join.index import ManagedNativeIndex
    from ilfate.aot.methods import MethodListing, list_methods
    from ilfate.aot.model import (
        Evidence,
        Fate,
        ManagedMethodSource,
        MethodCorrelation,
        MethodCorrelationStatus,
        MethodDefInfo,
        MstatData,
        MstatMethod,
        NativeSymbol,
    )
    from ilfate.aot.publishing import Publication, publish, publish_targets
    from ilfate.base.budgets import BudgetResult
    from ilfate.base.errors import IlfateError, InputError, NoMatchError, UsageError
    from ilfate.formats.signatures import Signature
    from ilfate.jit.compilations import Compilation
    from ilfate.jit.monitor import JitMonitor
    from ilfate.jit.trace import Trace, read_trace
    from ilfate.managed.identity import MethodIdentity
    from ilfate.managed.patterns import Pattern

__version__ = "0.1.0"

__all__ = [
    "BudgetResult",
    "Build",
    "Compilation",
    "Evidence",
    "Fate",
    "IlfateError",
    "InputError",
    "JitMonitor",
    "ManagedMethodSource",
    "ManagedNativeIndex",
    "MethodCorrelation",
    "MethodCorrelationStatus",
    "MethodDefInfo",
    "MethodIdentity",
    "MethodListing",
    "MstatData",
    "MstatMethod",
    "NativeSymbol",
    "NoMatchError",
    "Pattern",
    "Publication",
    "Signature",
    "Trace",
    "UsageError",
    "list_methods",
    "open_build",
    "publish",
    "publish_targets",
    "read_trace",
]

_HOMES = {
    "aot.build": ("Build", "open_build"),
    "aot.join.index": ("ManagedNativeIndex",),
    "aot.methods": ("MethodListing", "list_methods"),
    "aot.model": (
        "Evidence",
        "Fate",
        "ManagedMethodSource",
        "MethodCorrelation",
        "MethodCorrelationStatus",
        "MethodDefInfo",
        "MstatData",
        "MstatMethod",
        "NativeSymbol",
    ),
    "aot.publishing": ("Publication", "publish", "publish_targets"),
    "base.budgets": ("BudgetResult",),
    "base.errors": ("IlfateError", "InputError", "NoMatchError", "UsageError"),
    "formats.signatures": ("Signature",),
    "jit.compilations": ("Compilation",),
    "jit.monitor": ("JitMonitor",),
    "jit.trace": ("Trace", "read_trace"),
    "managed.identity": ("MethodIdentity",),
    "managed.patterns": ("Pattern",),
}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(importlib.import_module(f"ilfate.{module}"), name)
                return value
        raise AttributeError(f"module 'ilfate' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
