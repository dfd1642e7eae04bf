"""Calls that some dialects define and others leave unspecified."""

from math import inf, nan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opconform.oracle import Invalid, Unspecified, reference
from opconform.oracle.dialects import DIALECTS, find_signature
from opconform.oracle.dialects.array_api.revisions import apply_revision
from opconform.oracle.evaluation.binding import bind_arguments
from opconform.oracle.evaluation.expectation import compute_expectation
from opconform.oracle.registry import FORMULAS, VERSIONS
from opconform.oracle.tensors.array import Array
from opconform.oracle.traits import Traits

M = np.array([[1, 2, 3], [4, 5, 6]])
F = M.astype(float)
V = np.array([1, 5, 9])
SINGULAR = np.array([[1.0, 2], [0, 0]])
SCALINGS = np.array([np.eye(2), 2 * np.eye(2)])
INVALID, UNSPECIFIED = Invalid, Unspecified

# The op, its operands and keywords, and the outcome in array-api, numpy and torch.
CASES = [
    ("array.__getitem__", [M, 0], {}, UNSPECIFIED, [1, 2, 3], [1, 2, 3]),
    ("array.__getitem__", [M, (2, 0)], {}, UNSPECIFIED, INVALID, INVALID),
    ("array.__getitem__", [V, slice(0, 1, 0)], {}, UNSPECIFIED, INVALID, INVALID),
    ("array.__setitem__", [M, 0, 7], {}, UNSPECIFIED, *[[[7, 7, 7], [4, 5, 6]]] * 2),
    ("array.getitem_integers", [M, [np.array([-1])]], {}, UNSPECIFIED, [[4, 5, 6]], [[4, 5, 6]]),
    ("array.getitem_integers", [V, [np.array([3])]], {}, UNSPECIFIED, INVALID, INVALID),
    ("array.getitem_mask", [V, np.zeros(0, bool)], {}, [], UNSPECIFIED, UNSPECIFIED),
    ("array.getitem_mask", [M, np.zeros((0, 5), bool)], {}, INVALID, INVALID, INVALID),
    ("take", [V, np.array([3])], {"axis": 0}, UNSPECIFIED, INVALID, INVALID),
    ("take", [M[:0], np.array([3])], {"axis": 1}, UNSPECIFIED, UNSPECIFIED, UNSPECIFIED),
    ("take", [M, np.array([4])], {}, INVALID, [5], UNSPECIFIED),
    ("take", [M, np.array([[2], [0]])], {"axis": 1}, UNSPECIFIED, [[[3], [1]], [[6], [4]]], UNSPECIFIED),
    ("take_along_axis", [M, np.array([4])], {"axis": None}, UNSPECIFIED, [5], [5]),
    ("take_along_axis", [V, np.array([3])], {"axis": 0}, UNSPECIFIED, INVALID, UNSPECIFIED),
    ("concat", [[M, V[:0]]], {"axis": 1}, UNSPECIFIED, INVALID, M.tolist()),
    ("concat", [[M, V]], {}, UNSPECIFIED, INVALID, INVALID),
    ("tensordot", [F, np.array([2.0])], {"axes": 1}, INVALID, INVALID, [12, 30]),
    ("vecdot", [F, np.array([2.0])], {}, INVALID, INVALID, [12, 30]),
    ("vecdot", [F, F], {"axis": 0}, UNSPECIFIED, [17, 29, 45], [17, 29, 45]),
    ("diff", [V], {"prepend": np.array(0)}, UNSPECIFIED, [1, 4, 4], UNSPECIFIED),
    ("repeat", [V[:2], np.array(2)], {}, UNSPECIFIED, [1, 1, 5, 5], [1, 1, 5, 5]),
    ("broadcast_to", [V, (2, -1)], {}, UNSPECIFIED, INVALID, [[1, 5, 9]] * 2),
    ("asarray", [np.array([1.9, -1.9])], {"dtype": "int8"}, UNSPECIFIED, [1, -1], [1, -1]),
    ("asarray", [[1]], {"copy": False}, UNSPECIFIED, INVALID, UNSPECIFIED),
    ("array.T", [M[None, :1]], {}, UNSPECIFIED, [[[1]], [[2]], [[3]]], UNSPECIFIED),
    ("array.__iter__", [M], {}, UNSPECIFIED, M.tolist(), M.tolist()),
    ("array.__bool__", [V], {}, UNSPECIFIED, INVALID, INVALID),
    ("array.__bool__", [V[:1]], {}, UNSPECIFIED, True, True),
    ("meshgrid", [[np.array(3)]], {}, UNSPECIFIED, UNSPECIFIED, [[3]]),
    ("fft.fftn", [M + 0j], {"s": (1,)}, UNSPECIFIED, UNSPECIFIED, [[1], [4]]),
    ("fft.fft", [np.zeros(0, complex)], {"n": 2}, [0, 0], [0, 0], [0, 0]),
    ("linalg.inv", [SINGULAR], {}, UNSPECIFIED, INVALID, INVALID),
    ("linalg.cholesky", [-np.eye(2)], {}, UNSPECIFIED, INVALID, INVALID),
    ("linalg.eigvalsh", [np.array([[1.0, 9], [0, 2]])], {}, UNSPECIFIED, [1, 2], [1, 2]),
    (
        "linalg.solve", [SCALINGS, np.array([[2.0, 4], [6, 8]])], {},
        *[[[[2, 4], [6, 8]], [[1, 2], [3, 4]]]] * 2, [[2, 4], [3, 4]],
    ),
    ("sum", [M], {"axis": (0, 0)}, UNSPECIFIED, INVALID, INVALID),
    ("flip", [np.array(1)], {"axis": 0}, INVALID, UNSPECIFIED, UNSPECIFIED),
]  # fmt: skip


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_each_dialect_follows_its_documentation(case):
    op, operands, keywords, *outcomes = case
    for dialect, expected in zip(("array-api", "numpy", "torch"), outcomes, strict=True):
        if expected in (INVALID, UNSPECIFIED):
            with pytest.raises(expected):
                reference(op, *operands, dialect=dialect, **keywords)
        else:
            actual = reference(op, *operands, dialect=dialect, **keywords)
            assert np.asarray(actual).tolist() == expected, dialect


