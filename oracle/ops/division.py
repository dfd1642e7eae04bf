"""Division that rounds down or towards zero, and its remainder."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import gmpy2

from opconform.oracle.dtypes import REAL, DType, float64
from opconform.oracle.families.declaration import elementwise
from opconform.oracle.ops.integers import require_in_range
from opconform.oracle.registry import NUMPY_AND_TORCH, TORCH, Choices
from opconform.oracle.scalar.bounded import (
    ANY_VALUE,
    ANY_VALUE_OR_ERROR,
    CORRECTLY_ROUNDED,
    DIVIDE_ULPS,
    NAN,
    ExactZeroScalar,
    Scalar,
    add_rounding_error,
    merge_error_bounds,
    primitive,
)
from opconform.oracle.scalar.precision import (
    INFINITY,
    ONE,
    ZERO,
    Number,
    get_current_arithmetic,
    get_rounding_function,
)
from opconform.oracle.tensors.tensor import OneOf, OutputElement, one_of

Rounding = Callable[[Number], Number]


@elementwise(REAL, domain="moderate", may_raise_per_element=True, differentiable=False)
def floor_divide(
    x1: Scalar, x2: Scalar, *, working: DType = float64, matches_remainder: bool = False
) -> OutputElement:
    """Return floor(x1 / x2), where the quotient may be rounded first.

    With an infinite operand, the standard also allows Python's result. Where `matches_remainder`,
    the result is consistent with `remainder` as in Python, so the quotient is not rounded first.
    """
    if get_current_arithmetic().is_integer:
        return Scalar(x1.value // x2.value) if x2 else ANY_VALUE_OR_ERROR
    quotient = x1.value / x2.value
    if x1.is_nan or x2.is_nan or x1.may_be_zero or x2.may_be_zero:
        return NAN if x1.is_nan or x2.is_nan else ANY_VALUE
    if not x1.is_finite and x2.is_finite and x2:
        return OneOf([Scalar(quotient), NAN])
    if x1.is_finite and x1 and not x2.is_finite and gmpy2.is_signed(quotient):
        return OneOf([ExactZeroScalar(quotient), ExactZeroScalar(-ONE)])
    if not (x1 and x2 and x1.is_finite and x2.is_finite):
        return Scalar(quotient)
    return _round_quotient(gmpy2.rint_floor, x1, x2, None if matches_remainder else working)


def _round_quotient(
    round_to_integer: Rounding, x1: Scalar, x2: Scalar, working: DType | None
) -> OutputElement:
    """Return the allowed integer quotients. The quotient may first be rounded to `working`."""
    quotient = x1.value / x2.value
    propagated_error = (x1.error + abs(quotient) * x2.error) / (abs(x2.value) - x2.error)
    if abs(quotient) * 4 > get_current_arithmetic().max_exact_integer or propagated_error > 0.5:
        # At this magnitude, (x1 − remainder) / x2 does not round back to the exact integer.
        return add_rounding_error(round_to_integer(quotient), propagated_error + 1, DIVIDE_ULPS)
    roundings = (
        (get_current_arithmetic().round(quotient), get_rounding_function(working)(quotient))
        if working
        else ()
    )
    candidates = (quotient, *roundings, quotient - propagated_error, quotient + propagated_error)
    return one_of([Scalar(value) for value in dict.fromkeys(map(round_to_integer, candidates))])


def _divide_towards_zero(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@elementwise(
    REAL, dialects=TORCH, domain="moderate", may_raise_per_element=True, call_count_factor=0.6
)
def div(
    x1: Scalar,
    x2: Scalar,
    *,
    rounding_mode: Annotated[
        str | None, Choices(("trunc", "floor", "trunc", None), ("ceil",))
    ] = None,
    working: DType = float64,
) -> OutputElement:
    """Return x1 / x2: unrounded, rounded towards zero, or as in `floor_divide`."""
    if rounding_mode != "trunc":
        return floor_divide(x1, x2, working=working) if rounding_mode else x1 / x2
    if get_current_arithmetic().is_integer:
        return (
            require_in_range(_divide_towards_zero(x1.value, x2.value), working)
            if x2
            else ANY_VALUE_OR_ERROR
        )
    if x1.may_be_zero or x2.may_be_zero:
        return ANY_VALUE
    if not (x1 and x2 and x1.is_finite and x2.is_finite):
        return Scalar(x1.value / x2.value)
    return _round_quotient(gmpy2.rint_trunc, x1, x2, working)


def _remainder_pullback(
    round_to_integer: Rounding, g: Scalar, y: Scalar, x1: Scalar, x2: Scalar
) -> list[Scalar]:
    """Return the gradients. Libraries use the rounded quotient, which may cross an integer."""
    quotient = x1 / x2
    low, high = (round_to_integer(quotient.value + sign * quotient.error) for sign in (-1, 1))
    return [
        g,
        -g
        * Scalar(
            round_to_integer(quotient.value),
            high - low,
            quotient.may_be_nonfinite,
            quotient.may_overflow,
        ),
    ]


@primitive(partial(_remainder_pullback, gmpy2.rint_trunc))
def _compute_fmod(x1: Scalar, x2: Scalar) -> Scalar:
    residue = gmpy2.fmod(x1.value, x2.value)
    propagated_error = (
        x1.error + x2.error * (abs(x1.value / x2.value) + 1) if x2.error else x1.error
    )
    is_stable = not propagated_error or propagated_error < min(
        abs(residue), abs(x2.value) - abs(residue)
    )
    return Scalar(residue, propagated_error if is_stable else INFINITY)


@elementwise(
    REAL,
    dialects=NUMPY_AND_TORCH,
    domain="moderate",
    may_raise_per_element=True,
    correctly_rounded=True,
    call_count_factor=0.6,
)
def fmod(x1: Scalar, x2: Scalar) -> Scalar:
    """Return x1 − x2 · trunc(x1 / x2) exactly, which has the sign of x1."""
    if get_current_arithmetic().is_integer:
        return (
            Scalar(x1.value - x2.value * _divide_towards_zero(x1.value, x2.value))
            if x2
            else ANY_VALUE_OR_ERROR
        )
    return _compute_fmod(x1, x2)


@primitive(partial(_remainder_pullback, gmpy2.rint_floor))
def _compute_remainder(x1: Scalar, x2: Scalar) -> Scalar:
    truncated = _compute_fmod(x1, x2)
    residue, propagated_error = truncated.value, truncated.error
    if propagated_error == INFINITY:
        return truncated
    if residue == 0:
        return Scalar(gmpy2.copy_sign(ZERO, x2.value))
    if (residue < 0) == (x2.value < 0):
        return Scalar(residue, propagated_error)
    return add_rounding_error(residue + x2.value, propagated_error, CORRECTLY_ROUNDED)


@elementwise(REAL, domain="moderate", may_raise_per_element=True, correctly_rounded=True)
def remainder(
    x1: Scalar,
    x2: Scalar,
    *,
    rounds_intermediates: bool = False,
    zero_divisor_result: int | None = None,
) -> Scalar:
    """Return x1 − x2 · floor(x1 / x2), which has the sign of x2.

    Where `rounds_intermediates`, the dialect defines it by that formula, and each step may be
    rounded.
    """
    if get_current_arithmetic().is_integer:
        if not x2:
            return (
                ANY_VALUE_OR_ERROR if zero_divisor_result is None else Scalar(zero_divisor_result)
            )
        return Scalar(x1.value % x2.value)
    exact = _compute_remainder(x1, x2)
    if not (rounds_intermediates and x1.is_finite and x2.is_finite and x2):
        return exact
    quotient = x1.value / x2.value
    multiple = get_current_arithmetic().round(gmpy2.rint_floor(quotient))
    is_stable = (
        multiple
        == gmpy2.rint_floor(quotient)
        == gmpy2.rint_floor(get_current_arithmetic().round(quotient))
    )
    return merge_error_bounds(exact, x1 - Scalar(multiple) * x2 if is_stable else ANY_VALUE)
