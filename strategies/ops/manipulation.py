"""Calls of the ops that rearrange, join and split arrays."""

from math import prod

import numpy as np

from opconform.oracle.dialects.rule import Axis
from opconform.oracle.tensors.array import Array, Shape
from opconform.oracle.tensors.indexing import replace_axis
from opconform.strategies.generation.choice_source import ChoiceSource
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.registry import register_strategy
from opconform.strategies.inputs.shapes import OMITTED, draw_axis, draw_broadcastable_shape
from opconform.strategies.invalid.mutators import (
    make_argument_mutator,
    make_axis_mutator,
    make_extent_mutator,
    require_convention,
)
from opconform.strategies.ops.indexing import draw_index_dtype
from opconform.strategies.scenarios import Scenario

_AXIS_MUTATORS = [make_axis_mutator()]
_LONG_LIST_LENGTHS = (33, 65, 129, 129)
"""Just past the number of arrays that one launch copies."""


def _negate_some_axes(source: ChoiceSource, axes: list[int], rank: int) -> Shape:
    """Return `axes`, with some counted from the end."""
    return tuple(axis - rank if source.random.random() < 0.25 else axis for axis in axes)


def _draw_distinct_axes(source: ChoiceSource, rank: int, count: int) -> Shape:
    return _negate_some_axes(source, source.random.sample(range(rank), count), rank)


