"""Profiles: the output of `perf script`, and folded stacks. Both come out in the format that they came in."""

import re
from collections.abc import Sequence

from ilfate.base.text import plural, printable
from ilfate.managed.display import RETURNS
from ilfate.queries.symbolicate.escapes import regex
from ilfate.queries.symbolicate.lines import Context
from ilfate.queries.symbolicate.locator import Locator
from ilfate.queries.symbolicate.logged import HEX, AddressKind, LogFrame, Module, parse_number
from ilfate.queries.symbolicate.results import Frame, Verdict

_PLACE = (
    rf"(?P<address>[0-9a-f]{{1,16}}) (?P<name>(?P<symbol>.{{1,9000}}?)(?:\+0x(?P<offset>{HEX}))?)"
    rf" \((?P<path>(?:[/\[]|inlined).*?)(?:\+0x(?P<distance>{HEX}))?\)\s*\Z"
)
_CHAINED = rf"\s++{_PLACE}"
# Without `-g`, a sample's one frame follows its event on the same line.
_SINGLE = rf".{{1,200}}? \d++\.\d++: .{{0,100}}?: ++{_PLACE}"
_MAPPED = rf"PERF_RECORD_MMAP2? \S+ \[0x({HEX})\(0x{HEX}\) @ (?:0x)?({HEX})\b.*\]: \S*x\S* (.*\S)"
_FOLDED = r"(\S.*?)( \d++(?:\.\d++)?(?: \d++)?\s*)"
# As the tools that fold stacks write a frame: a symbol, an offset in a file, or a bare address.
_FOLDED_FRAME = (
    rf"\[(?P<boxed>.+) <(?P<place>{HEX})>\]|0x(?P<address>{HEX})"
    rf"|(?:(?P<module>[^`]+)`)?(?:0x(?P<within>{HEX})|(?P<symbol>[\w<>,.-]+)(?:\+0x(?P<offset>{HEX}))?)"
)
_SNIFFED_LINES = 200
_KERNEL = 1 << 63
_MOST_KEPT = 200_000
_TOLERATED = 0.1
"""A sampler walks stacks that are half made, so a few of its addresses are no return addresses."""
# The scripts that fold stacks cut a name at `(` and split it at `->`, which would merge overloads.
_BRACKETS = str.maketrans("()", "[]")


