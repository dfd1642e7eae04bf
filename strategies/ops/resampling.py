"""Calls of `interpolate` and `grid_sample`."""

from collections.abc import Iterator
from itertools import product
from math import prod

import numpy as np

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import uint8
from opconform.oracle.ops.resampling import LINEAR, NEAREST
from opconform.oracle.tensors.array import Array, Shape
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.registry import register_strategy
from opconform.strategies.inputs.elements import MAX_DISTINCT_ELEMENTS
from opconform.strategies.inputs.named_dimensions import (
    SMALL_COUNTS,
    SMALL_EXTENTS,
    SPATIAL_NAMES,
    draw_dimensions,
    draw_periodic_array,
    limit_for_large_batch,
)
from opconform.strategies.inputs.shapes import LARGE_BATCH_SIZE
from opconform.strategies.invalid.mutators import make_argument_mutator, make_extent_mutator
from opconform.strategies.scenarios import Scenario

_SCALE_FACTORS = (2.0, 2.0, 0.5, 1.5, 3.0, 1.0, 0.7, 1.7, 2.3)
_TAP_COUNTS = {"bicubic": 4, **dict.fromkeys(LINEAR.values(), 2)}
"""For each interpolating mode, how many inputs one output reads along each axis."""


def _enumerate_integer_images(signature: Signature) -> Iterator[Args]:
    """Yield gray, RGB and RGBA images, resized along each axis, both axes, and to one pixel."""
    if uint8 not in signature.accepts:
        return
    sizes = ((1, 1), (3, 2), (5, 4), (2, 7))
    for channel_count, mode, size in product((1, 3, 4), ("bilinear", "bicubic"), sizes):
        pixels = np.arange(channel_count * 12) ** 2 * 37 % 256
        x = Array.from_numpy(pixels.astype(np.uint8).reshape(1, channel_count, 3, 4))
        yield {"x": x, "size": size, "mode": mode}


@register_strategy(
    "interpolate",
    enumerate_required=_enumerate_integer_images,
    mutators=[
        make_argument_mutator("mode", "linear", "trilinear", "cubic"),
        lambda context, args: {**args, "size": 2, "scale_factor": 2.0},
        lambda context, args: {**args, "mode": "nearest", "align_corners": True},
    ],
)
def _draw_interpolate(context: DrawContext) -> Args:
    source, rank = context.source, context.source.choose((2, 2, 2, 2, 1, 3))
    modes = [*NEAREST, "nearest", "area", *[LINEAR[rank]] * 4]
    mode = source.choose([*modes, "bicubic"] if rank == 2 else modes)
    cost_per_element = _TAP_COUNTS.get(mode, 1) ** rank * 2 ** (rank - 1)
    choices = {"batch": SMALL_COUNTS, "channels": (*SMALL_COUNTS, 4)}
    extents = draw_dimensions(
        context,
        choices | dict.fromkeys(SPATIAL_NAMES[-rank:], SMALL_EXTENTS),
        may_be_empty=["batch"],
        max_extent=257,
        max_size=2400 // cost_per_element,
        max_gradient_size=max(200 // cost_per_element, 12),
    )
    shape = tuple(extents.values())
    factors = [
        source.choose([factor for factor in _SCALE_FACTORS if extent * factor >= 1])
        for extent in shape[2:]
    ]
    args: Args = {} if mode == "nearest" and source.draw_one_in(2) else {"mode": mode}
    if source.draw_one_in(2):
        sizes = [
            source.choose((int(extent * factor), int(extent * factor), extent + 1, 1, 5))
            for extent, factor in zip(shape[2:], factors, strict=True)
        ]
        sizes = limit_for_large_batch(shape, sizes, 1)
        args["size"] = sizes[0] if source.draw_one_in(5) and sizes[0] < 8 else tuple(sizes)
    else:
        factors = limit_for_large_batch(shape, factors, 1.0)
        args["scale_factor"] = max(factors) if source.draw_one_in(3) else tuple(factors)
        args |= source.choose([{}, {}, {}, {"recompute_scale_factor": True}])
    if mode in _TAP_COUNTS:
        args |= source.choose([{}, {"align_corners": False}, {"align_corners": True}])
    return {"x": draw_periodic_array(context, shape), **args}


def _draw_grid(context: DrawContext, shape: Shape) -> Array:
    """Return sampling points: most inside the image, some on a pixel, on the border or beyond."""
    source, count = context.source.element_source, prod(shape[:-1])
    is_gradient = context.scenario is Scenario.GRADIENT
    pool_shape = (count if is_gradient else min(count, MAX_DISTINCT_ELEMENTS // 4), shape[-1])
    points = (source.numpy_random.random(pool_shape) * 2 - 1) * source.random.choice((1, 1, 1.3, 4))
    is_rounded = source.numpy_random.random(pool_shape) < source.random.choice((0, 0, 0.3))
    points = np.where(is_rounded, np.round(points * 4) / 4, points).astype(context.dtype.numpy)
    if context.scenario is Scenario.SPECIAL and source.random.random() < 0.2:
        points = context.draw_array(pool_shape).numpy()
    indices = source.numpy_random.permutation(count) % max(len(points), 1)
    return Array(context.dtype, shape, points[indices].reshape(-1))


# The axis -9 is clamped to the first one, the batch.
@register_strategy("grid_sample", mutators=[make_extent_mutator("grid", axes=(-1, -9))])
def _draw_grid_sample(context: DrawContext) -> Args:
    source, args = context.source, context.draw_options()
    is_bicubic = args.get("mode") == "bicubic"
    rank = 2 if is_bicubic else source.choose((2, 2, 2, 3))
    choices = {"batch": (1, 2), "channels": SMALL_COUNTS}
    choices |= dict.fromkeys(SPATIAL_NAMES[-rank:], (1, 2, 2, 3))
    batch, channels, *grid_shape = draw_dimensions(
        context,
        choices,
        may_be_empty=choices,
        max_extent=257,
        max_size=1100,
        max_gradient_size=8 if is_bicubic else 20,
    ).values()
    image_extents: Shape = SMALL_EXTENTS if rank == 2 else SMALL_EXTENTS[:3]
    if context.shape_scenario is Scenario.SIZE1:
        image_extents = (1, 2)
    image_shape = [source.choose(image_extents) for _ in range(rank)]
    if batch == LARGE_BATCH_SIZE:
        image_shape = limit_for_large_batch([batch], image_shape, 1)
    elif context.shape_scenario is Scenario.LARGE and context.scenario is not Scenario.GRADIENT:
        image_shape[source.draw_index(rank)] = source.choose((3, 17, 65))
        if batch * channels < 7 and source.draw_one_in(3):  # Offsets that 16 bits cannot hold.
            image_shape = [*[1] * (rank - 2), 257, 257]
    x = draw_periodic_array(context, (batch, channels, *image_shape))
    return {"x": x, "grid": _draw_grid(context, (batch, *grid_shape, rank)), **args}
