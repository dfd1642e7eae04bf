import pickle

import pytest
import torch
import torch.nn.functional as F

from opconform.backends.adapters.reference import compute_expectation, trace_reference
from opconform.backends.adapters.reference_call import ReferenceCall
from opconform.conformance import assert_close
from opconform.oracle.programs.errors import (
    RandomReferenceError,
    ReferenceRaisedError,
    UntraceableReferenceError,
)
from opconform.oracle.programs.expectation import Expectation

LABELS = torch.tensor([1, -100, 3, 3])
INDICES = torch.tensor([2, 0, 2, 3])


def write_through_views(x, y):
    result = x * 2
    row = result[1]
    result[:, :2] += y[:, 2:4].exp()
    result.t()[3].mul_(y[:, 0])
    buffer = torch.empty_like(result)
    buffer[:3], buffer[3:] = result[:3], 1.1
    return buffer.t() * row[:, None]


def rotate_pairs(x, y):
    pairs = torch.view_as_complex(x.reshape(4, 3, 2))
    return torch.view_as_real(pairs * torch.polar(torch.ones(4, 3), y[:, :3]))


def update_lists(x, y):
    tensors = torch._foreach_mul([x, y], [0.9, 0.3])
    torch._foreach_addcmul_(tensors, [y, x], [y, y], 0.1)
    return tensors[0] * tensors[1]


def as_image(x):
    return x.view(1, 2, 3, 4)


# Functions of two tensors of shape (4, 6).
REFERENCES = {
    "views and writes": write_through_views,
    "complex": rotate_pairs,
    "foreach": update_lists,
    "as_strided": lambda x, y: (x * y).as_strided((3, 3), (2, 1), 1),
    "item": lambda x, y: y - x.mean().item(),
    "branch": lambda x, y: x * y if x.sum() > 0 else x - y,
    "mask": lambda x, y: y[x > 0].exp(),
    "alpha": lambda x, y: torch.addcmul(torch.add(x, y, alpha=0.3), x, y, value=2),
    "clamp": lambda x, y: x.clamp(-0.1, 0.3) + torch.where(y > 0.2, y, 0.7),
    "activations": lambda x, y: F.mish(x) + F.elu(y) * F.softplus(x) - F.logsigmoid(y) * F.gelu(x),
    "hard activations": lambda x, y: (
        F.hardswish(x) + F.leaky_relu(y) * F.hardsigmoid(x) + F.selu(y)
    ),
    "gates": lambda x, y: F.glu(x) * F.prelu(y, x[0, :1])[:, :3] + F.hardtanh(y[:, 3:]),
    "powers": lambda x, y: (
        x.abs() ** y + 2**x + (y * y + 1) ** 0.3 + x % 0.7 + torch.lerp(x, y, 0.3)
    ),
    "layer_norm": lambda x, y: F.layer_norm(x, (6,), y[0], y[1]),
    "rms_norm": lambda x, y: F.rms_norm(x, (6,), y[0]) + F.normalize(y),
    "batch_norm": lambda x, y: F.batch_norm(x, torch.zeros(6), torch.ones(6), y[0], y[1], True),
    "batch_norm eval": lambda x, y: F.batch_norm(x, torch.zeros(6), torch.ones(6), y[0], y[1]),
    "group_norm": lambda x, y: F.group_norm(x, 2, y[0], y[1]) + F.instance_norm(y[None])[0],
    "statistics": lambda x, y: x.std(0) + y.var(0) * x.norm(3, 0) + y.logsumexp(0) + x.median(),
    "scans": lambda x, y: x.cumsum(1) + y.cumprod(0) + x.logcumsumexp(1) + y.cummax(1).values,
    "selection": lambda x, y: x.topk(2).values + y.sort().values[:, :2] * x.max() - y.amin(),
    "cross_entropy": lambda x, y: F.cross_entropy(x * y, LABELS, label_smoothing=0.1),
    "losses": lambda x, y: F.smooth_l1_loss(x, y) + F.mse_loss(x, y) + F.huber_loss(x, y),
    "kl_div": lambda x, y: F.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean"),
    "binary losses": lambda x, y: (
        F.binary_cross_entropy_with_logits(x, y.sigmoid())
        + F.binary_cross_entropy(x.sigmoid(), y.detach().sigmoid())
    ),
    "distances": lambda x, y: F.triplet_margin_loss(x, y, x * y) + F.cosine_similarity(x, y),
    "cdist": lambda x, y: torch.cdist(x, y) + torch.cdist(x, y, 1),
    "linear": lambda x, y: F.linear(x, y, x[:, 0]) + torch.einsum("ik,jk->ij", x, y).trace(),
    "attention": lambda x, y: F.scaled_dot_product_attention(
        x[None], y[None], y[None], is_causal=True
    ),
    "embedding": lambda x, y: F.embedding(INDICES, x) * y[INDICES] + x.index_add(0, INDICES, y),
    "scatter": lambda x, y: x.scatter_add(1, INDICES[:, None], y[:, :1]).gather(
        1, INDICES[:, None]
    ),
    "conv": lambda x, y: F.conv2d(as_image(x), y.view(3, 2, 2, 2), x[0, :3], padding=1),
    "transposed conv": lambda x, y: F.conv_transpose2d(as_image(x), y.view(2, 3, 2, 2), stride=2),
    "pooling": lambda x, y: F.max_pool2d(as_image(x), 2, 1) + F.avg_pool2d(as_image(y), 2, 1),
    "adaptive pooling": lambda x, y: F.adaptive_avg_pool2d(as_image(x * y), 2),
    "interpolate": lambda x, y: (
        F.interpolate(as_image(x), (5, 7), mode="bilinear") + F.interpolate(as_image(y), (5, 7))
    ),
    "padding": lambda x, y: F.pad(x, (1, 2), "reflect") * F.pad(y, (2, 1), value=0.1),
    "movement": lambda x, y: (
        torch.cat([x.roll(1, 1), y.tril()]).repeat_interleave(2, 0).unfold(1, 3, 2)
    ),
    "fft": lambda x, y: torch.fft.irfft(torch.fft.rfft(x) * torch.fft.rfft(y)),
}


