"""Valid rearrangements pass, and errors just above rounding fail."""

import math
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from opconform.backends.adapters.reference import trace_reference
from opconform.backends.adapters.reference_call import ReferenceCall
from opconform.oracle.programs.expectation import Expectation

PATTERNS = {
    "normal": lambda x: x,
    "large": lambda x: x * 1e3,
    "offset": lambda x: x * 0.1 + 3,
    "constant rows": lambda x: x[..., :1].expand_as(x).clone(),
    "ties": torch.round,
}


def draw_tensors(shapes, dtype=torch.float32, pattern="normal", seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [PATTERNS[pattern](torch.randn(s, generator=generator)).to(dtype) for s in shapes]


def compare_kernel(kernel, reference, inputs, gradients=False, **options):
    variables = [x.clone().requires_grad_(gradients) for x in inputs]
    output = kernel(*variables)
    cotangents = draw_tensors([output.shape], output.dtype, seed=1) if gradients else []
    actual = torch.autograd.grad(output, variables, cotangents) if gradients else []
    call = ReferenceCall(reference, tuple(inputs), inputs if gradients else [], cotangents)
    return Expectation(trace_reference(call), **options).compare(output, actual)


def upcast(function):
    return lambda *inputs: function(*(x.float() for x in inputs)).to(inputs[0].dtype)


def sum_sequentially(x):
    return torch.from_numpy(np.cumsum(x.numpy(), -1)[..., -1:])


def normalize_by_welford(x):
    mean = square_sum = torch.zeros(len(x), 1)
    for count, column in enumerate(x.split(1, 1), 1):
        delta = column - mean
        mean = mean + delta / count
        square_sum = square_sum + delta * (column - mean)
    scale = torch.rsqrt(square_sum / x.shape[1] + 1e-5)
    return x * scale - mean * scale


class FlashAttention(torch.autograd.Function):
    """exp2, 16-bit probabilities, a stored logsumexp, and row sums from the stored output."""

    @staticmethod
    def forward(context, q, k, v):
        scores = q.float() @ k.float().T * (math.log2(math.e) / q.shape[1] ** 0.5)
        maximum = scores.amax(1, True)
        weights = torch.exp2(scores - maximum)
        total = weights.sum(1, True)
        output = (weights.to(v.dtype).float() @ v.float() / total).to(v.dtype)
        context.save_for_backward(q, k, v, output, scores, maximum + total.log2())
        return output

    @staticmethod
    def backward(context, cotangent):
        dtype, cotangent = cotangent.dtype, cotangent.float()
        q, k, v, output, scores, logsumexp = (x.float() for x in context.saved_tensors)
        weights = torch.exp2(scores - logsumexp)
        score_gradient = weights * (cotangent @ v.T - (cotangent * output).sum(1, True))
        score_gradient = score_gradient.to(dtype).float() / q.shape[1] ** 0.5
        return score_gradient @ k, score_gradient.T @ q, weights.to(dtype).float().T @ cotangent


def attend_explicitly(q, k, v):
    scores = q @ k.T / q.shape[1] ** 0.5
    weights = (scores - scores.max(1, True).values).exp()
    return weights / weights.sum(1, True) @ v


def apply_relu_layers(x, first, second):
    return ((x @ first / 8).relu() @ second / 8).relu()


def route_tokens(x, weight):
    return (x @ weight / 8).softmax(1).topk(2).values


def quantize(x):
    return (x / (x.abs().amax(1, True) / 127)).round()


def layer_norm(x):
    return F.layer_norm(x, x.shape[1:])


ATTENTION_SHAPES = [(8, 16), (256, 16), (256, 16)]
# A kernel, its reference, the shapes of their inputs, and whether gradients are compared.
CORRECT_KERNELS = {
    "flash": (FlashAttention.apply, F.scaled_dot_product_attention, ATTENTION_SHAPES, True),
    "flash, explicit softmax": (FlashAttention.apply, attend_explicitly, ATTENTION_SHAPES, True),
    "sequential sum": (upcast(sum_sequentially), lambda x: x.sum(1, True), [(8, 4096)], False),
    "welford": (upcast(normalize_by_welford), layer_norm, [(4, 256)], False),
    "relu": (upcast(apply_relu_layers), apply_relu_layers, [(16, 64), (64, 64), (64, 64)], True),
    "topk": (upcast(route_tokens), route_tokens, [(64, 64), (64, 16)], True),
    "round": (upcast(quantize), quantize, [(8, 256)], False),
    "subgradient": (lambda x: x.max(1).values, lambda x: x.amax(1), [(8, 64)], True),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", CORRECT_KERNELS)
def test_correct_kernels_pass(name, dtype):
    kernel, reference, shapes, gradients = CORRECT_KERNELS[name]
    for pattern in PATTERNS:
        inputs = draw_tensors(shapes, dtype, pattern)
        comparison = compare_kernel(kernel, reference, inputs, gradients)
        assert comparison.passed, f"{pattern}: {comparison.format_message()}"


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("op", ["sum", "cumsum"])
def test_partial_sums_may_be_far_above_the_terms_and_the_result(op, convert):
    """One period of a sine sums to zero, through partial sums of length / π."""
    noise = np.random.default_rng(0).normal(0, 0.1, (4096, 2))
    x = (np.sin(np.linspace(0, 2 * np.pi, 4096))[:, None] + noise).astype(np.float32)
    call = ReferenceCall(lambda x: getattr(x, op)(0), (convert(x),))
    expectation, actual = Expectation(trace_reference(call)), np.cumsum(x, 0)
    actual = actual[-1] if op == "sum" else actual
    assert expectation.compare(convert(actual)).passed
    assert not expectation.compare(convert(actual + np.float32(0.05)), is_provisional=True).passed


def compute_online_logsumexp(x):
    """Autograd differentiates its running maximum too."""
    maximum, total = torch.full_like(x[:, :1], -1e30), 0
    for block in x.tensor_split(5, 1):
        previous, maximum = maximum, torch.maximum(maximum, block.amax(1, True))
        total = total * (previous - maximum).exp() + (block - maximum).exp().sum(1, True)
    return maximum + total.log()


def softmax_explicitly(x):
    weights = (x - x.amax(1, True).detach()).exp()
    return weights / weights.sum(1, True)


@pytest.mark.slow_except_every(4)
@pytest.mark.parametrize("shape", [(19, 37), (3, 20_001)])
@pytest.mark.parametrize(
    ("finish", "reference"),
    [
        (lambda x, total: total, lambda x: x.logsumexp(1, True)),
        (lambda x, total: x - total, lambda x: x.log_softmax(1)),
        (lambda x, total: (x - total).exp(), lambda x: x.softmax(1)),
        (lambda x, total: (x - total).exp(), softmax_explicitly),
    ],
)
def test_the_gradient_of_a_running_maximum_may_cancel_inexactly(finish, reference, shape):
    def kernel(x):
        return finish(x, compute_online_logsumexp(x))

    def scale_gradient(x):
        return kernel(x + (x - x.detach()) * 1e-3)

    inputs = [x * 0.03 for x in draw_tensors([shape])]
    comparison = compare_kernel(kernel, reference, inputs, gradients=True)
    assert comparison.passed, comparison.format_message()
    (failure,) = compare_kernel(scale_gradient, reference, inputs, True, max_pair_count=8).failures
    assert failure.name == "gradient 0"


def test_tanh_from_sigmoid_fails_only_where_its_small_values_are_outputs():
    def tanh(x):
        return 2 * torch.sigmoid(2 * x) - 1

    inputs = [x * 1e-5 for x in draw_tensors([(4, 16)])]
    assert not compare_kernel(lambda x: 50 * tanh(x), lambda x: 50 * x.tanh(), inputs).passed
    assert compare_kernel(
        lambda x: (50 * tanh(x)).softmax(1), lambda x: (50 * x.tanh()).softmax(1), inputs
    ).passed


def test_float16_probabilities_may_underflow():
    q, k, v = draw_tensors([(8, 16), (64, 16), (64, 16)], torch.float16)
    reference = upcast(attend_explicitly)
    comparison = compare_kernel(FlashAttention.apply, reference, [q * 100, k / 10, v], True)
    assert comparison.passed, comparison.format_message()


def normalize_in_one_pass(x):
    mean = x.mean(1, True)
    return (x - mean) * torch.rsqrt((x * x).mean(1, True) - mean * mean + 1e-5)


def multiply_with_half_accumulator(x, y):
    return sum(a @ b for a, b in zip(x.split(16, 1), y.split(16), strict=True))


# A kernel, its reference, the shapes of their inputs, the dtype and the pattern.
FAULTY_KERNELS = {
    "epsilon": (
        lambda x: F.rms_norm(x, (512,), eps=1e-5),
        lambda x: F.rms_norm(x, (512,), eps=1e-6),
        *([(64, 512)], torch.float32, "normal"),
    ),
    "tanh gelu": (
        lambda x: F.gelu(x, approximate="tanh"),
        F.gelu,
        [(64,)],
        torch.float32,
        "normal",
    ),
    "one pass": (normalize_in_one_pass, layer_norm, [(16, 256)], torch.float32, "offset"),
    "half accumulator": (
        *(multiply_with_half_accumulator, torch.matmul),
        *([(32, 1024), (1024, 32)], torch.bfloat16, "normal"),
    ),
    "softmax tail": (
        lambda x: (x.float().exp() / x[:, :-8].float().exp().sum(1, True)).to(x.dtype),
        *(lambda x: x.softmax(1), [(32, 512)], torch.bfloat16, "normal"),
    ),
    "rounding direction": (
        lambda x: (x * 9).floor(),
        lambda x: (x * 9).round(),
        [(64,)],
        torch.bfloat16,
        "normal",
    ),
    "last tie": (
        lambda x: 63 - x.flip(1).argmax(1),
        lambda x: x.argmax(1),
        [(8, 64)],
        torch.float32,
        "ties",
    ),
}


@pytest.mark.parametrize("name", FAULTY_KERNELS)
def test_faulty_kernels_fail(name):
    kernel, reference, *arguments = FAULTY_KERNELS[name]
    assert not compare_kernel(kernel, reference, draw_tensors(*arguments)).passed


def test_a_flippable_decision_does_not_hide_a_wrong_gradient():
    def apply_leaky_layers(x, first, second):
        hidden = x @ first / 8
        leak = hidden * 0.1
        return ((hidden.relu() + (leak - leak.detach())) @ second / 8).relu()

    inputs = draw_tensors([(16, 64), (64, 64), (64, 64)], torch.bfloat16)
    comparison = compare_kernel(apply_leaky_layers, apply_relu_layers, inputs, gradients=True)
    assert [failure.name for failure in comparison.failures] == ["gradient 0", "gradient 1"]


def test_noise_does_not_move_an_index_out_of_bounds():
    def look_up(x, table):
        return table.gather(0, (x * 0.9999999 * 3).long())

    inputs = [torch.tensor([1.0, 0.5]), torch.tensor([4.0, 5, 6])]
    assert compare_kernel(lambda *_: torch.tensor([6.0, 5]), look_up, inputs).passed
    assert not compare_kernel(lambda *_: torch.tensor([6.0, 4]), look_up, inputs).passed


def test_a_constant_may_be_rounded_to_16_bits():
    inputs, constant = draw_tensors([(64, 64)], torch.bfloat16), torch.tensor(1.0039).bfloat16()
    assert compare_kernel(lambda x: x * 3 * constant, lambda x: x * (3 * 1.0039), inputs).passed


def test_a_float8_result_may_round_either_way_only_at_a_boundary():
    (x,) = draw_tensors([(64, 64)])
    x[0] = 1.0625 / 7  # half way between 1 and 1.125, once it is scaled

    def quantize_to_float8(x, scale=7):
        return (x * scale).to(torch.float8_e4m3fn)

    for scale in (7 - 1e-6, 7 + 1e-6):
        assert compare_kernel(
            partial(quantize_to_float8, scale=scale), quantize_to_float8, [x]
        ).passed
    assert not compare_kernel(lambda x: quantize_to_float8(x, 8), quantize_to_float8, [x]).passed


def truncate_to_tf32(x):
    return (x.view(torch.int32) & ~0x1FFF).view(torch.float32)


@pytest.mark.parametrize("shift", [0, 3])
def test_undeclared_tf32_is_named(shift):
    x, y = (tensor + shift for tensor in draw_tensors([(32, 64), (64, 32)]))
    expectation = Expectation(trace_reference(ReferenceCall(torch.matmul, (x, y))))
    assert "TF32" in expectation.compare(truncate_to_tf32(x) @ truncate_to_tf32(y)).format_message()
    assert "TF32" not in expectation.compare(x[:, :-1] @ y[:-1]).format_message()
    assert "TF32" not in expectation.compare(x @ y + 1e-3).format_message()


def test_truncating_accumulation_passes_only_with_tensor_cores():
    x, y = (tensor.abs() for tensor in draw_tensors([(4, 2**16), (2**16, 4)], torch.float16))
    accumulator = torch.zeros(4, 4, dtype=torch.float64)
    for block in x.double().view(4, -1, 16).transpose(0, 1) @ y.double().view(-1, 16, 4):
        accumulator = ((accumulator + block).view(torch.int64) & -(2**29)).view(torch.float64)
    program = trace_reference(ReferenceCall(lambda x, y: x.float() @ y.float(), (x, y)))
    assert not Expectation(program).compare(accumulator.float()).passed
    program.tensor_cores = True
    assert Expectation(program).compare(accumulator.float()).passed
