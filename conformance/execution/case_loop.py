"""Checking all the cases of a cell in batches, and grouping the failures into findings."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from opconform.backends.worker.client import is_process_lost
from opconform.conformance.comparison.comparator import CheckClass, classify_check
from opconform.conformance.comparison.outputs import InexactViolation
from opconform.conformance.comparison.status import SetupViolation
from opconform.conformance.diagnosis.condition_inference import ConditionInference
from opconform.conformance.diagnosis.confirmation import (
    ConfirmedFailure,
    FailureGroup,
    confirm_failure,
    find_other_dtypes,
)
from opconform.conformance.diagnosis.shrinker import get_case_size
from opconform.conformance.diagnosis.view_check import find_broken_view
from opconform.conformance.execution.batching import BatchChecker, is_batched
from opconform.conformance.execution.case_checker import (
    CaseChecker,
    CaseFailure,
    CheckedCase,
    Failure,
)
from opconform.conformance.execution.prepared_case import PreparedCase
from opconform.conformance.execution.slow_calls import SLOW_CALL_REASON, SlowCallDetector
from opconform.conformance.execution.statistics import CellStatistics
from opconform.conformance.findings.builder import build_finding
from opconform.conformance.known_failures.file import KnownFailure
from opconform.oracle.dtypes import DTYPES
from opconform.reports.results import MIN_REPEATED_HANGS, FindingKind
from opconform.strategies.case import Case
from opconform.strategies.scenarios import Scenario

Calls = Sequence[Sequence[Case]]
"""Each call is a sequence of cases, one per memory layout."""

_MAX_BATCH_CALLS = 32
_MAX_BATCH_ELEMENTS = 100_000

_MAX_PENALTY = 8
"""The remaining calls of a dtype are skipped once its crashes and hangs add up to this."""
_CRASH_PENALTY = 1
_KNOWN_CRASH_PENALTY = 0.1
"""Small, so that the cases after a known crash still run."""
_HANG_PENALTY = _MAX_PENALTY
_INTERMITTENT_HANG_PENALTY = 2


def run_cell_cases(
    checker: CaseChecker, scenario: Scenario, calls: Calls, deadline: float
) -> CellStatistics:
    """Check `calls`, and return the counts and findings. For `deadline`, see `CellOptions`."""
    loop = _CaseLoop(checker)
    loop.check_calls(
        loop.check_batches(calls) if is_batched(checker, scenario) else calls, deadline
    )
    has_failures = bool(loop.groups or loop.broken_views)
    if has_failures:
        checker.runner.renew_process_if_cheap()
    loop.report_op_failures(scenario, calls)
    loop.report_broken_views(scenario)
    for reason, count in loop.skip_counts.items():
        loop.statistics.skip_reasons.append(f"{count} {'calls' if count > 1 else 'call'} {reason}")
    if has_failures:
        checker.backend.prefork_child()  # a faulty kernel may have corrupted shared state
    if has_failures or checker.compile_seconds:  # repeating a long history would compile each call
        checker.history.clear()
    return loop.statistics


def _split_into_batches(calls: Calls) -> Iterator[Calls]:
    """Split `calls` into batches.

    The oracle evaluates batch n + 1 while the backend runs batch n. The first batch has one call,
    so that process start-up overlaps with the oracle. The final batches shrink, because no oracle
    work overlaps with the last one.
    """
    batch: list[Sequence[Case]] = []
    element_count = 0
    for call_count, cases in enumerate(calls, 1):
        batch.append(cases)
        element_count += get_case_size(cases[0])
        max_calls = 1 if call_count == 1 else min(_MAX_BATCH_CALLS, len(calls) - call_count + 2)
        if len(batch) >= max_calls or element_count > _MAX_BATCH_ELEMENTS:
            yield batch
            batch, element_count = [], 0
    yield batch


def _get_sort_key(failure: CaseFailure, is_intermittent: bool) -> tuple[bool, bool, int]:
    """The first failure of a group represents it: one that repeats, is contiguous, and is small.

    A fault of layouts has the cell `noncontiguous`, and must not hide another cell's own fault.
    """
    is_strided = failure.prepared.has_custom_layouts and not failure.known_failure
    return is_intermittent, is_strided, get_case_size(failure.prepared.case)


class _GroupKey(NamedTuple):
    """The failures with one key become one finding."""

    identity: tuple[str, KnownFailure | None]
    dtype_name: str


class _CaseLoop:
    def __init__(self, checker: CaseChecker) -> None:
        self._checker = checker
        self.statistics = CellStatistics()
        self.skip_counts: Counter[str] = Counter()
        """The calls that were not checked, by reason."""
        self.groups: dict[_GroupKey, FailureGroup] = {}
        self.broken_views: dict[str, tuple[Failure, int]] = {}
        """The first failure of each view operation, and the number of its failures."""
        self._inferences: dict[_GroupKey, ConditionInference] = {}
        self._penalties: dict[str, float] = defaultdict(float)
        """By dtype name."""
        self._slow_calls = SlowCallDetector(checker)

    def check_batches(self, calls: Calls) -> Calls:
        """Check `calls` in few compilations, and return those that must run one by one."""
        checker, batch_checker = self._checker, BatchChecker(self._checker, self.skip_counts)
        prepared_cases = [prepared for cases in calls for prepared in checker.prepare_cases(cases)]
        for checked in batch_checker.check_cases(prepared_cases):
            self._record_result(checked)
            self._checker.history.clear()  # repeating these one by one would compile each
        return [[prepared.case] for prepared in batch_checker.unbatched_cases]

    def check_calls(self, calls: Calls, deadline: float) -> None:
        checker, batches = self._checker, _split_into_batches(calls)
        queue: list[PreparedCase] = []

        def prepare_next_batch() -> None:
            if self.statistics.check_counts and time.monotonic() > deadline:
                for cases in chain.from_iterable(batches):
                    self.skip_counts["not reached within time_limit"] += len(cases)
            for cases in next(batches, ()):
                queue.extend(checker.prepare_cases(cases))

        prepare_next_batch()
        while queue:
            pending = [prepared for prepared in queue if not self._skip_case(prepared)]
            queue.clear()
            if not pending:
                prepare_next_batch()
                continue
            corrupting_index = checker.matcher.find_memory_corrupting_case(pending)
            batch = pending if corrupting_index is None else pending[: corrupting_index + 1]
            checked_cases = checker.check_cases(batch, prepare_next_batch)
            for checked in checked_cases:
                self._record_result(checked)
            if corrupting_index is not None:
                checker.backend.prefork_child()
                self._checker.history.clear()
            queue[:0] = pending[len(checked_cases) :]

    def _skip_case(self, prepared: PreparedCase) -> bool:
        """Return whether `prepared` must be skipped, and count it if so."""
        if self._penalties and self._is_abandoned(self._checker.get_dtype_name(prepared.case.call)):
            self.skip_counts["skipped after crashes or hangs in their dtype"] += 1
        elif self._checker.assertion_budget.is_exhausted_for(prepared.expectation):
            self.skip_counts["skipped after device-side assertions in similar calls"] += 1
        elif self._slow_calls.is_too_slow(prepared.case):
            self.skip_counts[SLOW_CALL_REASON] += 1
        else:
            return False
        return True

    def _is_abandoned(self, dtype_name: str) -> bool:
        return self._penalties.get(dtype_name, 0) >= _MAX_PENALTY

    def _record_result(self, checked: CheckedCase) -> None:
        if checked.response.status != "hang":
            self._record_case(checked)
        elif checked.failures[0].known_failure or not self._slow_calls.explains_timeout(
            checked.prepared.case
        ):
            self._record_case(self._retry_hang(checked))
        else:
            self.skip_counts[SLOW_CALL_REASON] += 1
            self._checker.timeouts.discard_hang()
            self._checker.history.clear()

    def _retry_hang(self, checked: CheckedCase) -> CheckedCase:
        """Repeat a call that hung, in a new process, and return the result to count."""
        (retry,) = self._checker.check_cases([checked.prepared])
        if retry.response.status == "hang":
            return checked
        dtype_name = self._checker.get_dtype_name(checked.prepared.case.call)
        self._record_failure(checked.failures[0], dtype_name, is_intermittent=True)
        self._penalties[dtype_name] += _INTERMITTENT_HANG_PENALTY
        self._checker.history.clear()
        return retry

    def _record_case(self, checked: CheckedCase) -> None:
        prepared, response, failures = checked
        dtype_name = self._checker.get_dtype_name(prepared.case.call)
        errors = [
            failure for failure in failures if not isinstance(failure.violation, InexactViolation)
        ]
        # A crash without a failure is a device-side assertion that the call is allowed to cause.
        if errors and response.status == "crash":
            is_known = all(failure.known_failure for failure in errors)
            self._penalties[dtype_name] += _KNOWN_CRASH_PENALTY if is_known else _CRASH_PENALTY
        elif errors and response.status == "hang":
            self._penalties[dtype_name] += _HANG_PENALTY
        if not (errors and self._attribute_to_operand_setup(prepared, errors, dtype_name)):
            check_class = (
                CheckClass.CHECKED if failures else classify_check(prepared.expectation, response)
            )
            self.statistics.class_counts[check_class] += 1
            self.statistics.run_cases.append((prepared.case, check_class is CheckClass.CHECKED))
            if check_class is CheckClass.CHECKED:
                self.statistics.record_check(prepared, response, dtype_name)
            elif check_class is CheckClass.UNSUPPORTED:
                feature = f"{prepared.request.mode} mode" if prepared.request.seeds else dtype_name
                self.skip_counts[f"in {feature}, which the backend says it lacks"] += 1
            for failure in failures:
                self._record_failure(failure, dtype_name)
        if is_process_lost(response):
            self._checker.history.clear()
        else:
            self._checker.history.append(prepared.case)

    def _attribute_to_operand_setup(
        self, prepared: PreparedCase, failures: Sequence[CaseFailure], dtype_name: str
    ) -> bool:
        """Return whether building the operands failed, rather than the op, and record it if so."""
        # Contiguous operands of this dtype were read back when the same failure first occurred.
        is_read_back = not (prepared.case.layouts or self.broken_views)
        if all(
            failure.known_failure
            or (is_read_back and _GroupKey(failure.identity, dtype_name) in self.groups)
            for failure in failures
        ):
            return False
        view_failure = find_broken_view(self._checker, prepared)
        if view_failure and view_failure.violation.kind == FindingKind.HANG:
            view_failure = find_broken_view(self._checker, prepared)  # one timeout proves nothing
        if view_failure:
            view_op = view_failure.prepared.op
            first_failure, count = self.broken_views.get(view_op, (view_failure, 0))
            self.broken_views[view_op] = first_failure, count + 1
        elif isinstance(failures[0].violation, SetupViolation):
            self.skip_counts["whose operands the backend failed to build"] += 1
        else:
            return False
        return True

    def _record_failure(
        self, failure: CaseFailure, dtype_name: str, *, is_intermittent: bool = False
    ) -> None:
        if isinstance(failure.violation, InexactViolation):
            self.statistics.record_inexact(
                failure.prepared, failure.response, failure.violation, dtype_name
            )
            return
        key = _GroupKey(failure.identity, dtype_name)
        group = self.groups.get(key)
        if not group or _get_sort_key(failure, is_intermittent) < _get_sort_key(
            group.failure, group.is_intermittent
        ):
            count = group.count if group else 0
            self.groups[key] = FailureGroup(
                dtype_name, failure, list(self._checker.history), count, is_intermittent
            )
        self.groups[key].count += 1
        if not group:
            self._inferences[key] = ConditionInference(self._checker, failure)
        self._inferences[key].add_failure(failure)

    def report_op_failures(self, scenario: Scenario, calls: Calls) -> None:
        """Confirm and shrink each group of failures, and add its finding to the statistics."""
        checker = self._checker
        last_confirmed: dict[tuple[str, KnownFailure | None], ConfirmedFailure] = {}
        # The order of the cases depends on the seed, and that of the findings does not.
        dtype_names = [*DTYPES]
        self.groups = dict(
            sorted(self.groups.items(), key=lambda item: dtype_names.index(item[0].dtype_name))
        )
        for key, group in self.groups.items():
            confirmed = confirm_failure(checker, group, last_confirmed.get(key.identity))
            last_confirmed[key.identity] = confirmed
            other_dtype_names = [
                other.dtype_name
                for other in self.groups
                if other.identity == key.identity and other != key
            ]
            other_dtypes, dtype_notes = find_other_dtypes(checker, confirmed, other_dtype_names)
            dtype_cases = [
                case
                for cases in calls
                if checker.get_dtype_name(cases[0].call) == key.dtype_name
                for case in cases
            ]
            finding = build_finding(
                checker,
                confirmed.failure,
                scenario,
                key.dtype_name,
                failure_count=group.count,
                preceding_calls=confirmed.preceding_calls,
                notes=[*confirmed.notes, *dtype_notes],
                other_dtypes=other_dtypes,
                scope=self._inferences[key].get_scope(
                    dtype_cases, confirmed, is_abandoned=self._is_abandoned(key.dtype_name)
                ),
            )
            # A busy machine can cause a single timeout, but no wrong value and no crash.
            is_new_hang = key.identity == (FindingKind.HANG, None)
            if is_new_hang and checker.timeouts.new_hang_count < MIN_REPEATED_HANGS:
                self.statistics.unreproduced_hangs.append(finding)
            else:
                self.statistics.add_finding(finding, group.failure.known_failure)

    def report_broken_views(self, scenario: Scenario) -> None:
        """Add a finding for each view operation that failed to build an operand."""
        for failure, count in self.broken_views.values():
            finding = build_finding(
                self._checker,
                failure,
                Scenario.NONCONTIGUOUS,
                failure.prepared.request.operands[0].storage.dtype.name,
                failure_count=count,
                notes=["met while building the operands of other ops"],
                met_in=(self._checker.signature.op.name, scenario.value),
            )
            self.statistics.add_finding(finding, failure.known_failure)
