"""Calls of torch's ops that read or write by indices and by masks."""

from math import prod

import numpy as np

from opconform.oracle.dtypes import bool_, int32, int64
from opconform.oracle.tensors.array import Array, Shape
from opconform.oracle.tensors.indexing import replace_axis
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.registry import register_strategy
from opconform.strategies.inputs.shapes import draw_broadcastable_shape
from opconform.strategies.invalid.mutators import (
    make_axis_mutator,
    make_extent_mutator,
    make_out_of_range_index_mutator,
)
from opconform.strategies.ops.creation import draw_compatible_scalar
from opconform.strategies.ops.indexing import draw_indices
from opconform.strategies.scenarios import Scenario

_MAX_SIZE = 20_000
"""The oracle processes each index separately."""


def _draw_bounded_shape(context: DrawContext, min_rank: int = 0) -> Shape:
    """Return a shape of the scenario, with its short axes halved until it is within `_MAX_SIZE`."""
    shape = list(context.draw_shape_with_min_rank(min_rank, max_extent=4097))
    while prod(shape) > _MAX_SIZE:
        shape[shape.index(min(extent for extent in shape if extent > 1))] //= 2
    return tuple(shape)


def _draw_axis_indices(context: DrawContext) -> tuple[Shape, int, Array]:
    """Return the shape of x, an axis, and indices. Either may be the longer one along that axis."""
    source, shape = context.source, _draw_bounded_shape(context)
    if not shape:
        return (), source.choose((0, -1)), Array.from_numpy(np.int64(0))
    axis = source.draw_index(len(shape))
    lengths = [shape[axis], source.choose((1, 2, 3, 5, shape[axis], shape[axis]))]
    source.random.shuffle(lengths)
    x_length, index_count = sorted(lengths, reverse=True) if 0 in lengths else lengths
    extents = tuple(
        extent - 1 if extent > 1 and source.draw_one_in(5) else extent for extent in shape
    )
    indices = draw_indices(
        source, replace_axis(extents, axis, index_count), x_length, allow_negative=False
    )
    if index_count <= x_length and source.draw_one_in(2):  # No index occurs twice in a slice.
        permutations = np.argsort(
            source.numpy_random.random(replace_axis(extents, axis, x_length)), axis
        )
        indices = Array.from_numpy(permutations.take(range(index_count), axis))
    axis_argument = axis - len(shape) if source.draw_one_in(3) else axis
    return replace_axis(shape, axis, x_length), axis_argument, indices


def _use_oversized_indices(context: DrawContext, args: Args) -> Args:
    shape = tuple(extent + 1 for extent in args["x"].shape)
    indices = Array.from_numpy(np.zeros(shape, np.int64))
    return {**args, "indices": indices, "values": context.draw_array(shape)}


_GATHER_MUTATORS = [
    make_axis_mutator(),
    make_out_of_range_index_mutator("indices", lambda args: args["x"].shape[args["axis"]]),
]
_SCATTER_MUTATORS = [*_GATHER_MUTATORS, _use_oversized_indices]


@register_strategy("gather", mutators=_GATHER_MUTATORS)
def _draw_gather(context: DrawContext) -> Args:
    shape, axis, indices = _draw_axis_indices(context)
    return {"x": context.draw_array(shape), "indices": indices, "axis": axis}


def _draw_scatter_call(context: DrawContext, *, accepts_scalar: bool) -> Args:
    """Return a call whose values are an array or, with `accepts_scalar`, sometimes a scalar."""
    source, (shape, axis, indices) = context.source, _draw_axis_indices(context)
    values_shape = indices.shape
    if context.scenario is not Scenario.GRADIENT and source.draw_one_in(4):  # It may be larger.
        values_shape = tuple(extent + source.draw_index(2) for extent in values_shape)
    values = context.draw_array(values_shape, along=[axis % len(shape)] if shape else [])
    if accepts_scalar and source.draw_one_in(4):
        values = draw_compatible_scalar(context)
    x = context.draw_array(shape)
    return {"x": x, "indices": indices, "values": values, "axis": axis, **context.draw_options()}


@register_strategy("scatter", mutators=_SCATTER_MUTATORS)
def _draw_scatter(context: DrawContext) -> Args:
    return _draw_scatter_call(context, accepts_scalar=True)


