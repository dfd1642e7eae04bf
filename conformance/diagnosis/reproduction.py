"""Testing whether another case, or another process, reproduces a failure."""

from collections.abc import Sequence

from opconform.conformance.execution.case_checker import CaseChecker, CaseFailure
from opconform.conformance.execution.prepared_case import PreparedCase
from opconform.strategies.case import Case


def has_same_validity(first: PreparedCase, second: PreparedCase) -> bool:
    """Return whether both calls are valid, both invalid or both unspecified."""
    return type(first.expectation.call_error) is type(second.expectation.call_error)


def reproduce_with_case(
    checker: CaseChecker, original: CaseFailure, case: Case
) -> CaseFailure | None:
    """Return the failure of `case` that has the identity of `original`, if there is one."""
    prepared = checker.prepare_case(case, original.prepared)
    # A call of another validity cannot replace `original`, and may cost a device-side assertion.
    if not has_same_validity(prepared, original.prepared):
        return None
    if checker.assertion_budget.is_exhausted_for(prepared.expectation):
        return None
    return reproduce_with_sequence(checker, original, [prepared])


def reproduce_with_sequence(
    checker: CaseChecker, original: CaseFailure, prepared_cases: Sequence[PreparedCase]
) -> CaseFailure | None:
    """Run `prepared_cases`, and return the last one's failure with the identity of `original`."""
    results = checker.check_cases(prepared_cases)
    failures = results[-1].failures if len(results) == len(prepared_cases) else []
    return next((failure for failure in failures if failure.identity == original.identity), None)


def reproduce_in_new_process(
    checker: CaseChecker, original: CaseFailure, prepared_cases: Sequence[PreparedCase]
) -> CaseFailure | None:
    """Replace the backend's process, and then call `reproduce_with_sequence`."""
    checker.backend.prefork_child()
    return reproduce_with_sequence(checker, original, prepared_cases)
