"""Calls of the loss functions."""

from dataclasses import replace

import numpy as np

from opconform.oracle.tensors.array import Array, Shape
from opconform.oracle.tensors.indexing import replace_axis
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.registry import register_strategy
from opconform.strategies.inputs.named_dimensions import (
    SMALL_COUNTS,
    SMALL_EXTENTS,
    draw_dimensions,
    draw_rows,
)
from opconform.strategies.invalid.mutators import (
    make_extent_mutator,
    make_out_of_range_index_mutator,
)
from opconform.strategies.ops.indexing import draw_indices
from opconform.strategies.scenarios import Scenario

_DEFAULT_IGNORE_INDEX = -100


@register_strategy("mse_loss", mutators=[make_extent_mutator("target")])
def _draw_mse_loss(context: DrawContext) -> Args:
    shape = context.draw_shape(max_extent=16385, max_rank=8)
    x, target = context.draw_array(shape), context.draw_array(shape)
    return {"x": x, "target": target, **context.draw_options()}


def _get_class_count(args: Args) -> int:
    shape = args["x"].shape
    return int(shape[1] if len(shape) > 1 else shape[0])


def _draw_scores(context: DrawContext) -> tuple[Args, int]:
    """Return the scores x with options and class weights, and the axis of the classes."""
    source = context.source
    spatial_names = ("height", "width")[: source.choose((0, 0, 0, 1, 2))]
    choices: dict[str, Shape] = {"batch": SMALL_EXTENTS, "classes": SMALL_EXTENTS}
    choices |= dict.fromkeys(spatial_names, SMALL_COUNTS)
    extents = draw_dimensions(
        context,
        choices,
        may_be_empty=["batch"],
        prefer_long=["classes"],
        max_extent=4097,
        max_gradient_size=150,
    )
    shape, class_axis = tuple(extents.values()), 1
    if not spatial_names and shape[0] and source.draw_one_in(5):  # One sample without a batch axis.
        shape, class_axis = shape[1:], 0
    args = {"x": context.draw_array(shape, along=[class_axis]), **context.draw_options()}
    if source.draw_one_in(2):
        weight = draw_rows(replace(context, scenario=Scenario.BASIC), shape[class_axis])
        flat = np.where(np.isfinite(weight.flat), abs(weight.flat), weight.flat.dtype.type(1))
        args["weight"] = replace(weight, flat=flat)
    return args, class_axis


@register_strategy(
    "nll_loss",
    "cross_entropy",
    mutators=[
        make_out_of_range_index_mutator("indices", _get_class_count),
        make_extent_mutator("indices"),
        make_extent_mutator("weight"),
    ],
)
def _draw_class_index_loss(context: DrawContext) -> Args:
    source, (args, class_axis) = context.source, _draw_scores(context)
    target_shape = replace_axis(args["x"].shape, class_axis)
    target = draw_indices(source, target_shape, _get_class_count(args), allow_negative=False)
    ignore_index = source.choose((_DEFAULT_IGNORE_INDEX, _DEFAULT_IGNORE_INDEX, 0, 1, -1, 255))
    ignored_fraction = source.choose((0, 0, 0.3, 0.3, 0.6, 1))
    is_ignored = source.numpy_random.random(target.flat.size) < ignored_fraction
    args["indices"] = replace(target, flat=np.where(is_ignored, ignore_index, target.flat))
    return args if ignore_index == _DEFAULT_IGNORE_INDEX else {**args, "ignore_index": ignore_index}


@register_strategy("soft_cross_entropy", mutators=[make_extent_mutator("weight")])
def _draw_soft_cross_entropy(context: DrawContext) -> Args:
    args, class_axis = _draw_scores(context)
    values = replace(context, scenario=Scenario.BASIC).draw_array(
        args["x"].shape, along=[class_axis]
    )
    weights = np.nan_to_num(abs(values.numpy()).astype(float), posinf=1) + 2**-6
    probabilities = weights / weights.sum(class_axis, keepdims=True)
    return {**args, "target": Array.from_numpy(probabilities.astype(context.dtype.numpy))}
