"""The values that `warnings` returns."""

from msgspec import Struct

from ilfate.base.answers import Document, LibraryOnly, published
from ilfate.build import BuildInfo
from ilfate.managed.positions import Place
from ilfate.queries.why.answers import Step


class CompilerWarning(Struct, frozen=True):
    code: str
    """As in `IL2026`."""
    message: str
    member: str | None
    """What it is about, in the compiler's words."""
    origin: Place
    """Where the compiler reports it."""
    reached_from: tuple[Place, ...]
    """The lines of the user's projects that lead to it."""
    ran: bool | None
    """Whether that code ran. None without a trace."""
    gone: bool | None
    """Whether its code is not in the build."""
    key: str
    """What a baseline knows it by. It holds no line number."""
    new: bool | None
    """Whether the baseline lacks it. None without a baseline."""
    chain: tuple[Step, ...] | None = None
    """The steps from the user's line to it, if they were asked for."""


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
    """What can go wrong."""
    fix: str
    """What removes the warnings."""
    ran: bool | None
    """Whether their code ran. None without a trace."""


class WarningReport(Document, frozen=True):
    """Here `warnings` are the compiler's, so `notes` has what was ignored or missing."""

    command = "warnings"
    build: BuildInfo | None
    """None if only a log was given."""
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
