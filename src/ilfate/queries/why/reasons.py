"""What `why` needs to know of a graph, whichever tool logged it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from ilfate.base.arrays import Bools, Groups, Ints
from ilfate.build import Build
from ilfate.index.items import Items
from ilfate.index.model import Fate
from ilfate.index.ownership import Ownership
from ilfate.queries.why.answers import GraphKind, StepKind
from ilfate.queries.why.nodes import Node

if TYPE_CHECKING:
    from ilfate.queries.why.graph import DependencyGraph

NodeRole: TypeAlias = StepKind | Literal["dispatch"]
"""The last is what a method makes a virtual call through. It and `node` are bookkeeping."""


class Log(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def is_full(self) -> bool: ...
    @property
    def node_count(self) -> int: ...
    @property
    def sources(self) -> Ints: ...
    @property
    def targets(self) -> Ints: ...
    @property
    def kinds(self) -> Ints: ...
    @property
    def incoming(self) -> Groups: ...
    def reason(self, link: int) -> str: ...


class Weights(NamedTuple):
    """The items that are nodes of the log."""

    nodes: Ints
    sizes: Ints
    scale: float
    """What the file gains for each of their bytes."""

    def by_node(self, count: int) -> Ints:
        return np.bincount(self.nodes, self.sizes, count).astype(np.int64)


class SubjectNodes(NamedTuple):
    all: Ints
    created: Ints
    """Types of which there can be objects."""
    has_code: bool
    """Whether any of its methods runs on a body, be that shared with other instantiations."""


class Contents(Protocol):
    """What a build has of a subject."""

    @property
    def exists(self) -> bool: ...
    @property
    def size(self) -> int: ...
    def nodes(self) -> SubjectNodes: ...


class Reasons(ABC):
    """Nodes are the log's own numbers. `texts` are their labels."""

    kind: GraphKind
    log: Log

    def __init__(self, build: Build) -> None:
        self.build, self.stages = build, build.stages

    @abstractmethod
    def labels(self, nodes: Ints) -> list[str]: ...

    @abstractmethod
    def roles(self, nodes: Ints, texts: Sequence[str]) -> list[NodeRole]: ...

    @abstractmethod
    def describe(self, nodes: Ints, texts: Sequence[str], own: Sequence[bool]) -> list[Node]: ...

    @abstractmethod
    def fates(self, nodes: Sequence[Node]) -> list[tuple[Fate | None, Fate | None]]:
        """Return the fate of each, and the probable one."""

    @abstractmethod
    def own_methods(self) -> tuple[Ints, Ints]:
        """Return the nodes of the user's methods, and for each a number that instantiations share."""

    @abstractmethod
    def methods(self, owned: Ownership) -> Ints:
        """Return each node's method in a catalog, or `NONE` where it is none, or could be any of a pool."""

    @abstractmethod
    def weights(self) -> Weights | None:
        """Return None if no file gives the sizes."""

    @abstractmethod
    def has_node(self, items: Items) -> Bools:
        """Return the items that can be in the log."""

    @abstractmethod
    def item_nodes(self, items: Items, rows: Ints) -> Ints:
        """Return the node of each of some such items, or `NONE`."""

    @abstractmethod
    def earlier(
        self, graph: "DependencyGraph", old: Build, items: Items, added: Bools
    ) -> tuple[Bools, Bools]:
        """Return which nodes of a graph an older build had, and which of those are parts of the program."""
