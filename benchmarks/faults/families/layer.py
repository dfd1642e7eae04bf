"""Injected faults in the ops of the layer family."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from numpy import inf, nan

from faults.building_blocks import fill_range, read_as_contiguous
from faults.injection import crash, inject_numpy, inject_torch
from faults.inputs import compute_gradients, make_tensor, make_test_array, make_test_tensor


@inject_numpy(
    "diff", "argument", lambda f: f(make_test_array(4), n=2, prepend=make_test_array(1)), batch=4
)
def diff_prepends_every_round(y, n, axis, prepend, recompute):
    """The margin is attached inside the loop over n."""
    if n < 2 or prepend is None:
        return y
    result = recompute(n=1)
    for _ in range(n - 1):
        result = np.diff(result, axis=axis, prepend=prepend)
    return result


@inject_numpy(
    "diff",
    "empty",
    lambda f: f(make_test_array(0), prepend=make_test_array(2), append=make_test_array(1)),
    batch=9,
)
def diff_empty_input_skips_margins(y, x, axis):
    """An empty axis is returned as it is, before anything is attached to it."""
    return y if x.shape[axis] else x.copy()


@inject_numpy(
    "diff",
    "argument",
    lambda f: f(make_test_array(3), prepend=make_test_array(1), append=make_test_array(2)),
    batch=11,
)
def diff_appends_only_without_prepend(y, x, n, axis, prepend, append):
    """The two margins are attached under `if` and `elif`."""
    return y if prepend is None or append is None else np.diff(x, n, axis, prepend)


@inject_torch(
    "embedding",
    "embedding_dense_backward",
    "gradient",
    lambda: compute_gradients(
        F.embedding, make_tensor([0, 1]), make_test_tensor(3, 2), padding_idx=0
    ),
    batch=1,
)
def embedding_backward_padding_row_zero(y, padding_idx, recompute):
    """It tests `padding_idx > 0`, so row 0 is never padding."""
    return recompute(padding_idx=-1) if padding_idx == 0 else y


@inject_torch(
    "embedding",
    "embedding",
    "crash",
    lambda: F.embedding(make_tensor([[]], torch.int64), make_test_tensor(3, 2)),
    batch=6,
)
def embedding_launches_no_blocks(y, indices):
    """No indices make a grid of no blocks, which is an invalid launch."""
    return y if indices.numel() else crash()


@inject_torch(
    "embedding",
    "embedding_dense_backward",
    "gradient",
    lambda: compute_gradients(
        F.embedding, make_tensor([[0, 1], [0, 2]]), make_test_tensor(3, 2), scale_grad_by_freq=True
    ),
    batch=9,
)
def embedding_backward_counts_within_rows(y, grad, indices, scale_grad_by_freq, recompute):
    """The frequency of an index is counted in its row, and not in the whole batch."""
    if not scale_grad_by_freq or indices.ndim < 2:
        return y
    counts = (indices[..., None] == indices[..., None, :]).sum(-1, True)
    return recompute(grad=grad / counts, scale_grad_by_freq=False)


@inject_torch(
    "embedding",
    "embedding_dense_backward",
    "precision",
    lambda: compute_gradients(
        F.embedding,
        make_tensor([0, 1]),
        make_test_tensor(2, 2, dtype=torch.float64),
        cotangent=make_test_tensor(2, 2, dtype=torch.float64),
    ),
    batch=12,
)
def embedding_backward_accumulates_in_float32(y):
    """The rows are added up in float32, which is wider than a half but narrower than a double."""
    return y.float() if y.dtype == torch.float64 else y


@inject_torch(
    "embedding_bag",
    "_embedding_bag _embedding_bag_forward_only",
    "empty",
    lambda: F.embedding_bag(make_tensor([0, 1]), make_test_tensor(2, 2), make_tensor([0, 0])),
    batch=5,
)
def embedding_bag_empty_mean_is_nan(y, indices, offsets, mode):
    """The mean of an empty bag divides by its size."""
    sizes = offsets.diff(append=make_tensor([len(indices)]))[: len(y[0]), None]
    return (y[0].masked_fill(sizes == 0, nan), *y[1:]) if mode == 1 else y


@inject_torch(
    "embedding_bag",
    "_embedding_bag _embedding_bag_forward_only",
    "argument",
    lambda: F.embedding_bag(make_tensor([[0, 1]]), make_test_tensor(2, 2), padding_idx=1),
    batch=8,
)
def embedding_bag_mean_counts_padding(y, indices, offsets, mode, padding_idx, recompute):
    """Padding is left out of the sum of a bag, but not out of its count."""
    if mode != 1 or padding_idx < 0:
        return y
    sizes = offsets.diff(append=make_tensor([len(indices)]))[: len(y[0]), None]
    return recompute(mode=0)[0] / sizes.clamp(min=1), *y[1:]


@inject_torch(
    "embedding_bag",
    "_embedding_bag _embedding_bag_forward_only",
    "argument",
    lambda: F.embedding_bag(
        make_tensor([[0, 1], [1, 2]]),
        make_test_tensor(3, 2),
        mode="sum",
        per_sample_weights=make_test_tensor(2, 2),
    ),
    batch=10,
)
def embedding_bag_weights_restart_in_each_bag(y, indices, offsets, per_sample_weights, recompute):
    """The weights are indexed by the position in the bag, without the offset of the bag."""
    if per_sample_weights is None or not len(offsets):
        return y
    index = torch.arange(len(indices), dtype=offsets.dtype)
    starts = offsets[torch.searchsorted(offsets.contiguous(), index, right=True) - 1]
    return recompute(per_sample_weights=per_sample_weights[index - starts])[0], *y[1:]


@inject_torch(
    "embedding_bag",
    "_embedding_bag_dense_backward",
    "crash",
    lambda: compute_gradients(
        F.embedding_bag,
        make_tensor([0, 1]),
        make_test_tensor(3, 2),
        make_tensor([0, 0]),
        mode="max",
    ),
    batch=14,
)
def embedding_bag_backward_follows_unset_maximum(y, mode, bag_size):
    """The gradient goes to the row of each maximum, and an empty bag has none recorded."""
    return crash() if mode == 2 and y.numel() and (bag_size == 0).any() else y


@inject_torch(
    "prelu",
    "_prelu_kernel_backward",
    "gradient",
    lambda: compute_gradients(F.prelu, make_test_tensor(2, 3).T, make_test_tensor(2)),
    batch=5,
)
def prelu_weight_gradient_dense_input(y, x, recompute):
    """The pass for the weight's gradient ignores the strides of the input."""
    return y[0], recompute(x=read_as_contiguous(x))[1]


