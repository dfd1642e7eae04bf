"""Calls of the ops that create arrays."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import Any

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import DType, Kind
from opconform.oracle.tensors.array import Array
from opconform.strategies.generation.context import (
    Args,
    DrawContext,
    draw_python_scalar,
    get_promotable_types,
)
from opconform.strategies.generation.registry import register_strategy
from opconform.strategies.inputs.elements import get_boundary_values
from opconform.strategies.inputs.named_dimensions import draw_optional_arguments
from opconform.strategies.inputs.shapes import BOUNDARY_LENGTHS
from opconform.strategies.invalid.mutators import make_argument_mutator, require_convention
from opconform.strategies.scenarios import Scenario

SHAPE_ONLY_SCENARIOS = {*Scenario} - {Scenario.NONCONTIGUOUS, Scenario.SPECIAL}
"""For an op that takes neither an array nor a value."""
_SCALAR_VALUE_SCENARIOS = {*SHAPE_ONLY_SCENARIOS, Scenario.SPECIAL}
"""For an op that takes Python scalars, but no array."""
_FRACTION_CONVENTIONS = ("truncates_fractions", "integer_points", "integer_steps")
_SHAPE_MUTATORS = [make_argument_mutator("shape", (-1,), (2, -3), -2)]


def draw_dtype_argument(context: DrawContext) -> Args:
    """Return `dtype=` as the call's dtype, or sometimes omitted or None."""
    return context.source.choose([{"dtype": context.dtype}] * 4 + [{}, {"dtype": None}])


def _draw_use_fraction(context: DrawContext) -> bool:
    defaults = context.signature.defaults
    is_defined = any(
        defaults.get(name) not in (None, False, "unspecified") for name in _FRACTION_CONVENTIONS
    )
    return is_defined and context.dtype.kind is Kind.INTEGER and context.source.draw_one_in(3)


def _draw_fraction(context: DrawContext) -> float:
    """Return a float on which truncation differs from rounding or from the floor."""
    return context.source.choose((2.75, 100.5, *([-2.75, -0.5] * context.dtype.signed)))


def draw_compatible_scalar(context: DrawContext) -> Any:
    """Return a Python scalar of the dtype's kind, or for a floating dtype also of a lower kind.

    For an integer dtype it is sometimes a fraction, if the dialect defines its conversion.
    """
    kind = context.dtype.kind
    if _draw_use_fraction(context):
        return _draw_fraction(context)
    lower_kinds = [Kind(value) for value in range(Kind.INTEGER, kind)]
    return draw_python_scalar(context, context.source.choose([kind, kind, kind, *lower_kinds]))


def _draw_length(context: DrawContext, max_length: int = 4097) -> int:
    """Return the length of a result vector, each element of which the oracle computes."""
    shape = context.draw_shape(max_length, max_rank=2)
    return (
        1 if context.shape_scenario is Scenario.SIZE1 else min(prod(shape), max(shape, default=1))
    )


@register_strategy(
    "zeros",
    "ones",
    "empty",
    scenarios=SHAPE_ONLY_SCENARIOS,
    optional_error_mutators=_SHAPE_MUTATORS,
)
def _draw_shape_and_dtype(context: DrawContext) -> Args:
    shape = context.draw_shape(max_rank=32)
    is_integer = len(shape) == 1 and context.source.draw_one_in(2)
    return {"shape": shape[0] if is_integer else shape, **draw_dtype_argument(context)}


@register_strategy(
    "full", scenarios=_SCALAR_VALUE_SCENARIOS, optional_error_mutators=_SHAPE_MUTATORS
)
def _draw_full(context: DrawContext) -> Args:
    return {**_draw_shape_and_dtype(context), "fill_value": draw_compatible_scalar(context)}


@register_strategy("zeros_like", "ones_like", "empty_like", "full_like")
def _draw_like(context: DrawContext) -> Args:
    args: Args = {"x": context.draw_array(context.draw_shape())}
    if context.source.draw_one_in(2):
        args["dtype"] = context.source.choose(context.signature.accepts)
        context = replace(context, dtype=args["dtype"])
    return {**args, "fill_value": draw_compatible_scalar(context)}


