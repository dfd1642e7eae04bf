"""The adapters and tests in examples/, and other third-party libraries."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

QUICK_OPTIONS = {"scenarios": ("basic",), "profile": "quick"}


EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.slow_except_every(4)
@pytest.mark.parametrize(
    "backend",
    [
        str(EXAMPLES / "mlx_adapter.py"),
        str(EXAMPLES / "tinygrad_adapter.py"),
        "array_api_compat.torch",
        "array_api_compat.dask.array",
    ],
    ids=lambda name: Path(name).name,
)
def test_third_party_library_passes(backend, run_suite, monkeypatch):
    monkeypatch.setenv("DEV", "PYTHON")  # tinygrad then needs no compiler
    ops = ("floor", "max", "matmul", "permute_dims")
    results = run_suite(backend, ops=ops, dtypes=("float32",), **QUICK_OPTIONS)
    assert [cell.status for cell in results.cells] == ["pass"] * 4, results.findings


@pytest.mark.slow
def test_example_tests_pass():
    paths = [EXAMPLES / "test_triton_softmax.py", EXAMPLES / "test_with_strategies.py"]
    command = [sys.executable, "-m", "pytest", "-q", "-c", os.devnull, "--confcutdir", EXAMPLES]
    process = subprocess.run(
        [*command, "-pno:cacheprovider", *paths], capture_output=True, text=True
    )
    assert "4 passed" in process.stdout, process.stdout
