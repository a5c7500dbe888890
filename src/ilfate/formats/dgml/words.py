"""Text handled eight bytes at a time, at many offsets at once."""

import numpy as np

from ilfate.base.arrays import Bools, Bytes, Ints, Records, Words

WORD = 8
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(WORD + 1)], dtype=np.uint64)
_EACH_BYTE = 0x0101010101010101


def words_at(data: Bytes, offsets: Ints, count: int) -> Words:
    """Return a row of `count` little-endian words from each offset. A row costs no more than a word."""
    width = count * WORD
    rows: Records = np.ndarray((max(len(data) - width + 1, 0),), f"V{width}", data.data, 0, (1,))
    return rows[offsets].view("<u8").reshape(-1, count)


def begin_with(words: Words, text: bytes) -> Bools:
    """Return which words begin with `text`, or with its first eight bytes."""
    begun = words if len(text) >= WORD else words & _LOW_BYTES[len(text)]
    matches: Bools = begun == int.from_bytes(text[:WORD], "little")
    return matches


def text_at(data: Bytes, offsets: Ints, text: bytes) -> Bools:
    """Return at which of the offsets `text` stands."""
    skips = range(0, len(text), WORD)
    rows = words_at(data, offsets, len(skips))
    matches: Bools = np.all([begin_with(rows[:, skip // WORD], text[skip:]) for skip in skips], axis=0)
    return matches


def sparse_places(data: Bytes, byte: int) -> Ints:
    """Return the offsets at which a byte stands; of several within one word, only the first."""
    flags = np.empty(-(-len(data) // WORD), "<u8")
    flags[-1:] = 0
    np.equal(data, byte, out=flags.view(np.bool_)[: len(data)])
    words = np.flatnonzero(flags != 0)
    return words * WORD + _clear_bytes(flags[words])


def _clear_bytes(words: Words) -> Bytes:
    """Return how many zero bytes each word begins with."""
    counts: Bytes = np.bitwise_count(~words & words - np.uint64(1)) >> np.uint8(3)
    return counts


def leading_numbers(words: Words) -> tuple[Ints, Ints]:
    """Return the decimal number with which each word begins, and the count of its digits."""
    digits = words ^ np.uint64(0x30 * _EACH_BYTE)
    counts = _clear_bytes((digits | digits + np.uint64(0x76 * _EACH_BYTE)) & np.uint64(0x80 * _EACH_BYTE))
    digits <<= (WORD - counts) << 3
    # Join neighbours into numbers of two digits, then four, then eight.
    for bits, mask in ((8, 0x00FF00FF00FF00FF), (16, 0x0000FFFF0000FFFF), (32, 0xFFFFFFFF)):
        digits *= np.uint64((10 ** (bits // 8) << bits) + 1)
        digits >>= np.uint64(bits)
        digits &= np.uint64(mask)
    return digits.astype(np.int32), np.maximum(counts, 1).astype(np.int64)


def fingerprints(data: Bytes, starts: Ints, ends: Ints) -> Words:
    """Return a word for each range that depends on its bytes alone. Different bytes may share one.

    Eight bytes of `data` must follow the last range.
    """
    aligned = data[: len(data) // WORD * WORD].view("<u8")
    running = np.bitwise_xor.accumulate(aligned)

    def before(offsets: Ints) -> Words:
        folded: Words = running[offsets >> 3] ^ aligned[offsets >> 3] & ~_LOW_BYTES[offsets & 7]
        return folded

    folded, turn = before(starts) ^ before(ends), ((starts & 7) << 3).astype(np.uint64)
    turned = folded >> turn | folded << (np.uint64(64) - turn)
    # Lookups index by the top bits. The shift and the odd multipliers spread every byte over those.
    lengths = (ends - starts).astype(np.uint64) * np.uint64(0xD6E8FEB86659FD93)
    mixed: Words = ((turned ^ turned >> np.uint64(29)) + lengths).view(np.uint64)
    return mixed * np.uint64(0x9E3779B97F4A7C15)
