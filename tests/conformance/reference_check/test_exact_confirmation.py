from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from opconform.backends.adapters.reference import trace_reference
from opconform.backends.adapters.reference_call import ReferenceCall
from opconform.backends.adapters.torch import exact_calls
from opconform.conformance.reference_check.exact_confirmation import (
    CONFIRMED_NOTE,
    confirm_expected_values,
)

X, WEIGHT = torch.linspace(-2, 3, 6).reshape(2, 3), torch.linspace(-1, 1.5, 9).reshape(3, 3)


def trace_backward(reference):
    return trace_reference(ReferenceCall(reference, (X, WEIGHT), [X, WEIGHT], [X.cos()]))


@pytest.mark.parametrize(
    "reference",
    [
        lambda x, weight: (x @ weight).softmax(-1),
        lambda x, weight: F.layer_norm(x, (3,), weight[0], weight[1]),
        lambda x, weight: F.gelu(x) * F.silu(weight[0]).cumsum(0) / weight.sum(),
    ],
)
def test_the_oracle_confirms_a_forward_and_backward_pass(reference):
    assert confirm_expected_values(trace_backward(reference)) == [CONFIRMED_NOTE]


def test_an_op_without_a_translation_is_not_confirmed():
    assert confirm_expected_values(trace_backward(lambda x, w: (x @ w).logcumsumexp(1))) == []


def test_a_wrong_float64_result_is_named(monkeypatch):
    program = trace_backward(lambda x, weight: (x @ weight).exp())
    calls = [
        replace(call, result=call.result * (1 + 1e-8 * (call.op == "exp")))
        for call in exact_calls.list_exact_calls(program)
    ]
    monkeypatch.setattr(exact_calls, "list_exact_calls", lambda _: calls)
    (note,) = confirm_expected_values(program)
    assert note.startswith("torch's float64 exp differs")
