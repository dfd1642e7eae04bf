"""Calls of the special functions that libraries compute with a loop whose length has no bound."""

from dataclasses import replace
from typing import Any

import numpy as np

from opconform.oracle.tensors.array import Array
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.registry import register_strategy
from opconform.strategies.ops.generic import draw_elementwise_call

MIN_OFFSET = -128
"""Cephes, and so torch and SciPy, sums one term of ζ(s, q) for each unit of a negative q."""
MAX_SHAPE = 2**15
"""XLA sums about √a terms of gammainc(a, x) where x is near a."""


def _limit_offsets(values: Any) -> Any:
    """Reduce the negative values that are not poles modulo `MIN_OFFSET`."""
    is_costly = (values < MIN_OFFSET) & (values != np.floor(values))
    return np.where(is_costly, np.fmod(values, MIN_OFFSET), values)


def _limit_shapes(values: Any) -> Any:
    return np.where(np.isfinite(values), np.minimum(values, MAX_SHAPE), values)


_LIMITERS = {
    "digamma": ("x", _limit_offsets),  # for its second derivative
    "polygamma": ("x", _limit_offsets),
    "zeta": ("x2", _limit_offsets),
    "gammainc": ("x1", _limit_shapes),
    "gammaincc": ("x1", _limit_shapes),
}
"""By op, the operand that determines the length of the loop, and the function that limits it."""


def limit_loop_length(op_name: str, args: Args) -> Args:
    """Return `args` without the elements on which a library would loop for minutes or more.

    One such element would turn the call into a timeout, and hide the results of all the others.
    """
    if op_name not in _LIMITERS:
        return args
    name, limit = _LIMITERS[op_name]
    operand = args[name]
    with np.errstate(all="ignore"):
        if isinstance(operand, Array) and operand.dtype.is_floating:
            limited = limit(operand.flat.astype(float)).astype(operand.flat.dtype)
            return args | {name: replace(operand, flat=limited)}
        if isinstance(operand, float):
            return args | {name: float(limit(operand))}
    return args


@register_strategy(*_LIMITERS)
def _draw_with_limited_loop(context: DrawContext) -> Args:
    return limit_loop_length(context.signature.op.name, draw_elementwise_call(context))