@register_strategy("scatter_add", "scatter_reduce", mutators=_SCATTER_MUTATORS)
def _draw_scatter_reduction(context: DrawContext) -> Args:
    return _draw_scatter_call(context, accepts_scalar=False)


def _draw_index_list(context: DrawContext) -> tuple[Shape, tuple[Array | None, ...], Shape]:
    """Return the shape of x, an index array, a mask or None per axis, and the selected shape."""
    source, shape = context.source, _draw_bounded_shape(context, min_rank=1)
    rank = len(shape)
    axes = sorted(source.random.sample(range(rank), min(rank, source.choose((1, 1, 2, 2, 3)))))
    first_axis = axes[0]
    indices: list[Array | None] = [None] * (axes[-1] + 1)
    if source.draw_one_in(4):
        mask_shape = shape[first_axis : first_axis + source.choose((1, 1, 2))]
        indices[first_axis:] = [context.draw_array(mask_shape, bool_)]
    else:
        common_shape = source.choose([(3,), (2,), (2, 3), (1,), (), *[(shape[first_axis],)] * 2])
        if not all(shape[axis] for axis in axes):
            common_shape = (0,)
        dtype = source.choose((int64, int64, int32))
        for axis in axes:
            index_shape = common_shape
            if axis != first_axis and 0 not in common_shape:
                index_shape = draw_broadcastable_shape(source, common_shape)
            indices[axis] = draw_indices(source, index_shape, shape[axis], dtype)
    key = tuple(slice(None) if index is None else index.numpy() for index in indices)
    return shape, tuple(indices), np.broadcast_to(False, shape)[key].shape


def _use_out_of_range_index_list(context: DrawContext, args: Args) -> Args:
    extent = args["x"].shape[0]
    indices = (
        Array.from_numpy(np.array([0, context.source.choose((extent, -extent - 1, 2**32))])),
    )
    changes = {"indices": indices, "values": context.draw_array(())}
    return {name: changes.get(name, value) for name, value in args.items()}


def _use_too_many_indices(context: DrawContext, args: Args) -> Args:
    return {
        **args,
        "indices": (Array.from_numpy(np.zeros(1, np.int64)),) * (len(args["x"].shape) + 1),
    }


@register_strategy(
    "index", "index_put", mutators=[_use_out_of_range_index_list, _use_too_many_indices]
)
def _draw_advanced_indexing(context: DrawContext) -> Args:
    shape, indices, values_shape = _draw_index_list(context)
    if context.source.draw_one_in(3):
        values_shape = draw_broadcastable_shape(context.source, values_shape)
    x, values = context.draw_array(shape), context.draw_array(values_shape)
    return {"x": x, "indices": indices, "values": values, **context.draw_options()}


def _draw_masked_input(context: DrawContext) -> tuple[Args, Shape]:
    """Return x and a mask, one of which may be broadcast, and their common shape."""
    source, shape = context.source, context.draw_shape(max_rank=8)
    x_shape = shape
    mask_shape = draw_broadcastable_shape(source, shape) if source.draw_one_in(2) else shape
    if context.scenario is not Scenario.OUT and source.draw_one_in(6):
        x_shape, mask_shape = mask_shape, x_shape
    return {"x": context.draw_array(x_shape), "mask": context.draw_array(mask_shape, bool_)}, shape


@register_strategy("masked_fill", mutators=[make_extent_mutator("mask")])
def _draw_masked_fill(context: DrawContext) -> Args:
    args, _ = _draw_masked_input(context)
    is_array = context.source.draw_one_in(3)
    return {
        **args,
        "values": context.draw_array(()) if is_array else draw_compatible_scalar(context),
    }


@register_strategy("masked_select", "masked_scatter", mutators=[make_extent_mutator("mask")])
def _draw_masked_copy(context: DrawContext) -> Args:
    args, shape = _draw_masked_input(context)
    true_count = int(np.broadcast_to(args["mask"].numpy(), shape).sum())
    values_shape = context.source.choose([shape, (true_count,), (true_count + 2,), (2, true_count)])
    return {**args, "values": context.draw_array(values_shape)}
