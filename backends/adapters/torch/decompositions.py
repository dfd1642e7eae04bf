"""Decompositions of fused ATen ops, where torch has none or its own does not suit the error model.

Each takes the op's arguments, and returns NotImplemented if the call is already primitive.
"""

from collections.abc import Callable, Sequence
from math import inf, pi, prod, sqrt
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
Decomposition = Callable[..., Any]
DECOMPOSITIONS: dict[Any, Decomposition] = {}


def _register_decomposition(*overloads: Any) -> Callable[[Decomposition], Decomposition]:
    def decorator(function: Decomposition) -> Decomposition:
        DECOMPOSITIONS.update(dict.fromkeys(overloads, function))
        return function

    return decorator


def _upcast_half(x: Tensor) -> Tensor:
    """Return 16-bit `x` in float32, in which a fused op computes. The tracer rounds the results."""
    return x.float() if x.is_floating_point() and x.element_size() < 4 else x


def _list_axes(x: Tensor, dim: Sequence[int] | None) -> tuple[list[int], int]:
    """Return the axes of a reduction, and the number of elements in each reduced slice."""
    axes = list(dim or range(x.ndim)) if x.ndim else []
    return axes, prod(x.shape[axis] for axis in axes)


def _subtract_maximum(x: Tensor, dim: int) -> Tensor:
    x = _upcast_half(x)
    return x - x.amax(dim, keepdim=True) if x.numel() else x


@_register_decomposition(aten.add.Tensor, aten.add.Scalar)
def add(x: Tensor, other: Any, alpha: float = 1) -> Any:
    return NotImplemented if alpha == 1 else x + other * alpha


@_register_decomposition(aten.sub.Tensor, aten.sub.Scalar)
def sub(x: Tensor, other: Any, alpha: float = 1) -> Any:
    return NotImplemented if alpha == 1 else x - other * alpha


@_register_decomposition(aten.rsub.Tensor, aten.rsub.Scalar)
def rsub(x: Tensor, other: Any, alpha: float = 1) -> Any:
    return NotImplemented if alpha == 1 else other - x * alpha


@_register_decomposition(aten.index_add.default)
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1) -> Any:
    return NotImplemented if alpha == 1 else x.index_add(dim, index, source * alpha)


