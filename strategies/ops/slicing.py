"""Calls of torch's ops that view, copy, slice and pad one array, and of the random generators."""

from itertools import pairwise
from math import prod

from opconform.oracle.dtypes import Kind
from opconform.oracle.ops.slicing import MEMORY_FORMATS
from opconform.oracle.tensors.array import Shape
from opconform.oracle.tensors.indexing import replace_axis
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.registry import register_strategy
from opconform.strategies.inputs.named_dimensions import (
    SMALL_COUNTS,
    SMALL_EXTENTS,
    SPATIAL_NAMES,
    draw_dimensions,
    draw_optional_arguments,
)
from opconform.strategies.inputs.shapes import draw_broadcastable_shape
from opconform.strategies.invalid.mutators import (
    make_argument_mutator,
    make_axis_mutator,
    make_extent_mutator,
)
from opconform.strategies.ops.creation import (
    SHAPE_ONLY_SCENARIOS,
    draw_compatible_scalar,
    draw_dtype_argument,
)
from opconform.strategies.scenarios import Scenario

_CONTIGUOUS_SCENARIOS = {*Scenario} - {Scenario.NONCONTIGUOUS}


@register_strategy("alias", "native_dropout", "fill")
def _draw_array_and_fill_value(context: DrawContext) -> Args:
    x = context.draw_array(context.draw_shape(max_rank=8))
    return {"x": x, "values": draw_compatible_scalar(context), **context.draw_options()}


@register_strategy("clone")
def _draw_clone(context: DrawContext) -> Args:
    memory_format = context.source.choose(["preserve_format", "contiguous_format", *MEMORY_FORMATS])
    required_rank = MEMORY_FORMATS.get(memory_format)
    x = context.draw_array(context.draw_shape_with_min_rank(required_rank or 0))
    if required_rank not in (None, len(x.shape)):
        return {"x": x}
    return {"x": x, **draw_optional_arguments(context, memory_format=memory_format)}


@register_strategy("copy", mutators=[make_extent_mutator("values")])
def _draw_copy(context: DrawContext) -> Args:
    source, shape = context.source, context.draw_shape(max_rank=8)
    is_complex = context.dtype.kind is Kind.COMPLEX
    dtypes = [
        dtype for dtype in context.signature.accepts if is_complex or dtype.kind is not Kind.COMPLEX
    ]
    values_shape = draw_broadcastable_shape(source, shape) if source.draw_one_in(3) else shape
    x = context.draw_array(shape)
    values_dtype = source.choose(dtypes) if source.draw_one_in(2) else context.dtype
    return {"x": x, "values": context.draw_array(values_shape, values_dtype)}


@register_strategy("scalar_tensor", scenarios=(Scenario.BASIC, Scenario.SPECIAL))
def _draw_scalar_tensor(context: DrawContext) -> Args:
    return {"fill_value": draw_compatible_scalar(context), **draw_dtype_argument(context)}


@register_strategy(
    "empty_strided", scenarios=SHAPE_ONLY_SCENARIOS, mutators=[make_argument_mutator("strides", ())]
)
def _draw_empty_strided(context: DrawContext) -> Args:
    shape = context.draw_shape(max_rank=8)
    strides = tuple(context.source.choose((1, 2, 0, 7)) for _ in shape)
    return {"shape": shape, "strides": strides, **draw_dtype_argument(context)}


@register_strategy(
    "as_strided",
    scenarios=_CONTIGUOUS_SCENARIOS,
    mutators=[make_argument_mutator("storage_offset", 10**6, -1)],
)
def _draw_as_strided(context: DrawContext) -> Args:
    """Return a vector that is just long enough for the view, or two elements longer."""
    source, shape = context.source, context.draw_shape(max_extent=4097, max_rank=8)
    strides = tuple(
        source.choose((1, 2, 0, 3, shape[0]) if extent < 13 else (1, 2, 0, 3)) for extent in shape
    )
    offset = source.choose((0, 0, 1, 5))
    span = sum(max(extent - 1, 0) * stride for extent, stride in zip(shape, strides, strict=True))
    x = context.draw_array((offset + span + 1 + source.choose((0, 2)),))
    args = {"x": x, "shape": shape, "strides": strides}
    return {**args, "storage_offset": offset} if offset else args


@register_strategy(
    "resize",
    scenarios=_CONTIGUOUS_SCENARIOS,
    mutators=[make_argument_mutator("shape", (-1,), (2, -2))],
)
def _draw_resize(context: DrawContext) -> Args:
    x = context.draw_array(context.draw_shape(max_rank=8))
    return {"x": x, "shape": context.draw_shape(max_rank=8)}


@register_strategy(
    "diagonal",
    mutators=[make_axis_mutator("axis1"), lambda context, args: {**args, "axis1": 0, "axis2": 0}],
)
def _draw_diagonal(context: DrawContext) -> Args:
    source, shape = context.source, context.draw_shape_with_min_rank(2)
    axis1, axis2 = (
        axis - len(shape) if source.draw_one_in(3) else axis
        for axis in source.random.sample(range(len(shape)), 2)
    )
    axes = {} if source.draw_one_in(4) else {"axis1": axis1, "axis2": axis2}
    return {"x": context.draw_array(shape), **axes, **context.draw_options()}


