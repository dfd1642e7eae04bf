"""The op's arguments reach kernels that are written in many styles."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from opconform.backends.adapters.user_kernel import Kernel
from opconform.conformance import KernelError, check
from opconform.conformance.kernel_check.interface import inspect_kernel
from opconform.conformance.kernel_check.parameters import bind_parameters
from opconform.oracle.dialects import find_signature

QUICK_OPTIONS = {"dtypes": "float32", "profile": "quick", "scenarios": "basic"}
ATTENTION = "scaled_dot_product_attention"


def compute_attention(*args, **kwargs):
    """torch's fused CPU kernel has known failures, which a user's kernel does not inherit."""
    with sdpa_kernel(SDPBackend.MATH):
        return functional.scaled_dot_product_attention(*args, **kwargs)


@pytest.mark.slow_except_every(4)
@pytest.mark.parametrize("op", ["sum", "max", "mean", "prod", "argmax", "var", "any"])
def test_reduction_without_an_axis_is_never_expected_to_use_one(op):
    reduce = getattr(np, op)
    options = QUICK_OPTIONS | {"scenarios": ("size1", "special")}
    assert check(lambda x: reduce(x), op, **options).score == (2, 2)


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, dim=-1):
        ctx.dim = dim
        ctx.save_for_backward(y := x.softmax(dim))
        return y

    @staticmethod
    def backward(ctx, g):
        (y,) = ctx.saved_tensors
        return y * (g - (g * y).sum(ctx.dim, keepdim=True)), None


class LeakyRelu(torch.autograd.Function):
    @staticmethod
    def forward(x, slope):
        return functional.leaky_relu(x, slope)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.slope = inputs[1]


class RMSNorm(nn.Module):
    def __init__(self, hidden_size, eps=1e-6, uses_weight=True):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(hidden_size))
        self.variance_epsilon, self.uses_weight = eps, uses_weight

    def forward(self, hidden_states):
        weight = self.weight if self.uses_weight else None
        shape = hidden_states.shape[-1:]
        return functional.rms_norm(hidden_states, shape, weight, self.variance_epsilon)


@torch.library.custom_op("opconform_tests::leaky", mutates_args=())
def custom_leaky_relu(x: torch.Tensor, slope: float) -> torch.Tensor:
    return functional.leaky_relu(x, slope)


def clamp_by_numbers(x, lo=0.0, hi=1.0):
    assert isinstance(lo, int | float)
    assert isinstance(hi, int | float)
    return x.clamp(lo, hi)


def sum_along_one_axis(x, dim: int):
    return x.sum([int(dim)])


def normalize_last_axis(x, weight=None, bias=None, eps=1e-5):
    return functional.layer_norm(x, x.shape[-1:], weight, bias, eps)


CORRECT_TORCH_KERNELS = {
    "builtin attention": (functional.scaled_dot_product_attention, ATTENTION),
    "attention without a mask": (lambda q, k, v: compute_attention(q, k, v), ATTENTION),
    "attention with a mask": (lambda q, k, v, mask: compute_attention(q, k, v, mask), ATTENTION),
    "attention with attn_mask": (
        lambda q, k, v, attn_mask=None: compute_attention(q, k, v, attn_mask),
        ATTENTION,
    ),
    "flash attention names": (
        lambda q, k, v, causal, sm_scale: compute_attention(
            q, k, v, is_causal=causal, scale=float(sm_scale)
        ),
        ATTENTION,
    ),
    "Function.apply": (Softmax.apply, "softmax"),
    "Function with setup_context": (LeakyRelu.apply, "leaky_relu"),
    "module with an axis": (nn.Softmax(dim=1), "softmax"),
    "module with a setting": (nn.GELU(approximate="tanh"), "gelu"),
    "module without settings": (nn.SiLU(), "silu"),
    "module with a weight": (RMSNorm(8), "rms_norm"),
    "module with a shape": (nn.LayerNorm(8), "layer_norm"),
    "module without a bias": (nn.Linear(3, 4, bias=False), "linear"),
    "module with a stride": (nn.Conv1d(2, 2, 3, stride=2, padding=1), "conv1d"),
    "builtin": (torch.softmax, "softmax"),
    "builtin method": (torch.Tensor.sum, "sum"),
    "builtin under another name": (torch.special.expit, "sigmoid"),
    "partial of a builtin": (partial(functional.gelu, approximate="tanh"), "gelu"),
    "partial with a bound operand": (partial(normalize_last_axis, weight=None), "layer_norm"),
    "custom op": (custom_leaky_relu, "leaky_relu"),
    "registered op": (torch.ops.opconform_tests.leaky, "leaky_relu"),
    "numbers as bounds": (clamp_by_numbers, "clip"),
    "integer axis": (sum_along_one_axis, "sum"),
    "operands in torch's order": (lambda ids, w: w[ids], "embedding"),
    "axis between operands": (lambda input, dim, index: input.gather(dim, index), "gather"),
    "unnamed tuple": (lambda x, k: tuple(x.topk(k)), "topk"),
    "no groups": (lambda x, w: functional.conv1d(x, w), "conv1d"),
    "no optional operand": (lambda x, groups: functional.group_norm(x, groups), "group_norm"),
    "statistics updated in place": (functional.batch_norm, "batch_norm"),
    "variadic": (lambda *args: torch.add(*args), "add"),
}


@pytest.mark.slow_except_every(2)
@pytest.mark.parametrize(
    ("kernel", "op"), CORRECT_TORCH_KERNELS.values(), ids=CORRECT_TORCH_KERNELS
)
def test_correct_kernel_passes(kernel, op):
    assert check(kernel, op, backend="torch", **QUICK_OPTIONS).checks >= 8


def test_backward_pass_of_a_function_class_is_checked():
    results = check(Softmax, "softmax", backend="torch", gradients=True, **QUICK_OPTIONS)
    assert results.score == (2, 2)


WRONG_KERNELS = {
    "lo": (lambda x, lo=0.0, hi=1.0: x.clone(), "clip"),
    "ddof": (lambda x, ddof=1: x.var(), "var"),
    "epsilon": (lambda x, epsilon=1e-5: normalize_last_axis(x), "layer_norm"),
    "keep_dims": (lambda x, keep_dims=False: x.sum(), "sum"),
    "gamma": (lambda x, gamma=1.0: normalize_last_axis(x), "layer_norm"),
    "beta": (
        lambda x, eps, gamma=None, beta=None: normalize_last_axis(x, gamma, None, eps),
        "layer_norm",
    ),
    "mask": (lambda q, k, v, mask=None: compute_attention(q, k, v), ATTENTION),
    "additive mask": (
        lambda q, k, v, attn_mask=None: compute_attention(
            q, k, v, None if attn_mask is None or attn_mask.is_floating_point() else attn_mask
        ),
        ATTENTION,
    ),
    "causal": (lambda q, k, v, causal=False: compute_attention(q, k, v), ATTENTION),
    "weight of a module": (RMSNorm(8, uses_weight=False), "rms_norm"),
    "another builtin": (torch.log_softmax, "softmax"),
}


@pytest.mark.slow_except_every(2)
@pytest.mark.parametrize(("kernel", "op"), WRONG_KERNELS.values(), ids=WRONG_KERNELS)
def test_kernel_that_ignores_a_parameter_fails(kernel, op):
    with pytest.raises(KernelError) as error:
        check(kernel, op, backend="torch", **QUICK_OPTIONS)
    assert error.value.finding.kind in ("value", "shape")


def test_unmatched_parameter_is_rejected_until_it_is_mapped():
    def kernel(x, bessel=0):
        return np.var(x)

    with pytest.raises(TypeError, match=r"kernel's bessel .* var's axis, .*correction"):
        check(kernel, "var", **QUICK_OPTIONS)
    with pytest.raises(KernelError) as error:
        check(kernel, "var", parameters={"bessel": "correction"}, **QUICK_OPTIONS)
    assert error.value.arguments["correction"] != 0
    assert check(kernel, "var", parameters={"bessel": None}, **QUICK_OPTIONS).checks


def test_unmatched_parameter_is_accepted_if_the_op_has_none_left():
    assert check(lambda x, block=128: np.exp(x), "exp", **QUICK_OPTIONS).checks


def test_mapping_reaches_variadic_keywords():
    def kernel(x, **options):
        return np.var(x, ddof=options["bessel"], axis=options["axis"], keepdims=options["keepdims"])

    assert check(
        kernel, "var", parameters={"bessel": "correction"}, fixed={"dtype": None}, **QUICK_OPTIONS
    ).checks


def test_fixed_parameter_has_its_value_in_every_call():
    assert check(
        lambda x: np.var(x, 0, ddof=1), "var", fixed={"axis": 0, "correction": 1}, **QUICK_OPTIONS
    ).checks
    with pytest.raises(KernelError) as error:
        check(lambda x: np.var(x, 0), "var", fixed={"axis": 0, "correction": 1}, **QUICK_OPTIONS)
    assert (error.value.arguments["axis"], error.value.arguments["correction"]) == (0, 1)


def test_destination_is_passed_only_to_a_kernel_that_takes_one():
    options = QUICK_OPTIONS | {"scenarios": ("basic", "out")}
    assert check(lambda x: np.exp(x), "exp", **options).score == (1, 1)
    assert check(lambda x, out=None: np.exp(x, out=out), "exp", **options).score == (2, 2)
    with pytest.raises(KernelError):
        check(lambda x, out=None: np.exp(x), "exp", **options)


@pytest.mark.parametrize(
    ("kernel", "op", "options", "message"),
    [
        (lambda x, a=0: x, "var", {"parameters": {"b": "axis"}}, "key 'b'.*are x, a"),
        (lambda x, a=0: x, "var", {"parameters": {"a": "dof"}}, "'dof'.*correction"),
        (lambda x, a, b: x, "var", {"parameters": {"a": "axis", "b": "axis"}}, "more than one"),
        (lambda x, a: x, "var", {"parameters": {"a": None}}, "a would get no value"),
        (lambda x: x, "var", {"parameters": ["x"]}, "must be a dict"),
        (lambda x: x, "var", {"fixed": {"dof": 1}}, "fixed= names 'dof'"),
        (lambda x: x, "var", {"fixed": {"axis": 0}, "last_axis_only": True}, "fixed to 0"),
        (lambda x: x, "layer_norm", {"fixed": {"weight": np.ones(2)}}, "fixed to a ndarray"),
        (lambda x: x, "max_pool1d", {}, "the required kernel_size"),
    ],
)
def test_invalid_binding_is_rejected_with_its_cause(kernel, op, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check(kernel, op, **options)


def test_pybind11_signature_is_read_from_the_docstring():
    class Builtin:
        """leaky(x: torch.Tensor, slope: float) -> torch.Tensor"""

        @property
        def __signature__(self):
            raise ValueError("no signature found")

        def __call__(self, x, slope, /):
            return functional.leaky_relu(x, slope)

    assert check(Builtin(), "leaky_relu", backend="torch", **QUICK_OPTIONS).checks


SPELLINGS = {
    "axis": ["axis", "dim", "dims"],
    "keepdims": ["keepdim", "keep_dims", "keepDims"],
    "correction": ["correction", "ddof"],
}


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.data())
def test_parameters_bind_in_any_order_spelling_and_kind(data):
    op_names = data.draw(st.lists(st.sampled_from([*SPELLINGS]), unique=True))
    names = [data.draw(st.sampled_from(SPELLINGS[name])) for name in op_names]
    declared = ["data", *names]
    marker = data.draw(st.sampled_from(["/", "*"] if names else ["/"]))
    declared.insert(data.draw(st.integers(1, len(declared) - (marker == "*"))), marker)
    function = eval(f"lambda {', '.join(declared)}: [{', '.join(['data', *names])}]")

    binding = bind_parameters(find_signature("var"), inspect_kernel(function), "numpy", {}, {})
    kernel = Kernel(function, "var", (), ("x",), binding.arguments, None, ())
    assert kernel("x", **{name: name for name in op_names}) == ["x", *op_names]
    assert {*SPELLINGS} - {*op_names} <= {*binding.untested}
