"""Index arithmetic: axis arguments, strides, flat offsets and broadcasting."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from opconform.oracle.errors import Invalid, InvalidAxis, Malformed, ScalarAxis, Unspecified
from opconform.oracle.tensors.array import Array, Offsets, Shape

_MAX_CACHED_SIZE = 512


def normalize_axes(axis: Any, rank: int) -> Shape:
    """Return an integer or a tuple as non-negative axes in the same order; None as all axes."""
    if axis is None:
        return tuple(range(rank))
    passed = axis if isinstance(axis, tuple) else (axis,)
    if not rank and passed in ((0,), (-1,)):
        raise ScalarAxis("a 0-d array has no axis")
    if not all(-rank <= item < rank for item in passed):
        raise InvalidAxis(f"axis {axis} is out of range for {rank} dimensions")
    axes = tuple(item % rank for item in passed)
    if len(set(axes)) < len(axes):
        raise Malformed(f"axis {axis} names an axis twice")
    return axes


def normalize_axis(axis: Any, rank: int) -> int:
    """Return a single axis as a non-negative integer."""
    if not isinstance(axis, int):
        raise Unspecified(f"axis must be an integer, got {axis}")
    return normalize_axes(axis, rank)[0]


def normalize_distinct_axes(axis: Any, rank: int) -> Shape:
    """As `normalize_axes`, for a function whose specification does not cover a repeated axis."""
    if isinstance(axis, tuple):
        axes = [normalize_axes(item, rank) for item in axis]
        if len(set(axes)) < len(axes):
            raise Unspecified(f"axis {axis} names an axis twice")
    return normalize_axes(axis, rank)


def replace_axis(shape: Shape, axis: int, *extents: int) -> Shape:
    """Return `shape` with `axis` replaced by zero or more `extents`."""
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def split_matrix_shape(shape: Shape, *, square: bool = False) -> tuple[Shape, int, int]:
    """Return the batch shape, the row count and the column count of a batch of matrices."""
    if len(shape) < 2:
        # numpy.tril and numpy.linalg.matrix_rank accept a vector, which their docs do not define.
        error_type = Malformed if square else Unspecified
        raise error_type(f"an array of shape {shape} holds no matrices: it needs at least 2 axes")
    if square and shape[-1] != shape[-2]:
        raise Malformed(f"matrices of shape {shape[-2:]} are not square")
    return shape[:-2], shape[-2], shape[-1]


@lru_cache(maxsize=4096)
def get_row_major_strides(shape: Shape) -> Shape:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def compute_offsets(shape: Shape, strides: Shape) -> Offsets:
    """Return Σ index · stride for every index of `shape`, in row-major order. It is read-only."""
    compute = _compute_offsets_cached if prod(shape) <= _MAX_CACHED_SIZE else _compute_offsets
    return compute(shape, strides)


def _compute_offsets(shape: Shape, strides: Shape) -> Offsets:
    # NumPy is slow on a short last axis, so the axes are added from last to first.
    offsets = np.zeros(1, np.intp)
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent != 1:
            offsets = (np.arange(extent)[:, None] * stride + offsets).ravel()
    offsets.flags.writeable = False
    return offsets


_compute_offsets_cached = lru_cache(maxsize=4096)(_compute_offsets)


def compute_offsets_along(shape: Shape, axes: Sequence[int]) -> Offsets:
    """Return the flat offsets from varying `axes`, the last fastest, with other indices at 0."""
    strides = get_row_major_strides(shape)
    return compute_offsets(
        tuple(shape[axis] for axis in axes), tuple(strides[axis] for axis in axes)
    )


def compute_slice_offsets(shape: Shape, axes: Sequence[int]) -> Offsets:
    """Return a matrix with one row of flat offsets for each slice along `axes`."""
    kept_axes = [axis for axis in range(len(shape)) if axis not in axes]
    return compute_offsets_along(shape, kept_axes)[:, None] + compute_offsets_along(shape, axes)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Return the broadcast shape: align the last axes, and expand each extent of 1."""
    rank = max(map(len, shapes))
    result = []
    for extents in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        others = set(extents) - {1}
        if len(others) > 1:
            raise Invalid(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
        result.append(others.pop() if others else 1)
    return tuple(result)


def compute_broadcast_offsets(shape: Shape, target: Shape) -> Offsets:
    """Return, for each element of `target`, the flat offset in `shape` that it is read from."""
    shape = (1,) * (len(target) - len(shape)) + shape
    axes = zip(shape, get_row_major_strides(shape), strict=True)
    return compute_offsets(target, tuple(0 if extent == 1 else stride for extent, stride in axes))


def repeat_first_slice(array: Array, axes: Collection[int]) -> Array:
    """Return a copy that is constant along `axes`, with the values at index 0 of those axes."""
    strides = get_row_major_strides(array.shape)
    strides = tuple(0 if axis in axes else stride for axis, stride in enumerate(strides))
    return Array(array.dtype, array.shape, array.flat[compute_offsets(array.shape, strides)])


def unravel_index(flat_index: int, shape: Shape) -> Shape:
    """Convert a row-major flat index to one index per axis."""
    axes = zip(get_row_major_strides(shape), shape, strict=True)
    return tuple(flat_index // stride % extent for stride, extent in axes)
