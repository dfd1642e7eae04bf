"""Selecting elements, and assigning to them."""

from collections.abc import Sequence
from math import prod
from typing import Annotated, Any, Literal

import numpy as np

from opconform.oracle.dtypes import ALL, BOOL, INTEGER
from opconform.oracle.errors import Invalid, Malformed, Unspecified
from opconform.oracle.evaluation.call import Arguments
from opconform.oracle.families.declaration import indexing
from opconform.oracle.ops.creation import check_scalars_fit
from opconform.oracle.ops.manipulation import Axes, broadcasts_to
from opconform.oracle.promotion import promote_array_api
from opconform.oracle.registry import (
    COUPLED,
    ArgumentKind,
    DTypeAssignment,
    FormulaResult,
    NonPromoted,
)
from opconform.oracle.tensors.array import Array, Offsets, Shape
from opconform.oracle.tensors.data_movement import (
    broadcast_tensor,
    gather_along_axis,
    gather_elements,
    get_coordinates,
    make_result,
    overwrite_elements,
    ravel_index,
    reshape_tensor,
)
from opconform.oracle.tensors.indexing import (
    broadcast_shapes,
    compute_broadcast_offsets,
    normalize_axis,
    replace_axis,
)
from opconform.oracle.tensors.tensor import Tensor
from opconform.oracle.traits import Traits

Indices = Annotated[Array, NonPromoted(INTEGER, raw=True), ArgumentKind.INDEX]
Mask = Annotated[Array, NonPromoted(BOOL, raw=True), ArgumentKind.ARRAY]
Key = Annotated[Any, COUPLED]
"""An integer, a slice, an ellipsis or None; or a tuple of those."""

Selection = tuple[Shape, Offsets]
"""The shape of a selection, and the row-major offset of each selected element."""


OutOfRange = Literal["unspecified", "raises", "wraps"]
"""The behavior for an index that is out of range."""


def _normalize_indices(indices: Any, extent: int, out_of_range: OutOfRange) -> Any:
    """Return `indices` as nonnegative indices into an axis of `extent` elements."""
    indices = np.asarray(indices, np.intp)
    if ((indices < -extent) | (indices >= extent)).any() and (
        out_of_range != "wraps" or not extent
    ):
        error_type = Unspecified if out_of_range == "unspecified" else Invalid
        raise error_type(
            f"indices must be in [{-extent}, {extent}), got {indices.min()} to {indices.max()}"
        )
    return indices % max(extent, 1)


def _normalize_index_array(
    indices: Array, extent: int, result_shape: Shape, out_of_range: OutOfRange
) -> Any:
    """Apply `_normalize_indices`. Libraries need not check indices if the result is empty."""
    policy = out_of_range if prod(result_shape) else "unspecified"
    return _normalize_indices(indices.flat, extent, policy)


@indexing(ALL, call_count_factor=0.7)
def take(
    x: Tensor,
    indices: Indices,
    *,
    axis: Axes = None,
    out_of_range: OutOfRange = "unspecified",
    any_index_rank: bool = False,
    requires_axis: bool = False,
) -> FormulaResult:
    """Return the slices of x at the indices along an axis."""
    if requires_axis and axis is None and len(x.shape) > 1:
        raise Invalid(f"axis=None needs a 1-d x, got shape {x.shape}")
    if not any_index_rank and (len(indices.shape) != 1 or (axis is None and len(x.shape) != 1)):
        raise Unspecified(
            f"indices {indices.shape} must be 1-d, and so must x {x.shape} if axis is None, got "
            f"axis={axis}"
        )
    x = reshape_tensor(x, (len(x.codes),)) if axis is None else x
    axis = normalize_axis(axis or 0, len(x.shape))
    shape = replace_axis(x.shape, axis, *indices.shape)
    sources = _normalize_index_array(indices, x.shape[axis], shape, out_of_range)
    return make_result(
        reshape_tensor(gather_along_axis(x, axis, len(sources), sources.__getitem__), shape)
    )


