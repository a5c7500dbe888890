"""Find every label and link of a log in the compiler's own layout, leaving text as offsets."""

import codecs
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import PurePath
from typing import NamedTuple, TypeVar

import numpy as np

from ilfate.base.arrays import Ints, Records
from ilfate.base.buffer import Buffer
from ilfate.base.progress import progress
from ilfate.formats.dgml import layout
from ilfate.formats.dgml.layout import LinkKind
from ilfate.formats.dgml.words import (
    WORD,
    Words,
    begin_with,
    fingerprints,
    leading_numbers,
    sparse_places,
    words_at,
)

_CHUNK_BYTES = 2 << 20
_THREADS = 2
_THREADED_CHUNKS = 8
_RELEASE_CHUNKS = 16
_TAIL_BYTES = 4096
# Real lines are longer on average, and room that is never written costs nothing.
_SHORT_NODE, _SHORT_LINK = 150, 75

_T = TypeVar("_T")
_Columns = TypeVar("_Columns", "Nodes", "Links")


class OtherLayoutError(Exception):
    """The text is not as the compiler writes it. It may still be a sound graph."""


class Nodes(NamedTuple):
    starts: Ints
    lengths: Ints
    heads: Words
    """The eight bytes from the start of each label."""
    fingerprints: Words


class Links(NamedTuple):
    sources: Ints
    targets: Ints
    kinds: Ints
    reason_starts: Ints


def _require(condition: bool | np.bool_) -> None:
    if not condition:
        raise OtherLayoutError


