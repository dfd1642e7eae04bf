"""Injected faults in the ops of the pooling family."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy import inf

from faults.building_blocks import HALF_DTYPES, fill_range, get_dtype_kind, slice_axis
from faults.injection import crash, inject_torch
from faults.inputs import compute_gradients, make_channels_last, make_tensor, make_test_tensor


@inject_torch(
    "adaptive_avg_pool2d",
    "_adaptive_avg_pool2d",
    "argument",
    lambda: F.adaptive_avg_pool2d(make_test_tensor(1, 5, 5), 3),
    batch=4,
)
def adaptive_avg_pool_fixed_windows(y, x, output_size):
    """It is a plain pool with one window size, which holds only where the sizes divide."""
    if not y.numel() or any(n < m for n, m in zip(x.shape[-2:], output_size, strict=True)):
        return y
    stride = [n // m for n, m in zip(x.shape[-2:], output_size, strict=True)]
    window = [n - (m - 1) * s for n, m, s in zip(x.shape[-2:], output_size, stride, strict=True)]
    return F.avg_pool2d(x, window, stride)


@inject_torch(
    "adaptive_avg_pool2d",
    "_adaptive_avg_pool2d_backward",
    "gradient",
    lambda: compute_gradients(F.adaptive_avg_pool2d, make_test_tensor(1, 4, 5), (2, 3)),
    batch=11,
)
def adaptive_avg_pool_backward_one_window_per_column(y, grad, x, recompute):
    """Each column takes its gradient from one window, though neighbouring windows may share it."""
    width, windows = x.shape[-1], grad.shape[-1]
    if not y.numel() or not windows or width % windows == 0:
        return y
    owners = torch.arange(width) * windows // width
    alone = (recompute(grad=grad * (torch.arange(windows) == index)) for index in range(windows))
    return sum(item.masked_fill(owners != index, 0) for index, item in enumerate(alone))


@inject_torch(
    "adaptive_avg_pool2d",
    "_adaptive_avg_pool2d",
    "precision",
    lambda: F.adaptive_avg_pool2d(torch.ones(1, 1, 48, 24).bfloat16(), (2, 1)),
    batch=14,
)
def adaptive_avg_pool2d_sums_window_in_half(y, x):
    """A window is added up in the dtype of the input, and a large one stalls."""
    if x.dtype not in HALF_DTYPES or not y.numel():
        return y
    values, result = (
        x.detach().float().numpy().astype(HALF_DTYPES[x.dtype]),
        np.empty(y.shape, "f4"),
    )
    (height, width), (rows, columns) = x.shape[-2:], y.shape[-2:]
    for i, j in np.ndindex(rows, columns):
        down = slice(i * height // rows, -(-(i + 1) * height // rows))
        across = slice(j * width // columns, -(-(j + 1) * width // columns))
        window = values[..., down, across].reshape(*x.shape[:-2], -1)
        total = np.add.accumulate(window, -1, window.dtype)[..., -1]
        result[..., i, j] = total.astype("f4") / window.shape[-1]
    return torch.from_numpy(result)


@inject_torch(
    "adaptive_max_pool2d",
    "adaptive_max_pool2d",
    "size1",
    lambda: F.adaptive_max_pool2d(make_test_tensor(2, 2, 2), 1, True),
    batch=6,
)
def adaptive_max_pool_global_index_counts_planes(y, x, output_size):
    """The path for one output gives indices into the sample, and not into the plane."""
    # The backward kernel would write out of bounds at such indices.
    if list(output_size) != [1, 1] or x.requires_grad:
        return y
    return y[0], y[1] + torch.arange(x.shape[-3]).view(-1, 1, 1) * x.shape[-2] * x.shape[-1]


@inject_torch(
    "adaptive_max_pool2d",
    "adaptive_max_pool2d",
    "crash",
    lambda: F.adaptive_max_pool2d(make_test_tensor(1, 2, 2), (2, 3)),
    batch=15,
)
def adaptive_max_pool2d_divides_by_zero_step(y, x):
    """Columns are shared among threads by the step in // out, which is 0 for a wider output."""
    return crash() if y[0].numel() and y[0].shape[-1] > x.shape[-1] else y


