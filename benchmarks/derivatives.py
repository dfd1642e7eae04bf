"""The CPU time that the scenarios `jvp` and `second-order` add to a run on torch.

python benchmarks/derivatives.py [--only-derivatives] [options of `opconform run`]

It counts only the run's own processes, so the host need not be idle.
"""

import sys
import time
from contextlib import suppress

import psutil
from timing import RUN_COMMAND, print_table

from opconform.strategies.scenarios import SCENARIO_SPECS, Scenario

SAMPLE_SECONDS = 1


def measure_cpu_seconds(*options: str) -> tuple[float, int]:
    """Return the CPU time of `opconform run` and its descendants, and its exit status."""
    command = [sys.executable, "-m", *RUN_COMMAND, "--backend", "torch", *options]
    root, seconds = psutil.Popen(command, stdout=sys.stderr), 0.0
    while root.poll() is None:
        with suppress(psutil.Error):
            # The first four fields include the children that a process has waited for.
            processes = [root, *root.children(recursive=True)]
            seconds = max(seconds, sum(sum(process.cpu_times()[:4]) for process in processes))
        time.sleep(SAMPLE_SECONDS)
    return seconds, root.returncode


def main() -> None:
    options = [option for option in sys.argv[1:] if option != "--only-derivatives"]
    derivatives = [scenario for scenario in Scenario if SCENARIO_SPECS[scenario].modes]
    groups = {"`jvp` and `second-order`": derivatives}
    if "--only-derivatives" not in sys.argv:
        groups["the others"] = [s for s in Scenario if s not in (*derivatives, Scenario.HUGE)]
    rows = []
    for name, scenarios in groups.items():
        seconds, exit_status = measure_cpu_seconds("--scenarios", ",".join(scenarios), *options)
        rows.append([name, f"{seconds:.0f}", str(exit_status)])
    print_table(["scenarios", "CPU-seconds", "exit status"], rows)


if __name__ == "__main__":
    main()