class Profile:
    """The same few lines recur a million times, so each is worked out once."""

    def __init__(self, locator: Locator, module: Module, base: int | None) -> None:
        self._locator, self._module, self._given_base, self._base = locator, module, base, base
        self._is_folded = self._is_caller = False
        self._known: tuple[dict[str, tuple[str, bool]], ...] = ({}, {})
        """For top frames and for callers: a line's new text, and whether a caller comes next."""
        self._names: dict[tuple[str, bool], str] = {}
        self._frames: list[Frame] = []
        self.is_recognised = False
        self.fitting = self.misfits = self.named = self.unplaced = 0

    def recognises(self, lines: Sequence[str]) -> bool:
        starts = (line for line in lines[:_SNIFFED_LINES] if " (" in line)
        if any(regex(_CHAINED).match(line) or regex(_SINGLE).match(line) for line in starts):
            self.is_recognised = True
        elif lines and all(regex(_FOLDED).fullmatch(line) or line.isspace() for line in lines):
            # A log may look like this too, so one of its words must be a frame of the image.
            stacks = (line.rpartition(" ")[0].split(";") for line in lines if ";" in line)
            words = (word for stack in stacks for word in stack)
            self.is_recognised = self._is_folded = any(map(self._is_frame, words))
        return self.is_recognised

    def _is_frame(self, word: str) -> bool:
        logged = self._folded_frame(word)
        return logged is not None and (bool(logged.ours) or self._locator.locate(logged) is not None)

    def rewrite(self, lines: Sequence[str]) -> tuple[str, list[Frame]]:
        """Return the lines, and the frames that no earlier line had."""
        if sum(map(len, self._known)) + len(self._names) > _MOST_KEPT:
            self._known, self._names = ({}, {}), {}
        parts = list(map(self._folded, lines)) if self._is_folded else self._script(lines)
        frames, self._frames = self._frames, []
        if self.is_contradicted:
            return "".join(lines), [Frame(frame.input, fits_build=frame.fits_build) for frame in frames]
        return "".join(parts), frames

    @property
    def is_contradicted(self) -> bool:
        return self.misfits > _TOLERATED * (self.fitting + self.misfits)

    @property
    def verdict(self) -> tuple[Verdict, str]:
        checked = plural(self.fitting + self.misfits, "return address", "different return addresses")
        if self.is_contradicted:
            return Verdict.CONTRADICTED, f"no call comes before {self.misfits:,} of the profile's {checked}"
        if self.fitting:
            return Verdict.VERIFIED, f"a call comes before {self.fitting:,} of the profile's {checked}"
        return Verdict.UNVERIFIED, f"the profile has no {'return address' if self.named else 'frame'} of it"

    def _script(self, lines: Sequence[str]) -> list[str]:
        parts, known, is_caller = [], self._known, self._is_caller
        for line in lines:
            if (found := known[is_caller].get(line)) is None:
                if line[0] in "\t " and (place := regex(_CHAINED).match(line)):
                    found = known[is_caller][line] = self._chained(place, is_caller)
                elif is_caller and line.startswith("  ") and "\t" not in line and ": " not in line:
                    # The source position that `-F +srcline` puts under a frame.
                    found = line, True
                else:
                    found = self._header(line) if "(" in line else line, False
            text, is_caller = found
            parts.append(text)
        self._is_caller = is_caller
        return parts

    def _chained(self, place: re.Match[str], is_caller: bool) -> tuple[str, bool]:
        line, address = place.string, int(place["address"], 16)
        # The first frame under the kernel's was interrupted, and made no call.
        if address >= _KERNEL or place["path"] == "inlined":
            return line, is_caller
        frame = self._sampled(place, is_caller, is_chained=True)
        if frame is None:
            return line, True
        before, ending = line[: place.start("name")], line[len(line.rstrip("\r\n")) :] or "\n"
        inlined = (f"{before}{_flat(str(each.method))} (inlined){ending}" for each in frame.inlined)
        return "".join(inlined) + _renamed(place, frame), True

    def _header(self, line: str) -> str:
        if mapped := "PERF_RECORD_MMAP" in line and regex(_MAPPED).search(line):
            offset = self._linked(int(mapped[2], 16) | 0xFFF)
            if self._module.is_called(mapped[3]) and self._given_base is None and offset is not None:
                self._base = int(mapped[1], 16) - (offset - 0xFFF)
                self._names.clear()
        elif place := regex(_SINGLE).match(line):
            key = line[place.start("address") :], False
            if key not in self._names:
                frame = self._sampled(place, is_caller=False, is_chained=False)
                self._names[key] = (_renamed(place, frame) if frame else line)[place.start("address") :]
            return line[: place.start("address")] + self._names[key]
        return line

    def _sampled(self, place: re.Match[str], is_caller: bool, *, is_chained: bool) -> Frame | None:
        if not self._module.is_called(place["path"]):
            return None
        address = int(place["distance"] or place["address"], 16)
        logged = LogFrame(place.string[place.start("address") :].strip(), 0, 0, AddressKind.FAULT, ours=True)
        # In a chain of calls, perf gives an offset into the file.
        logged.image_offset = self._linked(address) if is_chained or place["distance"] else None
        if logged.image_offset is None and self._base is not None:
            logged.image_offset = address - self._base
        elif logged.image_offset is None and is_chained and address < 1 << 32:
            logged.image_offset = address
        elif logged.image_offset is None:
            logged.symbol, logged.offset = place["symbol"], parse_number(place["offset"], 16)
            self.unplaced += place["symbol"] == "[unknown]"
        frame = self._located(logged, is_caller)
        # perf has better names for the runtime's C++.
        return frame if frame and (frame.methods or place["symbol"] == "[unknown]") else None

    def _linked(self, file_offset: int) -> int | None:
        """Return the distance from the image's base of a byte of its file's code."""
        binary = self._locator.binary
        for segment in binary.segments if binary.holds_code else ():
            if segment.executable and 0 <= file_offset - segment.file_offset < segment.file_size:
                return segment.address - binary.base + file_offset - segment.file_offset
        return None

    def _located(self, logged: LogFrame, is_caller: bool) -> Frame | None:
        frame = None
        # Unwinding by DWARF gives a caller's address less one.
        for logged.kind in (AddressKind.RETURN, AddressKind.CALL) if is_caller else (AddressKind.FAULT,):
            self._locator.context = Context()
            frame = self._locator.locate(logged)
            if frame is None or frame.fits_build is not False:
                break
        if frame is None:
            return None
        self.fitting += frame.fits_build is True
        self.misfits += frame.fits_build is False
        if frame.fits_build is False:
            frame = Frame(frame.input, fits_build=False)
        self._frames.append(frame)
        self.named += bool(frame.methods or frame.symbol)
        return frame if frame.methods or frame.symbol else None

    def _folded(self, line: str) -> str:
        if (found := regex(_FOLDED).fullmatch(line)) is None:
            return line
        words, names = found[1].split(";"), self._names
        for number, word in enumerate(words):
            is_caller = number + 1 < len(words) and not words[number + 1].endswith("_[k]")
            if (word, is_caller) not in names:
                logged = self._folded_frame(word)
                frame = logged and self._located(logged, is_caller)
                inlined = (f"{each.method}_[i]" for each in reversed(frame.inlined)) if frame else ()
                parts = (
                    printable(part).replace(";", ",") for part in (_name(frame) if frame else "", *inlined)
                )
                names[word, is_caller] = ";".join(parts) if frame else word
            words[number] = names[word, is_caller]
        return ";".join(words) + found[2]

    def _folded_frame(self, word: str) -> LogFrame | None:
        found, is_ours = regex(_FOLDED_FRAME).fullmatch(word), self._module.is_called
        if found is None or not all(map(is_ours, filter(None, found.group("boxed", "module")))):
            return None
        logged = LogFrame(word, 0, 0, AddressKind.FAULT)
        if place := found["place"] or found["within"]:
            logged.image_offset, logged.ours = self._linked(int(place, 16)) or int(place, 16), True
        elif found["address"] and self._base is not None:
            logged.image_offset = int(found["address"], 16) - self._base
        elif found["offset"] and is_ours(found["symbol"]):
            logged.image_offset, logged.ours = int(found["offset"], 16), True
        else:
            logged.symbol, logged.offset = found["symbol"], parse_number(found["offset"], 16)
        return logged


def _name(frame: Frame) -> str:
    """A body that several methods share has their time together, and its name says so."""
    methods = frame.methods
    if len(methods) < 2:
        return str(methods[0]) if methods else frame.symbol or ""
    return f"{frame.method or methods[0]} or {plural(len(methods) - 1, 'other')}"


def _flat(name: str) -> str:
    return printable(name.replace(RETURNS, " to ").translate(_BRACKETS))


def _renamed(place: re.Match[str], frame: Frame) -> str:
    name = _flat(_name(frame)) + ("" if frame.offset is None else f"+{frame.offset:#x}")
    return place.string[: place.start("name")] + name + place.string[place.end("name") :]
