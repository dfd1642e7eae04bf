"""Calls of the linear layers, the pairwise distances and `glu`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opconform.oracle.tensors.array import Shape
from opconform.oracle.tensors.indexing import replace_axis
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.registry import register_strategy
from opconform.strategies.inputs.named_dimensions import (
    SMALL_COUNTS,
    SMALL_EXTENTS,
    draw_dimensions,
    draw_optional_arguments,
    draw_rows,
)
from opconform.strategies.inputs.shapes import draw_broadcastable_shape
from opconform.strategies.invalid.mutators import make_axis_mutator, make_extent_mutator
from opconform.strategies.scenarios import Scenario


def _draw_product_extents(context: DrawContext, batch_names: Sequence[str]) -> list[int]:
    """Return the batch extents, and then the m, k and n of an (m, k) @ (k, n) product."""
    choices = dict.fromkeys(batch_names, SMALL_COUNTS) | dict.fromkeys("mkn", SMALL_EXTENTS)
    extents = draw_dimensions(
        context, choices, may_be_empty=choices, max_extent=4097, max_size=300_000
    )
    return [*extents.values()]


def _draw_factors(context: DrawContext, batch_names: Sequence[str] = ()) -> Args:
    """Return x1 and x2 of a matrix product."""
    *batch, m, k, n = _draw_product_extents(context, batch_names)
    x1 = draw_rows(context, *batch, m, k)
    return {"x1": x1, "x2": context.draw_array((*batch, k, n), along=[len(batch)])}


_PRODUCT_MUTATORS = [
    make_extent_mutator("x1", axes=(-1,)),
    make_extent_mutator("x2", axes=(-2,)),
    lambda context, args: {**args, "x1": context.draw_array((3,))},
]


@register_strategy("mm", mutators=_PRODUCT_MUTATORS)
def _draw_mm(context: DrawContext) -> Args:
    return {**_draw_factors(context), **context.draw_options()}


@register_strategy("bmm", mutators=_PRODUCT_MUTATORS)
def _draw_bmm(context: DrawContext) -> Args:
    return {**_draw_factors(context, ["batch"]), **context.draw_options()}


@register_strategy("addmm", mutators=_PRODUCT_MUTATORS)
def _draw_addmm(context: DrawContext) -> Args:
    args = _draw_factors(context)
    shape: Shape = (args["x1"].shape[0], args["x2"].shape[1])
    if context.scenario is not Scenario.OUT and not context.source.draw_one_in(3):
        shape = draw_broadcastable_shape(context.source, shape)
    args["x"] = context.draw_array(shape, along=range(len(shape))[-1:])
    return {**args, **context.draw_options()}


@register_strategy("linear", mutators=[make_extent_mutator("x", "weight", axes=(-1,))])
def _draw_linear(context: DrawContext) -> Args:
    batch_names = ["outer", "inner"][: context.source.choose((0, 0, 1, 2))]
    *batch, k, n = _draw_product_extents(context, batch_names)
    if 0 not in batch and context.source.draw_one_in(6):
        batch = []
    bias = draw_optional_arguments(context, bias=draw_rows(context, n))
    return {"x": draw_rows(context, *batch, k), "weight": draw_rows(context, n, k), **bias}


@register_strategy("cdist", mutators=[make_extent_mutator("x1", "x2", axes=(-1,))])
def _draw_cdist(context: DrawContext) -> Args:
    choices = {"batch": SMALL_COUNTS, **dict.fromkeys(("m", "n", "width"), SMALL_EXTENTS)}
    batch, m, n, width = draw_dimensions(
        context, choices, may_be_empty=choices, max_extent=257, max_gradient_size=100
    ).values()
    x1_batch, x2_batch = context.source.choose(
        [((), ()), ((batch,), (batch,)), ((batch,), ()), ((1,), (batch,))]
    )
    x1, x2 = draw_rows(context, *x1_batch, m, width), draw_rows(context, *x2_batch, n, width)
    if x1.flat.size and x2.flat.size and context.source.draw_one_in(3):  # Two points coincide.
        x2 = replace(x2, flat=np.concatenate([x1.flat[:width], x2.flat[width:]]))
    return {"x1": x1, "x2": x2, **context.draw_options()}


@register_strategy("pdist", mutators=[lambda context, args: {"x": context.draw_array((2, 2, 2))}])
def _draw_pdist(context: DrawContext) -> Args:
    choices = {"points": SMALL_EXTENTS, "width": SMALL_EXTENTS}
    point_count, width = draw_dimensions(
        context, choices, may_be_empty=choices, max_extent=257, max_gradient_size=33
    ).values()
    if context.scenario is Scenario.GRADIENT:
        point_count = min(point_count, 9)
    return {"x": draw_rows(context, point_count, width), **context.draw_options()}


@register_strategy("glu", mutators=[make_axis_mutator(), make_extent_mutator("x")])
def _draw_glu(context: DrawContext) -> Args:
    shape = context.draw_shape_with_min_rank(1, max_extent=4097)
    args = context.draw_axis(len(shape))
    axis = args.get("axis", -1) % len(shape)
    return {"x": context.draw_array(replace_axis(shape, axis, 2 * shape[axis])), **args}
