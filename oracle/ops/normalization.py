"""Softmax and the normalization layers of neural networks."""

from collections.abc import Sequence
from dataclasses import replace
from math import e, log2, prod
from typing import Annotated, Any, NamedTuple

import numpy as np

from opconform.oracle.dtypes import REAL_FLOATING, DType, float32, float64
from opconform.oracle.elementary import exp, log, rsqrt
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.families.application import map_elements, map_slices
from opconform.oracle.families.declaration import bind_first_argument, normalization_op, slicewise
from opconform.oracle.folds import reduce_max, total, welford_mean
from opconform.oracle.functions import square
from opconform.oracle.registry import (
    COUPLED,
    TORCH,
    ArgumentKind,
    Choices,
    Flag,
    FormulaResult,
    NonPromoted,
)
from opconform.oracle.scalar.bounded import (
    ANY_NONFINITE,
    ANY_VALUE,
    Scalar,
    mark_gradient_unconstrained,
    merge_error_bounds,
    multiply,
    to_scalar,
)
from opconform.oracle.scalar.precision import get_current_arithmetic
from opconform.oracle.tensors.array import Shape
from opconform.oracle.tensors.data_movement import make_filled_tensor, make_result, reshape_tensor
from opconform.oracle.tensors.deduplication import deduplicate_slices
from opconform.oracle.tensors.tensor import OutputTensor, Tensor

NormalizedShape = Annotated[Shape | None, COUPLED, ArgumentKind.TRAILING_SHAPE]
Epsilon = Annotated[float, Choices((1e-5, 1e-3, 0.5, 1e-12))]
Statistic = Annotated[Tensor | None, NonPromoted(REAL_FLOATING)]

_LOG2_E = log2(e)

_NATIVE_OPTIONS: dict[str, Any] = {
    # For half precision, the dtype of the saved statistics depends on the device.
    "dtypes": (float32, float64),
    "dialects": TORCH,
    "differentiable": False,
    "call_count_factor": 0.2,
}


def _allow_base2_scaling(shifted: Scalar, x: Scalar, maximum: Scalar) -> Scalar:
    """Widen the bound of `shifted` = x − maximum to allow (x · log₂e − maximum · log₂e) / log₂e.

    Each product is rounded once. The rounding of the constant and of the difference is relative to
    `shifted`. Equal logits round equally, so their difference stays exact.
    """
    working = get_current_arithmetic()
    if not (working.base2_softmax and shifted.is_finite):
        return shifted
    error = (
        working.epsilon * ((abs(x.value) + abs(maximum.value)) / 2 + abs(shifted.value))
        if shifted
        else 0
    )
    maximum_overflows = abs(maximum.value) * _LOG2_E > working.max_value
    may_overflow = max(abs(x.value), abs(shifted.value)) * _LOG2_E > working.max_value
    return merge_error_bounds(
        shifted, Scalar(shifted.value, x.error + error, maximum_overflows, may_overflow)
    )


def _subtract_maximum(xs: Sequence[Scalar]) -> tuple[dict[Scalar, Scalar], Scalar]:
    """Return x − max(xs) for each distinct x, which avoids overflow, and Σ exp(x − max(xs))."""
    maximum = Scalar(reduce_max(xs).value) if xs else to_scalar(0)
    shifted = {x: _allow_base2_scaling(x - maximum, x, maximum) for x in dict.fromkeys(xs)}
    return shifted, total([exp(shifted[x]) for x in xs])


@slicewise(REAL_FLOATING, dialects=TORCH, domain="logits")
def softmax(xs: Sequence[Scalar]) -> list[Scalar]:
    """Return exp x / Σ exp x along an axis, without intermediate overflow."""
    shifted, sum_exp = _subtract_maximum(xs)
    probabilities = {x: exp(difference) / sum_exp for x, difference in shifted.items()}
    return [probabilities[x] for x in xs]


@slicewise(REAL_FLOATING, dialects=TORCH, domain="logits")
def log_softmax(xs: Sequence[Scalar]) -> list[Scalar]:
    """Return the logarithm of `softmax`, without intermediate underflow."""
    shifted, sum_exp = _subtract_maximum(xs)
    log_probabilities = {x: difference - log(sum_exp) for x, difference in shifted.items()}
    return [log_probabilities[x] for x in xs]


class _Moments(NamedTuple):
    mean: Scalar
    variance: Scalar
    scale: Scalar
    """1 / √(variance + eps)."""


def _compute_moments(xs: Sequence[Scalar], eps: float) -> _Moments:
    """Return the mean, the biased variance and the normalization scale of `xs`."""
    if not (xs and all(x.is_finite for x in set(xs))):
        undefined = mark_gradient_unconstrained(xs, ANY_NONFINITE if xs else ANY_VALUE)
        return _Moments(undefined, undefined, mark_gradient_unconstrained(xs, ANY_VALUE))
    mean = welford_mean(xs)
    variance = total([square(x - mean) for x in xs]) / len(xs)
    return _Moments(mean, variance, rsqrt(variance + eps))


