"""The formats for programs: JSON and CSV."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice

import msgspec

from ilfate.base.text import printable
from ilfate.render.document import Cell, Kind, Styled, Table

_BATCH = 500
_FORMULA_STARTS = ("=", "+", "-", "@")
_NOT_ASCII = re.compile(r"[^\x00-\x7e]+")


def json_chunks(fields: Iterable[tuple[str, object]]) -> Iterator[str]:
    """Yield a JSON document in pieces, with one line for each field and for each item of an array."""
    separator = "{\n"
    for key, value in fields:
        yield f'{separator}  "{key}": '
        separator = ",\n"
        if not isinstance(value, Iterator | list | tuple):
            yield _lines([value])
            continue
        items, opening = iter(value), "[\n    "
        while batch := list(islice(items, _BATCH)):
            yield opening + _lines(batch)
            opening = ",\n    "
        yield "[]" if opening.startswith("[") else "\n  ]"
    yield "\n}\n"


def _lines(values: list[object]) -> str:
    """Escape all but ASCII, so that no console encoding can garble it and no name can steer a terminal."""
    try:
        text = msgspec.json.Encoder().encode_lines(values).decode()[:-1].replace("\n", ",\n    ")
    except UnicodeEncodeError:
        # A path that is not UTF-8 holds lone surrogates, which only the slower encoder can write.
        text = ",\n    ".join(map(json.dumps, msgspec.to_builtins(values)))
    return text if text.isascii() and "\x7f" not in text else _NOT_ASCII.sub(_escapes, text)


def _escapes(found: re.Match[str]) -> str:
    return "".join(f"\\u{unit}" for unit in found[0].encode("utf-16-be").hex(" ", 2).split())


def csv_chunks(table: Table) -> Iterator[str]:
    """Yield a table as CSV in pieces."""
    shown = [index for index, column in enumerate(table.columns) if column.kind is not Kind.BAR]
    rows = ([_csv_cell(row[index]) for index in shown] for row in table.rows)
    batch: list[list[Cell]] = [[table.columns[index].title for index in shown]]
    while batch:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(batch)
        yield text.getvalue()
        batch = list(islice(rows, _BATCH))


def _csv_cell(cell: Cell) -> Cell:
    if not isinstance(cell, str | Styled):
        return cell
    text = printable(cell if isinstance(cell, str) else cell.text)
    # A spreadsheet would run it as a formula; the apostrophe marks it as text.
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
