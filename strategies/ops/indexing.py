"""Calls of the ops that index arrays, or assign to them."""

from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from opconform.oracle.dtypes import DType, bool_, int8, int32, int64, uint8
from opconform.oracle.errors import Unspecified
from opconform.oracle.promotion import promote_array_api
from opconform.oracle.tensors.array import Array, Shape
from opconform.oracle.tensors.indexing import replace_axis
from opconform.strategies.generation.choice_source import ChoiceSource
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.registry import register_strategy
from opconform.strategies.inputs.shapes import draw_broadcastable_shape
from opconform.strategies.invalid.mutators import (
    make_axis_mutator,
    make_extent_mutator,
    require_convention,
)
from opconform.strategies.ops.creation import draw_compatible_scalar
from opconform.strategies.scenarios import Scenario


def draw_indices(
    source: ChoiceSource,
    shape: Shape,
    extent: int,
    dtype: DType = int64,
    *,
    allow_negative: bool = True,
) -> Array:
    """Return valid indices for an axis of `extent` elements, with repeats and both ends."""
    count, extent = prod(shape), min(extent, int(dtype.max_value))
    positions = (source.numpy_random.random(count) * (extent + 2)).astype(np.intp)
    flat = positions.clip(1, max(extent, 1)) - 1
    if allow_negative and dtype.signed and not source.draw_one_in(3):
        flat[source.numpy_random.permutation(count) <= 0.4 * count] -= extent
        if count > 1:
            flat[0] = -1
    return Array(dtype, shape, flat.astype(dtype.numpy))


def draw_index_dtype(context: DrawContext) -> DType:
    """Return an index dtype. For large inputs it may be too narrow for the extent or a total."""
    narrow_dtypes = (int8, int8, uint8) if context.scenario is Scenario.LARGE else ()
    return context.source.choose((int64, int64, int32, int32, *narrow_dtypes))


def _draw_index_count(context: DrawContext, shape: Shape, axis: int) -> int:
    """Return how many indices to take along `axis`, such that the result stays small."""
    counts = [1, 2, 3, 5, shape[axis]]
    if context.shape_scenario is Scenario.EMPTY:
        counts += [0, 0]
    slice_size, max_size = prod(replace_axis(shape, axis)), max(2 * prod(shape), 100)
    index_count = context.source.choose(
        [count for count in counts if count * slice_size <= max_size]
    )
    return index_count if shape[axis] else 0


def _displace_index(context: DrawContext, indices: Array, extent: int) -> Array:
    """Return `indices` as int64, with one element out of range for an axis of `extent` elements."""
    source, flat = context.source, indices.flat.astype(np.int64)
    if flat.size:
        index = source.choose((extent, extent, -extent - 1, 2 * extent + 1, extent + 256))
        flat[source.draw_index(flat.size)] = index
    return Array(int64, indices.shape, flat)


def _use_out_of_range_index(context: DrawContext, args: Args) -> Args:
    x, indices = args["x"], args["indices"]
    if isinstance(indices, tuple):
        axis = next(axis for axis, index in enumerate(indices) if isinstance(index, Array))
        displaced = _displace_index(context, indices[axis], x.shape[axis])
        return {**args, "indices": (*indices[:axis], displaced, *indices[axis + 1 :])}
    axis = args.get("axis", context.signature.defaults["axis"])
    extent = x.flat.size if axis is None else x.shape[axis]
    return {**args, "indices": _displace_index(context, indices, extent)}


def _draw_wrapping_index(context: DrawContext, args: Args) -> Args:
    """Return `args`, in some calls with an index out of range if the dialect wraps those."""
    if context.signature.defaults["out_of_range"] == "wraps" and context.source.draw_one_in(4):
        return _use_out_of_range_index(context, args)
    return args


_OUT_OF_RANGE_MUTATOR = require_convention("out_of_range", _use_out_of_range_index, "raises")


def _draw_flat_take(context: DrawContext, shape: Shape) -> Args:
    """Draw a call that indexes the flattened input."""
    size, allow_negative = prod(shape), context.source.draw_one_in(2)
    count = _draw_index_count(context, (size,), 0)
    indices = draw_indices(context.source, (count,), size, allow_negative=allow_negative)
    return {"x": context.draw_array(shape), "indices": indices, "axis": None}


def _omit_axis(context: DrawContext, args: Args) -> Args:
    x = context.draw_array((2, 3))
    return {"x": x, "indices": draw_indices(context.source, (2,), 2, allow_negative=False)}


