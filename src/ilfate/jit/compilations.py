"""What the JIT did: compilations, and the inlining decisions within them."""

from collections.abc import Iterable
from enum import Enum, StrEnum

from msgspec import Struct

from ilfate.base.answers import Answer, LibraryOnly, Recurring, published
from ilfate.base.text import plural
from ilfate.formats.nettrace import runtime
from ilfate.jit.code_map import CodeMap
from ilfate.jit.methods import NamesTracedMethod, TracedMethod, TracedModule, UnknownMethod
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.inlining import DecidedMethod


class Tier(StrEnum):
    """In the order of the runtime's codes, from 1."""

    MINOPTS = "minopts"
    OPTIMIZED = "optimized"
    TIER0 = "tier0"
    TIER1 = "tier1"
    TIER1_OSR = "tier1_osr"
    TIER0_INSTRUMENTED = "tier0_instrumented"
    TIER1_INSTRUMENTED = "tier1_instrumented"

    @property
    def is_optimized(self) -> bool:
        return self not in (Tier.MINOPTS, Tier.TIER0, Tier.TIER0_INSTRUMENTED)


_TIER_OF_CODE = (None, *Tier)


class JitCause(Enum):
    """The name, in lower case, is the kind. `code` says what there was: `missing`, `unused` or `used`."""

    GENERIC_INSTANTIATION = "missing", "a generic instantiation that was not precompiled"
    DYNAMIC_METHOD = "missing", "a dynamic method or stub, made at run time"
    NOT_READY_TO_RUN = "missing", "its assembly is not ReadyToRun"
    SKIPPED = "missing", "the ReadyToRun compiler left it out"
    REJECTED = "unused", "the runtime turned its precompiled code down"
    SWITCHED_OFF = "unused", "the process ran without this assembly's precompiled code"
    HOT = "used", "its precompiled code ran, and got hot"
    UNKNOWN = None, "its assembly was not found, so the reason is unknown"

    def __init__(self, code: str | None, meaning: str) -> None:
        self.code = code
        self.meaning = meaning


class Completeness(Struct, frozen=True):
    """What one or more streams lack."""

    lost_events: int = 0
    """Those that the runtime dropped because its buffer was full."""
    unreadable_events: int = 0
    truncated: bool = False

    @classmethod
    def total(cls, parts: Iterable["Completeness"]) -> "Completeness":
        listed = list(parts)
        return cls(
            sum(part.lost_events for part in listed),
            sum(part.unreadable_events for part in listed),
            any(part.truncated for part in listed),
        )

    @property
    def warnings(self) -> list[str]:
        """One sentence for each kind of loss."""
        losses = {
            "the trace is cut off (the program crashed or was killed, or the copy is incomplete),"
            " so its last compilations may be missing": self.truncated,
            f"the runtime dropped {plural(self.lost_events, 'event')}, so counts and times are too low;"
            " record with a larger buffer": self.lost_events,
            f"{plural(self.unreadable_events, 'event')} could not be read, being too short": (
                self.unreadable_events
            ),
        }
        return [sentence for sentence, present in losses.items() if present]


class TraceAnswer(Answer, frozen=True, kw_only=True):
    """An answer with the `Completeness` of its traces."""

    lost_events: int
    """Those that the runtime dropped because its buffer was full."""
    unreadable_events: int
    truncated: bool
    """Whether the trace is cut off."""


class Process(Struct, eq=False):
    """What the compilations of one process share."""

    code: CodeMap
    modules: list[TracedModule]
    completeness: Completeness = Completeness(truncated=True)
    id: int | None = None
    origin_ticks: int = 0
    ticks_per_ms: float = 1

    def milliseconds(self, ticks: int) -> float:
        return rounded(ticks / self.ticks_per_ms)


def rounded(milliseconds: float) -> float:
    """No clock is finer than a nanosecond."""
    return round(milliseconds, 6)


