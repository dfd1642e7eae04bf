"""Injected faults in the ops of the reduction family."""

import math

import numpy as np
import torch
from numpy import inf, nan

from faults.building_blocks import (
    HALF_DTYPES,
    accumulate_in_half,
    fill_range,
    get_dtype_kind,
    get_slice_length,
    normalize_axes,
    slice_axis,
)
from faults.injection import InjectedError, inject_numpy, inject_torch
from faults.inputs import (
    get_input_after_call,
    make_array,
    make_tensor,
    make_test_array,
    make_test_tensor,
)


@inject_numpy("all", "empty", lambda f: f(np.ones((2, 0), bool), axis=1), batch=2)
def all_of_empty_slices_is_false(y, x, axis):
    """Along an axis the output starts as zeros, and no element comes to set it."""
    return np.zeros_like(y) if axis is not None and x.size == 0 else y


@inject_torch("amax", "amax", "integer", lambda: make_tensor([2**53 + 1, 0]).amax(), batch=7)
def amax_int64_through_double(y, x):
    """The accumulator for every 64-bit dtype is a double."""
    return torch.where(y.abs() < 2**62, y.double().long(), y) if x.dtype == torch.int64 else y


@inject_numpy("any", "axis", lambda f: f(make_array([True, False]), axis=()), batch=4)
def any_empty_tuple_reduces_all(y, axis, recompute):
    """`if not axis` takes an empty tuple for None."""
    return recompute(axis=None) if axis == () else y


