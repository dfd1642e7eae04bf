"""Comparing a backend's response with the expected result."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any

from opconform.backends.worker.client import DEVICE_ASSERTION
from opconform.backends.worker.protocol import Output, Response
from opconform.conformance.comparison.memory import (
    find_aliasing_violations,
    find_storage_violations,
)
from opconform.conformance.comparison.outputs import (
    GradientViolation,
    InexactViolation,
    QueryViolation,
    find_output_violations,
    get_bitwise_key,
)
from opconform.conformance.comparison.status import (
    CrashViolation,
    DidNotRaiseViolation,
    HangViolation,
    RaisedViolation,
    SetupViolation,
    SlowPathViolation,
)
from opconform.conformance.comparison.structure import TupleFieldsViolation
from opconform.conformance.comparison.violation import Violation
from opconform.conformance.execution.prepared_case import PreparedRequest
from opconform.oracle.errors import Invalid
from opconform.oracle.evaluation.expectation import Expectation
from opconform.oracle.registry import Aliasing

_INTERNAL_ASSERTION = "INTERNAL ASSERT FAILED"
"""In the message of an exception that torch asks its users to report as a bug."""


class CheckClass(StrEnum):
    """What a call without violations shows about the backend."""

    CHECKED = "checked"
    VACUOUS = "vacuous"
    """The error bound is so wide that zeros would pass."""
    UNSPECIFIED = "unspecified"
    """The dialect does not specify the result."""
    UNSUPPORTED = "unsupported"
    """The backend says that it lacks the kernel, or the requested mode of differentiation."""


def classify_check(expectation: Expectation, response: Response) -> CheckClass:
    """Classify a call that had no violation."""
    if expectation.call_error:
        is_invalid = isinstance(expectation.call_error, Invalid)
        return CheckClass.CHECKED if is_invalid else CheckClass.UNSPECIFIED
    if response.is_unsupported:
        return CheckClass.UNSUPPORTED
    if response.status != "returned":
        return CheckClass.UNSPECIFIED
    return CheckClass.CHECKED if expectation.is_informative else CheckClass.VACUOUS


class ResultComparator:
    """Finds the violations in the responses to requests that share one expected result."""

    def __init__(
        self,
        expectation: Expectation,
        *,
        has_views: bool = False,
        can_detect_aliasing: bool = False,
        half_inexact_factor: float | None = None,
    ) -> None:
        """`has_views` and `can_detect_aliasing` are capabilities of the backend.

        With `half_inexact_factor`, a half-precision result is wrong, not inexact, once its error
        exceeds that multiple of the bound. Gradients keep the default factor.
        """
        self.expectation = expectation
        self._has_views = has_views
        self._checks_aliasing = has_views and can_detect_aliasing
        self._half_inexact_factor = half_inexact_factor
        self._cache: list[tuple[list[Any], list[Violation]]] = []
        """Most calls return the same bytes in every layout. This is a list because comparing large
        outputs is much faster than hashing them."""

    def find_violations(self, prepared: PreparedRequest, response: Response) -> list[Violation]:
        expectation, call_error = self.expectation, self.expectation.call_error
        may_raise = call_error or expectation.may_raise
        # A CUDA kernel rejects an index out of range with an assertion, which destroys its context.
        if may_raise and DEVICE_ASSERTION in response.message:
            return []
        if response.status == "crash":
            return [CrashViolation(response.message)]
        if response.status == "hang":
            return [HangViolation(response.message)]
        if response.status == "setup-failed":
            return [] if expectation.may_raise else [SetupViolation(response.message)]
        violations = list(find_storage_violations(prepared, response)) if response.changed else []
        if response.status == "raised":
            may_need_forbidden_copy = (
                expectation.aliasing is Aliasing.MUST and prepared.has_custom_layouts
            )
            is_rejected = prepared.may_be_rejected and _INTERNAL_ASSERTION not in response.message
            if may_raise or may_need_forbidden_copy or response.is_unsupported or is_rejected:
                return violations
            return [RaisedViolation(response.message), *violations]
        if isinstance(call_error, Invalid):
            return [DidNotRaiseViolation(call_error), *violations]
        if call_error:
            return violations
        if expectation.query_result:
            expected, (actual,) = repr(expectation.query_result[0]), response.outputs
            if actual == expected:
                return violations
            return [QueryViolation(expected, actual), *violations]
        if response.tuple_error:
            violations.append(TupleFieldsViolation(response.tuple_error))
        if len(set(response.paths)) > 1:
            violations.append(SlowPathViolation(*response.paths))
        # A gradient may be its cotangent, passed through.
        if self._checks_aliasing and not prepared.request.inputs:
            violations += find_aliasing_violations(expectation.aliasing, prepared, response)
        return self._compare_result_and_destination(prepared, response) + violations

    def _compare_result_and_destination(
        self, prepared: PreparedRequest, response: Response
    ) -> list[Violation]:
        # An in-place op may return None.
        returned_none = response.written and list(response.outputs) == ["a Python NoneType"]
        violations = [] if returned_none else self._compare_outputs(prepared, response.outputs)
        if response.written and (returned_none or self._has_views) and not violations:
            violations = self._compare_outputs(prepared, response.written)
            return [violation.move_to_destination() for violation in violations]
        return violations

    def _compare_outputs(
        self, prepared: PreparedRequest, outputs: Sequence[Output]
    ) -> list[Violation]:
        key = get_bitwise_key(outputs)
        for cached_key, violations in self._cache:
            if cached_key == key:
                return violations
        is_gradient = bool(prepared.request.inputs)
        factor = None if is_gradient else self._half_inexact_factor
        violations = [
            GradientViolation(violation)
            if is_gradient and not isinstance(violation, InexactViolation)
            else violation
            for violation in find_output_violations(
                self.expectation, prepared.output_names, outputs, factor
            )
        ]
        self._cache.append((key, violations))
        return violations
