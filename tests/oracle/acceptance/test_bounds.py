"""Error bounds accept numerically stable algorithms and reject unstable or wrong ones."""

from functools import reduce
from math import inf, nan

import gmpy2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opconform.oracle.acceptance.interval import INEXACT_FACTOR
from opconform.oracle.dialects import find_signature
from opconform.oracle.evaluation.binding import bind_arguments
from opconform.oracle.evaluation.expectation import compute_expectation
from opconform.oracle.tensors.array import Array
from opconform.oracle.traits import Traits
from opconform.strategies import values

pytestmark = pytest.mark.filterwarnings("ignore")

f32 = np.float32
DEFAULT_TRAITS = Traits()


def get_expectation(op, *operands, dialect="reference", traits=DEFAULT_TRAITS, **options):
    signature = find_signature(op, dialect)
    return compute_expectation(signature, bind_arguments(signature, operands, options), traits)


def is_accepted(expected, *outputs, widen=1):
    pairs = zip(expected.outputs, outputs, strict=True)
    actual = [
        Array.from_numpy(np.array(output, acceptance.dtype.numpy)) for acceptance, output in pairs
    ]
    acceptances = (
        expected.get_dependent_outputs(actual)
        if expected.get_dependent_outputs
        else expected.outputs
    )
    return not any(
        a.find_mismatch_indices(g.flat, widen).size
        for a, g in zip(acceptances, actual, strict=True)
    )


def fold_in_random_order(operation, xs, rng):
    xs = list(xs)
    while len(xs) > 1:
        a, b = (xs.pop(rng.randrange(len(xs))) for _ in range(2))
        xs.append(operation(a, b))
    return xs[0]


VECTORS = st.tuples(
    st.sampled_from(["float32", "float64", "complex64"]),
    st.tuples(st.integers(1, 40)),
    st.sampled_from(["basic", "special"]),
).flatmap(lambda arguments: values(*arguments))


@pytest.mark.parametrize(("op", "operation"), [("sum", np.add), ("prod", np.multiply)])
@given(x=VECTORS, rng=st.randoms())
def test_fold_is_accepted_in_any_order(op, operation, x, rng):
    expected = get_expectation(op, x)
    for _ in range(10):
        assert is_accepted(expected, fold_in_random_order(operation, x, rng))


@given(VECTORS.filter(lambda x: x.dtype.kind == "f" and np.isfinite(x).all()))
def test_two_passes_and_welford_are_both_accepted(x):
    mean = squares = x.dtype.type(0)
    for count, element in enumerate(x, 1):
        delta = element - mean
        mean += delta / count
        squares += delta * (element - mean)
    expected = get_expectation("var_mean", x, correction=0)
    assert is_accepted(expected, squares / len(x), mean)
    assert is_accepted(expected, ((x - x.mean()) ** 2).mean(), x.mean())


def test_one_pass_variance_is_rejected():
    x = f32([10000.1, 10000.4, 10000.9])
    assert not is_accepted(
        get_expectation("var", x), (x * x).mean() - x.mean() ** 2, widen=INEXACT_FACTOR
    )


def test_one_dropped_term_in_100000_is_rejected():
    expected = get_expectation("sum", np.ones(100_000, f32))
    assert is_accepted(expected, 100_000)
    assert not is_accepted(expected, 99_999, widen=INEXACT_FACTOR)


def test_half_precision_must_be_computed_in_float32_unless_declared():
    x = np.full(300, 0.1, np.float16)
    stepwise = reduce(np.add, x)
    assert is_accepted(get_expectation("sum", x), x.astype(f32).sum())
    assert not is_accepted(get_expectation("sum", x), stepwise, widen=INEXACT_FACTOR)
    assert is_accepted(get_expectation("sum", x, traits=Traits(accumulates_in_half=True)), stepwise)


def test_half_precision_result_may_round_to_either_neighbour_only():
    expected = get_expectation("sum", np.float16([2048, 1]))
    assert [is_accepted(expected, n) for n in (2047, 2048, 2050, 2052)] == [
        False,
        True,
        True,
        False,
    ]


