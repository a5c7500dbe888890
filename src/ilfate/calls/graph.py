"""`CallGraph`: the live code of a program, and what each of its call sites can reach."""

import gc
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from ilfate.base.answers import Rows
from ilfate.base.errors import InputError, UsageError
from ilfate.base.files import StrPath
from ilfate.base.progress import progress
from ilfate.base.text import plural
from ilfate.calls import roots as rooting
from ilfate.calls.expansion import DEFAULT_DEPTH, DEFAULT_SIZE, Expansion
from ilfate.calls.listing import Binding, MethodRow, list_calls
from ilfate.calls.liveness import Call, Liveness, Reason, Site
from ilfate.calls.module_il import CALL_INDIRECT, CALL_VIRTUAL, JUMP
from ilfate.calls.program import (
    ABSTRACT,
    ABSTRACT_TYPE,
    FINAL,
    SEALED,
    STATIC,
    VIRTUAL,
    MethodNode,
    Module,
    Program,
)
from ilfate.calls.results import CallKind, CallPath, CallSite, CallStep, SealableClass
from ilfate.calls.stats import InlineStats
from ilfate.calls.uses import Use
from ilfate.formats.ecma335.schema import RID_MASK, Table
from ilfate.managed.assembly import Assembly
from ilfate.managed.host import Host
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.matching import find_overload
from ilfate.managed.patterns import Pattern, parse_patterns
from ilfate.managed.resolution import Definition
from ilfate.managed.source_lines import SourceLines, SourcePosition

_NAMED_IN_A_WARNING = 10
_DELEGATE = "System.MulticastDelegate"
_TO_DELEGATE = Binding("delegate", open=True)


class PolymorphicCall(NamedTuple):
    """The first of the sites that have one callee and the same targets."""

    first: CallSite
    sites: int


