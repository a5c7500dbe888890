"""Types, methods and instantiations as objects that compare by identity, which keeps the analysis fast."""

from typing import TYPE_CHECKING, TypeAlias

from msgspec import Struct, field

from ilfate.formats.signatures import Signature
from ilfate.managed.assembly import MethodFlags
from ilfate.managed.identity import MethodIdentity

if TYPE_CHECKING:
    from ilfate.calls.program import Module

OBJECT = "System.Object"

# Plain integers: an IntFlag is many times slower to test.
STATIC, FINAL, VIRTUAL = int(MethodFlags.STATIC), int(MethodFlags.FINAL), int(MethodFlags.VIRTUAL)
NEW_SLOT, ABSTRACT = int(MethodFlags.NEW_SLOT), int(MethodFlags.ABSTRACT)
_ACCESS, _PUBLIC, _PROTECTED = int(MethodFlags.ACCESS_MASK), 6, (4, 5)

# ECMA-335 II.23.1.15
_INTERFACE, _ABSTRACT_TYPE, _SEALED = 0x20, 0x80, 0x100


class Node(Struct, eq=False):
    """The analysis makes a million records, and these cost a fraction of what a dataclass does."""


class TypeNode(Node):
    """A type definition. One whose assembly is missing has no module, and only its name is known."""

    name: str
    module: "Module | None" = None
    rid: int = 0
    flags: int = 0
    analysed: bool = False
    home: str | None = None
    is_interface: bool = False

    def __post_init__(self) -> None:
        self.is_interface = bool(self.flags & _INTERFACE)

    @property
    def is_abstract(self) -> bool:
        return bool(self.flags & _ABSTRACT_TYPE)

    @property
    def is_sealed(self) -> bool:
        return bool(self.flags & _SEALED)


class MethodNode(Node):
    """A method definition. One that cannot be found has no row, and the signature that its caller gave."""

    owner: TypeNode
    name: str
    flags: int
    rid: int = 0
    analysed: bool = False
    is_synchronized: bool = False
    presumed: Signature | None = None
    slot: "MethodNode | None" = None
    """The method that introduced its slot, once dispatch has laid out its class."""

    @property
    def is_public(self) -> bool:
        return self.flags & _ACCESS == _PUBLIC

    @property
    def is_visible(self) -> bool:
        """Whether another assembly may call it, given that it can see the type."""
        return self.is_public or self.flags & _ACCESS in _PROTECTED

    @property
    def module(self) -> "Module":
        """The module of a method that has a row."""
        assert self.owner.module is not None
        return self.owner.module

    @property
    def signature(self) -> Signature:
        return self.presumed or self.module.assembly.signature(self.rid)

    def identity(self) -> MethodIdentity:
        if self.rid:
            return self.module.assembly.identity(self.rid)
        return MethodIdentity(self.owner.home, self.owner.name, self.name, self.presumed)


class Shape(Node):
    """A type as it is used: a definition with its arguments, or a constructor such as `[]` with its element.

    Equal shapes are one object. `variable` is set for `!n` and `!!n`: whether it is a method's, and n.
    """

    head: TypeNode | str
    arguments: tuple["Shape", ...] = ()
    definition: TypeNode | None = None
    depth: int = 0
    has_variables: bool = False
    is_vague: bool = False
    variable: tuple[bool, int] | None = None
    substitutions: dict[tuple["Shape", ...], "Shape"] = field(default_factory=dict)
    erased: "Shape | None" = None


Shapes: TypeAlias = tuple[Shape, ...]
