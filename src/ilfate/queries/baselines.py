"""The known items that `warnings` and `check` accept. Any JSON of theirs serves, since it has `keys`."""

from collections import Counter
from collections.abc import Iterable

import msgspec

from ilfate.base.errors import InputError
from ilfate.base.files import DiskFile, StrPath
from ilfate.base.output import atomic_output


class _Baseline(msgspec.Struct):
    schema: int
    command: str
    keys: list[str]


class Accepted:
    """A key that is listed once accepts one item, so a second call like a known one is new."""

    def __init__(self, path: StrPath | None, command: str) -> None:
        self._left = None if path is None else Counter(_read(DiskFile(path), command))

    def is_new(self, key: str) -> bool | None:
        """Return None without a baseline."""
        if self._left is None:
            return None
        self._left[key] -= 1
        return self._left[key] < 0

    @property
    def unused(self) -> int:
        return (+self._left).total() if self._left else 0


def _read(file: DiskFile, command: str) -> list[str]:
    remedy = f"write it with 'ilfate {command} --baseline FILE --update-baseline'"
    if not file.on_disk or not file.on_disk.exists():
        raise InputError(file.label, "no such file", remedy)
    try:
        found = msgspec.json.decode(file.text(), type=_Baseline)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(file.label, f"not a baseline ({error})", remedy) from error
    if found.command != command:
        raise InputError(file.label, f"a baseline of '{found.command}'", remedy)
    return found.keys


def write_baseline(path: StrPath, command: str, keys: Iterable[str]) -> None:
    with atomic_output(path) as file:
        file.write(msgspec.json.format(msgspec.json.encode(_Baseline(1, command, sorted(keys)))) + b"\n")
