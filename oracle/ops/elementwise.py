"""Elementwise ops, whose operands broadcast."""

from collections.abc import Callable
from typing import Annotated, Any

import gmpy2

from opconform.oracle import elementary, functions
from opconform.oracle.dtypes import (
    ALL,
    BOOL,
    COMPLEX,
    FLOATING,
    NUMERIC,
    REAL,
    REAL_FLOATING,
    DType,
    DTypes,
    float64,
)
from opconform.oracle.errors import Invalid
from opconform.oracle.families.declaration import elementwise
from opconform.oracle.folds import product, reduce_max, reduce_min
from opconform.oracle.registry import TORCH, ArgumentKind, Choices, NonPromoted, Result
from opconform.oracle.scalar.bounded import (
    ANY_VALUE,
    ANY_VALUE_OR_ERROR,
    Scalar,
    conjugate,
    imaginary_part,
    merge_error_bounds,
    real_part,
    record_step,
    to_scalar,
)
from opconform.oracle.scalar.precision import (
    INFINITY,
    Number,
    get_current_arithmetic,
    get_rounding_function,
)
from opconform.oracle.scalar.subgradients import record_tie
from opconform.oracle.scalar.tape import is_second_order
from opconform.oracle.special import gamma

Factor = Annotated[float, Choices((1, 2, -3, 0.5)), ArgumentKind.FACTOR]


@elementwise(NUMERIC, correctly_rounded=True)
def add(x1: Scalar, x2: Scalar, *, alpha: Factor = 1) -> Scalar:
    """Return x1 + alpha · x2."""
    return x1 + (x2 if alpha == 1 else alpha * x2)


@elementwise(NUMERIC, correctly_rounded=True)
def subtract(x1: Scalar, x2: Scalar, *, alpha: Factor = 1) -> Scalar:
    """Return x1 − alpha · x2."""
    return x1 - (x2 if alpha == 1 else alpha * x2)


@elementwise(NUMERIC, correctly_rounded=True)
def multiply(x1: Scalar, x2: Scalar) -> Scalar:
    """Return x1 · x2."""
    return x1 * x2


@elementwise(FLOATING, Result.FLOATING, correctly_rounded=True)
def divide(x1: Scalar, x2: Scalar) -> Scalar:
    """Return x1 / x2."""
    return x1 / x2


@elementwise(NUMERIC, domain="moderate", may_raise_per_element=True)
def pow_(x1: Scalar, x2: Scalar, *, rejects_negative_exponent: bool = False) -> Scalar:
    """Return x1 to the power of x2."""
    if get_current_arithmetic().is_integer and x2.value < 0:
        if rejects_negative_exponent:
            raise Invalid(f"x2={x2.value} is a negative exponent for an integer x1")
        return ANY_VALUE_OR_ERROR  # "pow" of the standard leaves only this element unspecified
    return functions.power(x1, x2)


@elementwise(REAL, correctly_rounded=True, signed_zeros=False, since="2023.12")
def maximum(x1: Scalar, x2: Scalar) -> Scalar:
    """Return the larger of x1 and x2, or NaN if either is NaN."""
    return reduce_max([x1, x2])


@elementwise(REAL, correctly_rounded=True, signed_zeros=False, since="2023.12")
def minimum(x1: Scalar, x2: Scalar) -> Scalar:
    """Return the smaller of x1 and x2, or NaN if either is NaN."""
    return reduce_min([x1, x2])


elementwise(REAL, name="clamp_min", dialects=TORCH, signed_zeros=False)(maximum)
elementwise(REAL, name="clamp_max", dialects=TORCH, signed_zeros=False)(minimum)


@elementwise(
    REAL, correctly_rounded=True, signed_zeros=False, since="2023.12", may_raise_per_element=True
)
def clip(
    x: Scalar, min: Scalar | None = None, max: Scalar | None = None, *, prefers_max: bool = False
) -> Scalar:
    """Return x clamped to [min, max], or NaN if any operand is NaN."""
    if min is not None and max is not None and min.value > max.value:
        return (x if x.is_nan else max) if prefers_max else ANY_VALUE_OR_ERROR
    if min is not None and max is not None and x.value <= min.value == max.value:
        return record_tie([operand for operand in (min, max, x) if operand.value == min.value])
    x = x if max is None else reduce_min([x, max])
    return x if min is None else reduce_max([x, min])


@elementwise(REAL_FLOATING, Result.FLOATING, since="2023.12")
def hypot(x1: Scalar, x2: Scalar) -> Scalar:
    """Return √(x1² + x2²), without intermediate overflow or underflow."""
    return functions.hypot(x1, x2)


