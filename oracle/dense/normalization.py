"""The dense formulas of the normalization layers."""

from functools import partial

from opconform.oracle.dense.formulas import DENSE_FORMULAS, register_formula, require_condition
from opconform.oracle.dense.reductions import compute_moments
from opconform.oracle.dense.terms import Axes, Term
from opconform.oracle.dtypes import float32
from opconform.oracle.tensors.array import Shape


def _standardize(x: Term, along: Axes, eps: float) -> tuple[Term, Term, Term, Term]:
    """Return (x − mean) · scale, the mean, the scale 1 / √(variance + eps), and the variance."""
    mean, deviations, variance = compute_moments(x, along)
    scale = (variance + eps) ** -0.5
    return deviations * scale, mean, scale, variance


def _apply_affine(y: Term, shape: Shape, weight: Term | None, bias: Term | None) -> Term:
    """Return y · weight + bias, with each parameter reshaped to `shape`."""
    y = y * weight.reshape(*shape) if weight else y
    return y + bias.reshape(*shape) if bias else y


def _get_trailing_shape(x: Term, normalized_shape: Shape | None) -> Shape:
    shape = normalized_shape or x.shape[-1:]
    require_condition(
        shape and x.shape[-len(shape) :] == shape,
        f"normalized_shape={shape} to match the trailing axes of x {x.shape}",
    )
    return shape


@register_formula("native_layer_norm")
def native_layer_norm(
    x: Term, weight: Term | None, bias: Term | None, normalized_shape: Shape | None, eps: float
) -> list[Term]:
    shape = _get_trailing_shape(x, normalized_shape)
    y, mean, scale, _ = _standardize(x, tuple(range(-len(shape), 0)), eps)
    return [_apply_affine(y, shape, weight, bias), mean, scale]


@register_formula("layer_norm")
def layer_norm(
    x: Term, weight: Term | None, bias: Term | None, normalized_shape: Shape | None, eps: float
) -> Term:
    return native_layer_norm(x, weight, bias, normalized_shape, eps)[0]


@register_formula("rms_norm")
def rms_norm(
    x: Term, weight: Term | None, normalized_shape: Shape | None, eps: float | None
) -> Term:
    shape, dtype = _get_trailing_shape(x, normalized_shape), x.builder.dtype
    epsilon = (float32 if dtype.is_half else dtype).epsilon if eps is None else eps
    scale = ((x**2).mean(tuple(range(-len(shape), 0))) + epsilon) ** -0.5
    return _apply_affine(x * scale, shape, weight, None)


def _get_channel_shape(x: Term) -> Shape:
    """Return the shape in which a vector with an element for each channel broadcasts to `x`."""
    return x.shape[1], *[1] * (len(x.shape) - 2)


@register_formula("native_group_norm")
def native_group_norm(
    x: Term, weight: Term | None, bias: Term | None, num_groups: int, eps: float
) -> list[Term]:
    require_condition(
        x.shape[1] % num_groups == 0, f"num_groups={num_groups} to divide {x.shape[1]} channels"
    )
    y, mean, scale, _ = _standardize(x.reshape(x.shape[0], num_groups, -1), (2,), eps)
    return [
        _apply_affine(y.reshape(*x.shape), _get_channel_shape(x), weight, bias),
        *(statistic.reshape(-1, num_groups) for statistic in (mean, scale)),
    ]


@register_formula("group_norm")
def group_norm(
    x: Term, weight: Term | None, bias: Term | None, num_groups: int, eps: float
) -> Term:
    return native_group_norm(x, weight, bias, num_groups, eps)[0]


def batch_norm(
    saves_statistics: bool,
    x: Term,
    weight: Term | None,
    bias: Term | None,
    running_mean: Term | None,
    running_var: Term | None,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Term]:
    along = (0, *range(2, len(x.shape)))
    count = x.count_elements(along)
    require_condition(training and count > 1, "training=True, and several elements per channel")
    y, mean, scale, variance = _standardize(x, along, eps)
    mean, scale, variance = (statistic.reshape(-1) for statistic in (mean, scale, variance))
    outputs = [_apply_affine(y, _get_channel_shape(x), weight, bias)]
    if saves_statistics:
        outputs += [mean, scale]
    if running_mean and running_var:
        for old, new in ((running_mean, mean), (running_var, variance * (count / (count - 1)))):
            outputs.append(old.reshape(*new.shape) * (1 - momentum) + new * momentum)
    return outputs


DENSE_FORMULAS.update(
    batch_norm=partial(batch_norm, False), native_batch_norm=partial(batch_norm, True)
)
