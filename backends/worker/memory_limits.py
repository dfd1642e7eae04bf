"""Limits on the memory of a backend's process."""

import resource
from contextlib import suppress

import psutil


def set_data_limit(limit_bytes: int) -> None:
    """Set the soft RLIMIT_DATA to `limit_bytes`, or to the hard limit if that is lower.

    macOS rejects a limit below the address space that is already mapped, and does not apply the
    limit to `mmap` in any case. The process then keeps its current limit.
    """
    _, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    if hard_limit != resource.RLIM_INFINITY:
        limit_bytes = min(limit_bytes, hard_limit)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (limit_bytes, hard_limit))


def limit_backend_memory() -> None:
    """Make unbounded allocation fail in the backend's call, before it affects other processes."""
    with suppress(OSError), open("/proc/self/oom_score_adj", "wb", buffering=0) as score:
        score.write(b"1000")
    if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
        set_data_limit(psutil.Process().memory_info().vms + psutil.virtual_memory().total // 2)
