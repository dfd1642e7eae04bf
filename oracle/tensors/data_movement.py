"""Data movement on tensors. A formula maps each index of the result to the index that it reads.

The mapping is vectorized: each coordinate is a vector with one item per element.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from opconform.oracle.registry import Aliasing, FormulaResult
from opconform.oracle.scalar.bounded import Scalar
from opconform.oracle.tensors.array import Offsets, Shape
from opconform.oracle.tensors.indexing import (
    compute_broadcast_offsets,
    compute_offsets,
    get_row_major_strides,
    replace_axis,
)
from opconform.oracle.tensors.tensor import OutputElement, OutputTensor, Tensor

Index = list[Any]
"""One coordinate per axis: a vector of integers, or one integer for all elements."""


def get_coordinates(shape: Shape) -> Index:
    """Return the index of every element of `shape`, in row-major order."""
    axes = range(len(shape))
    return [compute_offsets(shape, tuple(int(other == axis) for other in axes)) for axis in axes]


def ravel_index(source_shape: Shape, shape: Shape, index: Index) -> Offsets:
    """Convert `index`, which has one item per element of `shape`, to offsets in `source_shape`."""
    offsets = np.zeros(prod(shape), np.intp)
    for coordinate, stride in zip(index, get_row_major_strides(source_shape), strict=True):
        offsets += coordinate * stride
    return offsets


def gather_elements(x: Tensor, shape: Shape, map_index: Callable[[Index], Index]) -> Tensor:
    """Return the tensor of `shape` in which result[i] is x[map_index(i)]."""
    if not prod(shape):
        return Tensor(shape, x.scalars, np.empty(0, np.intp))
    offsets = ravel_index(x.shape, shape, map_index(get_coordinates(shape)))
    return Tensor(shape, x.scalars, x.codes[offsets])


def gather_along_axis(
    x: Tensor, axis: int, extent: int, map_coordinate: Callable[[Any], Any]
) -> Tensor:
    """As `gather_elements`, but map only the coordinate of `axis`, which gets length `extent`."""
    shape = replace_axis(x.shape, axis, extent)
    return gather_elements(x, shape, lambda i: [*i[:axis], map_coordinate(i[axis]), *i[axis + 1 :]])


def reshape_tensor(x: Tensor, shape: Shape) -> Tensor:
    return Tensor(shape, x.scalars, x.codes)


def permute_tensor(x: Tensor, axes: Sequence[int]) -> Tensor:
    shape = tuple(x.shape[axis] for axis in axes)
    return gather_elements(x, shape, lambda i: [i[axes.index(axis)] for axis in range(len(axes))])


def broadcast_tensor(x: Tensor, shape: Shape) -> Tensor:
    return Tensor(shape, x.scalars, x.codes[compute_broadcast_offsets(x.shape, shape)])


def make_filled_tensor(shape: Shape, value: Scalar) -> Tensor:
    return Tensor(shape, [value], np.zeros(prod(shape), np.intp))


def overwrite_elements(x: Tensor, offsets: Any, values: Tensor) -> Tensor:
    """Return a copy of `x` with `values` at the flat `offsets`."""
    codes = x.codes.copy()
    codes[offsets] = values.codes + len(x.scalars)
    return Tensor(x.shape, x.scalars + values.scalars, codes)


def scatter_elements(
    x: Tensor,
    offsets: Offsets,
    values: Tensor,
    combine: Callable[[Scalar, Sequence[Scalar]], OutputElement],
) -> OutputTensor:
    """Return `x` with `combine(old element, all values for that offset)` at each of `offsets`."""
    updates: dict[int, list[Scalar]] = {}
    for offset, value in zip(offsets.tolist(), values.to_list(), strict=True):
        updates.setdefault(offset, []).append(value)
    targets, codes = list(updates), x.codes.copy()
    pairs = zip(x.decode(x.codes[targets].tolist()), map(tuple, updates.values()), strict=True)
    distinct: dict[tuple[Scalar, Sequence[Scalar]], int] = {}
    codes[targets] = [len(x.scalars) + distinct.setdefault(pair, len(distinct)) for pair in pairs]
    return OutputTensor(x.shape, [*x.scalars, *(combine(*pair) for pair in distinct)], codes)


def concatenate_tensors(parts: Sequence[Tensor], axis: int) -> Tensor:
    shape = replace_axis(parts[0].shape, axis, sum(x.shape[axis] for x in parts))
    result, start = Tensor(shape, [], np.zeros(prod(shape), np.intp)), 0
    for x in parts:
        index = get_coordinates(x.shape)
        index[axis] = index[axis] + start
        result = overwrite_elements(result, ravel_index(shape, x.shape, index), x)
        start += x.shape[axis]
    return result


def make_result(*tensors: Tensor, aliasing: Aliasing | None = None) -> FormulaResult:
    """Return the result of a formula whose outputs are `tensors`."""
    return FormulaResult([x.to_output() for x in tensors], aliasing=aliasing)


def get_copy_aliasing(copy: bool | None) -> Aliasing:
    """Return the aliasing that the Array API's `copy=` argument requires."""
    return {True: Aliasing.NEVER, None: Aliasing.MAY, False: Aliasing.MUST}[copy]
