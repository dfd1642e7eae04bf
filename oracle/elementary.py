"""The elementary functions on scalars, each with its ULP budget and its derivative.

The real budgets are those of OpenCL C, "Relative error as ULPs", for float32.
"""

from collections.abc import Callable

import gmpy2
from gmpy2 import is_finite, is_integer, mpc

from opconform.oracle.scalar.bounded import (
    ANY_VALUE,
    Scalar,
    add_rounding_error,
    conjugate_unrecorded,
    merge_error_bounds,
    primitive,
    to_scalar,
)
from opconform.oracle.scalar.precision import INFINITY, ONE, ZERO, Number, get_current_arithmetic
from opconform.oracle.scalar.tape import is_second_order

EXP_ULPS = LOG_ULPS = 3
COMPLEX_ULPS = 8  # a real function, a sine or cosine, and their product

ExactFunction = Callable[[Number], Number]
Function = Callable[[Scalar], Scalar]
Derivative = Callable[[Scalar, Scalar], Scalar]
"""Computes the derivative from the operand and the result."""


def apply_real_function(
    function: ExactFunction, x: Scalar, ulps: float, domain_min: Number = -INFINITY
) -> Scalar:
    """Return `function(x)` with an error bound, for a function defined from `domain_min` upwards.

    The error of `x` is small, so it is propagated by evaluating the endpoints of its interval.
    """
    value = function(x.value)
    if x.error == INFINITY:
        return Scalar(value, INFINITY)
    endpoint_values: list[Number] = []
    if x.error and x.is_finite:
        endpoint_values += map(function, (max(x.value - x.error, domain_min), x.value + x.error))
    if x.may_overflow:
        limit = function(gmpy2.copy_sign(INFINITY, x.value))
        if is_finite(limit):
            endpoint_values.append(limit)
    if any(is_finite(y) != is_finite(value) for y in endpoint_values):
        return Scalar(value, INFINITY)
    if not is_finite(value):
        return Scalar(value, ZERO, x.may_overflow)
    if not endpoint_values and not (x and x.is_finite) and is_integer(value):
        return Scalar(value, ZERO, x.may_overflow)  # cos 0 is 1, and tanh ∞ is 1, exactly
    propagated_error = max((abs(y - value) for y in endpoint_values), default=ZERO)
    return add_rounding_error(value, propagated_error, ulps, x.may_overflow)


_EXP_SATURATION = 2000
"""exp of this overflows every dtype. On larger operands MPC can take minutes."""
_TANH_SATURATION = 100
"""Beyond this, tanh is ±1 to the oracle's precision."""


def _saturate(x: Number, limit: int) -> Number:
    """Return ±`limit` with the sign of `x`, or `x` itself if it is not finite."""
    return gmpy2.copy_sign(limit * ONE, x) if is_finite(x) else x


def _clamp_real_part(function: ExactFunction, limit: int = _EXP_SATURATION) -> ExactFunction:
    """Return `function` with the real part of its operand clamped to ±`limit`."""
    return lambda z: function(mpc(_saturate(z.real, limit), z.imag) if abs(z.real) > limit else z)


def _clamp_imaginary_part(function: ExactFunction, limit: int = _EXP_SATURATION) -> ExactFunction:
    """Return `function` with the imaginary part of its operand clamped to ±`limit`."""
    return lambda z: function(mpc(z.real, _saturate(z.imag, limit)) if abs(z.imag) > limit else z)


_complex_exp = _clamp_real_part(gmpy2.exp)


def _apply_complex_function(function: ExactFunction, z: Scalar) -> Scalar:
    """Return `function(z)` with an error bound on its modulus."""
    value = function(z.value)
    if z.error == INFINITY or (z.error and not is_finite(value)):
        return Scalar(value, INFINITY)
    if not is_finite(value):
        return Scalar(value, ZERO, z.may_overflow or z.is_finite)
    if not (z or z.error) and is_integer(value.real):
        return Scalar(value, ZERO, z.may_overflow)
    arithmetic = get_current_arithmetic()
    error = 2 * abs(function(z.value + z.error) - value) if z.error and z.is_finite else ZERO
    error += arithmetic.underflow_error  # one component may underflow
    nonfinite = z.may_overflow or abs(value) > arithmetic.max_value
    return add_rounding_error(value, error, COMPLEX_ULPS, nonfinite)


