"""The diagnostics IPC protocol (ipc-protocol.md in dotnet/diagnostics). A connection serves one command."""

import struct
from contextlib import closing
from dataclasses import dataclass

from ilfate.formats.nettrace import runtime
from ilfate.jit.transport import Channel

_MAGIC = b"DOTNET_IPC_V1\0"
_HEADER = struct.Struct("<14sHBB2x")
_ADVERTISEMENT = struct.Struct("<8s16sQ2x")
_NETTRACE_FORMAT = 1
_STOP_TRACING, _COLLECT_TRACING_2, _PROCESS_INFO, _RESUME = (2, 1), (2, 3), (4, 0), (4, 1)
_SET_VARIABLE = (4, 3)
_OK = (0xFF, 0)


@dataclass(frozen=True)
class TraceRequest:
    keywords: int = runtime.LOADER_KEYWORD | runtime.JIT_KEYWORD
    rundown: bool = False
    """Whether the runtime lists all its code and modules when the session stops."""
    buffer_mb: int = 256


def _message(command: tuple[int, int], payload: bytes = b"") -> bytes:
    return _HEADER.pack(_MAGIC, _HEADER.size + len(payload), *command) + payload


RESUME_MESSAGE = _message(_RESUME)


def _receive(channel: Channel, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := channel.read(size - len(data))):
            raise ConnectionError("the runtime closed the connection")
        data += more
    return data


def _ask(channel: Channel, message: bytes, reply_size: int) -> bytes:
    """Return the reply's payload, of at least `reply_size` bytes. Every failure is an `OSError`."""
    channel.write(message)
    magic, size, *status = _HEADER.unpack(_receive(channel, _HEADER.size))
    if magic != _MAGIC:
        raise ConnectionError("the answer is not in the diagnostics protocol")
    payload = _receive(channel, size - _HEADER.size)
    if tuple(status) != _OK:
        raise ConnectionError(f"the runtime refused with error {int.from_bytes(payload[:4], 'little'):#x}")
    if len(payload) < reply_size:
        raise ConnectionError("the runtime's answer is too short")
    return payload


def read_advertisement(channel: Channel) -> tuple[bytes, int]:
    """Return the cookie and the pid with which a runtime opens each connection that it makes."""
    magic, cookie, process_id = _ADVERTISEMENT.unpack(_receive(channel, _ADVERTISEMENT.size))
    if magic != b"ADVR_V1\0":
        raise ConnectionError("the caller is not a .NET runtime")
    return cookie, process_id


def start_tracing(channel: Channel, request: TraceRequest) -> bytes:
    """Return the session's id. The trace then follows on the same connection."""
    provider = f"{runtime.PROVIDER}\0".encode("utf-16-le")
    payload = struct.pack("<II?I", request.buffer_mb, _NETTRACE_FORMAT, request.rundown, 1)
    payload += struct.pack("<QII", request.keywords, runtime.VERBOSE, len(provider) // 2)
    return _ask(channel, _message(_COLLECT_TRACING_2, payload + provider + bytes(4)), 8)[:8]


def stop_tracing(channel: Channel, session_id: bytes) -> None:
    """The reply comes only once the trace has been written, so another thread must be reading that."""
    with closing(channel):
        _ask(channel, _message(_STOP_TRACING, session_id), 0)


def resume(channel: Channel) -> None:
    with closing(channel):
        _ask(channel, RESUME_MESSAGE, 0)


def set_variable(channel: Channel, name: str, value: str | None) -> None:
    """Set or remove an environment variable. Before it has resumed, a runtime has not yet loaded its JIT."""
    texts = [b"" if text is None else f"{text}\0".encode("utf-16-le") for text in (name, value)]
    payload = b"".join(struct.pack("<I", len(text) // 2) + text for text in texts)
    with closing(channel):
        _ask(channel, _message(_SET_VARIABLE, payload), 0)


def command_line(channel: Channel) -> str:
    """Before it has resumed, only a runtime on Windows includes its arguments."""
    with closing(channel):
        payload = _ask(channel, _message(_PROCESS_INFO), 28)
    return payload[28:].decode("utf-16-le", "replace").partition("\0")[0]
