"""Whole runs through each interface: start-up, time and memory.

python benchmarks/runs.py        (in the root of a checkout)
"""

from timing import RUN_COMMAND, measure_command, print_table

from opconform.oracle.dialects import DIALECTS

ONE_CELL = ("--ops", "exp", "--scenarios", "empty", "--profile", "quick")
NUMPY, TORCH = ("--backend", "numpy", "--seed", "77"), ("--backend", "torch", "--seed", "77")
COMMANDS = {
    "start-up: `opconform run`, NumPy": ((*RUN_COMMAND, *NUMPY, *ONE_CELL), None),
    "start-up: `pytest`, NumPy": (("pytest", *NUMPY, *ONE_CELL), None),
    "start-up: `opconform run`, torch": ((*RUN_COMMAND, *TORCH, *ONE_CELL), None),
    "`quick`: `opconform run`, NumPy": ((*RUN_COMMAND, *NUMPY, "--profile", "quick"), "numpy"),
    "`quick`: `pytest`, NumPy": (("pytest", *NUMPY, "--profile", "quick"), "numpy"),
    "`standard`: torch, five ops": (
        (*RUN_COMMAND, *TORCH, "--ops", "var,cumsum,mode,max_pool2d,foreach_add"),
        None,
    ),
    "`huge`: NumPy": ((*RUN_COMMAND, *NUMPY, "--scenarios", "huge"), None),
    "`huge`: torch": ((*RUN_COMMAND, *TORCH, "--scenarios", "huge"), None),
}


def main() -> None:
    rows = []
    for name, (command, dialect) in COMMANDS.items():
        wall, cpu, megabytes = measure_command(*command)
        per_op = f"{wall / len(DIALECTS[dialect]):.2f}" if dialect else ""
        rows.append([name, f"{wall:.1f}", f"{cpu:.1f}", per_op, f"{megabytes:.0f}"])
    print_table(["run", "seconds", "CPU-seconds", "seconds an op", "peak MB"], rows)


if __name__ == "__main__":
    main()
