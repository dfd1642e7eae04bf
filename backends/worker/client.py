"""`Backend`: the suite's handle on a library that runs in another process, and may crash or hang.

A server process imports the library and forks one child at a time, which executes the requests.
"""

import faulthandler
import io
import os
import pickle
import re
import select
import signal
import socket
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import send_handle
from types import SimpleNamespace
from typing import Any, BinaryIO, Self, cast

import psutil

from opconform.backends.adapter import AdapterError
from opconform.backends.adapters.user_kernel import Kernel
from opconform.backends.catalog import BackendError
from opconform.backends.worker import kernel_pickling
from opconform.backends.worker.output_tail import OutputTail
from opconform.backends.worker.protocol import BackendCapabilities, Request, Response

ELEMENTS_PER_TIMEOUT = 50_000
_START_TIMEOUT_SECONDS = 120
_TIMEOUT_INTERVALS = 4
DEVICE_ASSERTION = "device-side assert"
"""In the message of a CUDA kernel that rejected its input, which destroys the CUDA context."""
_OUT_OF_MEMORY = re.compile(
    r"MemoryError|out of memory|(to|not|n't) allocate|allocation.* fail|bad_alloc"
    r"|RESOURCE_EXHAUSTED|failed to map segment",
    re.IGNORECASE,
)
_SOCKET_BUFFER_BYTES = 1 << 22
_ENVIRONMENT = {
    # Idle threads would spin on the cores that the oracle needs.
    "OMP_WAIT_POLICY": "PASSIVE",
    "OPENBLAS_THREAD_TIMEOUT": "4",
    # Otherwise `torch.cuda.is_available()` initializes CUDA, which a forked child cannot use.
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    # Page faults would dominate the cost of a large call: keep freed memory, in huge pages.
    "GLIBC_TUNABLES": ":".join(
        f"glibc.malloc.{option}"
        for option in ("hugetlb=1", f"mmap_threshold={1 << 25}", f"trim_threshold={1 << 26}")
    ),
}


class _SocketReader(io.RawIOBase):
    """Splits the socket's timeout into `_TIMEOUT_INTERVALS` waits.

    If the machine is suspended, only one interval elapses, and the backend keeps the others.
    """

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        timeout = self._connection.gettimeout()
        interval_ms = timeout and min(1000 * timeout / _TIMEOUT_INTERVALS, 2**31 - 1)
        for _ in range(_TIMEOUT_INTERVALS):
            if self._poller.poll(interval_ms):
                return self._connection.recv_into(buffer)
        raise TimeoutError


