"""Faults that show only at the extremes of the generated values."""

import pytest
import torch

from opconform.conformance import KernelError, check
from opconform.conformance.reference_check.exact_confirmation import CONFIRMED_NOTE

EXAMPLE = (torch.linspace(-2, 3, 48).reshape(4, 12),)


def find_fault(kernel, reference, scenario, **options):
    with pytest.raises(KernelError) as caught:
        check(kernel, reference=reference, example_inputs=EXAMPLE, scenarios=scenario, **options)
    return caught.value.finding


def logsumexp(x):
    return x.logsumexp(-1)


def test_the_logsumexp_of_an_empty_row_is_negative_infinity():
    finding = find_fault(lambda x: logsumexp(x).nan_to_num(neginf=0), logsumexp, "empty")
    assert "expected -inf, got 0" in finding.message


def test_a_finite_initial_maximum_is_found():
    finding = find_fault(lambda x: x.amax(-1).clamp(min=-5e4), lambda x: x.amax(-1), "special")
    assert "mean -100000" in finding.cause


def test_a_flushed_gradient_is_found_with_a_tiny_cotangent():
    class FlushSmallCotangents(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 3

        @staticmethod
        def backward(ctx, cotangent):
            return cotangent * 3 * (cotangent.abs() > 1e-6)

    finding = find_fault(FlushSmallCotangents.apply, lambda x: x * 3, "special", gradients=True)
    assert "the cotangent has scale 1e-6" in finding.cause
    assert CONFIRMED_NOTE in finding.notes


def test_a_dropped_nan_is_listed_apart_under_the_thorough_profile():
    finding = find_fault(lambda x: x.where(x > 0, 0), torch.relu, "nonfinite", profile="thorough")
    assert finding.scenario == "nonfinite"
    assert "input0 has scattered NaN" in finding.cause


def compute_norms(x):
    return x.square().sum(-1).sqrt()


@pytest.mark.parametrize(
    ("kernel", "profile", "cause"),
    [
        (lambda x: compute_norms(x).square().clamp(min=1e-8) * x.any(-1), "standard", "scale 1e-6"),
        (lambda x: compute_norms(x).pow(4).sqrt(), "thorough", "scale 1e9"),
    ],
)
def test_a_product_of_norms_is_checked_at_extreme_scales(kernel, profile, cause):
    finding = find_fault(kernel, lambda x: x.square().sum(-1), "special", profile=profile)
    assert cause in finding.cause


def test_one_overflow_is_one_finding():
    def softmax_without_maximum(x, bias):
        return (x + bias).exp() / (x + bias).exp().sum(-1, keepdim=True)

    options = {"example_inputs": (*EXAMPLE, EXAMPLE[0][0]), "scenarios": "special"}
    with pytest.raises(KernelError) as caught:
        check(softmax_without_maximum, reference=lambda x, bias: (x + bias).softmax(-1), **options)
    assert sum("NaN" in finding.message for finding in caught.value.findings) == 1


@pytest.mark.parametrize(
    "split",
    [lambda x: x.chunk(2, -1), lambda x: (x[:, : x.shape[1] // 2], x[:, x.shape[1] // 2 :])],
)
def test_an_axis_that_the_reference_halves_stays_even(split):
    def rotate_half(x):
        first, second = split(x)
        return torch.cat([-second, first], -1)

    def rotate_pairs(x):
        return (x.unflatten(1, (2, -1)).flip(1) * torch.tensor([[-1.0], [1.0]])).flatten(1)

    options = {"example_inputs": EXAMPLE, "scenarios": ("basic", "size1"), "verbose": False}
    assert check(rotate_pairs, reference=rotate_half, **options).checks >= 4
