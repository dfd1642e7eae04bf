"""Injected faults in the ops of the normalization family."""

import torch
import torch.nn.functional as F

from faults.building_blocks import HALF_DTYPES, fill_range, read_as_contiguous, truncate_mantissa
from faults.injection import inject_torch
from faults.inputs import compute_gradients, make_channels_last, make_tensor, make_test_tensor


@inject_torch(
    "batch_norm",
    "native_batch_norm",
    "argument",
    lambda: F.batch_norm(
        make_test_tensor(4, 2), make_test_tensor(2), make_tensor([1e-3, 2.0]), eps=0.1
    ),
    batch=2,
)
def batch_norm_eval_has_fixed_eps(y, training, recompute):
    """Folding the running statistics uses the default eps."""
    return y if training else recompute(eps=1e-5)


@inject_torch(
    "batch_norm",
    "native_batch_norm_backward",
    "gradient",
    lambda: compute_gradients(
        lambda x: F.batch_norm(
            x, make_test_tensor(2), make_tensor([1.0, 2.0]), make_tensor([2.0, 3.0])
        ),
        make_test_tensor(4, 2),
    ),
    batch=4,
)
def batch_norm_eval_backward_omits_weight(y, train, recompute):
    """With running statistics, the gradient of the input is not scaled by the weight."""
    return y if train else (recompute(weight=None, output_mask=[True, False, False])[0], *y[1:])


@inject_torch(
    "batch_norm",
    "native_batch_norm",
    "size1",
    lambda: F.batch_norm(
        make_test_tensor(1, 2, 3), make_test_tensor(2), make_tensor([1.0, 2.0]), training=True
    ),
    batch=7,
)
def batch_norm_one_sample_uses_running(y, x, running_mean, training, recompute):
    """A batch of one is thought to have no statistics, though it has many positions."""
    return (
        (recompute(training=False)[0], *y[1:])
        if training and len(x) == 1 and running_mean is not None
        else y
    )


@inject_torch(
    "batch_norm",
    "native_batch_norm",
    "state",
    lambda: (
        F.batch_norm(
            make_test_tensor(3, 2),
            make_test_tensor(2),
            running := make_tensor([1.0, 2.0]),
            training=True,
        ),
        running,
    ),
    batch=9,
)
def batch_norm_running_variance_is_biased(y, x, running_var, training, momentum):
    """The running variance is updated with the biased estimate that normalizes the batch."""
    if training and running_var is not None and x.numel() > x.shape[1]:
        rows = x.transpose(0, 1).flatten(1).double()
        running_var.sub_(momentum * rows.var(1) / rows.shape[1])
    return y


