"""Running a command so that each .NET process in it waits until its trace has begun."""

import os
import queue
import select
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeAlias

import psutil

from ilfate.base.errors import os_error
from ilfate.jit import ipc, programs
from ilfate.jit.session import Session
from ilfate.jit.transport import REPLY_SECONDS, Channel, Listener

_PORTS = "DOTNET_DiagnosticPorts"
_GRACE_SECONDS = 2
# On Windows: an unhandled exception, FailFast, a fault of the runtime, and the system's own errors.
_CRASH_CODES = {0xE0434352, 0x80131623, 0x80131506}
_NTSTATUS_ERRORS = range(0xC0000000, 0xC0010000)

Streams: TypeAlias = tuple[int | None, int | None]
"""The descriptors of a program's stdin and stdout, where they are not ours."""
Variables: TypeAlias = Callable[[int, Path | None], Mapping[str, str]]
"""Gives the environment variables of one traced process, from its id and its program."""


class _Runtime:
    """A runtime that has called us. It opens a new connection each time that we have used one."""

    def __init__(self, process_id: int) -> None:
        self.process_id = process_id
        self.connections: queue.SimpleQueue[Channel] = queue.SimpleQueue()

    def connect(self) -> Channel:
        try:
            return self.connections.get(timeout=REPLY_SECONDS)
        except queue.Empty:
            raise TimeoutError("the runtime did not connect again") from None

    def close(self) -> None:
        with suppress(queue.Empty):
            while True:
                self.connections.get_nowait().close()


class Launch:
    def __init__(
        self,
        command: Sequence[str],
        request: ipc.TraceRequest,
        environment: Mapping[str, str],
        folder: Path | None,
        include_sdk: bool,
        streams: Streams = (None, None),
        variables: Variables | None = None,
    ) -> None:
        self._variables = variables
        self._variable_names: set[str] = set()
        self.sessions: list[Session] = []
        self.notes: list[str] = []
        self._command = command
        self._request = request
        self._include_sdk = include_sdk
        self._environment = {**os.environ, **environment}
        self._runtimes: dict[bytes, _Runtime] = {}
        self._interrupted = False
        self._admitting = threading.Lock()
        self._closed = False
        with ExitStack() as cleanup:
            self._listener = Listener()
            inherited = _leave_janitor(self._listener, cleanup)
            cleanup.callback(self._listener.close)
            # The user may have ports of their own.
            ports = [self._environment.get(_PORTS), f"{self._listener.address},connect,suspend"]
            self._environment[_PORTS] = ";".join(filter(None, ports))
            try:
                self._child = subprocess.Popen(
                    command,
                    stdin=streams[0],
                    stdout=streams[1],
                    env=self._environment,
                    cwd=folder,
                    pass_fds=inherited,
                )
            except OSError as error:
                hint = f"run it as 'dotnet {command[0]}'" if command[0].endswith(".dll") else None
                raise os_error(command[0], error, hint or "check the command and PATH") from error
            finally:
                for descriptor in inherited:
                    os.close(descriptor)
            self._cleanup = cleanup.pop_all()
        self._acceptor = threading.Thread(target=self._accept_all, daemon=True)
        self._acceptor.start()

    def _accept_all(self) -> None:
        while channel := self._listener.accept():
            try:
                cookie, process_id = ipc.read_advertisement(channel)
            except OSError:
                channel.close()
                continue
            if cookie not in self._runtimes:
                self._runtimes[cookie] = _Runtime(channel.peer_id() or process_id)
                threading.Thread(target=self._greet, args=(self._runtimes[cookie],), daemon=True).start()
            self._runtimes[cookie].connections.put(channel)

    def _greet(self, runtime: _Runtime) -> None:
        try:
            self._trace_if_wanted(runtime)
        except OSError as error:
            self.notes.append(f"process {runtime.process_id} could not be traced: {error.strerror or error}")
        finally:
            # This fails only for a process that has gone.
            with suppress(OSError):
                ipc.resume(runtime.connect())

    def _trace_if_wanted(self, runtime: _Runtime) -> None:
        arguments = programs.arguments_of(runtime.process_id) or _split(ipc.command_line(runtime.connect()))
        program = programs.running_program(runtime.process_id, arguments)
        named_by_user = program is not None and runtime.process_id == self._child.pid
        if self._include_sdk or named_by_user or not programs.is_sdk(program):
            for name, value in (
                self._variables(runtime.process_id, program) if self._variables else {}
            ).items():
                self._variable_names.add(name)
                ipc.set_variable(runtime.connect(), name, value)
            with self._admitting:
                if not self._closed:
                    self.sessions.append(Session(runtime.connect, self._request, runtime.process_id, program))
        else:
            # It may have inherited those of a traced parent.
            for name in [*self._variable_names]:
                ipc.set_variable(runtime.connect(), name, self._environment.get(name))

    @property
    def is_building(self) -> bool:
        """Whether only the SDK has run so far, as while `dotnet run` builds the program."""
        return bool(self._runtimes) and not self.sessions

    @property
    def exit_status(self) -> int | None:
        """As a shell gives it: a signal is 128 plus its number."""
        status = self._child.poll()
        return 128 - status if status is not None and status < 0 else status

    @property
    def crashed(self) -> bool:
        """Whether the command neither ended by itself nor was asked to. A shell dies of the user's Ctrl+C."""
        status = self._child.poll() or 0
        return not self._interrupted and (status < 0 or status in _CRASH_CODES or status in _NTSTATUS_ERRORS)

    def poll(self, *, time_is_up: bool = False) -> bool:
        """Return whether the command has ended, or its time, and everything has arrived."""
        if self._child.poll() is None and not time_is_up:
            return False
        with self._admitting:
            self._closed = True
        # What the command left running goes on, untraced.
        for session in self.sessions:
            session.stop()
        return all(session.ended for session in self.sessions)

    def interrupt(self, signal_number: int) -> None:
        """Pass a signal on to the program, unless the terminal has; the second time, kill it."""
        if sys.platform == "win32":
            if self._interrupted or signal_number != signal.SIGINT:
                self._child.kill()
        elif self._interrupted:
            self._signal(signal.SIGKILL)
        elif signal_number != signal.SIGINT or not _in_foreground():
            self._signal(signal_number)
        self._interrupted = True

    def _signal(self, number: int) -> None:
        # A shell does not pass signals on to the command that it is waiting for.
        for session in self.sessions:
            if not session.ended and session.process_id != self._child.pid:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(session.process_id, number)
        self._child.send_signal(number)

    def why_nothing(self) -> str | None:
        """Return why no compilation was seen, unless there simply was none."""
        executable = shutil.which(self._command[0])
        if executable and programs.is_native_aot(Path(executable)):
            return f"{self._command[0]} is {programs.NATIVE_AOT}; {programs.NATIVE_AOT_REMEDY}"
        if self.sessions:
            return None
        if self._runtimes:
            return "only the SDK's own processes ran; add --sdk to trace them"
        if variable := programs.switched_off_by(self._environment):
            return f"diagnostics are switched off by {variable}=0; unset it"
        return "no .NET process connected; check that the command starts one, with diagnostics on"

    def end(self) -> None:
        """End the command if it still runs, and the traced programs that it started."""
        with self._admitting:
            self._closed = True
        if self._child.poll() is not None:
            return
        self._interrupted = True
        traced, started = {session.process_id for session in self.sessions}, []
        with suppress(psutil.Error):
            descendants = psutil.Process(self._child.pid).children(recursive=True)
            started = [process for process in descendants if process.pid in traced]
        for process in started:
            with suppress(psutil.Error):
                process.terminate()
        self._child.terminate()
        try:
            self._child.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            # A suspended runtime may ignore anything gentler.
            self._child.kill()
            self._child.wait()
        for process in psutil.wait_procs(started, _GRACE_SECONDS)[1]:
            with suppress(psutil.Error):
                process.kill()

    def close(self) -> None:
        self.end()
        self._listener.stop()
        self._acceptor.join()
        for session in self.sessions:
            session.close()
        for runtime in self._runtimes.values():
            runtime.close()
        self._cleanup.close()


