"""opconform's strategies and reference in a test of your own.

pytest examples/test_with_strategies.py
"""

import numpy as np
from hypothesis import given

from opconform.oracle import reference
from opconform.strategies import arrays, cases


def compute_prefix_sums(x):
    """The code under test."""
    return np.add.accumulate(x.reshape(-1), dtype=np.int64)


@given(arrays("int16", "noncontiguous"))
def test_prefix_sums_of_strided_input(x):
    assert np.array_equal(compute_prefix_sums(x), reference("cumulative_sum", x.reshape(-1)))


@given(cases("roll", "size1", dialect="numpy", dtype="int32"))
def test_roll_matches_the_reference(case):
    arguments = case.numpy()
    x = arguments.pop("x")
    if arguments.get("axis") != ():  # which NumPy leaves unspecified
        assert np.array_equal(np.roll(x, **arguments), reference("roll", x, **arguments))
