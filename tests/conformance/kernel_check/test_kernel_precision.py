"""Which arithmetic `check` accepts from a kernel."""

import math

import pytest
import torch

from opconform.conformance import KernelError, check

QUICK_OPTIONS = {"backend": "torch", "profile": "quick"}
HALF_DTYPES = ("float16", "bfloat16")


def llama_rms_norm(x, weight, eps=1e-6):
    wide = x.to(torch.float32)
    wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)
    return weight * wide.to(x.dtype)


def accumulate_in_dtype(x):
    """Sum the last axis in 8 sequential lanes of the dtype of x."""
    total = x.new_zeros((*x.shape[:-1], 8))
    for chunk in torch.nn.functional.pad(x, (0, -x.shape[-1] % 8)).split(8, -1):
        total = total + chunk
    return total.sum(-1, keepdim=True)


def get_kernel_error(kernel, op, **options):
    with pytest.raises(KernelError) as error:
        check(kernel, op, **QUICK_OPTIONS, **options)
    return error.value


@pytest.mark.slow
def test_intermediate_may_be_stored_in_the_dtype_of_the_operand():
    results = check(llama_rms_norm, "rms_norm", dtypes=HALF_DTYPES, **QUICK_OPTIONS)
    assert results.statuses == {"pass": 7}


def test_half_intermediates_can_be_forbidden():
    options = {"dtypes": "bfloat16", "scenarios": "basic", "half_intermediates": False}
    assert get_kernel_error(llama_rms_norm, "rms_norm", **options).finding.kind == "value"


def rms_norm_with_half_accumulator(x, eps=1e-6):
    mean = accumulate_in_dtype(x * x).float() / x.shape[-1]
    return (x * torch.rsqrt(mean + eps)).to(x.dtype)


def prod_with_half_accumulator(x):
    product = x.new_ones(x.shape[:-1])
    for factor in x.unbind(-1):
        product = product * factor
    return product


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize(
    ("kernel", "op", "scenario"),
    [
        (lambda x: accumulate_in_dtype(x)[..., 0], "sum", "large"),
        (rms_norm_with_half_accumulator, "rms_norm", "dense"),
        (prod_with_half_accumulator, "prod", "basic"),
    ],
)
def test_accumulator_in_the_dtype_of_the_operand_fails(kernel, op, scenario):
    error = get_kernel_error(kernel, op, dtypes="bfloat16", scenarios=scenario, last_axis_only=True)
    assert error.finding.kind == "value"


@pytest.mark.parametrize(("dtype", "factor"), [(torch.float16, 1.01), (torch.bfloat16, 1.06)])
def test_kernel_that_is_wrong_only_in_half_precision_fails_by_default(dtype, factor):
    error = get_kernel_error(
        lambda x: x.exp() * (factor if x.dtype is dtype else 1), "exp", scenarios="basic"
    )
    assert {f"torch.{finding.dtype}" for finding in error.results.findings} == {str(dtype)}


def base2_softmax(x):
    scaled = x * math.log2(math.e)
    weights = torch.exp2(scaled - scaled.amax(-1, keepdim=True))
    return weights / weights.sum(-1, keepdim=True)


def base2_log_softmax(x):
    scaled = x * math.log2(math.e)
    shifted = scaled - scaled.amax(-1, keepdim=True)
    return (shifted - shifted.exp2().sum(-1, keepdim=True).log2()) * math.log(2)


@pytest.mark.parametrize(
    ("kernel", "op"), [(base2_softmax, "softmax"), (base2_log_softmax, "log_softmax")]
)
def test_softmax_may_scale_its_logits_for_exp2(kernel, op):
    assert check(kernel, op, scenarios=("basic", "special"), **QUICK_OPTIONS).score == (2, 2)


@pytest.mark.slow_except_every(4)
@pytest.mark.parametrize("dtype", ["float32", *HALF_DTYPES])
@pytest.mark.parametrize(
    "kernel",
    [
        lambda x: x.exp() / x.exp().sum(-1, keepdim=True),
        lambda x: base2_softmax(x * math.log(2)),
        lambda x: base2_softmax(x).roll(1, -1),
    ],
    ids=["without the maximum", "without the scaling", "shifted"],
)
def test_allowance_for_exp2_admits_no_wrong_softmax(kernel, dtype):
    error = get_kernel_error(kernel, "softmax", dtypes=dtype, scenarios="special")
    assert error.finding.kind == "value"
