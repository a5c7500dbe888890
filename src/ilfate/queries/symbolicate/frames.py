"""The shapes in which the runtime, debuggers and operating systems write a frame."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from enum import Enum, auto

from msgspec import Struct

from ilfate.queries.symbolicate.escapes import Escapes, regex

HEX = r"[0-9a-fA-F]{1,16}"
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

# The sanitizers write `(/app/App+0x41)`, and systemd-coredump `(App + 0x41)`.
_NUMBERED = (
    rf"#(?P<number>\d{{1,6}}) +0x{HEX} (?P<name>.{{0,4000}}?)[(/](?P<module>[^(/]{{1,255}}?)"
    rf"(?P<plus>\+| \+ )0x(?P<distance>{HEX})\)(?: \(BuildId: \w+\))?"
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
    rf"|!(?P<address>[0-9a-f]{{16}})\(\)"
    rf"|!(?P<symbol>[\w<>,]{{1,9000}}+)(?:\(\))?(?: ?\+ ?0x(?P<offset>{HEX})\b)?)"
)
_KERNEL = (
    rf"\bip[ :](?P<address>{HEX}) sp[ :]{HEX} error[ :]\w+ in "
    rf"(?P<module>[^\[]{{1,255}})\[(?:(?P<file_offset>{HEX}),)?(?P<mapping>{HEX})\+{HEX}\]"
)
_FAULTING_MODULE = rf"Faulting module name: ([^,]{{1,255}}), version: [^,]*, time stamp: 0x({HEX})"
_FAULT_OFFSET = rf"Fault offset: 0x({HEX})\b"
_ADDRESS = rf"(?<![\w`+])(?<!\+ )(?:0x)?({WINDBG_ADDRESS}|(?<=0x){HEX}|[0-9a-fA-F]{{8,16}})(?![\w`])"
_ONLY_ADDRESS = rf"[\s\ufeff]*+(?P<frame>(?:0[xX])?(?P<address>{WINDBG_ADDRESS}|{HEX}))\s*"

_HINTS: tuple[str, ...] = ("0x", "at ", "!", "`", "Exception", "Child-SP", "<signal", " error", "Timestamp:")
# Those of systemd-coredump, of /proc/PID/maps, and of a backtick inside JSON.
_HINTS += ("build-id", "p 0", "u0060")


class AddressKind(Enum):
    """What a frame's address is."""

    RETURN = auto()
    FAULT = auto()
    """The instruction that was running."""
    EITHER = auto()
    """The top of a trace whose exception is not known."""
    HARDWARE = auto()
    """The top of a trace whose exception the processor may have raised."""
    NULL_REFERENCE = auto()
    CALL = auto()
    """A return address less one byte, or on arm64 less one instruction."""
    BARE = auto()
    """An address whose kind the log does not give, which is taken for a return address."""


class Edit(Enum):
    """What becomes of a frame's span."""

    REPLACE = auto()
    RENAME = auto()
    """Replaced without a position, which the log already has."""
    APPEND = auto()
    APPLE_JSON = auto()
    """It is a frame's object in an `.ips` file, which gains fields."""


class LogFrame(Struct):
    """A frame as a log writes it, before anything has been looked up.

    It is found by `image_offset` if that is known, else by `symbol` or `method` and then `offset`.
    """

    text: str
    start: int
    end: int
    kind: AddressKind
    edit: Edit = Edit.REPLACE
    escapes: Escapes = ()
    absolute: int | None = None
    """Its address in the process, which gives `image_offset` once the image's base is known."""
    image_offset: int | None = None
    symbol: str | None = None
    method: str | None = None
    """As the runtime prints it, with parameters."""
    offset: int | None = None
    ours: bool | None = None
    """Whether the log gives it the image's name, so that failing to find it means something."""
    alone: bool = False
    """Whether it is a bare address on a line of its own, and so surely meant as a frame."""

    @property
    def by_runtime(self) -> bool:
        return self.method is not None or "!<BaseAddress>" in self.text


class Module(Struct):
    """What a log may call the image, and what else it may know it by."""

    file_names: list[str]
    build_id: str | None = None
    timestamp: int | None = None
    code_offset: int = 0
    """That of the first mapped page of code, from the base."""
    code_file_offset: int = 0

    def __post_init__(self) -> None:
        # The runtime drops the last extension, even from a name like `My.App` that has none.
        stems = [name.rpartition(".")[0] or name for name in self.file_names]
        self.file_names = list(map(_plain, [*self.file_names, *stems]))

    def is_called(self, path: str) -> bool:
        return _file_name(path) in self.file_names

    def add_name(self, path: str) -> None:
        if not self.is_called(path):
            self.file_names.append(_file_name(path))

    def has_id(self, text: str) -> bool:
        """Tools group the digits as they like, and write a PDB's age in several ways."""
        return self.build_id is not None and _digits(text) == _digits(self.build_id)


def _file_name(path: str) -> str:
    return _plain(path.replace("\\", "/").rpartition("/")[2].removesuffix(" (deleted)"))