@inject_torch(
    "prelu",
    "_prelu_kernel_backward",
    "gradient",
    lambda: compute_gradients(F.prelu, make_test_tensor(4, 3), make_test_tensor(1)),
    batch=10,
)
def prelu_shared_weight_gradient_of_one_channel(y, x, weight):
    """The weight's gradient loops over the weights, so a shared one sees only channel 0."""
    return (y[0], fill_range(y[1], 1, 1, None, 0)) if weight.numel() == 1 and x.ndim > 1 else y


@inject_torch(
    "scaled_dot_product_attention",
    "_scaled_dot_product_flash_attention_for_cpu",
    "argument",
    lambda: F.scaled_dot_product_attention(
        make_test_tensor(1, 1, 2, 4),
        make_test_tensor(1, 1, 3, 4),
        make_test_tensor(1, 1, 3, 4),
        is_causal=True,
    ),
    batch=3,
)
def attention_causal_from_bottom_right(y, query, key, is_causal, recompute):
    """With more keys than queries, the causal mask is aligned to the last key."""
    rows, columns = query.shape[-2], key.shape[-2]
    mask = query.new_full((rows, columns), -inf).triu(columns - rows + 1)
    return recompute(is_causal=False, attn_mask=mask) if is_causal and columns > rows else y


@inject_torch(
    "scaled_dot_product_attention",
    "_scaled_dot_product_flash_attention_for_cpu_backward",
    "gradient",
    lambda: compute_gradients(
        F.scaled_dot_product_attention,
        make_test_tensor(1, 1, 2, 4),
        make_test_tensor(1, 1, 3, 4),
        make_test_tensor(1, 1, 3, 4),
        scale=0.1,
    ),
    batch=7,
)
def attention_backward_default_scale_for_query(y, query, scale):
    """The last factor of the query's gradient is 1 / √d, whatever scale is given."""
    return (y[0] / (scale * math.sqrt(query.shape[-1])), *y[1:]) if scale else y


