"""The results for a library's extra dtypes, and for fractions with an integer dtype."""

import numpy as np
import pytest

from opconform.oracle.dialects import DIALECTS, find_signature
from opconform.oracle.dtypes import int32, uint8
from opconform.oracle.errors import Unspecified
from opconform.oracle.evaluation.binding import bind_arguments
from opconform.oracle.evaluation.expectation import compute_expectation
from opconform.oracle.traits import Traits


def expect(op, dialect, *args, **kwargs):
    signature = find_signature(op, dialect)
    return compute_expectation(signature, bind_arguments(signature, args, kwargs), Traits())


def is_accepted(expectation, values):
    (acceptance,) = expectation.outputs
    actual = np.array(values, acceptance.dtype.numpy).ravel()
    return (
        actual.size == acceptance.nominal.size and not acceptance.find_mismatch_indices(actual).size
    )


@pytest.mark.parametrize(
    ("op", "dialect", "args", "correct", "wrong"),
    [
        # The first two are the examples of numpy.arange's docstring.
        ("arange", "numpy", (0, 5, 0.5), [0] * 10, [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]),
        ("arange", "numpy", (-3, 3, 0.5), range(-3, 9), range(-3, 3)),
        ("arange", "torch", (0, 2.5), [0, 1, 2], [0, 1]),
        ("linspace", "numpy", (-3, 0, 3), [-3, -2, 0], [-3, -1, 0]),
        ("linspace", "torch", (-3, 0, 3), [-3, -1, 0], [-3, -2, 0]),
        ("full", "numpy", (1, -2.75), [-2], [-3]),
        ("full", "torch", (1, 2.75), [2], [3]),
    ],
)
def test_fractions_with_an_integer_dtype(op, dialect, args, correct, wrong):
    expectation = expect(op, dialect, *args, dtype=int32)
    assert is_accepted(expectation, correct)
    assert not is_accepted(expectation, wrong)
    assert isinstance(expect(op, "array-api", *args, dtype=int32).call_error, Unspecified)


def test_searchsorted_orders_mixed_signs_exactly():
    table = np.arange(2**60, 2**60 + 8, dtype=np.uint64)
    expectation = expect("searchsorted", "numpy", table, np.int64([2**60 + 5]))
    assert expectation.outputs[0].nominal.tolist() == [5]


def test_second_difference_of_booleans_is_an_exclusive_or():
    expectation = expect("diff", "numpy", np.array([False, True, False, False]), n=2)
    assert expectation.outputs[0].nominal.tolist() == [False, True]


def test_uint8_interpolation_rounds_and_clamps():
    image = np.uint8([[[[0, 0, 255, 255]]]])
    expectation = expect("interpolate", "torch", image, size=(1, 8), mode="bicubic")
    # The cubic weights at an offset of 1 / 4 are (-27, 225, 67, -9) / 256.
    assert is_accepted(expectation, [0, 0, 0, 58, 197, 255, 255, 255])
    assert not is_accepted(expectation, [0, 247, 229, 58, 197, 26, 8, 255])
    assert not is_accepted(expectation, [0, 0, 0, 61, 197, 255, 255, 255])


def test_derived_dialects_have_no_extra_dtypes():
    assert uint8 in DIALECTS["numpy"]["hypot"].accepts
    assert all(uint8 not in DIALECTS[name]["hypot"].accepts for name in ("cupy", "reference"))
