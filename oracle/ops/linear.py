"""The matrix products and pairwise distances of neural network layers."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from math import inf
from typing import Annotated

import numpy as np

from opconform.oracle.dtypes import FLOATING, NUMERIC, float32, float64
from opconform.oracle.elementary import sqrt
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.families.application import map_elements, pack_slices
from opconform.oracle.families.declaration import contraction
from opconform.oracle.folds import product, reduce_max, total
from opconform.oracle.ops.manipulation import broadcasts_to
from opconform.oracle.ops.norms import vector_norm
from opconform.oracle.ops.products import Vector, dot, map_slice_pairs, matmul
from opconform.oracle.registry import TORCH, ArgumentKind, Choices, FormulaResult
from opconform.oracle.scalar.bounded import (
    ANY_VALUE,
    Scalar,
    mark_gradient_unconstrained,
    merge_error_bounds,
    to_scalar,
)
from opconform.oracle.tensors.data_movement import make_filled_tensor, reshape_tensor
from opconform.oracle.tensors.deduplication import deduplicate_rows, deduplicate_slices
from opconform.oracle.tensors.tensor import OutputTensor, Tensor

Factor = Annotated[float, Choices((1, 0, 2, -3, 0.5))]
Order = Annotated[float, Choices((2.0, 1.0, inf, 0.0, 3.0, 1.5, 0.5), invalid=(-1.0,))]

_USE_MM = "use_mm_for_euclid_dist"
_USE_MM_IF_NECESSARY = f"{_USE_MM}_if_necessary"
_USE_MM_ROW_THRESHOLD = 25


def _multiply_with_rank(rank: int, x1: Tensor, x2: Tensor) -> FormulaResult:
    """Return `matmul`, for operands of exactly `rank` dimensions and equal batch shapes."""
    if not (len(x1.shape) == len(x2.shape) == rank and x1.shape[:-2] == x2.shape[:-2]):
        raise Invalid(
            f"x1 {x1.shape} and x2 {x2.shape} must have {rank} dimensions and equal batch shapes"
        )
    return matmul(x1, x2)


@contraction(NUMERIC, dialects=TORCH, call_count_factor=0.7, uses_matmul=True)
def mm(x1: Tensor, x2: Tensor) -> FormulaResult:
    """Return the product of two matrices."""
    return _multiply_with_rank(2, x1, x2)


@contraction(NUMERIC, dialects=TORCH, call_count_factor=0.7, uses_matmul=True)
def bmm(x1: Tensor, x2: Tensor) -> FormulaResult:
    """Return the products of two batches of matrices, without broadcasting."""
    return _multiply_with_rank(3, x1, x2)


def _compute_affine(
    left: Tensor, right: Tensor, axis: int, offset: Tensor, alpha: float
) -> OutputTensor:
    """Return offset + alpha · dot(row of `left`, slice of the matrix `right` along `axis`)."""
    shape = (*left.shape[:-1], right.shape[1 - axis])
    if left.shape[-1] != right.shape[axis] or not broadcasts_to(offset.shape, shape):
        raise Invalid(
            f"incompatible shapes: {left.shape} and {right.shape} need equal inner dimensions, "
            f"and the bias {offset.shape} must broadcast to {shape}"
        )

    def compute_element(xs: Vector, ys: Vector, start: Scalar) -> Scalar:
        # Kernels apply alpha to either operand or to the sum, and may accumulate onto the offset.
        if not alpha and not all(element.is_finite for element in (*xs, *ys)):
            return mark_gradient_unconstrained(
                [start, *xs, *ys], ANY_VALUE
            )  # BLAS may skip a product whose factor is 0
        if alpha == 1:
            return merge_error_bounds(dot([start, *xs], [to_scalar(1), *ys]), dot(xs, ys) + start)
        scaled = {pair: product([to_scalar(alpha), *pair]) for pair in zip(xs, ys, strict=True)}
        terms = [scaled[pair] for pair in zip(xs, ys, strict=True)]
        y = dot([start, *terms], [to_scalar(1)] * (len(terms) + 1))
        return (
            merge_error_bounds(y, Scalar(y.value, may_be_nonfinite=True))
            if dot(xs, ys).may_overflow
            else y
        )

    rows = reshape_tensor(pack_slices(left), (*left.shape[:-1], 1))
    return map_elements(compute_element, rows, pack_slices(right, axis), offset)


@contraction(NUMERIC, dialects=TORCH, call_count_factor=0.5, uses_matmul=True)
def addmm(
    x: Tensor,
    x1: Tensor,
    x2: Tensor,
    *,
    beta: Factor = 1,
    alpha: Annotated[Factor, ArgumentKind.FACTOR] = 1,
) -> FormulaResult:
    """Return beta · x + alpha · (x1 @ x2). Where beta is 0, NaN in x is ignored."""
    if len(x1.shape) != 2 or len(x2.shape) != 2:
        raise Invalid(f"x1 and x2 must be 2-d, got shapes {x1.shape} and {x2.shape}")
    offsets = [
        element if beta == 1 else beta * element if beta else to_scalar(0) for element in x.scalars
    ]
    return FormulaResult([_compute_affine(x1, x2, 0, replace(x, scalars=offsets), alpha)])


@contraction(FLOATING, dialects=TORCH, call_count_factor=0.5, uses_matmul=True)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> FormulaResult:
    """Return x · weightᵀ + bias."""
    if not x.shape:
        raise Invalid("x must have at least 1 dimension, got shape ()")
    if len(weight.shape) != 2 or (bias and bias.shape not in ((), weight.shape[:1])):
        raise Unspecified(
            f"weight must have shape (m, n) and bias () or (m,), got {weight.shape} and "
            f"{bias and bias.shape}"
        )
    return FormulaResult(
        [_compute_affine(x, weight, 1, bias or make_filled_tensor((), to_scalar(0)), 1)]
    )


def _compute_distance(xs: Vector, ys: Vector, p: float) -> Scalar:
    differences = [x - y for x, y in zip(xs, ys, strict=True)]
    if p == 0 and any(x.value == y.value and not x.is_finite for x, y in zip(xs, ys, strict=True)):
        return ANY_VALUE  # equal infinities, whose difference is not zero
    return vector_norm(differences, ord=p) if differences else to_scalar(0)


def _compute_distance_by_matmul(xs: Sequence[Scalar], ys: Sequence[Scalar]) -> Scalar:
    """Return the Euclidean distance as √(xs · xs + ys · ys − 2 xs · ys)."""
    squares = total([dot(xs, xs), dot(ys, ys), *(-2 * x * y for x, y in zip(xs, ys, strict=True))])
    y = sqrt(reduce_max([squares, to_scalar(0)]))
    # Where only the cross terms overflow, the sum is −∞, which is clamped to 0.
    return (
        merge_error_bounds(y, Scalar(y.value, y.value))
        if squares.may_overflow and y.is_finite
        else y
    )


def uses_matmul_for_distance(p: float, compute_mode: str, row_count: int) -> bool:
    """Return whether `cdist` expands the squares, where its larger operand has `row_count` rows."""
    exceeds_threshold = compute_mode == _USE_MM_IF_NECESSARY and row_count > _USE_MM_ROW_THRESHOLD
    return p == 2 and (exceeds_threshold or compute_mode == _USE_MM)


@contraction((float32, float64), dialects=TORCH, call_count_factor=0.3, uses_matmul=True)
def cdist(
    x1: Tensor,
    x2: Tensor,
    *,
    p: Order = 2.0,
    compute_mode: Annotated[
        str, Choices((_USE_MM_IF_NECESSARY, _USE_MM, f"donot_{_USE_MM}"))
    ] = _USE_MM_IF_NECESSARY,
) -> FormulaResult:
    """Return the p-norm distance between each row of x1 and each row of x2."""
    if min(len(x1.shape), len(x2.shape)) < 2 or x1.shape[-1] != x2.shape[-1]:
        raise Invalid(
            f"x1 {x1.shape} and x2 {x2.shape} must be at least 2-d, with equal last extents"
        )
    uses_matmul = uses_matmul_for_distance(p, compute_mode, max(x1.shape[-2], x2.shape[-2]))
    output = map_slice_pairs(
        _compute_distance_by_matmul if uses_matmul else lambda xs, ys: _compute_distance(xs, ys, p),
        deduplicate_slices(x1, [len(x1.shape) - 1]),
        (*x1.shape[:-1], 1),
        deduplicate_slices(x2, [len(x2.shape) - 1]),
        (*x2.shape[:-2], 1, x2.shape[-2]),
    )
    return FormulaResult([output])


@contraction((float32, float64), dialects=TORCH, call_count_factor=0.3)
def pdist(x: Tensor, *, p: Order = 2.0) -> FormulaResult:
    """Return the p-norm distance between each pair of rows."""
    if len(x.shape) != 2:
        raise Invalid(f"x must be 2-d, got shape {x.shape}")
    rows, index = deduplicate_slices(x, [1])
    pairs, pair_codes = deduplicate_rows(
        np.array([*combinations(index, 2)], np.uint32).reshape(-1, 2)
    )
    entries = [_compute_distance(rows[i], rows[j], p) for i, j in pairs.tolist()]
    return FormulaResult([OutputTensor(pair_codes.shape, entries, pair_codes)])
