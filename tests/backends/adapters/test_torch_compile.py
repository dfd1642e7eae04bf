"""The torch.compile adapter."""

from shutil import which

import pytest


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))


@pytest.mark.slow
@pytest.mark.skipif(not which("c++"), reason="Inductor needs a C++ compiler")
def test_torch_compile_compiles_the_call_and_its_backward_pass(run_suite):
    results = run_suite("torch-compile", ops=("sin",), scenarios=("gradient",), profile="quick")
    (cell,) = results.cells
    assert (cell.status, cell.fallback) == ("pass", 0)
