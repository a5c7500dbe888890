"""The trim, AOT and single-file warnings in the output of a build."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_CODE = re.compile(r" ?: (?:(Trim analysis|AOT analysis) )?(?:warning|error) (IL[23][0-9]{3}): ")
_COLOUR = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\]8;[^\x1b\x07]*(?:\x1b\\|\x07))")
# What MSBuild's nodes, Docker and CI services put before a line.
_PREFIXES = re.compile(r"(?:\s+|[0-9:]+>|#[0-9]+ [0-9.]+ |\[?[0-9-]{10}[T ][0-9:.]+Z?\]? |##\[\w+\])*")
_PLACE = re.compile(r"(.+)\(([0-9]{1,9})((?:,[0-9]+)*)\)")
_PROJECT = re.compile(r" \[([^\[\]]+?\.\w\wproj)(?:::[^\[\]]*)?\]$")
_MEMBER = re.compile(r"((?:[^\s:'(]|, )+(?:\([^:']*\))?): ")
_TOOLS = ("ILC", "ILLink", "EXEC")
_LONGEST_LINE = 1 << 14


class LoggedWarning(NamedTuple):
    code: str
    message: str
    member: str | None
    """As the compiler or the trimmer displays it. The C# analyser names none."""
    file: str | None
    line: int | None
    project: str | None


def read_warnings(text: str) -> Iterator[LoggedWarning]:
    for line in text.replace("\xa0", " ").splitlines():
        plain = _COLOUR.sub("", line[:_LONGEST_LINE]).rstrip() if " IL" in line or "mIL" in line else ""
        if found := _CODE.search(plain):
            source, message = _PREFIXES.sub("", plain[: found.start()], count=1), plain[found.end() :]
            if project := _PROJECT.search(message):
                message = message[: project.start()]
            place, member = _PLACE.fullmatch(source), _MEMBER.match(message)
            is_tools = found[1] or source in _TOOLS or not (place and place[3])
            yield LoggedWarning(
                found[2],
                message[member.end() :] if member and is_tools else message,
                member[1] if member and is_tools else None,
                place[1] if place else None,
                int(place[2]) if place else None,
                project[1] if project else None,
            )
