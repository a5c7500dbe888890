"""The answers about what keeps something in the image."""

from typing import Literal, TypeAlias

from msgspec import Struct

from ilfate.base.answers import Answer, LibraryOnly, published
from ilfate.build import BuildInfo
from ilfate.index.model import Fate
from ilfate.managed.identity import MethodIdentity, NamesMethod
from ilfate.managed.positions import HasPosition
from ilfate.managed.source_lines import SourcePosition

SubjectKind: TypeAlias = Literal["method", "type", "namespace", "assembly"]
GraphKind: TypeAlias = Literal["scan", "codegen", "linker"]
StepKind: TypeAlias = Literal["method", "type", "virtual_call", "root", "node"]


class Step(Struct, HasPosition, frozen=True, gc=False):
    """One link of a chain. A `virtual_call` is a slot's use, a `root` a descriptor, a `node` bookkeeping."""

    name: str
    kind: StepKind
    reason: str
    """Why the step before needs this one, in the compiler's words."""
    also: str | None
    """The other half of a conditional dependency, such as the virtual call that an override needs."""
    also_position: LibraryOnly[SourcePosition | None]
    method: MethodIdentity | None
    own: bool
    """Whether it is a method of the project, or of a project that it references."""
    fate: Fate | None
    """What became of the method."""
    probably: Fate | None
    """Of one that was optimised away where no record says how: `inlined` or `eliminated`."""
    position: LibraryOnly[SourcePosition | None]
    """In the user's own methods: the line that leads to the next step, or failing that the first line."""

    @published
    def also_file(self) -> str | None:
        return self.also_position.file if self.also_position else None

    @published
    def also_line(self) -> int | None:
        return self.also_position.line if self.also_position else None


class Chain(tuple[Step, ...]):
    """The steps from a root to the subject."""

    __slots__ = ()

    @published
    def steps(self) -> tuple[Step, ...]:
        return self


class Share(Struct, HasPosition, frozen=True):
    """Bytes that go back to one of the user's methods."""

    name: str
    method: MethodIdentity | None
    size: int
    uses: str | None
    """What it calls or creates that leads to most of those bytes."""
    position: LibraryOnly[SourcePosition | None]
    """The line that does so, or else its first."""


class Saving(Struct, frozen=True):
    """What the image would lose with the subject."""

    itemised: int
    """The bytes of the methods, types and data that nothing else needs."""
    estimate: int
    """With their share of the tables that the mstat does not itemise, such as metadata and stack traces."""
    also_kept_by: tuple[Share, ...]
    """The methods that keep in the rest of what the subject needs, largest first."""


class Match(Struct, NamesMethod, frozen=True):
    """A method that the name selected, and what became of it."""

    identity: LibraryOnly[MethodIdentity]
    fate: Fate
    evidence: str | None = None
    """What the fate rests on."""
    folded_into: MethodIdentity | None = None
    """The method whose body it shares."""
    probably: Fate | None = None
    """Of one that was optimised away where no record says how: `inlined` or `eliminated`."""


class Explanation(Answer, frozen=True):
    command = "why"
    build: BuildInfo
    name: str
    """The subject, as ilfate prints it."""
    kind: SubjectKind
    in_image: bool
    """Whether it has code or data of its own. A method that was only inlined has none."""
    size: int
    """The bytes of its own methods and types."""
    matches: tuple[Match, ...]
    """The methods that the name selected."""
    instantiations: tuple[str, ...] | None
    """Where the name asks for an instantiation that is missing: those that exist."""
    notes: tuple[str, ...]
    """How the name was understood, where it could mean something else."""
    graph: GraphKind | None
    """Which log the paths come from. None if there is none."""
    full_graph: bool | None
    """Whether that log has every reason for a node, and not only the first."""
    paths: tuple[Chain, ...]
    """The chains that lead from a root to it."""
    saving: Saving | None
    """Only a full graph and an mstat can give it."""

    @published
    def fate(self) -> Fate | None:
        """That of the one method that matched."""
        return self.matches[0].fate if len(self.matches) == 1 and self.instantiations is None else None


class Explanations(Answer, frozen=True):
    command = "why"
    answers: tuple[Explanation, ...]
    """One for each name."""
    build: BuildInfo