@register_strategy(
    "eye",
    scenarios=SHAPE_ONLY_SCENARIOS,
    optional_error_mutators=[make_argument_mutator("n_rows", -1)],
)
def _draw_eye(context: DrawContext) -> Args:
    *_, row_count, column_count = context.draw_shape_with_min_rank(2, max_extent=257)
    if context.shape_scenario is Scenario.EMPTY and column_count:
        row_count = 0
    args = {"n_rows": row_count, **draw_optional_arguments(context, n_cols=column_count)}
    return {**args, **context.draw_options(), **draw_dtype_argument(context)}


def _forbid_required_copy(context: DrawContext, args: Args) -> Args:
    """Pass `copy=False` with a conversion to a wider dtype."""
    promotable, _ = get_promotable_types(context.signature, context.dtype)
    same_kind = [dtype for dtype in promotable if dtype.kind is context.dtype.kind]
    targets = [dtype for dtype in same_kind if dtype.bits > context.dtype.bits] or same_kind
    return {"x": context.draw_array((2, 3)), "dtype": context.source.choose(targets), "copy": False}


def _to_nested_tuples(value: Any) -> Any:
    return tuple(map(_to_nested_tuples, value)) if isinstance(value, list) else value


@register_strategy(
    "asarray",
    mutators=[
        _forbid_required_copy,
        require_convention(
            "copies_python_values", lambda context, args: {"x": (1, 2), "copy": False}
        ),
    ],
)
def _draw_asarray(context: DrawContext) -> Args:
    """Return a call on an array, or on nested Python values."""
    source, signature = context.source, context.signature
    if context.shape_scenario is Scenario.NONCONTIGUOUS or source.draw_one_in(2):
        promotable, _ = get_promotable_types(signature, context.dtype)
        wider_dtypes = [dtype for dtype in promotable if dtype.bits >= context.dtype.bits]
        is_any_cast = signature.defaults["casts_arrays"] and source.draw_one_in(2)
        target = source.choose(signature.accepts if is_any_cast else wider_dtypes)
        args = source.choose([{}, {}, {"dtype": context.dtype}, {"dtype": target}])
        return {"x": context.draw_array(context.draw_shape()), **args, **context.draw_options()}
    if _draw_use_fraction(context):
        return {"x": (_draw_fraction(context), 1, 0.75), "dtype": context.dtype}
    array = context.draw_array(context.draw_shape(max_extent=1025, max_rank=8))
    if array.flat.size > 5000:
        array = context.draw_array(array.shape[-1:])
    copy = source.choose([{}, {}, {"copy": True}])
    return {"x": _to_nested_tuples(array.numpy().tolist()), **draw_dtype_argument(context), **copy}


@register_strategy("from_dlpack", "array.__dlpack__")
def _draw_dlpack_call(context: DrawContext) -> Args:
    return {"x": context.draw_array(context.draw_shape(max_rank=8)), **context.draw_options()}


def _get_cast_targets(signature: Signature, source: DType) -> list[DType]:
    """Return the dtypes to which `source` converts without discarding an imaginary part."""
    return [
        dtype
        for dtype in signature.accepts
        if source.kind is not Kind.COMPLEX or dtype.kind in (Kind.BOOL, Kind.COMPLEX)
    ]


def _enumerate_casts(signature: Signature) -> Iterator[Args]:
    """Yield the boundary values of each dtype with each target, since each pair has a kernel."""
    for source in signature.accepts:
        x = Array.from_numpy(get_boundary_values(source.real).astype(source.numpy))
        yield from ({"x": x, "dtype": dtype} for dtype in _get_cast_targets(signature, source))


