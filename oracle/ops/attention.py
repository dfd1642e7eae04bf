"""Scaled dot-product attention."""

from functools import cache
from typing import Annotated, Any

import numpy as np

from opconform.oracle.dtypes import BOOL, REAL_FLOATING, DType, float64
from opconform.oracle.elementary import rsqrt
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.families.application import pack_slices
from opconform.oracle.families.declaration import layer
from opconform.oracle.folds import total
from opconform.oracle.ops.manipulation import broadcasts_to
from opconform.oracle.ops.normalization import softmax
from opconform.oracle.ops.products import Vector
from opconform.oracle.registry import OPERAND, TORCH, Choices, Flag, FormulaResult, NonPromoted
from opconform.oracle.scalar.bounded import (
    ANY_VALUE,
    INF,
    Scalar,
    add_rounding_error,
    mark_gradient_unconstrained,
    merge_error_bounds,
    to_scalar,
)
from opconform.oracle.scalar.precision import ZERO, get_current_arithmetic
from opconform.oracle.tensors.array import Array
from opconform.oracle.tensors.data_movement import (
    broadcast_tensor,
    gather_along_axis,
    get_coordinates,
    make_filled_tensor,
)
from opconform.oracle.tensors.indexing import broadcast_shapes
from opconform.oracle.tensors.tensor import OutputTensor, Tensor

_SCALING_ULPS = 3
"""Kernels apply the scale to the sum, to either factor, or as its square root to both."""


def _build_score_bias(
    shape: tuple[int, ...], mask: Array | None, bias: Tensor | None, is_causal: bool
) -> Tensor:
    """Return the tensor that is added to the scores: −∞ where a key is masked for a query."""
    if (mask and bias) or ((mask or bias) and is_causal):
        raise Unspecified(
            f"mask, bias and is_causal are mutually exclusive, got mask={bool(mask)}, "
            f"bias={bool(bias)} and is_causal={is_causal}"
        )
    if (operand := mask or bias) and not (operand.shape and broadcasts_to(operand.shape, shape)):
        raise Unspecified(
            f"mask or bias {operand.shape} must be at least 1-d and broadcast to {shape}"
        )
    if is_causal:
        query, key = get_coordinates(shape[-2:])
        mask = Array.from_numpy((key <= query).reshape(shape[-2:]))
    if mask:
        bias = Tensor(mask.shape, [-INF, to_scalar(0)], mask.flat.astype(np.intp))
    return broadcast_tensor(bias or make_filled_tensor((), to_scalar(0)), shape)


def _repeat_heads(x: Tensor, head_count: int) -> Tensor:
    """Return keys or values with each head repeated, to match `head_count` query heads."""
    if len(x.shape) < 3 or not x.shape[-3] or head_count % x.shape[-3]:
        raise Unspecified(
            f"the head count of key or values {x.shape} must divide the {head_count} query heads"
        )
    return gather_along_axis(
        x, len(x.shape) - 3, head_count, lambda i: i // (head_count // x.shape[-3])
    )


