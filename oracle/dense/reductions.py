"""The dense formulas of reductions, scans, softmax and losses."""

from functools import partial
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.dense.formulas import DENSE_FORMULAS, register_formula, require_condition
from opconform.oracle.dense.terms import Axes, Term


def _drop_axes(y: Term, along: Axes, keepdims: bool) -> Term:
    return y if keepdims else y.rearrange(partial(np.squeeze, axis=along))


def compute_moments(x: Term, along: Axes, correction: float = 0) -> tuple[Term, Term, Term]:
    """Return the mean along the axes, the deviations from it, and the variance."""
    divisor = x.count_elements(along) - correction
    require_condition(divisor > 0, f"more than correction={correction} elements")
    mean = x.mean(along)
    deviations = x - mean
    return mean, deviations, deviations.square_magnitude().mean(along, divisor)


@register_formula("sum", "nansum")
def sum_(x: Term, along: Axes, keepdims: bool) -> Term:
    return _drop_axes(x.sum(along), along, keepdims)


@register_formula("mean", "nanmean")
def mean(x: Term, along: Axes, keepdims: bool) -> Term:
    return _drop_axes(x.mean(along), along, keepdims)


@register_formula("prod")
def prod(x: Term, along: Axes, keepdims: bool) -> Term:
    return x.chain(partial(np.prod, axis=along, keepdims=keepdims), x.count_elements(along))


@register_formula("var_mean")
def var_mean(x: Term, along: Axes, keepdims: bool, correction: float) -> tuple[Term, Term]:
    average, _, variance = compute_moments(x, along, correction)
    return _drop_axes(variance, along, keepdims), _drop_axes(average, along, keepdims)


@register_formula("std_mean")
def std_mean(x: Term, along: Axes, keepdims: bool, correction: float) -> tuple[Term, Term]:
    variance, average = var_mean(x, along, keepdims, correction)
    return variance**0.5, average


@register_formula("var")
def var(x: Term, along: Axes, keepdims: bool, correction: float) -> Term:
    return var_mean(x, along, keepdims, correction)[0]


@register_formula("std")
def std(x: Term, along: Axes, keepdims: bool, correction: float) -> Term:
    return var(x, along, keepdims, correction) ** 0.5


@register_formula("linalg.vector_norm")
def vector_norm(x: Term, along: Axes, keepdims: bool, ord: Any) -> Term:
    require_condition(not isinstance(ord, str) and 0 < ord < inf, f"0 < ord < inf, got {ord!r}")
    powers = x.square_magnitude() if ord == 2 else abs(x) ** ord
    return _drop_axes(powers.sum(along) ** (1 / ord), along, keepdims)


@register_formula("norm")
def norm(x: Term, along: Axes, keepdims: bool, ord: Any) -> Term:
    is_euclidean = ord in (None, "fro")
    require_condition(is_euclidean or len(along) == 1, f"one axis for ord={ord!r}")
    return vector_norm(x, along, keepdims, 2 if is_euclidean else ord)


@register_formula("linalg.matrix_norm")
def matrix_norm(x: Term, keepdims: bool, ord: Any) -> Term:
    require_condition(ord == "fro", f"ord='fro', got {ord!r}")
    return vector_norm(x, (-2, -1), keepdims, 2)


def _subtract_maximum(x: Term, along: Axes) -> tuple[Term, Term]:
    """Return x − max x and max x. Any shift gives the same result, so the maximum has no error."""
    maximum = x.builder.add_constant(x.array.max(along, keepdims=True))
    return x - maximum, maximum


@register_formula("logsumexp")
def logsumexp(x: Term, along: Axes, keepdims: bool) -> Term:
    shifted, maximum = _subtract_maximum(x, along)
    return _drop_axes(shifted.exp().sum(along).log() + maximum, along, keepdims)


@register_formula("softmax")
def softmax(x: Term, along: Axes, mask: NDArray[np.bool_] | None = None) -> Term:
    """Return the softmax of the elements where `mask` is true, and 0 for the others."""
    exponentials = _subtract_maximum(x, along)[0].exp()
    if mask is not None:
        exponentials = exponentials.select(lambda array: array * mask)
    return exponentials / exponentials.sum(along)


@register_formula("log_softmax")
def log_softmax(x: Term, along: Axes) -> Term:
    shifted, _ = _subtract_maximum(x, along)
    return shifted - shifted.exp().sum(along).log()


def _get_scan_axis(along: Axes, include_initial: bool = False) -> int:
    require_condition(len(along) == 1 and not include_initial, "one axis, and no initial element")
    return along[0]


@register_formula("cumulative_sum")
def cumulative_sum(x: Term, along: Axes, include_initial: bool) -> Term:
    return x.cumulative_sum(_get_scan_axis(along, include_initial))


@register_formula("cumulative_prod")
def cumulative_prod(x: Term, along: Axes, include_initial: bool) -> Term:
    axis = _get_scan_axis(along, include_initial)
    return x.chain(partial(np.cumprod, axis=axis), x.shape[axis])


@register_formula("logcumsumexp")
def logcumsumexp(x: Term, along: Axes) -> Term:
    axis = _get_scan_axis(along)
    return x.chain(partial(np.logaddexp.accumulate, axis=axis), x.shape[axis], logarithmic=True)


def adaptive_avg_pool(rank: int, x: Term, output_size: Any) -> Term:
    require_condition(
        output_size in (1, (1,) * rank) and len(x.shape) - rank in (1, 2),
        f"output_size=1 and a channel axis, got {output_size} and x of shape {x.shape}",
    )
    return x.mean(tuple(range(-rank, 0)))


DENSE_FORMULAS.update(
    {f"adaptive_avg_pool{rank}d": partial(adaptive_avg_pool, rank) for rank in (1, 2, 3)}
)


def _reduce_losses(losses: Term, reduction: str) -> Term:
    if reduction == "none":
        return losses
    reduce = sum_ if reduction == "sum" else mean
    return reduce(losses, tuple(range(len(losses.shape))), keepdims=False)


@register_formula("mse_loss")
def mse_loss(x: Term, target: Term, reduction: str) -> Term:
    return _reduce_losses((x - target) ** 2, reduction)


@register_formula("cross_entropy")
def cross_entropy(
    x: Term,
    indices: NDArray[np.int64],
    weight: Term | None,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> Term:
    require_condition(
        len(x.shape) == 2 and indices.shape == x.shape[:1] and indices.min() >= 0,
        f"a matrix x and a label for each row, got shapes {x.shape} and {indices.shape}",
    )
    require_condition(
        not (weight or label_smoothing or ignore_index in indices),
        "no weight, label_smoothing or ignored label",
    )
    rows = np.arange(len(indices))
    losses = log_softmax(x, (1,)).select(lambda array: -array[rows, indices])
    return _reduce_losses(losses, reduction)
