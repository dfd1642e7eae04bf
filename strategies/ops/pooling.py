"""Calls of the pooling ops, whose windows and indices must fit the input.

`rank` is the number of spatial axes, and a plane is all of them for one sample and channel.
"""

from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from opconform.oracle.dtypes import int64
from opconform.oracle.ops.pooling import get_unpooled_shape
from opconform.oracle.tensors.array import Array, Shape
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.registry import register_strategy
from opconform.strategies.inputs.named_dimensions import limit_for_large_batch
from opconform.strategies.inputs.shapes import LARGE_BATCH_SIZE
from opconform.strategies.invalid.mutators import make_argument_mutator
from opconform.strategies.scenarios import Scenario

_MAX_PLANE_SIZE = 1100
_SPATIAL_EXTENTS = {1: (2, 3, 4, 5, 7, 9), 2: (2, 3, 4, 5), 3: (2, 2, 3, 4)}


def _draw_input_shape(context: DrawContext, rank: int) -> Shape:
    """Return a shape with or without a batch axis, changed to suit the scenario."""
    source, is_size1 = context.source, context.shape_scenario is Scenario.SIZE1
    if context.draw_use_large_batch():
        leading_shape = source.choose(((LARGE_BATCH_SIZE, 1), (1, LARGE_BATCH_SIZE)))
        return *leading_shape, *[1] * (rank - 1), 2
    scenario_shape = context.draw_shape(max_extent=1025)
    leading_rank = source.choose((1, 1, 2) if is_size1 else (2, 1, 2))
    shape = [source.choose((2, 2, 3)) for _ in range(leading_rank)]
    shape += [source.choose(_SPATIAL_EXTENTS[rank]) for _ in range(rank)]
    if 0 in scenario_shape:
        return (0, *shape[-rank - 1 :])
    if is_size1:
        return tuple(1 if source.draw_one_in(2) else extent for extent in shape)
    if (long_extent := max(scenario_shape, default=1)) > 12:
        if long_extent > 64:
            shape = [min(extent, 2) for extent in shape]
        shape[source.draw_index(len(shape))] = long_extent
        while prod(shape[leading_rank:]) > _MAX_PLANE_SIZE:
            shape[shape.index(2, leading_rank)] = 1
    return tuple(shape)


def _draw_planes(context: DrawContext, shape: Shape, rank: int) -> Array:
    return context.draw_array(shape, along=range(len(shape) - rank, len(shape)))


def draw_window_arguments(
    context: DrawContext, settings: dict[str, list[int]], defaults: dict[str, list[int]]
) -> Args:
    """Return each per-axis setting as a tuple, as one integer, or omitted if it is the default."""
    args: Args = {}
    for name, values in settings.items():
        if values != defaults.get(name) or context.source.draw_one_in(3):
            is_integer = len(set(values)) == 1 and context.source.draw_one_in(2)
            args[name] = values[0] if is_integer else tuple(values)
    return args


def draw_per_axis(context: DrawContext, axis_choices: list[list[int]]) -> list[int]:
    """Return a value from each axis' choices. If they allow it, half of the time all are equal."""
    common = [value for value in axis_choices[0] if all(value in other for other in axis_choices)]
    if common and context.source.draw_one_in(2):
        return [context.source.choose(common)] * len(axis_choices)
    return [context.source.choose(choices) for choices in axis_choices]


