"""Loss functions."""

from collections.abc import Sequence
from math import prod
from typing import Annotated, Any

from opconform.oracle.dtypes import REAL_FLOATING, int64
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.families.application import map_elements, map_slices, pack_slices
from opconform.oracle.families.declaration import loss
from opconform.oracle.folds import total
from opconform.oracle.functions import square
from opconform.oracle.ops.normalization import log_softmax
from opconform.oracle.ops.sums import mean
from opconform.oracle.registry import (
    COUPLED,
    TORCH,
    ArgumentKind,
    Choices,
    FormulaResult,
    NonPromoted,
)
from opconform.oracle.scalar.bounded import (
    ANY_NONFINITE,
    Scalar,
    mark_gradient_unconstrained,
    merge_error_bounds,
    to_scalar,
)
from opconform.oracle.tensors.array import Array, Shape
from opconform.oracle.tensors.deduplication import deduplicate_slices
from opconform.oracle.tensors.indexing import replace_axis
from opconform.oracle.tensors.tensor import OutputTensor, Tensor

Reduction = Annotated[str, Choices(("mean", "sum", "none"), invalid=("max",))]
Classes = Annotated[Array, NonPromoted((int64,), raw=True), ArgumentKind.INDEX]
Weights = Annotated[Tensor | None, NonPromoted(REAL_FLOATING)]
Smoothing = Annotated[float, Choices((0.0, 0.1, 0.5, 1.0), invalid=(1.5,))]
IgnoreIndex = Annotated[int, COUPLED]

_OP_OPTIONS: dict[str, Any] = {"dialects": TORCH, "call_count_factor": 0.7}


def _list_elements(output: OutputTensor) -> list[Any]:
    return list(map(output.get_element, range(prod(output.shape))))


def _reduce_losses(
    shape: Shape, losses: list[Scalar], reduction: str, weights: Sequence[Scalar] | None = None
) -> FormulaResult:
    """Apply `reduction` to `losses`. With `weights`, the mean divides by their sum."""
    if reduction == "none":
        return FormulaResult([OutputTensor(shape, losses)])
    if reduction == "sum":
        return FormulaResult([OutputTensor((), [total(losses)])])
    average = mean(losses) if weights is None else total(losses) / total(weights)
    # kernels may divide each term by 0
    if not (weights is None or total(weights) or average.is_nan):
        average = mark_gradient_unconstrained(losses, ANY_NONFINITE)
    return FormulaResult([OutputTensor((), [average])])


@loss(REAL_FLOATING, **_OP_OPTIONS)
def mse_loss(x: Tensor, target: Tensor, *, reduction: Reduction = "mean") -> FormulaResult:
    """Return the squared differences between x and target, reduced."""
    squares = map_elements(lambda a, b: square(a - b), x, target)
    if reduction == "none":
        return FormulaResult([squares])
    return _reduce_losses((), _list_elements(squares), reduction)


def _get_class_weights(
    x: Tensor, weight: Tensor | None, *, is_soft: bool = False
) -> tuple[int, list[Scalar]]:
    """Return the class axis and each class's weight. `is_soft` targets are probabilities."""
    axis = int(len(x.shape) > 1)
    if not x.shape or (weight and weight.shape != (x.shape[axis],)):
        raise Invalid(
            f"x {x.shape} needs a class axis, and weight {weight and weight.shape} one element "
            "per class"
        )
    if not x.shape[axis]:
        raise Unspecified(f"x must have at least 1 class, got shape {x.shape}")
    if is_soft and weight and not all(element.is_finite for element in weight.scalars):
        raise Unspecified("weight has a non-finite element, which may multiply a probability of 0")
    return axis, weight.to_list() if weight else [to_scalar(1)] * x.shape[axis]


