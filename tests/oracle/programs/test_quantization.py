"""References that take or return float8."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
import torch

from opconform.backends.adapters.reference import compute_expectation
from opconform.conformance import assert_close
from opconform.oracle.programs.expectation import Expectation

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


def draw_normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def quantize(x, block_size, variant="", dtype=E4M3):
    """Return `x` in float8, and one scale for each `block_size` elements."""
    limit = torch.finfo(E5M2 if variant == "wrong format" else dtype).max
    blocks = x.float().reshape(-1, block_size)
    scales = blocks.abs().amax(1, keepdim=True) / limit
    y = blocks * (1 / scales) if variant == "reciprocal" else blocks / scales
    y = y * 1.005 if variant == "wrong scale" else y
    codes = (y.clamp(-limit, limit) if variant == "clamp" else y).to(dtype)
    if variant == "truncation":
        codes = (codes.view(torch.uint8) - (codes.float().abs() > y.abs()).byte()).view(dtype)
    return codes.reshape(x.shape), scales


def is_close(actual, reference, *inputs):
    return compute_expectation(reference, inputs).compare(actual).passed


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("block_size", [16 * 128, 128, 16], ids=["tensor", "row", "block"])
def test_quantizer_may_differ_only_at_a_rounding_boundary(block_size, dtype):
    x = draw_normal(16, 128).to(dtype)
    expectation = compute_expectation(partial(quantize, block_size=block_size), (x,))
    variants = ("reciprocal", "clamp", "truncation", "wrong scale", "wrong format")
    passed = [v for v in variants if expectation.compare(quantize(x, block_size, v)).passed]
    assert passed == ["reciprocal", "clamp"]


def test_reciprocal_flips_some_ties_and_passes_through_a_product():
    x, weight = draw_normal(64, 256).bfloat16(), (draw_normal(32, 256, seed=1) * 100).to(E4M3)

    def apply_linear(x, weight, variant=""):
        codes, scales = quantize(x, 256, variant)
        if variant:
            return codes.float() @ weight.float().T * scales
        return torch._scaled_mm(codes, weight.T, scales, torch.ones(1, 32), out_dtype=torch.float32)

    assert (quantize(x, 256)[0] != quantize(x, 256, "reciprocal")[0]).any()
    assert_close(apply_linear(x, weight, "reciprocal"), reference=apply_linear, inputs=(x, weight))
    for variant in ("truncation", "wrong scale"):
        assert not is_close(apply_linear(x, weight, variant), apply_linear, x, weight)


@pytest.mark.parametrize("seed", range(3))
def test_ties_may_all_move_in_one_direction_before_a_sum(seed):
    x = (draw_normal(64, 512, seed=seed) * 20).round().abs()

    def sum_quantized(x, error=0.0):
        return (x * 3 / (3 + error)).to(E4M3).float().sum(-1)

    assert_close(sum_quantized(x, -4e-7), reference=sum_quantized, inputs=(x,))


def test_missing_saturation_fails():
    x = draw_normal(100) * 30_000
    assert not is_close(x.to(E5M2), lambda x: x.clamp(-57344, 57344).to(E5M2), x)


def test_cast_of_an_input_has_no_freedom_at_a_tie():
    x, dtype = np.float32([1.0625, 1.1875, 3]), ml_dtypes.float8_e4m3fn
    assert is_close(np.array([1, 1.25, 3], dtype), lambda x: x.astype(dtype), x)
    assert not is_close(np.array([1.125, 1.25, 3], dtype), lambda x: x.astype(dtype), x)


def multiply_on_simulated_tensor_cores(a, b):
    """Add blocks of 32 products, each truncated to 13 fraction bits of the largest addend."""
    total = torch.zeros(len(a), b.shape[1], 1, dtype=torch.float64)
    for products in (a.double()[:, None] * b.double().T).split(32, -1):
        terms = torch.cat([total, products], -1)
        unit = 2 ** (terms.abs().amax(-1, keepdim=True).log2().floor() - 13)
        total = ((terms / unit).trunc() * unit).sum(-1, keepdim=True)
    return total[..., 0].float()


@pytest.mark.parametrize("mean", [0, 200])
@pytest.mark.parametrize("length", [64, 2048])
def test_narrow_accumulator_passes_only_on_tensor_cores(length, mean):
    a, b = ((draw_normal(16, length, seed=seed) * 50 + mean).to(E4M3) for seed in (0, 1))
    program = compute_expectation(lambda a, b: a.float() @ b.float().T, (a, b)).program
    actual = multiply_on_simulated_tensor_cores(a, b.T)
    assert not Expectation(program).compare(actual).passed
    program.tensor_cores = True
    assert Expectation(program).compare(actual).passed
    assert not Expectation(program).compare(actual * 1.25).passed
