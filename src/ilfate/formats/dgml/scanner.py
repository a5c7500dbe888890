"""Find every label and link of a log in the compiler's own layout, a chunk at a time."""

import codecs
from bisect import bisect_left
from collections.abc import Callable
from pathlib import PurePath
from typing import NamedTuple, TypeAlias

import numpy as np

from ilfate.base.arrays import Bools, Bytes, Ints, Records, Words
from ilfate.base.buffer import Buffer
from ilfate.base.progress import progress
from ilfate.formats.dgml import layout
from ilfate.formats.dgml.layout import LinkKind
from ilfate.formats.dgml.words import (
    WORD,
    begin_with,
    fingerprints,
    leading_numbers,
    sparse_places,
    text_at,
    words_at,
)

_CHUNK_BYTES = 3 << 20
_THREADS = 2
_THREADED_CHUNKS = 8
_GLANCE_BYTES = 4096
# Words are read from a little before a line to a little after it.
_MARGIN = 3 * WORD
# Real lines are longer on average, and room that is never written costs nothing.
_SHORT_NODE, _SHORT_LINK = 150, 75

_CONSTRUCTED = layout.CONSTRUCTED.encode()

_Columns: TypeAlias = tuple[Records, ...]


class OtherLayoutError(Exception):
    """The text is not as the compiler writes it. It may still be a sound graph."""


class Nodes(NamedTuple):
    starts: Ints
    """The offset of each label in the log."""
    lengths: Ints
    heads: Words
    """The eight bytes from the start of each label."""
    fingerprints: Words
    constructed: Bools
    """Whether the label ends as that of a type with objects does."""


class Links(NamedTuple):
    sources: Ints
    targets: Ints
    kinds: Ints
    reason_starts: Ints


class PlainLinks(NamedTuple):
    """Those of a graph without conditions, such as ILLink's, which has few distinct reasons."""

    sources: Ints
    targets: Ints
    reasons: Words
    """Their fingerprints."""
    reason_starts: Ints


def _require(condition: bool | np.bool_) -> None:
    if not condition:
        raise OtherLayoutError


def next_place(buffer: Buffer, text: bytes, offset: int) -> int:
    """Return where a text next stands, or else the end. Unlike `Buffer.find`, this keeps nothing."""
    for start in range(offset, len(buffer), _GLANCE_BYTES):
        if (found := buffer.peek(start, _GLANCE_BYTES + len(text)).find(text)) >= 0:
            return start + found
    return len(buffer)


