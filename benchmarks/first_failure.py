"""Ending a cell at its first new failure, since shrinking takes longer than detection."""

from unittest.mock import patch

from opconform.conformance.diagnosis.confirmation import confirm_failure
from opconform.conformance.execution import case_loop
from opconform.conformance.session.run import Run
from opconform.reports.results import FindingKind
from opconform.strategies.scenarios import Scenario


class _NewFailure(Exception):
    """A failure that no known failure covers."""


def _stop_at_new_failure(checker, group, *others):
    kind = group.failure.violation.kind
    if not group.failure.known_failure and kind != FindingKind.HANG:  # a hang must repeat
        raise _NewFailure(f"{kind} · {group.dtype_name}")
    return confirm_failure(checker, group, *others)


def find_first_failure(run: Run, op: str, scenario: Scenario) -> str | None:
    """Describe the first failure of a cell that no known failure covers, if there is one."""
    with patch.object(case_loop, "confirm_failure", _stop_at_new_failure):
        try:
            findings = run.check_cell(op, scenario).findings
        except _NewFailure as failure:
            return f"{scenario} · {failure}"
    finding = next((finding for finding in findings if not finding.known), None)
    return finding and f"{scenario} · {finding.kind} · {finding.dtype}"
