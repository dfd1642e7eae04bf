"""torch's ops that read and write elements by index arrays and by masks."""

from collections.abc import Sequence
from math import prod
from typing import Annotated, Any

import numpy as np

from opconform.oracle.dtypes import ALL, REAL, DType, bool_, int32, int64
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.families.declaration import indexing, scatter_op
from opconform.oracle.folds import product, reduce_max, reduce_min, total
from opconform.oracle.ops.indexing import Mask, Selection, infer_assignment_dtypes, read_selection
from opconform.oracle.ops.manipulation import Axes, broadcasts_to
from opconform.oracle.ops.sums import mean
from opconform.oracle.registry import TORCH, ArgumentKind, Choices, Flag, FormulaResult, NonPromoted
from opconform.oracle.scalar.bounded import ANY_VALUE_OR_ERROR, Scalar
from opconform.oracle.scalar.precision import get_current_arithmetic
from opconform.oracle.scalar.tape import get_recording_tape, is_second_order
from opconform.oracle.tensors.array import Array, Offsets, Shape
from opconform.oracle.tensors.data_movement import (
    broadcast_tensor,
    get_coordinates,
    make_result,
    overwrite_elements,
    ravel_index,
    scatter_elements,
)
from opconform.oracle.tensors.indexing import (
    broadcast_shapes,
    compute_broadcast_offsets,
    normalize_axis,
)
from opconform.oracle.tensors.tensor import OutputElement, Tensor, one_of

Indices = Annotated[Array, NonPromoted((int64, int32), raw=True), ArgumentKind.INDEX]
IndexList = Annotated[
    Any, NonPromoted((int64, int32, bool_), raw=True), ArgumentKind.INDEX | ArgumentKind.LIST
]
"""An index array, or None for a full slice, per leading axis. A mask can span several axes."""

_OP_OPTIONS: dict[str, Any] = {"dialects": TORCH, "call_count_factor": 0.4}


def check_index_range(indices: Array, extent: int, min_index: int = 0) -> Offsets:
    """Return `indices` as nonnegative indices. Raise unless all are in [min_index, extent)."""
    if ((indices.flat < min_index) | (indices.flat >= extent)).any():
        raise Invalid(
            f"indices must be in [{min_index}, {extent}), got {indices.flat.min()} to "
            f"{indices.flat.max()}"
        )
    return indices.flat.astype(np.intp) + extent * (indices.flat < 0)


def _compute_scatter_offsets(shape: Shape, indices: Array, axis: int) -> Offsets:
    """Return each element's offset in `shape`, with its `axis` coordinate read from `indices`."""
    if not shape and not indices.shape and axis in (0, -1):
        return check_index_range(indices, 1)
    if not (shape and indices.shape):
        raise Unspecified(
            f"x {shape} and indices {indices.shape} with axis={axis}: a 0-d tensor may be treated "
            "as 1-d"
        )
    axis = normalize_axis(axis, len(shape))
    extents = zip(range(len(shape)), shape, indices.shape, strict=False)
    if len(shape) != len(indices.shape) or any(
        n < m for other_axis, n, m in extents if other_axis != axis
    ):
        error_type = Invalid if indices.flat.size else Unspecified
        raise error_type(
            f"indices {indices.shape} must have the rank of x {shape}, and no larger extent "
            f"except along axis {axis}"
        )
    index = get_coordinates(indices.shape)
    index[axis] = check_index_range(indices, shape[axis])
    return ravel_index(shape, indices.shape, index)


@indexing(ALL, **_OP_OPTIONS)
def gather(x: Tensor, indices: Indices, *, axis: Axes) -> FormulaResult:
    """Return x[i, indices[i, j, k], k] for axis 1, and likewise for other axes."""
    return read_selection(x, (indices.shape, _compute_scatter_offsets(x.shape, indices, axis)))


