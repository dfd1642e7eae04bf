"""Shows the progress of `opconform run`."""

import sys
from collections import Counter

import pytest
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from opconform.conformance.session.collector import ResultCollector
from opconform.reports.results import Cell


class ProgressDisplay:
    """A pytest plugin that shows a progress bar on a terminal, and otherwise a line for each op."""

    def __init__(self, collector: ResultCollector) -> None:
        self.collector = collector
        self.remaining_counts = Counter(op for op, _ in collector.run.cells)
        self.finished_cells: dict[str, list[Cell]] = {op: [] for op in self.remaining_counts}
        self.failing_count = 0
        self.bar = Progress(
            *Progress.get_default_columns()[:2],
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=4,
            disable=not sys.stderr.isatty(),
        )
        self.task = self.bar.add_task("starting", total=len(collector.run.cells))

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not hasattr(report, "opconform"):
            return
        latest = self.collector.reports[-1].cell
        op, op_cells = latest.op, self.finished_cells[latest.op]
        op_cells.append(latest)
        self.remaining_counts[op] -= 1
        self.failing_count += latest.status == "fail"
        self.bar.update(self.task, advance=1, description=f"{op:<20} {self.failing_count} failing")
        if self.bar.disable and not self.remaining_counts[op]:
            counts = Counter(cell.status for cell in op_cells if cell.status != "inapplicable")
            statuses = ", ".join(f"{count} {status}" for status, count in counts.items())
            position = (
                f"[{list(self.remaining_counts.values()).count(0)}/{len(self.remaining_counts)}]"
            )
            print(
                f"{position} {op}: {sum(cell.checks for cell in op_cells):,} checks; {statuses}",
                file=sys.stderr,
            )
