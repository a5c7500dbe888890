"""The connections that diagnostics IPC runs over: Unix sockets, and named pipes on Windows."""

import os
import select
import socket
import struct
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Protocol

REPLY_SECONDS = 15.0
PIPES = "\\\\.\\pipe\\"

_LONGEST_SOCKET_PATH = 100
_PIPE_BUFFER_BYTES = 1 << 16


class Channel(Protocol):
    def read(self, size: int) -> bytes:
        """Return up to `size` bytes; none at the end."""

    def write(self, data: bytes) -> None: ...

    def wait_for_ever(self) -> None:
        """Lift the limit on how long a read may take."""

    def peer_id(self) -> int | None:
        """Return the process at the other end, as this pid namespace numbers it."""

    def close(self) -> None: ...


class SocketChannel:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        connection.settimeout(REPLY_SECONDS)

    def read(self, size: int) -> bytes:
        try:
            return self._socket.recv(size)
        except ConnectionResetError:
            return b""

    def write(self, data: bytes) -> None:
        self._socket.sendall(data)

    def wait_for_ever(self) -> None:
        self._socket.settimeout(None)

    def peer_id(self) -> int | None:
        if sys.platform != "linux":
            return None
        credentials = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return int(struct.unpack("iII", credentials)[0]) or None

    def close(self) -> None:
        # Closing alone would not wake a thread that is reading.
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()


class PipeChannel:
    """One end of a named pipe, as a file descriptor. Its reads have no time limit."""

    def __init__(self, descriptor: int) -> None:
        self._file = os.fdopen(descriptor, "r+b", buffering=0)

    def read(self, size: int) -> bytes:
        try:
            return self._file.read(size) or b""
        except (BrokenPipeError, ValueError):
            return b""

    def write(self, data: bytes) -> None:
        while data:
            data = data[self._file.write(data) :]

    def wait_for_ever(self) -> None:
        pass

    def peer_id(self) -> int | None:
        return None

    def close(self) -> None:
        self._file.close()


def connect(address: str) -> Channel:
    """Return a connection to a runtime's own endpoint."""
    if sys.platform == "win32":
        import _winapi

        # The runtime opens the pipe's next instance only after it has taken a connection.
        _winapi.WaitNamedPipe(address, int(REPLY_SECONDS * 1000))
        return PipeChannel(os.open(address, os.O_RDWR | os.O_BINARY))
    connection = socket.socket(socket.AF_UNIX)
    channel = SocketChannel(connection)
    try:
        if sys.platform == "linux" and len(os.fsencode(address)) > _LONGEST_SOCKET_PATH:
            # A path through /proc/PID/root can be longer than a socket's address may be.
            handle = os.open(address, os.O_PATH)
            try:
                connection.connect(f"/proc/self/fd/{handle}")
            finally:
                os.close(handle)
        else:
            connection.connect(address)
    except OSError:
        channel.close()
        raise
    return channel


if sys.platform == "win32":
    import _winapi
    import msvcrt

    class Listener:
        """Where runtimes connect to us. `address` is what `DOTNET_DiagnosticPorts` takes."""

        def __init__(self) -> None:
            self.address = f"ilfate-{os.getpid()}-{os.urandom(8).hex()}"
            self._stopped = False
            self._waiting = self._instance(_winapi.FILE_FLAG_FIRST_PIPE_INSTANCE)

        def _instance(self, flags: int) -> int:
            return _winapi.CreateNamedPipe(
                PIPES + self.address,
                _winapi.PIPE_ACCESS_DUPLEX | flags,
                _winapi.PIPE_WAIT,
                _winapi.PIPE_UNLIMITED_INSTANCES,
                _PIPE_BUFFER_BYTES,
                _PIPE_BUFFER_BYTES,
                0,
                _winapi.NULL,
            )

        def accept(self) -> Channel | None:
            """Return the next connection, or None after `stop`."""
            # It fails if the client came first. If the client has also left, reading says so.
            with suppress(OSError):
                _winapi.ConnectNamedPipe(self._waiting)
            if self._stopped:
                return None
            connected, self._waiting = self._waiting, self._instance(0)
            return PipeChannel(msvcrt.open_osfhandle(connected, os.O_RDWR | os.O_BINARY))

        def stop(self) -> None:
            self._stopped = True
            with suppress(OSError):
                connect(PIPES + self.address).close()

        def close(self) -> None:
            _winapi.CloseHandle(self._waiting)

else:

    class Listener:
        """Where runtimes connect to us. `address` is what `DOTNET_DiagnosticPorts` takes."""

        def __init__(self) -> None:
            parent = tempfile.gettempdir()
            # The variable that carries the address gives commas and semicolons a meaning.
            if len(os.fsencode(parent)) > _LONGEST_SOCKET_PATH - 24 or "," in parent or ";" in parent:
                parent = "/tmp"
            self.folder = Path(tempfile.mkdtemp(prefix="ilfate-", dir=parent))
            self.address = str(self.folder / "port")
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.bind(self.address)
            self.socket.listen(128)
            self._stop_request, self._stopper = socket.socketpair()

        def accept(self) -> Channel | None:
            """Return the next connection, or None after `stop`."""
            while self._stop_request not in select.select([self.socket, self._stop_request], [], [])[0]:
                with suppress(ConnectionAbortedError):
                    return SocketChannel(self.socket.accept()[0])
            return None

        def stop(self) -> None:
            self._stopper.close()

        def close(self) -> None:
            for end in (self.socket, self._stop_request, self._stopper):
                end.close()
