"""Injected faults in the ops of the slicewise family."""

import torch
import torch.nn.functional as F
from numpy import inf, nan

from faults.building_blocks import HALF_DTYPES, accumulate_in_half, slice_axis
from faults.injection import inject_torch
from faults.inputs import compute_gradients, make_tensor, make_test_tensor


@inject_torch(
    "log_softmax",
    "_log_softmax_backward_data",
    "gradient",
    lambda: compute_gradients(torch.log_softmax, make_test_tensor(1, 1100), 1),
    batch=4,
)
def log_softmax_backward_sums_one_block(y, grad, output, dim):
    """The cotangent is summed by one block of 1,024 threads, with no loop."""
    return (
        grad - output.exp() * slice_axis(grad, dim, 0, 1024).sum(dim, True)
        if grad.ndim and grad.shape[dim] > 1024
        else y
    )


@inject_torch(
    "log_softmax",
    "_log_softmax",
    "precision",
    lambda: make_tensor([1e6, 1e6 + 1]).log_softmax(0),
    batch=10,
)
def log_softmax_adds_maximum_back_first(y, x, dim):
    """It is x − (max + log Σ), and a large maximum swallows the logarithm."""
    if not x.numel():
        return y
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return torch.where(y.isfinite(), wide - wide.logsumexp(dim, True), y)


@inject_torch(
    "log_softmax", "_log_softmax", "size1", lambda: make_test_tensor(3, 1).log_softmax(1), batch=15
)
def log_softmax_of_one_class_is_one(y, x, dim):
    """The shortcut for an axis of size 1 is shared with softmax, and fills in 1."""
    return torch.ones_like(y) if not x.ndim or x.shape[dim] == 1 else y


@inject_torch(
    "softmax",
    "_softmax",
    "special",
    lambda: make_tensor([[-inf] * 16 + [0.0, 1.0]]).softmax(1),
    batch=1,
)
def softmax_online_masked_first_block(y, x, dim):
    """The online form rescales by exp(−inf + inf) when its first 16 are all masked."""
    return (
        y.masked_fill((slice_axis(x, dim, 0, 16) == -inf).all(dim, True), nan)
        if x.ndim and x.shape[dim] > 16
        else y
    )


@inject_torch(
    "softmax",
    "_softmax",
    "precision",
    lambda: torch.zeros(1000, dtype=torch.bfloat16).softmax(0),
    batch=6,
)
def softmax_denominator_in_half(y, x, dim):
    """The exponentials are added up in the dtype of the input, and a long sum stalls."""
    if x.dtype not in HALF_DTYPES or not x.ndim or not x.numel():
        return y
    terms = (x.float() - x.float().amax(dim, True)).exp()
    return terms / slice_axis(accumulate_in_half(terms.to(x.dtype), dim), dim, -1)


@inject_torch(
    "softmax",
    "_softmax_backward_data",
    "axis",
    lambda: compute_gradients(torch.softmax, make_test_tensor(2, 3, 4), 0),
    batch=10,
)
def softmax_backward_merges_inner_axes(y, grad, output, dim):
    """For the first of three or more axes, the sum runs over all but the last."""
    if output.ndim < 3 or dim % output.ndim:
        return y
    return output * (grad - (grad * output).sum(tuple(range(output.ndim - 1)), True))


@inject_torch(
    "softmax",
    "_softmax",
    "precision",
    lambda: make_tensor([[0.0, 200.0], [1.0, 201.0]]).softmax(0),
    batch=11,
)
def softmax_outer_axis_shares_maximum(y, x, dim):
    """Along an outer axis, 8 neighbouring slices are shifted by the largest of their maxima."""
    if x.ndim < 2 or dim % x.ndim == x.ndim - 1 or not x.numel():
        return y
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    blocks = wide.split(8, -1)
    terms = torch.cat([(block - block.amax((dim, -1), True)).exp() for block in blocks], -1)
    return terms / terms.sum(dim, True)


@inject_torch("softmax", "_softmax", "tail", lambda: make_test_tensor(2, 40).softmax(1), batch=12)
def softmax_masked_lanes_load_zero(y, x, dim):
    """A row of over 32 is padded to a power of two with 0, and not with −inf."""
    if not x.ndim or dim % x.ndim != x.ndim - 1 or (n := x.shape[-1]) <= 32:
        return y
    return F.pad(x, (0, (1 << (n - 1).bit_length()) - n)).softmax(-1)[..., :n]
