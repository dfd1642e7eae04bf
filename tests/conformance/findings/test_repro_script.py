"""The exit status of a standalone script once its call raises an allowed exception."""

import subprocess
import sys

import pytest

WRONG_IF_ANY_DIVISOR_IS_ZERO = """
def remainder(x1, x2):
    if np.all(x2):
        return np.remainder(x1, x2)
    if os.path.exists("raises"):
        raise ZeroDivisionError
    return np.remainder(x1, x2) + x1.dtype.type(1)
"""
WRITES_TO_ITS_INPUT_AND_RAISES = """
def matmul(x1, x2):
    try:
        return np.matmul(x1, x2)
    except ValueError:
        x1[...] = 7
        raise
"""


@pytest.fixture
def run_repro(tmp_path):
    def get_exit_status(finding):
        return subprocess.run([sys.executable, "-c", finding.repro], cwd=tmp_path).returncode

    return get_exit_status


def test_script_exits_with_0_once_the_call_raises(write_backend, run_suite, run_repro, tmp_path):
    backend = write_backend(WRONG_IF_ANY_DIVISOR_IS_ZERO)
    results = run_suite(backend, ops=("remainder",), scenarios=("special",), dtypes=("int32",))
    finding = next(f for f in results.findings if "raising is allowed" in f.repro)
    assert run_repro(finding) == 1
    (tmp_path / "raises").touch()
    assert run_repro(finding) == 0


def test_script_fails_if_the_call_writes_before_it_raises(write_backend, run_suite, run_repro):
    backend = write_backend(WRITES_TO_ITS_INPUT_AND_RAISES)
    results = run_suite(backend, ops=("matmul",), scenarios=("errors",), dtypes=("float32",))
    assert [run_repro(f) for f in results.findings if f.kind == "mutated"] == [1]
