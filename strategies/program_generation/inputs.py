"""The shapes, dtypes and elements of a program's inputs."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf, nan, prod

import numpy as np

from opconform.oracle.dtypes import DType, Kind, bool_, float32, int8, int32, int64, uint8
from opconform.oracle.interpreter.program import Inputs
from opconform.oracle.tensors.array import Array, Shape
from opconform.strategies.generation.choice_source import ChoiceSource
from opconform.strategies.inputs.elements import draw_array, get_boundary_values
from opconform.strategies.inputs.shapes import (
    ShapeLimits,
    draw_empty_shape,
    draw_ordinary_shape,
    draw_size1_shape,
)

MAX_RANK = 8
_TILE_EDGES = (8, 9, 15, 16, 16, 17, 31, 32, 32, 33, 64, 65, 128, 129)
_MAX_DISTINCT_SIZE = 150
"""A larger input has few distinct values, each of which the oracle evaluates once."""
_DTYPE_WEIGHTS = {float32: 8, int64: 3, int32: 2, uint8: 2, int8: 2, bool_: 2}


def draw_dtype(source: ChoiceSource, dtypes: Sequence[DType]) -> DType:
    return source.choose([dtype for dtype in dtypes for _ in range(_DTYPE_WEIGHTS.get(dtype, 1))])


def _draw_tiled_shape(source: ChoiceSource, limits: ShapeLimits) -> list[int]:
    """Return a shape with one or two extents at or next to the width of a vector or tile."""
    shape = [source.choose((2, 2, 3, 4, 1, 8, 17)) for _ in range(source.choose((1, 1, 0, 2)))]
    index = source.choose((len(shape), source.draw_index(len(shape) + 1)))
    shape.insert(index, source.choose([n for n in _TILE_EDGES if n * prod(shape) <= 1200] or [2]))
    return shape


def _draw_high_rank_shape(source: ChoiceSource, limits: ShapeLimits) -> list[int]:
    """Return 5 to 8 axes, some with the thousands of elements at which kernels are threaded."""
    max_size = source.choose((200, 200, 10_000))
    shape = [source.choose((2, 1, 3, 4, 5, 8)) for _ in range(source.choose((5, 6, 7, MAX_RANK)))]
    while prod(shape) > max_size:
        axis = shape.index(max(shape))
        shape[axis] //= 2
    return shape


def _draw_square_shape(source: ChoiceSource, limits: ShapeLimits) -> list[int]:
    """Return equal extents, so that a transposed operand fits where the original does."""
    extent = source.choose((2, 3, 4, 4, 8, 16, 17))
    return [extent] * (source.choose((2, 2, 3)) if extent < 8 else 2)


_SMALL_SHAPE_GENERATORS = (
    *[draw_ordinary_shape] * 5,
    *[_draw_square_shape] * 2,
    *[draw_size1_shape] * 2,
    draw_empty_shape,
)
_SHAPE_GENERATORS = (*_SMALL_SHAPE_GENERATORS, *[_draw_tiled_shape] * 7, _draw_high_rank_shape)


def draw_input_shape(source: ChoiceSource, *, is_small: bool) -> Shape:
    generator = source.choose(_SMALL_SHAPE_GENERATORS if is_small else _SHAPE_GENERATORS)
    return tuple(generator(source, ShapeLimits(max_rank=MAX_RANK)))


def draw_elements(
    source: ChoiceSource, dtype: DType, shape: Shape, domain: str = "any", *, smooth: bool = False
) -> Array:
    """Return mostly small integers, on which most ops are exact in every dtype.

    With `smooth`, the elements are distinct and nonzero, so that few gradients are at a kink.
    """
    random, size = source.numpy_random, prod(shape)
    values: np.ndarray
    if dtype.kind is Kind.BOOL:
        values = random.random(size) < source.choose((0.5, 0.5, 0.1, 0.9))
    elif smooth and dtype.is_floating:
        signs = random.choice((1, -1), size) if source.draw_index(3) else 1
        values = (random.permutation(size) + 0.75) * signs * 2.0 ** (1 - size.bit_length())
    else:
        kind = source.choose((*["small"] * 5, *["positive"] * 3, *["wide"] * 2, "special"))
        low = 1 if kind == "positive" else -9 if dtype.signed else 0
        values = random.integers(low, 10, size).astype(dtype.numpy)
        if kind == "wide":
            pool = draw_array(source, dtype, (min(size, 12),), domain=domain).flat
            values = random.choice(pool, size) if size else values
        elif kind == "special":
            specials = (nan, inf, -inf, -0.0) if dtype.is_floating else get_boundary_values(dtype)
            values[random.random(size) < 0.2] = specials[source.draw_index(len(specials))]
        if size > _MAX_DISTINCT_SIZE * 10:
            values = np.resize(values[:31], size)
    return Array(dtype, shape, values.astype(dtype.numpy))


def shuffle_inputs(source: ChoiceSource, inputs: Inputs) -> Inputs:
    """Return `inputs` with their elements permuted, which keeps most indices and masks valid."""
    return {v: replace(x, flat=source.numpy_random.permutation(x.flat)) for v, x in inputs.items()}


def replace_extent(inputs: Inputs, old_extent: int, new_extent: int) -> Inputs:
    """Return `inputs` with each axis of `old_extent` truncated or repeated to `new_extent`."""

    def resize(array: Array) -> Array:
        values = array.numpy()
        for axis in (axis for axis, extent in enumerate(array.shape) if extent == old_extent):
            values = values.take(np.arange(new_extent), axis, mode="wrap")
        return Array(array.dtype, values.shape, values.reshape(-1))

    return {variable: resize(array) for variable, array in inputs.items()}
