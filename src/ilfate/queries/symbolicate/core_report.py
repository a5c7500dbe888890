"""What a core dump holds, as text that reads like the runtime's own stack traces."""

from collections.abc import Iterator

from msgspec.structs import replace

from ilfate.base.text import plural, printable
from ilfate.queries.symbolicate.results import Cause, Crash, Frame, ThreadStack, Thrown
from ilfate.queries.symbolicate.rewriting import frame_lines, without_hidden

_CAUSES = {
    Cause.UNHANDLED_EXCEPTION: "died of an unhandled exception",
    Cause.FAIL_FAST: "was ended by FailFast",
    Cause.STACK_OVERFLOW: "died of a stack overflow",
    Cause.FAULT: "died of a fault",
    Cause.SIGNAL: "was ended by a signal",
    Cause.SNAPSHOT: "had not crashed when this core was taken",
    None: "left a core that does not say why it ended",
}
_AT = "   at "
_Shown = set[int | None]


def report(crash: Crash, name: str, all_frames: bool) -> str:
    signal = f" ({crash.signal} in thread {crash.thread})" if crash.signal else ""
    lines = [f"{name} {_CAUSES[crash.cause]}{signal}.", *(crash.message or "").splitlines()]
    shown: _Shown = set()
    for thrown in crash.exceptions:
        lines += "", *_exception(thrown, all_frames, shown)
    # A hung server has dozens of threads that wait in one place.
    alike: dict[object, list[ThreadStack]] = {}
    for thread in crash.threads:
        stack = [(frame.input, frame.after_gap) for frame in thread.frames]
        key = *stack, thread.repeats, thread.omitted, thread.complete, thread.id == crash.thread
        alike.setdefault(key, []).append(thread)
    for threads in alike.values():
        title = f"Thread{'s' * (len(threads) > 1)} {', '.join(str(thread.id) for thread in threads)}"
        lines += "", f"{title}{' (got the signal)' * (threads[0].id == crash.thread)}:"
        lines += _stack(threads[0], shown)
    return "".join(f"{printable(line)}\n" for line in lines)


def _exception(thrown: Thrown, all_frames: bool, shown: _Shown) -> Iterator[str]:
    title = ": ".join(filter(None, (thrown.type or "An exception", thrown.message)))
    yield from (f"{' ' * thrown.depth}---> {title}" if thrown.depth else title).splitlines()
    for frame in thrown.frames:
        if all_frames or not frame.hidden:
            yield from _frame(frame if all_frames else without_hidden(frame), shown)


def _stack(thread: ThreadStack, shown: _Shown) -> Iterator[str]:
    ends = {repeat.start + repeat.length - 1: repeat for repeat in thread.repeats}
    for number, frame in enumerate(thread.frames):
        if thread.omitted and thread.omitted.start == number:
            yield f"   --- {plural(thread.omitted.count, 'more frame')} ---"
        if frame.after_gap:
            yield "   --- frames may be missing here; the next was found by searching the stack ---"
        yield from _frame(frame, shown)
        if repeat := ends.get(number):
            above = "frame above occurs" if repeat.length == 1 else f"{repeat.length} frames above occur"
            yield f"   --- the {above} {repeat.times:,} times ---"
    if not thread.complete:
        yield "   --- the rest of this stack cannot be read ---"


def _frame(frame: Frame, shown: _Shown) -> list[str]:
    if frame.address is None and frame.symbol:
        return [f"{_AT}{frame.symbol} + {frame.offset:#x} ({frame.input})"]
    if frame.address in shown:
        # The crashed thread repeats the exception's frames, and once is enough for their source.
        inlined = tuple(replace(place, source=(), source_url=None) for place in frame.inlined)
        frame = replace(frame, source=(), source_url=None, inlined=inlined)
    shown.add(frame.address)
    return frame_lines(_AT, frame)
