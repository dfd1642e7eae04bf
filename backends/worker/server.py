"""The fork server: it imports the library once, and forks a child that executes requests.

It outlives a child that crashes, and kills its child when the suite exits.
"""

import gc
import os
import pickle
import signal
import socket
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import NoReturn, cast

import numpy as np

from opconform.backends import catalog
from opconform.backends.adapter import Adapter, AdapterError, BatchingAdapter
from opconform.backends.adapters.user_kernel import Kernel, wrap_adapter_with_kernel
from opconform.backends.worker.batching import execute_batch
from opconform.backends.worker.capabilities import probe_capabilities
from opconform.backends.worker.execution import execute_request
from opconform.backends.worker.memory_limits import limit_backend_memory


def _create_adapter(factory: Callable[[], Adapter]) -> Adapter:
    try:
        return factory()
    except AdapterError:
        raise
    except Exception as error:
        raise AdapterError(f"making the adapter raised {type(error).__name__}: {error}") from error


def _serve_requests(factory: Callable[[], Adapter], descriptor: int) -> NoReturn:
    """Run the child's loop. Each response is sent at once, so a crash identifies its request."""
    exit_code = 1
    stream = socket.socket(fileno=descriptor).makefile("rwb")

    def send(message: object) -> None:
        pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
        stream.flush()

    try:
        adapter = _create_adapter(factory)
        # Importing gmpy2, as torch does through mpmath, turns SIGFPE into a misleading SIGABRT.
        signal.signal(signal.SIGFPE, signal.SIG_DFL)
        send(None)
        while stream.peek(1):
            command, payload = pickle.load(stream)
            if command == "capabilities":
                send(probe_capabilities(adapter, *payload))
                continue
            if command == "batch":
                send(execute_batch(cast(BatchingAdapter, adapter), payload))
                continue
            if command == "task":
                for reply in payload():
                    send(reply)
                continue
            for request in payload:
                send(tuple(execute_request(adapter, request)))  # a plain tuple pickles faster
        exit_code = 0
    except AdapterError as error:
        send(AdapterError(str(error)))
    except SystemExit as exit_:
        exit_code = exit_.code if isinstance(exit_.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(exit_code)


def _create_kernel_adapter(factory: Callable[[], Adapter], kernel: Kernel | bytes) -> Adapter:
    # Unpickling may start a device, which only a child may do.
    return wrap_adapter_with_kernel(
        factory(), pickle.loads(kernel) if isinstance(kernel, bytes) else kernel
    )


def main(control: Connection, inherited_kernel: Kernel | None = None) -> None:
    """Load the backend, and then fork a child for each socket that arrives on `control`."""
    name, dialect, pickled_kernel, preload, sys.path[:] = control.recv()
    try:
        factory = catalog.load(name, dialect)
    except catalog.BackendError as error:
        control.send(str(error))
        return
    if kernel := inherited_kernel or pickled_kernel:
        factory = partial(_create_kernel_adapter, factory, kernel)
    for module_name in preload:
        import_module(module_name)
    control.send(None)
    # Children inherit these settings, which is faster than making them in each child.
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    limit_backend_memory()
    # A garbage collection in a child would write to every object, and so copy every page.
    gc.freeze()
    unreaped_pid = 0
    with suppress(EOFError, OSError):
        while True:
            descriptor = recv_handle(control)
            child_pid = os.fork()
            if not child_pid:
                control.close()
                _serve_requests(factory, descriptor)
            os.close(descriptor)
            if unreaped_pid:  # its memory is freed while the new one starts
                os.waitpid(unreaped_pid, 0)
            needs_exit_code = control.recv()
            os.kill(child_pid, signal.SIGKILL)
            unreaped_pid = 0 if needs_exit_code else child_pid
            if needs_exit_code:
                control.send(os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]))
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
