"""Output files that appear whole or not at all, and never in place of an input."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from ilfate.base.errors import InputError, os_error

_inputs: ContextVar[set[Path] | None] = ContextVar("inputs", default=None)


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Within this block, `atomic_output` refuses any file that was passed to `protect`."""
    token = _inputs.set(_inputs.get() or set())
    try:
        yield
    finally:
        _inputs.reset(token)


def protect(path: Path) -> None:
    """Note that `path` is an input of the running command."""
    if (inputs := _inputs.get()) is not None:
        inputs.add(path)


@contextmanager
def atomic_output(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a stream whose bytes replace `path` only if the block ends without an error."""
    target = Path(path)
    try:
        _refuse_input(target)
        if target.exists() and not target.is_file():
            # A device or a pipe cannot be replaced, and holds no partial file.
            with target.open("wb") as stream:
                yield stream
            return
        target = target.resolve()
        partial = target.with_name(f".{target.name}.{os.urandom(4).hex()}.partial")
        try:
            with partial.open("xb") as stream:
                yield stream
            _refuse_input(target)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise os_error(path, error, "choose another output file, or free some space") from error


def _refuse_input(target: Path) -> None:
    if target.is_file() and any(path.exists() and path.samefile(target) for path in _inputs.get() or ()):
        raise InputError(target, "this is one of the inputs", "choose another output file")
