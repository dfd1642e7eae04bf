"""Which calls a cell gets for a seed and a call count."""

import random

import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

from opconform.oracle.dialects import find_signature
from opconform.oracle.dtypes import float32
from opconform.strategies import Scenario
from opconform.strategies.generation.sampling import call_batches


def get_dtype_names(calls):
    return [cases[0].call.args["x"].dtype.name for cases in calls]


def get_fingerprints(calls):
    return [
        (repr(case.layouts), case.call.args["x"].shape, case.call.args["x"].flat.tobytes())
        for cases in calls
        for case in cases
    ]


@pytest.mark.parametrize("compile_seconds", [0, 0.05])
def test_the_cases_depend_on_the_seed_and_not_on_hypothesis(compile_seconds, sample_cell):
    def sample(seed):
        calls = sample_cell(
            "sum", "torch", "noncontiguous", 20, seed, compile_seconds=compile_seconds
        )
        return get_fingerprints(calls)

    expected = sample(1)

    @settings(max_examples=3)
    @given(st.random_module())
    def compare_inside_a_test(global_seed):
        assert sample(1) == expected

    compare_inside_a_test()
    assert sample(2) != expected


def test_sampling_leaves_the_global_generators_unchanged(sample_cell):
    python_state, numpy_state = random.getstate(), np.random.get_state()
    sample_cell("sum", "torch", "basic", count=5)
    assert random.getstate() == python_state
    np.testing.assert_equal(np.random.get_state(), numpy_state)


def test_hypothesis_can_search_the_strategy_of_the_suite():
    strategy = call_batches(find_signature("sum", "torch"), Scenario.EMPTY, [float32], st.randoms())
    calls = find(strategy, lambda calls: "axis" in calls[0][0].call.args)
    assert 0 in calls[0][0].call.args["x"].shape


@given(st.integers(1, 10), st.sampled_from(["int8", "uint8", "complex64", "bfloat16"]))
@settings(max_examples=10)
def test_a_small_count_keeps_float32_float64_and_any_required_dtype(sample_cell, count, name):
    default_names = get_dtype_names(sample_cell("sum", "torch", "empty", count))
    assert {"float32", "float64"} < set(default_names)
    assert len(default_names) == max(count, 6)
    actual = get_dtype_names(sample_cell("sum", "torch", "empty", count, required_dtypes=[name]))
    assert actual == [*dict.fromkeys([*default_names, name])]


@pytest.mark.parametrize("scenario", ["basic", "special", "large"])
def test_a_count_of_one_covers_each_dtype_where_dtypes_have_separate_code(scenario, sample_cell):
    expected = {dtype.name for dtype in find_signature("sum", "torch").accepts}
    assert set(get_dtype_names(sample_cell("sum", "torch", scenario, count=1))) == expected
