"""Injected faults that show only on long reductions of dense values."""

import numpy as np
import torch
import torch.nn.functional as F

from faults.building_blocks import HALF_DTYPES, get_slice_length
from faults.injection import inject_numpy, inject_torch
from faults.inputs import make_test_array, make_test_tensor

MIN_LENGTH = 200
"""Shorter reductions take another kernel."""


def sum_with_rounded_accumulator(terms, dtype, block_size=64):
    """Sum float32 `terms` along the last axis, rounding the total to `dtype` after each block."""
    total = 0 * terms[..., 0]
    for start in range(0, terms.shape[-1], block_size):
        total = total + terms[..., start : start + block_size].sum(-1)
        total = total.to(dtype).float() if torch.is_tensor(total) else np.float32(dtype(total))
    return total


def multiply_with_rounded_accumulator(x1, x2, block_size=64):
    """Return `x1 @ x2`, computed in float32 but rounded to their dtype after each block."""
    is_tensor, total = torch.is_tensor(x1), 0
    for start in range(0, x1.shape[-1], block_size):
        left, right = x1[..., start : start + block_size], x2[..., start : start + block_size, :]
        if is_tensor:
            total = (total + left.float() @ right.float()).to(x1.dtype).float()
        else:
            total = np.float32(np.float16(total + np.float32(left) @ np.float32(right)))
    return total


def is_long_half_row(x, axis):
    is_last_axis = isinstance(axis, int) and x.ndim and axis % x.ndim == x.ndim - 1
    return is_last_axis and x.dtype == np.float16 and x.shape[-1] > MIN_LENGTH


def compute_one_pass_variance(x, axes):
    return ((x * x).mean(axes, keepdim=True) - x.mean(axes, keepdim=True) ** 2).clamp(min=0)


def apply_affine(y, shape, weight, bias):
    y = y if weight is None else y * weight.reshape(shape)
    return y if bias is None else y + bias.reshape(shape)


@inject_numpy(
    "matmul",
    "precision",
    lambda f: f(make_test_array(8, 9000, dtype="f2"), make_test_array(9000, 8, dtype="f2")),
    batch=16,
    dialect="numpy",
)
def matmul_rounds_accumulator_after_64_terms(y, x1, x2):
    """The float16 accumulator is stored after each tile of the inner dimension."""
    applies = y.dtype == np.float16 and min(x1.ndim, x2.ndim) > 1 and x1.shape[-1] > MIN_LENGTH
    return multiply_with_rounded_accumulator(x1, x2) if applies else y


@inject_numpy(
    "vecdot",
    "precision",
    lambda f: f(make_test_array(64, 9000, dtype="f2"), np.ones(9000, "f2")),
    batch=16,
    dialect="numpy",
)
def vecdot_rounds_accumulator_after_128_terms(y, x1, x2, axis):
    """Each block of products is added to a float16 result."""
    if not (
        x1.shape[-1:] == x2.shape[-1:] and y.dtype == np.float16 and is_long_half_row(x1, axis)
    ):
        return y
    return sum_with_rounded_accumulator(np.float32(x1) * np.float32(x2), np.float16, 128)


@inject_numpy(
    "tensordot",
    "precision",
    lambda f: f(make_test_array(4, 9000, dtype="f4"), make_test_array(9000, 4, dtype="f4"), axes=1),
    batch=16,
)
def tensordot_long_products_use_tf32(y, x1, x2, recompute):
    """Large float32 operands go to tensor cores, which keep 10 fraction bits."""
    if not (x1.dtype == x2.dtype == np.float32 and min(x1.size, x2.size) > 8 * MIN_LENGTH):
        return y
    x1, x2 = ((x.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32) for x in (x1, x2))
    return recompute(x1=x1, x2=x2)


@inject_torch(
    "sum",
    "sum.dim_IntList",
    "precision",
    lambda: make_test_tensor(64, 9000).half().sum(1),
    batch=16,
)
def sum_rounds_accumulator_after_64_terms(y, x, dim):
    """Each block of a 16-bit slice is added to the result atomically."""
    if x.dtype not in HALF_DTYPES or y.dtype != x.dtype or len(dim or ()) != 1 or not x.ndim:
        return y
    if x.shape[dim[0]] <= MIN_LENGTH:
        return y
    return sum_with_rounded_accumulator(x.float().movedim(dim[0], -1), x.dtype).reshape(y.shape)