@indexing(ALL, since="2024.12", call_count_factor=0.7)
def take_along_axis(
    x: Tensor, indices: Indices, *, axis: Axes = -1, out_of_range: OutOfRange = "unspecified"
) -> FormulaResult:
    """Return, for each slice along an axis, its elements at the corresponding indices."""
    if axis is None:
        return take(reshape_tensor(x, (len(x.codes),)), indices, out_of_range=out_of_range)
    axis = normalize_axis(axis, len(x.shape))
    if len(indices.shape) != len(x.shape):
        raise Malformed(f"indices {indices.shape} and x {x.shape} must have equal ranks")
    try:
        shape = broadcast_shapes(replace_axis(x.shape, axis, 1), indices.shape)
    except Invalid as error:
        raise (Malformed if x.codes.size and indices.flat.size else Unspecified)(error) from None
    sources = _normalize_index_array(indices, x.shape[axis], shape, out_of_range)
    sources = sources[compute_broadcast_offsets(indices.shape, shape)]
    broadcast_x = broadcast_tensor(x, replace_axis(shape, axis, x.shape[axis]))
    return make_result(
        gather_elements(broadcast_x, shape, lambda i: [*i[:axis], sources, *i[axis + 1 :]])
    )


def _resolve_unclipped_slice(part: slice, n: int) -> range:
    """Return the indices of a slice. The standard leaves out-of-range bounds unspecified."""
    low, high = (-n - 1, max(0, n - 1)) if (part.step or 1) < 0 else (-n, n)
    if not (-n <= (part.start or 0) <= n and low <= (part.stop or 0) <= high):
        raise Unspecified(f"{part} is out of range for an axis of {n} elements")
    return range(n)[part]


def _select_by_key(
    shape: Shape, key: Any, clips_slice_bounds: bool, implicit_ellipsis: bool, checks_bounds: bool
) -> Selection:
    """Return the selection for a basic indexing key."""
    parts: Sequence[Any] = key if isinstance(key, tuple) else (key,)
    unindexed_count = len(shape) - sum(part is not None and part is not ... for part in parts)
    if unindexed_count < 0:
        raise Invalid(f"key={key!r} has too many indices for shape {shape}")
    if parts.count(...) > 1:
        raise Invalid(f"key={key!r} has more than one ellipsis")
    if ... in parts:
        ellipsis_index = parts.index(...)
        parts = (
            *parts[:ellipsis_index],
            *[slice(None)] * unindexed_count,
            *parts[ellipsis_index + 1 :],
        )
    elif implicit_ellipsis:
        parts = (*parts, *[slice(None)] * unindexed_count)
    elif unindexed_count:
        raise Unspecified(
            f"key={key!r} must index every axis of shape {shape}, or have an ellipsis"
        )
    extents, index = iter(shape), []
    result: list[int] = []
    for part in parts:
        if part is None:
            result.append(1)
        elif isinstance(part, slice):
            n = next(extents)
            if part.step == 0:
                raise Malformed(f"slice steps must be nonzero, got key={key!r}")
            indices = range(n)[part] if clips_slice_bounds else _resolve_unclipped_slice(part, n)
            index.append((indices.start, indices.step, len(result)))
            result.append(len(indices))
        else:
            policy: OutOfRange = "raises" if checks_bounds else "unspecified"
            index.append((_normalize_indices(part, next(extents), policy), 0, 0))
    i = get_coordinates(tuple(result))
    sources = [start + step * i[axis] if step else start for start, step, axis in index]
    return tuple(result), ravel_index(shape, tuple(result), sources)


def _select_by_mask(shape: Shape, mask: Array, allows_empty_mask: bool) -> Selection:
    """Return the selection for a boolean mask over the leading axes."""
    rank = len(mask.shape)
    if rank > len(shape) or any(m not in (0, n) for m, n in zip(mask.shape, shape, strict=False)):
        raise Invalid(f"mask {mask.shape} does not match the leading axes of x {shape}")
    if mask.shape != shape[:rank] and not allows_empty_mask:
        raise Unspecified(
            f"the empty mask {mask.shape} does not match the leading axes of x {shape}"
        )
    block_size = prod(shape[rank:])
    true_offsets = np.arange(mask.flat.size)[mask.flat]
    return (len(true_offsets), *shape[rank:]), (
        true_offsets[:, None] * block_size + np.arange(block_size)
    ).reshape(-1)


def read_selection(x: Tensor, selection: Selection) -> FormulaResult:
    """Return the elements of `x` in `selection`."""
    return make_result(Tensor(selection[0], x.scalars, x.codes[selection[1]]))


def _write_selection(x: Tensor, selection: Selection, values: Tensor) -> FormulaResult:
    """Return `x` with `values` broadcast and written to `selection`."""
    shape, offsets = selection
    if not broadcasts_to(values.shape, shape):
        # Libraries drop leading axes of size 1, and may skip the check for an empty selection.
        error_type = Malformed if len(values.shape) <= len(shape) and len(offsets) else Unspecified
        raise error_type(f"values {values.shape} does not broadcast to the selection {shape}")
    return make_result(overwrite_elements(x, offsets, broadcast_tensor(values, shape)))


