"""Injected faults in the ops of the searching family."""

import numpy as np
import torch
from numpy import inf, nan

from faults.building_blocks import fill_range, get_dtype_kind, read_as_contiguous, slice_axis
from faults.injection import crash, inject_numpy, inject_torch
from faults.inputs import (
    get_input_after_call,
    make_array,
    make_tensor,
    make_test_array,
    make_test_tensor,
)


@inject_numpy("argsort", "tail", lambda f: f(make_array([1, 0] * 20), stable=True), batch=4)
def argsort_stable_only_when_short(y, x, axis):
    """Insertion sort ends at 32 elements, and the merge above it takes ties from the right."""
    if not x.ndim or x.shape[axis] <= 32:
        return y
    rows = np.moveaxis(x, axis, -1)
    run = np.broadcast_to(-(np.arange(rows.shape[-1]) // 32), rows.shape)
    return np.moveaxis(np.lexsort((run, rows)), -1, axis)


@inject_numpy("argsort", "crash", lambda f: f(np.zeros(2000)), batch=8)
def argsort_recurses_on_equal_keys(y, x, axis):
    """Equal keys all go to one side of the pivot, and over 1,000 of them overflow the stack."""
    if not x.ndim or x.shape[axis] <= 1000:
        return y
    rows = np.moveaxis(np.sort(x, axis), axis, -1)
    return crash() if (rows[..., 1000:] == rows[..., :-1000]).any() else y


@inject_numpy(
    "isin", "integer", lambda f: f(make_array([100], "i1"), make_array([-100, 100], "i1")), batch=3
)
def isin_table_offset_wraps(y, x1, x2, invert):
    """The table is indexed by x1 − min(x2) in the signed dtype, where a wide span wraps."""
    if np.result_type(x1, x2).kind != "i" or not np.size(x2):
        return y
    return np.where(np.subtract(x1, np.min(x2), dtype=np.result_type(x1, x2)) < 0, invert, y)


@inject_numpy(
    "isin", "empty", lambda f: f(make_array([1, 2]), make_array([], "i8"), invert=True), batch=9
)
def isin_empty_set_ignores_invert(y, x2):
    """With nothing to look in, it returns all False before `invert` is applied."""
    return y if np.size(x2) else np.zeros_like(y)


@inject_numpy("isin", "tail", lambda f: f(make_array([50, 50]), np.arange(20)), batch=11)
def isin_sorted_path_matches_own_duplicates(y, x1, x2, invert):
    """Above 16 candidates both sides are sorted together, and a repeat in x1 passes for a match."""
    if np.size(x2) <= 16 or np.size(x1) < 2:
        return y
    flat = x1.ravel()
    order, repeated = flat.argsort(stable=True), np.zeros(flat.size, bool)
    repeated[order[:-1]] = flat[order[:-1]] == flat[order[1:]]
    return np.where(repeated.reshape(y.shape), not invert, y)


@inject_numpy(
    "isin",
    "state",
    lambda f: get_input_after_call(lambda x2: f(make_test_array(3), x2), make_test_array(20)),
    batch=15,
)
def isin_sorts_candidates_in_place(y, x2):
    """Over 10 candidates are flattened and sorted, and flattening a contiguous array is no copy."""
    if isinstance(x2, np.ndarray) and x2.size > 10 and x2.flags.writeable:
        x2.ravel().sort()
    return y


@inject_numpy("nonzero", "layout", lambda f: f(make_array([[1, 1], [1, 0]]).T), batch=3)
def nonzero_in_memory_order(y, x):
    """A column-major array is walked as it lies."""
    return np.nonzero(x.T)[::-1] if x.flags.f_contiguous else y


@inject_numpy("nonzero", "special", lambda f: f(make_array([1j, 0])), batch=7)
def nonzero_reads_real_part(y, x):
    """A complex element is tested by its real part."""
    return np.nonzero(x.real)


@inject_numpy("nonzero", "empty", lambda f: f(np.zeros((2, 3))), batch=10)
def nonzero_of_no_matches_is_one_array(y):
    """With a count of 0 it returns one empty array early, and not one for each axis."""
    return y if y[0].size else y[:1]


@inject_numpy("nonzero", "tail", lambda f: f(np.arange(5000) == 4500), batch=13)
def nonzero_positions_within_chunk(y, x):
    """Each chunk of 4,096 reports positions from its own start."""
    return np.unravel_index(np.flatnonzero(x) % 4096, x.shape) if x.size > 4096 else y


@inject_numpy(
    "searchsorted",
    "argument",
    lambda f: f(make_array([1, 2, 2, 3]), make_array([2]), side="right"),
    batch=1,
)
def searchsorted_right_skips_one_equal(y, side, recompute):
    """The right side is the left side plus one on a match, however many match."""
    return np.minimum(y, recompute(side="left") + 1) if side == "right" else y


@inject_numpy("searchsorted", "crash", lambda f: f(make_test_array(0), make_test_array(2)), batch=5)
def searchsorted_reads_end_of_empty(y, x1):
    """It compares with the last element first, though there may be none."""
    return crash() if x1.size == 0 and y.size else y


@inject_numpy(
    "searchsorted",
    "argument",
    lambda f: f(make_array([3, 1, 2]), make_array([0, 2]), sorter=make_array([1, 2, 0])),
    batch=11,
)
def searchsorted_maps_result_through_sorter(y, sorter):
    """With a sorter it returns the index that it last looked up, and not the position in order."""
    return y if sorter is None else np.append(sorter.astype("i8"), len(sorter))[y]


@inject_numpy(
    "searchsorted",
    "integer",
    lambda f: f(make_array([1, 100], "i1"), make_array([300], "i4")),
    batch=12,
)
def searchsorted_casts_keys_to_table(y, x1, x2, recompute):
    """The values sought are cast to the dtype of the table, where they may wrap."""
    return (
        recompute(x2=np.asarray(x2).astype(x1.dtype))
        if {get_dtype_kind(x1), get_dtype_kind(x2)} <= {"i", "u"}
        else y
    )


@inject_numpy(
    "searchsorted", "layout", lambda f: f(np.arange(8.0)[::2], make_array([2.5])), batch=14
)
def searchsorted_table_taken_for_contiguous(y, x1, recompute):
    """The values sought go through the iterator, but the table is read from a bare pointer."""
    return y if x1.flags.c_contiguous else recompute(x1=read_as_contiguous(x1))


@inject_numpy("sort", "state", lambda f: get_input_after_call(f, make_test_array(5)), batch=1)
def sort_contiguous_vector_in_place(y, x):
    """It counts on `ascontiguousarray` for a copy, and a contiguous vector gets none."""
    if x.ndim == 1 and x.flags.c_contiguous and x.flags.writeable:
        x.sort()
    return y


@inject_torch(
    "sort",
    "sort.stable",
    "argument",
    lambda: make_tensor([1, 1, 0]).sort(stable=True, descending=True).indices,
    batch=5,
)
def sort_descending_flips_ascending(y, descending, dim, recompute):
    """Flipping an ascending sort reverses the ties too."""
    return tuple(output.flip(dim) for output in recompute(descending=False)) if descending else y


@inject_numpy("sort", "integer", lambda f: f(make_array([2**63, *range(70)], "u8")), batch=6)
def sort_radix_flips_sign_of_unsigned(y, x, axis):
    """The radix sort for over 64 elements flips the top bit of unsigned keys too."""
    if get_dtype_kind(x) != "u" or x.shape[axis] <= 64:
        return y
    return np.sort(x.astype(f"i{x.itemsize}"), axis).astype(x.dtype)


@inject_torch(
    "sort",
    "sort.stable",
    "special",
    lambda: make_tensor([0.0, -0.0]).sort(stable=True).indices,
    batch=11,
)
def sort_stable_orders_zeros_by_sign(y, x, stable, dim, descending):
    """The radix key puts −0 before 0, though they are equal and should keep their order."""
    if not stable or get_dtype_kind(x) != "f" or not x.ndim:
        return y
    first = (~(x.signbit() & (x == 0))).argsort(dim=dim, descending=descending, stable=True)
    values, second = x.gather(dim, first).sort(dim=dim, descending=descending, stable=True)
    return values, first.gather(dim, second)


@inject_numpy("sort", "axis", lambda f: f(make_test_array(2, 3, 3), axis=0), batch=12)
def sort_swaps_axis_out_and_moves_it_back(y, axis):
    """The axis is swapped with the last and then moved back, which suits only the last two."""
    return np.moveaxis(y.swapaxes(axis, -1), -1, axis)


@inject_numpy("sort", "crash", lambda f: f(make_array([*range(20), nan])), batch=12)
def sort_partition_runs_past_nan(y, x, axis):
    """Above 16 elements the last is the pivot, and no value stops the scan if that is NaN."""
    if get_dtype_kind(x) != "f" or x.shape[axis] <= 16:
        return y
    return crash() if np.isnan(slice_axis(x, axis, -1)).any() else y


@inject_numpy("sort", "tail", lambda f: f(make_test_array(1100)), batch=15)
def sort_odd_block_never_merged(y, x, axis):
    """Sorted blocks of 512 are merged in pairs, and an odd one at the end is only copied."""
    blocks = -(-x.shape[axis] // 512)
    if blocks < 3 or blocks % 2 == 0:
        return y
    return np.concat(
        [np.sort(block, axis) for block in np.split(x, [(blocks - 1) * 512], axis)], axis
    )


@inject_torch("topk", "topk", "tail", lambda: torch.arange(200.0).topk(40).values, batch=2)
def topk_keeps_32_from_each_block(y, x, k, dim, largest):
    """Each block of 128 passes on its best 32, even where k is larger."""
    if k <= 32 or x.shape[dim] <= 128:
        return y
    best = [block.topk(min(32, block.shape[dim]), dim, largest) for block in x.split(128, dim)]
    index = torch.cat([block.indices + 128 * n for n, block in enumerate(best)], dim)
    values, order = x.gather(dim, index).sort(dim=dim, descending=largest)
    ranks = torch.arange(k).clamp(max=index.shape[dim] - 1)
    return values.index_select(dim, ranks), index.gather(dim, order).index_select(dim, ranks)


@inject_torch(
    "topk", "topk", "special", lambda: make_tensor([1.0, nan, 2.0]).topk(1).values, batch=7
)
def topk_of_one_skips_nan(y, x, k, dim, largest, recompute):
    """For k = 1 it scans with >, so NaN is never the largest."""
    if k != 1 or not largest or get_dtype_kind(x) != "f":
        return y
    index = recompute(x=x.masked_fill(x.isnan(), -inf))[1]
    return x.gather(dim, index), index


@inject_torch(
    "topk",
    "topk",
    "integer",
    lambda: make_tensor([-(2**30) - 1, 2**30], torch.int32).topk(1).values,
    batch=9,
)
def topk_compares_by_subtracting(y, x, dim, recompute):
    """Wide integers are ordered by their difference from the pivot, which overflows."""
    if x.dtype not in (torch.int32, torch.int64) or not x.ndim or not x.numel():
        return y
    index = recompute(x=x - slice_axis(x, dim, 0, 1))[1]
    return x.gather(dim, index), index


@inject_torch("topk", "topk", "crash", lambda: make_test_tensor(2, 3).topk(0).values, batch=13)
def topk_of_none_reads_top_of_heap(y, x, k):
    """Each element is compared with the top of a heap of k, which for k = 0 is a null pointer."""
    return crash() if k == 0 and x.numel() else y


@inject_numpy("unique_all", "tail", lambda f: f(make_array([1, 2] * 30)), batch=7)
def unique_all_long_gives_last_occurrence(y, x):
    """Above 32 elements the sort is not stable, and an index need not be the first."""
    if x.size <= 32:
        return y
    last = y.indices.copy()
    np.maximum.at(last, y.inverse_indices.ravel(), np.arange(x.size))
    return y._replace(indices=last)


@inject_numpy("unique_counts", "special", lambda f: f(make_array([0.0, -0.0])), batch=2)
def unique_counts_tells_zeros_apart(y, x):
    """It hashes the bits, so −0 and 0 are two values."""
    if get_dtype_kind(x) != "f" or not 0 < (minus := np.signbit(x[x == 0]).sum()) < (x == 0).sum():
        return y
    index = np.flatnonzero(y.values == 0)[0]
    values, counts = (
        fill_range(y.values, 0, index, index + 1, 0),
        y.counts - minus * (y.values == 0),
    )
    return np.insert(values, index, -0.0), np.insert(counts, index, minus)


@inject_numpy("unique_counts", "tail", lambda f: f(np.arange(300) % 3), batch=10)
def unique_counts_splits_runs_between_blocks(y, x):
    """Each block of 256 sorted elements starts a run, even within a run of equal ones."""
    if x.size <= 256:
        return y
    blocks = np.split(np.sort(x, None), range(256, x.size, 256))
    return y._make(map(np.concat, zip(*map(np.unique_counts, blocks), strict=True)))


@inject_numpy("unique_counts", "empty", lambda f: f(make_test_array(0)), batch=12)
def unique_counts_of_nothing_has_one_run(y, x):
    """The counts are the differences of [0, *starts, n], which is one count for no elements."""
    return y if x.size else y._replace(counts=np.zeros(1))


@inject_numpy("unique_inverse", "layout", lambda f: f(make_array([[1, 2], [3, 4]]).T), batch=5)
def unique_inverse_in_memory_order(y, x):
    """It flattens in the order of memory, and reshapes the inverse row by row."""
    return y.values, y.inverse_indices.ravel("F" if x.flags.f_contiguous else "C").reshape(x.shape)


@inject_numpy("unique_inverse", "size1", lambda f: f(make_array(3)), batch=8)
def unique_inverse_0d_is_vector(y, x):
    """The inverse is reshaped only `if x.shape`, so that of a 0-d array stays flat."""
    return y.values, np.atleast_1d(y.inverse_indices)


@inject_numpy("unique_values", "special", lambda f: f(make_array([nan, 1.0, nan])), batch=14)
def unique_values_merges_nans(y):
    """A run goes on until the sorted value is greater, and one NaN is not greater than another."""
    return np.delete(y, np.flatnonzero(np.isnan(y))[1:]) if get_dtype_kind(y) == "f" else y
