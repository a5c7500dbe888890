"""Rapid type analysis: a method is live once live code calls it, or dispatches to a class that it creates."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator

from msgspec import Struct

from ilfate.base.errors import InputError
from ilfate.calls import module_il as il
from ilfate.calls.dispatch import Dispatch, VTable
from ilfate.calls.hierarchy import Hierarchy
from ilfate.calls.program import (
    ABSTRACT,
    ABSTRACT_TYPE,
    CONSTRUCTOR,
    SEALED,
    STATIC,
    UNKNOWN,
    VIRTUAL,
    MethodNode,
    Module,
    Program,
    Shape,
    TypeNode,
)
from ilfate.calls.receivers import Declarations, Flow, Receiver
from ilfate.calls.type_arguments import Demand, Parameter, TypeArguments
from ilfate.calls.uses import Use, read_use
from ilfate.managed.display import NULLABLE

_HOW = {
    il.NEW: "constructed",
    il.POINTER: "made into a delegate or pointer",
    il.VIRTUAL_POINTER: "made into a delegate or pointer",
    il.TOKEN: "named in an expression tree",
}


class Reason(Struct, eq=False):
    """Why a method is live. A root has no caller; `receiver` is the class that a dispatch went to."""

    how: str
    caller: MethodNode | None = None
    offset: int | None = None
    receiver: TypeNode | None = None


class Call(Struct, eq=False):
    """A dispatch, shared by all sites with the same callee and the same knowledge of the receiver."""

    callee: MethodNode
    through: Shape
    reason: Reason
    targets: dict[MethodNode, None] = {}
    bounds: set[TypeNode] = set()
    is_open: bool = False
    """Whether the receiver may be of a class that was not analysed."""
    is_supplied: bool = False
    is_generic: bool = True
    """Whether the callee may have type parameters of its own."""


class Site(Struct, eq=False):
    caller: MethodNode
    row: int
    offset: int
    use: Use
    call: Call
    receiver: Receiver


class _Scanned(Struct, eq=False):
    """A module with live code. The lists go by the numbers of its uses."""

    uses: list[Use | None]
    is_spent: bytearray
    """Set for each use that can add nothing more, in whatever method."""
    declarations: Declarations


class Liveness:
    """Add roots with `reach`, `reach_from_outside` and `create`, then `solve`."""

    def __init__(self, program: Program, *, is_library: bool) -> None:
        self.program = program
        self.hierarchy = Hierarchy(program)
        self.dispatch = Dispatch(program, self.hierarchy)
        self.live: dict[MethodNode, Reason] = {}
        self.created: dict[TypeNode, Reason] = {}
        self.sites: dict[MethodNode, list[Site]] = {}
        self.skipped: set[MethodNode] = set()
        self.scanned: dict[Module, _Scanned] = {}
        self.on_module: Callable[[Module], None] = lambda _: None
        """Called when a module first has live code."""

        self._is_library = is_library
        self._erase = program.erase
        self._arguments = TypeArguments[Call](program, self.hierarchy)
        self._queue: deque[MethodNode] = deque()
        self._initialized: set[TypeNode] = set()
        self._exposed: dict[TypeNode, list[MethodNode]] = {}
        self._opened: set[MethodNode] = set()
        self._allocated: set[Shape] = set()
        self._met: set[tuple[Demand | Call, Shape]] = set()
        self._instances: dict[TypeNode, list[tuple[Shape, VTable]]] = defaultdict(list)
        self._with_unknown_bases: list[tuple[Shape, VTable]] = []
        self._listeners: dict[TypeNode, list[Call]] = {}
        self._to_missing: list[Call] = []
        self._calls: dict[tuple[MethodNode, Shape, object], Call] = {}
        self._constrained: list[Call] = []

    def solve(self, advance: Callable[[int], None]) -> None:
        met = self._arguments.met
        while self._queue or met or self._constrained:
            while self._queue or met:
                if met:
                    self._meet(*met.popleft())
                else:
                    self._visit(self._queue.popleft())
                    advance(1)
            # No live code supplies these type arguments, so reflection or the runtime does.
            unsupplied, self._constrained = [call for call in self._constrained if not call.is_supplied], []
            for call in unsupplied:
                self._listen(call, call.callee.owner)

    def reach(self, method: MethodNode, reason: Reason) -> None:
        if method.analysed and method not in self.live and not method.flags & ABSTRACT:
            self.live[method] = reason
            self._queue.append(method)

    def reach_from_outside(self, method: MethodNode, reason: Reason) -> None:
        """Make a root of a method: of its overrides too, and of its class if it needs an instance."""
        self._arguments.open_up(method, with_type=True)
        self.reach(method, reason)
        own = self.any_instance(method.owner)
        if method.flags & VIRTUAL and not method.flags & STATIC:
            self._listen(Call(method, own, reason), method.owner)

    def any_instance(self, node: TypeNode) -> Shape:
        return self._erase(self.hierarchy[node].supertypes[node][0])

    def create(self, shape: Shape, reason: Reason) -> None:
        """Note that an object of this type exists, so that calls can dispatch to it."""
        node = shape.head
        if isinstance(node, str) or not node.analysed or shape in self._allocated or node.is_interface:
            return
        self._allocated.add(shape)
        ancestry = self.hierarchy[node]
        if node not in self.created:
            self.created[node] = reason
            self._arguments.mention(shape, node, reason.caller)
            self._expose(node, reason)
        table = self.dispatch.vtable(node)
        for above in ancestry.supertypes:
            self._instances[above].append((shape, table))
            for call in self._listeners.get(above, ()):
                # Most classes inherit a target that the call has already.
                if table.get(call.callee.slot) not in call.targets:
                    self._deliver(call, shape)
        if not ancestry.is_complete:
            self._with_unknown_bases.append((shape, table))
            for call in self._to_missing:
                self._deliver(call, shape)

    def is_exposed(self, node: TypeNode) -> bool:
        """Return whether code that is not analysed can name a type."""
        return not node.analysed or bool(self._is_library and node.module and node.module.is_visible(node))

    def _expose(self, node: TypeNode, creation: Reason) -> None:
        """Make live whatever code outside can call on an instance."""
        targets = list(self.dispatch.answering_the_missing(node))
        for above in self.hierarchy[node].supertypes:
            for method in self._callable_from_outside(above):
                targets += self.dispatch.targets_of_any(node, method)
        for target in targets:
            if target.analysed and target not in self._opened:
                self._opened.add(target)
                how = "finalizer" if target.name == "Finalize" else "callable from code that was not analysed"
                self._arguments.open_up(target, with_type=False)
                self.reach(target, Reason(how, creation.caller, creation.offset, node))

    def _callable_from_outside(self, node: TypeNode) -> list[MethodNode]:
        if node not in self._exposed:
            virtuals = node.methods(VIRTUAL) if self.is_exposed(node) else []
            self._exposed[node] = [
                m for m in virtuals if not m.flags & STATIC and (m.is_visible or not node.analysed)
            ]
        return self._exposed[node]

    def expose_statics(self, node: TypeNode, user: MethodNode | None) -> None:
        """Make live a type's implementations of static virtual methods that code outside can call."""
        for above in self.hierarchy[node].supertypes:
            for declared, bodies in self.dispatch.overrides(above).items() if above.analysed else ():
                if declared.flags & STATIC and self.is_exposed(declared.owner):
                    for body in bodies.values():
                        self._arguments.open_up(body, with_type=False)
                        self.reach(body, Reason("callable from code that was not analysed", user))

    def _initialize(self, node: TypeNode, user: MethodNode) -> None:
        if node.module is not None and node.analysed and node not in self._initialized:
            self._initialized.add(node)
            if initializer := node.module.initializers.get(node):
                self.reach(initializer, Reason("static constructor", user))

    def _meet(self, demand: Demand | Call, shape: Shape, user: MethodNode | None) -> None:
        """Apply what is done to a generic parameter to one type that it stands for."""
        node = shape.definition
        if isinstance(demand, Call):
            self._constrain(demand, shape)
        elif node is not None and node.analysed and (demand, shape) not in self._met:
            self._met.add((demand, shape))
            if self.hierarchy[node].is_value_type:
                self.create(shape, Reason("type argument", user))
            if demand is Demand.ESCAPE:
                self.expose_statics(node, user)
            elif demand is not Demand.BOX and not node.flags & ABSTRACT_TYPE:
                for method in node.methods_named(CONSTRUCTOR):
                    if demand is Demand.ANY_CONSTRUCTOR or not method.signature.parameters:
                        reason = Reason("constructed as a type argument", user)
                        self.reach(method, reason)
                        self.create(shape, reason)

    def _constrain(self, call: Call, shape: Shape) -> None:
        call.is_supplied = True
        node = shape.definition
        if node is None:
            call.is_open |= shape is UNKNOWN
            self._listen(call, call.callee.owner)
        elif call.callee.flags & STATIC:
            self._deliver(call, shape)
        elif self.hierarchy[node].is_value_type:
            self._deliver(call, shape)
            self._box_if_inherited(shape, call.callee, call.reason)
        else:
            self._listen(call, node)

    def _box_if_inherited(self, shape: Shape, callee: MethodNode, reason: Reason) -> None:
        """A struct is boxed to run a method that it does not define itself."""
        assert isinstance(shape.head, TypeNode)
        found = self.dispatch.targets_of_any(shape.head, callee)
        if not found or any(target.owner is not shape.head for target in found):
            self.create(shape, reason)

    def _listen(self, call: Call, bound: TypeNode) -> None:
        """Send a call to every instance of `bound`, now and later."""
        if bound in call.bounds:
            return
        call.bounds.add(bound)
        call.is_open |= not bound.analysed or (self.is_exposed(bound) and not bound.flags & SEALED)
        self._listeners.setdefault(bound, []).append(call)
        instances = self._instances.get(bound, [])
        if bound.module is None:
            self._to_missing.append(call)
            instances = instances + self._with_unknown_bases
        for shape, table in instances:
            if table.get(call.callee.slot) not in call.targets:
                self._deliver(call, shape)

    def _deliver(self, call: Call, shape: Shape) -> None:
        callee, node = call.callee, shape.head
        assert isinstance(node, TypeNode)
        if call.through.arguments:
            targets = self.dispatch.targets(shape, callee, call.through)
        else:
            targets = self.dispatch.targets_of_any(node, callee)
        if not targets and not (callee.rid and self.hierarchy[node].is_complete):
            call.is_open = True
        for target in targets:
            # An open call has outside targets without number, so none of them is listed.
            if target not in call.targets and (target.analysed or callee.analysed or not call.is_open):
                call.targets[target] = None
                if call.is_generic:
                    self._pass_arguments(callee, target)
                if target not in self.live:
                    first = call.reason
                    self.reach(target, Reason(first.how, first.caller, first.offset, node))

    def _pass_arguments(self, callee: MethodNode, target: MethodNode) -> None:
        if target.analysed:
            parameter = self._arguments.parameter
            for index in range(len(target.module.parameter_rows(target))):
                self._arguments.connect(parameter(callee, index), parameter(target, index))

    def _visit(self, method: MethodNode) -> None:
        module = method.module
        if (scanned := self.scanned.get(module)) is None:
            count = len(module.il.uses)
            scanned = self.scanned[module] = _Scanned([None] * count, bytearray(count), Declarations(module))
            self._initialize(module.types[1], method)
            self.on_module(module)
        if method.owner not in self._initialized:
            self._initialize(method.owner, method)
        if method.rid in module.il.invalid:
            self.skipped.add(method)
            return
        try:
            self._scan(method, module, scanned)
        except InputError as error:
            if error.file != module.assembly.file.label:
                raise
            self.skipped.add(method)

    def _scan(self, method: MethodNode, module: Module, scanned: _Scanned) -> None:
        code, uses, is_spent, dispatching = module.il, scanned.uses, scanned.is_spent, []
        start, end = code.use_starts[method.rid], code.use_starts[method.rid + 1]
        for index, number in enumerate(code.use_numbers[start:end], start):
            if is_spent[number]:
                continue
            use, row = uses[number], code.use_rows[index]
            if use is None:
                use = uses[number] = read_use(module, code.uses[number], self.dispatch)
                is_spent[number] = not (use.has_variables or use.dispatches)
                self._apply(use, method, code.offsets[row])
            elif use.has_variables:
                self._apply(use, method, code.offsets[row])
            if use.dispatches:
                dispatching.append((row, use))
        if dispatching:
            flow = Flow(method, module, scanned.declarations)
            self.sites[method] = [self._site(method, n, code.offsets[n], use, flow) for n, use in dispatching]

    def uses_in(self, method: MethodNode) -> Iterator[tuple[int, Use, Site | None]]:
        """Yield each use in a live method with its IL offset, and its site if it dispatches."""
        code, uses = method.module.il, self.scanned[method.module].uses
        sites = iter(self.sites.get(method, ()))
        for index in range(code.use_starts[method.rid], code.use_starts[method.rid + 1]):
            if (use := uses[code.use_numbers[index]]) is not None:
                yield code.offsets[code.use_rows[index]], use, next(sites) if use.dispatches else None

    def _apply(self, use: Use, method: MethodNode, offset: int) -> None:
        """Do all that a use does, apart from dispatching."""
        subject, action = use.subject, use.action
        if subject is None:
            return
        if subject.arguments or action == il.NEW or action > il.JUMP:
            self._arguments.mention(subject, method, method)
        if use.named is not None:
            self._apply_to_method(use, use.named, subject, Reason(_HOW.get(action, "called"), method, offset))
        elif action in (il.LOAD_STATIC, il.TOUCH_STATIC):
            if subject.definition is not None:
                self._initialize(subject.definition, method)
        elif action in (il.BOX, il.NEW_ARRAY):
            # An array can box its elements.
            if subject.variable is not None:
                self._arguments.demand(self._arguments.named_by(subject.variable, method), Demand.BOX)
            elif subject.definition is not None and self.hierarchy[subject.definition].is_value_type:
                self.create(self._erase(subject), Reason("boxed", method, offset))

    def _apply_to_method(self, use: Use, named: MethodNode, subject: Shape, reason: Reason) -> None:
        method = reason.caller
        assert method is not None
        if use.arguments:
            self._arguments.instantiate(named, use.arguments, method)
        if use.target is not None:
            self.reach(use.target, reason)
        if use.constraint is not None and (node := use.constraint.definition) is not None:
            self._arguments.mention(use.constraint, method, method)
            if use.target is not None:
                self._pass_arguments(named, use.target)
            if node.analysed and self.hierarchy[node].is_value_type and not named.flags & STATIC:
                self._box_if_inherited(self._erase(use.constraint), named, reason)
        elif use.action == il.NEW:
            if named.analysed and not self.hierarchy[named.owner].is_value_type:
                self.create(self._erase(subject), reason)
        elif use.action == il.TOKEN:
            if named.name == CONSTRUCTOR:
                self.create(self._erase(subject), reason)
            elif named.flags & VIRTUAL:
                self._listen(Call(named, self._erase(subject), reason), named.owner)

    def _site(self, method: MethodNode, row: int, offset: int, use: Use, flow: Flow) -> Site:
        assert use.named is not None and use.subject is not None
        callee, through = use.named, self._erase(use.subject)
        if use.constraint is not None:
            # A static call has no receiver; any other takes the address of its own.
            receiver = Receiver(bool(callee.flags & STATIC), declared=use.constraint)
        else:
            receiver = flow.receiver(row)
        source = self._source(method, use, callee, receiver)
        call = self._calls.get((callee, through, source))
        if call is None:
            reason = Reason(_HOW.get(use.action, "dispatched"), method, offset)
            call = self._calls[callee, through, source] = Call(callee, through, reason)
            call.is_generic = bool(use.arguments)
            if isinstance(source, TypeNode):
                self._listen(call, source)
            elif isinstance(source, Parameter):
                self._constrained.append(call)
                self._arguments.demand(source, call)
            else:
                for shape in sorted(source, key=lambda shape: getattr(shape.head, "name", "")):
                    self._deliver(call, shape)
        return Site(method, row, offset, use, call, receiver)

    def _source(
        self, method: MethodNode, use: Use, callee: MethodNode, receiver: Receiver
    ) -> TypeNode | Parameter[Call] | frozenset[Shape]:
        """Return what a site's receiver is: any instance of a type, a type argument, or one of some types."""
        if (constraint := use.constraint) is not None:
            if constraint.variable is not None:
                return self._arguments.named_by(constraint.variable, method)
            node = constraint.definition
            if node is not None and (callee.flags & STATIC or self.hierarchy[node].is_value_type):
                return frozenset((self._erase(constraint),))
        if receiver.fresh and all(_is_exact(shape) for shape in receiver.fresh):
            return receiver.fresh
        declared = None if receiver.declared is None else receiver.declared.definition
        if declared is None or declared is callee.owner or declared.module is None:
            return callee.owner
        return declared if self.hierarchy.derives(declared, callee.owner) else callee.owner


def _is_exact(shape: Shape) -> bool:
    # A boxed nullable is its underlying type.
    return shape.definition is not None and shape.definition.name != NULLABLE
