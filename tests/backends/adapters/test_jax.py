"""The JAX adapter."""

import jax
import pytest

from opconform.conformance import KernelError
from opconform.conformance import check as check_kernel


@pytest.fixture(autouse=True)
def _isolate_compilation_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))


@pytest.mark.slow
def test_jax_passes_with_64_bit_dtypes_and_gradients(run_suite, assert_repro_fails):
    ops = ("multiply",)
    results = run_suite("jax", ops=ops, scenarios=("basic", "gradient"), profile="quick")
    assert results.conforms, results.findings
    assert results.backend.traits["flushes_subnormals"] == "True"
    dtypes = {
        dtype for cell in results.cells if cell.scenario == "gradient" for dtype in cell.dtypes
    }
    assert {"float64", "complex128"} & dtypes
    assert "complex64" in dtypes or "complex128" in dtypes
    for finding in {finding.reason: finding for finding in results.findings}.values():
        assert_repro_fails(finding)


@pytest.mark.slow
def test_wrong_gradient_in_jax_is_detected():
    def kernel(x):
        return x * jax.lax.stop_gradient(x)

    with pytest.raises(KernelError, match="grad"):
        check_kernel(kernel, "square", backend="jax", gradients=True, scenarios=(), profile="quick")


@pytest.mark.slow
@pytest.mark.skipif(jax.__version__ != "0.10.2", reason="confirmed on 0.10.2")
def test_severe_known_failures_of_jax_reproduce_without_opconform(assert_script_passes):
    program = """
import cmath, jax, numpy as np, jax.numpy as jnp
assert np.any(np.array([1j])) and not jnp.any(jnp.array([1j]))
assert jnp.linalg.matrix_rank(jnp.array([[0.3]]), rtol=0.6) == 0
assert cmath.acos(complex(-2, -0.0)).imag > 0 > jnp.acos(np.complex64(complex(-2, -0.0))).imag
assert jnp.cumulative_prod(jnp.full(2, 100, "int8"))[-1].item() != 100 * 100
z = -0.6 + 1.3j
slope = (cmath.acosh(z + 1e-6) - cmath.acosh(z)) / 1e-6
assert abs(jax.grad(jnp.acosh, holomorphic=True)(z) + slope) < 1e-4
assert jnp.isnan(jnp.abs(np.complex64(complex("nan+infj"))))
"""
    assert_script_passes(program)
