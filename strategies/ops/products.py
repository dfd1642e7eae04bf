"""Calls of matmul and the other products, whose operands have some extents in common."""

from collections.abc import Sequence
from math import prod

from opconform.oracle.tensors.array import Shape
from opconform.oracle.tensors.indexing import replace_axis
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.registry import register_strategy
from opconform.strategies.inputs.shapes import LARGE_BATCH_SIZE, draw_broadcastable_shape
from opconform.strategies.invalid.mutators import (
    make_argument_mutator,
    make_extent_mutator,
    require_axis_check,
    require_convention,
)
from opconform.strategies.scenarios import Scenario


def _draw_extents(context: DrawContext, min_count: int) -> list[int]:
    """Return at least `min_count` extents: those of a shape of the scenario, shuffled."""
    is_gradient = context.scenario is Scenario.GRADIENT
    max_extent = 17 if is_gradient else context.source.choose((*[257] * 3, 1025, 4097))
    extents = list(context.draw_shape_with_min_rank(min_count, max_extent))
    context.source.random.shuffle(extents)
    return extents


def _draw_operands(
    context: DrawContext, x1_shape: Shape, x1_axes: Shape, x2_shape: Shape, x2_axes: Shape
) -> Args:
    """Return x1 and x2, which are contracted along `x1_axes` and `x2_axes`."""
    x1 = context.draw_array(x1_shape, along=x1_axes)
    return {
        "x1": x1,
        "x2": context.draw_array(x2_shape, context.draw_second_dtype(), along=x2_axes),
    }


def _draw_batch_shapes(context: DrawContext, batch: Shape) -> list[Shape]:
    """Return `batch` and a shape that broadcasts to it, in either order."""
    source = context.source
    shapes = [batch, draw_broadcastable_shape(source, batch) if source.draw_one_in(2) else batch]
    source.random.shuffle(shapes)
    return shapes


@register_strategy(
    "matmul",
    mutators=[
        make_extent_mutator("x1", axes=(-1,)),
        make_extent_mutator("x2", axes=(-2,)),
        lambda context, args: {**args, "x2": context.draw_array(())},
    ],
)
def _draw_matmul(context: DrawContext) -> Args:
    source, (m, k, n, *batch) = context.source, _draw_extents(context, 3)
    is_large = (
        context.shape_scenario is Scenario.LARGE and context.scenario is not Scenario.GRADIENT
    )
    if is_large and source.draw_one_in(3):  # All three extents fill a tile.
        m, k, n = (source.choose((17, 33, 64, 65, 129)) for _ in range(3))
        batch = []
    if context.draw_use_large_batch():
        m, k, n, batch = 1, 2, source.choose((1, 2)), [LARGE_BATCH_SIZE]
    x1_batch, x2_batch = _draw_batch_shapes(context, tuple(batch))
    if context.scenario is Scenario.OUT and not context.signature.rule.out:
        x1_batch, n = tuple(batch), k if k < 130 else n  # An in-place result has the shape of x1.
    x1_shape = (k,) if source.draw_one_in(6) else (*x1_batch, m, k)
    x2_shape = (k,) if source.draw_one_in(6) else (*x2_batch, k, n)
    x1_axis, x2_axis = len(x1_shape) - 1, max(len(x2_shape) - 2, 0)
    return _draw_operands(context, x1_shape, (x1_axis,), x2_shape, (x2_axis,))


def _use_unit_contraction(context: DrawContext, args: Args) -> Args:
    """Contract an axis of size 1 with a longer one."""
    extents = context.source.choose(((1, 3), (3, 1), (1, 2), (2, 1)))
    x1, x2 = context.draw_array((2, extents[0])), context.draw_array((extents[1], 4))
    return {"x1": x1, "x2": x2, "axes": context.source.choose((1, ((1,), (0,))))}


def _draw_unit_contraction(
    context: DrawContext, args: Args, x1_axes: Shape, x2_axes: Shape
) -> Args:
    """Return `args`, in some calls with a contracted axis of size 1 where that broadcasts."""
    convention = context.signature.defaults.get("unit_contraction")
    if not (
        convention in ("broadcasts", "may_broadcast") and x1_axes and context.source.draw_one_in(6)
    ):
        return args
    name, axes = context.source.choose((("x1", x1_axes), ("x2", x2_axes)))
    shape = replace_axis(args[name].shape, context.source.choose(axes), 1)
    return {**args, name: context.draw_array(shape, args[name].dtype)}


