"""The Bessel functions of orders 0 and 1, and the cardinal sine."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from itertools import count
from math import factorial

import gmpy2
from gmpy2 import is_infinite

from opconform.oracle.scalar.bounded import (
    ANY_VALUE,
    Scalar,
    make_subgradient_interval,
    to_scalar,
)
from opconform.oracle.scalar.precision import INFINITY, ONE, ZERO, Number, get_current_arithmetic
from opconform.oracle.special.definition import (
    TAIL_START,
    UNDEFINED,
    Evaluation,
    Function,
    define_function,
    evaluate_difference,
    make_constant,
)
from opconform.oracle.special.numerics import (
    add_precision,
    get_exponent,
    get_precision,
    get_tolerance,
    sum_series,
)


def _is_asymptotic(x: Number) -> bool:
    """Return whether Hankel's expansion, whose smallest term is about e⁻²ˣ, is accurate at x."""
    return bool(x > 0.35 * get_precision() + 4)


def _sum_hankel_series(order: int, x: Number) -> Number:
    """Return the series of DLMF 10.40.2. That of 10.40.1 is its value at −x."""
    return sum_series(lambda k: (4 * order**2 - (2 * k - 1) ** 2) / (8 * k * x))


def _sum_power_series(order: int, x: Number) -> Number:
    """Return Iₙ(x) by DLMF 10.25.2."""
    quarter_square = x * x / 4
    series = sum_series(lambda k: quarter_square / (k * (k + order)))
    return (x / 2) ** order / factorial(order) * series


@lru_cache(maxsize=4096)
def _compute_scaled_i_of_magnitude(order: int, x: Number, precision: int) -> Number:
    """The cache serves both signs of x. `precision` is the context's, and is part of the key."""
    if _is_asymptotic(x):
        return _sum_hankel_series(order, -x) / gmpy2.sqrt(2 * gmpy2.const_pi() * x)
    return gmpy2.exp(-x) * _sum_power_series(order, x)


def _compute_scaled_i(order: int, x: Number) -> Number:
    """Return exp(−|x|) Iₙ(x)."""
    value = _compute_scaled_i_of_magnitude(order, abs(x), get_precision())
    return -value if x < 0 and order % 2 else value


@cache
def get_modified_bessel_i(order: int) -> Function:
    """Return Iₙ for n = `order`. Its derivative is (Iₙ₋₁ + Iₙ₊₁) / 2, where I₋₁ = I₁."""

    def evaluate(x: Number) -> Evaluation:
        if is_infinite(x):
            return Evaluation(x if order % 2 else INFINITY)
        value = _compute_scaled_i(order, x) * gmpy2.exp(abs(x))
        return Evaluation(value, abs(value) * (abs(x) + order))

    def differentiate(y: Scalar, x: Scalar) -> Scalar:
        above = get_modified_bessel_i(order + 1)(x)
        return 0.5 * get_modified_bessel_i(order - 1)(x) + 0.5 * above if order else above

    return define_function(evaluate, differentiate)


def _evaluate_scaled_i_derivative(order: int, x: Number) -> Evaluation:
    with add_precision(get_exponent(x)):
        scaled = [_compute_scaled_i(n, x) for n in range(order + 2)]
        growth = (scaled[0] + scaled[2]) / 2 if order else scaled[1]
        value = growth - gmpy2.sign(x) * scaled[order]
    return evaluate_difference(value, 2 * scaled[0], in_tail=abs(x) > TAIL_START)


def _get_sign(x: Scalar) -> int:
    return 1 if x.value > 0 else -1


def _differentiate_i1e_twice(slope: Scalar, x: Scalar) -> Scalar:
    if not x:
        return ANY_VALUE  # i1e(x) is x/2 − x|x|/2 + O(x³)
    return _i0e_derivative(x) - slope * (_get_sign(x) + 1 / x) + i1e(x) / (x * x)


i0e: Function = define_function(
    lambda x: Evaluation(_compute_scaled_i(0, x)),
    lambda y, x: _i0e_derivative(x) if x else make_subgradient_interval(-1, 0, 1),
)
i1e: Function = define_function(
    lambda x: Evaluation(_compute_scaled_i(1, x)), lambda y, x: _i1e_derivative(x)
)
_i0e_derivative: Function = define_function(
    partial(_evaluate_scaled_i_derivative, 0), lambda y, x: _i1e_derivative(x) - _get_sign(x) * y
)
_i1e_derivative: Function = define_function(
    partial(_evaluate_scaled_i_derivative, 1), _differentiate_i1e_twice
)