@register_strategy(
    "take",
    mutators=[
        make_axis_mutator(),
        _OUT_OF_RANGE_MUTATOR,
        require_convention("requires_axis", _omit_axis),
    ],
)
def _draw_take(context: DrawContext) -> Args:
    source, shape = context.source, context.draw_shape_with_min_rank(1)
    rank, any_index_rank = len(shape), context.signature.defaults["any_index_rank"]
    if any_index_rank and source.draw_one_in(6):
        args = _draw_flat_take(context, shape)
        return args if source.draw_one_in(2) else {"x": args["x"], "indices": args["indices"]}
    args = context.draw_axis(1) if rank == 1 else {"axis": source.draw_index(2 * rank) - rank}
    if context.scenario is Scenario.LARGE and rank > 1 and source.draw_one_in(2):
        args = {"axis": shape.index(max(shape))}
    axis = (args.get("axis") or 0) % rank
    count, dtype = _draw_index_count(context, shape, axis), draw_index_dtype(context)
    index_shape: Shape = (count,)
    if any_index_rank and count and source.draw_one_in(4):
        index_shape = source.choose(((), (count, 1), (2, min(count, 3))))
    args["x"] = context.draw_array(shape)
    args["indices"] = draw_indices(source, index_shape, shape[axis], dtype)
    return _draw_wrapping_index(context, args)


@register_strategy("take_along_axis", mutators=[make_axis_mutator(), _OUT_OF_RANGE_MUTATOR])
def _draw_take_along_axis(context: DrawContext) -> Args:
    source, shape = context.source, context.draw_shape_with_min_rank(1)
    args = context.draw_axis(len(shape))
    if args.get("axis", -1) is None:
        return _draw_flat_take(context, shape)
    axis = args.get("axis", -1) % len(shape)
    x_shape = list(shape)
    index_shape = list(replace_axis(shape, axis, _draw_index_count(context, shape, axis)))
    for other_axis in range(len(shape)):
        if other_axis != axis and source.draw_one_in(4):  # Either operand may be broadcast.
            source.choose((x_shape, index_shape))[other_axis] = 1
    indices = draw_indices(source, tuple(index_shape), shape[axis])
    x = context.draw_array(tuple(x_shape))
    return _draw_wrapping_index(context, {"x": x, "indices": indices, **args})


def _draw_slice(context: DrawContext, extent: int) -> slice:
    """Return a slice that the dialect defines for an axis of `extent` elements."""
    source, signature = context.source, context.signature
    negative_steps = (-1, -1, -2, -3) if signature.dialect.negative_strides else ()
    step = source.choose((None, None, 1, 2, 3, max(extent, 1), *negative_steps))
    is_reversed = (step or 1) < 0
    if source.draw_one_in(2):  # Uniformly drawn bounds mostly select little or nothing.
        start, stop = (max(-extent, -2), 0) if is_reversed else (min(extent, 1), max(-extent, -1))
        return slice(source.choose((None, start)), source.choose((None, stop)), step)
    if signature.defaults["clips_slice_bounds"] and source.draw_one_in(2):
        outside = (extent + 1, extent + 3, -extent - 1, -extent - 3)
        bounds = (None, *outside, source.random.randint(-extent, extent))
        return slice(source.choose(bounds), source.choose(bounds), step)
    random_starts = [source.random.randint(-extent, extent) for _ in range(2)]
    starts = (None, *random_starts, extent, -extent)
    min_stop, max_stop = (-extent - 1, max(extent - 1, 0)) if is_reversed else (-extent, extent)
    stops = (None, source.random.randint(min_stop, max_stop), max_stop, min_stop)
    return slice(source.choose(starts), source.choose(stops), step)


def _draw_key(context: DrawContext, shape: Shape, *, allow_new_axes: bool) -> tuple[Any, Shape]:
    """Return a basic-indexing key for `shape`, and the shape that it selects without new axes."""
    source = context.source
    items: list[Any] = [
        source.random.randrange(-extent, extent)
        if extent and source.draw_one_in(3)
        else _draw_slice(context, extent)
        for extent in shape
    ]
    if context.signature.defaults["implicit_ellipsis"] and source.draw_one_in(4):
        del items[source.draw_index(len(items) + 1) :]
    trailing_shape = shape[len(items) :]
    ellipsis_start, ellipsis_span = source.draw_index(len(items) + 1), None
    if not trailing_shape and source.draw_one_in(3):
        ellipsis_span = slice(ellipsis_start, source.random.randint(ellipsis_start, len(items)))
        items[ellipsis_span] = [slice(None)] * len(items[ellipsis_span])
    sliced_extents = [
        len(range(extent)[item])
        for extent, item in zip(shape, items, strict=False)
        if isinstance(item, slice)
    ]
    if ellipsis_span:
        items[ellipsis_span] = [...]
    while allow_new_axes and source.draw_one_in(4):
        items.insert(source.draw_index(len(items) + 1), None)
    key = items[0] if len(items) == 1 and source.draw_one_in(2) else tuple(items)
    return key, (*sliced_extents, *trailing_shape)


