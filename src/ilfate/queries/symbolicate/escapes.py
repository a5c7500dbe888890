"""Seeing through JSON strings and XML text, in which structured logs keep whole stack traces."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache
from typing import TypeAlias

from msgspec import Struct

Escapes: TypeAlias = tuple[Callable[[str], str], ...]
"""How to write text at some place of a log: each of these in turn."""

regex: Callable[[str], re.Pattern[str]] = cache(re.compile)
"""A log meets few of the patterns, and compiling them all would take longer than reading it."""

# An unclosed string runs to the end of the line: a collector may have cut it short.
_STRING = r'(?s)"((?:[^"\\]++|\\.?)*+)("|\Z)'
_ESCAPE = r'\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt]'
_LINE = r"[^\r\n]+"

_NAME = r"[A-Za-z][\w:.-]*+"
_ENTITY = r"&(?:lt|gt|amp|quot|apos|#\d{1,7}|#x[0-9a-fA-F]{1,6});"
# Tags and the start of an attribute's value end a piece. `!<BaseAddress>` and `.<Main>` are no tags.
_MARKUP = rf'{_ENTITY}|(?:</|(?<![!.])<){_NAME}>?|="'
_OPENING = (
    rf"[\s\ufeff]*+(?P<prolog>(?:<[?!][^<>]*+>\s*+)*+)"
    rf"(?:<(?P<name>{_NAME})(?:(?P<sure>\s++{_NAME}=|>\s*+at )|>(?![$.(]|\w__)|\s*+\Z))?"
)
_CDATA = r"(<!\[CDATA\[|\]\]>)"

# Docker's JSON around an application's JSON makes two.
_MAX_DEPTH = 4


class Piece(Struct, frozen=True):
    """Unescaped text without a line break. `source` maps its offsets to those of the log's line."""

    text: str
    source: Callable[[int], int] = int
    escapes: Escapes = ()


class XmlTracker:
    """Knows which lines are XML or HTML: a frame's name must be escaped there even if the frame was not."""

    def __init__(self) -> None:
        self._at_start = True
        self._closing_tag = ""
        self._in_cdata = False

    def holds(self, line: str) -> bool:
        """Return whether the log's next line is markup. If so, `pieces` must be given it."""
        if (
            not self._closing_tag
            and (self._at_start or "<" in line)
            and (found := regex(_OPENING).match(line))
        ):
            # Amid plain text, a bare `<word>` is more likely a placeholder.
            is_empty = line.rstrip().endswith("/>") and line.count("<") == 1
            if found["name"] and (self._at_start or found["prolog"] or found["sure"]) and not is_empty:
                self._closing_tag = f"</{found['name']}>"
            self._at_start = found.end("prolog") == len(line) and bool(self._at_start or found["prolog"])
        if self._closing_tag and self._closing_tag in line:
            self._closing_tag = ""
        return bool(self._closing_tag) or "</" in line

    def pieces(self, line: str) -> Iterator[Piece]:
        position = 0
        for number, part in enumerate(regex(_CDATA).split(line)):
            piece = Piece(part, _shifted(int, position))
            position += len(part)
            if number % 2:
                self._in_cdata = part != "]]>"
            else:
                yield from pieces(piece if self._in_cdata else _unescaped(piece, is_json=False))


def pieces(whole: Piece) -> Iterator[Piece]:
    """Yield the parts of a line that lie between its strings, and the lines inside each string."""
    text, deeper = whole.text, len(whole.escapes) < _MAX_DEPTH

    def part(start: int, end: int) -> Piece:
        return Piece(text[start:end], _shifted(whole.source, start), whole.escapes)

    def between(start: int, end: int) -> Iterator[Piece]:
        if deeper and regex(_ENTITY).search(text, start, end):
            yield from pieces(_unescaped(part(start, end), is_json=False))
        else:
            yield part(start, end)

    for line in regex(_LINE).finditer(text):
        position = line.start()
        for string in regex(_STRING).finditer(text, position, line.end()) if deeper else ():
            if string[2] or "\\n" in string[1]:
                yield from between(position, string.start())
                yield from pieces(_unescaped(part(*string.span(1)), is_json=True))
                position = string.end()
        yield from between(position, line.end())


def _shifted(source: Callable[[int], int], start: int) -> Callable[[int], int]:
    return lambda offset: source(start + offset)


def _unescaped(piece: Piece, *, is_json: bool) -> Piece:
    """Each escape, entity or tag becomes one character."""
    import html
    import json

    escape = (lambda text: json.dumps(text)[1:-1]) if is_json else html.escape
    places: list[int] = []
    saved = [0]

    def decode(found: re.Match[str]) -> str:
        places.append(found.start() - saved[-1])
        saved.append(saved[-1] + len(found[0]) - 1)
        if is_json:
            return str(json.loads(f'"{found[0]}"'))
        return (found[0].startswith("&") and html.unescape(found[0])) or "\n"

    text = regex(_ESCAPE if is_json else _MARKUP).sub(decode, piece.text)
    return Piece(text, lambda at: piece.source(at + saved[bisect_left(places, at)]), (escape, *piece.escapes))
