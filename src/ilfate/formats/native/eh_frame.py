"""`.eh_frame`: the range and language-specific data of each function (Linux Standard Base, section 10.6)."""

import struct

import numpy as np

from ilfate.base.arrays import Ints
from ilfate.base.buffer import Buffer
from ilfate.formats.columns import gather
from ilfate.formats.native.extents import UnwindEntries
from ilfate.formats.native.leb128 import unsigned_leb
from ilfate.formats.native.sections import within

_WHAT = "the unwind table"
_FORMS = {0x00: "<i8", 0x03: "<u4", 0x04: "<i8", 0x0B: "<i4", 0x0C: "<i8"}
_PC_RELATIVE = 0x10


def read_eh_frame(data: Buffer, address: int, code: range) -> UnwindEntries:
    """Return the entries, of the table at `address`, that start in `code` and have language-specific data."""
    records = _records(data)
    back = gather(data, records + 4, "<u4", _WHAT)
    descriptions, parents = records[back != 0], (records + 4 - back)[back != 0]
    order = np.argsort(parents, kind="stable")
    commons, firsts = np.unique(parents[order], return_index=True)
    columns = [np.zeros((3, 0), np.int64)]
    for common, group in zip(commons.tolist(), np.split(descriptions[order], firsts[1:]), strict=False):
        encodings = _encodings(data, common)
        if "L" in encodings:
            code_form = encodings.get("R", 0)
            width = _width(data, code_form)
            starts = _pointers(data, address, group + 8, code_form)
            sizes = _pointers(data, address, group + 8 + width, code_form & 0x0F)
            # The one byte between is the length of the augmentation data.
            flags = _pointers(data, address, group + 9 + 2 * width, encodings["L"])
            columns.append(np.stack((starts, starts + sizes, flags))[:, within(starts, code)])
    return UnwindEntries(*np.concatenate(columns, axis=1))


def _records(data: Buffer) -> Ints:
    offsets = []
    offset, end, view = 0, len(data) - 4, data.view
    length_at = struct.Struct("<I").unpack_from
    while offset < end and (length := length_at(view, offset)[0]):
        offsets.append(offset)
        offset += 4 + length
    data.check(0, offset, _WHAT)
    return np.array(offsets, np.int64)


def _encodings(data: Buffer, offset: int) -> dict[str, int]:
    """Return the pointer encoding for each letter of a common entry's augmentation string."""
    entry = data.window(offset + 8, min(data.uint(offset, 4, _WHAT) - 4, 256), _WHAT)
    letters = entry.cstring(1, _WHAT)
    if not letters.startswith("z"):
        return {}
    encodings = {}
    with data.reading(_WHAT):
        position = len(letters) + 2
        for _ in ("code alignment", "data alignment", "return register", "augmentation length"):
            position = unsigned_leb(entry.view, position)[1]
        for letter in letters:
            if letter in "LPR":
                encodings[letter] = entry.view[position]
                position += 1 + (_width(data, encodings[letter]) if letter == "P" else 0)
    return encodings


def _width(data: Buffer, encoding: int) -> int:
    if encoding & 0x0F not in _FORMS:
        raise data.damaged(f"{_WHAT} has an unknown pointer encoding")
    return np.dtype(_FORMS[encoding & 0x0F]).itemsize


def _pointers(data: Buffer, address: int, offsets: Ints, encoding: int) -> Ints:
    _width(data, encoding)
    values = gather(data, offsets, _FORMS[encoding & 0x0F], _WHAT)
    return values + offsets + address if encoding & _PC_RELATIVE else values
