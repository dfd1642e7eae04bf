"""Subnormal numbers may be flushed only where the dialect or the backend's traits allow it."""

import numpy as np
import pytest

from opconform.oracle.dialects import find_signature
from opconform.oracle.dtypes import as_dtype, float32
from opconform.oracle.evaluation.binding import bind_arguments
from opconform.oracle.evaluation.expectation import compute_expectation
from opconform.oracle.traits import Traits


def accepts_product(actual, x1, x2, dtype, *, dialect="reference", traits=None):
    numpy_dtype, signature = as_dtype(dtype).numpy, find_signature("multiply", dialect)
    call = bind_arguments(signature, (np.array([x1], numpy_dtype), np.array([x2], numpy_dtype)), {})
    (output,) = compute_expectation(signature, call, traits or Traits()).outputs
    return not output.find_mismatch_indices(np.array([actual], numpy_dtype)).size


@pytest.mark.parametrize("declared", [(float32,), ["float32"], "float32", np.float32])
@pytest.mark.parametrize(
    ("dtype", "may_flush"),
    [
        ("float32", True),
        ("complex64", True),
        ("bfloat16", True),
        ("float16", False),
        ("float64", False),
        ("complex128", False),
    ],
)
def test_flushing_float32_applies_only_to_dtypes_with_its_exponent_range(
    declared, dtype, may_flush
):
    traits, smallest_normal = Traits(flushes_subnormals=declared), as_dtype(dtype).smallest_normal
    assert accepts_product(0, smallest_normal, 0.5, dtype, traits=traits) == may_flush
    assert accepts_product(0, smallest_normal / 2, 64, dtype, traits=traits) == may_flush


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("dialect", ["array-api", "numpy", "torch"])
def test_only_the_standard_allows_undeclared_flushing(dialect, dtype):
    smallest_normal = as_dtype(dtype).smallest_normal
    accepted = accepts_product(0, smallest_normal, 0.5, dtype, dialect=dialect)
    assert accepted == (dialect == "array-api")
    assert not accepts_product(0, smallest_normal, 64, dtype, dialect=dialect)
