"""Resumes the .NET processes that start after ilfate has gone. It runs as a script, on Unix.

Whatever a launched program starts inherits the variable that suspends it until someone answers on our
socket. So this process waits for ilfate to end, in whatever way, and then answers until the program's last
descendant has ended. It imports nothing of ilfate, so that it starts at once.
"""

import os
import select
import socket
import sys

_ADVERTISEMENT_BYTES = 34


def serve(listener: socket.socket, descendants: int, resume: bytes) -> None:
    """`descendants` is a pipe whose other end they all inherit."""
    resumed: set[bytes] = set()
    connections: dict[int, socket.socket] = {}
    watched = [descendants]
    while watched or connections:
        for ready in select.select([listener.fileno(), *watched, *connections], [], [])[0]:
            if ready == descendants:
                watched = watched if os.read(descendants, 4096) else []
            elif ready == listener.fileno():
                connection = listener.accept()[0]
                connections[connection.fileno()] = connection
            elif not _answer(connections[ready], resumed, resume):
                connections.pop(ready).close()


def _answer(connection: socket.socket, resumed: set[bytes], resume: bytes) -> bool:
    """Return whether the connection is still open. A runtime keeps one open for as long as it lives."""
    try:
        data = connection.recv(_ADVERTISEMENT_BYTES, socket.MSG_WAITALL)
        if data.startswith(b"ADVR") and data not in resumed:
            resumed.add(data)
            connection.sendall(resume)
    except OSError:
        return False
    return bool(data)


if __name__ == "__main__":
    sys.stdin.read()
    try:
        serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]), bytes.fromhex(sys.argv[3]))
    finally:
        import shutil

        shutil.rmtree(sys.argv[4], ignore_errors=True)
