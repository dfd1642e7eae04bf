"""Calls of the histogram ops, whose bins, ranges and weights must suit the data."""

from dataclasses import replace
from math import inf, isfinite, nan, prod
from typing import Any

import numpy as np

from opconform.oracle.dtypes import DType, float32, float64
from opconform.oracle.tensors.array import Array, Shape
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.registry import InvalidCallMutator, register_strategy
from opconform.strategies.inputs.elements import MAX_DISTINCT_ELEMENTS
from opconform.strategies.scenarios import Scenario


def _get_floating_dtype(context: DrawContext) -> DType:
    return context.dtype if context.dtype.is_floating else float64


def _draw_weights_argument(context: DrawContext, shape: Shape, dtype: DType) -> Args:
    """Return `weights` in half of the calls, mostly with ordinary values."""
    if not context.source.draw_one_in(2):
        return {}
    if not context.source.draw_one_in(3):
        context = replace(context, scenario=Scenario.BASIC)
    return {"weights": context.draw_array(shape, dtype, along=range(len(shape)))}


def _draw_edges(context: DrawContext, samples: list[float], count: int) -> list[float]:
    """Return up to `count` increasing numbers in and around `samples`, some equal to a sample."""
    random = context.source.random
    finite = [x for x in samples[:MAX_DISTINCT_ELEMENTS] if isfinite(x) and abs(x) < 1e30] or [0.0]
    low, high = min(finite) - 1, max(finite) + 1
    edges = [
        random.choice((random.choice(finite), random.uniform(low, high))) for _ in range(count)
    ]
    edges = sorted(set(np.array(edges, _get_floating_dtype(context).numpy).tolist()))
    return edges if len(edges) > 1 else [-1.0, 1.0]


def _draw_bins(context: DrawContext, columns: list[list[float]]) -> tuple[tuple[Any, ...], Any]:
    """Return the bin count or edges for each coordinate, and their ranges or None."""
    source, is_1d = context.source, len(columns) == 1
    kind = source.choose(("count", "range", "range", "edges"))
    if kind == "edges":
        edge_counts, dtype = (2, 3, 5, 65 if is_1d else 3), _get_floating_dtype(context)
        edges = [_draw_edges(context, column, source.choose(edge_counts)) for column in columns]
        return tuple(Array.from_numpy(np.array(vector, dtype.numpy)) for vector in edges), None
    bins = tuple(source.choose((1, 2, 3, 4, 7, 10, 33) if is_1d else (1, 2, 3, 4)) for _ in columns)
    if kind == "count":
        return bins, None
    return bins, tuple(tuple(_draw_edges(context, column, 2)) for column in columns)


def _use_wrong_weight_count(context: DrawContext, args: Args) -> Args:
    weights = context.draw_array((args["x"].flat.size + 1,), _get_floating_dtype(context))
    return {**args, "weights": weights}


def _use_invalid_bin_count(context: DrawContext, args: Args) -> Args:
    return {**args, "bins": context.source.choose((0, -1))}


def _use_invalid_range(context: DrawContext, args: Args) -> Args:
    return {**args, "bins": 2, "range": context.source.choose(((1.0, 0.0), (0.0, inf), (nan, 1.0)))}


def _repeat_per_coordinate(name: str, mutator: InvalidCallMutator) -> InvalidCallMutator:
    """Return `mutator` with its value for the argument `name` repeated for each coordinate."""

    def mutate(context: DrawContext, args: Args) -> Args:
        args = mutator(context, args)
        return {**args, name: (args[name],) * args["x"].shape[-1]}

    return mutate


def _use_too_many_bin_counts(context: DrawContext, args: Args) -> Args:
    return {**args, "bins": (2,) * (args["x"].shape[-1] + 1)}


def _use_invalid_bincount_input(context: DrawContext, args: Args) -> Args:
    """Make x a matrix, or give it a negative element."""
    x = args["x"]
    if not x.dtype.signed or context.source.draw_one_in(2):
        return {"x": replace(x, shape=(1, *x.shape))}
    flat = x.flat.copy()
    flat[context.source.random.randrange(flat.size)] = -1
    return {**args, "x": replace(x, flat=flat)}


