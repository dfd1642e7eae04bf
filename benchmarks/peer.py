"""opconform beside array-api-tests, both on NumPy, one run after another.

python benchmarks/peer.py CHECKOUT [PYTHON]

CHECKOUT is a clone of array-api-tests with its submodule, and PYTHON has its requirements.
"""

import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import BENCHMARK_ENVIRONMENT, RUN_COMMAND, Cost, measure_command, print_table

from opconform.reports import results

RUNS = {
    "`quick`": ("--backend", "numpy", "--profile", "quick"),
    "`quick`, no known failures": ("--backend", "numpy_copy", "--profile", "quick"),
    "default": ("--backend", "numpy"),
}
_EXAMPLES = re.compile(r"during generate phase.*?(\d+) passing[^,]*, (\d+) failing", re.DOTALL)


def measure_peer(checkout: Path, python: str, scratch: Path) -> tuple[Cost, int]:
    """Run array-api-tests with an empty example database, so that it replays no old failure."""
    with (scratch / "peer.txt").open("w+") as output:
        cost = measure_command(
            *("pytest", "array_api_tests", "--hypothesis-show-statistics", "-pno:cacheprovider"),
            python=python,
            directory=checkout,
            environment={
                "ARRAY_API_TESTS_MODULE": "numpy",
                "HYPOTHESIS_STORAGE_DIRECTORY": str(scratch / "hypothesis"),
            },
            output=output,
        )
        output.seek(0)
        examples = sum(
            int(count) for counts in _EXAMPLES.findall(output.read()) for count in counts
        )
    if not examples:
        sys.exit(f"array-api-tests ran no examples; has {python} its requirements and NumPy?")
    return cost, examples


def measure_opconform(args: tuple[str, ...], scratch: Path) -> tuple[Cost, int]:
    path = scratch / "results.json"
    options = ("--dialect", "array-api", "--results", str(path))
    return measure_command(
        *RUN_COMMAND, *args, *options, environment=BENCHMARK_ENVIRONMENT
    ), results.read_results(path).checks


def main(checkout: str, python: str = sys.executable) -> None:
    # The peer runs in its own directory, where a relative path is invalid.
    python = str(Path(python).absolute()) if "/" in python else python
    with TemporaryDirectory() as scratch:
        base, examples = measure_peer(Path(checkout), python, Path(scratch))
        runs = {"array-api-tests": (base, examples)}
        runs |= {
            f"opconform, {name}": measure_opconform(args, Path(scratch))
            for name, args in RUNS.items()
        }
    figures = ["seconds", "CPU-seconds", "examples or checks", "a second"]
    print_table(
        ["run", *figures, "× seconds", "× CPU-seconds", "× rate"],
        [
            [
                name,
                f"{cost.wall_seconds:.1f}",
                f"{cost.cpu_seconds:.1f}",
                f"{count:,}",
                f"{count / cost.wall_seconds:,.0f}",
                f"{cost.wall_seconds / base.wall_seconds:.2f}",
                f"{cost.cpu_seconds / base.cpu_seconds:.2f}",
                f"{count / cost.wall_seconds / (examples / base.wall_seconds):.1f}",
            ]
            for name, (cost, count) in runs.items()
        ],
    )


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or not Path(sys.argv[1], "array_api_tests").is_dir():
        sys.exit(__doc__)
    main(*sys.argv[1:])
