"""The same ops through each interface, on a clean and on a badly broken NumPy; and two workers
against one.

python benchmarks/interfaces.py [PROFILE]        (in the root of a checkout)
"""

import os
import sys
from contextlib import suppress
from importlib import import_module

from timing import BENCHMARK_ENVIRONMENT, RUN_COMMAND, Cost, measure_command, print_table

from opconform.conformance import KernelError, check

CLEAN, BROKEN = "numpy_copy", "numpy_broken"
KERNELS = {
    "add": lambda xp: lambda x1, x2: xp.add(x1, x2),
    "exp": lambda xp: lambda x: xp.exp(x),
    "sum": lambda xp: lambda x, axis=None: xp.sum(x, axis=axis),
    "var": lambda xp: lambda x, axis=None: xp.var(x, axis=axis),
    "cumulative_sum": lambda xp: lambda x, axis=None: xp.cumulative_sum(x, axis=axis),
    "diff": lambda xp: lambda x, axis=-1: xp.diff(x, axis=axis),
    "roll": lambda xp: lambda x, shift, axis=None: xp.roll(x, shift, axis=axis),
    "take": lambda xp: lambda x, indices, axis=None: xp.take(x, indices, axis=axis),
    "sort": lambda xp: lambda x, axis=-1: xp.sort(x, axis=axis),
    "matmul": lambda xp: lambda x1, x2: xp.matmul(x1, x2),
    "linalg.inv": lambda xp: lambda x: xp.linalg.inv(x),
    "fft.fft": lambda xp: lambda x, axis=-1: xp.fft.fft(x, axis=axis),
    "ones_like": lambda xp: lambda x: xp.ones_like(x),
}
"""An op or two of each family that makes arrays from arrays, as a kernel over a module."""


def check_all_kernels(module: str, profile: str) -> None:
    """Run `check` on each of `KERNELS`, ignoring findings."""
    for op, kernel in KERNELS.items():
        with suppress(KernelError):
            check(kernel(import_module(module)), op, dialect="array-api", profile=profile)


def measure_interface(interface: str, module: str, profile: str, *extra_options: str) -> Cost:
    options = (
        "--backend",
        module,
        "--ops",
        ",".join(KERNELS),
        "--profile",
        profile,
        *extra_options,
    )
    commands = {
        "opconform run": (*RUN_COMMAND, *options),
        "pytest": ("pytest", "-pno:cacheprovider", *options),
        "check": ("interfaces", "check", module, profile),
    }
    return measure_command(*commands[interface], environment=BENCHMARK_ENVIRONMENT)


def measure_on_one_core(profile: str) -> Cost:
    """Measure one worker pinned to one core. Unpinned, its backend process uses a second core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        return measure_interface("opconform run", CLEAN, profile)
    finally:
        os.sched_setaffinity(0, cores)


def main(profile: str = "standard") -> None:
    costs = {
        name: (measure_interface(name, CLEAN, profile), measure_interface(name, BROKEN, profile))
        for name in ("opconform run", "pytest", "check")
    }
    single = costs["opconform run"][0]
    print_table(
        ["interface", "seconds", "CPU-seconds", "× `opconform run`", "broken: seconds", "× clean"],
        [
            [
                f"`{name}`",
                f"{clean.wall_seconds:.1f}",
                f"{clean.cpu_seconds:.1f}",
                f"{clean.wall_seconds / single.wall_seconds:.2f}",
                f"{broken.wall_seconds:.1f}",
                f"{broken.wall_seconds / clean.wall_seconds:.2f}",
            ]
            for name, (clean, broken) in costs.items()
        ],
    )
    workers = {"1": single, "2": measure_interface("opconform run", CLEAN, profile, "-n", "2")}
    if hasattr(os, "sched_setaffinity"):
        workers["1, pinned to one core"] = measure_on_one_core(profile)
    print_table(
        ["workers", "seconds", "CPU-seconds", "× the seconds of 2"],
        [
            [
                name,
                f"{cost.wall_seconds:.1f}",
                f"{cost.cpu_seconds:.1f}",
                f"{cost.wall_seconds / workers['2'].wall_seconds:.2f}",
            ]
            for name, cost in workers.items()
        ],
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["check"]:
        try:
            check_all_kernels(*sys.argv[2:])
        except Exception:
            sys.excepthook(*sys.exc_info())
            sys.exit(2)  # status 1 means findings
    else:
        main(*sys.argv[1:])
