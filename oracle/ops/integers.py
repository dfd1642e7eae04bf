"""Divisors and multiples of integers, and scaling by powers of two."""

import math
from typing import Annotated

from gmpy2 import mul_2exp

from opconform.oracle.dtypes import INTEGER, REAL_FLOATING, DType, int32, int64
from opconform.oracle.families.declaration import elementwise
from opconform.oracle.registry import NUMPY_AND_TORCH, ArgumentKind, NonPromoted
from opconform.oracle.scalar.bounded import ANY_VALUE_OR_ERROR, Scalar
from opconform.oracle.scalar.precision import ONE

_MAX_EXPONENT = 4000
"""Beyond this exponent, every dtype has overflowed or underflowed."""


def require_in_range(n: int, dtype: DType) -> Scalar:
    """Return `n`, or an unspecified result if it overflows `dtype`."""
    return Scalar(n) if n <= dtype.max_value else ANY_VALUE_OR_ERROR


@elementwise(INTEGER, dialects=NUMPY_AND_TORCH, may_raise_per_element=True, call_count_factor=0.4)
def gcd(x1: Scalar, x2: Scalar, *, working: DType = int64) -> Scalar:
    """Return the nonnegative greatest common divisor, which is 0 for two zeros."""
    return require_in_range(math.gcd(x1.value, x2.value), working)


@elementwise(INTEGER, dialects=NUMPY_AND_TORCH, may_raise_per_element=True, call_count_factor=0.4)
def lcm(x1: Scalar, x2: Scalar, *, working: DType = int64) -> Scalar:
    """Return the nonnegative least common multiple."""
    return require_in_range(math.lcm(x1.value, x2.value), working)


@elementwise(REAL_FLOATING, dialects=NUMPY_AND_TORCH, correctly_rounded=True, call_count_factor=0.4)
def ldexp(
    x: Scalar, exponent: Annotated[Scalar, NonPromoted((int32, int64)), ArgumentKind.ARRAY]
) -> Scalar:
    """Return x · 2 ** exponent."""
    n = int(min(max(exponent.value, -_MAX_EXPONENT), _MAX_EXPONENT))
    return x * Scalar(mul_2exp(ONE, n) if n >= 0 else 1 / mul_2exp(ONE, -n))