class Compilation(Struct, NamesTracedMethod, eq=False):
    """One run of the JIT on one method. Only the decoder changes it.

    Tier, duration and native size come with the end of the compilation. They are None if the trace lacks
    that, and on a live compilation they appear once the monitor has read it.
    """

    source: LibraryOnly[Process]
    start_event: LibraryOnly[bytes]
    module: LibraryOnly[TracedModule]
    method_id: LibraryOnly[int]
    """The runtime's handle, which tells a generic method's instantiations apart within one process."""
    start_ticks: LibraryOnly[int]
    return_addresses: LibraryOnly[bytes]
    has_token: LibraryOnly[bool]
    before_program: LibraryOnly[bool]
    first: bool
    """Whether the JIT had not compiled this instantiation before."""
    thread: int
    """The id of the thread that compiled it."""
    il_size: int | None
    """The runtime does not report it for most dynamic methods."""
    argument_names: LibraryOnly[list[str] | None] = None

    nested_ticks: LibraryOnly[int] = 0
    elapsed_ticks: LibraryOnly[int | None] = None
    flags: LibraryOnly[int | None] = None
    address: LibraryOnly[int | None] = None
    """Where the new code lay in the process."""
    native_size: int | None = None
    replaces_code: bool | None = None
    """Whether the method had code already. On a first compilation, that was precompiled code."""
    _traced: TracedMethod | None = None

    def __repr__(self) -> str:
        return f"<Compilation of {self.traced} at {self.start_ms:.2f} ms>"

    @property
    def traced(self) -> TracedMethod:
        """The method as the trace names it; `str()` of it includes the type's arguments."""
        if self._traced is None:
            names, token = runtime.read_start_names(self.start_event), runtime.read_start(self.start_event)[2]
            self._traced = TracedMethod(names, self.module, token, self.argument_names)
        return self._traced

    @property
    def method(self) -> MethodIdentity:
        return self.traced.identity

    @published
    def process(self) -> int | None:
        return self.source.id

    @published
    def start_ms(self) -> float:
        """Since the trace began."""
        return self.source.milliseconds(self.start_ticks - self.source.origin_ticks)

    @published
    def duration_ms(self) -> float | None:
        """Its own time, without that of compilations nested in it."""
        ticks = self.elapsed_ticks
        return None if ticks is None else self.source.milliseconds(ticks - self.nested_ticks)

    @property
    def is_untimed(self) -> bool:
        """Whether the trace has only its end. `start_ms` is then that moment, and there is no stack."""
        return self.elapsed_ticks is None and self.flags is not None

    @property
    def elapsed_ms(self) -> float | None:
        """From its start to its end."""
        return None if self.elapsed_ticks is None else self.source.milliseconds(self.elapsed_ticks)

    @published
    def tier(self) -> Tier | None:
        return _TIER_OF_CODE[(self.flags or 0) >> runtime.TIER_SHIFT & runtime.TIER_MASK]

    @property
    def is_optimized(self) -> bool:
        """Whether the JIT is known to have optimised it."""
        return self.tier is not None and self.tier.is_optimized

    @published
    def background(self) -> bool | None:
        """Whether the runtime's tiering thread did it, so that no thread of the program waited."""
        return self.replaces_code and not self.return_addresses and self.tier is not Tier.TIER1_OSR

    @property
    def generic(self) -> bool | None:
        return self._flag(runtime.GENERIC)

    @property
    def shared(self) -> bool | None:
        """Whether the code serves every instantiation over reference types."""
        return self._flag(runtime.SHARED)

    @property
    def precompiled_rejected(self) -> bool | None:
        """Whether the runtime found precompiled code and would not use it."""
        return self._flag(runtime.PRECOMPILED_REJECTED)

    def _flag(self, mask: int) -> bool | None:
        return None if self.flags is None else bool(self.flags & mask)

    @published
    def caused_by_tracing(self) -> bool:
        """Whether it was compiled only to start the trace. A run without tracing does not pay for it here."""
        if (known := self.source.code.switches_tracing_on(self.return_addresses)) is not None:
            return known
        # No rundown has named that code yet. It is all that needs the JIT before the program begins.
        return bool(self.before_program and self.return_addresses and self.module.ready_to_run)

    @property
    def callers(self) -> tuple[TracedMethod | None, ...]:
        """The calls that caused it, nearest first. None is a frame that the trace does not name."""
        return self.source.code.frames(self.return_addresses, self.start_ticks)


def gaps_of(source: Iterable[Compilation], seen: Iterable[Compilation]) -> tuple[str, ...]:
    """Return why `source` may lack compilations. `seen` has at least one of each process in it.

    A monitor and a selection know that themselves, even when they are empty.
    """
    if (known := getattr(source, "gaps", None)) is not None:
        return tuple(known)
    # The processes of one file share their losses.
    losses = {each.source.completeness for each in seen}
    if not losses:
        return ("there is no compilation at all, so nothing shows that the program was traced",)
    return tuple(Completeness.total(losses).warnings)


class InliningDecision(Struct, frozen=True):
    """While compiling `root`, the JIT weighed a call of `callee`.

    `caller` is as the runtime reports it: the root, except for a call that was refused as soon as it was
    read in the body of another callee. The runtime gives no assembly or token for caller and callee.
    """

    root: Recurring[TracedMethod]
    caller: Recurring[TracedMethod]
    callee: Recurring[TracedMethod | UnknownMethod | DecidedMethod]
    reason: str | None
    """The JIT's own words for a refusal."""
    always_fails: bool | None
    """Whether the refusal holds for every call of the callee."""
    compilation: LibraryOnly[Compilation | None]

    @published
    def inlined(self) -> bool:
        return self.reason is None

    @published
    def tier(self) -> Tier | None:
        return self.compilation.tier if self.compilation else None
