"""The exponential integrals and the dilogarithm."""

import gmpy2

from opconform.oracle.elementary import exp, log
from opconform.oracle.scalar.bounded import Scalar
from opconform.oracle.scalar.precision import Number
from opconform.oracle.special.definition import UNDEFINED, Evaluation, define_function


def _evaluate_expi(x: Number) -> Evaluation:
    return Evaluation(gmpy2.eint(x), gmpy2.exp(x))


def _evaluate_exp1(x: Number) -> Evaluation:
    return UNDEFINED if x < 0 else Evaluation(-gmpy2.eint(-x), gmpy2.exp(-x))


expi = define_function(_evaluate_expi, lambda y, x: exp(x) / x)
exp1 = define_function(_evaluate_exp1, lambda y, x: -exp(-x) / x)


def _evaluate_spence(x: Number) -> Evaluation:
    return UNDEFINED if x < 0 else Evaluation(gmpy2.li2(1 - x))


def _differentiate_spence(y: Scalar, x: Scalar) -> Scalar:
    # At the removable singularity, two Taylor terms give the first and second derivatives.
    return 0.5 * (x - 1) - 1 if x.value == 1 else log(x) / (1 - x)


spence = define_function(_evaluate_spence, _differentiate_spence)
