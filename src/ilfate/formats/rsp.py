"""The compiler's response file, `App.ilc.rsp`: one argument per line."""

import re
from typing import NamedTuple

from ilfate.base.errors import InputError

_OPTION = re.compile(r"(--?[A-Za-z][\w-]*)(?:[:= ]\s*(.*))?")
_LONG_NAMES = {"-r": "--reference", "-o": "--out", "-O": "--optimize", "-g": "--debug"}
_OPTIMISING = ("--optimize", "--optimize-space", "--optimize-time", "--os", "--ot")


class ResponseFile(NamedTuple):
    """Paths are as written, on the machine that built. Options are keyed by their long, lower-case names."""

    inputs: tuple[str, ...]
    options: dict[str, list[str]]

    def values(self, option: str) -> list[str]:
        return self.options.get(option, [])

    def value(self, option: str) -> str | None:
        """Return the option's last value, which is empty for a flag; None if it was not given."""
        return next(reversed(self.values(option)), None)

    def settings(self, option: str) -> dict[str, str]:
        """Return the `Name=value` pairs of an option such as `--feature` or `--runtimeknob`."""
        pairs = (value.partition("=") for value in self.values(option))
        return {name.strip(): value.strip() for name, _, value in pairs}

    @property
    def is_optimised(self) -> bool:
        return any(option in self.options for option in _OPTIMISING)

    @property
    def rid(self) -> str | None:
        system, architecture = self.value("--targetos"), self.value("--targetarch")
        target = f"{system}-{architecture}" if system and architecture else None
        return self.settings("--runtimeknob").get("RUNTIME_IDENTIFIER", target)


def parse_response_file(text: str, label: str, last: str = "--targetarch") -> ResponseFile:
    """The option `last` follows the references, so a file that was cut short lacks it."""
    inputs: list[str] = []
    options: dict[str, list[str]] = {}
    for line in map(str.strip, text.splitlines()):
        argument = _unquoted(line)
        if found := _OPTION.fullmatch(argument):
            name = _LONG_NAMES.get(found[1], found[1].lower())
            options.setdefault(name, []).append(_unquoted(found[2] or ""))
        elif argument and not argument.startswith("#"):
            inputs.append(argument)
    if not inputs or not options.keys() >= {"--out", "--reference", last} or "\0" in text:
        cause = (
            "not a whole response file of the Native AOT compiler" if text.strip() else "the file is empty"
        )
        raise InputError(label, cause, "publish again, or delete it")
    return ResponseFile(tuple(inputs), options)


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text
