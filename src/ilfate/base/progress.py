"""Progress of long work. The library only reports it; the command line decides whether it is shown."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_running: list["Task"] = []


@dataclass(eq=False)
class Task:
    title: str
    total: int | None
    done: int = 0


@contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Announce a piece of work, and yield the function that adds to the amount done."""
    task = Task(title, total)

    def advance(amount: int) -> None:
        task.done += amount

    _running.append(task)
    try:
        yield advance
    finally:
        _running.remove(task)


def current_task() -> Task | None:
    """Return the work that began last and has not ended. Any thread may ask."""
    return next(iter(_running[-1:]), None)
