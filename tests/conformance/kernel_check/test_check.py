"""`check`, as the author of one kernel calls it."""

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import as_strided

from opconform.conformance import KernelError, check


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    # Along an outer axis, NumPy would accumulate float16 in float16.
    total = weights.sum(axis, np.promote_types(x.dtype, np.float32), keepdims=True)
    return (weights / total).astype(x.dtype)


def get_kernel_error(kernel, op="softmax", **limits):
    limits = {"dtypes": "float32", "profile": "quick", "scenarios": "basic"} | limits
    with pytest.raises(KernelError) as error:
        check(kernel, op, **limits)
    return error.value


def test_correct_kernel_passes_on_every_axis():
    results = check(softmax, op="softmax", ranks=range(1, 6), profile="quick")
    assert results.score == (7, 7)
    checked = {dtype for cell in results.cells for dtype in cell.dtypes}
    assert checked == {"float16", "float32", "float64"}


def test_softmax_that_is_wrong_only_past_column_128_is_detected():
    def kernel(x):
        weights = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
        return weights / weights[..., :128].sum(-1, keepdims=True)

    error = get_kernel_error(kernel, scenarios="special")
    assert error.arguments["x"].shape == (129,)
    assert "fails from length 129 on" in str(error)


def softmax_ignoring_strides(x):
    has_positive_strides = min(x.strides, default=0) > 0 and x.size
    return softmax(
        as_strided(x, strides=np.empty_like(x, order="C").strides) if has_positive_strides else x
    )


def test_softmax_that_ignores_strides_fails_unless_contiguous_only_is_set():
    error = get_kernel_error(softmax_ignoring_strides, scenarios="noncontiguous")
    assert "passes when x is contiguous" in str(error)
    assert not error.arguments["x"].flags.c_contiguous
    options = {"dtypes": "float32", "profile": "quick", "contiguous_only": True}
    assert check(softmax_ignoring_strides, "softmax", **options).checks > 50


@pytest.mark.slow
def test_custom_backward_pass_of_a_torch_kernel_is_checked():
    class Softmax(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(y := x.softmax(-1))
            return y

        @staticmethod
        def backward(ctx, g):
            (y,) = ctx.saved_tensors
            return g * y * (1 - y)

    limits = {"backend": "torch", "dtypes": torch.float32, "profile": "quick", "gradients": True}
    assert get_kernel_error(lambda x: Softmax.apply(x), **limits).finding.kind == "gradient"


@pytest.mark.slow
def test_layer_norm_kernel_receives_only_the_operands_in_its_signature():
    def kernel(x, weight, eps=1e-5):
        widened = x.astype(float)
        centred = widened - widened.mean(-1, keepdims=True)
        scaled = centred / np.sqrt((centred**2).mean(-1, keepdims=True) + eps)
        return (scaled * weight).astype(x.dtype)

    assert check(kernel, "layer_norm", dtypes="float32", profile="quick").score == (7, 7)
    assert (
        get_kernel_error(lambda x, weight, eps: kernel(x, weight), "layer_norm").arguments["eps"]
        != 1e-5
    )


def test_option_parameter_is_not_bound_to_an_operand_and_keywords_are_forwarded():
    def kernel(x, epsilon=1e-5):
        return torch.nn.functional.layer_norm(x, x.shape[-1:], eps=epsilon)

    assert check(kernel, "layer_norm", backend="torch", scenarios="basic", profile="quick").checks
    assert get_kernel_error(lambda *args, **kwargs: softmax(*args)).arguments["axis"] != -1


def test_limits_hold_for_every_operand():
    assert check(
        lambda a, b: np.einsum("ik,kj->ij", a, b),
        "matmul",
        ranks=2,
        dtypes="int32",
        profile="quick",
    ).checks
    add_flattened = lambda a, b: (a.ravel() + b.ravel()).reshape(a.shape)  # noqa: E731
    assert check(
        add_flattened, "add", same_shapes_only=True, dtypes="int32", profile="quick"
    ).checks
    get_kernel_error(add_flattened, "add", dtypes="int32", profile="quick")


@pytest.mark.parametrize(
    ("kernel", "options", "message"),
    [
        (softmax, {"op": "sofmax"}, "the nearest is 'softmax'"),
        (softmax, {"op": "softmax", "dtypes": "int8"}, "not defined for int8"),
        (softmax, {"op": "softmax", "dtypes": "bfloat16"}, "has no bfloat16"),
        (softmax, {"op": "softmax", "ranks": -1}, "ranks must be"),
        (softmax, {"op": "softmax", "ranks": 0}, "nothing was checked"),
        (softmax, {"op": "softmax", "gradients": True}, "has no gradients"),
        (lambda x, block: x, {"op": "softmax"}, r"called with \(x\).*takes \(x, block\)"),
        ("softmax", {"op": "softmax"}, "must be a function"),
    ],
)
def test_invalid_argument_raises_an_error_that_names_it(kernel, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        check(kernel, profile="quick", **options)


def test_op_without_arrays_can_be_checked():
    assert check(
        lambda n: np.fft.fftfreq(n), "fft.fftfreq", dtypes="float64", profile="quick"
    ).checks
