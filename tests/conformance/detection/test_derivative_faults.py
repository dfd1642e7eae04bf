"""The scenarios `jvp` and `second-order` detect wrong derivatives, and accept missing modes."""

import numpy as np
import pytest
import torch

from opconform.conformance import check
from opconform.conformance.comparison.outputs import ValueViolation, find_output_violations
from opconform.conformance.findings.case_serialization import decode_case
from opconform.conformance.kernel_check.report import KernelError
from opconform.conformance.session.settings import Settings
from opconform.oracle.dialects import DIALECTS
from opconform.oracle.dialects.signature import restrict_dtypes
from opconform.oracle.dtypes import complex64, float32, float64
from opconform.oracle.evaluation.call import Call, Gradient
from opconform.oracle.evaluation.expectation import compute_expectation
from opconform.oracle.modes import Mode
from opconform.oracle.ops.special import SPECIAL_FUNCTIONS
from opconform.oracle.tensors.array import Array
from opconform.oracle.traits import Traits
from opconform.strategies import Scenario, is_scenario_applicable
from opconform.strategies.generation.sampling import sample_calls

PIECEWISE_CONSTANT_OPS = {
    prefix + op for prefix in ("", "foreach_") for op in ("ceil", "floor", "trunc", "round", "sign")
}


def detects_scaled_result(expectation, factor):
    outputs = [
        Array(
            output.dtype, output.output.shape, (output.nominal * factor).astype(output.dtype.numpy)
        )
        for output in expectation.outputs
    ]
    violations = find_output_violations(expectation, [""] * len(outputs), outputs, None)
    return any(type(violation) is ValueViolation for violation in violations)


def detects_zeros_and_small_error(signature, scenario):
    """Return whether the calls of a default run, in one dtype, reject both faults."""
    dtype = float32 if float32 in signature.accepts else complex64
    if signature.op.name in SPECIAL_FUNCTIONS:  # Most of their few calls are in float64.
        dtype = float64
    signature, missed = restrict_dtypes(signature, (dtype,)), {0, 1.001}
    # Most ops need only the first calls, which saves drawing the others.
    for count in (1, Settings().get_call_count(signature.op, scenario)):
        for case, *_ in sample_calls(signature, scenario, 0, count):
            expectation = compute_expectation(signature, case.call, Traits())
            missed = {factor for factor in missed if not detects_scaled_result(expectation, factor)}
            if not missed:
                return True
    return False


@pytest.mark.slow
@pytest.mark.parametrize("scenario", [Scenario.JVP, Scenario.SECOND_ORDER])
@np.errstate(all="ignore")
def test_zeroed_and_scaled_derivatives_are_detected_in_every_op(scenario):
    missed = {
        name
        for name, signature in DIALECTS["reference"].items()
        if is_scenario_applicable(signature, scenario)
        and name not in PIECEWISE_CONSTANT_OPS
        and not detects_zeros_and_small_error(signature, scenario)
    }
    assert missed == set()


class ExpWithDetachedOutput(torch.autograd.Function):
    """Its gradient is correct, but autograd cannot differentiate that. It has no `jvp`."""

    @staticmethod
    def forward(context, x):
        context.output = x.exp()
        return context.output.clone()

    @staticmethod
    def backward(context, cotangent):
        return cotangent * context.output


@pytest.mark.slow
def test_check_reports_a_wrong_second_derivative_and_a_missing_mode():
    with pytest.raises(KernelError) as caught:
        check(
            lambda x: ExpWithDetachedOutput.apply(x),
            op="exp",
            backend="torch",
            dtypes="float64",
            scenarios=["gradient", "jvp", "second-order"],
            profile="quick",
        )
    results = caught.value.results
    assert [cell.status for cell in results.cells] == ["pass", "unsupported", "fail"]
    (finding,) = results.findings
    assert finding.kind == "gradient"
    assert decode_case(finding.cases[-1]).call.gradient.mode is Mode.REVERSE_OVER_REVERSE


def test_adapter_without_modes_has_no_such_cells(run_suite):
    results = run_suite(
        "builtin", ops=("exp",), scenarios=("basic", "jvp", "second-order"), profile="quick"
    )
    assert [cell.status for cell in results.cells] == ["pass", "inapplicable", "inapplicable"]


@pytest.mark.slow
def test_check_against_a_reference_takes_both_scenarios(assert_repro_fails):
    options = {
        "reference": torch.exp,
        "example_inputs": (torch.linspace(-1, 1, 12).view(3, 4),),
        "scenarios": ["jvp", "second-order"],
        "profile": "quick",
    }
    results = check(compute_exp_by_squaring, **options)
    assert [(cell.scenario, cell.status) for cell in results.cells] == [
        ("jvp", "pass"),
        ("second-order", "pass"),
    ]
    with pytest.raises(KernelError) as caught:
        check(ExpWithDetachedOutput.apply, **options)
    assert [cell.status for cell in caught.value.results.cells] == ["unsupported", "fail"]
    (finding,) = caught.value.findings
    assert (finding.scenario, finding.kind) == ("second-order", "gradient")
    assert_repro_fails(finding)


def compute_exp_by_squaring(x):
    return (x / 2).exp().square()


@pytest.mark.parametrize(("gradient", "kinds"), [(0.0, ["inexact"]), (7.6e-10, [])])
def test_gradient_without_a_correct_digit_is_inexact(gradient, kinds):
    """The derivative of `elu` at −21 is exp(−21). From the output, it is −1 + 1."""
    call = Call("elu", {"x": Array.from_numpy(np.float32(-21))}, gradient=Gradient(("x",)))
    expectation = compute_expectation(DIALECTS["torch"]["elu"], call, Traits())
    outputs = [Array.from_numpy(np.float32(gradient))]
    violations = find_output_violations(expectation, ["grad(x)"], outputs, None)
    assert [violation.kind for violation in violations] == kinds
