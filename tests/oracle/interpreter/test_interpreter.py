"""The oracle's results for whole programs. The expected values are worked out by hand."""

from math import exp

import numpy as np
import pytest

from opconform.oracle.dtypes import as_dtype
from opconform.oracle.errors import Unspecified
from opconform.oracle.interpreter.expectation import compute_expectations
from opconform.oracle.interpreter.memory import Sharing
from opconform.oracle.interpreter.program import Program, Statement, Variable
from opconform.oracle.tensors.array import Array
from opconform.strategies.program_generation.example import get_library_target

X0, X1, Y0, Y1, Y2, Y3 = map(Variable, range(6))


def call(result, op, **args):
    return Statement(op, args, (result,))


def write(op, **args):
    return Statement(op, args, target=next(iter(args.values())))


def evaluate(statements, outputs, *inputs, library="torch", differentiable=()):
    arrays = {Variable(index): Array.from_numpy(x) for index, x in enumerate(inputs)}
    program = Program(tuple(statements), tuple(outputs), (arrays,), differentiable)
    return compute_expectations(get_library_target(library, ()), program)[0]


def get_values(expectation):
    return [result.flat.tolist() for result in expectation.results]


def test_integer_overflow_wraps_before_a_widening_sum():
    statements = [call(Y0, "negative", x=X0), call(Y1, "sum", x=Y0)]
    expectation = evaluate(statements, [Y1], np.array([10, 30], np.uint8))
    assert get_values(expectation) == [[246 + 226], [10, 30]]


def test_write_through_a_view_changes_its_base_but_not_an_earlier_copy():
    statements = [
        call(Y0, "select", x=X0, axis=1, index=1),
        call(Y1, "flip", x=Y0, axis=(0,)),
        write("multiply", x1=Y0, x2=3),
    ]
    expectation = evaluate(statements, [Y0, Y1], np.array([[1, 2], [5, 7]], np.float32))
    assert get_values(expectation) == [[6, 21], [7, 2], [1, 6, 5, 21]]
    assert all(result.is_exact for result in expectation.results)
    assert expectation.sharing == {
        (0, 1): Sharing.NEVER,
        (0, 2): Sharing.MUST,
        (1, 2): Sharing.NEVER,
    }


def test_flip_is_a_view_in_numpy_whose_overlap_with_the_destination_is_defined():
    statements = [call(Y0, "flip", x=X0), write("subtract", x1=X0, x2=Y0)]
    expectation = evaluate(statements, [Y0], np.array([10.0, 3.0]), library="numpy")
    assert get_values(expectation) == [[-7, 7], [7, -7]]


def test_numpy_cannot_view_a_computed_scalar_but_can_view_a_0d_input():
    view_of_input = [call(Y0, "asarray", x=X0, copy=False)]
    assert get_values(evaluate(view_of_input, [Y0], np.array(3.0), library="numpy")) == [[3], [3]]
    view_of_sum = [call(Y0, "sum", x=X0), call(Y1, "asarray", x=Y0, copy=False)]
    with pytest.raises(Unspecified, match="scalar"):
        evaluate(view_of_sum, [Y1], np.array([3.0]), library="numpy")


@pytest.mark.parametrize(
    "statements",
    [
        pytest.param(
            [call(Y0, "array.T", x=X0), write("add", x1=X0, x2=Y0)], id="overlapping operand"
        ),
        pytest.param(
            [call(Y0, "broadcast_to", x=X0, shape=(3, 2, 2)), write("add", x1=Y0, x2=1)],
            id="write to a broadcast view",
        ),
        pytest.param(
            [
                call(Y0, "array.T", x=X0),
                call(Y1, "reshape", x=Y0, shape=(4,)),
                write("add", x1=Y1, x2=1),
            ],
            id="write to a view or copy",
        ),
        pytest.param(
            [call(Y0, "as_strided", x=X0, shape=(2, 2), strides=(1, 1)), write("negative", x=Y0)],
            id="write to elements that overlap",
        ),
        pytest.param(
            [call(Y0, "sqrt", x=X0), call(Y1, "floor", x=Y0)], id="floor of an inexact integer"
        ),
        pytest.param(
            [call(Y0, "sqrt", x=X0), call(Y1, "less", x1=Y0, x2=2)], id="comparison at a tie"
        ),
        pytest.param(
            [call(Y0, "subtract", x1=X0, x2=X0), call(Y1, "reciprocal", x=Y0)],
            id="sign of a computed zero",
        ),
        pytest.param(
            [call(Y0, "sqrt", x=X0), call(Y1, "subtract", x1=Y0, x2=Y0)], id="total cancellation"
        ),
    ],
)
def test_program_without_a_unique_result_is_rejected(statements):
    with pytest.raises(Unspecified):
        evaluate(statements, [], np.array([[1, 4], [9, 2]], np.float32))


