"""Histograms."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import chain, pairwise, product
from math import isfinite, prod
from typing import Annotated, Any

from gmpy2 import log2, rint_floor

from opconform.oracle import folds
from opconform.oracle.dtypes import INTEGER, REAL_FLOATING
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.families.declaration import histogram_op
from opconform.oracle.folds import reduce_max, reduce_min, total
from opconform.oracle.functions import make_evenly_spaced
from opconform.oracle.registry import (
    COUPLED,
    NUMPY_AND_TORCH,
    TORCH,
    ArgumentKind,
    Choices,
    Flag,
    FormulaResult,
    Result,
)
from opconform.oracle.scalar.bounded import Scalar, to_scalar
from opconform.oracle.scalar.precision import ONE
from opconform.oracle.tensors.array import Array
from opconform.oracle.tensors.tensor import OneOf, OutputTensor, Tensor

Weights = Annotated[Tensor | None, COUPLED, ArgumentKind.ARRAY]
Range = tuple[float, float]
Bins = int | Tensor

MAX_BIN_COUNT = 2**20


def _get_weights(weights: Tensor | None, shape: tuple[int, ...]) -> list[Scalar]:
    """Return the weight of each element of `shape`, which is 1 by default."""
    if weights is None:
        return [to_scalar(1)] * prod(shape)
    if weights.shape != shape:
        raise Invalid(f"weights must have shape {shape}, got {weights.shape}")
    return weights.to_list()


@histogram_op(INTEGER, Result.INDEX, dialects=NUMPY_AND_TORCH, differentiable=False)
def bincount(
    x: Tensor,
    *,
    weights: Weights = None,
    minlength: Annotated[int, Choices((0, 1, 4, 9, 300), invalid=(-1,))] = 0,
) -> FormulaResult:
    """Return the count, or the total weight, of each nonnegative integer."""
    bins = [int(element.value) for element in x.to_list()]
    if len(x.shape) != 1 or min(bins, default=0) < 0:
        raise Invalid(
            f"x must be 1-d and nonnegative, got shape {x.shape} and minimum {min(bins, default=0)}"
        )
    length = max(minlength, max(bins, default=-1) + 1)
    if length > MAX_BIN_COUNT:
        raise Unspecified(f"the oracle supports at most {MAX_BIN_COUNT} bins, got {length}")
    members: dict[int, list[Scalar]] = {}
    for bin_index, weight in zip(bins, _get_weights(weights, x.shape), strict=True):
        members.setdefault(bin_index, []).append(weight)
    totals = [
        total(members[bin_index]) if bin_index in members else 0 for bin_index in range(length)
    ]
    return FormulaResult([OutputTensor((length,), totals)])


def _compute_edges(xs: Sequence[Scalar], bins: Bins, value_range: Range | None) -> list[Scalar]:
    """Return the bin edges along one axis: `bins` itself, or that many equal-width bins."""
    if isinstance(bins, Tensor):
        if len(bins.shape) != 1:
            raise Invalid(f"bins must be 1-d, got shape {bins.shape}")
        if len(bins.codes) < 2 or not _is_increasing(bins.to_list()):
            raise Unspecified(
                "bins must be at least 2 increasing edges, got "
                f"{[float(edge.value) for edge in bins.to_list()]}"
            )
        return bins.to_list()
    if bins < 1:
        raise Invalid(f"bins must be positive, got {bins}")
    if value_range:
        low, high = to_scalar(value_range[0]), to_scalar(value_range[1])
    else:
        low, high = (reduce_min(xs), reduce_max(xs)) if xs else (to_scalar(0), to_scalar(1))
    if not (low.is_finite and high.is_finite and low.value <= high.value):
        raise Invalid(f"range must be finite and ordered, got ({low.value}, {high.value})")
    if low.value == high.value:
        low, high = low - 0.5, high + 0.5
    edges = make_evenly_spaced(low, high, bins)
    if (high - low).may_overflow or not _is_increasing(edges):
        raise Unspecified(
            f"range ({low.value}, {high.value}) is too wide or too narrow for {bins} bins in this "
            "dtype"
        )
    return edges


def _is_increasing(edges: Sequence[Scalar]) -> bool:
    """Return whether `edges` strictly increase, for any rounding within their error bounds."""
    return all(a.value + a.error < b.value - b.error for a, b in pairwise(edges))


def _count_samples(
    samples: Counter[tuple[Scalar, ...]], edges: Sequence[Sequence[Scalar]], density: bool
) -> OutputTensor:
    """Return the count or density of each bin. A sample is its coordinates, then its weight.

    A bin includes its left edge, and the last bin also its right edge.
    """
    limits = [[edge.value for edge in axis] for axis in edges]
    shape = tuple(len(axis) - 1 for axis in edges)
    members: dict[tuple[int, ...], list[Scalar]] = {
        bin_index: [] for bin_index in product(*map(range, shape))
    }
    for (*point, weight), multiplicity in samples.items():
        coordinates = list(zip((x.value for x in point), limits, strict=True))
        if all(axis[0] <= x <= axis[-1] for x, axis in coordinates):
            bin_index = tuple(
                min(bisect_right(axis, x), len(axis) - 1) - 1 for x, axis in coordinates
            )
            members[bin_index] += [weight] * multiplicity
    counts = [total(weights) for weights in members.values()]
    if density:
        widths = [[b - a for a, b in pairwise(axis)] for axis in edges]
        total_weight = total([weight for weights in members.values() for weight in weights])
        counts = [
            folds.product([count, *(1 / divisor for divisor in (total_weight, *bin_widths))])
            for count, bin_widths in zip(counts, product(*widths), strict=True)
        ]
    return OutputTensor(shape, counts)


def _compute_histogram(
    columns: Sequence[Sequence[Scalar]],
    weights: Sequence[Scalar],
    bins: Sequence[Bins],
    value_ranges: Sequence[Range | None],
    density: bool,
) -> FormulaResult:
    """Return the counts and the edges, for one column of coordinates per axis."""
    edges = [_compute_edges(*axis) for axis in zip(columns, bins, value_ranges, strict=True)]
    count_samples = partial(
        _count_samples, Counter(zip(*columns, weights, strict=True)), density=density
    )

    def count_with_actual_edges(outputs: Sequence[Array]) -> dict[int, OutputTensor]:
        # Rounding can move an edge past an element, so count with the backend's edges.
        actual_edges = [output.flat.tolist() for output in outputs[1:]]
        exact = [[Scalar(ONE * edge) for edge in axis] for axis in actual_edges]
        is_valid = all(map(_is_increasing, exact)) and all(map(isfinite, chain(*actual_edges)))
        return {0: count_samples(exact)} if is_valid else {}

    return FormulaResult(
        [count_samples(edges), *(OutputTensor((len(axis),), axis) for axis in edges)],
        count_with_actual_edges,
    )


@histogram_op(
    REAL_FLOATING, Result.FLOATING, Result.FLOATING, dialects=NUMPY_AND_TORCH, differentiable=False
)
def histogram(
    x: Tensor,
    *,
    bins: Annotated[Bins, COUPLED, ArgumentKind.SIZE | ArgumentKind.BIN_EDGES] = 10,
    range: Annotated[Range | None, COUPLED, ArgumentKind.BOUNDS] = None,
    weights: Weights = None,
    density: Flag = False,
) -> FormulaResult:
    """Return the count, total weight or density of each bin, and the bin edges."""
    return _compute_histogram(
        [x.to_list()], _get_weights(weights, x.shape), [bins], [range], density
    )


@histogram_op(
    REAL_FLOATING, Result.FLOATING, Result.FLOATING, dialects=NUMPY_AND_TORCH, differentiable=False
)
def histogramdd(
    x: Tensor,
    *,
    bins: Annotated[
        int | tuple[Bins, ...],
        COUPLED,
        ArgumentKind.SIZE | ArgumentKind.BIN_EDGES | ArgumentKind.LIST,
    ] = 10,
    range: Annotated[tuple[Range, ...] | None, COUPLED, ArgumentKind.BOUNDS] = None,
    weights: Weights = None,
    density: Flag = False,
) -> FormulaResult:
    """Return the histogram of points with coordinates along the last axis, and the bin edges."""
    if len(x.shape) < 2 or not x.shape[-1]:
        raise Unspecified(f"x must be at least 2-d with a non-empty last axis, got shape {x.shape}")
    rank, elements = x.shape[-1], x.to_list()
    axis_bins: Any = bins if isinstance(bins, tuple) else (bins,) * rank
    value_ranges: Sequence[Any] = range or (None,) * rank
    if range and not isinstance(range[0], tuple):
        value_ranges = list(zip(range[::2], range[1::2], strict=True))  # torch's flat form
    if not len(axis_bins) == len(value_ranges) == rank:
        raise Invalid(
            f"bins and range must have {rank} entries, got {len(axis_bins)} and {len(value_ranges)}"
        )
    columns = [elements[axis::rank] for axis, _ in enumerate(value_ranges)]
    return _compute_histogram(
        columns, _get_weights(weights, x.shape[:-1]), axis_bins, value_ranges, density
    )


@histogram_op(REAL_FLOATING, dialects=TORCH, differentiable=False, call_count_factor=0.5)
def histc(
    x: Tensor,
    *,
    bins: Annotated[int, Choices((1, 2, 3, 4, 7, 33), invalid=(0,)), ArgumentKind.SIZE] = 100,
    min: Annotated[float, COUPLED] = 0,
    max: Annotated[float, COUPLED] = 0,
) -> FormulaResult:
    """Return counts in equal-width bins over [min, max], or over the data if both are 0."""
    if min > max:
        raise Invalid(f"min={min} must not exceed max={max}")
    xs = Counter(x.to_list())
    low, high = to_scalar(min), to_scalar(max)
    if not (min or max) and xs:
        low, high = reduce_min([*xs]), reduce_max([*xs])
    if (
        not (low.value < high.value and ((high - low) * bins).is_finite)
        or ((high - low) * bins).may_overflow
    ):
        raise Unspecified(
            f"the range ({low.value}, {high.value}) is empty, or overflows for bins={bins}"
        )
    min_counts, max_counts = [0] * bins, [0] * bins
    for element, multiplicity in xs.items():
        bin_indices = _find_possible_bins(element, low, high, bins)
        for bin_index in filter(range(bins).__contains__, bin_indices):
            min_counts[bin_index] += multiplicity if len(bin_indices) == 1 else 0
            max_counts[bin_index] += multiplicity
    counts = [
        OneOf([to_scalar(a), Scalar(ONE * (a + b) / 2, ONE * (b - a) / 2)], rigid=True)
        if a < b
        else Scalar(ONE * a)
        for a, b in zip(min_counts, max_counts, strict=True)
    ]
    return FormulaResult([OutputTensor((bins,), counts)])


def _find_possible_bins(x: Scalar, low: Scalar, high: Scalar, bins: int) -> range:
    """Return the indices of the bins that rounding can assign `x` to."""
    if not low.value <= x.value <= high.value:
        return range(0)
    scaled, width = (x - low) * bins / (high - low), (high.value - low.value) / bins
    is_exact = not (x - low).error and not (high - low).error and log2(width).is_integer()
    error = 0 if is_exact and log2(bins).is_integer() else scaled.error
    first, last = (
        min(max(int(rint_floor(scaled.value + s * error)), 0), bins - 1) for s in (-1, 1)
    )
    return range(first, last + 1)
