"""The script of a finding of `check(op=...)` calls the kernel, and not the library."""

from importlib import import_module

import numpy as np
import pytest

from opconform.conformance import KernelError, check

KERNEL_SOURCE = """
import numpy as np
def variance(values, ddof=0):
    return np.var(values, ddof={ddof})
"""


def get_finding(kernel):
    with pytest.raises(KernelError) as error:
        check(kernel, "var", dtypes="float32", profile="quick", scenarios="basic", verbose=False)
    return next(finding for finding in error.value.findings if finding.kind == "value")


def test_script_fails_until_the_kernel_is_fixed(
    tmp_path, monkeypatch, assert_repro_fails, assert_script_passes
):
    path = tmp_path / "variance_kernel.py"
    path.write_text(KERNEL_SOURCE.format(ddof="ddof - 1"))
    monkeypatch.syspath_prepend(tmp_path)
    finding = get_finding(import_module("variance_kernel").variance)
    assert_repro_fails(finding)
    path.write_text(KERNEL_SOURCE.format(ddof="ddof"))
    assert_script_passes(finding.repro)


def test_script_embeds_a_lambda(assert_repro_fails):
    assert_repro_fails(get_finding(lambda x: np.var(x) + np.float32(1)))
