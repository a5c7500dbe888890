"""The values that `warnings` returns."""

from msgspec import Struct

from ilfate.base.answers import Document, LibraryOnly, published
from ilfate.build import BuildInfo
from ilfate.managed.positions import Place
from ilfate.queries.why.answers import Step


class CompilerWarning(Struct, frozen=True):
    code: str
    message: str
    member: str | None
    """What it is about, in the compiler's words."""
    origin: Place
    reached_from: tuple[Place, ...]
    """The lines of the user's projects that lead to it."""
    ran: bool | None
    gone: bool | None
    """Whether its code is not in the build."""
    key: str
    """What a baseline knows it by. It holds no line number."""
    new: bool | None
    chain: tuple[Step, ...] | None = None


class WarningGroup(Struct, frozen=True):
    """The warnings that one line of the user's leads to."""

    place: Place | None
    """None for those that no line is known to lead to."""
    uses: str | None
    """What that line calls, or else whose warnings these are."""
    also_from: tuple[Place, ...]
    """Other lines that lead to most of them."""
    members: tuple[int, ...]
    """Places in the list of warnings."""
    risk: str
    fix: str
    ran: bool | None


class WarningReport(Document, frozen=True):
    """Here `warnings` are the compiler's, so `notes` has what was ignored or missing."""

    command = "warnings"
    build: BuildInfo | None
    groups: tuple[WarningGroup, ...]
    warnings: tuple[CompilerWarning, ...]
    resolved: int | None
    """How many of the baseline's are no more."""
    notes: tuple[str, ...]
    is_traced: LibraryOnly[bool]

    @published
    def keys(self) -> tuple[str, ...]:
        return tuple(each.key for each in self.warnings if not each.gone)

    @published
    def passed(self) -> bool:
        """False if a baseline was given, and lacks one of them."""
        return not any(each.new for each in self.warnings)