@_register_decomposition(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def remainder(x: Any, other: Any) -> Any:
    if not torch.result_type(x, other).is_floating_point:
        return NotImplemented
    return x - torch.floor(x / other) * other


@_register_decomposition(aten.fmod.Tensor, aten.fmod.Scalar)
def fmod(x: Tensor, other: Any) -> Any:
    if not torch.result_type(x, other).is_floating_point:
        return NotImplemented
    return x - torch.trunc(x / other) * other


@_register_decomposition(aten.sgn.default)
def sgn(x: Tensor) -> Tensor:
    return torch.where(x == 0, x, x / x.abs()) if x.is_complex() else x.sign()


@_register_decomposition(aten.mean.default, aten.mean.dim)
def mean(
    x: Tensor, dim: Sequence[int] | None = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    axes, count = _list_axes(x, dim)
    return _upcast_half(x.to(dtype or x.dtype)).sum(axes, keepdim) / count


@_register_decomposition(aten.var_mean.correction)
def var_mean(
    x: Tensor, dim: Sequence[int] | None = None, correction: Any = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    x, (axes, count) = _upcast_half(x), _list_axes(x, dim)
    center = x.sum(axes, True) / count
    deviation = (x - center).abs() if x.is_complex() else x - center
    degrees_of_freedom = max(count - (1 if correction is None else correction), 0)
    variance = deviation.pow(2).sum(axes, keepdim) / degrees_of_freedom
    return variance, center.reshape(variance.shape)


@_register_decomposition(aten.var.correction)
def var(*args: Any, **kwargs: Any) -> Any:
    return var_mean(*args, **kwargs)[0]


@_register_decomposition(aten.std.correction)
def std(*args: Any, **kwargs: Any) -> Any:
    return var_mean(*args, **kwargs)[0].sqrt()


@_register_decomposition(aten.std_mean.correction)
def std_mean(*args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    variance, center = var_mean(*args, **kwargs)
    return variance.sqrt(), center


@_register_decomposition(aten.native_layer_norm.default)
def layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    x, (axes, count) = _upcast_half(x), _list_axes(x, range(-len(shape), 0))
    center = x.sum(axes, True) / count
    deviation = x - center
    scale = torch.rsqrt(deviation.pow(2).sum(axes, True) / count + epsilon)
    y = deviation * scale if weight is None else deviation * scale * weight
    return y if bias is None else y + bias, center, scale


@_register_decomposition(aten._softmax.default)
def softmax(x: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    exponentials = _subtract_maximum(x, dim).exp()
    return exponentials / exponentials.sum(dim, keepdim=True)


@_register_decomposition(aten._safe_softmax.default)
def safe_softmax(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    probabilities: Tensor = softmax(x.to(dtype or x.dtype), dim)
    is_masked = x.isneginf().all(dim, keepdim=True)
    return probabilities.masked_fill(is_masked, 0.0) if is_masked.any() else probabilities


@_register_decomposition(aten._log_softmax.default)
def log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    shifted = _subtract_maximum(x, dim)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


@_register_decomposition(aten._softmax_backward_data.default)
def softmax_backward(cotangent: Tensor, y: Tensor, dim: int, input_dtype: Any) -> Tensor:
    # Two uses of the cotangent: flash attention gets the sum from the stored output instead.
    cotangent, y = _upcast_half(cotangent), _upcast_half(y)
    return y * (cotangent - (cotangent * y).sum(dim, keepdim=True))


@_register_decomposition(aten.logsumexp.default)
def logsumexp(x: Tensor, dim: Sequence[int], keepdim: bool = False) -> Tensor:
    x, (axes, _) = _upcast_half(x), _list_axes(x, dim)
    if not x.numel():
        return x.exp().sum(axes, keepdim).log()
    maximum = x.amax(axes, True)
    maximum = maximum.masked_fill(maximum.isinf(), 0)
    total = (x - maximum).exp().sum(axes, keepdim)
    return total.log() + maximum.reshape(total.shape)


@_register_decomposition(aten.linalg_vector_norm.default)
def vector_norm(
    x: Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    x, (axes, _) = _upcast_half(x.to(dtype or x.dtype)), _list_axes(x, dim)
    if order == 0:
        return (x != 0).sum(axes, keepdim)
    if abs(order) == inf:
        return (torch.amax if order > 0 else torch.amin)(x.abs(), axes, keepdim)
    magnitude = x if order == 2 and not x.is_complex() else x.abs()
    return magnitude.pow(order).sum(axes, keepdim).pow(1 / order)


@_register_decomposition(aten.norm.Scalar, aten.norm.ScalarOpt_dim, aten.norm.ScalarOpt_dim_dtype)
def norm(x: Tensor, order: float | None = 2, *args: Any, **kwargs: Any) -> Any:
    return vector_norm(x, 2 if order is None else order, *args, **kwargs)


@_register_decomposition(aten._cdist_forward.default)
def cdist(x: Tensor, y: Tensor, order: float, compute_mode: int | None) -> Any:
    return vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), order, [-1])


@_register_decomposition(aten._cdist_backward.default)
def cdist_backward(cotangent: Tensor, x: Tensor, y: Tensor, order: float, distance: Tensor) -> Any:
    if not 1 <= order < inf:
        return NotImplemented
    difference, distance = x.unsqueeze(-2) - y.unsqueeze(-3), distance.unsqueeze(-1)
    slope = difference.sign() * (difference.abs() / distance).pow(order - 1)
    return (cotangent.unsqueeze(-1) * slope.masked_fill(distance == 0, 0)).sum(-2)


@_register_decomposition(aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def addmm(bias: Tensor, first: Tensor, second: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    product = {1: torch.mv, 2: torch.mm, 3: torch.bmm}[second.ndim](first, second)  # type: ignore[operator]
    product = product if alpha == 1 else product * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)  # type: ignore[no-any-return]


@_register_decomposition(aten._scaled_mm.default)
def scaled_mm(
    first: Tensor,
    second: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    *options: Any,
    **keywords: Any,
) -> Any:
    """Devices differ in the meaning of `scale_result`, and in the layout of scales for blocks."""
    is_per_row = (scale_a.shape, scale_b.shape) == ((len(first), 1), (1, second.shape[1]))
    if scale_result is not None or not (is_per_row or scale_a.numel() == scale_b.numel() == 1):
        return NotImplemented
    product = (first.float() * scale_a) @ (second.float() * scale_b)
    return product if bias is None else product + bias.float()


if hasattr(aten, "_scaled_mm_v2"):  # `torch.nn.functional.scaled_mm`

    @_register_decomposition(aten._scaled_mm_v2.default)
    def scaled_mm_v2(first: Tensor, second: Tensor, *options: Any, **keywords: Any) -> Any:
        scales_a, _, _, scales_b, _, _, bias, _, *rest = options
        has_other_axes = bool(rest and rest[0])
        if has_other_axes or len(scales_a) != 1 or len(scales_b) != 1:
            return NotImplemented
        return scaled_mm(first, second, scales_a[0], scales_b[0], bias)


@_register_decomposition(aten.convolution.default)
def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
    if bias is None:
        return NotImplemented
    return aten.convolution(x, weight, None, *options) + bias.view(-1, *[1] * (weight.ndim - 2))


@_register_decomposition(aten.convolution_backward.default)
def convolution_backward(cotangent: Tensor, *options: Any) -> Any:
    *options_without_mask, mask = options
    if sum(mask) == 1 and not mask[2]:
        return NotImplemented
    gradients = [
        aten.convolution_backward(cotangent, *options_without_mask, [i == 0, i == 1, False])[i]
        if mask[i]
        else None
        for i in (0, 1)
    ]
    return *gradients, cotangent.sum([0, *range(2, cotangent.ndim)]) if mask[2] else None


@_register_decomposition(aten.threshold_backward.default)
def threshold_backward(cotangent: Tensor, x: Tensor, threshold: float) -> Tensor:
    return cotangent.masked_fill(x <= threshold, 0)


@_register_decomposition(aten.silu.default)
def silu(x: Tensor) -> Tensor:
    x = _upcast_half(x)
    return x * x.sigmoid()


@_register_decomposition(aten.gelu.default)
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    # torch's own decomposition imports torch._dynamo, which costs each fresh process seconds.
    x = _upcast_half(x)
    if approximate == "tanh":
        return 0.5 * x * (1 + torch.tanh(sqrt(2 / pi) * (x + 0.044715 * (x * x * x))))
    return x * 0.5 * (1 + torch.erf(x * sqrt(0.5)))


@_register_decomposition(aten.silu_backward.default)
def silu_backward(cotangent: Tensor, x: Tensor) -> Tensor:
    x = _upcast_half(x)
    sigmoid = x.sigmoid()
    return _upcast_half(cotangent) * sigmoid * (1 + x * (1 - sigmoid))


@_register_decomposition(aten.fill.Scalar)
def fill_with_scalar(x: Tensor, value: float) -> Tensor:
    return torch.full_like(x, value)


@_register_decomposition(aten.copy.default, aten.fill.Tensor)
def copy(destination: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return source.to(destination.device, destination.dtype).expand(destination.shape).clone()


@_register_decomposition(aten.zero.default)
def zero(x: Tensor) -> Tensor:
    return torch.zeros_like(x)
