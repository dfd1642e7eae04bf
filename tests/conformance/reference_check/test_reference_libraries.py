import numpy as np
import pytest

from opconform.conformance import KernelError, check
from opconform.conformance.cli import main

EXAMPLE = np.linspace(-2, 3, 48, dtype=np.float32).reshape(4, 12), np.ones(12, np.float32)


def scale_rows(x, weight):
    return x * weight


def ignores_stride_sign(x, weight):
    return x * (weight if weight.strides[0] > 0 else weight[::-1])


@pytest.mark.slow
def test_a_numpy_finding_is_replayed_against_a_fix(tmp_path):
    results, fix = tmp_path / "results.json", tmp_path / "fix.py"
    with pytest.raises(KernelError, match="reversed: strides"):
        check(
            ignores_stride_sign,
            reference=scale_rows,
            example_inputs=EXAMPLE,
            scenarios="noncontiguous",
            results=results,
        )
    fix.write_text("kernel = lambda x, weight: weight * x\n")
    assert main(["replay", str(results)]) == 1
    assert main(["replay", str(results), "--backend", str(fix)]) == 0


@pytest.mark.slow
def test_a_wrong_custom_vjp_is_found_and_a_right_one_passes():
    jax = pytest.importorskip("jax")

    def make_kernel(factor):
        def kernel(x, weight):
            multiply = jax.custom_vjp(lambda x, weight: x * weight)
            multiply.defvjp(
                lambda x, weight: (x * weight, (x, weight)),
                lambda saved, g: (g * saved[1], factor * (g * saved[0]).sum(0)),
            )
            return multiply(x, weight)

        return kernel

    options = {
        "reference": lambda x, weight: x * weight,
        "example_inputs": tuple(map(jax.numpy.asarray, EXAMPLE)),
        "gradients": True,
        "scenarios": ("effects", "empty"),
    }
    assert check(make_kernel(1), **options).checks
    with pytest.raises(KernelError, match=r"grad\(weight\)"):
        check(make_kernel(1.001), **options, time_limit=1)