def _insert_extents(free_extents: list[int], axes: Shape, contracted_extents: list[int]) -> Shape:
    """Return the shape that has `contracted_extents` at `axes`, and `free_extents` elsewhere."""
    shape = list(free_extents)
    for axis, extent in sorted(zip(axes, contracted_extents, strict=True)):
        shape.insert(axis, extent)
    return tuple(shape)


@register_strategy(
    "tensordot",
    mutators=[
        require_axis_check(make_argument_mutator("axes", ((9,), (0,)), ((0,), (-9,)))),
        require_convention("unit_contraction", _use_unit_contraction, "raises"),
    ],
    optional_error_mutators=[make_extent_mutator("x1", "x2")],
)
def _draw_tensordot(context: DrawContext) -> Args:
    source, extents = context.source, _draw_extents(context, 2)
    count = min(len(extents), source.choose((2, 2, 1, 1, 0, 3)))
    contracted, free = extents[:count], extents[count:]
    split = source.draw_index(len(free) + 1)
    x1_free, x2_free = free[:split], free[split:]
    x1_rank, x2_rank = len(x1_free) + count, len(x2_free) + count
    if source.draw_one_in(2):
        x1_axes, x2_axes = tuple(range(len(x1_free), x1_rank)), tuple(range(count))
        args: Args = {} if count == 2 and source.draw_one_in(2) else {"axes": count}
    else:
        x1_axes = tuple(source.random.sample(range(x1_rank), count))
        x2_axes = tuple(source.random.sample(range(x2_rank), count))
        offset = -x1_rank if source.draw_one_in(3) else 0
        args = {"axes": (tuple(axis + offset for axis in x1_axes), x2_axes)}
    x1_shape = _insert_extents(x1_free, x1_axes, contracted)
    x2_shape = _insert_extents(x2_free, x2_axes, contracted)
    args |= _draw_operands(context, x1_shape, x1_axes, x2_shape, x2_axes)
    return _draw_unit_contraction(context, args, x1_axes, x2_axes)


def _draw_vector_batches(context: DrawContext, length: int, batch: Sequence[int]) -> Args:
    """Return two batches of vectors of `length`, along the same axis counted from the end."""
    source = context.source
    x1_batch, x2_batch = _draw_batch_shapes(context, tuple(batch))
    trailing_rank = source.draw_index(min(len(x1_batch), len(x2_batch)) + 1)
    x1_axis, x2_axis = len(x1_batch) - trailing_rank, len(x2_batch) - trailing_rank
    x1_shape = _insert_extents([*x1_batch], (x1_axis,), [length])
    x2_shape = _insert_extents([*x2_batch], (x2_axis,), [length])
    axis_argument = {"axis": -1 - trailing_rank} if trailing_rank or source.draw_one_in(3) else {}
    allows_nonnegative = context.signature.defaults["nonnegative_axis"] and x1_axis == x2_axis
    if allows_nonnegative and source.draw_one_in(3):
        axis_argument = {"axis": x1_axis}
    args = _draw_operands(context, x1_shape, (x1_axis,), x2_shape, (x2_axis,)) | axis_argument
    return _draw_unit_contraction(context, args, (x1_axis,), (x2_axis,))


def _use_other_vector_length(context: DrawContext, args: Args) -> Args:
    """Lengthen the vectors of x2, or give them the length 1, which must not broadcast."""
    shape = args["x2"].shape
    axis = args.get("axis", -1) % len(shape)
    length = context.source.choose((1, shape[axis] + 1))
    return {**args, "x2": context.draw_array(replace_axis(shape, axis, length))}


@register_strategy("vecdot", mutators=[_use_other_vector_length])
def _draw_vecdot(context: DrawContext) -> Args:
    length, *batch = _draw_extents(context, 1)
    return _draw_vector_batches(context, length, batch)


@register_strategy("linalg.cross", mutators=[_use_other_vector_length])
def _draw_cross(context: DrawContext) -> Args:
    batch = context.draw_shape(max_extent=1025, max_rank=8)
    return _draw_vector_batches(context, 3, batch[1:] if 12 < prod(batch) < 200 else batch)


@register_strategy(
    "linalg.outer",
    optional_error_mutators=[lambda context, args: {**args, "x1": context.draw_array((2, 2))}],
)
def _draw_outer(context: DrawContext) -> Args:
    x1_length, *x2_factors = _draw_extents(context, 2)
    x1 = context.draw_array((x1_length,))
    return {"x1": x1, "x2": context.draw_array((prod(x2_factors),), context.draw_second_dtype())}
