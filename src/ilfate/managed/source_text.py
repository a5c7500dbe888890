"""The text of source lines, only ever from a file whose checksum is the one that the compiler recorded."""

import hashlib
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PureWindowsPath

import webencodings

from ilfate.base.files import DiskFile, StrPath
from ilfate.base.limits import MAX_TEXT_BYTES
from ilfate.managed.source_lines import SourceLines, SourcePosition

_LINE_END = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
_MAX_DEPTH = 12


class SourceText:
    """A project that was built elsewhere is looked for in the folders above `near`."""

    def __init__(self, lines: SourceLines, near: StrPath) -> None:
        self._lines, self._near = lines, Path(near).absolute()
        self._text = cache(self._read)

    def at(self, position: SourcePosition) -> str | None:
        text = self._text(position.file)
        return text[position.line - 1].strip() if 0 < position.line <= len(text) else None

    def around(self, file: str, line: int, reach: int) -> list[tuple[int, str]]:
        """Return the number and the text of a line, and of `reach` lines on each side."""
        text = self._text(file)
        numbers = range(max(line - reach, 1), min(line + reach, len(text)) + 1)
        return [(number, text[number - 1].rstrip()) for number in numbers] if line in numbers else []

    def _read(self, recorded: str) -> list[str]:
        checksum = self._lines.checksum(recorded)
        if checksum is None:
            return []
        algorithm, digest = checksum
        for data in self._copies(recorded):
            if hashlib.new(algorithm, data, usedforsecurity=False).digest() == digest:
                return _LINE_END.split(webencodings.decode(data, "utf-8")[0])
        return []

    def _copies(self, recorded: str) -> Iterator[bytes]:
        yield from (
            bytes(DiskFile(path).buffer.view) for path in self._places(recorded) if _is_readable(path)
        )
        if (embedded := self._lines.embedded_source(recorded)) is not None:
            yield embedded

    def _places(self, recorded: str) -> list[Path]:
        # A path on a network share would make Windows contact whichever host it names.
        own = [] if PureWindowsPath(recorded).drive.startswith(("\\", "/")) else [Path(recorded)]
        parts = PureWindowsPath(recorded).parts[1:][-_MAX_DEPTH:]
        folders = [self._near, *self._near.parents[:_MAX_DEPTH]]
        return own + [folder.joinpath(*parts[n:]) for n in range(len(parts)) for folder in folders]


def _is_readable(path: Path) -> bool:
    # Unlike `Path.is_file`, this answers False for a path that no file could have.
    is_file = os.path.isfile(path)  # noqa: PTH113
    return is_file and os.access(path, os.R_OK) and path.stat().st_size <= MAX_TEXT_BYTES
