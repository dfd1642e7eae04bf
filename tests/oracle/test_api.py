"""`reference` never returns an arbitrary element."""

from math import nan

import numpy as np
import pytest

from opconform.oracle import Unspecified, reference, reference_gradients

PARTLY_SINGULAR = np.array([np.eye(2), np.ones((2, 2))])


@pytest.mark.parametrize(
    ("op", "operands", "keywords"),
    [
        ("pow", [np.array([2, 2]), np.array([3, -1])], {}),
        ("linalg.inv", [PARTLY_SINGULAR], {}),
        ("linalg.solve", [PARTLY_SINGULAR, np.ones((2, 2, 1))], {}),
        ("linalg.cholesky", [np.array([np.eye(2), -np.eye(2)])], {}),
        ("floor_divide", [np.array([4, 4]), np.array([2, 0])], {}),
        ("bitwise_left_shift", [np.array([1, 1]), np.array([1, -1])], {}),
        ("astype", [np.array([1.0, nan])], {"dtype": "int32"}),
        ("add", [np.int8([1, 127]), np.int8([1, 1])], {"dialect": "array-api"}),
    ],
)
def test_result_with_an_unspecified_element_raises(op, operands, keywords):
    with pytest.raises(Unspecified, match=r"the first at index \[1"):
        reference(op, *operands, **keywords)
    assert len(reference(op, *(x[:1] for x in operands), **keywords)) == 1


def test_gradient_with_an_unspecified_element_raises():
    with pytest.raises(Unspecified):
        reference_gradients("linalg.inv", PARTLY_SINGULAR, cotangents=[np.ones((2, 2, 2))])


def test_specified_nan_is_returned():
    np.testing.assert_array_equal(reference("sqrt", np.array([4.0, -1])), [2, nan])
