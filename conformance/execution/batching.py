"""Checking many calls in one compilation, on a backend that has `compile_batch`.

A batch can only pass a call, or match it with a known failure. Any other failure counts once the
call has failed alone, which is how its reproduction script makes it.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from opconform.backends.worker.protocol import Response
from opconform.conformance.comparison.violation import HypotheticalViolation
from opconform.conformance.diagnosis.shrinker import get_case_size
from opconform.conformance.execution.bisection import run_with_bisection
from opconform.conformance.execution.case_checker import CaseChecker, CheckedCase
from opconform.conformance.execution.prepared_case import PreparedCase
from opconform.oracle.errors import Invalid
from opconform.reports.results import FindingKind
from opconform.strategies.scenarios import SCENARIO_SPECS, Scenario

Form = Sequence[PreparedCase]
"""Cases that differ only in their elements, and so share one compilation."""

_MAX_BATCH_FORMS = 96
_MAX_TIMEOUTS = _MAX_BATCH_FORMS.bit_length()
"""Enough to isolate one call that hangs. After that many, a cell runs no more batches."""
_UNBATCHED_COMPILE_SECONDS = 24
"""The declared compile time that a cell may spend on the valid calls that no batch accepts."""
_CONFIRMATION_COMPILE_SECONDS = 9
"""The same for confirming one kind of failure in one dtype."""


def is_batched(checker: CaseChecker, scenario: Scenario) -> bool:
    """Return whether the valid calls of `scenario` are compiled in batches."""
    declaration = checker.capabilities.declaration
    return bool(declaration.batched_compile_seconds) and not SCENARIO_SPECS[scenario].modes


def get_form_compile_seconds(checker: CaseChecker, scenario: Scenario) -> float:
    """Return the compile time of one more form of call in `scenario`."""
    if is_batched(checker, scenario):
        return checker.capabilities.declaration.batched_compile_seconds
    return checker.compile_seconds


def group_by_form(prepared_cases: Iterable[PreparedCase]) -> list[Form]:
    """Group the cases whose requests have equal dtypes, shapes, layouts and arguments."""
    forms: dict[str, list[PreparedCase]] = defaultdict(list)
    for prepared in prepared_cases:
        operands: Any = [
            operand._replace(storage=(operand.storage.dtype, operand.storage.shape))  # type: ignore[arg-type]
            for operand in prepared.request.operands
        ]
        # Unlike equality, `repr` distinguishes 1 from 1.0 and True, and 0.0 from -0.0.
        forms[repr(prepared.request._replace(operands=operands, call_twice=False))].append(prepared)
    return list(forms.values())


class BatchChecker:
    """Checks the cases of one cell in batches, and finds those that must run alone."""

    def __init__(self, checker: CaseChecker, skip_counts: Counter[str]) -> None:
        """The calls that get no verdict are counted in `skip_counts`, by reason."""
        self._checker, self._skip_counts = checker, skip_counts
        self._timeout_count = 0
        self.unbatched_cases: list[PreparedCase] = []
        """The cases that the caller must check one by one, after `check_cases`."""

    def check_cases(self, prepared_cases: Sequence[PreparedCase]) -> Iterator[CheckedCase]:
        """Yield the results of the cases that could run in a batch."""
        self.unbatched_cases = [item for item in prepared_cases if not self._is_batchable(item)]
        forms = group_by_form(filter(self._is_batchable, prepared_cases))
        # Neighbours of one dtype share a generated source file, and tend to fail together.
        forms.sort(key=lambda form: self._checker.get_dtype_name(form[0].case.call))
        responses = [
            form_responses
            for start in range(0, len(forms), _MAX_BATCH_FORMS)
            for form_responses in run_with_bisection(
                forms[start : start + _MAX_BATCH_FORMS], self._run_batch
            )
        ]
        results = list(zip(forms, responses, strict=True))
        # A form that made its batch fail is the most likely to have a fault, so it goes first.
        isolated_forms = [form for form, responses in results if responses is None]
        rejected_forms = [form for form, responses in results if responses == []]
        rejected_forms.sort(key=lambda form: bool(form[0].expectation.call_error))
        self._add_unbatched_forms(isolated_forms + rejected_forms)
        yield from self._confirm_failures(
            self._checker.check_response(prepared, response)
            for form, responses in results
            for prepared, response in zip(form, responses or (), strict=False)
        )

    def _is_batchable(self, prepared: PreparedCase) -> bool:
        """Return False for a call that would fail its batch, or that `BatchCall` cannot hold."""
        request = prepared.request
        if isinstance(prepared.expectation.call_error, Invalid):
            return False
        if request.query or request.contiguous_operands:
            return False
        return not any(
            self._checker.matcher.find_match(prepared, response, HypotheticalViolation(kind))
            for kind, response in (
                (FindingKind.CRASH, Response("crash")),
                (FindingKind.HANG, Response("hang")),
            )
        )

    def _run_batch(self, forms: Sequence[Form]) -> list[list[Response]] | None:
        if self._timeout_count >= _MAX_TIMEOUTS:
            return None
        backend, start_time = self._checker.backend, time.monotonic()
        timeout = self._checker.timeouts.get_timeout() + backend.compile_timeout_seconds
        requests = [[prepared.request for prepared in form] for form in forms]
        responses = backend.run_compiled_batch(requests, timeout)
        self._timeout_count += responses is None and time.monotonic() - start_time >= timeout
        return responses

    def _get_form_limit(self, compile_seconds: float) -> int:
        return max(round(compile_seconds / self._checker.compile_seconds), 2)

    def _add_unbatched_forms(self, forms: Sequence[Form]) -> None:
        limit = self._get_form_limit(_UNBATCHED_COMPILE_SECONDS)
        self.unbatched_cases += [prepared for form in forms[:limit] for prepared in form]
        for form in forms[limit:]:
            self._skip_counts["that would each need a compilation"] += len(form)

    def _get_new_failure_keys(self, checked: CheckedCase) -> set[Hashable]:
        dtype_name = self._checker.get_dtype_name(checked.prepared.case.call)
        return {
            (failure.violation.kind, dtype_name)
            for failure in checked.failures
            if not failure.known_failure
        }

    def _confirm_failures(self, results: Iterable[CheckedCase]) -> Iterator[CheckedCase]:
        """Yield `results`, in which a new failure is replaced by the result of its call alone.

        The smallest case goes first. Once it has failed alone, the failures of the same kind and
        dtype need no confirmation.
        """
        failed = []
        for checked in results:
            if self._get_new_failure_keys(checked):
                failed.append(checked)
            else:
                yield checked
        confirmed_keys: set[Hashable] = set()
        attempt_counts: Counter[Hashable] = Counter()
        limit = self._get_form_limit(_CONFIRMATION_COMPILE_SECONDS)
        for checked in sorted(failed, key=lambda checked: get_case_size(checked.prepared.case)):
            keys = self._get_new_failure_keys(checked) - confirmed_keys
            if not keys:
                yield checked
            elif all(attempt_counts[key] >= limit for key in keys):
                self._skip_counts["failed in a batch, like others that passed alone"] += 1
            else:
                attempt_counts.update(keys)
                (alone,) = self._checker.check_cases([checked.prepared])
                confirmed_keys |= self._get_new_failure_keys(alone)
                if not alone.failures:
                    self._skip_counts["failed in a batch, and passed alone"] += 1
                yield alone