def _crop_values(values: Tensor, shape: Shape) -> Tensor:
    """Return the leading block of `values` that has `shape`. A 0-d `values` is broadcast."""
    if not values.shape:
        return broadcast_tensor(values, shape)
    if len(values.shape) != len(shape) or any(map(int.__lt__, values.shape, shape)):
        error_type = Invalid if prod(shape) and shape else Unspecified
        raise error_type(
            f"values {values.shape} must have the rank of indices {shape}, and no smaller extent"
        )
    if get_recording_tape() and values.shape != shape:
        raise Unspecified(
            f"the gradient needs values {values.shape} to have the shape of indices {shape}"
        )
    return Tensor(
        shape,
        values.scalars,
        values.codes[ravel_index(values.shape, shape, get_coordinates(shape))],
    )


def _combine_overwrite(old: Scalar, new: Sequence[Scalar]) -> OutputElement:
    """Return any of `new`, since the order of writes to a duplicate index is unspecified."""
    return one_of(new if get_recording_tape() else list(dict.fromkeys(new)))


def _combine_sum(old: Scalar, new: Sequence[Scalar]) -> OutputElement:
    return total([old, *new])


@indexing(ALL, typing=infer_assignment_dtypes, **_OP_OPTIONS)
def scatter(
    x: Tensor, indices: Indices, values: Tensor, *, axis: Axes, truncates_fractions: bool = False
) -> FormulaResult:
    """Return x with values[i, j, k] at [i, indices[i, j, k], k] for axis 1, and likewise."""
    offsets = _compute_scatter_offsets(x.shape, indices, axis)
    return FormulaResult(
        [scatter_elements(x, offsets, _crop_values(values, indices.shape), _combine_overwrite)]
    )


@scatter_op(ALL, **_OP_OPTIONS)
def scatter_add(x: Tensor, indices: Indices, values: Tensor, *, axis: Axes) -> FormulaResult:
    """Apply `scatter`, but add the values instead of overwriting."""
    offsets = _compute_scatter_offsets(x.shape, indices, axis)
    return FormulaResult(
        [scatter_elements(x, offsets, _crop_values(values, indices.shape), _combine_sum)]
    )


_REDUCTIONS = {"sum": total, "prod": product, "mean": mean, "amax": reduce_max, "amin": reduce_min}


