"""The time and size of the HTML report, and what measuring accuracy costs a run.

python benchmarks/reports.py [DIRECTORY]    (caches its results files in DIRECTORY)
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

from msgspec.structs import replace
from timing import print_table

from opconform.conformance.comparison.accuracy import UlpErrorTracker
from opconform.conformance.session.run import Run
from opconform.conformance.session.settings import Settings
from opconform.reports.html import render_html_report
from opconform.reports.results import Results, read_results

BROKEN_ADAPTER = '''
"""NumPy, with every result off by one."""
import numpy as np
from opconform.backends.adapters.array_api import ModuleAdapter

class adapter(ModuleAdapter):
    def __init__(self):
        super().__init__(np, "array-api")

    def call(self, function, args, kwargs):
        result = super().call(function, args, kwargs)
        return result + np.ones((), result.dtype) if hasattr(result, "dtype") else result
'''


def load_or_run(backend: str, directory: Path) -> Results:
    path = directory / f"{Path(backend).stem}.json"
    if not path.exists():
        options = ["--backend", backend, "--profile", "quick", "--results", path.name]
        command = [sys.executable, "-m", "opconform.conformance", "run", *options]
        subprocess.run(command, cwd=directory, capture_output=True)
    return read_results(path)


def replicate_results(results: Results, times: int, *, cells: bool) -> Results:
    """Return `results` with its findings, and with `cells` its cells, repeated under new names."""
    findings = [
        replace(f, op=f"{f.op}{n or ''}", id=f"{f.id}{n}")
        for n in range(times)
        for f in results.findings
    ]
    extra_cells = [replace(c, op=f"{c.op}{n}") for n in range(1, times) for c in results.cells]
    return replace(results, findings=findings, cells=results.cells + extra_cells * cells)


def measure_rendering(*runs: Results) -> tuple[float, int]:
    """Return the best of three rendering times, and the size of the page in bytes."""
    seconds = []
    for _ in range(3):
        started = time.process_time()
        page = render_html_report(*runs)
        seconds.append(time.process_time() - started)
    return min(seconds), len(page.encode())


def measure_accuracy_overhead() -> float:
    """Return the fraction of the main process's CPU time that ULP tracking takes."""
    seconds = 0.0

    def add_timer(method):
        def wrapper(*args):
            nonlocal seconds
            started = time.thread_time()
            result = method(*args)
            seconds += time.thread_time() - started
            return result

        return wrapper

    with (
        patch.multiple(
            UlpErrorTracker,
            add=add_timer(UlpErrorTracker.record),
            read=add_timer(UlpErrorTracker.get_accuracy),
        ),
        Run(Settings("numpy", ops=("add", "exp", "sum", "var", "cumulative_sum"))) as run,
    ):
        started = time.thread_time()
        for cell in run.cells:
            run.check_cell(*cell)
        return seconds / (time.thread_time() - started)


def main() -> None:
    directory = Path(sys.argv[1] if sys.argv[1:] else mkdtemp())
    (directory / "broken.py").write_text(BROKEN_ADAPTER)
    torch, broken = load_or_run("torch", directory), load_or_run("broken.py", directory)
    tenth = replace(broken, findings=broken.findings[: len(broken.findings) // 10])
    reports = {
        "torch": [torch],
        "torch, findings × 10": [replicate_results(torch, 10, cells=False)],
        "torch, ops × 3": [replicate_results(torch, 3, cells=True)],
        "three of those side by side": [replicate_results(torch, 3, cells=True)] * 3,
        "broken, a tenth of its findings": [tenth],
        "broken": [broken],
        "broken, findings × 10": [replicate_results(broken, 10, cells=False)],
    }
    rows, costs = [], {name: measure_rendering(*runs) for name, runs in reports.items()}
    for name, runs in reports.items():
        cells, findings = (sum(len(getattr(r, key)) for r in runs) for key in ("cells", "findings"))
        seconds, size = costs[name]
        rows.append([name, f"{cells:,}", f"{findings:,}", f"{seconds:.3f}", f"{size / 1e6:.2f}"])
    print_table(["report", "cells", "findings", "seconds", "MB"], rows)

    pairs = [("torch", "torch, findings × 10"), ("broken, a tenth of its findings", "broken")]
    pairs.append(("broken", "broken, findings × 10"))
    ratios = [
        [few, *(f"{b / a:.1f}" for a, b in zip(costs[few], costs[many], strict=True))]
        for few, many in pairs
    ]
    print_table(["ten times the findings of", "× time", "× size"], ratios)
    print(f"ULP tracking: {measure_accuracy_overhead():.1%} of the main process's CPU time.")


if __name__ == "__main__":
    main()
