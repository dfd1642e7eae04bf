"""`check` sends the kernel to a worker process."""

import ctypes
import math
import os
import threading

import numpy as np
import pytest
import torch

from opconform.conformance import KernelError, check


@pytest.fixture
def _run_kernels_in_process():
    """Override the fixture of conftest.py, so that these tests use a real worker process."""


def get_kernel_error(kernel, op="softmax", **limits):
    limits = {"dtypes": "float32", "profile": "quick", "scenarios": "basic"} | limits
    with pytest.raises(KernelError) as error:
        check(kernel, op, **limits)
    return error.value


def test_kernel_limits_hold_during_generation_and_shrinking():
    def kernel(x, dim):
        if x.ndim != 3 or dim != -1 or x.dtype != np.float32 or not x.flags.c_contiguous:
            os.abort()
        return x.sum(dim) + (x.shape[-1] > 4)

    limits = {"dtypes": np.float32, "ranks": 3, "last_axis_only": True, "contiguous_only": True}
    error = get_kernel_error(kernel, "sum", **limits)
    assert (error.finding.kind, error.arguments["x"].shape) == ("value", (1, 1, 5))


def test_closure_over_an_unpicklable_object_is_checked():
    lock, scale = threading.Lock(), 1.01
    assert (
        get_kernel_error(lambda x: lock and np.exp(x) * x.dtype.type(scale), "exp").finding.kind
        == "value"
    )


def test_kernel_crash_is_reported_as_a_finding():
    error = get_kernel_error(
        lambda x: np.exp(x) if x.size else os.abort(), "exp", scenarios=("basic", "empty")
    )
    assert (error.finding.kind, error.finding.scenario) == ("crash", "empty")


class LeakyRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, slope):
        return torch.nn.functional.leaky_relu(x, slope)


class Prelu(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def forward(self, x):
        return torch.prelu(x, self.weight)


@pytest.mark.slow
@pytest.mark.parametrize(("kernel", "op"), [(LeakyRelu.apply, "leaky_relu"), (Prelu(), "prelu")])
def test_torch_class_defined_in_the_test_module_is_sent_to_the_worker(kernel, op):
    options = {"dtypes": "float32", "scenarios": "basic", "profile": "quick"}
    assert check(kernel, op, backend="torch", **options).checks


def test_exception_message_includes_the_source_location():
    assert "(in <lambda>, line" in str(get_kernel_error(lambda x: x.nothing, profile="quick"))


LIBM_EXP = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(math.exp)


@pytest.mark.slow
def test_module_level_ctypes_function_is_recreated_without_fork(monkeypatch):
    monkeypatch.delattr(os, "fork")
    kernel = lambda x: np.vectorize(LIBM_EXP, otypes="d")(np.minimum(x, 700))  # noqa: E731
    assert (
        get_kernel_error(kernel, "exp", dtypes="float64", scenarios="special").finding.kind
        == "value"
    )
