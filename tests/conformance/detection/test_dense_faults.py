"""The `dense` scenario finds the faults that show only in long sums of distinct values."""

import numpy as np
import pytest

from opconform.conformance import Dim, KernelError, check
from opconform.conformance.session.replay import replay_findings

ROUNDING_MATMUL = """
def matmul(x1, x2, **options):
    if x1.dtype != np.float16 or x1.ndim < 2 or x2.ndim < 2:
        return np.matmul(x1, x2, **options)
    total = np.float16(0)
    for start in range(0, x1.shape[-1], 64):
        block = np.float32(x1[..., start : start + 64]) @ np.float32(x2[..., start : start + 64, :])
        total = np.float16(total + block)
    return total
"""


def normalize_in_one_pass(x):
    mean = x.mean(-1, keepdims=True)
    return (x - mean) / np.sqrt((x * x).mean(-1, keepdims=True) - mean * mean + np.float32(1e-5))


def normalize_in_two_passes(x):
    deviations = x - x.mean(-1, keepdims=True)
    return deviations / np.sqrt((deviations**2).mean(-1, keepdims=True) + np.float32(1e-5))


def check_layer_norm(kernel, **options):
    return check(
        kernel,
        op="layer_norm",
        backend="numpy",
        dtypes="float32",
        profile="quick",
        last_axis_only=True,
        verbose=False,
        **options,
    )


def test_a_rounded_accumulator_is_shrunk_labelled_and_reproduced(
    run_suite, write_backend, assert_repro_fails, assert_script_passes
):
    backend = write_backend(ROUNDING_MATMUL)
    results = run_suite(
        backend, dialect="numpy", ops=("matmul",), scenarios=("dense",), profile="quick"
    )
    (finding,) = results.findings
    assert (finding.kind, finding.dtype) == ("value", "float16")
    assert "statistical limit" in finding.message
    assert finding.notes[0].startswith("the bound is statistical; the exact oracle confirms")
    assert finding.operands[0].shape[-1] < 16384
    assert_repro_fails(finding)
    assert "σ" in next(replay_findings(results, [finding], backend)).failure

    write_backend()
    assert_script_passes(finding.repro)
    assert next(replay_findings(results, [finding], backend))[1:] == ("", "")


def test_check_rejects_a_one_pass_variance_by_default():
    with pytest.raises(KernelError) as raised:
        check_layer_norm(normalize_in_one_pass)
    assert "dense" in {finding.scenario for finding in raised.value.results.findings}


@pytest.mark.parametrize("seed", range(2))
def test_declared_dimensions_keep_the_offset(seed):
    dims = {"hidden": Dim(multiple_of=256, max=1024)}
    options = {"shapes": ("rows hidden",), "dims": dims, "scenarios": "dense", "seed": seed}
    assert check_layer_norm(normalize_in_two_passes, **options).checks >= 5
    with pytest.raises(KernelError, match="statistical"):
        check_layer_norm(normalize_in_one_pass, **options)
