"""Generators for the families whose ops need no separate strategy."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.oracle.dtypes import Kind, float64
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.families.declaration import ELEMENTWISE, QUANTILE, REDUCTION, SCAN, SLICEWISE
from opconform.oracle.promotion import get_scalar_kind
from opconform.oracle.registry import Family
from opconform.oracle.tensors.array import Array, Shape
from opconform.strategies.generation.context import (
    Args,
    DrawContext,
    draw_python_scalar,
    get_promotable_types,
)
from opconform.strategies.generation.registry import SHAPE_LIMITERS, ArgumentGenerator
from opconform.strategies.inputs.shapes import (
    BOUNDARY_LENGTHS,
    MAX_QUANTILE_SLICES,
    OMITTED,
    draw_broadcastable_shape,
)
from opconform.strategies.scenarios import Scenario

_QUANTILE_LEVELS = (0.5, 0.0, 1.0, 0.25, 0.75, 0.125, 0.875, 0.1, 0.3, 0.9, 1 / 3, 0.999)
_MAX_DRAW_ATTEMPTS = 4


def draw_elementwise_call(context: DrawContext, scalar_odds: int = 4) -> Args:
    """Return operands that broadcast and promote. One call in `scalar_odds` has a Python scalar."""
    source, op, rule = context.source, context.signature.op, context.signature.rule
    result_shape = context.draw_shape()
    other_dtypes, scalar_kinds = get_promotable_types(context.signature, context.dtype)
    args = context.draw_options()
    scalar_names = [
        name
        for name in op.promoted_operands
        if name in rule.scalars and len(op.promoted_operands) > 1
    ]
    scalar_name = None
    if scalar_names and scalar_kinds and source.draw_one_in(scalar_odds):
        scalar_name = source.choose([*scalar_names, scalar_names[-1]])
    array_names = [name for name in op.operands if name != scalar_name]
    full_shape_name = source.choose(array_names)
    first_name = next(name for name in array_names if name in op.promoted_operands)
    for name in array_names:
        shape, dtype = result_shape, context.dtype
        if name != full_shape_name and source.draw_one_in(2):
            shape = draw_broadcastable_shape(source, result_shape)
        has_other_dtype = name != first_name and rule.mixes_dtypes and source.draw_one_in(2)
        if name in op.non_promoted_operands:
            dtype = source.choose(op.non_promoted_operands[name].dtypes)
        elif has_other_dtype:
            dtype = source.choose(other_dtypes)
        args[name] = context.draw_array(shape, dtype)
    if scalar_name:
        kind = source.choose(scalar_kinds)
        args[scalar_name] = draw_python_scalar(context, kind, args[first_name])
    if len(op.operands) == 2:
        left_name, right_name = op.operands
        args[right_name] = _adapt_right_operand(context, args[left_name], args[right_name])
    return args


def _adapt_right_operand(context: DrawContext, left: Any, right: Any) -> Any:
    """Return the right operand of a binary op, moved into the domain that the op declares."""
    source, signature = context.source, context.signature
    if signature.op.domain == "shifts":
        return _draw_shift_counts(context, right)
    if signature.defaults.get("rejects_negative_exponent") and not source.draw_one_in(8):
        # For an integer base, one negative exponent makes the entire call raise.
        base_kind = left.dtype.kind if isinstance(left, Array) else get_scalar_kind(left)
        return _clear_integer_sign(right) if base_kind <= Kind.INTEGER else right
    has_two_arrays = isinstance(left, Array) and isinstance(right, Array)
    if signature.op.domain == "ties" and has_two_arrays and source.draw_one_in(2):
        return _copy_some_elements(context, left, right)
    return right


def _clear_integer_sign(operand: Any) -> Any:
    """Return `operand` with each negative integer n replaced by −n − 1, which cannot overflow."""
    if not isinstance(operand, Array):
        return max(operand, ~operand) if type(operand) is int else operand
    if operand.dtype.is_floating or not operand.dtype.signed or operand.dtype.bits == 1:
        return operand
    return replace(operand, flat=np.maximum(operand.flat, ~operand.flat))


def _draw_shift_counts(context: DrawContext, counts: Array | int) -> Array | int:
    """Return an operand like `counts`, with values from 0 to just past the width of the dtype."""
    source, bits = context.source, context.dtype.bits
    random_counts = source.numpy_random.random(5) * source.choose((4, bits))
    pool = np.array([*random_counts, 0, bits - 1, bits, bits + 1], int)
    if not isinstance(counts, Array):
        return int(source.random.choice(pool.tolist()))
    indices = (source.numpy_random.random(counts.flat.size) * len(pool)).astype(int)
    return replace(counts, flat=pool[indices].astype(counts.flat.dtype))


def _copy_some_elements(context: DrawContext, left: Array, right: Array) -> Array:
    """Return `right` with many elements equal to those of `left`."""
    if left.shape != right.shape or left.dtype.kind is not right.dtype.kind:
        return right
    with np.errstate(all="ignore"):
        copies = left.flat.astype(right.flat.dtype)
    is_copied = context.source.numpy_random.random(copies.size) < 0.6
    return replace(right, flat=np.where(is_copied, copies, right.flat))


def _draw_call_along_axes(context: DrawContext, max_extent: int = BOUNDARY_LENGTHS[-1]) -> Args:
    """Return an operand with an axis and options. Retry if the dialect does not define them."""
    source, signature = context.source, context.signature
    op, dialect = signature.op, signature.dialect
    input_name, *other_operands = op.operands
    shape = context.draw_shape(max_extent)
    # Validation needs no elements, and only some valid value for each other operand.
    placeholder = Array(context.dtype, shape, np.empty(0 if 0 in shape else 1))
    for _ in range(_MAX_DRAW_ATTEMPTS):
        axis_argument = context.draw_axis(len(shape), scalar_has_axis=not dialect.scalar_axis)
        args = {input_name: placeholder, **axis_argument, **context.draw_options()}
        if "keepdims" in signature.parameters:
            keepdims = source.choose((OMITTED, True, False, True, OMITTED))
            accepts_keepdims = "axis" in args or "keepdims" not in signature.rule.needs_axis
            if keepdims is not OMITTED and accepts_keepdims:
                args["keepdims"] = keepdims
        axes: Shape = ()
        with suppress(Invalid, Unspecified):
            axes = signature.resolve_axes(args, len(shape))
            signature.complete_arguments(dict.fromkeys(other_operands, 0.5) | args)
            break
        if len(shape) > dialect.max_required_rank:
            break
    if limit_shape := SHAPE_LIMITERS.get(op.name):
        shape = limit_shape(shape, axes, args)
    if op.family is QUANTILE:
        shape = _limit_slice_count(
            shape, axes, source.choose((*[33] * 6, 257, MAX_QUANTILE_SLICES))
        )
    return {**args, input_name: context.draw_array(shape, along=axes)}


def _limit_slice_count(shape: Shape, axes: Shape, max_count: int) -> Shape:
    """Return `shape` with at most `max_count` slices along `axes`."""
    extents = list(shape)
    for axis, extent in enumerate(shape):
        if axis not in axes and extent:
            extents[axis] = min(extent, max_count)
            max_count //= extents[axis]
    return tuple(extents)


def _draw_scan_call(context: DrawContext) -> Args:
    # All prefixes differ, so the oracle's cost is linear in the extent; for gradients, quadratic.
    if context.scenario is Scenario.GRADIENT:
        return _draw_call_along_axes(context, max_extent=17)
    max_extent = context.source.choose((*[1025] * 10, *[4097] * 5, 16385, BOUNDARY_LENGTHS[-1]))
    return _draw_call_along_axes(context, max_extent)


def _draw_quantile_call(context: DrawContext) -> Args:
    source, is_half = context.source, context.dtype.is_half
    # The shape None stands for a Python float. Only an array has a narrow dtype for the rank.
    shape = source.choose((*[None] * (1 if is_half else 3), (), (1,), (2,), (3,)))
    if context.shape_scenario is Scenario.EMPTY and source.draw_one_in(6):
        shape = (0,)
    levels = [
        source.random.random() if source.draw_one_in(4) else source.choose(_QUANTILE_LEVELS)
        for _ in range(shape[0] if shape else 1)
    ]
    dtype = context.dtype if context.dtype.is_floating else float64
    q = levels[0] if shape is None else Array(dtype, shape, np.array(levels).astype(dtype.numpy))
    args = {**_draw_call_along_axes(context), "q": q}
    if context.scenario is Scenario.LARGE and is_half and source.draw_one_in(2):
        # Few slices are long enough for the rank to overflow, so most keep the default method.
        args.pop("interpolation", None)
    return args


FAMILY_GENERATORS: dict[Family, ArgumentGenerator] = {
    ELEMENTWISE: draw_elementwise_call,
    REDUCTION: _draw_call_along_axes,
    SCAN: _draw_scan_call,
    SLICEWISE: _draw_call_along_axes,
    QUANTILE: _draw_quantile_call,
}
