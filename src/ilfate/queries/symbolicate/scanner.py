"""Reading a log line by line, and holding a report back until its list of images has arrived."""

import json
import re
from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct

from ilfate.base.errors import InputError
from ilfate.base.limits import MAX_TEXT_BYTES
from ilfate.queries.symbolicate import sentry
from ilfate.queries.symbolicate.escapes import Piece, XmlTracker, pieces, regex
from ilfate.queries.symbolicate.frames import WINDBG_ADDRESS, FrameFinder, may_matter, parse_address
from ilfate.queries.symbolicate.logged import HEX, AddressKind, Edit, LogFrame, Module

_ROWS = (
    # gdb's `info proc mappings`, and /proc/PID/maps.
    rf"\b0x(?P<base>{HEX})\s+0x{HEX}\s+0x{HEX}\s+(?:0x)?(?P<offset>{HEX})\b(?:\s+[rwxps-]{{4}})?(?P<path>.*)",
    rf"\b(?P<base>{HEX})-{HEX} [rwxps-]{{4}} (?P<offset>{HEX}) \w+:\w+ \d+(?P<path>.*)",
    # lldb's `image list`.
    rf"\[ {{0,3}}\d{{1,5}}\] (?P<id>[0-9A-F-]{{8,60}})? +0x(?P<base>{HEX}) (?P<path>.*)",
    # Apple's "Binary Images".
    rf"\b0x(?P<base>{HEX}) - +0x{HEX} [^<]{{0,300}}<(?P<id>[0-9a-fA-F-]{{32,36}})>(?P<path>.*)",
    # WinDbg's `ModLoad` and `lm`.
    rf"ModLoad: (?P<base>{WINDBG_ADDRESS}) {WINDBG_ADDRESS} (?P<path>.*)",
    rf"\b(?P<base>{WINDBG_ADDRESS})(?<=000) {WINDBG_ADDRESS}(?<=000) +(?P<path>[^\s!+`:]++)(?!\S)",
)
# systemd-coredump.
_BUILD_ID = r"\b[Mm]odule (?P<path>.{1,4096}?) with build-id:? (?P<id>[0-9a-f]{16,})\b"
_LIST_HINT = r"0x\w++\s|`|[r-][w-][x-][ps] "
_WINDBG_TIMESTAMP = r"Timestamp: +(?:.{0,40}\()?([0-9A-F]{8})\b"

# Apple's `.ips` report is a line of JSON, and then a JSON document with threads and `usedImages`.
_IPS_START = r'"(?:bug_type|faultingThread|imageOffset|usedImages)" ?:'
JSON_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_FLAT_OBJECT = rf'(?P<first>"frames"\s*+:\s*+\[\s*+)?(?P<object>\{{(?:[^{{}}\[\]"]++|{JSON_STRING})*+\}})'
_IMAGES = r'"usedImages"\s*+:\s*+\['


class Passage(Struct):
    """Text of the log, and the frames in it, each before its caller."""

    text: str
    frames: list[LogFrame] = []
    is_markup: bool = False


class LoadedImage(Struct, frozen=True):
    """`base` is None for a mapping that does not hold the start of its file."""

    path: str
    base: int | None
    build_id: str | None


class WrongBuildError(InputError):
    """The log carries the id of another build."""


