"""Extents and elements for ops whose axes have distinct meanings, such as batch and channels."""

from collections.abc import Collection, Mapping, Sequence
from math import prod
from typing import Any, TypeVar

import numpy as np

from opconform.oracle.tensors.array import Array, Shape
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.inputs.elements import MAX_DISTINCT_ELEMENTS
from opconform.strategies.inputs.shapes import BOUNDARY_LENGTHS, LARGE_BATCH_SIZE
from opconform.strategies.scenarios import Scenario

T = TypeVar("T")

SMALL_COUNTS = (2, 2, 3, 1)
"""Weighted choices for a number of samples, channels or groups."""
SMALL_EXTENTS = (2, 3, 3, 4, 5)
"""Weighted choices for a spatial or a matrix extent."""
SPATIAL_NAMES = ("depth", "height", "width")


def draw_dimensions(
    context: DrawContext,
    extent_choices: Mapping[str, Sequence[int]],
    *,
    may_be_empty: Collection[str],
    prefer_long: Sequence[str] = (),
    max_extent: int = 1025,
    max_size: int = 20_000,
    max_gradient_size: int = 300,
) -> dict[str, int]:
    """Return an extent for each name in `extent_choices`, changed to suit the scenario.

    The dimensions in `may_be_empty` may get the extent 0, and those in `prefer_long` most often get
    the long extent. The product of all extents stays near `max_size`, or near `max_gradient_size`
    if the call requests gradients or has no long extent.
    """
    source, names = context.source, [*extent_choices]
    is_large = context.shape_scenario is Scenario.LARGE
    if "batch" in names and context.draw_use_large_batch():
        return dict.fromkeys(names, 1) | {source.choose(names): 2, "batch": LARGE_BATCH_SIZE}
    if context.scenario is Scenario.GRADIENT:
        max_size = max_gradient_size = min(max_gradient_size, context.spec.max_derivative_size)
    extents = {name: source.choose(choices) for name, choices in extent_choices.items()}
    scenario_shape = context.draw_shape(min(max_extent, max_size), 4)
    if context.shape_scenario is Scenario.SIZE1:
        extents = {name: 1 if source.draw_one_in(2) else size for name, size in extents.items()}

    long_extents: dict[str, int] = {}
    if is_large and source.draw_one_in(2 if len(names) < 5 else 3):
        # A kernel takes its tiled path only where several extents fill a tile at once.
        for name in source.random.sample(names, len(names)):
            tile_size = source.choose((16, 17, 17, 32, 33))
            if tile_size * prod(long_extents.values()) <= max_size:
                long_extents[name] = tile_size
        scenario_shape = ()
    for extent in sorted(scenario_shape, reverse=True):
        if extent > (6 if is_large else 12):
            max_length = min(extent, max_size // prod(long_extents.values()))
            if lengths := [length for length in BOUNDARY_LENGTHS if length <= max_length]:
                long_extents[source.choose([*names, *[*prefer_long] * len(names)])] = lengths[-1]
    extents |= long_extents

    while prod(extents.values()) > (max_size if long_extents else max_gradient_size):
        reducible = [name for name in names if name not in long_extents and extents[name] > 1]
        if not reducible:
            break
        extents[source.random.choice(reducible)] -= 1
    if 0 in scenario_shape and may_be_empty:
        extents[source.choose([*may_be_empty])] = 0
    return extents


def limit_for_large_batch(shape: Sequence[int], settings: Sequence[T], neutral: T) -> list[T]:
    """Return the per-axis `settings`, all but the last set to `neutral` if the batch is large.

    Results and windows grow with the product of the settings over the spatial axes.
    """
    if LARGE_BATCH_SIZE in shape:
        return [*[neutral] * (len(settings) - 1), settings[-1]]
    return [*settings]


def draw_periodic_array(context: DrawContext, shape: Shape) -> Array:
    """Return an array. A large one repeats a small block, so that most of its windows are equal."""
    if prod(shape) <= MAX_DISTINCT_ELEMENTS or context.scenario is Scenario.GRADIENT:
        return context.draw_array(shape)
    periods = tuple(min(extent, 3) for extent in shape)
    block = context.draw_array(periods).numpy()
    indices = (np.arange(extent) % period for extent, period in zip(shape, periods, strict=True))
    return Array(context.dtype, shape, block[np.ix_(*indices)].reshape(-1))


def draw_optional_arguments(context: DrawContext, **arguments: Any) -> Args:
    """Return `arguments`, each omitted with probability 1/3."""
    return {name: value for name, value in arguments.items() if not context.source.draw_one_in(3)}


def draw_rows(context: DrawContext, *shape: int) -> Array:
    """Return an array for an op that works on slices along its last axis."""
    return context.draw_array(shape, along=[len(shape) - 1])
