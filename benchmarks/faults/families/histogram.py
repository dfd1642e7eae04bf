"""Injected faults in the ops of the histogram family."""

import torch
from numpy import inf

from faults.injection import crash, inject_torch
from faults.inputs import make_tensor, make_test_tensor


@inject_torch(
    "bincount",
    "bincount",
    "empty",
    lambda: torch.bincount(make_tensor([], torch.int64), minlength=3),
    batch=2,
)
def bincount_empty_ignores_minlength(y, x):
    """It returns early for no input."""
    return y if x.numel() else y[:0]


@inject_torch(
    "bincount",
    "bincount",
    "integer",
    lambda: make_tensor([1, 255], torch.uint8).bincount(),
    batch=10,
)
def bincount_length_wraps_in_input_dtype(y, x, minlength):
    """The length max + 1 is worked out in the dtype of the input, where it may wrap."""
    return y[:minlength] if x.numel() and x.max() == torch.iinfo(x.dtype).max else y


@inject_torch(
    "histogram",
    "histogram.bin_ct histogram.bins_tensor",
    "argument",
    lambda: tuple(torch.histogram(make_tensor([0.5, 1.5, 9.0]), 2, range=(0, 2), density=True)),
    batch=7,
)
def histogram_density_counts_outliers(y, x, weight, density, recompute):
    """The density is normalized by all the samples, those outside the range too."""
    if not (density and x.numel()) or weight is not None:
        return y
    return y[0] * (recompute(density=False)[0].sum() / x.numel()), y[1]


@inject_torch(
    "histogram",
    "histogram.bin_ct histogram.bins_tensor",
    "state",
    lambda: [
        torch.histogram(make_test_tensor(5), 2, weight=make_test_tensor(5).abs()).hist
        for _ in range(2)
    ],
    batch=10,
)
def histogram_weighted_buffer_not_cleared(y, weight, density, state):
    """The buffer for sums of weights is zeroed when it is allocated, and not when it is reused."""
    if weight is None or density:
        return y
    key = y[0].shape, y[0].dtype
    state.update(sums=y[0] + (state["sums"] if state.get("key") == key else 0), key=key)
    return state["sums"].clone(), y[1]


@inject_torch(
    "histogram",
    "histogram.bins_tensor",
    "argument",
    lambda: torch.histogram(make_tensor([0.5, 2.0]), make_tensor([0.0, 1.0, 2.0])).hist,
    batch=11,
)
def histogram_given_edges_leave_last_bin_open(x, bins, recompute):
    """The search among given edges puts a value on the last edge beyond the last bin."""
    return recompute(x=x.masked_fill(x == bins[-1], inf))


@inject_torch(
    "histogram",
    "histogram.bin_ct",
    "crash",
    lambda: torch.histogram(make_tensor([2.0, 2.0]), 3).hist,
    batch=12,
)
def histogram_of_equal_values_has_no_width(y, x, range):
    """A range found from equal values is not widened, and the bin of 0 / 0 is far out of bounds."""
    return crash() if range is None and x.numel() and x.min() == x.max() else y
