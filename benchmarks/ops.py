"""CPU time by op for the default run, the backend's processes included.

python benchmarks/ops.py [BACKEND] [SEED] [OP,OP…]
"""

import sys
from collections import defaultdict
from statistics import mean

import psutil
from timing import print_table

from opconform.conformance.known_failures.file import read_shipped_failures
from opconform.conformance.session.run import Run
from opconform.conformance.session.settings import Settings
from opconform.oracle.ops import OPS


def get_cpu_seconds(run: Run) -> float:
    """Return the CPU seconds of all processes. A child counts only after it has been reaped."""
    run.backend.restart()
    parent = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (parent, *parent.children()))


def main(backend: str = "numpy", seed: str = "77", ops: str = "") -> None:
    selected = tuple(filter(None, ops.split(",")))
    settings = Settings(
        backend, ops=selected, seed=int(seed), entries=tuple(read_shipped_failures(backend))
    )
    seconds: dict[str, dict[str, float]] = defaultdict(dict)
    with Run(settings) as run:
        for op, scenario in run.cells:
            before = get_cpu_seconds(run)
            run.check_cell(op, scenario)
            seconds[op][scenario] = get_cpu_seconds(run) - before
    totals = {op: sum(cells.values()) for op, cells in seconds.items()}
    families = defaultdict(list)
    for op in sorted(totals, key=totals.__getitem__, reverse=True):
        families[OPS[op].family.name].append(op)
        families["all"].append(op)
    print_table(
        ["family", "ops", "CPU-seconds per op", "slowest"],
        [
            [
                name,
                len(ops),
                f"{mean(map(totals.__getitem__, ops)):.2f}",
                ", ".join(f"`{op}` {totals[op]:.1f}" for op in ops[:2]),
            ]
            for name, ops in sorted(families.items(), key=lambda item: -len(item[1]))
        ],
    )
    print_table(
        ["op", "CPU-seconds", "its slowest scenario"],
        [
            [
                op,
                f"{totals[op]:.2f}",
                "{} {:.2f}".format(*max(seconds[op].items(), key=lambda item: item[1])),
            ]
            for op in families["all"]
        ],
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
