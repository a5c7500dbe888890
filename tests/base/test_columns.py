"""Operations on whole columns, against plain loops."""

import random

import numpy as np
import pytest

from ilfate.base import arrays
from ilfate.base.arrays import NONE, Groups, distinct, picked, places_of
from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.base.texts import Texts
from ilfate.formats import columns


@pytest.fixture(params=range(15))
def generator(request):
    return random.Random(request.param)


def numbers(generator, values):
    return np.array(generator.choices(values, k=generator.choice((0, 1, 100))), np.int64)


def test_distinct_values_and_groups(generator):
    keys = numbers(generator, range(generator.choice((NONE, 0)), 6))
    assert distinct(keys).tolist() == sorted(set(keys.tolist()))
    groups = Groups(keys, 7)
    for key in range(7):
        assert groups[key].tolist() == [row for row, own in enumerate(keys) if own == key]


def test_picking_keeps_items_that_are_sequences_whole(generator):
    items, rows = [("a", "b"), ("c", "d"), None, [1]], numbers(generator, range(4))
    assert picked(items, rows) == [items[row] for row in rows]


def test_places_across_blocks(generator, monkeypatch):
    monkeypatch.setattr(arrays, "_BLOCK", 7)
    data = numbers(generator, range(3)).astype(np.uint8)
    assert places_of(data, 1).tolist() == [place for place, byte in enumerate(data) if byte == 1]


def test_strings_that_share_their_tails(generator):
    table = bytes(generator.choices(b"ab\xc3\xa9\0", k=50)) + b"\0"
    window = Buffer(b"head" + table + b"tail\0", "x").window(4, len(table), "the table")
    offsets = numbers(generator, range(len(table)))
    expected = [table[offset:].partition(b"\0")[0].decode("utf-8", "replace") for offset in offsets]
    assert window.cstrings(offsets, "a name") == expected
    for texts in (Texts.in_table(window, offsets), Texts.of(expected)):
        assert list(texts) == [texts[row] for row in range(len(texts))] == expected
        assert list(texts[np.arange(len(texts))[::-1]]) == expected[::-1]
        assert list(texts.without("a")) == [text.removeprefix("a") for text in expected]
    for outside in (-1, len(table)):
        with pytest.raises(InputError, match="a name"):
            window.cstrings(np.append(offsets, outside), "a name")


def test_following_records_across_chunks(generator, monkeypatch):
    monkeypatch.setattr(columns, "_CHUNK", generator.choice((1, 16, 1000)))
    lengths = numbers(generator, (1, 1, 2, 5, 20))
    expected, offset = [], 3
    while offset < len(lengths):
        expected.append(offset)
        offset += lengths[offset]
    assert columns.follow(lambda start, end: lengths[start:end], 3, len(lengths)).tolist() == expected
