"""Which types each generic parameter can stand for.

Only what is done to a parameter matters: boxing it, `new T()`, a constrained call. Each such demand
travels back to the places that supply a type, so no instantiation is ever expanded.
"""

from collections import deque
from enum import IntEnum, auto
from typing import Generic, TypeAlias, TypeVar

from msgspec import Struct

from ilfate.calls.hierarchy import Hierarchy
from ilfate.calls.program import UNKNOWN, MethodNode, Module, Program, Shape, Shapes, TypeNode
from ilfate.formats.ecma335.decoder import CORELIB
from ilfate.formats.ecma335.schema import RID_MASK, Table

CallT = TypeVar("CallT")
Owner: TypeAlias = TypeNode | MethodNode

_NEW_CONSTRAINT = 0x10
_ACCESSED_MEMBERS = "System.Diagnostics.CodeAnalysis.DynamicallyAccessedMembersAttribute"
_DEFAULT_CONSTRUCTOR, _OTHER_CONSTRUCTORS = 0x1, 0x6
# Of a framework that is not at hand, these are known to construct their type arguments.
_CONSTRUCTING = ("System.Activator", "System.Lazy`1", "System.Threading.LazyInitializer")


class Demand(IntEnum):
    BOX = auto()
    ESCAPE = auto()
    """Handed to code that is not followed, which may box it or call its static virtual methods."""
    NEW = auto()
    ANY_CONSTRUCTOR = auto()


class Parameter(Struct, Generic[CallT], eq=False):
    """`types` maps each type that is supplied to the method that supplied it."""

    types: dict[Shape, MethodNode | None] = {}
    sources: dict["Parameter[CallT]", None] = {}
    demands: dict[Demand | CallT, None] = {}


class TypeArguments(Generic[CallT]):
    """`met` queues each demand with a type that it applies to, and the method that supplied the type."""

    def __init__(self, program: Program, hierarchy: Hierarchy) -> None:
        self.met: deque[tuple[Demand | CallT, Shape, MethodNode | None]] = deque()
        self._program, self._hierarchy = program, hierarchy
        self._parameters: dict[tuple[Owner, int], Parameter[CallT]] = {}
        self._mentioned: set[Shape | tuple[Shape, Owner]] = set()
        self._inherited: set[TypeNode] = set()
        self._annotations: dict[Module, dict[int, int]] = {}

    def parameter(self, owner: Owner, index: int) -> Parameter[CallT]:
        found = self._parameters.get((owner, index))
        if found is None:
            found = self._parameters[owner, index] = Parameter()
            found.demands.update(dict.fromkeys(self._hidden_demands(owner, index)))
        return found

    def named_by(self, variable: tuple[bool, int], context: Owner) -> Parameter[CallT]:
        """Return the parameter that `!n` or `!!n` means within a method or a type."""
        of_method, index = variable
        owner = context.owner if isinstance(context, MethodNode) and not of_method else context
        return self.parameter(owner, index)

    def _hidden_demands(self, owner: Owner, index: int) -> list[Demand]:
        """Return what may happen to an argument where no IL shows it: outside, or in the runtime."""
        node = owner.owner if isinstance(owner, MethodNode) else owner
        if owner.analysed and node.assembly != CORELIB:
            return []
        demands = [Demand.BOX if owner.analysed else Demand.ESCAPE]
        if node.module is None or not owner.rid:
            constructs = node.name in _CONSTRUCTING or not node.name.startswith("System.")
            return demands + [Demand.NEW] * constructs
        for row in node.module.parameter_rows(owner)[index : index + 1]:
            members = self._accessed_members(node.module).get(row, 0)
            flags = node.module.cells(Table.GenericParam, "Flags")[row]
            if members & _DEFAULT_CONSTRUCTOR or flags & _NEW_CONSTRAINT:
                demands.append(Demand.NEW)
            if members & _OTHER_CONSTRUCTORS:
                demands.append(Demand.ANY_CONSTRUCTOR)
        return demands

    def _accessed_members(self, module: Module) -> dict[int, int]:
        """Return the low byte of what each generic parameter is annotated to be reflected on."""
        if module not in self._annotations:
            self._annotations[module] = {
                parent & RID_MASK: sum(value[2:3])
                for parent, value in module.assembly.attribute_values(_ACCESSED_MEMBERS)
                if parent >> 24 == Table.GenericParam
            }
        return self._annotations[module]

    def mention(self, shape: Shape, context: Owner, user: MethodNode | None) -> None:
        """Note that live code names a type, which supplies arguments to it and to its supertypes."""
        if shape in self._mentioned:
            return
        work = [(shape, context)]
        while work:
            shape, context = work.pop()
            key = (shape, context) if shape.has_variables else shape
            if key in self._mentioned:
                continue
            self._mentioned.add(key)
            for argument in shape.arguments:
                if argument.variable is None:
                    work.append((argument, context))
            if (node := shape.definition) is None:
                continue
            self._pass(node, shape.arguments, context, user)
            if node.analysed and node not in self._inherited:
                self._inherited.add(node)
                ancestry = self._hierarchy[node]
                work += [(above, node) for above in (ancestry.base, *ancestry.listed) if above is not None]

    def instantiate(self, method: MethodNode, arguments: Shapes, user: MethodNode) -> None:
        self._pass(method, arguments, user, user)
        for argument in arguments:
            if argument.variable is None:
                self.mention(argument, user, user)

    def _pass(self, owner: Owner, arguments: Shapes, context: Owner, user: MethodNode | None) -> None:
        for index, argument in enumerate(arguments):
            parameter = self.parameter(owner, index)
            if argument.variable is not None:
                self.connect(self.named_by(argument.variable, context), parameter)
            else:
                self.supply(parameter, self._program.erase(argument), user)

    def supply(self, parameter: Parameter[CallT], shape: Shape, user: MethodNode | None) -> None:
        if shape not in parameter.types:
            parameter.types[shape] = user
            for demand in parameter.demands:
                self.met.append((demand, shape, user))

    def connect(self, source: Parameter[CallT], parameter: Parameter[CallT]) -> None:
        """Note that whatever `source` stands for, `parameter` can too."""
        if source not in parameter.sources:
            parameter.sources[source] = None
            for demand in list(parameter.demands):
                self.demand(source, demand)

    def demand(self, parameter: Parameter[CallT], demand: Demand | CallT) -> None:
        work = [parameter]
        while work:
            parameter = work.pop()
            if demand not in parameter.demands:
                parameter.demands[demand] = None
                self.met.extend([(demand, shape, user) for shape, user in parameter.types.items()])
                work += parameter.sources

    def open_up(self, method: MethodNode, *, with_type: bool) -> None:
        """Note that a caller that we cannot see chooses a method's arguments, and maybe its type's."""
        for owner in (method, method.owner) if with_type else (method,):
            for index in range(len(method.module.parameter_rows(owner))):
                self.supply(self.parameter(owner, index), UNKNOWN, None)
