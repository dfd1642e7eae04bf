"""Neural-network ops, compared with analytic values and with SciPy."""

import math
from math import inf, nan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, signal, special
from scipy.spatial import distance

from opconform.oracle import reference, reference_gradients
from opconform.oracle.dialects import find_signature
from opconform.oracle.errors import Invalid
from opconform.oracle.evaluation.binding import bind_arguments
from opconform.oracle.evaluation.call import Call
from opconform.oracle.evaluation.expectation import compute_expectation
from opconform.oracle.tensors.array import Array
from opconform.oracle.traits import Traits

GENERATORS = st.integers(0, 2**32).map(np.random.default_rng)
ROW = np.array([[[1.0, 2, 3, 4, 5]]])


@pytest.mark.parametrize(
    ("op", "operands", "arguments", "expected"),
    [
        ("conv1d", [ROW, [[[1.0, -1]]], [0.5]], {"stride": 2, "padding": 1}, [[[-0.5] * 3]]),
        ("conv1d", [ROW, [[[1.0, 10]]]], {"padding": "same"}, [[[21, 32, 43, 54, 5]]]),
        ("conv1d", [[[1.0], [2]], [[[3.0]], [[4]]]], {"groups": 2}, [[3], [8]]),
        ("conv_transpose1d", [[[1.0, 2]], [[[1.0, 10]]]], {"stride": 3, "output_padding": 1}, [[1, 10, 0, 2, 20, 0]]),
        ("avg_pool1d", [ROW], {"kernel_size": 2, "ceil_mode": True}, [[[1.5, 3.5, 5]]]),
        ("avg_pool1d", [ROW], {"kernel_size": 2, "padding": 1}, [[[0.5, 2.5, 4.5]]]),
        ("avg_pool1d", [ROW], {"kernel_size": 2, "padding": 1, "count_include_pad": False}, [[[1, 2.5, 4.5]]]),
        ("adaptive_avg_pool1d", [ROW], {"output_size": 3}, [[[1.5, 3, 4.5]]]),
        ("interpolate", [ROW[..., :2]], {"size": 4, "mode": "linear"}, [[[1, 1.25, 1.75, 2]]]),
        ("interpolate", [ROW], {"size": 2, "mode": "nearest-exact"}, [[[2, 4]]]),
        ("pad", [ROW, (2, 1)], {"mode": "reflect"}, [[[3, 2, 1, 2, 3, 4, 5, 4]]]),
        ("pad", [ROW, (-3, 1)], {"fill_value": 9.0}, [[[4, 5, 9]]]),
        ("col2im", [[[1.0, 2], [10, 20]]], {"output_size": (1, 3), "kernel_size": (1, 2)}, [[[1, 12, 20]]]),
        ("scatter_add", [[1, 1], [1, 1, 0], [2, 3, 4]], {"axis": 0}, [5, 6]),
        ("scatter_reduce", [[9, 9], [0, 0], [-3, 0]], {"axis": 0, "reduce": "mean", "include_self": False}, [-2, 9]),
        ("embedding_bag", [[[1.0], [5]], [0, 1, 1]], {"offsets": [0, 0, 2], "padding_idx": 0}, [[0], [5], [5]]),
        ("nll_loss", [[[-1.0, -2], [-3, -4], [9, 9]], [0, 1, -100], [1.0, 3]], {}, 3.25),
        ("addmm", [[[nan]], [[2.0]], [[3.0]]], {"beta": 0, "alpha": 2}, [[12]]),
        ("rms_norm", [[1.0, 1, 5, 3]], {"eps": 7.0}, [0.25, 0.25, 1.25, 0.75]),
        ("hardswish", [[-inf, -1.5, 4]], {}, [0, -0.375, 4]),
        ("div", [[-7, 7], [2, -2]], {"rounding_mode": "trunc"}, [-3, -3]),
        ("masked_scatter", [[0, 0, 0], [True, False, True], [7, 8, 9]], {}, [7, 0, 8]),
    ],
)  # fmt: skip
def test_reference_matches_the_analytic_value(op, operands, arguments, expected):
    assert_array_equal(reference(op, *operands, **arguments), expected)


