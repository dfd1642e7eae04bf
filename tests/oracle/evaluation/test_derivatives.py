"""Forward-mode and second derivatives, compared with closed forms and with differences."""

from dataclasses import replace
from math import exp, log

import numpy as np
import pytest

from opconform.oracle.dialects import DIALECTS
from opconform.oracle.dialects.signature import restrict_dtypes
from opconform.oracle.dtypes import complex128, float64
from opconform.oracle.evaluation.call import Call, Gradient
from opconform.oracle.evaluation.expectation import compute_expectation
from opconform.oracle.modes import SECOND_ORDER_MODES, Mode
from opconform.oracle.tensors.array import Array
from opconform.oracle.traits import Traits
from opconform.strategies import Scenario, is_scenario_applicable
from opconform.strategies.generation.sampling import sample_calls

SIGNATURES = DIALECTS["torch"]
STEP = 2.0**-20


def to_array(values):
    return Array.from_numpy(np.array(values, float))


def expect_derivatives(op, mode, operands, seeds, **options):
    """Differentiate with respect to all `operands`, and return the acceptance of each result."""
    gradient = Gradient(tuple(operands), given=tuple(map(to_array, seeds)), mode=mode)
    args = {name: to_array(values) for name, values in operands.items()} | options
    expectation = compute_expectation(SIGNATURES[op], Call(op, args, gradient=gradient), Traits())
    assert not expectation.call_error
    return expectation.outputs


# The op, its operands and options, the cotangent u, the directions v and w, and uᵀ D²f[v, w].
CLOSED_FORMS = [
    # t (t + 2) (t + 5) at t = 0
    ("cumulative_prod", {"x": [0, 2, 5]}, {"axis": 0}, [0, 0, 1], [[1, 1, 1]], [[1, 1, 1]], 14),
    ("prod", {"x": [0, 0, 5]}, {}, 1, [[1, 0, 0]], [[0, 1, 0]], 5),
    # t / √(t² + 3) at t = 1
    ("layer_norm", {"x": [1, -1]}, {"normalized_shape": (2,), "eps": 3.0}, [1, 0], [[1, -1]], [[1, -1]], -9 / 32),
    ("linalg.det", {"x": 3 * np.eye(2)}, {}, 1, [[[1, 0], [0, 0]]], [[[0, 0], [0, 1]]], 1),
    ("linalg.det", {"x": np.zeros((2, 2))}, {}, 1, [[[0, 1], [0, 0]]], [[[0, 0], [1, 0]]], -1),
    # The nuclear norm of [[1, t], [0, 1]] is √(4 + t²).
    ("linalg.matrix_norm", {"x": np.eye(2)}, {"ord": "nuc"}, 1, [[[0, 1], [0, 0]]], [[[0, 1], [0, 0]]], 0.5),
    # ∂² x^p / ∂x ∂p = x^(p − 1) (1 + p log x)
    ("pow", {"x1": 4, "x2": 0}, {}, 1, [1, 0], [0, 1], 0.25),
    ("pow", {"x1": 4, "x2": 2}, {}, 1, [1, 0], [0, 1], 4 * (1 + 2 * log(4))),
    ("logsumexp", {"x": [0, 1]}, {"axis": 0}, 1, [[1, 0]], [[1, 0]], exp(1) / (1 + exp(1)) ** 2),
    ("linalg.vector_norm", {"x": [0, 2]}, {}, 1, [[1, 0]], [[1, 0]], 0.5),
]  # fmt: skip


@pytest.mark.parametrize("mode", SECOND_ORDER_MODES)
@pytest.mark.parametrize(("op", "operands", "options", "u", "v", "w", "expected"), CLOSED_FORMS)
def test_second_derivative_equals_its_closed_form(op, operands, options, u, v, w, expected, mode):
    seeds, weights = ([*v, *w], [u]) if mode.is_inner_forward else ([u, *w], v)
    results = expect_derivatives(op, mode, operands, seeds, **options)
    pairs = list(zip(results, map(np.ravel, weights), strict=False))
    assert sum(result.nominal @ weight for result, weight in pairs) == pytest.approx(expected)
    assert sum(result.error[:, 0] @ abs(weight) for result, weight in pairs) < 1e-11