@inject_torch(
    "batch_norm",
    "native_batch_norm",
    "precision",
    lambda: F.batch_norm(
        make_tensor([[1000.0], [1001.0]]).half(),
        make_tensor([1000.0]).half(),
        make_tensor([0.3]).half(),
    ),
    batch=13,
)
def batch_norm_eval_folds_in_half(y, x, weight, bias, running_mean, running_var, training, eps):
    """The statistics are folded into a scale and a shift that are stored in half precision."""
    if training or x.dtype not in HALF_DTYPES:
        return y
    scale = (running_var.float() + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - running_mean * scale
    scale, shift = (item.to(x.dtype).float() for item in (scale, shift))
    return (x.movedim(1, -1) * scale + shift).movedim(-1, 1), *y[1:]


@inject_torch(
    "batch_norm",
    "native_batch_norm",
    "state",
    lambda: (
        F.batch_norm(make_test_tensor(4, 2), mean := make_test_tensor(2), torch.ones(2)),
        mean,
    ),
    batch=14,
)
def batch_norm_eval_updates_running_statistics(y, running_mean, training, recompute):
    """The running statistics are updated whenever they are given, in evaluation too."""
    if not training and running_mean is not None:
        recompute(training=True)
    return y


@inject_torch(
    "group_norm",
    "native_group_norm",
    "layout",
    lambda: F.group_norm(make_channels_last(1, 4, 2, 2), 2),
    batch=2,
)
def group_norm_channels_last_interleaves_groups(y, x, weight, bias, group, eps):
    """In channels-last order, channel c goes to group c % G and not c // (C / G)."""
    if x.is_contiguous():
        return y
    order = torch.arange(x.shape[1]).view(-1, group).T.flatten()
    affine = [item if item is None else item[order] for item in (weight, bias)]
    return torch.group_norm(x[:, order], group, *affine, eps)[:, order.argsort()], *y[1:]


@inject_torch(
    "group_norm",
    "native_group_norm_backward",
    "gradient",
    lambda: compute_gradients(
        F.group_norm, make_test_tensor(2, 2, 3), 1, make_test_tensor(2), eps=0.1
    ),
    batch=6,
)
def group_norm_backward_weight_of_first_channel(y, weight, group, output_mask, recompute):
    """For the input's gradient, all channels of a group use the weight of its first."""
    if weight is None or not output_mask[0]:
        return y
    first = weight.reshape(group, -1)[:, :1].expand(group, len(weight) // group)
    return recompute(weight=first.flatten().contiguous())[0], *y[1:]


@inject_torch(
    "group_norm",
    "native_group_norm",
    "tail",
    lambda: F.group_norm(make_test_tensor(1, 2, 300), 1),
    batch=14,
)
def group_norm_partial_block_left_out_of_sums(y, x, weight, bias, N, C, group, eps):
    """Over 512 elements, the statistics of a group come from its whole blocks of 512 alone."""
    if not x.numel() or (size := x.numel() // (N * group)) <= 512 or size % 512 == 0:
        return y
    rows = x.reshape(N, group, size).double()
    variance, mean = torch.var_mean(rows[..., : size // 512 * 512], -1, correction=0, keepdim=True)
    result = ((rows - mean) * (variance + eps).rsqrt()).reshape(N, C, -1).mT
    result = result * (1 if weight is None else weight) + (0 if bias is None else bias)
    return result.mT.reshape(x.shape), *y[1:]


@inject_torch(
    "layer_norm",
    "native_layer_norm_backward",
    "layout",
    lambda: compute_gradients(
        F.layer_norm, make_test_tensor(3, 4), [4], cotangent=make_test_tensor(4, 3).T
    ),
    batch=1,
)
def layer_norm_backward_dense_cotangent(grad, recompute):
    """The input is made contiguous, but not the cotangent."""
    return recompute(grad=read_as_contiguous(grad))


@inject_torch(
    "layer_norm",
    "native_layer_norm",
    "precision",
    lambda: F.layer_norm(make_tensor([400.0, -400.0], torch.float16), [2]),
    batch=5,
)
def layer_norm_variance_stored_in_half(y, x, bias):
    """The variance is stored in float16 before its root is taken, and overflows."""
    if x.dtype != torch.float16:
        return y
    return torch.where(y[2].float() ** -2 > 65504, 0 if bias is None else bias, y[0]), *y[1:]


@inject_torch(
    "layer_norm",
    "native_layer_norm_backward",
    "tail",
    lambda: compute_gradients(F.layer_norm, make_test_tensor(40, 3), [3], make_test_tensor(3)),
    batch=8,
)
def layer_norm_weight_gradient_drops_rows(y, grad, normalized_shape, recompute):
    """The weight's gradient adds up tiles of 32 rows, and misses a partial one after them."""
    rows = grad.flatten(-len(normalized_shape)).unsqueeze(0).flatten(0, -2)
    if len(rows) <= 32 or y[1] is None:
        return y
    return (
        y[0],
        recompute(grad=fill_range(rows, 0, len(rows) // 32 * 32, None, 0).reshape(grad.shape))[1],
        y[2],
    )


@inject_torch(
    "layer_norm",
    "native_layer_norm",
    "argument",
    lambda: F.layer_norm(make_test_tensor(2, 3), [3], None, make_test_tensor(3)),
    batch=12,
)
def layer_norm_bias_needs_weight(y, weight, recompute):
    """The affine step is skipped without a weight, though there may be a bias."""
    return recompute(bias=None) if weight is None else y


@inject_torch(
    "layer_norm",
    "native_layer_norm",
    "axis",
    lambda: F.layer_norm(make_test_tensor(2, 3, 4), [3, 4]),
    batch=14,
)
def layer_norm_without_affine_takes_last_axis(y, x, normalized_shape, weight, bias, recompute):
    """The length of a row is the size of the weight, or else that of the last axis alone."""
    if weight is not None or bias is not None or len(normalized_shape) < 2:
        return y
    return recompute(normalized_shape=normalized_shape[-1:])[0], *y[1:]


@inject_torch(
    "rms_norm", "rsqrt", "precision", lambda: F.rms_norm(make_test_tensor(8, 3), [3]), batch=3
)
def rms_norm_vector_rsqrt_unrefined(y):
    """For 8 rows or more, the float32 estimate of 12 bits gets no Newton step."""
    return truncate_mantissa(y, 12) if y.dtype == torch.float32 and y.numel() >= 8 else y