@inject_numpy("any", "tail", lambda f: f(np.arange(70) == 69), batch=8)
def any_ignores_last_partial_word(y, x, axis, recompute):
    """Along the last axis it tests 64 at a time, and forgets the rest after them."""
    if not x.ndim or normalize_axes(x, axis) != (x.ndim - 1,) or x.shape[-1] < 64:
        return y
    return recompute(x=x[..., : x.shape[-1] // 64 * 64])


@inject_numpy("argmax", "axis", lambda f: f(make_test_array(2, 3), keepdims=True), batch=1)
def argmax_flat_forgets_rank(y, axis, keepdims):
    """Without an axis it flattens first, so keepdims keeps just one."""
    return y.reshape(1) if axis is None and keepdims and y.ndim > 1 else y


@inject_numpy("argmax", "special", lambda f: f(make_array([-3.0, -1.0]) * 1e300), batch=5)
def argmax_starts_from_float32_lowest(y, x, axis, keepdims):
    """The best so far starts at −FLT_MAX in float64 too, and nothing below beats it."""
    return (
        np.where(x.max(axis, keepdims=keepdims) < np.finfo("f4").min, 0, y)
        if get_dtype_kind(x) == "f"
        else y
    )


@inject_numpy("argmax", "size1", lambda f: f(make_test_array(3, 1), axis=1), batch=10)
def argmax_unit_axis_is_always_kept(y, x, axis):
    """Along an axis of size 1 it returns zeros like the input, whatever keepdims is."""
    return np.zeros(x.shape) if axis is not None and x.ndim and x.shape[axis] == 1 else y


@inject_numpy("argmax", "tail", lambda f: f(np.eye(1, 300, 280, "i1")[0]), batch=12)
def argmax_lane_index_as_narrow_as_values(y, x):
    """Each lane keeps its index in an integer as wide as the values, where it wraps."""
    return y % 256**x.itemsize if x.itemsize <= 2 and get_dtype_kind(x) in "iu" else y


@inject_numpy("argmin", "tail", lambda f: f(make_array([1] * 5 + [0] + [1] * 130 + [0])), batch=2)
def argmin_tie_goes_to_last_block(y, x, axis):
    """Blocks of 128 are merged with <=, so a later block wins a tie."""
    rows = x.ravel() if axis is None else np.moveaxis(x, axis, -1)
    is_minimum, index = rows == rows.min(-1, keepdims=True), np.arange(rows.shape[-1])
    found = np.where(is_minimum, index // 128 * 256 - index % 128, -256).argmax(-1)
    return np.where(is_minimum.any(-1), found, y.reshape(found.shape)).reshape(y.shape)


@inject_numpy("argmin", "layout", lambda f: f(make_array([1, 0, 0, 2])[::-1]), batch=10)
def argmin_reversed_breaks_ties_in_memory_order(y, x, axis, recompute):
    """A negative stride is walked forwards and the index mirrored, so the last of a tie wins."""
    along = 0 if x.ndim == 1 else axis
    if along is None or not x.ndim or x.strides[along] >= 0:
        return y
    return x.shape[along] - 1 - recompute(x=np.flip(x, along))


@inject_numpy("argmin", "axis", lambda f: f(make_test_array(2, 3, 4), axis=1), batch=13)
def argmin_middle_axis_keeps_batch_offset(y, x, axis):
    """For a middle axis the index is offset // stride, without the modulo by the extent."""
    if axis is None or x.ndim < 3 or axis % x.ndim in (0, x.ndim - 1) or not y.size:
        return y
    rows = y.reshape(np.prod(x.shape[:axis]), -1)
    return (rows + x.shape[axis] * np.arange(len(rows))[:, None]).reshape(y.shape)


@inject_numpy("count_nonzero", "tail", lambda f: f(np.ones(300, bool)), batch=3)
def count_nonzero_bool_in_bytes(y, x):
    """Booleans are added up in a byte."""
    return y % 256 if get_dtype_kind(x) == "b" else y


@inject_numpy("count_nonzero", "axis", lambda f: f(make_test_array(2, 3, 4), axis=(0, 2)), batch=15)
def count_nonzero_axes_counted_in_turn(y, x, axis):
    """Axes that are not neighbours take one pass each, and later passes count the counts."""
    axes = sorted(normalize_axes(x, axis))
    if len(axes) < 2 or axes[-1] - axes[0] < len(axes):
        return y
    for dimension in reversed(axes):
        x = np.count_nonzero(x, dimension, keepdims=True)
    return x.reshape(y.shape)


@inject_numpy("linalg.vector_norm", "special", lambda f: f(make_array([inf, 1.0])), batch=4)
def vector_norm_scales_by_infinity(y, x, axis, keepdims, ord):
    """The 2-norm divides by the largest magnitude, even an infinite one."""
    return np.where(np.isinf(x).any(axis, keepdims=keepdims), nan, y) if ord == 2 else y


@inject_numpy(
    "linalg.vector_norm", "axis", lambda f: f(make_test_array(2, 3), axis=(0, 1), ord=1), batch=8
)
def vector_norm_two_axes_is_matrix_norm(y, x, axis, keepdims, ord):
    """It passes a pair of axes on to `norm`, which then takes a norm of matrices."""
    paired = isinstance(axis, tuple) and len(axis) == 2 and abs(ord) in (1, inf) and x.size
    return np.linalg.norm(x, ord, axis, keepdims) if paired else y


@inject_numpy("linalg.vector_norm", "dtype", lambda f: f(make_test_array(3), ord=0), batch=10)
def vector_norm_of_order_zero_is_integer(y, ord):
    """The order 0 returns what count_nonzero gives."""
    return y.astype("i8") if ord == 0 else y


@inject_numpy("linalg.vector_norm", "empty", lambda f: f(make_test_array(2, 0), axis=1), batch=13)
def vector_norm_scales_by_maximum_of_nothing(y, x, axis, ord):
    """The 2-norm first takes the largest magnitude to scale by, and an empty slice has none."""
    if ord == 2 and get_slice_length(x, axis) == 0:
        raise InjectedError("zero-size array has no maximum")
    return y


@inject_numpy("linalg.vector_norm", "argument", lambda f: f(make_test_array(4), ord=-inf), batch=15)
def vector_norm_any_infinite_order_is_maximum(y, ord, recompute):
    """The order is tested by isinf, so −inf takes the largest magnitude too."""
    return recompute(ord=inf) if ord == -inf else y


@inject_torch(
    "logsumexp", "logsumexp", "empty", lambda: make_test_tensor(2, 0).logsumexp(1), batch=1
)
def logsumexp_of_nothing_is_zero(y, x):
    """An empty slice gets the identity of the sum, without its logarithm."""
    return torch.zeros_like(y) if x.numel() == 0 else y


@inject_torch(
    "logsumexp", "logsumexp", "special", lambda: make_tensor([inf, 1.0]).logsumexp(0), batch=12
)
def logsumexp_guards_only_negative_infinity(y):
    """A maximum of −inf is replaced before it is subtracted, but one of +inf is not."""
    return y.masked_fill(y == inf, nan)


@inject_numpy("max", "special", lambda f: f(make_array([[1.0, 2.0], [nan, 0.0]]), axis=0), batch=3)
def max_outer_axis_drops_nan(y, x, axis, keepdims):
    """The kernel for an outer axis compares with >, and the one for the last is correct."""
    outer = isinstance(axis, int) and x.ndim and axis % x.ndim < x.ndim - 1
    return np.fmax.reduce(x, axis, keepdims=keepdims) if outer else y


@inject_numpy("max", "axis", lambda f: f(make_test_array(2, 3, 4), axis=(-2, -1)), batch=11)
def max_sorts_axes_before_wrapping(y, x, axis, keepdims):
    """Axes are removed from the highest down, which renumbers the negative ones still to come."""
    if keepdims or not isinstance(axis, tuple) or not x.size:
        return y
    for dimension in sorted(axis, reverse=True):
        x = x.max(dimension % x.ndim)
    return x


@inject_numpy("max", "integer", lambda f: f(make_array([-128, -128], "i1")), batch=13)
def max_starts_from_negated_highest(y):
    """The maximum starts at −MAX, which is one above the lowest signed integer."""
    return np.maximum(y, -np.iinfo(y.dtype).max) if get_dtype_kind(y) == "i" else y


@inject_numpy("mean", "axis", lambda f: f(make_test_array(2, 3, 4), axis=(0, 2)), batch=2)
def mean_counts_axes_between(y, x, axis):
    """The count runs from the first reduced axis to the last, over any kept between."""
    axes = normalize_axes(x, axis)
    return (
        y * (get_slice_length(x, axis) / math.prod(x.shape[min(axes) : max(axes) + 1]))
        if axes and x.size
        else y
    )


@inject_numpy("mean", "precision", lambda f: f(make_array([0.1, 0.2j, 3])), batch=5)
def mean_complex128_scales_in_single(y, x, axis):
    """The factor 1 / n is a float32 for either complex dtype."""
    n = get_slice_length(x, axis)
    return (
        y * (n * float(np.float32(1 / n))) if x.dtype == "c16" and n and np.isfinite(y).all() else y
    )


@inject_numpy("mean", "empty", lambda f: f(make_test_array(0, 2), axis=0, keepdims=True), batch=8)
def mean_empty_keepdims_keeps_zero_extent(y, x, keepdims):
    """A kept axis has min(extent, 1) elements, which is none for an empty one."""
    return np.empty(tuple(map(min, x.shape, y.shape))) if keepdims and x.size == 0 else y


@inject_numpy("mean", "tail", lambda f: f(np.arange(1100.0)), batch=11)
def mean_averages_block_means(y, x, axis):
    """The means of blocks of 1,024 are averaged, as though the last block were full."""
    n, axes = get_slice_length(x, axis), normalize_axes(x, axis)
    if n <= 1024 or n % 1024 == 0 or not x.size:
        return y
    rows = np.moveaxis(x, axes, range(len(axes))).reshape(n, -1)
    means = [block.mean(0) for block in np.split(rows, range(1024, n, 1024))]
    return np.mean(means, 0).reshape(y.shape)


@inject_torch(
    "mean", "mean.dim", "axis", lambda: make_test_tensor(2, 1, 3).mean((0, 1), True), batch=13
)
def mean_keepdim_forgets_unit_axes(y, x, dim, keepdim):
    """Axes of size 1 are dropped before the reduction, and keepdim does not put them back."""
    if not keepdim or not dim or len(dim) < 2:
        return y
    return y.squeeze([dimension for dimension in normalize_axes(x, dim) if x.shape[dimension] == 1])


@inject_torch("median", "median.dim", "tail", lambda: torch.arange(100.0).median(0).values, batch=4)
def median_long_takes_upper_middle(y, x, dim, keepdim):
    """Above 64 elements it selects rank n // 2, and not (n − 1) // 2."""
    if not x.ndim or x.shape[dim] <= 64 or x.isnan().any():
        return y
    return tuple(x.kthvalue(x.shape[dim] // 2 + 1, dim, keepdim))


@inject_torch(
    "median",
    "median.dim",
    "special",
    lambda: make_tensor([[1.0, nan, 2.0]]).median(1).values,
    batch=9,
)
def median_checks_only_first_for_nan(y, x, dim):
    """Only the first element of a slice is tested for NaN, and any other sorts to the end."""
    if get_dtype_kind(x) != "f" or not x.ndim or not x.numel():
        return y
    middle = (x.shape[dim] - 1) // 2
    index = slice_axis(x.argsort(dim=dim, stable=True), dim, middle, middle + 1)
    index = index.masked_fill(slice_axis(x, dim, 0, 1).isnan(), 0)
    missed = y[0].isnan()
    found = x.gather(dim, index).reshape(missed.shape), index.reshape(missed.shape)
    return tuple(torch.where(missed, *pair) for pair in zip(found, y, strict=True))


@inject_numpy("min", "empty", lambda f: f(make_test_array(0, 3), axis=1), batch=5)
def min_refuses_empty_kept_axis(y, x):
    """It refuses any input without elements, though only an empty slice has no minimum."""
    if x.size == 0:
        raise InjectedError("zero-size array has no minimum")
    return y


@inject_numpy("min", "tail", lambda f: f(np.arange(1, 71)), batch=14)
def min_of_integers_masked_load_gives_zero(y, x, axis):
    """After the vectors of 64, a masked load fills integer lanes with 0, and they take part."""
    if get_dtype_kind(x) not in "iu" or not x.ndim or normalize_axes(x, axis) != (x.ndim - 1,):
        return y
    return np.minimum(y, 0) if x.shape[-1] > 64 and x.shape[-1] % 64 else y


@inject_torch(
    "nanmedian",
    "nanmedian.dim",
    "special",
    lambda: make_tensor([1.0, 2.0, nan]).nanmedian(0).values,
    batch=13,
)
def nanmedian_rank_counts_nan(y, x, dim):
    """NaN is sorted to the end, but the middle is still that of the whole slice."""
    if not x.ndim or not x.numel() or not x.isnan().any():
        return y
    ranks = ((~x.isnan()).sum(dim, True) - 1).clamp(0, (x.shape[dim] - 1) // 2)
    return tuple(item.gather(dim, ranks).reshape(y[0].shape) for item in x.sort(dim))


@inject_torch("nansum", "nansum", "special", lambda: make_tensor([inf, nan]).nansum(), batch=8)
def nansum_clamps_infinities(y, x, recompute):
    """NaN is removed by nan_to_num, which also replaces the infinities."""
    return recompute(x=x.nan_to_num()) if get_dtype_kind(x) == "f" else y


@inject_torch(
    "nansum",
    "nansum",
    "dtype",
    lambda: make_tensor([1, 2], torch.int32).nansum(dtype=torch.float32),
    batch=15,
)
def nansum_of_integers_drops_dtype(y, x, dtype, recompute):
    """Integers have no NaN and are passed on to the plain sum, without the dtype."""
    return recompute(dtype=None) if get_dtype_kind(x) in "ib" and dtype is not None else y


@inject_numpy("prod", "dtype", lambda f: f(make_array([2, 3], "u1")), batch=1)
def prod_widens_unsigned_to_signed(y, x, dtype):
    """Narrow unsigned integers become the default integer, and not its unsigned twin."""
    return y.astype("i8") if dtype is None and get_dtype_kind(x) == "u" and x.itemsize < 8 else y


@inject_numpy(
    "prod", "axis", lambda f: f(make_test_array(2, 3, 4), axis=(1, 0), keepdims=True), batch=6
)
def prod_keepdims_in_order_given(y, x, axis, keepdims, recompute):
    """The kept axes are put back in the order of the tuple, which need not be sorted."""
    if not (keepdims and isinstance(axis, tuple)):
        return y
    shape = list(recompute(keepdims=False).shape)
    for dimension in normalize_axes(x, axis):
        shape.insert(dimension, 1)
    return y.reshape(shape)


@inject_numpy("prod", "special", lambda f: f(make_array([0.0, inf])), batch=10)
def prod_stops_at_zero(y, x, axis, keepdims):
    """Any zero settles the product, though an infinity or a NaN is among the factors."""
    if get_dtype_kind(y) != "f":
        return y
    return np.where(np.isnan(y) & (x == 0).any(axis, keepdims=keepdims), 0, y)


@inject_torch("prod", "prod.dim_int", "empty", lambda: make_test_tensor(2, 0).prod(1), batch=12)
def prod_of_empty_slices_is_zero(y, x):
    """An empty input has its output cleared, as for the sum that the kernel was copied from."""
    return y if x.numel() else torch.zeros_like(y)


@inject_numpy("std", "size1", lambda f: f(make_array([[nan], [1.0]]), axis=1), batch=3)
def std_of_one_element_is_zero(y, x, axis, correction):
    """A slice of one element is given 0 unread, though it is NaN or infinite."""
    return np.zeros_like(y) if get_slice_length(x, axis) == 1 and correction == 0 else y


@inject_numpy(
    "std", "state", lambda f: get_input_after_call(f, make_test_array(2, 3), axis=1), batch=8
)
def std_centres_float64_in_place(y, x, axis):
    """Converting to float64 is counted on for a copy, which is then centred in place."""
    if x.dtype == "f8" and axis is not None and x.flags.writeable and x.size:
        x -= x.mean(axis, keepdims=True)
    return y


@inject_numpy("sum", "empty", lambda f: f(make_test_array(0, 2, 3), axis=(1, 2)), batch=1)
def sum_tuple_drops_empty_kept_axis(y, x, axis):
    """The path for several axes returns a lone 0 for any input without elements."""
    return 0 if isinstance(axis, tuple) and len(axis) > 1 and y.size == 0 else y


@inject_torch(
    "sum",
    "sum.dim_IntList",
    "precision",
    lambda: torch.ones(600, 2, dtype=torch.bfloat16).sum(0),
    batch=2,
)
def sum_outer_axis_in_half(y, x, dim):
    """Along an outer axis, rows are added straight into the half-precision output."""
    outer = dim and len(dim) == 1 and x.ndim > 1 and dim[0] % x.ndim < x.ndim - 1
    if outer and x.dtype == y.dtype and x.dtype in HALF_DTYPES and x.numel():
        return accumulate_in_half(x, dim[0]).select(dim[0], -1).reshape(y.shape)
    return y


@inject_numpy(
    "sum", "layout", lambda f: f(np.broadcast_to(make_test_array(3), (4, 3)), axis=0), batch=4
)
def sum_skips_broadcast_axis(y, x, axis, recompute):
    """The loop runs until the pointer reaches the end, which is at once for a stride of 0."""
    skipped = isinstance(axis, int) and x.size and x.ndim and x.strides[axis] == 0
    return recompute(x=slice_axis(x, axis, 0, 1)) if skipped else y


@inject_numpy("sum", "tail", lambda f: f(np.ones(4099)), batch=5)
def sum_split_loses_remainder(y, x, axis, recompute):
    """A full sum of over 4,096 elements gives n // 4 to each of four threads."""
    if x.size <= 4096 or get_slice_length(x, axis) != x.size:
        return y
    return recompute(x=fill_range(x.ravel(), 0, x.size // 4 * 4, None, 0).reshape(x.shape))


@inject_numpy("sum", "dtype", lambda f: f(make_array([2**24, 1], "f4"), dtype=np.float64), batch=8)
def sum_casts_after_adding(y, x, dtype, recompute):
    """A wider floating dtype is applied to the result, and not to the terms."""
    return (
        recompute(dtype=None).astype(dtype)
        if dtype is not None and get_dtype_kind(x) == get_dtype_kind(y) == "f"
        else y
    )


@inject_numpy("sum", "dtype", lambda f: f(make_array([[1], [2]], "i1"), axis=1), batch=11)
def sum_over_unit_axes_keeps_dtype(y, x, axis, dtype):
    """With one term in each slice it returns a reshaped copy, and the integers are not widened."""
    return (
        y.astype(x.dtype)
        if dtype is None and get_dtype_kind(x) in "iu" and get_slice_length(x, axis) == 1
        else y
    )


@inject_numpy("sum", "integer", lambda f: f(make_array([2**31, 1], "u4")), batch=13)
def sum_uint32_extends_the_sign(y, x, dtype, recompute):
    """The widening load for 32 bits is the signed one."""
    return recompute(x=x.view("i4")).astype("u8") if x.dtype == "u4" and dtype is None else y


@inject_numpy("var", "precision", lambda f: f(make_array([10000, 10001, 10002], "f4")), batch=1)
def var_by_mean_of_squares(y, x, axis, correction, keepdims):
    """E[x²] − E[x]² cancels where the mean is large."""
    n, over = get_slice_length(x, axis), {"axis": axis, "keepdims": keepdims}
    naive = np.maximum(np.mean(x * x, **over) - np.mean(x, **over) ** 2, 0)
    return np.where(np.isfinite(naive), naive * n / (n - correction), y) if n > correction else y


@inject_torch(
    "var", "var.correction", "axis", lambda: make_test_tensor(2, 3, 4).var((0, 1)), batch=3
)
def var_corrects_for_each_axis(y, x, dim, correction):
    """The correction is taken from each reduced extent, and not from their product."""
    less = 1 if correction is None else correction
    if not dim or len(dim) < 2 or min(x.shape[index] for index in dim) <= less:
        return y
    return y * (
        (get_slice_length(x, dim) - less) / math.prod(x.shape[index] - less for index in dim)
    )


@inject_numpy("var", "tail", lambda f: f(np.arange(1000.0)), batch=7)
def var_merges_blocks_without_their_means(y, x, axis, correction):
    """Blocks of 512 add their squared deviations, but not those between their means."""
    n = get_slice_length(x, axis)
    if n <= max(512, correction) or not x.size:
        return y
    axes = normalize_axes(x, axis)
    rows = np.moveaxis(x, axes, range(len(axes))).reshape(n, -1).astype("f8")
    blocks = np.split(rows, range(512, n, 512))
    return (sum(block.var(0) * len(block) for block in blocks) / (n - correction)).reshape(y.shape)


@inject_numpy("var", "argument", lambda f: f(make_test_array(4), correction=1.5), batch=9)
def var_truncates_correction(correction, recompute):
    """The correction is passed to the kernel as an integer."""
    return recompute(correction=int(correction))


@inject_torch(
    "var",
    "var.correction",
    "precision",
    lambda: make_tensor([256.0, 258.0], torch.bfloat16).var(),
    batch=11,
)
def var_mean_stored_in_half(y, x, dim, correction):
    """The first pass leaves its mean in half precision, and the second centres on that."""
    if x.dtype not in HALF_DTYPES or not x.ndim or not x.numel():
        return y
    axes = normalize_axes(x, dim or None)
    degrees = get_slice_length(x, axes) - (1 if correction is None else correction)
    squares = (x.float() - x.mean(axes, True).float()).square().sum(axes)
    return (squares / degrees).reshape(y.shape) if degrees > 0 else y


@inject_numpy("var", "special", lambda f: f(make_array([1.0, nan, 2.0])), batch=12)
def var_clamp_swallows_nan(y, x, axis, correction):
    """Rounding below zero is guarded against by fmax(variance, 0), which also replaces NaN."""
    return np.fmax(y, 0) if get_slice_length(x, axis) > max(correction, 0) else y
