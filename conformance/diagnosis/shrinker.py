"""Reducing a failing case to a small one that fails in the same way.

Element values expand from a seed, which Hypothesis cannot shrink, so this edits the case itself.
"""

import re
from contextlib import nullcontext, suppress
from math import inf

from opconform.conformance.comparison.statistical import StatisticalViolation
from opconform.conformance.diagnosis import shrink_passes
from opconform.conformance.diagnosis.reproduction import reproduce_with_case
from opconform.conformance.diagnosis.shrink_passes import AxisGroup, ShrinkPass
from opconform.conformance.execution.case_checker import CaseChecker, CaseFailure
from opconform.reports.results import FindingKind
from opconform.strategies.case import Case

_BUDGET_CALLS = 300
_CALLS_PER_SECOND = 40
"""Converts a backend's compile time into calls, since each attempt may compile."""
_SLOW_FAILURE_COST = 30
_ELEMENTS_PER_CALL = 4000
"""A case costs one more call of the budget for each such number of elements."""
_KNOWN_ELEMENTS_PER_CALL = 50
"""The same for a rejected attempt on a known failure. Its entry already names the cause, so a
large case that resists shrinking is not worth many evaluations of the oracle."""
_STATISTICAL_SPEEDUP = 5
"""A statistical bound is computed in NumPy, at a lower cost for each element."""
_MIN_PREFIX_LENGTH = 16
_MIN_STATISTICAL_EXCESS = 1.25
"""Shrinking keeps the error this far beyond a statistical limit, so the failure is beyond doubt."""


class _BudgetExhaustedError(Exception):
    """Ends shrinking, with the smallest failure so far."""


def shrink_failure(checker: CaseChecker, failure: CaseFailure) -> CaseFailure:
    """Return the smallest equivalent failure that is found within the budget."""
    shrinker = _Shrinker(checker, failure)
    is_hang = failure.violation.kind == FindingKind.HANG
    timeout_context = checker.timeouts.reduce_for_shrinking() if is_hang else nullcontext()
    with suppress(_BudgetExhaustedError), timeout_context:
        shrinker.run_passes()
    return shrinker.smallest_failure


def get_case_size(case: Case) -> int:
    """Return the total number of elements and axes of the arrays of `case`."""
    return sum(array.flat.size + len(array.shape) for _, array in case.call.iter_arrays())


def _get_exception_fingerprint(failure: CaseFailure) -> list[str]:
    """Return the first words of an exception, so that shrinking cannot drift to another one."""
    if failure.violation.kind != FindingKind.RAISED:
        return []
    return re.findall(r"[A-Za-z]{4,}", failure.response.message)[:3]


def _get_statistical_excess(failure: CaseFailure) -> float:
    violation = failure.violation
    return violation.details.excess if isinstance(violation, StatisticalViolation) else inf


class _Shrinker:
    def __init__(self, checker: CaseChecker, failure: CaseFailure) -> None:
        self.smallest_failure = failure
        self._checker, self._op = checker, checker.signature.op
        self._slow_kinds: set[str] = {FindingKind.HANG}
        """The failures that cost seconds each time: a timeout, or a restart of the device."""
        if checker.capabilities.declaration.slow_start:
            self._slow_kinds.add(FindingKind.CRASH)
        self._budget = round(_BUDGET_CALLS / (1 + _CALLS_PER_SECOND * checker.compile_seconds))
        self._exhausted_passes: dict[ShrinkPass | None, CaseFailure] = {}
        """The failure that each pass could not shrink further. None is the shortening of axes."""

    @property
    def _case(self) -> Case:
        return self.smallest_failure.prepared.case

    def run_passes(self) -> None:
        """Repeat all the passes until none of them makes progress."""
        if self._case.call.statistical:
            self._shorten_to_prefix()
            if self.smallest_failure.known_failure:
                return
        if self.smallest_failure.known_failure:
            self._shorten_all_axes()  # first, so that its budget is spent on small cases
        previous_failure = None
        while previous_failure is not self.smallest_failure:
            previous_failure = self.smallest_failure
            self._apply_pass(shrink_passes.remove_list_items)
            self._apply_pass(shrink_passes.simplify_gradient)
            self._apply_pass(shrink_passes.simplify_layouts)
            self._shorten_all_axes()
            self._apply_pass(shrink_passes.remove_arguments)
            self._apply_pass(shrink_passes.reduce_size_arguments)
            self._apply_pass(shrink_passes.remove_unit_axes)
            self._apply_pass(shrink_passes.simplify_values)

    def _apply_pass(self, shrink_pass: ShrinkPass) -> None:
        while self._exhausted_passes.get(shrink_pass) is not self.smallest_failure:
            if not any(map(self._try_case, shrink_pass(self._op, self._case))):
                self._exhausted_passes[shrink_pass] = self.smallest_failure

    def _shorten_to_prefix(self) -> None:
        """Try prefixes of the longest axis, shortest first, since a long failing call is costly."""
        for axes, extent in shrink_passes.find_axis_groups(self._case)[:1]:
            length = _MIN_PREFIX_LENGTH
            while length < extent and not self._try_case(
                shrink_passes.slice_axes(self._op, self._case, axes, 0, length)
            ):
                length *= 4

    def _shorten_all_axes(self) -> None:
        if self._exhausted_passes.get(None) is self.smallest_failure:
            return
        self._exhausted_passes[None] = self.smallest_failure
        tried_axes: list[dict[str, int]] = []
        while untried_groups := [
            group
            for group in shrink_passes.find_axis_groups(self._case)
            if group.axes not in tried_axes
        ]:
            self._shorten_axis_group(untried_groups[0])
            tried_axes.append(untried_groups[0].axes)

    def _shorten_axis_group(self, group: AxisGroup) -> None:
        """Try the first or last index alone, and then remove ever smaller chunks from each end."""

        def try_range(start: int, stop: int) -> bool:
            sliced = shrink_passes.slice_axes(self._op, self._case, group.axes, start, stop)
            return self._try_case(sliced)

        extent, chunk_size = group.extent, group.extent // 2
        if try_range(0, 1) or try_range(extent - 1, extent):
            return
        while chunk_size:
            if try_range(0, extent - chunk_size) or try_range(chunk_size, extent):
                extent -= chunk_size
                chunk_size = min(chunk_size, extent // 2)
            else:
                chunk_size //= 2

    def _try_case(self, case: Case) -> bool:
        """Run `case`, and adopt it and return True if it fails in the same way."""
        if self._budget <= 0:
            raise _BudgetExhaustedError
        if not self._checker.support.admits_case(case):
            return False
        failure = reproduce_with_case(self._checker, self.smallest_failure, case)
        is_rejected_known = self.smallest_failure.known_failure and not failure
        elements_per_call = _KNOWN_ELEMENTS_PER_CALL if is_rejected_known else _ELEMENTS_PER_CALL
        if case.call.statistical:
            elements_per_call *= _STATISTICAL_SPEEDUP
        self._budget -= 1 + get_case_size(case) // elements_per_call
        if not failure:
            return False
        if failure.violation.kind in self._slow_kinds:
            self._budget -= _SLOW_FAILURE_COST
        if _get_exception_fingerprint(failure) != _get_exception_fingerprint(self.smallest_failure):
            return False
        min_excess = min(_get_statistical_excess(self.smallest_failure), _MIN_STATISTICAL_EXCESS)
        if _get_statistical_excess(failure) < min_excess:
            return False
        self.smallest_failure = failure
        return True