class Scanner:
    """The compiler escapes `>` in an attribute, so each one ends a line; the rest lies at known distances."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        skip = len(codecs.BOM_UTF8) if buffer.startswith(codecs.BOM_UTF8) else 0
        self._newline = "\r\n" if b"\r\n" in buffer.peek(0, 64) else "\n"
        self._nodes_start = self._past(skip, layout.HEADER)
        tail = max(len(buffer) - _GLANCE_BYTES, 0)
        if next_place(self.buffer, layout.FOOTER.encode(), tail) == len(buffer):
            raise buffer.damaged("the graph has no end")
        self._links_end = links_end = next_place(self.buffer, self._bytes(layout.LINKS_END), tail)
        _require(links_end < len(buffer))
        # The first tag that is no node closes the nodes; one space stands before it.
        after_nodes = bisect_left(range(links_end), True, self._nodes_start, key=self._nodes_are_over)
        self._nodes_end = next_place(self.buffer, b"<", after_nodes) - 1
        self._links_start = self._past(self._nodes_end, layout.MIDDLE)

    def nodes(self) -> Nodes:
        ids, *columns = self._scan(self._nodes_start, self._nodes_end, _Chunk.nodes, _SHORT_NODE)
        _require(np.array_equal(ids, np.arange(len(ids), dtype=ids.dtype)))
        return Nodes(*columns)

    def links(self) -> Links:
        return Links(*self._scan(self._links_start, self._links_end, _Chunk.links, _SHORT_LINK))

    def plain_links(self) -> PlainLinks:
        return PlainLinks(*self._scan(self._links_start, self._links_end, _Chunk.plain_links, _SHORT_LINK))

    def _bytes(self, text: str) -> bytes:
        return text.replace("\n", self._newline).encode()

    def _past(self, offset: int, text: str) -> int:
        expected = self._bytes(text)
        _require(self.buffer.peek(offset, len(expected)) == expected)
        return offset + len(expected)

    def _nodes_are_over(self, offset: int) -> bool:
        return self.buffer.peek(next_place(self.buffer, b"<", offset), 6) != b"<Node "

    def _scan(
        self, start: int, end: int, read: Callable[["_Chunk"], _Columns], short_line: int
    ) -> list[Records]:
        """Return the columns of some lines. A chunk of them fits the processor's cache."""
        from concurrent.futures import ThreadPoolExecutor

        cuts = [start]
        while cuts[-1] < end or len(cuts) < 2:
            cuts.append(min(next_place(self.buffer, b"\n", cuts[-1] + _CHUNK_BYTES) + 1, end))

        def read_chunk(first: int, last: int) -> _Columns:
            try:
                return read(_Chunk(self.buffer, first, last, self._bytes('" />\n')))
            except IndexError as error:
                raise OtherLayoutError from error

        columns: list[Records] = []
        count = 0
        title = f"Reading {PurePath(self.buffer.name).name}"
        with progress(title, len(cuts) - 1) as advance, ThreadPoolExecutor(_THREADS) as pool:
            each = map if len(cuts) < _THREADED_CHUNKS else pool.map
            for pieces in each(read_chunk, cuts[:-1], cuts[1:]):
                # The columns grow in place, so that none is ever held twice.
                columns = columns or [np.empty((end - start) // short_line, piece.dtype) for piece in pieces]
                filled, count = count, count + len(pieces[0])
                for column, piece in zip(columns, pieces, strict=True):
                    if count > len(column):
                        column.resize(count + count // 8, refcheck=False)
                    column[filled:count] = piece
                advance(1)
        return [column[:count] for column in columns]


class _Chunk:
    """Whole lines. Offsets count from `_base` of the file, until they are returned."""

    def __init__(self, buffer: Buffer, start: int, end: int, closing: bytes) -> None:
        self._base, self._offsets = start - _MARGIN, np.uint32 if len(buffer) < 1 << 32 else np.int64
        self._data: Bytes = np.frombuffer(buffer.peek(self._base, end - self._base + _MARGIN), np.uint8)
        text = self._data[_MARGIN : end - self._base]
        self._last_quotes = sparse_places(text, ord(">")) + (_MARGIN - closing.index(b">"))
        bounds = np.append([_MARGIN], self._last_quotes + len(closing))
        tails = words_at(self._data, self._last_quotes - WORD, 2)
        _require(bounds[-1] == end - self._base and begin_with(tails[:, 1], closing).all())
        self._lines, self._last_words = bounds[:-1], tails[:, 0]
        self._quotes = int(np.count_nonzero(text == ord('"')))

    def nodes(self) -> _Columns:
        """Return the Ids, and then the columns of `Nodes`."""
        ends = self._last_quotes
        ids, after = self._number_after(self._lines, b'  <Node Id="')
        starts, heads = self._after(after, b'" Label="')
        _require(self._quotes == 4 * len(ends) and (starts <= ends).all())
        prints = fingerprints(self._data, starts, ends)
        constructed = begin_with(self._last_words, _CONSTRUCTED[-WORD:])
        constructed[constructed] = text_at(self._data, ends[constructed] - len(_CONSTRUCTED), _CONSTRUCTED)
        lengths = (ends - starts).astype(np.int32)
        return ids, *Nodes(self._in_file(starts), lengths, heads.copy(), prints, constructed)

    def _link_starts(self) -> tuple[Ints, Ints, Ints, Words]:
        sources, after = self._number_after(self._lines, b'  <Link Source="')
        targets, after = self._number_after(after, b'" Target="')
        return sources, targets, *self._after(after, b'" Reason="')

    def plain_links(self) -> _Columns:
        sources, targets, reasons, _ = self._link_starts()
        has_stroke = begin_with(self._last_words, f'"{layout.ORDINARY_STROKE}'.encode())
        ends = self._last_quotes - has_stroke * len(f' Stroke="{layout.ORDINARY_STROKE}"')
        _require(self._quotes == 6 * len(ends) + 2 * int(has_stroke.sum()) and (reasons <= ends).all())
        return sources, targets, fingerprints(self._data, reasons, ends), self._in_file(reasons)

    def links(self) -> _Columns:
        sources, targets, reasons, heads = self._link_starts()
        kinds = np.full(len(reasons), -1, dtype=np.int8)
        for stroke, kind in (
            (layout.ORDINARY_STROKE, LinkKind.ORDINARY),
            (layout.CONDITION_STROKE, LinkKind.PRIMARY),
            (layout.CONDITIONAL_STROKE, LinkKind.CONDITIONAL),
        ):
            kinds[begin_with(self._last_words, f'"{stroke}'.encode())] = kind
        kinds[(kinds == LinkKind.PRIMARY) & begin_with(heads, b"Secondary")] = LinkKind.SECONDARY
        roots = reasons == self._last_quotes
        kinds[roots] = LinkKind.ROOT
        _require(self._quotes == 8 * len(kinds) - 2 * int(np.count_nonzero(roots)) and (kinds >= 0).all())
        return Links(sources, targets, kinds, self._in_file(reasons))

    def _in_file(self, offsets: Ints) -> Records:
        return (offsets + self._base).astype(self._offsets)

    def _after(self, offsets: Ints, text: bytes) -> tuple[Ints, Words]:
        """Require a text of one to two words at each offset. Return where it ends, and the word there."""
        ends = offsets + len(text)
        rows = words_at(self._data, ends - 2 * WORD, 3)
        _require(begin_with(rows[:, 1], text[-WORD:]).all())
        firsts = rows[:, 0] >> np.uint64(8 * (2 * WORD - len(text)))
        _require((firsts == int.from_bytes(text[:-WORD], "little")).all())
        return ends, rows[:, 2]

    def _number_after(self, offsets: Ints, text: bytes) -> tuple[Ints, Ints]:
        starts, words = self._after(offsets, text)
        numbers, digits = leading_numbers(words)
        return numbers, starts + digits
