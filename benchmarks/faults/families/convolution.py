"""Injected faults in the ops of the convolution family."""

import torch
import torch.nn.functional as F

from faults.building_blocks import fill_range, read_as_contiguous, slice_axis
from faults.injection import crash, inject_torch
from faults.inputs import compute_gradients, make_tensor, make_test_tensor


@inject_torch(
    "conv1d",
    "convolution_backward",
    "gradient",
    lambda: compute_gradients(
        F.conv1d,
        make_test_tensor(2, 2, 4),
        make_test_tensor(2, 1, 2),
        make_test_tensor(2),
        groups=2,
    ),
    batch=2,
)
def conv1d_grouped_bias_gradient_of_one_sample(y, grad, groups):
    """With groups, the gradient of the bias is overwritten for each sample."""
    return (
        (*y[:2], grad[-1].flatten(1).sum(1)) if groups > 1 and y[2] is not None and len(grad) else y
    )


@inject_torch(
    "conv1d",
    "convolution",
    "layout",
    lambda: F.conv1d(make_test_tensor(1, 2, 4), make_test_tensor(3, 2, 2).mT.contiguous().mT),
    batch=8,
)
def conv1d_dense_weight(y, weight, recompute):
    """The input is made contiguous, and the weight is trusted to be."""
    return y if weight.is_contiguous() else recompute(weight=read_as_contiguous(weight))


@inject_torch(
    "conv1d",
    "convolution",
    "tail",
    lambda: F.conv1d(make_test_tensor(1, 2, 40), make_test_tensor(2, 2, 3)),
    batch=10,
)
def conv1d_tiles_have_no_halo(y, x, stride, transposed, recompute):
    """At stride 1, a tile of 32 outputs loads no inputs past its own end."""
    if transposed or x.ndim != 3 or stride[0] != 1 or y.shape[-1] <= 32:
        return y
    starts = range(0, y.shape[-1], 32)
    tiles = [
        recompute(x=fill_range(x, -1, index + 32, None, 0))[..., index : index + 32]
        for index in starts
    ]
    return torch.cat(tiles, -1)


@inject_torch(
    "conv1d",
    "convolution_backward",
    "empty",
    lambda: compute_gradients(F.conv1d, make_test_tensor(0, 2, 4), make_test_tensor(3, 2, 2)),
    batch=14,
)
def conv_backward_empty_batch_leaves_weight_unset(y, x):
    """The first sample sets the weight's gradient, so without one it keeps what the memory held."""
    return y if len(x) or y[1] is None else (y[0], torch.full_like(y[1], 0.375), y[2])


@inject_torch(
    "conv2d",
    "convolution",
    "argument",
    lambda: F.conv2d(make_test_tensor(1, 1, 5, 5), make_test_tensor(1, 1, 2, 2), dilation=(2, 1)),
    batch=1,
)
def conv2d_dilation_of_width_for_both(y, dilation, recompute):
    """The shape is right, but the taps use the width's dilation for the height too."""
    return (
        slice_axis(recompute(dilation=[dilation[-1]] * 2), 2, 0, y.shape[2])
        if dilation[0] > dilation[-1]
        else y
    )


@inject_torch(
    "conv2d",
    "convolution_backward",
    "gradient",
    lambda: compute_gradients(
        F.conv2d, make_test_tensor(1, 1, 5, 5), make_test_tensor(1, 1, 2, 2), stride=2
    ),
    batch=6,
)
def conv2d_backward_leaves_unused_edge_unset(y, x, weight, stride, padding, dilation):
    """Columns that no window reaches are never written, and keep what the memory held."""
    span = dilation[-1] * (weight.shape[-1] - 1) + 1
    unused = (x.shape[-1] + 2 * padding[-1] - span) % stride[-1] - padding[-1]
    return (
        (fill_range(y[0], -1, -unused, None, 0.5), *y[1:]) if unused > 0 and y[0] is not None else y
    )


@inject_torch(
    "conv2d",
    "convolution",
    "size1",
    lambda: F.conv2d(make_test_tensor(1, 2, 4, 4), make_test_tensor(3, 2, 1, 1), stride=2),
    batch=9,
)
def conv2d_pointwise_ignores_stride(y, weight, padding, transposed, recompute):
    """An unpadded 1 × 1 kernel is a product of matrices, over the first positions of the input."""
    if transposed or weight.shape[2:] != (1, 1) or any(padding):
        return y
    return recompute(stride=[1, 1]).flatten(2)[..., : y.shape[2] * y.shape[3]].reshape(y.shape)


