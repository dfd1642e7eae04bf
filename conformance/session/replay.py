"""Runs the stored cases of findings on a backend again."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from opconform.conformance.findings.case_serialization import decode_case
from opconform.conformance.session.options import find_dialect
from opconform.conformance.session.run import Run
from opconform.conformance.session.settings import DEFAULT_TIMEOUT, PROFILES, Settings
from opconform.reports.results import Finding, Results
from opconform.strategies.scenarios import Scenario, find_scenario


class ReplayResult(NamedTuple):
    """The result of replaying a finding. If both strings are empty, it now passes."""

    finding: Finding
    failure: str = ""
    """The message of the failure, if the finding still fails."""
    skip_reason: str = ""
    """Why the finding could not be replayed."""


def _replay_stored_cases(run: Run, finding: Finding) -> ReplayResult:
    checker = run.make_checker(finding.op)
    try:
        cases = [decode_case(stored) for stored in finding.cases]
    except Exception as error:
        raise ValueError(f"the case of {finding.id} is damaged: {error!r}") from None
    if not (checker.support.dtypes and checker.support.supports_call(cases[-1].call)):
        return ReplayResult(finding, skip_reason="the backend lacks its op or one of its dtypes")
    run.backend.restart()
    with np.errstate(all="ignore"):
        prepared_cases = [checker.prepare_cases([case])[0] for case in cases]
        failures = checker.check_cases(prepared_cases)[-1].failures
        violations = [
            failure.violation for failure in failures if failure.violation.kind != "inexact"
        ]
        violations.sort(key=lambda violation: violation.kind != finding.kind)
        return ReplayResult(finding, violations[0].message if violations else "")


def get_replay_settings(results: Results, backend: str) -> Settings:
    """Return the settings of the run in `results`, for `backend`."""
    selection = results.selection
    # An adapter file need not take a dialect, unless the run gave it one.
    uses_adapter_dialect = backend.endswith(".py") and "--dialect" not in results.command.split()
    return Settings(
        backend,
        None if uses_adapter_dialect else find_dialect(results.backend.dialect or None),
        dtypes=tuple(selection.dtypes) if selection else (),
        seed=results.seed,
        api_version=results.backend.traits.get("api_version"),
        profile=results.profile if results.profile in PROFILES else "standard",
        timeout=selection.timeout if selection else DEFAULT_TIMEOUT,
    )


def replay_findings(
    results: Results, findings: Sequence[Finding], backend: str
) -> Iterator[ReplayResult]:
    """Yield the result of each finding on `backend`. The stored scripts are never executed."""
    with Run(get_replay_settings(results, backend)) as run:
        check_cell = cache(run.check_cell)
        for finding in findings:
            if finding.cases:
                yield _replay_stored_cases(run, finding)
            elif finding.met_in or finding.scenario == Scenario.HUGE:
                # View operations and huge inputs have no stored case, so their cell runs again.
                op, scenario = finding.met_in or (finding.op, finding.scenario)
                report = check_cell(op, find_scenario(scenario))
                messages = [
                    current.message
                    for current in report.findings
                    if current.op == finding.op
                    and (current.met_in or current.dtype == finding.dtype)
                ]
                if messages or report.cell.dtypes.get(finding.dtype):
                    yield ReplayResult(finding, *messages[:1])
                else:
                    yield ReplayResult(
                        finding, skip_reason=report.cell.reason or report.cell.status
                    )
            else:
                yield ReplayResult(
                    finding, skip_reason="the results file has no stored case for it"
                )
