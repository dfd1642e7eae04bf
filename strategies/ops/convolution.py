"""Calls of the convolutions, whose channels, groups and windows must suit each other."""

from functools import partial
from math import prod

from opconform.oracle.tensors.array import Shape
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.registry import OP_STRATEGIES, OpStrategy, register_strategy
from opconform.strategies.inputs.named_dimensions import (
    SMALL_COUNTS,
    SMALL_EXTENTS,
    SPATIAL_NAMES,
    draw_dimensions,
    draw_optional_arguments,
    draw_periodic_array,
    limit_for_large_batch,
)
from opconform.strategies.inputs.shapes import LARGE_BATCH_SIZE
from opconform.strategies.invalid.mutators import make_argument_mutator, make_extent_mutator
from opconform.strategies.ops.pooling import draw_per_axis, draw_window_arguments
from opconform.strategies.scenarios import Scenario

_SPATIAL_EXTENTS = {1: (3, 4, 5, 7, 9), 2: (2, 3, 4, 5), 3: (2, 2, 3)}
"""By the number of spatial axes."""
_DEFAULT_SETTINGS = {"stride": 1, "padding": 0, "dilation": 1, "output_padding": 0}
_Settings = dict[str, list[int]]
"""For each window parameter, a value per spatial axis."""


def _draw_window(context: DrawContext, rank: int) -> tuple[list[int], _Settings]:
    """Return the kernel's extents, and the stride, padding and dilation."""
    if context.shape_scenario is Scenario.SIZE1:
        kernel_extents = [1, 2]
    else:
        kernel_extents = [3, 1, 2, 3, 4, 5] if rank == 1 else [3, 1, 2, 3]
    kernel = draw_per_axis(context, [kernel_extents] * rank)
    if context.scenario is Scenario.LARGE and rank < 3 and context.source.draw_one_in(6):
        kernel = [1] * (rank - 1) + [context.source.choose((7, 11, 17))]
    while prod(kernel) > (9 if context.scenario is Scenario.GRADIENT else 27):
        kernel[kernel.index(3)] = 2
    choices = {"stride": [1, 1, 2, 2, 3], "padding": [0, 0, 1, 1, 2], "dilation": [1, 1, 1, 2, 3]}
    return kernel, {
        name: draw_per_axis(context, [values] * rank) for name, values in choices.items()
    }


def _limit_window(
    batch: int, kernel: list[int], settings: _Settings
) -> tuple[list[int], _Settings]:
    """Return the window; for a large batch, reduced to a short one along the last axis."""
    if batch != LARGE_BATCH_SIZE:
        return kernel, settings
    return limit_for_large_batch([batch], [min(extent, 3) for extent in kernel], 1), {
        name: limit_for_large_batch([batch], values, _DEFAULT_SETTINGS[name])
        for name, values in settings.items()
    }


def _get_default_settings(rank: int) -> _Settings:
    return {name: [value] * rank for name, value in _DEFAULT_SETTINGS.items()}


