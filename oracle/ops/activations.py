"""The activation functions of neural networks."""

from math import pi, sqrt
from typing import Annotated, Any

from opconform.oracle.dtypes import REAL, REAL_FLOATING
from opconform.oracle.elementary import erf, exp, expm1, log1p, sigmoid, tanh
from opconform.oracle.errors import Invalid
from opconform.oracle.families.application import map_elements
from opconform.oracle.families.declaration import elementwise, layer
from opconform.oracle.folds import product, reduce_max, reduce_min
from opconform.oracle.ops.layers import apply_leaky_slope
from opconform.oracle.ops.manipulation import Axes
from opconform.oracle.registry import TORCH, Choices, FormulaResult
from opconform.oracle.scalar.bounded import (
    DIVIDE_ULPS,
    Scalar,
    add_rounding_error,
    mark_gradient_unconstrained,
    merge_error_bounds,
    primitive,
    to_scalar,
)
from opconform.oracle.scalar.subgradients import record_tie
from opconform.oracle.scalar.tape import is_second_order
from opconform.oracle.tensors.data_movement import gather_along_axis
from opconform.oracle.tensors.indexing import normalize_axis
from opconform.oracle.tensors.tensor import Tensor

Gain = Annotated[float, Choices((1.0, 0.5, 2.0, 1.3))]

_OP_OPTIONS: dict[str, Any] = {"dialects": TORCH, "signed_zeros": False, "call_count_factor": 0.4}
activation = elementwise(REAL_FLOATING, domain="kinks", **_OP_OPTIONS)


@elementwise(REAL, **_OP_OPTIONS)
def relu(x: Scalar) -> Scalar:
    """Return max(x, 0), which propagates NaN."""
    return reduce_max([x, to_scalar(0)])


@activation
def hardtanh(
    x: Scalar,
    *,
    min_val: Annotated[float, Choices((-1.0, 0.0, -2.5), invalid=(7.0,))] = -1.0,
    max_val: Annotated[float, Choices((1.0, 6.0, 0.25))] = 1.0,
) -> Scalar:
    """Return x clamped to [min_val, max_val]."""
    return reduce_min([reduce_max([x, to_scalar(min_val)]), to_scalar(max_val)])


@activation
def relu6(x: Scalar) -> Scalar:
    """Return x clamped to [0, 6]."""
    return hardtanh(x, min_val=0, max_val=6)


@activation
def leaky_relu(
    x: Scalar, *, negative_slope: Annotated[float, Choices((0.01, 0.2, 0.0, 2.0, -0.5))] = 0.01
) -> Scalar:
    """Return x where it is positive, and negative_slope · x elsewhere."""
    return apply_leaky_slope(x, to_scalar(negative_slope))


def _select_by_sign(x: Scalar, negative_branch: Scalar) -> Scalar:
    """Return x if it is positive, else `negative_branch`. At 0, either derivative is accepted."""
    return x if x.value > 0 else negative_branch if x else record_tie([x, negative_branch])


@activation
def elu(x: Scalar, *, alpha: Gain = 1.0, scale: Gain = 1.0, input_scale: Gain = 1.0) -> Scalar:
    """Return scale · x for positive x, else scale · alpha · expm1(input_scale · x)."""
    return scale * _select_by_sign(x, alpha * expm1(input_scale * x))


@activation
def celu(x: Scalar, *, alpha: Annotated[float, Choices((1.0, 0.5, 1.3), (0.0,))] = 1.0) -> Scalar:
    """Return x where it is positive, and alpha · expm1(x / alpha) elsewhere."""
    return _select_by_sign(x, alpha * expm1(x / alpha))


@activation
def selu(x: Scalar) -> Scalar:
    """Return `elu` with the constants that preserve a mean of 0 and a variance of 1."""
    return elu(x, alpha=1.6732632423543772848170429916717, scale=1.0507009873554804934193349852946)


@activation
def gelu(
    x: Scalar, *, approximate: Annotated[str, Choices(("none", "tanh"), ("erf",))] = "none"
) -> Scalar:
    """Return x · Φ(x), where Φ is the normal CDF or its tanh approximation."""
    if approximate == "tanh":
        return x * (0.5 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * product([x, x, x])))))
    return x * (0.5 * (1 + erf(x * sqrt(0.5))))


@activation
def silu(x: Scalar) -> Scalar:
    """Return x · sigmoid x."""
    return x * sigmoid(x)


@primitive(lambda g, y, x: [g * sigmoid(x)])
def _compute_softplus(x: Scalar) -> Scalar:
    return x + log1p(exp(-x)) if x.value > 0 else log1p(exp(x))


@activation
def softplus(
    x: Scalar,
    *,
    beta: Annotated[float, Choices((1.0, 2.0, 0.5))] = 1.0,
    threshold: Annotated[float, Choices((20.0, 5.0, 1.0))] = 20.0,
) -> Scalar:
    """Return log(1 + exp(beta · x)) / beta, or x where beta · x exceeds the threshold."""
    if is_second_order() and beta * x.value == threshold:  # the first derivative jumps here
        return mark_gradient_unconstrained([x], x)
    return x if beta * x.value > threshold else _compute_softplus(beta * x) / beta


@activation
def log_sigmoid(x: Scalar) -> Scalar:
    """Return log(sigmoid x), without intermediate overflow."""
    y = -_compute_softplus(-x)
    # The second derivative, σ (σ − 1), may cancel in either tail. Each of the two forms has one.
    return y + 0.5 * ((x - _compute_softplus(x)) - y) if is_second_order() and x.is_finite else y


@activation
def mish(x: Scalar) -> Scalar:
    """Return x · tanh(softplus x)."""
    return x * tanh(_compute_softplus(x))


@activation
def hardsigmoid(x: Scalar) -> Scalar:
    """Return x / 6 + 1 / 2, clamped to [0, 1]."""
    return hardtanh(merge_error_bounds((x + 3) / 6, x / 6 + 0.5), min_val=0, max_val=1)


@activation
def hardswish(x: Scalar, *, piecewise: bool = True) -> Scalar:
    """Return 0 below −3, x above 3, and x · (x + 3) / 6 between."""
    y = to_scalar(0) if piecewise and x.value < -3 else x * hardsigmoid(x)
    # Kernels multiply by the clipped x + 3 first, and so round even above 3.
    return merge_error_bounds(y, add_rounding_error(y.value, y.error, DIVIDE_ULPS + 0.5))


@layer(REAL_FLOATING, dialects=TORCH, call_count_factor=0.3)
def glu(x: Tensor, *, axis: Axes = -1) -> FormulaResult:
    """Return the first half of x along an axis, times the sigmoid of the second half."""
    axis = normalize_axis(axis, len(x.shape))
    half, odd = divmod(x.shape[axis], 2)
    if odd:
        raise Invalid(f"axis {axis} of x must have an even extent, got shape {x.shape}")
    first, second = (
        gather_along_axis(x, axis, half, lambda i: i),
        gather_along_axis(x, axis, half, lambda i: i + half),
    )
    return FormulaResult([map_elements(lambda a, b: a * sigmoid(b), first, second)])
