"""The shapes in which the runtime, debuggers and operating systems write a frame."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from ilfate.queries.symbolicate import events
from ilfate.queries.symbolicate.escapes import regex
from ilfate.queries.symbolicate.logged import HEX, AddressKind, Edit, LogFrame, Module, parse_number
from ilfate.queries.symbolicate.shapes import SHAPES, Shape

WINDBG_ADDRESS = r"[0-9a-fA-F]{8}`[0-9a-fA-F]{8}"
_NAME = r"[\w.-]{1,255}+"
_NAME_START = r"(?<![\w.-])"
_LONGEST_METHOD = 4000

_AT = r"\bat (?=[^\s.(]{1,1000}+\.)"
_MODULE = r"\bat ((?:(?! at ).)+)\Z|(\S+)\Z"
_UNNAMED = rf"!<BaseAddress>\+0x({HEX})\b"
# After a space, parentheses are part of an F# name.
_PARAMETERS = rf"(?<! )\([^()]{{0,4000}}+\)(?: \+ 0x(?P<offset>{HEX})\b)?(?P<line> in .{{1,500}}?:line \d)?"
# `StackFrame.ToString()` on .NET 11 has only the method's own name.
_BARE_NAME = r"(?<!\S)([^\s()]{1,1000}+) at offset (\d{1,10}) in file:line:column"
_EXCEPTION = (
    r"(?:(?P<null>NullReference)|(?P<hardware>AccessViolation|DivideByZero|Arithmetic|Overflow))"
    r"Exception\b|Exception(?: \(\w+\))?: "
)

_TRAMPOLINE = r"n/a|restore_rt|sigreturn|\A (?:\(|\Z)"
_GDB = (
    rf"(?:#(?P<number>\d{{1,6}}) +|^(?=0x))(?:0x(?P<address>{HEX}) in )?"
    r"(?P<name>\?\? \(\)|[^\s(]{1,9000}+(?= ?\())(?P<rest>.*)"
)
_LLDB = (
    rf"frame #(?P<number>\d{{1,6}}): 0x(?P<address>{HEX})\b"
    r"(?: (?P<module>[^`]{1,255})`(?P<name>(?P<symbol>[^\s(]+)(?: \+ (?P<offset>\d{1,10})\b)?))?(?P<rest>.*)"
)
_APPLE = (
    r"(?<!\S)(?P<number>\d{1,4}) {1,4}(?P<module>\S[^\t]{0,80}?)[ \t]++0x(?P<address>[0-9a-f]{9,16}) "
    rf"(?P<name>(?:0x(?P<base>{HEX})|(?P<symbol>\S++)) \+ (?P<offset>\d{{1,10}}))\b(?P<rest>.*)"
)
_WINDBG_ROW = (
    rf"(?:(?<!\S)(?P<number>[0-9a-f]{{2,4}}) +(?:[0-9a-f]{{1,8}} )?)?{WINDBG_ADDRESS} {WINDBG_ADDRESS} ++"
    rf"(?:: (?:{WINDBG_ADDRESS} ){{4}}: )?"
)
# App+0x41 and App!Symbol+0x41 in WinDbg, App.dll!Symbol() in Visual Studio, App(+0x41) from glibc.
_IN_MODULE = (
    rf"{_NAME_START}(?P<module>{_NAME})(?:(?:\+| \+ )0x(?P<distance>{HEX})\b|\(\+0x(?P<enclosed>{HEX})\)"
    rf"(?: ?\[0x{HEX}\])?"
    rf"|!(?P<address>[0-9a-f]{{16}})\(\)"
    rf"|!(?P<symbol>[\w<>,]{{1,9000}}+)(?:\(\))?(?: ?\+ ?0x(?P<offset>{HEX})\b)?)"
)
_KERNEL = (
    rf"\bip[ :](?P<address>{HEX}) sp[ :]{HEX} error[ :]\w+ in "
    rf"(?P<module>[^\[]{{1,255}})\[(?:(?P<file_offset>{HEX}),)?(?P<mapping>{HEX})\+{HEX}\]"
)
_ADDRESS = rf"(?<![\w`+])(?<!\+ )(?:0x)?({WINDBG_ADDRESS}|(?<=0x){HEX}|[0-9a-fA-F]{{8,16}})(?![\w`])"
# An address or an offset, but not a status such as 0x80004005.
_ANY_ADDRESS = (
    r"\b0x(?![8cCeE]\w{7}\b)[0-9a-fA-F]{4,16}\b|(?<![\w.:-])0(?=\w{7,15}\b)00[0-9a-fA-F]++(?![\w-])"
)
_BESIDE = 80
_ONLY_ADDRESS = rf"[\s\ufeff]*+(?P<frame>(?:0[xX])?(?P<address>{WINDBG_ADDRESS}|{HEX}))\s*"

_HINTS: tuple[str, ...] = ("0x", "at ", "!", "`", "Exception", "Child-SP", "<signal", " error", "Timestamp:")
# Those of systemd-coredump, of /proc/PID/maps, and of a backtick inside JSON.
_HINTS += ("build-id", "p 0", "u0060", " pc ", " 000", *events.HINTS)


def may_matter(text: str) -> bool:
    """Every frame but a bare address, and all that bears on frames, has a hint. Most lines have none."""
    return any(hint in text for hint in _HINTS)


class FrameFinder:
    """Finds frames piece by piece, and remembers what one line says about the next."""

    def __init__(
        self,
        module: Module,
        bare_addresses: bool,
        is_ours: Callable[[str, str | None], bool],
        check_timestamp: Callable[[int], None],
    ) -> None:
        """`is_ours` judges a file by its path and its build id. Both may refuse the log."""
        self._module, self._is_ours = module, is_ours
        self.events = events.EventReader(module, check_timestamp)
        self.bare_addresses = bare_addresses
        self._next_kind = AddressKind.EITHER
        self._next_is_interrupted = False
        self._under_trampoline = False
        self.last_place: str | None = None
        """The `module+offset` of the image that the text before had, outside any numbered stack."""
        self.in_report = False
        """Whether the last piece was a frame of a kind that a list of images should follow."""
        self.unknown_line: str | None = None
        """The first text that has the image's name beside an address, in no known shape."""
        self.other_modules: Counter[str] = Counter()
        """The modules of the runtime's frames that are not the image's."""

    def end_trace(self) -> None:
        self._next_kind = AddressKind.EITHER

    def find(self, text: str) -> list[LogFrame]:
        self.in_report = False
        above, self.last_place = self.last_place, None if text.strip(" ,") else self.last_place
        may_be_event = self.events.is_open or may_matter(text)
        if may_be_event and (of_event := self.events.find(text)) is not None:
            return of_event
        # Without a base, one that is plainly an address still counts, so that the user can be told.
        if (self.bare_addresses or "0x" in text) and (alone := regex(_ONLY_ADDRESS).fullmatch(text)):
            address, span = parse_address(alone["address"]), alone.span("frame")
            return [
                LogFrame(alone["frame"], *span, AddressKind.BARE, Edit.APPEND, absolute=address, alone=True)
            ]
        if may_matter(text):
            if (found := self._shaped(text)) is not None:
                return found
            for shape in (self._lldb, self._apple, self._gdb, self._windbg):
                if (found := shape(text)) is not None:
                    self.in_report = True
                    return found
            for shape in (self._kernel, _bare_name):
                if (found := shape(text)) is not None:
                    return found
            if found := self._runtime(text) or self._unnumbered(text, above):
                return found
            self._note_unknown(text)
        return [
            _whole(found, AddressKind.BARE, absolute=parse_address(found[1]))
            for found in (regex(_ADDRESS).finditer(text) if self.bare_addresses else ())
        ]

    def _note_unknown(self, text: str) -> None:
        for found in () if self.unknown_line else regex(_ANY_ADDRESS).finditer(text):
            if self._module.is_named_in(text[max(found.start() - _BESIDE, 0) : found.end() + _BESIDE]):
                self.unknown_line = text[max(found.start() - _BESIDE, 0) : found.end() + _BESIDE].strip()
                return

    def _kind(self, number: str | None) -> AddressKind:
        """A debugger's frame 0 was running, and so was the frame that a signal interrupted."""
        interrupted, self._next_is_interrupted = self._next_is_interrupted, False
        return AddressKind.FAULT if interrupted or (number and not int(number, 16)) else AddressKind.RETURN

    def _shaped(self, text: str) -> list[LogFrame] | None:
        for shape in SHAPES.values():
            if shape.hint in text and (found := regex(shape.pattern).search(text)):
                return self._of_shape(shape, found)
        return None

    def _of_shape(self, shape: Shape, found: re.Match[str]) -> list[LogFrame]:
        fields = defaultdict[str, str | None](lambda: None, found.groupdict())
        module, kind = fields["module"], shape.callers
        ours, unsure = module is None or self._is_ours(module, fields["id"]), self._under_trampoline
        self._under_trampoline = not ours and bool(regex(_TRAMPOLINE).search(fields["name"] or ""))
        if fields["top"] or parse_number(fields["number"], 10) == 0:
            kind = AddressKind.FAULT
        elif unsure:
            # Nothing marks a signal's frame, so one that may lie under its trampoline proves nothing.
            kind = AddressKind.FAULT if kind is AddressKind.CALL else AddressKind.EITHER
        logged = LogFrame(found[0].rstrip(), *found.span("span" if fields["span"] else 0), kind, shape.edit)
        logged.image_offset, logged.ours = parse_number(fields["distance"], 16), True if module else None
        logged.symbol, logged.offset = fields["symbol"], parse_number(fields["offset"], 16)
        if module and (address := parse_number(fields["address"], 16)) is not None:
            logged.absolute, size = address, 0 if self.bare_addresses else self._module.program_size
            logged.image_offset = next((address - at for at in shape.bases if 0 <= address - at < size), None)
        return [logged] * ours

    def _unnumbered(self, text: str, above: str | None) -> list[LogFrame]:
        """The first of a run may have been running, as in `!analyze`; the rest are its callers."""
        frames = list(self._in_module(text, 0, AddressKind.EITHER))
        for logged in frames:
            if above not in (None, logged.text):
                logged.kind = AddressKind.BARE
            above = self.last_place = logged.text
        return frames

    def _gdb(self, text: str) -> list[LogFrame] | None:
        self._next_is_interrupted |= "<signal handler called>" in text
        found = regex(_GDB).search(text)
        if not found or not (found["address"] or (found["number"] and ") at " in found["rest"])):
            return None
        if found["number"] is None:
            # Where the program stopped; the backtrace repeats it as frame 0.
            return []
        kind, (_, named, library) = self._kind(found["number"]), found["rest"].rpartition(") from ")
        if found["rest"].startswith(" from "):
            named, library = " from ", found["rest"]
        if named and not self._module.is_called(library.strip().removeprefix("from ")):
            return []
        edit = Edit.RENAME if ") at " in found["rest"] else Edit.REPLACE
        logged = LogFrame(found[0].rstrip(), *found.span("name"), kind, edit)
        logged.absolute = parse_number(found["address"], 16)
        logged.symbol = None if found["name"].startswith("??") else found["name"]
        return [logged]

    def _lldb(self, text: str) -> list[LogFrame] | None:
        found = regex(_LLDB).search(text) if "frame #" in text else None
        if not found:
            return None
        if found["module"] is None:
            kind, address = self._kind(found["number"]), int(found["address"], 16)
            return [LogFrame(found[0], *found.span("address"), kind, Edit.APPEND, absolute=address)]
        return [self._listed(found, " at " in found["rest"])]

    def _apple(self, text: str) -> list[LogFrame] | None:
        found = regex(_APPLE).search(text)
        if not found:
            return None
        logged = self._listed(found, found["rest"].startswith(" ("))
        if logged.ours and (found["base"] or self._module.is_called(found["symbol"])):
            logged.image_offset, logged.symbol = logged.offset, None
        return [logged]

    def _listed(self, found: re.Match[str], has_position: bool) -> LogFrame:
        """Its module may go by a bundle's id, so only its address can prove that a frame is not ours."""
        edit = Edit.RENAME if has_position else Edit.REPLACE
        logged = LogFrame(found[0].rstrip(), *found.span("name"), self._kind(found["number"]), edit)
        logged.absolute = int(found["address"], 16)
        logged.ours = self._module.is_called(found["module"].strip())
        if logged.ours:
            logged.symbol, logged.offset = found["symbol"], parse_number(found["offset"], 10)
        return logged

    def _windbg(self, text: str) -> list[LogFrame] | None:
        """Only the last column is a frame. RetAddr repeats the next row's."""
        self._next_is_interrupted |= "Child-SP" in text
        row = regex(_WINDBG_ROW).search(text) if "`" in text else None
        if not row:
            return None
        kind = self._kind(row["number"])
        if row["number"]:
            kind = AddressKind.RETURN if int(row["number"], 16) else AddressKind.FAULT
        if site := regex(_ADDRESS).match(text, row.end()):
            return [_whole(site, kind, absolute=parse_address(site[1]))]
        return list(self._in_module(text, row.end(), kind))

    def _in_module(self, text: str, start: int, kind: AddressKind) -> Iterator[LogFrame]:
        for found in regex(_IN_MODULE).finditer(text, start):
            if self._module.is_called(found["module"]):
                logged = LogFrame(found[0], *found.span(), kind, symbol=found["symbol"])
                logged.image_offset = parse_number(found["distance"] or found["enclosed"], 16)
                logged.absolute, logged.offset = (
                    parse_number(found["address"], 16),
                    parse_number(found["offset"], 16),
                )
                logged.ours = logged.symbol is None or logged.offset is not None
                if found["enclosed"]:
                    logged.edit = Edit.APPEND
                yield logged

    def _kernel(self, text: str) -> list[LogFrame] | None:
        found = regex(_KERNEL).search(text) if " error" in text else None
        if not found:
            return None
        module = self._module
        if not module.is_called(found["module"]):
            return []
        if found["file_offset"]:
            into_code = int(found["file_offset"], 16) - module.code_file_offset
        else:
            into_code = int(found["address"], 16) - int(found["mapping"], 16)
        return [_whole(found, AddressKind.FAULT, image_offset=module.code_offset + into_code)]

    def _runtime(self, text: str) -> list[LogFrame]:
        frames = []
        position = 0
        # F# allows spaces in a method's name, even ` at `; but the type's name and a dot come first.
        ats = [-1, *(found.end() for found in regex(_AT).finditer(text))]
        for found in sorted(
            [*regex(_UNNAMED).finditer(text), *regex(_PARAMETERS).finditer(text)], key=re.Match.start
        ):
            unnamed = found[0].startswith("!")
            if unnamed:
                start = _module_start(text, position, found.start())
            else:
                start = _method_start(text, ats, position, found.start(), found["offset"] is not None)
            # Parentheses may be part of the name, as those of a tuple among an interface's arguments are.
            if start is None or (found[0].endswith(")") and text.startswith((">", ",", "("), found.end())):
                continue
            self._note_exception(text[position:start])
            end = found.end() if unnamed or not found["line"] else found.start("line")
            logged, position = LogFrame(text[start:end], start, end, self._next_kind), end
            self._next_kind = AddressKind.RETURN
            if not unnamed:
                logged.method = text[start : text.index(")", found.start()) + 1]
                logged.offset = parse_number(found["offset"], 16)
                logged.edit = Edit.RENAME if found["line"] else Edit.REPLACE
            elif self._module.is_called(name := text[start : found.start()]):
                logged.image_offset, logged.ours = int(found[1], 16), True
            else:
                self.other_modules[name] += 1
                continue
            frames.append(logged)
        self._note_exception(text[position:])
        return frames

    def _note_exception(self, text: str) -> None:
        self._next_kind = top_kind(text) or self._next_kind


