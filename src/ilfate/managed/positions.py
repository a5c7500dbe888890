"""How JSON gives a position in the source."""

from typing import TYPE_CHECKING

from msgspec import Struct

from ilfate.base.answers import LibraryOnly, published
from ilfate.managed.identity import MethodIdentity, NamesMethod
from ilfate.managed.source_lines import SourcePosition


class HasPosition:
    """Gives a value that has a `position` the fields `file` and `line`."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def position(self) -> SourcePosition | None: ...

    @published
    def file(self) -> str | None:
        return self.position.file if self.position else None

    @published
    def line(self) -> int | None:
        return self.position.line if self.position else None


class Place(Struct, NamesMethod, HasPosition, frozen=True):
    """A method, and a line of it. Either may be unknown."""

    identity: LibraryOnly[MethodIdentity | None]
    position: LibraryOnly[SourcePosition | None]