def _normalize_element(x: Scalar, moments: _Moments, weight: Scalar, bias: Scalar) -> Scalar:
    """Return (x − mean) · scale · weight + bias."""
    mean, _, scale = moments
    if mean.is_nan and mean.may_be_nonfinite:
        return mark_gradient_unconstrained([x, mean, weight], ANY_NONFINITE)
    # Kernels also fold the mean, and the weight, into one factor and one offset.
    y = merge_error_bounds((x - mean) * scale, x * scale - mean * scale) * weight + bias
    folded = x * (scale * weight) + (bias - mean * (scale * weight))
    return merge_error_bounds(
        y, Scalar(y.value, may_be_nonfinite=True) if folded.is_nan and not y.is_nan else folded
    )


def _compute_moments_along(x: Tensor, axes: Sequence[int], eps: float) -> Tensor:
    """Return a tensor with the `_Moments` of each slice along `axes`, which broadcasts to `x`."""
    rows, index = deduplicate_slices(x, axes)
    moments: list[Any] = [_compute_moments(row, eps) for row in rows]
    return Tensor(tuple(1 if axis in axes else n for axis, n in enumerate(x.shape)), moments, index)


def _normalize_tensor(
    x: Tensor, moments: Tensor, weight: Tensor | None, bias: Tensor | None
) -> OutputTensor:
    """Apply `_normalize_element` to the four operands, which broadcast."""
    weight, bias = (
        weight or make_filled_tensor((), to_scalar(1)),
        bias or make_filled_tensor((), to_scalar(0)),
    )
    return map_elements(_normalize_element, x, moments, weight, bias)


def _get_saved_statistics(moments: Tensor, shape: Shape) -> list[OutputTensor]:
    """Return the mean and the scale, which ATen saves for the backward pass."""
    distinct_moments: list[Any] = moments.scalars
    means, scales = [m.mean for m in distinct_moments], [m.scale for m in distinct_moments]
    return [OutputTensor(shape, entries, moments.codes) for entries in (means, scales)]


def _get_normalized_axes(x: Tensor, shape: Shape | None, *parameters: Tensor | None) -> range:
    """Return the trailing axes of `x` that `shape` covers, after validating the shapes."""
    shape = x.shape[-1:] if shape is None else shape
    if not shape or {
        x.shape[-len(shape) :],
        *(parameter.shape for parameter in parameters if parameter),
    } != {shape}:
        raise Invalid(
            f"normalized_shape={shape} must be non-empty, and match the trailing axes of x "
            f"{x.shape} and the shapes of weight and bias "
            f"{[parameter.shape for parameter in parameters if parameter]}"
        )
    return range(len(x.shape) - len(shape), len(x.shape))


@normalization_op(REAL_FLOATING, dialects=TORCH)
def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    normalized_shape: NormalizedShape = None,
    eps: Epsilon = 1e-5,
) -> FormulaResult:
    """Return (x − mean) / √(variance + eps) · weight + bias, over the trailing axes."""
    moments = _compute_moments_along(
        x, _get_normalized_axes(x, normalized_shape, weight, bias), eps
    )
    return FormulaResult([_normalize_tensor(x, moments, weight, bias)])


@normalization_op(**_NATIVE_OPTIONS)
def native_layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    normalized_shape: NormalizedShape = None,
    eps: Epsilon = 1e-5,
) -> FormulaResult:
    """Return `layer_norm`, and the mean and the scale of each slice."""
    moments = _compute_moments_along(
        x, _get_normalized_axes(x, normalized_shape, weight, bias), eps
    )
    return FormulaResult(
        [
            _normalize_tensor(x, moments, weight, bias),
            *_get_saved_statistics(moments, moments.shape),
        ]
    )


@normalization_op(REAL_FLOATING, dialects=TORCH, call_count_factor=0.5)
def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    *,
    normalized_shape: NormalizedShape = None,
    eps: Annotated[float | None, Choices((None, 1e-5, 1e-3, 0.5))] = None,
    working: DType = float64,
) -> FormulaResult:
    """Return x / √(mean x² + eps) · weight, over the trailing axes."""
    epsilon = (float32 if working.is_half else working).epsilon if eps is None else eps

    def normalize_slice(xs: Sequence[Scalar]) -> list[Scalar]:
        scale = rsqrt(total([square(x) for x in xs]) / max(len(xs), 1) + epsilon)
        return [x * scale for x in xs]

    y = map_slices(x, _get_normalized_axes(x, normalized_shape, weight), normalize_slice)
    return FormulaResult([map_elements(multiply, y, weight)]) if weight else make_result(y)