class Scanner:
    """The compiler escapes `>` in an attribute, so each one ends a line; the rest lies at known distances."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        skip = len(codecs.BOM_UTF8) if buffer.startswith(codecs.BOM_UTF8) else 0
        self._newline = "\n" if buffer.find(b"\r\n", 0, 64) is None else "\r\n"
        self._nodes_start = self._past(skip, layout.HEADER)
        tail = max(len(buffer) - _TAIL_BYTES, 0)
        if buffer.find(layout.FOOTER.encode(), tail) is None:
            raise buffer.damaged("the graph has no end")
        links_end = buffer.find(self._bytes(layout.LINKS_END), tail)
        if links_end is None:
            raise OtherLayoutError
        self._links_end = links_end
        # The first tag that is no node closes the nodes; one space stands before it.
        after_nodes = bisect_left(range(links_end), True, self._nodes_start, key=self._nodes_are_over)
        self._nodes_end = self._next_tag(after_nodes) - 1
        self._links_start = self._past(self._nodes_end, layout.MIDDLE)
        buffer.release()

    def nodes(self) -> Nodes:
        chunks = self._numbered(self._scan(self._nodes_start, self._nodes_end, self._nodes_in))
        return _joined(chunks, (self._nodes_end - self._nodes_start) // _SHORT_NODE)

    def links(self) -> Links:
        chunks = self._scan(self._links_start, self._links_end, self._links_in)
        return _joined(chunks, (self._links_end - self._links_start) // _SHORT_LINK)

    def _numbered(self, chunks: Iterator[tuple[Ints, Nodes]]) -> Iterator[Nodes]:
        count = 0
        for ids, nodes in chunks:
            _require(np.array_equal(ids, np.arange(count, count + len(ids))))
            count += len(ids)
            yield nodes

    def _bytes(self, text: str) -> bytes:
        return text.replace("\n", self._newline).encode()

    def _past(self, offset: int, text: str) -> int:
        expected = self._bytes(text)
        _require(self.buffer.view[offset : offset + len(expected)] == expected)
        return offset + len(expected)

    def _next_tag(self, offset: int) -> int:
        found = self.buffer.find(b"<", offset)
        return len(self.buffer) if found is None else found

    def _nodes_are_over(self, offset: int) -> bool:
        tag = self._next_tag(offset)
        return bytes(self.buffer.view[tag : tag + 6]) != b"<Node "

    def _scan(self, start: int, end: int, read: Callable[[int, int], _T]) -> Iterator[_T]:
        """Yield the columns of each chunk of whole lines. A chunk fits the processor's cache."""
        from concurrent.futures import ThreadPoolExecutor

        cuts = [start]
        while cuts[-1] < end or len(cuts) < 2:
            newline = self.buffer.find(b"\n", cuts[-1] + _CHUNK_BYTES, end)
            cuts.append(end if newline is None else newline + 1)
            if len(cuts) % _RELEASE_CHUNKS == 0:
                self.buffer.release()

        def read_chunk(first: int, last: int) -> _T:
            try:
                return read(first, last)
            except IndexError as error:
                raise OtherLayoutError from error
            finally:
                self.buffer.release(first, last - first)

        title = f"Reading {PurePath(self.buffer.name).name}"
        with progress(title, len(cuts) - 1) as advance, ThreadPoolExecutor(_THREADS) as pool:
            for chunk in (map if len(cuts) < _THREADED_CHUNKS else pool.map)(read_chunk, cuts[:-1], cuts[1:]):
                yield chunk
                advance(1)
        self.buffer.release()

    def _lines(self, start: int, end: int) -> tuple[Ints, Ints, Words, int]:
        """Return each line's start, its last quote and the word before that, and the number of quotes."""
        data = self.buffer.octets
        chunk, closing = data[start:end], self._bytes('" />\n')
        ends = sparse_places(chunk, ord(">")) + (start - closing.index(b">"))
        bounds = np.append(start, ends + len(closing))
        tails = words_at(data, ends - WORD, 2)
        _require(bounds[-1] == end and begin_with(tails[:, 1], closing).all())
        return bounds[:-1], ends, tails[:, 0], int(np.count_nonzero(chunk == ord('"')))

    def _after(self, offsets: Ints, text: bytes) -> tuple[Ints, Words]:
        """Require a text of one to two words at each offset. Return where it ends, and the word there."""
        ends = offsets + len(text)
        rows = words_at(self.buffer.octets, ends - 2 * WORD, 3)
        _require(begin_with(rows[:, 1], text[-WORD:]).all())
        _require(
            (
                rows[:, 0] >> np.uint64(8 * (2 * WORD - len(text))) == int.from_bytes(text[:-WORD], "little")
            ).all()
        )
        return ends, rows[:, 2]

    def _number_after(self, offsets: Ints, text: bytes) -> tuple[Ints, Ints]:
        starts, words = self._after(offsets, text)
        numbers, digits = leading_numbers(words)
        return numbers, starts + digits

    def _nodes_in(self, start: int, end: int) -> tuple[Ints, Nodes]:
        lines, ends, _, quotes = self._lines(start, end)
        ids, after = self._number_after(lines, b'  <Node Id="')
        starts, heads = self._after(after, b'" Label="')
        _require(quotes == 4 * len(lines) and (starts <= ends).all())
        # numpy would copy words that are not aligned.
        base = start - start % WORD
        prints = fingerprints(self.buffer.octets[base : end + WORD], starts - base, ends - base)
        return ids, Nodes(starts, (ends - starts).astype(np.int32), heads.copy(), prints)

    def _links_in(self, start: int, end: int) -> Links:
        lines, ends, strokes, quotes = self._lines(start, end)
        sources, after = self._number_after(lines, b'  <Link Source="')
        targets, after = self._number_after(after, b'" Target="')
        reasons, heads = self._after(after, b'" Reason="')
        kinds = np.full(len(lines), -1, dtype=np.int8)
        for stroke, kind in (
            (layout.ORDINARY_STROKE, LinkKind.ORDINARY),
            (layout.CONDITION_STROKE, LinkKind.PRIMARY),
            (layout.CONDITIONAL_STROKE, LinkKind.CONDITIONAL),
        ):
            kinds[begin_with(strokes, f'"{stroke}'.encode())] = kind
        kinds[(kinds == LinkKind.PRIMARY) & begin_with(heads, b"Secondary")] = LinkKind.SECONDARY
        roots = reasons == ends
        kinds[roots] = LinkKind.ROOT
        _require(quotes == 8 * len(lines) - 2 * int(np.count_nonzero(roots)) and (kinds >= 0).all())
        return Links(sources, targets, kinds, reasons)


def _joined(chunks: Iterator[_Columns], capacity: int) -> _Columns:
    """Join columns as they arrive. They grow in place, so none is ever held twice."""
    first = next(chunks)
    columns: list[Records] = [np.empty(capacity, piece.dtype) for piece in first]
    count = 0
    for chunk in chain([first], chunks):
        start, count = count, count + len(chunk[0])
        for column, piece in zip(columns, chunk, strict=True):
            if count > len(column):
                column.resize(count + count // 8, refcheck=False)
            column[start:count] = piece
    return type(first)(*(column[:count] for column in columns))
