"""Names from the input, as text that is safe to show."""

import re

# Controls, line separators, direction overrides and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# GitHub's runner obeys a line that starts with `::`. It and Azure's obey `##[` and `##vso[` anywhere.
_LINE_COMMAND = re.compile(r"(\n(?:[^\S\n]|[\xad\u200b-\u200d\u2060\ufeff])*):(?=:)")
_INLINE_COMMAND = re.compile(r"##(?=[A-Za-z]*\[)")


def printable(text: str) -> str:
    """Return `text` with every character that could steer a terminal or a reader written as `\\uXXXX`."""
    return text if text.isprintable() else _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def inert(lines: str) -> str:
    """Return whole lines of output in which a CI service finds no command. JSON keeps its meaning."""
    return _INLINE_COMMAND.sub(r"#\\u0023", _LINE_COMMAND.sub(r"\1\\u003a", f"\n{lines}")[1:])


def plural(count: int, noun: str, nouns: str | None = None) -> str:
    """Return the count with its noun, as in `1 method` and `1,200 methods`."""
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"