def _draw_window(context: DrawContext, rank: int) -> dict[str, list[int]]:
    kernel_extents = [2, 1, 2, 3, 3, 4] if rank == 1 else [2, 1, 2, 3, 3]
    kernel = draw_per_axis(context, [kernel_extents] * rank)
    stride = kernel if context.source.draw_one_in(3) else draw_per_axis(context, [[1, 2, 3]] * rank)
    padding = draw_per_axis(context, [[0, *range(extent // 2 + 1)] for extent in kernel])
    return {"kernel_size": kernel, "stride": stride, "padding": padding}


def _draw_sliding_pool(rank: int, context: DrawContext) -> Args:
    shape, window = _draw_input_shape(context, rank), _draw_window(context, rank)
    dilations = [1, 1, 1, 2, 3] if "dilation" in context.signature.parameters else [1]
    dilation = window["dilation"] = draw_per_axis(context, [dilations] * rank)
    kernel, padding = window["kernel_size"], window["padding"]
    is_dilatable = context.scenario is Scenario.SIZE1 and max(dilations) > 1
    options = context.draw_options()
    if is_dilatable and shape[-1] == 1 and context.source.draw_one_in(3):
        if "return_indices" in context.signature.parameters:
            options["return_indices"] = True  # No element is there for the index to point at.
        # Both taps of the window lie in the padding, on either side of the one element.
        kernel[-1], dilation[-1], padding[-1] = context.source.choose_variant("window", [(2, 2, 1)])
    for axis, extent in enumerate(shape[-rank:]):  # Make the window fit the padded input.
        while dilation[axis] * (kernel[axis] - 1) >= extent + 2 * padding[axis]:
            if padding[axis] < kernel[axis] // 2:
                padding[axis] += 1
            else:
                dilation[axis] -= 1
    defaults = {"stride": kernel, "padding": [0] * rank, "dilation": [1] * rank}
    x = _draw_planes(context, shape, rank)
    return {"x": x, **draw_window_arguments(context, window, defaults), **options}


def _draw_adaptive_pool(rank: int, context: DrawContext) -> Args:
    source, shape = context.source, _draw_input_shape(context, rank)
    sizes: list[Any] = [
        source.choose((1, 1, 2, 3, extent, extent + 1, extent // 2 + 1, 7 - rank))
        for extent in shape[-rank:]
    ]
    sizes = limit_for_large_batch(shape, sizes, 1)
    if rank > 1 and source.draw_one_in(8):
        sizes[source.draw_index(rank)] = None
    is_integer = sizes[0] and sizes[0] < 8 and source.draw_one_in(3)
    x = _draw_planes(context, shape, rank)
    return {
        "x": x,
        "output_size": sizes[0] if is_integer else tuple(sizes),
        **context.draw_options(),
    }


def _draw_max_unpool(rank: int, context: DrawContext) -> Args:
    source, shape = context.source, _draw_input_shape(context, rank)
    window = {
        name: limit_for_large_batch(shape, values, 0 if name == "padding" else 1)
        for name, values in _draw_window(context, rank).items()
    }
    plane_shape, (kernel, stride, padding) = shape[-rank:], window.values()
    for axis, extent in enumerate(plane_shape):
        if extent > 64:
            stride[axis] = min(stride[axis], 2)
        padding[axis] = min(padding[axis], ((extent - 1) * stride[axis] + kernel[axis] - 1) // 2)
    output_plane = get_unpooled_shape(plane_shape, tuple(kernel), tuple(stride), tuple(padding))
    args = draw_window_arguments(context, window, {"stride": kernel, "padding": [0] * rank})
    if source.draw_one_in(2):  # output_size may differ from the default by less than a stride.
        output_plane = tuple(
            max(1, extent + source.choose(range(1 - step, step)))
            for extent, step in zip(output_plane, stride, strict=True)
        )
        is_full_shape = len(shape) == rank + 2 and source.draw_one_in(2)
        args["output_size"] = (*shape[:2], *output_plane) if is_full_shape else output_plane

    output_size, input_size, plane_count = (
        prod(output_plane),
        prod(plane_shape),
        prod(shape[:-rank]),
    )
    has_duplicates = output_size < input_size or source.draw_one_in(3)
    rows = [
        source.numpy_random.choice(output_size, input_size, replace=has_duplicates)
        for _ in range(min(plane_count, 4))
    ]
    flat = np.array([rows[plane % len(rows)] for plane in range(plane_count)], np.int64).reshape(-1)
    return {"x": _draw_planes(context, shape, rank), "indices": Array(int64, shape, flat), **args}


def _use_invalid_window(context: DrawContext, args: Args) -> Args:
    candidates: list[Args] = [
        {"kernel_size": max(args["x"].shape) + 1, "padding": 0, "ceil_mode": False},
        {"kernel_size": 2, "padding": 2, "dilation": 1},
        {"kernel_size": 0},
        {"stride": 0},
        {"padding": -1},
        {"dilation": 0},
    ]
    changes, parameters = context.source.choose(candidates), context.signature.parameters
    return args | {name: value for name, value in changes.items() if name in parameters}


def _use_wrong_rank(rank: int, context: DrawContext, args: Args) -> Args:
    shape = (2,) * context.source.choose((rank, rank + 3))
    return {"x": context.draw_array(shape), "kernel_size": 2}


def _use_out_of_range_index(rank: int, context: DrawContext, args: Args) -> Args:
    source, indices = context.source, args["indices"]
    size = prod(indices.shape[-rank:]) * 2**rank
    flat, index = np.zeros_like(indices.flat), source.choose((size, -1, size + 1, 2**32, -size))
    flat[source.draw_index(flat.size)] = index
    return {"x": args["x"], "indices": replace(indices, flat=flat), "kernel_size": 2}


def _use_too_few_indices(context: DrawContext, args: Args) -> Args:
    shape = (*args["x"].shape[:-1], args["x"].shape[-1] - 1)
    return {**args, "indices": Array(int64, shape, np.zeros(prod(shape), np.int64))}


def _use_oversized_output(rank: int, context: DrawContext, args: Args) -> Args:
    return {**args, "output_size": tuple(4 * extent + 8 for extent in args["x"].shape[-rank:])}


for _rank in (1, 2, 3):
    register_strategy(
        f"max_pool{_rank}d",
        f"avg_pool{_rank}d",
        mutators=[_use_invalid_window, _use_invalid_window, partial(_use_wrong_rank, _rank)],
    )(partial(_draw_sliding_pool, _rank))
    register_strategy(
        f"adaptive_avg_pool{_rank}d",
        f"adaptive_max_pool{_rank}d",
        mutators=[make_argument_mutator("output_size", -1)],
    )(partial(_draw_adaptive_pool, _rank))
    register_strategy(
        f"max_unpool{_rank}d",
        mutators=[
            *[partial(_use_out_of_range_index, _rank)] * 2,
            _use_too_few_indices,
            partial(_use_oversized_output, _rank),
        ],
    )(partial(_draw_max_unpool, _rank))