def test_tangent_at_a_tie_may_be_any_weighted_mean():
    (result,) = expect_derivatives("max", Mode.FORWARD, {"x": [3, 1, 3]}, [[2, 9, 4]])
    accepted = [
        not result.find_mismatch_indices(np.array([t])).size for t in (1.9, 2.0, 3.3, 4.0, 6.0)
    ]
    assert accepted == [False, True, True, True, False]


def test_second_derivative_is_unconstrained_only_at_a_kink():
    seeds = [[1, 1], [1, 1]]
    (result,) = expect_derivatives("abs", Mode.FORWARD_OVER_REVERSE, {"x": [0, 2]}, seeds)
    assert result.error[:, 0].tolist() == [np.inf, 0]


def assert_agrees_with_differences(signature, call):
    """Compare the outer forward pass of `call` with differences of its inner pass."""
    gradient = call.gradient
    expectation = compute_expectation(signature, call, Traits())
    if expectation.call_error:
        return
    inner_mode = Mode.FORWARD if gradient.mode.is_inner_forward else Mode.REVERSE
    inner_seeds, directions = expectation.seeds
    direction_of = dict(zip(gradient.inputs, directions, strict=False))

    def evaluate_inner_pass(step):
        def move(array, direction):
            return replace(array, flat=array.flat + step * direction.flat) if direction else array

        seed_directions = directions[len(gradient.inputs) :] or [None] * len(inner_seeds)
        given = tuple(map(move, inner_seeds, seed_directions))
        moved = call.map_arrays(lambda name, array: move(array, direction_of.get(name)))
        moved = replace(moved, gradient=Gradient(gradient.inputs, given=given, mode=inner_mode))
        return [x.nominal for x in compute_expectation(signature, moved, Traits()).outputs]

    passes = map(evaluate_inner_pass, (-STEP, 0, STEP))
    for result, before, at, after in zip(expectation.outputs, *passes, strict=False):
        left, right = (at - before) / STEP, (after - at) / STEP
        tolerance = 1e-4 * (abs(left) + abs(right)) + 1e-8 * abs(at).max(initial=1)
        is_smooth = (abs(left - right) < tolerance) & (result.error[:, 0] < np.inf)
        assert (abs(result.nominal - (left + right) / 2) <= tolerance)[is_smooth].all(), call


@pytest.mark.slow
def test_second_derivative_of_every_op_agrees_with_differences_of_the_first():
    """This fails for a pullback that builds a `Scalar` directly, which the tape cannot follow."""
    for index, signature in enumerate(SIGNATURES.values()):
        op = signature.op
        if op.alias_of or op.foreach or not is_scenario_applicable(signature, Scenario.JVP):
            continue
        dtypes = [dtype for dtype in (float64, complex128) if dtype in signature.accepts]
        dtype = dtypes[index % len(dtypes)]
        restricted = restrict_dtypes(signature, (dtype,))
        for case, *_ in sample_calls(restricted, Scenario.SECOND_ORDER, 0, 3):
            if case.call.gradient.mode is not Mode.REVERSE_OVER_REVERSE:
                with np.errstate(all="ignore"):
                    assert_agrees_with_differences(restricted, case.call)


@pytest.mark.parametrize(
    ("op", "operands", "expected"),
    [
        ("asinh", [5e24], [2e-25]),
        ("acosh", [5e24], [2e-25]),
        ("atan2", [1e25, 1e25], [5e-26, -5e-26]),
        ("atan2", [1e-25, 1e-25], [5e24, -5e24]),
    ],
)
def test_gradient_has_a_tight_bound_where_a_square_is_out_of_range(op, operands, expected):
    arrays = (Array.from_numpy(np.float32(x)) for x in operands)
    args = dict(zip(SIGNATURES[op].op.operands, arrays, strict=True))
    call = Call(op, args, gradient=Gradient(tuple(args)))
    results = compute_expectation(SIGNATURES[op], call, Traits()).outputs
    assert [result.value.item() for result in results] == pytest.approx(expected, 1e-6, abs=0)
    assert all(result.error.item() < 1e-5 * abs(result.value.item()) for result in results)
    assert not any(result.may_be_nonfinite.any() for result in results)