@scatter_op(REAL, dialects=TORCH, call_count_factor=0.6, domain="ties")
def scatter_reduce(
    x: Tensor,
    indices: Indices,
    values: Tensor,
    *,
    axis: Axes,
    reduce: Annotated[str, Choices(tuple(_REDUCTIONS), invalid=("median",))],
    include_self: Annotated[bool, Choices((True, False))] = True,
    working: DType = int64,
) -> FormulaResult:
    """Apply `scatter`, but reduce the values that have the same target index."""

    def combine(old: Scalar, new: Sequence[Scalar]) -> Scalar:
        xs = [old, *new] if include_self else list(new)
        if reduce == "mean" and get_current_arithmetic().is_integer:
            in_range = (
                working.min_value <= n <= working.max_value for n in (total(xs).value, len(xs))
            )
            # The mean is rounded down, by device-independent code.
            return Scalar(total(xs).value // len(xs)) if all(in_range) else ANY_VALUE_OR_ERROR
        return _REDUCTIONS[reduce](xs)

    if reduce == "prod" and is_second_order():
        # An element that is no target is a product too, whose derivative y / x is rounded.
        x = Tensor(x.shape, [product([element]) for element in x.scalars], x.codes)
    offsets = _compute_scatter_offsets(x.shape, indices, axis)
    output = scatter_elements(x, offsets, _crop_values(values, indices.shape), combine)
    return FormulaResult([output], may_raise=ANY_VALUE_OR_ERROR in output.entries)


def _select_advanced(shape: Shape, indices: Sequence[Array | None]) -> Selection:
    """Return the selection for advanced indexing.

    The index arrays broadcast. Their axes replace the indexed axes if those are adjacent, and
    otherwise come first.
    """
    arrays: dict[int, Array] = {}
    axis = 0
    for item in indices:
        is_mask = item is not None and item.dtype is bool_
        if item and is_mask:
            if not item.shape or item.shape != shape[axis : axis + len(item.shape)]:
                raise (Invalid if item.shape else Unspecified)(
                    f"the mask {item.shape} in indices does not match x {shape} at axis {axis}"
                )
            for mask_axis, coordinate in enumerate(get_coordinates(item.shape)):
                arrays[axis + mask_axis] = Array.from_numpy(coordinate[item.flat])
        elif item:
            arrays[axis] = item
        axis += len(item.shape) if item and is_mask else 1
    if axis > len(shape) or not arrays:
        raise (Invalid if arrays else Unspecified)(
            f"indices must contain an array and cover at most {len(shape)} axes, got "
            f"{len(arrays)} arrays over {axis} axes"
        )
    common_shape = broadcast_shapes(*(item.shape for item in arrays.values()))
    sliced_axes = [axis for axis in range(len(shape)) if axis not in arrays]
    insert_index = min(arrays) if max(arrays) - min(arrays) < len(arrays) else 0
    extents = [shape[axis] for axis in sliced_axes]
    result_shape = (*extents[:insert_index], *common_shape, *extents[insert_index:])
    i, trailing_ones = get_coordinates(result_shape), (1,) * (len(sliced_axes) - insert_index)
    index = dict(
        zip(sliced_axes, i[:insert_index] + i[insert_index + len(common_shape) :], strict=True)
    )
    for axis, item in arrays.items():
        try:
            sources = check_index_range(item, shape[axis], -shape[axis])
        except Invalid as error:
            raise (Invalid if prod(result_shape) else Unspecified)(error) from None
        index[axis] = sources[compute_broadcast_offsets(item.shape + trailing_ones, result_shape)]
    return result_shape, ravel_index(
        shape, result_shape, [index[axis] for axis in range(len(shape))]
    )


@indexing(ALL, **_OP_OPTIONS)
def index(x: Tensor, indices: IndexList) -> FormulaResult:
    """Return x[i, :, j, …], for index arrays, masks and full slices."""
    return read_selection(x, _select_advanced(x.shape, indices))


@scatter_op(ALL, dialects=TORCH, call_count_factor=0.5)
def index_put(
    x: Tensor, indices: IndexList, values: Tensor, *, accumulate: Flag = False
) -> FormulaResult:
    """Return x with the values written, or added, at the elements that `index` selects."""
    shape, offsets = _select_advanced(x.shape, indices)
    if not broadcasts_to(values.shape, shape):
        error_type = Invalid if len(values.shape) <= len(shape) else Unspecified
        raise error_type(f"values {values.shape} does not broadcast to the selection {shape}")
    combine = _combine_sum if accumulate else _combine_overwrite
    return FormulaResult([scatter_elements(x, offsets, broadcast_tensor(values, shape), combine)])


def _broadcast_with_mask(x: Tensor, mask: Array) -> tuple[Tensor, Offsets]:
    """Return `x` broadcast against `mask`, and the offsets at which the mask is true."""
    shape = broadcast_shapes(x.shape, mask.shape)
    return broadcast_tensor(x, shape), np.flatnonzero(
        mask.flat[compute_broadcast_offsets(mask.shape, shape)]
    )


@indexing(ALL, typing=infer_assignment_dtypes, **_OP_OPTIONS)
def masked_fill(
    x: Tensor, mask: Mask, values: Tensor, *, truncates_fractions: bool = False
) -> FormulaResult:
    """Return x with one value wherever the mask is true."""
    if values.shape:
        raise Invalid(f"values must be a number or 0-d, got shape {values.shape}")
    x, offsets = _broadcast_with_mask(x, mask)
    return make_result(overwrite_elements(x, offsets, broadcast_tensor(values, offsets.shape)))


@indexing(ALL, **_OP_OPTIONS)
def masked_select(x: Tensor, mask: Mask) -> FormulaResult:
    """Return the elements where the mask is true, in row-major order."""
    x, offsets = _broadcast_with_mask(x, mask)
    return read_selection(x, (offsets.shape, offsets))


@indexing(ALL, **_OP_OPTIONS)
def masked_scatter(x: Tensor, mask: Mask, values: Tensor) -> FormulaResult:
    """Return x with consecutive values, in row-major order, wherever the mask is true."""
    x, offsets = _broadcast_with_mask(x, mask)
    if len(values.codes) < len(offsets):
        raise Invalid(f"values has {len(values.codes)} elements, but mask selects {len(offsets)}")
    used_values = Tensor(offsets.shape, values.scalars, values.codes[: len(offsets)])
    return make_result(overwrite_elements(x, offsets, used_values))
