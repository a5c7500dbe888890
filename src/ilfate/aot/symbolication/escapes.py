"""Seeing through JSON strings, in which structured logs keep whole stack traces."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass

# An unclosed string runs to the end of the line: a collector may have cut it short.
_STRING = re.compile(r'"((?:[^"\\]++|\\.?)*+)("|\Z)', re.DOTALL)
_ESCAPE = re.compile(
    r'\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt]'
)
_LINE = re.compile(r"[^\r\n]+")

# Docker's JSON around an application's JSON makes two.
_MAX_DEPTH = 4


@dataclass(frozen=True, slots=True)
class Piece:
    """Unescaped text without a line break. `source` maps its offsets to those of the log's line."""

    text: str
    source: Callable[[int], int]
    depth: int


def pieces(text: str, source: Callable[[int], int] = int, depth: int = 0) -> Iterator[Piece]:
    """Yield the parts of a line that lie between its strings, and the lines inside each string."""
    for line in _LINE.finditer(text):
        position = line.start()
        for string in _STRING.finditer(text, position, line.end()) if depth < _MAX_DEPTH else ():
            if string[2] or "\\n" in string[1]:
                yield Piece(text[position : string.start()], _shifted(source, position), depth)
                yield from pieces(*_unescape(string[1], _shifted(source, string.start(1))), depth + 1)
                position = string.end()
        yield Piece(text[position : line.end()], _shifted(source, position), depth)


def escape(text: str, depth: int) -> str:
    """Return `text` as it must be written inside `depth` strings."""
    for _ in range(depth):
        text = json.dumps(text)[1:-1]
    return text


def _shifted(source: Callable[[int], int], start: int) -> Callable[[int], int]:
    return lambda offset: source(start + offset)


def _unescape(text: str, source: Callable[[int], int]) -> tuple[str, Callable[[int], int]]:
    places: list[int] = []
    saved = [0]

    def decode(found: re.Match[str]) -> str:
        places.append(found.start() - saved[-1])
        saved.append(saved[-1] + len(found[0]) - 1)
        return str(json.loads(f'"{found[0]}"'))

    return _ESCAPE.sub(decode, text), lambda offset: source(offset + saved[bisect_left(places, offset)])
