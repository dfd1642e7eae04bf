"""Reductions that add, multiply or count."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated

from opconform.oracle.dtypes import ALL, FLOATING, NUMERIC, REAL, REAL_FLOATING
from opconform.oracle.elementary import sqrt
from opconform.oracle.errors import Invalid
from opconform.oracle.families.application import reduce_along
from opconform.oracle.families.declaration import layer, reduction
from opconform.oracle.folds import product, total, welford_mean
from opconform.oracle.functions import log_sum_exp, square
from opconform.oracle.registry import (
    COUPLED,
    NUMPY_AND_TORCH,
    TORCH,
    ArgumentKind,
    Choices,
    FormulaResult,
    Result,
)
from opconform.oracle.scalar.bounded import (
    ANY_NONFINITE,
    ANY_VALUE,
    INF,
    NAN,
    Scalar,
    mark_gradient_unconstrained,
    merge_error_bounds,
)
from opconform.oracle.scalar.subgradients import record_norm_subgradient
from opconform.oracle.tensors.array import Shape
from opconform.oracle.tensors.tensor import Tensor

_MIN_EXACT_MEAN_LENGTH = 1024
"""From this length, the rounding bound of a sum would hide an off-by-one element count."""

Correction = Annotated[float, Choices((0, 1, 2, 0.5, 1.0, 1.5, 5, -1))]


def _divide_by_length(xs: Sequence[Scalar]) -> list[Scalar]:
    quotients = {x: x / len(xs) for x in dict.fromkeys(xs)}
    return [quotients[x] for x in xs]


def drop_nans(xs: Sequence[Scalar]) -> list[Scalar]:
    """Return the elements that are not NaN."""
    nans = {x for x in set(xs) if x.is_nan}
    return [x for x in xs if x not in nans]


@reduction(NUMERIC, Result.WIDENED)
def sum_(xs: Sequence[Scalar]) -> Scalar:
    """Return the sum, which is 0 for no elements."""
    return total(xs)


@layer(NUMERIC, dialects=TORCH)
def sum_to(x: Tensor, *, shape: Annotated[Shape, COUPLED, ArgumentKind.SHAPE]) -> FormulaResult:
    """Return the sum over the axes along which `shape` broadcasts to that of x."""
    padded = (1,) * (len(x.shape) - len(shape)) + shape
    if len(shape) > len(x.shape) or any(
        n not in (1, m) for n, m in zip(padded, x.shape, strict=True)
    ):
        raise Invalid(f"shape={shape} does not broadcast to the shape of x {x.shape}")
    axes = [axis for axis, extent in enumerate(padded) if extent == 1]
    return FormulaResult([reduce_along(x, axes, total, shape)])


@reduction(NUMERIC, Result.WIDENED, domain="near one")
def prod(xs: Sequence[Scalar]) -> Scalar:
    """Return the product, which is 1 for no elements."""
    return product(xs)


@reduction(FLOATING, Result.FLOATING)
def mean(xs: Sequence[Scalar]) -> Scalar:
    """Return the arithmetic mean, which is NaN for no elements."""
    if not xs:
        return NAN
    summed, n = total(xs), len(xs)
    # Some libraries divide first to avoid overflow. Division by a power of two is exact.
    if n >= _MIN_EXACT_MEAN_LENGTH and n.bit_count() == 1 and not summed.error:
        return summed / n
    return merge_error_bounds(summed / n, total(_divide_by_length(xs)))


@reduction(REAL, Result.WIDENED, dialects=NUMPY_AND_TORCH, domain="with nan")
def nansum(xs: Sequence[Scalar]) -> Scalar:
    """Return the sum of the elements that are not NaN."""
    return total(drop_nans(xs))


@reduction(REAL_FLOATING, Result.FLOATING, dialects=NUMPY_AND_TORCH, domain="with nan")
def nanmean(xs: Sequence[Scalar]) -> Scalar:
    """Return the mean of the elements that are not NaN."""
    return mean(drop_nans(xs) or xs)


@reduction(REAL_FLOATING, Result.REAL)
def var(
    xs: Sequence[Scalar], *, correction: Correction = 0, clamps_divisor: bool = False
) -> Scalar:
    """Return Σ |x − mean|² / (N − correction).

    Without positive degrees of freedom the result is NaN or, where `clamps_divisor`, that of a
    division by zero.
    """
    degrees_of_freedom = len(xs) - correction
    if degrees_of_freedom <= 0 and not (clamps_divisor and xs):
        return mark_gradient_unconstrained(xs, NAN)
    center = total(xs) / len(xs)
    squares = total([square(x - center) for x in xs])
    if degrees_of_freedom <= 0:
        # Libraries add the variances of the two components, of which one may be 0 / 0.
        is_positive = (
            squares
            and squares.is_finite
            and not (squares.may_overflow or squares.may_be_zero or center.is_complex)
        )
        return mark_gradient_unconstrained(xs, INF if is_positive else ANY_NONFINITE)
    return squares / degrees_of_freedom if xs else ANY_VALUE


@reduction(REAL_FLOATING, Result.REAL)
def std(
    xs: Sequence[Scalar], *, correction: Correction = 0, clamps_divisor: bool = False
) -> Scalar:
    """Return the square root of the variance."""
    deviation = sqrt(var(xs, correction=correction, clamps_divisor=clamps_divisor))
    return (
        deviation
        if deviation
        else record_norm_subgradient(deviation, xs, max_slope=(len(xs) - correction) ** -0.5)
    )


@reduction(FLOATING, Result.REAL, Result.FLOATING, dialects=TORCH)
def var_mean(
    xs: Sequence[Scalar], *, correction: Correction = 0, clamps_divisor: bool = False
) -> tuple[Scalar, Scalar]:
    """Return the variance and the mean."""
    return var(xs, correction=correction, clamps_divisor=clamps_divisor), welford_mean(xs)


@reduction(FLOATING, Result.REAL, Result.FLOATING, dialects=TORCH)
def std_mean(
    xs: Sequence[Scalar], *, correction: Correction = 0, clamps_divisor: bool = False
) -> tuple[Scalar, Scalar]:
    """Return the standard deviation and the mean."""
    return std(xs, correction=correction, clamps_divisor=clamps_divisor), welford_mean(xs)


@reduction(FLOATING, Result.FLOATING, dialects=TORCH, periodic=True)
def logsumexp(xs: Sequence[Scalar]) -> Scalar:
    """Return log Σ exp x, without intermediate overflow."""
    return log_sum_exp(xs)


@reduction(ALL, Result.BOOL)
def all_(xs: Sequence[Scalar]) -> bool:
    """Return whether no element is zero."""
    return all(set(xs))


@reduction(ALL, Result.BOOL)
def any_(xs: Sequence[Scalar]) -> bool:
    """Return whether some element is not zero."""
    return any(set(xs))


@reduction(ALL, Result.INDEX, since="2024.12")
def count_nonzero(xs: Sequence[Scalar]) -> int:
    """Return the number of nonzero elements."""
    return sum(count for x, count in Counter(xs).items() if x)