def _reshape_channel_vectors(
    x: Tensor, shape: Shape, *vectors: Tensor | None
) -> list[Tensor | None]:
    """Validate that each of `vectors` has one element per channel, and reshape it to `shape`."""
    if len(x.shape) < 2 or any(vector.shape != x.shape[1:2] for vector in vectors if vector):
        error_type = Invalid if len(x.codes) else Unspecified
        raise error_type(
            f"x {x.shape} needs a channel axis, and weight, bias and statistics one element per "
            f"channel, got shapes {[vector.shape for vector in vectors if vector]}"
        )
    return [vector and reshape_tensor(vector, shape) for vector in vectors]


def _normalize_groups(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, groups: int, eps: float
) -> list[OutputTensor]:
    """Return the group normalization of `x`, and the mean and the scale of each group."""
    if len(x.shape) < 2 or groups < 1 or x.shape[1] % groups:
        raise Invalid(f"num_groups={groups} must divide the channel count of x {x.shape}")
    shape = (x.shape[0], groups, x.shape[1] // groups, prod(x.shape[2:]))
    if not x.shape[1]:
        raise Unspecified(f"x must have at least 1 channel, got shape {x.shape}")
    weight, bias = _reshape_channel_vectors(x, (*shape[1:3], 1), weight, bias)
    moments = _compute_moments_along(reshape_tensor(x, shape), (2, 3), eps)
    y = _normalize_tensor(reshape_tensor(x, shape), moments, weight, bias)
    return [replace(y, shape=x.shape), *_get_saved_statistics(moments, shape[:2])]


@normalization_op(REAL_FLOATING, dialects=TORCH, call_count_factor=0.5)
def group_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    num_groups: Annotated[int, COUPLED],
    eps: Epsilon = 1e-5,
) -> FormulaResult:
    """Apply `layer_norm` to each group of channels, with a weight and a bias per channel."""
    return FormulaResult(
        _normalize_groups(x, weight, bias, num_groups, eps)[:1],
        may_raise=len(x.codes) == num_groups,
    )


@normalization_op(**_NATIVE_OPTIONS)
def native_group_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    num_groups: Annotated[int, COUPLED],
    eps: Epsilon = 1e-5,
) -> FormulaResult:
    """Return `group_norm`, and the mean and the scale of each group."""
    return FormulaResult(_normalize_groups(x, weight, bias, num_groups, eps))


def batch_norm(
    saves_statistics: bool,
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    running_mean: Statistic = None,
    running_var: Statistic = None,
    *,
    training: Flag = False,
    momentum: Annotated[float, Choices((0.1, 1.0, 0.0, 0.75))] = 0.1,
    eps: Epsilon = 1e-5,
) -> FormulaResult:
    """Normalize each channel by the running statistics or, in training, by those of the batch.

    Training also returns the updated running statistics, which use the unbiased variance.
    """
    shape = (*x.shape[1:2], *[1] * (len(x.shape) - 2))
    weight, bias, means, variances = _reshape_channel_vectors(
        x, shape, weight, bias, running_mean, running_var
    )
    if not (training or (means and variances)) or bool(means) != bool(variances):
        raise Unspecified(
            "running_mean and running_var must both be passed, or both be omitted in training: "
            f"got {bool(means) + bool(variances)} of them with training={training}"
        )
    if not x.shape[1] or (not len(x.codes) and (training or saves_statistics)):
        raise Unspecified(f"x of shape {x.shape} has no elements to compute statistics from")
    if means and variances and not training:
        pairs = zip(means.to_list(), variances.to_list(), strict=True)
        running_moments: list[Any] = [_Moments(m, v, rsqrt(v + eps)) for m, v in pairs]
        return FormulaResult(
            [
                _normalize_tensor(
                    x, Tensor(shape, running_moments, np.arange(len(running_moments))), weight, bias
                )
            ]
        )
    if (count := len(x.codes) // x.shape[1]) == 1:
        raise Unspecified(
            f"training=True needs more than 1 element per channel, got x of shape {x.shape}"
        )
    moments = _compute_moments_along(x, [0, *range(2, len(x.shape))], eps)
    outputs = [_normalize_tensor(x, moments, weight, bias)]
    if saves_statistics:
        outputs += _get_saved_statistics(moments, x.shape[1:2])

    def update_statistic(old: Scalar, new: Scalar) -> Scalar:
        y = (1 - to_scalar(momentum)) * old + momentum * new
        # not recorded on the tape
        return Scalar(y.value, y.error, y.may_be_nonfinite, y.may_overflow)

    if means and variances:
        updated = [
            map_elements(lambda old, m: update_statistic(old, m.mean), means, moments),
            map_elements(
                lambda old, m: update_statistic(old, m.variance * count / (count - 1)),
                variances,
                moments,
            ),
        ]
        outputs += [replace(statistic, shape=x.shape[1:2]) for statistic in updated]
    return FormulaResult(outputs)


normalization_op(REAL_FLOATING, name="batch_norm", dialects=TORCH, call_count_factor=0.6)(
    bind_first_argument(batch_norm, False)
)
normalization_op(name="native_batch_norm", **_NATIVE_OPTIONS)(bind_first_argument(batch_norm, True))
