"""What `check` reports."""

import pickle

import numpy as np
import pytest

from opconform.conformance import KernelError, check

QUICK_OPTIONS = {"dtypes": "float32", "profile": "quick"}


def exp_with_three_faults(x):
    if not x.size:
        raise IndexError("no element 0")
    if not x.flags.c_contiguous:
        return np.exp(x) + 1
    return np.exp(np.nan_to_num(x, nan=0, posinf=np.inf, neginf=-np.inf))


def test_every_cause_is_reported_with_wrong_values_first():
    with pytest.raises(KernelError) as raised:
        check(exp_with_three_faults, "exp", **QUICK_OPTIONS)
    error = raised.value
    assert [finding.kind for finding in error.findings] == ["value", "value", "raised"]
    assert error.finding is error.findings[0]
    assert len(error.results.cells) == 7
    for cause in ("passes when x is contiguous", "expected nan", "IndexError: no element 0"):
        assert cause in str(error)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_progress_and_coverage_are_printed_unless_verbose_is_false(capsys):
    options = QUICK_OPTIONS | {"scenarios": ("basic", "size1")}
    check(lambda x: np.var(x), "var", **options)
    printed = capsys.readouterr().err
    assert "[2/2] var · size1" in printed
    assert "parameters: axis, correction, dtype, keepdims" in printed
    assert "dtypes: float64, float16" in printed
    assert "scenarios: empty, noncontiguous" in printed
    check(lambda x: np.var(x), "var", verbose=False, **options)
    assert capsys.readouterr().err == ""


def test_inexact_kernel_passes_and_is_reported(capsys):
    def kernel(x):
        return (np.exp(x.astype(float)) * (1 + (x != 0) * 8 * 2**-23)).astype(x.dtype)

    assert check(kernel, "exp", scenarios="basic", **QUICK_OPTIONS).statuses == {"inexact": 1}
    assert "INEXACT exp · basic" in capsys.readouterr().err
