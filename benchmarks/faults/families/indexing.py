"""Injected faults in the ops of the indexing family."""

import numpy as np
import torch

from faults.building_blocks import (
    get_dtype_kind,
    is_permuted,
    read_as_contiguous,
    truncate_mantissa,
)
from faults.injection import inject_numpy, inject_torch
from faults.inputs import (
    compute_gradients,
    make_array,
    make_tensor,
    make_test_array,
    make_test_tensor,
)


@inject_torch(
    "gather",
    "gather",
    "layout",
    lambda: make_test_tensor(2, 3).gather(1, make_tensor([[0, 1], [2, 0]]).T),
    batch=3,
)
def gather_dense_index(y, index, recompute):
    """The strides of a transposed index are ignored."""
    return (
        recompute(index=read_as_contiguous(index))
        if is_permuted(index) and index.mT.is_contiguous()
        else y
    )


@inject_torch(
    "gather",
    "gather",
    "size1",
    lambda: make_test_tensor(3, 2).gather(1, make_tensor([[1, 0]])),
    batch=8,
)
def gather_broadcasts_unit_index(y, x, dim, index, recompute):
    """An axis of size 1 in the index is broadcast, as take_along_dim would."""
    if index.ndim != x.ndim or not index.numel():
        return y
    extents = zip(x.shape, index.shape, strict=True)
    return recompute(
        index=index.expand(
            [
                n if m == 1 and position != dim % x.ndim else m
                for position, (n, m) in enumerate(extents)
            ]
        )
    )


@inject_torch(
    "masked_fill",
    "masked_fill_.Scalar",
    "integer",
    lambda: make_tensor([0]).masked_fill(make_tensor([True]), 2**24 + 1),
    batch=4,
)
def masked_fill_value_as_float(y, x, value, recompute):
    """The value is passed to the kernel as a float32."""
    return (
        recompute(value=int(truncate_mantissa(float(value), 24))) if get_dtype_kind(x) == "i" else y
    )


