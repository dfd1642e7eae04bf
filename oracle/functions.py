"""Non-elementary functions on scalars: powers, norms, log-sum-exp and interpolation."""

from collections.abc import Sequence
from itertools import accumulate

import gmpy2

from opconform.oracle.elementary import (
    COMPLEX_ULPS,
    EXP_ULPS,
    LOG_ULPS,
    apply_real_function,
    exp,
    log,
    sigmoid,
)
from opconform.oracle.folds import product, record_prefix_steps, reduce_max, total
from opconform.oracle.scalar.bounded import (
    ANY_NONFINITE,
    ANY_VALUE,
    INF,
    MODULUS_ULPS,
    Scalar,
    ScalarLike,
    add_rounding_error,
    conjugate_unrecorded,
    mark_gradient_unconstrained,
    merge_error_bounds,
    primitive,
    real_part,
    record_step,
    to_scalar,
)
from opconform.oracle.scalar.precision import INFINITY, ONE, ZERO, get_current_arithmetic
from opconform.oracle.scalar.subgradients import record_norm_subgradient
from opconform.oracle.scalar.tape import is_second_order

POWER_ULPS = 16  # OpenCL C, "Relative error as ULPs"
ATAN2_ULPS = 6
LERP_ULPS = 2


@primitive(lambda g, y, x: [2 * g * x])
def square(x: Scalar) -> Scalar:
    """Return the squared modulus of `x`."""
    magnitude = abs(x)
    return magnitude * magnitude


def power(base: Scalar, exponent: ScalarLike) -> Scalar:
    """Return `base` ** `exponent`, for integer, real or complex numbers."""
    p, arithmetic = to_scalar(exponent), get_current_arithmetic()
    if arithmetic.is_integer:
        return _integer_power(base.value, p.value)
    y = _complex_power(base, p) if base.is_complex else _real_power(base, p)
    if p.value.real < 0 and base.is_finite and abs(y.value) * arithmetic.max_value < 2:
        # If computed as 1 / base ** -p, the denominator overflows and the result is 0.
        return merge_error_bounds(y, Scalar(y.value, abs(y.value), may_be_nonfinite=y.is_complex))
    return y


def _integer_power(base: int, exponent: int) -> Scalar:
    if abs(base) > 1 and exponent > 64:
        # Reduce modulo 2**64 to bound the size, then add 2**64 so that the value still overflows
        # every integer dtype.
        return Scalar(pow(base, exponent, 2**64) + 2**64)
    return Scalar(base**exponent)


def _complex_power(base: Scalar, exponent: Scalar) -> Scalar:
    if not (base.is_finite and exponent.is_finite):
        return ANY_VALUE
    if base:
        return exp(exponent * log(base))
    # The logarithm of zero is infinite, so exp(exponent · log base) may give NaN.
    value = 1 if not exponent else 0 if exponent.value.real > 0 else gmpy2.nan()
    return mark_gradient_unconstrained(
        [base, exponent], Scalar(gmpy2.mpc(value), may_be_nonfinite=True)
    )


def _power_pullback(g: Scalar, y: Scalar, base: Scalar, p: Scalar) -> list[Scalar]:
    if is_second_order() and not base:
        # At this end of the domain, most derivatives with respect to the exponent do not exist.
        return [
            product([g, p, power(base, p - 1)])
            if p
            else mark_gradient_unconstrained([p], to_scalar(0)),
            ANY_VALUE,
        ]
    # Where p is 0, so is p · base ** (p − 1), but its derivative with respect to p is 1 / base.
    at_zero_exponent = record_step(to_scalar(0), lambda h, *_: [h * g / base], [p])
    return [
        product([g, p, power(base, p - 1)]) if p else at_zero_exponent,
        product([g, y, log(base)]) if base or p.value <= 0 else to_scalar(0),
    ]


