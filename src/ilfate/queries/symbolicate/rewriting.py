"""A log's bytes to lines, and back with what is known of each frame. The rest comes out as it went in."""

import io
import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import webencodings
from msgspec.structs import replace

from ilfate.base.errors import InputError
from ilfate.base.text import printable
from ilfate.managed.display import method_name
from ilfate.queries.symbolicate import sentry
from ilfate.queries.symbolicate.escapes import regex
from ilfate.queries.symbolicate.logged import Edit, LogFrame
from ilfate.queries.symbolicate.results import Frame, FrameCandidate, Place
from ilfate.queries.symbolicate.scanner import JSON_STRING, Passage

_MAX_LINE = 4 << 20
"""A longer line is cut, so that a file without line breaks is not held whole."""
_SAMPLE = 4096
_NAMED = 3
_PLAIN_START = r"\s*(?:at )?"
_LOG_PREFIX = r'[^<>"\\]*\bat '
_REMEDIES = {
    b"\x7fEL": "give a log, or a core dump by its path",
    b"MDM": "for a Windows dump, give what WinDbg prints for '~*k' and 'lm'",
    b"(\xb5/": "unpack it first, with 'zstd -d' or 'coredumpctl dump -o core'",
}
_CONTROLS = r"[\x00-\x06\x0e-\x1a\x1c-\x1f]+"
_OFFSET_MEMBER = r'(?P<indent>\s*+)"imageOffset"(?P<colon>\s*+:\s*+)\d++'


