"""Functions of the standard, compared with analytic values, SciPy and cmath."""

import cmath
import math
from itertools import product
from math import inf, nan, pi

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

from opconform.oracle import Invalid, Unspecified, reference, reference_gradients
from opconform.strategies.enumerated.elementwise import SPECIAL_VALUES

M = np.array([[1, 2, 3], [4, 5, 6]])
A = np.array([[4.0, 2.0], [2.0, 10.0]])
STANDARD = {"dialect": "array-api"}


@pytest.mark.parametrize(
    ("op", "operands", "options", "expected"),
    [
        ("floor_divide", [np.array([7, -7]), 2], {}, [3, -4]),
        ("remainder", [np.array([7.0, -7.0, 1.0]), np.array([-2, 2, inf])], {}, [-1, 1, 1]),
        ("bitwise_right_shift", [np.int8([-128, 5]), np.int8([9, 1])], {}, [-1, 2]),
        ("bitwise_invert", [np.uint8([1])], {}, [254]),
        ("clip", [np.array([-2.0, 0.5, nan])], {"min": 0.0, "max": 1.0}, [0, 0.5, nan]),
        ("hypot", [np.array([3e300, nan]), np.array([4e300, -inf])], {}, [5e300, inf]),
        ("atan2", [np.array([0.0, -1.0]), np.array([-0.0, 0.0])], {}, [pi, -pi / 2]),
        ("signbit", [np.array([-0.0, nan, -nan])], {}, [True, False, True]),
        ("astype", [np.array([1.9, -1.9]), "int8"], {}, [1, -1]),
        ("arange", [5, 0, -2], {}, [5, 3, 1]),
        ("linspace", [0, 1, 4], {"endpoint": False}, [0, 0.25, 0.5, 0.75]),
        ("eye", [2, 3], {"k": 1}, [[0, 1, 0], [0, 0, 1]]),
        ("full", [(1, 2), 7], {}, [[7, 7]]),
        ("asarray", [[[1, 2.5]]], {}, [[1, 2.5]]),
        ("triu", [M], {"k": 1}, [[0, 2, 3], [0, 0, 6]]),
        ("roll", [M, 1], {}, [[6, 1, 2], [3, 4, 5]]),
        ("roll", [M, (1, -1)], {"axis": (0, 1)}, [[5, 6, 4], [2, 3, 1]]),
        ("moveaxis", [M[None], 0, -1], {}, M[..., None]),
        ("tile", [M[0, :2], (2, 2)], {}, [[1, 2, 1, 2]] * 2),
        ("repeat", [M, np.array([0, 2])], {"axis": 0}, [[4, 5, 6]] * 2),
        ("concat", [[M, M[:, :1]]], {"axis": 1}, [[1, 2, 3, 1], [4, 5, 6, 4]]),
        ("diff", [np.array([1, 4, 9])], {"n": 2, "prepend": np.array([0])}, [2, 2]),
        ("take_along_axis", [M, np.array([[-1], [0]])], {}, [[3], [4]]),
        ("array.__getitem__", [M, (None, ..., slice(None, None, -2))], {}, [[[3, 1], [6, 4]]]),
        ("array.getitem_integers", [M, (np.array([[1], [0]]), 2)], {}, [[6], [3]]),
        ("array.setitem_mask", [M, M > 4, 0], {}, [[1, 2, 3], [4, 0, 0]]),
        ("argsort", [np.array([1, 3, 1, 3])], {"descending": True, **STANDARD}, [1, 3, 0, 2]),
        ("searchsorted", [np.array([1, 2, 2]), np.array([2, 0])], {"side": "right"}, [3, 0]),
        ("isin", [M, np.array([2, 6])], {"invert": True}, [[1, 0, 1], [1, 1, 0]]),
        ("matmul", [M, np.array([1, 0, -1])], {}, [-2, -2]),
        ("tensordot", [M, M], {"axes": ((0,), (0,))}, [[17, 22, 27], [22, 29, 36], [27, 36, 45]]),
        ("vecdot", [np.array([1j]), np.array([1j])], {}, 1),
        ("linalg.cross", [M[0], M[1]], {}, [-3, 6, -3]),
        ("linalg.trace", [M], {"offset": 1}, 8),
        ("linalg.det", [np.array([[0.0, 2.0], [3.0, 1.0]])], {}, -6),
        ("linalg.det", [np.empty((0, 0))], {}, 1),
        ("linalg.cholesky", [A], {"upper": True}, [[2, 1], [0, 3]]),
        ("linalg.matrix_power", [A, -1], {}, np.array([[10, -2], [-2, 4]]) / 36),
        ("linalg.matrix_rank", [np.outer([1.0, 2, 3], [1, 5])], {}, 1),
        ("linalg.matrix_norm", [M * 1.0], {"ord": -1}, 5),
        ("fft.fft", [np.array([0, 1, 0, 0], complex)], {}, [1, -1j, -1, 1j]),
        ("fft.fftfreq", [4], {"d": 0.5}, [0, 0.5, -1, -0.5]),
        ("fft.ifftshift", [np.arange(5.0)], {}, [2, 3, 4, 0, 1]),
    ],
)
def test_reference_matches_the_analytic_value(op, operands, options, expected):
    actual = reference(op, *operands, **options)
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-15, atol=1e-30)


