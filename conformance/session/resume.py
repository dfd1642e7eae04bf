"""`--resume`: reuses the finished cells of the run in `--results`."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from opconform.conformance.execution.cell import CellReport
from opconform.reports import atomic_write
from opconform.reports.merging import check_same_run
from opconform.reports.results import VIEW_FAMILY, Finding, Results, Status, read_results


def read_saved_results(path: Path | None) -> Results | None:
    """Return the run in `path`, or None if none has been saved yet. Raises ValueError."""
    if path is None:
        raise ValueError("--resume needs --results, the file of the run to continue")
    if not atomic_write.is_replaceable(path):
        raise ValueError(f"cannot resume: {path} is not a regular file")
    try:
        return read_results(path) if path.exists() and path.stat().st_size else None
    except ValueError as error:
        raise ValueError(f"cannot resume: {error}") from None


def check_resumable(path: Path, saved: Results, current: Results) -> None:
    """Raise ValueError unless the cells in `saved` are those that the `current` run would give."""
    try:
        if not saved.selection:
            raise ValueError(f"{path} does not record its selection")
        if str(saved.shard) != str(current.shard):
            raise ValueError(
                f"--shard differs: {path} has {saved.shard or 'none'}, "
                f"and this run has {current.shard or 'none'}"
            )
        check_same_run([(str(path), saved), ("this run", current)])
    except ValueError as error:
        raise ValueError(
            f"cannot resume: {error}. Its command was `{saved.command}`; "
            f"leave out --resume to start again"
        ) from None


def split_into_reports(results: Results) -> Iterator[CellReport]:
    """Yield each cell with the findings that it produced."""
    findings_by_cell: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in results.findings:
        findings_by_cell[finding.met_in or (finding.op, finding.scenario)].append(finding)
    for cell in (cell for cell in results.cells if cell.family != VIEW_FAMILY):
        findings = findings_by_cell[cell.key]
        # A failing view that another cell found may have changed the status of this one.
        status: Status = cell.status
        if op_findings := [finding for finding in findings if not finding.met_in]:
            status = "known" if all(finding.known for finding in op_findings) else "fail"
        elif status in ("fail", "known"):
            status = "inexact" if cell.inexact else "pass" if cell.checks else "untested"
        yield CellReport(replace(cell, status=status), findings, cell.matched)
