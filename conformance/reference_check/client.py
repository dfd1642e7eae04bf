"""The parent's side of the worker process that runs a kernel and its reference."""

import os
import pickle
import re
import socket
import tempfile
import time
import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from math import inf, prod
from typing import Any, BinaryIO, Self

from opconform.backends.worker.client import ELEMENTS_PER_TIMEOUT, Backend
from opconform.conformance.reference_check import libraries, worker
from opconform.conformance.reference_check.messages import CallResult, Phase, Violation
from opconform.conformance.reference_check.sources import ProblemSource
from opconform.strategies.kernels.case import KernelCall

_LAZY_IMPORTS = {
    "torch": ("opconform.backends.adapters.torch.tracing", "torch.fx.experimental.symbolic_shapes"),
    "jax": ("opconform.backends.adapters.jax.tracing",),
    "numpy": ("opconform.backends.adapters.numpy.tracing",),
}
"""Imported by the first call, and so again by each fresh process unless its parent has them."""
_REFERENCE_TIMEOUT = 3600.0
_COMPILE_TIMEOUT = 600.0
_PREDICTION_MARGIN = 4
_COMPILER_FRAME = re.compile(
    r"torch/_inductor/(?!runtime|output_code|utils)|torch/_dynamo/convert_frame|cpp_extension\.py"
    r"|triton/(compiler|runtime/(autotuner|build))|jax/_src/compiler|numba/core|importlib\._bootstrap"
)
_DEVICE_ERROR = re.compile(r"CUDA|device-side|AcceleratorError")
_OUT_OF_MEMORY = re.compile(r"MemoryError|out of memory|n't allocate memory|RESOURCE_EXHAUSTED")


class DeadlineError(Exception):
    """The time limit ended a call that was neither complete nor hanging."""


class WorkerExitedError(ValueError):
    """The process ended outside the kernel's code."""


def start_server(library: str, *, fork: bool = False, preload: Sequence[str] = ()) -> Backend:
    """Start a process that imports `library`, and from which each worker is then forked."""
    names = [worker.__name__, f"{libraries.__name__}.{library}", *_LAZY_IMPORTS[library], *preload]
    if fork:  # later checks in this process then need no import at all
        for module_name in names:
            import_module(module_name)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*fork")
        return Backend("numpy", fork=fork, preload=names)


