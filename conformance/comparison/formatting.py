"""Formatting numbers, arrays and acceptance intervals for messages."""

from typing import Any

import numpy as np

from opconform.oracle.acceptance.elements import AllowedValues
from opconform.oracle.dtypes import DType
from opconform.oracle.tensors.array import Array, Shape
from opconform.oracle.tensors.indexing import unravel_index

_MAX_SHOWN_ELEMENTS = 12
_MAX_SHOWN_RANGES = 6


def format_number(value: Any, dtype: DType) -> str:
    """Use the fewest digits that distinguish `value` from its neighbours in `dtype`."""
    return str(value) if dtype.bits <= 16 or not dtype.is_floating else str(dtype.numpy.type(value))


def format_index(flat_index: int, shape: Shape) -> str:
    """Return the subscript of an element, such as "0, 2"."""
    return ", ".join(map(str, unravel_index(flat_index, shape)))


def format_array(array: Array) -> str:
    """Return the dtype and shape, and the elements if they are few or all identical."""
    flat, text = array.flat, f"{array.dtype}{list(array.shape)}"
    if 0 < flat.size <= _MAX_SHOWN_ELEMENTS:
        elements = ", ".join(format_number(value, array.dtype) for value in flat.tolist())
        return f"{text} {{{elements}}}"
    if flat.size and flat.tobytes() == flat[:1].tobytes() * flat.size:
        return f"{text} all {format_number(flat[0].item(), array.dtype)}"
    return text


def format_allowed_values(allowed: AllowedValues, dtype: DType) -> str:
    """Return text such as "3.0 exactly", "0.5 ± 6e-08" or "one of 0, 2"."""
    if len(allowed.ranges) > 1:
        ranges = list(dict.fromkeys(_format_range(*bounds, dtype) for bounds in allowed.ranges))
        if len(ranges) > _MAX_SHOWN_RANGES:
            ranges[_MAX_SHOWN_RANGES:] = ["…"]
        return f"one of {', '.join(ranges)}"
    ((low, high),) = allowed.ranges
    value = format_number(allowed.value, dtype)
    if not np.isfinite(allowed.value):
        return value
    if low == high:
        return f"{value} exactly"
    deviations = (low - allowed.value, high - allowed.value)
    radius = max(abs(part) for deviation in deviations for part in (deviation.real, deviation.imag))
    return f"{value} ± {radius:.2g}"


def _format_range(low: Any, high: Any, dtype: DType) -> str:
    if low == high:
        return format_number(low, dtype)
    return f"{format_number(low, dtype)} to {format_number(high, dtype)}"
