"""One dependency log. Its nodes and its links are each read when first asked for."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TypeVar

import numpy as np

from ilfate.base.arrays import NONE, Bools, Groups, Ints, Words, flags, picked
from ilfate.base.buffer import Buffer
from ilfate.base.graph import Graph
from ilfate.base.stages import Stages, stored
from ilfate.formats.dgml.layout import LinkKind, escape, unescape
from ilfate.formats.dgml.rewriter import rewritten
from ilfate.formats.dgml.scanner import Links, Nodes, OtherLayoutError, PlainLinks, Scanner, next_place
from ilfate.formats.dgml.words import WORD, begin_with, fingerprints, text_at

_T = TypeVar("_T")
_Links = TypeVar("_Links", Links, PlainLinks)

_MAX_FILTER_BITS = 22
_FILTER_ROWS = 1 << 16
_BATCH_BYTES = 1 << 20
_BATCH_ROWS = 1 << 12
# Reading this much costs as much as opening the file again.
_LONGEST_GAP = 1 << 18
_USUAL_REASON = 256
_FEW = 4


class Dgml:
    """Nodes and links are numbered in the order of the file. Several nodes may have one label."""

    def __init__(self, buffer: Buffer, stages: Stages | None = None) -> None:
        self.name, self._buffer = buffer.name, buffer
        self.stages = stages.within(buffer.name) if stages else Stages()
        if stages is None:
            self._read(lambda: self._scanner)

    @cached_property
    def _scanner(self) -> Scanner:
        return Scanner(self._buffer)

    @stored
    def _scan_nodes(self) -> Nodes:
        return self._scanner.nodes()

    @stored
    def _scan_links(self) -> Links:
        return self._checked(self._scanner.links())

    def _checked(self, links: _Links) -> _Links:
        if max(links.sources.max(initial=-1), links.targets.max(initial=-1)) >= self.node_count:
            raise self._buffer.damaged("a link names a node that is not there")
        return links

    def plain_links(self) -> tuple[Ints, Ints, Ints, list[str]]:
        """Return the sources, targets and reasons of ILLink's links. A reason is a place in the list."""
        _ = self._nodes
        text, links = self._read(lambda: self._checked(self._scanner.plain_links()))
        prints = np.unique(links.reasons)
        numbers, samples = prints.searchsorted(links.reasons), np.zeros(len(prints), np.int64)
        samples[numbers] = links.reason_starts
        return links.sources, links.targets, numbers, [_reason(text, start) for start in samples.tolist()]

    def _read(self, part: Callable[[], _T]) -> tuple[Buffer, _T]:
        """Return some columns, after the text that their offsets are in."""
        try:
            columns = part()
        except OtherLayoutError:
            # Another program has saved the log. Offsets into a temporary copy are not worth storing.
            self._buffer, self.stages = rewritten(self._buffer), self.stages.in_memory()
            self._scanner = Scanner(self._buffer)
            columns = part()
        return self._buffer, columns

    @cached_property
    def _nodes(self) -> tuple[Buffer, Nodes]:
        return self._read(self._scan_nodes)

    @cached_property
    def _links(self) -> tuple[Buffer, Links]:
        # The nodes come first: if their Ids are not their order, that renumbers the links too.
        _ = self._nodes
        return self._read(self._scan_links)

    @property
    def node_count(self) -> int:
        return len(self._nodes[1].starts)

    def label(self, node: int) -> str:
        text, nodes = self._nodes
        return _decode(text.peek(nodes.starts.item(node), nodes.lengths.item(node)))

    def labels(self, nodes: Ints | Sequence[int]) -> list[str]:
        if len(nodes) <= _FEW:
            return list(map(self.label, nodes))
        rising, places = np.unique(np.asarray(nodes, dtype=np.int64), return_inverse=True)
        raws = self._raw_labels(rising)
        labels = _decode(b"\0".join(raws)).split("\0")
        if len(labels) != len(raws):
            labels = list(map(_decode, raws))
        return picked(labels, places)

    def starting_with(self, prefixes: Sequence[str], among: Ints | None = None) -> Ints:
        """Return, in order, the nodes whose label starts with a prefix. One of eight bytes needs no read."""
        nodes = self._nodes[1]
        raws = set(map(_encode, prefixes))
        found, likely = np.zeros((2, self.node_count), dtype=np.bool_)
        all_heads = nodes.heads if among is None else nodes.heads[among]
        for head in {raw[:WORD] for raw in raws}:
            rows = np.flatnonzero(begin_with(all_heads, head))
            rows = rows if among is None else among[rows]
            (found if head in raws else likely)[rows[nodes.lengths[rows] >= len(head)]] = True
        rows = np.flatnonzero(likely & ~found)
        for batch, lines, starts in self._batches(rows):
            data = np.frombuffer(lines, np.uint8)
            heads, lengths = nodes.heads[batch], nodes.lengths[batch]
            for raw in raws:
                if len(alike := np.flatnonzero(begin_with(heads, raw) & (lengths >= len(raw)))) and raw:
                    found[batch[alike[text_at(data, starts[alike], raw)]]] = True
        return np.flatnonzero(found)

    def count_constructed(self, prefixes: Sequence[str]) -> int:
        """Return how many types with objects have a symbol with one of these short prefixes."""
        return int(self._nodes[1].constructed[self.starting_with(prefixes)].sum())

    def find(self, labels: Sequence[str]) -> Ints:
        """Return the first node that has exactly each label, or `NONE`."""
        raws = _encode_all(labels)
        first, lengths = dict.fromkeys(raws, NONE), self._nodes[1].lengths
        for batch, lines, starts in self._batches(self._alike(_fingerprints(raws))):
            found = Buffer(lines, self.name).pieces(starts, starts + lengths[batch], "a label")
            for raw, node in zip(found, batch.tolist(), strict=True):
                if first.get(raw) == NONE:
                    first[raw] = node
        return np.fromiter(map(first.__getitem__, raws), np.int64, len(raws))

    def has(self, labels: Sequence[str]) -> Bools:
        return np.not_equal(self.find(labels), NONE)

    def fingerprints(self, nodes: Ints) -> Words:
        return self._nodes[1].fingerprints[nodes]

    def may_have(self, prints: Words) -> Bools:
        """Return which labels, given by fingerprint, some node may have. It reads none, and errs seldom."""
        present = np.sort(self.fingerprints(self._alike(prints)))
        if not len(present):
            return np.zeros(len(prints), np.bool_)
        return np.equal(present.take(present.searchsorted(prints), mode="clip"), prints)

    def _alike(self, prints: Words) -> Ints:
        """Return, in order, the nodes that have any of the fingerprints, and very few others."""
        own = self._nodes[1].fingerprints
        # Two tables, of the top bits and of the next, rule out the rest with no sorting.
        bits = min(max(len(prints).bit_length() + 5, 14), _MAX_FILTER_BITS)
        first, second = _table(prints, 1, bits), _table(prints, 2, bits)
        found = [np.empty(0, np.int64)]
        for start in range(0, len(own), _FILTER_ROWS):
            likely = start + np.flatnonzero(first.take(_field(own[start : start + _FILTER_ROWS], 1, bits)))
            found.append(likely[second.take(_field(own[likely], 2, bits))])
        return np.concatenate(found)

    def _raw_labels(self, rising: Ints) -> list[bytes]:
        lengths, raws = self._nodes[1].lengths, list[bytes]()
        for batch, lines, starts in self._batches(rising):
            raws += Buffer(lines, self.name).pieces(starts, starts + lengths[batch], "a label")
        return raws

    def _batches(self, rising: Ints) -> Iterator[tuple[Ints, bytes, Ints]]:
        """Yield runs of nodes, each with the part of the log that has their labels, and the offsets there."""
        text, nodes = self._nodes
        starts = nodes.starts[rising].astype(np.int64)
        is_far = np.diff(starts, prepend=0) > _LONGEST_GAP
        cuts = np.flatnonzero(is_far | np.diff(starts // _BATCH_BYTES, prepend=-1).astype(np.bool_)).tolist()
        for first, stop in pairwise([*cuts, len(rising)]):
            offsets = starts[first:stop] - starts[first]
            size = offsets.item(-1) + nodes.lengths.item(rising[stop - 1]) + WORD
            yield rising[first:stop], text.peek(starts.item(first), size), offsets

    @property
    def sources(self) -> Ints:
        """For each link, the node that needs the other."""
        return self._links[1].sources

    @property
    def targets(self) -> Ints:
        return self._links[1].targets

    @property
    def kinds(self) -> Ints:
        """For each link, its `LinkKind`."""
        return self._links[1].kinds

    def reason(self, link: int) -> str:
        text, links = self._links
        return _reason(text, links.reason_starts.item(link))

    @cached_property
    def graph(self) -> Graph:
        """The links as edges, under the same numbers."""
        return Graph(self.sources, self.targets, self.node_count)

    @property
    @stored
    def incoming(self) -> Groups:
        """The links into each node."""
        return Groups(self.targets, self.node_count, np.int32)

    @cached_property
    @stored
    def conditional(self) -> Bools:
        """For each node, whether it only stands for two others that are needed together."""
        return self.graph.mask(self.targets[self.kinds == LinkKind.PRIMARY])

    @cached_property
    @stored
    def roots(self) -> Ints:
        """The nodes that nothing needs. Each one's label is the compiler's reason for starting there."""
        return np.flatnonzero(~self.graph.mask(self.targets))

    @cached_property
    @stored
    def is_full(self) -> bool:
        """Whether the log has every edge. An ordinary one has only the first reason for each node."""
        reasons = np.count_nonzero(~self.conditional[self.targets])
        return bool(reasons > self.node_count - len(self.roots) - np.count_nonzero(self.conditional))


def _reason(text: Buffer, start: int) -> str:
    reason, end, _ = text.peek(start, _USUAL_REASON).partition(b'"')
    return _decode(reason if end else text.peek(start, next_place(text, b'"', start) - start))


def label_fingerprints(labels: Sequence[str]) -> Words:
    parts = (
        _encode_all(labels[start : start + _BATCH_ROWS]) for start in range(0, len(labels) or 1, _BATCH_ROWS)
    )
    return np.concatenate(list(map(_fingerprints, parts)))


def _fingerprints(raws: Sequence[bytes]) -> Words:
    parts = []
    for start in range(0, len(raws) or 1, _BATCH_ROWS):
        some = raws[start : start + _BATCH_ROWS]
        bounds = np.append([0], np.fromiter(map(len, some), np.int64, len(some)).cumsum())
        parts.append(
            fingerprints(np.frombuffer(b"".join([*some, bytes(WORD)]), np.uint8), bounds[:-1], bounds[1:])
        )
    return np.concatenate(parts)


def _encode_all(labels: Sequence[str]) -> list[bytes]:
    """Return labels as the compiler would write them."""
    raws: list[bytes] = []
    for start in range(0, len(labels), _BATCH_ROWS):
        some = list(labels[start : start + _BATCH_ROWS])
        found = _encode("\0".join(some)).split(b"\0")
        raws += found if len(found) == len(some) else map(_encode, some)
    return raws


def _encode(label: str) -> bytes:
    return escape(label).encode("utf-8", "replace")


def _decode(raw: bytes) -> str:
    return unescape(str(raw, "utf-8", "replace"))


def _field(prints: Words, number: int, bits: int) -> Ints:
    """Return the first or the second run of bits of each fingerprint, from the top."""
    field = (prints >> np.uint64(64 - number * bits)).view(np.int64)
    return field if number == 1 else field & (1 << bits) - 1


def _table(prints: Words, number: int, bits: int) -> Bools:
    return flags(_field(prints, number, bits), 1 << bits)