class Scanner:
    def __init__(self, log_name: str, module: Module, base: int | None) -> None:
        """`base` is where the image was loaded. It overrules the log, and makes bare addresses frames."""
        self._log_name = log_name
        self._module = module
        self._given_base = self._base = base
        self.finder = FrameFinder(module, base is not None, self._is_our_file, self._check_timestamp)
        self.matched_id: str | None = None
        """What the log has that identifies this very build, in words."""

        self._xml = XmlTracker()
        self._ready: list[Passage] = []
        self._held: list[Passage] = []
        self._held_size = 0
        self._event: list[str] = []
        """The lines of what may be a Sentry event."""
        self._event_size = self._event_depth = 0
        self._waiting = self._in_json = self._in_list = self._under_our_image = False
        # A list that came before any frames serves those that follow; one that came after is spent.
        self._base_is_fresh = base is not None

    def scan(self, lines: Iterable[str], final: bool = False) -> list[Passage]:
        """Return the passages that are ready once these lines are in, with absolute addresses placed."""
        for line in lines:
            if self._event or (not self._in_json and "{" in line and regex(sentry.START).search(line)):
                self._add_to_event(line)
            else:
                self._add(line)
        if final:
            self._end_event()
            self._release()
        ready, self._ready = self._ready, []
        return ready

    def _add(self, line: str) -> None:
        if not self._in_json and '"' in line and regex(_IPS_START).search(line):
            self._release()
            self._in_json = True
        # Reading a line may release those before it.
        passage = Passage(line) if self._in_json else self._passage(line)
        self._held.append(passage)
        self._held_size += len(line)
        done = _ends_ips(line) if self._in_json else not self._waiting
        if done or self._held_size > MAX_TEXT_BYTES:
            self._release()

    def _add_to_event(self, line: str) -> None:
        """An indented event is first recognised some way in, so its braces cannot be counted."""
        self._event.append(line)
        bare = regex(JSON_STRING).sub("", line)
        self._event_size += len(line)
        self._event_depth += bare.count("{") - bare.count("}")
        is_indented = self._event[0].lstrip().startswith('"')
        done = line.startswith(("}", "]")) if is_indented else self._event_depth <= 0
        if done or self._event_size > MAX_TEXT_BYTES:
            self._end_event()

    def _end_event(self) -> None:
        lines, self._event, self._event_size, self._event_depth = self._event, [], 0, 0
        text = "".join(lines)
        frames = sentry.frames_of(text, self._is_our_file)
        if frames or '"instruction_addr"' in text:
            self._release()
            self._ready.append(Passage(text, frames))
        else:
            for line in lines:
                self._add(line)

    def _release(self) -> None:
        if self._in_json:
            text = "".join(passage.text for passage in self._held)
            self._held = [Passage(text, _ips_frames(text, self._is_ours))]
        for passage in self._held:
            for logged in passage.frames:
                if logged.absolute is not None and logged.image_offset is None and self._base is not None:
                    logged.image_offset = logged.absolute - self._base
        self._ready += self._held
        self._held, self._held_size = [], 0
        self._waiting = self._in_json = False

    def _passage(self, line: str) -> Passage:
        if line.isspace():
            self.finder.end_trace()
        if is_markup := self._xml.holds(line):
            parts: Iterable[Piece] = self._xml.pieces(line)
        elif not (self.finder.bare_addresses or self.finder.events.is_open or may_matter(line)):
            self.finder.last_place = None
            self._end_list()
            return Passage(line)
        # A debugger's frame may quote an argument, so a line that starts with one is taken whole.
        elif ('"' not in line and "&" not in line) or line.lstrip(" *").startswith(("#", "frame #")):
            parts = [Piece(line.rstrip("\r\n"))]
        else:
            parts = pieces(Piece(line))
        return Passage(line, [logged for piece in parts for logged in self._frames(piece)], is_markup)

    def _frames(self, piece: Piece) -> list[LogFrame]:
        if regex(_LIST_HINT).search(piece.text) and (image := _loaded_image(piece.text)):
            self._note_image(image)
            return []
        if piece.source(0) == 0 and piece.text.strip("{ "):
            self._end_list()
        if identified := "build-id" in piece.text and regex(_BUILD_ID).search(piece.text):
            self._is_our_file(identified["path"], identified["id"])
        if self._under_our_image and (stamp := regex(_WINDBG_TIMESTAMP).search(piece.text)):
            self._check_timestamp(int(stamp[1], 16))
        frames = self.finder.find(piece.text)
        if self.finder.in_report:
            self._under_our_image = False
            self._waiting |= not self._base_is_fresh or any(map(self._is_of_new_run, frames))
        for logged in frames:
            logged.start, logged.end = piece.source(logged.start), piece.source(logged.end)
            logged.escapes = piece.escapes
        return frames

    def _is_of_new_run(self, logged: LogFrame) -> bool:
        """Return whether a frame of the image lies nowhere near the base that an earlier list gave."""
        if self._given_base is not None or not logged.ours or logged.absolute is None:
            return False
        return not 0 <= logged.absolute - (self._base or 0) < 1 << 32

    def _note_image(self, image: LoadedImage) -> None:
        continued, self._under_our_image = self._under_our_image and self._in_list, self._is_ours(image)
        self._in_list = True
        if self._under_our_image and not continued and image.base is not None and self._given_base is None:
            self._base, self._base_is_fresh = image.base, not self._waiting
            self._waiting = False

    def _end_list(self) -> None:
        """If a whole list went by without the image, nothing more is coming for the frames before it."""
        if self._in_list:
            self._in_list = False
            self._release()

    def _is_our_file(self, path: str, build_id: str | None) -> bool:
        return self._is_ours(LoadedImage(path, None, build_id))

    def _is_ours(self, image: LoadedImage) -> bool:
        """A matching id proves it under any name; the right name with another id is another build."""
        module = self._module
        if image.build_id and module.has_id(image.build_id):
            self.matched_id = f"build id {module.build_id}"
            module.add_name(image.path)
            return True
        if not module.is_called(image.path):
            return False
        if image.build_id and image.build_id.strip("0-") and module.build_id:
            raise self._wrong_build("id", image.build_id, module.build_id)
        return True

    def _check_timestamp(self, stamp: int) -> None:
        ours = self._module.timestamp
        if stamp and ours:
            if stamp != ours:
                raise self._wrong_build("time stamp", f"{stamp:#010x}", f"{ours:#010x}")
            self.matched_id = f"time stamp {ours:#010x}"

    def _wrong_build(self, kind: str, theirs: str, ours: str) -> WrongBuildError:
        cause = f"comes from another build: its {kind} is {theirs}, and this build's is {ours}"
        return WrongBuildError(self._log_name, cause, "give the build that crashed")


