"""One process's live trace, drained into a temporary file."""

import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from ilfate.jit import ipc
from ilfate.jit.trace import CHUNK_BYTES
from ilfate.jit.transport import REPLY_SECONDS, Channel


class Session:
    """A program cannot exit while its trace is unread, so a thread of its own reads, whatever we are doing.

    `connect` gives a further connection to the same runtime.
    """

    def __init__(
        self, connect: Callable[[], Channel], request: ipc.TraceRequest, process_id: int, program: Path | None
    ) -> None:
        self.process_id = process_id
        self.program = program
        self.size = 0
        self.last_arrival = time.monotonic()
        self.failure: OSError | None = None
        self.earlier_rundown = b""
        """For a process that was attached to: another session's list of what was there already."""
        self._connect = connect
        self._stopped_at: float | None = None
        self._lock = threading.Lock()
        self._channel = connect()
        try:
            self._id = ipc.start_tracing(self._channel, request)
            self._spool = tempfile.TemporaryFile()  # noqa: SIM115 (it lives until `close`)
        except OSError:
            self._channel.close()
            raise
        self._drain = threading.Thread(target=self._read_all, daemon=True)
        self._drain.start()

    def _read_all(self) -> None:
        try:
            with closing(self._channel):
                self._channel.wait_for_ever()
                while data := self._channel.read(CHUNK_BYTES):
                    with self._lock:
                        if self._spool.closed:
                            return
                        self._spool.seek(self.size)
                        self._spool.write(data)
                        self._spool.flush()
                        self.size += len(data)
                        self.last_arrival = time.monotonic()
        except OSError as error:
            self.failure = error

    @property
    def ended(self) -> bool:
        """Whether all has arrived, or a runtime that was told to stop has long been silent."""
        if not self._drain.is_alive():
            return True
        stopped = self._stopped_at
        return stopped is not None and time.monotonic() - max(stopped, self.last_arrival) > REPLY_SECONDS

    def wait(self) -> None:
        while not self.ended:
            self._drain.join(0.1)

    def chunks(self, position: int = 0, end: int | None = None) -> Iterator[bytes]:
        """Yield a part of the trace; by default, up to what has arrived so far."""
        end = self.size if end is None else end
        while position < end:
            with self._lock:
                self._spool.seek(position)
                data = self._spool.read(min(CHUNK_BYTES, end - position))
            position += len(data)
            yield data

    def stop(self) -> None:
        """Ask the runtime to finish the trace. This does not wait."""
        if self._stopped_at is None and not self.ended:
            self._stopped_at = time.monotonic()
            threading.Thread(target=self._send_stop, daemon=True).start()

    def _send_stop(self) -> None:
        # A process that has gone cannot answer; the trace itself shows whether it was finished.
        with suppress(OSError):
            ipc.stop_tracing(self._connect(), self._id)

    def close(self) -> None:
        self._channel.close()
        with self._lock, suppress(OSError):
            self._spool.close()