@primitive(_power_pullback)
def _real_power(base: Scalar, p: Scalar) -> Scalar:
    if (not p and not p.error) or (base.value == 1 and not base.error):
        return Scalar(ONE)
    domain_min = -INFINITY if base.value < 0 else ZERO
    result = apply_real_function(lambda x: x**p.value, base, POWER_ULPS, domain_min)
    if not p.error or (not (base and base.is_finite) and base.value >= 0 and not p.may_be_zero):
        return result
    if not (base.value > 0 and base.is_finite and result.is_finite):
        return Scalar(result.value, INFINITY)
    extra_error = result.value * gmpy2.expm1(p.error * abs(gmpy2.log(base.value)))
    return add_rounding_error(result.value, result.error + extra_error, 0, result.may_be_nonfinite)


def p_norm(xs: Sequence[Scalar], p: float) -> Scalar:
    """Return (Σ |x| ** p) ** (1 / p). Its pullback uses the output, as libraries do."""

    def pullback(g: Scalar, y: Scalar, *xs: Scalar) -> list[Scalar]:
        scale = merge_error_bounds(1 / power(y, p - 1), power(y, 1 - p))
        return [
            product([g, x / abs(x), power(abs(x), p - 1), scale]) if x else get_slope_at_zero(x)
            for x in xs
        ]

    def get_slope_at_zero(x: Scalar) -> Scalar:
        """Return the derivative of |x| ** p at 0. It exists if p > 1, and the second if p > 2."""
        if p > 2:
            return to_scalar(0)
        return mark_gradient_unconstrained([x], to_scalar(0)) if p > 1 else ANY_VALUE

    y = record_step(power(total([power(abs(x), p) for x in xs]), 1 / to_scalar(p)), pullback, xs)
    return record_norm_subgradient(y, xs) if p > 1 else y


@primitive(lambda g, y, a, b: [g * (a / y), g * (b / y)])
def hypot(a: Scalar, b: Scalar) -> Scalar:
    value = gmpy2.hypot(a.value, b.value)
    if not ((a and b) or a.error or b.error):
        return Scalar(value)
    return add_rounding_error(value, a.error + b.error, MODULUS_ULPS)


def _atan2_pullback(g: Scalar, angle: Scalar, y: Scalar, x: Scalar) -> list[Scalar]:
    squares, smallest_normal = x * x + y * y, get_current_arithmetic().smallest_normal
    if squares.is_finite and not smallest_normal < squares.value < 1 / smallest_normal:
        # The derivatives are about 1 / radius, which is normal although 1 / radius² is not.
        radius = hypot(x, y)
        return [g * (x / radius / radius), -g * (y / radius / radius)]
    scale = 1 / squares
    return [g * x * scale, -g * y * scale]


@primitive(_atan2_pullback)
def atan2(y: Scalar, x: Scalar) -> Scalar:
    input_error, radius = y.error + x.error, gmpy2.hypot(y.value, x.value)
    if input_error and (y.may_be_zero or not 2 * input_error < radius):
        return ANY_VALUE
    return add_rounding_error(
        gmpy2.atan2(y.value, x.value), 2 * input_error / radius if input_error else ZERO, ATAN2_ULPS
    )


def _softmax_pullback(g: Scalar, y: Scalar, *xs: Scalar) -> list[Scalar]:
    """Compute exp(x − y) from the rounded output `y`, as libraries do."""
    output = merge_error_bounds(y, add_rounding_error(y.value, y.error, 2, y.may_be_nonfinite))
    return [g * conjugate_unrecorded(exp(x - output)) for x in xs]


def log_sum_exp(xs: Sequence[Scalar]) -> Scalar:
    """Return log Σ exp x, without intermediate overflow."""
    if not xs:
        return -INF
    shift = reduce_max([real_part(x) for x in xs])
    if xs[0].is_complex and not all(x.is_finite for x in xs):
        shift = ANY_VALUE
    y = shift + log(total([exp(x - shift) for x in xs])) if shift.is_finite else shift
    return record_step(y, _softmax_pullback, xs)


def _logaddexp_pullback(g: Scalar, y: Scalar, a: Scalar, b: Scalar) -> list[Scalar]:
    """Accept both forms that libraries use: exp(x − y), and the sigmoid of a − b."""
    from_difference = [g * sigmoid(a - b), g * sigmoid(b - a)]
    return list(map(merge_error_bounds, _softmax_pullback(g, y, a, b), from_difference))