@register_strategy("astype", enumerate_required=_enumerate_casts)
def _draw_astype(context: DrawContext) -> Args:
    targets = [
        dtype
        for dtype in _get_cast_targets(context.signature, context.dtype)
        if dtype.is_floating or context.scenario is not Scenario.GRADIENT
    ]
    dtype = context.dtype if context.source.draw_one_in(5) else context.source.choose(targets)
    return {"x": context.draw_array(context.draw_shape()), "dtype": dtype, **context.draw_options()}


def _draw_fractional_arange(context: DrawContext, count: int) -> Args:
    """Return a call with an integer dtype, whose start, stop or step is a fraction."""
    source, dtype = context.source, context.dtype
    start = source.choose((0, 0.5, 3.75, *([-3, -2.5] * dtype.signed)))
    step = source.choose((1, 0.5, 1.5, 2.25)) * (source.choose((1, -1)) if dtype.signed else 1)
    stop = start + max(count - source.choose((0.5, 0)), 0.0) * step
    return {"start": start, "stop": stop, "step": step, "dtype": dtype}


@register_strategy(
    "arange",
    scenarios=_SCALAR_VALUE_SCENARIOS,
    optional_error_mutators=[make_argument_mutator("step", 0)],
    value_options=("start", "stop", "step"),
)
def _draw_arange(context: DrawContext) -> Args:
    source, dtype = context.source, context.dtype
    max_length = source.choose((*[1025] * 5, 4097, BOUNDARY_LENGTHS[-1] if dtype.bits > 16 else 8))
    count = _draw_length(context, max_length)
    if _draw_use_fraction(context):
        return _draw_fractional_arange(context, min(count, 24))
    is_integer = not dtype.is_floating or source.draw_one_in(4)
    step = source.choose((1, 1, 2, 3, 7) if is_integer else (1.0, 0.5, 0.25, 0.1, 0.3, 2.5, 1e-3))
    if dtype.signed:
        step *= source.choose((1, 1, -1))
    integer_starts = (0, 0, 1, 5, -3 if dtype.signed else 0)
    start = source.choose(integer_starts if is_integer else (0.0, 1.0, -2.5, 0.1, 100.0))
    if not dtype.is_floating:
        count = min(count, (dtype.max_value - 16) // abs(step))
        if context.scenario is Scenario.SPECIAL and source.draw_one_in(4):
            # A floating-point quotient cannot show that the last element is just short of stop.
            step = int(dtype.max_value) // 4 + 1
            return {"start": 0, "stop": 2 * step + 1, "step": step, "dtype": dtype}
        if context.scenario is Scenario.SPECIAL:  # A conversion to floats loses the last digits.
            start = dtype.max_value - 8 - (count * step if step > 0 else 0)
    # The stop lies less than one step beyond the last element.
    shortfall = source.draw_index(int(abs(step))) * step // abs(step) if is_integer else step / 2
    stop = start + count * step - shortfall if count else start
    forms = [{"start": start, "stop": stop, "step": step}] * 2
    if step == 1:
        forms.append({"start": start, "stop": stop})
    if step == 1 and start == 0:
        forms.append({"start": stop})
    if count == 0 and start == 0:  # The step points away from the stop.
        forms.append({"start": start + step * 3, "stop": start, "step": step})
    return {**source.choose(forms), **draw_dtype_argument(context)}


@register_strategy(
    "linspace",
    scenarios=_SCALAR_VALUE_SCENARIOS,
    optional_error_mutators=[make_argument_mutator("num", -1)],
)
def _draw_linspace(context: DrawContext) -> Args:
    args = {name: draw_compatible_scalar(context) for name in ("start", "stop")}
    args["num"] = _draw_length(context, max_length=1025)
    return {**args, **context.draw_options(), **draw_dtype_argument(context)}


@register_strategy("fft.fftfreq", "fft.rfftfreq", scenarios=SHAPE_ONLY_SCENARIOS - {Scenario.EMPTY})
def _draw_fftfreq(context: DrawContext) -> Args:
    return {"n": _draw_length(context), **context.draw_options(), **draw_dtype_argument(context)}
