"""What `builds/recorder.c` heard from the code generator. docs/archives.md has the format."""

from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from msgspec import Struct

from ilfate.base.arrays import NONE, Ints
from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.base.limits import MAX_NESTING
from ilfate.formats.signatures import Arguments, ArrayType, GenericInstance, NamedType, TypeSig

MAGIC, VERSION = b"ILFATREC", 1
_HEADER = "<11I"
_MOST_ARGUMENTS = 1 << 10


class _Table(Struct, frozen=True):
    def __len__(self) -> int:
        return len(getattr(self, self.__struct_fields__[0]))


class Types(_Table, frozen=True):
    names: Ints
    assemblies: Ints
    """The compiler of .NET 8 names none."""
    arguments: Ints


class Lists(_Table, frozen=True):
    heads: Ints
    tails: Ints


class Methods(_Table, frozen=True):
    """Each instantiation has a row."""

    types: Ints
    names: Ints
    rids: Ints
    """0 for a method that the compiler made."""
    arguments: Ints
    is_async_variant: Ints


class Roots(_Table, frozen=True):
    """The bodies that were generated, folded ones too, and how many rows of each later table are theirs."""

    methods: Ints
    sizes: Ints
    decisions: Ints
    boundaries: Ints
    nodes: Ints
    mappings: Ints


class Decisions(_Table, frozen=True):
    """In the order made. The nth call that a root inlined is its nth node."""

    callers: Ints
    callees: Ints
    """0 for an indirect call."""
    results: Ints
    """0 inlined, 1 refused here, 2 refused everywhere."""
    reasons: Ints


class Boundaries(_Table, frozen=True):
    """Where the code of each statement of the root starts. IL offsets count from 1, with 0 for none."""

    offsets: Ints
    il_offsets: Ints


class Nodes(_Table, frozen=True):
    """A root's tree of inlined calls, in which it is node 0. The IL offset of a call is often wrong."""

    methods: Ints
    parents: Ints
    il_offsets: Ints


class Mappings(_Table, frozen=True):
    """The same as `Boundaries`, for the statements of every node."""

    offsets: Ints
    nodes: Ints
    il_offsets: Ints


class Record(Struct, frozen=True, dict=True):
    """In `strings` and the first three tables, row 0 stands for none."""

    file: str
    dotnet: int
    strings: list[str]
    types: Types
    lists: Lists
    methods: Methods
    roots: Roots
    decisions: Decisions
    boundaries: Boundaries
    nodes: Nodes
    mappings: Mappings

    @cached_property
    def _starts(self) -> dict[str, Ints]:
        return {}

    def rows(self, table: str, root: int) -> slice:
        """Return a root's rows of `decisions`, `boundaries`, `nodes` or `mappings`."""
        if table not in self._starts:
            self._starts[table] = np.append([0], getattr(self.roots, table).cumsum())
        return slice(self._starts[table].item(root), self._starts[table].item(root + 1))

    def roots_of(self, table: str) -> Ints:
        """Return the root of each row of such a table."""
        return np.repeat(np.arange(len(self.roots), dtype=np.int32), getattr(self.roots, table))

    def type_name(self, method: int) -> str:
        return self.strings[self.types.names.item(self.methods.types.item(method))]

    def name(self, method: int) -> str:
        return self.strings[self.methods.names.item(method)]

    def arguments(self, method: int) -> Arguments:
        lists = (
            self.types.arguments.item(self.methods.types.item(method)),
            self.methods.arguments.item(method),
        )
        budget = [_MOST_ARGUMENTS]
        return self._list(lists[0], 0, budget), self._list(lists[1], 0, budget)

    def _list(self, cell: int, depth: int, budget: list[int]) -> tuple[TypeSig, ...]:
        found = []
        while cell:
            budget[0] -= 1
            if budget[0] < 0 or depth > MAX_NESTING:
                raise Buffer(b"", self.file).damaged("type arguments have no end")
            found.append(self._type(self.lists.heads.item(cell), depth + 1, budget))
            cell = self.lists.tails.item(cell)
        return tuple(found)

    def _type(self, row: int, depth: int, budget: list[int]) -> TypeSig:
        name, assembly = (self.strings[each.item(row)] for each in (self.types.names, self.types.assemblies))
        if name.endswith("[]"):
            # Of an array, the compiler prints only the definition of the elements.
            return ArrayType(NamedType(name[:-2]))
        named, arguments = (
            NamedType(name, assembly or None),
            self._list(self.types.arguments.item(row), depth, budget),
        )
        return GenericInstance(named, arguments) if arguments else named


