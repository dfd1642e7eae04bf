"""Casts to float8 and the scaled product, compared with values decoded from the bit fields."""

from fractions import Fraction
from math import inf, nan

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from opconform.oracle import Invalid, Unspecified, reference
from opconform.oracle.dialects import find_signature
from opconform.oracle.dtypes import FLOAT8, as_dtype, float8_e4m3fn, float8_e5m2, float32, float64
from opconform.oracle.evaluation.binding import bind_arguments
from opconform.oracle.evaluation.expectation import compute_expectation
from opconform.oracle.traits import Traits
from opconform.strategies.float8.values import get_cast_inputs

# The fraction bits, the exponent bias and the code of the largest finite value.
FORMATS = {
    "float8_e4m3fn": (3, 7, 0x7E),
    "float8_e5m2": (2, 15, 0x7B),
    "float8_e4m3fnuz": (3, 8, 0x7F),
    "float8_e5m2fnuz": (2, 16, 0x7F),
}


def decode_magnitude(code, name):
    fraction_bits, bias, _ = FORMATS[name]
    exponent, fraction = divmod(code, 2**fraction_bits)
    return (bool(exponent) + fraction / 2**fraction_bits) * 2.0 ** (max(exponent, 1) - bias)


def round_by_search(x, name):
    """Return the nearest value, or on a tie that with an even code."""
    overflow_code = FORMATS[name][2] + 1
    magnitudes = [decode_magnitude(code, name) for code in range(overflow_code + 1)]
    magnitude = min(abs(x), magnitudes[-1])
    _, _, code = min((abs(y - magnitude), code % 2, code) for code, y in enumerate(magnitudes))
    if code == overflow_code or x != x:
        return np.copysign(inf, x) if name == "float8_e5m2" and x == x else nan
    return np.copysign(magnitudes[code], x) if code or not name.endswith("uz") else 0.0


def is_accepted(output, op, *operands, dialect="reference", traits=None, **keywords):
    signature = find_signature(op, dialect)
    call = bind_arguments(signature, operands, keywords)
    (acceptance,) = compute_expectation(signature, call, traits or Traits()).outputs
    actual = np.array(output, float).astype(acceptance.dtype.numpy).reshape(-1)
    with np.errstate(all="ignore"):
        return not acceptance.find_mismatch_indices(actual).size


@pytest.mark.parametrize("name", FORMATS)
def test_cast_rounds_to_nearest_even_at_every_boundary(name):
    x = get_cast_inputs(float64, as_dtype(name))
    actual = reference("astype", x, dtype=name).astype(float)
    expected = np.array([round_by_search(value, name) for value in x.tolist()])
    assert_array_equal(actual, expected)
    assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))


