"""One method's call sites. The whole program is analysed only if one of them is a dispatch."""

from functools import cached_property

from ilfate.aot.build import Build
from ilfate.calls.graph import CallGraph
from ilfate.calls.results import CallSite
from ilfate.combined.calls_compiled import call_graph_of
from ilfate.formats.ecma335.il import Instruction
from ilfate.managed.callers import is_virtual
from ilfate.managed.display import method_name
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.il_listing import mentioned_method
from ilfate.managed.resolution import Definition

_KINDS = {"call": "direct", "jmp": "direct", "callvirt": "direct", "newobj": "new"}
_KINDS |= {"ldftn": "pointer", "ldvirtftn": "pointer", "calli": "indirect"}
_DISPATCHING = ("callvirt", "ldvirtftn")


class CallSites:
    def __init__(self, build: Build) -> None:
        self._build = build

    def of(self, method: Definition) -> tuple[CallSite, ...] | None:
        """Return None for a method without IL. A dispatch that was not analysed is open, with no targets."""
        body = method.assembly.body(method.rid)
        if body is None:
            return None
        caller, instructions = method.assembly.identity(method.rid), body.instructions()
        sites = tuple(
            self._site(method, caller, one, constrained=instructions[n - 1].opcode.name == "constrained.")
            for n, one in enumerate(instructions)
            if one.opcode.name in _KINDS
        )
        inputs = self._build.inputs
        analysable = caller.assembly in inputs.application and inputs.assembly(self._build.name) is not None
        if not (analysable and any(site.open and site.callee for site in sites)):
            return sites
        analysed = {site.il_offset: site for site in self._analysed(caller) or ()}
        return tuple(analysed.get(site.il_offset, site) for site in sites)

    def _site(
        self, method: Definition, caller: MethodIdentity, instruction: Instruction, *, constrained: bool
    ) -> CallSite:
        offset, opcode = instruction.offset, instruction.opcode.name
        if opcode == "calli":
            return CallSite(caller, offset, None, None, (), _KINDS[opcode], open=True)
        found = self._build.inputs.resolver.method(method.assembly, instruction.operand)
        if found is None:
            callee = mentioned_method(method.assembly.decoder, instruction.operand).method
        else:
            callee = found.assembly.identity(found.rid)
        if constrained or (opcode in _DISPATCHING and (found is None or is_virtual(found))):
            return CallSite(
                caller, offset, callee, None, (), "constrained" if constrained else "virtual", open=True
            )
        return CallSite(caller, offset, callee, None, (callee,), _KINDS[opcode], open=False)

    @cached_property
    def _graph(self) -> CallGraph:
        return call_graph_of(self._build)

    def _analysed(self, caller: MethodIdentity) -> tuple[CallSite, ...] | None:
        """A method that nothing calls is analysed as if something did."""
        graph = self._graph
        if graph.is_live(caller) is False:
            graph = call_graph_of(self._build, roots=[method_name(caller, assembly=True)])
        for warning in graph.warnings:
            self._build.warn(warning)
        return graph.sites_in(caller)
