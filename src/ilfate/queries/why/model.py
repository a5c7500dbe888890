"""The answers about what keeps something in the image."""

from typing import Literal, TypeAlias

from msgspec import Struct

from ilfate.index.model import Fate
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.source_lines import SourcePosition
from ilfate.queries.why.answers import Explanation as Explanation
from ilfate.queries.why.answers import Share as Share

SubjectKind: TypeAlias = Literal["method", "type", "namespace", "assembly"]
StepKind: TypeAlias = Literal["method", "type", "virtual_call", "node"]


class Condition(Struct, frozen=True):
    """The other half of a reason that needs two things, such as an object and a virtual call."""

    name: str
    kind: StepKind
    by: str | None
    """The method that creates the type or makes the call."""
    position: SourcePosition | None


class Step(Struct, frozen=True):
    """One link of a chain. A `virtual_call` is the use of a slot, and a `node` is the compiler's own."""

    name: str
    kind: StepKind
    reason: str
    """Why the step before needs this one, in the compiler's words."""
    also: Condition | None
    method: MethodIdentity | None
    own: bool
    """Whether it is a method of the project, or of a project that it references."""
    fate: Fate | None
    position: SourcePosition | None
    """In the user's own methods: the line that leads to the next step, or failing that the first line."""