class KernelWorker:
    def __init__(self, server: Backend, source: ProblemSource, timeout: float) -> None:
        """`server` is from `start_server`. It serves one worker at a time, and outlives it."""
        self._backend, self._source, self._timeout = server, source, timeout
        self._stack_file = tempfile.NamedTemporaryFile("a+")  # noqa: SIM115  (closed on exit)
        self._pid: int | None = None
        self._slowest_seconds = 0.0
        self.history: list[KernelCall] = []
        """The calls that the current process has run."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._backend.restart()
        self._stack_file.close()

    def restart(self) -> None:
        self._backend.prefork_child()
        self._pid, self.history = None, []

    def _describe_exit(self) -> str:
        self._pid, self.history = None, []
        return self._backend.describe_exit()

    def _start_request(self, method: str, *arguments: Any) -> tuple[socket.socket, BinaryIO]:
        if self._pid is None:
            task = partial(worker.start_session, self._source, self._stack_file.name)
            self._pid = self._await_reply(*self._backend.start_task(task), "loading the kernel")
        return self._backend.start_task(partial(worker.serve_request, method, *arguments))

    def _await_reply(self, connection: socket.socket, stream: BinaryIO, activity: str) -> Any:
        try:
            return self._receive_reply(connection, stream, _REFERENCE_TIMEOUT)
        except TimeoutError:
            raise ValueError(f"{activity} took more than {_REFERENCE_TIMEOUT:.0f} s") from None
        except (EOFError, OSError, pickle.UnpicklingError):
            message = f"while {activity}, the process {self._describe_exit()}"
            raise WorkerExitedError(message) from None

    @staticmethod
    def _receive_reply(connection: socket.socket, stream: BinaryIO, timeout: float) -> Any:
        connection.settimeout(max(timeout, 0.01))
        stream.peek(1)  # type: ignore[attr-defined]  # a timeout here leaves the stream intact
        connection.settimeout(_REFERENCE_TIMEOUT)
        if isinstance(reply := pickle.load(stream), Exception):
            raise reply
        return reply

    def request(self, method: str, *arguments: Any) -> Any:
        """Return the reply to a method of `worker.Session` that does not call the kernel."""
        return self._await_reply(*self._start_request(method, *arguments), "running the reference")

    def _dump_stack(self) -> str:
        assert self._pid
        self._stack_file.truncate(0)
        with suppress(ProcessLookupError):
            os.kill(self._pid, worker.STACK_DUMP_SIGNAL)
        time.sleep(0.25)
        self._stack_file.seek(0)
        return self._stack_file.read()

    def run_call(
        self,
        call: KernelCall,
        deadline: float = inf,
        timeout_factor: float = 1,
        provisional_kinds: Collection[str] = (),
        predicted_seconds: float = 0,
    ) -> CallResult:
        """Return the result of `call`, in which a crash or a hang is a violation.

        Wrong values of `provisional_kinds` are reported sooner, but may be false alarms.
        """
        connection, stream = self._start_request("run_call", call, provisional_kinds)
        self.history.append(call)
        size_factor = max(map(prod, call.shapes)) * call.repeat_count // ELEMENTS_PER_TIMEOUT
        timeout = max(self._timeout, 10 * self._slowest_seconds) * (1 + size_factor)
        is_long = size_factor or timeout < _PREDICTION_MARGIN * predicted_seconds
        timeout = max(timeout, _PREDICTION_MARGIN * predicted_seconds) * timeout_factor
        phase, phase_start, compile_seconds = None, time.monotonic(), 0.0
        while True:
            remaining = deadline - time.monotonic()
            # A small call gets its whole timeout, so that the time limit does not hide a hang.
            may_hang = phase is Phase.KERNEL and (not is_long or timeout < remaining)
            wait = timeout if may_hang else min(remaining, _REFERENCE_TIMEOUT)
            try:
                reply = self._receive_reply(connection, stream, wait)
            except TimeoutError:
                stack = self._dump_stack() if may_hang else ""
                if _COMPILER_FRAME.search(stack) and compile_seconds < _COMPILE_TIMEOUT:
                    compile_seconds += timeout
                    continue
                self.restart()
                if not may_hang:
                    raise DeadlineError from None
                message = f"no result within {timeout:.3g} s{_locate_hang(stack)}"
                return CallResult(violations=[Violation("hang", "", message)])
            except (EOFError, OSError, pickle.UnpicklingError):
                message = f"the process {self._describe_exit()}"
                if "SIGKILL" in message and size_factor:
                    raise MemoryError(message) from None
                if phase is None:
                    return CallResult(f"while running the reference, {message}")
                return CallResult(violations=[Violation("crash", "", message)])
            if isinstance(reply, CallResult):
                return self._finish_call(reply, is_large=bool(size_factor))
            if phase is Phase.KERNEL and not (size_factor or compile_seconds):
                seconds = min(time.monotonic() - phase_start, self._timeout)
                self._slowest_seconds = max(self._slowest_seconds, seconds)
            phase, phase_start = reply, time.monotonic()

    def _finish_call(self, result: CallResult, *, is_large: bool) -> CallResult:
        raised = [
            violation.message for violation in result.violations if violation.kind == "raised"
        ]
        message = " ".join([result.rejection, *raised]).strip()
        if _DEVICE_ERROR.search(message):  # the device's context is unusable from now on
            self.restart()
        if is_large and _OUT_OF_MEMORY.search(message):
            raise MemoryError(message)
        return result


def _locate_hang(stack: str) -> str:
    frames = re.findall(r'File "(.*)", line (\d+) in (.*)', stack.rpartition("Current thread")[2])
    own_frames = [frame for frame in frames if "/lib/python" not in frame[0]]
    return "".join(f" (in {name}, line {line})" for _, line, name in own_frames[:1])