def _draw_convolution(context: DrawContext, *, rank: int, is_transposed: bool) -> Args:
    source, (kernel, settings) = context.source, _draw_window(context, rank)
    spatial_names = SPATIAL_NAMES[-rank:]
    choices: dict[str, Shape] = dict.fromkeys(("batch", "inputs", "outputs"), SMALL_COUNTS)
    choices |= dict.fromkeys(spatial_names, _SPATIAL_EXTENTS[rank])
    if "groups" in context.signature.parameters:
        choices["groups"] = (1, 1, 1, 2, 3)
    cost_per_element = prod(kernel) * (prod(settings["stride"]) if is_transposed else 1)
    extents = draw_dimensions(
        context,
        choices,
        may_be_empty=["batch"],
        prefer_long=spatial_names[-1:],
        max_extent=257,
        max_size=40_000 // cost_per_element,
        max_gradient_size=max(400 // cost_per_element, 20),
    )
    groups = extents.pop("groups", 1)
    batch, inputs, outputs, *spatial_shape = extents.values()  # Channels are counted per group.
    kernel, settings = _limit_window(batch, kernel, settings)
    stride, padding, dilation = settings.values()
    if is_transposed:
        settings["output_padding"] = [
            source.draw_index(max(pair)) for pair in zip(stride, dilation, strict=True)
        ]
    for axis, extent in enumerate(spatial_shape):  # Adjust the padding to leave some output.
        span = dilation[axis] * (kernel[axis] - 1)
        if is_transposed:
            padding[axis] = min(padding[axis], ((extent - 1) * stride[axis] + span) // 2)
        else:
            max_padding = span + 1 if rank == 1 else span
            padding[axis] = max(min(padding[axis], max_padding), (span - extent + 2) // 2)
    args = draw_window_arguments(context, settings, _get_default_settings(rank))
    if not is_transposed and source.draw_one_in(5):
        if max(stride) == 1:
            args["padding"] = "same"
        elif not any(padding):
            args["padding"] = "valid"
    if groups > 1:
        args["groups"] = groups
    channels = (groups * inputs, outputs) if is_transposed else (groups * outputs, inputs)
    batch_shape = () if batch and source.draw_one_in(4) else (batch,)
    return {
        "x": draw_periodic_array(context, (*batch_shape, groups * inputs, *spatial_shape)),
        "weight": draw_periodic_array(context, (*channels, *kernel)),
        **draw_optional_arguments(context, bias=draw_periodic_array(context, (groups * outputs,))),
        **args,
    }


def _use_oversized_kernel(context: DrawContext, args: Args) -> Args:
    weight_shape = (*args["weight"].shape[:-1], args["x"].shape[-1] + 1)
    return {**args, "weight": context.draw_array(weight_shape), "padding": 0}


for _rank in (1, 2, 3):
    _mutators = [
        make_extent_mutator("x", axes=(-_rank - 1,)),
        make_extent_mutator("bias"),
        make_argument_mutator("groups", 0, 5, -1),
        make_argument_mutator("stride", 0, -1),
        make_argument_mutator("padding", -1),
    ]
    OP_STRATEGIES[f"conv{_rank}d"] = OpStrategy(
        partial(_draw_convolution, rank=_rank, is_transposed=False),
        [*_mutators, _use_oversized_kernel],
    )
    OP_STRATEGIES[f"conv_transpose{_rank}d"] = OpStrategy(
        partial(_draw_convolution, rank=_rank, is_transposed=True), _mutators
    )


@register_strategy(
    "col2im",
    mutators=[
        make_extent_mutator("x", axes=(-1,)),
        make_argument_mutator("stride", 0),
        make_argument_mutator("kernel_size", 0),
    ],
)
def _draw_col2im(context: DrawContext) -> Args:
    kernel, settings = _draw_window(context, 2)
    choices = dict.fromkeys(("batch", "channels"), SMALL_COUNTS) | dict.fromkeys(
        SPATIAL_NAMES[-2:], SMALL_EXTENTS
    )
    batch, channels, *output_size = draw_dimensions(
        context,
        choices,
        may_be_empty=["batch"],
        max_extent=257,
        max_size=1500,
        max_gradient_size=60,
    ).values()
    kernel, settings = _limit_window(batch, kernel, settings)
    window_count = 1
    for axis, (stride, padding, dilation) in enumerate(zip(*settings.values(), strict=True)):
        window_extent = dilation * (kernel[axis] - 1) + 1
        output_size[axis] = max(output_size[axis], window_extent - 2 * padding)
        window_count *= (output_size[axis] + 2 * padding - window_extent) // stride + 1
    batch_shape = () if batch and context.source.draw_one_in(4) else (batch,)
    settings = {"output_size": output_size, "kernel_size": kernel, **settings}
    return {
        "x": draw_periodic_array(context, (*batch_shape, channels * prod(kernel), window_count)),
        **draw_window_arguments(context, settings, _get_default_settings(2)),
    }
