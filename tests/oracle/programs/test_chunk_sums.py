"""A backward pass that is compared in chunks has the verdicts of the whole one."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

from opconform.backends.adapters.reference import compute_expectation
from opconform.oracle.programs import chunking


@pytest.fixture(autouse=True)
def _use_small_chunks(monkeypatch):
    monkeypatch.setattr(chunking, "HOST_CHUNK_SIZE", 2048)


def rms_norm(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def run_backward(reference, dtype):
    generator = torch.Generator().manual_seed(0)
    shapes = (2, 128, 32), (32,), (2, 128, 32)
    *inputs, cotangent = (torch.randn(shape, generator=generator).to(dtype) for shape in shapes)
    variables = [x.double().requires_grad_() for x in inputs]
    output = reference(*variables)
    gradients = torch.autograd.grad(output, variables, cotangent.double())
    expectation = compute_expectation(
        reference, inputs, differentiable=inputs, cotangents=[cotangent]
    )
    return expectation, output.detach().to(dtype), [gradient.to(dtype) for gradient in gradients]


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
def test_row_gradients_and_weight_gradients_are_checked_in_chunks(dtype, error):
    expectation, output, (x_gradient, weight_gradient) = run_backward(rms_norm, dtype)
    assert expectation.compare(output, [x_gradient, weight_gradient]).passed
    wrong_row = x_gradient.clone()
    wrong_row[1, 100] = 0
    (failure,) = expectation.compare(output, [wrong_row, weight_gradient]).failures
    assert failure.mismatch.wrong_elements[0].index[:2] == (1, 100)
    for wrong_sum in (weight_gradient * (1 + error), None):
        (failure,) = expectation.compare(output, [x_gradient, wrong_sum]).failures
        assert failure.name == "gradient 1"
    assert "_unchunked" not in vars(expectation)


def compute_z_loss(logits, labels):
    is_labelled = labels >= 0
    squares = logits.logsumexp(1).square() * is_labelled
    return F.cross_entropy(logits, labels) + squares.sum() / is_labelled.sum() / 100


@pytest.mark.parametrize(
    ("reference", "dtype", "is_chunked"),
    [
        (F.cross_entropy, torch.float32, True),
        (F.cross_entropy, torch.bfloat16, True),
        (partial(F.cross_entropy, reduction="sum"), torch.float32, True),
        (lambda x, _: x.square().mean(), torch.float32, True),
        (lambda x, _: x.square().mean().sqrt(), torch.float32, False),
        (lambda x, _: x.square().mean() + 1, torch.float32, False),
        (lambda x, _: x.square().mean() + x.sum(), torch.float32, False),
        (compute_z_loss, torch.float32, False),  # the gradients of the second chunk are 0 / 0
    ],
)
def test_a_loss_is_a_weighted_sum_over_chunks(reference, dtype, is_chunked):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(130, 64, generator=generator).to(dtype)
    labels = torch.randint(64, (130,), generator=generator)
    labels[25:70] = -100  # all of the second chunk, and a part of its neighbors
    variable, cotangent = x.double().requires_grad_(), torch.tensor(3, dtype=dtype)
    loss = reference(variable, labels)
    gradient = torch.autograd.grad(loss * 3, variable)[0].to(dtype)
    loss = loss.detach().to(dtype)
    expectation = compute_expectation(
        reference, (x, labels), differentiable=[x], cotangents=[cotangent]
    )
    assert expectation.compare(loss, [gradient]).passed
    assert ("_unchunked" not in vars(expectation)) == is_chunked
    if is_chunked:
        gradient[40, 3] += 0.1
        failures = expectation.compare(
            loss * (1 + 1e3 * torch.finfo(dtype).eps), [gradient]
        ).failures
        assert [f.mismatch.wrong_elements[0].index for f in failures] == [(), (40, 3)]


def test_a_backward_pass_across_rows_is_evaluated_whole():
    def scale_centered_rows(x, weight):
        return F.silu(x - x.mean((0, 1))) * weight

    expectation, output, gradients = run_backward(scale_centered_rows, torch.float32)
    assert expectation.compare(output, gradients).passed
    assert "_unchunked" in vars(expectation)
