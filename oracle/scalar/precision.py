"""The working arithmetic of a correct implementation, which sets the size of each rounding."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, lru_cache
from math import frexp, inf
from typing import Any, TypeVar, cast

import gmpy2
from gmpy2 import mpfr

from opconform.oracle.dtypes import DType, float32
from opconform.oracle.traits import Traits

Number = Any
"""A Python int, an MPFR real or an MPC complex number."""

PRECISION = 128
"""The oracle's precision in bits. Above 2 · 53 + 2, double rounding of + − × ÷ √ is harmless."""

ZERO, ONE, INFINITY = mpfr(0), mpfr(1), mpfr("inf")


@dataclass(frozen=True, slots=True)
class Arithmetic:
    """The parameters of the error model for one working dtype."""

    is_integer: bool
    """Nothing is rounded, and the other fields are unused."""
    epsilon: Number
    """An upper bound on one ULP, relative to the value."""
    max_ulps: float
    """Caps each budget. A half-precision step is computed in float32, so its cap is 1 ULP."""
    underflow_error: Number
    """The absolute error of a result below `smallest_normal`."""
    smallest_normal: Number
    max_value: Number
    max_exact_integer: Number
    """Every integer up to this value is representable."""
    round: Callable[[Number], Number]
    accumulator: "Arithmetic | None" = None
    """The arithmetic of a sum's accumulator, if it is wider."""
    base2_softmax: bool = False
    """See `Traits.base2_softmax`."""
    unit_roundoff: Number = ZERO
    """Half of `epsilon`: the relative error of a correctly rounded step."""


def _get_float8_rounding_function(dtype: DType, mode: int) -> Callable[[Number], Number]:
    min_exponent = frexp(dtype.smallest_normal * dtype.epsilon)[1]
    context = gmpy2.context(
        precision=dtype.precision, emin=min_exponent, subnormalize=True, round=mode
    )

    def round_to_float8(value: Number) -> Number:
        rounded = context.plus(value)
        if abs(rounded) > dtype.max_value:
            return rounded * INFINITY if dtype.has_infinity else mpfr("nan")
        return rounded if rounded or dtype.has_negative_zero else ZERO

    return round_to_float8


@cache
def get_rounding_function(
    dtype: DType, mode: int = gmpy2.RoundToNearest
) -> Callable[[Number], Number]:
    """Return a function that rounds a real number to `dtype`, with subnormals and overflow."""
    if dtype.is_float8:
        return _get_float8_rounding_function(dtype, mode)
    context = gmpy2.context(
        precision=dtype.precision,
        emax=dtype.max_exponent,
        emin=4 - dtype.max_exponent - dtype.precision,
        subnormalize=True,
        round=mode,
    )
    return cast(Callable[[Number], Number], context.plus)


@cache
def get_arithmetic(dtype: DType, traits: Traits, *, rounds_once: bool = False) -> Arithmetic:
    """Return the arithmetic in which a backend with `traits` computes on `dtype`.

    With `rounds_once`, steps add no error: only the acceptance rounds the final result.
    """
    if not dtype.is_floating:
        return Arithmetic(True, ZERO, 0, ZERO, ZERO, INFINITY, INFINITY, lambda value: value)
    rounds_to_half = traits.accumulates_in_half or traits.rounds_steps_to_half
    working = float32 if dtype.is_float8 or (dtype.is_half and not rounds_to_half) else dtype
    has_wide_accumulator = working.is_half and not traits.accumulates_in_half
    epsilon = ZERO if rounds_once else mpfr(working.epsilon, 53)
    smallest_normal = mpfr(working.smallest_normal, 53)
    return Arithmetic(
        is_integer=False,
        epsilon=epsilon,
        unit_roundoff=epsilon / 2,
        max_ulps=1 if working.is_half else inf,
        underflow_error=smallest_normal if traits.may_flush(working) else smallest_normal * epsilon,
        smallest_normal=smallest_normal,
        max_value=mpfr(working.max_value, 53),
        max_exact_integer=mpfr(2**working.precision, 53),
        round=get_rounding_function(working),
        accumulator=get_arithmetic(float32, traits) if has_wide_accumulator else None,
        base2_softmax=traits.base2_softmax,
    )


_current: ContextVar[Arithmetic] = ContextVar("arithmetic")
get_current_arithmetic = _current.get

_cache_clearers: list[Callable[[], None]] = []
F = TypeVar("F", bound=Callable[..., Any])


def memoize(function: F) -> F:
    """Cache results by operand identity until the next `use_arithmetic`.

    This makes long inputs with few distinct values cheap.
    """
    cached = lru_cache(maxsize=2048, typed=True)(function)
    _cache_clearers.append(cached.cache_clear)
    return cast(F, cached)


@contextmanager
def use_arithmetic(arithmetic: Arithmetic) -> Iterator[None]:
    """Set the current arithmetic and the oracle's precision. Formulas run inside this block."""
    for clear_cache in _cache_clearers:
        clear_cache()
    token = _current.set(arithmetic)
    try:
        with gmpy2.context(precision=PRECISION):
            yield
    finally:
        _current.reset(token)
