import subprocess
import sys

import pytest

from opconform.oracle.dtypes import as_dtype, float32


@pytest.mark.parametrize(
    ("name", "precision", "max_value", "smallest_normal"),
    [
        ("float16", 11, 65504, 2.0**-14),
        ("bfloat16", 8, float.fromhex("0x1.fep127"), 2.0**-126),
        ("float32", 24, float.fromhex("0x1.fffffep127"), 2.0**-126),
        ("complex64", 24, float.fromhex("0x1.fffffep127"), 2.0**-126),
        ("float64", 53, sys.float_info.max, sys.float_info.min),
        ("complex128", 53, sys.float_info.max, sys.float_info.min),
    ],
)
def test_floating_limits_match_the_format(name, precision, max_value, smallest_normal):
    dtype = as_dtype(name)
    assert dtype.precision == precision
    assert (dtype.min_value, dtype.max_value) == (-max_value, max_value)
    assert dtype.smallest_normal == smallest_normal


def test_reduced_precision_keeps_the_exponent_range():
    tf32 = float32.with_precision(11)
    assert (tf32.epsilon, tf32.smallest_normal) == (2.0**-10, 2.0**-126)
    assert float32.epsilon == 2.0**-23


def test_ml_dtypes_is_not_imported_until_an_extension_dtype_is_used():
    program = (
        "import sys, numpy, opconform.oracle, opconform.strategies\n"
        "opconform.oracle.reference_gradients('exp', numpy.float16([1]), cotangents=[[1.0]])\n"
        "assert 'ml_dtypes' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