def _compute_nll(
    x: Tensor,
    target: Array,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
) -> FormulaResult:
    """Return the negative log likelihood for log probabilities `x`, with label smoothing."""
    axis, weights = _get_class_weights(x, weight, is_soft=bool(smoothing))
    if target.shape != replace_axis(x.shape, axis):
        error_type = Unspecified if not axis or not len(x.codes) else Invalid
        raise error_type(
            f"indices must have the shape of x {x.shape} without axis {axis}, got {target.shape}"
        )
    rows, index = deduplicate_slices(x, [axis])
    samples = list(zip(index.tolist(), target.flat.tolist(), strict=True))
    if not all(label == ignore_index or 0 <= label < len(weights) for _, label in samples):
        raise Invalid(
            f"indices must be in [0, {len(weights)}) or equal ignore_index={ignore_index}, got "
            f"{sorted({label for _, label in samples})}"
        )

    counted = [(row, label) for row, label in samples if label != ignore_index]
    target_terms: dict[tuple[int, int], Scalar] = {
        (row, label): weights[label] * rows[row][label] for row, label in dict.fromkeys(counted)
    }
    smoothing_terms = {
        row: total([w * log_p for w, log_p in zip(weights, rows[row], strict=True)])
        for row in (dict(counted) if smoothing else ())
    }
    # The two terms may each be summed over the batch before they are scaled.
    unscaled = (
        [target_terms[sample] for sample in counted],
        [smoothing_terms[row] for row, _ in counted if smoothing],
    )
    may_overflow = (
        smoothing and reduction != "none" and any(total(t).may_overflow for t in unscaled)
    )

    def compute_sample_loss(row: int, label: int) -> Scalar:
        if label == ignore_index:  # its gradient is 0 times that of the row, which may be NaN
            return (
                mark_gradient_unconstrained(rows[row], to_scalar(0))
                if any(x.is_nan for x in rows[row])
                else to_scalar(0)
            )
        if not smoothing:
            return -target_terms[row, label]
        fraction = to_scalar(smoothing)
        y = (1 - fraction) * -target_terms[row, label] - smoothing_terms[row] * (
            fraction / len(weights)
        )
        return merge_error_bounds(y, Scalar(y.value, may_be_nonfinite=True)) if may_overflow else y

    sample_losses = {sample: compute_sample_loss(*sample) for sample in dict.fromkeys(samples)}
    losses = [sample_losses[sample] for sample in samples]
    return _reduce_losses(target.shape, losses, reduction, [weights[label] for _, label in counted])


@loss(REAL_FLOATING, **_OP_OPTIONS)
def nll_loss(
    x: Tensor,
    indices: Classes,
    weight: Weights = None,
    *,
    ignore_index: IgnoreIndex = -100,
    reduction: Reduction = "mean",
) -> FormulaResult:
    """Return −weight[c] · x[n, c] for the class c of each sample n that is not ignored."""
    return _compute_nll(x, indices, weight, ignore_index, reduction, 0)


@loss(REAL_FLOATING, domain="logits", **_OP_OPTIONS)
def cross_entropy(
    x: Tensor,
    indices: Classes,
    weight: Weights = None,
    *,
    ignore_index: IgnoreIndex = -100,
    reduction: Reduction = "mean",
    label_smoothing: Smoothing = 0.0,
) -> FormulaResult:
    """Return `nll_loss` of `log_softmax`, with optional label smoothing."""
    log_probabilities = map_slices(x, [_get_class_weights(x, weight)[0]], log_softmax)
    return _compute_nll(
        log_probabilities, indices, weight, ignore_index, reduction, label_smoothing
    )


@loss(REAL_FLOATING, dialects=TORCH, call_count_factor=0.25)
def soft_cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Weights = None,
    *,
    reduction: Reduction = "mean",
    label_smoothing: Smoothing = 0.0,
) -> FormulaResult:
    """Return `cross_entropy` with class probabilities as the target."""
    axis, weights = _get_class_weights(x, weight, is_soft=True)
    if target.shape != x.shape:
        raise Invalid(f"target must have the shape of x {x.shape}, got {target.shape}")
    log_probabilities, smoothing = map_slices(x, [axis], log_softmax), to_scalar(label_smoothing)

    def compute_sample_loss(row: Sequence[Scalar], probabilities: Sequence[Scalar]) -> Scalar:
        smoothed = [
            p * (1 - smoothing) + smoothing / len(row) if smoothing else p for p in probabilities
        ]
        return -total([y * p * w for y, p, w in zip(row, smoothed, weights, strict=True)])

    output = map_elements(
        compute_sample_loss, pack_slices(log_probabilities, axis), pack_slices(target, axis)
    )
    return _reduce_losses(output.shape, _list_elements(output), reduction)
