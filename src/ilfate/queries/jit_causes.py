"""Why the JIT had to compile a method of a program that was published with ReadyToRun."""

from collections import defaultdict
from functools import cache, cached_property

from ilfate.base.errors import InputError
from ilfate.build import Build
from ilfate.formats.ecma335.schema import Table, make_token
from ilfate.formats.readytorun.file import Body, ReadyToRun, composite_name
from ilfate.formats.readytorun.signatures import Module
from ilfate.jit.compilations import Compilation, JitCause
from ilfate.jit.methods import TracedMethod, TracedModule
from ilfate.jit.trace import Trace
from ilfate.managed.assembly import Assembly
from ilfate.managed.matching import traced_type


class JitCauses:
    """Explains compilations by a ReadyToRun build. Other assemblies are read where the process had them."""

    def __init__(self, build: Build) -> None:
        if build.precompiled is None:
            remedy = "give the output of 'dotnet publish -p:PublishReadyToRun=true'"
            raise InputError(build.location, "not a ReadyToRun build", remedy)
        self.build = build
        self._precompiled = build.precompiled
        self._names = set(build.precompiled.shipped.names)
        self._assembly = cache(self._find_assembly)
        self._own_bodies = cache(self._bodies_by_token)

    def explain(self, *traces: Trace) -> dict[Compilation, JitCause]:
        """Return the cause of each method's first compilation."""
        application = self.build.inputs.application
        loaded = [module for trace in traces for module in trace.modules if module.assembly in application]
        if traces and not [*map(self._assembly, loaded)]:
            cause = f"no assembly of {self.build.name} was loaded"
            raise InputError(traces[0].name, cause, "trace this build itself")
        compilations = (compilation for trace in traces for compilation in trace.compilations)
        return {compilation: self._cause(compilation) for compilation in compilations if compilation.first}

    def _cause(self, compilation: Compilation) -> JitCause:
        method, module = compilation.traced, compilation.module
        if method.token is None:
            return JitCause.DYNAMIC_METHOD
        assembly = self._assembly(module)
        if compilation.replaces_code:
            return JitCause.HOT
        if compilation.precompiled_rejected:
            return JitCause.REJECTED
        if assembly is None:
            return JitCause.DYNAMIC_METHOD if module.is_dynamic else JitCause.UNKNOWN
        if not method.row_in(assembly):
            if assembly.name not in self._names:
                return JitCause.UNKNOWN
            raise self._another_build(assembly)
        if (own := self._own_bodies(assembly)) is None:
            return JitCause.UNKNOWN
        bodies = [*own.get(method.token, ()), *self._foreign[assembly.name, method.token]]
        fitting = [body for body in bodies if body.method.type_arguments == method.type_arguments]
        if method.identity.generic_arity and fitting:
            if method.method_arguments is None:
                # With precompiled code in use, the runtime itself has looked for this one in vain.
                return JitCause.GENERIC_INSTANTIATION if module.ready_to_run else JitCause.UNKNOWN
            wanted = [*map(traced_type, method.method_arguments)]
            fitting = [
                body for body in fitting if [*map(traced_type, body.method.method_arguments)] == wanted
            ]
        if fitting:
            return JitCause.SWITCHED_OFF if module.ready_to_run is False else JitCause.REJECTED
        if not assembly.is_ready_to_run:
            return JitCause.NOT_READY_TO_RUN
        return JitCause.GENERIC_INSTANTIATION if _is_generic(method) else JitCause.SKIPPED

    def _find_assembly(self, module: TracedModule) -> Assembly | None:
        name = module.assembly
        assembly = self._precompiled.shipped.assembly(name) if name and name in self._names else None
        if assembly is None:
            return module.file
        if not module.could_be(assembly):
            raise self._another_build(assembly)
        return assembly

    def _another_build(self, assembly: Assembly) -> InputError:
        return InputError(assembly.file.label, "not the assembly that was traced", "trace this build itself")

    @cached_property
    def _foreign(self) -> dict[tuple[str | None, int | None], list[Body]]:
        """An assembly also holds instantiations of other assemblies' generics over its own types."""
        found: dict[tuple[str | None, int | None], list[Body]] = defaultdict(list)
        table = self._precompiled.bodies(self.build.inputs.application)
        for _, body in table.code:
            if method := self._precompiled.shipped_definition(body.method):
                found[method.assembly.name, make_token(Table.MethodDef, method.rid)].append(body)
        return found

    def _bodies_by_token(self, assembly: Assembly) -> dict[int, list[Body]] | None:
        """Return None if its code is in a composite image that is no part of the build."""
        found: dict[int, list[Body]] = {}
        if assembly.name in self._names:
            file = self._precompiled.file(assembly.name)
        elif assembly.is_ready_to_run and composite_name(assembly.pe):
            return None
        else:
            own = Module(assembly.name, assembly.decoder)
            file = ReadyToRun(assembly.pe, own) if assembly.is_ready_to_run else None
        for body in self._precompiled.code_of(file, assembly.name) if file else ():
            if body.method.module.name == assembly.name:
                found.setdefault(body.method.token, []).append(body)
        return found


def _is_generic(method: TracedMethod) -> bool:
    return bool(method.type_arguments or method.identity.generic_arity)