def get_expectation(op, dialect, *operands, version=None, **keywords):
    signature = find_signature(op, dialect)
    signature = apply_revision(signature, version) if version else signature
    return compute_expectation(signature, bind_arguments(signature, operands, keywords), Traits())


def is_accepted(expectation, output):
    assert expectation.call_error is None
    array = Array.from_numpy(np.asarray(output))
    (acceptance,) = (
        expectation.get_dependent_outputs([array])
        if expectation.get_dependent_outputs
        else expectation.outputs
    )
    return not acceptance.find_mismatch_indices(array.flat).size


@pytest.mark.parametrize("dialect", ["numpy", "torch", "reference"])
def test_clip_returns_max_where_the_limits_cross(dialect):
    actual = reference("clip", np.array([0, 5, 9, nan]), min=6.0, max=3.0, dialect=dialect)
    np.testing.assert_array_equal(actual, [3, 3, 3, nan])


def test_numpy_defines_integer_corner_cases():
    with pytest.raises(Invalid):
        reference("pow", V, np.array([1, -1, 2]), dialect="numpy")
    assert reference("pow", V[:0], -1, dialect="numpy").size == 0
    assert reference("remainder", V, 0, dialect="numpy").tolist() == [0, 0, 0]
    assert reference("diff", V, n=0, append=V, dialect="numpy").tolist() == V.tolist()
    signed, unsigned = np.array([2**63 - 1, -1]), np.array([2**63, 2**64 - 1], np.uint64)
    assert reference("less", signed, unsigned, dialect="numpy").tolist() == [True, True]


def test_cupy_wraps_index_arrays_but_not_integers():
    assert reference("take", V, np.array([4, -4]), dialect="cupy").tolist() == [5, 9]
    with pytest.raises(Invalid):
        reference("array.__getitem__", V, 4, dialect="cupy")