@indexing(ALL, name="array.__getitem__")
def getitem(
    x: Tensor,
    key: Key,
    *,
    clips_slice_bounds: bool = False,
    implicit_ellipsis: bool = False,
    checks_bounds: bool = False,
) -> FormulaResult:
    """Return x[key], for integers, slices, an ellipsis and None."""
    return read_selection(
        x, _select_by_key(x.shape, key, clips_slice_bounds, implicit_ellipsis, checks_bounds)
    )


@indexing(ALL, name="array.getitem_mask", required_trait="boolean_indexing", call_count_factor=0.6)
def getitem_mask(x: Tensor, mask: Mask, *, allows_empty_mask: bool = False) -> FormulaResult:
    """Return x[mask], for a boolean mask over the leading axes."""
    return read_selection(x, _select_by_mask(x.shape, mask, allows_empty_mask))


@indexing(ALL, name="array.getitem_integers", since="2024.12", call_count_factor=0.6)
def getitem_integers(
    x: Tensor,
    indices: Annotated[Any, NonPromoted(INTEGER, raw=True), ArgumentKind.INDEX | ArgumentKind.LIST],
    *,
    implicit_ellipsis: bool = False,
    out_of_range: OutOfRange = "unspecified",
) -> FormulaResult:
    """Return x[i, j, …], for one integer or integer array per axis, which broadcast."""
    arrays = [item if isinstance(item, Array) else Array.from_numpy(item) for item in indices]
    if len(arrays) > len(x.shape):
        raise Invalid(f"{len(arrays)} indices are too many for x of shape {x.shape}")
    if not arrays or (len(arrays) < len(x.shape) and not implicit_ellipsis):
        raise Unspecified(f"x of shape {x.shape} needs one index per axis, got {len(arrays)}")
    common_shape = broadcast_shapes(*(item.shape for item in arrays))
    trailing_shape = x.shape[len(arrays) :]
    shape, index = common_shape + trailing_shape, []
    for array, extent in zip(arrays, x.shape, strict=False):
        # A library that wraps index arrays need not wrap a single integer.
        policy = "unspecified" if out_of_range == "wraps" and not array.shape else out_of_range
        sources = _normalize_index_array(array, extent, shape, policy)
        index.append(
            sources[compute_broadcast_offsets(array.shape + (1,) * len(trailing_shape), shape)]
        )
    index += get_coordinates(shape)[len(common_shape) :]
    return read_selection(x, (shape, ravel_index(x.shape, shape, index)))


def infer_assignment_dtypes(args: Arguments, traits: Traits) -> DTypeAssignment:
    """Return the dtype of x as the working and result dtype, if `values` promote to it."""
    x, values = args["x"], args["values"]
    if not isinstance(values, Array):
        return check_scalars_fit(x.dtype, [values], truncates_fractions=args["truncates_fractions"])
    if promote_array_api([x, values]) is not x.dtype:
        raise Unspecified(f"values of {values.dtype} do not promote to the dtype of x, {x.dtype}")
    return x.dtype, (x.dtype,)


_ASSIGNMENT: dict[str, Any] = {
    "typing": infer_assignment_dtypes,
    "mutates_operand": True,
    "differentiable": False,
}


@indexing(ALL, name="array.__setitem__", call_count_factor=0.7, **_ASSIGNMENT)
def setitem(
    x: Tensor,
    key: Key,
    values: Tensor,
    *,
    clips_slice_bounds: bool = False,
    implicit_ellipsis: bool = False,
    checks_bounds: bool = False,
    truncates_fractions: bool = False,
) -> FormulaResult:
    """Return x after x[key] = values."""
    return _write_selection(
        x,
        _select_by_key(x.shape, key, clips_slice_bounds, implicit_ellipsis, checks_bounds),
        values,
    )


@indexing(
    ALL,
    name="array.setitem_mask",
    required_trait="boolean_indexing",
    call_count_factor=0.5,
    **_ASSIGNMENT,
)
def setitem_mask(
    x: Tensor,
    mask: Mask,
    values: Tensor,
    *,
    allows_empty_mask: bool = False,
    truncates_fractions: bool = False,
) -> FormulaResult:
    """Return x after x[mask] = values."""
    return _write_selection(x, _select_by_mask(x.shape, mask, allows_empty_mask), values)