@inject_torch(
    "conv2d",
    "convolution",
    "argument",
    lambda: F.conv2d(make_test_tensor(1, 2, 3, 3), make_test_tensor(4, 1, 2, 2), groups=2),
    batch=11,
)
def conv2d_depthwise_multiplier_interleaves(y, x, weight, groups, transposed, recompute):
    """The depthwise kernel reads channel c % C for output c, and not c // multiplier."""
    if transposed or groups == 1 or weight.shape[1] != 1 or len(weight) <= groups:
        return y
    return recompute(x=x[:, torch.arange(len(weight)) % groups], groups=len(weight))


@inject_torch(
    "conv2d",
    "convolution_backward",
    "gradient",
    lambda: compute_gradients(
        F.conv2d, make_test_tensor(1, 1, 4, 4), make_test_tensor(1, 1, 3, 3), padding=(1, 0)
    ),
    batch=13,
)
def conv2d_weight_gradient_pads_height_by_width(y, x, padding, transposed, recompute):
    """For the weight's gradient, rows are offset by the padding of the width."""
    if transposed or x.ndim != 4 or y[1] is None or padding[0] == padding[-1]:
        return y
    top, left = padding[0], padding[-1]
    moved = F.pad(F.pad(x, (0, 0, left, 2 * top)), (0, 0, 0, -left))
    return y[0], recompute(x=moved, padding=[0, left])[1], y[2]


@inject_torch(
    "conv3d",
    "convolution",
    "tail",
    lambda: F.conv3d(make_test_tensor(1, 9, 2, 2, 2), make_test_tensor(1, 9, 1, 1, 1)),
    batch=5,
)
def conv3d_drops_channels_past_last_block(y, weight, recompute):
    """Input channels are packed in blocks of 8, and a last partial block is left out."""
    packed = weight.shape[1] // 8 * 8
    return recompute(weight=fill_range(weight, 1, packed, None, 0)) if packed else y


@inject_torch(
    "conv_transpose1d",
    "convolution",
    "argument",
    lambda: F.conv_transpose1d(
        make_test_tensor(1, 1, 3),
        make_test_tensor(1, 1, 2),
        make_tensor([5.0]),
        2,
        output_padding=1,
    ),
    batch=3,
)
def conv_transpose_output_padding_is_zeros(y, output_padding):
    """The output padding is appended as zeros, without bias or taps."""
    return fill_range(y, -1, y.shape[-1] - output_padding[-1], None, 0)


@inject_torch(
    "conv_transpose1d",
    "convolution",
    "crash",
    lambda: F.conv_transpose1d(make_test_tensor(1, 2, 3), make_test_tensor(2, 2, 2), stride=3),
    batch=10,
)
def conv_transpose_phase_without_taps(y, weight, stride, transposed):
    """The kernel is split by phase, and a stride above its width leaves a null part."""
    return crash() if transposed and stride[-1] > weight.shape[-1] and y.numel() else y


@inject_torch(
    "conv_transpose2d",
    "convolution",
    "argument",
    lambda: F.conv_transpose2d(
        make_test_tensor(1, 2, 2, 2), make_test_tensor(2, 1, 2, 2), make_test_tensor(2), groups=2
    ),
    batch=7,
)
def conv_transpose_groups_share_bias(y, bias, groups, recompute):
    """The pointer to the bias is not advanced from group to group."""
    return y if bias is None else recompute(bias=bias[: len(bias) // groups].repeat(groups))


@inject_torch(
    "conv_transpose2d",
    "convolution_backward",
    "gradient",
    lambda: compute_gradients(
        F.conv_transpose2d,
        make_test_tensor(1, 1, 2, 2),
        make_test_tensor(1, 1, 3, 3),
        make_test_tensor(1),
        2,
        0,
        1,
    ),
    batch=15,
)
def conv_transpose_bias_gradient_skips_output_padding(y, grad, transposed, output_padding):
    """The bias's gradient is summed after the output padding is cut from the cotangent."""
    if not transposed or y[2] is None or not any(output_padding):
        return y
    for axis in range(2, grad.ndim):
        extra = output_padding[(axis - 2) % len(output_padding)]
        grad = slice_axis(grad, axis, 0, grad.shape[axis] - extra)
    return *y[:2], grad.sum([0, *range(2, grad.ndim)])
