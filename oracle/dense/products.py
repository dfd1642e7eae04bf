"""The dense formulas of matrix products, distances and attention."""

from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.dense.formulas import register_formula, require_condition
from opconform.oracle.dense.reductions import softmax, vector_norm
from opconform.oracle.dense.terms import Term
from opconform.oracle.ops.linear import uses_matmul_for_distance


def _transpose(x: Term) -> Term:
    return x.rearrange(np.matrix_transpose)


@register_formula("matmul", "mm", "bmm")
def matmul(x1: Term, x2: Term) -> Term:
    return x1 @ x2


@register_formula("addmm")
def addmm(x: Term, x1: Term, x2: Term, beta: float, alpha: float) -> Term:
    return (x1 @ x2) * alpha + x * beta


@register_formula("linear")
def linear(x: Term, weight: Term, bias: Term | None) -> Term:
    y = x @ _transpose(weight)
    return y + bias if bias else y


@register_formula("tensordot")
def tensordot(x1: Term, x2: Term, axes: Any) -> Term:
    x1_axes = range(-axes, 0) if isinstance(axes, int) else axes[0]
    term_count = prod(x1.shape[axis] for axis in x1_axes)
    return x1.contract(x2, partial(np.tensordot, axes=axes), term_count)


@register_formula("vecdot")
def vecdot(x1: Term, x2: Term, axis: int) -> Term:
    require_condition(axis < 0, f"a negative axis, got {axis}")
    return x1.contract(x2, partial(np.vecdot, axis=axis), x1.shape[axis])


@register_formula("cdist")
def cdist(x1: Term, x2: Term, p: float, compute_mode: str) -> Term:
    require_condition(x1.shape[-1] == x2.shape[-1], "rows of equal length in x1 and x2")
    if uses_matmul_for_distance(p, compute_mode, max(x1.shape[-2], x2.shape[-2])):
        squares = (x1**2).sum((-1,)) + _transpose((x2**2).sum((-1,)))
        return ((x1 @ _transpose(x2)) * -2 + squares) ** 0.5
    rows = x1.rearrange(partial(np.expand_dims, axis=-2))
    columns = x2.rearrange(partial(np.expand_dims, axis=-3))
    return vector_norm(rows - columns, (-1,), False, p)


@register_formula("pdist")
def pdist(x: Term, p: float) -> Term:
    require_condition(len(x.shape) == 2, f"a matrix x, got shape {x.shape}")
    first, second = (
        x.select(partial(np.take, indices=rows, axis=0)) for rows in np.triu_indices(x.shape[0], 1)
    )
    return vector_norm(first - second, (-1,), False, p)


@register_formula("scaled_dot_product_attention")
def scaled_dot_product_attention(
    query: Term,
    key: Term,
    values: Term,
    mask: NDArray[np.bool_] | None,
    bias: Term | None,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Term:
    require_condition(
        (mask is not None) + bool(bias) + is_causal <= 1, "at most one of mask, bias and is_causal"
    )
    if enable_gqa:
        repeat = partial(np.repeat, repeats=query.shape[-3] // key.shape[-3], axis=-3)
        key, values = key.select(repeat), values.select(repeat)
    # Kernels scale the query, the scores, or both factors by the square root.
    factor = query.shape[-1] ** -0.5 if scale is None else scale
    scores = ((query * factor) @ _transpose(key)) * 1
    if is_causal:
        mask = np.tri(*scores.shape[-2:], dtype=np.bool_)
    probabilities = softmax(scores + bias if bias else scores, (-1,), mask)
    return probabilities.store(query.builder.dtype) @ values
