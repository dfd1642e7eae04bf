"""Captures the end of what a backend's processes print, in constant memory."""

import os
import select
import threading
from contextlib import suppress

_TAIL_BYTES = 300
_PIPE_CAPACITY = 1 << 20
"""The largest pipe buffer that Linux grants by default. One read of this size empties a pipe."""


class OutputTail:
    """Drains the pipe `read_descriptor` in a thread, and closes it once all writers have."""

    def __init__(self, read_descriptor: int) -> None:
        os.set_blocking(read_descriptor, False)
        self._descriptor = read_descriptor
        self._tail = b""
        self._is_open = True
        self._lock = threading.Lock()
        threading.Thread(target=self._drain_pipe, name="opconform-output", daemon=True).start()

    def _drain_pipe(self) -> None:
        poller = select.poll()
        poller.register(self._descriptor, select.POLLIN)
        while self._is_open:
            poller.poll()
            with self._lock:
                self._read_available()
        os.close(self._descriptor)

    def _read_available(self) -> None:
        if self._is_open:
            with suppress(BlockingIOError):
                chunk = os.read(self._descriptor, _PIPE_CAPACITY)
                self._tail = (self._tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]
                self._is_open = bool(chunk)

    def pop_last_line(self) -> str:
        """Return the last non-empty line since the previous call, or "" if there is none."""
        with self._lock:
            self._read_available()
            tail, self._tail = self._tail, b""
        return "".join(tail.decode(errors="replace").strip().splitlines()[-1:])
