"""The cost of a gradient check beside a forward one, and of recovering from a crash.

python benchmarks/gradients.py
"""

import os
import time

from timing import get_machine_cpu_seconds, print_table

from opconform.backends.worker.client import Backend
from opconform.backends.worker.protocol import Operand, Request, Slot
from opconform.conformance.known_failures.file import read_shipped_failures
from opconform.conformance.session.run import Run
from opconform.conformance.session.settings import Settings
from opconform.oracle.tensors.array import Array
from opconform.strategies import Scenario

OPS = ("multiply", "tanh", "sum", "var", "max", "prelu", "max_pool2d", "foreach_add")
CRASH_COUNT = 50


def measure_microseconds_per_check(run: Run, op: str, scenario: Scenario) -> float:
    started = get_machine_cpu_seconds()
    checks = run.check_cell(op, scenario).cell.checks
    return (get_machine_cpu_seconds() - started) / checks * 1e6


def measure_crash_recovery(name: str) -> tuple[float, float]:
    """Return the seconds for a call in a running process, and for a crash plus the next call."""
    request = Request("sum", [Slot(0)], {}, [Operand(Array.from_numpy([1.0, 2.0]), ())])
    with Backend(name) as backend:
        backend.run([request], 60)
        started = time.perf_counter()
        for _ in range(CRASH_COUNT):
            backend.run([request], 60)
        call_seconds, started = (time.perf_counter() - started) / CRASH_COUNT, time.perf_counter()
        for _ in range(CRASH_COUNT):
            # Unpickling this argument aborts the process, as a kernel might.
            assert backend.run([request._replace(args=[Abort()])], 60)[0].status == "crash"
            assert backend.run([request], 60)[0].status == "returned"
        return call_seconds, (time.perf_counter() - started) / CRASH_COUNT


class Abort:
    def __reduce__(self):
        return os.abort, ()


def main() -> None:
    rows = []
    for name in ("builtin", "torch"):
        with Run(Settings(name, seed=77, entries=tuple(read_shipped_failures(name)))) as run:
            for op in OPS:
                # Both scenarios try each call in several layouts.
                forward = measure_microseconds_per_check(run, op, Scenario.NONCONTIGUOUS)
                gradient = measure_microseconds_per_check(run, op, Scenario.GRADIENT)
                rows.append(
                    [name, op, f"{forward:.0f}", f"{gradient:.0f}", f"{gradient / forward:.1f}"]
                )
    print_table(["backend", "op", "forward µs", "gradient µs", "ratio"], rows)

    rows = []
    for name in ("builtin", "torch"):
        call_seconds, after_crash = measure_crash_recovery(name)
        rows.append([name, f"{call_seconds * 1e3:.2f}", f"{after_crash * 1e3:.0f}"])
    print_table(["backend", "ms for a call", "ms for a crash and the next call"], rows)


if __name__ == "__main__":
    main()
