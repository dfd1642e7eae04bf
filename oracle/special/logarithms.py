"""Products with logarithms, which are 0 where the factor is 0, and the logit."""

import gmpy2
from gmpy2 import is_infinite

from opconform.oracle.elementary import log, log1p
from opconform.oracle.scalar.bounded import Scalar, mark_gradient_unconstrained
from opconform.oracle.scalar.precision import INFINITY, ONE, ZERO, Number
from opconform.oracle.special.definition import UNSPECIFIED, Evaluation, define_function


def _multiply_logarithm(x: Scalar, y: Scalar, logarithm: Scalar) -> Scalar:
    if x or x.error or y.is_nan or (logarithm.is_finite and logarithm.error < INFINITY):
        return x * logarithm
    return mark_gradient_unconstrained([x, y], Scalar(ZERO))


def xlogy(x: Scalar, y: Scalar) -> Scalar:
    return _multiply_logarithm(x, y, log(y))


def xlog1py(x: Scalar, y: Scalar) -> Scalar:
    return _multiply_logarithm(x, y, log1p(y))


def _evaluate_rel_entr(x: Number, y: Number) -> Evaluation:
    if not (x > 0 and y > 0):
        return Evaluation(ZERO if not x and y >= 0 else INFINITY)
    if is_infinite(x) and is_infinite(y):
        return UNSPECIFIED
    return Evaluation(x * gmpy2.log(x / y), 2 * x)


def _differentiate_rel_entr_by_y(result: Scalar, x: Scalar, y: Scalar) -> Scalar:
    # At x = 0 the derivative for x is infinite, so there is no mixed second derivative.
    return -x / y if x else mark_gradient_unconstrained([x, y], Scalar(ZERO))


rel_entr = define_function(
    _evaluate_rel_entr, lambda _, x, y: log(x) - log(y) + 1, _differentiate_rel_entr_by_y
)

logit = define_function(
    # 1 − x is exact near 1, so only the root at 1/2 needs the condition number.
    lambda x: Evaluation(gmpy2.log(x) - gmpy2.log1p(-x), ONE),
    lambda y, x: 1 / (x * (1 - x)),
)
