"""What symbolication returns."""

from enum import StrEnum

from msgspec import Struct

from ilfate.base.answers import Answer, LibraryOnly, published
from ilfate.base.ids import Address
from ilfate.build import BuildInfo
from ilfate.formats.signatures import BodyRole
from ilfate.managed.identity import MethodIdentity, NamesMethod


class SourceRow(Struct, frozen=True):
    line: int
    text: str


class Place(Struct, NamesMethod, frozen=True, kw_only=True):
    """A place in a method. Whatever the files at hand cannot say is None."""

    method: LibraryOnly[MethodIdentity | None] = None
    """For a folded body, the method whose name it bears. For overloads, their name without a signature."""
    file: str | None = None
    line: int | None = None
    lines: tuple[int, ...] = ()
    """The candidates, where no one line can be proved."""
    source: tuple[SourceRow, ...] = ()
    """The text around the line, for the user's own code and only if it was asked for."""
    source_url: str | None = None
    """The file's address by Source Link, on the same terms."""
    hidden: bool = False
    """Whether the runtime would have left it out of the trace, had the build kept its stack-trace data."""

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
    after_gap: bool = False
    """In a core dump: whether it was found by searching the stack, so that its callee is not known."""

    @property
    def methods(self) -> tuple[MethodIdentity, ...]:
        """The candidates' methods, or else the one method, or else none."""
        return tuple(each.method for each in self.candidates or [self] if each.method)


class Cause(StrEnum):
    """Why a core dump was written."""

    UNHANDLED_EXCEPTION = "unhandled_exception"
    FAIL_FAST = "fail_fast"
    STACK_OVERFLOW = "stack_overflow"
    FAULT = "fault"
    SIGNAL = "signal"
    SNAPSHOT = "snapshot"


class Thrown(Struct, frozen=True, kw_only=True):
    """An exception, as far as the runtime noted it down."""

    type: str | None
    message: str | None
    depth: int
    """0 for the one that ended the process. Any other is inside the last one before it of less depth."""
    frames: tuple[Frame, ...]


class Repeat(Struct, frozen=True):
    """The `length` frames from index `start` occur `times` times in a row, and are listed once."""

    start: int
    length: int
    times: int


class Omitted(Struct, frozen=True):
    """`count` frames of a very deep stack are left out before index `start`."""

    start: int
    count: int


class ThreadStack(Struct, frozen=True, kw_only=True):
    id: int
    frames: tuple[Frame, ...]
    """The innermost first. A frame of another file has no `address`."""
    repeats: tuple[Repeat, ...]
    omitted: Omitted | None
    complete: bool
    """False if the stack goes on beyond what could be read."""


class Crash(Struct, frozen=True, kw_only=True):
    """What a core dump holds."""

    cause: Cause | None
    """Why the process ended or was dumped."""
    signal: str | None
    thread: int | None
    """The one that got the signal."""
    message: str | None
    """What was given to `FailFast`."""
    exceptions: tuple[Thrown, ...]
    threads: tuple[ThreadStack, ...]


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
    """Whether the log is shown to come from this build."""
    reason: str
    """What the verdict rests on."""
    frames: tuple[Frame, ...]
    output: LibraryOnly[bytes]
    """The log with its frames rewritten, in the log's own encoding. For a core dump, a report in UTF-8."""
    builds: tuple[RankedBuild, ...] = ()
    """Where several were given: each of them, the best first."""
    crash: Crash | None = None
    """Only for a core dump."""
    unknown_line: str | None = None
    """If no frame was found: a line that has the binary's name beside an address, in an unknown shape."""

    @published
    def build_verified(self) -> bool | None:
        """True if verified, False if contradicted, and otherwise None."""
        return _IS_VERIFIED.get(self.verdict)
