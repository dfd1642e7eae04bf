"""Pooling, and the partial inverse of max pooling, written once for any number of spatial axes."""

from collections.abc import Callable, Sequence
from itertools import product
from math import prod
from typing import Annotated, Any

import numpy as np

from opconform.oracle.dtypes import REAL_FLOATING
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.families.declaration import pooling, register_for_each_rank
from opconform.oracle.folds import reduce_max, total
from opconform.oracle.ops.extremes import find_indices
from opconform.oracle.ops.layers import Indices
from opconform.oracle.registry import (
    COUPLED,
    TORCH,
    ArgumentKind,
    Choices,
    Flag,
    FormulaResult,
    Result,
)
from opconform.oracle.scalar.bounded import ANY_VALUE, Scalar, merge_error_bounds, to_scalar
from opconform.oracle.tensors.array import Offsets, Shape
from opconform.oracle.tensors.deduplication import deduplicate_rows, deduplicate_slices
from opconform.oracle.tensors.indexing import get_row_major_strides
from opconform.oracle.tensors.tensor import OutputElement, OutputTensor, Tensor, one_of

PerAxis = Annotated[int | Shape, COUPLED]
Sizes = Annotated[PerAxis, ArgumentKind.SIZE]
OptionalSizes = Annotated[int | Shape | None, COUPLED, ArgumentKind.SIZE]
Window = range
"""The indices that a window covers along one axis, padding included."""
Windows = Sequence[Sequence[Window]]
"""The windows of each axis."""


def expand_to_axes(rank: int, sizes: int | Shape, min_size: int) -> Shape:
    """Return one size for each of `rank` axes. Raise if any is below `min_size`."""
    per_axis = (sizes,) * rank if isinstance(sizes, int) else sizes
    if len(per_axis) != rank:
        raise Unspecified(f"sizes must have one entry for each of {rank} spatial axes, got {sizes}")
    if min(per_axis) < min_size:
        raise Invalid(f"sizes must be at least {min_size}, got {sizes}")
    return per_axis


def _split_shape(rank: int, shape: Shape) -> tuple[Shape, Shape]:
    """Return the extents of the batch and channel axes, and those of the spatial axes."""
    if len(shape) - rank not in (1, 2):
        raise Invalid(f"x must have {rank + 1} or {rank + 2} dimensions, got shape {shape}")
    if 0 in shape[-rank - 1 :]:
        raise Unspecified(f"only the batch axis of x may be empty, got shape {shape}")
    return shape[:-rank], shape[-rank:]


def get_windows(
    ceil_mode: bool, size: int, kernel: int, stride: int, padding: int, dilation: int
) -> list[Window]:
    """Return the windows along one axis. In `ceil_mode`, the last may be truncated."""
    last_start = size + 2 * padding - dilation * (kernel - 1) - 1
    count = (last_start + (stride - 1) * ceil_mode) // stride + 1
    # The last window must start inside the input or its left padding.
    count -= ceil_mode and (count - 1) * stride >= size + padding
    if count < 1 or 2 * padding > kernel:
        raise Invalid(
            f"kernel_size={kernel} with dilation={dilation} and padding={padding} must fit the "
            f"extent {size}, and be at least twice the padding"
        )
    starts = range(-padding, count * stride - padding, stride)
    return [
        range(start, min(start + kernel * dilation, size + padding), dilation) for start in starts
    ]


def _get_sliding_windows(
    spatial: Shape, ceil_mode: bool, kernel: Any, stride: Any, *padding_and_dilation: Any
) -> Windows:
    """Return the windows of each axis. A `stride` of None equals the kernel size."""
    sizes = (kernel, kernel if stride is None else stride, *padding_and_dilation)
    parameters = (
        expand_to_axes(len(spatial), *parameter)
        for parameter in zip(sizes, (1, 1, 0, 1), strict=True)
    )
    return [get_windows(ceil_mode, *axis) for axis in zip(spatial, *parameters, strict=True)]