def test_unique_keeps_each_nan_and_joins_the_zeros():
    values, indices, inverse, counts = reference("unique_all", np.array([nan, 0.0, -0.0, nan, -1]))
    np.testing.assert_array_equal(values, [-1, 0, nan, nan])
    assert (list(indices), list(inverse), list(counts)) == (
        [4, 1, 0, 3],
        [2, 1, 1, 3, 0],
        [1, 2, 1, 1],
    )


def test_query_returns_a_python_value():
    assert reference("result_type", (np.int8, np.uint32), **STANDARD) == "int64"
    assert reference("finfo", np.complex64, "eps") == 2.0**-23
    assert reference("array.__int__", np.float32(-2.5)) == -2


@pytest.mark.parametrize(
    ("op", "operands", "numpy_error", "standard_error"),
    [
        ("reshape", [M, (4,)], Invalid, Unspecified),
        ("squeeze", [M, 0], Invalid, Invalid),
        ("linalg.inv", [np.ones((2, 2))], Unspecified, Unspecified),
        ("matmul", [M, M], Invalid, Invalid),
        ("take", [M[0], np.array([3])], Invalid, Unspecified),
    ],
)
def test_invalid_calls_are_distinguished_from_unspecified_calls(
    op, operands, numpy_error, standard_error
):
    for dialect, error_type in (("numpy", numpy_error), ("array-api", standard_error)):
        with pytest.raises(error_type):
            reference(op, *operands, dialect=dialect)


@given(st.floats(width=32), st.floats(width=32), st.floats(), st.floats())
def test_nextafter_is_that_of_c(a, b, x, y):
    for pair in (np.float32([a, b]), np.array([x, y]), np.float32([a, b]).astype("f2")):
        with np.errstate(all="ignore"):
            expected = np.nextafter(*pair) if pair[0] != pair[1] else pair[1]
        assert repr(reference("nextafter", *pair)[()]) == repr(expected)