@register_strategy("bincount", mutators=[_use_wrong_weight_count, _use_invalid_bincount_input])
def _draw_bincount(context: DrawContext) -> Args:
    source, dtype = context.source, context.dtype
    size = prod(context.draw_shape())
    if context.shape_scenario is Scenario.SIZE1:
        size = 1
    max_value = min(dtype.max_value, source.choose((4, 1, 9, 127, 255, 1000) if size else (0,)))
    values = source.numpy_random.integers(0, max_value + 1 + max_value // 4, size)
    x = Array(dtype, (size,), np.minimum(values, max_value).astype(dtype.numpy))
    weights = _draw_weights_argument(context, (size,), source.choose((float64, float32)))
    return {"x": x, **weights, **context.draw_options()}


@register_strategy(
    "histogram",
    mutators=[_use_wrong_weight_count, _use_invalid_bin_count, _use_invalid_range],
    ordered_arguments=["bins"],
)
def _draw_histogram(context: DrawContext) -> Args:
    x = context.draw_array(context.draw_shape())
    (bins,), ranges = _draw_bins(context, [x.flat[:MAX_DISTINCT_ELEMENTS].tolist()])
    weights = _draw_weights_argument(context, x.shape, _get_floating_dtype(context))
    args = {"x": x, "bins": bins, **weights, **context.draw_options()}
    if "bins" not in context.signature.rule.required and context.source.draw_one_in(8):
        del args["bins"]
    return {**args, "range": ranges[0]} if ranges else args


@register_strategy("histc", mutators=[lambda context, args: {**args, "min": 1, "max": 0}])
def _draw_histc(context: DrawContext) -> Args:
    shape = context.draw_shape()
    x = context.draw_array(shape, along=range(len(shape)))
    data_range = _draw_edges(context, x.flat[:MAX_DISTINCT_ELEMENTS].tolist(), 2)
    limits = context.source.choose([data_range, data_range, (-2, 2), (0, 1), (0.0, 8.0), ()])
    return {"x": x, **dict(zip(("min", "max"), limits, strict=False)), **context.draw_options()}


@register_strategy(
    "histogramdd",
    mutators=[
        _use_wrong_weight_count,
        _repeat_per_coordinate("bins", _use_invalid_bin_count),
        _repeat_per_coordinate("range", _use_invalid_range),
        _use_too_many_bin_counts,
    ],
    ordered_arguments=["bins"],
)
def _draw_histogramdd(context: DrawContext) -> Args:
    source, is_size1 = context.source, context.shape_scenario is Scenario.SIZE1
    batch_shape = context.draw_shape(max_extent=32769)[:5] or (1,)
    accepts_batch_axes = context.signature.dialect.name == "torch"
    if len(batch_shape) > 1 and (not accepts_batch_axes or source.draw_one_in(2)):
        batch_shape = (prod(batch_shape),)
    if is_size1 and 1 not in batch_shape and source.draw_one_in(2):
        batch_shape = (1,)
    coordinate_count = 1 if is_size1 and 1 not in batch_shape else source.choose((2, 1, 3))
    point_count = prod(batch_shape)
    distinct_count = min(point_count, MAX_DISTINCT_ELEMENTS // coordinate_count)
    points = context.draw_array((distinct_count, coordinate_count)).numpy()
    if point_count > distinct_count:
        points = points[source.numpy_random.integers(0, distinct_count, point_count)]
    bins, ranges = _draw_bins(context, points[:MAX_DISTINCT_ELEMENTS].T.tolist())
    x = Array(context.dtype, (*batch_shape, coordinate_count), points.reshape(-1))
    args = {"x": x, **context.draw_options()}
    args["bins"] = bins[0] if isinstance(bins[0], int) and source.draw_one_in(4) else bins
    args |= _draw_weights_argument(context, batch_shape, _get_floating_dtype(context))
    return {**args, "range": ranges} if ranges else args
