"""The one function that constructs the `Finding` of an op."""

import hashlib
from collections.abc import Sequence

from opconform.conformance.execution.case_checker import CaseChecker, Failure
from opconform.conformance.execution.prepared_case import PreparedCase, PreparedProbe
from opconform.conformance.findings.case_serialization import encode_case
from opconform.conformance.findings.details import build_comparison, build_operand_records
from opconform.conformance.findings.formatting import format_call
from opconform.conformance.findings.repro_script import build_repro_script
from opconform.reports.results import Extent, Finding
from opconform.strategies.scenarios import Scenario


def build_finding(
    checker: CaseChecker,
    failure: Failure,
    scenario: Scenario,
    dtype_name: str,
    *,
    failure_count: int = 1,
    preceding_calls: Sequence[PreparedCase] = (),
    notes: Sequence[str] = (),
    other_dtypes: Sequence[str] = (),
    scope: Extent | None = None,
    met_in: tuple[str, str] | None = None,
) -> Finding:
    """Return the record of `failure`, which represents `failure_count` failed checks.

    For a broken view operation, `met_in` is the op and scenario whose operand it was to build.
    """
    prepared, violation, known_failure = failure.prepared, failure.violation, failure.known_failure
    if isinstance(prepared, PreparedCase):
        call_text = format_call(prepared, failure.response)
        cases = [encode_case(call.case) for call in (*preceding_calls, prepared)]
        operands = build_operand_records(prepared)
    else:
        assert isinstance(prepared, PreparedProbe)
        call_text, cases, operands = prepared.description, [], []
    # Known failures split the failures of an op into separate findings, but not those of a view.
    entry_key = (known_failure.when, known_failure.reason) if known_failure and not met_in else None
    id_key = repr((str(scenario), str(violation.kind), dtype_name, entry_key))
    templates = checker.capabilities.declaration.phrases
    timeout = checker.timeouts.full_timeout
    return Finding(
        op=prepared.op,
        scenario=str(scenario),
        kind=str(violation.kind),
        dtype=dtype_name,
        known=known_failure is not None,
        # An exception may quote a file name that is not valid Unicode, which JSON cannot store.
        message=violation.message.encode(errors="replace").decode(),
        repro=build_repro_script(templates, preceding_calls, failure, timeout),
        id=f"{prepared.op}-{hashlib.sha256(id_key.encode()).hexdigest()[:6]}",
        call=call_text,
        notes=list(notes),
        reason=known_failure.reason if known_failure else "",
        failures=failure_count,
        cases=cases,
        operands=operands,
        comparison=build_comparison(prepared, violation),
        extent=scope or Extent(),
        met_in=met_in,
        flaky=bool(known_failure and known_failure.flaky),
        other_dtypes=list(other_dtypes),
    )
