"""Order statistics: medians, modes and quantiles."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated

from gmpy2 import ceil, floor, rint

from opconform.oracle.dtypes import REAL, REAL_FLOATING
from opconform.oracle.families.declaration import quantiles, reduction
from opconform.oracle.folds import sort_ascending
from opconform.oracle.functions import lerp
from opconform.oracle.ops.extremes import find_indices
from opconform.oracle.ops.sums import drop_nans, mean
from opconform.oracle.registry import (
    NUMPY_AND_TORCH,
    TORCH,
    VARIANT,
    ArgumentKind,
    Choices,
    NonPromoted,
    Result,
)
from opconform.oracle.scalar.bounded import (
    ANY_VALUE,
    NAN,
    Scalar,
    add_storage_error,
    mark_gradient_unconstrained,
    to_scalar,
)
from opconform.oracle.scalar.precision import Number
from opconform.oracle.tensors.tensor import OutputElement, one_of

Interpolation = Annotated[
    str, Choices(("linear", "lower", "higher", "nearest", "midpoint"), invalid=("cubic",))
]
QuantileLevel = Annotated[Scalar, NonPromoted(REAL_FLOATING), ArgumentKind.UNALIGNED]


def _get_nan_result(xs: Sequence[Scalar]) -> Scalar | None:
    """Return NaN with an unconstrained gradient if `xs` is empty or has a NaN, else None."""
    if xs and not any(x.is_nan for x in set(xs)):
        return None
    return mark_gradient_unconstrained(xs, NAN)


@reduction(REAL, Result.FLOATING, dialects=NUMPY_AND_TORCH)
def median(xs: Sequence[Scalar]) -> Scalar:
    """Return the middle element or the mean of the middle two, or NaN if any element is NaN."""
    if undefined := _get_nan_result(xs):
        return undefined
    middle = sort_ascending(xs)[(len(xs) - 1) // 2 : len(xs) // 2 + 1]
    return middle[0] if len(middle) == 1 else mean(middle)


@reduction(REAL, Result.FLOATING, dialects=NUMPY_AND_TORCH, domain="with nan")
def nanmedian(xs: Sequence[Scalar]) -> Scalar:
    """Return the median of the elements that are not NaN."""
    return median(drop_nans(xs))


@reduction(REAL, dialects=VARIANT)
def lower_median(xs: Sequence[Scalar], *, skips_nan: bool = False) -> Scalar:
    """Return the lower of the middle elements."""
    xs = (drop_nans(xs) or xs) if skips_nan else xs
    return _get_nan_result(xs) or sort_ascending(xs)[(len(xs) - 1) // 2]


@reduction(REAL, Result.SAME, Result.INDEX, needs_elements=True, dialects=VARIANT)
def lower_median_with_index(
    xs: Sequence[Scalar], *, skips_nan: bool = False
) -> tuple[Scalar, OutputElement]:
    """Return `lower_median`, and any index at which it occurs."""
    middle = lower_median(xs, skips_nan=skips_nan)
    return middle, one_of(find_indices(xs, [middle]))


@reduction(REAL, Result.SAME, Result.INDEX, needs_elements=True, dialects=TORCH)
def mode(xs: Sequence[Scalar]) -> tuple[OutputElement, OutputElement]:
    """Return a most frequent element, and one of its indices."""
    if _get_nan_result(xs):
        return mark_gradient_unconstrained(xs, ANY_VALUE), one_of(range(len(xs)))
    counts = Counter(x.value for x in xs)
    max_count = max(counts.values())
    modes = {
        x.value: x for x in sort_ascending([*dict.fromkeys(xs)]) if counts[x.value] == max_count
    }.values()
    indices = sorted(find_indices(xs, [*modes]), key=lambda index: xs[index].value)
    return one_of([*modes]), one_of(indices)


def _interpolate_at_rank(
    ordered: Sequence[Scalar], rank: Number, rank_error: Number, interpolation: str
) -> Scalar:
    """Return the value at the fractional index `rank` of the sorted elements."""
    below, above = ordered[int(floor(rank))], ordered[int(ceil(rank))]
    if interpolation == "nearest":
        return ordered[int(rint(rank))]
    if interpolation == "lower" or floor(rank) == rank:
        return below
    if interpolation == "higher":
        return above
    if interpolation == "midpoint":
        return lerp(below, above, to_scalar(0.5))
    return lerp(below, above, Scalar(rank - floor(rank), rank_error))


@quantiles(REAL_FLOATING, Result.FLOATING, needs_elements=True, dialects=NUMPY_AND_TORCH)
def quantile(
    xs: Sequence[Scalar], q: QuantileLevel, *, interpolation: Interpolation = "linear"
) -> OutputElement:
    """Return the element at rank q · (N − 1) in sorted order, interpolating between ranks."""
    if undefined := _get_nan_result(xs):
        return undefined
    ordered, last = sort_ascending(xs), len(xs) - 1
    rank = add_storage_error(q) * last
    # Rounding may move the rank onto or past a multiple of 1/2, where the result jumps.
    low, high = max(rank.value - rank.error, 0), min(rank.value + rank.error, last)
    jump_ranks = [half / 2 for half in range(int(ceil(2 * low)), int(floor(2 * high)) + 1)]
    ranks = dict.fromkeys([rank.value, low, high, *jump_ranks] if jump_ranks else [rank.value])
    return one_of([_interpolate_at_rank(ordered, r, rank.error, interpolation) for r in ranks])


@quantiles(REAL_FLOATING, Result.FLOATING, dialects=NUMPY_AND_TORCH, domain="with nan")
def nanquantile(
    xs: Sequence[Scalar], q: QuantileLevel, *, interpolation: Interpolation = "linear"
) -> OutputElement:
    """Return the quantile of the elements that are not NaN."""
    return quantile(drop_nans(xs) or xs, q, interpolation=interpolation)
