"""Injected faults in the ops of the scan family."""

import numpy as np
import torch
from numpy import inf, nan

from faults.building_blocks import HALF_DTYPES, accumulate_in_half, get_dtype_kind, slice_axis
from faults.injection import inject_numpy, inject_torch
from faults.inputs import make_array, make_tensor, make_test_array, make_test_tensor


@inject_numpy(
    "cumulative_prod",
    "empty",
    lambda f: f(make_test_array(2, 0), axis=1, include_initial=True),
    batch=3,
)
def cumulative_prod_empty_lacks_initial(y, x):
    """An empty input is returned before the initial 1 is added."""
    return y if x.size else np.empty(x.shape)


@inject_numpy("cumulative_prod", "layout", lambda f: f(make_test_array(4)[::-1]), batch=6)
def cumulative_prod_follows_memory(y, x, axis, recompute):
    """An axis with a negative stride is turned around for speed, as for a reduction."""
    along = axis or 0
    return np.flip(recompute(x=np.flip(x, along)), along) if x.ndim and x.strides[along] < 0 else y


@inject_numpy("cumulative_sum", "tail", lambda f: f(np.ones(600)), batch=1)
def cumulative_sum_carries_one_block(y, x, axis, include_initial):
    """Each block of 256 gets the total of the block before it, not of all before it."""
    along, y = axis or 0, y.copy()
    sums = slice_axis(y, along, int(include_initial))
    exact = sums.copy()
    for start in range(512, sums.shape[along], 256):
        slice_axis(sums, along, start, start + 256)[...] -= slice_axis(
            exact, along, start - 257, start - 256
        )
    return y


@inject_torch(
    "cumulative_sum",
    "cumsum",
    "precision",
    lambda: torch.ones(400, dtype=torch.bfloat16).cumsum(0),
    batch=1,
)
def cumsum_half_running_total(y, x, dim):
    """The running total is kept in the half-precision output."""
    return (
        accumulate_in_half(x, dim)
        if x.dtype == y.dtype and x.dtype in HALF_DTYPES and x.ndim
        else y
    )


@inject_numpy("cumulative_sum", "integer", lambda f: f(make_array([100, 100], "i1")), batch=5)
def cumulative_sum_widens_afterwards(y, x, dtype, recompute):
    """Narrow integers are scanned in their own dtype, and only then widened."""
    return recompute(dtype=x.dtype) if dtype is None and get_dtype_kind(x) in "iu" else y


@inject_torch(
    "cumulative_sum", "cumsum", "dtype", lambda: make_tensor([True, True]).cumsum(0), batch=9
)
def cumsum_of_bool_stays_bool(y, x, dtype):
    """The test for the dtypes that are widened to int64 leaves out bool."""
    return y.bool() if get_dtype_kind(x) == "b" and dtype is None else y


@inject_numpy("cumulative_sum", "special", lambda f: f(make_array([1.0, inf, 1.0])), batch=11)
def cumulative_sum_compensation_meets_infinity(y, axis):
    """Kahan's correction is inf − inf once the total is infinite, and the next sum is NaN."""
    if get_dtype_kind(y) != "f" or not y.ndim:
        return y
    along, result = axis or 0, y.copy()
    slice_axis(result, along, 1)[np.isinf(slice_axis(y, along, 0, -1))] = nan
    return result


@inject_torch(
    "cumulative_sum", "cumsum", "axis", lambda: make_test_tensor(2, 3, 2).cumsum(1), batch=12
)
def cumsum_middle_axis_total_not_reset(y, x, dim):
    """For an axis with others on both sides, the running row is cleared once and not per batch."""
    if x.ndim < 3 or dim % x.ndim in (0, x.ndim - 1) or not x.numel():
        return y
    return x.flatten(0, dim).cumsum(0, dtype=y.dtype).reshape(y.shape)


@inject_numpy(
    "cumulative_sum",
    "axis",
    lambda f: f(make_test_array(2, 3), axis=0, include_initial=True),
    batch=13,
)
def cumulative_sum_initial_offsets_by_one_element(y, axis, include_initial):
    """The sums start one element past the initial 0, which is one step only on the last axis."""
    if not include_initial or y.ndim < 2 or not y.size:
        return y
    rows = y.reshape(*y.shape[: axis % y.ndim], -1)
    inner = rows.shape[-1] // y.shape[axis]
    return np.roll(rows, 1 - inner, -1).reshape(y.shape)


@inject_numpy("cumulative_sum", "precision", lambda f: f(make_test_array(200)), batch=13)
def cumulative_sum_carry_in_float32(y, x, axis, include_initial):
    """The total that is handed to each block of 128 is a float32, for float64 too."""
    if y.dtype != "f8" or x.size <= 128:
        return y
    along, result = axis or 0, y.copy()
    exact, sums = (slice_axis(item, along, int(include_initial)) for item in (y, result))
    for start in range(128, sums.shape[along], 128):
        carry = slice_axis(exact, along, start - 1, start)
        error = carry.astype("f4") - carry
        slice_axis(sums, along, start, start + 128)[...] += np.where(np.isfinite(carry), error, 0)
    return result


@inject_torch(
    "cumulative_sum",
    "cumsum",
    "integer",
    lambda: make_tensor([2**31 - 1, 1], torch.int32).cumsum(0),
    batch=15,
)
def cumsum_int32_scanned_before_widening(y, x):
    """Integers of up to 32 bits share an int32 scan, whose result is converted to int64."""
    return y.int() if y.dtype == torch.int64 and x.dtype == torch.int32 else y


@inject_torch(
    "logcumsumexp",
    "_logcumsumexp",
    "precision",
    lambda: make_tensor([-200.0, 0.0]).logcumsumexp(0),
    batch=6,
)
def logcumsumexp_shifts_by_global_maximum(y, x, dim):
    """One shift serves the whole slice, so early small terms underflow."""
    if get_dtype_kind(x) != "f" or not x.numel():
        return y
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    top = wide.amax(dim, True)
    return y.masked_fill(top.isfinite() & ((wide - top).exp().cumsum(dim) == 0), -inf)


@inject_torch(
    "logcumsumexp",
    "_logcumsumexp",
    "special",
    lambda: make_tensor([-inf, -inf, 1.0]).logcumsumexp(0),
    batch=14,
)
def logcumsumexp_two_leading_negative_infinities(y, x, dim):
    """Each step subtracts the larger term from the smaller, though both may be −inf."""
    if not x.ndim or get_dtype_kind(x) != "f":
        return y
    return y.masked_fill((y == -inf).cumsum(dim) > 1, nan)