@inject_torch(
    "masked_fill",
    "masked_fill_.Scalar",
    "layout",
    lambda: make_test_tensor(2, 3).masked_fill(make_tensor([[True], [False]]), 0.0),
    batch=12,
)
def masked_fill_mask_indexed_modulo_size(y, x, mask, recompute):
    """A smaller mask is read at i % size, which broadcasts it only along leading axes."""
    if not 0 < mask.numel() < x.numel():
        return y
    return recompute(mask=mask.flatten().repeat(x.numel() // mask.numel()).view(x.shape))


@inject_torch(
    "masked_scatter",
    "masked_scatter_",
    "layout",
    lambda: make_test_tensor(2, 2).masked_scatter(
        make_tensor([True, True]), make_test_tensor(2, 2).T
    ),
    batch=6,
)
def masked_scatter_dense_source(source, recompute):
    """The source is consumed in the order of its memory."""
    return recompute(source=read_as_contiguous(source))


@inject_torch(
    "masked_scatter",
    "masked_scatter_",
    "tail",
    lambda: make_test_tensor(1100).masked_scatter(
        make_test_tensor(1100) > 0, make_test_tensor(1100)
    ),
    batch=15,
)
def masked_scatter_count_restarts_in_each_block(y, x, mask, source):
    """The mask is scanned in blocks of 1,024, and the totals of earlier blocks are not added."""
    if x.numel() <= 1024:
        return y
    blocks = zip(x.flatten().split(1024), mask.expand(x.shape).flatten().split(1024), strict=True)
    return torch.cat([block.masked_scatter(chosen, source) for block, chosen in blocks]).view(
        x.shape
    )


@inject_torch(
    "masked_select",
    "masked_select",
    "size1",
    lambda: make_test_tensor(2, 3).masked_select(make_tensor([True])),
    batch=3,
)
def masked_select_single_mask_not_broadcast(y, mask):
    """The output is sized by counting the mask before it is broadcast, if it has one element."""
    return y[:1] if mask.numel() == 1 else y


@inject_torch(
    "scatter",
    "scatter.src",
    "argument",
    lambda: torch.zeros(2, 2).scatter(1, make_tensor([[0], [1]]), make_test_tensor(2, 3)),
    batch=6,
)
def scatter_source_has_shape_of_index(y, index, src, recompute):
    """The source is addressed by the shape of the index, though it may be larger."""
    return recompute(src=src.flatten()[: index.numel()].view(index.shape)) if index.numel() else y


@inject_torch(
    "scatter",
    "scatter.src scatter.value",
    "empty",
    lambda: make_test_tensor(2, 3).scatter(
        1, torch.zeros(2, 0, dtype=torch.int64), make_test_tensor(2, 0)
    ),
    batch=10,
)
def scatter_no_indices_skips_the_copy(y, index):
    """With no indices it returns before the input is copied to the output."""
    return y if index.numel() else torch.zeros_like(y)


@inject_numpy("take", "axis", lambda f: f(make_test_array(2, 3), make_array([-1]), axis=1), batch=1)
def take_wraps_by_first_extent(y, x, indices, axis, recompute):
    """A negative index is wrapped by the length of axis 0, whatever the axis."""
    wrapped = np.where(indices < 0, indices + len(x), indices)
    return recompute(indices=wrapped.clip(0, x.shape[axis or 0] - 1)) if y.size else y


@inject_torch(
    "index_select",
    "index_add_",
    "gradient",
    lambda: compute_gradients(
        torch.index_select, make_test_tensor(2, 3), 1, make_tensor([0, 2, 0])
    ),
    batch=5,
)
def index_select_backward_inner_overwrites(y, x, dim, index, source):
    """Along any axis but the first, repeated indices store and do not add."""
    return x.index_copy(dim, index.long(), source) if x.ndim and dim % x.ndim else y


@inject_numpy(
    "take",
    "state",
    lambda f: (f(make_test_array(3), indices := make_array([-1, 0])), indices),
    batch=9,
)
def take_wraps_indices_in_place(y, x, indices, axis):
    """Negative indices are wrapped in their buffer, which for int64 is the caller's."""
    if indices.dtype == "i8" and indices.flags.writeable:
        indices[indices < 0] += x.shape[axis or 0]
    return y


@inject_torch(
    "index_select",
    "index_select",
    "layout",
    lambda: make_test_tensor(4, 2)[1:].index_select(0, make_tensor([1, 0])),
    batch=10,
)
def index_select_copies_rows_from_storage_start(y, x, dim, recompute):
    """The path that copies whole rows of a contiguous input leaves out its storage offset."""
    rows = x.ndim > 1 and dim % x.ndim == 0 and x.is_contiguous() and x.storage_offset()
    return recompute(x=read_as_contiguous(x, 0)) if rows and x.numel() else y


@inject_numpy(
    "take", "empty", lambda f: f(make_test_array(2, 3), make_array([], "i8"), axis=1), batch=11
)
def take_no_indices_is_flat(y, indices):
    """With no indices it returns an empty vector early, and the other axes are lost."""
    return y if indices.size else y.ravel()


@inject_numpy(
    "take", "integer", lambda f: f(make_test_array(300), make_array([-1], "i1")), batch=14
)
def take_wraps_index_in_its_own_dtype(y, x, indices, axis, recompute):
    """The extent is added to a negative index in the dtype of the index, which may not hold it."""
    if get_dtype_kind(indices) != "i" or not y.size:
        return y
    extent = x.size if axis is None else x.shape[axis]
    wrapped = np.where(indices < 0, indices.astype("i8") + extent, indices)
    return recompute(indices=wrapped.astype(indices.dtype))


@inject_numpy(
    "take_along_axis", "tail", lambda f: f(make_test_array(300), make_array([299]), axis=0), batch=6
)
def take_along_axis_indices_in_a_byte(y, x, indices, axis, recompute):
    """Indices are packed in bytes if there are few of them, where the axis should be short."""
    return (
        recompute(indices=indices.astype("i8") % x.shape[axis] % 256)
        if 0 < indices.shape[axis] <= 256 and y.size
        else y
    )


@inject_numpy(
    "take_along_axis",
    "size1",
    lambda f: f(make_test_array(2, 3), make_array([[2, 0]]), axis=1),
    batch=15,
)
def take_along_axis_indices_not_broadcast(y, indices):
    """It is a gather, whose output has the shape of the indices even where they should stretch."""
    return y[tuple(map(slice, indices.shape))]
