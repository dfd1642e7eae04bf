"""The error bound of a special function, and its definition as a primitive.

No standard gives these functions a budget. Each gets that of `erf` in OpenCL C, plus the effect of
a few ULP of error in each operand, which scales the bound by the condition number.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import gmpy2
from gmpy2 import is_finite, is_nan

from opconform.oracle.scalar.bounded import (
    ANY_VALUE,
    NAN,
    Scalar,
    add_rounding_error,
    add_storage_error,
    mark_gradient_unconstrained,
    primitive,
    to_scalar,
)
from opconform.oracle.scalar.precision import INFINITY, ZERO, Number, get_current_arithmetic
from opconform.oracle.scalar.tape import get_current_tape
from opconform.oracle.special.numerics import NOT_A_NUMBER, add_precision, get_precision

RESULT_ULPS = 16
OPERAND_ULPS = 4
"""An implementation rounds a few multiples or powers of an operand, such as π · x or x²."""
TAIL_START = 4
"""Beyond this magnitude the derivatives have no roots, so their relative error is meaningful."""
_GUARD_BITS = 32


class Evaluation(NamedTuple):
    """The exact value of a function, with the magnitudes that its error bound depends on."""

    value: Number
    sensitivity: Number = ZERO
    """An estimate of Σ |x · ∂f/∂x| over the operands: |f| times the condition number."""
    cancellation: Number = ZERO
    """The magnitude of the terms that cancel in the textbook formula of a derivative.

    Their rounding errors are accepted until they take half of the result's digits.
    """


UNDEFINED = Evaluation(NOT_A_NUMBER)
"""The operand is outside the domain, and the result must be NaN."""
UNSIGNED_POLE = Evaluation(NOT_A_NUMBER)
"""The two one-sided limits are infinities of opposite signs. Any infinity or NaN is accepted."""
UNSPECIFIED = Evaluation(NOT_A_NUMBER)
"""The function has no limit here, and libraries document no value."""

Evaluator = Callable[..., Evaluation]
"""Takes one MPFR number for each operand. None of them is NaN."""
Function = Callable[..., Scalar]
Partial = Callable[..., Scalar]
"""Computes a partial derivative from the result and the operands."""


def evaluate_difference(value: Number, magnitude: Number, *, in_tail: bool) -> Evaluation:
    """Return a derivative whose textbook formula subtracts terms of the given `magnitude`."""
    if in_tail:
        return Evaluation(value, cancellation=magnitude)
    return Evaluation(value, magnitude * RESULT_ULPS / OPERAND_ULPS)


def make_constant(value: Number) -> Scalar:
    """Return `value` with the error of rounding it to the working precision."""
    return add_storage_error(Scalar(value))


def _propagate_errors(evaluate: Evaluator, operands: tuple[Scalar, ...], value: Number) -> Number:
    """Return the effect of the operands' errors, from the endpoints of their intervals."""
    values, error = [x.value for x in operands], ZERO
    for index, x in enumerate(operands):
        if x.error == INFINITY:
            return INFINITY
        if x.error and x.is_finite:
            endpoint_values = [
                evaluate(*values[:index], endpoint, *values[index + 1 :]).value
                for endpoint in (x.value - x.error, x.value + x.error)
            ]
            if any(is_finite(y) != is_finite(value) for y in endpoint_values):
                return INFINITY
            if is_finite(value):
                error += max(abs(y - value) for y in endpoint_values)
    return error


def apply_function(evaluate: Evaluator, *operands: Scalar) -> Scalar:
    """Return the value of `evaluate` with its error bound."""
    if any(is_nan(x.value) for x in operands):
        return Scalar(NAN.value, max(x.error for x in operands))
    evaluation = evaluate(*(x.value for x in operands))
    value, sensitivity, cancellation = evaluation
    error = _propagate_errors(evaluate, operands, value)
    if evaluation is UNSPECIFIED or error == INFINITY:
        return Scalar(value, INFINITY)
    if evaluation is UNSIGNED_POLE:
        return Scalar(value, may_be_nonfinite=True)
    may_be_nonfinite = any(x.may_overflow for x in operands)
    if not is_finite(value):
        return Scalar(value, ZERO, may_be_nonfinite)
    arithmetic = get_current_arithmetic()
    # Far beyond the dtype's range, a large condition number must not admit a finite result.
    if abs(value) < arithmetic.max_value**2:
        error += OPERAND_ULPS * arithmetic.epsilon * sensitivity
    if cancellation:
        lost = RESULT_ULPS * arithmetic.epsilon * cancellation
        has_digits_to_lose = arithmetic.max_ulps > RESULT_ULPS
        half_digits = gmpy2.sqrt(arithmetic.epsilon) * abs(value)
        error += min(lost, half_digits) if has_digits_to_lose else lost
    return add_rounding_error(value, error, RESULT_ULPS, may_be_nonfinite)


def define_function(evaluate: Evaluator, *partials: Partial) -> Function:
    """Return the primitive for `evaluate`, which has one of `partials` for each operand."""

    def pullback(g: Scalar, y: Scalar, *operands: Scalar) -> list[Scalar]:
        if not all(x.is_finite for x in (y, *operands)):
            return [mark_gradient_unconstrained([g, *operands], ANY_VALUE)] * len(operands)
        tape = get_current_tape()
        # A numerical partial derivative is costly, and a constant operand needs none.
        return [
            g * partial(y, *operands) if not tape or tape.is_tracked(x) else to_scalar(0)
            for x, partial in zip(operands, partials, strict=True)
        ]

    return primitive(pullback)(lambda *operands: apply_function(evaluate, *operands))


@cache
def define_numerical_partial(evaluate: Evaluator, index: int, operand_count: int = 2) -> Function:
    """Return the primitive for the derivative with respect to operand `index`.

    It is a central difference at a higher precision, for a derivative that has no closed form.
    """

    def evaluate_partial(*values: Number) -> Evaluation:
        x = values[index]
        if not (x and all(map(is_finite, values))):
            return UNSPECIFIED
        with add_precision(_GUARD_BITS):
            step = gmpy2.div_2exp(x, get_precision() // 3)
            below, above = (
                evaluate(*values[:index], neighbor, *values[index + 1 :])
                for neighbor in (x - step, x + step)
            )
            slope = (above.value - below.value) / (2 * step)
        condition_number = above.sensitivity / abs(above.value) if above.value else ZERO
        magnitude = abs(slope) + above.sensitivity / abs(x)
        return Evaluation(slope, magnitude * (1 + condition_number))

    def make_partial(other_index: int) -> Partial:
        return lambda y, *xs: define_numerical_partial(
            evaluate_partial, other_index, operand_count
        )(*xs)

    return define_function(evaluate_partial, *map(make_partial, range(operand_count)))