def _sum_k0_series(x: Number) -> Number:
    """Return K₀(x) by DLMF 10.31.2. Its terms cancel by a factor of about e²ˣ."""
    quarter_square, tolerance = x * x / 4, get_tolerance()
    term, weight = ONE, -gmpy2.log(x / 2) - gmpy2.const_euler()
    result, i0_value = weight, ONE
    for index in count(1):
        term *= quarter_square / (index * index)
        weight += ONE / index
        result += term * weight
        i0_value += term
        if term < tolerance * i0_value:
            break
    return result


def _compute_scaled_k(order: int, x: Number) -> Number:
    """Return exp(x) Kₙ(x), for x > 0 and an `order` of 0 or 1."""
    if _is_asymptotic(x):
        return _sum_hankel_series(order, x) * gmpy2.sqrt(gmpy2.const_pi() / (2 * x))
    with add_precision(3 * x):
        value = _sum_k0_series(x)
    if order:  # the Wronskian is I₀ K₁ + I₁ K₀ = 1 / x
        value = (1 / x - _sum_power_series(1, x) * value) / _sum_power_series(0, x)
    return value * gmpy2.exp(x)


def _evaluate_k(order: int, x: Number, *, scaled: bool) -> Evaluation:
    if x <= 0:
        return UNDEFINED if x else Evaluation(INFINITY)
    value = _compute_scaled_k(order, x) * (1 if scaled else gmpy2.exp(-x))
    return Evaluation(value, value * x if value and not scaled else ZERO)


k0: Function = define_function(partial(_evaluate_k, 0, scaled=False), lambda y, x: -k1(x))
k1: Function = define_function(partial(_evaluate_k, 1, scaled=False), lambda y, x: -k0(x) - y / x)
k0e: Function = define_function(partial(_evaluate_k, 0, scaled=True), lambda y, x: y - k1e(x))
k1e: Function = define_function(
    partial(_evaluate_k, 1, scaled=True), lambda y, x: y - k0e(x) - y / x
)


def _get_phase_sensitivity(angle: Number, amplitude: Number) -> Number:
    """Return the sensitivity of an oscillation, whose error cannot exceed a few amplitudes."""
    return amplitude * min(abs(angle), 1 / get_current_arithmetic().epsilon)


def _evaluate_oscillation(function: Callable[[Number], Number], x: Number) -> Evaluation:
    value = function(x)
    if abs(x) < 0.5:  # below the first positive root of each function
        return Evaluation(value)
    return Evaluation(value, _get_phase_sensitivity(x, gmpy2.rec_sqrt(abs(x))))


j0: Function = define_function(partial(_evaluate_oscillation, gmpy2.j0), lambda y, x: -j1(x))
j1: Function = define_function(
    partial(_evaluate_oscillation, gmpy2.j1), lambda y, x: j0(x) - y / x if x else to_scalar(0.5)
)
y0: Function = define_function(partial(_evaluate_oscillation, gmpy2.y0), lambda y, x: -y1(x))
y1: Function = define_function(partial(_evaluate_oscillation, gmpy2.y1), lambda y, x: y0(x) - y / x)


def _compute_half_turn_sine(x: Number) -> Number:
    """Return sin(πx). The reduction is exact, so the result is 0 at every integer."""
    nearest = gmpy2.rint(x)
    value = gmpy2.sin(gmpy2.const_pi() * (x - nearest))
    return value if gmpy2.is_integer(nearest / 2) else -value


def _evaluate_sinc(x: Number) -> Evaluation:
    if is_infinite(x) or not x:
        return Evaluation(ZERO if x else ONE)
    angle = gmpy2.const_pi() * x
    sensitivity = _get_phase_sensitivity(angle, 1 / abs(angle))
    return Evaluation(_compute_half_turn_sine(x) / angle, sensitivity)


def _evaluate_sinc_derivative(x: Number) -> Evaluation:
    if not x:
        return Evaluation(ZERO)
    with add_precision(-2 * get_exponent(x)):
        cosine = _compute_half_turn_sine(gmpy2.fmod(x, 2) + 0.5)
        value = (cosine - _evaluate_sinc(x).value) / x
    magnitude = 2 / abs(x) + _get_phase_sensitivity(x, 1 / abs(x))
    return evaluate_difference(value, magnitude, in_tail=abs(x) < 1 / TAIL_START)


def _differentiate_sinc_twice(slope: Scalar, x: Scalar) -> Scalar:
    pi_squared = make_constant(gmpy2.const_pi() ** 2)
    return -pi_squared * sinc(x) - 2 * slope / x if x else -pi_squared / 3


sinc: Function = define_function(_evaluate_sinc, lambda y, x: _sinc_derivative(x))
_sinc_derivative: Function = define_function(_evaluate_sinc_derivative, _differentiate_sinc_twice)
