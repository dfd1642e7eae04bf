"""The values of a float8 format, and the values of wider dtypes at its rounding boundaries."""

from functools import cache
from math import inf, nan, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.dtypes import DType, Kind, float64
from opconform.oracle.tensors.array import Array, Shape
from opconform.strategies.inputs.elements import get_boundary_values


def get_all_values(dtype: DType) -> NDArray[Any]:
    """Return each bit pattern of a dtype of 8 or 16 bits."""
    return np.arange(2**dtype.bits, dtype=f"uint{dtype.bits}").view(dtype.numpy)


@cache
def get_finite_magnitudes(dtype: DType) -> NDArray[np.float64]:
    """Return the finite values of the float8 `dtype` from 0 up, in float64."""
    values = get_all_values(dtype)[:128].astype(float)
    return np.asarray(values[np.isfinite(values)])


@cache
@np.errstate(all="ignore")
def get_cast_inputs(source: DType, target: DType) -> NDArray[Any]:
    """Return the values of `source` that decide a cast to `target`, one of which is float8.

    These are all values of a float8 source. Of any other source, they are each value of `target`,
    each midpoint between two of them or at which overflow starts, and the midpoints' neighbours.
    """
    if source.is_float8:
        return get_all_values(source)
    if source.kind is Kind.BOOL:
        return np.array([False, True])
    values = get_finite_magnitudes(target)
    values = np.append(values, 2 * values[-1] - values[-2])
    midpoints = (values[:-1] + values[1:]) / 2
    if source.is_floating:
        neighbours = [
            np.nextafter(midpoints.astype(source.numpy), source.numpy.type(limit)).astype(float)
            for limit in (0, inf)
        ]
        if source is float64:
            # Rounding to float32 first turns the nearer of these into a tie.
            neighbours += [midpoints * (1 + sign * 2.0**n) for n in (-26, -22) for sign in (1, -1)]
        extra = [values[-1:] * 1.5, values[-1:] * 4, values[1:2] / 4, [inf, nan]]
        magnitudes = np.concatenate([values, midpoints, *neighbours, *extra])
        numbers = np.concatenate([magnitudes, -magnitudes])
    else:
        magnitudes = np.unique(
            np.add.outer(np.concatenate([values, midpoints]).round(), (-1, 0, 1))
        )
        numbers = np.concatenate([magnitudes, -magnitudes])
        numbers = numbers[(source.min_value <= numbers) & (numbers <= source.max_value)]
    return np.concatenate([numbers.astype(source.numpy), get_boundary_values(source)])


def draw_from_values(
    generator: np.random.Generator, dtype: DType, shape: Shape, values: NDArray[Any]
) -> Array:
    """Return an array of `values` in random order, which has all of them if it is large enough."""
    size = prod(shape)
    order = generator.permutation(max(size, len(values)))[:size] % len(values)
    return Array(dtype, shape, values[order])
