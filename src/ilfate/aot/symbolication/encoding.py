"""A log's bytes to lines and back, so that whatever is not rewritten comes out exactly as it went in."""

import codecs
import re

from ilfate.base.text import encoding_of

_LINE = re.compile(r"[^\r\n]*+(?:\r\n|\n|\r(?!\Z))")

MAX_LINE = 16 << 20
"""A longer line is cut here, so that a file without line breaks is not held whole."""


class LogCodec:
    """UTF-16, or else UTF-8, through which any other encoding passes unharmed."""

    def __init__(self) -> None:
        self._first = b""
        self._codec, self._errors = "utf-8", "surrogateescape"
        self._decoder: codecs.IncrementalDecoder | None = None
        self._partial: list[str] = []
        self._partial_size = 0

    def lines(self, data: bytes, final: bool = False) -> list[str]:
        """Return the lines that `data` completes, each with its line break."""
        if self._decoder is None:
            data = self._first = self._first + data
            if len(data) < 2 and not final:
                return []
            self._decoder = self._choose(data)
        text = self._decoder.decode(data)
        self._partial.append(text)
        self._partial_size += len(text)
        if not (final or "\n" in text or "\r" in text or self._partial_size > MAX_LINE):
            return []
        text, lines, end = "".join(self._partial), [], 0
        while line := _LINE.match(text, end):
            lines.append(line[0])
            end = line.end()
        if end < len(text) and (final or len(text) - end > MAX_LINE):
            lines.append(text[end:])
            end = len(text)
        self._partial, self._partial_size = [text[end:]], len(text) - end
        return lines

    def encode(self, text: str) -> bytes:
        return text.encode(self._codec, self._errors)

    @property
    def remainder(self) -> bytes:
        """What is left of a character that the log's end cut short."""
        return b"" if self._decoder is None else self._decoder.getstate()[0]

    def _choose(self, start: bytes) -> codecs.IncrementalDecoder:
        self._codec, mark = encoding_of(start)
        # The tail of a UTF-16 log has no byte order mark.
        if not mark and start[:2].count(0) == 1 and len(start) > 1:
            self._codec = "utf-16-le" if start[0] else "utf-16-be"
        if self._codec != "utf-8":
            self._errors = "surrogatepass"
        return codecs.getincrementaldecoder(self._codec)(self._errors)