def _loaded_image(text: str) -> LoadedImage | None:
    """Return the image that a line of such a list describes."""
    for pattern in _ROWS:
        if found := regex(pattern).search(text):
            fields = found.groupdict()
            base = None if parse_address(fields.get("offset", "0")) else parse_address(fields["base"])
            return LoadedImage(fields["path"].strip(), base, fields.get("id"))
    return None


def _ends_ips(line: str) -> bool:
    """The document is on one line, or closes with a brace on a line of its own."""
    return line.rstrip() == "}" or (line.startswith("{") and '"usedImages"' in line)


def _ips_frames(text: str, is_ours: Callable[[LoadedImage], bool]) -> list[LogFrame]:
    """Return the frames of the images that `is_ours` accepts."""
    listing = regex(_IMAGES).search(text)
    ours = set()
    for number, (_, image) in enumerate(_objects(text, listing.end(), adjacent=True) if listing else ()):
        path, identifier = image.get("path") or image.get("name"), image.get("uuid")
        if is_ours(LoadedImage(str(path), None, None if identifier is None else str(identifier))):
            ours.add(number)
    frames = []
    for found, frame in _objects(text, 0, adjacent=False):
        offset, index = frame.get("imageOffset"), frame.get("imageIndex")
        if isinstance(offset, int) and isinstance(index, int) and index in ours:
            kind = AddressKind.FAULT if found["first"] else AddressKind.RETURN
            shown, span = json.dumps(frame), found.span("object")
            frames.append(LogFrame(shown, *span, kind, Edit.APPLE_JSON, image_offset=offset, ours=True))
    return frames


def _objects(text: str, start: int, adjacent: bool) -> Iterator[tuple[re.Match[str], dict[str, object]]]:
    """Yield the objects that hold no others; if `adjacent`, only as far as they form one array."""
    for found in regex(_FLAT_OBJECT).finditer(text, start):
        if adjacent and text[start : found.start()].strip() not in ("", ","):
            return
        start = found.end()
        try:
            yield found, json.loads(found["object"])
        except ValueError:
            # Text around the report may have braces too; what is not JSON is not a frame.
            if adjacent:
                return