class Backend:
    def __init__(
        self,
        name: str,
        dialect: str | None = None,
        kernel: Kernel | None = None,
        *,
        fork: bool = False,
        preload: Sequence[str] = (),
    ) -> None:
        """Start the server, without waiting for it to import the library.

        A `kernel` replaces the library's ops. With `fork`, the server is a fork of this process.
        The server also imports the modules in `preload`.
        """
        self.name = name
        self.compile_timeout_seconds = 0.0
        """The time that is added to the timeout of each call."""
        self.restart_counts: Counter[str] = Counter()
        """Process restarts that no finding accounts for, by cause."""
        pickled_kernel = kernel and kernel_pickling.pickle_kernel(kernel)
        self._inherited_kernel = None if pickled_kernel else kernel
        self._is_forked = fork or self._inherited_kernel is not None
        self._server_arguments = (
            name,
            dialect,
            pickled_kernel,
            list(preload),
            [*sys.path, os.getcwd()],
        )
        self._child: tuple[socket.socket, BinaryIO] | None = None
        self._child_call_count = 0
        self._unread_response_count = 0
        self._start_server()

    def _start_server(self) -> None:
        self._control, remote_end = Pipe()
        read_descriptor, output_descriptor = os.pipe()
        self._server = (
            self._fork_server(remote_end, output_descriptor, self._inherited_kernel)
            if self._is_forked
            else self._spawn_server(remote_end, output_descriptor)
        )
        remote_end.close()
        os.close(output_descriptor)
        self._output = OutputTail(read_descriptor)
        self._is_imported = self._is_child_starting = False
        with suppress(OSError):  # `_await_import` reports a server that has already exited
            self._control.send(self._server_arguments)

    def _restart_server(self) -> None:
        self.close()
        self.restart_counts["server-died"] += 1
        self._start_server()

    def _spawn_server(self, control: Connection, output_descriptor: int) -> Any:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "opconform.backends.worker.server", str(control.fileno())],
            pass_fds=[control.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=output_descriptor,
            stderr=output_descriptor,
            env={**_ENVIRONMENT, **os.environ},
            # Ctrl-C is for the suite, which then kills the process group.
            start_new_session=True,
        )

    def _fork_server(
        self, control: Connection, output_descriptor: int, kernel: Kernel | None
    ) -> Any:
        """Fork this process as the server, so that it inherits a kernel that cannot be pickled."""
        if pid := os.fork():
            return psutil.Process(pid)
        try:
            os.setsid()
            self._control.close()
            faulthandler.disable()
            for descriptor in (1, 2):
                os.dup2(output_descriptor, descriptor)
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(1)  # its other threads were not copied
            import_module("opconform.backends.worker.server").main(control, kernel)
        finally:
            os._exit(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._server.pid, signal.SIGKILL)
        self._server.wait()
        self._close_child()
        self._control.close()

    def _close_child(self) -> None:
        for resource in reversed(self._child or ()):
            with suppress(OSError):
                resource.close()
        self._child, self._unread_response_count = None, 0

    def query_capabilities(
        self, functions: Iterable[str], *, thorough: bool = False
    ) -> BackendCapabilities:
        """Probe the backend for `functions`. With `thorough`, check every method of the adapter."""
        try:
            _, stream = self._send_message(("capabilities", (list(functions), thorough)))
            self._await_start(stream)
            capabilities = cast(BackendCapabilities, _receive_message(stream))
            self.compile_timeout_seconds = capabilities.declaration.compile_timeout_seconds
            return capabilities
        except AdapterError as error:
            raise BackendError(f"backend {self.name!r} cannot be used: {error}") from None
        except (EOFError, OSError):
            raise BackendError(f"backend {self.name!r} {self.describe_exit()}") from None
        finally:
            self.restart()

    def restart(self) -> int | None:
        """Kill the child, so that the next call starts from a clean state. Return its exit code."""
        return self._kill_child(wait=True)

    def prefork_child(self) -> None:
        """Start a child that has executed no call, without waiting for it."""
        if not self._is_child_starting:
            self._kill_child(wait=False)
        if not self._child:
            self._start_child()

    def _kill_child(self, *, wait: bool) -> int | None:
        """Have the server kill the child. With `wait`, return its exit code."""
        if not self._child:
            return None
        self._close_child()
        try:
            self._control.send(wait)
            if wait and not self._control.poll(_START_TIMEOUT_SECONDS):
                raise TimeoutError
            return self._control.recv() if wait else None
        except (EOFError, OSError):
            self._restart_server()
            return -signal.SIGKILL

    def run(self, requests: Sequence[Request], seconds: float) -> list[Response]:
        """Return the responses of `stream_responses` as a list."""
        return list(self.stream_responses(requests, seconds))

    def stream_responses(
        self,
        requests: Sequence[Request],
        seconds: float | Sequence[float],
        while_waiting: Callable[[], None] | None = None,
    ) -> Iterator[Response]:
        """Yield each request's response, up to the first crash, hang or device-side assertion.

        `seconds` is the timeout, as one value or one per request. It is added again for every
        ELEMENTS_PER_TIMEOUT elements of the largest operand. `while_waiting` is called while the
        backend works. A request whose failure may have an external cause is repeated once, in a new
        process.
        """
        timeouts = seconds if isinstance(seconds, Sequence) else [seconds] * len(requests)
        index, retry_cause = 0, None
        while True:
            for response in self._run_batch(requests[index:], timeouts[index:], while_waiting):
                cause = self._get_retry_cause(requests[index], response)
                if cause and not retry_cause:
                    retry_cause, while_waiting = cause, None
                    self.restart()
                    break
                if retry_cause and not _is_resource_failure(response):
                    self.restart_counts[retry_cause] += 1
                index, retry_cause = index + 1, None
                yield response
            else:
                return

    def _get_retry_cause(self, request: Request, response: Response) -> str | None:
        """Earlier calls may have leaked the memory, and SIGKILL usually comes from outside."""
        if request.memory or not _is_resource_failure(response):
            return None
        if _is_killed(response):
            return "killed"
        return "out-of-memory" if self._child_call_count > 1 else None

    def _run_batch(
        self,
        requests: Sequence[Request],
        timeouts: Sequence[float],
        while_waiting: Callable[[], None] | None,
    ) -> Iterator[Response]:
        timeout: float = _START_TIMEOUT_SECONDS
        connection, stream = self._send_message(("run", requests))
        self._unread_response_count = len(requests)
        if while_waiting:
            while_waiting()
        try:
            self._await_start(stream)
            for request, seconds in zip(requests, timeouts, strict=True):
                size = max((operand.storage.flat.size for operand in request.operands), default=0)
                # The profiler that detects the code path takes seconds to load.
                timeout = seconds * (
                    1 + size // ELEMENTS_PER_TIMEOUT + 2 * bool(request.contiguous_operands)
                )
                timeout += self.compile_timeout_seconds
                if timeout != connection.gettimeout():
                    connection.settimeout(timeout)
                self._child_call_count += 1
                response = Response._make(pickle.load(stream))
                self._unread_response_count -= 1
                if is_process_lost(response):
                    self.restart()
                    break
                yield response
            else:
                return
        except AdapterError as error:
            self.restart()
            response = Response("crash", str(error))
        except TimeoutError:
            self.restart()
            response = Response("hang", f"no result within {timeout:.3g} s")
        except (EOFError, OSError, pickle.UnpicklingError):
            response = Response("crash", f"the process {self.describe_exit()}")
        if requests:
            yield response

    def run_compiled_batch(
        self, forms: Sequence[Sequence[Request]], seconds: float
    ) -> list[list[Response]] | None:
        """Return the result of `execute_batch`, or None if it crashes or takes over `seconds`."""
        connection, stream = self._send_message(("batch", forms))
        try:
            self._await_start(stream)
            connection.settimeout(seconds)
            self._child_call_count += 1
            if (responses := _receive_message(stream)) is not None:
                return cast(list[list[Response]], responses)
        except (AdapterError, EOFError, OSError, pickle.UnpicklingError):
            pass
        self.restart()  # a device error may outlast the batch that caused it
        return None

    def start_task(self, task: Callable[[], Iterable[Any]]) -> tuple[socket.socket, BinaryIO]:
        """Run the picklable `task` in the child. Each item that it yields arrives as a pickle."""
        connection, stream = self._send_message(("task", task))
        self._await_start(stream)
        return connection, stream

    def _send_message(self, message: Any) -> tuple[socket.socket, BinaryIO]:
        if self._unread_response_count:  # an exception interrupted the last batch
            self.restart()
        connection, stream = self._child or self._start_child()
        connection.settimeout(_START_TIMEOUT_SECONDS)
        with suppress(OSError):  # a dead child is detected when its response is read
            pickle.dump(message, SimpleNamespace(write=connection.sendall), pickle.HIGHEST_PROTOCOL)
        return connection, stream

    def _start_child(self) -> tuple[socket.socket, BinaryIO]:
        try:
            connection = self._request_child()
        except (OSError, RuntimeError):  # on macOS, the latter is a missing acknowledgement
            self._restart_server()
            connection = self._request_child()
        self._is_child_starting, self._child_call_count = True, 0
        self._child = connection, io.BufferedReader(_SocketReader(connection), 1 << 16)
        return self._child

    def _request_child(self) -> socket.socket:
        if not self._is_imported:
            self._await_import()
        self._output.pop_last_line()  # discard the output of earlier children
        local_end, remote_end = socket.socketpair()
        with remote_end:
            # If a batch fits in the buffer, neither side waits for the other to read.
            for end in (local_end, remote_end):
                with suppress(OSError):
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER_BYTES)
            try:
                send_handle(self._control, remote_end.fileno(), self._server.pid)
            except BaseException:
                local_end.close()
                raise
        return local_end

    def _await_start(self, stream: BinaryIO) -> None:
        """Wait until the child has created its adapter. No call's timeout includes this."""
        if self._is_child_starting:
            _receive_message(stream)
            self._is_child_starting = False

    def _await_import(self) -> None:
        """Wait until the server has imported the library. Raises BackendError."""
        if not self._control.poll(_START_TIMEOUT_SECONDS):
            raise BackendError(
                f"importing backend {self.name!r} took over {_START_TIMEOUT_SECONDS} s"
            )
        try:
            error_message = self._control.recv()
        except (EOFError, OSError):
            exit_description = _describe_exit_code(self._server.wait())
            error_message = (
                f"importing backend {self.name!r} {exit_description}{self._describe_last_output()}"
            )
        if error_message:
            raise BackendError(error_message)
        self._is_imported = True

    def describe_exit(self) -> str:
        """Reap the child, and return how it ended and its last line of output."""
        return _describe_exit_code(self.restart() or 0) + self._describe_last_output()

    def _describe_last_output(self) -> str:
        line = self._output.pop_last_line()
        return f"; its last output was: {line}" if line else ""


def is_process_lost(response: Response) -> bool:
    """Return whether the call left its process unusable, so that the next call gets a new one."""
    return response.status in ("crash", "hang") or DEVICE_ASSERTION in response.message


def _is_killed(response: Response) -> bool:
    return response.status == "crash" and response.message.startswith("the process died of SIGKILL")


def _is_resource_failure(response: Response) -> bool:
    return bool(
        response.message and (_is_killed(response) or _OUT_OF_MEMORY.search(response.message))
    )


def _receive_message(stream: BinaryIO) -> Any:
    if isinstance(message := pickle.load(stream), AdapterError):
        raise message
    return message


def _describe_exit_code(code: int) -> str:
    return f"died of {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
