"""Checks per CPU-second by backend and scenario, beside plain Hypothesis.

python benchmarks/throughput.py [BACKEND ...]
"""

import sys
import time
from collections import Counter

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis.extra import numpy as hnp
from timing import get_machine_cpu_seconds, print_table

from opconform.conformance.known_failures.file import read_shipped_failures
from opconform.conformance.session.run import Run
from opconform.conformance.session.settings import Settings
from opconform.oracle.dialects import DIALECTS
from opconform.strategies import Scenario

SMALL_SCENARIOS = (Scenario.BASIC, Scenario.EMPTY, Scenario.SIZE1, Scenario.NONCONTIGUOUS)
RANDOM_SCENARIOS = [scenario for scenario in Scenario if scenario is not Scenario.HUGE]
UNTUNED_SEED = 77


def measure_baseline_rate() -> float:
    """Return the checks per CPU-second of a test in which Hypothesis draws every element."""

    @settings(max_examples=1000, database=None, suppress_health_check=list(HealthCheck))
    @given(hnp.arrays(np.int32, hnp.array_shapes(max_dims=4, max_side=4)))
    def check_sum(x):
        assert x.sum() == sum(x.ravel().tolist())

    started = time.process_time()
    check_sum()
    return 1000 / (time.process_time() - started)


def measure_backend(backend: str) -> tuple[Counter, Counter, Counter]:
    checks, seconds, by_op = Counter(), Counter(), Counter()
    entries = tuple(read_shipped_failures(backend))
    ops = tuple(DIALECTS["array-api"])
    ops = tuple(op for op in ops if op in DIALECTS["torch"])[::13]  # some that every backend has
    with Run(Settings(backend, ops=ops, seed=UNTUNED_SEED, entries=entries)) as run:
        for op, scenario in run.cells:
            started = get_machine_cpu_seconds()
            checks[scenario] += run.check_cell(op, scenario).cell.checks
            elapsed = get_machine_cpu_seconds() - started
            seconds[scenario] += elapsed
            by_op[op] += elapsed
    return checks, seconds, by_op


def main() -> None:
    baseline_rate = measure_baseline_rate()
    rates, ops = [], []
    for backend in sys.argv[1:] or ["numpy", "strict", "torch"]:
        checks, seconds, by_op = measure_backend(backend)
        small = sum(checks[s] for s in SMALL_SCENARIOS) / sum(seconds[s] for s in SMALL_SCENARIOS)
        scenario_rates = [
            f"{checks[s] / seconds[s]:,.0f}" if checks[s] else "" for s in RANDOM_SCENARIOS
        ]
        rates.append([backend, *scenario_rates, f"{small:,.0f}", f"{small / baseline_rate:.1f}"])
        slowest = ", ".join(f"{op} {elapsed:.1f}" for op, elapsed in by_op.most_common(3))
        ops.append([backend, len(by_op), f"{by_op.total() / len(by_op):.2f}", slowest])
    print_table(
        ["backend", *RANDOM_SCENARIOS, "first four", f"× plain Hypothesis ({baseline_rate:,.0f})"],
        rates,
    )
    print_table(["backend", "ops", "CPU-seconds an op", "slowest"], ops)


if __name__ == "__main__":
    main()
