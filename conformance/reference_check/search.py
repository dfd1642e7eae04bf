"""Runs the cases of a kernel check within its time limit, and diagnoses each new failure."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import prod

from opconform.conformance.kernel_check.report import TIME_LIMIT_REASON
from opconform.conformance.reference_check.client import DeadlineError, KernelWorker
from opconform.conformance.reference_check.cost_model import CostModel
from opconform.conformance.reference_check.diagnosis import Diagnosis, Diagnostician
from opconform.conformance.reference_check.messages import NUMERIC_KINDS, CallResult, Violation
from opconform.strategies.kernels.case import SECOND_BACKWARD, InputSpace, KernelCall, KernelCase
from opconform.strategies.kernels.layouts import DENSE, EXAMPLE_LAYOUT, GUARDED

_CASE_SECONDS = {"quick": 0.5, "standard": 1.2, "thorough": 20.0}
"""A generated case that is predicted to take longer is left out."""
_COMMON_TILE_LIMIT = 1025
_COMMON_TILE_TIME_FACTOR = 4
_MAX_TINY_PRODUCT, _MAX_TINY_SIZE = 1 << 14, 131
"""A case within these limits always runs."""
_MAX_SMALL_ELEMENTS = 1 << 17
_FORWARD_BYTES, _GRADIENT_BYTES = 48, 96
"""The memory that a check needs for each element of the inputs, if the rows are independent.
Another reference needs more, and then a failed allocation skips the case."""
_MAX_DIAGNOSES, _MAX_HANGS = 8, 3
_ABBREVIATED_CASE_COUNT = 2
_MAX_VACUOUS_PAST_DEADLINE = 16
_DIAGNOSIS_GRACE_SECONDS = 5.0
FIRST_CHECK_GRACE_SECONDS = 60.0
"""By how long a run may exceed its time limit while it has checked no value."""
_MEMORY_REASON = "there is too little memory"
_STATE_MEMORY_REASON = "there is too little memory for the reference's parameters in float64"
_SLOW_REASON = "they would be slow (the profile 'thorough' allows more time)"


@dataclass
class ScenarioStatistics:
    planned_count: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    """By the name of a count of `reports.results.Cell`."""
    skipped_counts: Counter[str] = field(default_factory=Counter)
    """By reason."""
    has_failure: bool = False


class KernelSearch:
    def __init__(
        self,
        worker: KernelWorker,
        space: InputSpace,
        profile: str,
        deadline: float,
        free_bytes: int,
    ) -> None:
        self._worker, self._space, self._deadline = worker, space, deadline
        self._case_seconds, self._free_bytes = _CASE_SECONDS[profile], free_bytes
        self._costs = CostModel()
        self._wrong_count = self._hang_count = 0
        self._has_oversized_state = False
        self.statistics: dict[str, ScenarioStatistics] = defaultdict(ScenarioStatistics)
        self.diagnoses: list[Diagnosis] = []
        self.notes: dict[str, None] = {}
        self.largest_sizes = [0] * len(space.shape_model.dimensions)
        self.detectable_errors: list[float] = []

        self.first_rejection = ""
        self.is_partial = False

    @property
    def check_count(self) -> int:
        return sum(statistics.counts["checks"] for statistics in self.statistics.values())

    @property
    def has_checked_values(self) -> bool:
        return self.check_count > sum(
            statistics.counts["empty"] for statistics in self.statistics.values()
        )

    @property
    def _obeys_deadline(self) -> bool:
        """A run exceeds its time limit, for a few cases, rather than check no value at all."""
        vacuous_count = sum(statistics.counts["vacuous"] for statistics in self.statistics.values())
        return self.has_checked_values or vacuous_count >= _MAX_VACUOUS_PAST_DEADLINE

    def run_cases(self, cases: Sequence[KernelCase]) -> None:
        """Run `cases`. One that seems slow is reconsidered once the smaller ones are timed."""
        deferred = []
        for case in cases:
            self.statistics[case.scenario].planned_count += 1
            if (reason := self._run_case(case)) == _SLOW_REASON:
                deferred.append(case)
            else:
                self._record_skip(case, reason)
        for case in sorted(deferred, key=lambda case: prod(case.sizes)):
            self._record_skip(case, self._run_case(case))

    def _run_case(self, case: KernelCase) -> str:
        """Return why the case was skipped, or an empty string."""
        try:
            return self._find_skip_reason(case) or self._check_case(case)
        except DeadlineError:
            return TIME_LIMIT_REASON
        except MemoryError:
            self._worker.restart()
            # A small input needs little memory, so then the module's parameters are too large.
            input_count = self._space.count_elements(case.sizes) - self._space.state_element_count
            self._has_oversized_state |= input_count <= _MAX_SMALL_ELEMENTS and not self.check_count
            return _STATE_MEMORY_REASON if self._has_oversized_state else _MEMORY_REASON

    def _record_skip(self, case: KernelCase, reason: str) -> None:
        statistics = self.statistics[case.scenario]
        if reason:
            statistics.skipped_counts[reason] += 1
            is_cut_short = "time_limit" in reason or (
                case.scenario == "example" and "memory" in reason
            )
            self.is_partial |= is_cut_short

    def _find_skip_reason(self, case: KernelCase) -> str:
        remaining = self._deadline - time.monotonic()
        if remaining <= (0 if self._obeys_deadline else -FIRST_CHECK_GRACE_SECONDS):
            return TIME_LIMIT_REASON
        if self._has_oversized_state:
            return _STATE_MEMORY_REASON
        if self._hang_count >= _MAX_HANGS:
            return f"the kernel has hung {_MAX_HANGS} times"
        element_count = self._space.count_elements(case.sizes)
        state_count = self._space.state_element_count
        if self._wrong_count >= max(3, 0.8 * self.check_count) and case.scenario != "effects":
            is_covered = self.statistics[case.scenario].planned_count > _ABBREVIATED_CASE_COUNT
            if is_covered or element_count - state_count > _MAX_SMALL_ELEMENTS:
                return "nearly every call is already wrong"
        bytes_per_element = _GRADIENT_BYTES if case.differentiated else _FORWARD_BYTES
        if (element_count - state_count) * bytes_per_element > self._free_bytes:
            return _MEMORY_REASON
        if case.repeat_count > 1:
            itemsize = 2 if "16" in self._space.operands[0].dtype else 4
            if 2 * element_count * case.repeat_count * itemsize > self._free_bytes:
                return _MEMORY_REASON
        dimensions = self._space.shape_model.dimensions
        variable = [
            (d, size) for d, size in zip(dimensions, case.sizes, strict=True) if not d.is_fixed
        ]
        is_requested = any(size == d.allowed.max for d, size in variable)
        if case.scenario in ("example", "huge") or is_requested:
            is_small = element_count - state_count <= _MAX_SMALL_ELEMENTS
            if not is_small and self._costs.predict_from_largest(case.sizes) / 2 > remaining:
                return "it would take longer than time_limit allows"
            return ""
        sizes = [size // max(dimension.round_size(1), 1) for dimension, size in variable]
        allowed = max(self._case_seconds, 3 * self._costs.overhead_seconds)
        if max(sizes, default=0) <= _COMMON_TILE_LIMIT:
            allowed *= _COMMON_TILE_TIME_FACTOR
        is_tiny = prod(sizes) <= _MAX_TINY_PRODUCT and max(sizes, default=0) <= _MAX_TINY_SIZE
        if not is_tiny and self._costs.predict_seconds(case.sizes) > allowed:
            return _SLOW_REASON
        return ""

    def _check_case(self, case: KernelCase) -> str:
        """Return why the case was no check, or an empty string."""
        call = self._space.build_call(case)
        if not call:
            return "an operand of unique indices has no valid values at their sizes"
        history = list(self._worker.history)
        deadline = self._deadline + (0 if self._obeys_deadline else FIRST_CHECK_GRACE_SECONDS)
        # A failure that an earlier diagnosis explains only adds to its count.
        known_kinds = [
            kind for kind in NUMERIC_KINDS if self._find_diagnosis(case, Violation(kind, "", ""))
        ]
        result = self._worker.run_call(
            call,
            deadline,
            provisional_kinds=known_kinds,
            predicted_seconds=self._costs.predict_seconds(case.sizes, exponent=1),
        )
        statistics = self.statistics[case.scenario]
        if result.rejection:
            self.first_rejection = self.first_rejection or result.rejection
            statistics.counts["unspecified"] += 1
            return ""
        violations = result.violations
        if violations and violations[0].kind == "raised":
            if case.sequence == SECOND_BACKWARD:
                return "the kernel raises for a second backward pass"
            if size := self._space.find_optional_size(case.sizes):
                return f"the kernel raises for {size}"
        elif result.seconds:
            self._costs.record(case.sizes, result.seconds)
        self._record_result(case, call, result)
        for violation in violations:
            self._record_failure(case, violation, history)
        return ""

    def _record_result(self, case: KernelCase, call: KernelCall, result: CallResult) -> None:
        counts = self.statistics[case.scenario].counts
        shapes = call.shapes[: len(call.recipes)]
        is_empty = any(0 in shape for shape in shapes)
        self.notes |= dict.fromkeys(result.notes)
        if result.is_vacuous and not (result.violations or is_empty):
            counts["vacuous"] += 1
            return
        counts.update(
            checks=1,
            empty=int(is_empty),
            size1=int(any(1 in shape for shape in shapes)),
            strided=int(not set(case.layouts) <= {DENSE, GUARDED, EXAMPLE_LAYOUT}),
        )
        self.largest_sizes = list(map(max, self.largest_sizes, case.sizes))
        kinds = {violation.kind for violation in result.violations}
        self._wrong_count += bool(kinds & {"value", "gradient", "shape", "dtype", "crash"})
        self._hang_count += "hang" in kinds
        if result.detectable_error and not (kinds or is_empty):
            self.detectable_errors.append(result.detectable_error)

    def _find_diagnosis(self, case: KernelCase, violation: Violation) -> Diagnosis | None:
        """A third set of unusual values is attributed to an earlier one, to save its diagnosis."""
        diagnoses = self.diagnoses
        exact = [known for known in diagnoses if known.explains_failure(case, violation)]
        loose = [
            known for known in diagnoses if known.explains_failure(case, violation, loosely=True)
        ]
        if len(diagnoses) >= _MAX_DIAGNOSES:
            loose += [known for known in diagnoses if known.violation.kind == violation.kind] * 2
        return next(iter(exact or loose * (len(loose) > 1)), None)

    def _record_failure(
        self, case: KernelCase, violation: Violation, history: list[KernelCall]
    ) -> None:
        if not (known := self._find_diagnosis(case, violation)):
            deadline = max(self._deadline, time.monotonic()) + _DIAGNOSIS_GRACE_SECONDS
            diagnostician = Diagnostician(self._worker, self._space, deadline)
            diagnosis = diagnostician.diagnose_failure(case, violation, history)
            if violation.kind == "hang" and not diagnosis.is_repeatable:
                self.notes["one call timed out, and then passed in a fresh process"] = None
                return
            if not (known := self._find_diagnosis(diagnosis.case, diagnosis.violation)):
                self.diagnoses.append(known := replace(diagnosis, failure_count=0))
        known.failure_count += 1
        self.statistics[case.scenario].has_failure = True
