"""Calls of the normalizations, whose parameters have an element for each feature or channel."""

from dataclasses import replace

from opconform.oracle.tensors.array import Shape
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.registry import register_strategy
from opconform.strategies.inputs.named_dimensions import (
    SMALL_COUNTS,
    SMALL_EXTENTS,
    SPATIAL_NAMES,
    draw_dimensions,
    draw_optional_arguments,
    draw_rows,
)
from opconform.strategies.invalid.mutators import make_argument_mutator, make_extent_mutator
from opconform.strategies.scenarios import Scenario

_AFFINE_MUTATOR = make_extent_mutator("weight", "bias")


def _draw_affine_names(context: DrawContext) -> tuple[str, ...]:
    """Return which of weight and bias are passed, within a kernel's limits on operand counts."""
    both = ("weight", "bias")
    if not (limits := context.signature.limits):
        return context.source.choose([(), ("weight",), ("bias",), both, both])
    min_operands, max_operands = limits.operands
    count = context.source.choose((0, 1, 2, 2))
    return both[: min(max(count, min_operands - 1), max_operands - 1)]


@register_strategy(
    "layer_norm",
    "native_layer_norm",
    "rms_norm",
    mutators=[make_extent_mutator("x", axes=(-1,)), _AFFINE_MUTATOR],
)
def _draw_layer_norm(context: DrawContext) -> Args:
    source, limits = context.source, context.signature.limits
    shape, axis_count = context.draw_shape_with_min_rank(1, max_extent=16385), 1
    if "normalized_shape" in context.signature.parameters and not (limits and limits.last_axis):
        axis_count = min(source.choose((1, 1, 1, 2, 3)), len(shape))
    if context.shape_scenario is Scenario.LARGE and not (limits and limits.ranks):
        # Either the rows are wide, or there are many of them to sum for the parameters.
        if len(shape) == 1 and shape[0] < 300:
            shape += (2,)
        shape, axis_count = tuple(sorted(shape, reverse=source.draw_one_in(2))), 1
    affine_names, normalized_shape = _draw_affine_names(context), shape[-axis_count:]
    return {
        "x": context.draw_array(shape, along=range(len(shape) - axis_count, len(shape))),
        **{name: context.draw_array(normalized_shape) for name in affine_names},
        "normalized_shape": normalized_shape,
        **context.draw_options(),
    }


def _draw_image_extents(context: DrawContext, **channel_choices: Shape) -> Shape:
    """Return the batch size, an extent for each of `channel_choices`, and 0 to 3 spatial ones."""
    spatial_names = SPATIAL_NAMES[: context.source.choose((2, 2, 2, 1, 0, 3))]
    choices = {
        "batch": SMALL_COUNTS,
        **channel_choices,
        **dict.fromkeys(spatial_names, SMALL_EXTENTS),
    }
    extents = draw_dimensions(
        context,
        choices,
        may_be_empty=["batch", *spatial_names],
        max_extent=4097,
        max_gradient_size=130,
    )
    return tuple(extents.values())


@register_strategy(
    "group_norm",
    "native_group_norm",
    mutators=[_AFFINE_MUTATOR, make_argument_mutator("num_groups", 7, 11)],
)
def _draw_group_norm(context: DrawContext) -> Args:
    grouped_shape = _draw_image_extents(context, groups=SMALL_COUNTS, group_size=SMALL_COUNTS)
    batch, groups, group_size, *spatial_shape = grouped_shape
    channels = groups * group_size
    x = context.draw_array(grouped_shape, along=range(2, len(grouped_shape)))
    weight, bias = context.draw_array((channels,)), context.draw_array((channels,))
    return {
        "x": replace(x, shape=(batch, channels, *spatial_shape)),
        **draw_optional_arguments(context, weight=weight, bias=bias),
        "num_groups": groups,
        **context.draw_options(),
    }


_BATCH_NORM_MUTATORS = [_AFFINE_MUTATOR, make_extent_mutator("running_mean", "running_var")]


@register_strategy("batch_norm", mutators=_BATCH_NORM_MUTATORS)
@register_strategy(
    "native_batch_norm", mutators=_BATCH_NORM_MUTATORS, scenarios={*Scenario} - {Scenario.EMPTY}
)
def _draw_batch_norm(context: DrawContext) -> Args:
    source, shape = context.source, _draw_image_extents(context, channels=SMALL_EXTENTS)
    args, channels = context.draw_options(), shape[1]
    args["training"] = 0 not in shape and not source.draw_one_in(3)
    if not (args["training"] and source.draw_one_in(3)):
        ordinary_context = replace(context, scenario=Scenario.BASIC)
        variances = draw_rows(ordinary_context, channels)
        args["running_mean"] = draw_rows(ordinary_context, channels)
        args["running_var"] = replace(variances, flat=abs(variances.flat))
    x = context.draw_array(shape, along=[0, *range(2, len(shape))])
    weight, bias = draw_rows(context, channels), draw_rows(context, channels)
    return {"x": x, **draw_optional_arguments(context, weight=weight, bias=bias), **args}
