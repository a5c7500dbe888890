"""Where the analysis starts: what the runtime, the user and other assemblies call with no IL to show it."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from ilfate.base.arrays import distinct
from ilfate.calls.hierarchy import ARRAY_HELPER
from ilfate.calls.liveness import Liveness, Reason
from ilfate.calls.program import ABSTRACT_TYPE, CONSTRUCTOR, STATIC, MethodNode, Module
from ilfate.formats.ecma335.decoder import CORELIB
from ilfate.formats.ecma335.schema import RID_MASK, Table
from ilfate.managed.patterns import Pattern
from ilfate.managed.suggestions import no_match

_EXPORT = "System.Runtime.InteropServices.UnmanagedCallersOnlyAttribute"

# What the runtime creates, and what its own code calls, when the core library is analysed.
_RUNTIME_CLASSES = {
    "System": (
        "Object String Array RuntimeType RuntimeMethodInfoStub RuntimeFieldInfoStub ArithmeticException "
        "ArrayTypeMismatchException DivideByZeroException IndexOutOfRangeException InvalidCastException "
        "NullReferenceException OutOfMemoryException OverflowException TypeInitializationException "
        "TypeLoadException MissingMethodException MissingFieldException"
    ),
    "System.Collections.Generic": (
        "GenericEqualityComparer`1 NullableEqualityComparer`1 EnumEqualityComparer`1 "
        "ObjectEqualityComparer`1 GenericComparer`1 NullableComparer`1 EnumComparer`1 ObjectComparer`1 "
        "GenericArraySortHelper`1 GenericArraySortHelper`2"
    ),
    "System.Reflection": "RuntimeAssembly RuntimeModule RuntimeMethodBody",
    "System.Threading": "Thread",
}
_RUNTIME_CALLS = """
    System.Object::Finalize System.String::Ctor System.MulticastDelegate::Ctor*
    System.Array::CreateInstanceMDArray System.RuntimeFieldInfoStub::FromPtr System.GC::RunFinalizers
    System.AppContext::Setup System.AppContext::On* System.Environment::InitializeCommandLineArgs
    System.StartupHookProvider::ManagedStartup System.Runtime.EH::Rh*
    System.Diagnostics.Tracing.EventSource::InitializeDefaultEventSources
    System.Reflection.AssemblyName::ParseAsAssemblySpec System.Reflection.TypeNameResolver::GetTypeHelper
    System.Reflection.Emit.DynamicResolver::* System.Runtime.InteropServices.NativeLibrary::*Stub
    System.Runtime.CompilerServices.CastHelpers::* System.Runtime.CompilerServices.GenericsHelpers::*
    System.Runtime.CompilerServices.InitHelpers::* System.Runtime.CompilerServices.StaticsHelpers::*
    System.Runtime.CompilerServices.VirtualDispatchHelpers::*
    System.Runtime.Loader.AssemblyLoadContext::Resolve* System.Runtime.Loader.AssemblyLoadContext::On*
    System.Threading.Thread::StartCallback System.Threading.Thread::OnThreadExiting
"""


def add_public_surface(liveness: Liveness, module: Module) -> None:
    """Root what another assembly can call or derive from."""
    reason = Reason("public surface")
    for node in filter(module.is_visible, module.types[1:]):
        visible = [method for method in node.methods() if method.is_visible]
        for method in visible:
            liveness.reach_from_outside(method, reason)
        liveness.expose_statics(node, None)
        if liveness.hierarchy[node].is_value_type or any(method.name == CONSTRUCTOR for method in visible):
            liveness.create(liveness.any_instance(node), reason)


def select(modules: Sequence[Module], pattern: Pattern) -> list[MethodNode]:
    """Return the methods that a pattern selects, or raise NoMatchError."""
    found = pattern.resolve(
        lambda reading: [module.methods[rid] for module in modules for rid in module.assembly.select(reading)]
    )
    if not found:
        known = ((method.owner.name, method.name) for module in modules for method in module.methods[1:])
        raise no_match(pattern, known, "the analysed assemblies")
    return found[1]


def add_pattern(liveness: Liveness, modules: Sequence[Module], pattern: Pattern) -> None:
    reason = Reason(f"root '{pattern.text}'")
    for method in select(modules, pattern):
        liveness.reach_from_outside(method, reason)
        if not method.flags & STATIC and not method.owner.flags & ABSTRACT_TYPE:
            liveness.create(liveness.any_instance(method.owner), reason)


def add_implicit(liveness: Liveness, module: Module) -> None:
    """Root what comes with loading a module: its attributes, its exports, and the runtime's own needs."""
    _add_attributes(liveness, module)
    for parent, value in module.assembly.attribute_values(_EXPORT):
        if parent >> 24 == Table.MethodDef and b"EntryPoint" in value:
            liveness.reach(module.methods[parent & RID_MASK], Reason("native export"))
    if module.assembly.name == CORELIB:
        _add_runtime(liveness, module)


def _add_attributes(liveness: Liveness, module: Module) -> None:
    """Reading an attribute runs its constructor, and the setters of its named arguments."""
    reason, metadata = Reason("attribute"), module.assembly.metadata
    tokens, values = (metadata.column(Table.CustomAttribute, name)[1:] for name in ("Type", "Value"))
    for token in dict.fromkeys(tokens.tolist()):
        callee = module.callee(token)
        constructor, owner = callee.method, callee.owner
        if constructor is None or not constructor.analysed:
            continue
        liveness.reach(constructor, reason)
        liveness.create(liveness.program.erase(owner), reason)
        arguments = b"\0".join(map(metadata.blob, distinct(values[tokens == token]).tolist()))
        for node in liveness.hierarchy[constructor.owner].classes:
            for method in node.methods() if node.analysed else ():
                name = method.name.removeprefix("set_").encode()
                if method.name.startswith("set_") and bytes([len(name) & 0xFF]) + name in arguments:
                    liveness.reach_from_outside(method, reason)


def _add_runtime(liveness: Liveness, core: Module) -> None:
    reason, rids = Reason("used by the runtime"), core.assembly.type_rids
    names = [f"{space}.{name}" for space, listed in _RUNTIME_CLASSES.items() for name in listed.split()]
    for node in (core.types[rids[name]] for name in (ARRAY_HELPER, *names) if name in rids):
        liveness.create(liveness.any_instance(node), reason)
        for method in node.methods_named(CONSTRUCTOR):
            if not method.signature.parameters:
                liveness.reach_from_outside(method, reason)
    for owner, _, glob in (call.partition("::") for call in _RUNTIME_CALLS.split()):
        for method in core.types[rids[owner]].methods() if owner in rids else ():
            if fnmatchcase(method.name, glob):
                liveness.reach_from_outside(method, reason)
