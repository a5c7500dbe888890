"""Watching the JIT of a running program."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ilfate.base.errors import UsageError, os_error
from ilfate.base.output import atomic_output
from ilfate.formats.nettrace import runtime
from ilfate.formats.nettrace.saving import saved_form
from ilfate.jit.attach import Attachment
from ilfate.jit.compilations import Compilation, Completeness
from ilfate.jit.decoder import TraceDecoder
from ilfate.jit.ipc import TraceRequest
from ilfate.jit.launch import Launch, Streams, Variables
from ilfate.jit.session import Session
from ilfate.jit.trace import Trace, decode

_POLL_SECONDS = 0.01
# The runtime writes in bursts, ten times a second. Events are in order only across a whole burst.
_QUIET_SECONDS = 0.005


@dataclass
class _Following:
    decoder: TraceDecoder
    position: int = 0


class JitMonitor:
    """A context manager that yields compilations as they start.

        with JitMonitor(["dotnet", "App.dll"]) as monitor:
            for compilation in monitor:
                print(compilation.method)

    Give a `command` to launch, or a `pid` to attach to. Iteration ends when the program does, or after
    `duration` seconds, without the time in which only the SDK ran. Leaving the block ends a launched program
    that still runs.

    `callers` keeps what is needed to name stacks; precompiled frames get their names when the trace ends.
    `rundown` does that only for `traces` and `save`, so that memory does not grow meanwhile.
    `inlining` records the decisions that `traces` then holds. `keywords` adds others of the runtime's.
    `sdk` traces the SDK's own processes too. `environment` is added to ours, and `variables` gives each
    traced process more of its own.
    """

    def __init__(
        self,
        command: Sequence[str | os.PathLike[str]] | None = None,
        *,
        pid: int | None = None,
        duration: float | None = None,
        callers: bool = False,
        rundown: bool = False,
        inlining: bool = False,
        keywords: int = 0,
        sdk: bool = False,
        environment: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        streams: Streams = (None, None),
        variables: Variables | None = None,
    ) -> None:
        if isinstance(command, str) or bool(command) == (pid is not None):
            raise UsageError("give either a command, as a list of arguments, or a pid")
        keywords |= TraceRequest().keywords | runtime.INLINING_KEYWORD * inlining
        # A trace that begins late has only its rundown to name the modules.
        self._request = TraceRequest(keywords, rundown=rundown or callers or pid is not None)
        self._command = [os.fspath(argument) for argument in command or ()]
        self._pid = pid
        self._duration = duration
        self._callers = callers
        self._inlining = inlining
        self._sdk, self._streams, self._variables = sdk, streams, variables
        self._environment = environment or {}
        self._folder = None if cwd is None else Path(cwd)
        self._opened: Launch | Attachment | None = None
        self._deadline: float | None = None
        self._origin_ticks: int | None = None
        self._signals: list[int] = []
        self._programs: dict[int | None, Path | None] = {}
        self._following: dict[Session, _Following] = {}
        self._finished: dict[Session, Completeness] = {}
        self._compilations = self._follow()
        self.has_compilations = False
        """Whether any has been read so far."""
        self.time_is_up = False
        """Whether `duration` has passed."""

    def __enter__(self) -> Self:
        if self._pid is None:
            self._opened = Launch(
                self._command,
                self._request,
                self._environment,
                self._folder,
                self._sdk,
                self._streams,
                self._variables,
            )
        else:
            self._opened = Attachment(self._pid, self._request)
        if self._duration is not None:
            self._deadline = time.monotonic() + self._duration
        return self

    def __exit__(self, *_: object) -> None:
        self._source.close()

    def __iter__(self) -> Iterator[Compilation]:
        return self._compilations

    @property
    def _source(self) -> Launch | Attachment:
        if self._opened is None:
            raise UsageError("use a JitMonitor in a 'with' statement")
        return self._opened

    @property
    def exit_status(self) -> int | None:
        """That of a launched command, once it has ended."""
        return self._source.exit_status

    @property
    def completeness(self) -> Completeness:
        """What the traces that have ended lack."""
        return Completeness.total(self._finished.values())

    @property
    def warnings(self) -> list[str]:
        return [*self._source.notes, *self.completeness.warnings]

    @property
    def untraced(self) -> list[str]:
        """What the run lacks, and no trace shows: processes that escaped, or a crash of the command."""
        source = self._source
        crashed = isinstance(source, Launch) and source.crashed and not self.completeness.truncated
        return source.notes + [f"the command crashed or was killed (status {source.exit_status})"] * crashed

    @property
    def gaps(self) -> list[str]:
        """Why the compilations so far may not be all. A budget passes only if there is no such reason."""
        nothing = [] if self._finished else [f"nothing was traced: {self.why_nothing() or 'it still runs'}"]
        running = ["the trace has not ended"] if self._following.keys() - self._finished.keys() else []
        return [*self.untraced, *self.completeness.warnings, *(running or nothing)]

    def why_nothing(self) -> str | None:
        """After a run without compilations: what kept us from seeing any, if something did."""
        return self._source.why_nothing()

    def program(self, process_id: int | None) -> Path | None:
        """Return the assembly or executable that a traced process runs."""
        return self._programs.get(process_id)

    def interrupt(self, signal_number: int) -> None:
        """Pass a signal on to a launched program, or let go of an attached one. It is safe in a handler."""
        self._signals.append(signal_number)

    def _rounds(self) -> Iterator[None]:
        """Yield until everything has arrived, and once more after that."""
        source = self._source
        while not (source.poll(time_is_up=self.time_is_up) if isinstance(source, Launch) else source.poll()):
            yield
            while self._signals:
                source.interrupt(self._signals.pop())
            if self._duration is not None and isinstance(source, Launch) and source.is_building:
                self._deadline = time.monotonic() + self._duration
            if self._deadline is not None and time.monotonic() >= self._deadline:
                self.time_is_up = True
                for session in source.sessions:
                    session.stop()
            time.sleep(_POLL_SECONDS)
        yield

    def _follow(self) -> Iterator[Compilation]:
        for _ in self._rounds():
            for session in [*self._source.sessions]:
                if session not in self._finished:
                    for compilation in self._catch_up(session):
                        self.has_compilations = True
                        yield compilation

    def _catch_up(self, session: Session) -> Iterator[Compilation]:
        if session not in self._following:
            self._following[session] = _Following(self._decoder(session, self._callers, False))
        following, ended = self._following[session], session.ended
        decoder = following.decoder
        for chunk in session.chunks(following.position):
            following.position += len(chunk)
            decoder.feed(chunk)
            self._note_process(session, decoder)
            yield from decoder.take(at_rest=False)
        quiet = time.monotonic() - session.last_arrival > _QUIET_SECONDS
        if ended or (quiet and following.position == session.size):
            yield from decoder.take()
        if ended:
            del self._following[session]
            self._finish(session, decoder.process.completeness)

    def _note_process(self, session: Session, decoder: TraceDecoder) -> None:
        if header := decoder.reader.header:
            # Every process reads the same clock, so their times can share an origin.
            if self._origin_ticks is None:
                self._origin_ticks = header.start_ticks
            self._programs[header.process_id] = session.program

    def _finish(self, session: Session, completeness: Completeness) -> None:
        if session.failure:
            raise os_error(f"the trace of process {session.process_id}", session.failure, "free some space")
        self._finished[session] = completeness

    def _decoder(self, session: Session, stacks: bool, inlining: bool) -> TraceDecoder:
        name = f"process {session.process_id}"
        decoder = TraceDecoder(name, stacks=stacks, inlining=inlining, origin_ticks=self._origin_ticks)
        decoder.learn(session.earlier_rundown)
        return decoder

    def wait(self) -> None:
        """Return once the program has ended, or the duration has passed."""
        for _ in self._rounds():
            pass

    def traces(self) -> tuple[Trace, ...]:
        """Wait, and return the whole trace of each process, in order of their start."""
        self.wait()
        traces = []
        for session in self._source.sessions:
            decoder = self._decoder(session, True, self._inlining)
            traces.append(decode(session.chunks(), session.size, decoder))
            self._note_process(session, decoder)
            self._finish(session, traces[-1].completeness)
            self.has_compilations |= bool(traces[-1].compilations)
        return tuple(traces)

    def save(self, path: str | os.PathLike[str]) -> list[Path]:
        """Wait, and write the first process's trace to `path`, and each other's to `NAME.PID.nettrace`.

        The program's arguments are blanked.
        """
        self.wait()
        first = Path(path)
        saved: list[Path] = []
        for session in self._source.sessions:
            saved.append(first.with_stem(f"{first.stem}.{session.process_id}") if saved else first)
            with atomic_output(saved[-1]) as file:
                file.writelines(saved_form(str(saved[-1]), session.chunks()))
        return saved
