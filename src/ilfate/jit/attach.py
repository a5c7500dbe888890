"""Tracing a process that is already running."""

import os
import sys
import time
from contextlib import closing
from pathlib import Path

from ilfate.base.errors import InputError, os_error
from ilfate.jit import programs
from ilfate.jit.ipc import TraceRequest
from ilfate.jit.session import Session
from ilfate.jit.transport import PIPES, Channel, connect

_START_UP_SECONDS = 1.0
_LARGEST_ID = (1 << 31) - 1


class Attachment:
    def __init__(self, process_id: int, request: TraceRequest) -> None:
        self._id = process_id
        self._name = f"process {process_id}"
        self.notes: list[str] = []
        self.exit_status: int | None = None
        try:
            self._address = self._find_endpoint()
            arguments = programs.arguments_of(process_id)
            program = arguments and programs.running_program(process_id, arguments)
            self.sessions = [Session(self._connect, request, process_id, program or None)]
            self._list_what_is_there(self.sessions[0])
        except PermissionError as error:
            remedy = "run ilfate as the same user, or as root"
            raise InputError(self._name, "no permission to attach to it", remedy) from error
        except TimeoutError as error:
            raise InputError(
                self._name, "its runtime does not answer", "continue it if it is stopped"
            ) from error
        except OSError as error:
            raise os_error(self._name, error, "check that it still runs, on .NET 5 or later") from error

    def _connect(self) -> Channel:
        return connect(self._address)

    def _list_what_is_there(self, session: Session) -> None:
        """Modules that were loaded before now are named only by a rundown, so ask for one at once."""
        try:
            with closing(Session(self._connect, TraceRequest(0, True), self._id, None)) as second:
                second.stop()
                second.wait()
                session.earlier_rundown = b"".join(second.chunks())
        except BaseException:
            session.close()
            raise

    def _find_endpoint(self) -> str:
        if sys.platform == "win32":
            if f"dotnet-diagnostic-{self._id}" in os.listdir(PIPES):  # noqa: PTH208 (pathlib alters the prefix)
                return f"{PIPES}dotnet-diagnostic-{self._id}"
            raise self._unknown()
        # A runtime that has only just started has not made its socket yet.
        deadline = time.monotonic() + _START_UP_SECONDS
        while True:
            self._check_alive()
            if address := next(filter(self._answers, self._sockets()), None):
                self._refuse_native_aot()
                return str(address)
            if time.monotonic() > deadline:
                self._refuse_native_aot()
                raise self._why_no_socket()
            time.sleep(0.05)

    def _check_alive(self) -> None:
        try:
            if not 0 < self._id <= _LARGEST_ID:
                raise ProcessLookupError
            os.kill(self._id, 0)
        except ProcessLookupError:
            raise InputError(self._name, "there is no such process", "check the id") from None

    def _proc(self, name: str) -> Path:
        return Path(f"/proc/{self._id}/{name}")

    def _environment(self) -> dict[str, str]:
        entries = os.fsdecode(self._proc("environ").read_bytes()).split("\0")
        return {name: value for name, _, value in (entry.partition("=") for entry in entries)}

    def _sockets(self) -> list[Path]:
        """Return the sockets that bear the process's id. Dead processes of that id may have left some."""
        own_id, folder = str(self._id), Path(os.environ.get("TMPDIR") or "/tmp")
        if sys.platform == "linux":
            # The name and the folder are as the process sees them, which differs in a container.
            for line in self._proc("status").read_bytes().splitlines():
                own_id = line.split()[-1].decode() if line.startswith(b"NSpid:") else own_id
            written = self._environment().get("TMPDIR") or "/tmp"
            folder = self._proc("root" if written.startswith("/") else "cwd") / written.lstrip("/")
        return sorted(folder.glob(f"dotnet-diagnostic-{own_id}-*-socket"))

    def _answers(self, socket: Path) -> bool:
        try:
            with closing(connect(str(socket))) as channel:
                return channel.peer_id() in (self._id, None)
        except (ConnectionRefusedError, FileNotFoundError):
            return False

    def _maps_the_runtime(self) -> bool:
        return b"/libcoreclr.so" in self._proc("maps").read_bytes()

    def _refuse_native_aot(self) -> None:
        """Such a program has a socket too, if it was built with EventSource support."""
        if sys.platform == "linux":
            executable = None if self._maps_the_runtime() else self._proc("exe")
        else:
            executable = next(map(Path, programs.arguments_of(self._id) or ()), None)
        if executable and programs.is_native_aot(executable):
            raise InputError(self._name, programs.NATIVE_AOT, programs.NATIVE_AOT_REMEDY)

    def _why_no_socket(self) -> InputError:
        if sys.platform != "linux":
            return self._unknown()
        from ilfate.base.files import DiskFile

        # A single-file program has the runtime linked in.
        if not self._maps_the_runtime() and not DiskFile(self._proc("exe")).buffer.find(b"DotNetRuntimeInfo"):
            return InputError(self._name, "not a .NET process", "give the id of the .NET program itself")
        if variable := programs.switched_off_by(self._environment()):
            cause = f"its diagnostics are switched off by {variable}=0"
            return InputError(self._name, cause, "start it again without that variable")
        cause = "its diagnostics are switched off in its runtimeconfig.json, or their socket was deleted"
        return InputError(self._name, cause, "start it again with diagnostics on and a writable TMPDIR")

    def _unknown(self) -> InputError:
        cause = (
            "no diagnostics endpoint: it is not a .NET process with a JIT, or diagnostics are switched off"
        )
        return InputError(self._name, cause, "check the id, TMPDIR and DOTNET_EnableDiagnostics")

    def poll(self) -> bool:
        """Return whether everything has arrived."""
        return self.sessions[0].ended

    def interrupt(self, signal_number: int) -> None:
        self.sessions[0].stop()

    def why_nothing(self) -> str | None:
        return None

    def close(self) -> None:
        self.sessions[0].close()