def _use_malformed_key(context: DrawContext, args: Args) -> Args:
    """Use too many indices, or two ellipses."""
    rank = len(args["x"].shape)
    keys = ((0,) * (rank + 1), (..., ...), (..., 0, ...), (*[slice(None)] * rank, ..., 0))
    return {**args, "key": context.source.choose(keys)}


def _use_out_of_range_key(context: DrawContext, args: Args) -> Args:
    x = args["x"] if args["x"].shape else context.draw_array((3,))
    bad_axis = context.source.draw_index(len(x.shape))
    extent = x.shape[bad_axis]
    index = context.source.choose((extent, -extent - 1, extent + 256))
    key = tuple(index if axis == bad_axis else slice(None) for axis in range(len(x.shape)))
    if "values" in args:
        return {**args, "x": x, "key": key, "values": context.draw_array(())}
    return {"x": x, "key": key}


_KEY_MUTATORS = [_use_malformed_key, require_convention("checks_bounds", _use_out_of_range_key)]


@register_strategy("array.__getitem__", mutators=_KEY_MUTATORS)
def _draw_getitem(context: DrawContext) -> Args:
    x = context.draw_array(context.draw_shape(max_rank=8))
    key, _ = _draw_key(context, x.shape, allow_new_axes=True)
    return {"x": x, "key": key}


def _draw_assigned_values(context: DrawContext, x: Array, shape: Shape) -> Any:
    """Return a Python scalar or an array that can be assigned to a selection of `shape` in `x`."""
    if context.source.draw_one_in(3):
        return draw_compatible_scalar(context)
    if context.source.draw_one_in(2):
        shape = draw_broadcastable_shape(context.source, shape)
    values = context.draw_array(shape, context.draw_second_dtype())
    with suppress(Unspecified):
        if promote_array_api([x, values]) is x.dtype:
            return values
    return context.draw_array(shape)


@register_strategy(
    "array.__setitem__",
    mutators=_KEY_MUTATORS,
    optional_error_mutators=[make_extent_mutator("values")],
)
def _draw_setitem(context: DrawContext) -> Args:
    x = context.draw_array(context.draw_shape(max_rank=8))
    key, selected_shape = _draw_key(context, x.shape, allow_new_axes=False)
    return {"x": x, "key": key, "values": _draw_assigned_values(context, x, selected_shape)}


@register_strategy(
    "array.getitem_mask", "array.setitem_mask", mutators=[make_extent_mutator("mask")]
)
def _draw_mask_indexing(context: DrawContext) -> Args:
    source, x = context.source, context.draw_array(context.draw_shape(max_rank=8))
    mask_rank = min(len(x.shape), source.choose((1, 1, 2, 3, 8, 8, 0)))
    mask_shape = x.shape[:mask_rank]
    is_empty = context.shape_scenario is Scenario.EMPTY
    allows_empty_mask = context.signature.defaults["allows_empty_mask"]
    if is_empty and allows_empty_mask and mask_rank and source.draw_one_in(3):
        x = context.draw_array(tuple(extent or 2 for extent in x.shape))
        mask_shape = replace_axis(x.shape[:mask_rank], source.draw_index(mask_rank), 0)
    mask = context.draw_array(mask_shape, bool_)
    selected_shape = (int(mask.flat.sum()), *x.shape[mask_rank:])
    return {"x": x, "mask": mask, "values": _draw_assigned_values(context, x, selected_shape)}


@register_strategy(
    "array.getitem_integers", mutators=[make_extent_mutator("indices"), _OUT_OF_RANGE_MUTATOR]
)
def _draw_integer_array_indexing(context: DrawContext) -> Args:
    source, result_shape = context.source, context.draw_shape(max_rank=4)
    shape = tuple(source.choose((1, 2, 3, 5)) for _ in range(source.choose((1, 2, 2, 3))))
    if context.scenario is Scenario.LARGE:  # Indices beyond the range of a narrow integer.
        shape = replace_axis(
            shape, source.draw_index(len(shape)), source.choose((3, 33, 257, 1025))
        )
    index_shapes = [result_shape]
    index_shapes += [draw_broadcastable_shape(source, result_shape) for _ in shape[1:]]
    source.random.shuffle(index_shapes)
    indices = tuple(
        source.random.randrange(-extent, extent)
        if index_shape != result_shape and source.draw_one_in(3)
        else draw_indices(source, index_shape, extent)
        for index_shape, extent in zip(index_shapes, shape, strict=True)
    )
    if context.signature.defaults["implicit_ellipsis"] and source.draw_one_in(4):
        shape += (source.choose((1, 2, 3)),)
    return _draw_wrapping_index(context, {"x": context.draw_array(shape), "indices": indices})
