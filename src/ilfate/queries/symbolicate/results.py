"""What symbolication returns."""

from enum import StrEnum

from msgspec import Struct

from ilfate.base.answers import Answer, LibraryOnly, published
from ilfate.base.ids import Address
from ilfate.build import BuildInfo
from ilfate.formats.signatures import BodyRole
from ilfate.managed.identity import MethodIdentity, NamesMethod


class Place(Struct, NamesMethod, frozen=True, kw_only=True):
    """A place in a method. Whatever the files at hand cannot say is None."""

    method: LibraryOnly[MethodIdentity | None] = None
    """For a folded body, the method whose name it bears. For overloads, their name without a signature."""
    file: str | None = None
    line: int | None = None
    lines: tuple[int, ...] = ()
    """The candidates, where no one line can be proved."""

    @property
    def identity(self) -> MethodIdentity | None:
        return self.method


class FrameCandidate(Place, frozen=True, kw_only=True):
    address: Address | None = None
    """As linked. A return address is given as it is, though its call was looked up."""
    symbol: str | None = None
    first_line: int | None = None
    """Where the method starts."""


class Frame(FrameCandidate, frozen=True):
    """A frame of the image. In a trace that contradicts the build, it has only `input` and `fits_build`."""

    input: str
    """The frame as the log has it."""
    offset: int | None = None
    """From the start of the method or function."""
    candidates: tuple[FrameCandidate, ...] = ()
    """Every method that shares the body or fits the text; empty if there is only one."""
    shared_body: bool = False
    """Whether the candidates were folded into one body, so that `file` and `line` may be any one's."""
    role: BodyRole | None = None
    inlined: tuple[Place, ...] = ()
    """The methods that were inlined at this place, the innermost first. Only a record has them."""
    inlined_here: tuple[MethodIdentity, ...] = ()
    """Others that the statement inlined, whose code cannot be told from its own."""
    fits_build: bool | None = None
    """Whether this build could have given the address; None if nothing can be checked."""

    @property
    def methods(self) -> tuple[MethodIdentity, ...]:
        """The candidates' methods, or else the one method, or else none."""
        return tuple(each.method for each in self.candidates or [self] if each.method)


class Verdict(StrEnum):
    """Whether a log came from a build, the best first."""

    VERIFIED = "verified"
    UNVERIFIED = "unverified"
    CONTRADICTED = "contradicted"


_IS_VERIFIED = {Verdict.VERIFIED: True, Verdict.CONTRADICTED: False}


class RankedBuild(Struct, frozen=True):
    location: str
    verdict: Verdict
    reason: str
    frames: int = 0

    @published
    def build_verified(self) -> bool | None:
        return _IS_VERIFIED.get(self.verdict)


class Symbolication(Answer, frozen=True):
    command = "symbolicate"
    build: BuildInfo
    verdict: Verdict
    reason: str
    frames: tuple[Frame, ...]
    output: LibraryOnly[bytes]
    """The log with its frames rewritten, in the log's own encoding."""
    builds: tuple[RankedBuild, ...] = ()
    """Where several were given: each of them, the best first."""

    @published
    def build_verified(self) -> bool | None:
        """True if verified, False if contradicted, and otherwise None."""
        return _IS_VERIFIED.get(self.verdict)