@given(GENERATORS, st.integers(1, 3))
def test_convolution_is_scipys_correlation_and_its_transpose_the_convolution(rng, rank):
    x, weight = rng.normal(size=(1, *[3] * rank)), rng.normal(size=(1, 1, *[2] * rank))
    correlated = signal.correlate(x[0], weight[0, 0], "valid", "direct")
    assert_allclose(reference(f"conv{rank}d", x, weight)[0], correlated, atol=1e-13)
    convolved = signal.convolve(x[0], weight[0, 0], "full", "direct")
    assert_allclose(reference(f"conv_transpose{rank}d", x, weight)[0], convolved, atol=1e-13)


@given(GENERATORS, st.sampled_from([("border", "nearest"), ("reflection", "mirror")]))
def test_grid_sample_is_scipys_map_coordinates(rng, modes):
    x, grid = rng.normal(size=(1, 1, 3, 4)), rng.uniform(-2, 2, (1, 2, 2, 2))
    coordinates = [(grid[0, ..., 1] + 1) / 2 * 2, (grid[0, ..., 0] + 1) / 2 * 3]
    actual = reference("grid_sample", x, grid, padding_mode=modes[0], align_corners=True)
    assert_allclose(
        actual[0, 0], ndimage.map_coordinates(x[0, 0], coordinates, order=1, mode=modes[1])
    )


@given(GENERATORS)
def test_attention_distances_and_gelu_agree_with_scipy(rng):
    q, k, v = rng.normal(size=(3, 3, 4))
    scores = np.where(np.tri(3), q @ k.T / 2, -inf)
    actual = reference("scaled_dot_product_attention", q, k, v, is_causal=True)
    assert_allclose(actual, special.softmax(scores, 1) @ v, atol=1e-13)
    assert_allclose(reference("cdist", q, k, p=3), distance.cdist(q, k, "minkowski", p=3))
    assert_allclose(reference("gelu", q), q * special.ndtr(q))


def test_fully_masked_query_gives_zeros():
    ones, mask = np.ones((2, 2)), np.array([[False, False], [True, False]])
    actual = reference("scaled_dot_product_attention", ones, ones, 7 * ones, mask=mask)
    assert actual.tolist() == [[0, 0], [7, 7]]


def test_training_moves_the_running_statistics_towards_the_unbiased_ones():
    x = np.array([[1.0], [5]])
    statistics = {"running_mean": np.array([1.0]), "running_var": np.array([4.0])}
    y, mean, variance = reference(
        "batch_norm", x, training=True, momentum=0.25, eps=12.0, **statistics
    )
    assert (y.tolist(), mean.tolist(), variance.tolist()) == ([[-0.5], [0.5]], [1.5], [5])


def test_padding_row_gets_no_gradient_and_a_frequent_row_a_scaled_one():
    arguments = {"padding_idx": 0, "scale_grad_by_freq": True, "cotangents": [[[1.0], [2], [4]]]}
    (gradient,) = reference_gradients("embedding", np.ones((2, 1)), [0, 1, 1], **arguments)
    assert gradient.tolist() == [[0], [3]]


@pytest.mark.parametrize(
    ("op", "operands", "arguments"),
    [
        ("gather", [[1.0], [1]], {"axis": 0}),
        ("conv1d", [ROW, np.ones((1, 2, 1))], {}),
        ("pad", [ROW, (5, 0)], {"mode": "reflect"}),
        ("topk", [[1.0], 2], {}),
    ],
)
def test_invalid_call_raises(op, operands, arguments):
    with pytest.raises(Invalid):
        reference(op, *operands, **arguments)


def convolve_winograd(x, weight):
    """F(4, 3) in float32, at the points 0, ±1, ±2 and infinity."""
    points = np.array([0, 1, -1, 2, -2.0])

    def make_vandermonde(count):
        return np.vstack([points[:, None] ** np.arange(count), np.eye(count)[-1]])

    a, g, b = (
        m.astype("f4")
        for m in (make_vandermonde(4).T, make_vandermonde(3), np.linalg.inv(make_vandermonde(6)).T)
    )
    return a @ ((g @ weight) * (b @ x))


