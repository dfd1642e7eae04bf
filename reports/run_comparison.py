"""What differs between the runs that one report shows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from opconform.reports.diff import ResultsDiff, compare_results
from opconform.reports.results import Results


@dataclass(frozen=True)
class RunComparison:
    """The changes from one run of a backend to its next run on the page."""

    old_index: int
    new_index: int
    diff: ResultsDiff


def compare_runs(runs: Sequence[Results]) -> list[RunComparison]:
    """Compare each run with the previous run of its backend. Two runs are always compared."""
    comparisons, previous_by_backend = [], dict[str, int]()
    for index, results in enumerate(runs):
        backend = results.backend.name if len(runs) > 2 else ""
        if (previous := previous_by_backend.get(backend)) is not None:
            diff = compare_results(runs[previous], results)
            comparisons.append(RunComparison(previous, index, diff))
        previous_by_backend[backend] = index
    return comparisons


def find_worse_dtypes(comparison: RunComparison) -> dict[tuple[str, str], list[str]]:
    """Return the dtypes that got worse, by cell key. The dtype "" stands for the whole cell.

    A cell that the newer run did not select has not become worse, and is left out.
    """
    diff = comparison.diff
    dtypes: dict[tuple[str, str], list[str]] = defaultdict(list)
    for change in (*diff.new, *diff.worse, *diff.inexact, *diff.unchecked):
        if change.label != "not run":
            dtypes[change.op, change.scenario].append(change.dtype)
    return dict(dtypes)
