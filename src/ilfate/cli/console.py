"""The standard streams: what each can show, messages on stderr, and the progress line."""

import io
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TextIO

from ilfate.base.progress import Progress, watching
from ilfate.base.text import inert, printable

if TYPE_CHECKING:
    from ilfate.render.terminal import Screen

_FIRST_DELAY_SECONDS = 1.0
_REFRESH_SECONDS = 0.1


class _StatusLine:
    """One line at the bottom of stderr, which anything else that is printed clears first."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._width = 0

    def show(self, text: str) -> None:
        with self.lock:
            if text or self._width:
                sys.stderr.write(f"\r{text.ljust(self._width)}\r")
                sys.stderr.flush()
            self._width = len(text)


_status = _StatusLine()


@contextmanager
def clear_of_progress() -> Iterator[None]:
    """Keep the progress line away while something else is printed."""
    with _status.lock:
        _status.show("")
        yield


def prepare_streams() -> None:
    """Make stdout and stderr exist, and take any name."""
    # A closed descriptor would go to the next file that is opened. A write to this stdout fails.
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_WRONLY if number == 2 else os.O_RDONLY), number)
            setattr(sys, name, open(number, "w", closefd=False) if number else None)  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows would give a pipe the legacy code page.
            is_free = not (stream.isatty() or os.environ.get("PYTHONIOENCODING"))
            stream.reconfigure(encoding="utf-8" if is_free else None, errors="backslashreplace")


def say(text: str) -> None:
    """Write one line to stderr. If nobody reads that, the answer still counts."""
    with clear_of_progress(), suppress(OSError):
        print(inert(printable(text)), file=sys.stderr, flush=True)


def note(text: str) -> None:
    say(f"ilfate: {text}")


def warn(text: str) -> None:
    note(f"warning: {text}")


def columns_of(stream: TextIO) -> int:
    if (setting := os.environ.get("COLUMNS", "")).isdecimal() and int(setting):
        return int(setting)
    # Windows refuses any descriptor but the first three with a ValueError.
    with suppress(OSError, ValueError):
        return os.get_terminal_size(stream.fileno()).columns or 80
    return 80


def screen_of(stream: TextIO) -> "Screen":
    """Return what a stream can show."""
    from ilfate.render.terminal import Screen

    unicode = (stream.encoding or "").lower().startswith("utf")
    if not stream.isatty():
        # Windows PowerShell decodes a pipe by the console's code page.
        return Screen(unicode=unicode and sys.platform != "win32")
    from rich.console import Console

    console = Console(file=stream)
    colour = console.color_system is not None and not console.no_color and not console.legacy_windows
    return Screen(columns_of(stream), colour, unicode)


@contextmanager
def showing_progress() -> Iterator[None]:
    """On a terminal, show what the library is doing once it has taken a second."""
    if not sys.stderr.isatty():
        yield
        return
    finished, latest = threading.Event(), deque[Progress | None]([None], 1)
    thread = threading.Thread(target=_refresh, args=(finished, latest), daemon=True)
    thread.start()
    try:
        with watching(latest.append):
            yield
    finally:
        finished.set()
        thread.join()
        _status.show("")


def _refresh(finished: threading.Event, latest: deque[Progress | None]) -> None:
    delay = _FIRST_DELAY_SECONDS
    while not finished.wait(delay):
        delay = _REFRESH_SECONDS
        text = ""
        if task := latest[0]:
            text = (
                f"{task.title}... {min(task.done / task.total, 1):.0%}" if task.total else f"{task.title}..."
            )
        _status.show(printable(text)[: columns_of(sys.stderr) - 1])
