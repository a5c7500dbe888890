"""A method definition, whichever evidence names it."""

from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import astuple

from ilfate.base.answers import LibraryOnly, published
from ilfate.base.ids import Token
from ilfate.formats.signatures import NO_VARIABLES, Signature, Variables
from ilfate.managed.display import method_name
from ilfate.managed.matching import MethodKey, method_key


class MethodIdentity(Struct, frozen=True, gc=False):
    """A method definition. `type` is a metadata name, as in ``Ns.Outer`1+Inner``.

    The token and the line hold for one build of the assembly, so they take no part in equality.
    """

    assembly: str | None
    type: str
    name: str
    signature: Signature | None = None
    token: Token | None = None
    line: LibraryOnly[int | None] = None
    """Only of a lambda or a like part of a method, whose own name does not tell it from others."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MethodIdentity) and astuple(self)[:4] == astuple(other)[:4]

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.type, self.name, self.signature))

    @property
    def variables(self) -> Variables:
        """The names of its type's and its own generic parameters, where they are known."""
        return NO_VARIABLES if self.signature is None else self.signature.variables

    @property
    def generic_arity(self) -> int | None:
        return None if self.signature is None else self.signature.generic_arity

    @property
    def key(self) -> MethodKey:
        """What to match on across builds and kinds of evidence."""
        return method_key(self)

    def __str__(self) -> str:
        return method_name(self)


class NamesMethod:
    """Gives a value that has an `identity` the five fields by which JSON names a method."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def identity(self) -> MethodIdentity | None: ...

    @published
    def assembly(self) -> str | None:
        return self.identity.assembly if self.identity else None

    @published
    def token(self) -> Token | None:
        return self.identity.token if self.identity else None

    @published
    def type(self) -> str | None:
        return self.identity.type if self.identity else None

    @published
    def name(self) -> str | None:
        return self.identity.name if self.identity else None

    @published
    def signature(self) -> Signature | None:
        return self.identity.signature if self.identity else None
