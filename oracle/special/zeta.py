"""The Hurwitz zeta function, and the polygamma functions, which are multiples of it."""

from functools import cache
from itertools import count
from math import factorial

import gmpy2
import mpmath
from gmpy2 import is_infinite, is_integer

from opconform.oracle.scalar.precision import INFINITY, ONE, ZERO, Number
from opconform.oracle.special.definition import (
    UNDEFINED,
    UNSIGNED_POLE,
    UNSPECIFIED,
    Evaluation,
    Function,
    define_function,
    define_numerical_partial,
)
from opconform.oracle.special.numerics import get_precision, get_tolerance


@cache
def _get_bernoulli_coefficient(index: int, precision: int) -> Number:
    """Return B₂ₖ / (2k)! for k = `index`."""
    numerator, denominator = mpmath.bernfrac(2 * index)
    return gmpy2.mpfr(gmpy2.mpq(numerator, denominator * factorial(2 * index)), precision)


def _sum_powers(s: Number, q: Number) -> Number:
    """Return Σ (q + k)⁻ˢ over k ≥ 0, for s > 1 and q > 0, by the Euler-Maclaurin formula.

    Where s is too large for that formula, the terms decay geometrically and are summed directly.
    """
    precision, tolerance, result = get_precision(), get_tolerance(), ZERO
    # For a small integer exponent, MPFR multiplies instead of taking a logarithm.
    exponent = -int(s) if is_integer(s) and s < 2**30 else -s
    min_start = precision / 7 + s / 2
    while q < min_start:
        term = q**exponent
        result += term
        if not term * (1 + q / (s - 1)) > tolerance * result:
            return result
        q += 1
    power = q**exponent
    result += power * (q / (s - 1) + 0.5)
    factor, q_squared = power * s / q, q * q
    for index in count(1):
        term = factor * _get_bernoulli_coefficient(index, precision)
        result += term
        if not abs(term) > tolerance * result:
            break
        factor *= (s + (2 * index - 1)) * (s + 2 * index) / q_squared
    return result


def _evaluate_at_negative_offset(s: Number, q: Number) -> Evaluation:
    """Return ζ(s, q) for q ≤ 0, where the terms are real only for an integer s."""
    if is_infinite(q) or is_infinite(s):
        return UNSPECIFIED
    is_even = is_integer(s / 2)
    if is_integer(q):
        return Evaluation(INFINITY) if is_even or not q else UNSIGNED_POLE
    if not is_integer(s):
        return UNDEFINED
    above, below = q - gmpy2.floor(q), gmpy2.ceil(q) - q
    positive_terms, reflected_terms = _sum_powers(s, above), _sum_powers(s, below)
    sign = 1 if is_even else -1
    value = positive_terms + sign * reflected_terms - sign * _sum_powers(s, 1 - q)
    if gmpy2.is_nan(value):
        return UNSPECIFIED  # both sums exceed MPFR's exponent range
    sensitivity = s * (positive_terms + reflected_terms) * max(-q / min(above, below), 1)
    return Evaluation(value, sensitivity)


def _evaluate_at_exact_exponent(s: Number, q: Number) -> Evaluation:
    """Return ζ(s, q) for s > 1, with only the sensitivity to q."""
    if q <= 0:
        return _evaluate_at_negative_offset(s, q)
    if is_infinite(s) or is_infinite(q):
        return Evaluation(ONE if q == 1 else ZERO if q > 1 else INFINITY)
    value = _sum_powers(s, q)
    return Evaluation(value, s * value)


def _evaluate_zeta(s: Number, q: Number) -> Evaluation:
    if s <= 1:  # the series diverges, and a library may or may not continue it analytically
        return Evaluation(INFINITY) if s == 1 else UNSPECIFIED
    evaluation = _evaluate_at_exact_exponent(s, q)
    if not (q > 0 and evaluation.sensitivity):
        return evaluation
    value, sensitivity, _ = evaluation
    return Evaluation(value, sensitivity * (1 + abs(gmpy2.log(q)) + 1 / (s - 1)))


zeta: Function = define_function(
    _evaluate_zeta,
    lambda y, s, q: define_numerical_partial(_evaluate_zeta, 0)(s, q),
    lambda y, s, q: -s * zeta(s + 1, q),
)


@cache
def get_polygamma(order: int) -> Function:
    """Return the derivative of digamma of `order` ≥ 1: (−1)ⁿ⁺¹ n! ζ(n + 1, x)."""

    def evaluate(x: Number) -> Evaluation:
        if not x and order % 2 == 0 and gmpy2.is_signed(x):
            return UNSIGNED_POLE
        evaluation = _evaluate_at_exact_exponent(ONE * (order + 1), x)
        if gmpy2.is_nan(evaluation.value):
            return evaluation
        scale = gmpy2.gamma(ONE * (order + 1))
        sign = 1 if order % 2 else -1
        return Evaluation(sign * scale * evaluation.value, scale * evaluation.sensitivity)

    return define_function(evaluate, lambda y, x: get_polygamma(order + 1)(x))