def top_kind(text: str) -> AddressKind | None:
    """The first frame under an exception is a faulting instruction if the hardware raised it."""
    kind = None
    for found in regex(_EXCEPTION).finditer(text) if "Exception" in text else ():
        unless_null = AddressKind.HARDWARE if found["hardware"] else AddressKind.RETURN
        kind = AddressKind.NULL_REFERENCE if found["null"] else unless_null
    return kind


def _whole(
    found: re.Match[str], kind: AddressKind, *, absolute: int | None = None, image_offset: int | None = None
) -> LogFrame:
    """Return a frame that keeps its text. One with an offset into the image has that image's name."""
    ours = None if image_offset is None else True
    return LogFrame(found[0], *found.span(), kind, Edit.APPEND, (), absolute, image_offset, ours=ours)


def _bare_name(text: str) -> list[LogFrame] | None:
    found = regex(_BARE_NAME).search(text)
    if not found or "0x" in found[1]:
        return None
    return [LogFrame(found[0], *found.span(1), AddressKind.RETURN, method=found[1], offset=int(found[2]))]


def parse_address(text: str) -> int:
    return int(text.replace("`", ""), 16)


def _module_start(text: str, floor: int, end: int) -> int | None:
    """A file's name may have spaces, so it starts after `at` where there is one."""
    found = regex(_MODULE).search(text, max(floor, end - 300), end)
    return None if found is None else found.start(found.lastindex or 0)


def _method_start(text: str, ats: list[int], floor: int, end: int, has_offset: bool) -> int | None:
    """Return where the name that ends at `end` starts: after `at`, which `StackFrame.ToString` leaves out."""
    floor = max(floor, end - _LONGEST_METHOD)
    at = ats[bisect_left(ats, end) - 1]
    word = max(text.rfind(" ", floor, end), text.rfind("\t", floor, end), floor - 1) + 1
    if at >= floor and (at == word or "." not in text[word:end] or "<" in text[at:word]):
        return at
    return word if has_offset and word < end else None
