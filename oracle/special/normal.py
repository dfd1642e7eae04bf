"""The relatives of the error function, and the normal distribution."""

import math
from statistics import NormalDist

import gmpy2

from opconform.oracle.elementary import exp
from opconform.oracle.scalar.bounded import Scalar
from opconform.oracle.scalar.precision import INFINITY, ONE, ZERO, Number
from opconform.oracle.special.definition import (
    TAIL_START,
    UNDEFINED,
    Evaluation,
    Function,
    define_function,
    evaluate_difference,
    make_constant,
)
from opconform.oracle.special.incomplete_gamma import compute_erfcx
from opconform.oracle.special.numerics import (
    add_precision,
    get_exponent,
    get_precision,
    get_sqrt_pi,
    get_tolerance,
    sum_series,
)

_MAX_HALLEY_STEPS = 8
"""Each step triples the number of correct digits, and the first estimate has 15."""


def _evaluate_erfcx(x: Number) -> Evaluation:
    value = compute_erfcx(x)
    return Evaluation(value, 2 * x * x * value if x < 0 else value)


def _evaluate_erfcx_derivative(x: Number) -> Evaluation:
    with add_precision(2 * get_exponent(x) if x > 0 else 0):
        product = 2 * x * compute_erfcx(x)
        value = product - 2 / get_sqrt_pi()
    magnitude = abs(product) * (1 + min(x, 0) ** 2) + 1
    return evaluate_difference(value, magnitude, in_tail=x > TAIL_START)


erfcx: Function = define_function(_evaluate_erfcx, lambda y, x: _erfcx_derivative(x))
_erfcx_derivative: Function = define_function(
    _evaluate_erfcx_derivative, lambda y, x: 2 * (erfcx(x) + x * y)
)


def _compute_dawsn(x: Number) -> Number:
    squared = x * x
    if squared > 0.7 * get_precision() + 5:
        return sum_series(lambda k: (k - 0.5) / squared) / (2 * x)
    series = sum_series(lambda k: squared * (2 * k - 1) / (k * (2 * k + 1)))
    return x * gmpy2.exp(-squared) * series


def _evaluate_dawsn_derivative(x: Number) -> Evaluation:
    with add_precision(2 * get_exponent(x)):
        return evaluate_difference(1 - 2 * x * _compute_dawsn(x), ONE, in_tail=abs(x) > TAIL_START)


dawsn: Function = define_function(
    lambda x: Evaluation(_compute_dawsn(x)), lambda y, x: _dawsn_derivative(x)
)
_dawsn_derivative: Function = define_function(
    _evaluate_dawsn_derivative, lambda y, x: -2 * (dawsn(x) + x * y)
)


def _compute_density(x: Number) -> Number:
    return gmpy2.exp(-x * x / 2) / gmpy2.sqrt(2 * gmpy2.const_pi())


def _compute_mills_ratio(x: Number) -> Number:
    """Return Φ(−x) / φ(x)."""
    return compute_erfcx(x / gmpy2.sqrt(2)) * gmpy2.sqrt(gmpy2.const_pi() / 2)


def _evaluate_tail(x: Number) -> Evaluation:
    """Return Φ(−|x|)."""
    density = _compute_density(x)
    if not density:
        return Evaluation(ZERO)
    return Evaluation(density * _compute_mills_ratio(abs(x)), abs(x) * density)


def _evaluate_ndtr(x: Number) -> Evaluation:
    tail = _evaluate_tail(x)
    return tail if x < 0 else Evaluation(1 - tail.value)


def _evaluate_log_ndtr(x: Number) -> Evaluation:
    if x < 0:
        return Evaluation(gmpy2.log(compute_erfcx(-x / gmpy2.sqrt(2)) / 2) - x * x / 2)
    tail = _evaluate_tail(x)
    return Evaluation(gmpy2.log1p(-tail.value), tail.sensitivity)


def _evaluate_log_ndtr_derivative(x: Number) -> Evaluation:
    """Return φ(x) / Φ(x). Its textbook formula is exp(−x²/2 − log Φ(x)) / √(2π)."""
    value = 1 / _compute_mills_ratio(-x)
    magnitude = value * (1 + x * x / 2)
    return evaluate_difference(value, magnitude, in_tail=x < -TAIL_START)


def _get_sqrt_tau() -> Scalar:
    return make_constant(gmpy2.sqrt(2 * gmpy2.const_pi()))


def _differentiate_ndtr(y: Scalar, x: Scalar) -> Scalar:
    scaled = x * make_constant(gmpy2.rec_sqrt(2))  # libraries differentiate erf(x / √2)
    return exp(-(scaled * scaled)) / _get_sqrt_tau()


ndtr = define_function(_evaluate_ndtr, _differentiate_ndtr)
log_ndtr = define_function(_evaluate_log_ndtr, lambda y, x: _log_ndtr_derivative(x))
_log_ndtr_derivative: Function = define_function(
    _evaluate_log_ndtr_derivative, lambda y, x: -y * (x + y)
)


def _invert_erf(erf_value: Number, erfc_value: Number) -> Number:
    """Return the y ≥ 0 with these values of erf and erfc, by Halley's method on the smaller one."""
    if not (erf_value and erfc_value):
        return INFINITY if erf_value else ZERO
    if erf_value < 2**-20:
        y = erf_value * get_sqrt_pi() / 2
    else:
        probability = max(float(erfc_value / 2), math.ulp(0))
        y = -NormalDist().inv_cdf(probability) / gmpy2.sqrt(2)
    for _ in range(_MAX_HALLEY_STEPS):
        if erf_value < erfc_value:
            residual = (gmpy2.erf(y) - erf_value) * gmpy2.exp(y * y)
        else:
            residual = erfc_value * gmpy2.exp(y * y) - compute_erfcx(y)
        newton_step = residual * get_sqrt_pi() / 2
        y -= newton_step / (1 + y * newton_step)
        if abs(newton_step) ** 3 * (1 + y * y) < get_tolerance() * y:
            break
    return y


# 1 − |x| and p − 1/2 are exact wherever these two functions are ill-conditioned, so their bounds
# have no term for the condition number.


def _evaluate_erfinv(x: Number) -> Evaluation:
    if abs(x) > 1:
        return UNDEFINED
    return Evaluation(gmpy2.copy_sign(_invert_erf(abs(x), 1 - abs(x)), x))


def _evaluate_ndtri(p: Number) -> Evaluation:
    if not 0 <= p <= 1:
        return UNDEFINED
    magnitude = gmpy2.sqrt(2) * _invert_erf(abs(2 * p - 1), 2 * min(p, 1 - p))
    return Evaluation(-magnitude if p < 0.5 else magnitude)


erfinv = define_function(
    _evaluate_erfinv, lambda y, x: make_constant(get_sqrt_pi() / 2) * exp(y * y)
)
ndtri = define_function(_evaluate_ndtri, lambda y, p: _get_sqrt_tau() * exp(0.5 * y * y))
