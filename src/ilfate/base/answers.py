"""What a question returns: a typed value from which its JSON, and the schema of that, are derived.

JSON has each public field that is not `LibraryOnly`, and each `published` property, under its own name.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar, TypeAlias, TypeVar, overload

from msgspec import Struct

from ilfate.base.text import plural

_T = TypeVar("_T")

LIBRARY_ONLY = "library only"
LibraryOnly: TypeAlias = Annotated[_T, LIBRARY_ONLY]
NESTED = "nested"
Nested: TypeAlias = Annotated[_T, NESTED]
"""A list of trees, which JSON has flat: each item, and then its `children`."""
RECURRING = "recurring"
Recurring: TypeAlias = Annotated[_T, RECURRING]
"""A value that very many rows share, and that is converted only once."""

if TYPE_CHECKING:
    published = property
else:

    class published(property):
        """A property that JSON has too. Text does not pay for it."""


class Document(Struct, frozen=True, kw_only=True):
    command: ClassVar[str]


class Answer(Document, frozen=True, kw_only=True):
    warnings: tuple[str, ...] = ()
    """What was ignored or missing in answering this question."""


class Rows(Sequence[_T]):
    """A long list whose items are made from row numbers, each when it is asked for."""

    def __init__(self, make: Callable[[int], _T], numbers: Sequence[int]) -> None:
        self._make, self.numbers = make, numbers

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[_T]:
        return map(self._make, self.numbers)

    @overload
    def __getitem__(self, item: int) -> _T: ...
    @overload
    def __getitem__(self, item: slice) -> "Rows[_T]": ...
    def __getitem__(self, item: int | slice) -> "_T | Rows[_T]":
        if isinstance(item, slice):
            return Rows(self._make, self.numbers[item])
        return self._make(self.numbers[item])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(other) == len(self) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{plural(len(self), 'row')}>"