def convolve_fourier(x, weight):
    return np.fft.irfft(np.fft.rfft(x) * np.fft.rfft(weight, 6).conj())[:4]


@given(GENERATORS, st.sampled_from([convolve_winograd, convolve_fourier]))
def test_bound_accepts_winograd_and_fft_convolution_but_not_a_scaled_weight(rng, method):
    x, weight = (
        (rng.normal(size=6) * [1, 30, 1, 0, 1, 1]).astype("f4"),
        rng.normal(size=3).astype("f4"),
    )
    call = Call(
        "conv1d", {"x": Array.from_numpy(x[None]), "weight": Array.from_numpy(weight[None, None])}
    )
    (acceptance,) = compute_expectation(find_signature("conv1d"), call, Traits()).outputs
    assert not acceptance.find_mismatch_indices(method(x, weight)).size
    assert acceptance.find_mismatch_indices(method(x, weight * np.float32(1.001)), 16).size


class TestValuesOfReportedBugs:
    def test_floating_point(self):
        f32 = np.float32
        assert reference("sinh", f32(89.25)) == f32(math.sinh(89.25))
        assert reference("fmod", f32(1e30), f32(1e-30)) == math.fmod(f32(1e30), f32(1e-30))
        assert reference("asinh", f32(1e25)) == f32(math.asinh(f32(1e25)))
        assert math.copysign(1, reference("remainder", f32(-6), f32(3))) == 1

    def test_quantiles(self):
        assert reference("quantile", [1, 2, inf], 0.875) == inf
        assert reference("quantile", [1, 2, inf], 0.5) == 2
        assert reference("nanquantile", np.ones(70001, "f2"), np.float16([0.25])).tolist() == [1]

    def test_integers(self):
        divisors = np.arange(1, 13, dtype="i4")
        expected = [math.gcd(2**31, n) for n in range(1, 13)]
        assert reference("gcd", np.int32(-(2**31)), divisors).tolist() == expected
        assert reference("pow", np.int32(7), np.int32(10)) == 7**10

    def test_counts_and_slices(self):
        x = np.full(8192, 0.25, "f2")
        assert reference("histc", x, bins=2, min=0, max=1).tolist() == [8192, 0]
        assert reference("getitem", np.arange(4), slice(-7, None, -1)).size == 0

    def test_gradients(self):
        (cofactors,) = reference_gradients("det", np.array([[0.0, 2], [0, 3]]), cotangents=[1.0])
        assert_allclose(cofactors, [[3, 0], [-2, 0]], atol=1e-30)
        assert reference_gradients("ldexp", np.float32(3), np.int32(-2), cotangents=[1.0]) == (
            0.25,
        )


def test_grid_sample_reads_a_nan_coordinate_as_minus_one():
    image, grid = np.array([[[[3.0, 5]]]]), np.array([[[[np.nan, 0]]]])
    assert reference("grid_sample", image, grid, align_corners=True).item() == 3


def test_attention_specifies_the_columns_whose_values_are_finite():
    query, keys, values = np.ones((1, 1)), np.ones((2, 1)), np.array([[np.nan, 1], [2, 3]])
    signature = find_signature("scaled_dot_product_attention")
    call = bind_arguments(signature, (query, keys, values), {})
    (acceptance,) = compute_expectation(signature, call, Traits()).outputs
    assert acceptance.find_mismatch_indices(np.array([7.0, 2])).tolist() == []
    assert acceptance.find_mismatch_indices(np.array([7.0, 2.1])).tolist() == [1]


@given(st.lists(st.integers(2**63 - 9, 2**63 - 1), min_size=18, max_size=18))
def test_a_padded_integer_convolution_wraps_around_exactly(values):
    x, weight = np.array(values[:9]).reshape(1, 1, 9), np.array(values[9:]).reshape(1, 1, 9)
    expected = np.correlate(np.pad(x[0, 0], 1), weight[0, 0])
    actual = reference("conv1d", x, weight, padding=1, dialect="torch")
    assert actual.reshape(-1).tolist() == expected.tolist()