@register_strategy(
    "select",
    "select_scatter",
    mutators=[make_axis_mutator(), make_argument_mutator("index", 1000, -1000)],
    optional_error_mutators=[make_extent_mutator("values")],
)
def _draw_select(context: DrawContext) -> Args:
    source = context.source
    shape = context.draw_shape_with_min_rank(2 if context.shape_scenario is Scenario.EMPTY else 1)
    axis = source.choose([axis for axis, extent in enumerate(shape) if extent] or [0])
    extent, values = max(shape[axis], 1), context.draw_array(replace_axis(shape, axis))
    index = source.choose((0, -1, extent - 1, -extent, source.random.randrange(-extent, extent)))
    if source.draw_one_in(3):
        axis -= len(shape)
    return {"x": context.draw_array(shape), "values": values, "axis": axis, "index": index}


@register_strategy(
    "slice", "slice_scatter", mutators=[make_axis_mutator(), make_extent_mutator("values")]
)
def _draw_slice(context: DrawContext) -> Args:
    source, shape = context.source, context.draw_shape_with_min_rank(1)
    args = {**context.draw_axis(len(shape)), **context.draw_options()}
    axis = args.get("axis", 0) % len(shape)
    extent, random = shape[axis], source.random
    start = source.choose(
        (None, 0, 1, -extent - 3, -2, extent + 2, random.randint(-extent, extent))
    )
    end = source.choose(
        (None, extent, -1, extent + 3, 2**63 - 1, random.randint(-extent - 2, extent))
    )
    args |= draw_optional_arguments(context, start=start, end=end)
    length = len(range(extent)[args.get("start") : args.get("end") : args.get("step", 1)])
    x = context.draw_array(shape)
    return {"x": x, "values": context.draw_array(replace_axis(shape, axis, length)), **args}


@register_strategy(
    "split_with_sizes",
    mutators=[make_axis_mutator(), make_argument_mutator("sizes", (1000,), (1, -1))],
)
def _draw_split_with_sizes(context: DrawContext) -> Args:
    source, shape = context.source, context.draw_shape_with_min_rank(1)
    args = context.draw_axis(len(shape))
    extent, split_count = shape[args.get("axis", 0)], source.choose((1, 1, 2, 4, 0))
    boundaries = [0, *sorted(source.random.randint(0, extent) for _ in range(split_count)), extent]
    sizes = tuple(stop - start for start, stop in pairwise(boundaries))
    return {"x": context.draw_array(shape), "sizes": sizes, **args}


def _use_oversized_padding(context: DrawContext, args: Args) -> Args:
    """Pad an axis of 3 elements by one more than the mode allows."""
    mode, width = context.source.choose((("reflect", 3), ("circular", 4)))
    return {"x": context.draw_array((2, 3)), "widths": (1, width), "mode": mode}


@register_strategy(
    "pad",
    mutators=[
        _use_oversized_padding,
        make_argument_mutator("widths", (1,), (1,) * 20),
        make_argument_mutator("mode", "edge"),
    ],
)
def _draw_pad(context: DrawContext) -> Args:
    source = context.source
    mode = source.choose(("constant", "constant", "reflect", "reflect", "replicate", "circular"))
    if mode == "constant":
        shape = context.draw_shape(max_rank=8)
        padded_rank = source.choose((*range(1, len(shape) + 1), 0)) if shape else 0
        args = draw_optional_arguments(
            context, mode=mode, fill_value=draw_compatible_scalar(context)
        )
    else:
        padded_rank, args = source.choose((1, 2, 2, 3)), {"mode": mode}
        choices: dict[str, Shape] = {"batch": SMALL_COUNTS, "channels": SMALL_COUNTS}
        choices |= dict.fromkeys(SPATIAL_NAMES[-padded_rank:], SMALL_EXTENTS)
        extents = draw_dimensions(
            context, choices, may_be_empty=["batch"], max_extent=4097, max_gradient_size=72
        )
        shape = tuple(extents.values())
        if shape[0] and source.draw_one_in(4):
            shape = shape[1:]
    widths: list[int] = []
    for extent in reversed(shape[len(shape) - padded_rank :]):
        max_width = (
            {"reflect": extent - 1, "circular": extent}.get(mode, 5) if prod(widths) < 50 else 0
        )
        candidates = [0, 1, 1, 2, 3, extent]
        if mode == "constant" and extent > 2:
            candidates.append(-1)
        widths += [min(source.choose(candidates), max_width) for _ in range(2)]
    return {"x": context.draw_array(shape), "widths": tuple(widths), **args}


@register_strategy(
    "rand",
    "randn",
    scenarios=SHAPE_ONLY_SCENARIOS,
    optional_error_mutators=[make_argument_mutator("shape", (-1,), (2, -3))],
)
def _draw_random_array_call(context: DrawContext) -> Args:
    return {"shape": context.draw_shape(max_rank=8), **draw_dtype_argument(context)}


@register_strategy("randperm", scenarios=SHAPE_ONLY_SCENARIOS - {Scenario.ERRORS})
def _draw_randperm(context: DrawContext) -> Args:
    is_size1 = context.shape_scenario is Scenario.SIZE1
    count = 1 if is_size1 else prod(context.draw_shape(max_extent=4097, max_rank=8))
    return {"n": min(count, 30_011), **draw_dtype_argument(context)}
