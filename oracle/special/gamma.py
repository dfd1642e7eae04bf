"""The gamma and beta functions, their logarithms, and digamma."""

import gmpy2
from gmpy2 import is_finite, is_infinite, is_integer

from opconform.oracle.elementary import ExactFunction, apply_real_function
from opconform.oracle.scalar.bounded import ANY_VALUE, Scalar, add_rounding_error, primitive
from opconform.oracle.scalar.precision import INFINITY, ONE, ZERO, Number, get_current_arithmetic
from opconform.oracle.special.definition import (
    OPERAND_ULPS,
    RESULT_ULPS,
    UNSIGNED_POLE,
    UNSPECIFIED,
    Evaluation,
    define_function,
)
from opconform.oracle.special.numerics import add_precision, get_exponent, get_precision
from opconform.oracle.special.zeta import get_polygamma


def compute_lgamma(x: Number) -> Number:
    return gmpy2.lgamma(x)[0]


def _is_pole(x: Number) -> bool:
    return bool(x <= 0 and is_integer(x))


def _apply_with_reflection(function: ExactFunction, x: Scalar) -> Scalar:
    """Return lgamma or digamma of `x` with an error bound.

    For x < 0 each term of the reflection formula has a budget, because they cancel near the roots.
    """
    y = apply_real_function(function, x, RESULT_ULPS)
    if not (x.value < 0 and x.is_finite and y.is_finite):
        return y
    magnitude = abs(function(1 - x.value)) + 1
    return add_rounding_error(
        y.value, y.error + RESULT_ULPS * get_current_arithmetic().epsilon * magnitude, 0
    )


@primitive(lambda g, y, x: [g * get_polygamma(1)(x) if x.is_finite else ANY_VALUE])
def digamma(x: Scalar) -> Scalar:
    y = _apply_with_reflection(gmpy2.digamma, x)
    if x.value < 0 and not y.is_finite:  # a pole, whose one-sided limits have opposite signs
        return Scalar(y.value, y.error, may_be_nonfinite=True)
    # The recurrence suffers cancellation near the positive root, so the bound is absolute.
    ulps = RESULT_ULPS * ONE
    if x.value < 0:
        # The reflection formula rounds the angle of π / tan(π · frac x), as ATen's does.
        fraction = gmpy2.frac(x.value)
        ulps -= fraction * (gmpy2.const_pi() / gmpy2.sin(gmpy2.const_pi() * fraction)) ** 2
    return add_rounding_error(
        y.value, y.error + ulps * get_current_arithmetic().epsilon, 0, y.may_be_nonfinite
    )


@primitive(lambda g, y, x: [g * digamma(x)])
def lgamma(x: Scalar) -> Scalar:
    return _apply_with_reflection(compute_lgamma, x)


def _estimate_condition_number(x: Number) -> Number:
    """Return about |x · ψ(x)|, the condition number of Γ, for a finite x that is not a pole."""
    estimate = 1 + abs(x) * gmpy2.log1p(abs(x))
    return estimate + abs(x / (x - gmpy2.rint(x))) if x < 0 else estimate


def _evaluate_gamma(x: Number) -> Evaluation:
    if x < 0 and (is_infinite(x) or is_integer(x)):
        return UNSIGNED_POLE
    value = gmpy2.gamma(x)
    return Evaluation(value, abs(value) * _estimate_condition_number(x))


gamma = define_function(_evaluate_gamma, lambda y, x: y * digamma(x))


def _compute_log_beta(small: Number, large: Number) -> Number:
    """Return log |B|, for |`small`| ≤ |`large`|, neither of which is a pole."""
    exponent_gap = get_exponent(large) - get_exponent(small)
    if exponent_gap > get_precision():
        return compute_lgamma(small) - small * gmpy2.digamma(large)
    with add_precision(exponent_gap):
        return compute_lgamma(small) + compute_lgamma(large) - compute_lgamma(small + large)


def _evaluate_betaln(a: Number, b: Number) -> Evaluation:
    small, large = sorted((a, b), key=lambda x: (abs(x), -x))
    if is_infinite(large):
        if min(a, b) == -INFINITY or _is_pole(small):
            return UNSPECIFIED
        return Evaluation(-INFINITY if small > 0 else INFINITY)
    if _is_pole(a) and _is_pole(b):
        return UNSIGNED_POLE  # the limit depends on the direction
    if _is_pole(a) or _is_pole(b):
        if not (small > 0 and is_integer(small) and large < 0):
            return Evaluation(INFINITY)
        # The poles of Γ(large) and Γ(a + b) cancel: |B(−n, m)| = B(n − m + 1, m).
        return _evaluate_betaln(1 - (large + small), small)
    with add_precision(abs(get_exponent(a) - get_exponent(b))):
        total = a + b
    if _is_pole(total):
        return Evaluation(-INFINITY)
    # The constant is the budget of a relative error in B, which is an absolute one in log B.
    sensitivity = RESULT_ULPS / OPERAND_ULPS + sum(
        abs(x) * gmpy2.log1p(abs(y / x)) for x, y in ((a, b), (b, a))
    )
    if min(a, b) < 0:
        sensitivity += sum(map(_estimate_condition_number, (a, b, total)))
        if total < 0.5:  # a + b may be much closer to a pole than its magnitude suggests
            sensitivity += abs(large / (total - gmpy2.rint(total)))
    return Evaluation(_compute_log_beta(small, large), sensitivity)


def _get_gamma_sign(x: Number) -> int:
    return 1 if x > 0 or is_integer(gmpy2.floor(x) / 2) else -1


def _evaluate_beta(a: Number, b: Number) -> Evaluation:
    logarithm = _evaluate_betaln(a, b)
    if logarithm is UNSPECIFIED or logarithm is UNSIGNED_POLE:
        return logarithm
    if logarithm.value == INFINITY:
        return UNSIGNED_POLE
    magnitude = gmpy2.exp(logarithm.value)
    if _is_pole(min(a, b)):
        sign = 1 if is_integer(max(a, b) / 2) else -1
    else:
        sign = _get_gamma_sign(a) * _get_gamma_sign(b) * _get_gamma_sign(a + b)
    sensitivity = magnitude * logarithm.sensitivity if is_finite(magnitude) else ZERO
    return Evaluation(sign * magnitude, sensitivity)


def _differentiate_betaln(x: Scalar, other: Scalar) -> Scalar:
    return digamma(x) - digamma(x + other)


betaln = define_function(
    _evaluate_betaln,
    lambda y, a, b: _differentiate_betaln(a, b),
    lambda y, a, b: _differentiate_betaln(b, a),
)
beta = define_function(
    _evaluate_beta,
    lambda y, a, b: y * _differentiate_betaln(a, b),
    lambda y, a, b: y * _differentiate_betaln(b, a),
)
