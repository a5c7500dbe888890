"""The values that a `CallGraph` returns."""

from typing import Literal, TypeAlias

from msgspec import Struct

from ilfate.base.answers import LibraryOnly, published
from ilfate.managed.identity import MethodIdentity, NamesMethod
from ilfate.managed.positions import HasPosition
from ilfate.managed.source_lines import SourcePosition

CallKind: TypeAlias = Literal[
    "virtual", "interface", "constrained", "static", "direct", "new", "pointer", "delegate", "indirect"
]
"""The first four are dispatches. The others appear only in one method's listing."""


class AboutMethod(Struct, NamesMethod, frozen=True):
    """A value whose JSON has the five fields of its `method`."""

    method: LibraryOnly[MethodIdentity]

    @property
    def identity(self) -> MethodIdentity:
        return self.method


class CallSite(Struct, HasPosition, frozen=True):
    """A call and the methods that it can reach."""

    caller: MethodIdentity
    il_offset: int
    callee: MethodIdentity | None
    """The method that the instruction names."""
    preexistent: bool | None
    """Only of a dispatch."""
    targets: tuple[MethodIdentity, ...]
    """The methods that it can reach."""
    kind: str
    open: bool
    """Whether code that was not analysed can supply further targets."""
    position: LibraryOnly[SourcePosition | None] = None


class SealableClass(Struct, frozen=True):
    """A class that nothing derives from, and how many sites would become direct calls if it were sealed."""

    assembly: str
    type: str
    sites: int


class CallStep(AboutMethod, frozen=True):
    """One method on a path from a root."""

    reason: str
    il_offset: int | None
    """The place in the step before that leads here."""
    called_at: LibraryOnly[SourcePosition | None]
    receiver: str | None
    """For a dispatch, a class that has this method as its target."""
    created_in: MethodIdentity | None
    """The method that creates the receiver."""


class PlacedMethod(AboutMethod, HasPosition, frozen=True):
    position: LibraryOnly[SourcePosition | None]


class CallPath(PlacedMethod, frozen=True):
    """Why a method is live: the steps from a root down to it. One that is not live has none."""

    steps: tuple[CallStep, ...]

    @published
    def live(self) -> bool:
        return bool(self.steps)
