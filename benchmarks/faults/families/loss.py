"""Injected faults in the ops of the loss family."""

import torch
import torch.nn.functional as F
from numpy import inf, nan

from faults.injection import inject_torch
from faults.inputs import compute_gradients, make_tensor, make_test_tensor


@inject_torch(
    "cross_entropy",
    "nll_loss_forward",
    "argument",
    lambda: F.cross_entropy(make_test_tensor(3, 4), make_tensor([0, 2, 1]), ignore_index=2),
    batch=1,
)
def cross_entropy_mean_counts_ignored(y, target, weight, reduction, recompute):
    """Without weights, the mean is over all targets, the ignored ones too."""
    return (
        (recompute(reduction=2)[0] / target.numel(), y[1])
        if reduction == 1 and weight is None
        else y
    )


@inject_torch(
    "cross_entropy",
    "_log_softmax",
    "precision",
    lambda: F.cross_entropy(make_tensor([[0.0, 200.0]]), make_tensor([0])),
    batch=7,
)
def cross_entropy_logs_the_softmax(y, x):
    """The logarithm is taken of a probability that has underflowed."""
    return y.masked_fill(y.to(torch.promote_types(x.dtype, torch.float32)).exp() == 0, -inf)


@inject_torch(
    "mse_loss",
    "mse_loss",
    "empty",
    lambda: F.mse_loss(make_test_tensor(0), make_test_tensor(0)),
    batch=4,
)
def mse_loss_empty_mean_is_zero(y, x):
    """The count is clamped to 1."""
    return y if x.numel() else torch.zeros_like(y)


@inject_torch(
    "mse_loss",
    "mse_loss_backward",
    "gradient",
    lambda: compute_gradients(
        F.mse_loss, make_test_tensor(3), make_test_tensor(3) + 1, reduction="sum"
    ),
    batch=7,
)
def mse_loss_backward_averages_the_sum(y, reduction, recompute):
    """The backward pass divides by the count for any reduction, the sum too."""
    return recompute(reduction=1) if reduction == 2 else y


@inject_torch(
    "mse_loss",
    "mse_loss",
    "precision",
    lambda: F.mse_loss(torch.full((1000,), 10.0).half(), torch.zeros(1000).half()),
    batch=8,
)
def mse_loss_half_total_overflows(y, x, reduction, recompute):
    """The total is stored in float16 before it is divided by the count."""
    return (
        recompute(reduction=2).float() / x.numel()
        if reduction == 1 and x.dtype == torch.float16
        else y
    )


@inject_torch(
    "nll_loss",
    "nll_loss_backward",
    "gradient",
    lambda: compute_gradients(
        F.nll_loss, make_test_tensor(2, 3), make_tensor([0, 2]), weight=make_tensor([1.0, 2.0, 4.0])
    ),
    batch=3,
)
def nll_loss_backward_divides_by_count(y, target, weight, ignore_index, total_weight, recompute):
    """The weighted mean is divided by the number of targets, and not by their weight."""
    return (
        y
        if weight is None
        else recompute(total_weight=(target != ignore_index).sum().to(total_weight.dtype))
    )


@inject_torch(
    "nll_loss",
    "nll_loss_backward",
    "gradient",
    lambda: compute_gradients(
        F.nll_loss,
        make_test_tensor(2, 3),
        make_tensor([0, 2]),
        weight=make_tensor([1.0, 2.0, 3.0]),
        reduction="none",
    ),
    batch=14,
)
def nll_loss_backward_unreduced_has_no_weight(y, reduction, recompute):
    """The backward kernel for no reduction is a separate one, and is not given the weights."""
    return recompute(weight=None) if reduction == 0 else y


@inject_torch(
    "nll_loss",
    "nll_loss_forward",
    "special",
    lambda: F.nll_loss(make_tensor([[-inf, 0.0], [-1.0, -2.0]]), make_tensor([-100, 1])),
    batch=15,
)
def nll_loss_ignored_target_reads_class_zero(y, x, target, reduction, ignore_index):
    """An ignored target reads class 0 and weights it by 0, though it may find −inf there."""
    spoilt = (target == ignore_index) & ~x[..., 0].isfinite()
    return y[0].masked_fill(spoilt.any() if reduction else spoilt, nan), y[1]