class LogCodec:
    """UTF-16 with a byte order mark, or else UTF-8, through which any other encoding passes unharmed."""

    def __init__(self, name: str) -> None:
        self._name, self._decoder = name, webencodings.IncrementalDecoder("utf-8", "surrogateescape")
        self._start, self._partial = b"", ""
        self._has_text = self._has_output = False

    def lines(self, data: bytes, final: bool = False) -> list[str]:
        """Return the lines that `data` completes, each with its line break."""
        self._start = (self._start + data[:3])[:3]
        with self._converting():
            text = self._decoder.decode(data, final)
        # A log may have a stray byte on each line, or a run of zeros where it was truncated.
        sample, self._has_text = "" if self._has_text else text[:_SAMPLE], self._has_text or bool(text)
        if len(regex(_CONTROLS).findall(sample)) > 4 + 2 * sample.count("\n"):
            remedy = _REMEDIES.get(
                self._start, "give a log in UTF-8, or a Linux core dump that is not compressed"
            )
            raise InputError(self._name, "binary data, not the text of a log", remedy)
        lines = io.StringIO(self._partial + text, newline="").readlines()
        unfinished = lines and not (final or lines[-1].endswith("\n") or len(lines[-1]) > _MAX_LINE)
        self._partial = lines.pop() if unfinished else ""
        return lines

    def encode(self, text: str) -> bytes:
        """The output starts with the log's own mark, which the decoder drops."""
        if (encoding := self._decoder.encoding) is None:
            return b""
        mark = "\ufeff".encode(encoding.name)
        is_marked, self._has_output = not self._has_output and self._start.startswith(mark), True
        with self._converting():
            return mark * is_marked + text.encode(encoding.name, "surrogateescape")

    @contextmanager
    def _converting(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise InputError(
                self._name, "UTF-16 text that is damaged or cut short", "save it as UTF-8"
            ) from error


def rewritten(passage: Passage, frames: Sequence[tuple[LogFrame, Frame]], all_frames: bool) -> str:
    """Return a passage with each frame that has a name rewritten."""
    text, parts, position, after = passage.text, list[str](), 0, list[str]()
    ending = text[len(text.rstrip("\r\n")) :]
    for logged, frame in sorted(frames, key=lambda pair: pair[0].start):
        if not (frame.method or frame.symbol or frame.candidates):
            continue
        before, above = text[position : logged.start], list[str]()
        is_alone = len(frames) == 1 and logged.edit not in (Edit.APPLE_JSON, Edit.SENTRY_JSON)
        if is_alone and frame.hidden and not all_frames and _is_only_a_frame(before, text[logged.end :]):
            return ""
        frame = frame if all_frames else without_hidden(frame)
        if is_alone and not logged.escapes:
            if regex(_PLAIN_START).fullmatch(before):
                above, frame = _inlined_lines(before, frame), replace(frame, inlined=())
            if not passage.is_markup:
                after = [line for place in (*frame.inlined, frame) for line in _source_lines(place)]
        parts += (_safe(line) + (ending or "\n") for line in above)
        parts += before, _edited(text[logged.start : logged.end], logged, frame)
        position = logged.end
    below = "".join(f"{line}{ending}" if ending else f"\n{line}" for line in map(printable, after))
    return "".join(parts) + text[position:] + below


def without_hidden(frame: Frame) -> Frame:
    return replace(frame, inlined=tuple(place for place in frame.inlined if not place.hidden))


def _safe(line: str) -> str:
    """The log's own indentation may be tabs."""
    return line[: len(line) - len(line.lstrip(" \t"))] + printable(line.lstrip(" \t"))


def _is_only_a_frame(before: str, after: str) -> bool:
    """A line with a tag or a quote holds part of a document, which must stay whole."""
    return not after.strip() and bool(regex(_LOG_PREFIX).fullmatch(before))


def frame_lines(start: str, frame: Frame) -> list[str]:
    """Return the lines for a frame that no log has written."""
    own = _described(frame.input, replace(frame, inlined=()), with_position=True)
    return [*_inlined_lines(start, frame), start + own, *_source_lines(frame)]


def _inlined_lines(start: str, frame: Frame) -> list[str]:
    pairs = ((f"{start}{_inlined(place)} [inlined]", _source_lines(place)) for place in frame.inlined)
    return [line for own, source in pairs for line in (own, *source)]


def _source_lines(place: Place) -> list[str]:
    texts = textwrap.dedent("\n".join(row.text.expandtabs(4) for row in place.source)).split("\n")
    lines = [
        f"      {'>' if row.line in (place.line, *place.lines) else ' '} {row.line:4} | {text}".rstrip()
        for row, text in zip(place.source, texts, strict=False)
    ]
    return lines + [f"        {place.source_url}"] * bool(place.source_url)


def _edited(old: str, logged: LogFrame, frame: Frame) -> str:
    if logged.edit is Edit.SENTRY_JSON:
        lines = f" [line {' or '.join(map(str, frame.lines))}]" * bool(frame.lines)
        return sentry.filled(old, frame, lines + _remarks(replace(frame, inlined=())))
    if logged.edit is Edit.APPLE_JSON:
        name = method_name(frame.method) if frame.method else frame.symbol
        place = {"symbolLocation": frame.offset, "sourceFile": frame.file, "sourceLine": frame.line}
        return _with_members(old, {"symbol": (name or "") + _remarks(frame), **place})
    text = printable(_described(old, frame, with_position=logged.edit is not Edit.RENAME))
    for escape in logged.escapes:
        text = escape(text)
    return f"{old} {text}" if logged.edit is Edit.APPEND else text


def _described(old: str, frame: Frame, *, with_position: bool) -> str:
    name = method_name(frame.method) if frame.method else frame.symbol
    offset = f" + {frame.offset:#x}" if frame.offset is not None and (name or frame.candidates) else ""
    return (name or old) + offset + _position(frame) * with_position + _remarks(frame)


def _inlined(place: Place) -> str:
    return f"{place.method}{_position(place)}"


def _position(frame: Place) -> str:
    if frame.line is not None:
        return f" in {frame.file}:line {frame.line}"
    if frame.lines:
        *others, last = frame.lines
        return f" in {frame.file}:line {', '.join(map(str, others))} or {last}"
    if isinstance(frame, FrameCandidate) and frame.file is not None and frame.first_line is not None:
        return f" in {frame.file} (starts at line {frame.first_line})"
    return ""


def _remarks(frame: Frame) -> str:
    # Methods that share one body are told apart by name; overloads have their own positions too.
    shared = frame.shared_body
    names = [f"{one.method}{'' if shared else _position(one)}" for one in frame.candidates]
    remarks = {
        "body shared by" if shared else "one of": names,
        "inlined": list(map(_inlined, frame.inlined)),
        "this line inlined": list(map(str, frame.inlined_here[:_NAMED]))
        + ["..."] * (len(frame.inlined_here) > _NAMED),
    }
    role = f" [{frame.role.replace('_', ' ')}]" if frame.role and frame.role != "async_variant" else ""
    return role + "".join(f" [{title}: {'; '.join(texts)}]" for title, texts in remarks.items() if texts)


def _with_members(frame: str, members: Mapping[str, str | int | None]) -> str:
    """Return a frame's JSON object with the known members set, laid out as the others are."""
    for key, value in reversed([pair for pair in members.items() if pair[1] is not None]):
        if old := regex(rf'"{key}"\s*+:\s*+({JSON_STRING}|\d++)').search(frame):
            frame = frame[: old.start(1)] + json.dumps(value) + frame[old.end(1) :]
        elif anchor := regex(_OFFSET_MEMBER).search(frame):
            member = f',{anchor["indent"]}"{key}"{anchor["colon"]}{json.dumps(value)}'
            frame = frame[: anchor.end()] + member + frame[anchor.end() :]
    return frame
