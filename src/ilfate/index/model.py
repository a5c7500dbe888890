"""The values of the join between IL methods and native code."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import force_setattr

from ilfate.base.answers import LibraryOnly, published
from ilfate.base.ids import Address, Token
from ilfate.formats.signatures import BodyRole, Signature
from ilfate.managed.generated import is_generated
from ilfate.managed.identity import MethodIdentity, NamesMethod
from ilfate.managed.positions import HasPosition
from ilfate.managed.source_lines import SourcePosition

Overloads: TypeAlias = Literal["prove", "pool"]


class MethodCorrelationStatus(StrEnum):
    """How a method is tied to native code."""

    CORRELATED_EXACT = "correlated_exact"
    CORRELATED_AMBIGUOUS = "correlated_ambiguous"
    CORRELATED_BY_MSTAT_ONLY = "correlated_by_mstat_only"
    NOT_IN_NATIVE_IMAGE = "not_in_native_image"


class Fate(StrEnum):
    """What the compiler did with a method. docs/fates.md defines each."""

    COMPILED = "compiled"
    FOLDED = "folded"
    INLINED = "inlined"
    ELIMINATED = "eliminated"
    OPTIMIZED_AWAY = "optimized_away"
    PREINITIALIZED = "preinitialized"
    TRIMMED = "trimmed"
    BODILESS = "bodiless"
    ABSENT = "absent"
    AMBIGUOUS = "ambiguous"
    JIT = "jit"
    KEPT = "kept"
    REWRITTEN = "rewritten"
    STUBBED = "stubbed"


FATES = list(Fate)
"""A column of fates holds places in this list."""

FATE_OF_STATUS = {
    MethodCorrelationStatus.CORRELATED_EXACT: Fate.COMPILED,
    MethodCorrelationStatus.CORRELATED_AMBIGUOUS: Fate.AMBIGUOUS,
    MethodCorrelationStatus.CORRELATED_BY_MSTAT_ONLY: Fate.COMPILED,
    MethodCorrelationStatus.NOT_IN_NATIVE_IMAGE: Fate.ABSENT,
}
"""All that can be said from the status alone."""


class Evidence(Struct, frozen=True):
    """One reason for a fate: the kind of file that it comes from, and what that file shows."""

    kind: str
    detail: str


class MethodDefInfo(Struct, frozen=True):
    """A method within its assembly. The token is None where only the image or the mstat names it."""

    token: int | None
    declaring_type: str
    name: str
    signature: Signature | None = None
    line: int | None = None
    """See `MethodIdentity.line`."""

    def identity(self, assembly_name: str) -> MethodIdentity:
        token = None if self.token is None else Token(self.token)
        return MethodIdentity(assembly_name, self.declaring_type, self.name, self.signature, token, self.line)


class ManagedMethodSource(Struct, frozen=True):
    """The methods of one assembly, as plain data."""

    assembly_name: str
    methods: Sequence[MethodDefInfo]

    def __post_init__(self) -> None:
        force_setattr(self, "methods", tuple(self.methods))


class NativeSymbol(Struct, frozen=True, gc=False):
    """A range of machine code. It has no name where there is no symbol file."""

    name: str | None
    virtual_address: LibraryOnly[int]
    size: int | None
    role: BodyRole | None = None

    @published
    def address(self) -> Address:
        return self.virtual_address


class MstatMethod(Struct, frozen=True):
    """One row of an mstat's method table. `size` counts the code alone."""

    assembly_name: str
    declaring_type: str
    name: str
    size: int
    signature: Signature | None = None
    symbol_name: str | None = None
    gc_info_size: int | None = None
    eh_info_size: int | None = None


class MstatData(Struct, frozen=True):
    """An mstat's method rows, as plain data."""

    methods: Sequence[MstatMethod]

    def __post_init__(self) -> None:
        force_setattr(self, "methods", tuple(self.methods))


class Outcome(Struct, frozen=True):
    """What became of a method, without its names, which cost far more to work out."""

    status: MethodCorrelationStatus
    fate: Fate
    probably: Fate | None
    """Of one that was optimised away where no record says how: `inlined` or `eliminated`, by inference."""
    trimming: Fate | None
    """What ILLink did with it. That is its `fate` too, unless the build was then precompiled."""
    il_size: int | None
    """The bytes of IL that a trimmed build ships for it."""
    evidence: tuple[Evidence, ...]
    """What the fate rests on."""
    reflectable: bool | None
    """Whether reflection can invoke it in the image; None without the image."""
    folded_into: MethodIdentity | None
    """The method whose body it shares, where the files name it."""
    inlined_into: tuple[MethodIdentity, ...] | None
    """The methods into whose code it was inlined. None without a record, or ReadyToRun's own."""
    native_size: int | None
    """The code bytes that it owns outright: 0 if it only shares a pool, None if no file gives them."""
    shared_candidate_size: int | None
    """The code bytes of the pool that it shares with its overloads; 0 if it shares none."""
    symbols: tuple[NativeSymbol, ...]
    """Several that it owns are generic instantiations."""
    body_count: LibraryOnly[int]

    @property
    def native_symbols(self) -> tuple[NativeSymbol, ...]:
        return self.symbols


class MethodCorrelation(Outcome, HasPosition, NamesMethod, frozen=True):
    """One method, the code that it owns or shares, and its fate."""

    assembly_name: LibraryOnly[str]
    method: LibraryOnly[MethodDefInfo]
    mstat_methods: LibraryOnly[tuple[MstatMethod, ...]]
    position: LibraryOnly[SourcePosition | None]
    """Of its first statement, where a PDB says."""

    @property
    def identity(self) -> MethodIdentity:
        return self.method.identity(self.assembly_name)

    @published
    def generated(self) -> bool:
        """Whether the C# compiler made up its name or its type, as for a lambda or a state machine."""
        return is_generated(self.method.declaring_type, self.method.name)
