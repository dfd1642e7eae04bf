"""Image interpolation, written once for any number of spatial axes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial
from itertools import product
from math import ceil, floor, prod
from typing import Annotated, Any

from gmpy2 import rint_floor

from opconform.oracle import folds
from opconform.oracle.dtypes import REAL_FLOATING, DType, float32
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.families.application import map_elements, map_slices, pack_slices
from opconform.oracle.families.declaration import resampling
from opconform.oracle.folds import reduce_max, reduce_min, total
from opconform.oracle.ops.pooling import adaptive_avg_pool, assemble_planes, expand_to_axes
from opconform.oracle.registry import COUPLED, TORCH, Choices, Flag, FormulaResult
from opconform.oracle.scalar.bounded import (
    ANY_VALUE,
    Scalar,
    mark_gradient_unconstrained,
    merge_error_bounds,
    to_scalar,
)
from opconform.oracle.scalar.precision import ONE, ZERO, get_current_arithmetic
from opconform.oracle.tensors.array import Shape
from opconform.oracle.tensors.data_movement import make_result, reshape_tensor
from opconform.oracle.tensors.deduplication import deduplicate_slices
from opconform.oracle.tensors.indexing import get_row_major_strides
from opconform.oracle.tensors.tensor import OutputElement, OutputTensor, Tensor, one_of

Tap = tuple[int | None, Scalar | None]
"""A pixel index (None for padding) and its weight (None where the pixel is copied)."""

LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}
NEAREST = ("nearest", "nearest-exact")

_CUBIC_A = -0.75
"""The coefficient of the cubic convolution kernel, from the docs of `grid_sample`."""
_MAX_GRID_COORDINATE = 1000
_FIXED_POINT_ERROR = 4 * 255 / 2**14
"""The error of 4 taps of 8-bit pixels, whose weights have 13 or more fraction bits."""


def _compute_cubic_weights(t: Scalar) -> list[Scalar]:
    """Return the weights of the 4 pixels around a coordinate whose fractional part is `t`."""

    def weigh_inner(d: Scalar) -> Scalar:
        return ((_CUBIC_A + 2) * d - (_CUBIC_A + 3)) * d * d + 1

    def weigh_outer(d: Scalar) -> Scalar:
        return ((_CUBIC_A * d - 5 * _CUBIC_A) * d + 8 * _CUBIC_A) * d - 4 * _CUBIC_A

    return [weigh_outer(t + 1), weigh_inner(t), weigh_inner(1 - t), weigh_outer(2 - t)]


def _compute_taps(
    coordinate: Scalar, is_cubic: bool, resolve_index: Callable[[int], int | None]
) -> list[Tap]:
    """Return the taps around `coordinate`. `resolve_index` maps an integer to a pixel index."""
    cell = int(rint_floor(coordinate.value))
    is_near_integer = min(coordinate.value - cell, cell + 1 - coordinate.value) <= coordinate.error
    t = (
        mark_gradient_unconstrained([coordinate], coordinate) if is_near_integer else coordinate
    ) - cell
    weights = _compute_cubic_weights(t) if is_cubic else [1 - t, t]
    if is_near_integer:  # rounding may put the coordinate in the next cell
        weights = [Scalar(ZERO, coordinate.error), *weights, Scalar(ZERO, coordinate.error)]
    first = cell + 1 - len(weights) // 2
    return [(resolve_index(first + k), weight) for k, weight in enumerate(weights)]


def _combine_taps(spatial: Shape, axes: Sequence[Sequence[Tap]]) -> list[Tap]:
    """Return the taps in a flattened plane, from the taps along each of its axes."""
    plane_taps: list[Tap] = []
    for taps in product(*axes):
        index: Any = [i for i, _ in taps]
        weights = [weight for _, weight in taps if weight is not None]
        offset = (
            None if None in index else sum(map(int.__mul__, index, get_row_major_strides(spatial)))
        )
        plane_taps.append((offset, folds.product(weights) if weights else None))
    return plane_taps


def _sample_plane(plane: Sequence[Scalar], taps: Sequence[Tap]) -> OutputElement:
    """Return the weighted sum of `taps` or, if they have no weights, any one of their pixels."""
    if taps[0][1] is not None:
        return _sum_weighted_pixels(plane, taps)
    return one_of(
        list(dict.fromkeys(to_scalar(0) if offset is None else plane[offset] for offset, _ in taps))
    )


def _resample_row(points: Sequence[Sequence[Tap]], row: Sequence[Scalar]) -> list[Scalar]:
    return [_sum_weighted_pixels(row, taps) for taps in points]


def _sum_weighted_pixels(plane: Sequence[Scalar], taps: Sequence[Tap]) -> Scalar:
    """Return Σ pixel · weight over `taps`."""
    pixels = [to_scalar(0) if offset is None else plane[offset] for offset, _ in taps]
    weights = [weight for _, weight in taps if weight is not None]
    if not (all(x.is_finite for x in pixels) or all(w.error < abs(w.value) for w in weights)):
        # A kernel may multiply a non-finite pixel by a weight of 0, or skip it.
        pairs = zip(pixels, weights, strict=True)
        y = total([x * w for x, w in pairs if x.is_finite or w.error < abs(w.value)])
        return mark_gradient_unconstrained(
            [*pixels, *weights], Scalar(y.value, y.error, may_be_nonfinite=True)
        )
    # Kernels also interpolate one axis at a time, or along the difference of two pixels.
    max_magnitude = max((abs(x.value) for x in pixels if x.is_finite), default=ZERO)
    y = total([x * weight for x, weight in zip(pixels, weights, strict=True)])
    return merge_error_bounds(
        y, Scalar(y.value, y.error, 4 * max_magnitude > get_current_arithmetic().max_value)
    )


def _make_index_clamp(n: int) -> Callable[[int], int]:
    return lambda i: min(max(i, 0), n - 1)


def _get_nearest_taps(i: int, n: int, step: Fraction, is_centered: bool) -> list[Tap]:
    """Return the possible source pixels of output `i`. Kernels compute the index in float32."""
    coordinate = (i + Fraction(is_centered, 2)) * step
    error = (
        0 if Fraction(float(float32.numpy.type(step))) == step else coordinate * Fraction(1, 2**22)
    )
    return [
        (_make_index_clamp(n)(index), None)
        for index in sorted({floor(coordinate - error), floor(coordinate + error)})
    ]


def _compute_resize_taps(
    n: int, output_size: int, factor: float | None, mode: str, align_corners: bool
) -> list[list[Tap]]:
    """Return the taps of each output index, along an axis of `n` input pixels."""
    if mode in NEAREST:
        exact_step = 1 / Fraction(factor) if factor else Fraction(n, output_size)
        return [_get_nearest_taps(i, n, exact_step, mode != "nearest") for i in range(output_size)]
    if align_corners:
        coordinates = [i * (to_scalar(n - 1) / max(output_size - 1, 1)) for i in range(output_size)]
    else:
        step = 1 / to_scalar(factor) if factor else to_scalar(n) / output_size
        coordinates = [(i + 0.5) * step - 0.5 for i in range(output_size)]
    if mode != "bicubic":
        coordinates = [
            Scalar(min(max(coordinate.value, ZERO), ONE * (n - 1)), coordinate.error)
            for coordinate in coordinates
        ]
    return [
        _compute_taps(coordinate, mode == "bicubic", _make_index_clamp(n))
        for coordinate in coordinates
    ]


def _resample_integers(
    x: Tensor, axis_taps: Sequence[Sequence[Sequence[Tap]]], dtype: DType
) -> OutputTensor:
    """Resample an integer image, as Pillow does: last axis first, with fixed-point weights.

    The result of each axis may be rounded and clamped to `dtype`, and the last one must be.
    """

    def clamp(value: Any) -> Any:
        return min(max(value, dtype.min_value), dtype.max_value)

    def allow_storage(y: Scalar) -> Scalar:
        error = y.error + _FIXED_POINT_ERROR + 0.5
        low = min(y.value - error, clamp(y.value - error))
        high = max(y.value + error, clamp(y.value + error))
        return Scalar((low + high) / 2, (high - low) / 2)

    def list_candidates(y: Scalar) -> OutputElement:
        low, high = (clamp(end) for end in (y.value - y.error, y.value + y.error))
        candidates = range(ceil(low), floor(high) + 1)
        return one_of(sorted(candidates, key=lambda n: abs(n - y.value)))

    for axis, taps in reversed(list(enumerate(axis_taps, 2))):
        x = map_slices(x, [axis], partial(_resample_row, taps), len(taps) - x.shape[axis])
        x = replace(x, scalars=list(map(allow_storage, x.scalars)))
    return OutputTensor(x.shape, list(map(list_candidates, x.scalars)), x.codes)


@resampling(REAL_FLOATING, dialects=TORCH, call_count_factor=0.6)
def interpolate(
    x: Tensor,
    *,
    size: Annotated[int | Shape | None, COUPLED] = None,
    scale_factor: Annotated[float | tuple[float, ...] | None, COUPLED] = None,
    mode: Annotated[str, COUPLED] = "nearest",
    align_corners: Annotated[bool | None, COUPLED] = None,
    recompute_scale_factor: Annotated[bool | None, COUPLED] = None,
    result: DType = float32,
) -> FormulaResult:
    """Resize each plane by nearest-neighbor, linear, cubic or area interpolation."""
    spatial, rank = x.shape[2:], len(x.shape) - 2
    is_weighted = mode == LINEAR.get(rank) or (mode, rank) == ("bicubic", 2)
    if rank not in LINEAR or not (
        is_weighted or (mode in (*NEAREST, "area") and align_corners is None)
    ):
        raise Invalid(
            f"mode={mode!r} with align_corners={align_corners} is invalid for x of shape {x.shape}"
        )
    if (size is None) == (scale_factor is None) or (size is not None and recompute_scale_factor):
        raise Invalid(
            "pass either size or scale_factor, and recompute_scale_factor only with the latter: "
            f"got size={size}, scale_factor={scale_factor} and "
            f"recompute_scale_factor={recompute_scale_factor}"
        )
    if 0 in x.shape[1:]:
        raise Unspecified(f"only the batch axis of x may be empty, got shape {x.shape}")
    factors: Sequence[Any] = (
        scale_factor if isinstance(scale_factor, tuple) else [scale_factor] * rank
    )
    if len(factors) != rank:
        raise Invalid(f"scale_factor must have {rank} entries, got {scale_factor}")
    if size is None:
        size = tuple(floor(n * factor) for n, factor in zip(spatial, factors, strict=True))
    if min(output_sizes := expand_to_axes(rank, size, 0)) < 1:
        raise Unspecified(f"the output size must be positive, got {size}")
    if mode == "area" and not result.is_floating:
        raise Unspecified(f"mode='area' does not define the rounding to {result}")
    if mode == "area":
        return adaptive_avg_pool(rank, x, output_size=output_sizes)
    axis_taps = [
        _compute_resize_taps(
            n, output_size, None if recompute_scale_factor else factor, mode, bool(align_corners)
        )
        for n, output_size, factor in zip(spatial, output_sizes, factors, strict=True)
    ]
    if is_weighted and not result.is_floating:
        return FormulaResult([_resample_integers(x, axis_taps, result)])
    if is_weighted:  # one axis after another
        for axis, taps in enumerate(axis_taps, 2):
            x = map_slices(x, [axis], partial(_resample_row, taps), len(taps) - x.shape[axis])
        return make_result(x)
    points = [_combine_taps(spatial, axes) for axes in product(*axis_taps)]
    planes, index = deduplicate_slices(x, range(2, len(x.shape)))
    results = [[_sample_plane(plane, taps) for taps in points] for plane in planes]
    return FormulaResult(
        [assemble_planes((*x.shape[:2], *output_sizes), results, index, len(points))]
    )


def _reflect_coordinate(coordinate: Scalar, low: float, high: float) -> Scalar:
    """Return `coordinate` reflected into [low, high]."""
    if low == high:
        return to_scalar(low)
    span = high - low
    reflection_count = int(rint_floor((coordinate.value - low) / span))
    return (
        2 * low + (reflection_count + 1) * span - coordinate
        if reflection_count % 2
        else coordinate - reflection_count * span
    )


def _compute_grid_taps(
    grid_value: Scalar, n: int, mode: str, padding: str, align_corners: bool
) -> list[Tap]:
    """Return the taps along an axis of `n` pixels, for a grid coordinate in [−1, 1]."""
    coordinate = (grid_value + 1) / 2 * (n - 1) if align_corners else ((grid_value + 1) * n - 1) / 2
    margin = 0 if align_corners else 0.5

    def apply_padding(coordinate: Scalar) -> Scalar:
        coordinate = (
            _reflect_coordinate(coordinate, -margin, n - 1 + margin)
            if padding == "reflection"
            else coordinate
        )
        return (
            coordinate
            if padding == "zeros"
            else reduce_min([reduce_max([coordinate, to_scalar(0)]), to_scalar(n - 1)])
        )

    def resolve_index(i: int) -> int | None:
        i = int(apply_padding(to_scalar(i)).value) if not 0 <= i < n else i
        return i if 0 <= i < n else None

    if mode == "bicubic":
        return _compute_taps(coordinate, True, resolve_index)
    coordinate = apply_padding(coordinate)
    if mode == "bilinear":
        return _compute_taps(coordinate, False, resolve_index)
    index_range = (
        -rint_floor(0.5 - coordinate.value + coordinate.error),
        rint_floor(coordinate.value + coordinate.error + 0.5),
    )
    return [(resolve_index(i), None) for i in range(int(index_range[0]), int(index_range[1]) + 1)]


@resampling(REAL_FLOATING, dialects=TORCH, call_count_factor=0.5)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: Annotated[str, Choices(("bilinear", "nearest", "bicubic"), ("area",))] = "bilinear",
    padding_mode: Annotated[str, Choices(("zeros", "border", "reflection"), ("wrap",))] = "zeros",
    align_corners: Flag = False,
) -> FormulaResult:
    """Sample each plane at the points of a grid, with coordinates in [−1, 1], last axis first."""
    spatial, rank = x.shape[2:], len(x.shape) - 2
    has_valid_grid = len(grid.shape) == rank + 2 and (grid.shape[0], grid.shape[-1]) == (
        x.shape[0],
        rank,
    )
    if rank not in (2, 3) or not has_valid_grid or (mode, rank) == ("bicubic", 3) or 0 in spatial:
        raise Invalid(
            f"x {x.shape} and grid {grid.shape} are invalid for mode={mode!r}: x needs 2 "
            "non-empty spatial axes (or 3, except for bicubic), and grid the same rank and batch "
            "size with one coordinate per spatial axis"
        )

    @cache
    def get_point_taps(point: Sequence[Scalar]) -> list[Tap] | None:
        # "grid_sample": NaN values in the grid are interpreted as -1.
        point = [mark_gradient_unconstrained([g], to_scalar(-1)) if g.is_nan else g for g in point]
        if not all(abs(g.value) < _MAX_GRID_COORDINATE for g in point):
            return None
        axes = zip(reversed(point), spatial, strict=True)
        return _combine_taps(
            spatial, [_compute_grid_taps(*axis, mode, padding_mode, align_corners) for axis in axes]
        )

    def sample_point(plane: Sequence[Scalar], point: Sequence[Scalar]) -> OutputElement:
        taps = get_point_taps(point)
        return (
            mark_gradient_unconstrained([*plane, *point], ANY_VALUE)
            if taps is None
            else _sample_plane(plane, taps)
        )

    planes = pack_slices(reshape_tensor(x, (*x.shape[:2], *[1] * rank, prod(spatial))))
    points = pack_slices(reshape_tensor(grid, (grid.shape[0], 1, *grid.shape[1:])))
    return FormulaResult([map_elements(sample_point, planes, points)])