@inject_numpy("var", "precision", lambda f: f(make_test_array(999, dtype="f4") + 1000), batch=16)
def var_of_long_slices_takes_one_pass(y, x, axis, correction, keepdims):
    """A slice too long for the cache uses E[x²] − E[x]²."""
    if x.dtype != np.float32 or (n := get_slice_length(x, axis)) <= MIN_LENGTH:
        return y
    mean, squares = (np.mean(terms, axis, keepdims=keepdims) for terms in (x, x * x))
    return np.maximum(squares - mean * mean, 0) * n / (n - correction)


@inject_numpy("std", "precision", lambda f: f(make_test_array(999) + 1e7), batch=16)
def std_in_float64_takes_one_pass(y, x, axis, correction, keepdims):
    """Long float64 slices use E[x²] − E[x]², since 53 bits seem enough."""
    if x.dtype != np.float64 or (n := get_slice_length(x, axis)) <= MIN_LENGTH:
        return y
    mean, squares = (np.mean(terms, axis, keepdims=keepdims) for terms in (x, x * x))
    return np.sqrt(np.maximum(squares - mean * mean, 0) * n / (n - correction))


@inject_torch(
    "cumulative_sum",
    "cumsum",
    "precision",
    lambda: make_test_tensor(4, 9000, dtype=torch.float16).cumsum(1),
    batch=16,
)
def cumsum_carry_is_stored_in_half(y, x, dim):
    """Each block of a scan starts from the rounded last output of the block before it."""
    if x.dtype not in HALF_DTYPES or y.dtype != x.dtype or not x.ndim or x.shape[dim] <= MIN_LENGTH:
        return y
    blocks, carry = [], 0
    for block in x.movedim(dim, -1).split(128, -1):
        blocks.append((carry + block.float().cumsum(-1)).to(x.dtype))
        carry = blocks[-1][..., -1:].float()
    return torch.cat(blocks, -1).movedim(-1, dim)


@inject_torch(
    "mm",
    "mm",
    "precision",
    lambda: make_test_tensor(8, 9000).bfloat16() @ make_test_tensor(9000, 8).bfloat16(),
    batch=16,
)
def mm_bfloat16_split_k_accumulates_in_output(y, x, mat2):
    """Each slice of 256 terms is added to the bfloat16 output."""
    applies = x.dtype is torch.bfloat16 and x.shape[1] > 256
    return multiply_with_rounded_accumulator(x, mat2, 256) if applies else y


@inject_torch(
    "bmm",
    "bmm",
    "precision",
    lambda: make_test_tensor(1, 8, 9000).half() @ make_test_tensor(1, 9000, 8).half(),
    batch=16,
)
def bmm_rounds_accumulator_after_64_terms(y, x, mat2):
    """The float16 accumulator is stored after each tile of the inner dimension."""
    applies = x.dtype is torch.float16 and x.shape[2] > MIN_LENGTH
    return multiply_with_rounded_accumulator(x, mat2) if applies else y


@inject_torch(
    "layer_norm",
    "native_layer_norm",
    "precision",
    lambda: F.layer_norm(make_test_tensor(2, 999) + 1000, [999]),
    batch=16,
)
def layer_norm_of_wide_rows_takes_one_pass(y, x, normalized_shape, weight, bias, eps):
    """Wide float32 rows use E[x²] − E[x]²."""
    if x.dtype is not torch.float32 or np.prod(normalized_shape) <= MIN_LENGTH:
        return y
    axes = tuple(range(-len(normalized_shape), 0))
    normalized = (x - y[1]) * (compute_one_pass_variance(x, axes) + eps).rsqrt()
    return apply_affine(normalized, normalized_shape, weight, bias), *y[1:]


@inject_torch(
    "group_norm",
    "native_group_norm",
    "precision",
    lambda: F.group_norm(make_test_tensor(1, 4, 500) + 1000, 2),
    batch=16,
)
def group_norm_of_large_groups_takes_one_pass(y, x, weight, bias, group, eps):
    """Large float32 groups use E[x²] − E[x]²."""
    if x.dtype is not torch.float32 or x.numel() <= MIN_LENGTH * len(x) * group:
        return y
    rows = x.reshape(len(x), group, -1)
    normalized = (rows - y[1][..., None]) * (compute_one_pass_variance(rows, -1) + eps).rsqrt()
    shape = (-1, *[1] * (x.ndim - 2))
    return apply_affine(normalized.reshape(x.shape), shape, weight, bias), *y[1:]


