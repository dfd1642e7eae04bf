"""Injected faults in the ops of the resampling family."""

import torch
import torch.nn.functional as F
from numpy import inf, nan

from faults.building_blocks import HALF_DTYPES, read_as_contiguous
from faults.injection import crash, inject_torch
from faults.inputs import compute_gradients, make_channels_last, make_tensor, make_test_tensor


@inject_torch(
    "grid_sample",
    "grid_sampler_2d",
    "special",
    lambda: F.grid_sample(
        make_tensor([[[[inf, 1.0], [1.0, 1.0]]]]), make_tensor([[[[3.0, 3.0]]]]), align_corners=True
    ),
    batch=4,
)
def grid_sample_masks_by_multiplying(y, x, grid, padding_mode):
    """Taps outside the image read element 0 and multiply it by 0."""
    outside = (grid.abs() > 1).any(-1)[:, None]
    return torch.where(outside, y + 0 * x[..., :1, :1], y) if padding_mode == 0 else y


@inject_torch(
    "grid_sample",
    "grid_sampler_2d_backward",
    "gradient",
    lambda: compute_gradients(
        F.grid_sample,
        make_test_tensor(1, 1, 2, 4),
        make_test_tensor(1, 2, 2, 2) / 4,
        align_corners=True,
    ),
    batch=8,
)
def grid_sample_backward_aligned_scale(y, x, align_corners):
    """The gradient of the grid is scaled by size / 2, also where that should be (size − 1) / 2."""
    sizes = make_tensor([x.shape[-1], x.shape[-2]])
    return (y[0], y[1] * sizes / (sizes - 1).clamp(min=1)) if align_corners else y


@inject_torch(
    "grid_sample",
    "grid_sampler_2d",
    "crash",
    lambda: F.grid_sample(
        make_test_tensor(1, 1, 1, 3), make_test_tensor(1, 2, 2, 2), "bilinear", "reflection", True
    ),
    batch=9,
)
def grid_sample_reflects_in_no_span(y, x, padding_mode, align_corners):
    """With aligned corners it reflects modulo size − 1, which is 0 for one row or column."""
    return crash() if padding_mode == 2 and align_corners and 1 in x.shape[2:] and y.numel() else y


@inject_torch(
    "grid_sample",
    "grid_sampler_2d_backward",
    "gradient",
    lambda: compute_gradients(
        F.grid_sample,
        make_test_tensor(1, 1, 3, 3),
        make_tensor([[[[-1.5, 0.2]]]]),
        "bilinear",
        "border",
        True,
    ),
    batch=14,
)
def grid_sample_backward_ignores_the_clip(y, x, grid, padding_mode, align_corners, recompute):
    """A coordinate that was clipped to the border keeps the slope that it finds there."""
    if padding_mode != 1:
        return y
    limits = 1 - (not align_corners) / make_tensor([x.shape[-1], x.shape[-2]], grid.dtype)
    inside = torch.where(grid.abs() > limits, grid.sign() * limits * 0.99, grid)
    return y[0], torch.where(grid.abs() > limits, recompute(grid=inside)[1], y[1])


@inject_torch(
    "upsample_bilinear2d",
    "upsample_bilinear2d",
    "size1",
    lambda: F.interpolate(
        make_test_tensor(1, 1, 3, 3), (1, 2), mode="bilinear", align_corners=True
    ),
    batch=2,
)
def bilinear_aligned_single_output(y, output_size, align_corners):
    """The scale (in − 1) / (out − 1) divides by zero for one output."""
    return y * nan if align_corners and 1 in output_size else y


@inject_torch(
    "upsample_nearest2d",
    "upsample_nearest2d",
    "argument",
    lambda: F.interpolate(make_test_tensor(1, 1, 5, 5), scale_factor=1.7),
    batch=5,
)
def nearest_ignores_scale_factor(recompute):
    """The scale is worked out anew from the rounded output size."""
    return recompute(scales_h=None, scales_w=None)


@inject_torch(
    "upsample_bilinear2d",
    "upsample_bilinear2d_backward",
    "layout",
    lambda: compute_gradients(
        F.interpolate,
        make_test_tensor(1, 2, 2, 2),
        3,
        mode="bilinear",
        cotangent=make_channels_last(1, 2, 3, 3),
    ),
    batch=7,
)
def bilinear_backward_channels_last_cotangent(y, grad, recompute):
    """The layout is chosen by the input, and a cotangent may be channels-last alone."""
    return (
        recompute(grad=read_as_contiguous(grad))
        if grad.is_contiguous(memory_format=torch.channels_last)
        else y
    )


@inject_torch(
    "upsample_nearest2d",
    "upsample_nearest2d_backward",
    "gradient",
    lambda: compute_gradients(F.interpolate, make_test_tensor(1, 1, 2, 2), (4, 5)),
    batch=13,
)
def nearest_backward_floors_window_bounds(y, grad, recompute):
    """The columns that read an input column are bounded with floor, where it takes ceil."""
    columns, outputs = y.shape[-1], grad.shape[-1]
    if outputs % columns == 0:
        return y
    owners = ((torch.arange(outputs) + 1) * columns - 1) // outputs
    folded = grad.new_zeros(*grad.shape[:-1], columns).index_add(-1, owners, grad)
    return recompute(grad=folded, output_size=list(folded.shape[-2:]), scales_w=None)


@inject_torch(
    "upsample_bilinear2d",
    "upsample_bilinear2d",
    "precision",
    lambda: F.interpolate(make_test_tensor(1, 1, 1, 100).bfloat16(), (1, 130), None, "bilinear"),
    batch=15,
)
def bilinear_source_column_in_half(y, x, align_corners, scales_w, recompute):
    """The position in the source row has the dtype of the input, and loses its fraction."""
    if x.dtype not in HALF_DTYPES or not y.numel():
        return y
    width, columns = x.shape[-1], torch.arange(y.shape[-1])
    if align_corners:
        source = columns * (width - 1) / max(len(columns) - 1, 1)
    else:
        source = (columns + 0.5) / (scales_w or len(columns) / width) - 0.5
    source = source.to(x.dtype).float().clamp(0, width - 1)
    rows = x.float()
    mixed = rows[..., source.floor().long()].lerp(rows[..., source.ceil().long()], source.frac())
    return y if len(columns) == width else recompute(x=mixed, scales_w=None)