def _with_derivative(derivative: Derivative) -> Callable[[Function], Function]:
    """Return a decorator that makes a holomorphic function a primitive with `derivative`."""
    return primitive(lambda g, y, x: [g * conjugate_unrecorded(derivative(x, y))])


def _define_function(
    function: ExactFunction,
    ulps: float,
    derivative: Derivative,
    *,
    domain_min: Number = -INFINITY,
    complex_function: ExactFunction | None = None,
    periodic: bool = False,
) -> Function:
    """Return the primitive for `function`. `complex_function` replaces it for complex operands.

    The result of a `periodic` function is unconstrained if its operand's error exceeds 0.1.
    """

    def forward(x: Scalar) -> Scalar:
        if periodic and x.error > 0.1:
            return Scalar(function(x.value.real), INFINITY)
        if x.is_complex:
            return _apply_complex_function(complex_function or function, x)
        return apply_real_function(function, x, ulps, domain_min)

    return _with_derivative(derivative)(forward)


@_with_derivative(lambda x, y: y)
def exp(x: Scalar) -> Scalar:
    if not x.is_complex:
        return apply_real_function(gmpy2.exp, x, EXP_ULPS)
    if gmpy2.is_infinite(x.value.real) and not is_finite(x.value.imag):
        # C99 does not specify the signs.
        return Scalar(
            gmpy2.exp(x.value),
            get_current_arithmetic().underflow_error,
            x.value.real > 0 or x.may_overflow,
        )
    if x.error > 0.1:
        return Scalar(_complex_exp(x.value), INFINITY)
    return _apply_complex_function(_complex_exp, x)


@_with_derivative(lambda x, y: 1 / x)
def log(x: Scalar) -> Scalar:
    if not x.is_complex:
        return apply_real_function(gmpy2.log, x, LOG_ULPS, domain_min=ZERO)
    value = gmpy2.log(x.value)
    if x.may_be_zero:
        return Scalar(value, INFINITY)
    propagated_error = -gmpy2.log1p(-x.error / abs(x.value)) if x.error and x.is_finite else ZERO
    # The relative error of |z| becomes an absolute error of log |z|, however small that is.
    return add_rounding_error(
        value, propagated_error + get_current_arithmetic().epsilon, COMPLEX_ULPS, x.may_overflow
    )


def _define_logarithm(function: ExactFunction, base: int) -> Function:
    """Return the primitive for `function`, the logarithm to `base`."""

    def forward(x: Scalar) -> Scalar:
        if not x.is_complex:
            return apply_real_function(function, x, LOG_ULPS, domain_min=ZERO)
        natural = log(x)
        return add_rounding_error(
            natural.value / gmpy2.log(base), natural.error * 2, 1, not x.is_finite or not x
        )

    return _with_derivative(lambda x, y: 1 / (x * log(to_scalar(base))))(forward)


_SERIES_THRESHOLD = 2.0**-60
"""Below this magnitude, two terms of the Taylor series are exact to the oracle's precision."""


def _complex_expm1(z: Number) -> Number:
    return z + z * z / 2 if abs(z) < _SERIES_THRESHOLD else _complex_exp(z) - 1


def _complex_log1p(z: Number) -> Number:
    return z - z * z / 2 if 0 < abs(z) < _SERIES_THRESHOLD else gmpy2.log(z + ONE)


def _subtract_square_from_one(x: Scalar) -> Scalar:
    """Return 1 − x². It may be computed as (1 − x)(1 + x), whose derivative cancels near 0."""
    difference = 1 - x * x
    return merge_error_bounds((1 - x) * (1 + x), difference) if is_second_order() else difference


def _mask_real_branch_cut(x: Scalar, derivative: Scalar) -> Scalar:
    """Unconstrain the derivative on the real axis beyond ±1: the cut of asin, acos and atanh."""
    return ANY_VALUE if not x.value.imag and abs(x.value) > 1 else derivative


sqrt = _define_function(gmpy2.sqrt, 3, lambda x, y: 1 / (2 * y), domain_min=ZERO)
rsqrt = _define_function(
    lambda x: 1 / gmpy2.sqrt(x), 2, lambda x, y: -0.5 * (y * y * y), domain_min=ZERO
)
expm1 = _define_function(gmpy2.expm1, 3, lambda x, y: y + 1, complex_function=_complex_expm1)
log1p = _define_function(
    gmpy2.log1p, 2, lambda x, y: 1 / (1 + x), domain_min=-ONE, complex_function=_complex_log1p
)
log2 = _define_logarithm(gmpy2.log2, 2)
log10 = _define_logarithm(gmpy2.log10, 10)


