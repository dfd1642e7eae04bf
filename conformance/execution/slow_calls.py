"""Distinguishing a large call that needs more than its timeout from one that never returns.

A kernel in an interpreter or a simulator may take milliseconds for each row.
"""

from itertools import pairwise
from math import inf

from opconform.conformance.diagnosis.shrink_passes import find_axis_groups, slice_axes
from opconform.conformance.diagnosis.shrinker import get_case_size
from opconform.conformance.execution.case_checker import CaseChecker
from opconform.strategies.case import Case

SLOW_CALL_REASON = "too large for the timeout, at the backend's speed on smaller inputs"

_MIN_CASE_SIZE = 200
_SHRINK_FACTOR, _MAX_SHRINK_STEPS = 3, 7
_MIN_MEASURED_FRACTION = 0.02
"""A time below this fraction of the timeout is too noisy to extrapolate from."""
_SAFE_FRACTION = 0.5
"""A call that is predicted to need more than this fraction of the timeout may exceed it."""


def _find_longest_axes(case: Case) -> tuple[tuple[str, int], ...]:
    return next(((*group.axes.items(),) for group in find_axis_groups(case)), ())


class SlowCallDetector:
    """Learns, for one cell, the sizes at which calls take too long."""

    def __init__(self, checker: CaseChecker) -> None:
        self._checker = checker
        self._max_sizes: dict[tuple[tuple[str, int], ...], float] = {}
        """By the longest axes, since many short rows may be slow where one long row is not."""

    def is_too_slow(self, case: Case) -> bool:
        max_size = self._max_sizes.get(_find_longest_axes(case), inf) if self._max_sizes else inf
        return max_size < inf and get_case_size(case) > max_size

    def explains_timeout(self, case: Case) -> bool:
        """Time ever larger parts of `case`, and return whether their growth predicts a timeout."""
        if get_case_size(case) < _MIN_CASE_SIZE:
            return False
        timeout = self._checker.timeouts.full_timeout
        timings = ((get_case_size(part), self._time_call(part)) for part in self._list_parts(case))
        for (size, seconds), (larger_size, larger_seconds) in pairwise(timings):
            if inf in (seconds, larger_seconds):
                break
            if larger_seconds > max(2 * seconds, _MIN_MEASURED_FRACTION * timeout):
                # The differences exclude a constant overhead.
                elements_per_second = (larger_size - size) / (larger_seconds - seconds)
                max_size = _SAFE_FRACTION * timeout * elements_per_second
                if get_case_size(case) > max_size:
                    self._max_sizes[_find_longest_axes(case)] = max_size
                break
        return self.is_too_slow(case)

    def _list_parts(self, case: Case) -> list[Case]:
        """Return slices of `case` in increasing size."""
        parts: list[Case] = []
        while len(parts) < _MAX_SHRINK_STEPS and (groups := find_axis_groups(case)):
            length = max(groups[0].extent // _SHRINK_FACTOR, 1)
            case = slice_axes(self._checker.signature.op, case, groups[0].axes, 0, length)
            parts.insert(0, case)
        return parts

    def _time_call(self, case: Case) -> float:
        """Return the lesser time of two calls, as the first may compile, or inf if one is lost."""
        checker = self._checker
        prepared_cases = [checker.prepare_case(case)] * 2
        results = checker.runner.run_cases(prepared_cases, checker.timeouts.get_timeout())
        responses = [result.response for result in results]
        is_lost = responses[-1].status in ("hang", "crash")
        return inf if is_lost else min(response.seconds for response in responses)