@pytest.mark.parametrize("dialect", ["array-api", "torch", "reference"])
def test_negative_integer_exponent_leaves_only_its_element_unspecified(dialect):
    expectation = get_expectation("pow", dialect, V, np.array([2, -1, 2]))
    assert expectation.may_raise
    assert is_accepted(expectation, [1, 77, 81])
    assert not is_accepted(expectation, [1, 0, 80])


def test_singular_matrix_leaves_the_rest_of_its_batch_checked():
    expectation = get_expectation("linalg.inv", "array-api", np.array([SINGULAR, SCALINGS[1]]))
    assert expectation.may_raise
    assert is_accepted(expectation, [np.full((2, 2), inf), np.eye(2) / 2])
    assert not is_accepted(expectation, [np.full((2, 2), inf), np.eye(2)])


def test_residuals_skip_only_the_matrices_that_are_not_finite():
    invalid = np.full((2, 2), nan)
    expectation = get_expectation("linalg.qr", "numpy", np.array([invalid, np.eye(2)]))

    def compute_worst_ratio(q):
        outputs = [Array.from_numpy(np.array([invalid, factor])) for factor in (q, np.eye(2))]
        return max(
            residual.evaluate(outputs) / residual.limit for residual in expectation.residuals
        )

    assert compute_worst_ratio(np.eye(2)) == 0
    assert compute_worst_ratio(2 * np.eye(2)) > 1


def test_addmm_with_alpha_0_leaves_only_nan_products_unspecified():
    x1 = np.array([[nan], [1.0]])
    expectation = get_expectation("addmm", "torch", np.ones((2, 1)), x1, np.ones((1, 1)), alpha=0)
    assert is_accepted(expectation, [[nan], [1.0]])
    assert not is_accepted(expectation, [[1.0], [2.0]])


@given(st.permutations(range(5)))
def test_standard_leaves_only_the_position_of_nan_unspecified_in_a_sort(order):
    x = np.array([3, nan, 1, nan, 2])
    is_sorted = [i for i in order if i % 2 == 0] == [2, 4, 0]
    assert is_accepted(get_expectation("sort", "array-api", x), x[order]) == is_sorted
    assert is_accepted(get_expectation("argsort", "array-api", x), order) == is_sorted


@pytest.mark.parametrize("output", [[1, 2, 2], [nan, nan, 2], [nan, 1, 1]])
def test_sort_with_nan_keeps_the_multiset(output):
    expectation = get_expectation("sort", "array-api", np.array([2, nan, 1]))
    assert not is_accepted(expectation, np.array(output, float))


def test_unspecified_index_must_still_be_in_range():
    x = np.array([1, nan])
    argmax = get_expectation("argmax", "array-api", x)
    assert [is_accepted(argmax, i) for i in (-1, 0, 1, 2)] == [False, True, True, False]
    search = get_expectation("searchsorted", "array-api", x, x[:1])
    assert [is_accepted(search, [i]) for i in (-1, 0, 2, 3)] == [False, True, True, False]


@pytest.mark.parametrize(
    ("op", "operands", "first_version"),
    [
        ("all", [F], "2022.12"),
        ("stack", [[F]], "2022.12"),
        ("diff", [F], "2024.12"),
        ("sum", [F], "2025.12"),
        ("sort", [F], "2025.12"),
        ("concat", [[F]], "2025.12"),
        ("take", [F, V[:1]], None),
        ("linalg.vector_norm", [F], None),
        ("fft.rfft", [F], None),
    ],
)
def test_axis_out_of_range_must_raise_from_the_version_that_requires_it(
    op, operands, first_version
):
    for version in VERSIONS:
        if version >= FORMULAS[op].since:
            error = get_expectation(op, "array-api", *operands, version=version, axis=7).call_error
            must_raise = first_version is not None and version >= first_version
            assert isinstance(error, Invalid if must_raise else Unspecified), version
    assert isinstance(get_expectation(op, "numpy", *operands, axis=7).call_error, Invalid)


def test_each_convention_is_a_parameter_of_a_formula():
    parameters = {name for op in FORMULAS.values() for name in op.options.keys() - op.choices}
    dialects = {signature.dialect for table in DIALECTS.values() for signature in table.values()}
    assert {name for dialect in dialects for name in dialect.conventions} <= parameters