def _get_adaptive_windows(spatial: Shape, output_size: Any) -> Windows:
    """Return the windows of each axis: window i of m covers i / m to (i + 1) / m, rounded out."""
    if isinstance(output_size, tuple) and len(output_size) == len(spatial):
        output_size = tuple(
            n if m is None else m for n, m in zip(spatial, output_size, strict=True)
        )
    if 0 in (counts := expand_to_axes(len(spatial), output_size, 0)):
        raise Unspecified(f"output_size must be positive, got {output_size}")
    return [
        [range(i * n // m, -(-(i + 1) * n // m)) for i in range(m)]
        for n, m in zip(spatial, counts, strict=True)
    ]


def assemble_planes(
    shape: Shape, planes: Sequence[Sequence[OutputElement]], plane_codes: Offsets, size: int
) -> OutputTensor:
    """Return an output whose plane k is `planes[plane_codes[k]]`, of `size` elements each."""
    codes = (plane_codes[:, None] * size + np.arange(size)).reshape(-1)
    return OutputTensor(shape, [entry for plane in planes for entry in plane], codes)


def _pool_windows(
    x: Tensor,
    axis_windows: Windows,
    formula: Callable[[Sequence[Scalar], list[int], int], Sequence[OutputElement]],
    output_count: int = 1,
) -> FormulaResult:
    """Apply `formula` to every window of every plane.

    Its arguments are the plane, the window's flat offsets in it, and the window's size including
    padding.
    """
    leading, spatial = x.shape[: -len(axis_windows)], x.shape[-len(axis_windows) :]
    axis_offsets = [
        [[i * stride for i in window if 0 <= i < n] for window in axis]
        for axis, n, stride in zip(
            axis_windows, spatial, get_row_major_strides(spatial), strict=True
        )
    ]
    window_offsets = [list(map(sum, product(*window))) for window in product(*axis_offsets)]
    sizes = [prod(map(len, window)) for window in product(*axis_windows)]
    planes, index = deduplicate_slices(x, range(len(leading), len(x.shape)))
    results = [
        [
            formula(plane, *window_arguments)
            for window_arguments in zip(window_offsets, sizes, strict=True)
        ]
        for plane in planes
    ]
    shape = (*leading, *map(len, axis_windows))
    outputs = [
        assemble_planes(
            shape,
            [[entries[output] for entries in plane] for plane in results],
            index,
            len(window_offsets),
        )
        for output in range(output_count)
    ]
    return FormulaResult(outputs, may_raise=not all(window_offsets))


def _reduce_window_max(
    plane: Sequence[Scalar], window: list[int], size: int
) -> tuple[OutputElement, OutputElement]:
    """Return the maximum of a window, and any offset in the plane at which it occurs."""
    if not window:
        # With dilation, a window can miss the entire input. The index must still be in range.
        return ANY_VALUE, one_of(range(len(plane)))
    if len(window) == 1:
        return plane[window[0]], window[0]
    xs = [plane[i] for i in window]
    maximum = reduce_max(xs)
    return maximum, one_of([window[i] for i in find_indices(xs, [maximum])])


def _reduce_window_mean(
    plane: Sequence[Scalar], window: list[int], divisor: int
) -> tuple[OutputElement]:
    xs = [plane[offset] for offset in window]
    return (merge_error_bounds(total(xs) / divisor, total([x / divisor for x in xs])),)


def max_pool(
    rank: int,
    x: Tensor,
    *,
    kernel_size: Sizes,
    stride: OptionalSizes = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: Flag = False,
    return_indices: Flag = False,
) -> FormulaResult:
    """Return the maximum of each window, and its index in the flattened plane."""
    axis_windows = _get_sliding_windows(
        _split_shape(rank, x.shape)[1], ceil_mode, kernel_size, stride, padding, dilation
    )
    return _pool_windows(x, axis_windows, _reduce_window_max, 1 + return_indices)


def avg_pool(
    rank: int,
    x: Tensor,
    *,
    kernel_size: Sizes,
    stride: OptionalSizes = None,
    padding: Sizes = 0,
    ceil_mode: Flag = False,
    count_include_pad: Annotated[bool, Choices((True, False))] = True,
    divisor_override: Annotated[int | None, Choices((None, None, None, 1, 3), (0,))] = None,
) -> FormulaResult:
    """Return the mean of each window, with or without the padding in the divisor."""

    def reduce_window(
        plane: Sequence[Scalar], window: list[int], size: int
    ) -> tuple[OutputElement]:
        return _reduce_window_mean(
            plane, window, divisor_override or (size if count_include_pad else len(window))
        )

    axis_windows = _get_sliding_windows(
        _split_shape(rank, x.shape)[1], ceil_mode, kernel_size, stride, padding, 1
    )
    return _pool_windows(x, axis_windows, reduce_window)


def adaptive_avg_pool(rank: int, x: Tensor, *, output_size: PerAxis) -> FormulaResult:
    """Return the means of `output_size` windows, which cover x evenly and may overlap."""
    return _pool_windows(
        x, _get_adaptive_windows(_split_shape(rank, x.shape)[1], output_size), _reduce_window_mean
    )


def adaptive_max_pool(
    rank: int, x: Tensor, *, output_size: PerAxis, return_indices: Flag = False
) -> FormulaResult:
    """Return `max_pool`, over the windows of `adaptive_avg_pool`."""
    axis_windows = _get_adaptive_windows(_split_shape(rank, x.shape)[1], output_size)
    return _pool_windows(x, axis_windows, _reduce_window_max, 1 + return_indices)


def get_unpooled_shape(spatial: Shape, kernel: Shape, stride: Shape, padding: Shape) -> Shape:
    """Return the default spatial shape of the output of `max_unpool`."""
    return tuple(
        (n - 1) * s - 2 * p + k for n, k, s, p in zip(spatial, kernel, stride, padding, strict=True)
    )


def max_unpool(
    rank: int,
    x: Tensor,
    indices: Indices,
    *,
    kernel_size: Sizes,
    stride: OptionalSizes = None,
    padding: Sizes = 0,
    output_size: Annotated[Shape | None, COUPLED] = None,
) -> FormulaResult:
    """Return zeros, with each element of x written at its index in the flattened plane."""
    leading, spatial = _split_shape(rank, x.shape)
    if indices.shape != x.shape:
        raise Invalid(f"indices must have the shape of x {x.shape}, got {indices.shape}")
    strides = expand_to_axes(rank, kernel_size if stride is None else stride, 1)
    default_extents = get_unpooled_shape(
        spatial, expand_to_axes(rank, kernel_size, 1), strides, expand_to_axes(rank, padding, 0)
    )
    extents = default_extents if output_size is None else output_size[-rank:]
    if output_size is not None and len(output_size) not in (rank, rank + 2):
        raise Invalid(f"output_size must have {rank} or {rank + 2} extents, got {output_size}")
    if any(abs(n - m) >= s for n, m, s in zip(extents, default_extents, strides, strict=True)):
        raise Invalid(f"output_size={extents} does not pool to the spatial shape {spatial} of x")
    if min(extents) < 1:
        raise Unspecified(f"the output extents must be positive, got {extents}")

    size, width = prod(extents), prod(spatial)
    codes = np.hstack([operand.codes.reshape(-1, width) for operand in (x, indices)])
    rows, index = deduplicate_rows(codes)
    planes = []
    for row in rows.tolist():
        written: dict[int, list[Scalar | int]] = {}
        for element, target in zip(x.decode(row[:width]), indices.decode(row[width:]), strict=True):
            if not 0 <= target.value < size:
                raise Invalid(f"indices must be in [0, {size}), got {int(target.value)}")
            written.setdefault(int(target.value), []).append(element)
        # Of several elements with one index, any may be written last.
        planes.append([one_of(written[i]) if i in written else to_scalar(0) for i in range(size)])
    return FormulaResult([assemble_planes((*leading, *extents), planes, index, size)])


_INDEXED = (REAL_FLOATING, Result.SAME, Result.INDEX)
register_for_each_rank(pooling, max_pool, *_INDEXED, dialects=TORCH)
register_for_each_rank(pooling, max_unpool, REAL_FLOATING, dialects=TORCH)
register_for_each_rank(pooling, avg_pool, REAL_FLOATING, dialects=TORCH, call_count_factor=0.4)
register_for_each_rank(
    pooling, adaptive_avg_pool, REAL_FLOATING, dialects=TORCH, call_count_factor=0.3
)
register_for_each_rank(pooling, adaptive_max_pool, *_INDEXED, dialects=TORCH, call_count_factor=0.3)
