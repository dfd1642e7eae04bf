"""The strategies that users import."""

import numpy as np
import pytest
from hypothesis import find, given
from hypothesis import strategies as st

from opconform.strategies import arrays, axes, cases, shapes, values


@given(shapes("empty"), shapes("size1"), shapes("large"))
def test_shapes_suit_their_scenario(empty_shape, size1_shape, large_shape):
    assert 0 in empty_shape
    assert 1 in size1_shape or not size1_shape
    assert max(large_shape) >= 7


@given(st.integers(0, 6), st.data())
def test_numpy_accepts_every_drawn_axis(rank, data):
    axis = data.draw(axes(rank))
    reduced_count = rank if axis is None else np.size(axis)
    assert np.zeros((1,) * rank).sum(axis).ndim == rank - reduced_count


@given(cases("var", "noncontiguous", dialect="array-api", dtype="float64"))
def test_a_noncontiguous_case_gives_its_operand_as_a_strided_view(case):
    x, operand = case.numpy()["x"], case.call.args["x"]
    np.testing.assert_array_equal(x, operand.flat.reshape(operand.shape), strict=True)
    assert not np.shares_memory(x, operand.flat)
    # Only a layout that merely shifts the start leaves the array contiguous.
    assert not x.flags.c_contiguous or case.layouts["x"].margin


def test_a_case_gives_numpy_dtypes():
    case = find(cases("astype", dtype="int8"), lambda case: case.call.args["dtype"].name == "int16")
    assert case.numpy()["dtype"] == np.dtype("int16")


def test_the_public_strategies_shrink():
    assert find(arrays("int8", "noncontiguous"), lambda x: 0 in x.strides).size <= 4


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (shapes("huge"), "scenario='huge' has no strategy"),
        (values("int8", (2,), "huge"), "scenario='huge' has no strategy"),
        (cases("sum", "huge"), "scenario='huge' has no strategy"),
        (cases("bitwise_and", "gradient"), "bitwise_and has no gradient cases"),
        (axes(-1), "rank=-1"),
    ],
)
def test_a_bad_argument_is_named_in_the_error(strategy, message):
    with pytest.raises(ValueError, match=message):
        find(strategy, lambda example: True)
