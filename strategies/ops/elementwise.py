"""Calls of the elementwise ops that their family's generator does not cover."""

from dataclasses import replace

from opconform.oracle.ops.operators import SCALAR_OVERLOADS
from opconform.oracle.promotion import get_scalar_kind
from opconform.oracle.tensors.array import Array
from opconform.strategies.generation.context import Args, DrawContext, draw_python_scalar
from opconform.strategies.generation.registry import register_strategy
from opconform.strategies.ops.generic import draw_elementwise_call
from opconform.strategies.scenarios import Scenario


@register_strategy("clip")
def _draw_clip(context: DrawContext) -> Args:
    """Return limits that are arrays, Python scalars, None or omitted, and mostly in order."""
    source, args = context.source, draw_elementwise_call(context, scalar_odds=2)
    low, high = args["min"], args["max"]
    if isinstance(low, Array) != isinstance(high, Array) and source.draw_one_in(2):
        scalar = high if isinstance(low, Array) else low
        low, high = sorted(
            (scalar, draw_python_scalar(context, get_scalar_kind(scalar), args["x"]))
        )
        if context.signature.defaults["prefers_max"] and source.draw_one_in(4):
            low, high = high, low
    elif isinstance(low, Array) and isinstance(high, Array) and not source.draw_one_in(4):
        # If the limits cross, the result does not depend on x. So most lie on either side of 0.
        low, high = (replace(limit, flat=abs(limit.flat)) for limit in (low, high))
        low = replace(
            low, flat=-low.flat if low.dtype.signed else (low.flat // 4).astype(low.flat.dtype)
        )
    limits = source.choose(
        [{"min": low, "max": high}] * 4
        + [{"min": low}, {"max": high}, {"min": None, "max": high}, {}]
    )
    return {"x": args["x"], **limits}


@register_strategy(*SCALAR_OVERLOADS, scenarios={*Scenario} - {Scenario.ERRORS})
def _draw_scalar_overload(context: DrawContext) -> Args:
    return draw_elementwise_call(context, scalar_odds=1)
