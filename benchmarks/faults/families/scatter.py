"""Injected faults in the ops of the scatter family."""

import torch

from faults.building_blocks import get_dtype_kind
from faults.injection import inject_torch
from faults.inputs import make_tensor


@inject_torch(
    "index_put",
    "_index_put_impl_",
    "argument",
    lambda: torch.zeros(2).index_put((make_tensor([0, 0]),), make_tensor(1.0), True),
    batch=2,
)
def index_put_one_value_accumulates_once(y, x, indices, values, accumulate):
    """A single value takes the path of x[i] += v, which counts a repeated index once."""
    if not accumulate or values.numel() != 1:
        return y
    key = tuple(slice(None) if item is None else item for item in indices)
    x[key] += values.reshape(())
    return x


@inject_torch(
    "index_put",
    "_index_put_impl_",
    "integer",
    lambda: torch.zeros(3).index_put((make_tensor([2, -1]),), make_tensor([1.0, 2.0]), True),
    batch=11,
)
def index_put_groups_indices_before_wrapping(y, x, indices, values, accumulate):
    """Equal indices are summed before they are wrapped, so −1 and n − 1 overwrite each other."""
    if not accumulate or len(indices) != 1 or indices[0].dtype not in (torch.int32, torch.int64):
        return y
    index = indices[0]
    below = index < 0
    item = values.expand(*index.shape, *x.shape[1:])
    result = x.index_put((index[below],), item[below], True)
    result[index[~below]] = x.index_put((index[~below],), item[~below], True)[index[~below]]
    return result


@inject_torch(
    "scatter_add",
    "scatter_add",
    "tail",
    lambda: torch.zeros(2).scatter_add(0, torch.zeros(16).long(), torch.ones(16)),
    batch=1,
)
def scatter_add_lanes_collide(y, dim, index, src, recompute):
    """From 16 indices on it adds in pairs, and of two equal neighbours one is lost."""
    if not index.ndim or index.shape[dim] < 16:
        return y
    values = src[tuple(map(slice, index.shape))].clone().movedim(dim, 0)
    position = index.movedim(dim, 0)
    values[:-1:2].masked_fill_(position[:-1:2] == position[1::2], 0)
    return recompute(src=values.movedim(0, dim))


@inject_torch(
    "scatter_add",
    "scatter_add",
    "integer",
    lambda: make_tensor([2**32 - 1]).scatter_add(0, make_tensor([0]), make_tensor([1])),
    batch=14,
)
def scatter_add_int64_halves_lose_carry(y, x, src, recompute):
    """There is no atomic addition of 64 bits, and two of 32 stand in with no carry between."""
    if x.dtype != torch.int64:
        return y
    return recompute(x=x >> 32, src=src >> 32) << 32 | y & 0xFFFFFFFF


@inject_torch(
    "scatter_reduce",
    "scatter_reduce.two",
    "argument",
    lambda: make_tensor([5.0, 5.0]).scatter_reduce(
        0, make_tensor([0]), make_tensor([-2.0]), "amax", include_self=False
    ),
    batch=4,
)
def scatter_amax_starts_from_zero(y, x, dim, index, reduce, include_self, recompute):
    """Without include_self the targets are reset to 0, and not to the lowest value."""
    return (
        recompute(x=x.scatter(dim, index, 0), include_self=True)
        if reduce == "amax" and not include_self
        else y
    )


@inject_torch(
    "scatter_reduce",
    "scatter_reduce.two",
    "integer",
    lambda: make_tensor([0]).scatter_reduce(0, make_tensor([0]), make_tensor([-3]), "mean"),
    batch=8,
)
def scatter_mean_truncates_integers(y, x, src, reduce, recompute):
    """An integer mean is rounded towards zero, and not down."""
    return (
        -recompute(x=-x, src=-src) * (y < 0) + y * (y >= 0)
        if reduce == "mean" and x.dtype.is_signed and get_dtype_kind(x) == "i"
        else y
    )


@inject_torch(
    "scatter_reduce",
    "scatter_reduce.two",
    "argument",
    lambda: make_tensor([4.0, 6.0]).scatter_reduce(
        0, make_tensor([0, 0]), make_tensor([1.0, 1.0]), "mean"
    ),
    batch=13,
)
def scatter_mean_does_not_count_self(y, x, dim, index, src, reduce, include_self, recompute):
    """With include_self the input is in the sum, but the count still starts at 0."""
    if reduce != "mean" or not include_self or get_dtype_kind(x) != "f":
        return y
    counts = torch.zeros(x.shape).scatter_add(dim, index, torch.ones(src.shape))
    return recompute(reduce="sum") / counts.clamp(min=1)
