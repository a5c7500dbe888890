"""Windows' records of a crash: events 1000 and 1001, their XML, and error reports.

Their labels are translated or mere numbers, so only the order and the form of the values count: a module,
its version and its time stamp, and then the exception's code and the offset, in either order.
"""

import re
from collections.abc import Callable

from ilfate.queries.symbolicate.escapes import regex
from ilfate.queries.symbolicate.logged import HEX, AddressKind, Edit, LogFrame, Module

HINTS = (".exe", ".dll", ".EXE", ".DLL")

_COLONS, _COMMAS = ":\uff1a", ",\uff0c\u3001"
_LABEL = rf"[{_COMMAS}][^{_COMMAS}{_COLONS}]{{1,60}}+[{_COLONS}]\s*+"
_FILE = rf"[^\s{_COMMAS}{_COLONS}=>\\/][^{_COMMAS}{_COLONS}=>\\/]{{0,254}}"
_VALUE = (
    rf"(?:^|(?<=[{_COLONS}=>]))[\s\u200e\u200f]*+(?:"
    rf"(?P<listed>{_FILE}+){_LABEL}[\d.]++{_LABEL}0x(?P<stamp>{HEX})"
    rf"|(?P<file>{_FILE}\.(?i:exe|dll))\s*\Z|(?P<version>\d{{1,5}}(?:\.\d{{1,5}}){{3}})"
    rf"|(?:0x)?(?P<word>[0-9a-fA-F]{{8}})|(?P<offset>[0-9a-fA-F]{{16}}|0x{HEX}))(?!\w)"
)
_LONGEST_GAP = 8
"""XML has several pieces of text for each value."""


class EventReader:
    def __init__(self, module: Module, check_timestamp: Callable[[int], None]) -> None:
        self._module, self._check_timestamp = module, check_timestamp
        self._name: str | None = None
        self._words: list[int] = []
        self._gap = 0

    @property
    def is_open(self) -> bool:
        """Whether a module has been named, so that the next lines matter whatever they hold."""
        return self._name is not None

    def find(self, text: str) -> list[LogFrame] | None:
        """Return None if the text is no part of such a record."""
        frames, is_part, is_proof = [], False, False
        for found in regex(_VALUE).finditer(text):
            if found["listed"] or found["file"]:
                self._name = found["listed"] or found["file"]
                self._words = [int(found["stamp"], 16)] if found["listed"] else []
                if self._words and self._module.is_called(self._name):
                    self._check_timestamp(self._words[0])
            elif self._name is None:
                continue
            elif found["word"] and len(self._words) < 2:
                self._words.append(int(found["word"], 16))
            elif found["offset"] and self._words:
                frames += self._frames(self._name, found)
                self._name = None
            elif self._words or not found["version"]:
                # These are the values of a module with a name like `StackHash_2264`.
                self._name = None
            is_part = True
            is_proof |= bool(found["listed"] or found["offset"])
        self._gap = 0 if is_part else self._gap + 1
        if self._gap > _LONGEST_GAP:
            self._name = None
        return frames if is_proof or (is_part and self._words) else None

    def _frames(self, name: str, found: re.Match[str]) -> list[LogFrame]:
        logged = LogFrame(found["offset"], *found.span("offset"), AddressKind.FAULT, Edit.APPEND)
        if name == "unknown":
            logged.absolute = int(found["offset"], 16)
        elif self._module.is_called(name):
            self._check_timestamp(self._words[0])
            logged.image_offset, logged.ours = int(found["offset"], 16), True
        else:
            return []
        return [logged]