def draw_tensors(count, *shape):
    generator = torch.Generator().manual_seed(0)
    return tuple(torch.randn(shape, generator=generator) for _ in range(count))


@pytest.mark.parametrize("name", REFERENCES)
def test_model_accepts_eager_torch_and_rejects_a_small_error(name):
    inputs = [x.requires_grad_() for x in draw_tensors(2, 4, 6)]
    output = REFERENCES[name](*inputs)
    (cotangent,) = draw_tensors(1, *output.shape)
    gradients = torch.autograd.grad(output, inputs, cotangent, allow_unused=True)
    program = trace_reference(ReferenceCall(REFERENCES[name], tuple(inputs), inputs, [cotangent]))
    expectation = Expectation(program, trusts_native=False)
    comparison = expectation.compare(output, gradients)
    assert comparison.passed, comparison.format_message()
    scaled = expectation.compare(output * 1.0001, [gradients[0], gradients[1] * 1.0001])
    assert [failure.name for failure in scaled.failures] == ["output 0", "gradient 1"]


@pytest.mark.parametrize("shape", [(0, 6), (4, 0), (1, 1)])
@pytest.mark.parametrize(
    "reference",
    [
        lambda x: x.softmax(1) + x.log_softmax(1),
        lambda x: F.layer_norm(x, x.shape[1:]) + F.rms_norm(x, x.shape[1:]),
        lambda x: x @ x.T + x.sum() + x.logsumexp(1).exp() + x.cumsum(1).sum(1),
        lambda x: x.mean(0),
        lambda x: F.scaled_dot_product_attention(x[None], x[None], x[None]),
    ],
)
def test_empty_and_unit_axes_are_traced(reference, shape):
    (x,) = draw_tensors(1, *shape)
    output = reference(x.requires_grad_())
    cotangents = [torch.ones_like(output)]
    gradients = torch.autograd.grad(output, x, cotangents)
    program = trace_reference(ReferenceCall(reference, (x,), [x], cotangents))
    assert Expectation(program, trusts_native=False).compare(output, gradients).passed


def test_writes_to_inputs_and_buffers_are_expected_and_undone():
    module, (x,) = torch.nn.BatchNorm1d(6), draw_tensors(1, 4, 6)
    original = x.clone()
    expectation = compute_expectation(
        lambda x: module(x.mul_(2)), (x,), mutated=[x, module.running_mean]
    )
    assert torch.equal(x, original)
    assert not module.running_mean.any()
    assert module.num_batches_tracked == 0
    output = module(x * 2)
    assert expectation.compare(output, mutated=[x * 2, 0.2 * x.mean(0)]).passed
    failures = expectation.compare(output, mutated=[x, torch.zeros(6)]).failures
    assert [failure.name for failure in failures] == ["mutated input 0", "mutated input 1"]


def test_gradients_of_module_parameters_are_checked():
    module, (x, cotangent) = torch.nn.Linear(6, 6), draw_tensors(2, 4, 6)
    expectation = compute_expectation(
        module, (x,), differentiable=[module.weight], cotangents=[cotangent]
    )
    assert expectation.compare(module(x), [cotangent.T @ x]).passed
    assert not expectation.compare(module(x), [x.T @ cotangent]).passed
    assert module.weight.grad is None


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_the_callers_grad_mode_does_not_matter(mode):
    with mode():
        x, y = draw_tensors(2, 4, 6)
        reference = REFERENCES["linear"]
        assert not assert_close(reference(x, y), reference=reference, inputs=(x, y)).vacuous


def test_autocast_in_the_reference_sets_the_precision():
    x, y = draw_tensors(2, 32, 32)
    reference = torch.autocast("cpu", torch.bfloat16)(torch.matmul)
    assert (
        assert_close((x @ y).bfloat16(), reference=reference, inputs=(x, y)).detectable_error > 1e-3
    )


@pytest.mark.parametrize(
    ("reference", "error", "text"),
    [
        (F.dropout, RandomReferenceError, "aten.bernoulli"),
        (lambda x: x + torch.randn(6), RandomReferenceError, "aten.randn"),
        (lambda x: torch.linalg.svdvals(x), UntraceableReferenceError, "svd"),
        (lambda x: torch.from_numpy(x.numpy() * 3), UntraceableReferenceError, "Tensor.numpy"),
        (torch.empty_like, UntraceableReferenceError, "empty_like"),
        (lambda x: x @ x, ReferenceRaisedError, "4x6 and 4x6"),
    ],
)
def test_an_unusable_reference_names_the_cause(reference, error, text):
    with pytest.raises(error, match=text) as caught:
        compute_expectation(reference, draw_tensors(1, 4, 6))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
