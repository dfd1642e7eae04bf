"""Calls of the ops that sort, search and find distinct values."""

from dataclasses import replace
from math import prod

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.dtypes import Kind, int64
from opconform.oracle.tensors.array import Array, Shape
from opconform.strategies.generation.context import Args, DrawContext, draw_python_scalar
from opconform.strategies.generation.registry import register_strategy
from opconform.strategies.inputs.shapes import LONG_AXIS_LENGTH
from opconform.strategies.invalid.mutators import make_argument_mutator, make_axis_mutator
from opconform.strategies.ops.manipulation import use_0d_input
from opconform.strategies.scenarios import Scenario


@register_strategy("sort", "argsort", mutators=[make_axis_mutator()])
def _draw_sort(context: DrawContext) -> Args:
    max_extent = 17 if context.scenario is Scenario.GRADIENT else LONG_AXIS_LENGTH
    shape = context.draw_shape_with_min_rank(1, max_extent)
    args = {**context.draw_axis(len(shape)), **context.draw_options()}
    return {"x": context.draw_array(shape, along=[args.get("axis", -1) % len(shape)]), **args}


@register_strategy("topk", mutators=[make_axis_mutator(), make_argument_mutator("k", 1000, -1)])
def _draw_topk(context: DrawContext) -> Args:
    args = _draw_sort(context)
    extent = args["x"].shape[args.get("axis", -1)]
    k = context.source.choose(
        (1, 2, 3, extent, extent // 2, extent // 64 + 1, max(extent - 1, 0), 0)
    )
    return {**args, "k": min(k, extent)}


@register_strategy("nonzero", mutators=[use_0d_input])
def _draw_nonzero(context: DrawContext) -> Args:
    shape = context.draw_shape_with_min_rank(
        0 if context.signature.defaults["scalar_as_vector"] else 1
    )
    return {"x": context.draw_array(shape, along=range(len(shape)))}


@register_strategy("unique_values", "unique_counts", "unique_inverse", "unique_all")
def _draw_unique(context: DrawContext) -> Args:
    source, dtype = context.source, context.dtype
    max_extent = 1025 if context.scenario is Scenario.SPECIAL else 16385
    shape = context.draw_shape(max_extent, max_rank=8)
    if context.shape_scenario is Scenario.LARGE and source.draw_one_in(3):  # Many distinct values.
        count = min(max(shape), 1025)
        flat = (source.numpy_random.random(count) * count).astype(np.intp).astype(dtype.numpy)
        return {"x": Array(dtype, (count,), flat)}
    return {"x": context.draw_array(shape, along=range(len(shape)))}


def _draw_overlapping_array(context: DrawContext, other: Array, shape: Shape) -> Array:
    """Return an array of `shape` in which about half of the elements are taken from `other`."""
    array = context.draw_array(shape, context.draw_second_dtype())
    if not other.flat.size or other.dtype.kind is not array.dtype.kind:
        return array
    count, generator = array.flat.size, context.source.numpy_random
    indices = (generator.random(count) * other.flat.size).astype(np.intp)
    with np.errstate(all="ignore"):
        copies = other.flat[indices].astype(array.flat.dtype)
    return replace(array, flat=np.where(generator.random(count) < 0.5, copies, array.flat))


def _draw_shape_pair(context: DrawContext) -> list[Shape]:
    """Return a shape of the scenario and a small one, in either order."""
    shapes = [
        context.draw_shape(max_extent=16385, max_rank=8),
        context.source.choose(((3,), (2, 3), (7,), (), (1,), (40,), (17,), (5, 13))),
    ]
    context.source.random.shuffle(shapes)
    return shapes


def _compute_sort_order(x: Array) -> NDArray[np.intp]:
    """Return the indices that sort `x` stably, with NaN last."""
    keys = x.flat.astype(float) if x.dtype.is_floating else x.flat
    order = np.argsort(np.nan_to_num(keys, nan=np.inf), kind="stable")
    is_nan = keys[order] != keys[order]
    return np.concatenate([order[~is_nan], order[is_nan]])


@register_strategy("searchsorted", ordered_arguments=["sorter"])
def _draw_searchsorted(context: DrawContext) -> Args:
    source, (x1_shape, x2_shape) = context.source, _draw_shape_pair(context)
    x1 = context.draw_array((prod(x1_shape),))
    order = _compute_sort_order(x1)
    args = {"x2": _draw_overlapping_array(context, x1, x2_shape), **context.draw_options()}
    if "x2" in context.signature.rule.scalars and source.draw_one_in(6):
        args["x2"] = draw_python_scalar(context, context.dtype.kind, x1)
    if source.draw_one_in(3):
        return {"x1": x1, "sorter": Array(int64, x1.shape, order.astype(np.int64)), **args}
    return {"x1": replace(x1, flat=x1.flat[order]), **args}


@register_strategy("isin")
def _draw_isin(context: DrawContext) -> Args:
    x1_shape, x2_shape = _draw_shape_pair(context)
    x1 = context.draw_array(x1_shape)
    args = {
        "x1": x1,
        "x2": _draw_overlapping_array(context, x1, x2_shape),
        **context.draw_options(),
    }
    if context.source.draw_one_in(6):
        scalar_name, array_name = context.source.choose((("x1", "x2"), ("x2", "x1")))
        args[scalar_name] = draw_python_scalar(context, Kind.INTEGER, args[array_name])
    return args