@pytest.mark.parametrize(
    "name",
    [
        "acos",
        "acosh",
        "asin",
        "asinh",
        "atan",
        "atanh",
        "cos",
        "cosh",
        "exp",
        "log",
        "sin",
        "sinh",
        "sqrt",
        "tan",
        "tanh",
    ],
)
def test_complex_special_cases_and_branch_cuts_are_those_of_cmath(name):
    """It follows C99, which differs from the standard only in signs that go with a NaN or an inf."""
    comparison_count = 0
    for real, imaginary in product(SPECIAL_VALUES, repeat=2):
        z = complex(real, imaginary)
        try:
            expected = getattr(cmath, name)(z)
        except ValueError:  # where C signals
            continue
        try:
            actual = complex(reference(name, np.array(z), **STANDARD))
        except Unspecified:  # the standard lists no result for some inputs with a NaN
            assert cmath.isnan(z)
            continue
        if cmath.isnan(z) and (cmath.isnan(expected) or cmath.isnan(actual)):
            continue
        comparison_count += 1
        for actual_part, expected_part in (
            (actual.real, expected.real),
            (actual.imag, expected.imag),
        ):
            if cmath.isfinite(z):
                assert math.copysign(1, actual_part) == math.copysign(1, expected_part), z
            actual_part, expected_part = (
                (abs(actual_part), abs(expected_part))
                if cmath.isnan(z)
                else (actual_part, expected_part)
            )
            assert actual_part == pytest.approx(expected_part, rel=1e-14, abs=1e-300), z
    assert comparison_count > 100


@st.composite
def matrices(draw, square=False):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    rows = draw(st.integers(1, 5))
    a = rng.standard_normal((2, rows, rows if square else draw(st.integers(1, 5))))
    return a[0] + 1j * a[1] if draw(st.booleans()) else a[0]


@given(matrices())
def test_decompositions_of_any_matrix_agree_with_scipy(a):
    assert_allclose = np.testing.assert_allclose
    u, s, vh = reference("linalg.svd", a, full_matrices=False)
    assert_allclose(s, scipy.linalg.svdvals(a), atol=1e-14)
    assert_allclose(u * s @ vh, a, atol=1e-14)
    q, r = reference("linalg.qr", a, mode="complete")
    assert_allclose(q @ r, a, atol=1e-14)
    assert_allclose(abs(r), abs(scipy.linalg.qr(a)[1]), atol=1e-11)
    assert_allclose(reference("linalg.pinv", a), scipy.linalg.pinv(a), rtol=1e-8, atol=1e-12)


@given(matrices(square=True))
def test_functions_of_square_matrices_agree_with_scipy(a):
    assert_allclose, h = np.testing.assert_allclose, a + a.conj().T
    assert_allclose(reference("linalg.det", a), scipy.linalg.det(a), rtol=1e-9)
    assert_allclose(
        reference("linalg.solve", a, a[0]), scipy.linalg.solve(a, a[0]), rtol=1e-7, atol=1e-10
    )
    assert_allclose(reference("linalg.eigvalsh", h), scipy.linalg.eigvalsh(h), atol=1e-13)
    w, v = reference("linalg.eig", a)
    assert_allclose(a @ v, v * w, atol=1e-14)
    assert_allclose(np.sort(abs(w)), np.sort(abs(scipy.linalg.eigvals(a))), atol=1e-10)


def test_matrix_with_too_few_eigenvectors_has_its_eigenvalues():
    nilpotent = np.array([[2.0, 2, -2], [5, 1, -3], [1, 5, -3]])
    np.testing.assert_allclose(reference("linalg.eigvals", nilpotent), 0, atol=1e-8)


def test_determinant_has_a_gradient_at_a_singular_matrix():
    (gradient,) = reference_gradients("linalg.det", np.array([[1.0, 2], [3, 6]]), cotangents=[1.0])
    np.testing.assert_allclose(gradient, [[6, -3], [-2, 1]])


@given(
    matrices(),
    st.sampled_from(
        ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft", "fftn", "ifftn", "rfftn", "irfftn"]
    ),
    st.sampled_from(["backward", "ortho", "forward"]),
    st.integers(1, 7),
)
def test_transforms_agree_with_scipy(x, name, norm, n):
    x = x.real if name.startswith(("rfft", "ihfft")) else x + 0j
    options = {"s": (n, 3), "axes": (1, 0)} if name.endswith("n") else {"n": n, "axis": 0}
    expected = getattr(scipy.fft, name)(x, norm=norm, **options)
    np.testing.assert_allclose(
        reference(f"fft.{name}", x, norm=norm, **options), expected, atol=1e-13
    )
