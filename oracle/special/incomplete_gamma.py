"""The regularized incomplete gamma functions P(a, x) and Q(a, x) = 1 − P(a, x)."""

from itertools import count

import gmpy2
from gmpy2 import is_infinite

from opconform.oracle.elementary import exp
from opconform.oracle.scalar.bounded import Scalar
from opconform.oracle.scalar.precision import ONE, ZERO, Number
from opconform.oracle.special.definition import (
    UNDEFINED,
    UNSPECIFIED,
    Evaluation,
    define_function,
    define_numerical_partial,
)
from opconform.oracle.special.gamma import compute_lgamma, lgamma
from opconform.oracle.special.logarithms import xlogy
from opconform.oracle.special.numerics import (
    add_precision,
    get_exponent,
    get_sqrt_pi,
    get_tolerance,
    sum_series,
)

MIN_FRACTION_OPERAND = 16
"""Below this x, the continued fraction converges slowly."""
_MIN_UNIFORM_SHAPE = 20_000.123
"""From this a, three terms of the uniform expansion have an error below 2⁻⁵⁸.

Near x = a the series takes about 13 √a terms. No central difference straddles this odd value.
"""


def evaluate_upper_fraction(a: Number, x: Number) -> Number:
    """Return eˣ x⁻ᵃ Γ(a, x) for x > a, by Legendre's continued fraction and Lentz's method."""
    tolerance, denominator = 16 * get_tolerance(), x + 1 - a
    forward, backward = gmpy2.inf(), 1 / denominator
    result = backward
    for index in count(1):
        numerator = index * (a - index)
        denominator += 2
        backward = 1 / (denominator + numerator * backward)
        forward = denominator + numerator / forward
        ratio = forward * backward
        result *= ratio
        if not abs(ratio - 1) > tolerance:
            break
    return result


def compute_erfcx(x: Number) -> Number:
    """Return exp(x²) erfc(x). MPFR's erfc is slow from about 5, and underflows for large x."""
    if x == gmpy2.inf():
        return ZERO
    if x < 0 or x * x < MIN_FRACTION_OPERAND:
        return gmpy2.exp(x * x) * gmpy2.erfc(x)
    return x * evaluate_upper_fraction(ONE / 2, x * x) / get_sqrt_pi()


def _expand_uniformly(a: Number, x: Number) -> tuple[Number, Number]:
    """Return the tail beyond x and x · density, by Temme's expansion for large a (DLMF 8.12)."""
    with add_precision(-7 * get_exponent((x - a) / a)):
        mu = (x - a) / a
        eta = gmpy2.copy_sign(gmpy2.sqrt(2 * (mu - gmpy2.log1p(mu))), mu)
        c0, c1, c2 = -ONE / 3, -ONE / 540, ONE * 25 / 6048
        if mu:
            c0 = 1 / mu - 1 / eta
            c1 = 1 / eta**3 - 1 / mu**3 - 1 / mu**2 - 1 / (12 * mu)
            c2 = 3 / mu**5 - 3 / eta**5 + 5 / mu**4 + 25 / (12 * mu**3)
            c2 += 1 / (12 * mu**2) + 1 / (288 * mu)
    z = abs(eta) * gmpy2.sqrt(a / 2)
    gaussian, normalizer = gmpy2.exp(-z * z), gmpy2.sqrt(2 * gmpy2.const_pi() * a)
    correction = (c0 + (c1 + c2 / a) / a) / normalizer
    tail = gaussian * (compute_erfcx(z) / 2 + (correction if x >= a else -correction))
    return tail, a * gaussian / normalizer


def _compute_tails(a: Number, x: Number) -> tuple[Number, Number, Number]:
    """Return P, Q and x · ∂P/∂x, each to full relative accuracy, for finite positive operands."""
    if a > _MIN_UNIFORM_SHAPE and abs(x - a) < a / 2:
        tail, weight = _expand_uniformly(a, x)
        return (1 - tail, tail, weight) if x >= a else (tail, 1 - tail, weight)
    if a < get_tolerance():
        upper = -a * gmpy2.eint(-x)
        return 1 - upper, upper, a * gmpy2.exp(-x)
    uses_series = x < max(a + 1, MIN_FRACTION_OPERAND)
    # Q may be as small as a · e⁻ˣ / x where it is computed as 1 − P.
    with add_precision(2 * MIN_FRACTION_OPERAND - min(get_exponent(a), 0) if uses_series else 0):
        weight = gmpy2.exp(a * gmpy2.log(x) - x - compute_lgamma(a))
        if uses_series:
            lower = weight / a * sum_series(lambda k: x / (a + k))
            return lower, 1 - lower, weight
    upper = weight * evaluate_upper_fraction(a, x)
    return 1 - upper, upper, weight


def _evaluate_tails(a: Number, x: Number) -> tuple[Evaluation, Evaluation]:
    if a < 0 or x < 0 or not (a or x):
        return UNDEFINED, UNDEFINED
    if is_infinite(a) and is_infinite(x):
        return UNSPECIFIED, UNSPECIFIED
    if not (a and x) or is_infinite(a) or is_infinite(x):
        return Evaluation(ONE * (x > a)), Evaluation(ONE * (x < a))
    lower, upper, weight = _compute_tails(a, x)
    # The second and third terms estimate a · |∂P/∂a|.
    sensitivity = 2 * weight + min(lower, upper) * a * abs(gmpy2.log(x / (a + 1)))
    return Evaluation(lower, sensitivity), Evaluation(upper, sensitivity)


def _evaluate_lower(a: Number, x: Number) -> Evaluation:
    return _evaluate_tails(a, x)[0]


def _evaluate_upper(a: Number, x: Number) -> Evaluation:
    return _evaluate_tails(a, x)[1]


def _differentiate_by_shape(is_lower_smaller: bool, a: Scalar, x: Scalar) -> Scalar:
    """Return ∂P/∂a from the smaller of P and Q, whose differences do not cancel."""
    if is_lower_smaller:
        return define_numerical_partial(_evaluate_lower, 0)(a, x)
    return -define_numerical_partial(_evaluate_upper, 0)(a, x)


def _compute_density(a: Scalar, x: Scalar) -> Scalar:
    return exp(xlogy(a - 1, x) - x - lgamma(a))


gammainc = define_function(
    _evaluate_lower,
    lambda y, a, x: _differentiate_by_shape(y.value < 0.5, a, x),
    lambda y, a, x: _compute_density(a, x),
)
gammaincc = define_function(
    _evaluate_upper,
    lambda y, a, x: -_differentiate_by_shape(y.value > 0.5, a, x),
    lambda y, a, x: -_compute_density(a, x),
)