def test_basic_arithmetic_is_correctly_rounded():
    expected = get_expectation("divide", f32([1]), f32([3]))
    third = f32(1) / f32(3)
    assert is_accepted(expected, [third])
    assert not is_accepted(expected, [np.nextafter(third, f32(0))], widen=INEXACT_FACTOR)


def test_infinity_is_accepted_only_if_an_intermediate_can_overflow():
    assert is_accepted(get_expectation("mean", f32([3e38, 3e38])), inf)
    assert not is_accepted(get_expectation("mean", f32([1e38, 1e38])), inf)
    assert not is_accepted(get_expectation("logsumexp", f32([100, 100]), dim=0), inf)
    assert [
        is_accepted(get_expectation("exp", f32(100)), actual) for actual in (inf, nan, 3e38)
    ] == [
        True,
        False,
        False,
    ]


def test_overflow_is_still_accepted_with_a_widened_bound():
    assert is_accepted(get_expectation("exp", f32(756.72)), inf, widen=INEXACT_FACTOR)


def test_sign_of_zero_counts_in_elementwise_ops_only():
    assert not is_accepted(get_expectation("multiply", f32([-1]), f32([0])), [0.0])
    assert is_accepted(get_expectation("max", f32([0.0, -0.0])), -0.0)


def test_flushed_subnormal_is_accepted_only_if_declared():
    operands = f32([1e-20]), f32([1e-20])
    assert not is_accepted(get_expectation("multiply", *operands), [0], widen=INEXACT_FACTOR)
    assert is_accepted(
        get_expectation("multiply", *operands, traits=Traits(flushes_subnormals=True)), [0]
    )


def test_any_tied_mode_is_accepted_with_a_matching_index():
    expected = get_expectation("mode", [1, 2, 2, 1, 3])
    outputs = [(1, 0), (1, 3), (2, 2), (1, 1), (3, 4), (1, 9)]
    assert [is_accepted(expected, *output) for output in outputs] == [True] * 3 + [False] * 3


def test_counts_must_agree_with_the_edges_that_were_returned():
    edge = f32(1) / 3
    expected = get_expectation("histogram", f32([0, edge, 1]), bins=3)
    above = np.nextafter(edge, f32(1))
    assert is_accepted(expected, [1, 1, 1], [0, edge, 2 * edge, 1])
    assert is_accepted(expected, [2, 0, 1], [0, above, 2 * edge, 1])
    assert not is_accepted(expected, [1, 1, 1], [0, above, 2 * edge, 1])


def test_quantile_rank_within_rounding_error_accepts_both_neighbours():
    x = np.arange(11, dtype=f32)
    rounded, exact = (get_expectation("quantile", x, q, method="lower") for q in (0.3, 0.5))
    assert [is_accepted(rounded, n) for n in (1, 2, 3, 4)] == [False, True, True, False]
    assert [is_accepted(exact, n) for n in (4, 5)] == [False, True]


def test_integer_overflow_is_unspecified_in_the_standard_and_wraps_elsewhere():
    operands = np.int8([127, 1]), np.int8([1, 1])
    assert is_accepted(get_expectation("add", *operands, dialect="array-api"), [127, 2])
    assert not is_accepted(get_expectation("add", *operands, dialect="array-api"), [127, 3])
    assert not is_accepted(get_expectation("add", *operands, dialect="numpy"), [127, 2])


def test_bound_that_admits_zeros_is_vacuous():
    assert not get_expectation("sum", f32([1e30, 1, -1e30])).is_informative
    assert get_expectation("sum", f32([3, -3])).is_informative


def test_callers_gmpy2_context_is_neither_used_nor_changed():
    with gmpy2.context(precision=5) as context:
        assert is_accepted(get_expectation("sum", [1.0, 1e-9]), 1 + 1e-9)
        assert gmpy2.get_context().precision == context.precision == 5