@register_strategy(
    "reshape",
    optional_error_mutators=[
        make_extent_mutator("x"),
        make_argument_mutator("shape", (-1, -1), (7, 11, -1)),
    ],
)
def _draw_reshape(context: DrawContext) -> Args:
    """Return a new shape that redistributes the factors of the input's extents."""
    source, input_shape = context.source, context.draw_shape(max_rank=8)
    shape = [1] * source.choose((1, 1, 2, 2, 3, 4, 0 if prod(input_shape) == 1 else 1))
    if shape:
        for extent in input_shape:
            for factor in (2, extent // 2) if extent and extent % 2 == 0 else (extent,):
                shape[source.random.randrange(len(shape))] *= factor
        if source.draw_one_in(3):
            axis = source.draw_index(len(shape))
            if prod(replace_axis(tuple(shape), axis)):  # Otherwise -1 would be ambiguous.
                shape[axis] = -1
    return {"x": context.draw_array(input_shape), "shape": tuple(shape), **context.draw_options()}


@register_strategy("expand_dims", mutators=_AXIS_MUTATORS)
def _draw_expand_dims(context: DrawContext) -> Args:
    source, shape = context.source, context.draw_shape(max_rank=8)
    is_tuple = Axis.TUPLE in context.signature.rule.axis and source.draw_one_in(2)
    axis_count = source.choose((1, 2, 3)) if is_tuple else 1
    axes = _draw_distinct_axes(source, len(shape) + axis_count, axis_count)
    return {"x": context.draw_array(shape), "axis": axes if is_tuple else axes[0]}


def _squeeze_long_axis(context: DrawContext, args: Args) -> Args:
    return {"x": context.draw_array((1, 2)), "axis": 1}


@register_strategy("squeeze", mutators=[*_AXIS_MUTATORS, _squeeze_long_axis])
def _draw_squeeze(context: DrawContext) -> Args:
    source, shape = context.source, list(context.draw_shape(max_rank=8))
    for _ in range(source.choose((1, 1, 2, 3))):
        shape.insert(source.draw_index(len(shape) + 1), 1)
    unit_axes = [axis for axis, extent in enumerate(shape) if extent == 1]
    chosen_axes = source.random.sample(unit_axes, min(len(unit_axes), source.choose((1, 1, 2, 3))))
    x, axes = context.draw_array(tuple(shape)), _negate_some_axes(source, chosen_axes, len(shape))
    return {"x": x, "axis": axes[0] if len(axes) == 1 and not source.draw_one_in(4) else axes}


@register_strategy(
    "permute_dims",
    mutators=[make_axis_mutator("axes", takes_tuple=True)],
    optional_error_mutators=[make_argument_mutator("axes", (0, 0), ())],
)
def _draw_permute_dims(context: DrawContext) -> Args:
    source, shape = context.source, context.draw_shape(max_rank=8)
    order = source.random.sample(range(len(shape)), len(shape))
    axes = _negate_some_axes(source, order, len(shape)) if source.draw_one_in(3) else tuple(order)
    return {"x": context.draw_array(shape), "axes": axes}


@register_strategy(
    "moveaxis", mutators=[make_axis_mutator("source"), make_axis_mutator("destination")]
)
def _draw_moveaxis(context: DrawContext) -> Args:
    source, shape = context.source, context.draw_shape_with_min_rank(1)
    count = min(len(shape), source.choose((1, 1, 2, 3)))
    args: Args = {
        name: _draw_distinct_axes(source, len(shape), count) for name in ("source", "destination")
    }
    if count == 1 and not source.draw_one_in(4):
        args = {name: axes[0] for name, axes in args.items()}
    return {"x": context.draw_array(shape), **args}


@register_strategy("matrix_transpose", "tril", "triu", "linalg.diagonal", "linalg.trace")
def _draw_matrix_batch_call(context: DrawContext) -> Args:
    return {"x": context.draw_array(context.draw_shape_with_min_rank(2)), **context.draw_options()}


@register_strategy("array.T")
def _draw_transpose(context: DrawContext) -> Args:
    if context.signature.defaults["reverses_axes"] and context.source.draw_one_in(2):
        return {"x": context.draw_array(context.draw_shape(max_rank=8))}
    shape = context.draw_shape_with_min_rank(2)
    return {"x": context.draw_array((shape[0], prod(shape[1:])))}


def use_0d_input(context: DrawContext, args: Args) -> Args:
    """Return a call whose only argument is a 0-d array x."""
    return {"x": context.draw_array(())}


@register_strategy(
    "array.__iter__", mutators=[require_convention("iterates_first_axis", use_0d_input)]
)
def _draw_iteration(context: DrawContext) -> Args:
    if context.signature.defaults["iterates_first_axis"] and context.source.draw_one_in(2):
        shape = context.draw_shape_with_min_rank(2, max_extent=1025)
        return {"x": context.draw_array(replace_axis(shape, 0, min(shape[0], 33)))}
    return {"x": context.draw_array((min(prod(context.draw_shape(max_extent=65)), 65),))}


@register_strategy("flip", mutators=_AXIS_MUTATORS)
def _draw_flip(context: DrawContext) -> Args:
    shape = context.draw_shape(max_rank=8)
    return {"x": context.draw_array(shape), **context.draw_axis(len(shape))}


@register_strategy("roll", mutators=_AXIS_MUTATORS)
def _draw_roll(context: DrawContext) -> Args:
    source, args = context.source, _draw_flip(context)
    extent = max(args["x"].shape, default=1)
    shift_choices = (1, -1, 2, 0, -3, 5, extent, extent + 1, -2 * extent - 1)
    shifts = [source.choose(shift_choices) for _ in range(8)]
    is_per_axis = isinstance(args.get("axis"), tuple) and not source.draw_one_in(3)
    return {**args, "shift": tuple(shifts[: len(args["axis"])]) if is_per_axis else shifts[0]}


@register_strategy(
    "fft.fftshift",
    "fft.ifftshift",
    optional_error_mutators=[make_axis_mutator("axes", takes_tuple=True)],
)
def _draw_fftshift(context: DrawContext) -> Args:
    shape = context.draw_shape_with_min_rank(1)
    axes = draw_axis(context.source, len(shape))
    return {"x": context.draw_array(shape), **({} if axes in (OMITTED, ()) else {"axes": axes})}


@register_strategy(
    "broadcast_to", mutators=[make_extent_mutator("x"), make_argument_mutator("shape", (), (1,))]
)
def _draw_broadcast_to(context: DrawContext) -> Args:
    source, shape = context.source, context.draw_shape(max_rank=8)
    x = context.draw_array(draw_broadcastable_shape(source, shape))
    if context.signature.defaults["infers_extents"] and x.shape and source.draw_one_in(4):
        shape = replace_axis(shape, len(shape) - 1 - source.draw_index(len(x.shape)), -1)
    return {"x": x, "shape": shape}


@register_strategy(
    "tile", optional_error_mutators=[make_argument_mutator("repetitions", (-1,), (2, -1))]
)
def _draw_tile(context: DrawContext) -> Args:
    source, shape = context.source, context.draw_shape(max_extent=4097, max_rank=8)
    counts = [source.choose((1, 1, 2, 2, 3)) for _ in range(source.choose((0, 1, 1, 2, 2, 3, 4)))]
    if counts and context.shape_scenario is Scenario.EMPTY and source.draw_one_in(3):
        shape = tuple(extent or 2 for extent in shape)
        counts[source.draw_index(len(counts))] = 0
    max_size = 100 if context.scenario is Scenario.GRADIENT else 300_000
    while counts and prod(counts) * prod(shape) > max_size:
        counts.pop()
    return {"x": context.draw_array(shape), "repetitions": tuple(counts)}


@register_strategy(
    "repeat",
    mutators=_AXIS_MUTATORS,
    optional_error_mutators=[make_argument_mutator("repeats", -1), make_extent_mutator("x")],
)
def _draw_repeat(context: DrawContext) -> Args:
    source, shape = context.source, context.draw_shape(max_extent=4097, max_rank=8)
    args = {"x": context.draw_array(shape), **context.draw_axis(len(shape))}
    extent = prod(shape) if args.get("axis") is None else shape[args["axis"]]
    if source.draw_one_in(2):
        return {**args, "repeats": source.choose((2, 1, 3, 0))}
    dtype, length = draw_index_dtype(context), source.choose((extent, extent, extent, 1))
    counts = (source.numpy_random.random(length) * 4).astype(np.intp).astype(dtype.numpy)
    is_0d = length == 1 and context.signature.defaults["scalar_repeats"] and source.draw_one_in(2)
    return {**args, "repeats": Array(dtype, () if is_0d else (length,), counts)}


def _draw_arrays(context: DrawContext, shapes: list[Shape]) -> tuple[Array, ...]:
    """Return one array for each of `shapes`. In a short list their dtypes may differ."""
    # Among many dtypes, two would be sure not to promote.
    mixes_dtypes = len(shapes) < _LONG_LIST_LENGTHS[0]
    return tuple(
        context.draw_array(shape, context.draw_second_dtype() if index and mixes_dtypes else None)
        for index, shape in enumerate(shapes)
    )


def _draw_array_count(context: DrawContext) -> int:
    is_cheap = (
        context.shape_scenario is Scenario.BASIC and context.scenario is not Scenario.GRADIENT
    )
    return context.source.choose((2, 2, 2, 1, 3, 3, 4, 9 if is_cheap else 2))


def _draw_join_size(context: DrawContext, shape: Shape) -> tuple[Shape, int]:
    """Return a shape and a number of arrays to join. A large call may have many tiny arrays."""
    source = context.source
    if context.scenario is Scenario.LARGE and source.draw_one_in(5):
        return tuple(min(extent, 2) for extent in shape[:2]), source.choose(_LONG_LIST_LENGTHS)
    return shape, _draw_array_count(context)


def _append_other_rank(context: DrawContext, args: Args) -> Args:
    longest_shape = max((x.shape for x in args["arrays"]), key=len)
    shape = context.source.choose(((), (*longest_shape, 1), (1, *longest_shape)))
    return {**args, "arrays": (*args["arrays"], context.draw_array(shape))}


@register_strategy(
    "concat",
    mutators=_AXIS_MUTATORS,
    optional_error_mutators=[make_extent_mutator("arrays"), _append_other_rank],
)
def _draw_concat(context: DrawContext) -> Args:
    source = context.source
    shape, count = _draw_join_size(context, context.draw_shape_with_min_rank(1))
    args = context.draw_axis(len(shape))
    axis = (args.get("axis") or 0) % len(shape)
    length, slice_size = shape[axis], prod(replace_axis(shape, axis))
    candidates = (length, length, 1, 2, 3, 0) if length < 100 else (length, 1, 7)
    extents = [extent for extent in candidates if extent * slice_size <= max(prod(shape), 200)]
    shapes = [shape, *(replace_axis(shape, axis, source.choose(extents)) for _ in range(count - 1))]
    empty_vector_odds = 2 if context.shape_scenario is Scenario.EMPTY else 8
    if context.signature.defaults["skips_empty_vectors"] and source.draw_one_in(empty_vector_odds):
        shapes.append((0,))
    source.random.shuffle(shapes)
    return {"arrays": _draw_arrays(context, shapes), **args}


@register_strategy(
    "stack", mutators=_AXIS_MUTATORS, optional_error_mutators=[make_extent_mutator("arrays")]
)
def _draw_stack(context: DrawContext) -> Args:
    shape, count = _draw_join_size(context, context.draw_shape(max_rank=8))
    return {"arrays": _draw_arrays(context, [shape] * count), **context.draw_axis(len(shape) + 1)}


@register_strategy("unstack", mutators=_AXIS_MUTATORS)
def _draw_unstack(context: DrawContext) -> Args:
    shape = context.draw_shape_with_min_rank(1)
    args = context.draw_axis(len(shape))
    axis = args.get("axis", 0) % len(shape)
    return {"x": context.draw_array(replace_axis(shape, axis, min(shape[axis], 33))), **args}


@register_strategy("broadcast_arrays", mutators=[make_extent_mutator("arrays")])
def _draw_broadcast_arrays(context: DrawContext) -> Args:
    shape, count = context.draw_shape(max_rank=8), _draw_array_count(context)
    shapes = [draw_broadcastable_shape(context.source, shape) for _ in range(count)]
    return {"arrays": _draw_arrays(context, shapes)}


@register_strategy("meshgrid")
def _draw_meshgrid(context: DrawContext) -> Args:
    shapes: list[Shape] = [(extent,) for extent in context.draw_shape_with_min_rank(1)]
    if context.signature.defaults["scalar_coordinates"] and context.source.draw_one_in(3):
        shapes = [() if shape == (1,) else shape for shape in shapes]
    return {"arrays": _draw_arrays(context, shapes), **context.draw_options()}


@register_strategy(
    "diff",
    mutators=_AXIS_MUTATORS,
    optional_error_mutators=[make_extent_mutator("prepend", "append")],
)
def _draw_diff(context: DrawContext) -> Args:
    source, shape = context.source, context.draw_shape_with_min_rank(1)
    args = {**context.draw_axis(len(shape)), **context.draw_options()}
    axis = args.get("axis", -1) % len(shape)
    for name in ("prepend", "append"):
        if source.draw_one_in(3):
            is_0d = context.signature.defaults["scalar_margins"] and source.draw_one_in(4)
            args[name] = context.draw_array(
                () if is_0d else replace_axis(shape, axis, source.choose((1, 1, 2, 0)))
            )
    return {"x": context.draw_array(shape, along=[axis]), **args}
