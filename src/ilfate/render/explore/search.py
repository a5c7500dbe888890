"""A name that is still being typed. The resolver reads it first, so it means what it does in any command."""

import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from ilfate.base.errors import NoMatchError, UsageError
from ilfate.base.progress import progress
from ilfate.build import Build
from ilfate.managed.display import method_name

_T = TypeVar("_T")
_ADDRESS = re.compile(r"(?:.*[+!])?0x[0-9a-f`]+", re.IGNORECASE)


def searched(
    build: Build, text: str, ask: Callable[[list[str]], _T], is_near: Callable[[str], bool] = lambda _: True
) -> tuple[_T, list[str]]:
    """Return the answer for a text, and the patterns that it was taken for.

    Where a miss is slow, `is_near` says which patterns are worth trying. The text itself is always tried.
    """
    if not (text := text.strip()):
        return ask([]), []
    if _ADDRESS.fullmatch(text):
        from ilfate.queries.show.details import show_methods

        held = show_methods(build, text, limit=0).matches
        names = [method_name(each.identity, assembly=True) for each in held]
        return ask(names), names
    miss = None
    for patterns in ([text], *_completions(text)):
        answers: dict[str, _T] = {}
        for pattern in patterns:
            try:
                with progress("Searching"):
                    answers |= {pattern: ask([pattern])} if is_near(pattern) else {}
            except (NoMatchError, UsageError) as error:
                miss = error if pattern == text else miss
        if found := list(answers):
            return answers[found[0]] if len(found) == 1 else ask(found), found
    if miss:
        raise miss
    return ask([text]), [text]


def _completions(text: str) -> Iterator[list[str]]:
    if "(" in text:
        yield [] if text.endswith(")") else [text.partition("(")[0]]
    elif not text.isidentifier():
        yield [f"{text.rstrip(':')}::*" if text.endswith(":") else f"{text}*"]
    else:
        words = dict.fromkeys((text[0].upper() + text[1:], text))
        yield from ([f"*{word}*::*", f"*::*{word}*"] for word in words)