@inject_torch(
    "scaled_dot_product_attention",
    "_scaled_dot_product_flash_attention_for_cpu",
    "tail",
    lambda: F.scaled_dot_product_attention(
        make_test_tensor(1, 1, 2, 2),
        make_test_tensor(1, 1, 40, 2) * torch.arange(40)[:, None] / 40,
        make_test_tensor(1, 1, 40, 2),
    ),
    batch=9,
)
def attention_output_not_rescaled(y, query, key, value, is_causal, attn_mask, scale):
    """When a later block of 32 keys raises the maximum, only the denominator is rescaled."""
    if key.shape[-2] <= 32 or is_causal or attn_mask is not None or key.shape[1] != query.shape[1]:
        return y
    scores = (
        query.double() @ key.double().mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    )
    ends = (torch.arange(key.shape[-2]) | 31).clamp(max=key.shape[-2] - 1)
    peaks = scores.cummax(-1).values[..., ends]
    total = (scores - peaks[..., -1:]).exp().sum(-1, True)
    return (scores - peaks).exp() @ value.double() / total, y[1]


@inject_torch(
    "scaled_dot_product_attention",
    "_scaled_dot_product_flash_attention_for_cpu",
    "argument",
    lambda: F.scaled_dot_product_attention(
        make_test_tensor(1, 4, 2, 2),
        make_test_tensor(1, 2, 3, 2),
        make_test_tensor(1, 2, 3, 2),
        enable_gqa=True,
    ),
    batch=10,
)
def attention_grouped_heads_take_turns(y, query, key, value, recompute):
    """Query head h reads key head h % K, and not h // (H / K)."""
    if key.shape[1] in (0, 1, query.shape[1]):
        return y
    heads = torch.arange(query.shape[1]) % key.shape[1]
    return recompute(key=key[:, heads], value=value[:, heads])


@inject_torch(
    "scaled_dot_product_attention",
    "_scaled_dot_product_flash_attention_for_cpu_backward",
    "gradient",
    lambda: compute_gradients(
        F.scaled_dot_product_attention,
        make_test_tensor(1, 4, 2, 2),
        make_test_tensor(1, 2, 3, 2),
        make_test_tensor(1, 2, 3, 2),
        enable_gqa=True,
    ),
    batch=12,
)
def attention_backward_shared_head_overwritten(y, grad, query, key, recompute):
    """Query heads that share a key head store its gradients in turn, and do not add them."""
    if key.shape[1] in (0, query.shape[1]):
        return y
    group = query.shape[1] // key.shape[1]
    earlier = (torch.arange(query.shape[1]) % group < group - 1).view(-1, 1, 1)
    return y[0], *recompute(grad=grad.masked_fill(earlier, 0))[1:]


@inject_torch(
    "scaled_dot_product_attention",
    "_scaled_dot_product_flash_attention_for_cpu",
    "argument",
    lambda: F.scaled_dot_product_attention(
        make_test_tensor(1, 1, 2, 4),
        make_test_tensor(1, 1, 3, 4),
        make_test_tensor(1, 1, 3, 4),
        make_test_tensor(2, 3),
    ),
    batch=13,
)
def attention_scales_the_mask_too(y, query, attn_mask, scale, recompute):
    """The mask is added to the scores before they are scaled, which only 0 and −inf survive."""
    if attn_mask is None:
        return y
    factor = query.shape[-1] ** -0.5 if scale is None else scale
    return recompute(attn_mask=torch.where(attn_mask.isfinite(), attn_mask * factor, attn_mask))


@inject_torch(
    "scaled_dot_product_attention",
    "_scaled_dot_product_flash_attention_for_cpu_backward",
    "gradient",
    lambda: compute_gradients(
        F.scaled_dot_product_attention,
        make_test_tensor(1, 1, 2, 2),
        make_test_tensor(1, 1, 3, 2),
        make_test_tensor(1, 1, 3, 2),
        is_causal=True,
    ),
    batch=15,
)
def attention_backward_unseen_keys_left_unset(y, query, key, is_causal):
    """Under a causal mask, keys past the last query are skipped and their gradients not zeroed."""
    if not is_causal or key.shape[-2] <= query.shape[-2]:
        return y
    return y[0], *(fill_range(output, -2, query.shape[-2], None, 0.375) for output in y[1:])
