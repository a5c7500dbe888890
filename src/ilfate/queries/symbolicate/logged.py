"""A frame as a log writes it, and the names by which a log may know the image."""

import re
from enum import Enum, auto

from msgspec import Struct

from ilfate.queries.symbolicate.escapes import Escapes

HEX = r"[0-9a-fA-F]{1,16}"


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
    SENTRY_JSON = auto()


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
    is_top: bool = False
    """Whether the frame before it in the log is known not to be its callee."""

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
    program_size: int = 0
    """The extent of its addresses; 0 for a library, which no tool loads at a fixed place."""

    def __post_init__(self) -> None:
        # The runtime drops the last extension, even from a name like `My.App` that has none.
        stems = [name.rpartition(".")[0] or name for name in self.file_names]
        self.file_names = list(map(_plain, [*self.file_names, *stems]))

    def is_called(self, path: str) -> bool:
        return _file_name(path) in self.file_names

    def add_name(self, path: str) -> None:
        # An Android package holds other libraries too.
        if not self.is_called(path) and not path.endswith(".apk"):
            self.file_names.append(_file_name(path))

    def is_named_in(self, text: str) -> bool:
        return any(_plain(word) in self.file_names for word in re.findall(r"\w[\w.-]*+", text))

    def has_id(self, text: str) -> bool:
        """Tools group the digits as they like, and write a PDB's age in several ways."""
        return self.build_id is not None and _digits(text) == _digits(self.build_id)


def _file_name(path: str) -> str:
    return _plain(re.split(r"[/\\]|\.apk!", path)[-1].removesuffix(" (deleted)"))


def _plain(name: str) -> str:
    """Windows ignores case, and WinDbg writes `_` for punctuation."""
    return re.sub(r"\W", "_", name.casefold())


def _digits(build_id: str) -> str:
    return build_id.replace("-", "").lower()[:32]


def parse_number(text: str | None, radix: int) -> int | None:
    return None if text is None else int(text, radix)