@layer(REAL_FLOATING, dialects=TORCH, call_count_factor=0.7, uses_matmul=True, domain="unit")
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    values: Tensor,
    *,
    mask: Annotated[Array | None, NonPromoted(BOOL, raw=True)] = None,
    bias: Annotated[Tensor | None, OPERAND] = None,
    is_causal: Flag = False,
    scale: Annotated[float | None, Choices((None, 1.0, 0.3, 0.0, -0.5))] = None,
    enable_gqa: Flag = False,
    working: DType = float64,
    masked_row_result: Scalar | None = None,
) -> FormulaResult:
    """Return softmax(scale · query · keyᵀ + bias) · values. A fully masked query gives 0."""
    if min(len(operand.shape) for operand in (query, key, values)) < 2:
        raise Invalid(
            f"query {query.shape}, key {key.shape} and values {values.shape} must have at least 2 "
            "dimensions"
        )
    if query.shape[-1] != key.shape[-1]:
        raise (Invalid if query.codes.size and key.codes.size else Unspecified)(
            f"query {query.shape} and key {key.shape} must have equal last extents"
        )
    if key.shape[-2] != values.shape[-2] or not query.shape[-1]:
        raise Unspecified(
            f"key {key.shape} and values {values.shape} must have equal sequence lengths, and key "
            "a non-empty last axis"
        )
    if enable_gqa:
        head_count = query.shape[-3] if len(query.shape) > 2 else 1
        key, values = _repeat_heads(key, head_count), _repeat_heads(values, head_count)
    batch = broadcast_shapes(*(operand.shape[:-2] for operand in (query, key, values)))
    if batch != query.shape[:-2]:
        raise Unspecified(f"query {query.shape} must have the broadcast batch shape {batch}")
    (query_count, depth), (key_count, width) = query.shape[-2:], values.shape[-2:]
    factor = rsqrt(to_scalar(depth)) if scale is None else to_scalar(scale)

    @cache
    def compute_score(q: Vector, k: Vector) -> Scalar:
        terms = [a * b * factor for a, b in zip(q, k, strict=True)]
        y = total(
            [
                merge_error_bounds(t, add_rounding_error(t.value, t.error, _SCALING_ULPS))
                for t in terms
            ]
        )
        unscaled = total([a * b for a, b in zip(q, k, strict=True)])
        return (
            y
            if y.is_finite and not (y.may_overflow or unscaled.may_overflow)
            else mark_gradient_unconstrained([*q, *k], ANY_VALUE)
        )

    def add_probability_error(p: Scalar) -> Scalar:
        # Fused kernels rescale online, and round the probabilities for the second matmul.
        relative_error = (
            working.epsilon if working.is_half else ZERO
        ) + 4 * get_current_arithmetic().epsilon
        absolute_error = working.smallest_normal * working.epsilon
        return merge_error_bounds(
            p, Scalar(p.value, p.error + relative_error * p.value + absolute_error)
        )

    @cache
    def attend_to_keys(
        q: Vector, keys: tuple[Vector, ...], rows: tuple[Vector, ...], bias_row: Vector
    ) -> Vector:
        scores = [compute_score(q, k) + b for k, b in zip(keys, bias_row, strict=True)]
        if any(
            s.is_nan or s.may_overflow or s.value > get_current_arithmetic().max_value
            for s in set(scores)
        ):
            return [
                mark_gradient_unconstrained(
                    [*scores, *(value for row in rows for value in row)], ANY_VALUE
                )
            ] * width
        # Kernels differ in whether they compute what is masked, and 0 · ∞ is NaN. Only the
        # column of `values` that is not finite is affected.
        distinct_rows = set(rows)
        unspecified = {
            column: mark_gradient_unconstrained(
                [*scores, *(row[column] for row in rows)], ANY_VALUE
            )
            for column in range(width)
            if not all(row[column].is_finite for row in distinct_rows)
        }
        results = weigh_values(scores, rows)
        return [unspecified.get(column, result) for column, result in enumerate(results)]

    def weigh_values(scores: Vector, rows: tuple[Vector, ...]) -> Vector:
        if not any(s.is_finite for s in set(scores)):
            inputs = [*scores, *(value for row in rows for value in row)]
            return [
                to_scalar(0)
                if masked_row_result is None
                else mark_gradient_unconstrained(inputs, masked_row_result)
            ] * width
        probabilities = softmax(scores)
        rounded = {p: add_probability_error(p) for p in dict.fromkeys(probabilities)}
        unmasked = [
            (rounded[p], row)
            for p, row, s in zip(probabilities, rows, scores, strict=True)
            if s.is_finite
        ]
        return [
            _sum_weighted_values(
                [p * row[column] for p, row in unmasked], [row[column] for _, row in unmasked]
            )
            for column in range(width)
        ]

    queries: list[Any] = pack_slices(query).to_list()
    keys: list[Any]
    rows: list[Any]
    keys, rows = (
        broadcast_tensor(pack_slices(operand), (*batch, key_count)).to_list()
        for operand in (key, values)
    )
    biases: list[Any] = pack_slices(
        _build_score_bias((*batch, query_count, key_count), mask, bias, is_causal)
    ).to_list()
    entries: list[Scalar] = []
    for query_index, (q, bias_row) in enumerate(zip(queries, biases, strict=True)):
        head = slice(
            query_index // query_count * key_count, (query_index // query_count + 1) * key_count
        )
        entries += attend_to_keys(q, tuple(keys[head]), tuple(rows[head]), bias_row)
    return FormulaResult([OutputTensor((*batch, query_count, width), entries)])


def _sum_weighted_values(terms: Vector, values: Vector) -> Scalar:
    """Return the sum of `terms`. Kernels normalize last, so the sum of `values` may overflow."""
    y = total(terms)
    return (
        merge_error_bounds(y, Scalar(y.value, may_be_nonfinite=True))
        if total(values).may_overflow
        else y
    )
