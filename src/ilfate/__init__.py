"""What the .NET compiler did with each method. Names are loaded on first use, so importing is instant."""

import importlib
from typing import TYPE_CHECKING

from ilfate.base.version import __version__ as __version__

if TYPE_CHECKING:
    from ilfate.aot.build import Build, open_build
    from ilfate.aot.explain.results import CompiledCaller, MachineInstruction, NativeBody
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
    from ilfate.aot.packing import pack
    from ilfate.aot.publishing import Publication, publish, publish_targets
    from ilfate.aot.sizes.budgets import read_budget_file
    from ilfate.aot.sizes.diff import SizeDiff, diff_builds
    from ilfate.aot.sizes.report import SizeReport, measure_size
    from ilfate.aot.sizes.retained import rank_retained
    from ilfate.aot.sizes.tree import DiffRow, SizeRow
    from ilfate.aot.symbolication.ranking import symbolicate
    from ilfate.aot.symbolication.results import Frame, Symbolication
    from ilfate.aot.why.explain import explain
    from ilfate.aot.why.model import Explanation, Step
    from ilfate.aot.why.savings import Retained
    from ilfate.base.budgets import BudgetResult
    from ilfate.base.errors import IlfateError, InputError, NoMatchError, UsageError
    from ilfate.calls.graph import CallGraph
    from ilfate.calls.results import CallPath, CallSite, CallStep, SealableClass
    from ilfate.calls.stats import InlineStats
    from ilfate.combined.check.analysis import check_command, check_traces
    from ilfate.combined.check.results import CheckResult, Finding, FindingKind
    from ilfate.combined.precompiled import JitCause, JitCauses
    from ilfate.combined.show import MethodDetails, ShownMethods, show_methods
    from ilfate.combined.unused import UnusedMethods, unused_methods
    from ilfate.formats.signatures import Signature
    from ilfate.jit.compilations import Compilation, InliningDecision, Tier
    from ilfate.jit.inlining import InliningReport
    from ilfate.jit.methods import TracedMethod, TracedModule
    from ilfate.jit.monitor import JitMonitor
    from ilfate.jit.selection import MethodFilter, newly_compiled
    from ilfate.jit.summary import JitBudget, JitSummary
    from ilfate.jit.trace import Trace, read_trace
    from ilfate.managed.identity import MethodIdentity
    from ilfate.managed.il_listing import IlListing
    from ilfate.managed.patterns import Pattern
    from ilfate.managed.source_lines import SourcePosition
    from ilfate.views.report.page import write_report


__all__ = [
    "BudgetResult",
    "Build",
    "CallGraph",
    "CallPath",
    "CallSite",
    "CallStep",
    "CheckResult",
    "Compilation",
    "CompiledCaller",
    "DiffRow",
    "Evidence",
    "Explanation",
    "Fate",
    "Finding",
    "FindingKind",
    "Frame",
    "IlListing",
    "IlfateError",
    "InlineStats",
    "InliningDecision",
    "InliningReport",
    "InputError",
    "JitBudget",
    "JitCause",
    "JitCauses",
    "JitMonitor",
    "JitSummary",
    "MachineInstruction",
    "ManagedMethodSource",
    "ManagedNativeIndex",
    "MethodCorrelation",
    "MethodCorrelationStatus",
    "MethodDefInfo",
    "MethodDetails",
    "MethodFilter",
    "MethodIdentity",
    "MethodListing",
    "MstatData",
    "MstatMethod",
    "NativeBody",
    "NativeSymbol",
    "NoMatchError",
    "Pattern",
    "Publication",
    "Retained",
    "SealableClass",
    "ShownMethods",
    "Signature",
    "SizeDiff",
    "SizeReport",
    "SizeRow",
    "SourcePosition",
    "Step",
    "Symbolication",
    "Tier",
    "Trace",
    "TracedMethod",
    "TracedModule",
    "UnusedMethods",
    "UsageError",
    "check_command",
    "check_traces",
    "diff_builds",
    "explain",
    "list_methods",
    "measure_size",
    "newly_compiled",
    "open_build",
    "pack",
    "publish",
    "publish_targets",
    "rank_retained",
    "read_budget_file",
    "read_trace",
    "show_methods",
    "symbolicate",
    "unused_methods",
    "write_report",
]

_HOMES = {
    "aot.build": ("Build", "open_build"),
    "aot.explain.results": ("CompiledCaller", "MachineInstruction", "NativeBody"),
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
    "aot.packing": ("pack",),
    "aot.publishing": ("Publication", "publish", "publish_targets"),
    "aot.sizes.budgets": ("read_budget_file",),
    "aot.sizes.diff": ("SizeDiff", "diff_builds"),
    "aot.sizes.report": ("SizeReport", "measure_size"),
    "aot.sizes.retained": ("rank_retained",),
    "aot.sizes.tree": ("DiffRow", "SizeRow"),
    "aot.symbolication.ranking": ("symbolicate",),
    "aot.symbolication.results": ("Frame", "Symbolication"),
    "aot.why.explain": ("explain",),
    "aot.why.model": ("Explanation", "Step"),
    "aot.why.savings": ("Retained",),
    "base.budgets": ("BudgetResult",),
    "base.errors": ("IlfateError", "InputError", "NoMatchError", "UsageError"),
    "calls.graph": ("CallGraph",),
    "calls.results": ("CallPath", "CallSite", "CallStep", "SealableClass"),
    "calls.stats": ("InlineStats",),
    "combined.check.analysis": ("check_command", "check_traces"),
    "combined.check.results": ("CheckResult", "Finding", "FindingKind"),
    "combined.precompiled": ("JitCause", "JitCauses"),
    "combined.show": ("MethodDetails", "ShownMethods", "show_methods"),
    "combined.unused": ("UnusedMethods", "unused_methods"),
    "formats.signatures": ("Signature",),
    "jit.compilations": ("Compilation", "InliningDecision", "Tier"),
    "jit.inlining": ("InliningReport",),
    "jit.methods": ("TracedMethod", "TracedModule"),
    "jit.monitor": ("JitMonitor",),
    "jit.selection": ("MethodFilter", "newly_compiled"),
    "jit.summary": ("JitBudget", "JitSummary"),
    "jit.trace": ("Trace", "read_trace"),
    "managed.identity": ("MethodIdentity",),
    "managed.il_listing": ("IlListing",),
    "managed.patterns": ("Pattern",),
    "managed.source_lines": ("SourcePosition",),
    "views.report.page": ("write_report",),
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
