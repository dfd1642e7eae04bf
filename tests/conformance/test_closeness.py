import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from opconform.backends.adapters.reference import compute_expectation
from opconform.conformance import assert_close
from opconform.oracle.programs import chunking


def draw_tensor(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def normalize_rows(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


def find_mismatch(actual, reference, *inputs):
    return compute_expectation(reference, inputs).compare(actual).outputs[0].mismatch


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(
    rows=st.integers(1, 40),
    columns=st.integers(2, 300),
    scale=st.sampled_from([1e-3, 1, 1e3]),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
)
def test_twice_the_reported_detectable_error_fails(rows, columns, scale, dtype):
    x = (draw_tensor(rows, columns) * scale).to(dtype)
    exact = normalize_rows(x.double())
    comparison = assert_close(exact.to(dtype), reference=normalize_rows, inputs=(x,))
    wrong = exact * (1 + 2 * comparison.detectable_error)
    with pytest.raises(AssertionError):
        assert_close(wrong.to(dtype), reference=normalize_rows, inputs=(x,))


def test_a_wrong_element_is_located():
    x = draw_tensor(2, 100, 256)
    actual = normalize_rows(x)
    actual[1, 2, 255] = 7
    mismatch = find_mismatch(actual, normalize_rows, x)
    (element,) = mismatch.wrong_elements
    assert (mismatch.kind, mismatch.wrong_count) == ("element", 1)
    assert (element.index, element.actual) == ((1, 2, 255), 7)
    assert element.expected == pytest.approx(
        normalize_rows(x.double())[1, 2, 255].item(), rel=1e-12
    )
    assert (mismatch.error_map.rows_per_cell, mismatch.error_map.columns_per_cell) == (4, 4)
    assert np.argwhere(np.array(mismatch.error_map.cells) > 1).tolist() == [[102 // 4, 63]]


@pytest.mark.parametrize(
    ("region", "name"),
    [
        (np.s_[:], "the output"),
        (np.s_[70], "row 70"),
        (np.s_[64:96, 32:64], "tile at row 64, column 32"),
    ],
)
def test_a_small_error_in_a_region_fails_the_rms_limit(region, name):
    x = draw_tensor(128, 512)
    actual = x.double() * 3
    actual[region] *= 1 + 2**-22
    assert name in find_mismatch(actual.float(), lambda x: x * 3, x).message


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunking, "HOST_CHUNK_SIZE", 512)


@pytest.mark.usefixtures("small_chunks")
def test_a_wrong_element_is_located_across_chunks():
    x = draw_tensor(2, 31, 64)
    actual = normalize_rows(x)
    assert 0 < assert_close(actual, reference=normalize_rows, inputs=(x,)).detectable_error < 1e-5
    actual[1, 20, 5] = 7
    mismatch = find_mismatch(actual, normalize_rows, x)
    assert "1 of 8 slices" in mismatch.message
    assert [element.index for element in mismatch.wrong_elements] == [(1, 20, 5)]
    assert np.argwhere(np.array(mismatch.error_map.cells) > 1).tolist() == [[51, 5]]


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    "reference",
    [
        lambda x: x - x.mean(0),
        lambda x: x / x.abs().max(),
        lambda x: x * torch.arange(len(x))[:, None],
        lambda x: x.roll(1, 0) * 3,
    ],
)
def test_dependent_rows_are_not_compared_in_chunks(reference):
    x = draw_tensor(64, 64)
    assert_close(reference(x.double()).float(), reference=reference, inputs=(x,))
    assert find_mismatch(torch.cat([reference(rows) for rows in x.split(8)]), reference, x)


@pytest.mark.parametrize(
    ("reference", "vacuity"),
    [
        (lambda x: (x - x.mean()).mean(), "zeros"),
        (lambda x: (x + 100).tanh(), "a constant"),
        (lambda x: x.abs() * x.sign(), "an input"),
        (torch.exp, None),
    ],
)
def test_a_check_that_a_trivial_result_passes_is_vacuous(reference, vacuity):
    x = draw_tensor(50)
    assert (
        assert_close(reference(x), reference=reference, inputs=(x,)).outputs[0].vacuity == vacuity
    )


@pytest.mark.parametrize(
    ("x", "actual", "passes"),
    [
        ([0, 100], [1, 5], True),  # The reference overflows.
        ([0, 80], [1, math.inf], False),
        ([0, 1], [1, math.nan], False),
        ([0, math.inf], [1, math.inf], True),
        ([0, math.inf], [1, 5], False),
        ([0, math.nan], [1, math.nan], True),
        ([0, math.nan], [1, 5], False),
        ([0, -100], [1, 0], True),  # A subnormal result is flushed.
        ([0, -500], [1, 0], True),
        ([0, -80], [1, 0], False),
    ],
)
def test_nonfinite_and_tiny_elements(x, actual, passes):
    assert (find_mismatch(np.float32(actual), np.exp, np.float32(x)) is None) == passes


def test_an_overflow_inside_the_reference_allows_both_results():
    x = (draw_tensor(4, 64) * 1000).half()
    assert not normalize_rows(x).any()
    for actual in (normalize_rows(x), normalize_rows(x.float()).half()):
        assert_close(actual, reference=normalize_rows, inputs=(x,))
    assert find_mismatch(torch.full_like(x, math.nan), normalize_rows, x).kind == "nonfinite"


def test_data_movement_and_large_integers_are_exact():
    x = draw_tensor(3, 4)
    assert find_mismatch(torch.nextafter(x, x + 1).T, torch.t, x)
    assert find_mismatch(torch.tensor([2**60]), lambda n: n + 1, torch.tensor([2**60]))


def test_nested_outputs_are_compared_by_structure_shape_and_dtype():
    def reference(arguments, scale):
        return {"scaled": arguments["x"] * scale, "rest": (arguments["x"] > 0, None, 3)}

    x = draw_tensor(2, 3)
    inputs, correct = ({"x": x}, 0.3), reference({"x": x}, 0.3)
    assert_close(correct, reference=reference, inputs=inputs)
    for change, message in [
        ({"scaled": x.T}, r"expected shape \(2, 3\), got \(3, 2\)"),
        ({"scaled": x.half()}, "expected dtype float32, got float16"),
        ({"scaled": None}, "expected an array, got NoneType"),
        ({"rest": (x > 0, None, 4)}, "expected 3, got 4"),
        ({"rest": ()}, "expected 4 output values, got 1"),
    ]:
        with pytest.raises(AssertionError, match=message):
            assert_close(correct | change, reference=reference, inputs=inputs)


@pytest.mark.parametrize(
    ("build_arguments", "message"),
    [
        (lambda x: {"inputs": x}, "inputs must be a tuple"),
        (lambda x: {"inputs": (1.0,)}, "must contain a torch, JAX or NumPy array"),
        (lambda x: {"inputs": (x,), "gradients": [x]}, "but differentiable has 0"),
        (lambda x: {"inputs": (x,), "gradients": [x], "differentiable": [x]}, "cotangents needs"),
        (
            lambda x: {
                "inputs": (x,),
                "gradients": [x],
                "differentiable": [x + 1],
                "cotangents": [x],
            },
            r"differentiable\[0\]",
        ),
    ],
)
def test_invalid_arguments_are_named(build_arguments, message):
    x = draw_tensor(3)
    with pytest.raises((TypeError, ValueError), match=message):
        assert_close(x, reference=torch.exp, **build_arguments(x))
