"""Calls of `sum_to`, `prelu` and `sparse_linear`, whose operands' shapes depend on each other."""

from dataclasses import replace

import numpy as np

from opconform.oracle.dtypes import int64
from opconform.oracle.tensors.array import Array
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.registry import register_strategy
from opconform.strategies.inputs.shapes import draw_broadcastable_shape
from opconform.strategies.scenarios import Scenario


def _use_non_broadcastable_shape(context: DrawContext, args: Args) -> Args:
    shape = args["x"].shape
    return {
        **args,
        "shape": context.source.choose(((*shape[:-1], shape[-1] + 1), (1, *shape), (0,))),
    }


@register_strategy("sum_to", mutators=[_use_non_broadcastable_shape])
def _draw_sum_to(context: DrawContext) -> Args:
    input_shape = context.draw_shape()
    shape = draw_broadcastable_shape(context.source, input_shape)
    padded_shape = (1,) * (len(input_shape) - len(shape)) + shape
    summed_axes = [axis for axis, extent in enumerate(padded_shape) if extent == 1]
    return {"x": context.draw_array(input_shape, along=summed_axes), "shape": shape}


def _use_wrong_weight_count(context: DrawContext, args: Args) -> Args:
    return {**args, "weight": context.draw_array((max(args["x"].shape) + 1,))}


@register_strategy("prelu", mutators=[_use_wrong_weight_count])
def _draw_prelu(context: DrawContext) -> Args:
    shape = context.draw_shape()
    channels = shape[1] if len(shape) > 1 else 1
    weight_shape = context.source.choose(((channels,), (channels,), (channels,), (1,), ()))
    return {"x": context.draw_array(shape), "weight": context.draw_array(weight_shape)}


def _use_out_of_range_coordinate(context: DrawContext, args: Args) -> Args:
    indices = args["indices"]
    flat, index = indices.flat.copy(), context.source.draw_index(indices.flat.size)
    extent = args["batch"] if index < indices.shape[1] else args["weight"].shape[1]
    flat[index] = context.source.choose((extent, -1, extent + 1000))
    return {**args, "indices": replace(indices, flat=flat)}


def _lengthen_values_or_bias(context: DrawContext, args: Args) -> Args:
    name = context.source.choose(("values", "bias"))
    return {**args, name: context.draw_array((args[name].shape[0] + 1,))}


@register_strategy(
    "sparse_linear", mutators=[_use_out_of_range_coordinate, _lengthen_values_or_bias]
)
def _draw_sparse_linear(context: DrawContext) -> Args:
    """Draw a call whose batch, feature, output and entry counts are the extents of one shape."""
    source = context.source
    extents = [*(context.draw_shape(max_extent=1025) or (1, 1, 1, 1)), 2, 3, 4, 5][:4]
    source.random.shuffle(extents)
    batch, features, outputs, entry_count = extents
    outputs = min(outputs, max(2, 5000 // max(batch, entry_count, 1)))
    if context.shape_scenario is Scenario.BASIC:
        entry_count *= source.choose((1, 2, 3))
    if not (batch and features):
        entry_count = 0
    coordinates = [
        source.numpy_random.integers(0, max(extent, 1), entry_count) for extent in (batch, features)
    ]
    return {
        "indices": Array(int64, (2, entry_count), np.concatenate(coordinates)),
        "values": context.draw_array((entry_count,)),
        "weight": context.draw_array((outputs, features)),
        "bias": context.draw_array((outputs,)),
        "batch": batch,
    }
