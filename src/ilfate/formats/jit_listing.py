"""The text that the JIT writes under `DOTNET_JitDisasm`."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# Threads share the file, so either mark may stand in the middle of another thread's line.
_MARK = re.compile(r"; Assembly listing for method (.*)|; Total bytes of code ([0-9]{1,9})\n")
_HEADER = re.compile(r"([^:\[]*)[^:]*:([^\[(]*).*?(?: \(([^()]*)\))?")


class JitListing(NamedTuple):
    type: str
    """The metadata name, without generic arguments."""
    name: str
    """As far as its first bracket."""
    tier: str | None
    """In the JIT's words."""
    size: int | None
    """None if the text is cut off, or mixed with that of a method that another thread was compiling."""
    lines: tuple[str, ...]


def read_listings(lines: Iterable[str]) -> Iterator[JitListing]:
    """Yield a listing for each header, in their order. Anything between listings is skipped."""
    headers: list[str] = []
    text: list[str] = []
    unfinished = 0
    for line in lines:
        if (mark := _MARK.search(line)) is None:
            text += [line.rstrip()] * bool(headers)
        elif mark[2] is None:
            headers.append(mark[1])
            unfinished += 1
        elif headers and (unfinished := unfinished - 1) == 0:
            whole = (int(mark[2]), text) if len(headers) == 1 else (None, [])
            yield from (_listing(header, *whole) for header in headers)
            headers, text = [], []
    yield from (_listing(header, None, []) for header in headers)


def _listing(header: str, size: int | None, lines: list[str]) -> JitListing:
    found = _HEADER.fullmatch(header.rstrip()) if ":" in header else None
    owner, name, tier = found.groups() if found else ("", header, None)
    # A dynamic method's type is written `(dynamicClass)`.
    return JitListing(owner.strip("()"), name, tier, size, tuple("\n".join(lines).strip("\n").splitlines()))
