"""A name that is still being typed. The resolver reads it first, so it means what it does in any command."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from ilfate.base.errors import NoMatchError, UsageError
from ilfate.build import Build
from ilfate.managed.display import method_name

_T = TypeVar("_T")
_ADDRESS = re.compile(r"(?:.*[+!])?0x[0-9a-f`]+", re.IGNORECASE)


def searched(build: Build, text: str, ask: Callable[[list[str]], _T]) -> tuple[_T, list[str]]:
    """Return the answer for a text, and the patterns that it was taken for."""
    if not (text := text.strip()):
        return ask([]), []
    if _ADDRESS.fullmatch(text):
        from ilfate.queries.show.details import show_methods

        held = show_methods(build, text, il=False, code=False, calls=False).matches
        names = [method_name(each.identity, assembly=True) for each in held]
        return ask(names), names
    try:
        return ask([text]), [text]
    except (NoMatchError, UsageError):
        for patterns in _completions(text):
            answers = {}
            for pattern in patterns:
                with suppress(NoMatchError, UsageError):
                    answers[pattern] = ask([pattern])
            if found := list(answers):
                return answers[found[0]] if len(found) == 1 else ask(found), found
        raise


def last_word(text: str) -> str:
    """Return what the row that was looked for most likely has in its name."""
    return ["", *re.findall(r"\w+", re.split("[(<]", text)[0])][-1]


def _completions(text: str) -> Iterator[list[str]]:
    if "(" in text:
        yield [] if text.endswith(")") else [text.partition("(")[0]]
    elif not text.isidentifier():
        yield [f"{text.rstrip(':')}::*" if text.endswith(":") else f"{text}*"]
    else:
        words = dict.fromkeys((text[0].upper() + text[1:], text))
        yield from ([f"*{word}*::*", f"*::*{word}*"] for word in words)
