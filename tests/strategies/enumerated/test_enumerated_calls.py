from random import Random

import numpy as np
import pytest

from opconform.oracle.dialects import find_signature
from opconform.strategies import Scenario
from opconform.strategies.enumerated import enumerate_calls


def test_a_compiling_backend_gets_a_long_vector_with_one_nan(sample_cell):
    calls = sample_cell("max", "jax", "special", enumerated_fraction=0.09, compile_seconds=0.05)
    operands = [cases[0].call.args["x"].flat for cases in calls]
    assert any(x.size > 4096 and np.isnan(x).sum() == 1 for x in operands if x.dtype == np.float32)


def list_required_arguments(op, scenario, dialect):
    calls = enumerate_calls(find_signature(op, dialect), scenario, 1e-9, Random(0))
    return [call.args for call in calls]


def test_every_profile_casts_each_real_dtype_to_each_dtype():
    dtypes = find_signature("astype", "array-api").accepts
    arguments = list_required_arguments("astype", Scenario.BASIC, "array-api")
    real_dtypes = [dtype for dtype in dtypes if dtype.real is dtype]
    assert {(args["x"].dtype, args["dtype"]) for args in arguments} >= {
        (source, target) for source in real_dtypes for target in dtypes
    }


@pytest.mark.parametrize(
    ("op", "name"), [("pow", "x2"), ("clip", "min"), ("clip", "max"), ("where", "x1")]
)
def test_every_profile_passes_python_scalars_that_need_64_bits(op, name):
    scalars = [args.get(name) for args in list_required_arguments(op, Scenario.SPECIAL, "numpy")]
    assert any(type(scalar) is int and int(float(scalar)) != scalar for scalar in scalars)
    assert any(type(scalar) is float and np.float32(scalar).item() != scalar for scalar in scalars)