def _plain(name: str) -> str:
    """Windows ignores case, and WinDbg writes `_` for punctuation."""
    return re.sub(r"\W", "_", name.casefold())


def _digits(build_id: str) -> str:
    return build_id.replace("-", "").lower()[:32]


def may_matter(text: str) -> bool:
    """Every frame but a bare address, and all that bears on frames, has a hint. Most lines have none."""
    return any(hint in text for hint in _HINTS)


class FrameFinder:
    """Finds frames piece by piece, and remembers what one line says about the next."""

    def __init__(self, module: Module, bare_addresses: bool) -> None:
        self._module = module
        self.bare_addresses = bare_addresses
        self._next_kind = AddressKind.EITHER
        self._next_is_interrupted = False
        self._under_trampoline = False
        self._faulting_module = ""
        self.last_place: str | None = None
        """The `module+offset` of the image that the text before had, outside any numbered stack."""
        self.in_report = False
        """Whether the last piece was a frame of a kind that a list of images should follow."""
        self.timestamp: int | None = None
        """The image's time stamp, if the last piece gave it."""
        self.other_modules: Counter[str] = Counter()
        """The modules of the runtime's frames that are not the image's."""

    def end_trace(self) -> None:
        self._next_kind = AddressKind.EITHER

    def find(self, text: str) -> list[LogFrame]:
        self.in_report, self.timestamp = False, None
        above, self.last_place = self.last_place, None if text.strip(" ,") else self.last_place
        # Without a base, one that is plainly an address still counts, so that the user can be told.
        if (self.bare_addresses or "0x" in text) and (alone := regex(_ONLY_ADDRESS).fullmatch(text)):
            address, span = parse_address(alone["address"]), alone.span("frame")
            return [
                LogFrame(alone["frame"], *span, AddressKind.BARE, Edit.APPEND, absolute=address, alone=True)
            ]
        if may_matter(text):
            if (found := self._numbered(text)) is not None:
                return found
            for shape in (self._lldb, self._apple, self._gdb, self._windbg):
                if (found := shape(text)) is not None:
                    self.in_report = True
                    return found
            for shape in (self._kernel, self._event_log, _bare_name):
                if (found := shape(text)) is not None:
                    return found
            if found := self._runtime(text) or self._unnumbered(text, above):
                return found
        return [
            _whole(found, AddressKind.BARE, absolute=parse_address(found[1]))
            for found in (regex(_ADDRESS).finditer(text) if self.bare_addresses else ())
        ]

    def _kind(self, number: str | None) -> AddressKind:
        """A debugger's frame 0 was running, and so was the frame that a signal interrupted."""
        interrupted, self._next_is_interrupted = self._next_is_interrupted, False
        return AddressKind.FAULT if interrupted or (number and not int(number, 16)) else AddressKind.RETURN

    def _numbered(self, text: str) -> list[LogFrame] | None:
        """Nothing marks a signal's frame here, so one that may lie under its trampoline proves nothing."""
        found = regex(_NUMBERED).search(text) if "#" in text else None
        if not found:
            return None
        ours, unsure = self._module.is_called(found["module"]), self._under_trampoline
        self._under_trampoline = not ours and bool(regex(_TRAMPOLINE).search(found["name"]))
        if not int(found["number"]):
            kind = AddressKind.FAULT
        elif found["plus"] == "+":
            kind = AddressKind.FAULT if unsure else AddressKind.CALL
        else:
            kind = AddressKind.EITHER if unsure else AddressKind.RETURN
        offset = int(found["distance"], 16)
        return [_whole(found, kind, image_offset=offset)] * ours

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
        logged.absolute = _number(found["address"], 16)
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
            logged.symbol, logged.offset = found["symbol"], _number(found["offset"], 10)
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
                logged.image_offset = _number(found["distance"] or found["enclosed"], 16)
                logged.absolute, logged.offset = _number(found["address"], 16), _number(found["offset"], 16)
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

    def _event_log(self, text: str) -> list[LogFrame] | None:
        if named := regex(_FAULTING_MODULE).search(text):
            self._faulting_module = named[1]
            self.timestamp = int(named[2], 16) if self._module.is_called(named[1]) else None
        found = regex(_FAULT_OFFSET).search(text)
        if not found:
            return [] if named else None
        module, self._faulting_module = self._faulting_module, ""
        if module == "unknown":
            return [_whole(found, AddressKind.FAULT, absolute=int(found[1], 16))]
        return [_whole(found, AddressKind.FAULT, image_offset=int(found[1], 16))] * self._module.is_called(
            module
        )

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
                logged.offset = _number(found["offset"], 16)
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
        """The first frame under an exception is a faulting instruction if the hardware raised it."""
        for found in regex(_EXCEPTION).finditer(text) if "Exception" in text else ():
            unless_null = AddressKind.HARDWARE if found["hardware"] else AddressKind.RETURN
            self._next_kind = AddressKind.NULL_REFERENCE if found["null"] else unless_null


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


def _number(text: str | None, radix: int) -> int | None:
    return None if text is None else int(text, radix)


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
