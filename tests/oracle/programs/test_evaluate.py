"""The float64 evaluation of each kind of node agrees with the exact oracle."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from opconform.backends.adapters.reference import trace_reference
from opconform.backends.adapters.reference_call import ReferenceCall
from opconform.oracle import reference, reference_gradients
from opconform.oracle.programs.evaluate import evaluate_program
from opconform.oracle.programs.graph import Kind

# The oracle's op and arguments, the operand count, a torch reference, and a kind that it contains.
CASES = [
    ("flip", {"axis": 1}, 1, lambda x: x.flip(1), Kind.VIEW),
    ("maximum", {}, 2, torch.maximum, Kind.EXACT),
    ("floor", {}, 1, torch.floor, Kind.DECISION),
    ("argmax", {"axis": 1}, 1, lambda x: x.argmax(1), Kind.DECISION),
    ("subtract", {}, 2, torch.sub, Kind.ADDITION),
    ("divide", {}, 2, torch.div, Kind.PRODUCT),
    ("exp", {}, 1, torch.exp, Kind.EXPONENTIAL),
    ("tanh", {}, 1, torch.tanh, Kind.POINTWISE),
    ("sum", {"axis": 1}, 1, lambda x: x.sum(1), Kind.SUM),
    ("cumulative_sum", {"axis": 1}, 1, lambda x: x.cumsum(1), Kind.SUM),
    ("matmul", {}, 2, torch.matmul, Kind.CONTRACTION),
    ("fft.rfft", {}, 1, torch.fft.rfft, Kind.TRANSFORM),
    ("var", {"axis": 1, "correction": 1}, 1, lambda x: x.var(1), Kind.SUM),
    ("softmax", {"axis": 1}, 1, lambda x: x.softmax(1), Kind.EXPONENTIAL),
    ("logsumexp", {"axis": 1}, 1, lambda x: x.logsumexp(1), Kind.EXPONENTIAL),
    ("silu", {}, 1, F.silu, Kind.POINTWISE),
]


def draw_operands(seed, count, size):
    return np.random.default_rng(seed).standard_normal((count, size, size)).astype(np.float32)


def list_outputs(program):
    return list(evaluate_program(program).values())


def assert_equal_in_float64(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize(("op", "arguments", "count", "function", "kind"), CASES)
@settings(max_examples=3, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 2**32), size=st.integers(2, 5))
def test_torch_evaluation_matches_the_oracle(op, arguments, count, function, kind, seed, size):
    operands = draw_operands(seed, count, size)
    program = trace_reference(ReferenceCall(function, tuple(map(torch.tensor, operands))))
    assert kind in {node.rule.kind for node in program.nodes}
    expected = reference(op, *operands.astype(np.float64), **arguments)
    assert_equal_in_float64(list_outputs(program)[0], expected)


@pytest.mark.parametrize("library", ["numpy", "jax.numpy"])
@pytest.mark.parametrize(
    ("op", "arguments", "count"),
    [case[:3] for case in CASES if case[0] not in ("softmax", "logsumexp", "silu", "var")],
)
def test_numpy_and_jax_evaluation_matches_the_oracle(library, op, arguments, count):
    module = function = pytest.importorskip(library)
    for name in op.split("."):
        function = getattr(function, name)
    operands = draw_operands(0, count, 4)
    call = ReferenceCall(lambda *x: function(*x, **arguments), tuple(map(module.asarray, operands)))
    expected = reference(op, *operands.astype(np.float64), **arguments)
    assert_equal_in_float64(list_outputs(trace_reference(call))[0], expected)


def test_casts_do_not_round_the_expected_value():
    x = draw_operands(0, 1, 4)[0]
    program = trace_reference(ReferenceCall(lambda x: x.bfloat16().exp(), (torch.tensor(x),)))
    assert Kind.CAST in {node.rule.kind for node in program.nodes}
    assert_equal_in_float64(list_outputs(program)[0], reference("exp", x.astype(np.float64)))


def test_backward_evaluation_matches_the_oracle():
    x, cotangent = draw_operands(0, 2, 4)
    tensor = torch.tensor(x)
    call = ReferenceCall(lambda x: x.softmax(1), (tensor,), [tensor], [torch.tensor(cotangent)])
    (expected,) = reference_gradients(
        "softmax", x.astype(np.float64), axis=1, cotangents=[cotangent.astype(np.float64)]
    )
    assert_equal_in_float64(list_outputs(trace_reference(call))[1], expected)