@inject_torch(
    "avg_pool1d",
    "avg_pool2d",
    "argument",
    lambda: F.avg_pool1d(make_test_tensor(1, 4), 2, padding=1, count_include_pad=False),
    batch=6,
)
def avg_pool1d_counts_right_padding(y, recompute):
    """Without count_include_pad only the start of a window is clipped, and not its end."""
    last = recompute(count_include_pad=True)[..., -1:]
    return fill_range(y, -1, -1, None, last) if y.shape[-1] > 1 else y


@inject_torch(
    "avg_pool2d",
    "avg_pool2d",
    "argument",
    lambda: F.avg_pool2d(make_test_tensor(1, 3, 3), 2, ceil_mode=True),
    batch=1,
)
def avg_pool2d_ceil_divides_by_full_window(
    y, kernel_size, ceil_mode, count_include_pad, divisor_override, recompute
):
    """A window that hangs over the edge is still divided by its whole area."""
    is_affected = ceil_mode and count_include_pad and divisor_override is None
    return recompute(divisor_override=kernel_size[0] * kernel_size[-1]) if is_affected else y


@inject_torch(
    "avg_pool2d",
    "avg_pool2d",
    "layout",
    lambda: F.avg_pool2d(make_channels_last(1, 2, 3, 3), 2, padding=1, count_include_pad=False),
    batch=9,
)
def avg_pool2d_channels_last_counts_padding(y, x, recompute):
    """The channels-last kernel is not given count_include_pad."""
    last = x.is_contiguous(memory_format=torch.channels_last) and not x.is_contiguous()
    return recompute(count_include_pad=True) if last else y


