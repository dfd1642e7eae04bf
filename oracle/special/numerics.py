"""Series and working precision, for the functions that MPFR lacks."""

from collections.abc import Callable
from itertools import count
from typing import Any

import gmpy2

from opconform.oracle.scalar.precision import ONE, Number

NOT_A_NUMBER = gmpy2.nan()


def get_precision() -> int:
    return int(gmpy2.get_context().precision)


def get_tolerance() -> Number:
    """Return the relative size of a term that is negligible at the context's precision."""
    return gmpy2.div_2exp(ONE, get_precision())


def add_precision(bit_count: float) -> Any:
    """Return a context manager that raises the precision by `bit_count`, if that is positive."""
    return gmpy2.context(precision=get_precision() + max(int(bit_count), 0))


def get_exponent(x: Number) -> int:
    """Return log₂|x| rounded up, or 0 for a zero, an infinity or a NaN."""
    return int(gmpy2.get_exp(x)) if gmpy2.is_regular(x) else 0


def get_sqrt_pi() -> Number:
    return gmpy2.sqrt(gmpy2.const_pi())


def sum_series(get_ratio: Callable[[int], Number]) -> Number:
    """Return 1 + t₁ + t₂ + …, where tₖ = tₖ₋₁ · `get_ratio(k)`.

    For an asymptotic series, the caller must ensure that some term is negligible.
    """
    result = term = ONE
    tolerance = get_tolerance()
    for index in count(1):
        term *= get_ratio(index)
        result += term
        if not abs(term) > tolerance * abs(result):
            break
    return result
