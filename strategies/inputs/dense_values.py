"""Random values with full significands, and the lengths of the reductions over them."""

from collections.abc import Sequence
from math import floor, log2, prod, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.dtypes import DType, Kind, float16
from opconform.oracle.tensors.array import Array, Shape
from opconform.strategies.generation.choice_source import ChoiceSource
from opconform.strategies.inputs.shapes import ShapeLimits


class DenseClass(NamedTuple):
    """A class of dense input."""

    lengths: Sequence[int]
    """The choices for the number of terms of each result."""
    offset: float
    """The mean of the values over their standard deviation. See `get_offset_ratio`."""


_LONG_LENGTHS = (16384, 16385, 16411, 17000)

LONG_CENTRED = DenseClass(_LONG_LENGTHS, 0)
LONG_POSITIVE = DenseClass(_LONG_LENGTHS, 3)
LONG_OFFSET = DenseClass((4096, 4099, 8192, 8197), 1000)
SHORT_CENTRED = DenseClass((128, 257, 384, 1000, 2049), 0)
SHORT_OFFSET = DenseClass((256, 513, 768, 1024), 1000)
LONGEST_CENTRED = DenseClass((32768, 50257, 65537), 0)
DENSE_CLASSES = (
    SHORT_CENTRED,
    SHORT_OFFSET,
    LONG_CENTRED,
    LONG_POSITIVE,
    LONG_OFFSET,
    LONGEST_CENTRED,
)

_FLOAT16_SUM_LIMIT = 2**14


def get_offset_ratio(offset: float, dtype: DType, length: int) -> float:
    """Return the ratio of mean to deviation that `offset` stands for in `dtype`.

    A large offset is scaled so that E[x²] − E[x]² cancels in float64 as it does in float32. It is
    limited so that the deviation exceeds an ULP of the values, and one of their sum. Otherwise a
    sequential sum is biased, and the bound is wide.
    """
    if offset > 100 and dtype.precision > 24:
        offset *= 2.0 ** ((dtype.precision - 24) // 2)
    accumulator_precision = max(dtype.precision, 24)
    return min(offset, 2.0 ** (dtype.precision - 1), 2.0 ** (accumulator_precision - 2) / length)


def get_deviation(dtype: DType, ratio: float, length: int) -> float:
    """Return 1, or the power of two with which float16 holds a sum of values or their squares."""
    if dtype is not float16:
        return 1.0
    limit = _FLOAT16_SUM_LIMIT / length
    return min(1.0, 2.0 ** floor(log2(1.1 * min(limit, sqrt(limit)) / max(ratio, 1))))


def draw_normal_array(
    generator: np.random.Generator, dtype: DType, shape: Shape, mean: float, deviation: float
) -> Array:
    """Return normally distributed values, none of which is subnormal."""
    component_count = 2 if dtype.kind is Kind.COMPLEX else 1
    values: NDArray[Any] = generator.standard_normal(
        prod(shape) * component_count, np.float64 if dtype.precision > 24 else np.float32
    )
    values *= deviation
    values[::component_count] += mean
    if dtype is float16:
        values[abs(values) < dtype.smallest_normal] = 0
    return Array(dtype, shape, values.astype(dtype.real.numpy, copy=False).view(dtype.numpy))


def resize_dense_array(generator: np.random.Generator, array: Array, shape: Shape) -> Array:
    """Return new values of `shape`, with the mean and the deviation of those of `array`."""
    values = array.flat.real.astype(float)
    return draw_normal_array(generator, array.dtype, shape, values.mean(), values.std())


def draw_dense_shape(source: ChoiceSource, limits: ShapeLimits) -> Shape:
    """Return a few rows of a length from `DENSE_CLASSES`."""
    length = source.choose(source.choose(DENSE_CLASSES).lengths)
    return source.choose((1, 2, 3, 4)), min(length, limits.max_extent)


def draw_dense_array(source: ChoiceSource, dtype: DType, shape: Shape, **_: object) -> Array:
    """Return centred or offset values for sums along the last axis of `shape`."""
    if not dtype.is_floating:
        raise ValueError(f"scenario='dense' needs a floating dtype, got {dtype}")
    length = max((*shape[-1:], 1))
    ratio = get_offset_ratio(source.choose(DENSE_CLASSES).offset, dtype, length)
    deviation = get_deviation(dtype, ratio, length)
    return draw_normal_array(source.numpy_random, dtype, shape, ratio * deviation, deviation)