@pytest.mark.parametrize("source", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("name", FORMATS)
def test_cast_inputs_have_each_midpoint_and_its_neighbours(name, source):
    dtype = as_dtype(source).numpy
    magnitudes = np.array([decode_magnitude(code, name) for code in range(FORMATS[name][2] + 2)])
    midpoints = ((magnitudes[1:] + magnitudes[:-1]) / 2).astype(dtype)
    inputs = get_cast_inputs(as_dtype(source), as_dtype(name)).astype(float)
    for limit in (None, 0, inf):
        values = midpoints if limit is None else np.nextafter(midpoints, np.array(limit, dtype))
        assert np.isin(np.outer([1, -1], values.astype(float)), inputs).all()


@pytest.mark.parametrize(
    ("name", "dialect", "expected"),
    [
        ("float8_e4m3fn", "torch", [448, -448, nan]),
        ("float8_e4m3fn", "jax", [nan, nan, nan]),
        ("float8_e5m2", "torch", [inf, -inf, nan]),
        ("float8_e4m3fnuz", "torch", [nan, nan, nan]),
        ("float8_e5m2fnuz", "jax", [nan, nan, nan]),
    ],
)
def test_overflow_follows_the_library(name, dialect, expected):
    actual = reference("astype", np.array([1e6, -inf, nan]), dtype=name, dialect=dialect)
    assert_array_equal(actual.astype(float), expected)


def test_declared_saturation_is_required():
    options = {"dtype": "float8_e5m2", "traits": Traits(saturates_float8=True)}
    assert is_accepted([57344], "astype", np.array([1e6]), **options)
    assert not is_accepted([inf], "astype", np.array([1e6]), **options)


def test_torch_without_saturation_must_overflow_to_nan():
    options = {
        "dtype": "float8_e4m3fn",
        "dialect": "torch",
        "traits": Traits(saturates_float8=False),
    }
    accepted = [is_accepted([y], "astype", np.array([-1e4]), **options) for y in (nan, -448)]
    assert accepted == [True, False]


@pytest.mark.parametrize(("dialect", "may_round_twice"), [("torch", True), ("jax", False)])
def test_only_torch_may_round_through_float32(dialect, may_round_twice):
    x, options = np.array([1.0625 + 2.0**-40]), {"dtype": "float8_e4m3fn", "dialect": dialect}
    assert is_accepted([1.125], "astype", x, **options)
    assert is_accepted([1.0], "astype", x, **options) == may_round_twice


def test_float8_has_no_arithmetic_and_no_promotion():
    x = np.ones(2, float8_e4m3fn.numpy)
    for op, other in (("add", x), ("equal", np.ones(2)), ("less", np.ones(2, float8_e5m2.numpy))):
        with pytest.raises(Unspecified):
            reference(op, x, other)


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from(FLOAT8))
def test_scaled_product_equals_the_rational_result(seed, dtype):
    generator = np.random.default_rng(seed)
    x1, x2 = (generator.normal(0, 30, shape).astype(dtype.numpy) for shape in ((2, 5), (5, 3)))
    others = [generator.uniform(0.1, 2, shape).astype("f4") for shape in ((2, 1), (1, 3), 3)]
    a, b, scale_a, scale_b, bias = (
        np.vectorize(Fraction)(x.astype(float)) for x in (x1, x2, *others)
    )
    expected = ((a * scale_a) @ (b * scale_b) + bias).astype(float).astype("f4")
    assert_array_equal(reference("scaled_mm", x1, x2, *others, out_dtype="float32"), expected)


def test_narrow_accumulator_passes_only_if_it_is_declared():
    # With 14 bits, 256 + 2 ** -6 is truncated to 256.
    x1 = np.array([[16] + [0.125] * 8]).astype(float8_e4m3fn.numpy)
    call = ("scaled_mm", x1, x1.T, np.float32(1), np.float32(1))
    narrow = Traits(float8_accumulator_bits=14)
    assert is_accepted([256.125], *call, out_dtype=float32)
    assert not is_accepted([256], *call, out_dtype=float32)
    assert is_accepted([256], *call, out_dtype=float32, traits=narrow)
    assert not is_accepted([255], *call, out_dtype=float32, traits=narrow)


def test_product_that_overflows_float8_may_saturate():
    x1 = np.array([[448]]).astype(float8_e4m3fn.numpy)
    call, options = ("scaled_mm", x1, x1, np.float32(1), np.float32(1)), {"out_dtype": x1.dtype}
    accepted = [is_accepted([y], *call, **options) for y in (448, nan, 416)]
    assert accepted == [True, True, False]
    assert not is_accepted([nan], *call, **options, traits=Traits(saturates_float8=True))


def test_invalid_shapes_and_accumulator_widths_raise():
    x1 = np.ones((2, 3), float8_e4m3fn.numpy)
    with pytest.raises(Invalid, match="equal inner dimensions"):
        reference("scaled_mm", x1, x1, np.float32(1), np.float32(1), out_dtype="float32")
    with pytest.raises(ValueError, match="from 8 to 24, got 32"):
        Traits(float8_accumulator_bits=32)
