"""Comparing output arrays with the expected ones, and the violations in their values."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from opconform.backends.worker.protocol import Output, Oversized
from opconform.conformance.comparison.formatting import (
    format_allowed_values,
    format_index,
    format_number,
)
from opconform.conformance.comparison.lost_digits import find_lost_digit_indices
from opconform.conformance.comparison.statistical import StatisticalViolation
from opconform.conformance.comparison.structure import (
    DTypeViolation,
    OutputCountViolation,
    ShapeViolation,
)
from opconform.conformance.comparison.violation import (
    MAX_SYMPTOM_CHARACTERS,
    Mismatch,
    ScriptWriter,
    Violation,
)
from opconform.oracle.acceptance import Acceptance
from opconform.oracle.acceptance.constraints import ResidualConstraint, SumConstraint
from opconform.oracle.acceptance.elements import AllowedValues
from opconform.oracle.acceptance.interval import INEXACT_FACTOR, IntervalAcceptance
from opconform.oracle.evaluation.expectation import Expectation
from opconform.oracle.tensors.array import Array
from opconform.reports.results import FindingKind

_MAX_ASSERTED_ELEMENTS = 4
_MAX_ASSERTED_RANGES = 4
_MAX_SHOWN_TERMS = 4


class ValueViolation(Violation):
    """Some elements of an output lie outside their acceptance intervals."""

    kind: str = FindingKind.VALUE
    mismatch: Mismatch

    def __init__(self, name: str, output_index: int, mismatch: Mismatch) -> None:
        super().__init__(output_index=output_index)
        self._name, self.mismatch = name, mismatch

    @property
    def message(self) -> str:
        """Formatted on demand, since most violations are only counted."""
        actual, indices = self.mismatch.actual, self.mismatch.indices
        first_index = int(indices[0])
        element = f"the destination {self._name}" if self.in_destination else self._name
        if actual.shape:
            element += f"[{format_index(first_index, actual.shape)}]"
        allowed = self.mismatch.acceptance.get_allowed_values(first_index)
        text = (
            f"{element}: expected {format_allowed_values(allowed, actual.dtype)}, "
            f"got {format_number(actual.flat[first_index].item(), actual.dtype)}"
        )
        if actual.flat.size > 1:
            text += f"  ({indices.size} of {actual.flat.size} elements wrong)"
        return text

    def write_assertion(self, script: ScriptWriter) -> list[str]:
        lines = [*script.write_output(self), "actual = elements(actual)"]
        for index in self.mismatch.indices[:_MAX_ASSERTED_ELEMENTS].tolist():
            element, allowed = (
                f"actual[{index}]",
                self.mismatch.acceptance.get_allowed_values(index),
            )
            lines.append(f"assert {_format_allowed_condition(element, allowed)}, {element}")
        return lines


class InexactViolation(ValueViolation):
    """Elements exceed their error bound by a small factor. This is no finding."""

    kind = "inexact"

    def get_excess(self) -> float:
        """Return the error of the first inexact element, as a multiple of its bound."""
        mismatch = self.mismatch
        assert isinstance(mismatch.acceptance, IntervalAcceptance)
        return mismatch.acceptance.get_error_ratio(mismatch.actual.flat, int(mismatch.indices[0]))


class LostDigitsViolation(InexactViolation):
    """Elements of a gradient are within their bound, but have no correct digit."""

    @property
    def message(self) -> str:
        return f"{super().message}; the bound allows this, but no digit is correct"

    def get_excess(self) -> float:
        return 1.0


class QueryViolation(Violation):
    """An op that returns a Python value, such as `can_cast`, returned the wrong one."""

    kind = FindingKind.VALUE

    def __init__(self, expected_repr: str, actual: Output) -> None:
        super().__init__(f"expected {expected_repr}, got {actual}")
        self._expected_repr = expected_repr

    def get_symptom(self) -> str:
        return self.get_first_line()[:MAX_SYMPTOM_CHARACTERS]

    def write_assertion(self, script: ScriptWriter) -> list[str]:
        return [*script.write_call(), f"assert repr(actual) == {self._expected_repr!r}, actual"]


class ResidualViolation(Violation):
    """The outputs, which are not unique, fail an invariant such as `q @ r == x`."""

    kind = FindingKind.VALUE
    residual: ResidualConstraint

    def __init__(self, residual: ResidualConstraint, actual: float) -> None:
        description = residual.measure.__doc__
        super().__init__(f"{description}, by {actual:.2g} where {residual.limit:.2g} is allowed")
        self.residual = residual

    def write_assertion(self, script: ScriptWriter) -> list[str]:
        residual = self.residual
        if residual.operand.shape:
            arrays, arguments = "(x, *actual)", "*arrays"
        else:
            arrays, arguments = "actual", f"{residual.operand.flat[0]}, *arrays"
        lines = [
            *script.write_call(),
            "actual = actual if isinstance(actual, tuple) else [actual]",
            f"arrays = [np.reshape(elements(output), tuple(output.shape)) for output in {arrays}]",
        ]
        if residual.batch_mask is not None:
            mask = residual.batch_mask.tolist()
            lines.append(f"arrays = [output[np.array({mask})] for output in arrays]")
        return [
            *lines,
            f"residual = {residual.measure.__name__}({arguments})",
            f"assert residual <= {residual.limit!r}, residual",
        ]


class SumViolation(Violation):
    """The subgradients of tied elements are each in range, but have the wrong sum."""

    kind = FindingKind.VALUE

    def __init__(
        self, constraint: SumConstraint, output_names: Sequence[str], actual_sum: float
    ) -> None:
        terms = [
            f"{'-' if sign < 0 else '+'} {output_names[output_index]}.flat[{index}]"
            for output_index, index, sign in constraint.terms
        ]
        if len(terms) > _MAX_SHOWN_TERMS:
            terms[_MAX_SHOWN_TERMS:] = ["…"]
        super().__init__(
            f"{' '.join(terms).removeprefix('+ ')}: tied elements must share "
            f"{constraint.value:.7g}, but got {actual_sum:.7g}",
            output_index=constraint.terms[0][0],
        )
        self._constraint = constraint

    def get_symptom(self) -> str:
        return "wrong sum of tied elements"

    def write_assertion(self, script: ScriptWriter) -> list[str]:
        constraint = self._constraint
        terms = " ".join(
            f"{'-' if sign < 0 else '+'} actual[{output_index}][{index}]"
            for output_index, index, sign in constraint.terms
        )
        return [
            *script.write_call(),
            "actual = [elements(output) for output in actual]",
            f"assert abs({terms} - {constraint.value!r}) <= {constraint.error!r}, actual",
        ]


class GradientViolation(Violation):
    """A gradient has the wrong value, shape or dtype, as `cause` describes."""

    kind = FindingKind.GRADIENT

    def __init__(self, cause: Violation) -> None:
        super().__init__(output_index=cause.output_index)
        self._cause, self.mismatch, self.residual = cause, cause.mismatch, cause.residual

    @property
    def message(self) -> str:
        return self._cause.message

    def get_symptom(self) -> str:
        return self._cause.get_symptom()

    def write_assertion(self, script: ScriptWriter) -> list[str]:
        return self._cause.write_assertion(script)


def get_bitwise_key(outputs: Sequence[Output]) -> list[Any]:
    """Return a value that is equal for outputs that are identical bit for bit."""
    return [
        (output.dtype, output.shape, output.flat.tobytes()) if isinstance(output, Array) else output
        for output in outputs
    ]


def find_output_violations(
    expectation: Expectation,
    names: Sequence[str],
    outputs: Sequence[Output],
    half_inexact_factor: float | None,
) -> Iterator[Violation]:
    """Compare the count, shapes, dtypes and values of `outputs`, and then their constraints."""
    acceptances = expectation.outputs
    if len(outputs) != len(acceptances):
        yield OutputCountViolation(len(acceptances), len(outputs))
        return
    comparable: dict[int, Array] = {}
    for index, (name, expected, actual) in enumerate(zip(names, acceptances, outputs, strict=True)):
        if isinstance(actual, str):
            yield DTypeViolation(name, index, expected.dtype, actual)
        elif actual.shape != expected.output.shape:
            yield ShapeViolation(name, index, expected.output.shape, actual.shape)
        elif isinstance(actual, Oversized):
            continue
        elif actual.dtype is not expected.dtype:
            yield DTypeViolation(name, index, expected.dtype, actual.dtype)
        else:
            comparable[index] = actual
    arrays = list(comparable.values())
    is_complete = len(arrays) == len(outputs)
    if bound := expectation.statistical_bound:
        for mismatch in bound.find_mismatches(arrays) if is_complete else ():
            index = mismatch.output_index
            yield StatisticalViolation(names[index], arrays[index], mismatch)
        return
    if (
        expectation.get_dependent_outputs
    ):  # the acceptable values of one output depend on the others
        if not is_complete:
            return
        acceptances = expectation.get_dependent_outputs(arrays)
    for index, array in comparable.items():
        if violation := _compare_values(
            names[index], index, acceptances[index], array, half_inexact_factor
        ):
            yield violation
        elif expectation.checks_leading_digit and isinstance(
            acceptance := acceptances[index], IntervalAcceptance
        ):
            indices = find_lost_digit_indices(acceptance, array)
            if indices.size:
                yield LostDigitsViolation(names[index], index, Mismatch(acceptance, array, indices))
    if is_complete:
        yield from islice(_find_sum_violations(expectation.sum_constraints, names, arrays), 1)
        yield from islice(_find_residual_violations(expectation.residuals, arrays), 1)


def _compare_values(
    name: str,
    output_index: int,
    acceptance: Acceptance,
    actual: Array,
    half_inexact_factor: float | None,
) -> ValueViolation | None:
    """Return the violation for the elements outside `acceptance`: inexact if all are close."""
    outside_indices = wrong_indices = acceptance.find_mismatch_indices(actual.flat)
    if not outside_indices.size:
        return None
    if isinstance(acceptance, IntervalAcceptance):
        wrong_indices = acceptance.find_mismatch_indices(actual.flat, INEXACT_FACTOR)
        if not wrong_indices.size and half_inexact_factor and actual.dtype.is_half:
            wrong_indices = acceptance.find_mismatch_indices(actual.flat, half_inexact_factor)
    if wrong_indices.size:
        return ValueViolation(name, output_index, Mismatch(acceptance, actual, wrong_indices))
    return InexactViolation(name, output_index, Mismatch(acceptance, actual, outside_indices))


def _find_residual_violations(
    residuals: Sequence[ResidualConstraint], outputs: Sequence[Array]
) -> Iterator[Violation]:
    for residual in residuals:
        actual = residual.evaluate(outputs)
        if not actual <= residual.limit:  # also true for NaN
            yield ResidualViolation(residual, actual)


def _find_sum_violations(
    constraints: Sequence[SumConstraint], names: Sequence[str], outputs: Sequence[Array]
) -> Iterator[Violation]:
    for constraint in constraints:
        actual_sum = constraint.evaluate(outputs)
        # A NaN passes here, because each element has already been compared on its own.
        if abs(actual_sum - constraint.value) > INEXACT_FACTOR * constraint.error:
            yield SumViolation(constraint, names, actual_sum)


def _format_allowed_condition(element: str, allowed: AllowedValues) -> str:
    """Return a Python condition that holds if the expression `element` has an allowed value."""
    if len(allowed.ranges) > _MAX_ASSERTED_RANGES and isinstance(allowed.value, int):
        return f"{element} in {[low for low, _ in allowed.ranges]}"
    if allowed.nan_signed and np.isnan(allowed.value):
        return f"np.isnan({element}) and np.signbit({element}) == {np.signbit(allowed.value)}"
    conditions = [
        _format_range_condition(element, low, high, allowed.signed, allowed.value)
        for low, high in allowed.ranges
    ]
    if allowed.non_finite:
        conditions.append(f"not np.isfinite({element})")
    return " or ".join(dict.fromkeys(conditions))


def _format_range_condition(
    element: str, low: Any, high: Any, checks_zero_sign: bool, expected: Any
) -> str:
    if isinstance(low, complex):
        real = _format_range_condition(
            f"{element}.real", low.real, high.real, checks_zero_sign, expected.real
        )
        imaginary = _format_range_condition(
            f"{element}.imag", low.imag, high.imag, checks_zero_sign, expected.imag
        )
        return f"({real} and {imaginary})"
    if low != low:
        return f"np.isnan({element})"
    if checks_zero_sign and low == high == 0:
        negation = "" if np.signbit(expected) else "not "
        return f"({element} == 0 and {negation}np.signbit({element}))"
    return f"{element} == {low!r}" if low == high else f"{low!r} <= {element} <= {high!r}"