@elementwise(REAL_FLOATING, Result.FLOATING)
def atan2(x1: Scalar, x2: Scalar) -> Scalar:
    """Return the angle of the point (x2, x1), from −π to π."""
    return functions.atan2(x1, x2)


@elementwise(REAL_FLOATING, Result.FLOATING, signed_zeros=False)
def logaddexp(x1: Scalar, x2: Scalar) -> Scalar:
    """Return log(exp x1 + exp x2), without intermediate overflow."""
    return functions.logaddexp(x1, x2)


@elementwise(
    REAL_FLOATING, Result.FLOATING, since="2023.12", correctly_rounded=True, nan_signs=True
)
def copysign(x1: Scalar, x2: Scalar) -> Scalar:
    """Return the magnitude of x1 with the sign bit of x2, even where either is NaN."""
    magnitude = abs(x1)
    result = Scalar(gmpy2.copy_sign(x1.value, x2.value), x1.error)

    def pullback(g: Scalar, y: Scalar, x: Scalar) -> list[Scalar]:
        if is_second_order():  # the derivative of the form y / x is 0 only up to rounding
            return [g * (y / x)]
        return [-g if gmpy2.is_signed(x2.value) else g]

    return record_step(result, pullback, [magnitude])


@elementwise(REAL_FLOATING, since="2024.12", correctly_rounded=True, differentiable=False)
def nextafter(x1: Scalar, x2: Scalar, *, working: DType = float64) -> Scalar:
    """Return the next representable number after x1, in the direction of x2."""
    if x1.error or x2.error:
        return ANY_VALUE
    if x1.is_nan or x2.is_nan or x1.value == x2.value:
        return x1 if x1.is_nan else x2
    mode = gmpy2.RoundUp if x2.value > x1.value else gmpy2.RoundDown
    return Scalar(get_rounding_function(working, mode)(gmpy2.next_toward(x1.value, x2.value)))


@elementwise(ALL, correctly_rounded=True)
def where(
    condition: Annotated[Scalar, NonPromoted(BOOL), ArgumentKind.ARRAY], x1: Scalar, x2: Scalar
) -> Scalar:
    """Return x1 where the condition is true, and x2 elsewhere."""
    return x1 if condition else x2


@elementwise(FLOATING, dialects=TORCH, signed_zeros=False)
def lerp(x1: Scalar, x2: Scalar, weight: Scalar) -> Scalar:
    """Return x1 + weight · (x2 − x1)."""
    return functions.lerp(x1, x2, weight)


@elementwise(NUMERIC, dialects=TORCH, signed_zeros=False)
def addcmul(
    x: Scalar,
    x1: Scalar,
    x2: Scalar,
    *,
    value: Annotated[Factor, ArgumentKind.FACTOR | ArgumentKind.UNALIGNED] = 1,
) -> Scalar:
    """Return x + value · x1 · x2."""
    return x + product([to_scalar(value), x1, x2])


@elementwise(FLOATING, dialects=TORCH, signed_zeros=False)
def addcdiv(
    x: Scalar,
    x1: Scalar,
    x2: Scalar,
    *,
    value: Annotated[Factor, ArgumentKind.FACTOR | ArgumentKind.UNALIGNED] = 1,
) -> Scalar:
    """Return x + value · x1 / x2."""
    return x + merge_error_bounds(value * x1 / x2, value * (x1 / x2))


@elementwise(NUMERIC, correctly_rounded=True)
def negative(x: Scalar) -> Scalar:
    """Return −x."""
    return -x


@elementwise(NUMERIC, correctly_rounded=True, call_count_factor=0.5)
def positive(x: Scalar) -> Scalar:
    """Return x unchanged."""
    return x


@elementwise(NUMERIC, correctly_rounded=True)
def square(x: Scalar) -> Scalar:
    """Return x · x."""
    return x * x


@elementwise(NUMERIC, correctly_rounded=True, call_count_factor=0.5)
def conj(x: Scalar) -> Scalar:
    """Return the complex conjugate."""
    return conjugate(x)


@elementwise(NUMERIC, Result.MAGNITUDE, correctly_rounded=True, call_count_factor=0.5)
def real(x: Scalar) -> Scalar:
    """Return the real part."""
    return real_part(x)


@elementwise(COMPLEX, Result.MAGNITUDE, correctly_rounded=True, call_count_factor=0.5)
def imag(x: Scalar) -> Scalar:
    """Return the imaginary part."""
    return imaginary_part(x)


@elementwise(NUMERIC, Result.MAGNITUDE)
def abs_(x: Scalar) -> Scalar:
    """Return the absolute value."""
    return abs(x)


