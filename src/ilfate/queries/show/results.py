"""The answer of `show`: a method's machine code, its IL, its calls, and where it went if it was inlined."""

from collections.abc import Sequence

from msgspec import Struct

from ilfate.backends.trimmed.folding import TrimmedIl
from ilfate.base.answers import Answer, LibraryOnly, published
from ilfate.base.ids import Address
from ilfate.build import BuildInfo
from ilfate.calls.results import CallSite
from ilfate.formats.native.extents import Funclet
from ilfate.formats.signatures import BodyRole
from ilfate.index.model import Fate, MethodCorrelation
from ilfate.managed.identity import MethodIdentity, NamesMethod
from ilfate.managed.il_listing import IlListing
from ilfate.managed.positions import HasPosition
from ilfate.managed.source_lines import SourcePosition
from ilfate.queries.methods import Selection


class Target(Struct, frozen=True):
    """An address that an instruction calls, jumps to or refers to, with as much as the files know of it."""

    address: Address
    name: str | None = None
    method: MethodIdentity | None = None


class MachineInstruction(Struct, HasPosition, frozen=True):
    address: Address
    encoding: LibraryOnly[bytes]
    mnemonic: str
    operands: str
    target: Target | None
    """What it calls, jumps to or refers to."""
    position: LibraryOnly[SourcePosition | None]
    inlined_from: MethodIdentity | None = None
    """The innermost inlined method whose statement it is of. Only a record tells."""

    @published
    def bytes(self) -> str:
        return self.encoding.hex()


class NativeBody(Struct, frozen=True):
    """The code of a method, or of one of its instantiations."""

    name: str
    """With the type arguments, where the files give them. A pool's body goes by its symbol."""
    symbol: str | None
    address: Address | None
    size: int | None
    folded_into: str | None = None
    """If it has no code of its own: the body that serves in its place, which the other fields describe."""
    shared_with: tuple[MethodIdentity, ...] = ()
    """Other methods that were folded into it."""
    candidates: tuple[str, ...] = ()
    """The overloads or instantiations that it could be, where no file ties one to its address."""
    role: BodyRole | None = None
    funclets: tuple[Funclet, ...] | None = None
    """Its exception handlers and filters."""
    instructions: tuple[MachineInstruction, ...] | None = None
    """None where they were not asked for, or cannot be had."""

    def offset_of(self, address: int | None) -> int | None:
        """Return how far into the body an address lies, if it does."""
        offset = -1 if address is None or self.address is None else address - self.address
        return offset if 0 <= offset < (self.size or 1) else None


class InlinedCode(Struct, HasPosition, frozen=True):
    """The instructions that one inlined call left in a body."""

    body: NativeBody
    position: LibraryOnly[SourcePosition | None]
    """Of the call, in the body's own method."""
    is_merged: bool
    """Whether they are those of the whole statement, with which the method's own have merged."""


class DecidedCall(CallSite, frozen=True):
    """A call with the code generator's verdict. That is None without a record, or if verdicts differ."""

    inlined: bool | None = None
    reason: str | None = None
    """The code generator's words for a refusal."""


class CompiledCaller(Struct, HasPosition, NamesMethod, frozen=True):
    """A method with code whose IL leads to an inlined one."""

    identity: LibraryOnly[MethodIdentity]
    fate: Fate
    addresses: tuple[Address, ...]
    il_offset: int
    position: LibraryOnly[SourcePosition | None]
    through: tuple[MethodIdentity, ...]
    """The inlined methods between the two, outermost first."""
    virtual: bool
    """Whether a call on the way names only a slot of its callee, and so may be meant for another method."""


class MethodDetails(MethodCorrelation, frozen=True):
    """One method. What was not asked for, or what the files at hand cannot give, is None."""

    bodies: tuple[NativeBody, ...]
    state_machine: MethodIdentity | None = None
    """For an async or iterator method, the `MoveNext` that holds its statements."""
    compiled_callers: tuple[CompiledCaller, ...] | None = None
    """Only for a method of a Native AOT build that is `inlined`, `optimized_away` or `absent`."""
    inlined_code: tuple[InlinedCode, ...] | None = None
    """In the first few bodies that it was inlined into. Only a record tells."""
    call_sites: tuple[DecidedCall, ...] | None = None
    il: IlListing | None = None
    trimmed: TrimmedIl | None = None
    """Where ILLink changed that IL."""
    source_text: LibraryOnly[tuple[tuple[SourcePosition, str], ...]] = ()
    """Its lines, from those source files here whose checksums are the compiled ones'."""


class ShownMethods(Answer, frozen=True):
    """What a pattern or an address selected."""

    command = "show"
    build: BuildInfo
    address: Address | None
    """The one that was asked about, as linked."""
    brief: bool
    """Whether there are more methods than the limit, so that none has IL, calls, callers or machine code."""
    methods: Sequence[MethodDetails]
    selection: LibraryOnly[Selection]

    @property
    def matches(self) -> Sequence[MethodCorrelation]:
        return self.selection.correlations
