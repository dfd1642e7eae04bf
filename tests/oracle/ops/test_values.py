"""Ops compared with analytic values, algebraic identities and independent libraries."""

import math
from fractions import Fraction
from math import e, inf, log, nan, pi, sqrt

import ml_dtypes
import numpy as np
import pytest
import scipy.special
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

from opconform.oracle import Invalid, Unspecified, reference
from opconform.strategies import arrays, axes

M = np.array([[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]])
TORCH, STANDARD = {"dialect": "torch"}, {"dialect": "array-api"}


@pytest.mark.parametrize(
    ("op", "operands", "options", "expected"),
    [
        ("sum", [M], {"axis": 0}, [5, 7, 9]),
        ("sum", [M], {"axis": (-1, 0), "keepdims": True}, [[21]]),
        ("sum", [M], {"axis": ()}, M),
        ("sum", [M], {"dim": [], **TORCH}, 21),
        ("sum", [np.array([1e16, 1, -1e16])], {}, 1),
        ("sum", [np.ones((5000, 2), "f2")], {"axis": 0}, [5000, 5000]),
        ("sum", [np.array([1.5, 1.5])], {"dtype": "int64"}, 2),
        ("sum", [np.int8([100, 100])], {"dtype": np.int8}, -56),
        ("sum", [np.zeros((2, 0))], {"axis": 1}, [0, 0]),
        ("prod", [np.zeros((0, 2))], {"axis": 0}, [1, 1]),
        ("prod", [np.full(70, 2)], {}, 0),
        ("prod", [np.array([1j, 1j, 2])], {}, -2),
        ("mean", [np.float32([3e38, 3e38])], {}, np.float32(3e38)),
        ("mean", [np.zeros(0)], {}, nan),
        ("nansum", [[1, nan, 2]], {}, 3),
        ("nansum", [[complex(inf, nan), 2]], {}, 2),
        ("nanmean", [[[1, nan, 2], [nan, nan, nan]]], {"axis": 1}, [1.5, nan]),
        ("var", [[1.0, 2, 3, 4]], {}, 1.25),
        ("var", [[1.0, 2, 3, 4]], TORCH, 5 / 3),
        ("var", [[2281.5, 2281.25]], TORCH, 0.03125),
        ("var", [[1.0, 2]], {"correction": 2, **STANDARD}, nan),
        ("var", [[1j, -1j]], {}, 1),
        ("std", [[1.0, 2, 3, 4]], {"correction": 1.5}, sqrt(2)),
        ("var_mean", [[1.0, 3]], {}, (2, 2)),
        ("std_mean", [[1.0, 3]], {"correction": 0}, (1, 2)),
        ("max", [[1, nan, 3]], {}, nan),
        ("max", [[[1, 7, 7]]], {"dim": 1, **TORCH}, ([7], [1])),
        ("min", [np.array(4)], {"dim": -1, **TORCH}, (4, 0)),
        ("amax", [M], {"axis": 1}, [5, 6]),
        ("amin", [np.zeros((0, 3))], {"axis": 1}, []),
        ("aminmax", [M], {"dim": 0}, ([1, 2, 3], [4, 5, 6])),
        ("argmax", [M], {}, 5),
        ("argmin", [[2**53 + 1, 2**53]], {}, 1),
        ("all", [[nan, inf, 1j]], {}, True),
        ("any", [[0j, -0.0]], {}, False),
        ("any", [[[0, 2]]], {"dim": (), **TORCH}, [[False, True]]),
        ("count_nonzero", [[0, nan, -0.0, 5e-324]], {}, 2),
        ("vector_norm", [[3.0, -4]], {}, 5),
        ("vector_norm", [[3.0, -4, 0]], {"ord": 0}, 2),
        ("vector_norm", [[3.0, -6]], {"ord": -1}, 2),
        ("vector_norm", [[3.0, -4]], {"ord": -inf}, 3),
        ("vector_norm", [[3.0, 4, 5]], {"ord": 3}, 6),
        ("vector_norm", [[3e200 + 4e200j]], {}, 5e200),
        ("norm", [M], {"ord": 1}, 9),
        ("norm", [M], {"ord": 1, "axis": (1, 0)}, 12),
        ("norm", [M], {"p": 1, **TORCH}, 21),
        ("norm", [[[3.0, 0], [0, -4]]], {"ord": "nuc"}, 7),
        ("norm", [[[1.0, 1], [1, 1]]], {"ord": 2}, 2),
        ("logsumexp", [[1000.0, 1000]], {"dim": 0}, 1000 + log(2)),
        ("logsumexp", [[[-inf, -inf], [inf, 1]]], {"dim": 1}, [-inf, inf]),
        ("logsumexp", [np.zeros((2, 0))], {"dim": 1}, [-inf, -inf]),
        ("logcumsumexp", [[-inf, 0, 0, inf]], {"dim": 0}, [-inf, 0, log(2), inf]),
        ("cumsum", [M], {"axis": 1, "include_initial": True}, [[0, 1, 6, 9], [0, 4, 6, 12]]),
        ("cumprod", [M], {"axis": 0}, [[1, 5, 3], [4, 10, 18]]),
        ("median", [[4, 1, 3, 2]], {}, 2.5),
        ("median", [[4, 1, 3, 2]], {"dim": 0, **TORCH}, (2, 3)),
        ("nanmedian", [[nan, 1, 3]], TORCH, 1),
        ("mode", [[3, 1, 3, 2]], {}, (3, 0)),
        ("quantile", [[0.0, 10, 20, 40], 0.75], {}, 25),
        ("quantile", [[0.0, 10, 20, 40], [0.75, 0]], {"method": "lower"}, [20, 0]),
        ("quantile", [[0.0, 10, 20, 40], 0.75], {"interpolation": "higher"}, 40),
        ("quantile", [[0.0, 10, 20, 40], 0.5], {"interpolation": "nearest"}, 20),
        ("quantile", [[0.0, 10, 20, 40], 0.75], {"interpolation": "midpoint"}, 30),
        ("quantile", [[1, 2, inf], 0.5], {}, 2),
        ("quantile", [[1, 2, inf], 0.875], TORCH, inf),
        ("quantile", [[2**60 + 1], 0.5], {"method": "lower"}, 2**60 + 1),
        ("nanquantile", [np.ones(70001, "f2"), np.float16([0.25])], {}, [1]),
        ("bincount", [[1, 3, 1]], {"minlength": 5}, [0, 2, 0, 1, 0]),
        ("bincount", [[1, 0, 1]], {"weights": [0.5, 2, 0.25]}, [2, 0.75]),
        ("histogram", [[0.0, 1, 2, 4]], {"bins": 2}, ([2, 2], [0, 2, 4])),
        (
            "histogram",
            [[0.0, 1, 9]],
            {"bins": [0, 1, 3], "density": True},
            ([0.5, 0.25], [0, 1, 3]),
        ),
        ("histogram", [[7.0]], {"bins": 1}, ([1], [6.5, 7.5])),
        ("histogramdd", [[[0.0, 0], [1, 2]]], {"bins": (2, 1)}, ([[1], [1]], [0, 0.5, 1], [0, 2])),
        ("add", [np.ones((4, 0)), np.ones((4, 1))], {}, np.ones((4, 0))),
        ("add", [np.uint8([250]), 10], {}, [4]),
        ("subtract", [1, np.array([[1], [2]])], {}, [[0], [-1]]),
        ("multiply", [[inf], [0.0]], {}, [nan]),
        ("divide", [[1, -1, 0], [0, 0, 0]], {}, [inf, -inf, nan]),
        ("exp", [[1.0, -inf, 1000]], {}, [e, 0, inf]),
        ("log", [[complex(-1, -0.0)]], {}, [-pi * 1j]),
        ("sigmoid", [[1e8 + 1j, -1e8 + 1j]], {}, [1, 0]),
        ("pow", [[-2.0, 0, nan, 4], [3, 0, 0, -0.5]], {}, [-8, 1, 1, 0.5]),
        ("exp", [[-1e9 + 1j, -7.4e8 + 1e300j]], {}, [0, 0]),
        ("pow", [[7], [10]], {}, [282475249]),
        ("round", [[0.5, 1.5, -2.5]], {}, [0, 2, -2]),
        ("frac", [[-2.25]], {}, [-0.25]),
        ("sign", [[-3.0, nan]], TORCH, [-1, 0]),
        ("sinh", [np.float32([89.25])], {}, np.float32([math.sinh(89.25)])),
        ("log1p", [[1e-20 + 0j]], {}, [1e-20]),
        ("lgamma", [[5.0, 0]], {}, [log(24), inf]),
        ("lerp", [[1.0], [3.0], 0.25], {}, [1.5]),
        ("addcmul", [[1], [2], [3]], {"value": 2}, [13]),
        ("addcdiv", [[1.0], [3.0], [2.0]], {"value": -3}, [-3.5]),
        ("add", [[1], [2]], {"alpha": -3, **TORCH}, [-5]),
        ("foreach_sub", [[[1, 2], [3]], [1, 2]], {}, ([0, 1], [1])),
        ("foreach_pow", [2, [[3], []]], {}, ([8], [])),
        ("foreach_norm", [[[3.0, 4], []]], {}, (5, 0)),
        ("sum_to", [M], {"shape": (3,)}, [5, 7, 9]),
        ("max_pool1d", [[[1.0, 4, 2, 8, 5]]], {"kernel_size": 2, "ceil_mode": True}, [[4, 8, 5]]),
        (
            "max_pool1d",
            [[[1.0, 4, 2, 3]]],
            {"kernel_size": 2, "stride": 1, "dilation": 2},
            [[2, 4]],
        ),
        ("where", [[[True], [False]], [1, 2], 0], {}, [[1, 2], [0, 0]]),
    ],
)
def test_reference_matches_the_analytic_value(op, operands, options, expected):
    actual = reference(op, *operands, **options)
    pairs = (
        zip(actual, expected, strict=True) if isinstance(expected, tuple) else [(actual, expected)]
    )
    for output, expected_output in pairs:
        assert output.shape == np.shape(expected_output)
        if output.dtype.kind in "fc":
            np.testing.assert_allclose(output, expected_output, rtol=3e-16)
        else:
            assert output.tolist() == expected_output