def logaddexp(a: Scalar, b: Scalar) -> Scalar:
    return record_step(log_sum_exp([a, b]), _logaddexp_pullback, [a, b])


def cumulative_log_sum_exp(xs: Sequence[Scalar]) -> list[Scalar]:
    return record_prefix_steps(list(accumulate(xs, _logaddexp_step)), _softmax_pullback, xs)


def _logaddexp_step(a: Scalar, b: Scalar) -> Scalar:
    """Return log(exp a + exp b) for one step of a scan.

    The step damps input errors. A bound composed from exp, + and log would add them up instead.
    """
    if a.is_complex and not (a.is_finite and b.is_finite):
        return ANY_VALUE
    if a.is_nan or b.is_nan:
        return a if a.is_nan else b
    low, high = (a, b) if a.value.real < b.value.real else (b, a)
    if not (low.is_finite and high.is_finite):
        return high
    difference = low.value - high.value
    ratio = gmpy2.exp(difference) if difference.real > -_NEGLIGIBLE_EXPONENT else ZERO
    value = high.value + gmpy2.log(1 + ratio)
    arithmetic = get_current_arithmetic()
    epsilon = arithmetic.epsilon
    step_error = (COMPLEX_ULPS if a.is_complex else EXP_ULPS + LOG_ULPS) * epsilon
    nonfinite = a.may_overflow or b.may_overflow or abs(difference.imag) > arithmetic.max_value
    input_error = high.error + abs(ratio) * (low.error + epsilon * abs(difference) + step_error)
    return add_rounding_error(value, input_error / abs(1 + ratio) + step_error, 1, nonfinite)


_NEGLIGIBLE_EXPONENT = 200
"""1 + exp(−200) rounds to 1 even at the oracle's precision."""


@primitive(
    lambda g, y, a, b, t: [
        g * conjugate_unrecorded(1 - t),
        g * conjugate_unrecorded(t),
        g * conjugate_unrecorded(b - a),
    ]
)
def lerp(a: Scalar, b: Scalar, weight: Scalar) -> Scalar:
    """Return a + (b − a) · weight, with a bound that covers each common way to compute it."""
    t = weight.value
    nonfinite = a.may_overflow or b.may_overflow or weight.may_overflow
    if not (a.is_finite and b.is_finite and weight.is_finite):
        if a.is_complex or not weight.is_finite:
            return ANY_NONFINITE
        value = a.value * (ONE - t) + b.value * t
        # If `a` is infinite, a + (b − a) · weight adds infinities of opposite signs.
        return Scalar(
            value, ZERO, nonfinite or not a.is_finite or not 0 < t < 1 or weight.may_be_zero
        )
    arithmetic = get_current_arithmetic()
    span = abs(b.value - a.value)
    max_weight = max(abs(t), abs(1 - t), ONE)
    magnitude = (abs(a.value) + abs(b.value)) * max_weight
    error = a.error * abs(1 - t) + b.error * abs(t) + span * weight.error
    # No implementation starts from `b` if the weight is small, so |b| counts less then.
    max_intermediate = (abs(a.value) + abs(b.value) * min(2 * abs(t), ONE)) * max_weight
    underflow_error = 2 * arithmetic.underflow_error if magnitude else ZERO
    error += LERP_ULPS * arithmetic.epsilon * max_intermediate + underflow_error
    value = a.value + (b.value - a.value) * t
    return add_rounding_error(value, error, 1, nonfinite or magnitude > arithmetic.max_value)


def make_evenly_spaced(low: Scalar, high: Scalar, steps: int) -> list[Scalar]:
    """Return `steps` + 1 points from `low` to `high`.

    An implementation that adds up steps from either end repeats the underflow error of the step.
    """
    inner = [lerp(low, high, to_scalar(k) / steps) for k in range(1, steps)]
    extra_error = steps * get_current_arithmetic().underflow_error
    return [
        low,
        *(add_rounding_error(x.value, x.error + extra_error, 0, x.may_be_nonfinite) for x in inner),
        high,
    ]
