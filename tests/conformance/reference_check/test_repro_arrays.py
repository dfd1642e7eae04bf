"""The statements of a repro script build the array that the kernel got."""

from math import inf, nan

import ml_dtypes
import numpy as np
import pytest
import torch
from msgspec.structs import asdict

from opconform.conformance.reference_check.libraries import import_library
from opconform.conformance.reference_check.messages import ArrayRecord
from opconform.conformance.reference_check.repro_arrays import format_values
from opconform.oracle.tensors.indexing import get_row_major_strides
from opconform.strategies.kernels.values import Recipe
from opconform.strategies.kernels.variations import NONFINITE_VARIATIONS, REAL_VARIATIONS

STRUCTURES = ("triu", "symmetric", "repeated halves", "repeated pairs", "log probabilities")
CASES = [
    *(("float32", (3, 66), r) for r in (REAL_VARIATIONS | NONFINITE_VARIATIONS).values()),
    *(("bfloat16", (6, 6), Recipe(structure=name)) for name in STRUCTURES),
    *(("int64", (5,), Recipe("integers", 9.0, 2.0, name)) for name in ("unique", "boundaries")),
    ("float64", (66, 2), Recipe("heavy tail")),
    ("bool", (4, 5), Recipe("choices", 0.7, choices=("1.0", "0.0"), mask="rows", mask_value="0")),
    ("complex64", (4,), Recipe(scale=3.0)),
    ("float8_e4m3fn", (4,), Recipe(scale=1e3)),
    ("float16", (), Recipe("uniform", offset=2.0)),
    ("float32", (0, 3), Recipe()),
]


@pytest.mark.parametrize("is_literal", [False, True])
@pytest.mark.parametrize("name", ["torch", "numpy"])
def test_the_statements_build_the_generated_array(name, is_literal):
    library = import_library(name)
    for dtype, shape, recipe in CASES:
        expected = library.make_array(shape, dtype, "cpu", 7, **asdict(recipe))
        elements = library.to_numpy(expected).ravel().tolist() if is_literal else None
        strides = get_row_major_strides(shape)
        record = ArrayRecord("y", dtype, "cpu", shape, 7, 0, 0, strides, [], elements)
        source = "\n".join(format_values(name, "y", record, recipe))
        variables = {"torch": torch, "np": np, "ml_dtypes": ml_dtypes, "inf": inf, "nan": nan}
        exec(source, variables)
        actual = variables["y"]
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), source
        np.testing.assert_array_equal(*map(library.to_numpy, (actual, expected)), source)
