"""Confirming the float64 expected values of a statistical finding with the exact oracle."""

from dataclasses import replace

import numpy as np

from opconform.conformance.diagnosis.shrink_passes import find_axis_groups, slice_axes
from opconform.conformance.execution.case_checker import CaseChecker
from opconform.oracle.acceptance.interval import IntervalAcceptance
from opconform.oracle.workload import estimate_workload
from opconform.strategies.case import Case

_MAX_OPERATION_COUNT = 100_000
"""About a second."""


def _is_affordable(checker: CaseChecker, case: Case) -> bool:
    return estimate_workload(checker.signature, case.call).operation_count <= _MAX_OPERATION_COUNT


def _sample_outputs(checker: CaseChecker, case: Case) -> Case | None:
    """Return `case`, with its shortest axes cut to one index until the oracle can afford it."""
    while not _is_affordable(checker, case):
        candidates = (
            slice_axes(checker.signature.op, case, group.axes, 0, 1)
            for group in reversed(find_axis_groups(case))
        )
        valid = (c for c in candidates if not checker.prepare_case(c).expectation.call_error)
        if not (smaller := next(valid, None)):
            return None
        case = smaller
    return case


def confirm_expected_values(checker: CaseChecker, case: Case) -> int:
    """Return the number of output elements of `case` that the exact oracle confirms.

    Raises RuntimeError if the dense formula of the op disagrees with its scalar formula.
    """
    if not (sample := _sample_outputs(checker, Case(case.call))):
        return 0
    statistical = checker.prepare_case(sample).expectation
    exact = checker.prepare_case(Case(replace(sample.call, statistical=False))).expectation
    element_count = 0
    for bounded, expected in zip(statistical.outputs, exact.outputs, strict=False):
        assert isinstance(bounded, IntervalAcceptance)
        assert isinstance(expected, IntervalAcceptance)
        differences = abs(bounded.value - expected.value)
        if (differences > bounded.error).any():
            raise RuntimeError(
                f"the dense formula of {case.call.op} differs from the exact oracle by "
                f"{np.max(differences):.3g}"
            )
        element_count += len(differences)
    return element_count
