"""What the torch adapter declares, under torch's global settings. No GPU is needed."""

import multiprocessing
import re
from dataclasses import replace

import pytest
import torch
from torch.torch_version import TorchVersion

from opconform.backends.adapters.array_api import NUMPY_ADAPTER
from opconform.backends.adapters.torch import calls
from opconform.backends.adapters.torch.adapter import TorchAdapter


@pytest.mark.parametrize("version", ["2.13.0", "2.13.0+cpu"])
def test_torch_version_has_the_exact_type_str(monkeypatch, version):
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    declared = TorchAdapter("torch").declare().version
    assert (type(declared), declared) == (str, "2.13.0")


@pytest.mark.parametrize("field", ["version", "device", "dialect", "standard"])
def test_every_declared_string_has_the_exact_type_str(field):
    declared = getattr(replace(NUMPY_ADAPTER.declare(), **{field: TorchVersion("1.2")}), field)
    assert (type(declared), declared) == (str, "1.2")


class CudaStub(TorchAdapter):
    """An adapter that declares its capabilities as on CUDA. The precision settings exist in a CPU build too."""

    def __init__(self):
        super(TorchAdapter, self).__init__(torch, "torch")
        self.device, self.is_accelerator = torch.device("cuda"), True
        calls.enable_full_precision()

    def _supports_dtype(self, dtype):
        return True


def read_precision(connection, statement):
    exec(statement)
    tf32, cudnn = CudaStub().declare().traits.tf32, torch.backends.cudnn
    connection.send((tf32, cudnn.conv.fp32_precision, cudnn.allow_tf32))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("statement", "expected_tf32"),
    [
        ("", False),
        ("torch.set_float32_matmul_precision('high')", True),
        ("torch.backends.cuda.matmul.allow_tf32 = True", True),
        ("torch.backends.cuda.matmul.fp32_precision = 'tf32'", True),
        ("torch.backends.cuda.matmul.fp32_precision = 'ieee'", False),
        ("torch.backends.cudnn.conv.fp32_precision = 'tf32'", False),
        ("torch.backends.fp32_precision = 'tf32'", True),
        ("torch.backends.fp32_precision = 'ieee'", False),
    ],
)
def test_tf32_is_declared_for_matmul_and_disabled_for_convolution(statement, expected_tf32):
    # The settings are global and cannot be reset to their defaults, so a child process sets them.
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=read_precision, args=(sender, statement))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert receiver.recv() == (expected_tf32, "ieee", False)


def test_profiler_counts_one_op_for_each_tensor_on_the_slow_path():
    adapter, tensors = TorchAdapter("torch"), (torch.ones(2),) * 3
    assert adapter.path("_foreach_add", [tensors, tensors], {}) == "3 ops on single tensors"
    assert not adapter.declare().paths  # the CPU has no other path


@pytest.mark.parametrize(
    ("message", "is_missing_kernel"),
    [
        ("NotImplementedError: \"addmm_cuda\" not implemented for 'Char'", True),
        ("NotImplementedError: Could not run 'aten::histogram.bin_ct' with arguments", True),
        ("RuntimeError: cuFFT error: CUFFT_INVALID_SIZE", False),
    ],
)
def test_only_a_missing_kernel_on_an_accelerator_is_unsupported(
    message, is_missing_kernel, monkeypatch
):
    monkeypatch.setattr(calls, "enable_full_precision", lambda: None)
    pattern = CudaStub().declare().missing_kernel_pattern
    assert bool(re.search(pattern, message)) == is_missing_kernel
    assert not TorchAdapter("torch").declare().missing_kernel_pattern
