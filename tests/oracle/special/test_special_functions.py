"""The special functions agree with mpmath, and have the right limits, poles and bounds."""

from math import inf, log, nan, pi

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opconform.oracle import reference, reference_gradients
from opconform.oracle.dialects import find_signature
from opconform.oracle.dtypes import float64
from opconform.oracle.errors import Unspecified
from opconform.oracle.evaluation.binding import bind_arguments
from opconform.oracle.evaluation.expectation import compute_expectation
from opconform.oracle.ops.special import SPECIAL_FUNCTIONS
from opconform.oracle.traits import Traits
from opconform.strategies.inputs.sweeps import make_critical_pairs

ANY, POSITIVE, UNIT = st.floats(-60, 60), st.floats(1e-9, 60), st.floats(1e-9, 1 - 1e-9)
NON_INTEGER = ANY.filter(lambda x: 1e-9 < x % 1 < 1 - 1e-9)

# The definition in mpmath, and a strategy for each operand.
DEFINITIONS = {
    "gamma": (mp.gamma, NON_INTEGER),
    "digamma": (mp.digamma, NON_INTEGER),
    "polygamma": (lambda x: mp.psi(2, x), NON_INTEGER),
    "beta": (mp.beta, NON_INTEGER, POSITIVE),
    "betaln": (lambda a, b: mp.log(abs(mp.beta(a, b))), NON_INTEGER, POSITIVE),
    "gammainc": (lambda a, x: mp.gammainc(a, 0, x, regularized=True), POSITIVE, POSITIVE),
    "gammaincc": (lambda a, x: mp.gammainc(a, x, regularized=True), POSITIVE, POSITIVE),
    "zeta": (mp.zeta, st.floats(1.001, 20), st.floats(1e-3, 60)),
    "erfinv": (mp.erfinv, UNIT),
    "erfcx": (lambda x: mp.exp(x * x) * mp.erfc(x), st.floats(-20, 60)),
    "dawsn": (lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x), NON_INTEGER),
    "ndtr": (mp.ncdf, st.floats(-30, 8)),
    "log_ndtr": (lambda x: mp.log(mp.ncdf(x)), st.floats(-60, 8)),
    "ndtri": (lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1), UNIT),
    "logit": (lambda p: mp.log(p / (1 - p)), UNIT),
    "xlogy": (lambda x, y: x * mp.log(y), NON_INTEGER, POSITIVE),
    "xlog1py": (lambda x, y: x * mp.log1p(y), NON_INTEGER, POSITIVE),
    "entr": (lambda x: -x * mp.log(x), POSITIVE),
    "rel_entr": (lambda x, y: x * mp.log(x / y), POSITIVE, POSITIVE),
    "sinc": (mp.sincpi, NON_INTEGER),
    "i0": (lambda x: mp.besseli(0, x), NON_INTEGER),
    "i1": (lambda x: mp.besseli(1, x), NON_INTEGER),
    "i0e": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), NON_INTEGER),
    "i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), NON_INTEGER),
    "j0": (mp.j0, NON_INTEGER),
    "j1": (mp.j1, NON_INTEGER),
    "y0": (lambda x: mp.bessely(0, x), POSITIVE),
    "y1": (lambda x: mp.bessely(1, x), POSITIVE),
    "k0": (lambda x: mp.besselk(0, x), POSITIVE),
    "k1": (lambda x: mp.besselk(1, x), POSITIVE),
    "k0e": (lambda x: mp.besselk(0, x) * mp.exp(x), POSITIVE),
    "k1e": (lambda x: mp.besselk(1, x) * mp.exp(x), POSITIVE),
    "expi": (mp.ei, NON_INTEGER),
    "exp1": (mp.e1, POSITIVE),
    "spence": (lambda x: mp.re(mp.polylog(2, 1 - x)), st.floats(0.5, 1.5) | st.floats(3, 60)),
}


def get_operands(op, values):
    return [*[2] * (op == "polygamma"), *(np.array(value, float) for value in values)]


def test_every_special_function_has_a_definition():
    assert list(DEFINITIONS) == SPECIAL_FUNCTIONS


