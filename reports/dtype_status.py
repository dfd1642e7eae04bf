"""The status that each cell has in each of its dtypes."""

from collections import defaultdict
from collections.abc import Sequence

from opconform.reports.results import Cell, Finding, Results, Status
from opconform.reports.support import get_missing_dtypes


def compute_dtype_statuses(results: Results) -> dict[tuple[str, str], dict[str, Status]]:
    """Return the status by cell key and dtype. A dtype that a cell never met has no entry."""
    findings_by_cell: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in results.findings:
        findings_by_cell[finding.op, finding.scenario].append(finding)
    return {cell.key: _compute_statuses(cell, findings_by_cell[cell.key]) for cell in results.cells}


def _compute_statuses(cell: Cell, findings: Sequence[Finding]) -> dict[str, Status]:
    statuses: dict[str, Status] = {}
    statuses.update(dict.fromkeys(get_missing_dtypes(cell), "unsupported"))
    statuses.update(dict.fromkeys(cell.dtypes, "pass"))
    statuses.update(dict.fromkeys(_get_inexact_dtypes(cell), "inexact"))
    # New findings come last, so that they override known ones.
    for finding in sorted(findings, key=lambda finding: not finding.known):
        dtypes = [finding.dtype, *finding.other_dtypes]
        statuses.update(dict.fromkeys(dtypes, "known" if finding.known else "fail"))
    return statuses


def _get_inexact_dtypes(cell: Cell) -> list[str]:
    """Return the inexact dtypes. Where a file omits them, return all that may be inexact."""
    if not cell.inexact:
        return []
    measured = [dtype for dtype, worst in cell.accuracy.items() if worst.error > worst.bound]
    return cell.inexact.dtypes or measured or list(cell.dtypes)
