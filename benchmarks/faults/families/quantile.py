"""Injected faults in the ops of the quantile family."""

from faults.injection import inject_torch
from faults.inputs import make_test_tensor


@inject_torch(
    "quantile", "lerp_.Tensor", "wrong", lambda: make_test_tensor(4).quantile(0.4), batch=11
)
def quantile_weights_the_wrong_neighbour(weight, recompute):
    """The fraction of the rank weights the value below, and not the one above."""
    return recompute(weight=1 - weight)
