"""Conversion to float8, whose formats differ from IEEE 754 in overflow and in the sign of zero."""

from dataclasses import dataclass

from gmpy2 import is_finite, is_nan, sign

from opconform.oracle.dtypes import DType, DTypes, float32
from opconform.oracle.scalar.bounded import Scalar
from opconform.oracle.scalar.precision import ONE, Number, get_rounding_function
from opconform.oracle.tensors.tensor import OneOf, OutputElement, one_of


@dataclass(frozen=True)
class CastRule:
    """How a library converts to float8.

    By default it rounds once, to nearest even. Overflow gives an infinity, or NaN in a format
    that has none.
    """

    saturating_dtypes: DTypes = ()
    """The formats in which overflow, and an infinite input, give the largest finite value."""
    may_round_twice: bool = False
    """A value may be rounded to float32 first."""


DEFAULT_CAST_RULE = CastRule()


def _saturate(value: Number, target: DType) -> Scalar:
    return Scalar(ONE * sign(value) * target.max_value)


def cast_to_float8(
    value: Number, target: DType, rule: CastRule, *, may_flush: bool
) -> OutputElement:
    """Return the allowed results of casting the exact real number `value` to `target`."""
    round_to_target, exact = get_rounding_function(target), ONE * value
    if is_nan(exact):
        return Scalar(exact)
    results = [round_to_target(exact)]
    if rule.may_round_twice:
        rounded_twice = round_to_target(get_rounding_function(float32)(exact))
        if rounded_twice != results[0] and (is_finite(rounded_twice) or is_finite(results[0])):
            results.append(rounded_twice)
    if may_flush:
        results.append(round_to_target(exact * 0))
    saturates = target in rule.saturating_dtypes
    return one_of(
        [_saturate(exact, target) if saturates and not is_finite(y) else Scalar(y) for y in results]
    )


def store_in_float8(y: Scalar, target: DType, *, must_saturate: bool) -> OutputElement:
    """Return the allowed results of storing the computed number `y` in `target`.

    Unless `must_saturate`, overflow may saturate or not: that varies among a library's kernels.
    """
    round_to_target, limit = get_rounding_function(target), ONE * target.max_value
    if y.is_nan or abs(y.value) + y.error <= limit:
        return y
    low, high = (min(max(y.value + error, -limit), limit) for error in (-y.error, y.error))
    saturated = Scalar((low + high) / 2, (high - low) / 2)
    extremes = [round_to_target(y.value + error) for error in (-y.error, y.error)]
    overflows = [Scalar(extreme) for extreme in extremes if not is_finite(extreme)]
    return saturated if must_saturate or not overflows else OneOf([saturated, *overflows])