@elementwise(NUMERIC, signed_zeros=False)
def sign(x: Scalar, *, nan_result: float | None = None) -> Scalar:
    """Return x / |x|, or 0 for 0."""
    if x.is_complex:
        return ANY_VALUE if not (x.is_finite or x.is_nan) else x / abs(x) if x else x
    if x.is_nan:
        return x if nan_result is None else to_scalar(nan_result)
    return _apply_step_function(lambda value: (value > 0) - (value < 0), x)


@elementwise(FLOATING, Result.FLOATING, correctly_rounded=True, since="2024.12")
def reciprocal(x: Scalar) -> Scalar:
    """Return 1 / x."""
    return 1 / x


def _apply_step_function(function: Callable[[Number], Number], x: Scalar) -> Scalar:
    """Apply a piecewise constant `function`, whose gradient is 0."""
    if x.is_complex:
        return Scalar(
            gmpy2.mpc(function(x.value.real), function(x.value.imag)), x.error, x.may_be_nonfinite
        )
    endpoint_values = {function(x.value - x.error), function(x.value + x.error)} if x.error else {0}
    return Scalar(function(x.value), INFINITY if len(endpoint_values) > 1 else 0)


def _round_to_integer(function: Callable[[Number], Number], x: Scalar) -> Scalar:
    return x if get_current_arithmetic().is_integer else _apply_step_function(function, x)


@elementwise(REAL)
def ceil(x: Scalar) -> Scalar:
    """Return the smallest integer that is not below x."""
    return _round_to_integer(gmpy2.rint_ceil, x)


@elementwise(REAL)
def floor(x: Scalar) -> Scalar:
    """Return the largest integer that is not above x."""
    return _round_to_integer(gmpy2.rint_floor, x)


@elementwise(REAL)
def trunc(x: Scalar) -> Scalar:
    """Return x rounded towards zero."""
    return _round_to_integer(gmpy2.rint_trunc, x)


@elementwise(NUMERIC, domain="halves")
def round_(x: Scalar) -> Scalar:
    """Return the nearest integer, with ties to even."""
    return _round_to_integer(gmpy2.rint, x)


@elementwise(REAL_FLOATING, dialects=TORCH, signed_zeros=False)
def frac(x: Scalar) -> Scalar:
    """Return x − trunc(x)."""
    return x - trunc(x)


def _register_elementary(
    name: str, summary: str, dtypes: DTypes = FLOATING, **options: Any
) -> None:
    """Register the function `name` of `oracle.elementary` as an op."""
    function = getattr(elementary, name)

    def formula(x: Scalar) -> Scalar:
        return function(x)  # type: ignore[no-any-return]

    formula.__doc__ = summary
    elementwise(dtypes, Result.FLOATING, name=name, **options)(formula)


_register_elementary(
    "sqrt", "Return the principal square root.", correctly_rounded=True, domain="positive"
)
_register_elementary(
    "rsqrt", "Return the reciprocal of the square root.", dialects=TORCH, domain="positive"
)
_register_elementary("exp", "Return e to the power of x.")
_register_elementary("expm1", "Return exp(x) − 1, accurate near 0.")
_register_elementary(
    "log", "Return the natural logarithm, cut along the negative real axis.", domain="positive"
)
_register_elementary("log1p", "Return log(1 + x), accurate near 0.", domain="positive")
_register_elementary("log2", "Return the logarithm to base 2.", domain="positive")
_register_elementary("log10", "Return the logarithm to base 10.", domain="positive")
_register_elementary("sin", "Return the sine.")
_register_elementary("cos", "Return the cosine.")
_register_elementary("tan", "Return the tangent.")
_register_elementary("asin", "Return the principal inverse sine.", domain="unit")
_register_elementary("acos", "Return the principal inverse cosine.", domain="unit")
_register_elementary("atan", "Return the principal inverse tangent.")
_register_elementary("sinh", "Return the hyperbolic sine.")
_register_elementary("cosh", "Return the hyperbolic cosine.")
_register_elementary("tanh", "Return the hyperbolic tangent.")
_register_elementary("asinh", "Return the principal inverse hyperbolic sine.")
_register_elementary("acosh", "Return the principal inverse hyperbolic cosine.", domain="moderate")
_register_elementary("atanh", "Return the principal inverse hyperbolic tangent.", domain="unit")
_register_elementary("sigmoid", "Return 1 / (1 + exp(−x)).", dialects=TORCH)
_register_elementary("erf", "Return the error function.", REAL_FLOATING, dialects=TORCH)
_register_elementary(
    "erfc", "Return 1 − erf(x), accurate in the tail.", REAL_FLOATING, dialects=TORCH
)


@elementwise(REAL_FLOATING, Result.FLOATING, dialects=TORCH)
def lgamma(x: Scalar) -> Scalar:
    """Return the logarithm of |Γ(x)|."""
    return gamma.lgamma(x)