class CallGraph:
    """The result of rapid type analysis. Make one with `CallGraph.build`."""

    def __init__(
        self,
        assemblies: Sequence[Assembly],
        load: Callable[[str], Assembly | None],
        *,
        roots: Iterable[str | Pattern] | str = (),
        framework: bool = False,
    ) -> None:
        """Analyse assemblies that are open already, the main one first. `load` finds any by simple name."""
        patterns = parse_patterns(roots)

        def analyses(assembly: Assembly) -> bool:
            wanted = framework or assembly in assemblies
            if wanted and assembly.is_reference_assembly:
                label = assembly.file.label
                program.warn(f"{label} is a reference assembly; what it might call counts as live")
                return False
            return wanted

        self._program = program = Program(load, analyses)
        self._pdbs: dict[SourceLines, None] = {}
        """Those that were asked for a position."""
        self._identity = cache(MethodNode.identity)
        self._targets: dict[Call, tuple[MethodIdentity, ...]] = {}
        self._host_warnings: Sequence[str] = ()
        main = program.module(assemblies[0])
        entry_point = main.assembly.entry_point
        self.is_library = entry_point is None
        """Whether the analysis started from the public surface, there being no entry point."""

        self._liveness = liveness = Liveness(program, is_library=self.is_library)
        liveness.on_module = partial(rooting.add_implicit, liveness)
        self._own = [module for module in map(program.module, assemblies) if module.analysed]
        total = None if framework else sum(assembly.method_count for assembly in assemblies)
        with _working("Finding live code", total) as advance:
            for module in self._own:
                for name in module.assembly.references:
                    program.load(name)
            if entry_point is None:
                rooting.add_public_surface(liveness, main)
            else:
                liveness.reach(main.methods[entry_point], Reason("entry point"))
            liveness.solve(advance)
            # By now the framework's assemblies are loaded, so a pattern can name them too.
            for pattern in patterns:
                rooting.add_pattern(liveness, self._analysed, pattern)
            liveness.solve(advance)

    @classmethod
    def build(
        cls,
        path: StrPath,
        *,
        roots: Iterable[str | Pattern] | str = (),
        references: Iterable[StrPath] = (),
        framework: bool = False,
    ) -> "CallGraph":
        """Analyse the application or library at `path`.

        `roots` are patterns for what reflection reaches. `references` are further files or folders to
        search. With `framework`, its IL is analysed too.
        """
        host = Host(path, references)
        graph = cls(host.application(), host.load, roots=roots, framework=framework)
        graph._host_warnings = host.warnings
        return graph

    @property
    def _analysed(self) -> list[Module]:
        others = (module for module in self._liveness.scanned if module not in self._own)
        return [*self._own, *sorted(others, key=lambda module: module.assembly.name)]

    @property
    def assemblies(self) -> tuple[str, ...]:
        """The names of the assemblies whose IL was analysed, the main one first."""
        return tuple(module.assembly.name for module in self._analysed)

    @property
    def missing_references(self) -> tuple[str, ...]:
        return tuple(sorted(self._program.missing))

    @property
    def warnings(self) -> tuple[str, ...]:
        """What narrowed the answer, one line each. Asking for a position can add one about its PDB."""
        lines = [*self._host_warnings, *self._program.warnings]
        if missing := self.missing_references:
            lines.append(
                f"cannot find {', '.join(missing)}; what a missing assembly might call counts as live; "
                "give its folder with --reference"
            )
        invalid = {module.methods[rid] for module in self._own for rid in module.il.invalid}
        skipped = _in_order(invalid | self._liveness.skipped)
        lines += [
            f"{each.owner.assembly}!{each.owner.name}::{each.name} has invalid IL; its calls were skipped"
            for each in skipped[:_NAMED_IN_A_WARNING]
        ]
        if more := len(skipped[_NAMED_IN_A_WARNING:]):
            lines.append(f"invalid IL in {plural(more, 'more method')}")
        return (*lines, *(line for source in self._pdbs for line in source.warnings))

    def _node(self, method: MethodIdentity) -> MethodNode | None:
        """Return the method that an identity means. Its token is only a hint: it may be another build's."""
        for module in self._program.modules.values():
            assembly = module.assembly
            if assembly.name == method.assembly and (owner := assembly.type_rids.get(method.type)):
                overloads, hint = assembly.methods_named(owner, method.name), (method.token or 0) & RID_MASK
                rid = find_overload(method, overloads, assembly.identity, hint)
                return None if rid is None else module.methods[rid]
        return None

    def is_live(self, method: MethodIdentity) -> bool | None:
        """Return whether a method is live, or None if it is not in an analysed assembly."""
        node = self._node(method)
        return None if node is None or not node.analysed else node in self._liveness.live

    @cached_property
    def live_methods(self) -> tuple[MethodIdentity, ...]:
        return tuple(map(self._identity, _in_order(self._liveness.live)))

    @cached_property
    def dead_methods(self) -> tuple[MethodIdentity, ...]:
        """The application's methods with IL that no root reaches. Reflection may still call them."""
        return tuple(
            self._identity(method)
            for module in self._own
            for method, rva in zip(module.methods, module.cells(Table.MethodDef, "RVA"), strict=True)
            if rva and method not in self._liveness.live
        )

    @property
    def method_count(self) -> int:
        """How many methods the analysed assemblies have that could be live: all but the abstract ones."""
        return sum(not method.flags & ABSTRACT for module in self._analysed for method in module.methods[1:])

    @cached_property
    def _counted(self) -> list[Site]:
        """The dispatches that name or reach analysed code. The others are BLOAT's ignored callees."""
        sites = self._liveness.sites
        return [
            site
            for method in _in_order(sites)
            for site in sites[method]
            if site.call.callee.analysed or any(target.analysed for target in site.call.targets)
        ]

    def _site(self, site: Site) -> CallSite:
        call = site.call
        if call not in self._targets:
            self._targets[call] = tuple(map(self._identity, _in_order(call.targets)))
        caller, callee = self._identity(site.caller), self._identity(call.callee)
        facts = site.receiver.preexists, self._targets[call], _kind(site), call.is_open
        return CallSite(caller, site.offset, callee, *facts, self._position(site.caller, site.offset))

    @cached_property
    def sites(self) -> tuple[CallSite, ...]:
        """Every dispatch in live code, whatever its receiver, bar those that stay within the framework."""
        return tuple(map(self._site, self._counted))

    def sites_in(self, method: MethodIdentity) -> tuple[CallSite, ...] | None:
        """Return all the calls in one method, direct ones too; None unless it is live and has valid IL."""
        node = self._node(method)
        if node is None or node not in self._liveness.live or node in self._liveness.skipped:
            return None
        definition = Definition(node.module.assembly, node.rid)
        return list_calls(definition, self._program.resolver, self._bind(node))

    def bindings(self) -> Iterator[tuple[MethodRow, dict[int, Binding]]]:
        """Yield each live method with what `list_calls` needs, in a form that can be stored."""
        for method in self._liveness.live:
            yield _row(method), {} if method in self._liveness.skipped else self._bind(method)

    def _bind(self, method: MethodNode) -> dict[int, Binding]:
        """Return where each call of a virtual method goes, by IL offset."""
        found = {}
        for offset, use, site in self._liveness.uses_in(method):
            if site is not None:
                targets = tuple(_row(target) for target in _in_order(site.call.targets) if target.rid)
                found[offset] = Binding(_kind(site), site.receiver.preexists, site.call.is_open, targets)
            elif use.action <= JUMP and (target := use.target) and (target.flags & VIRTUAL or use.constraint):
                direct = Binding(None, targets=(_row(target),) if target.rid else ())
                found[offset] = _TO_DELEGATE if self._invokes_delegate(use) else direct
        return found

    def _invokes_delegate(self, use: Use) -> bool:
        if use.target is None or use.target.name != "Invoke" or use.action != CALL_VIRTUAL:
            return False
        return any(node.name == _DELEGATE for node in self._liveness.hierarchy[use.target.owner].classes)

    @cached_property
    def indirect_calls(self) -> int:
        """How many sites in live code call a delegate or a function pointer."""
        count = 0
        for module, scanned in self._liveness.scanned.items():
            is_indirect = [
                use and (use.action == CALL_INDIRECT or self._invokes_delegate(use)) for use in scanned.uses
            ]
            callers = module.il.use_methods[np.array(is_indirect, bool)[np.asarray(module.il.use_numbers)]]
            count += sum(module.methods[rid] in self._liveness.live for rid in callers.tolist())
        return count

    @property
    def polymorphic_calls(self) -> Sequence[PolymorphicCall]:
        """The calls with several targets, most first."""
        by_call: dict[Call, list[Site]] = {}
        for site in self._counted:
            if len(site.call.targets) > 1:
                by_call.setdefault(site.call, []).append(site)
        groups: dict[tuple[MethodNode, frozenset[MethodNode]], list[Site]] = {}
        for call, sites in by_call.items():
            groups.setdefault((call.callee, frozenset(call.targets)), []).extend(sites)
        ranked = sorted(groups.values(), key=lambda sites: (-len(sites[0].call.targets), -len(sites)))
        return Rows(lambda n: PolymorphicCall(self._site(ranked[n][0]), len(ranked[n])), range(len(ranked)))

    @cached_property
    def sealable_classes(self) -> tuple[SealableClass, ...]:
        """The live classes that could be sealed, those with the most sites to gain first."""
        extended = {
            module.shape(token).head
            for module in self._own
            for table, column in ((Table.TypeDef, "Extends"), (Table.GenericParamConstraint, "Constraint"))
            for token in set(module.cells(table, column)) - {0}
        }
        gains = {
            node: 0
            for node in self._liveness.created
            if node.module in self._own
            and not (
                node.flags & (SEALED | ABSTRACT_TYPE) or node in extended or self._liveness.is_exposed(node)
            )
            and not node.name.rpartition("+")[2].startswith("<")
        }
        for site in chain.from_iterable(self._liveness.sites.values()):
            if (declared := site.receiver.declared) and declared.definition in gains:
                # The JIT already calls a final override directly, once it knows the class.
                gains[declared.definition] += not all(target.flags & FINAL for target in site.call.targets)
        found = (SealableClass(node.assembly or "", node.name, sites) for node, sites in gains.items())
        return tuple(sorted(found, key=lambda one: (-one.sites, one.assembly, one.type)))

    def why(self, pattern: str | Pattern) -> tuple[CallPath, ...]:
        """Return a path from a root for each method that a pattern selects, or raise NoMatchError."""
        methods = rooting.select(self._analysed, parse_patterns(pattern)[0])
        methods.sort(key=lambda method: method not in self._liveness.live)
        return tuple(self.path_to(self._identity(method)) for method in methods)

    def path_to(self, method: MethodIdentity) -> CallPath:
        """Return a path from a root to one method; it has no steps unless the method is live."""
        return CallPath(method, self.position(method), tuple(self._steps(self._node(method)))[::-1])

    def reason(self, method: MethodIdentity) -> str | None:
        """Return how the last step of its path reaches a live method."""
        node = self._node(method)
        return self._liveness.live[node].how if node in self._liveness.live else None

    def _steps(self, method: MethodNode | None) -> Iterator[CallStep]:
        live, created = self._liveness.live, self._liveness.created
        while method is not None and method in live:
            reason = live[method]
            receiver = reason.receiver
            creator = created[receiver].caller if receiver in created else None
            name = None if receiver is None else receiver.name
            created_in = None if creator is None else self._identity(creator)
            place = None if reason.offset is None else self._position(reason.caller, reason.offset)
            yield CallStep(self._identity(method), reason.how, reason.offset, place, name, created_in)
            method = reason.caller

    def position(self, method: MethodIdentity, il_offset: int | None = None) -> SourcePosition | None:
        """Return the file and line of a method's start or of an offset in it, if a PDB tells."""
        return self._position(self._node(method), il_offset)

    def open_pdbs(self) -> None:
        """Have `warnings` say which of the application's PDBs cannot be used."""
        self._pdbs |= dict.fromkeys(module.assembly.lines for module in self._own)

    def _position(self, method: MethodNode | None, il_offset: int | None) -> SourcePosition | None:
        if method is None or not method.analysed:
            return None
        lines, rid = method.module.assembly.lines, method.rid
        self._pdbs[lines] = None
        try:
            return (None if il_offset is None else lines.at(rid, il_offset)) or lines.start(rid)
        except InputError as error:
            self._program.warn(f"some source lines are missing: {error}")
            return None

    def open_site_count(self, *, preexistence: bool = True) -> int:
        """Return how many of the histogram's sites can also reach code that was not analysed."""
        return sum(site.call.is_open and bool(site.call.targets) for site in self._histogram(preexistence))

    def inline_stats(
        self, *, max_depth: int = DEFAULT_DEPTH, max_size: int = DEFAULT_SIZE, preexistence: bool = True
    ) -> InlineStats:
        """Return BLOAT's counters. Without `preexistence`, the histogram takes in every receiver.

        `max_depth` limits nested expansions, and `max_size` the instructions that a caller may grow to.
        """
        if max_depth < 0 or max_size < 0:
            raise UsageError("the limits on depth and size cannot be negative")
        stats, suffix = InlineStats(), "" if preexistence else ", no preexistence"
        stats.set_config_name(f"{self.assemblies[0]}, max depth {max_depth}, max size {max_size}{suffix}")
        stats.live_classes, stats.live_methods = len(self._liveness.created), len(self._liveness.live)
        counts = Counter(len(site.call.targets) for site in self._histogram(preexistence))
        stats.morphicity = {targets: counts[targets] for targets in sorted(counts) if targets}
        stats.no_preexist = len(self._counted) - counts.total()
        if max_depth:
            with _working("Estimating inlining", stats.live_methods) as advance:
                stats.inlined = Expansion(self._liveness, preexistence).total(max_depth, max_size, advance)
        return stats

    def _histogram(self, preexistence: bool) -> list[Site]:
        return [site for site in self._counted if site.receiver.preexists or not preexistence]


@contextmanager
def _working(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """The analysis makes a million objects and no garbage, which the cycle collector would only rescan."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        with progress(title, total) as advance:
            yield advance
    finally:
        if was_enabled:
            gc.enable()


def _in_order(methods: Iterable[MethodNode]) -> list[MethodNode]:
    return sorted(methods, key=lambda method: (method.owner.assembly or "", method.rid, method.name))


def _row(method: MethodNode) -> MethodRow:
    return method.module.assembly.name, method.rid


def _kind(site: Site) -> CallKind:
    if site.call.callee.flags & STATIC:
        return "static"
    if site.use.constraint:
        return "constrained"
    return "interface" if site.call.callee.owner.is_interface else "virtual"