def _define_circular(
    function: ExactFunction, ulps: float, derivative: Derivative, limit: int = _EXP_SATURATION
) -> Function:
    return _define_function(
        function,
        ulps,
        derivative,
        complex_function=_clamp_imaginary_part(function, limit),
        periodic=True,
    )


def _define_hyperbolic(
    function: ExactFunction, ulps: float, derivative: Derivative, limit: int = _EXP_SATURATION
) -> Function:
    return _define_function(
        function, ulps, derivative, complex_function=_clamp_real_part(function, limit)
    )


sin: Function = _define_circular(gmpy2.sin, 4, lambda x, y: cos(x))
cos: Function = _define_circular(gmpy2.cos, 4, lambda x, y: -sin(x))
tan = _define_circular(gmpy2.tan, 5, lambda x, y: 1 + y * y, _TANH_SATURATION)
asin = _define_function(
    gmpy2.asin, 4, lambda x, y: _mask_real_branch_cut(x, rsqrt(_subtract_square_from_one(x)))
)
acos = _define_function(
    gmpy2.acos, 4, lambda x, y: _mask_real_branch_cut(x, -rsqrt(_subtract_square_from_one(x)))
)
atan = _define_function(gmpy2.atan, 5, lambda x, y: 1 / (1 + x * x))


def _mask_imaginary_branch_cut(x: Scalar, derivative: Scalar) -> Scalar:
    """Unconstrain the derivative on the imaginary axis beyond ±i: the cut of asinh."""
    return ANY_VALUE if not x.value.real and abs(x.value) > 1 else derivative


def _has_overflowing_square(x: Scalar) -> bool:
    """Return whether `x` is real and finite, but x² overflows. 1 / √(x² ± 1) is then normal."""
    return not x.is_complex and x.is_finite and (x * x).may_overflow


def _asinh_derivative(x: Scalar) -> Scalar:
    if _has_overflowing_square(x):
        return rsqrt(1 + 1 / x / x) / abs(x)
    return _mask_imaginary_branch_cut(x, rsqrt(x * x + 1))


asinh = _define_function(gmpy2.asinh, 4, lambda x, y: _asinh_derivative(x))
acosh = _define_function(
    gmpy2.acosh,
    4,
    lambda x, y: ANY_VALUE if not x.value.imag and x.value.real < 1 else _acosh_derivative(x),
    domain_min=ONE,
)
atanh = _define_function(
    gmpy2.atanh, 5, lambda x, y: _mask_real_branch_cut(x, 1 / _subtract_square_from_one(x))
)


def _acosh_derivative(x: Scalar) -> Scalar:
    factored = rsqrt(x + 1) * rsqrt(x - 1)
    return (
        factored if _has_overflowing_square(x) else merge_error_bounds(factored, rsqrt(x * x - 1))
    )


sinh: Function = _define_hyperbolic(gmpy2.sinh, 4, lambda x, y: cosh(x))
cosh: Function = _define_hyperbolic(gmpy2.cosh, 4, lambda x, y: sinh(x))
# Libraries differentiate tanh and sigmoid from the output, which is less accurate in the tails.
tanh = _define_hyperbolic(
    gmpy2.tanh, 5, lambda x, y: _subtract_square_from_one(y), _TANH_SATURATION
)


@_with_derivative(lambda x, y: y * (1 - y))
def sigmoid(x: Scalar) -> Scalar:
    if not (x.is_finite or x.is_complex):
        return x if x.is_nan else to_scalar(int(x.value > 0))
    # If exp overflows, the result may be 0, but never an infinity or a NaN for real x.
    y = 1 / (1 + exp(-x))
    return Scalar(y.value, y.error, y.may_be_nonfinite and x.is_complex)


def _erf_derivative(x: Scalar) -> Scalar:
    return exp(-(x * x)) * (2 / sqrt(to_scalar(float(gmpy2.const_pi()))))


erf = _define_function(gmpy2.erf, 16, lambda x, y: _erf_derivative(x))
erfc = _define_function(gmpy2.erfc, 16, lambda x, y: -_erf_derivative(x))