@pytest.mark.parametrize("op", DEFINITIONS)
@settings(max_examples=5, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_value_and_gradient_match_mpmath(op, data):
    function, *strategies = DEFINITIONS[op]
    values = [data.draw(strategy) for strategy in strategies]
    operands = get_operands(op, values)
    gradients = reference_gradients(op, *operands, cotangents=[1.0])
    with mp.workdps(60):
        point = list(map(mp.mpf, values))
        expected = function(*point)
        assert reference(op, *operands) == pytest.approx(float(expected), rel=3e-16, abs=1e-300)
        for index, gradient in enumerate(gradients):
            step = abs(point[index]) * 1e-25 or mp.mpf(1e-25)
            shifted = [x + step * (position == index) for position, x in enumerate(point)]
            slope, noise = (function(*shifted) - expected) / step, abs(expected) / step * 1e-45
            assert gradient == pytest.approx(float(slope), rel=1e-14, abs=float(noise) + 1e-20)


def compute_erfcx_series(x):
    return (1 - 0.5 / x**2 + 0.75 / x**4 - 1.875 / x**6 + 6.5625 / x**8) / (x * pi**0.5)


@pytest.mark.parametrize(
    ("op", "operands", "expected"),
    [
        ("polygamma", [1, np.float32(-6)], inf),  # pytorch/pytorch#186640
        ("erfcx", [26.57], compute_erfcx_series(26.57)),  # jax-ml/jax#38607
        ("polygamma", [1, inf], 0),
        ("polygamma", [1, -0.5], pi**2 / 2 + 4),
        ("polygamma", [2, 1e120], -1e-240),
        ("zeta", [2.0, inf], 0),
        ("zeta", [nan, -inf], nan),
        ("zeta", [1e300, 1.0], 1),
        ("zeta", [2.0, 1e200], 1e-200),
        ("betaln", [-2.0, 1.0], -log(2)),
        ("betaln", [1.0, 1e308], -log(1e308)),
        ("beta", [-3.0, 1.0], -1 / 3),
        ("beta", [-2.5, 0.5], 0),
        ("beta", [inf, 1.0], 0),
        ("gammainc", [nan, 0.0], nan),
        ("gammainc", [0.0, 0.5], 1),
        ("gammainc", [1e300, 1e300], 0.5),
        ("gammaincc", [1e-300, 1.0], 1e-300 * float(mp.e1(1))),
        ("i0", [713.0], float(mp.besseli(0, 713))),
        ("i1", [-inf], -inf),
        ("erfcx", [1e300], 1e-300 / pi**0.5),
        ("log_ndtr", [-1e100], -5e199),
        ("log_ndtr", [30.0], -float(mp.ncdf(-30))),
        ("ndtri", [float(mp.ncdf(-37))], -37),
        ("erfinv", [1e-300], 1e-300 * pi**0.5 / 2),
        ("erfinv", [-1.0], -inf),
        ("xlogy", [0.0, -1.0], 0),
        ("xlog1py", [0.0, nan], nan),
        ("entr", [-1.0], -inf),
        ("sinc", [1e308], 0),
    ],
)
def test_value_at_poles_limits_and_tails(op, operands, expected):
    arrays = [x if isinstance(x, int) else np.array(x) for x in operands]
    np.testing.assert_allclose(reference(op, *arrays), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("op", "x", "expected"),
    [
        ("erfcx", 1e100, -1e-200 / pi**0.5),
        ("log_ndtr", -1e100, 1e100),
        ("sinc", 1e-200, -1e-200 * pi**2 / 3),
        ("i0e", 1e100, -0.5e-150 / (2 * pi) ** 0.5),
        ("i1", 0, 0.5),
        ("dawsn", 1e100, -0.5e-200),
        ("spence", 1, -1),
    ],
)
def test_gradient_where_the_textbook_formula_cancels(op, x, expected):
    (gradient,) = reference_gradients(op, np.array(x, float), cotangents=[1.0])
    np.testing.assert_allclose(gradient, expected, rtol=1e-14)


@pytest.mark.parametrize("shape", [19_999.0, 20_001.0, 1e5])
@pytest.mark.parametrize("deviation", [-8, -1e-3, 0, 3])
def test_incomplete_gamma_is_accurate_on_both_sides_of_the_uniform_expansion(shape, deviation):
    x = shape + deviation * shape**0.5
    with mp.workdps(40):
        weight = mp.exp(shape * mp.log(x) - x - mp.loggamma(shape + 1))
        expected = weight * mp.hyp1f1(1, shape + 1, x, maxterms=10**5)
    actual = reference("gammainc", np.array(shape), np.array(x))
    np.testing.assert_allclose(actual, float(expected), rtol=5e-16)


def test_incomplete_gamma_functions_add_up_to_one_at_extreme_operands():
    shape, x = make_critical_pairs(float64, np.random.default_rng(0)).T
    inside = (shape > 0) & (x >= 0) & (shape < inf)
    tails = [reference(op, shape[inside], x[inside]) for op in ("gammainc", "gammaincc")]
    np.testing.assert_allclose(sum(tails), 1, rtol=3e-16)


def is_accepted(op, x, actual):
    signature = find_signature(op)
    call = bind_arguments(signature, (np.array([x]),), {})
    (acceptance,) = compute_expectation(signature, call, Traits()).outputs
    return not acceptance.find_mismatch_indices(np.array([actual])).size


@pytest.mark.parametrize(
    ("op", "x", "accepted_ulps", "rejected_ulps"),
    [("i0e", 3.0, 12, 20), ("i0", 500.0, 1500, 2500), ("ndtr", -30.0, 3000, 4500)],
)
def test_bound_grows_with_the_condition_number(op, x, accepted_ulps, rejected_ulps):
    exact = float(reference(op, np.array(x)))
    assert is_accepted(op, x, exact * (1 + accepted_ulps * 2**-52))
    assert not is_accepted(op, x, exact * (1 + rejected_ulps * 2**-52))


def test_pole_without_a_sign_accepts_only_nonfinite_results():
    assert [is_accepted("gamma", -2.0, y) for y in (inf, -inf, nan, 1e300)] == [True] * 3 + [False]


@pytest.mark.parametrize("order", [-1, 1.5])
def test_polygamma_rejects_an_order_that_is_not_a_natural_number(order):
    with pytest.raises(Unspecified, match="n must be an integer of at least 0"):
        reference("polygamma", order, np.array(1.0))