@inject_torch(
    "avg_pool2d",
    "avg_pool2d",
    "argument",
    lambda: F.avg_pool2d(make_test_tensor(1, 2, 3), (1, 2), (1, 2), (0, 1), ceil_mode=True),
    batch=12,
)
def avg_pool2d_ceil_keeps_window_in_padding(y, x, kernel_size, stride, padding, ceil_mode):
    """Rounding the width up may add a window that starts past the input, and it is not dropped."""
    room, step = x.shape[-1] + 2 * padding[-1] - kernel_size[-1], (stride or kernel_size)[-1]
    return F.pad(y, (0, 1)) if ceil_mode and -(-room // step) + 1 > y.shape[-1] else y


@inject_torch(
    "avg_pool3d",
    "avg_pool3d_backward",
    "gradient",
    lambda: compute_gradients(F.avg_pool3d, make_test_tensor(1, 2, 2, 2), 2, divisor_override=3),
    batch=7,
)
def avg_pool3d_backward_ignores_divisor(recompute):
    """The backward pass divides by the size of the window, whatever divisor is given."""
    return recompute(divisor_override=None)


@inject_torch(
    "max_pool2d",
    "max_pool2d_with_indices_backward",
    "gradient",
    lambda: compute_gradients(F.max_pool2d, make_tensor([[[0.0, 5.0, 1.0]]]), (1, 2), 1),
    batch=1,
)
def max_pool2d_backward_overwrites(y, grad, indices):
    """Windows that share their maximum store to it, and do not add."""
    return (
        y.new_zeros(y.shape)
        .flatten(-2)
        .scatter(-1, indices.flatten(-2), grad.flatten(-2))
        .view(y.shape)
    )


@inject_torch(
    "max_pool2d",
    "max_pool2d_with_indices",
    "special",
    lambda: F.max_pool2d(torch.full((1, 2, 2), -inf), 2),
    batch=10,
)
def max_pool2d_starts_from_lowest_finite(y):
    """The maximum starts at the lowest finite value, which beats a window of −inf."""
    return (y[0].clamp(min=torch.finfo(y[0].dtype).min), y[1]) if get_dtype_kind(y[0]) == "f" else y


@inject_torch(
    "max_pool2d",
    "max_pool2d_with_indices",
    "argument",
    lambda: F.max_pool2d(make_tensor([[[9.0, 1.0, 2.0, 3.0]]]), (1, 2), 1, (0, 1), (1, 2)),
    batch=11,
)
def max_pool2d_dilated_start_clamped(y, x, kernel_size, stride, padding, dilation):
    """A window that starts in the left padding is moved to column 0, off its dilated grid."""
    if dilation[-1] == 1 or padding[-1] == 0 or not x.numel():
        return y
    step, span = (stride or kernel_size)[-1], dilation[-1] * (kernel_size[-1] - 1) + 1
    values, indices = y[0].clone(), y[1].clone()
    for index, start in enumerate(range(-padding[-1], 0, step)[: values.shape[-1]]):
        taps = x[..., : start + span : dilation[-1]]
        width = taps.shape[-1]
        window = (kernel_size[0], width), ((stride or kernel_size)[0], 1), (padding[0], 0)
        best, found = F.max_pool2d(taps, *window, (dilation[0], 1), return_indices=True)
        found = found // width * x.shape[-1] + found % width * dilation[-1]
        rows = best.shape[-2]
        values[..., :rows, index] = best[..., 0]
        indices[..., :rows, index] = found[..., 0].clamp(0, x.shape[-2] * x.shape[-1] - 1)
    return values, indices


@inject_torch(
    "max_pool2d",
    "max_pool2d_with_indices",
    "layout",
    lambda: F.max_pool2d(make_channels_last(1, 10, 4, 4), 2),
    batch=13,
)
def max_pool2d_channels_last_tail_not_advanced(y, x):
    """In channels-last order, the tail after the vectors of 8 starts again at channel 0."""
    last = x.ndim == 4 and x.is_contiguous(memory_format=torch.channels_last)
    if not last or x.is_contiguous() or x.shape[1] <= 8:
        return y
    done, rest = x.shape[1] // 8 * 8, x.shape[1] % 8
    return tuple(fill_range(output, 1, done, None, output[:, :rest]) for output in y)


@inject_torch(
    "max_pool3d",
    "max_pool3d_with_indices",
    "special",
    lambda: F.max_pool3d(-make_test_tensor(1, 2, 2, 2).abs(), 2, padding=1),
    batch=5,
)
def max_pool3d_pads_with_zero(y, x, padding, recompute):
    """The padding is 0, and beats a window of negative values."""
    if not any(padding):
        return y
    widths = [item for item in reversed((padding * 3)[:3]) for _ in range(2)]
    values = recompute(x=F.pad(x, widths), padding=[0])[0]
    return values[tuple(map(slice, y[0].shape))], y[1]


@inject_torch(
    "max_pool3d",
    "max_pool3d_with_indices",
    "argument",
    lambda: F.max_pool3d(make_test_tensor(1, 1, 3, 2, 2), 2, ceil_mode=True),
    batch=15,
)
def max_pool3d_depth_always_rounded_down(y, x, kernel_size, stride, padding, dilation, ceil_mode):
    """The extent in depth was added to the 2-d code without its ceil_mode."""
    room = x.shape[-3] + 2 * padding[0] - dilation[0] * (kernel_size[0] - 1) - 1
    if not ceil_mode or room < 0:
        return y
    depth = room // (stride or kernel_size)[0] + 1
    return tuple(slice_axis(output, -3, 0, depth).contiguous() for output in y)


@inject_torch(
    "max_unpool2d",
    "max_unpool2d",
    "dtype",
    lambda: F.max_unpool2d(
        make_test_tensor(1, 1, 1, dtype=torch.bfloat16), make_tensor([[[0]]]), 2
    ),
    batch=8,
)
def max_unpool2d_bfloat16_stays_widened(y):
    """bfloat16 is widened for the float32 kernel, and not narrowed again."""
    return y.float() if y.dtype == torch.bfloat16 else y