def test_empty_result_of_a_read_only_operand_is_not_written_to():
    statements = [
        call(Y0, "broadcast_to", x=X0, shape=(2, 0)),
        call(Y1, "tile", x=Y0, repetitions=(3, 2)),
        write("negative", x=Y1),
    ]
    with pytest.raises(Unspecified, match="cannot write"):
        evaluate(statements, [], np.zeros(0), library="numpy")


def test_dtype_that_a_library_may_reject_is_not_used():
    with pytest.raises(Unspecified):
        evaluate([call(Y0, "clip", x=X0, min=True)], [Y0], np.array([True, False]))


def test_operand_whose_interval_contains_a_pole_is_rejected():
    statements = [
        call(Y0, "sqrt", x=X0),
        call(Y1, "subtract", x1=Y0, x2=X1),
        call(Y2, "lgamma", x=Y1),
    ]
    # The second elements are large, so that the first may have a wide tolerance.
    squares = np.array([2, 1e12], np.float32)
    assert evaluate(statements, [Y2], squares, np.array([1.5, 0], np.float32)).results
    with pytest.raises(Unspecified, match="lgamma"):
        evaluate(statements, [Y2], squares, np.array([2**0.5, 0], np.float32))


def test_decision_far_from_its_threshold_is_exact():
    statements = [call(Y0, "sqrt", x=X0), call(Y1, "floor", x=Y0)]
    (result, _) = evaluate(statements, [Y1], np.array([2, 5, 10], np.float32)).results
    assert (result.flat.tolist(), result.is_exact) == ([1, 2, 3], True)


def test_cast_may_be_rounded_or_skipped():
    statements = [
        call(Y0, "astype", x=X0, dtype=as_dtype("float16")),
        call(Y1, "astype", x=Y0, dtype=as_dtype("float32")),
    ]
    (result, _) = evaluate(statements, [Y1], np.array([2049], np.float32)).results
    wrong_counts = [result.find_mismatch_indices(np.array([n])).size for n in (2048, 2049, 2056)]
    assert wrong_counts == [0, 0, 1]


def test_error_of_an_operand_is_amplified_by_later_statements():
    statements = [call(Y0, "exp", x=X0), call(Y1, "exp", x=Y0), call(Y2, "sum", x=Y1)]
    (result, _) = evaluate(statements, [Y2], np.array([3, 1], np.float32)).results
    expected = exp(exp(3)) + exp(exp(1))
    # One ULP of exp(3) is 2e-6, and the second exp turns that into a relative error.
    assert not result.find_mismatch_indices(np.array([expected * (1 + 3 * 2e-6)])).size
    assert result.find_mismatch_indices(np.array([expected * (1 + 1e-3)])).size


def test_gradient_adds_the_contributions_of_each_use():
    statements = [call(Y0, "multiply", x1=X0, x2=X1), call(Y1, "multiply", x1=Y0, x2=X0)]
    x0, x1 = np.array([2.0, 3.0]), np.array([5.0, 7.0])
    expectation = evaluate(statements, [Y1], x0, x1, differentiable=(X0, X1))
    cotangent = expectation.cotangents[0].flat
    expected = [2 * x0 * x1 * cotangent, x0 * x0 * cotangent]
    assert get_values(expectation)[:2] == [gradient.tolist() for gradient in expected]


def test_gradient_at_a_kink_is_rejected():
    statements = [call(Y0, "subtract", x1=X0, x2=1), call(Y1, "abs", x=Y0)]
    with pytest.raises(Unspecified):
        evaluate(statements, [Y1], np.array([1.0, 3.0]), differentiable=(X0,))


def test_program_that_computes_only_zeros_is_vacuous():
    statements = [call(Y0, "negative", x=X0), call(Y1, "add", x1=Y0, x2=X0)]
    assert evaluate(statements, [Y1], np.array([1, 2])).is_vacuous
    assert not evaluate(statements, [Y0, Y1], np.array([1, 2])).is_vacuous


def test_forbidden_copy_of_a_strided_view_is_unspecified():
    reshape = call(Y1, "reshape", x=Y0, shape=(4,), copy=False)
    statements = [call(Y0, "permute_dims", x=X0, axes=(1, 0)), reshape]
    with pytest.raises(Unspecified, match="may raise"):
        evaluate(statements, [Y1], np.ones((2, 2), np.uint8), library="numpy")
