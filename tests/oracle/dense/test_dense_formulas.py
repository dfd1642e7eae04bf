"""Each dense formula agrees with the exact oracle, and its bound follows the declared traits."""

from dataclasses import replace

import numpy as np
import pytest

from opconform.oracle.dense.formulas import DENSE_FORMULAS
from opconform.oracle.dialects import find_signature
from opconform.oracle.dtypes import float16, float32
from opconform.oracle.errors import Unspecified
from opconform.oracle.evaluation.call import Call
from opconform.oracle.evaluation.expectation import compute_expectation
from opconform.oracle.tensors.array import Array
from opconform.oracle.traits import Traits
from opconform.strategies.dense import arguments
from opconform.strategies.dense.calls import draw_dense_case, get_dense_dtypes
from opconform.strategies.generation.choice_source import SeededChoiceSource
from opconform.strategies.inputs.dense_values import DenseClass


def expect_statistically(op, traits=None, **args):
    args = {n: Array.from_numpy(x) if isinstance(x, np.ndarray) else x for n, x in args.items()}
    call = Call(op, args, statistical=True)
    return compute_expectation(find_signature(op, "torch"), call, traits or Traits())


def find_mismatches(expectation, actual):
    with np.errstate(all="ignore"):
        return list(expectation.statistical_bound.find_mismatches([Array.from_numpy(actual)]))


def test_every_formula_has_a_generator():
    assert arguments.DENSE_GENERATORS.keys() == DENSE_FORMULAS.keys()


@pytest.mark.parametrize("op", sorted(DENSE_FORMULAS))
def test_formula_agrees_with_the_exact_oracle(op, monkeypatch):
    monkeypatch.setattr(arguments, "_REDUCED_ELEMENTS", 16)
    monkeypatch.setattr(arguments, "_MAPPED_ELEMENTS", 16)
    signature = find_signature(op, "torch")
    dtypes = get_dense_dtypes(signature)
    for seed, dtype in enumerate((float32, float32, dtypes[-1])):
        dense_class = DenseClass((9,), 3 * (seed % 2))
        call = draw_dense_case(SeededChoiceSource(seed), signature, dtype, dense_class).call
        dense = compute_expectation(signature, call, Traits())
        exact = compute_expectation(signature, replace(call, statistical=False), Traits())
        assert (dense.call_error, exact.call_error) == (None, None)
        for actual, expected in zip(dense.outputs, exact.outputs, strict=True):
            assert (actual.dtype, actual.output.shape) == (expected.dtype, expected.output.shape)
            # The exact oracle rounds a Python scalar, such as eps, to the working dtype.
            np.testing.assert_allclose(actual.value, expected.value, rtol=1e-9, atol=1e-9)


def test_a_sum_in_half_precision_passes_only_under_its_trait():
    x = np.random.default_rng(0).uniform(0, 1, (8, 1000)).astype(np.float16)
    actual = np.cumsum(x, -1)[:, -1]
    assert find_mismatches(expect_statistically("sum", x=x, axis=-1), actual)
    declared = expect_statistically("sum", Traits(accumulates_in_half=True), x=x, axis=-1)
    assert not find_mismatches(declared, actual)
    assert find_mismatches(declared, actual * np.float16(3))


def test_a_sum_that_may_stagnate_is_vacuous():
    x = np.random.default_rng(0).uniform(0, 1, (2, 9000)).astype(np.float16)
    assert expect_statistically("sum", x=x, axis=-1).is_informative
    declared = expect_statistically("sum", Traits(accumulates_in_half=True), x=x, axis=-1)
    assert not declared.is_informative


def test_a_half_result_may_round_to_either_neighbor():
    x = np.random.default_rng(0).uniform(1, 1.1, (2000, 64)).astype(np.float16)
    exact = x.astype(float).sum(-1)
    rounded_down = (np.floor(exact * 16) / 16).astype(np.float16)  # an ULP in [64, 128) is 1 / 16
    expectation = expect_statistically("sum", x=x, axis=-1)
    assert not find_mismatches(expectation, rounded_down)
    assert find_mismatches(expectation, rounded_down - np.float16(1 / 16))


def test_a_sequential_sum_may_absorb_small_terms():
    x = np.exp(8 * np.random.default_rng(0).standard_normal((16, 16384))).astype(np.float32)
    actual = np.cumsum(x, -1)[:, -1]
    assert not find_mismatches(expect_statistically("sum", x=x, axis=-1), actual)


@pytest.mark.parametrize("wrong_value", [np.nan, np.inf, 0])
def test_one_wrong_element_is_located(wrong_value):
    x = np.random.default_rng(0).uniform(1, 2, (5, 300)).astype(np.float32)
    actual = x.sum(-1)
    actual[3] = wrong_value
    (mismatch,) = find_mismatches(expect_statistically("sum", x=x, axis=-1), actual)
    assert mismatch.wrong_indices.tolist() == [3]


@pytest.mark.parametrize(
    ("op", "args"),
    [
        ("matmul", {"x1": np.ones((2, 3)), "x2": np.ones((4, 2))}),
        ("sum", {"x": np.ones(3, np.int32)}),
        ("sum", {"x": np.ones(3), "dtype": float16}),
        ("linalg.vector_norm", {"x": np.ones(3), "ord": np.inf}),
        ("exp", {"x": np.ones(3)}),
    ],
)
def test_a_call_outside_the_formula_is_unspecified(op, args):
    assert isinstance(expect_statistically(op, **args).call_error, Unspecified)