def _split(line: str) -> list[str]:
    """Return the arguments of a Windows command line, well enough to find the program among them."""
    balanced = line + '"' * (line.count('"') % 2)
    words = shlex.shlex(balanced, posix=True)
    words.whitespace_split, words.commenters, words.escape, words.quotes = True, "", "", '"'
    return list(words) or [line]


if sys.platform == "win32":

    def _leave_janitor(listener: Listener, cleanup: ExitStack) -> list[int]:
        return []

else:

    def _in_foreground() -> bool:
        """Return whether Ctrl+C on the terminal goes to our process group, and so to the program too."""
        try:
            with Path("/dev/tty").open("rb", buffering=0) as terminal:
                return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
        except OSError:
            return False

    def _leave_janitor(listener: Listener, cleanup: ExitStack) -> list[int]:
        """Start janitor.py, and return the descriptors that the program must inherit."""
        watched, inherited = os.pipe()
        shared = listener.socket.fileno(), watched
        script = [sys.executable, "-I", "-S", str(Path(__file__).with_name("janitor.py"))]
        janitor = subprocess.Popen(
            [*script, *map(str, shared), ipc.RESUME_MESSAGE.hex(), str(listener.folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            pass_fds=shared,
            start_new_session=True,
        )

        def hand_over() -> None:
            if select.select([watched], [], [], 0)[0]:
                janitor.kill()
                janitor.communicate()
                shutil.rmtree(listener.folder, ignore_errors=True)
            else:
                threading.Thread(target=janitor.communicate, daemon=True).start()
            os.close(watched)

        cleanup.callback(hand_over)
        return [inherited]
