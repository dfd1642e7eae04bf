"""Calls of the scaled product of float8 matrices."""

from math import prod

import numpy as np

from opconform.oracle.dtypes import DType, float32
from opconform.oracle.ops.scaled_products import WIDE_DTYPES
from opconform.oracle.tensors.array import Array, Shape
from opconform.strategies.float8.values import get_all_values, get_finite_magnitudes
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.registry import register_strategy
from opconform.strategies.inputs.named_dimensions import SMALL_EXTENTS, draw_dimensions
from opconform.strategies.invalid.mutators import make_extent_mutator
from opconform.strategies.scenarios import Scenario

_ALIGNMENT = 16
"""GPU kernels take only inner and column extents that are multiples of this."""
_DISTINCT_ROW_COUNT = 5
_DISTINCT_SCALE_COUNT = 3


def _draw_extents(context: DrawContext) -> tuple[int, int, int]:
    """Return the m, k and n of an (m, k) @ (k, n) product."""
    choices = dict.fromkeys("mkn", SMALL_EXTENTS)
    m, k, n = draw_dimensions(
        context, choices, may_be_empty=choices, prefer_long=["k"], max_extent=4097, max_size=60_000
    ).values()
    if context.source.draw_one_in(2):
        k, n = (extent + -extent % _ALIGNMENT for extent in (k, n))
    return m, k, n


def _draw_matrix(context: DrawContext, dtype: DType, shape: Shape, kind: str) -> Array:
    """Return a matrix with few distinct rows, of which the last is unique."""
    generator, (row_count, length) = context.source.element_source.numpy_random, shape
    size = _DISTINCT_ROW_COUNT, length
    signs = generator.choice((1, -1), size)
    if kind == "integers":  # Their sums are exact, so that one wrong term shows at any length.
        rows = generator.integers(1, 4, size) * signs
    elif kind == "positive":  # The errors of a narrow accumulator add up.
        rows = generator.uniform(0.5, 4, size)
    elif kind == "any":
        rows = generator.choice(get_finite_magnitudes(dtype), size) * signs
    elif kind == "subnormal":
        rows = generator.uniform(0, dtype.smallest_normal, size) * signs
    else:
        rows = (generator.standard_normal(size) / 4).clip(-1, 1) * dtype.max_value
    elements = rows.astype(dtype.numpy)
    if context.scenario is Scenario.SPECIAL and length and generator.random() < 0.3:
        values = get_all_values(dtype)
        nonfinite = values[~np.isfinite(values.astype(float))]
        elements[0, generator.integers(length)] = generator.choice(nonfinite)
    indices = np.arange(row_count) % (_DISTINCT_ROW_COUNT - 1)
    indices[1:][-1:] = _DISTINCT_ROW_COUNT - 1
    return Array(dtype, shape, elements[indices].reshape(-1))


def _draw_periodic(context: DrawContext, shape: Shape, low: float, high: float) -> Array:
    """Return float32 numbers, of which few are distinct, with exponents from `low` to `high`."""
    generator = context.source.element_source.numpy_random
    exponents = generator.uniform(low, high, _DISTINCT_SCALE_COUNT)
    values = 2 ** (exponents.round() if generator.random() < 0.4 else exponents)
    return Array(float32, shape, np.resize(values, prod(shape)).astype(np.float32))


@register_strategy(
    "scaled_mm",
    mutators=[make_extent_mutator("x1", axes=(-1,)), make_extent_mutator("x2", axes=(-2,))],
    contiguous_arguments=("scale_a", "scale_b", "bias"),
)
def _draw_scaled_mm(context: DrawContext) -> Args:
    source, signature, (m, k, n) = context.source, context.signature, _draw_extents(context)
    kinds = ("quantized", "integers", "positive")
    kind = source.choose(
        ("any", "subnormal", *kinds) if context.scenario is Scenario.SPECIAL else kinds
    )
    is_mixed = signature.rule.mixes_dtypes and source.draw_one_in(4)
    # No device mixes the fnuz formats with the others.
    formats = [
        d for d in signature.accepts if d.has_negative_zero == context.dtype.has_negative_zero
    ]
    second_dtype = source.choose(formats) if is_mixed else context.dtype
    x1 = _draw_matrix(context, context.dtype, (m, k), kind)
    columns = _draw_matrix(context, second_dtype, (n, k), kind)
    x2 = Array(second_dtype, (k, n), columns.numpy().T.reshape(-1))

    # The scales bring each factor to about 1, so that the result seldom leaves a narrow dtype.
    def draw_scale(shape: Shape, dtype: DType) -> Array:
        magnitude = {"integers": 1, "positive": 2, "subnormal": dtype.smallest_normal}
        exponent = -np.log2(magnitude.get(kind, dtype.max_value / 4))
        return _draw_periodic(context, shape, exponent - 3, exponent + 3)

    shapes = source.choose((((), ()), ((), ()), ((1,), (1,)), *[((m, 1), (1, n))] * 2))
    wide_dtypes = [dtype for dtype in WIDE_DTYPES if dtype in signature.dtypes] or [float32]
    out_dtype = source.choose((float32, float32, *wide_dtypes, context.dtype))
    args = {
        "x1": x1,
        "x2": x2,
        "scale_a": draw_scale(shapes[0], x1.dtype),
        "scale_b": draw_scale(shapes[1], x2.dtype),
        "out_dtype": out_dtype,
    }
    if source.draw_one_in(2):
        dtype = source.choose(wide_dtypes) if out_dtype.is_float8 else out_dtype
        bias = _draw_periodic(context, (n,), -2, 4).flat * np.resize([1, -1], n)
        args["bias"] = Array(dtype, (n,), bias.astype(dtype.numpy))
    return args | context.draw_options()
