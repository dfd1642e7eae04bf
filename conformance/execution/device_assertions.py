"""Limiting the device-side assertions of a cell, each of which costs a restart of the device."""

import re
from collections import Counter

from opconform.oracle.evaluation.expectation import Expectation

_MAX_ASSERTIONS = 8
_MAX_ASSERTIONS_PER_CAUSE = 2


class DeviceAssertionBudget:
    """Counts the assertions with which a backend rejected calls that it is allowed to reject."""

    def __init__(self) -> None:
        self._counts_by_cause: Counter[str] = Counter()

    def record_assertion(self, expectation: Expectation) -> None:
        self._counts_by_cause[_get_rejection_cause(expectation)] += 1

    def is_exhausted_for(self, expectation: Expectation) -> bool:
        """Return whether to skip a call that is allowed, and likely, to end in an assertion."""
        counts = self._counts_by_cause
        cause = _get_rejection_cause(expectation) if counts else ""
        return bool(cause) and (
            counts.total() >= _MAX_ASSERTIONS or counts[cause] >= _MAX_ASSERTIONS_PER_CAUSE
        )


def _get_rejection_cause(expectation: Expectation) -> str:
    """Return why the call may be rejected, without its numbers; or "" if it must succeed."""
    if expectation.call_error:
        return re.sub(r"\d+", "N", repr(expectation.call_error))
    return "may raise" if expectation.may_raise else ""