def test_overflow_within_the_inexact_band_has_a_finite_excess():
    near_max = np.finfo(f32).max * f32(1 - 2.0**-21)
    (acceptance,) = get_expectation("sum", np.array([near_max / 2] * 2 + [0.3] * 2, f32)).outputs
    actual = np.array([inf], f32)
    assert acceptance.find_mismatch_indices(actual).size
    assert not acceptance.find_mismatch_indices(actual, INEXACT_FACTOR).size
    assert acceptance.get_error_ratio(actual, 0) == INEXACT_FACTOR


def make_float32(*values):
    return np.array(values, f32)


@pytest.mark.parametrize(
    ("op", "dialect", "operands", "options", "correct", "wrong"),
    [
        ("cdist", "torch", (make_float32([nan, 1]), make_float32([0, 0])), {"p": 0}, [[2]], [[nan]]),
        ("var", "torch", (make_float32(1, 2),), {"correction": 2}, inf, nan),
        ("lerp", "torch", (make_float32(1), make_float32(1e8), make_float32(0)), {}, [1], [0]),
        ("floor_divide", "numpy", (make_float32(1), make_float32(0.1)), {}, [9], [10]),
        ("mean", "numpy", (np.ones(65536, f32),), {}, 1, 65536 / 65537),
        ("nonzero", "torch", (f32(3),), {}, [0], [1]),
        ("roll", "array-api", (make_float32(1, 2), 1), {"axis": ()}, [1, 2], [2, 1]),
        ("nll_loss", "torch", (make_float32([-1, -2]), np.array([0]), make_float32(1, nan)), {}, 1, nan),
        ("conv1d", "torch", (make_float32([[nan, 1]], [[1, 1]]), make_float32([[1, 1]])), {}, [[[nan]], [[2]]], [[[nan]], [[nan]]]),
    ],
)  # fmt: skip
def test_bound_accepts_the_correct_output_and_rejects_a_wrong_one(
    op, dialect, operands, options, correct, wrong
):
    expected = get_expectation(op, *operands, dialect=dialect, **options)
    assert is_accepted(expected, correct)
    assert not is_accepted(expected, wrong, widen=4)


def test_backend_that_flushes_may_do_so_in_a_scalar_and_in_a_matrix_power():
    flushing = Traits(flushes_subnormals=True)
    for traits in (DEFAULT_TRAITS, flushing):
        options = {"dialect": "reference", "traits": traits}
        assert is_accepted(
            get_expectation("not_equal", make_float32(0), 2.0**-127, **options), [False]
        ) == (traits is flushing)
        a = make_float32(
            [2.0**-61, 2.0**-64], [2.0**-64, 0]
        )  # the square of the smaller is subnormal
        flushed = [[2.0**-122, 2.0**-125], [2.0**-125, 0]]
        square = get_expectation(
            "linalg.matrix_power", np.pad(a, (0, 1)) + np.diag(make_float32(0, 0, 1)), 2, **options
        )
        assert is_accepted(square, np.pad(flushed, (0, 1)) + np.diag([0, 0, 1])) == (
            traits is flushing
        )


def test_distance_by_products_may_be_zero_where_they_overflow():
    options = {"dialect": "torch", "compute_mode": "use_mm_for_euclid_dist"}
    assert is_accepted(
        get_expectation("cdist", make_float32([1.37e19]), make_float32([1.25e19]), **options), [[0]]
    )
    assert not is_accepted(
        get_expectation("cdist", make_float32([1.37e18]), make_float32([1.25e18]), **options), [[0]]
    )


@pytest.mark.parametrize(("gap", "overflows"), [(2e38, True), (1e38, False)])
@pytest.mark.parametrize(("label", "smoothing"), [(0, 0.1), (1, 0.9)])
def test_smoothing_may_be_applied_after_a_sum_over_the_batch_that_overflows(
    gap, overflows, label, smoothing
):
    x, labels = f32([[0, -gap]] * 2), np.array([label] * 2)
    options = {"dialect": "torch", "label_smoothing": smoothing}
    assert is_accepted(get_expectation("cross_entropy", x, labels, **options), inf) == overflows
    unreduced = get_expectation("cross_entropy", x, labels, reduction="none", **options)
    assert not is_accepted(unreduced, [inf, inf])
