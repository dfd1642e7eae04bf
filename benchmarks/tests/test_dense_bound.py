"""The statistical bound accepts every order of summation, and rejects the usual shortcuts."""

import sys
from importlib import import_module
from pathlib import Path

import pytest

from opconform.oracle.dtypes import bfloat16, float16, float32
from opconform.strategies.inputs.dense_values import LONG_POSITIVE, SHORT_OFFSET

sys.path.append(str(Path(__file__).parents[2]))
dense = import_module("benchmarks.error_model.dense")


@pytest.mark.parametrize("op", dense.OPS)
def test_correct_kernels_pass_and_faulty_ones_fail_in_float32(op):
    for variant, mismatch in dense.iter_verdicts(op, float32, SHORT_OFFSET, seed=0):
        assert bool(mismatch) != variant.is_correct, (variant.name, mismatch)


@pytest.mark.parametrize(("op", "dtype"), [("sum", float16), ("softmax", bfloat16)])
def test_a_rounded_accumulator_fails_and_declared_traits_pass(op, dtype):
    for variant, mismatch in dense.iter_verdicts(op, dtype, LONG_POSITIVE, seed=0):
        assert bool(mismatch) != variant.is_correct, (variant.name, mismatch)