@pytest.mark.parametrize(
    ("op", "dtype", "dialect", "expected_dtype"),
    [
        ("sum", "uint8", "array-api", "uint64"),
        ("sum", "uint8", "torch", "int64"),
        ("sum", ml_dtypes.bfloat16, "reference", ml_dtypes.bfloat16),
        ("mean", "int8", "numpy", "float64"),
        ("exp", "int8", "numpy", "float16"),
        ("exp", "int64", "torch", "float32"),
        ("any", "uint8", "torch", "uint8"),
        ("std", "complex64", "torch", "float32"),
    ],
)
def test_result_dtype_follows_the_dialect(op, dtype, dialect, expected_dtype):
    assert reference(op, np.ones(2, dtype), dialect=dialect).dtype == expected_dtype


@pytest.mark.parametrize(
    ("error_type", "op", "operands", "options"),
    [
        (Invalid, "sum", [M], {"axis": 2}),
        (Invalid, "sum", [M], {"axis": (0, -2)}),
        (Invalid, "sum", [np.array(1.0)], {"axis": 0, **STANDARD}),
        (Invalid, "prod", [M], {"dim": (0, 1), **TORCH}),
        (Invalid, "amax", [np.zeros((2, 0))], {"dim": 1, **TORCH}),
        (Invalid, "mean", [[1]], TORCH),
        (Invalid, "add", [M, M.T], {}),
        (Invalid, "quantile", [M, 1.5], {}),
        (Invalid, "quantile", [M, 0.5], {"method": "cubic"}),
        (ValueError, "quantile", [M, 0.5], {"method": "hazen"}),
        (ValueError, "var", [M], {"correction": None}),
        (TypeError, "sum", [M], {"axis": 0, "dim": 1}),
        (TypeError, "sum", [np.ma.array(M, mask=M > 2)], {}),
        (TypeError, np.sum, [M], {}),
        (TypeError, "foreach_abs", [M], {}),
        (Invalid, "bincount", [[-1]], {}),
        (Unspecified, "max", [np.zeros(0)], STANDARD),
        (Unspecified, "add", [[1], [1.0]], STANDARD),
        (TypeError, "sum", [M], {"axes": 0}),
        (ValueError, "sum", [["a"]], {}),
        (TypeError, "sum", [M], {"axis": 0.5}),
        (TypeError, "sum", [M, 0], {}),
    ],
)
def test_invalid_unspecified_or_malformed_call_raises(error_type, op, operands, options):
    with pytest.raises(error_type):
        reference(op, *operands, **options)