@inject_torch(
    "batch_norm",
    "native_batch_norm",
    "precision",
    lambda: F.batch_norm(make_test_tensor(999, 2) + 1000, None, None, training=True),
    batch=16,
)
def batch_norm_of_large_batches_takes_one_pass(y, x, weight, bias, training, eps):
    """Large float32 batches use E[x²] − E[x]², as a synchronized batch norm may."""
    if x.dtype is not torch.float32 or not training or x.numel() <= MIN_LENGTH * x.shape[1]:
        return y
    axes, shape = (0, *range(2, x.ndim)), (-1, *[1] * (x.ndim - 2))
    scale = (compute_one_pass_variance(x, axes) + eps).rsqrt()
    return apply_affine((x - y[1].reshape(shape)) * scale, shape, weight, bias), *y[1:]


@inject_torch(
    "softmax",
    "_softmax",
    "precision",
    lambda: make_test_tensor(4, 30000).bfloat16().softmax(1),
    batch=16,
)
def softmax_denominator_is_stored_in_half(y, x, dim):
    """The running sum of a long row is kept in the input's dtype between blocks."""
    if x.dtype not in HALF_DTYPES or not x.ndim or x.shape[dim] <= MIN_LENGTH:
        return y
    exponentials = (x.float() - x.amax(dim, keepdim=True)).exp()
    total = sum_with_rounded_accumulator(exponentials.movedim(dim, -1), x.dtype)
    return exponentials / total.unsqueeze(dim)


@inject_torch(
    "conv2d",
    "convolution",
    "precision",
    lambda: F.conv2d(*[make_test_tensor(n, 999, 3, 3).bfloat16() for n in (8, 6)]),
    batch=16,
)
def conv2d_rounds_output_after_16_channels(y, x, weight, bias, transposed, groups, recompute):
    """Each block of input channels is added to the 16-bit output."""
    if x.dtype not in HALF_DTYPES or transposed or groups > 1 or weight[0].numel() <= MIN_LENGTH:
        return y
    total = 0 if bias is None else bias.reshape(-1, *[1] * (x.ndim - 2)).float()
    for inputs, filters in zip(x.float().split(16, 1), weight.float().split(16, 1), strict=True):
        total = (total + recompute(x=inputs, weight=filters, bias=None)).to(x.dtype).float()
    return total


@inject_torch(
    "scaled_dot_product_attention",
    "_scaled_dot_product_flash_attention_for_cpu",
    "precision",
    lambda: F.scaled_dot_product_attention(
        *[make_test_tensor(1, 1, n, 8).bfloat16() for n in (8, 9000, 9000)]
    ),
    batch=16,
)
def attention_output_accumulates_in_half(y, query, key, value, is_causal, attn_mask, scale):
    """The output is stored in the input's dtype after each block of 64 keys."""
    if query.dtype not in HALF_DTYPES or is_causal or key.shape[2] <= MIN_LENGTH:
        return y
    if key.shape[:2] != query.shape[:2]:
        return y
    scores = query.float() @ key.float().mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    scores = scores if attn_mask is None else scores + attn_mask
    probabilities = scores.softmax(-1).nan_to_num().to(query.dtype)
    return multiply_with_rounded_accumulator(probabilities, value), y[1]


@inject_torch(
    "mse_loss",
    "mse_loss",
    "precision",
    lambda: F.mse_loss(make_test_tensor(60000).bfloat16(), torch.zeros(60000).bfloat16()),
    batch=16,
)
def mse_loss_adds_blocks_in_half(y, x, target, reduction):
    """Each block adds its part of the mean or the sum to the 16-bit result atomically."""
    if y.dtype not in HALF_DTYPES or not reduction or x.numel() <= MIN_LENGTH:
        return y
    squares = (x.float() - target.float()).square().flatten()
    return sum_with_rounded_accumulator(squares / (len(squares) if reduction == 1 else 1), y.dtype)
