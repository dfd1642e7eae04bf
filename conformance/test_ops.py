"""The conformance suite: one test for each op under each scenario."""

import pytest

from opconform.backends.catalog import BackendError
from opconform.conformance.session.suite import CELL_REPORT_KEY, RUN_KEY
from opconform.reports.results import is_failing_status
from opconform.reports.text import format_finding, format_inexact_cell, group_similar_findings
from opconform.strategies.scenarios import Scenario


def test_op(op: str, scenario: Scenario, request: pytest.FixtureRequest) -> None:
    run = request.config.stash[RUN_KEY]
    try:
        report = request.node.stash[CELL_REPORT_KEY] = run.check_cell(op, scenario)
    except BackendError as error:  # its server died and cannot be restarted, so no cell can run
        request.session.shouldstop = str(error)
        pytest.fail(f"the backend could not be restarted: {error}", pytrace=False)
    cell, strict = report.cell, run.settings.strict
    findings = [finding for finding in report.findings if not finding.met_in]
    if is_failing_status(cell.status, strict=strict):
        shown = [
            group[0]
            for group in group_similar_findings(f for f in findings if strict or not f.known)
        ]
        results_path = request.config.option.results
        paragraphs = [
            f"{format_finding(finding, results_path)}\n\n{finding.repro}" for finding in shown
        ]
        pytest.fail("\n".join(paragraphs) or format_inexact_cell(cell), pytrace=False)
    if cell.status == "known":
        # With a traceback, pytest would parse the source of every frame, and then show none.
        raise pytest.xfail.Exception(findings[0].reason, pytrace=False)
    if not cell.checks:
        pytest.skip(f"{cell.status}: {cell.reason}")