@given(arrays("float64", "special").filter(lambda x: (abs(x) < 1e290).all() and x.size < 500))
def test_sum_is_the_exact_one_to_the_oracles_precision(x):
    exact = sum(map(Fraction, x.ravel().tolist()))
    tolerance = Fraction(abs(x).sum()) / 2**110 + abs(exact) / 2**53
    assert abs(Fraction(reference("sum", x).item()) - exact) <= tolerance


@given(arrays("float64", "noncontiguous"), st.data())
def test_reductions_agree_with_numpy_scipy_and_torch(x, data):
    axis = data.draw(axes(x.ndim).filter(bool))
    tensor, tolerances = torch.tensor(x.copy()), {"rtol": 1e-9, "atol": 1e-9}
    for op in ("sum", "prod", "mean", "nanmean", "var", "std", "amax", "amin", "count_nonzero"):
        actual = reference(op, x, axis=axis)
        np.testing.assert_allclose(actual, getattr(np, op)(x, axis=axis), **tolerances)
        if op != "prod":
            options = {"correction": 0} if op in ("var", "std") else {}
            np.testing.assert_allclose(
                actual, getattr(torch, op)(tensor, axis, **options), **tolerances
            )
    for expected in (scipy.special.logsumexp(x, axis), torch.logsumexp(tensor, axis)):
        np.testing.assert_allclose(reference("logsumexp", x, dim=axis), expected, **tolerances)
    for expected in (scipy.stats.mode(x, -1).mode, torch.mode(tensor).values):
        np.testing.assert_array_equal(reference("mode", x)[0], expected)
    for expected in (np.logaddexp.accumulate(x, 0), torch.logcumsumexp(tensor, 0)):
        np.testing.assert_allclose(reference("logcumsumexp", x, dim=0), expected, **tolerances)


@given(arrays("float64"))
def test_reductions_satisfy_algebraic_identities(x):
    flat = x.ravel()
    assert reference("cumsum", flat)[-1] == reference("sum", x)
    assert flat[reference("argmax", x)] == reference("max", x) == -reference("min", -x)
    assert reference("quantile", x, 0.5) == reference("median", x)
    assert reference("histogram", x, bins=7)[0].sum() == x.size


@given(arrays("int16", "large"))
def test_deduplicating_slices_does_not_change_results(x):
    np.testing.assert_array_equal(reference("sum", x, axis=0), x.astype(object).sum(axis=0))
    np.testing.assert_array_equal(reference("subtract", x, x[..., :1]), x - x[..., :1])