def read_record(buffer: Buffer) -> Record:
    if not buffer.startswith(MAGIC):
        raise InputError(buffer.name, "not a record of ilfate's", "publish again with 'ilfate publish'")
    version, dotnet, *sizes = buffer.unpack(_HEADER, len(MAGIC), "the header")
    if version != VERSION:
        raise InputError(buffer.name, f"a record of format {version}", "upgrade ilfate")
    bounds = pairwise(accumulate(sizes, initial=len(MAGIC) + 4 * (2 + len(sizes))))
    text, *parts = (buffer.window(start, end - start, "a table") for start, end in bounds)
    strings = ["", *bytes(text.view).decode("utf-8", "replace").split("\0")[:-1]]
    record = Record(
        buffer.name,
        dotnet,
        strings,
        Types(*_columns(parts[0], 3, padded=True)),
        Lists(*_columns(parts[1], 2, padded=True)),
        Methods(*_columns(parts[2], 5, padded=True)),
        Roots(*_columns(parts[3], 6)),
        Decisions(*_columns(parts[4], 4)),
        Boundaries(*_columns(parts[5], 2)),
        Nodes(*_columns(parts[6], 3)),
        Mappings(*_columns(parts[7], 3)),
    )
    if not _is_sound(record):
        raise buffer.damaged("a row refers to one that is not there")
    return record


def _columns(part: Buffer, width: int, *, padded: bool = False) -> list[Ints]:
    """The numbers are unsigned LEB128, row by row."""
    data = part.octets
    ends = np.flatnonzero(data < 0x80)
    extra = np.diff(ends, prepend=NONE) - 1
    if len(ends) % width or (len(data) and data[-1] >= 0x80) or extra.max(initial=0) > 3:
        raise part.damaged("a table ends inside a row")
    values, longer = data[ends].astype(np.int32), np.flatnonzero(extra)
    for back in range(1, 4):
        values[longer] = values[longer] << 7 | data[ends[longer] - back] & 0x7F
        longer = longer[extra[longer] > back]
    return [np.pad(column, (int(padded), 0)) for column in values.reshape(-1, width).T]


def _is_sound(record: Record) -> bool:
    types, lists, methods, roots, nodes = (
        record.types,
        record.lists,
        record.methods,
        record.roots,
        record.nodes,
    )
    decisions = record.decisions
    references: list[tuple[int, list[Ints]]] = [
        (len(record.strings), [types.names, types.assemblies, methods.names, decisions.reasons]),
        (len(types), [lists.heads, methods.types]),
        (len(lists), [types.arguments, lists.tails, methods.arguments]),
        (len(methods), [roots.methods, decisions.callers, decisions.callees, nodes.methods]),
        (1 << 24, [methods.rids]),
    ]
    if any(column.max(initial=0) >= count for count, columns in references for column in columns):
        return False
    for table in ("decisions", "boundaries", "nodes", "mappings"):
        if getattr(roots, table).sum() != len(getattr(record, table)):
            return False
    places = np.arange(len(nodes)) - np.repeat(roots.nodes.cumsum() - roots.nodes, roots.nodes)
    follows_parent = (nodes.parents < np.maximum(places, 1)).all()
    return bool(follows_parent and (record.mappings.nodes < np.repeat(roots.nodes, roots.mappings)).all())
